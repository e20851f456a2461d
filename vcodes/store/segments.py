"""One segment on disk: a Zarr group, and a Parquet copy of its rows."""

import json
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vcodes.crc import crc32c_of_each
from vcodes.errors import DamageError
from vcodes.store.blobs import Blob, path_of, read_blob, read_present
from vcodes.store.files import Files, fresh_name
from vcodes.store.state import MAX_SEGMENT_CLIPS, Segment
from vcodes.store.versions import Version

DIMENSIONS = ("clip", "t", "h", "w", "m")
CODES_FILE = "codes/c.0.0.0.0.0"
SEGMENT_BYTES = 16 << 20
_CHUNK_BYTES = 128 << 10


@dataclass(frozen=True)
class Layout:
    """What reading codes takes. It comes from the Parquet copy, never from Zarr's metadata."""

    chunk_clips: int
    chunks: np.ndarray  # the offset and length of each chunk in CODES_FILE
    checksums: np.ndarray
    clip_ids: np.ndarray
    digests: dict[str, str]  # the SHA-256 of each file of the group


def segment_capacity(version: Version) -> int:
    return min(max(SEGMENT_BYTES // version.code_bytes, 1), MAX_SEGMENT_CLIPS)


def checksums(codes: np.ndarray) -> np.ndarray:
    return np.fromiter(crc32c_of_each(np.ascontiguousarray(codes)), np.uint32)


def write_segment(files: Files, version: Version, rows: pa.Table, codes: np.ndarray) -> Segment:
    """Write rows of one split under a fresh name. No commit names the segment yet."""
    name = fresh_name()
    rows = with_column(rows, "version", pa.repeat(version.name, len(rows)))
    rows = with_column(rows, "_checksum", pa.array(checksums(codes)))
    chunk_clips = min(max(_CHUNK_BYTES // version.code_bytes, 1), len(codes))
    chunk_count = -(-len(codes) // chunk_clips)
    group = _zarr_group(version, rows, codes, chunk_clips, chunk_count)
    shard_index = group[CODES_FILE][-16 * chunk_count - 4 : -4]
    layout = {
        "chunk_clips": chunk_clips,
        "chunks": np.frombuffer(shard_index, "<u8").reshape(-1, 2).tolist(),
        "files": {path: sha256(data).hexdigest() for path, data in group.items()},
    }
    parquet = pa.BufferOutputStream()
    with pq.ParquetWriter(
        parquet,
        rows.schema.remove_metadata(),
        compression="zstd",
        use_dictionary=["video", "example", "label", "task", "split", "version"],
        column_encoding={"_turn": "DELTA_BINARY_PACKED"},
        write_statistics=False,
        store_schema=False,
    ) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({"vcodes": json.dumps(layout)})
    contents = {f"{path_of('segments', name)}/{path}": data for path, data in group.items()}
    contents[path_of("rows", name)] = copy = parquet.getvalue().to_pybytes()
    try:
        files.write_many(contents)
    except BaseException:
        with suppress(OSError):  # on a full disk, this leaves gc room for its commit
            delete_segment(files, name)
        raise
    blob = Blob(name=name, size=len(copy), sha256=sha256(copy).hexdigest())
    footer = int.from_bytes(copy[-8:-4], "little")
    metadata = sum(len(data) for path, data in group.items() if path.endswith("zarr.json"))
    return Segment(
        rows=blob,
        order=(0, 0),
        version=version.name,
        split=rows["split"][0].as_py(),
        clips=len(rows),
        live=len(rows),
        mask="",
        code_bytes=len(group[CODES_FILE]),
        bytes=blob.size + sum(map(len, group.values())),
        overhead=footer + metadata,
    )


def delete_segment(files: Files, name: str) -> None:
    files.delete(path_of("segments", name))
    files.delete(path_of("rows", name))


def read_rows(files: Files, segment: Segment, columns: list[str] | None = None) -> pa.Table:
    """Every row written, masked or not. Columns that the segment lacks are left out."""
    parquet = _open_rows(files, segment)
    return parquet.read(columns, use_threads=False).replace_schema_metadata()


def read_layout(files: Files, segment: Segment) -> Layout:
    parquet = _open_rows(files, segment)
    rows = parquet.read(["clip_id", "_checksum"], use_threads=False)
    stated = json.loads(parquet.metadata.metadata[b"vcodes"])
    return Layout(
        stated["chunk_clips"],
        np.array(stated["chunks"], np.int64),
        rows["_checksum"].to_numpy(),
        rows["clip_id"].to_numpy(),
        stated["files"],
    )


def read_codes(
    files: Files, segment: Segment, version: Version, layout: Layout, rows: np.ndarray
) -> np.ndarray:
    """The codes at the given rows, each checked against its own checksum."""
    codes, wrong = salvage_codes(files, segment, version, layout, rows)
    if wrong.any():
        others = f" and {wrong.sum() - 1} more" if wrong.sum() > 1 else ""
        clip = layout.clip_ids[rows[wrong][0]]
        raise DamageError(f"{codes_path(segment)} is damaged at clip {clip}{others}")
    return codes


def salvage_codes(
    files: Files, segment: Segment, version: Version, layout: Layout, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the file holds at the given rows, and which of them is wrong."""
    from numcodecs import Zstd

    path = codes_path(segment)
    if not len(rows):
        return np.empty((0, *version.code_shape), version.dtype), np.zeros(0, bool)
    wanted, chunk_of_row = np.unique(rows // layout.chunk_clips, return_inverse=True)
    chunks = np.zeros((len(wanted), layout.chunk_clips, *version.code_shape), version.dtype)
    spans = layout.chunks[wanted]
    first, last = int(spans[:, 0].min()), int(spans.sum(1).max())
    # One request where most of the range is wanted, one for each chunk otherwise.
    dense = last - first <= 4 * spans[:, 1].sum()
    block = memoryview(read_present(files, path, first, last) if dense else b"")
    broken = np.zeros(len(wanted), bool)
    for number, (offset, length) in enumerate(spans.tolist()):
        stop = offset + length - 4  # the chunk's own CRC32C: each clip is checked below instead
        data = block[offset - first : stop - first]
        try:
            Zstd().decode(
                data if dense else read_present(files, path, offset, stop), chunks[number]
            )
        except (RuntimeError, ValueError):
            broken[number] = True
    codes = chunks[chunk_of_row, rows % layout.chunk_clips]
    return codes, broken[chunk_of_row] | (checksums(codes) != layout.checksums[rows])


def salvage_ids(files: Files, segment: Segment) -> np.ndarray:
    """The ids from the Zarr group, for naming clips whose Parquet copy is lost."""
    from numcodecs import Zstd

    ids = np.empty(segment.clips, np.int64)
    try:
        Zstd().decode(files.read(f"{path_of('segments', segment.name)}/clip_id/c.0")[:-4], ids)
    except (OSError, RuntimeError, ValueError):
        return ids[:0]
    return ids[segment.alive()]


def codes_path(segment: Segment) -> str:
    return f"{path_of('segments', segment.name)}/{CODES_FILE}"


def with_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    if name in rows.column_names:
        return rows.set_column(rows.column_names.index(name), name, values)
    return rows.append_column(name, values)


def _open_rows(files: Files, segment: Segment) -> pq.ParquetFile:
    data = read_blob(files, "rows", segment.rows)
    with suppress(pa.ArrowException):
        parquet = pq.ParquetFile(pa.BufferReader(data))
        if parquet.metadata.num_rows == segment.clips:
            return parquet
    raise DamageError(f"{path_of('rows', segment.name)} does not hold the rows of its segment")


def _zarr_group(
    version: Version, rows: pa.Table, codes: np.ndarray, chunk_clips: int, chunk_count: int
) -> dict[str, bytes]:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec
    from zarr.storage import MemoryStore

    written: dict[str, Any] = {}
    store = MemoryStore(written)
    attributes = {"version": version.name, "version_hash": version.hash}
    zarr.create_group(store, zarr_format=3, attributes=attributes)

    def add(name: str, values: np.ndarray, **layout: Any) -> None:
        array = zarr.create_array(
            store,
            name=name,
            shape=values.shape,
            dtype=str if values.dtype == object else values.dtype,
            dimension_names=DIMENSIONS[: values.ndim],
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
            zarr_format=3,
            **layout,
        )
        array[...] = values

    add(
        "codes",
        codes,
        chunks=(chunk_clips, *version.code_shape),
        shards=(chunk_clips * chunk_count, *version.code_shape),
    )
    for name in rows.column_names:
        if not name.startswith("_"):
            node = quote(name, safe="").replace(".", "%2E")
            add(node, _zarr_column(rows[name]), chunks=(len(rows),))
    return {path: buffer.to_bytes() for path, buffer in written.items()}


def _zarr_column(column: pa.ChunkedArray) -> np.ndarray:
    """Zarr has neither lists nor nulls: lists become JSON, and nulls NaN or empty text."""
    if pa.types.is_list(column.type):
        return np.array([json.dumps(value) for value in column.to_pylist()], object)
    if pa.types.is_string(column.type):
        return column.fill_null("").to_numpy()
    return (column.cast(pa.float64(), safe=False) if column.null_count else column).to_numpy()
