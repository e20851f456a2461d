"""REMIND's classifier: a frozen trunk G, and the backbone's last blocks F, which go on learning."""

from hashlib import sha256
from typing import Self

import torch
from torch import Tensor, nn

from vcodes.compressors.features import FeatureCodec
from vcodes.continual.classifiers import Classifier
from vcodes.continual.memo import Memo


class Trunk:
    """No module, so that copies of a classifier share it, and checkpoints leave it out."""

    def __init__(self, codec: FeatureCodec, memo: Memo) -> None:
        self.codec, self._memo = codec, memo
        self.is_pretrained = bool(codec.is_trained)
        self._name = str(codec.description()).encode()

    def __deepcopy__(self, _: object) -> Self:
        return self

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        frames = self.codec.sampled(pixels)
        self.codec.to(frames.device).eval()
        if not (self.is_pretrained and frames.is_cpu):
            return self._features(frames)
        return torch.cat([self._remembered(clip) for clip in frames.split(1)]).movedim(-1, 1)

    def _remembered(self, clip: Tensor) -> Tensor:
        key = sha256(self._name + clip.numpy().tobytes()).digest()
        if (cells := self._memo.get(key)) is None:
            self._memo.keep(key, cells := self._features(clip).movedim(1, -1))
        return cells

    def _features(self, frames: Tensor) -> Tensor:
        return self.codec.features(self.codec.normalised(frames))


class BackboneClassifier(Classifier):
    """A trunk that is not pretrained learns until `freeze_trunk`."""

    def __init__(self, trunk: Trunk, classes: int, hidden: int) -> None:
        super().__init__()
        codec = trunk.codec
        self.trunk, self.tail = trunk, codec.backbone.tail(codec.config.frozen_blocks)
        self.own_backbone = None if trunk.is_pretrained else codec.backbone
        self.is_pretrained = trunk.is_pretrained
        self.pooled_width = width = codec.backbone.widths[-1]
        self.neck = nn.Sequential(*([nn.Linear(width, hidden), nn.ReLU()] if hidden else []))
        self.head = nn.Linear(hidden or width, classes)
        self.freeze_trunk(False)

    def freeze_trunk(self, frozen: bool) -> None:
        self.summarises = frozen or self.trunk.is_pretrained
        self.trunk.codec.requires_grad_(not self.summarises)

    def prepare(self, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.uint8:
            return inputs
        codec = self.trunk.codec
        return self.trunk(inputs) if self.summarises else codec.normalised(codec.sampled(inputs))

    def pooled(self, prepared: Tensor) -> Tensor:
        grids = prepared if self.summarises else self.trunk.codec.features(prepared)
        cells = self.tail(grids.transpose(1, 2).flatten(0, 1)).movedim(1, -1)
        return cells.reshape(len(grids), -1, cells.shape[-1]).mean(1)

    def features(self, prepared: Tensor) -> Tensor:
        return self.neck(self.pooled(prepared))

    def outside_weights(self) -> list[nn.Module]:
        codec = self.trunk.codec
        frozen = [codec.backbone.stem, codec.backbone.blocks[: codec.config.frozen_blocks]]
        return frozen if self.trunk.is_pretrained else []
