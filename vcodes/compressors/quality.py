"""How close two sets of clips are. Padding frames never count."""

from collections.abc import Iterable, Iterator
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

_SAME_PSNR = 100.0
_WINDOW = 7


def psnr(first: Iterable[Tensor], second: Iterable[Tensor], frames: Iterable[int]) -> Tensor:
    """Each clip's PSNR in dB, over its RGB values, and at most 100."""
    errors = torch.stack([F.mse_loss(a, b) for a, b in _real_frames(first, second, frames)])
    return (10 * torch.log10(255**2 / errors)).clamp(max=_SAME_PSNR)


def ssim(first: Iterable[Tensor], second: Iterable[Tensor], frames: Iterable[int]) -> Tensor:
    """Each clip's SSIM, over 7×7 uniform windows of every frame and colour."""
    pairs = _real_frames(first, second, frames)
    return torch.stack([torch.stack(list(map(_frame_ssim, a, b))).mean() for a, b in pairs])


def _frame_ssim(first: Tensor, second: Tensor) -> Tensor:
    x, y = first.movedim(-1, 0) / 255, second.movedim(-1, 0) / 255
    values = torch.stack([x, y, x * x + y * y, x * y])
    for axis in (2, 3):
        count = values.shape[axis] - _WINDOW + 1
        values = reduce(torch.add, (values.narrow(axis, n, count) for n in range(_WINDOW)))
    mean_x, mean_y, squares, product = values / _WINDOW**2
    unbiased = _WINDOW**2 / (_WINDOW**2 - 1)
    levels, both = mean_x**2 + mean_y**2, mean_x * mean_y
    luminance = (2 * both + 0.01**2) / (levels + 0.01**2)
    structure = 2 * unbiased * (product - both) + 0.03**2
    return (luminance * structure / (unbiased * (squares - levels) + 0.03**2)).mean()


def _real_frames(
    first: Iterable[Tensor], second: Iterable[Tensor], frames: Iterable[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    for a, b, count in zip(first, second, frames, strict=True):
        yield a[:count].float(), b[:count].to(a.device).float()
