"""vCLIMB (Villa et al., 2022): iCaRL on a few frames of each clip, with temporal consistency."""

import numpy as np
import pandas as pd
from pydantic import Field
from torch import Tensor

from vcodes.compressors.features import spread_frames
from vcodes.continual.methods.icarl import ICarl
from vcodes.continual.pixel_method import PixelMethod
from vcodes.continual.samples import Batch, Samples
from vcodes.continual.task import Task
from vcodes.recipe import Settings


class VClimb(ICarl):
    class Options(Settings):
        frames: int = Field(default=8, gt=0)
        consistency: float = Field(default=0.5, gt=0, lt=1)
        thin_all: bool = False  # the classifier never sees more frames than that, as in TSN
        icarl: bool = True  # or else its other form: random memory, no distillation, the head

    def samples(self, task: Task) -> list[Samples]:
        share, kept = self.options.consistency, Samples(self.buffer.table, self.recall)
        return [self.whole(task, 1 - share), self.thinned(task, share), kept]

    def kept_frames(self, frames: int, clip_id: int) -> np.ndarray:
        return np.array(spread_frames(frames, self.options.frames))

    def inputs(self, pixels: Tensor) -> Tensor:
        if not self.options.thin_all:
            return super().inputs(pixels)
        kept = self.kept_frames(frames := pixels.shape[1], 0)
        return super().inputs(pixels[:, kept])[:, np.arange(frames) * len(kept) // frames]

    def loss(self, batch: Batch) -> Tensor:
        return self._form.loss(self, batch)

    def scores(self, prepared: Tensor) -> Tensor:
        return self._form.scores(self, prepared)

    def ranked(self, task: Task) -> pd.DataFrame:
        return self._form.ranked(self, task)

    @property
    def _form(self) -> type[PixelMethod]:
        return ICarl if self.options.icarl else PixelMethod
