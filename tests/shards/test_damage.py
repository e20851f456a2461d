import json
import os
import shutil

import numpy as np
import pytest
from google_crc32c import value as crc32c
from hypothesis import given
from hypothesis import strategies as st

import vcodes
from tests.shards.stores import clips_of, contents, flip, samples, shard, tars
from vcodes.shards.index import RECORD
from vcodes.shards.status import is_shard_folder
from vcodes.shards.verify import verify_shards
from vcodes.store.sealed import seal


def faults(url):
    return {fault.file: fault.clips for fault in verify_shards(url, progress=False)}


def victim(shards):
    """A tar, the ids of its clips, and the offset of the last byte of each one's codes."""
    tar = tars(shards / "train")[2]
    ids, ends = zip(*[(row["clip_id"], end) for row, _, _, end in samples(tar)], strict=True)
    return tar, ids, ends


def test_a_flipped_byte_names_its_shard_and_clip(own_shards):
    tar, ids, ends = victim(own_shards)
    flip(tar, ends[4])
    with pytest.raises(vcodes.DamageError, match=f"{tar.name}.* clip {ids[4]}"):
        list(vcodes.load(own_shards / "train", 16))
    assert faults(own_shards) == {f"train/{tar.name}": (ids[4],)}
    assert faults(own_shards / "test") == {}


@pytest.mark.parametrize("under_way", [False, True])
def test_a_cut_tar_names_its_shard_and_clip(own_shards, under_way):
    tar, ids, ends = victim(own_shards)
    if under_way:
        loader = vcodes.load(own_shards / "train", 16)
        list(loader)
    os.truncate(tar, ends[4])
    with pytest.raises(vcodes.DamageError, match=f"{tar.name}.* clip {ids[4]}"):
        list(loader if under_way else vcodes.load(own_shards / "train", 16))
    assert faults(own_shards) == {f"train/{tar.name}": ids[4:]}


def test_a_missing_tar_names_its_clips(own_shards):
    tar, ids, _ = victim(own_shards)
    tar.unlink()
    with pytest.raises(vcodes.DamageError, match=f"{tar.name} is missing, with clip {ids[0]}"):
        list(vcodes.load(own_shards / "train"))
    assert faults(own_shards) == {f"train/{tar.name}": ids}


@pytest.mark.parametrize("harm", ["delete", "cut", "flip"])
def test_verify_finds_harm_to_any_file(store, own_shards, harm):
    assert faults(own_shards) == {}
    for name, data in contents(own_shards).items():
        path = own_shards / name
        if harm == "flip":
            flip(path, len(data) // 2)
        elif harm == "cut":
            os.truncate(path, len(data) // 2)
        else:
            path.unlink()
        assert is_shard_folder(own_shards)
        ((file, clips),) = faults(own_shards).items()
        assert file == name
        if path.suffix in (".index", ".parquet"):
            assert sorted(clips) == sorted(clips_of(store, path.parent.name).clip_id)
        if path.suffix != ".tar":
            with pytest.raises(vcodes.VcodesError):
                vcodes.load(own_shards, split=["train", "test"], columns="video")
        path.write_bytes(data)


@pytest.fixture(scope="module")
def scratch_shards(shards, tmp_path_factory):
    return shutil.copytree(shards, tmp_path_factory.mktemp("scratch") / "shards")


@given(place=st.integers(0, 10**6))
def test_verify_blames_any_byte_of_a_sample_on_its_clip(scratch_shards, place):
    tar, ids, ends = victim(scratch_shards)
    stride = ends[1] - ends[0]
    place %= stride * len(ids)
    flip(tar, place)
    found = faults(scratch_shards / "train")
    flip(tar, place)
    assert found == {f"train/{tar.name}": (ids[place // stride],)}


def test_verify_finds_a_lost_split_and_a_stray_tar(own_shards):
    lost = {f"test/{path.name}" for path in (own_shards / "test").iterdir()}
    shutil.rmtree(own_shards / "test")
    (own_shards / "train/extra.tar").touch()
    assert set(faults(own_shards)) == lost | {"train/extra.tar"}


def forge(shards, change):
    body = json.loads((shards / "shards.json").read_text())["body"]
    change(body)
    (shards / "shards.json").write_bytes(seal(json.dumps(body).encode()))


def test_a_newer_format_is_refused_by_name(own_store, own_shards):
    forge(own_shards, lambda body: body.update(format=2, surprise=1))
    for use in (lambda url: vcodes.load(url / "train"), faults, lambda url: shard(own_store, url)):
        with pytest.raises(vcodes.InputError, match=r"shard format 2.*Upgrade"):
            use(own_shards)


@pytest.mark.parametrize("folder", ["..", "train/../..", "{outside}"])
def test_a_manifest_cannot_name_a_file_outside(own_store, own_shards, tmp_path, folder):
    outside = tmp_path / "000000-00000000.tar"
    outside.write_text("precious")
    path = f"{folder.format(outside=tmp_path)}/{outside.name}"
    forge(own_shards, lambda body: body["splits"]["train"]["parts"][0]["tars"][0].update(path=path))
    for use in (lambda url: vcodes.load(url / "train"), lambda url: shard(own_store, url, seed=1)):
        with pytest.raises(vcodes.InputError, match="path"):
            use(own_shards)
    assert outside.read_text() == "precious"


def test_a_link_that_leads_outside_is_not_followed(own_shards, tmp_path):
    tar, ids, _ = victim(own_shards)
    tar.symlink_to(tar.rename(tmp_path / tar.name))
    with pytest.raises(vcodes.DamageError, match="leads outside"):
        list(vcodes.load(own_shards / "train"))
    assert faults(own_shards) == {f"train/{tar.name}": ids}


def test_a_named_pipe_does_not_hang_a_reader(own_shards):
    for path in (victim(own_shards)[0], next(own_shards.glob("test/*.index"))):
        path.unlink()
        os.mkfifo(path)
        with pytest.raises(vcodes.DamageError, match=path.name):
            list(vcodes.load(path.parent))
        assert f"{path.parent.name}/{path.name}" in faults(own_shards)


def test_an_index_cannot_point_outside_its_tar(own_shards):
    (index,) = own_shards.glob("train/*.index")
    records = np.fromfile(index, RECORD)
    records["block"][0] = 2**32 - 1
    records.tofile(index)
    checksum = crc32c(records.tobytes())
    forge(
        own_shards,
        lambda body: body["splits"]["train"]["parts"][0]["index"].update(checksum=checksum),
    )
    with pytest.raises(vcodes.DamageError, match="shorter than its index says"):
        list(vcodes.load(own_shards / "train"))
