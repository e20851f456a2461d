"""Gathers encoded videos and commits them in the background. A video is never committed in part."""

import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from time import monotonic, perf_counter
from typing import IO, Self

import numpy as np
import pandas as pd

from vcodes.datasets import Dataset
from vcodes.errors import ConflictError
from vcodes.jobs.coding import Coded
from vcodes.jobs.planning import Plan
from vcodes.membership import among
from vcodes.store import Store
from vcodes.store.adding import add_clips, number_names
from vcodes.store.columns import clip_ids, complete_rows
from vcodes.store.segments import segment_capacity
from vcodes.store.state import Skip, State
from vcodes.store.versions import Version

_FIRST_COMMIT_CLIPS = 256
_LONGEST_WAIT = 120  # seconds between commits, and so the most work that a crash can cost
_CLIP_FIELDS = ["row", "place", "start", "frames", "_source"]


class VersionMoved(ConflictError):
    """A refresh finished while these codes were being made."""


@dataclass
class _Batch:
    version: Version
    codes: IO[bytes] = field(default_factory=TemporaryFile)
    clips: list[tuple[int, int, float, int, int]] = field(default_factory=list)
    skipped: dict[str, Skip | None] = field(default_factory=dict)
    outdated: list[int] = field(default_factory=list)
    opened: float = field(default_factory=monotonic)
    order: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        shape = (len(self.clips), *self.version.code_shape)
        return np.memmap(self.codes, self.version.dtype, "r", shape=shape)[self.order[rows]]


class Committer:
    def __init__(self, store: Store, dataset: Dataset, plan: Plan, version: Version) -> None:
        self.store, self.dataset, self.plan, self.version = store, dataset, plan, version
        self.clips = self.videos = 0
        self.seconds = 0.0
        self.skipped: dict[str, Skip] = {}
        self._labels = np.append(number_names(store, "classes", dataset.classes), -1)
        self._tasks = number_names(store, "tasks", dataset.tasks)
        self._videos, self._keys = (plan.examples[name].tolist() for name in ("video", "example"))
        self._due = _FIRST_COMMIT_CLIPS
        self._batch = _Batch(version)
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None:
                self._hand_over()
                self._wait()
        finally:
            self._thread.shutdown()
            self._batch.codes.close()

    def add(self, rows: range, coded: Coded) -> None:
        """Take one video, whose examples are `rows` of the plan."""
        batch, video, done = self._batch, self._videos[rows[0]], coded.done
        skips: dict[str, Skip | None] = {video: None}
        if done.error:
            skips[video] = Skip(reason=done.error.reason, detail=done.error.detail)
        else:
            reached = {clip.span for clip in coded.clips}
            late = Skip(reason="after the end", detail=f"the example starts after {video} ends")
            skips |= {self._keys[row]: None if row - rows[0] in reached else late for row in rows}
            shutil.copyfileobj(coded.codes, batch.codes)
            batch.clips += (
                (rows[clip.span], clip.place, clip.start, clip.frames, done.fingerprint)
                for clip in coded.clips
            )
            batch.outdated.extend(self.plan.outdated.get(video, ()))
            self.videos += bool(reached)
        batch.skipped |= skips
        self.skipped |= {name: skip for name, skip in skips.items() if skip}
        if len(batch.clips) >= self._due or monotonic() - batch.opened > _LONGEST_WAIT:
            # Early commits are small, so that progress and any failure show soon.
            self._due = min(2 * self._due, max(int(1.9 * segment_capacity(self.version)), 1))
            self._hand_over()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _hand_over(self) -> None:
        self._wait()
        self._writing = self._thread.submit(self._commit, self._batch)
        self._batch = _Batch(self.version)

    def _commit(self, batch: _Batch) -> None:
        began = perf_counter()
        with batch.codes:
            batch.codes.flush()
            table = self._table(batch)
            self.clips += add_clips(
                self.store,
                "encode",
                self.version,
                complete_rows(table, self.store.settings),
                batch,
                skipped=batch.skipped,
                replacing=batch.outdated,
                check=self._require_current,
            )
        self.seconds += perf_counter() - began

    def _table(self, batch: _Batch) -> pd.DataFrame:
        clips = pd.DataFrame(batch.clips, columns=_CLIP_FIELDS).sort_values(["row", "place"])
        table = self.plan.examples.iloc[clips["row"].tolist()].reset_index(drop=True)
        if clips.empty:
            return table[["video", "start"]]
        ids = clip_ids(table["example"], clips["place"].to_numpy())
        ends = (clips["start"] + clips["frames"] / self.store.settings.fps).to_numpy()
        table = table.assign(start=clips["start"].to_numpy(), stop=ends)
        table = self.dataset.label_clips(table).drop(columns=["source", "frame_rate", "stop"])
        table = table.assign(
            clip_id=ids,
            frames=clips["frames"].to_numpy(),
            label=self._labels[table["label"].to_numpy()],
            task=self._tasks[table["task"].to_numpy()],
            _source=clips["_source"].to_numpy(),
            _siblings=clips.groupby("row")["place"].transform("size").to_numpy(),
        )
        wanted = ~among(ids, self.plan.unwanted)
        batch.order = clips.index.to_numpy()[wanted]
        return table[wanted]

    def _require_current(self, state: State) -> None:
        if state.version != self.version.name:
            raise VersionMoved(f"the current version became {state.version} during the run")
