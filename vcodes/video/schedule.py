"""The instants at which spans sample a video.

A span samples at `start + k / fps`, and each sample takes the picture then on screen. Readers ask
the schedule what to decode and the cutter asks it what to keep. Both go through
`Samples.count_before`, so they cannot disagree over a rounding.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import ceil, inf
from typing import NamedTuple

from vcodes.video.clips import LATEST_SECOND, Span

# Matroska rounds times to milliseconds, so a picture counts as shown this much early.
SLACK = 0.0009


class Samples(NamedTuple):
    """The samples of one span, were the video endless."""

    start: float
    fps: float
    total: int
    span: int

    def time(self, sample: int) -> float:
        return self.start + sample / self.fps

    def count_before(self, time: float) -> int:
        """How many samples are taken before a picture that appears at `time`."""
        return ceil(min(max((time - SLACK - self.start) * self.fps, 0), self.total))


class Schedule:
    def __init__(self, spans: Sequence[Span], fps: float) -> None:
        self.fps = fps
        self._spans = sorted(
            Samples(span.start, fps, _count_samples(span, fps), index)
            for index, span in enumerate(spans)
        )
        self._starts = [samples.start for samples in self._spans]
        ends = (samples.time(samples.total) + SLACK for samples in self._spans)
        self._latest_ends = list(accumulate(ends, max))

    def taken(self, appears: float, vanishes: float) -> Iterator[tuple[Samples, int]]:
        """The spans that sample a picture shown between two times, and how often each does."""
        first = bisect_left(self._latest_ends, appears)
        for index in range(first, bisect_right(self._starts, vanishes)):
            samples = self._spans[index]
            count = samples.count_before(vanishes) - samples.count_before(appears)
            if count > 0:
                yield samples, count

    def wants(self, appears: float, vanishes: float) -> bool:
        return any(self.taken(appears, vanishes))

    def next_time(self, time: float) -> float:
        """The first sample of the pictures from `time` on; infinity if there is none."""
        earliest = inf
        for samples, count in self.taken(time, inf):
            if samples.start >= earliest:
                break
            earliest = min(earliest, samples.time(samples.total - count))
        return earliest


def _count_samples(span: Span, fps: float) -> int:
    stop = LATEST_SECOND if span.stop is None else min(span.stop, LATEST_SECOND)
    # 0.3 - 0.1 is not 0.2: a sample that falls on `stop` is outside, however floats round.
    return max(1, ceil((stop - span.start) * fps - 1e-6))
