"""REMIND's updates a second, as its buffer grows from 1,000 to 100,000 codes.

    python benchmarks/updates.py [--experiment ucf10-stream]

The buffer is full of random codes, so that each update also evicts one. The backbone's one pass
over the new clip is not counted: it does not depend on the buffer.
"""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch

import vcodes
from vcodes.continual.experiment import load_experiment
from vcodes.continual.memo import Memo
from vcodes.continual.method import Context
from vcodes.continual.methods.remind import Remind
from vcodes.continual.streaming import Arrival
from vcodes.jobs.ranks import Ranks

CLASSES = 10


def filled(name, folder, size):
    """The method with that many codes in its reservoir, and a function that times one update."""
    experiment, random = load_experiment(name, {}), np.random.default_rng(0)
    classes = list(map(str, range(CLASSES)))
    remind = Remind(Context(experiment, classes, folder, Ranks(torch.device("cpu")), 1, 0, Memo(0)))
    codec = remind.classifier.trunk.codec
    vcodes.create(remind.url, codec, **dict(experiment.clips))
    remind.freeze_trunk(1)
    remind.seen.fill_(True)
    reservoir, optimiser = remind.reservoir, remind.train().optimiser(1)
    reservoir.capacity, shape = size, codec.code_shape(experiment.clips)
    for key in range(size):
        reservoir.add(random.integers(256, size=shape, dtype=np.uint8), key, key % CLASSES, random)

    def update(key):
        code, began = torch.randint(256, shape, dtype=torch.uint8), perf_counter()
        remind.observe(Arrival(code, size + key, key % CLASSES, random), optimiser)
        return perf_counter() - began

    return update


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment", default="ucf10-stream")
    name, sizes = parser.parse_args().experiment, (1_000, 10_000, 100_000)
    with TemporaryDirectory() as work:
        updates = [filled(name, Path(work, str(size)), size) for size in sizes]
        seconds = [[update(key) for update in updates] for key in range(60)]
    for size, own in zip(sizes, zip(*seconds, strict=True), strict=True):
        print(f"{size:>7,} codes: {1 / median(own):6.1f} updates a second")


if __name__ == "__main__":
    main()
