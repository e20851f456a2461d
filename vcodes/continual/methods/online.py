"""Fine-tuning on a stream, with no buffer: one step on each clip."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.continual.samples import Batch
from vcodes.continual.streaming import Arrival, Streaming
from vcodes.recipe import Settings


class Online(Streaming):
    class Options(Settings):
        rate: float = Field(default=0.001, gt=0)

    def optimiser(self, task: int) -> torch.optim.Optimizer:
        if not self.streams(task):
            return super().optimiser(task)
        return torch.optim.SGD(self.plastic(), self.options.rate, 0.9, weight_decay=1e-5)

    def observe(self, clip: Arrival, optimiser: torch.optim.Optimizer) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
                layer.eval()  # one clip has no statistics worth keeping
        self.step(self.batch_of(clip.inputs[None], np.array([clip.label])), optimiser)

    def batch_of(self, prepared: Tensor, labels: np.ndarray) -> Batch:
        targets = F.one_hot(torch.from_numpy(labels), len(self.seen)).to(prepared)
        return Batch(prepared, targets, targets.new_ones(len(labels)))

    def step(self, batch: Batch, optimiser: torch.optim.Optimizer) -> None:
        optimiser.zero_grad()
        self.loss(batch).backward()
        optimiser.step()
