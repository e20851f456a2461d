"""Keeping a CPU's work in its cache. A GPU takes each batch whole."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_VALUES_IN_CACHE = 1 << 20


def in_cache(whole: Tensor, each: int) -> tuple[Tensor, ...]:
    """Parts along the first axis, if working on one item takes `each` values."""
    return whole.split(max(_VALUES_IN_CACHE // each, 1)) if whole.is_cpu else (whole,)


def paired(source: Tensor, target: Tensor, each: int) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(in_cache(source, each), in_cache(target, each), strict=True)


def empty(shape: tuple[int, ...], dtype: str, device: torch.device) -> Tensor:
    """For the parts' results."""
    if device.type == "cpu":  # NumPy asks for huge pages, which spares most page faults
        return torch.from_numpy(np.empty(shape, dtype))
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)
