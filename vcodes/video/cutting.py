"""Cutting a source's pictures into clips."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from vcodes.errors import InputError, VideoError
from vcodes.video.clips import Clip, Source, Span
from vcodes.video.movie import Effort
from vcodes.video.pictures import Picture, Scaler
from vcodes.video.readers import open_reader
from vcodes.video.schedule import Samples, Schedule

if TYPE_CHECKING:  # Workers import this module, and start faster without pydantic.
    import torch

    from vcodes.recipe import ClipSettings, Location

MAX_STILL_SECONDS = 3600
MAX_THREADS = 16  # FFmpeg's decoders gain nothing from more.


def cut(source: Source, settings: ClipSettings) -> Iterator[Clip[np.ndarray]]:
    """The clips of every span, as each is completed. Raises VideoError if the source is bad."""
    effort = Effort(large_frame_threads=decoding_threads(os.cpu_count() or 1))
    for clip in loose_clips(source, settings.size, settings.frames, settings.fps, effort):
        yield clip.with_pixels(np.stack(clip.pixels))


def read_clips(
    path: Location,
    *,
    size: int = 224,
    frames: int = 32,
    fps: float = 25,
    start: float = 0.0,
    stop: float | None = None,
) -> Iterator[Clip[torch.Tensor]]:
    """Consecutive clips of a video, an image, or a folder or tar of frames.

    Each has `.pixels`, a uint8 tensor (frames, size, size, 3); `.start`, in seconds; and
    `.frames`, its length before padding. `start` and `stop` are seconds from the first picture.
    """
    import torch

    from vcodes.recipe import ClipSettings, validated

    settings = validated(ClipSettings, {"size": size, "frames": frames, "fps": fps}, "read_clips")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is {path!r}; give a file name or a URL")
    if not isinstance(start, Real) or not isinstance(stop, Real | None):
        raise InputError(f"start is {start!r} and stop is {stop!r}; give seconds as numbers")
    source = Source(os.fspath(path), (Span(float(start), None if stop is None else float(stop)),))
    return (clip.with_pixels(torch.from_numpy(clip.pixels)) for clip in cut(source, settings))


def probe(source: Source, fps: float = 25) -> float:
    """A source's length in seconds, from its header. `fps` times images with no `frame_rate`."""
    with open_reader(source, fps, Effort()) as reader:
        return reader.duration()


def decoding_threads(cores: int) -> int:
    """Frame threads wait on each other, so it takes several to keep each core busy."""
    return min(2 * cores + 2, MAX_THREADS) if cores > 1 else 1


def loose_clips(
    source: Source, size: int, frames: int, fps: float, effort: Effort
) -> Iterator[Clip[list[np.ndarray]]]:
    """Clips as lists of frames, which overlapping spans share and the caller copies just once."""
    schedule = Schedule(source.spans, fps)
    scale = Scaler(size, source.crop)
    unfinished: dict[int, _Span] = {}
    shown = Picture(0.0, None)
    with open_reader(source, fps, effort) as reader:
        for picture in reader.pictures(schedule, effort):
            taken = list(schedule.taken(shown.time, picture.time))
            if taken and shown.frame is not None:
                pixels = scale(shown.frame, shown.pixel_aspect)
                for samples, count in taken:
                    if count > MAX_STILL_SECONDS * max(fps, 1):
                        raise VideoError(
                            "damaged",
                            f"its timestamps hold the picture at {shown.time:.2f} s for over an "
                            "hour; re-encode it with ffmpeg",
                        )
                    if samples.span not in unfinished:
                        unfinished[samples.span] = _Span(samples, frames)
                    yield from unfinished[samples.span].add(pixels, count)
            shown = picture
    yield from (span.finish_clip() for span in unfinished.values() if span.pixels)


@dataclass
class _Span:
    """One span's clip in the making."""

    samples: Samples
    length: int
    place: int = 0
    pixels: list[np.ndarray] = field(default_factory=list)

    def add(self, frame: np.ndarray, count: int) -> Iterator[Clip[list[np.ndarray]]]:
        for _ in range(count):
            self.pixels.append(frame)
            if len(self.pixels) == min(self.length, self.samples.total - self.place * self.length):
                yield self.finish_clip()

    def finish_clip(self) -> Clip[list[np.ndarray]]:
        real = len(self.pixels)
        padded = self.pixels + self.pixels[-1:] * (self.length - real)
        start = self.samples.time(self.place * self.length)
        clip = Clip(padded, start, real, self.samples.span, self.place)
        self.place, self.pixels = self.place + 1, []
        return clip
