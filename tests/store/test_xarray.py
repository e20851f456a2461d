import shutil

import numpy as np
import pytest
import xarray as xr

from tests.store.building import add, clips, refresh
from vcodes import DamageError, InputError


@pytest.fixture
def filled(store):
    add(store, "a", 4, task="P01", label="cut", t=1)
    add(store, "b", 3, task="P02", label="pour")
    add(store, "c", 2, task="P02", label="cut", version="v2")
    return store


def test_selects_by_task_video_and_version(filled, url):
    view = xr.open_dataset(url, engine="vcodes")
    assert view.sizes["clip"] == 9
    assert np.array_equal(view.sel(video="b").codes, clips("b", 3)[0])
    assert np.array_equal(view.sel(task=1, version="v2").codes, clips("c", 2)[0])
    assert view.sel(task="P02").sel(label="cut").video.values.tolist() == ["c", "c"]
    assert view.sel(video=["a", "c"], start=slice(1, 2)).start.values.tolist() == [1, 2, 1]
    with pytest.raises(KeyError, match="no clip has video"):
        view.sel(video="d")


@pytest.mark.parametrize(
    "key",
    [(2,), (slice(None, None, -2), 0, 1), ([5, 0, 5], 0, slice(None), [1], 3), (slice(0, 0),)],
)
def test_indexing_is_that_of_an_array_in_memory(filled, key):
    lazy = filled.to_xarray("v1").codes
    plain = xr.DataArray(np.concatenate([clips("a", 4)[0], clips("b", 3)[0]]), dims=lazy.dims)
    assert np.array_equal(lazy[key].values, plain[key].values)


def test_mixed_versions_are_not_loaded_together(filled):
    with pytest.raises(InputError, match="v1 and v2"):
        filled.to_xarray().load()


def test_no_code_is_read_until_asked_for(filled, url):
    shutil.rmtree(url / "segments")
    view = xr.open_dataset(url, engine="vcodes", drop_variables="example").sel(video="a")
    assert "example" not in view
    assert "codes" in repr(view)
    with pytest.raises(DamageError):
        view.load()


def test_a_view_stays_at_its_commit(filled):
    view = filled.to_xarray()
    refresh(filled)
    assert np.array_equal(view.sel(video="a").codes, clips("a", 4)[0])


def test_an_empty_store_has_an_empty_view(store):
    assert store.to_xarray().codes.values.shape == (0, 1, 2, 2, 6)
