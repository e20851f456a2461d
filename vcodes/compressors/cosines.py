"""The discrete cosine transform."""

import math

import torch
from torch.nn import functional as F


def cosines(length: int) -> torch.Tensor:
    """The orthonormal DCT-II, a row for each frequency."""
    steps = torch.arange(length, dtype=torch.float64)
    return F.normalize(torch.cos(math.pi * steps[:, None] * (steps + 0.5) / length)).float()
