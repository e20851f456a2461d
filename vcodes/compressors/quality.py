"""How close two sets of clips are. Padding frames never count."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

_SAME_PSNR = 100.0
_WINDOW = 7


def psnr(first: Tensor, second: Tensor, frames: Iterable[int]) -> Tensor:
    """Each clip's PSNR in dB, over its RGB values, and at most 100."""
    errors = torch.stack([F.mse_loss(a, b) for a, b in _real_frames(first, second, frames)])
    return (10 * torch.log10(255**2 / errors)).clamp(max=_SAME_PSNR)


def ssim(first: Tensor, second: Tensor, frames: Iterable[int]) -> Tensor:
    """Each clip's SSIM, over 7×7 uniform windows of every frame and colour."""
    scores = []
    for a, b in _real_frames(first, second, frames):
        x, y = a.movedim(-1, 1) / 255, b.movedim(-1, 1) / 255
        mean_x, mean_y, squares, product = map(_local_mean, (x, y, x * x + y * y, x * y))
        unbiased = _WINDOW**2 / (_WINDOW**2 - 1)
        levels, both = mean_x**2 + mean_y**2, mean_x * mean_y
        luminance = (2 * both + 0.01**2) / (levels + 0.01**2)
        structure = 2 * unbiased * (product - both) + 0.03**2
        scores.append((luminance * structure / (unbiased * (squares - levels) + 0.03**2)).mean())
    return torch.stack(scores)


def _local_mean(images: Tensor) -> Tensor:
    return F.avg_pool2d(F.avg_pool2d(images, (_WINDOW, 1), 1), (1, _WINDOW), 1)


def _real_frames(
    first: Tensor, second: Tensor, frames: Iterable[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    for a, b, count in zip(first, second, frames, strict=True):
        yield a[:count].float(), b[:count].to(a.device).float()
