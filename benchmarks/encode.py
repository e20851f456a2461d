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
    import plain

    import vcodes
    from vcodes.compressors import new_compressor
    from vcodes.recipe import ClipSettings

    if weights == "vqvae":
        model = new_compressor("vqvae-256", ClipSettings(size=size))
    else:
        model = vcodes.open(weights).compressor()
    print(f"{plain.encode(sorted(root.glob('*/*/*.mp4')), model, out):,} clips")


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
