"""Turning shuffled rows into staged tars, with their index."""

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import pairwise

import numpy as np
import pyarrow as pa

from vcodes.crc import crc32c
from vcodes.prefetch import prefetched
from vcodes.shards.index import RECORD, joined, parquet_bytes
from vcodes.shards.manifest import Part, Tar
from vcodes.shards.plan import CHECKSUM, JSON, ROW_CHECKSUM, SplitPlan, visible
from vcodes.shards.shuffle import Clips
from vcodes.shards.staging import stage
from vcodes.shards.tar import BLOCK, build_tar
from vcodes.store.files import Files
from vcodes.store.versions import Version

PART_CLIPS = 200_000
WRITERS = 3

Written = tuple[Tar, np.ndarray, pa.Table]


def stage_parts(
    files: Files,
    version: Version,
    plan: SplitPlan,
    tars: Iterable[Clips],
    advance: Callable[[int], object],
) -> list[Part]:
    """Write a tar for each of `tars`, numbered on from those that `plan` keeps."""
    parts = list(plan.kept)
    written: list[Written] = []

    def close_part() -> None:
        tars, records, rows = zip(*written, strict=True)
        stem = f"{plan.name}/{len(parts):06d}"
        index = stage(files, stem, "index", np.concatenate(records).tobytes())
        table = stage(files, stem, "parquet", parquet_bytes(joined(rows)))
        parts.append(Part(tars=tars, index=index, rows=table))
        written.clear()

    def write(numbered: tuple[int, Clips]) -> Written:
        return _stage_tar(files, version, f"{plan.name}/{numbered[0]:06d}", numbered[1])

    numbered = enumerate(tars, sum(len(part.tars) for part in plan.kept))
    with closing(prefetched(write, numbered, WRITERS - 1, WRITERS)) as staged:
        for tar, records, rows in staged:
            written.append((tar, records, rows))
            advance(tar.clips)
            if sum(tar.clips for tar, _, _ in written) >= PART_CLIPS:
                close_part()
    if written:
        close_part()
    return parts


def _stage_tar(files: Files, version: Version, stem: str, clips: Clips) -> Written:
    table = clips.rows
    records = np.empty(len(table), RECORD)
    for name in ("clip_id", "label", "task"):
        records[name] = table[name]
    records["codes_checksum"] = table[CHECKSUM]
    records["row_checksum"] = table[ROW_CHECKSUM]
    texts = table[JSON].to_pylist()
    data, bounds = build_tar(version, records["clip_id"], records["label"], texts, clips.codes)
    records["block"] = bounds[:-1]
    records["sample_checksum"] = [
        crc32c(data[start:stop]) for start, stop in pairwise((bounds * BLOCK).tolist())
    ]
    file = stage(files, stem, "tar", data)
    return Tar(**dict(file), clips=len(table)), records, visible(table)
