"""REMIND's codes (Hayes et al., 2020): a frozen backbone's features, product-quantised."""

from collections.abc import Iterable
from typing import NoReturn, Self

import torch
from pydantic import Field
from torch import Tensor

from vcodes.compressors.backbones import Dinov2Shape, ResNetShape, new_backbone
from vcodes.compressors.base import Compressor
from vcodes.compressors.hub import read_pretrained
from vcodes.compressors.product import ProductCodebooks
from vcodes.errors import InputError
from vcodes.recipe import ClipSettings, Settings

_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
_FIT_VECTORS = 256  # for each entry of a codebook


class FeatureConfig(Settings):
    pretrained: str | None = None  # read once, when the compressor is made
    network: ResNetShape | Dinov2Shape = ResNetShape()
    frozen_blocks: int = Field(default=7, ge=1)
    sampled_frames: int = Field(default=2, ge=1)
    codebooks: int = Field(default=32, ge=1, le=4096)
    entries: int = Field(default=256, ge=2, le=65536)


class FeatureCodec(Compressor):
    """It keeps the backbone's later blocks too, from which a classifier starts."""

    architecture = "features"
    Config = FeatureConfig
    decodes = False
    config: FeatureConfig
    is_trained: Tensor

    def __init__(self, config: FeatureConfig, clips: ClipSettings) -> None:
        super().__init__(config, clips)
        self.vocabulary, self.backbone = config.entries, new_backbone(config.network)
        widths, depth = self.backbone.widths, config.frozen_blocks
        if depth > len(widths):
            raise InputError(f"frozen_blocks is {depth}, but the backbone has {len(widths)}")
        if widths[depth - 1] % config.codebooks:
            raise InputError(f"codebooks must divide the width at that block, {widths[depth - 1]}")
        if not self.backbone.side(clips.size, depth):
            raise InputError(f"{clips.size} px is less than one patch of this backbone")
        entry_width = widths[depth - 1] // config.codebooks
        self.quantiser = ProductCodebooks(config.codebooks, config.entries, entry_width)
        self.register_buffer("is_trained", torch.tensor(False))

    @classmethod
    def start(cls, config: FeatureConfig, clips: ClipSettings) -> Self:
        if config.pretrained is None:
            return cls(config, clips)
        shape, weights = read_pretrained(config.pretrained)
        model = cls(config.model_copy(update={"network": shape}), clips)
        try:
            model.backbone.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"{config.pretrained} is not as its config says: {error}") from None
        model.is_trained.fill_(True)
        return model

    def code_shape(self, clips: ClipSettings) -> tuple[int, int, int, int]:
        side = self.backbone.side(clips.size, self.config.frozen_blocks)
        return min(self.config.sampled_frames, clips.frames), side, side, self.config.codebooks

    def sampled(self, pixels: Tensor) -> Tensor:
        """The frames that are coded."""
        return pixels[:, spread_frames(pixels.shape[1], self.config.sampled_frames)]

    def normalised(self, frames: Tensor) -> Tensor:
        """uint8 `(B, t, H, W, 3)` to what the backbone takes, `(B, 3, t, H, W)`."""
        mean, spread = (torch.tensor(values, device=frames.device) for values in (_MEAN, _SPREAD))
        return ((frames / 255 - mean) / spread).movedim(-1, 1)

    def features(self, images: Tensor) -> Tensor:
        """`normalised` frames to `(B, C, t, h, w)`, not yet quantised."""
        grids = self.backbone(images.transpose(1, 2).flatten(0, 1), self.config.frozen_blocks)
        return grids.unflatten(0, (len(images), -1)).transpose(1, 2)

    def quantise(self, features: Tensor) -> Tensor:
        return self.quantiser.search(features.movedim(1, -1))

    @torch.no_grad()
    def fit(self, batches: Iterable[Tensor]) -> None:
        self.fit_codebooks(self._features_of(self._as_pixels(batch)) for batch in batches)

    def fit_codebooks(self, features: Iterable[Tensor]) -> None:
        """It takes only as many batches as it needs."""
        if not self.is_trained:
            raise InputError(
                "this backbone has no weights yet. Name a `pretrained` one in the recipe, or let "
                "`vcodes learn --method remind` train it on the base split."
            )
        vectors, count = [], 0
        for batch in features:
            vectors.append(batch.movedim(1, -1).flatten(0, -2).float().cpu())
            if (count := count + len(vectors[-1])) >= _FIT_VECTORS * self.vocabulary:
                break
        device = self.device
        self.quantiser.cpu().fit(torch.cat(vectors))  # where sums are repeatable
        self.quantiser.to(device)

    def _features_of(self, pixels: Tensor) -> Tensor:
        self.backbone.eval()
        return self.features(self.normalised(self.sampled(pixels)))

    def _encode(self, pixels: Tensor) -> Tensor:
        return self.quantise(self._features_of(pixels))

    def _decode(self, codes: Tensor) -> NoReturn:
        raise InputError(
            "these codes hold a backbone's features, which cannot be turned back into pixels. To "
            "move them to another version, refresh from their videos with --via source."
        )

    def _embed(self, codes: Tensor) -> Tensor:
        return self.quantiser.look_up(codes).movedim(-1, 1)


def spread_frames(frames: int, most: int) -> list[int]:
    """The middle one of each of up to `most` equal stretches."""
    count = min(most, frames)
    return [(2 * n + 1) * frames // (2 * count) for n in range(count)]
