"""The default compressor: PCA over space-time patches, then residual codebooks.

A *tube* is one square patch followed through time. Its frames are projected on principal
components, and each component's course on cosines. The strongest coefficients form bands, and
each byte of a code picks one entry of a residual codebook for one band of one tube.
"""

import math
from collections.abc import Iterable
from functools import partial
from itertools import cycle, islice

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vcodes.compressors.bands import BandQuantiser
from vcodes.compressors.base import Compressor, Transcoder
from vcodes.compressors.cosines import cosines
from vcodes.compressors.variety import altered, window
from vcodes.recipe import ClipSettings, Settings

_GREY = 128
_EMBEDDED = (3, 32)  # cosines over a cell's frames, and principal components
_NEIGHBOUR_COMPONENTS = 12
_FIT_CLIPS = 240
_FIT_SIDE = 14  # in patches
_FIT_PATCHES = 100_000
_VALUES_IN_CACHE = 1 << 19


class TubeConfig(Settings):
    patch: int = Field(default=8, ge=2, le=32)
    tube_frames: int = Field(default=32, ge=1, le=128)
    cell_frames: int = Field(default=8, ge=1, le=128)
    cell_bytes: int = Field(default=6, ge=2, le=256)
    components: int = Field(default=48, ge=1, le=512)
    bands: int = Field(default=64, ge=1, le=1024)
    band_width: int = Field(default=8, ge=1, le=256)
    stages: int = Field(default=6, ge=1, le=16)
    patterns: int = Field(default=256, ge=1, le=256)


class TubeCodec(Compressor):
    architecture = "tubes"
    Config = TubeConfig
    vocabulary = 256
    learning_rate = 0.01
    batch_clips = 8

    config: TubeConfig
    basis: Tensor
    order: Tensor
    spread: Tensor
    cosines: Tensor
    cell_cosines: Tensor

    def __init__(self, config: TubeConfig, clips: ClipSettings) -> None:
        super().__init__(config, clips)
        self.length = math.ceil(clips.frames / math.ceil(clips.frames / config.tube_frames))
        self.cells = max(round(self.length / config.cell_frames), 1)
        values = 3 * config.patch**2
        self.components = min(config.components, values)
        self.width = min(config.band_width, self.length * self.components)
        self.bands = min(config.bands, self.length * self.components // self.width)
        self.quantiser = BandQuantiser(
            self.bands, self.width, config.stages, config.patterns, self.cells * config.cell_bytes
        )
        neighbours = min(_NEIGHBOUR_COMPONENTS, self.components)
        self.smoother = nn.Parameter(torch.zeros(self.components, neighbours, 3, 3))
        self.register_buffer("basis", F.normalize(torch.randn(values, self.components), dim=0))
        self.register_buffer("order", torch.arange(self.bands * self.width))
        self.register_buffer("cosines", cosines(self.length), persistent=False)
        parts = torch.eye(self.length).tensor_split(self.cells)
        orders = min(_EMBEDDED[0], len(parts[-1]))
        per_cell = torch.cat([cosines(len(part))[:orders] @ part for part in parts])
        self.register_buffer("cell_cosines", per_cell @ self.cosines.T, persistent=False)
        self.register_buffer("spread", torch.ones(orders * min(_EMBEDDED[1], self.components)))

    def code_shape(self, clips: ClipSettings) -> tuple[int, int, int, int]:
        side = math.ceil(clips.size / self.config.patch)
        cells = math.ceil(clips.frames / self.length) * self.cells
        return cells, side, side, self.config.cell_bytes

    @torch.no_grad()
    def fit(self, batches: Iterable[Tensor]) -> None:
        device = self.device
        self.cpu()  # where sums are repeatable
        side = _FIT_SIDE * self.config.patch
        clips = [window(clip, side).clone() for batch in batches for clip in self._as_pixels(batch)]
        clips += map(altered, list(islice(cycle(clips), max(_FIT_CLIPS - len(clips), 0))))
        self._fit_basis(clips)
        coefficients = torch.cat([self._analyse(clip[None]).flatten(1, 3) for clip in clips])
        strength = torch.linalg.vector_norm(coefficients, 1, dim=(0, 1))
        self.order.copy_(strength.argsort(descending=True, stable=True)[: len(self.order)])
        bands = self._to_bands(coefficients)
        self.quantiser.fit(bands)
        features = self._cell_features(self._from_bands(bands[::4]))
        self.spread.copy_(features.square().mean((0, 1, 2)).sqrt().clamp(min=16))
        self.smoother.zero_()
        self.to(device)

    def loss(self, pixels: Tensor) -> Tensor:
        pixels = self._as_pixels(pixels)
        with torch.autocast(self.device.type, enabled=False):
            wanted = self._analyse(pixels)
            with torch.no_grad():
                codes = self._quantise(wanted)
            # The transform is orthonormal, so the error needs no pixels.
            errors = (self._smoothed(codes).flatten(1) - wanted.flatten(1)).square().sum(1)
            return (errors / pixels[0].numel() + 16).log().mean()  # like a mean of PSNRs

    def transcoder(self, source: Compressor) -> Transcoder:
        """Between tubes of one size, no pixels are needed."""
        if not isinstance(source, TubeCodec):
            return super().transcoder(source)
        if (source.length, source.config.patch) != (self.length, self.config.patch):
            return super().transcoder(source)
        theirs, ours = dict(source.named_buffers()), dict(self.named_buffers())
        related = source.config == self.config and all(theirs[n].equal(ours[n]) for n in ours)
        return partial(self._carry_over if related else self._change_basis, source)

    @torch.no_grad()
    def _carry_over(self, source: "TubeCodec", codes: Tensor) -> Tensor:
        carried = self.quantiser.requantise(source._as_codes(codes).flatten(1), source.quantiser)
        return carried.to(torch.uint8).view(codes.shape)

    @torch.no_grad()
    def _change_basis(self, source: "TubeCodec", codes: Tensor) -> Tensor:
        coefficients = source._smoothed(source._as_codes(codes)) @ (source.basis.T @ self.basis)
        return self._quantise(coefficients.flatten(-2)).to(torch.uint8)

    def _encode(self, pixels: Tensor) -> Tensor:
        return self._quantise(self._analyse(pixels))

    def _decode(self, codes: Tensor) -> Tensor:
        courses = self.cosines.T @ self._smoothed(codes)
        values = F.linear(courses, self.basis, self.basis.new_full((len(self.basis),), _GREY))
        tubes = values.unflatten(-1, (self.config.patch, -1))
        frames = tubes.permute(0, 1, 4, 2, 5, 3, 6).flatten(5).flatten(3, 4).flatten(1, 2)
        return self._cropped(frames.unflatten(-1, (-1, 3)), codes)

    @torch.no_grad()
    def _embed(self, codes: Tensor) -> Tensor:
        features = self._cell_features(self._coefficients(codes)).div_(self.spread)
        tubes = features.unflatten(1, (-1, *codes.shape[2:4]))
        return tubes.permute(0, 5, 1, 4, 2, 3).flatten(2, 3)

    def _patches(self, pixels: Tensor) -> Tensor:
        """A view `(B, tubes in time, h, w, frames, patch, patch × 3)`, after padding."""
        patch = self.config.patch
        split = self._padded(pixels, self.length, patch).flatten(3)
        split = split.unflatten(3, (-1, patch * 3)).unflatten(2, (-1, patch))
        return split.unflatten(1, (-1, self.length)).permute(0, 1, 3, 5, 2, 4, 6)

    def _analyse(self, pixels: Tensor) -> Tensor:
        """Coefficients `(B, tubes in time, h, w, frames × components)`."""
        patches = self._patches(pixels)
        rows = max(_VALUES_IN_CACHE // patches[:, :, 0].numel(), 1)
        offset = -_GREY * self.basis.sum(0)
        coefficients = [
            self.cosines @ F.linear(strip.contiguous().flatten(-2).float(), self.basis.T, offset)
            for strip in (patches.split(rows, 2) if pixels.is_cpu else [patches])
        ]
        return torch.cat(coefficients, 2).flatten(-2)

    def _quantise(self, coefficients: Tensor) -> Tensor:
        codes = self.quantiser.quantise(self._to_bands(coefficients.flatten(1, 3)))
        return codes.view(len(codes), -1, *coefficients.shape[2:4], self.config.cell_bytes)

    def _to_bands(self, coefficients: Tensor) -> Tensor:
        chosen = coefficients.gather(-1, self.order.expand(*coefficients.shape[:-1], -1))
        return chosen.unflatten(-1, (self.bands, self.width))

    def _from_bands(self, bands: Tensor) -> Tensor:
        empty = bands.new_zeros(*bands.shape[:2], self.length * self.components)
        places = self.order.expand(*bands.shape[:2], -1)
        return empty.scatter_(-1, places, bands.flatten(2)).unflatten(-1, (self.length, -1))

    def _coefficients(self, codes: Tensor) -> Tensor:
        """`(B, tubes, frames, components)`."""
        return self._from_bands(self.quantiser.dequantise(codes.flatten(1)))

    def _smoothed(self, codes: Tensor) -> Tensor:
        """`(B, tubes in time, h, w, frames, components)`, with the coefficients that got no
        bytes guessed from the neighbouring tubes. It softens the borders between patches."""
        coded = self._coefficients(codes).view(-1, *codes.shape[2:4], self.length, self.components)
        strongest, (rows, columns) = coded[..., : self.smoother.shape[1]], codes.shape[2:4]
        edged = torch.cat([strongest[:, :1], strongest, strongest[:, -1:]], 1)
        edged = torch.cat([edged[:, :, :1], edged, edged[:, :, -1:]], 2)
        around = [edged[:, y : y + rows, x : x + columns] for y in range(3) for x in range(3)]
        guess = F.linear(torch.cat(around, -1), self.smoother.movedim(1, -1).flatten(1) / 8)
        is_empty = coded.detach().sign().abs_().neg_().add_(1)  # quicker than a boolean mask
        smoothed = coded.addcmul(guess, is_empty)
        return smoothed.unflatten(0, (len(codes), -1))

    def _cell_features(self, coefficients: Tensor) -> Tensor:
        """`(B, tubes, cells of a tube, C)`."""
        features = self.cell_cosines @ coefficients[..., : _EMBEDDED[1]]
        return features.reshape(*coefficients.shape[:2], self.cells, -1)

    def _fit_basis(self, clips: list[Tensor]) -> None:
        values = len(self.basis)
        stride = sum(clip.numel() for clip in clips) // values // _FIT_PATCHES | 1
        moments = torch.eye(values, dtype=torch.float64)
        for clip in clips:
            patches = self._patches(clip[None]).reshape(-1, values)[::stride].float() - _GREY
            moments += patches.T @ patches
        self.basis.copy_(torch.linalg.eigh(moments)[1].flip(1)[:, : self.components])
