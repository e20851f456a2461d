"""Altered copies of clips. They keep a small first sample from narrowing a compressor for good."""

import torch
from torch import Tensor
from torch.nn import functional as F


def window(clip: Tensor, side: int) -> Tensor:
    """A random square of a `(T, H, W, 3)` clip, or all of it if it is smaller."""
    top, left = (int(torch.randint(max(size - side, 0) + 1, ())) for size in clip.shape[1:3])
    return clip[:, top : top + side, left : left + side]


def altered(clip: Tensor) -> Tensor:
    """The clip in other colours, and perhaps zoomed, turned, hurried or panned."""
    frames, height, width, _ = clip.shape
    mirror, turn, zoom, hurry, pan = (
        torch.rand(5) < torch.tensor([0.5, 0.5, 0.4, 0.4, 0.2])
    ).tolist()
    if zoom:
        part = window(clip, int(min(height, width) * (1 + torch.rand(())) / 2)).movedim(-1, 1)
        clip = F.interpolate(part, (height, width), mode="bilinear").movedim(1, -1)
    # There and back again, from any frame on.
    times = (torch.arange(frames) * (1 + hurry) + torch.randint(2 * frames, ())) % (2 * frames)
    times = torch.minimum(times, 2 * frames - 1 - times)
    shifts = torch.rand(2) * 8 + torch.randn(2) * 0.4 * pan * torch.arange(frames)[:, None]
    steps = zip(times.tolist(), shifts.long().tolist(), strict=True)
    clip = torch.stack([clip[time].roll(shift, (0, 1)) for time, shift in steps])
    clip = clip.flip(2) if mirror else clip
    clip = clip.transpose(1, 2) if turn and height == width else clip
    return _recoloured(clip)


def _recoloured(clip: Tensor) -> Tensor:
    grey = torch.full((3, 3), 1 / 3)
    mixing = grey + 2 * torch.rand(()) * (torch.eye(3)[torch.randperm(3)] - grey)
    clip = (clip.float() @ mixing).clamp_(0, 255).short().byte()
    return 255 - clip if torch.rand(()) < 0.5 else clip
