"""The clips of a dataset's examples, read from their videos as often as they are needed."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vcodes.continual.memo import Memo
from vcodes.errors import InputError
from vcodes.jobs.ranks import Ranks
from vcodes.jobs.sources import sources_of, video_bounds
from vcodes.store.columns import clip_ids
from vcodes.video import DecoderPool, Done

_Cut = tuple[int, float, int]  # a clip's place, start and frames


class Footage:
    """The first `cache_bytes` of pixels that it decodes stay in memory."""

    def __init__(self, pool: DecoderPool, ranks: Ranks, cache_bytes: int) -> None:
        self.pool, self.ranks, self.cache_bytes = pool, ranks, cache_bytes
        self.skipped: dict[str, str] = {}
        self.memo = Memo(cache_bytes)
        self._cuts: dict[str, list[_Cut]] = {}
        self._pixels = Memo(cache_bytes)

    def clips_of(self, examples: pd.DataFrame) -> pd.DataFrame:
        """A row for each clip, with its example's columns. All ranks call it together."""
        new = examples[[key not in self._cuts for key in examples["example"].tolist()]]
        own = new[pd.factorize(new["video"])[0] % self.ranks.size == self.ranks.rank]
        for cuts, skipped in self.ranks.gather(self._scan(own)):
            self._cuts |= cuts
            self.skipped |= skipped
        found = [self._cuts[key] for key in examples["example"].tolist()]
        rows = examples.iloc[np.repeat(np.arange(len(found)), [len(cuts) for cuts in found])]
        places, starts, frames = np.reshape([cut for cuts in found for cut in cuts], (-1, 3)).T
        return rows.reset_index(drop=True).assign(
            clip_id=clip_ids(rows["example"], places),
            start=starts,
            stop=starts + frames / self.pool.settings.fps,
            frames=frames.astype(np.int64),
        )

    def pixels(self, clips: pd.DataFrame) -> Tensor:
        """uint8 `(B, T, H, W, 3)` for rows of `clips_of`."""
        ids = clips["clip_id"].tolist()
        found = {key: kept for key in ids if (kept := self._pixels.get(key)) is not None}
        if len(found) < len(set(ids)):
            lacking = clips[~clips["clip_id"].isin(found)].drop_duplicates("clip_id")
            found |= self._decode(lacking.sort_values("video", kind="stable"))
        return torch.stack([found[clip_id] for clip_id in ids])

    def _scan(self, examples: pd.DataFrame) -> tuple[dict[str, list[_Cut]], dict[str, str]]:
        keys, bounds = examples["example"].tolist(), video_bounds(examples)
        cuts: dict[str, list[_Cut]] = defaultdict(list)
        skipped = {}
        for video, event in self.pool.run(sources_of(examples)):
            if not isinstance(event, Done):
                key = keys[bounds[video] + event.span]
                cuts[key].append((event.place, event.start, event.frames))
                clip_id = clip_ids([key], np.array([event.place])).item()
                self._pixels.keep(clip_id, torch.from_numpy(event.pixels))
            elif event.error:
                skipped[examples["video"].iloc[bounds[video]]] = event.error.reason
        pairs = zip(keys, examples["video"].tolist(), strict=True)
        return {key: [] if video in skipped else sorted(cuts[key]) for key, video in pairs}, skipped

    def _decode(self, clips: pd.DataFrame) -> Iterator[tuple[int, Tensor]]:
        ids, bounds = clips["clip_id"].tolist(), video_bounds(clips)
        for video, event in self.pool.run(sources_of(clips)):
            if not isinstance(event, Done):
                clip = ids[bounds[video] + event.span], torch.from_numpy(event.pixels)
                self._pixels.keep(*clip)
                yield clip
            elif event.error:
                raise InputError(f"a video that was read before no longer can be: {event.error}")
