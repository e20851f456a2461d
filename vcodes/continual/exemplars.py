"""Herding, distillation and class means."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def herding_order(features: Tensor) -> np.ndarray:
    """Rows in the order that keeps the mean of the first k nearest to the mean of all."""
    features = F.normalize(features.double())
    mean, total = features.mean(0), torch.zeros_like(features[0])
    costs, order = features.square().sum(1), []
    for count in range(1, len(features) + 1):
        order.append(chosen := int((costs - 2 * features @ (count * mean - total)).argmin()))
        total += features[chosen]
        costs[chosen] = torch.inf
    return np.array(order)


def distillation(logits: Tensor, old_logits: Tensor) -> Tensor:
    """For each row, the sum over old classes of the cross-entropy between the two sigmoids."""
    losses = F.binary_cross_entropy_with_logits(logits, old_logits.sigmoid(), reduction="none")
    return losses.sum(1)


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Of unit length, or zero for a class that has no row."""
    sums = features.new_zeros(classes, features.shape[1])
    return F.normalize(sums.index_add_(0, labels, F.normalize(features)))


def softened_distillation(logits: Tensor, old_logits: Tensor) -> Tensor:
    """For each row, the cross-entropy between the two softmaxes at a temperature of 2."""
    return F.cross_entropy(logits / 2, (old_logits / 2).softmax(1), reduction="none")
