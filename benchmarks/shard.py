"""Clips a second written as tars: vcodes.shard beside webdataset.ShardWriter, in one run.

    python benchmarks/shard.py /scratch/shard

Both read the same store and write the same three members for each clip. Only vcodes shuffles
them and writes an index. It also syncs its files to disk, so ShardWriter is timed both ways.
"""

import argparse
import shutil
from pathlib import Path
from statistics import median
from time import perf_counter

import plain
from clip_sets import filled_store, sync

import vcodes

CLIPS = {"25kB": 24_000, "3kB": 24_000}


def seconds(function, *arguments, **options):
    began = perf_counter()
    function(*arguments, **options)
    return perf_counter() - began


def compare(folder, size):
    store, out = filled_store(folder / f"{size}.zarr", size, CLIPS[size]), folder / "out"
    rounds = []
    for _ in range(3):
        out.mkdir()
        unsynced = seconds(plain.shard, store, out)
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", nargs="+", choices=CLIPS, default=list(CLIPS))
    args = parser.parse_args()
    for size in args.sizes:
        compare(args.folder, size)
