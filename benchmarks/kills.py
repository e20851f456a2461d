"""Kill every writing job with SIGKILL at random moments, and check what is left.

    python -m benchmarks.kills --kills 200

After each kill the store must open, verify and hold each clip once, and a rerun must end as an
undisturbed run does. Any failure stops the script with its assertion.
"""

import argparse
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from tests.safety.processes import kill_at_random
from tests.safety.scenarios import JOBS, Trial, draw_videos
from vcodes.jobs.runtime import torch_threads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="shared evenly among the jobs")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    each = -(-options.kills // len(options.jobs))
    with TemporaryDirectory() as scratch, torch_threads(1):
        work = Path(scratch).resolve()
        videos = draw_videos(work / "videos")
        for name in options.jobs:
            trial = Trial(name, work / name, videos)
            kill_at_random(name, trial, each, Random(f"{options.seed} {name}"))
            print(f"{name:8} {each} kills, nothing lost", flush=True)


if __name__ == "__main__":
    main()
