"""What the methods that rehearse pixels share."""

from math import inf

import numpy as np
import pandas as pd
import torch

from vcodes.continual.method import Context, Method
from vcodes.continual.pixel_buffer import PixelBuffer
from vcodes.continual.samples import Samples
from vcodes.continual.task import Task
from vcodes.video.packing import read_jpeg, write_jpeg


class PixelMethod(Method):
    """Trains on the task and the buffer, then keeps clips of the task in the order of `ranked`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        budget = inf if self.unbounded else self.experiment.budget
        self.buffer = PixelBuffer(context.folder / "pixels.sqlite", budget, "task")

    def samples(self, task: Task) -> list[Samples]:
        return [self.whole(task), Samples(self.buffer.table, self.recall)]

    def inputs(self, pixels: torch.Tensor) -> torch.Tensor:
        """With `repack`, no clip differs from the stored ones by lacking their artefacts."""
        if not self.experiment.repack:
            return pixels
        return torch.from_numpy(np.stack([self.unpack(self.pack(c)) for c in pixels.numpy()]))

    def end(self, task: Task) -> None:
        self.remember(task)

    def buffer_size(self) -> tuple[int, int]:
        return self.buffer.held()

    def remember(self, task: Task) -> None:
        def pack(rows: pd.DataFrame) -> list[bytes]:
            return [self.pack(kept) for kept in self._kept(task, rows)]

        self.on_first_rank(lambda: self.buffer.offer(task.number, self.ranked(task), pack))

    def recall(self, rows: pd.DataFrame) -> torch.Tensor:
        return self._stretched([self.unpack(data) for data in self.buffer.read(rows)], rows)

    def whole(self, task: Task, weight: float = 1) -> Samples:
        return Samples(task.table, lambda rows: self.inputs(task.pixels(rows)), weight)

    def thinned(self, task: Task, weight: float) -> Samples:
        """The task's clips with only the frames that the buffer would keep."""

        def read(rows: pd.DataFrame) -> torch.Tensor:
            clips = self._kept(task, rows)
            if self.experiment.repack:
                clips = [self.unpack(self.pack(kept)) for kept in clips]
            return self._stretched(clips, rows)

        return Samples(task.table, read, weight)

    def ranked(self, task: Task) -> pd.DataFrame:
        """At random, with the classes taking turns, and within a class the examples."""
        rows = task.table.sample(frac=1, random_state=self.experiment.seed)
        for column in ("example", "label"):
            rows = rows.iloc[np.argsort(rows.groupby(column).cumcount().to_numpy(), kind="stable")]
        return rows

    def kept_frames(self, frames: int, clip_id: int) -> np.ndarray:
        return np.arange(frames)

    def pack(self, frames: np.ndarray) -> bytes:
        if self.experiment.packing == "raw":
            return frames.tobytes()
        return write_jpeg(frames, self.experiment.jpeg_quality)

    def unpack(self, data: bytes) -> np.ndarray:
        if self.experiment.packing == "raw":
            return np.frombuffer(data, np.uint8).reshape(-1, *self.experiment.clips.shape[1:])
        return read_jpeg(data)

    def _kept(self, task: Task, rows: pd.DataFrame) -> list[np.ndarray]:
        clips = zip(task.pixels(rows).numpy(), rows["frames"], rows["clip_id"], strict=True)
        return [clip[self.kept_frames(frames, key)] for clip, frames, key in clips]

    def _stretched(self, clips: list[np.ndarray], rows: pd.DataFrame) -> torch.Tensor:
        """Whole clips, in which each kept frame stands for those around it."""
        times, pairs = np.arange(self.experiment.frames), zip(clips, rows["frames"], strict=True)
        whole = [kept[times.clip(max=frames - 1) * len(kept) // frames] for kept, frames in pairs]
        return torch.from_numpy(np.stack(whole))
