"""Deciding which clips of a split must be written, and which tars can stay."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from vcodes.crc import crc32c
from vcodes.errors import DamageError
from vcodes.prefetch import prefetched
from vcodes.shards.hashing import scramble
from vcodes.shards.index import read_records
from vcodes.shards.manifest import Options, Part, Source, Split
from vcodes.shards.shuffle import KEY, Clips
from vcodes.shards.status import source_of
from vcodes.store import Store
from vcodes.store.files import Files
from vcodes.store.state import Segment

READERS = 2
JSON = "_json"
CHECKSUM = "_checksum"
ROW_CHECKSUM = "_row_checksum"


@dataclass(frozen=True)
class SplitPlan:
    """`new` pairs each segment that has clips to write with a mask over its live rows."""

    name: str
    source: Source
    kept: tuple[Part, ...]
    new: list[tuple[Segment, np.ndarray]]
    keys: np.ndarray

    def clips(self, store: Store, seed: int) -> Iterator[Clips]:
        """The clips to write, a segment at a time, with their JSON and sort key."""

        def read(new: tuple[Segment, np.ndarray]) -> Clips:
            segment, mask = new
            rows = store.segment_rows(segment).filter(mask)
            codes = store.segment_codes(segment, np.flatnonzero(segment.alive())[mask])
            texts = _json_rows(rows)
            rows = rows.append_column(ROW_CHECKSUM, pa.array(_row_checksums(rows, texts)))
            rows = rows.append_column(JSON, pa.array(texts, pa.large_binary()))
            rows = rows.append_column(KEY, pa.array(scramble(np.asarray(rows["clip_id"]), seed)))
            return Clips(rows, list(codes.reshape(len(codes), -1).view(np.uint8)))

        return prefetched(read, self.new, READERS, READERS)


def plan_split(
    store: Store, files: Files, name: str, options: Options, old: Split | None
) -> SplitPlan:
    """Keep `old`, the split as this version last wrote it, if the store has only added to it."""
    source = source_of(store, name)
    if old and old.options == options and _is_complete(files, name, old):
        if old.source.segments == source.segments:
            return SplitPlan(name, old.source, old.parts, [], np.empty(0, np.uint64))
        if plan := _extension(store, files, name, options, old):
            return plan
    columns = ["clip_id", "task", "label", "video"]
    new, ids = [], []
    for segment in _segments(store, name):
        rows = store.segment_rows(segment, columns)
        new.append((segment, options.selection.matches(rows)))
        ids.append(np.asarray(rows["clip_id"])[new[-1][1]])
    return _plan(name, source, (), new, ids, options.seed)


def visible(rows: pa.Table) -> pa.Table:
    return rows.select([name for name in rows.column_names if not name.startswith("_")])


def _extension(
    store: Store, files: Files, name: str, options: Options, old: Split
) -> SplitPlan | None:
    try:
        written = read_records(files, old.parts)
    except DamageError:
        return None
    order = np.argsort(written["clip_id"])
    written_ids = written["clip_id"][order]
    new, ids, unchanged = [], [], 0
    for segment in _segments(store, name):
        rows = store.segment_rows(segment)
        clip_ids = np.asarray(rows["clip_id"])
        records = written[order[np.searchsorted(written_ids, clip_ids) % len(order)]]
        same = records["clip_id"] == clip_ids
        same &= records["codes_checksum"] == np.asarray(rows[CHECKSUM])
        same &= records["row_checksum"] == _row_checksums(rows)
        unchanged += int(same.sum())
        new.append((segment, options.selection.matches(rows) & ~same))
        ids.append(clip_ids[new[-1][1]])
    if unchanged != len(written):
        return None
    return _plan(name, source_of(store, name), old.parts, new, ids, options.seed)


def _plan(
    name: str,
    source: Source,
    kept: tuple[Part, ...],
    new: list[tuple[Segment, np.ndarray]],
    ids: list[np.ndarray],
    seed: int,
) -> SplitPlan:
    keys = np.sort(scramble(np.concatenate(ids), seed))
    return SplitPlan(name, source, kept, [pair for pair in new if pair[1].any()], keys)


def _segments(store: Store, split: str) -> list[Segment]:
    return [segment for segment in store.segments if segment.split == split and segment.live]


def _is_complete(files: Files, name: str, split: Split) -> bool:
    entries = files.fs.ls(f"{files.root}/{name}", detail=True) if files.list(name) else []
    sizes = {f"{name}/{entry['name'].rpartition('/')[2]}": entry["size"] for entry in entries}
    return all(sizes.get(file.path) == file.size for part in split.parts for file in part.files)


def _json_rows(rows: pa.Table, nulls: bool = True) -> list[bytes]:
    dicts = visible(rows).to_pylist()
    if not nulls:
        dicts = [{name: value for name, value in row.items() if value is not None} for row in dicts]
    return [to_json(row, inf_nan_mode="null") for row in dicts]


def _row_checksums(rows: pa.Table, texts: list[bytes] | None = None) -> np.ndarray:
    """Nulls do not count, so that a recipe with new columns changes no earlier clip."""
    if texts is None or any(column.null_count for column in rows.columns):
        texts = _json_rows(rows, nulls=False)
    return np.fromiter(map(crc32c, texts), np.uint32, len(texts))
