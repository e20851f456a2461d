"""A sort of more clips than memory holds, through one scratch file."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa

from vcodes.shards.index import joined

KEY = "_key"
MEMORY = 128 * 2**20


def dealt(
    tables: Iterable[pa.Table], first_keys: np.ndarray, tar_bytes: int, scratch: IO[bytes]
) -> Iterator[pa.Table]:
    """For each of `first_keys`, the rows from that key up to the next, in the order of `KEY`."""
    tars_at_once = max(1, MEMORY // tar_bytes)
    buckets = first_keys[::tars_at_once]
    gathered = [joined(list(tables))] if len(buckets) == 1 else _spilled(tables, buckets, scratch)
    for number, bucket in enumerate(gathered):
        yield from _cut(bucket, first_keys[number * tars_at_once :][:tars_at_once])


def _cut(table: pa.Table, first_keys: np.ndarray) -> Iterator[pa.Table]:
    keys = np.asarray(table[KEY])
    order = np.argsort(keys)
    table = table.combine_chunks()
    for start, stop in pairwise([*np.searchsorted(keys[order], first_keys), len(keys)]):
        yield table.take(order[start:stop])


def _spilled(
    tables: Iterable[pa.Table], buckets: np.ndarray, scratch: IO[bytes]
) -> Iterator[pa.Table]:
    runs = []
    for run in _runs(tables):
        offsets = [scratch.tell()]
        for piece in _cut(run, buckets):
            with pa.ipc.new_stream(scratch, piece.schema) as stream:
                stream.write_table(piece)
            offsets.append(scratch.tell())
        runs.append(np.array(offsets))
    for bucket in range(len(buckets)):
        pieces = []
        for starts in runs:
            scratch.seek(starts[bucket])
            data = scratch.read(starts[bucket + 1] - starts[bucket])
            pieces.append(pa.ipc.open_stream(data).read_all())
        yield joined(pieces)


def _runs(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    run, size = [], 0
    for table in tables:
        run.append(table)
        size += table.nbytes
        if size >= MEMORY:
            yield joined(run)
            run, size = [], 0
    if run:
        yield joined(run)
