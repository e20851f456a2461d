"""Flips and crops in code space, the idea of Compressed Vision's augmentation network.

Moving the cells of a grid does not turn or scale what is inside them. So the cells are moved
first, and a network corrects each from its four neighbours and its place between them.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SMALLEST_CROP = 224 / 340  # the paper's crops, from a short side of up to 340
_HIDDEN = 256


@dataclass(frozen=True)
class Views:
    """For each clip: mirror it or not, then keep a square given in shares of its side."""

    flip: Tensor
    left: Tensor
    top: Tensor
    side: Tensor

    @classmethod
    def random(cls, count: int, generator: torch.Generator | None = None) -> Self:
        flip, left, top, side = torch.rand(4, count, generator=generator)
        side = SMALLEST_CROP + (1 - SMALLEST_CROP) * side
        return cls(flip < 0.5, left * (1 - side), top * (1 - side), side)

    def to(self, device: torch.device) -> Self:
        return type(self)(*(value.to(device) for value in vars(self).values()))

    def centres(self, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """Where the new cells' centres lie, as `(B, rows)` and `(B, columns)` old positions."""
        down, across = (
            start[:, None] * count
            + (torch.arange(count, device=start.device) + 0.5) * self.side[:, None]
            - 0.5
            for start, count in ((self.top, rows), (self.left, columns))
        )
        return down.clamp(0, rows - 1), across.clamp(0, columns - 1)

    def of_grid(self, grid: Tensor) -> Tensor:
        """These views of `(B, C, t, h, w)` values, by bilinear interpolation."""
        views, (rows, columns) = self.to(grid.device), grid.shape[-2:]
        down, across = views.centres(rows, columns)
        across = torch.where(views.flip[:, None], columns - 1 - across, across)
        return resampled(grid, down, across)

    def of_pixels(self, pixels: Tensor) -> Tensor:
        moved = self.of_grid(pixels.movedim(-1, 1).contiguous().float())
        return moved.round_().to(torch.uint8).movedim(1, -1).contiguous()


class Augmenter(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mirror = nn.Linear(channels, channels)
        self.condition = nn.Sequential(nn.Linear(3, 64), nn.GELU(), nn.Linear(64, 2 * _HIDDEN))
        self.mix = nn.Linear(4 * channels, _HIDDEN)
        self.refine = nn.Sequential(nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN))
        self.correct = nn.Linear(_HIDDEN, channels)
        self.keep = nn.Parameter(torch.zeros(channels))
        for layer in (self.mirror, self.correct):  # it starts out as the plain move of the grid
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, embedded: Tensor, views: Views | None = None) -> Tensor:
        """What `embed` would give for these views of the clips; by default for random ones."""
        views = (views or Views.random(len(embedded))).to(embedded.device)
        cells = embedded.permute(0, 3, 4, 2, 1)  # (B, h, w, t, C)
        mirrored = (cells + self.mirror(cells)).flip(2)
        cells = torch.where(views.flip.view(-1, 1, 1, 1, 1), mirrored, cells)
        count, rows, columns = cells.shape[:3]
        down, across = views.centres(rows, columns)
        down, across = down[:, :, None], across[:, None, :]
        clips = torch.arange(count, device=cells.device)[:, None, None]
        corners = [
            cells[
                clips,
                (down.long() + i).clamp(max=rows - 1),
                (across.long() + j).clamp(max=columns - 1),
            ]
            for i in (0, 1)
            for j in (0, 1)
        ]
        zoom = (1 - views.side[:, None, None]) / (1 - SMALLEST_CROP)
        place = torch.stack(torch.broadcast_tensors(down.frac(), across.frac(), zoom), -1)[
            ..., None, :
        ]
        y, x = place[..., :1], place[..., 1:2]
        moved = corners[0].lerp(corners[1], x).lerp(corners[2].lerp(corners[3], x), y)
        scale, shift = self.condition(4 * place - 2).chunk(2, -1)
        hidden = self.mix(torch.cat(corners, -1)) * (1 + scale) + shift
        corrected = moved * (1 + self.keep) + self.correct(hidden + self.refine(hidden))
        return corrected.permute(0, 4, 3, 1, 2)


def resampled(grid: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """`(B, C, t, h, w)` values at each clip's own rows `(B, h)` and columns `(B, w)`."""
    down, across = _weights(down, grid.shape[3]), _weights(across, grid.shape[4])
    if grid.stride(1) != 1:
        return down[:, None, None] @ grid @ across.mT[:, None, None]
    cells = grid.movedim(1, -1)  # as it lies in memory, which makes far fewer products
    rows = (down[:, None] @ cells.flatten(3)).view(cells.shape)
    return (across[:, None, None] @ rows).movedim(-1, 1)


def _weights(positions: Tensor, count: int) -> Tensor:
    return F.relu(1 - (positions[..., None] - torch.arange(count, device=positions.device)).abs())
