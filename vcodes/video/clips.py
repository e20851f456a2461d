"""What is asked of a video, and what comes back."""

from dataclasses import dataclass
from math import inf
from typing import Generic, TypeVar

from vcodes.errors import InputError

Pixels = TypeVar("Pixels")
Other = TypeVar("Other")
LATEST_SECOND = 1e12


@dataclass(frozen=True, slots=True)
class Span:
    """Seconds from the first picture that a player shows. No `stop` means to the end."""

    start: float = 0.0
    stop: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < LATEST_SECOND:
            raise InputError(f"start is {self.start}; give seconds from 0 to {LATEST_SECOND:g}")
        if self.stop is not None and not self.stop >= self.start:
            raise InputError(f"stop is {self.stop}; give a time after start, which is {self.start}")


@dataclass(frozen=True, slots=True)
class Crop:
    """A square of the frame: its `side` as a share of the short side, and its place from 0 to 1."""

    side: float = 1.0
    across: float = 0.5
    down: float = 0.5
    mirror: bool = False


@dataclass(frozen=True, slots=True)
class Source:
    """A video, an image, a folder or tar of frames, or a folder of chunks named by start second.

    `url` is a local path or an fsspec URL. `spans` may overlap, repeat and come in any order.
    `frame_rate` is the rate of a folder or tar of frames; None means the clips' own rate.
    """

    url: str
    spans: tuple[Span, ...] = (Span(),)
    frame_rate: float | None = None
    crop: Crop = Crop()

    def __post_init__(self) -> None:
        if self.frame_rate is not None and not 0 < self.frame_rate < inf:
            raise InputError(f"frame_rate is {self.frame_rate}; give frames a second, above 0")


@dataclass(frozen=True, slots=True, eq=False)
class Clip(Generic[Pixels]):
    """Consecutive frames of one span.

    `pixels` is uint8 RGB of shape (T, H, W, 3). Its first `frames` frames are real, and the rest
    repeat the last real one. `start` is in seconds. `span` is an index into the source's spans,
    and `place` counts that span's clips from 0.
    """

    pixels: Pixels
    start: float
    frames: int
    span: int
    place: int

    def with_pixels(self, pixels: Other) -> "Clip[Other]":
        return Clip(pixels, self.start, self.frames, self.span, self.place)
