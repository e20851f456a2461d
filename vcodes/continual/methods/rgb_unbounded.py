"""CRAM's upper bound: every frame of every task, raw, whatever the budget."""

from dataclasses import replace
from math import inf

from vcodes.continual.method import Context
from vcodes.continual.pixel_method import PixelMethod


class RgbUnbounded(PixelMethod):
    unbounded = True

    def __init__(self, context: Context) -> None:
        raw = context.experiment.model_copy(update={"packing": "raw", "repack": False})
        super().__init__(replace(context, experiment=raw))
        self.buffer.budget = inf
