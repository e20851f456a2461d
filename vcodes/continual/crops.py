"""REMIND's random resized crop, on grids of features."""

from math import log

import torch
from torch import Tensor

from vcodes.compressors.augmenter import resampled

_LEAST_AREA = 2 / 7
_MOST_RATIO = 4 / 3
_TRIES = 10


def random_boxes(count: int, side: int) -> tuple[Tensor, Tensor]:
    """The first cells and the sizes, `(count, 2)` each, of boxes in a square grid."""
    area = torch.empty(count, _TRIES, 1).uniform_(_LEAST_AREA, 1)
    stretch = torch.empty(count, _TRIES, 1).uniform_(-log(_MOST_RATIO), log(_MOST_RATIO))
    sizes = (side * (area * torch.cat([stretch, -stretch], 2).exp()).sqrt()).round()
    sizes = torch.cat([sizes, torch.full((count, 1, 2), side)], 1)  # the whole, if none fits
    first_fit = ((sizes >= 1) & (sizes <= side)).all(2).int().argmax(1)
    sizes = sizes[torch.arange(count), first_fit]
    return (torch.rand(count, 2) * (side - sizes + 1)).floor(), sizes


def resized_crops(grids: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    """Each `(C, t, h, w)` grid's box, stretched back to the whole by bilinear interpolation."""
    side = grids.shape[-1]
    within = ((torch.arange(side) + 0.5) * sizes[..., None] / side - 0.5).clamp(min=0)
    places = starts[..., None] + within.minimum(sizes[..., None] - 1)
    return resampled(grids, *places.to(grids.device).unbind(1))
