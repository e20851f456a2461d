import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import vcodes
from tests.shards import stores
from tests.shards.stores import clips_of, contents, ids, samples, shard, tars
from vcodes.shards.verify import verify_shards
from vcodes.store.files import Files


def snapshots(monkeypatch, folder, keep):
    """Copy `folder` after every change to it, which is what a kill at that moment would leave."""
    taken = []

    def spy(name):
        real = getattr(os, name)

        def call(*args, **kwargs):
            result = real(*args, **kwargs)
            if folder.exists():
                taken.append(shutil.copytree(folder, keep / str(len(taken))))
            return result

        monkeypatch.setattr(os, name, call)

    for name in ("fsync", "replace", "unlink", "rmdir"):
        spy(name)
    return taken


@pytest.mark.parametrize("change", ["first", "append", "version"])
def test_a_kill_at_any_moment_leaves_the_old_or_the_new(
    own_store, tmp_path, shard_models, monkeypatch, change
):
    out, size = tmp_path / "shards", {"shard_bytes": 500_000}
    outcomes = []

    def seen_by_loader(folder):
        if not (folder / "shards.json").exists():
            return None
        loader = vcodes.load(folder, 999, split=["train", "test"])
        return loader.version, [batch["codes"].numpy().tobytes() for batch in loader]

    if change != "first":
        shard(own_store, out, **size)
    outcomes.append(seen_by_loader(out))
    old_tars = {tar.name for tar in out.glob("*/*.tar")}
    if change == "append":
        stores.add_videos(own_store, [100])
    elif change == "version":
        stores.change_version(own_store, "v2", shard_models[1])
    with monkeypatch.context() as patch:
        patch.setattr("vcodes.shards.parts.WRITERS", 1)
        taken = snapshots(patch, out, tmp_path / "kills")
        shard(own_store, out, **size)
    outcomes.append(seen_by_loader(out))
    new_tars = {tar.name for tar in out.glob("*/*.tar")}

    found = set()
    for folder in {str(sorted(contents(f).keys())): f for f in taken}.values():
        seen = seen_by_loader(folder)
        found.add(outcomes.index(seen))
        assert seen is None or verify_shards(folder, progress=False) == []
        globbed = {tar.name for tar in folder.rglob("*.tar")}
        assert globbed <= old_tars or globbed <= new_tars
        shard(own_store, folder, **size)
        assert contents(folder) == contents(out)
    assert found == {0, 1}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_the_folder_as_it_was(
    own_store, own_shards, shards, monkeypatch, error
):
    write = Files.write

    def fail_midway(files, path, data):
        write(files, path, data[:100] if "000003" in path else data)
        if "000003" in path:
            raise error

    monkeypatch.setattr(Files, "write", fail_midway)
    with pytest.raises(type(error)):
        shard(own_store, own_shards, seed=1)
    assert contents(own_shards) == contents(shards)


def test_half_a_repair_is_not_taken_for_a_tar(own_store, own_shards, shards):
    tar = tars(own_shards / "train")[0]
    staged = own_shards / ".vcodes-staging" / f"train-{tar.name}.staged"
    staged.parent.mkdir()
    stores.flip(tar.rename(staged), 700)
    shard(own_store, own_shards)
    assert contents(own_shards) == contents(shards)


def test_an_open_loader_keeps_its_shards_through_a_rewrite(
    store, own_store, own_shards, shard_models
):
    loader = vcodes.load(own_shards / "train", 16)
    stores.change_version(own_store, "v2", shard_models[1])
    shard(own_store, own_shards)
    batches = list(loader)
    stores.assert_true_to(store, batches)
    assert loader.embed(batches[0]["codes"]).equal(store.compressor().embed(batches[0]["codes"]))
    with pytest.raises(vcodes.ConflictError, match="rewritten"):
        loader.table(["video"])


def test_rival_writers_take_turns(own_store, tmp_path):
    out = tmp_path / "shards"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: shard(own_store.url, out, seed=seed), range(3)))
    assert verify_shards(out, progress=False) == []
    stored = [row["clip_id"] for tar in tars(out / "train") for row, *_ in samples(tar)]
    assert (
        sorted(stored)
        == sorted(ids(vcodes.load(out / "train")))
        == sorted(clips_of(own_store).clip_id)
    )


def test_a_remote_writer_that_was_overtaken_fails(own_store, tmp_path, monkeypatch):
    url, write = f"memory:/{tmp_path}/shards", Files.write

    def let_a_rival_in(files, path, data):
        write(files, path, data)
        if "compressor" in path:
            monkeypatch.undo()
            shard(own_store, url, seed=1)

    monkeypatch.setattr(Files, "write", let_a_rival_in)
    with pytest.raises(vcodes.ConflictError):
        shard(own_store, url)
    assert verify_shards(url, progress=False) == []
    assert shard(own_store, url, seed=1).written == 0
    assert shard(own_store, url).written == 280
    assert verify_shards(url, progress=False) == []
