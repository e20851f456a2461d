"""Time planning a Kinetics download of 550,000 rows whose files are on disk.

python benchmarks/plan.py [--rows N] [--layout flat|labels|ids] [--format csv|json] [--root DIR]

The files are empty, since planning never opens them. A --root is kept, and reused by later runs.
"""

import argparse
import base64
import csv
import json
import os
import random
import resource
import tempfile
import time
from pathlib import Path

from vcodes.datasets import find_examples

SHARES = {"train": 0.85, "val": 0.05, "test": 0.10}
MISSING = 0.02


def lay_out(root: Path, rows: int, layout: str, form: str) -> None:
    draw = random.Random(0)
    (root / "annotations").mkdir(parents=True)
    for split, share in SHARES.items():
        table = []
        for _ in range(round(rows * share)):
            youtube_id = base64.urlsafe_b64encode(draw.randbytes(9)).decode()[:11]
            label, start = f"doing thing ({draw.randrange(700)})", draw.randrange(600)
            table.append((label, youtube_id, start, start + 10, split))
        write_annotations(root / "annotations" / f"{split}.{form}", table)
        for label, youtube_id, start, end, _ in table:
            folder = root / split if layout == "flat" else root / split / label
            name = youtube_id if layout == "ids" else f"{youtube_id}_{start:06}_{end:06}"
            if draw.random() >= MISSING:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{name}.mp4").open("wb").close()


def write_annotations(path: Path, table: list[tuple[str, str, int, int, str]]) -> None:
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            header = ("label", "youtube_id", "time_start", "time_end", "split")
            csv.writer(file).writerows([header, *table])
            return
        entries = {
            youtube_id: {"annotations": {"label": label, "segment": [start, end]}, "subset": split}
            for label, youtube_id, start, end, split in table
        }
        json.dump(entries, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=550_000)
    parser.add_argument("--layout", choices=["flat", "labels", "ids"], default="flat")
    parser.add_argument("--format", choices=["csv", "json"], default="csv")
    parser.add_argument("--root", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.root or Path(scratch) / "kinetics700"
        if not root.exists():
            lay_out(root, arguments.rows, arguments.layout, arguments.format)

        began = time.perf_counter()
        dataset = find_examples("kinetics700", root)
        planned = time.perf_counter() - began

        began = time.perf_counter()
        files = sum(len(names) for _, _, names in os.walk(root))
        walked = time.perf_counter() - began

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(dataset.examples):,} examples found, {len(dataset.missing):,} videos missing")
    print(f"planning  {planned:5.1f} s, peak memory {peak:,.0f} MiB")
    print(f"os.walk   {walked:5.1f} s for the same {files:,} files")


if __name__ == "__main__":
    main()
