"""Clips a second written as tars: vcodes.shard beside webdataset.ShardWriter, in one run.

    python benchmarks/shard.py /scratch/shard
    python benchmarks/shard.py /scratch/scale --scale 1000000

Both read the same store and write the same three members for each clip. Only vcodes shuffles
them and writes an index. It also syncs its files to disk, so ShardWriter is timed both ways.
`--scale` instead times sharding, verifying and the first batch for that many tiny clips.
"""

import argparse
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter

from clip_sets import filled_store, stored_clips, sync

import vcodes
from vcodes.shards.verify import verify_shards
from vcodes.shards.writer import SHARD_BYTES

CLIPS = {"25kB": 24_000, "3kB": 24_000}


def seconds(function, *arguments, **options):
    began = perf_counter()
    function(*arguments, **options)
    return perf_counter() - began


def shard_writer(store, out):
    import webdataset

    out.mkdir()
    with webdataset.ShardWriter(f"{out}/%06d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for row, codes in stored_clips(store):
            key = f"{row['clip_id']:016x}"
            writer.write({"__key__": key, "codes.npy": codes, "json": row, "cls": row["label"]})


def compare(folder, size):
    import webdataset  # noqa: F401 (its import is not timed)

    store, out = filled_store(folder / f"{size}.zarr", size, CLIPS[size]), folder / "out"
    rounds = []
    for _ in range(3):
        unsynced = seconds(shard_writer, store, out)
        synced = unsynced + seconds(sync, out)
        shutil.rmtree(out)
        rounds.append((unsynced, synced, seconds(vcodes.shard, store, out, progress=False)))
        shutil.rmtree(out)
    unsynced, synced, ours = (len(store) / median(times) for times in zip(*rounds, strict=True))
    print(f"{len(store):,} clips of {store.version_record().code_bytes:,} bytes")
    print(f"  ShardWriter          {unsynced:9,.0f} clips/s")
    print(f"  ShardWriter, synced  {synced:9,.0f} clips/s")
    print(
        f"  vcodes.shard         {ours:9,.0f} clips/s, {ours / unsynced:.1f}× and "
        f"{ours / synced:.1f}×"
    )


def stage(name, folder):
    """Seconds and peak resident bytes of one stage, in a process of its own."""
    if name == "shard":
        elapsed = seconds(vcodes.shard, folder / "codes.zarr", folder / "shards", progress=False)
    elif name == "verify":
        elapsed = seconds(verify_shards, folder / "shards", progress=False)
    else:
        load = vcodes.load  # Imports torch, which a trainer has done already.
        elapsed = seconds(lambda: next(iter(load(folder / "shards/train"))))
    status = Path("/proc/self/status").read_text()
    return elapsed, int(status.partition("VmHWM:")[2].split()[0]) * 1024


def scale(folder, clips):
    store = filled_store(folder / "codes.zarr", "tiny", clips)
    shutil.rmtree(folder / "shards", ignore_errors=True)
    print(f"{len(store):,} clips in {len(store.segments):,} segments")
    for name in ("shard", "first batch", "verify"):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            elapsed, peak = pool.submit(stage, name, folder).result()
        print(f"  {name:12} {elapsed:7.2f} s {peak / 1e9:6.2f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", nargs="+", choices=CLIPS, default=list(CLIPS))
    parser.add_argument("--scale", type=int, metavar="CLIPS")
    args = parser.parse_args()
    if args.scale:
        scale(args.folder, args.scale)
    else:
        for size in args.sizes:
            compare(args.folder, size)
