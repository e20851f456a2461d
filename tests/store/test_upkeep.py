import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import vcodes
from tests.store.building import add, compressor, contents, files_in, refresh, sound_contents
from vcodes import ConflictError, DamageError, InputError
from vcodes.cli import app
from vcodes.store.eviction import evict_to_budget, evicted_ids
from vcodes.store.freeing import gc
from vcodes.store.history import restore
from vcodes.wording import parse_bytes


def clip_bytes(url):
    counted = ("segments", "rows", "index", "evicted")
    return sum(len(data) for path, data in files_in(url).items() if path.startswith(counted))


def test_restore_undoes_evictions_and_refreshes_until_gc(store, url):
    ids = add(store, "a")
    first, before = store.commit, contents(store)
    assert store.evict([*ids[:2], ids[0], 7]) == 2
    refresh(store)
    last, after = store.commit, contents(store)
    assert restore(store, first)
    assert (contents(url), store.version, len(evicted_ids(store))) == (before, "v1", 0)
    assert not restore(store, first)
    assert restore(store, last)
    assert gc(store).freed_versions == ["v1"]
    with pytest.raises(InputError, match="cannot be restored"):
        restore(store, first)
    assert sound_contents(url) == after


def test_a_version_that_was_returned_to_is_freed_in_its_turn(store):
    add(store, "a")
    first = store.commit
    refresh(store)
    last = store.commit
    restore(store, first)
    restore(store, last)
    store.add_compressor("v3", compressor(0))
    store.add_compressor("v4", compressor(1))
    refresh(store, "v2", "v3")
    assert gc(store).freed_versions == ["v1", "v2"]
    assert store.weights("v4")


def test_restore_never_guesses_which_clips_had_been_evicted(store):
    store.evict(add(store, "kept out"))
    early = store.commit
    for number in range(9):
        store.evict(add(store, f"video {number}"))
    before = evicted_ids(store)
    gc(store)
    assert len(store.state.evicted) == 1
    assert np.array_equal(evicted_ids(store), before)
    with pytest.raises(InputError, match="cannot be restored"):
        restore(store, early)


def test_gc_leaves_only_what_the_store_uses(store, url):
    for video in "abc":
        store.evict(add(store, video)[:2])
    refresh(store)
    before = contents(store)
    (url / "training").mkdir()
    for name in ("v2.checkpoint", "v3.checkpoint", f".{'0' * 32}.draft"):
        (url / "training" / name).touch()
    gc(store)
    assert sound_contents(url) == before
    for folder in ("segments", "rows", "weights"):
        assert len(list((url / folder).iterdir())) == 1
    assert [path.name for path in (url / "training").iterdir()] == ["v3.checkpoint"]
    files = files_in(url)
    assert gc(store).freed_bytes == 0
    assert files_in(url) == files


def test_a_reader_of_freed_files_is_told_to_reopen(store, url):
    ids = add(store, "a")
    reader = vcodes.open(url)
    refresh(store, reclaim=True)
    with pytest.raises(ConflictError, match="Reopen"):
        reader.codes(ids)


def test_gc_spares_the_last_copy(store, url):
    add(store, "a")
    first, before = store.commit, contents(store)
    refresh(store)
    (url / "rows" / f"{store.segments[0].name}.parquet").unlink()
    with pytest.raises(DamageError, match="frees nothing"):
        gc(store)
    restore(store, first)
    assert contents(url) == before


def test_a_budget_takes_from_the_largest_groups_and_holds_on_disk(store, url):
    for video, count, task in (("a", 3000, 0), ("b", 2000, 1), ("c", 100, 2)):
        add(store, video, count, task=task)
    add(store, "d", 200, split="test")
    budget = clip_bytes(url) * 2 // 3
    evict_to_budget(store, budget)
    assert evict_to_budget(store, budget) == 0
    gc(store)
    assert 0.7 * budget < clip_bytes(url) <= budget
    left = store.table().video.value_counts()
    assert (left["c"], left["d"]) == (100, 200)
    assert abs(left["a"] - left["b"]) <= 1


def test_a_store_that_fits_loses_nothing(store, url):
    for number in range(10):
        add(store, f"video {number}")
    assert evict_to_budget(store, clip_bytes(url)) == 0


@pytest.mark.parametrize(
    ("budget", "by", "message"),
    [(2, "task", "never dropped"), ("lots", "task", "not a size"), ("1GB", "cook", "no column")],
)
def test_a_bad_budget_evicts_nothing(store, budget, by, message):
    add(store, "a", 4, split=["train", "test"] * 2)
    with pytest.raises(InputError, match=message):
        evict_to_budget(store, budget, by)
    assert len(store) == 4


def test_sizes():
    assert [parse_bytes(s) for s in ("2GB", "1.5 kib", 7)] == [2 * 10**9, 1536, 7]


def test_the_commands(store, url):
    def ask(*arguments):
        for output in ([], ["--json"]):
            result = CliRunner().invoke(app, [*arguments, "--store", str(url), *output])
            assert result.exit_code == 0, result.exception
        return json.loads(result.stdout)

    add(store, "a", 2000)
    assert ask("info")["splits"] == {"train": 2000}
    assert 0 < ask("evict", "--budget", "80kB")["clips"] < 2000
    assert ask("restore", str(store.commit))["clips"] == 2000
    assert [commit["action"] for commit in ask("log")][-3:] == ["append", "evict", "restore"]
    assert ask("gc")["freed_bytes"] == 0
    assert ask("verify")["intact"]


def test_info_imports_nothing_slow(store, url):
    add(store, "a")
    command = [sys.executable, "-X", "importtime", "-m", "vcodes", "info", url]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("| ")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert imported.isdisjoint({"torch", "pandas", "zarr", "xarray", "webdataset", "av"})
