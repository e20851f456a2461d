"""vCLIMB (Villa et al., 2022): iCaRL on a few frames of each clip, with temporal consistency."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from vcodes.continual.exemplars import class_means, distillation, herding_order
from vcodes.continual.method import Context
from vcodes.continual.pixel_method import PixelMethod
from vcodes.continual.samples import Batch, Samples, in_chunks
from vcodes.continual.task import Task
from vcodes.recipe import Settings

_SHARPNESS = 16  # of cosines as logits, which matters only where clips are pooled


class VClimb(PixelMethod):
    class Options(Settings):
        frames: int = Field(default=8, gt=0)
        consistency: float = Field(default=0.5, gt=0, lt=1)
        thin_all: bool = False  # the classifier never sees more frames than that, as in TSN
        icarl: bool = True  # or else its other form: random memory, no distillation, the head

    means: Tensor
    old: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.teacher = deepcopy(self.classifier).requires_grad_(False)
        self.register_buffer("means", torch.zeros_like(self.classifier.head.weight).detach())
        self.register_buffer("old", torch.zeros_like(self.seen))

    def samples(self, task: Task) -> list[Samples]:
        share, kept = self.options.consistency, Samples(self.buffer.table, self.recall)
        return [self.whole(task, 1 - share), self.thinned(task, share), kept]

    def loss(self, batch: Batch) -> Tensor:
        logits = self.classifier(batch.prepared)
        loss = self.classification_loss(logits, batch)
        if self.options.icarl and self.old.any():
            taught = self.teacher.eval()(batch.prepared)[:, self.old]
            loss = loss + (distillation(logits[:, self.old], taught) * batch.weights).mean()
        return loss

    def end(self, task: Task) -> None:
        self.remember(task)
        self.teacher.load_state_dict(self.classifier.state_dict())
        self.old.copy_(self.seen)
        if self.options.icarl:
            kept = self.buffer.table
            labels = torch.tensor(kept["label"].tolist(), device=self.ranks.device)
            self.means = class_means(self._features(kept, self.recall), labels, len(self.means))

    def inputs(self, pixels: Tensor) -> Tensor:
        if self.options.thin_all:
            kept = self.kept_frames(frames := pixels.shape[1], 0)
            return super().inputs(pixels[:, kept])[:, np.arange(frames) * len(kept) // frames]
        return super().inputs(pixels)

    def scores(self, prepared: Tensor) -> Tensor:
        if not self.options.icarl:
            return self.classifier(prepared)
        return _SHARPNESS * F.normalize(self.classifier.features(prepared)) @ self.means.T

    def ranked(self, task: Task) -> pd.DataFrame:
        if not self.options.icarl:
            return super().ranked(task)
        features, turns = (
            self._features(task.table, self.whole(task).read),
            np.empty(len(task.table), int),
        )
        for rows in task.table.groupby("label").indices.values():
            turns[rows[herding_order(features[rows])]] = np.arange(len(rows))
        return task.table.iloc[np.argsort(turns, kind="stable")]

    def kept_frames(self, frames: int, clip_id: int) -> np.ndarray:
        count = min(self.options.frames, frames)
        return ((np.arange(count) + 0.5) * frames / count).astype(int)

    @torch.no_grad()
    def _features(self, rows: pd.DataFrame, read: Callable[[pd.DataFrame], Tensor]) -> Tensor:
        parts = (self.prepare(read(part)) for part in in_chunks(rows))
        return torch.cat([self.classifier.features(part) for part in parts])
