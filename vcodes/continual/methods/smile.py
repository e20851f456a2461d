"""SMILE (Alssum et al., 2023): one frame of each video, replayed as a video that stands still.

Its code is not public. The second loss here is our reading of it: half of a new clip's loss is
on its still version.
"""

import numpy as np
import pandas as pd

from vcodes.continual.pixel_method import PixelMethod
from vcodes.continual.samples import Samples
from vcodes.continual.task import Task


class Smile(PixelMethod):
    def samples(self, task: Task) -> list[Samples]:
        kept = Samples(self.buffer.table, self.recall)
        return [self.whole(task, 0.5), self.thinned(task, 0.5), kept]

    def ranked(self, task: Task) -> pd.DataFrame:
        return super().ranked(task).drop_duplicates("example")

    def kept_frames(self, frames: int, clip_id: int) -> np.ndarray:
        return np.random.default_rng([self.experiment.seed, clip_id]).integers(frames, size=1)
