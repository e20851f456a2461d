"""Clips a second in shuffled batches of 256: vcodes.load beside other readers, in one run.

    pip install -e '.[bench]'
    pip install --no-deps litdata      # Its requirement torchvision is not needed here.
    python benchmarks/load.py /scratch/load
    python benchmarks/load.py /scratch/huge --huge 28

Each reader's figure is that of its best variant. Warm figures follow a first epoch, or a second
of it; cold ones are of that epoch, opening included. The folder is kept for the next run.
"""

import argparse
import gc
import warnings
from functools import partial
from math import inf
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
from clip_sets import drop_from_page_cache, each_file, filled_store
from load_peers import READERS, BareCopy, Vcodes, WebDataset

CLIPS = {"25kB": 24_000, "3kB": 120_000}


def rate(batches, seconds, most_clips=inf):
    began, clips = perf_counter(), 0
    for codes, labels in batches:
        assert codes.dtype == torch.uint8 and len(codes) == len(labels)
        clips += len(codes)
        if clips >= most_clips or perf_counter() - began > seconds:
            break
    return clips / (perf_counter() - began)


def warm(batches, folder, clips):
    for file in each_file(folder):
        while file.read(2**22):
            pass
    next(batches := batches())
    rate(batches, 1, clips)
    return median(rate(batches, 0.5) for _ in range(3))


def cold(batches, folder, clips, seconds=2):
    gc.collect()  # Unmaps files, which could otherwise not be dropped from the page cache.
    drop_from_page_cache(folder)
    return rate(batches(), seconds, clips)


def compare(title, readers, folder, store, measure):
    print(f"\n{title}: {len(store):,} clips of {store.version_record().code_bytes:,} bytes")
    results = {}
    for reader in readers:
        own = folder / reader.folder
        variants = reader.variants(own, store).items()
        results[reader.name] = max(
            (measure(read, own, len(store)), name) for name, read in variants
        )
    ours = results[Vcodes.name][0]
    for name, (clips, variant) in results.items():
        print(
            f"  {name:15}{clips:11,.0f} clips/s  vcodes {ours / clips:5.1f}×  {variant}", flush=True
        )


def prepared(readers, folder, size, clips, compressible=False):
    store = filled_store(folder / "codes.zarr", size, clips, compressible)
    for reader in readers:
        if isinstance(reader, Vcodes) or not (folder / reader.folder).exists():
            reader.write(store, folder / reader.folder)
    return store


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--sizes", nargs="+", choices=CLIPS, default=list(CLIPS))
    parser.add_argument("--caches", nargs="*", choices=["warm", "cold"], default=["warm", "cold"])
    parser.add_argument(
        "--huge", type=float, metavar="GB", help="read this many GB of tars instead"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.huge:
        readers = [WebDataset(), Vcodes()]
        store = prepared(readers, args.folder, "25kB", int(args.huge * 1e9 / 27_648), True)
        # Long enough for memory to fill, so that pages must be reclaimed.
        compare("huge", readers, args.folder, store, partial(cold, seconds=30))
        return
    for size in args.sizes:
        store = prepared(READERS, args.folder / size, size, CLIPS[size])
        for cache in args.caches:
            readers, measure = (
                ([*READERS, BareCopy()], warm) if cache == "warm" else (READERS, cold)
            )
            compare(cache, readers, args.folder / size, store, measure)


if __name__ == "__main__":
    main()
