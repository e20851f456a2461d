"""The ResNet VQ-VAE of Compressed Vision (Wiles et al., 2022), which CRAM uses."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from vcodes.compressors.base import Compressor
from vcodes.compressors.blocking import in_cache
from vcodes.compressors.principal import start_at_pca
from vcodes.compressors.product import ProductCodebooks
from vcodes.compressors.search import group_sums
from vcodes.compressors.variety import window
from vcodes.recipe import ClipSettings, Settings

_FIT_SIDE = 8  # in cells
_DEAD = 0.03  # of the use that an entry would have if all were used alike


class VQVAEConfig(Settings):
    halvings: int = Field(default=4, ge=1, le=6)
    time_stride: int = Field(default=1, ge=1, le=8)
    blocks: int = Field(default=2, ge=0, le=16)
    codebooks: int = Field(default=3, ge=1, le=64)
    entries: int = Field(default=256, ge=2, le=65536)
    entry_width: int = Field(default=64, ge=1, le=256)
    commitment: float = Field(default=0.25, ge=0)
    decay: float = Field(default=0.99, ge=0, lt=1)
    error: Literal["squared", "absolute"] = "squared"
    trained_frames: int = Field(default=2, ge=1)


class ProductQuantiser(ProductCodebooks):
    """Its entries are kept at the running means of their vectors."""

    use: Tensor

    def __init__(self, config: VQVAEConfig) -> None:
        super().__init__(config.codebooks, config.entries, config.entry_width)
        self.decay = config.decay
        self.register_buffer("use", torch.zeros(config.codebooks, config.entries))
        self._seen: list[tuple[Tensor, Tensor]] = []

    def fit(self, vectors: Tensor) -> None:
        super().fit(vectors)
        for found, use in zip(self.search(vectors).flatten(0, -2).T, self.use, strict=True):
            use.copy_(torch.bincount(found, minlength=len(use)) / 8)

    def observe(self, latents: Tensor, codes: Tensor) -> None:
        vectors = latents.detach().float().reshape(-1, len(self.entries), self.entries.shape[2])
        self._seen.append((vectors, codes.flatten(0, -2)))

    @torch.no_grad()
    def update(self, shared: bool) -> None:
        """Move entries toward what was observed, and restart the unused ones there."""
        books, size, width = self.entries.shape
        sums, restarts = self.entries.new_zeros(books * size, width + 1), self.entries.clone()
        for vectors, codes in self._seen:
            groups = (codes + size * torch.arange(books, device=codes.device)).flatten()
            sums += group_sums(F.pad(vectors.flatten(0, 1), (0, 1), value=1), groups, len(sums))
            restarts = vectors[torch.randint(len(vectors), (size,))].transpose(0, 1).contiguous()
        self._seen.clear()
        if shared:
            distributed.all_reduce(sums)
            distributed.broadcast(restarts, 0)
        sums = sums.view(books, size, -1) * (1 - self.decay)
        kept = self.use * self.decay
        use = kept + sums[..., -1]
        means = (self.entries * kept[..., None] + sums[..., :-1]) / use[..., None]
        usual = use.mean(1, keepdim=True)
        alive = use > _DEAD * usual
        self.entries.copy_(torch.where(alive[..., None], means, restarts))
        self.use.copy_(torch.where(alive, use, 4 * _DEAD * usual))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen = nn.Conv2d(width, 4 * width, 3, padding=1, padding_mode="reflect", bias=False)
        self.narrow = nn.Conv2d(4 * width, width, 1, bias=False)
        nn.init.zeros_(self.narrow.weight)  # starting as the identity shortens training

    def forward(self, features: Tensor) -> Tensor:
        return features + self.narrow(F.relu(self.widen(F.relu(features)), inplace=True))


class VQVAE(Compressor):
    """Codes each group of `time_stride` frames alone, with the frames stacked as channels."""

    architecture = "vqvae"
    Config = VQVAEConfig
    learning_rate = 4e-4
    config: VQVAEConfig

    def __init__(self, config: VQVAEConfig, clips: ClipSettings) -> None:
        super().__init__(config, clips)
        self.vocabulary = config.entries
        self.stride = 2**config.halvings
        width = config.codebooks * config.entry_width
        widths = [max(width >> level, 2) for level in reversed(range(config.halvings))]
        down: list[nn.Module] = []
        up: list[nn.Module] = []
        for narrow, wide in pairwise([3 * config.time_stride, *widths]):
            down += [
                nn.Conv2d(narrow, wide, 4, 2, 1, padding_mode="reflect", bias=False),
                nn.ReLU(),
            ]
            up = [nn.ConvTranspose2d(wide, narrow, 4, 2, 1), nn.ReLU(), *up]
        self.encoder = nn.Sequential(*down[:-1], *(Residual(width) for _ in range(config.blocks)))
        self.decoder = nn.Sequential(*(Residual(width) for _ in range(config.blocks)), *up[:-1])
        self.quantiser = ProductQuantiser(config)

    def code_shape(self, clips: ClipSettings) -> tuple[int, int, int, int]:
        side = max(math.ceil(clips.size / self.stride), 2)  # reflecting needs two cells
        return math.ceil(clips.frames / self.config.time_stride), side, side, self.config.codebooks

    @torch.no_grad()
    def fit(self, batches: Iterable[Tensor]) -> None:
        device = self.device
        self.cpu()  # where sums are repeatable
        side = _FIT_SIDE * self.stride
        clips = (window(clip, side) for batch in batches for clip in self._as_pixels(batch))
        images = torch.cat([self._some_images(clip[None]) for clip in clips])
        downs = [layer for layer in self.encoder if isinstance(layer, nn.Conv2d)]
        ups = [layer for layer in self.decoder if isinstance(layer, nn.ConvTranspose2d)]
        start_at_pca(downs, ups[::-1], images, self.config.codebooks)
        trunk = self.encoder[: 2 * len(downs) - 1]  # the residual blocks start as the identity
        self.quantiser.fit(torch.cat([trunk(part) for part in images.split(32)]).movedim(1, -1))
        self.to(device)

    def loss(self, pixels: Tensor) -> Tensor:
        images = self._some_images(self._as_pixels(pixels))
        latents = self._latents(images)
        codes = self.quantiser.search(latents)
        self.quantiser.observe(latents, codes)
        entries = self.quantiser.look_up(codes)
        decoded = self.decoder((latents + (entries - latents).detach()).movedim(-1, 1)).float()
        error = F.mse_loss if self.config.error == "squared" else F.l1_loss
        return error(decoded, images) + self.config.commitment * F.mse_loss(
            latents.float(), entries
        )

    def optimiser(self, learning_rate: float | None = None) -> torch.optim.Optimizer:
        rate = learning_rate or self.learning_rate
        # At the decoder's rate, the encoder runs away from the codebooks.
        encoder: dict[str, Any] = {"params": self.encoder.parameters(), "lr": rate / 40}
        return torch.optim.Adam([encoder, {"params": self.decoder.parameters()}], rate)

    def after_step(self, shared: bool = False) -> None:
        self.quantiser.update(shared)

    def _encode(self, pixels: Tensor) -> Tensor:
        groups = self._groups(pixels)
        parts = in_cache(groups.flatten(0, 1), 3 * groups.shape[2] * groups.shape[3])
        codes = torch.cat([self.quantiser.search(self._latents(_images(part))) for part in parts])
        return codes.unflatten(0, groups.shape[:2])

    def _decode(self, codes: Tensor) -> Tensor:
        entries = self.quantiser.look_up(codes.flatten(0, 1)).movedim(-1, 1)
        parts = in_cache(entries, 3 * codes.shape[2] * codes.shape[3] * self.stride**2)
        images = torch.cat([self.decoder(part) for part in parts]).add_(1).mul_(127.5)
        frames = images.unflatten(1, (-1, 3)).flatten(0, 1).movedim(1, -1)
        return self._cropped(frames.unflatten(0, (len(codes), -1)), codes)

    def _embed(self, codes: Tensor) -> Tensor:
        return self.quantiser.look_up(codes).movedim(-1, 1)

    def _groups(self, pixels: Tensor) -> Tensor:
        """`(B, t, H, W, time_stride, 3)`."""
        side = self.stride * (2 if pixels.shape[2] <= self.stride else 1)
        padded = self._padded(pixels, self.config.time_stride, side)
        return padded.unflatten(1, (-1, self.config.time_stride)).movedim(2, 4)

    def _some_images(self, pixels: Tensor) -> Tensor:
        """A clip's frames are much alike, so a few of them teach nearly as much as all."""
        groups = self._groups(pixels)
        chosen = torch.rand(groups.shape[:2]).argsort(1)[:, : self.config.trained_frames]
        return _images(groups[torch.arange(len(groups))[:, None], chosen].flatten(0, 1))

    def _latents(self, images: Tensor) -> Tensor:
        return self.encoder(images).movedim(1, -1)


def _images(groups: Tensor) -> Tensor:
    """Channels-last images from -1 to 1."""
    return (groups.flatten(-2) / 127.5 - 1).movedim(-1, 1)
