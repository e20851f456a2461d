"""`vcodes encode` beside the usual script, start-up included.

    python benchmarks/encode.py --root DIR [--size 224] [--every N]

DIR is laid out as `<split>/<class>/*.mp4`. `--every N` uses each Nth video only. The usual script
is decord, a compressor in float32, and `webdataset.ShardWriter`. It runs once with the paper's
VQ-VAE, whose speed does not depend on its weights, and once with the weights that vcodes fitted.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def usual_script(root, out, size, weights):
    import numpy as np
    import torch
    import webdataset
    from decord import VideoReader

    import vcodes
    from vcodes.compressors import new_compressor
    from vcodes.recipe import ClipSettings

    if weights == "vqvae":
        model = new_compressor("vqvae-256", ClipSettings(size=size))
    else:
        model = vcodes.open(weights).compressor()
    classes = sorted({path.name for path in root.glob("*/*")})
    paths = sorted(root.glob("*/*/*.mp4"))
    height, width = VideoReader(str(paths[0]))[0].shape[:2]  # taken to be the same for all
    scale = size / min(height, width)
    with webdataset.ShardWriter(f"{out}/%06d.tar", verbose=0) as shards, torch.inference_mode():
        for number, path in enumerate(paths):
            video = VideoReader(str(path), width=round(width * scale), height=round(height * scale))
            times = np.arange(0, len(video) / video.get_avg_fps() - 1e-6, 1 / 25)
            frames = video.get_batch((times * video.get_avg_fps()).astype(int)).asnumpy()
            top, left = ((side - size) // 2 for side in frames.shape[1:3])
            padded = np.minimum(np.arange(len(frames) + -len(frames) % 32), len(frames) - 1)
            clips = frames[padded, top : top + size, left : left + size]
            codes = model.encode(torch.from_numpy(clips).unflatten(0, (-1, 32))).numpy()
            label = classes.index(path.parent.name)
            for place, code in enumerate(codes):
                shards.write({"__key__": f"{number}_{place}", "codes.npy": code, "cls": label})
    print(f"{shards.total:,} clips")


def timed(*command):
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began, " ".join(done.stdout.splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--no-vqvae", action="store_true", help="leave out the slow run")
    parser.add_argument("--script", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.script:
        return usual_script(options.root, options.script[0], options.size, options.script[1])
    with tempfile.TemporaryDirectory() as work:
        root, store = Path(work, "videos"), Path(work, "codes.zarr")
        for path in sorted(options.root.glob("*/*/*.mp4"))[:: options.every]:
            link = root / path.relative_to(options.root)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        given = ["--root", root, "--size", options.size]
        encode = [sys.executable, "-m", "vcodes", "encode", "--dataset", "folder", "--store", store]
        ours, summary = timed(*encode, *given)
        print(f"vcodes encode, with fitting v1: {ours:.1f} s. {summary}", flush=True)
        models = [("our compressor", store), ("the paper's VQ-VAE", "vqvae")]
        for name, weights in models[: 1 if options.no_vqvae else 2]:
            theirs, count = timed(sys.executable, __file__, *given, "--script", work, weights)
            print(f"usual script, {name}: {theirs:.1f} s, {count}; {theirs / ours:.2f}× ours")
    return None


if __name__ == "__main__":
    main()
