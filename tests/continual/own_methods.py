"""Methods as a user would write them."""

import torch

import vcodes


class Hoarder(vcodes.Method):
    """Holds on to the first task, and tries to read it again."""

    def samples(self, task):
        self.first = getattr(self, "first", super().samples(task))
        return self.first


class Greedy(vcodes.Method):
    def buffer_size(self):
        return 1, self.experiment.budget + 1


class Peeker(vcodes.Method):
    """Counts the clips that it is asked about, in its weights."""

    counts = []  # noqa: RUF012

    def __init__(self, context):
        super().__init__(context)
        self.register_buffer("asked", torch.zeros(()))

    def inputs(self, pixels):
        self.asked += len(pixels)
        return pixels

    def begin(self, task):
        self.counts.append((self.asked.item(), set(task.table["video"]), set(task.table)))
