"""What the streaming methods on fixed, pooled features share."""

import pandas as pd
import torch
from torch import Tensor

from vcodes.continual.samples import in_chunks
from vcodes.continual.streaming import Streaming
from vcodes.continual.task import Task


class FrozenFeatures(Streaming):
    """The classifier only makes features. It learns the base, unless it is pretrained."""

    def epochs_on(self, task: int) -> int:
        return 0 if self.classifier.is_pretrained else super().epochs_on(task)

    @torch.no_grad()
    def arrivals(self, task: Task, rows: pd.DataFrame) -> Tensor:
        return self.classifier.pooled(super().arrivals(task, rows))

    def end(self, task: Task) -> None:
        if not task.number:
            rows = task.arrival_order()
            features = torch.cat([self.arrivals(task, part) for part in in_chunks(rows)])
            self.start(features, torch.tensor(rows["label"].tolist(), device=features.device))

    def start(self, features: Tensor, labels: Tensor) -> None:
        """Take in the base."""
        raise NotImplementedError
