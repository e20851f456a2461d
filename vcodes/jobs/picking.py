"""Choosing a few of a store's clips to look at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from vcodes.errors import InputError
from vcodes.shards.selection import Names, NamesOrNumbers, chosen_splits, select
from vcodes.store import Store
from vcodes.wording import several

_CANDIDATES = 20  # for each clip wanted


@dataclass(frozen=True)
class Choice:
    """A clip is chosen if it matches every field that is not empty."""

    split: Names = ()
    task: NamesOrNumbers = ()
    label: NamesOrNumbers = ()
    video: Names = ()
    clip: int | Sequence[int] = ()

    def rows(self, store: Store) -> Iterator[tuple[int, pa.Table]]:
        """The number of each segment that has chosen clips, and their rows."""
        splits = chosen_splits(self.split, {s.split for s in store.segments}, store.url)
        selection = select(self.task, self.label, self.video, store.tasks, store.classes)
        needed = ["clip_id", "task", "label", *(["video"] if selection.video else [])]
        for number, segment in enumerate(store.segments):
            if segment.split in splits:
                rows = store.segment_rows(segment, needed)
                chosen = selection.matches(rows)
                if ids := several(self.clip):
                    chosen &= np.isin(rows["clip_id"].to_numpy(), ids)
                if chosen.any():
                    yield number, rows.filter(chosen)


def pick(store: Store, choice: Choice, count: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of up to `count` chosen clips, with the classes taking turns; and the `segment`,
    `task` and `label` of all chosen ones."""
    parts = [
        rows.select(["clip_id", "task", "label"]).append_column("segment", pa.repeat(n, len(rows)))
        for n, rows in choice.rows(store)
    ]
    if not parts:
        return store.rows(among=[]).to_pandas(), pd.DataFrame(columns=["task", "label", "segment"])
    chosen, random = pa.concat_tables(parts).to_pandas(), np.random.default_rng(seed)
    drawn = chosen.iloc[random.choice(len(chosen), min(len(chosen), _CANDIDATES * count), False)]
    drawn = drawn.iloc[
        np.argsort(drawn.groupby(["task", "label"]).cumcount(), kind="stable")[:count]
    ]
    segments = store.segments
    rows = store.rows(among=[segments[number] for number in drawn["segment"].unique()])
    rows = rows.filter(np.isin(rows["clip_id"].to_numpy(), drawn["clip_id"])).to_pandas()
    return rows.sort_values(["task", "label", "video", "start"], ignore_index=True), chosen


def require_count(count: int, most: int, option: str) -> None:
    if not 1 <= count <= most:
        raise InputError(f"{option} must be from 1 to {most:,}, not {count:,}")
