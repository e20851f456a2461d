"""The interface that every compressor has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from vcodes.compressors.augmenter import Augmenter, Views
from vcodes.errors import InputError
from vcodes.memory import reuse_large_blocks
from vcodes.recipe import ClipSettings, Settings

Transcoder = Callable[[Tensor], Tensor]


class Compressor(nn.Module, ABC):
    """Turns clips into integer codes and back.

    Pixels are uint8 `(B, T, H, W, 3)`, and codes are integers `(B, t, h, w, m)` below
    `vocabulary`. A subclass writes the methods that begin with an underscore; the public ones
    check and convert their arguments.
    """

    architecture: ClassVar[str] = ""
    Config: ClassVar[type[Settings]] = Settings
    decodes: ClassVar[bool] = True  # whether its codes can become pixels again
    vocabulary: int
    learning_rate = 1e-3
    batch_clips = 16

    def __init__(self, config: Any, clips: ClipSettings) -> None:
        super().__init__()
        reuse_large_blocks()
        self.config = config
        self.clips = clips
        self.augmenter: Augmenter | None = None

    @classmethod
    def start(cls, config: Any, clips: ClipSettings) -> Self:
        """A new one from a recipe. Unlike opening a stored one, this may fetch weights."""
        return cls(config, clips)

    @abstractmethod
    def code_shape(self, clips: ClipSettings) -> tuple[int, int, int, int]:
        """`(t, h, w, m)` for clips of these settings."""

    @abstractmethod
    def _encode(self, pixels: Tensor) -> Tensor: ...

    @abstractmethod
    def _decode(self, codes: Tensor) -> Tensor:
        """int64 codes to new pixels from 0 to 255: uint8, or floats to be rounded and clamped."""

    @abstractmethod
    def _embed(self, codes: Tensor) -> Tensor: ...

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Set the first weights from a sample of clips. A pretrained model needs none."""

    def loss(self, pixels: Tensor) -> Tensor:
        """What gradient training minimises on a batch of clips."""
        raise InputError(
            f"the {self.architecture} compressor has no `loss`, so it takes --epochs 0"
        )

    def optimiser(self, learning_rate: float | None = None) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), learning_rate or self.learning_rate)

    def after_step(self, shared: bool = False) -> None:
        """Update what the optimiser does not. If `shared`, all ranks call it together."""

    def description(self) -> dict[str, Any]:
        """What a store keeps to build this architecture again."""
        return {"architecture": self.architecture, **self.config.model_dump(mode="json")}

    def transcoder(self, source: "Compressor") -> Transcoder:
        """A function from the codes of `source` to the codes of this compressor."""
        return lambda codes: self.encode(source.decode(codes))

    @property
    def code_dtype(self) -> np.dtype:
        return np.min_scalar_type(self.vocabulary - 1)

    @property
    def device(self) -> torch.device:
        return next(iter(self.state_dict().values()), torch.empty(0)).device

    @torch.no_grad()
    def encode(self, pixels: Tensor | ArrayLike) -> Tensor:
        """Codes as uint8, or as int32 for a vocabulary past 256."""
        pixels = self._as_pixels(pixels)
        with full_precision(pixels):
            codes = self._encode(pixels)
        return codes.to(torch.uint8 if self.vocabulary <= 256 else torch.int32)

    @torch.no_grad()
    def decode(self, codes: Tensor | ArrayLike) -> Tensor:
        codes = self._as_codes(codes)
        with full_precision(codes):
            pixels = self._decode(codes)
        if pixels.is_floating_point():
            pixels = pixels.round_().clamp_(0, 255)
        return pixels.to(torch.uint8).contiguous()

    def embed(self, codes: Tensor | ArrayLike) -> Tensor:
        """Float features `(B, C, t, h, w)` for a classifier."""
        return self._embed(self._as_codes(codes))

    def augment(self, embedded: Tensor, views: Views | None = None) -> Tensor:
        """Flip and crop the output of `embed`, by default at random."""
        if self.augmenter is None:
            raise InputError("this version has no augmenter; `vcodes train --augmenter` makes one")
        with torch.no_grad():
            return self.augmenter(embedded, views)

    def add_augmenter(self, channels: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.augmenter = Augmenter(channels).to(self.device)

    @staticmethod
    def _padded(pixels: Tensor, frames: int, side: int) -> Tensor:
        """Pixels with their edges repeated up to multiples of `frames` and `side`."""
        for axis, step in enumerate((frames, side, side), start=1):
            if (size := pixels.shape[axis]) % step:
                places = torch.arange(size + -size % step, device=pixels.device)
                pixels = pixels.index_select(axis, places.clamp(max=size - 1))
        return pixels

    def _cropped(self, pixels: Tensor, codes: Tensor) -> Tensor:
        """Takes off what `_padded` added, if these are codes of this compressor's own clips."""
        if codes.shape[1:] != self.code_shape(self.clips):
            return pixels
        return pixels[:, : self.clips.frames, : self.clips.size, : self.clips.size]

    def _as_pixels(self, pixels: Tensor | ArrayLike) -> Tensor:
        pixels = _as_tensor(pixels)
        if pixels.dtype != torch.uint8 or pixels.ndim != 5 or pixels.shape[-1] != 3:
            raise InputError(
                f"pixels must be uint8 of shape (B, T, H, W, 3), not {pixels.dtype} of shape "
                f"{tuple(pixels.shape)}"
            )
        return pixels.to(self.device, non_blocking=True)

    def _as_codes(self, codes: Tensor | ArrayLike) -> Tensor:
        codes = _as_tensor(codes)
        depth = self.code_shape(self.clips)[-1]
        if codes.is_floating_point() or codes.ndim != 5 or codes.shape[-1] != depth:
            raise InputError(
                f"codes must be integers of shape (B, t, h, w, {depth}), not {codes.dtype} of "
                f"shape {tuple(codes.shape)}"
            )
        return codes.to(self.device, non_blocking=True).long().contiguous()


def full_precision(given: Tensor) -> torch.autocast:
    """A trainer's mixed precision must not change what a code means."""
    return torch.autocast(given.device.type, enabled=False)


def _as_tensor(values: Tensor | ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))
