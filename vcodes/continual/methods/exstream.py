"""ExStream (Hayes et al., 2019): merged prototypes of each class, rehearsed after each clip."""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.continual.frozen_features import FrozenFeatures
from vcodes.continual.method import Context
from vcodes.continual.streaming import Arrival
from vcodes.errors import InputError
from vcodes.recipe import Settings

_HIDDEN = (350, 300)
_BATCH = 100


class Prototypes(nn.Module):
    vectors: Tensor
    counts: Tensor

    def __init__(self, classes: int, each: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(classes, each, width))
        self.register_buffer("counts", torch.zeros(classes, each))

    def add(self, feature: Tensor, label: int) -> None:
        """If the class is full, its two closest prototypes merge to make room."""
        vectors, counts = self.vectors[label], self.counts[label]
        free = int(counts.argmin())
        if counts[free]:
            pairs = torch.triu_indices(len(counts), len(counts), 1)
            kept, free = pairs[:, int(F.pdist(vectors).argmin())].tolist()
            counts[kept] += counts[free]
            vectors[kept].lerp_(vectors[free], counts[free] / counts[kept])
        vectors[free], counts[free] = feature, 1


class ExStream(FrozenFeatures):
    class Options(Settings):
        prototypes: int = Field(default=16, ge=2)  # of each class, if the budget allows
        rate: float = Field(default=0.002, gt=0)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        classes, width = len(self.seen), self.classifier.pooled_width
        self._prototype_bytes = 4 * (width + 1)
        room = self.experiment.budget // (classes * self._prototype_bytes)
        if room < 2:
            raise InputError("the budget has no room for two prototypes of each class")
        self.prototypes = Prototypes(classes, min(self.options.prototypes, room), width)
        self.network = nn.Sequential()
        for inputs, outputs in pairwise([width, *_HIDDEN]):
            layers = nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ELU(), nn.Dropout(0.25)
            self.network.extend(nn.Sequential(*layers))
        self.network.append(nn.Linear(_HIDDEN[-1], classes))

    def optimiser(self, task: int) -> torch.optim.Optimizer:
        if not task:
            return super().optimiser(task)
        return torch.optim.Adam(self.network.parameters(), self.options.rate, fused=True)

    def start(self, features: Tensor, labels: Tensor) -> None:
        for feature, label in zip(features, labels.tolist(), strict=True):
            self.prototypes.add(feature, label)
        optimiser = self.optimiser(1)
        self.network.train()
        for _ in range(self.experiment.epochs_of(0)):
            self._rehearse(features, labels, optimiser)
        self.network.eval()

    def observe(self, clip: Arrival, optimiser: torch.optim.Optimizer) -> None:
        self.prototypes.add(clip.inputs, clip.label)
        labels, slots = self.prototypes.counts.nonzero().T
        self._rehearse(self.prototypes.vectors[labels, slots], labels, optimiser)

    def scores(self, prepared: Tensor) -> Tensor:
        return self.network(self.classifier.pooled(prepared))

    def buffer_size(self) -> tuple[int, int]:
        held = int(self.prototypes.counts.count_nonzero())
        return held, held * self._prototype_bytes

    def models(self) -> list[nn.Module]:
        return [*super().models(), self.network]

    def _rehearse(self, features: Tensor, labels: Tensor, optimiser: torch.optim.Optimizer) -> None:
        for rows in torch.randperm(len(labels)).tensor_split(-(-len(labels) // _BATCH)):
            if len(rows) > 1:  # batch norm needs two
                optimiser.zero_grad()
                F.cross_entropy(self.network(features[rows]), labels[rows]).backward()
                optimiser.step()
