"""Stores of made-up clips for the benchmarks of shards and of the loader."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import vcodes
from vcodes.recipe import ClipSettings

# With the default compressor, these clips make codes of 24,576 and 3,072 bytes.
SETTINGS = {
    "25kB": ClipSettings(size=256, frames=32),
    "3kB": ClipSettings(size=128, frames=16),
}
APPEND_BYTES = 256 * 2**20
APPEND_CLIPS = 100_000


def filled_store(url, size, clips, compressible=False):
    """A store of random codes. One that exists is only topped up.

    `compressible` codes repeat within a clip, so that a huge store takes little disk.
    """
    if Path(url).exists():
        store = vcodes.open(url)
    else:
        from vcodes.compressors import new_compressor

        settings = SETTINGS[size]
        store = vcodes.create(url, new_compressor("default", settings), **dict(settings))
    version = store.version_record()
    at_once = min(APPEND_CLIPS, APPEND_BYTES // version.code_bytes)
    for first in range(len(store), clips, at_once):
        video, place = np.divmod(np.arange(first, min(first + at_once, clips)), 8)
        table = pd.DataFrame({"video": video, "start": place * 1.28, "label": video % 400})
        table["video"] = "train/" + table["video"].astype(str) + ".mp4"
        repeats = 24 if compressible else 1
        shape = (len(table), version.code_bytes // repeats)
        codes = np.random.default_rng(first).integers(256, size=shape, dtype=np.uint8)
        store.append(np.tile(codes, repeats).reshape(-1, *version.code_shape), table)
    return store


def stored_clips(store):
    """(row, codes) for each clip, a segment at a time."""
    for segment in store.segments:
        rows = store.segment_rows(segment)
        rows = rows.select([name for name in rows.column_names if not name.startswith("_")])
        yield from zip(rows.to_pylist(), store.segment_codes(segment), strict=True)


def each_file(folder):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                yield file


def sync(folder):
    for file in each_file(folder):
        os.fsync(file.fileno())


def drop_from_page_cache(folder):
    sync(folder)
    for file in each_file(folder):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
