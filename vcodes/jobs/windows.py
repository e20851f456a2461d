"""Clips straight from videos, for training: short windows of every example, in a seeded order."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from vcodes.jobs.sources import or_none
from vcodes.recipe import ClipSettings
from vcodes.video import Clip, Crop, DecoderPool, Done, Source, Span

Clips = list[Clip[np.ndarray]]
_WINDOWS_PER_WORKER = 16  # bounds what piles up behind a slow file


class Windows:
    """One pass: the first window of each example, then the second of those that go on, and so on.

    `queue` holds the example's row and the window's number for all that is still to come, so
    saving it saves the place in the pass. Files with a `barred` fingerprint give no clips.
    """

    def __init__(
        self,
        examples: pd.DataFrame,
        settings: ClipSettings,
        pool: DecoderPool,
        *,
        clips: int,
        augment: bool = False,
        barred: Collection[int] = (),
    ) -> None:
        self.settings, self.pool, self.clips = settings, pool, clips
        self.augment, self.barred = augment, barred
        columns = ["video", "source", "frame_rate", "start", "stop"]
        self.rows = list(examples[columns].itertuples(index=False))
        self.queue: deque[tuple[int, int]] = deque()
        self.seed: tuple[int, ...] = ()
        self.skipped: dict[str, str] = {}

    def shuffle(self, *seed: int) -> None:
        self.seed = seed
        order = np.random.default_rng(seed).permutation(len(self.rows))
        self.queue = deque((row, 0) for row in order.tolist())

    def stream(self, most: int | None = None) -> Iterator[Clips]:
        """The windows that are left, or only enough of them to give `most` clips."""
        wanted = len(self.rows) << 32 if most is None else most
        while self.queue and wanted > 0:
            count = min(-(-wanted // self.clips), _WINDOWS_PER_WORKER * self.pool.workers)
            for clips in self._read(list(islice(self._expected(), count))):
                wanted -= len(clips)
                yield clips

    def _expected(self) -> Iterator[tuple[int, int]]:
        """The queue, and what follows if its examples go on for as long again as they have.
        Without that, decoding and training would take turns on a few long videos."""
        yield from self.queue
        for step in range(1, min(number for _, number in self.queue)):
            following = ((row, number + step) for row, number in self.queue)
            yield from (window for window in following if self._has_room(*window))

    def _read(self, windows: list[tuple[int, int]]) -> Iterator[Clips]:
        clips: dict[int, Clips] = defaultdict(list)
        ended: dict[int, Done] = {}
        turn = 0
        for position, event in self.pool.run(self._source(*window) for window in windows):
            if isinstance(event, Done):
                ended[position] = event
            else:
                clips[position].append(event)
            while turn in ended:
                done, found = ended.pop(turn), clips.pop(turn, [])
                is_due = self.queue and self.queue[0] == windows[turn]
                if is_due and (usable := self._accept(done, found)):
                    yield usable
                turn += 1

    def _accept(self, done: Done, clips: Clips) -> Clips:
        row, number = self.queue.popleft()
        if done.error or done.fingerprint in self.barred:
            reason = done.error.reason if done.error else "held out in the store"
            self.skipped[self.rows[row].video] = reason
            return []
        is_full = sum(clip.frames for clip in clips) >= self.clips * self.settings.frames
        if is_full and self._has_room(row, number + 1):
            self.queue.append((row, number + 1))
        return clips

    def _has_room(self, row: int, number: int) -> bool:
        return not self._start(row, number) >= self.rows[row].stop - 1e-6  # which may be NaN

    def _start(self, row: int, number: int) -> float:
        return self.rows[row].start + number * self.clips * self.settings.frames / self.settings.fps

    def _source(self, row: int, number: int) -> Source:
        example = self.rows[row]
        span = Span(self._start(row, number), np.fmin(self._start(row, number + 1), example.stop))
        return Source(example.source, (span,), or_none(example.frame_rate), self._crop(row, number))

    def _crop(self, row: int, number: int) -> Crop:
        """CRAM's: the short side scaled to between 256 and 340, a random 224 square, a flip."""
        if not self.augment:
            return Crop()
        zoom, across, down, flip = (
            np.random.default_rng([*self.seed, row, number]).random(4).tolist()
        )
        return Crop(224 / (256 + 84 * zoom), across, down, flip < 0.5)
