"""Methods as a user would write them."""

import torch

import vcodes
from vcodes.continual.methods import method_class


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


class Listener(vcodes.Method):
    heard = []  # noqa: RUF012

    def begin(self, task):
        self.heard.append(task.arrival_order())


def watching(name):
    """A shipped method that notes what its trunk makes of one clip, around each task."""

    class Watched(method_class(name)):
        def begin(self, task):
            self.note()
            super().begin(task)

        def end(self, task):
            super().end(task)
            self.note()

        def note(self):
            self.trunks.append(self.classifier.trunk(self.example_inputs() + 99).tolist())

    return Watched
