import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import vcodes
from tests.store.building import SETTINGS, add, clips, compressor, contents, files_in, new_store
from vcodes import InputError
from vcodes.store import index, segments
from vcodes.store.columns import clip_ids
from vcodes.store.freeing import gc


def test_codes_come_back_in_the_order_asked_for(store, url):
    codes, table = clips("a", 9, split=["train", "test", "val"] * 3)
    ids = store.append(codes, table)
    opened = vcodes.open(url)
    assert opened.table().clip_id.tolist() == ids.tolist()
    assert np.array_equal(opened.codes(ids[[8, 0, 0, 4]]), codes[[8, 0, 0, 4]])
    assert opened.codes([]).shape == (0, *codes.shape[1:])


def test_video_and_start_are_enough(store):
    add(store, "a", 1)
    assert store.table().drop(columns="clip_id").to_dict("records") == [
        {"video": "a", "example": "a", "start": 0.0, "frames": 8, "label": -1, "task": 0}
        | {"split": "train", "version": "v1", "refreshes": 0}
    ]


def test_clip_ids_follow_the_specification():
    from hashlib import blake2b

    def by_hand(key, place):
        x = int.from_bytes(blake2b(key.encode(), digest_size=8).digest(), "little")
        x = (x + (place + 1) * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return (x ^ x >> 31) >> 1

    assert clip_ids(["a", "é"], np.array([0, 7])).tolist() == [by_hand("a", 0), by_hand("é", 7)]


def test_only_its_own_writes_move_a_handle(store, url):
    add(store, "a")
    other = pickle.loads(pickle.dumps(store))
    add(store, "b")
    assert (len(other), len(store)) == (5, 10)
    add(other, "c")
    assert len(other) == 15
    assert len(vcodes.open(url, commit=store.commit)) == 10


def test_a_repeated_append_writes_nothing(store, url):
    add(store, "a")
    before = files_in(url)
    add(store, "a")
    assert files_in(url) == before


def test_another_code_under_a_known_id_is_refused(store):
    codes, table = clips("a")
    store.append(codes, table)
    with pytest.raises(InputError, match="already has clip"):
        store.append(codes[::-1], table)


def test_the_loser_of_a_race_adds_only_what_is_new(store, url):
    rival = vcodes.open(url)
    add(store, "a", 3)
    add(rival, "a", 5)
    assert len(contents(url)) == 5


def test_names_keep_their_numbers(store):
    add(store, "a", 2, label=["pour", "cut"], task="P02")
    add(store, "b", 3, label=["add", "pour", None], task="P01")
    assert (store.classes, store.tasks) == (["cut", "pour", "add"], ["P02", "P01"])
    assert store.table().label.tolist() == [1, 0, 2, 1, -1]


def test_own_columns_widen_and_survive_compaction(store):
    add(store, "a", 1, take=1, nouns=[[1, 2]])
    add(store, "b", 1, take=2.5, cook="é")
    before = store.table()
    assert before["take"].tolist() == [1, 2.5]
    assert before.cook.isna().tolist() == [True, False]
    assert gc(store).compacted_segments == 2
    pd.testing.assert_frame_equal(store.table(), before)
    assert store.table("cook").columns.tolist() == ["cook"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c, t: (c[:2], t), "take codes of shape"),
        (lambda c, t: (c / 2, t), "integers"),
        (lambda c, t: (c + np.int64(256), t), "run from 0 to 255"),
        (lambda c, t: (c, t.drop(columns="start")), "lacks the column 'start'"),
        (lambda c, t: (c, t.assign(start=0.0)), "same clip"),
        (lambda c, t: (c, t.assign(start=np.nan)), "empty values"),
        (lambda c, t: (c, t.assign(split="../up")), "split"),
        (lambda c, t: (c, t.assign(frames=9)), "between 1 and 8"),
        (lambda c, t: (c, t.assign(version="v2")), "are v2, not v1"),
        (lambda c, t: (c, t.assign(codes=1)), "cannot name a column"),
        (lambda c, t: (c, t.assign(Label=1)), "only in case"),
        (lambda c, t: (c, t.assign(extra=[{"a": 1}] * 5)), "must hold numbers"),
    ],
)
def test_bad_input_changes_nothing(store, url, change, message):
    before = files_in(url)
    with pytest.raises(InputError, match=message):
        store.append(*change(*clips("a")))
    assert files_in(url) == before


def test_versions_are_never_read_as_one_array(store):
    ids = [*add(store, "a"), *add(store, "b", version="v2")]
    with pytest.raises(InputError, match="v1 and v2"):
        store.codes(ids)
    with pytest.raises(InputError, match="no clip 1 "):
        store.codes([1])


def test_a_version_is_bound_to_its_weights(store, url):
    store.add_compressor("v2", compressor(1))
    with pytest.raises(InputError, match="bound to other weights"):
        store.add_compressor("v2", compressor(0))
    with pytest.raises(InputError, match="already a store"):
        vcodes.create(url, compressor(1), **dict(SETTINGS))
    with pytest.raises(InputError, match="holds clips of 16 px"):
        vcodes.create(url, compressor(0), size=16, frames=8, fps=5)
    assert (store.version, store.versions) == ("v1", ["v1", "v2"])
    assert store.compressor("v2").basis.equal(compressor(1).basis)


def test_a_folder_with_other_files_does_not_become_a_store(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="not empty"):
        new_store(tmp_path)


@pytest.mark.filterwarnings("error")
def test_stock_zarr_and_xarray_read_a_segment(store, url, monkeypatch):
    monkeypatch.setattr(segments, "_CHUNK_BYTES", 72)
    codes, table = clips("a", 7, nouns=[[3, 4]] * 7, **{"a/b.c": True})
    codes[3:6] = 0
    ids = store.append(codes, table)
    path = url / "segments" / store.segments[0].name
    group = zarr.open_group(path, mode="r")
    assert group.metadata.zarr_format == 3
    assert group["codes"].chunks[0] == 3
    assert np.array_equal(group["codes"][:], codes)
    dataset = xr.open_zarr(path, consolidated=False, chunks=None)
    assert dataset.codes.dims == ("clip", "t", "h", "w", "m")
    assert dataset.clip_id.values.tolist() == ids.tolist()
    assert json.loads(dataset.nouns.values[0]) == [3, 4]
    assert dataset["a%2Fb%2Ec"].values.all()
    assert np.array_equal(store.codes(ids[[6, 1]]), codes[[6, 1]])


def test_the_index_and_checkpoints_agree_with_a_dict(monkeypatch):
    monkeypatch.setattr(index, "UNCOVERED_LIMIT", 3)
    monkeypatch.setattr(index, "BLOCK_ENTRIES", 2)
    store, expected = new_store("memory://indexed"), {}
    for number in range(45):
        # The same clip comes back many times, so that its entries fill several blocks.
        codes, table = clips("again", 1) if number % 2 else clips(f"video {number}", 7)
        ids = store.append(codes, table)
        expected |= {i: ("v1", code.tobytes()) for i, code in zip(ids, codes, strict=True)}
        assert store.codes(ids[:1]).tobytes() == codes[0].tobytes()
        assert store.evict(ids[:1]) == 1
        del expected[ids[0]]
    assert 1 <= len(store.state.index) <= 4
    assert store.commit > 64
    assert contents("memory://indexed") == expected
    assert vcodes.open("memory://indexed").state.model_dump() == store.state.model_dump()
