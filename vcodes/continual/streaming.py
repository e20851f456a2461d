"""Streaming: after the base, each clip is seen once, alone, as it arrives."""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vcodes.continual.method import Context, Method
from vcodes.continual.samples import in_chunks
from vcodes.continual.task import Task
from vcodes.continual.training import seed_torch
from vcodes.errors import InputError

CHECKPOINT_CLIPS = 5000


class Arrival(NamedTuple):
    inputs: Tensor  # its row of `arrivals`
    clip_id: int
    label: int
    random: np.random.Generator  # for the choices that it brings about


class Streaming(Method):
    """The first task is the base, and is learnt offline. `observe` takes each later clip."""

    updates: Tensor  # their number, and their seconds

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.register_buffer("updates", torch.zeros(2, dtype=torch.float64))
        if self.ranks.size > 1 and self.streams(1):
            raise InputError("a stream has one clip at a time, so run it without torchrun")

    def streams(self, task: int) -> bool:
        return task > 0

    def arrivals(self, task: Task, rows: pd.DataFrame) -> Tensor:
        """The inputs of these clips."""
        return self.prepare(self.inputs(task.pixels(rows)))

    def observe(self, clip: Arrival, optimiser: torch.optim.Optimizer) -> None:
        raise NotImplementedError

    def before_checkpoint(self, rows: pd.DataFrame) -> None:
        """`rows` have arrived since the last one."""

    def after_checkpoint(self) -> None:
        pass

    def updates_a_second(self) -> float | None:
        count, seconds = self.updates.tolist()
        return count / seconds if count else None

    def learn(self, task: Task, optimiser: torch.optim.Optimizer, done: int) -> Iterator[int]:
        if not self.streams(task.number):
            yield from super().learn(task, optimiser, done)
            return
        stretches = list(in_chunks(task.arrival_order(), CHECKPOINT_CLIPS))
        for number, stretch in list(enumerate(stretches))[done:]:
            seed_torch(self.experiment.seed, task.number, number + 1)
            random = np.random.default_rng([self.experiment.seed, task.number, number])
            for rows in in_chunks(stretch):
                with torch.no_grad():
                    arrivals = self.eval().arrivals(task, rows)
                self.train()
                began, keys = perf_counter(), (rows[name].tolist() for name in ("clip_id", "label"))
                for inputs, clip_id, label in zip(arrivals, *keys, strict=True):
                    self.observe(Arrival(inputs, clip_id, label, random), optimiser)
                self.updates += self.updates.new_tensor([len(rows), perf_counter() - began])
            self.eval().before_checkpoint(stretch)
            yield number + 1
            self.after_checkpoint()
