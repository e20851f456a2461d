"""Unified, or LUCIR (Hou et al., 2019): a cosine head, steady features, and a margin."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.continual.distilling import Distilling
from vcodes.continual.exemplars import class_means
from vcodes.continual.method import Context
from vcodes.continual.samples import Batch
from vcodes.continual.task import Task
from vcodes.recipe import Settings

_MARGIN, _RIVALS = 0.5, 2


class Unified(Distilling):
    class Options(Settings):
        steadiness: float = Field(default=5, ge=0)  # λ₀

    arriving: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.log_sharpness = nn.Parameter(torch.tensor(2.0))
        self.register_buffer("arriving", torch.zeros_like(self.seen))

    def begin(self, task: Task) -> None:
        labels, new = self.labels_of(task.table), self.seen & ~self.old
        self.arriving.zero_()[labels] = True
        if task.number:  # a new class starts at the mean of its features
            features, head = (
                self.features_of(task.table, self.whole(task).read),
                self.classifier.head,
            )
            length = head.weight.data[self.old].norm(dim=1).mean()
            head.weight.data[new] = length * class_means(features, labels, len(new))[new]

    def loss(self, batch: Batch) -> Tensor:
        features = self.classifier.features(batch.prepared)
        cosines = self._cosines(features)
        loss = self.classification_loss(self.log_sharpness.exp() * cosines, batch)
        if not self.old.any():
            return loss
        new = self.seen & ~self.old
        drift = 1 - F.cosine_similarity(features, self.teacher.eval().features(batch.prepared))
        weight = self.options.steadiness * (self.old.sum() / new.sum().clamp(min=1)).sqrt()
        return loss + weight * drift.mean() + margin_loss(cosines, batch.targets.argmax(1), new)

    def scores(self, prepared: Tensor) -> Tensor:
        return self.log_sharpness.exp() * self._cosines(self.classifier.features(prepared))

    def _cosines(self, features: Tensor) -> Tensor:
        weights = self.classifier.head.weight
        weights = torch.where(self.arriving[:, None], weights, weights.detach())
        return F.normalize(features) @ F.normalize(weights).T


def margin_loss(cosines: Tensor, labels: Tensor, new: Tensor) -> Tensor:
    """How far samples of old classes fall short of leading their nearest new classes."""
    of_old = ~new[labels]
    own = cosines[of_old].gather(1, labels[of_old, None])
    rivals = cosines[of_old][:, new].topk(min(_RIVALS, int(new.sum()))).values
    return (_MARGIN - own + rivals).relu().sum() / max(rivals.numel(), 1)
