"""The classifier's epochs on one task."""

from collections.abc import Iterator
from contextlib import closing
from math import cos, pi
from typing import TYPE_CHECKING

import numpy as np
import torch

from vcodes.continual.samples import Batch, Curriculum, Samples
from vcodes.jobs.runtime import mixed_precision
from vcodes.prefetch import prefetched

if TYPE_CHECKING:
    from vcodes.continual.method import Method

_WARM_UP = 0.2  # of a task's steps


def seed_torch(*keys: int) -> None:
    """Each stretch between two checkpoints has its own seed, so a resumed run repeats it."""
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


def train_epochs(
    method: "Method",
    task: int,
    samples: list[Samples],
    optimiser: torch.optim.Optimizer,
    epochs: range,
) -> Iterator[int]:
    """Do the `epochs` that are left of a task's, and after each yield how many are done."""
    experiment, ranks = method.experiment, method.ranks
    keeps = method.classifier.summarises and not method.augments_inputs
    curriculum = Curriculum(samples, method.prepare, len(method.seen), method.context.cache_bytes)
    if keeps:
        curriculum.fill()
    steps = curriculum.steps(experiment.batch_size)
    # A thread reads while a GPU computes, unless reading draws from torch's generator.
    ahead = 2 * (ranks.device.type != "cpu" and not method.augments_inputs)
    for epoch in epochs:
        seed_torch(experiment.seed, task, epoch + 1, ranks.rank)
        random = np.random.default_rng([experiment.seed, task, epoch])
        shares = curriculum.order(experiment, task, random)[:, ranks.rank :: ranks.size]
        method.train()
        with closing(prefetched(curriculum.batch, shares, ahead, threads=1)) as batches:
            for step, batch in enumerate(batches, start=epoch * steps):
                _step(method, batch, optimiser, (step + 0.5) / (epochs.stop * steps))
        method.eval()
        ranks.share_weights(method)  # each rank has its own batch statistics
        yield epoch + 1


def _step(method: "Method", batch: Batch, optimiser: torch.optim.Optimizer, done: float) -> None:
    rate = min(done / _WARM_UP, (1 + cos(pi * max(done - _WARM_UP, 0) / (1 - _WARM_UP))) / 2)
    (group,) = optimiser.param_groups
    group["lr"] = optimiser.defaults["lr"] * rate
    optimiser.zero_grad()
    batch = method.augment(batch)
    with mixed_precision(method.ranks.device):
        loss = method.loss(batch)
    (loss * len(batch.targets) / method.experiment.batch_size).backward()
    method.ranks.add_gradients(group["params"])
    optimiser.step()
