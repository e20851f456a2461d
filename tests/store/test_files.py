import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import vcodes
from tests.store.building import add, contents, files_in, new_store
from vcodes import ConflictError, InputError
from vcodes.store.files import Files
from vcodes.store.freeing import gc


@pytest.mark.parametrize("place", ["{}", "memory://{}"])
def test_one_writer_wins_a_name(tmp_path, place):
    files = Files(place.format(tmp_path))
    with ThreadPoolExecutor(8) as threads:
        for name in map(str, range(10)):
            won = list(threads.map(lambda n, name=name: files.create(name, b"%d" % n), range(8)))
            assert won.count(True) == 1
            assert files.read(name) == b"%d" % won.index(True)


def test_everything_is_on_disk_before_the_commit_that_names_it(store, url, monkeypatch):
    add(store, "a")
    old, synced, at_commit = set(url.rglob("*")), set(), []
    sync, link = os.fsync, os.link

    def syncing(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        sync(descriptor)

    def linking(draft, target):
        new = set(url.rglob("*")) - old
        needed = new | {path.parent for path in new - {Path(draft)}}
        at_commit.append((len(new), {p for p in needed if p.stat().st_ino not in synced}))
        synced.clear()
        link(draft, target)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "link", linking)
    add(store, "b")
    [(written, unsynced)] = at_commit
    assert written > 20
    assert unsynced == set()
    assert (url / "log").stat().st_ino in synced


def test_a_writer_whose_segment_gc_freed_writes_it_again(store, url, monkeypatch):
    write_many, calls = store.files.write_many, []

    def then_gc(files):
        write_many(files)
        calls.append(gc(vcodes.open(url)).freed_bytes if not calls else 0)

    monkeypatch.setattr(store.files, "write_many", then_gc)
    add(store, "a")
    assert len(calls) == 2
    assert calls[0] > 0
    assert len(contents(url)) == 5


@pytest.mark.parametrize("form", ["zip://::{zip}", "simplecache::file://{folder}"])
def test_a_file_system_without_exclusive_creation_is_only_read(store, url, tmp_path, form):
    add(store, "a")
    archive = shutil.make_archive(tmp_path / "codes", "zip", url)
    before = files_in(url)
    opened = vcodes.open(form.format(zip=archive, folder=url))
    assert contents(opened) == contents(store)
    with pytest.raises(InputError, match="create a file only if it is absent"):
        add(opened, "b")
    assert files_in(url) == before


def test_a_disk_without_hard_links_is_refused(url, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")  # what link(2) says on exFAT

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(InputError, match="no hard links"):
        new_store(url)


def test_a_replaced_store_takes_no_commit_from_an_old_handle(store, url):
    shutil.rmtree(url)
    new_store(url)
    with pytest.raises(ConflictError, match="deleted or replaced"):
        add(store, "a")
