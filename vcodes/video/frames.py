"""Reading a video that is kept as one image for each frame."""

import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import IO, cast

import av

from vcodes.errors import VideoError
from vcodes.file_names import natural_order
from vcodes.video.files import is_image, named_failures
from vcodes.video.movie import DECODER_LIMITS, Effort, open_video, undecodable
from vcodes.video.pictures import Picture
from vcodes.video.schedule import Schedule
from vcodes.video.truncation import JPEG, MAX_IMAGE_BYTES, refuse_truncated, truncated

TAR_START = re.compile(rb"\x1f\x8b|.{257}ustar", re.DOTALL)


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
    if image.size > MAX_IMAGE_BYTES:
        raise VideoError("too large", f"it is past the limit of {MAX_IMAGE_BYTES:,} bytes a frame")
    with image.open() as file:
        data = file.read()
    if data.startswith(JPEG):  # Opening it as a container would decode it twice.
        refuse_truncated(BytesIO(data), len(data))
        codec = av.CodecContext.create("mjpeg", "r")
        codec.options, codec.thread_count = dict(DECODER_LIMITS), 1
        with suppress(av.FFmpegError):  # The container, below, can tell what is wrong.
            for frame in codec.decode(av.Packet(data)):
                return frame
    with open_video(BytesIO(data), len(data)) as (container, stream), suppress(av.FFmpegError):
        stream.codec_context.thread_count = 1
        for frame in container.decode(stream):
            return frame
    raise undecodable()


def tar_images(file: IO[bytes], effort: Effort) -> list[Image]:
    """The images of a tar, in natural order. They can be read while `file` is open."""
    if not TAR_START.match(file.read(tarfile.BLOCKSIZE)):
        raise VideoError("unreadable", "it is named as a tar but is not one")
    file.seek(0)
    try:
        tar = tarfile.open(fileobj=file)  # noqa: SIM115 (the caller owns the file)
        members = []
        for member in tar:
            effort.progress()
            if member.isfile() and is_image(member.name):
                members.append(member)
        # Python takes a missing header for the end; a whole tar ends in zeros.
        tar.fileobj.seek(tar.offset)
        whole = tar.fileobj.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    except (tarfile.ReadError, EOFError):
        whole = False
    if not whole:
        raise truncated("the tar breaks off before its end marker")
    members.sort(key=lambda member: natural_order(member.name))
    extract = cast(Callable[[tarfile.TarInfo], IO[bytes]], tar.extractfile)
    return [Image(member.name, member.size, partial(extract, member)) for member in members]
