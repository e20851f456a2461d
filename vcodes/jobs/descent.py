"""Gradient training of a compressor on new clips and replayed codes (CRAM, eq. 7)."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import islice
from math import inf
from time import monotonic

import numpy as np
import torch
from tqdm import tqdm

from vcodes.compressors import Compressor
from vcodes.jobs.augmenting import AugmenterLesson
from vcodes.jobs.checkpoints import Checkpoint
from vcodes.jobs.ranks import Ranks
from vcodes.jobs.replay import Replay
from vcodes.jobs.runtime import mixed_precision
from vcodes.jobs.windows import Clips, Windows

CHECKPOINT_SECONDS = 60.0
_WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Schedule:
    """Training ends after `epochs` passes or `seconds`, whichever comes first."""

    epochs: float
    seconds: float
    batch_clips: int
    learning_rate: float
    seed: int


@dataclass
class Place:
    step: int = 0
    epoch: int = 0
    seconds: float = 0.0
    windows: int = 0  # taken in this epoch
    video_clips: int = 0
    stored_clips: int = 0


class Descent:
    """A pass is over the videos, each batch paired with as many codes; or else over the codes."""

    def __init__(
        self,
        model: Compressor | AugmenterLesson,
        windows: Windows | None,
        replay: Replay | None,
        schedule: Schedule,
        ranks: Ranks,
    ) -> None:
        self.model, self.windows, self.replay = model, windows, replay
        self.schedule, self.ranks = schedule, ranks
        self.place = Place()
        self.optimiser = model.optimiser(schedule.learning_rate)
        self._stored = self._stored_clips()
        self._rates = [group["lr"] for group in self.optimiser.param_groups]

    def resume(self, checkpoint: Checkpoint) -> bool:
        if (saved := checkpoint.load(self.model, self.optimiser)) is None:
            return False
        place, queue = saved[self.ranks.rank]
        self.place = Place(**place)
        if self.windows:
            self.windows.shuffle(self.schedule.seed, self.place.epoch, self.ranks.rank)
            self.windows.queue = deque(map(tuple, queue))
        return True

    def run(self, checkpoint: Checkpoint | None, progress: bool) -> None:
        place, began, saved = self.place, monotonic() - self.place.seconds, self.place.seconds
        batches = self._batches()
        self.model.train()
        layout = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"
        bar = tqdm(desc="train", total=1, bar_format=layout, disable=not progress)
        with bar, closing(self._stored):
            while True:
                share = self._share_done()
                batch = next(batches, []) if share < 1 else []
                states = self.ranks.gather((share if batch else None, place.seconds))
                shares = [share for share, _ in states if share is not None]
                if not shares:
                    break
                loss = self._step(batch, min(shares), active=len(shares))
                place.seconds = monotonic() - began
                if checkpoint and states[0][1] - saved >= CHECKPOINT_SECONDS:
                    saved = states[0][1]
                    self._save(checkpoint)
                bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
                bar.update(max(min(shares) - bar.n, 0))
            bar.update(1 - bar.n)
        self.model.eval()

    def _share_done(self) -> float:
        place = self.place
        if self.windows:
            passes = place.epoch + place.windows / max(place.windows + len(self.windows.queue), 1)
        else:
            passes = place.stored_clips * self.ranks.size / max(len(self.replay or ()), 1)
        by_passes = passes / self.schedule.epochs if self.schedule.epochs else inf
        return max(by_passes, place.seconds / self.schedule.seconds)

    def _batches(self) -> Iterator[list[torch.Tensor]]:
        if not self.windows:
            while self.replay:
                yield self._replayed(min(self.schedule.batch_clips, len(self.replay)))
            return
        place = self.place
        while place.epoch < self.schedule.epochs:
            if not place.windows:
                self.windows.shuffle(self.schedule.seed, place.epoch, self.ranks.rank)
            clips: Clips = []
            for window in self.windows.stream():
                place.windows += 1
                clips += window
                if len(clips) >= self.schedule.batch_clips:
                    yield self._paired(clips)
                    clips = []
            if clips:
                yield self._paired(clips)
            if not place.windows:
                return  # no video could be read
            place.epoch, place.windows = place.epoch + 1, 0

    def _paired(self, clips: Clips) -> list[torch.Tensor]:
        self.place.video_clips += len(clips)
        return [torch.from_numpy(np.stack([c.pixels for c in clips])), *self._replayed(len(clips))]

    def _stored_clips(self) -> Generator[torch.Tensor, None, None]:
        if self.replay:
            yield from self.replay.stream(self.place.stored_clips, self.ranks.rank, self.ranks.size)

    def _replayed(self, count: int) -> list[torch.Tensor]:
        if not self.replay:
            return []
        clips = torch.stack(list(islice(self._stored, count)))
        self.place.stored_clips += count
        return [clips]

    def _step(self, batch: list[torch.Tensor], share_done: float, active: int) -> float:
        place, device = self.place, self.ranks.device
        rate = min((place.step + 1) / _WARM_UP_STEPS, 1 - share_done)
        for group, highest in zip(self.optimiser.param_groups, self._rates, strict=True):
            group["lr"] = highest * rate
        self.optimiser.zero_grad()
        total = 0.0
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(self.schedule.seed + place.step)
            for pixels in batch:
                with mixed_precision(device):
                    loss = self.model.loss(pixels) / len(batch)
                (loss / active).backward()
                total += loss.item()
            self.ranks.add_gradients(self.model.parameters())
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimiser.step()
            self.model.after_step(shared=self.ranks.size > 1)
        place.step += 1
        return total

    def _save(self, checkpoint: Checkpoint) -> None:
        queue = list(self.windows.queue) if self.windows else []
        places = self.ranks.gather((asdict(self.place), queue))
        if self.ranks.rank == 0:
            checkpoint.save(self.model, self.optimiser, places)
