"""One reader for each kind of source: a file, frames in a folder or a tar, a folder of chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import Protocol

from vcodes.video.clips import Source
from vcodes.video.files import (
    Entry,
    chunk_start,
    folder_members,
    is_image,
    locate,
    named_failures,
)
from vcodes.video.frames import Frames, Image, tar_images
from vcodes.video.movie import Effort, movie_duration, movie_pictures
from vcodes.video.pictures import Picture
from vcodes.video.schedule import Schedule
from vcodes.video.truncation import truncated

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_CHUNK_GAP_SECONDS = 1


class Reader(Protocol):
    def duration(self) -> float: ...

    def pictures(self, schedule: Schedule, effort: Effort) -> Iterator[Picture]:
        """At least the pictures that `schedule` wants, in order, and then the end."""


@contextmanager
def open_reader(source: Source, fps: float, effort: Effort) -> Iterator[Reader]:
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
            with entry.open() as file:
                yield Frames(tar_images(file, effort), rate)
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
