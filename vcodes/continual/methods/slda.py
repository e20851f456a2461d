"""Deep SLDA (Hayes and Kanan, 2020): running class means, and one running covariance."""

import torch
from pydantic import Field
from torch import Tensor, nn

from vcodes.compressors.search import group_sums
from vcodes.continual.frozen_features import FrozenFeatures
from vcodes.continual.method import Context
from vcodes.continual.streaming import Arrival
from vcodes.recipe import Settings


class Discriminant(nn.Module):
    means: Tensor
    counts: Tensor
    covariance: Tensor

    def __init__(self, classes: int, width: int, shrinkage: float) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.register_buffer("means", torch.zeros(classes, width))
        self.register_buffer("counts", torch.zeros(classes))
        self.register_buffer("covariance", torch.zeros(width, width))
        self._weights: Tensor | None = None

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """The covariance starts at the Oracle Approximating Shrinkage estimate."""
        self.counts.copy_(torch.bincount(labels, minlength=len(self.counts)))
        sums = group_sums(features, labels, len(self.counts))
        self.means.copy_(sums / self.counts.clamp(min=1)[:, None])
        centred = (features - self.means[labels]).double()
        (count, width), sample = centred.shape, centred.T @ centred / len(centred)
        variance, power = sample.trace() / width, sample.square().mean()
        share = (power + variance**2) / ((count + 1) * (power - variance**2 / width))
        sphere = variance * torch.eye(width, device=features.device)
        self.covariance.copy_(sample.lerp(sphere.double(), share.nan_to_num(1).clamp(0, 1)))
        self._weights = None

    def update(self, feature: Tensor, label: int) -> None:
        total, apart = self.counts.sum().item(), feature - self.means[label]
        kept = total / (total + 1)
        self.covariance.addr_(apart, apart, beta=kept, alpha=kept / (total + 1))
        self.counts[label] += 1
        self.means[label] += apart / self.counts[label]
        self._weights = None

    def forward(self, features: Tensor) -> Tensor:
        if self._weights is None:
            sphere = torch.eye(len(self.covariance), device=features.device)
            shrunk = self.covariance.lerp(sphere, self.shrinkage).double()
            self._weights = torch.linalg.solve(shrunk, self.means.T.double()).float()
        return features @ self._weights - (self.means.T * self._weights).sum(0) / 2


class Slda(FrozenFeatures):
    class Options(Settings):
        shrinkage: float = Field(default=1e-4, gt=0, le=1)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        width, shrinkage = self.classifier.pooled_width, self.options.shrinkage
        self.discriminant = Discriminant(len(self.seen), width, shrinkage)

    def start(self, features: Tensor, labels: Tensor) -> None:
        self.discriminant.fit(features, labels)

    def observe(self, clip: Arrival, optimiser: torch.optim.Optimizer) -> None:
        self.discriminant.update(clip.inputs, clip.label)

    def scores(self, prepared: Tensor) -> Tensor:
        return self.discriminant(self.classifier.pooled(prepared))

    def models(self) -> list[nn.Module]:
        return [*super().models(), self.discriminant]
