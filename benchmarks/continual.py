"""Continual learning on ten classes of UCF101: every method, and the search for their settings.

    python benchmarks/continual.py --root DIR --out runs [--seeds 0 1 2] [--names cram stale]
    vcodes report runs/* --out report.html
    python benchmarks/continual.py --root DIR --out tuning --tune

Each run is `vcodes learn --experiment ucf10`, with the seed as that of the class order too.
The runs of one process share their decoded videos. `--tune` never reads the split test: it
judges each candidate on a third of the source groups of train, with the budget cut to match.
"""

import argparse
from pathlib import Path

import torch

from vcodes.continual.experiment import load_experiment
from vcodes.continual.footage import Footage
from vcodes.continual.learn import run_experiment
from vcodes.continual.methods import SHIPPED
from vcodes.jobs.ranks import Ranks
from vcodes.video import DecoderPool

AFRESH = {"compressor_start": "afresh", "compressor_epochs": 0}
RUNS = {name: {"method": name} for name in SHIPPED} | {
    f"{name}, refitted": {"method": name, **AFRESH} for name in ("cram", "stale")
}
COMMON = [{"epochs": 20}, {"epochs": 60}, {"epochs": 20, "classifier": "small"}]
CANDIDATES = dict.fromkeys(["cram", "rgb-unbounded", "joint", "joint-pixels"], COMMON) | {
    "gdumb": [{"jpeg_quality": quality, "epochs": 100} for quality in (5, 15, 50)],
    "smile": [{"classifier": "small", "epochs": epochs} for epochs in (5, 20, 60)],
    "vclimb": [
        {"jpeg_quality": 20, "options": {"thin_all": thin, "icarl": icarl, "frames": frames}}
        for thin, icarl, frames in (
            (False, True, 8),
            (True, True, 8),
            (True, False, 8),
            (True, False, 4),
        )
    ],
    "h264": [{"options": {"crf": crf}} for crf in (22, 27, 32)],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--names", nargs="+", choices=RUNS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    recipe = load_experiment("ucf10", {})
    if options.tune:
        held = {"holdout": 1 / 3, "budget": recipe.budget * 2 // 3}
        runs = {
            f"{name} {number}": RUNS[name] | held | candidate | {"name": f"{name} {candidate}"}
            for name in options.names or CANDIDATES
            for number, candidate in enumerate(CANDIDATES[name])
        }
    else:
        runs = {
            f"{name} {seed}": RUNS[name] | {"name": name, "seed": seed, "order_seed": seed}
            for seed in options.seeds
            for name in options.names or RUNS
        }
    torch.set_num_threads(1)
    with DecoderPool(recipe.clips, 1) as pool:
        footage = Footage(pool, Ranks(torch.device("cpu")), cache_bytes=4 * 10**9)
        for folder, settings in runs.items():
            experiment = load_experiment("ucf10", settings | {"root": options.root})
            out = options.out / "-".join(folder.replace(",", "").split())
            result = run_experiment(experiment, out, footage, progress=False)
            print(f"{result} {result.seconds:.0f} s".replace("\n", " "), flush=True)


if __name__ == "__main__":
    main()
