"""GDumb (Prabhu et al., 2020): fill a class-balanced memory, and learn afresh from that alone."""

from vcodes.continual.method import Context
from vcodes.continual.pixel_method import PixelMethod
from vcodes.continual.samples import Samples
from vcodes.continual.task import Task


class GDumb(PixelMethod):
    starts_afresh = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.buffer.by = "label"

    def begin(self, task: Task) -> None:
        self.remember(task)

    def samples(self, task: Task) -> list[Samples]:
        return [Samples(self.buffer.table, self.recall)]

    def end(self, task: Task) -> None:
        pass
