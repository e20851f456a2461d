"""Decoding a video file into timed pictures."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from math import inf
from typing import IO, NamedTuple

import av
from av.container import InputContainer

from vcodes.errors import VideoError
from vcodes.video.files import Entry
from vcodes.video.packets import MAX_REORDER, Packets, ShortcutError
from vcodes.video.pictures import MAX_PIXELS, Picture, refuse_too_large
from vcodes.video.schedule import Schedule
from vcodes.video.truncation import refuse_truncated, truncated

STILL_BRANDS = {"avif", "heic", "heix", "mif1"}
LARGE_FRAME_PIXELS = 1280 * 720
# FFmpeg counts the padding of its rows too, so its limit lies above the one that is reported.
DECODER_LIMITS = {"max_pixels": str(MAX_PIXELS * 9 // 8)}
# No protocol has this name, so a playlist posing as a video can open no file and no address.
NO_NESTED_OPENS = {"protocol_whitelist": "none"}


class Effort(NamedTuple):
    """Decoding threads for small and for large frames, and what to call as work advances."""

    threads: int = 1
    large_frame_threads: int = 1
    progress: Callable[[], None] = lambda: None


@contextmanager
def open_video(file: IO[bytes], size: int) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """A container, and the video stream that a player would choose from it."""
    refuse_truncated(file, size)
    with av.open(file, "r", options=NO_NESTED_OPENS) as container:
        cover_art = av.stream.Disposition.attached_pic
        videos = [video for video in container.streams.video if not video.disposition & cover_art]
        if not videos or container.format.name == "tty":  # FFmpeg would film a text file.
            raise VideoError("no video stream", "it holds only sound or other data")
        if len(videos) > 1 and is_still(container):
            raise VideoError("unreadable", "it is an image in tiles or layers; convert it to PNG")
        best = container.streams.best("video")
        stream = next((video for video in videos if video is best), videos[0])
        if stream.codec_context is None:
            raise VideoError("unreadable", "FFmpeg has no decoder for its codec")
        refuse_too_large(stream.codec_context.width, stream.codec_context.height)
        index = stream.index_entries
        if len(index) and index[len(index) - 1].pos >= size:
            raise truncated("its index lists frames past its end")
        for other in container.streams:
            if other is not stream:
                other.discard = av.stream.Discard.all
        stream.codec_context.options = dict(DECODER_LIMITS)
        yield container, stream


def undecodable() -> VideoError:
    return VideoError(
        "unreadable",
        f"no frame decodes: it is corrupt, or far past the limit of {MAX_PIXELS:,} pixels a frame",
    )


def is_still(container: InputContainer) -> bool:
    name, brand = container.format.name, container.metadata.get("major_brand")
    return name == "image2" or name.endswith("_pipe") or brand in STILL_BRANDS


def movie_duration(entry: Entry, fps: float) -> float:
    with entry.open() as file, open_video(file, entry.size) as (container, stream):
        if is_still(container):
            return 1 / fps
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        if container.duration:
            # Matroska gives the time of its end, wherever its clock starts.
            late = container.start_time if container.format.name.startswith("matroska") else 0
            return (container.duration - (late or 0)) / av.time_base
        count = sum(1 for packet in container.demux(stream) if packet.size)
        return count / float(stream.guessed_rate or fps)


def movie_pictures(
    entry: Entry, schedule: Schedule, effort: Effort, offset: float = 0.0
) -> Iterator[Picture]:
    """At least the pictures that `schedule` wants, in order, the first at time `offset`."""
    shown = -inf
    for shortcuts in True, False:
        try:
            with entry.open() as file, open_video(file, entry.size) as (container, stream):
                packets = Packets(container, stream, schedule, offset, effort.progress)
                decoder = _Decoder(stream, packets, effort, shortcuts)
                for picture in decoder.pictures():
                    if picture.frame is None:
                        end = offset + 1 / schedule.fps if is_still(container) else picture.time
                        yield Picture(end, None)
                    elif picture.time > shown:
                        shown = picture.time
                        yield picture
            return
        except ShortcutError:
            continue


class _Decoder:
    """One pass over a stream. With `shortcuts`, any trouble asks for a plain pass instead."""

    def __init__(
        self, stream: av.VideoStream, packets: Packets, effort: Effort, shortcuts: bool
    ) -> None:
        self._packets, self._shortcuts = packets, shortcuts
        self._codec = codec = stream.codec_context
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._tick = float(stream.time_base or 1)
        large = codec.width * codec.height >= LARGE_FRAME_PIXELS
        threads = effort.large_frame_threads if large else effort.threads
        codec.thread_count = threads if shortcuts else 1
        codec.thread_type = "FRAME"
        # Only H.264 promises that no picture is made from one marked "not a reference".
        self._may_skip = shortcuts and packets.exact and codec.name == "h264"
        self._started = False
        self._time = 0.0

    def pictures(self) -> Iterator[Picture]:
        packets, end = self._packets, None
        chosen = packets.needed() if self._shortcuts else packets.all()
        for stamp, frame in self._stamped(self._frames(chosen)):
            if packets.origin is None:
                packets.origin = stamp
            self._time = packets.seconds(stamp)
            yield Picture(self._time, frame, self._pixel_aspect)
            # A duration of one millisecond is a muxer's way of saying that it does not know.
            known = frame.duration * self._tick > 0.001
            end = packets.seconds(stamp + (frame.duration if known else packets.frame_ticks))
        if end is None:
            raise undecodable()
        yield Picture(max(end, packets.latest), None)

    def _frames(
        self, chosen: Iterable[tuple[av.Packet, bool] | None]
    ) -> Iterator[av.VideoFrame | None]:
        """Frames in showing order, with None wherever the decoder was emptied."""
        restarted = False
        keyframe: av.Packet | None = None
        for choice in chosen:
            if choice is None:
                yield from self._verified(self._decode(None), keyframe)
                self._codec.flush_buffers()
                yield None
                restarted, keyframe = True, None
                continue
            packet, wanted = choice
            if restarted:
                restarted, keyframe = False, packet
            if self._may_skip:
                self._codec.skip_frame = "DEFAULT" if wanted else "NONREF"
            if frames := self._decode(packet):
                yield from self._verified(frames, keyframe)
                keyframe = None
        yield from self._verified(self._decode(None), keyframe)
        yield None

    def _verified(
        self, frames: list[av.VideoFrame], keyframe: av.Packet | None
    ) -> list[av.VideoFrame]:
        """After a restart, check that the packet marked as a keyframe was one."""
        if keyframe is not None and not (
            frames and frames[0].key_frame and frames[0].pts == keyframe.pts
        ):
            raise ShortcutError
        return frames

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            # A recording that starts between keyframes has nothing to show until the next one.
            if not self._started and packet is not None:
                return []
            raise self._damage() from None
        for frame in frames:
            self._started = True
            if frame.is_corrupt:
                raise self._damage()
        return frames

    def _damage(self) -> Exception:
        if self._shortcuts:
            return ShortcutError()
        if not self._started:
            return undecodable()
        if self._packets.exhausted and not self._packets.indexed:
            return truncated("its last frame is incomplete")
        return VideoError(
            "damaged",
            f"its data is corrupt near {self._time:.2f} s; download it again, "
            "or re-encode it with ffmpeg to keep what a player shows",
        )

    def _stamped(
        self, frames: Iterable[av.VideoFrame | None]
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Decoders give pictures in the right order even when the timestamps are not."""
        packets = self._packets
        depth = 0 if packets.exact or packets.unstamped else MAX_REORDER
        waiting: deque[av.VideoFrame] = deque()
        stamps: list[int] = []
        expected = 0
        for frame in frames:
            if frame is not None:
                stamp = frame.dts if packets.unstamped else frame.pts
                stamp = expected if stamp is None else stamp
                expected = stamp + packets.frame_ticks
                waiting.append(frame)
                heapq.heappush(stamps, stamp)
            while len(waiting) > (0 if frame is None else depth):
                yield heapq.heappop(stamps), waiting.popleft()
