"""What a release has stored opens whole in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import vcodes
from tests.formats.make import other_outputs
from vcodes.shards.verify import verify_shards
from vcodes.store.verify import verify


@pytest.fixture(params=["format-1.zip"])
def kept(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(request.param), tmp_path)
    with np.load(tmp_path / "expected.npz") as arrays:
        return dict(arrays)


def assert_same_pictures(found, expected):
    """Another CPU may round a rare value the other way."""
    errors = np.abs(np.asarray(found, int) - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.01


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_store_decodes_as_it_did(kept, tmp_path, version):
    store = vcodes.open(tmp_path / "codes.zarr", int(kept[f"commit {version}"]))
    codes, model = store.codes(store.table()["clip_id"]), store.compressor()
    assert np.array_equal(codes, kept[f"codes {version}"])
    assert_same_pictures(model.decode(codes), kept[f"pixels {version}"])
    np.testing.assert_allclose(model.embed(codes), kept[f"features {version}"], atol=1e-4)


def test_backbones_and_the_augmenter_compute_as_they_did(kept, tmp_path):
    given = (torch.from_numpy(kept[name]) for name in ("pixels", "augmenter's codes"))
    for name, found in other_outputs(vcodes.open(tmp_path / "codes.zarr"), *given).items():
        np.testing.assert_allclose(found, kept[name], atol=1e-4 * np.abs(kept[name]).max())


def test_the_store_keeps_its_rows_and_takes_more(kept, tmp_path):
    store = vcodes.open(tmp_path / "codes.zarr")
    rows = json.loads(store.table().to_json(orient="records"))
    assert rows == json.loads((tmp_path / "table.json").read_text())
    assert (len(rows), store.classes, store.tasks) == (7, ["cut", "pour"], ["P01", "P02"])
    store.append(kept["codes v2"][:1], {"video": ["new"], "start": [0]})
    assert vcodes.refresh("v2", "v1", store, force=True).clips == 8
    assert verify(store.url) == []


def test_the_shards_load_and_decode_without_the_store(kept, tmp_path):
    shutil.rmtree(tmp_path / "codes.zarr")
    assert verify_shards(tmp_path / "shards", progress=False) == []
    ids = [row["clip_id"] for row in json.loads((tmp_path / "table.json").read_text())]
    for split, count in (("train", 5), ("test", 2)):
        (batch,) = loader = vcodes.load(tmp_path / "shards" / split, count, version="v2")
        rows = [ids.index(key) for key in batch["clip_id"].tolist()]
        assert np.array_equal(batch["codes"], kept["codes v2"][rows])
        assert_same_pictures(loader.decode(batch["codes"]), kept["pixels v2"][rows])
