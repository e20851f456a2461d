"""The index of a shard folder: a fixed record for each clip, and its row of metadata."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vcodes.errors import DamageError
from vcodes.shards.manifest import REMEDY, File, Part, read_checked
from vcodes.store.files import Files

RECORD = np.dtype(
    [
        ("clip_id", "<i8"),
        ("label", "<i4"),
        ("task", "<i4"),
        ("block", "<u4"),
        ("codes_checksum", "<u4"),
        ("row_checksum", "<u4"),
        ("sample_checksum", "<u4"),
    ]
)
READERS = 4


def read_records(files: Files, parts: Sequence[Part]) -> np.ndarray:
    """The records of all clips of `parts`, in the order of their tars."""

    def read(part: Part) -> bytes:
        data = read_checked(files, part.index)
        if len(data) != part.clips * RECORD.itemsize:
            raise _misfit(files, part.index)
        return data

    with ThreadPoolExecutor(READERS) as pool:
        pieces = [np.frombuffer(data, np.uint8) for data in pool.map(read, parts)]
    return np.concatenate([np.empty(0, np.uint8), *pieces]).view(RECORD)


def read_rows(files: Files, parts: Sequence[Part], columns: Sequence[str] | None) -> pa.Table:
    """Those of `columns` that any part has, in the order of the records."""

    def read(part: Part) -> pa.Table:
        try:
            source = pq.ParquetFile(pa.BufferReader(read_checked(files, part.rows)))
            present = source.schema_arrow.names
            wanted = present if columns is None else ["clip_id", *columns]
            rows = source.read([name for name in dict.fromkeys(wanted) if name in present])
        except pa.ArrowException as error:
            raise _misfit(files, part.rows) from error
        if len(rows) != part.clips:
            raise _misfit(files, part.rows)
        # An empty column's type is a guess, which a later part may have proved wrong.
        for at, name in enumerate(rows.column_names):
            if rows[at].null_count == len(rows):
                rows = rows.set_column(at, name, pa.nulls(len(rows)))
        return rows

    with ThreadPoolExecutor(READERS) as pool:
        return joined(list(pool.map(read, parts)))


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """One table, with nulls where a recipe lacks another's column."""
    return pa.concat_tables(tables, promote_options="permissive")


def parquet_bytes(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(rows.replace_schema_metadata(), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def _misfit(files: Files, file: File) -> DamageError:
    return DamageError(f"{files.url}/{file.path} does not describe the clips of its tars. {REMEDY}")
