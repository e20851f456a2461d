"""Checking every byte of a shard folder."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from tqdm import tqdm

from vcodes.crc import crc32c
from vcodes.errors import ConflictError, DamageError, InputError
from vcodes.recipe import Location
from vcodes.shards.index import read_records, read_rows
from vcodes.shards.manifest import (
    MANIFEST,
    File,
    Manifest,
    Part,
    Tar,
    folder_above,
    gone,
    locate,
    read_listed,
    read_manifest,
)
from vcodes.shards.retry import retried
from vcodes.shards.selection import chosen_splits
from vcodes.shards.staging import PREVIOUS, unlisted_tars
from vcodes.shards.status import is_shard_folder
from vcodes.shards.tar import BLOCK, END_BLOCKS
from vcodes.store.files import Files
from vcodes.store.verify import Fault


def verify_shards(url: Location, progress: bool = True) -> list[Fault]:
    """Every missing, cut or altered file of a shard folder, or of one split, with its clips."""
    try:
        files, manifest, only = locate(url)
    except DamageError:
        return [Fault(MANIFEST, "cut or altered")]
    except InputError:
        files = Files(url)
        if files.exists(MANIFEST) or folder_above(files)[0].exists(MANIFEST):
            raise
        if not is_shard_folder(url):
            raise
        return [Fault(MANIFEST, "missing")]
    names = chosen_splits(only or (), manifest.splits, files.url)
    faults = []
    if problem := _inspect(files, manifest.compressor)[1]:
        faults.append(Fault(manifest.compressor.path, problem))
    total = sum(manifest.splits[name].clips for name in names)
    with tqdm(desc="verify", total=total, unit="clip", disable=not progress) as bar:
        for name in names:
            for part in manifest.splits[name].parts:
                faults.extend(_part_faults(files, part, bar))
            faults.extend(_strays(files, manifest, name))
    return faults


def _part_faults(files: Files, part: Part, bar: tqdm) -> Iterator[Fault]:
    records, ids = None, np.empty(0, np.int64)
    # Either file can name the clips if the other is damaged.
    with suppress(DamageError):
        ids = np.asarray(read_rows(files, [part], ["clip_id"])["clip_id"])
    with suppress(DamageError):
        records = read_records(files, [part])
        ids = records["clip_id"]
    for file in (part.index, part.rows):
        if problem := _inspect(files, file)[1]:
            yield Fault(file.path, problem, tuple(ids.tolist()))
    first = 0
    for tar in part.tars:
        data, problem = _inspect(files, tar)
        own = slice(first, first + tar.clips)
        if problem:
            harmed = ids[own] if records is None else _harmed(tar, data, records[own])
            yield Fault(tar.path, problem, tuple(harmed.tolist()))
        first = own.stop
        bar.update(tar.clips)


def _inspect(files: Files, file: File) -> tuple[bytes, str | None]:
    try:
        data = retried(files, lambda: read_listed(files, file))
    except FileNotFoundError:
        if isinstance(error := gone(files, file), ConflictError):
            raise error from None
        return b"", "missing"
    except DamageError:
        return b"", "a link that leads outside the folder"
    if len(data) < file.size:
        return data, f"cut to {len(data):,} of {file.size:,} bytes"
    return data, None if file.matches(data) else "altered"


def _harmed(tar: Tar, data: bytes, records: np.ndarray) -> np.ndarray:
    starts = (records["block"].astype(np.int64) * BLOCK).tolist()
    stops = [*starts[1:], tar.size - END_BLOCKS * BLOCK]
    view = np.frombuffer(data, np.uint8)
    found = [crc32c(view[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    return records["clip_id"][records["sample_checksum"] != found]


def _strays(files: Files, manifest: Manifest, split: str) -> Iterator[Fault]:
    strays = unlisted_tars(files, split, manifest)
    if strays and (previous := read_manifest(files, PREVIOUS)):
        # A stopped `shard` deletes these when it is run again.
        strays = sorted(set(strays) - {file.path for file in previous.files})
    for path in strays:
        yield Fault(path, "not one of the shards, though a reader of *.tar would take it for one")
