"""What every classifier offers, and the small one for CPUs."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.compressors.cosines import cosines

_GROUPS = 24
_CELL = 8  # pixels a side, and frames
_PATTERNS = (3, 32)  # cosines over a cell's frames, and over its pixels and colours
_FLOOR = 0.01


class Classifier(nn.Module, ABC):
    """Its inputs are uint8 pixels `(B, T, H, W, 3)`, or a compressor's `embed`."""

    summarises = False  # `prepare` shrinks its input so much that the result is worth keeping
    is_pretrained = False
    head: nn.Linear
    pooled_width: int

    @abstractmethod
    def prepare(self, inputs: Tensor) -> Tensor:
        """The part that does not learn. Its grid `(B, C, t, h, w)` is what gets augmented."""

    @abstractmethod
    def features(self, prepared: Tensor) -> Tensor:
        """`(B, D)`, what the head takes."""

    def pooled(self, prepared: Tensor) -> Tensor:
        """`(B, pooled_width)`, before any layer that only serves the head."""
        return self.features(prepared)

    def freeze_trunk(self, frozen: bool) -> None:
        """Say whether what `prepare` does is to stay as it is from here on."""

    def outside_weights(self) -> list[nn.Module]:
        """What it needs beside its `state_dict`."""
        return []

    def forward(self, prepared: Tensor) -> Tensor:
        return self.head(F.dropout(self.features(prepared), 0.2, self.training))


class SmallClassifier(Classifier):
    """Four convolutions over maps of how much each cell changes and, with `appearance`, holds.

    Pixels first become cells of cosine coefficients, as many as the default compressor embeds.
    """

    summarises = True
    patterns: Tensor

    def __init__(self, example: Tensor, classes: int, appearance: bool, width: int = 16) -> None:
        super().__init__()
        self.appearance = appearance
        self.register_buffer("patterns", _patch_patterns(), persistent=False)
        channels = self.prepare(example.cpu()).shape[1]
        self.body = nn.Sequential(
            nn.BatchNorm2d(channels),
            *_unit(channels, width, kernel=1, stride=1),
            *_unit(width, 2 * width, kernel=3, stride=2),
            *_unit(2 * width, 4 * width, kernel=3, stride=2),
            *_unit(4 * width, 4 * width, kernel=3, stride=1),
        )
        self.pooled_width, self.head = 4 * width, nn.Linear(4 * width, classes)

    def prepare(self, inputs: Tensor) -> Tensor:
        if inputs.dtype == torch.uint8:
            inputs = torch.stack([self._cells(clip) for clip in inputs])
        mean = inputs.mean(2, keepdim=True)
        energies = [(inputs - mean).square_().mean(2, keepdim=True)]
        energies += [mean.square()] if self.appearance else []
        groups = [
            part for each in energies for part in each.tensor_split(min(_GROUPS, len(each[0])), 1)
        ]
        return torch.stack([part.mean(1) for part in groups], 1).add_(_FLOOR).log_()

    def features(self, prepared: Tensor) -> Tensor:
        return self.body(prepared[:, :, 0].contiguous(memory_format=torch.channels_last)).mean(
            (2, 3)
        )

    def _cells(self, clip: Tensor) -> Tensor:
        """`(C, t, h, w)`. Frames and pixels that fill no whole cell are left out."""
        length = min(_CELL, len(clip))
        frames, side = len(clip) // length * length, clip.shape[1] // _CELL
        clip = clip[:frames, : side * _CELL, : side * _CELL].reshape(frames // length, length, -1)
        courses = cosines(length)[: _PATTERNS[0]].to(clip.device) @ (clip.float() - 128)
        patches = courses.view(*courses.shape[:2], side, _CELL, side, -1).transpose(3, 4)
        return (patches.flatten(4) @ self.patterns).permute(1, 4, 0, 2, 3).flatten(0, 1)


def _unit(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]


def _patch_patterns() -> Tensor:
    """`(pixels × colours, patterns)`: the coarsest cosines, scaled to about unit spread."""
    space, colour = cosines(_CELL), cosines(3)
    steps = torch.arange(float(_CELL))
    # Natural pictures have less in finer patterns, and less in colour than in brightness.
    fineness = 1 + steps[:, None].hypot(steps)
    fineness = (fineness[:, :, None] * torch.tensor([1, 2.5, 3.5])).flatten()
    chosen = fineness.argsort(stable=True)[: _PATTERNS[1]]
    patterns = torch.kron(torch.kron(space, space), colour)[chosen]
    return (patterns * fineness[chosen, None] / 200).T.contiguous()
