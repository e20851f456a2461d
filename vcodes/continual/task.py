"""What a method is given of the task at hand, and only while that lasts."""

from typing import Self

import numpy as np
import pandas as pd
import torch

from vcodes.compressors import Compressor
from vcodes.continual.experiment import Experiment
from vcodes.continual.footage import Footage
from vcodes.errors import InputError
from vcodes.jobs.augmenting import AugmenterLesson
from vcodes.jobs.checkpoints import Checkpoint
from vcodes.jobs.descent import Descent, Schedule
from vcodes.jobs.fitting import SAMPLE_CLIPS, WINDOW_CLIPS, fit
from vcodes.jobs.replay import Replay
from vcodes.jobs.windows import Windows

COLUMNS = ["clip_id", "video", "example", "start", "frames", "label", "labels", "task"]


class Task:
    """`table` has a row for each training clip, in time order. `number` counts from 0."""

    def __init__(
        self,
        number: int,
        examples: pd.DataFrame,
        clips: pd.DataFrame,
        footage: Footage,
        experiment: Experiment,
        checkpoint: Checkpoint,
    ) -> None:
        self.number = number
        self.table = clips[COLUMNS].reset_index(drop=True)
        self._videos: tuple[pd.DataFrame, pd.DataFrame, Footage] | None
        self._videos = examples, clips.set_index("clip_id", drop=False), footage
        self._experiment, self._checkpoint = experiment, checkpoint

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._videos = None

    def pixels(self, rows: pd.DataFrame) -> torch.Tensor:
        """uint8 `(B, T, H, W, 3)` for rows of `table`."""
        _, clips, footage = self._open()
        places = clips.index.get_indexer(rows["clip_id"])
        if (places < 0).any():
            raise InputError(
                f"task {self.number} has no clip {rows['clip_id'].iloc[places.argmin()]}"
            )
        return footage.pixels(clips.iloc[places].reset_index(drop=True))

    def arrival_order(self) -> pd.DataFrame:
        """`table` as a stream: by class or not, and either shuffled or a video at a time."""
        ordering = self._experiment.ordering
        random = np.random.default_rng([self._experiment.order_seed, self.number])

        def shuffled(column: str) -> np.ndarray:
            numbers, values = pd.factorize(self.table[column], sort=True)
            return random.permutation(len(values))[numbers]

        keys = [shuffled("video" if ordering.endswith("instance") else "clip_id")]
        keys += [shuffled("label")] if ordering.startswith("class") else []
        return self.table.iloc[np.lexsort([self.table["start"], *keys])]

    def fit(self, compressor: Compressor) -> None:
        """Set a new compressor's first weights from a clip of each of some examples."""
        seed = self._experiment.seed
        rows = self.table.sample(frac=1, random_state=seed).drop_duplicates("example")
        clips = (self.pixels(rows[row : row + 1]) for row in range(min(len(rows), SAMPLE_CLIPS)))
        fit(compressor, clips, seed, progress=False)

    def train(
        self, model: Compressor | AugmenterLesson, replay: Replay | None, epochs: int
    ) -> None:
        """Gradient training on these videos, and on as many replayed clips, as `vcodes train`."""
        (examples, _, footage), experiment = self._open(), self._experiment
        ranks, is_compressor = footage.ranks, isinstance(model, Compressor)
        batch, rate = experiment.compressor_batch_size, experiment.compressor_rate
        schedule = Schedule(
            epochs=epochs,
            seconds=float("inf"),
            batch_clips=(is_compressor and batch) or model.batch_clips,
            learning_rate=(is_compressor and rate) or model.learning_rate,
            seed=experiment.seed + self.number,
        )
        own = examples.iloc[ranks.rank :: ranks.size]
        windows = Windows(
            own, experiment.clips, footage.pool, clips=WINDOW_CLIPS, augment=is_compressor
        )
        checkpoint = self._checkpoint if is_compressor else self._checkpoint.for_augmenter()
        descent = Descent(model, windows, replay, schedule, ranks)
        descent.resume(checkpoint)
        descent.run(checkpoint, progress=False)

    def _open(self) -> tuple[pd.DataFrame, pd.DataFrame, Footage]:
        if self._videos is None:
            raise InputError(
                f"task {self.number} is over, and its videos are gone. Keep what you need of a "
                "task in a buffer."
            )
        return self._videos
