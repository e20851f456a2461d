"""Choosing which packets of a video stream to decode.

Reading a packet costs a thousandth of decoding it. So packets are read ahead, which tells how long
each picture stays on screen, and held back until a picture that needs them turns out to be wanted.
"""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf

import av
from av.container import InputContainer

from vcodes.video.schedule import Schedule

MAX_REORDER = 17  # H.264 and HEVC show a picture at most this far from where it is stored.
LOOKAHEAD = 2 * MAX_REORDER + 2
MAX_HELD_BYTES = 32 << 20
RESTART_COST = 8  # In packets: with fewer to drop, emptying the decoder does not pay.
SEEK_GAP_SECONDS = 5
SEEK_MARGIN_SECONDS = 1  # Indexes hold decoding times, which run ahead of showing times.
# Other containers seek by guesswork, so their gaps are read through without being decoded.
INDEXED_FORMATS = {"mov", "matroska", "avi"}


class ShortcutError(Exception):
    """The stream does not keep the promises that skipping relies on."""


class Packets:
    """A stream's packets, with a usable timestamp on each.

    `origin` is the first picture's timestamp. The decoder sets it; until then all is wanted.
    """

    def __init__(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        schedule: Schedule,
        offset: float,
        progress: Callable[[], None],
    ) -> None:
        self._container, self._stream = container, stream
        self._schedule, self._offset, self._progress = schedule, offset, progress
        self._format = container.format.name.partition(",")[0]
        self.indexed = self._format in INDEXED_FORMATS
        self._tick = float(stream.time_base or 1)
        self.frame_ticks = max(1, round(1 / float(stream.guessed_rate or 25) / self._tick))
        self.origin: int | None = None
        self._sought = -inf
        self._ahead: deque[av.Packet] = deque()
        self._stamps: list[int] = []
        self._start_reading()
        # AVI has no showing times, and careless muxers write decoding times in their place.
        self.unstamped = self._format == "avi"
        self.exact = not self.unstamped and (
            not stream.codec_context.has_b_frames
            or any(_stamp(a) > _stamp(b) for a, b in pairwise(self._ahead))
        )

    def seconds(self, stamp: int) -> float:
        return self._offset + (stamp - (self.origin or 0)) * self._tick

    @property
    def latest(self) -> float:
        """The time of the latest picture read so far."""
        return self.seconds(self._stamps[-1]) if self._stamps else -inf

    @property
    def exhausted(self) -> bool:
        return not self._ahead

    def all(self) -> Iterator[tuple[av.Packet, bool]]:
        """Every packet up to the last that is wanted."""
        while self._ahead and self._next_wanted() < inf:
            yield self._advance(), True

    def needed(self) -> Iterator[tuple[av.Packet, bool] | None]:
        """Packets to decode, and whether each is wanted for its own picture.

        None asks for the decoder to be emptied: a keyframe follows.
        """
        held: list[av.Packet] = []
        held_bytes = 0
        restart = False
        floor = -inf
        while self._ahead:
            wanted = self._wanted(self._ahead[0])
            if len(held) % RESTART_COST == 1:
                target = self._next_wanted()
                if target == inf:
                    return
                if self._seek_pays(target):
                    yield None  # First, since seeking discards what the decoder holds.
                    floor = self._seek(target)
                    held, held_bytes, restart = [], 0, False
                    continue
            packet = self._advance()
            if len(held) >= RESTART_COST and self._can_start_at(packet):
                held, held_bytes, restart, floor = [], 0, True, _stamp(packet)
            if _stamp(packet) < floor and not packet.is_discard:
                continue  # Shown before the keyframe, and made from pictures that were dropped.
            if wanted or held_bytes > MAX_HELD_BYTES:
                if restart:
                    yield None
                yield from ((reference, False) for reference in held)
                yield packet, wanted
                held, held_bytes, restart = [], 0, False
            else:
                held.append(packet)
                held_bytes += packet.size

    def _start_reading(self) -> None:
        self._ahead.clear()
        self._stamps.clear()
        self._unread = self._demux()
        while len(self._ahead) < LOOKAHEAD and self._read():
            pass

    def _demux(self) -> Iterator[av.Packet]:
        may_jump = self._container.format.flags & av.format.Flags.ts_discont.value
        expected: int | None = None
        shift = 0
        for packet in self._container.demux(self._stream):
            self._progress()
            if not packet.size:
                continue
            stamp = packet.dts if self._format == "avi" or packet.pts is None else packet.pts
            if stamp is None:
                stamp = (expected or 0) - shift
            # Joined broadcast streams restart their clock, and players carry on.
            if may_jump and expected is not None and packet.is_keyframe:
                jump = stamp + shift - expected
                if not -2 * self.frame_ticks < jump < 10 / self._tick:
                    shift -= jump
            packet.pts = stamp = stamp + shift
            ends = stamp + (packet.duration or self.frame_ticks)
            expected = ends if expected is None else max(expected, ends)
            yield packet

    def _read(self) -> bool:
        packet = next(self._unread, None)
        if packet is None:
            return False
        self._ahead.append(packet)
        if not packet.is_discard:
            insort(self._stamps, _stamp(packet))
            del self._stamps[: -2 * LOOKAHEAD]
        return True

    def _advance(self) -> av.Packet:
        self._read()
        return self._ahead.popleft()

    def _shown_between(self, stamp: int) -> tuple[float, float]:
        """Times that surely enclose the showing of the picture with this timestamp."""
        margin = 0 if self.exact else MAX_REORDER
        first = max(0, bisect_left(self._stamps, stamp) - margin)
        after = bisect_right(self._stamps, stamp) + margin
        return (
            self.seconds(min(stamp, self._stamps[first]) if self._stamps else stamp),
            self.seconds(self._stamps[after]) if after < len(self._stamps) else inf,
        )

    def _wanted(self, packet: av.Packet) -> bool:
        if self.origin is None:
            return True
        return not packet.is_discard and self._schedule.wants(*self._shown_between(_stamp(packet)))

    def _next_wanted(self) -> float:
        """The time of the first sample that packets not yet passed on could serve."""
        if self.origin is None:
            return self._offset
        earliest = min(map(_stamp, self._ahead))
        return self._schedule.next_time(self._shown_between(earliest)[0])

    def _can_start_at(self, packet: av.Packet) -> bool:
        if not packet.is_keyframe or packet.is_discard:
            return False
        leading = (later for later in self._ahead if _stamp(later) < _stamp(packet))
        return not any(map(self._wanted, leading))

    def _seek_stamp(self, target: float) -> int:
        margin = round(SEEK_MARGIN_SECONDS / self._tick) + MAX_REORDER * self.frame_ticks
        stamp = (self.origin or 0) + round((target - self._offset) / self._tick) - margin
        return min(stamp, 1 << 62)

    def _seek_pays(self, target: float) -> bool:
        if not self.indexed or len(self._ahead) < LOOKAHEAD:
            return False
        if target <= self._sought or target < self.latest + SEEK_GAP_SECONDS:
            return False
        if self._format == "matroska" and self._sought == -inf:
            return True  # Its index is loaded by the first seek.
        index = self._stream.index_entries
        found = index.search_timestamp(self._seek_stamp(target))
        return found >= 0 and index[found].timestamp > _stamp(self._ahead[-1])

    def _seek(self, target: float) -> int:
        """Move to a keyframe before `target`, and give its timestamp."""
        self._sought = target
        self._container.seek(self._seek_stamp(target), stream=self._stream)
        self._start_reading()
        if not self._ahead or not self._ahead[0].is_keyframe:
            raise ShortcutError
        landed = _stamp(self._ahead[0])
        if self.seconds(landed) > target:
            raise ShortcutError
        return landed


def _stamp(packet: av.Packet) -> int:
    return packet.pts or 0
