"""Changing a shard folder so that no reader, and no crash, leaves a mixture of old and new.

New files wait in a staging folder. Replacing the manifest publishes them all at once. Only then
are old files deleted, and only after that do new ones take their names, so even a reader that
globs `*.tar` never sees both.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from vcodes.crc import crc32c
from vcodes.errors import ConflictError, InputError
from vcodes.shards.locks import held
from vcodes.shards.manifest import MANIFEST, STAGING, File, Manifest, read_manifest
from vcodes.store.disk import sync
from vcodes.store.files import Files

PREVIOUS = f"{STAGING}/previous.json"
NEXT = f"{STAGING}/next.json"


@contextmanager
def sole_writer(files: Files) -> Iterator[None]:
    """Wait for any other writer of a local folder. Elsewhere `publish` detects a rival."""
    files.require_writable()
    folder = files.local_path("")
    if folder is None:
        yield
        return
    if folder.is_file():
        raise InputError(f"{files.url} is a file. Give --out a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with held(descriptor):
            yield
    finally:
        os.close(descriptor)


def stage(files: Files, stem: str, suffix: str, data: bytes | np.ndarray) -> File:
    """Write a file under a name that its content fixes, unseen by readers for now."""
    checksum = crc32c(data)
    file = File(path=f"{stem}-{checksum:08x}.{suffix}", size=len(data), checksum=checksum)
    files.write(file.staged, np.frombuffer(data, np.uint8).data)
    return file


def unlisted_tars(files: Files, split: str, manifest: Manifest | None) -> list[str]:
    listed = {file.path for file in manifest.files} if manifest else set()
    paths = (f"{split}/{name}" for name in files.list(split) if re.match(r"[^.].*\.tar$", name))
    return [path for path in paths if path not in listed]


def publish(files: Files, old: Manifest | None, new: Manifest) -> None:
    if old:
        files.replace(PREVIOUS, old.to_bytes())
    files.write(NEXT, new.to_bytes())
    folders = [STAGING, *new.splits]
    present = {f"{folder}/{name}" for folder in folders for name in files.list(folder)}
    present |= set(files.list(""))
    if read_manifest(files) != old or any(present.isdisjoint(file.places) for file in new.files):
        raise ConflictError(f"Another process is sharding into {files.url}. Run again after it.")
    _move(files, NEXT, MANIFEST)
    _sync(files, "")
    settle(files, staged_whole=True)


def settle(files: Files, staged_whole: bool = False) -> Manifest | None:
    """Finish what a published manifest still calls for, and drop what was never published."""
    manifest = read_manifest(files)
    if not files.exists(STAGING):
        return manifest
    if manifest:
        current = {file.path: file for file in manifest.files}
        if previous := read_manifest(files, PREVIOUS):
            for file in previous.files:
                if file.path not in current:
                    files.delete(file.path)
            for split in previous.splits.keys() - manifest.splits.keys():
                if not files.list(split):
                    files.delete(split)
        waiting = {f"{STAGING}/{name}" for name in files.list(STAGING)}
        for file in current.values():
            # A stopped repair may have left half of a file that the manifest already lists.
            if file.staged in waiting and (staged_whole or file.matches(files.read(file.staged))):
                _move(files, file.staged, file.path)
        for folder in (*manifest.splits, ""):
            _sync(files, folder)
    files.delete(STAGING)
    return manifest


def _move(files: Files, source: str, target: str) -> None:
    local_source, local_target = files.local_path(source), files.local_path(target)
    if local_source and local_target:
        local_target.parent.mkdir(exist_ok=True)
        local_source.replace(local_target)
    else:
        files.fs.cp_file(f"{files.root}/{source}", f"{files.root}/{target}")
        files.delete(source)


def _sync(files: Files, folder: str) -> None:
    if local := files.local_path(folder):
        with suppress(FileNotFoundError):
            sync(local)
