"""A sort of more clips than memory holds, through one scratch file."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import isqrt
from typing import IO

import numpy as np
import pyarrow as pa

from vcodes.shards.index import joined

KEY = "_key"
LEAST_MEMORY, MOST_MEMORY = 32 * 2**20, 256 * 2**20
PIECE_BYTES = 2**19
VIEW_BYTES = 128


@dataclass(frozen=True)
class Clips:
    """Rows, and a view of each one's code bytes. Sorting moves the views, not the bytes."""

    rows: pa.Table
    codes: list[np.ndarray]


def dealt(
    clips: Iterable[Clips], first_keys: np.ndarray, tar_bytes: int, scratch: IO[bytes]
) -> Iterator[Clips]:
    """For each of `first_keys`, the clips from that key up to the next, in the order of `KEY`."""
    # There is a piece for each run and bucket. Memory grows just enough to keep pieces large.
    memory = min(max(isqrt(len(first_keys) * tar_bytes * PIECE_BYTES), LEAST_MEMORY), MOST_MEMORY)
    tars_at_once = max(1, memory // tar_bytes)
    buckets = first_keys[::tars_at_once]
    if len(buckets) == 1:
        yield from _cut(_together(list(clips)), first_keys)
        return
    runs = list(map(partial(_write_run, scratch, buckets), _runs(clips, memory)))
    scratch.flush()
    mapped = mmap.mmap(scratch.fileno(), 0, prot=mmap.PROT_READ)  # spares a copy of every code
    for bucket in range(len(buckets)):
        mapped.madvise(mmap.MADV_DONTNEED)  # earlier buckets need not stay in memory
        pieces = (_read_piece(mapped, *run[bucket].tolist()) for run in runs)
        yield from _cut(_together(list(pieces)), first_keys[bucket * tars_at_once :][:tars_at_once])


def _together(pieces: Sequence[Clips]) -> Clips:
    rows = joined([piece.rows for piece in pieces]).combine_chunks()
    return Clips(rows, [code for piece in pieces for code in piece.codes])


def _cut(clips: Clips, first_keys: np.ndarray) -> Iterator[Clips]:
    keys = np.asarray(clips.rows[KEY])
    order = np.argsort(keys)
    for start, stop in pairwise([*np.searchsorted(keys[order], first_keys), len(keys)]):
        chosen = order[start:stop]
        yield Clips(clips.rows.take(chosen), [clips.codes[row] for row in chosen.tolist()])


def _write_run(scratch: IO[bytes], buckets: np.ndarray, run: Clips) -> np.ndarray:
    """Write a piece for each bucket. Returns where its rows start, its codes start, and it ends."""
    extents = []
    for piece in _cut(run, buckets):
        start = scratch.tell()
        with pa.ipc.new_stream(scratch, piece.rows.schema) as stream:
            stream.write_table(piece.rows)
        middle = scratch.tell()
        scratch.writelines(code.data for code in piece.codes)
        extents.append((start, middle, scratch.tell()))
    return np.array(extents)


def _read_piece(scratch: mmap.mmap, start: int, middle: int, stop: int) -> Clips:
    lead = start % mmap.PAGESIZE
    scratch.madvise(mmap.MADV_WILLNEED, start - lead, stop - start + lead)
    rows = pa.ipc.open_stream(scratch[start:middle]).read_all()
    codes = np.frombuffer(scratch, np.uint8)[middle:stop]
    return Clips(rows, list(codes.reshape(len(rows), -1)) if len(rows) else [])


def _runs(clips: Iterable[Clips], memory: int) -> Iterator[Clips]:
    run, size = [], 0
    for piece in clips:
        run.append(piece)
        size += piece.rows.nbytes + len(piece.codes) * (len(piece.codes[0]) + VIEW_BYTES)
        if size >= memory:
            yield _together(run)
            run, size = [], 0
    if run:
        yield _together(run)
