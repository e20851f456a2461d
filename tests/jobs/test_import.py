import io
import json
import tarfile

import numpy as np
import pytest

import vcodes

random = np.random.default_rng(0)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return array


def imported(layout, root, **options):
    url = root.parent / "codes.zarr"
    vcodes.import_tokens(layout, root, url, **options)
    store = vcodes.open(url)
    return store, store.table(), store.codes(store.table().clip_id)


def test_arrays_gain_labels_splits_and_shards(tmp_path):
    a = save(tmp_path / "t/test/cat/a.npy", random.integers(5000, size=(10, 2, 3), dtype="u2"))
    save(tmp_path / "t/train/dog/b.npy", random.integers(5000, size=(4, 2, 3), dtype="u2"))
    store, table, codes = imported("npy", tmp_path / "t", frames=4, fps=2)
    assert table.frames.tolist() == [4, 4, 2, 4]
    assert table.start.tolist() == [0, 2, 4, 0]
    assert table.split.tolist() == ["test"] * 3 + ["train"]
    assert [store.classes[label] for label in table.label] == ["cat"] * 3 + ["dog"]
    assert np.array_equal(codes[:3].reshape(12, 2, 3), a[[*range(10), 9, 9]])
    vcodes.shard(store, tmp_path / "shards")
    assert np.array_equal(next(iter(vcodes.load(tmp_path / "shards/train")))["codes"], codes[3:])
    with pytest.raises(vcodes.InputError, match="imported from npy without its model"):
        store.compressor().decode(codes)
    store.evict(table.clip_id[:1])
    assert vcodes.import_tokens("npy", tmp_path / "t", store.url).clips == 0


def test_a_plug_in_makes_imported_tokens_decodable(plug_in, tmp_path):
    white = save(tmp_path / "t/a.npy", np.full((2, 5, 4, 4), 64**3 - 1))
    options = {"axes": "nthw", "compressor": "toy", "size": 16, "frames": 17}
    store, table, codes = imported("npy", tmp_path / "t", **options)
    assert np.array_equal(codes[..., 0], white)
    assert table.frames.tolist() == [17, 17]
    assert (store.compressor().decode(codes) == 250).all()


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros((2, 2, 2, 2), "u1"), {}, "--axes"),
        (np.zeros((2, 2, 2), "i4"), {}, "--vocabulary"),
        (np.full((2, 2, 2), 9), {"vocabulary": 8}, "a.npy: codes of v1 run from 0 to 7"),
        (np.full((2, 2, 2), -1, "i2"), {"vocabulary": 64_000}, "from -1"),
        (np.zeros((2, 2, 2)), {"vocabulary": 8}, "integers"),
        (np.array([{"a": 1}]), {}, "not a whole .npy file of numbers"),
    ],
)
def test_arrays_that_cannot_be_tokens_are_named(tmp_path, array, options, message):
    save(tmp_path / "t/a.npy", array)
    with pytest.raises(vcodes.InputError, match=message):
        imported("npy", tmp_path / "t", **options)


def test_commavq(tmp_path):
    tokens = random.integers(1024, size=(1200, 8, 16), dtype="i2")
    (tmp_path / "t").mkdir()
    with tarfile.open(tmp_path / "t/data-0000.tar.gz", "w:gz") as tar:
        for name, array in (("abc_1.pose.npy", np.zeros((1200, 6))), ("abc_1.token.npy", tokens)):
            np.save(data := io.BytesIO(), array)
            member = tarfile.TarInfo(name)
            member.size = data.tell()
            tar.addfile(member, io.BytesIO(data.getvalue()))
    store, table, codes = imported("commavq", tmp_path / "t", frames=20, split="Validation")
    assert (set(table.video), set(table.split), store.settings.fps) == ({"abc_1"}, {"val"}, 20)
    assert table.start.tolist() == list(range(60))
    assert np.array_equal(codes.reshape(1200, 8, 16), tokens)


def test_1x_frames_never_cross_a_segment(tmp_path):
    (folder := tmp_path / "t/val_v1.1").mkdir(parents=True)
    tokens = random.integers(2**18, size=(9, 16, 16), dtype="u4")
    tokens.tofile(folder / "video.bin")
    np.array([7] * 3 + [8] * 6, "i4").tofile(folder / "segment_ids.bin")
    facts = {"num_images": 9, "s": 16, "vocab_size": 2**18, "hz": 30}
    (folder / "metadata.json").write_text(json.dumps(facts))
    _, table, codes = imported("1x", tmp_path / "t", frames=4)
    assert (table.frames.tolist(), table.video.nunique()) == ([3, 4, 2], 2)
    assert set(table.split) == {"val"}
    assert np.array_equal(codes[..., 0], tokens[[[0, 1, 2, 2], [3, 4, 5, 6], [7, 8, 8, 8]]])
    tokens[:8].tofile(folder / "video.bin")
    with pytest.raises(vcodes.InputError, match="metadata means 9,216"):
        imported("1x", tmp_path / "t")


def test_1x_windows(tmp_path):
    root = tmp_path / "train_v2.0"
    for name in ("videos", "segment_indices", "metadata"):
        (root / name).mkdir(parents=True)
    tokens = random.integers(64_000, size=(4, 3, 32, 32), dtype="i4")
    tokens.tofile(root / "videos/video_0.bin")
    np.array([0] * 20 + [1] * 40, "i4").tofile(root / "segment_indices/segment_idx_0.bin")
    (root / "metadata/metadata_0.json").write_text('{"shard_num_frames": 60}')
    _, table, codes = imported("1x", root)
    assert (table.frames.tolist(), table.video.nunique()) == ([17, 3, 17, 9], 2)
    assert codes.dtype == np.uint16
    assert np.array_equal(codes[..., 0], tokens)
