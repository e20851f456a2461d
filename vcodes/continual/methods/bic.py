"""BiC (Wu et al., 2019): two more parameters undo the newest classes' advantage."""

from zlib import crc32

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from vcodes.continual.distilling import Distilling
from vcodes.continual.exemplars import softened_distillation
from vcodes.continual.method import Context
from vcodes.continual.samples import Samples
from vcodes.continual.task import Task

_HELD = 10  # one in so many examples is kept for the correction
_SHIFT_PENALTY = 0.1


class BiC(Distilling):
    scale: Tensor
    shift: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.register_buffer("scale", torch.ones(len(self.seen)))
        self.register_buffer("shift", torch.zeros(len(self.seen)))

    def samples(self, task: Task) -> list[Samples]:
        parts = super().samples(task)
        return [Samples(part.table[~_is_held(part.table)], part.read) for part in parts]

    def with_distillation(
        self, loss: Tensor, logits: Tensor, taught: Tensor, weights: Tensor
    ) -> Tensor:
        share, taught = self.old.sum() / self.seen.sum(), taught * self.scale + self.shift
        if share == 1:  # no class is new, and that share would leave nothing to learn from
            share = share / 2
        distilled = softened_distillation(logits[:, self.old], taught[:, self.old])
        return (1 - share) * loss + share * (distilled * weights).mean()

    def ranked(self, task: Task) -> pd.DataFrame:
        held = _is_held(task.table)
        herded, spare = self.herded(task, task.table[~held]), task.table[held]
        turns = [herded.groupby("label").cumcount(), spare.groupby("label").cumcount() * 9 + 0.5]
        return pd.concat([herded, spare]).iloc[np.argsort(np.concatenate(turns), kind="stable")]

    def end(self, task: Task) -> None:
        new = self.seen & ~self.old
        super().end(task)
        kept = self.buffer.table
        # The corrections of earlier tasks have since been distilled into the network.
        self.scale.fill_(1)
        self.shift.zero_()
        labels = self.labels_of(held := kept[_is_held(kept)]).long()
        if new[labels].any() and not new[labels].all():
            with torch.no_grad():
                logits = self.classifier.head(self.features_of(held, self.recall))
            places = self.seen.cumsum(0)[labels] - 1
            correction = fit_correction(logits[:, self.seen], places, new[self.seen])
            self.scale[new], self.shift[new] = correction

    def scores(self, prepared: Tensor) -> Tensor:
        return self.classifier(prepared) * self.scale + self.shift


def fit_correction(logits: Tensor, labels: Tensor, new: Tensor) -> tuple[float, float]:
    """The scale and shift of the `new` logits with the least class-balanced cross-entropy."""
    values = logits.new_tensor([1.0, 0.0]).requires_grad_()
    weights = 1 / torch.bincount(labels, minlength=len(new)).clamp(min=1)
    optimiser = torch.optim.LBFGS([values], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        corrected = torch.where(new, logits * values[0] + values[1], logits)
        total = F.cross_entropy(corrected, labels, weights) + _SHIFT_PENALTY * values[1] ** 2 / 2
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return values[0].item(), values[1].item()


def _is_held(rows: pd.DataFrame) -> np.ndarray:
    """By example, since its clips are alike. The buffer holds them in the same proportion."""
    return np.array([crc32(key.encode()) % _HELD == 0 for key in rows["example"]], bool)
