"""The store at a million clips and at ten million: time and peak memory of each operation.

    python benchmarks/scale.py /scratch/scale --clips 1000000 10000000

Codes are 6 bytes, so that the bookkeeping is what is measured. Segments hold 3,334 clips, which
makes 3,000 of them at ten million; the shards of that size take about 30 GB. Each step runs in a
process of its own, and a store that is already in the folder is used again.
"""

import argparse
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter, time_ns
from unittest.mock import patch

import numpy as np

import vcodes
from vcodes.store import Store

SEGMENT_CLIPS = 3334
VIDEO_CLIPS = 8
SETTINGS = {"size": 8, "frames": 8}


def build(url: Path, clips: int) -> None:
    """Commits as `encode` makes them, but with no fsync and no search for duplicates."""
    import pyarrow as pa
    import torch

    from vcodes.compressors import new_compressor
    from vcodes.recipe import ClipSettings
    from vcodes.store.adding import add_clips, number_names
    from vcodes.store.columns import clip_ids

    torch.set_num_threads(1)
    if not url.exists():
        model = new_compressor("default", ClipSettings(**SETTINGS))
        model.fit([torch.randint(256, (64, 8, 8, 8, 3), dtype=torch.uint8)])
        vcodes.create(url, model, **SETTINGS).add_compressor("v2", model, parent="v1")
    store = vcodes.open(url)
    number_names(store, "classes", [f"class {n}" for n in range(700)])
    number_names(store, "tasks", [f"task {n}" for n in range(10)])
    version = store.version_record()
    none_held = patch("vcodes.store.adding.holds", lambda _, ids: np.zeros(len(ids), bool))
    with patch("os.fsync"), none_held:
        for first in range(len(store), clips, SEGMENT_CLIPS):
            video, place = np.divmod(np.arange(first, first + SEGMENT_CLIPS), VIDEO_CLIPS)
            names = [f"train/video_{number:08d}.mp4" for number in video.tolist()]
            same = {"frames": 8, "split": "train", "refreshes": 0, "_siblings": VIDEO_CLIPS}
            rows = pa.table(
                {"clip_id": clip_ids(names, place), "video": names, "example": names}
                | {"start": place * 0.32, "label": video % 700, "task": video % 10}
                | {name: pa.repeat(value, len(names)) for name, value in same.items()}
                | {"_source": video}
            )
            add_clips(store, "encode", version, rows, _codes(store, len(rows)))


def _codes(store: Store, count: int) -> np.ndarray:
    shape = (count, *store.version_record().code_shape)
    return np.random.default_rng(store.commit).integers(256, size=shape, dtype=np.uint8)


def timed(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began


def info(url: Path) -> float:
    """The whole command, with Python's start."""
    command = [sys.executable, "-m", "vcodes", "info", url]
    return median(timed(lambda: subprocess.check_output(command)) for _ in range(5))


def append(url: Path) -> float:
    """The median of 32 real appends of 256 clips."""
    import pandas as pd

    store, seconds = vcodes.open(url), []
    for _ in range(32):
        table = pd.DataFrame({"video": f"new {time_ns()}", "start": np.arange(256.0)})
        seconds.append(timed(lambda table=table: store.append(_codes(store, 256), table)))
    return median(seconds)


def plan(url: Path) -> float:
    """What a rerun of `encode` over all of the videos does before it looks at their files."""
    import pandas as pd

    from vcodes.datasets import Dataset
    from vcodes.jobs.planning import make_plan

    store = vcodes.open(url)
    video = np.arange(len(store) // VIDEO_CLIPS)
    names = [f"train/video_{number:08d}.mp4" for number in video.tolist()]
    examples = pd.DataFrame(dict.fromkeys(["example", "video", "source"], names))
    examples = examples.assign(label=video % 700, task=video % 10, split="train")
    found = examples, store.classes, store.tasks, pd.DataFrame(), [], pd.Index(names)
    dataset = Dataset("scale", "", *found)
    return timed(lambda: make_plan(store, dataset, False, False, lambda video: False))


def verify(url: Path) -> float:
    from vcodes.store.verify import verify

    began = perf_counter()
    if faults := verify(url):
        raise SystemExit(faults[0])
    return perf_counter() - began


def first_batch(url: Path) -> float:
    load = vcodes.load  # imports torch, which is not the loader's time
    shards = url.with_suffix(".shards") / "train"
    return timed(lambda: next(iter(load(shards, batch_size=256, shuffle=True))))


def view(url: Path) -> float:
    from vcodes.jobs.picking import Choice
    from vcodes.report.store import write_view

    return timed(lambda: write_view(vcodes.open(url), url.with_suffix(".html"), Choice(), 24, 0))


def evict(url: Path) -> float:
    from vcodes.store.eviction import evict_to_budget

    store = vcodes.open(url)
    return timed(lambda: evict_to_budget(store, sum(s.bytes for s in store.segments) // 2))


STEPS: dict[str, Callable[[Path], float]] = {
    "open": lambda url: median(timed(lambda: vcodes.open(url)) for _ in range(5)),
    "info": info,
    "table": lambda url: timed(vcodes.open(url).table),
    "append": append,
    "plan": plan,
    "view": view,
    "verify": verify,
    "shard": lambda url: vcodes.shard(url, url.with_suffix(".shards"), progress=False).seconds,
    "first-batch": first_batch,
    "refresh": lambda url: vcodes.refresh("v1", "v2", url, force=True, progress=False).seconds,
    "evict": evict,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--steps", nargs="+", choices=["build", *STEPS], default=["build", *STEPS])
    options = parser.parse_args()
    if len(options.clips) * len(options.steps) > 1:
        for clips in options.clips:
            for step in options.steps:
                one = [options.folder, "--clips", str(clips), "--steps", step]
                subprocess.run([sys.executable, __file__, *one], check=True)
        return
    (clips,), (step,) = options.clips, options.steps
    url = options.folder / f"{clips}.zarr"
    seconds = timed(lambda: build(url, clips)) if step == "build" else STEPS[step](url)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    cpu = sum(os.times()[:2])
    print(f"{clips:>11,} {step:12} {seconds:8.3f} s  {cpu:6.1f} s of CPU  {peak:5.2f} GB at peak")


if __name__ == "__main__":
    main()
