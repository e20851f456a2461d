import io
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch
import webdataset as wds
from hypothesis import given
from hypothesis import strategies as st

import vcodes
from tests.shards import stores
from tests.shards.stores import add_videos, clips_of, contents, ids, samples, shard, tars
from vcodes.compressors.tokens import ImportedTokens, TokensConfig
from vcodes.shards import parts, shuffle
from vcodes.shards.status import describe_shards, is_shard_folder, shards_behind
from vcodes.shards.tar import build_tar
from vcodes.shards.verify import verify_shards


def rows_in(folder):
    return [row for tar in tars(folder) for row, *_ in samples(tar)]


@given(
    clips=st.lists(
        st.tuples(
            st.integers(-(2**63), 2**63 - 1), st.integers(-1, 10**6), st.binary(max_size=1100)
        ),
        min_size=1,
        max_size=5,
    ),
    shape=st.tuples(*[st.integers(1, 8)] * 4),
    dtype=st.sampled_from(["uint8", "uint16", "uint32"]),
)
def test_a_tar_has_the_bytes_that_tarfile_and_numpy_write(store, clips, shape, dtype):
    version = store.version_record().model_copy(update={"code_shape": shape, "dtype": dtype})
    codes = np.random.default_rng(0).integers(256, size=(len(clips), *shape)).astype(dtype)
    expected = io.BytesIO()
    with tarfile.open(fileobj=expected, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for (clip_id, label, row), code in zip(clips, codes, strict=True):
            np.save(npy := io.BytesIO(), code)
            for suffix, data in [
                ("codes.npy", npy.getvalue()),
                ("json", row),
                ("cls", b"%d" % label),
            ]:
                member = tarfile.TarInfo(f"{clip_id % 2**64:016x}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        length = expected.tell() + 1024
    clip_ids, labels, rows = zip(*clips, strict=True)
    flat = codes.reshape(len(clips), -1).view(np.uint8)
    tar, _ = build_tar(version, np.array(clip_ids), np.array(labels), list(rows), list(flat))
    assert tar.tobytes() == expected.getvalue()[:length]


@pytest.mark.parametrize("split", ["train", "test"])
def test_stock_webdataset_reads_each_clip_once(store, shards, split):
    found = list(wds.WebDataset(list(map(str, tars(shards / split))), shardshuffle=False).decode())
    rows = {row["clip_id"]: row for row in clips_of(store, split).to_dict("records")}
    assert sorted(sample["json"]["clip_id"] for sample in found) == sorted(rows)
    codes = store.codes([sample["json"]["clip_id"] for sample in found])
    for sample, code in zip(found, codes, strict=True):
        assert sample["json"] == rows[sample["json"]["clip_id"]]
        assert sample["cls"] == sample["json"]["label"]
        assert sample["codes.npy"].dtype == code.dtype
        np.testing.assert_array_equal(sample["codes.npy"], code)


def test_every_tar_mixes_all_segments_and_has_about_the_size_asked(shards):
    for tar in tars(shards / "train"):
        assert len({row["take"] // 12 for row, *_ in samples(tar)}) == 4
        assert 0.8 < tar.stat().st_size / stores.SHARD_BYTES < 1.02


def test_the_seed_fixes_the_bytes_whatever_the_memory(store, shards, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "MOST_MEMORY", 30_000)
    shard(store, tmp_path / "same")
    shard(store, tmp_path / "other", seed=1)
    assert contents(tmp_path / "same") == contents(shards)
    assert rows_in(tmp_path / "other/train") != rows_in(shards / "train")


def test_a_split_of_several_parts_loads_as_one(store, shards, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_CLIPS", 50)
    shard(store, tmp_path)
    assert len(list(tmp_path.glob("train/*.index"))) > 2
    assert ids(vcodes.load(tmp_path / "train")) == ids(vcodes.load(shards / "train"))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_rerun_does_nothing(own_store, own_shards, shard_models):
    before = stamps(own_shards)
    own_store.add_compressor("v2", shard_models[1])
    result = shard(own_store, own_shards)
    assert (result.written, result.clips) == (0, {"test": 43, "train": 237})
    assert str(result).startswith("Nothing to write")
    assert stamps(own_shards) == before


def test_after_an_append_only_new_clips_are_written(own_store, own_shards):
    before = stamps(own_shards)
    del before[own_shards / "shards.json"]
    added = add_videos(own_store, range(100, 104), verb="peel")
    assert shard(own_store, own_shards).written == len(added)
    assert before.items() < stamps(own_shards).items()
    batches = list(vcodes.load(own_shards / "train", columns="verb"))
    assert sorted(ids(batches)) == sorted(clips_of(own_store).clip_id)
    assert [verb for batch in batches for verb in batch["verb"]].count("peel") == len(added)
    stores.assert_true_to(own_store, batches)
    assert verify_shards(own_shards, progress=False) == []


def test_evicted_clips_leave_the_tars(own_store, own_shards, tmp_path):
    own_store.evict(clips_of(own_store).clip_id[:5])
    assert shard(own_store, own_shards).written == 232
    shard(own_store, tmp_path / "fresh")
    assert contents(own_shards / "train") == contents(tmp_path / "fresh/train")


def test_a_clip_that_returns_with_other_metadata_is_rewritten(own_store, own_shards):
    row = clips_of(own_store)[:1].assign(take=999)
    codes = own_store.codes(row.clip_id)
    own_store.evict(row.clip_id)
    own_store.append(codes, row)
    shard(own_store, own_shards)
    assert [r["clip_id"] for r in rows_in(own_shards / "train") if r["take"] == 999] == [
        *row.clip_id
    ]


def test_a_split_that_the_store_has_lost_goes(own_store, own_shards):
    own_store.evict(clips_of(own_store, "test").clip_id)
    assert shard(own_store, own_shards).clips == {"train": 237}
    assert not (own_shards / "test").exists()


@pytest.mark.parametrize("pattern", ["train/*.tar", "train/*.index", "*.safetensors"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x")])
def test_a_rerun_mends_a_missing_or_cut_file(own_store, own_shards, shards, pattern, harm):
    harm(next(own_shards.glob(pattern)))
    shard(own_store, own_shards)
    assert contents(own_shards) == contents(shards)


@pytest.mark.parametrize(
    ("options", "query"),
    [
        ({"task": "P02"}, "task == 1"),
        ({"task": ["0", 2], "label": "pour"}, "task in (0, 2) and label == 2"),
        ({"video": ["train/003.mp4", "test/001.mp4"]}, "example in ('train/003', 'test/001')"),
        ({"split": "test", "label": 0}, "split == 'test' and label == 0"),
    ],
)
def test_filters(store, tmp_path, options, query):
    shard(store, tmp_path, **options)
    found = [row["clip_id"] for split in ("train", "test") for row in rows_in(tmp_path / split)]
    assert sorted(found) == sorted(store.table().query(query).clip_id)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "P09"}, "no task 'P09'.*P01, P02, P03"),
        ({"split": "val"}, "no split 'val'.*test, train"),
        ({"video": "nope.mp4"}, "No clip .* video nope.mp4"),
        ({"shard_bytes": 0}, "shard_bytes"),
    ],
)
def test_bad_options_change_nothing(own_store, own_shards, shards, options, message):
    with pytest.raises(vcodes.InputError, match=message):
        shard(own_store, own_shards, **options)
    assert contents(own_shards) == contents(shards)


def test_one_split_is_written_beside_others_only_of_its_version(
    own_store, own_shards, shard_models
):
    assert shard(own_store, own_shards, split="test", seed=5).clips == {"test": 43, "train": 237}
    stores.change_version(own_store, "v2", shard_models[1])
    with pytest.raises(vcodes.InputError, match="also holds train as v1"):
        shard(own_store, own_shards, split="test")
    assert shard(own_store, own_shards).version == "v2"
    assert len(list(own_shards.glob("*.safetensors"))) == 1


def test_a_mixture_of_versions_is_refused(own_store, own_shards, shard_models):
    own_store.add_compressor("v2", shard_models[1])
    add_videos(own_store, [200], version="v2")
    with pytest.raises(vcodes.InputError, match="v1 and v2"):
        shard(own_store, own_shards)


def test_other_peoples_files_stay(own_store, own_shards, shard_models, tmp_path):
    notes = own_shards / "train/notes.txt"
    notes.write_text("mine")
    shard(own_store, own_shards, seed=1)
    assert notes.read_text() == "mine"

    (own_shards / "train/000000-00000000.tar").write_text("mine too")
    before = contents(own_shards)
    with pytest.raises(vcodes.InputError, match=r"000000-00000000\.tar"):
        shard(own_store, own_shards, seed=2)
    other = stores.new_store(tmp_path / "other.zarr", shard_models[0])
    with pytest.raises(vcodes.InputError, match="no clips"):
        shard(other, own_shards)
    add_videos(other, [0])
    with pytest.raises(vcodes.InputError, match="another store"):
        shard(other, own_shards)
    assert contents(own_shards) == before


def test_shards_say_when_they_are_behind(own_store, tmp_path, shard_models):
    whole, tests = tmp_path / "whole", tmp_path / "tests"
    shard(own_store, whole)
    shard(own_store, tests, split="test")
    own_store.add_compressor("v2", shard_models[1])
    assert shards_behind(own_store) == []
    add_videos(own_store, [100])
    assert shards_behind(own_store) == [str(whole)]
    assert describe_shards(whole, own_store)["behind"] is True
    assert describe_shards(whole, None)["behind"] is None
    shard(own_store, whole)
    assert describe_shards(whole / "train", own_store)["behind"] is False
    assert shards_behind(own_store) == []
    add_videos(own_store, [0], "val")
    assert str(whole) in shards_behind(own_store)


def test_shard_folders_are_told_from_others(store, shards, tmp_path):
    assert is_shard_folder(shards) and is_shard_folder(shards / "train")
    assert not any(map(is_shard_folder, [store.url, tmp_path, tmp_path / "absent"]))


def test_describing_and_writing_import_no_torch(own_store, tmp_path):
    script = (
        "import sys, vcodes; from vcodes.shards import status, verify\n"
        "vcodes.shard(*sys.argv[1:]); print(status.describe_shards(sys.argv[2])['clips'])\n"
        "assert not {'torch', 'webdataset'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, own_store.url, tmp_path / "shards"]
    assert subprocess.check_output(command, text=True) == "280\n"


@pytest.mark.parametrize("vocabulary", [2**16, 2**18])
def test_wide_codes_arrive_as_int32(tmp_path, vocabulary):
    config = TokensConfig(tokenizer="wide", code_shape=(1, 2, 3, 5), vocabulary=vocabulary)
    model = ImportedTokens(config, stores.SETTINGS)
    store = stores.new_store(tmp_path / "codes.zarr", model)
    add_videos(store, range(8))
    shard(store, tmp_path / "shards")
    (batch,) = vcodes.load(tmp_path / "shards")
    assert batch["codes"].dtype == torch.int32
    assert batch["codes"].max() > vocabulary // 2
    stores.assert_true_to(store, [batch])
