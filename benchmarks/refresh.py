"""`refresh` beside a plain float32 loop that decodes and then encodes.

    python benchmarks/refresh.py --root DIR [--store STORE] [--size 224]

STORE holds DIR's clips as v1, and is made if it is not given. There are two targets: `trained`
goes on from v1, and `refitted` is fitted afresh. The plain loop gets its best batch size, reads
its codes from memory and writes nothing; `refresh` also makes its trial, and commits to disk.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import footage
import plain
import torch

import vcodes


def plain_loop(old, new, codes, batch):
    began = time.perf_counter()
    result = plain.refresh(old, new, codes, batch)
    return time.perf_counter() - began, result


def compare(base, target, root, work):
    store = vcodes.open(base)
    table = store.table()
    codes = torch.from_numpy(store.codes(table["clip_id"]))
    old, new = store.compressor("v1"), store.compressor(target)
    batch = min((1, 2, 4, 16), key=lambda size: plain_loop(old, new, codes[:32], size)[0])
    plain_seconds, theirs = plain_loop(old, new, codes, batch)

    copy, other = (shutil.copytree(base, work / f"{target}-{name}") for name in "ab")
    seconds = vcodes.refresh("v1", target, copy, progress=False).seconds
    began = time.perf_counter()
    command = [sys.executable, "-m", "vcodes", "refresh", "--to", target, "--store", other]
    subprocess.run(command, check=True, capture_output=True)
    command_seconds = time.perf_counter() - began

    paths = sorted(root.glob("test/*/*.mp4"))[::4]
    clips = footage.read(paths, store.settings)
    ours = footage.stored_codes(vcodes.open(copy), paths, root)
    rows = table.reset_index().sort_values("start").set_index("video")["index"]
    theirs = theirs[rows.loc[[str(path.relative_to(root)) for path in paths]].tolist()]
    ours_db, plain_db = (
        footage.scores(footage.decoded(new, c), clips).mean() for c in (ours, theirs)
    )
    print(
        f"{target}: {len(codes):,} clips. Plain loop {plain_seconds:.1f} s, {plain_db:.2f} dB. "
        f"vcodes.refresh {seconds:.1f} s ({plain_seconds / seconds:.1f}×), {ours_db:.2f} dB. "
        f"The command {command_seconds:.1f} s ({plain_seconds / command_seconds:.1f}×).",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--store", type=Path)
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        base = options.store or Path(work, "codes.zarr")
        data = {"dataset": "folder", "root": options.root, "store": base, "progress": False}
        vcodes.encode(**data, size=options.size)
        vcodes.train("trained", **data, parent="v1", limit=200)
        vcodes.train("refitted", **data, seed=1, epochs=0)
        for target in ("trained", "refitted"):
            compare(base, target, options.root, Path(work))


if __name__ == "__main__":
    main()
