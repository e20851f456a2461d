"""Each compressor recipe beside H.264 and JPEG at the same bytes.

    python benchmarks/compressors.py --root DIR [--work DIR] [--recipes NAME ...] [--train-only]

Every recipe is trained as `vcodes train` does by default, in one pass over DIR/train, and scored
on every fourth video of DIR/test. `--work` keeps the trained stores for a later run. H.264 and
JPEG get the highest quality setting that fits each clip's bytes, at the best of several picture
sizes; JPEG codes a clip's frames as one mosaic, so that it pays for one header only.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import footage
import numpy as np
import pandas as pd
from PIL import Image

import vcodes
from vcodes.jobs.runtime import ModelRunner, pick_device, worker_count
from vcodes.video.packing import read_h264, read_jpeg, write_h264, write_jpeg

SIZES = {
    "default": 112,
    "grid": 112,
    "vqvae-256": 112,
    "vqvae-50": 112,
    "vqvae-475": 112,
    "tiny": 224,
}
CORES = worker_count(None)
SCALES = (1, 2, 4, 8)
RIVALS = {
    "H.264": (lambda frames, level: write_h264(frames, 51 - level / 2), read_h264),
    "JPEG": (lambda frames, level: write_jpeg(frames, level + 1), read_jpeg),
}


def resized(frames, side):
    if side == frames.shape[1]:
        return frames
    return np.stack([Image.fromarray(f).resize((side, side), Image.LANCZOS) for f in frames])


def best_level(write, frames, budget):
    """The highest of the levels 0 to 94 that fits, or None."""
    low, high = -1, 95
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if len(write(frames, middle)) <= budget else (low, middle)
    return low if low >= 0 else None


def rate(work, items):
    began = time.perf_counter()
    with ThreadPoolExecutor(CORES) as threads:
        results = list(threads.map(work, items))
    return results, len(items) / (time.perf_counter() - began)


def rival(write, read, clips, budget):
    size = clips[0].pixels.shape[1]

    def attempt(clips, scale):
        small = [resized(clip.pixels[: clip.frames], size // scale) for clip in clips]
        levels, _ = rate(lambda frames: best_level(write, frames, budget), small)
        pairs = list(zip(small, levels, strict=True))
        files, writing = rate(lambda pair: write(pair[0], pair[1] or 0), pairs)
        decoded, reading = rate(read, files)
        psnr, ssim = footage.psnr_and_ssim((resized(d, size) for d in decoded), clips).mean(0)
        return psnr, ssim, np.mean(list(map(len, files))), writing, reading

    trials = {scale: attempt(clips[::15], scale) for scale in SCALES}
    fitting = [scale for scale in SCALES if trials[scale][2] <= budget] or SCALES[-1:]
    scale = max(fitting, key=lambda scale: trials[scale][0])
    return size // scale, attempt(clips, scale)


def ours(store, clips, work):
    model = store.compressor()
    with ModelRunner(pick_device("cpu"), CORES, store.settings) as runner:

        def timed(step, items):
            began = time.perf_counter()
            results = np.concatenate(list(runner.map(step, (item[None] for item in items))))
            return results, len(items) / (time.perf_counter() - began)

        codes, encoding = timed(model.encode, [clip.pixels for clip in clips])
        decoded, decoding = timed(model.decode, codes)
    psnr, ssim = footage.psnr_and_ssim(decoded, clips).mean(0)
    copies = vcodes.create(work / "copies.zarr", model, **dict(store.settings))
    copies.append(
        np.resize(codes, (4096, *codes.shape[1:])),
        pd.DataFrame({"video": "v", "start": range(4096)}),
    )
    vcodes.shard(copies, work / "shards", progress=False)
    loader, speeds = vcodes.load(work / "shards/train", batch_size=64), []
    for step in (len, len, loader.embed):  # the first pass warms the cache
        began = time.perf_counter()
        for batch in loader:
            step(batch["codes"])
        speeds.append(len(copies) / (time.perf_counter() - began))
    return psnr, ssim, codes[0].nbytes, encoding, decoding, *speeds[1:]


def show(name, psnr, ssim, *counts):
    print(
        f"| {name} | {psnr:.1f} | {ssim:.3f} | {' | '.join(f'{n:,.0f}' for n in counts)} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--recipes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    paths, compared = sorted(options.root.glob("test/*/*.mp4"))[::4], set()
    print("| | PSNR | SSIM | Bytes | Encode | Decode | Load | Load and embed |")
    for recipe in options.recipes:
        with tempfile.TemporaryDirectory() as scratch:
            url = Path(options.work or scratch, f"{recipe}.zarr")
            train = partial(vcodes.train, "v1", url, compressor=recipe, size=SIZES[recipe])
            print(train(dataset="folder", root=options.root, progress=False), flush=True)
            if options.train_only:
                continue
            store = vcodes.open(url)
            clips = footage.read(paths, store.settings)
            show(f"{recipe}, {len(clips)} clips", *ours(store, clips, Path(scratch)))
        if (budget := store.version_record().code_bytes) not in compared:
            compared.add(budget)
            for name, codec in RIVALS.items():
                side, figures = rival(*codec, clips, budget)
                show(f"{name} at {side} px", *figures)


if __name__ == "__main__":
    main()
