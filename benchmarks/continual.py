"""Continual learning on ten classes of UCF101: every method, and the search for their settings.

    python benchmarks/continual.py ucf10 --root DIR --out runs [--seeds 0 1 2] [--names cram stale]
    vcodes report runs/* --out report.html
    python benchmarks/continual.py ucf10-stream --root DIR --out tuning --tune

Each run is `vcodes learn --experiment NAME`, with the seed as that of the class order too. The runs
of one process share their decoded videos and a backbone's features. `--tune` never reads the split
test: it judges each candidate on a third of the source groups of train, with the budget to match.
"""

import argparse
from pathlib import Path

import torch

from vcodes.continual.experiment import load_experiment
from vcodes.continual.footage import Footage
from vcodes.continual.learn import run_experiment
from vcodes.jobs.ranks import Ranks
from vcodes.video import DecoderPool


def each(name, *values, **others):
    return [{name: value, **others} for value in values]


def options(name, *values, **others):
    return [{"options": own} for own in each(name, *values, **others)]


COMMON = [*each("epochs", 20, 60), {"epochs": 20, "classifier": "small"}]
BATCH = [{}, {"balance": "none"}, {"learning_rate": 0.0005}]
# The methods of each experiment, with their candidates.
METHODS = {
    "ucf10": {
        **dict.fromkeys(["cram", "rgb-unbounded", "joint", "joint-pixels"], COMMON),
        **{name: [] for name in ("stale", "drift-free", "frozen", "finetune")},  # as cram
        "gdumb": each("jpeg_quality", 5, 15, 50),
        "smile": each("epochs", 5, 20, 60),
        "vclimb": [*options("thin_all", False, True), *options("frames", 8, 4, icarl=False)],
        "h264": options("crf", 22, 27, 32),
    },
    "ucf10-stream": {
        "remind": [
            *options("rate", 0.03, 0.01, 0.003),
            *options("replayed", 50),
            *options("mixup", 0),
            *options("crop", False),
            *options("final_rate", 0.01, 0.0001),
        ],
        "exstream": options("prototypes", 16, 48) + options("rate", 0.0005),
        "slda": options("shrinkage", 0.0001, 0.03, 0.3),
        # By class, it ends at chance whatever the rate.
        "online": [own | {"ordering": "iid"} for own in options("rate", 1e-3, 1e-4, 1e-5)],
        **dict.fromkeys(["icarl", "end-to-end", "unified", "bic", "offline"], BATCH),
    },
}
AFRESH = {"compressor_start": "afresh", "compressor_epochs": 0}
VARIANTS = {f"{name}-refitted": {"method": name, **AFRESH} for name in ("cram", "stale")}
ORDERINGS = ["class-iid", "class-instance", "iid", "instance"]


def planned(asked, recipe):
    """The settings of each run, by the name of its folder."""
    methods, streams = METHODS[asked.experiment], asked.experiment.endswith("stream")
    if asked.tune:
        held = {"holdout": 1 / 3, "budget": recipe.budget * 2 // 3}
        return {
            f"{name}-{number}": {"method": name, "name": f"{name} {candidate}"} | held | candidate
            for name in asked.names or methods
            for number, candidate in enumerate(methods[name])
        }
    return {
        f"{name}-{ordering}-{seed}": VARIANTS.get(name, {"method": name})
        | {"name": name, "seed": seed, "order_seed": seed, "ordering": ordering}
        for seed in asked.seeds
        for ordering in (asked.orderings if streams else ORDERINGS[:1])
        for name in asked.names or [*methods, *(() if streams else VARIANTS)]
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=METHODS)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--names", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--orderings", nargs="+", choices=ORDERINGS, default=ORDERINGS)
    parser.add_argument("--tune", action="store_true")
    asked = parser.parse_args()
    recipe = load_experiment(asked.experiment, {})
    torch.set_num_threads(1)
    with DecoderPool(recipe.clips, 1) as pool:
        footage = Footage(pool, Ranks(torch.device("cpu")), cache_bytes=4 * 10**9)
        for folder, settings in planned(asked, recipe).items():
            experiment = load_experiment(asked.experiment, settings | {"root": asked.root})
            result = run_experiment(experiment, asked.out / folder, footage, progress=False)
            print(f"{folder}: {result} {result.seconds:.0f} s".replace("\n", " "), flush=True)


if __name__ == "__main__":
    main()
