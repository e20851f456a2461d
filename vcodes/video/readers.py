"""One reader for each kind of source: a file, frames in a folder or a tar, a folder of chunks."""

import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from math import inf
from typing import IO, Protocol

import av

from vcodes.errors import VideoError
from vcodes.video.clips import Source
from vcodes.video.files import (
    Entry,
    chunk_start,
    folder_members,
    is_image,
    locate,
    named_failures,
    natural_order,
)
from vcodes.video.movie import Effort, movie_duration, movie_pictures, open_video
from vcodes.video.pictures import Picture
from vcodes.video.schedule import Schedule
from vcodes.video.truncation import truncated

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_IMAGE_BYTES = 1 << 30
MAX_CHUNK_GAP_SECONDS = 1


class Reader(Protocol):
    def duration(self) -> float: ...

    def pictures(self, schedule: Schedule, effort: Effort) -> Iterator[Picture]:
        """At least the pictures that `schedule` wants, in order, and then the end."""


@contextmanager
def open_reader(source: Source, fps: float) -> Iterator[Reader]:
    with named_failures(source.url):
        entry = locate(source.url)
        rate = source.frame_rate or fps
        if entry.is_folder:
            members = folder_members(entry)
            if members and not is_image(members[0].path):
                yield Chunks(members, fps)
            else:
                yield Frames([Image(file.name, file.size, file.open) for file in members], rate)
        elif entry.size and entry.name.lower().endswith(TAR_SUFFIXES):
            with entry.open() as file, tarfile.open(fileobj=file) as tar:
                yield Frames(_tar_images(tar), rate)
        else:
            yield Movie(entry, fps)


@dataclass
class Movie:
    """A video file, or an image, which lasts for one frame at `fps`."""

    entry: Entry
    fps: float

    def duration(self) -> float:
        return movie_duration(self.entry, self.fps)

    def pictures(self, schedule: Schedule, effort: Effort) -> Iterator[Picture]:
        return movie_pictures(self.entry, schedule, effort)


@dataclass
class Chunks:
    """Videos named by the second at which each starts."""

    chunks: list[Entry]
    fps: float

    def duration(self) -> float:
        last = self.chunks[-1]
        with named_failures(last.name):
            return chunk_start(last) + movie_duration(last, self.fps)

    def pictures(self, schedule: Schedule, effort: Effort) -> Iterator[Picture]:
        starts = [chunk_start(chunk) for chunk in self.chunks]
        _refuse_gap(schedule, 0, starts[0])
        for chunk, start, stop in zip(self.chunks, starts, [*starts[1:], inf], strict=True):
            if not schedule.wants(start, stop):
                continue
            with named_failures(chunk.name):
                for picture in movie_pictures(chunk, schedule, effort, start):
                    if picture.time >= stop:
                        break
                    if picture.frame is not None:
                        yield picture
            if stop == inf:
                yield picture
                return
            _refuse_gap(schedule, picture.time + MAX_CHUNK_GAP_SECONDS, stop)
        yield Picture(starts[-1], None)


def _refuse_gap(schedule: Schedule, start: float, stop: float) -> None:
    if schedule.wants(start, stop):
        raise truncated(f"it lacks the chunk before the one that starts at {stop:g} s")


@dataclass(slots=True)
class Image:
    name: str
    size: int
    open: Callable[[], IO[bytes]]


class Frames:
    """Images shown one after another at `rate` a second."""

    def __init__(self, images: list[Image], rate: float) -> None:
        if not images:
            raise VideoError("empty", "it holds no frames, and no chunks named by start second")
        self._images, self._rate = images, rate

    def duration(self) -> float:
        return len(self._images) / self._rate

    def pictures(self, schedule: Schedule, effort: Effort) -> Iterator[Picture]:
        for number, image in enumerate(self._images):
            if schedule.wants(number / self._rate, (number + 1) / self._rate):
                effort.progress()
                with named_failures(image.name):
                    frame = _decode_image(image)
                yield Picture(number / self._rate, frame)
        yield Picture(self.duration(), None)


def _decode_image(image: Image) -> av.VideoFrame:
    with image.open() as file:
        data = file.read()
    with open_video(BytesIO(data), len(data)) as (container, stream):
        return next(container.decode(stream))


def _tar_images(tar: tarfile.TarFile) -> list[Image]:
    members = [member for member in tar if member.isfile() and is_image(member.name)]
    members.sort(key=lambda member: natural_order(member.name))
    return [Image(member.name, member.size, partial(tar.extractfile, member)) for member in members]
