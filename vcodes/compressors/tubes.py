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
from vcodes.compressors.base import Compressor, Transcoder, full_precision
from vcodes.compressors.blocking import empty, in_cache, paired
from vcodes.compressors.cosines import cosines
from vcodes.compressors.tube_layout import TubeLayout
from vcodes.compressors.variety import altered, window
from vcodes.recipe import ClipSettings, Settings

_GREY = 128
_EMBEDDED = (3, 32)  # cosines over a cell's frames, and principal components
_NEIGHBOUR_COMPONENTS = 12
_FIT_CLIPS = 240
_FIT_SIDE = 14  # in patches
_FIT_PATCHES = 100_000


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
        # Each step analyses the clips again, which is quicker than finding memory for all.
        strength = torch.zeros(self.length, self.components)
        for clip in clips:
            strength += self._analyse(clip[None]).abs_().flatten(2, 3).sum((0, 2))
        self.order.copy_(
            strength.flatten().argsort(descending=True, stable=True)[: len(self.order)]
        )
        self.quantiser.fit(
            torch.cat([self._layout.bands(self._analyse(c[None]), 1) for c in clips])
        )
        coded = torch.zeros_like(strength).put_(self.order, torch.ones(len(self.order)))
        power = torch.zeros_like(self.spread)
        for clip in clips[::4]:
            cells = self._cell_features(self._analyse(clip[None]) * coded[:, None, None])
            power += cells.square().mean((0, 1, 2, 3)).flatten()
        self.spread.copy_((power / len(clips[::4])).sqrt().clamp(min=16))
        self.smoother.zero_()
        self.to(device)

    def loss(self, pixels: Tensor) -> Tensor:
        pixels = self._as_pixels(pixels)
        with full_precision(pixels):
            errors = torch.cat([self._errors(part) for part in _few_clips(pixels)])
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
        return self._quantise(coefficients, len(codes)).to(torch.uint8)

    def _encode(self, pixels: Tensor) -> Tensor:
        parts = _few_clips(pixels)
        return torch.cat([self._quantise(self._analyse(part), len(part)) for part in parts])

    def _errors(self, pixels: Tensor) -> Tensor:
        """Each clip's squared error. The transform is orthonormal, so that needs no pixels."""
        wanted = self._analyse(pixels)
        with torch.no_grad():
            codes = self._quantise(wanted, len(pixels))
        errors = F.mse_loss(self._smoothed(codes), wanted, reduction="none")
        return errors.reshape(len(pixels), -1).sum(1)

    def _decode(self, codes: Tensor) -> Tensor:
        patch, (cells, rows, columns) = self.config.patch, codes.shape[1:4]
        shape = (cells // self.cells * self.length, rows * patch, columns * patch, 3)
        pixels = empty((len(codes), *shape), "uint8", codes.device)
        for part, clips in paired(codes, pixels, math.prod(shape) // 4):
            strips = _over_time(self.cosines.T, self._smoothed(part)).flatten(0, 2)
            places = clips.view(-1, patch, columns, 3 * patch).transpose(1, 2)
            for courses, into in paired(strips, places, columns * len(self.basis)):
                into.copy_(self._patches_of(courses).short().reshape(into.shape))
        return self._cropped(pixels, codes)

    @torch.no_grad()
    def _embed(self, codes: Tensor) -> Tensor:
        features = empty((*codes.shape[:4], len(self.spread)), "float32", codes.device)
        for part, into in paired(codes, features, math.prod(features.shape[1:])):
            coded = self.quantiser.dequantise(part.flatten(1))
            cells = self._cell_features(self._layout.alone(self._tubes(part), _EMBEDDED[1], *coded))
            torch.div(cells, self.spread.view(cells.shape[-2:]), out=into.view(cells.shape))
        return features.movedim(-1, 1)

    @property
    def _layout(self) -> TubeLayout:
        return TubeLayout(self.order.view(self.bands, -1), self.length, self.components)

    def _tubes(self, codes: Tensor) -> tuple[int, int, int]:
        return len(codes) * codes.shape[1] // self.cells, codes.shape[2], codes.shape[3]

    def _analyse(self, pixels: Tensor) -> Tensor:
        """Coefficients, as `TubeLayout` has them."""
        patch = self.config.patch
        frames = self._padded(pixels, self.length, patch).flatten(0, 1).movedim(-1, 1)
        kernel = self.basis.T.reshape(-1, patch, patch, 3).movedim(-1, 1)
        courses = [
            F.conv2d(some.float(), kernel, -_GREY * self.basis.sum(0), patch).movedim(1, -1)
            for some in in_cache(frames, math.prod(frames.shape[1:]))
        ]
        return _over_time(self.cosines, torch.cat(courses).unflatten(0, (-1, self.length)))

    def _patches_of(self, courses: Tensor) -> Tensor:
        """`(n, w, components)` to pixels `(n, w, values)`, raised by a half for rounding down."""
        grey = self.basis.new_full((len(self.basis),), _GREY + 0.5)
        if not courses.is_cpu:  # where convolutions would round to ten bits
            return F.linear(courses, self.basis, grey).clamp_(0, 255)
        values = F.conv2d(courses[:, None].movedim(-1, 1), self.basis[..., None, None], grey)
        return values.clamp_(0, 255).movedim(1, -1)[:, 0]

    def _quantise(self, coefficients: Tensor, clips: int) -> Tensor:
        codes = self.quantiser.quantise(self._layout.bands(coefficients, clips))
        return codes.view(clips, -1, *coefficients.shape[2:4], self.config.cell_bytes)

    def _smoothed(self, codes: Tensor) -> Tensor:
        """Coefficients, with those that got no bytes guessed from the neighbouring tubes. It
        softens the borders between patches."""
        coded = self.quantiser.dequantise(codes.flatten(1))
        strongest = self._layout.alone(self._tubes(codes), _NEIGHBOUR_COMPONENTS, *coded)
        edged = F.pad(strongest.flatten(0, 1).movedim(-1, 1), (1, 1, 1, 1), "replicate")
        guess = F.conv2d(edged, self.smoother / 8).movedim(1, -1)
        return self._layout.written(guess.unflatten(0, (-1, self.length)), *coded)

    def _cell_features(self, coefficients: Tensor) -> Tensor:
        """`(B × tubes in time, cells of a tube, h, w, cosines, components)`."""
        features = _over_time(self.cell_cosines, coefficients[..., : _EMBEDDED[1]])
        return features.unflatten(1, (self.cells, -1)).movedim(2, -2)

    def _fit_basis(self, clips: list[Tensor]) -> None:
        values, patch = len(self.basis), self.config.patch
        stride = sum(clip.numel() for clip in clips) // values // _FIT_PATCHES | 1
        moments = torch.eye(values, dtype=torch.float64)
        for clip in clips:
            rows = self._padded(clip[None], 1, patch).flatten(0, 2).flatten(1)
            patches = rows.unfold(0, patch, patch).unflatten(1, (-1, 3 * patch)).transpose(2, 3)
            patches = patches.reshape(-1, values)[::stride].float() - _GREY
            moments += patches.T @ patches
        self.basis.copy_(torch.linalg.eigh(moments)[1].flip(1)[:, : self.components])


def _over_time(matrix: Tensor, tubes: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(tubes), -1, -1), tubes.flatten(2)).unflatten(
        2, tubes.shape[2:]
    )


def _few_clips(pixels: Tensor) -> tuple[Tensor, ...]:
    return in_cache(pixels, math.prod(pixels.shape[1:]) // 4)
