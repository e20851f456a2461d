"""Image networks that can be cut after any block: ResNet and DINOv2.

They are written out here, so that stored weights open without a library whose names may change.
Their settings are named as in a Hugging Face `config.json`.
"""

from copy import deepcopy
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.recipe import Settings

Width = Annotated[int, Field(ge=4, le=4096)]
Depth = Annotated[int, Field(ge=1, le=64)]


class ResNetShape(Settings):
    model_type: Literal["resnet"] = "resnet"
    layer_type: Literal["basic", "bottleneck"] = "basic"
    embedding_size: Width = 64
    hidden_sizes: tuple[Width, Width, Width, Width] = (64, 128, 256, 512)
    depths: tuple[Depth, Depth, Depth, Depth] = (2, 2, 2, 2)
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False


class Dinov2Shape(Settings):
    model_type: Literal["dinov2"]
    hidden_size: Width
    num_hidden_layers: Depth
    num_attention_heads: Depth
    patch_size: int = Field(ge=2, le=64)
    image_size: int = Field(ge=8, le=1024)
    mlp_ratio: int = Field(default=4, ge=1, le=8)
    layer_norm_eps: float = Field(default=1e-6, gt=0)
    hidden_act: Literal["gelu"] = "gelu"


class Backbone(nn.Module):
    stem: nn.Module
    blocks: nn.Sequential
    widths: list[int]  # after each block

    def side(self, size: int, depth: int) -> int:
        """Of the grid after `depth` blocks."""
        raise NotImplementedError

    def forward(self, images: Tensor, depth: int) -> Tensor:
        """Normalised `(N, 3, H, W)` to the grid `(N, C, h, w)` after `depth` blocks."""
        return self.blocks[:depth](self.stem(images))

    def tail(self, depth: int) -> nn.Module:
        """A copy of the blocks after `depth`, from grid to grid."""
        return deepcopy(self.blocks[depth:])


class ResNet(Backbone):
    def __init__(self, shape: ResNetShape) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _convolution(3, shape.embedding_size, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        stages = list(enumerate(zip(shape.hidden_sizes, shape.depths, strict=True)))
        self.widths = [width for _, (width, depth) in stages for _ in range(depth)]
        self._strides = [1 + (n > 0 and not i) for n, (_, depth) in stages for i in range(depth)]
        plan = zip([shape.embedding_size, *self.widths], self.widths, self._strides, strict=False)
        self.blocks = nn.Sequential(*(_Residual(*block, shape.layer_type) for block in plan))

    def side(self, size: int, depth: int) -> int:
        return -(-size // (4 << self._strides[:depth].count(2)))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, kind: str) -> None:
        super().__init__()
        narrow = outputs // 4
        plan = [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        if kind == "bottleneck":
            plan = [(inputs, narrow, 1, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1, 1)]
        self.layer = nn.ModuleList(_convolution(*layer) for layer in plan)
        is_same = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if is_same else _convolution(inputs, outputs, 1, stride)

    def forward(self, grid: Tensor) -> Tensor:
        change = self.layer[0](grid)
        for layer in list(self.layer)[1:]:
            change = layer(change.relu())
        return (self.shortcut(grid) + change).relu_()


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Dinov2(Backbone):
    """The class token has no place in a grid, so it ends where the network is cut."""

    def __init__(self, shape: Dinov2Shape) -> None:
        super().__init__()
        width, self.patch = shape.hidden_size, shape.patch_size
        self._trained_side = shape.image_size // self.patch
        self.widths = [width] * shape.num_hidden_layers
        self.stem = nn.Conv2d(3, width, self.patch, self.patch)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 1 + self._trained_side**2, width) / 50)
        self.blocks = nn.Sequential(*(_Attention(shape) for _ in self.widths))
        self.norm = nn.LayerNorm(width, shape.layer_norm_eps)

    def side(self, size: int, depth: int) -> int:
        return size // self.patch

    def forward(self, images: Tensor, depth: int) -> Tensor:
        grid = self.stem(images)
        places = self.positions[:, 1:].mT.unflatten(2, (self._trained_side, -1))
        patches = (grid + F.interpolate(places, grid.shape[2:], mode="bicubic")).flatten(2).mT
        first = (self.cls_token + self.positions[:, :1]).expand(len(grid), -1, -1)
        tokens = self.blocks[:depth](torch.cat([first, patches], 1))[:, 1:]
        return (self.norm(tokens) if depth == len(self.blocks) else tokens).mT.reshape(grid.shape)

    def tail(self, depth: int) -> nn.Module:
        rest = [*self.blocks.children(), self.norm][depth:] if depth < len(self.blocks) else []
        return _OnTokens(*deepcopy(rest))


class _OnTokens(nn.Sequential):
    def forward(self, grid: Tensor) -> Tensor:
        return super().forward(grid.flatten(2).mT).mT.reshape(grid.shape)


class _Attention(nn.Module):
    def __init__(self, shape: Dinov2Shape) -> None:
        super().__init__()
        width, self.heads = shape.hidden_size, shape.num_attention_heads
        self.norm1, self.norm2 = (nn.LayerNorm(width, shape.layer_norm_eps) for _ in range(2))
        self.query, self.key, self.value, self.dense = (nn.Linear(width, width) for _ in range(4))
        self.fc1 = nn.Linear(width, shape.mlp_ratio * width)
        self.fc2 = nn.Linear(shape.mlp_ratio * width, width)
        self.scale1, self.scale2 = (nn.Parameter(torch.ones(width)) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        query, key, value = (
            layer(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.scale1 * self.dense(attended)
        return tokens + self.scale2 * self.fc2(F.gelu(self.fc1(self.norm2(tokens))))


def new_backbone(shape: ResNetShape | Dinov2Shape) -> Backbone:
    return ResNet(shape) if isinstance(shape, ResNetShape) else Dinov2(shape)
