"""iCaRL (Rebuffi et al., 2017): distil the old classes, and predict the nearest exemplar mean."""

import torch
from torch import Tensor
from torch.nn import functional as F

from vcodes.continual.distilling import Distilling
from vcodes.continual.exemplars import class_means, distillation
from vcodes.continual.method import Context
from vcodes.continual.task import Task

_SHARPNESS = 16  # of cosines as logits, which matters only where clips are pooled


class ICarl(Distilling):
    means: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.register_buffer("means", torch.zeros(self.classifier.head.weight.shape))

    def with_distillation(
        self, loss: Tensor, logits: Tensor, taught: Tensor, weights: Tensor
    ) -> Tensor:
        return loss + (distillation(logits[:, self.old], taught[:, self.old]) * weights).mean()

    def end(self, task: Task) -> None:
        super().end(task)
        kept = self.buffer.table
        features = self.features_of(kept, self.recall)
        self.means = class_means(features, self.labels_of(kept), len(self.means))

    def scores(self, prepared: Tensor) -> Tensor:
        return _SHARPNESS * F.normalize(self.classifier.features(prepared)) @ self.means.T
