"""What the heirs of iCaRL share: herded exemplars, and the last task's network as a teacher."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vcodes.continual.exemplars import herding_order
from vcodes.continual.method import Context
from vcodes.continual.pixel_method import PixelMethod
from vcodes.continual.samples import Batch, in_chunks
from vcodes.continual.task import Task


class Distilling(PixelMethod):
    first_task: Tensor  # of each class, or -1 before the end of that task

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.buffer.by = "label"
        self.teacher = deepcopy(self.classifier).requires_grad_(False)
        self.register_buffer("first_task", torch.full(self.seen.shape, -1))

    @property
    def old(self) -> Tensor:
        """The classes that the teacher knows."""
        return self.first_task >= 0

    def loss(self, batch: Batch) -> Tensor:
        logits = self.classifier(batch.prepared)
        loss = self.classification_loss(logits, batch)
        if not self.old.any():
            return loss
        with torch.no_grad():
            taught = self.teacher.eval()(batch.prepared)
        return self.with_distillation(loss, logits, taught, batch.weights)

    def with_distillation(
        self, loss: Tensor, logits: Tensor, taught: Tensor, weights: Tensor
    ) -> Tensor:
        raise NotImplementedError

    def end(self, task: Task) -> None:
        self.remember(task)
        self.appoint_teacher(task)

    def freeze_trunk(self, task: int) -> None:
        super().freeze_trunk(task)
        self.teacher.summarises = self.classifier.summarises

    def appoint_teacher(self, task: Task) -> None:
        self.teacher.load_state_dict(self.classifier.state_dict())
        self.first_task[self.seen & ~self.old] = task.number

    def ranked(self, task: Task) -> pd.DataFrame:
        return self.herded(task, task.table)

    def herded(self, task: Task, rows: pd.DataFrame) -> pd.DataFrame:
        features, turns = self.features_of(rows, self.whole(task).read), np.empty(len(rows), int)
        for members in rows.groupby("label").indices.values():
            turns[members[herding_order(features[members])]] = np.arange(len(members))
        return rows.iloc[np.argsort(turns, kind="stable")]

    @torch.no_grad()
    def features_of(self, rows: pd.DataFrame, read: Callable[[pd.DataFrame], Tensor]) -> Tensor:
        parts = (self.prepare(read(part)) for part in in_chunks(rows))
        return torch.cat([self.classifier.features(part) for part in parts])

    def labels_of(self, rows: pd.DataFrame) -> Tensor:
        return torch.tensor(rows["label"].tolist(), device=self.ranks.device)
