"""`decode`: write chosen clips as MP4 files."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from vcodes.compressors import Compressor
from vcodes.errors import InputError
from vcodes.jobs.picking import Choice, pick, require_count
from vcodes.jobs.runtime import torch_threads, worker_count
from vcodes.prefetch import prefetched
from vcodes.recipe import Location
from vcodes.store import Store
from vcodes.video import mp4_bytes

MOST_CLIPS = 1_000_000
_READ_TOGETHER = 256


def decode(
    store: Store, out: Location, choice: Choice, limit: int, seed: int
) -> tuple[list[dict[str, object]], int]:
    """Returns each file with its clip's video and start, and how many clips were chosen."""
    require_count(limit, MOST_CLIPS, "--limit")
    rows, chosen = pick(store, choice, limit, seed)
    if rows.empty:
        raise InputError(
            f"{store.url} has no such clip. `vcodes view` shows how its videos are named."
        )
    paths = [Path(out, f"{row.clip_id}-{row.version}.mp4") for row in rows.itertuples()]
    for data, path in zip(as_mp4s(store, rows), tqdm(paths, "decode", unit="clip"), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    files = rows[["clip_id", "video", "start"]].assign(file=list(map(str, paths)))
    return files.to_dict("records"), len(chosen)


def as_mp4s(store: Store, rows: pd.DataFrame) -> Iterator[bytes]:
    """The real frames of each clip, by the decoder of its own version."""
    decoder, cores = cache(store.compressor), worker_count(None)

    def clips() -> Iterator[tuple[Compressor, np.ndarray, int]]:
        numbered = enumerate(rows[["clip_id", "version", "frames"]].itertuples(index=False))
        for _, group in groupby(numbered, lambda n: (n[0] // _READ_TOGETHER, n[1].version)):
            ids, versions, frames = zip(*(row for _, row in group), strict=True)
            yield from zip(map(decoder, versions), store.codes(ids), frames, strict=True)

    def mp4(clip: tuple[Compressor, np.ndarray, int]) -> bytes:
        model, code, frames = clip
        return mp4_bytes(model.decode(code[None])[0, :frames].numpy(), store.settings.fps)

    with torch_threads(1):
        yield from prefetched(mp4, clips(), 2 * cores, cores)
