"""S3D (Xie et al., 2018), with smaller early strides where its input is a grid of codes."""

from math import log2

import torch
from torch import Tensor, nn

from vcodes.continual.classifiers import Classifier
from vcodes.recipe import ClipSettings

# The widths of each block's branches: A, B's middle and end, C's middle and end, D.
_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)
Triple = tuple[int, int, int]


class S3D(Classifier):
    """It halves its input five times. Codes of stride 2ⁿ skip the first n halvings."""

    def __init__(self, example: Tensor, classes: int, clips: ClipSettings) -> None:
        super().__init__()
        _, channels, frames, side, _ = self.prepare(example).shape
        done = round(log2(clips.size / side))
        strides = [1 if halving < done else 2 for halving in range(5)]
        kernel = 7 if example.dtype == torch.uint8 else 3
        layers = [
            _separable(channels, 64, kernel, strides[0], 2 if frames == clips.frames else 1),
            nn.MaxPool3d((1, 3, 3), (1, strides[1], strides[1]), (0, 1, 1)),
            _unit(64, 64),
            _separable(64, 192),
        ]
        pools = (
            nn.MaxPool3d((1, 3, 3), (1, strides[2], strides[2]), (0, 1, 1)),
            nn.MaxPool3d(3, (2, strides[3], strides[3]), 1),
            nn.MaxPool3d((2, strides[4], strides[4]), ceil_mode=True),
        )
        width = 192
        for pool, blocks in zip(pools, _STAGES, strict=True):
            layers.append(pool)
            for widths in blocks:
                layers.append(block := _Inception(width, *widths))
                width = block.width
        self.body = nn.Sequential(*layers)
        self.pooled_width, self.head = width, nn.Linear(width, classes)

    def prepare(self, inputs: Tensor) -> Tensor:
        return inputs.movedim(-1, 1) / 127.5 - 1 if inputs.dtype == torch.uint8 else inputs

    def features(self, prepared: Tensor) -> Tensor:
        return self.body(prepared).mean((2, 3, 4))


class _Inception(nn.Module):
    def __init__(self, inputs: int, a: int, b_in: int, b: int, c_in: int, c: int, d: int) -> None:
        super().__init__()
        self.width = a + b + c + d
        branches = (
            _unit(inputs, a),
            nn.Sequential(_unit(inputs, b_in), _separable(b_in, b)),
            nn.Sequential(_unit(inputs, c_in), _separable(c_in, c)),
            nn.Sequential(nn.MaxPool3d(3, 1, 1), _unit(inputs, d)),
        )
        self.branches = nn.ModuleList(branches)

    def forward(self, grid: Tensor) -> Tensor:
        return torch.cat([branch(grid) for branch in self.branches], 1)


def _unit(
    inputs: int, outputs: int, kernel: Triple = (1, 1, 1), stride: Triple = (1, 1, 1)
) -> nn.Module:
    padding = kernel[0] // 2, kernel[1] // 2, kernel[2] // 2
    convolution = nn.Conv3d(inputs, outputs, kernel, stride, padding, bias=False)
    # The original momentum of 0.001 leaves the statistics stale after a short task.
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs, eps=1e-3), nn.ReLU(inplace=True))


def _separable(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, time_stride: int = 1
) -> nn.Module:
    return nn.Sequential(
        _unit(inputs, outputs, (1, kernel, kernel), (1, stride, stride)),
        _unit(outputs, outputs, (kernel, 1, 1), (time_stride, 1, 1)),
    )
