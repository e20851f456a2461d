"""Which clips an epoch draws, and in what order: a pure function of seed and epoch.

The order is that of all ranks together. It does not depend on their number.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from vcodes.errors import InputError
from vcodes.recipe import Settings
from vcodes.shards.catalog import Catalog
from vcodes.shards.hashing import permutation, permutations, scramble
from vcodes.shards.selection import Selection


class Sampling(Settings):
    batch_size: int = Field(ge=1)
    shuffle: bool
    seed: int = Field(ge=0)
    drop_last: bool
    selection: Selection
    balanced: bool
    replay: float = Field(ge=0, lt=1)
    replay_tasks: tuple[int, ...]
    window: int | None = Field(ge=1)
    max_gap: float | None = Field(ge=0)


@dataclass(frozen=True)
class Runs:
    """The block shuffle: each of a global batch's `lanes` reads `length` neighbours in a block."""

    lanes: int
    length: int


class Sampler:
    """Draws units. A unit is a clip's row, or the number of a line of `windows`."""

    def __init__(self, catalog: Catalog, sampling: Sampling) -> None:
        self.sampling = sampling
        self._catalog = catalog
        if sampling.max_gap is not None and not sampling.window:
            raise InputError("max_gap applies to windows. Give window= too.")
        if sampling.balanced and not sampling.shuffle:
            raise InputError("balanced=True draws at random, so it needs shuffle=True.")
        current = catalog.rows(sampling.selection)
        if not len(current):
            raise InputError(f"No clip in {catalog.url} has {sampling.selection}.")
        earlier = self._earlier_rows()
        self.rows = np.union1d(current, earlier) if len(earlier) else current
        self.windows: np.ndarray | None = None
        if sampling.window:
            table = catalog.table(["video", "start", "frames", "clip_id"])
            lines = [self._windows(table, rows, sampling.window) for rows in (current, earlier)]
            self.windows = np.concatenate(lines)
            current, earlier = np.split(np.arange(len(self.windows)), [len(lines[0])])
        self._current, self._earlier = self._groups(current), self._groups(earlier)
        if not self._current:
            raise InputError(
                f"balanced=True needs labels, and these clips of {catalog.url} have none."
            )
        self._own_draws = sum(map(len, self._current))
        self.draws = self._own_draws
        if self._earlier:
            self.draws = round(self._own_draws / (1 - sampling.replay))

    def order(self, epoch: int, runs: Runs | None = None) -> np.ndarray:
        """The units of one epoch. `runs` keeps a plain shuffle's reads close together."""
        seed = (self.sampling.seed, epoch)
        if runs:
            return self._current[0][_in_runs(self.draws, runs, seed)]
        own = self._draw(self._current, self._own_draws, (*seed, "current"))
        replayed = self.draws - len(own)
        if not replayed:
            return own
        # Spread evenly, so that every stretch, and so each rank's batch, has the ratio.
        is_replay = np.diff(np.arange(self.draws + 1) * replayed // self.draws).astype(bool)
        order = np.empty(self.draws, np.int64)
        order[~is_replay] = own
        order[is_replay] = self._draw(self._earlier, replayed, (*seed, "earlier"))
        return order

    def rows_of(self, units: np.ndarray, is_real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of some units, and which are real. A short window repeats its last clip."""
        if self.windows is None:
            return units, is_real
        rows = self.windows[units]
        return rows, (np.diff(rows, prepend=-1) != 0) & is_real[:, None]

    @property
    def is_plain(self) -> bool:
        """Whether an epoch is just a shuffle of the selected clips."""
        sampling = self.sampling
        return sampling.shuffle and not (self._earlier or sampling.balanced or sampling.window)

    def _earlier_rows(self) -> np.ndarray:
        sampling, current = self.sampling, self.sampling.selection.task
        if not sampling.replay:
            return np.empty(0, np.int64)
        if not current:
            raise InputError("replay mixes the current task with earlier ones. Give task= too.")
        if both := set(current) & set(sampling.replay_tasks):
            raise InputError(f"Task {min(both)} is in both task and replay_tasks.")
        tasks = sampling.replay_tasks or tuple(range(min(current)))
        if not tasks:
            return np.empty(0, np.int64)
        rows = self._catalog.rows(sampling.selection.model_copy(update={"task": tasks}))
        if sampling.replay_tasks and not len(rows):
            raise InputError(f"No selected clip in {self._catalog.url} is of the tasks {tasks}.")
        return rows

    def _windows(self, table: pa.Table, rows: np.ndarray, length: int) -> np.ndarray:
        if not len(rows):
            return np.empty((0, length), np.int64)
        keys = [(name, "ascending") for name in ("video", "start", "clip_id")]
        rows = rows[np.asarray(pc.sort_indices(table.take(rows), keys))]
        clips = table.take(rows)
        opens = np.ones(len(rows), bool)
        opens[1:] = np.asarray(pc.not_equal(clips["video"][1:], clips["video"][:-1]))
        if self.sampling.max_gap is not None:
            fps, starts = self._catalog.manifest.settings.fps, np.asarray(clips["start"])
            ends = starts + np.asarray(clips["frames"]) / fps
            opens[1:] |= starts[1:] - ends[:-1] > self.sampling.max_gap + 0.5 / fps
        firsts = np.flatnonzero(opens)
        stretch = np.cumsum(opens) - 1
        begins = np.flatnonzero((np.arange(len(rows)) - firsts[stretch]) % length == 0)
        lasts = np.append(firsts[1:], len(rows))[stretch[begins]] - 1
        return rows[np.minimum(begins[:, None] + np.arange(length), lasts[:, None])]

    def _groups(self, units: np.ndarray) -> list[np.ndarray]:
        """The groups that get equal shares of the draws: the classes, or all units as one."""
        if not self.sampling.balanced:
            return [units] if len(units) else []
        rows = units if self.windows is None else self.windows[units, 0]
        labels = self._catalog.records["label"][rows]
        units, labels = units[labels >= 0], labels[labels >= 0]
        by_label = np.argsort(labels, kind="stable")
        borders = np.flatnonzero(np.diff(labels[by_label])) + 1
        return np.split(units[by_label], borders) if len(units) else []

    def _draw(self, groups: list[np.ndarray], count: int, seed: tuple[object, ...]) -> np.ndarray:
        """Groups take turns, and a group repeats a unit only when it has drawn all its others."""
        if len(groups) == 1:
            return self._cycle(groups[0], count, seed)
        rounds = -(-count // len(groups))
        lines = [self._cycle(units, rounds, (*seed, n)) for n, units in enumerate(groups)]
        turns = permutations(rounds, len(groups), *seed, "turns")
        return np.take_along_axis(np.stack(lines, axis=1), turns, axis=1).reshape(-1)[:count]

    def _cycle(self, units: np.ndarray, count: int, seed: tuple[object, ...]) -> np.ndarray:
        if not self.sampling.shuffle:
            return np.resize(units, count)
        places = permutations(-(-count // len(units)), len(units), *seed).reshape(-1)[:count]
        # Units are sorted, so these are 0, 1, 2..., and need no slow random look-up.
        return places if units[-1] == len(units) - 1 else units[places]


def _in_runs(count: int, runs: Runs, seed: tuple[object, ...]) -> np.ndarray:
    """An order of `range(count)` in which each lane of each block holds one run of neighbours."""
    whole = count // runs.length
    firsts = permutation(whole, *seed, "runs") * runs.length
    places = np.append(
        firsts[:, None] + np.arange(runs.length), np.arange(whole * runs.length, count)
    )
    # Turning the ring moves the borders between runs from epoch to epoch.
    places = (places + int(scramble(np.zeros(1, np.int64), *seed, "turn")[0] % count)) % count

    block = runs.lanes * runs.length
    full, steps = count // block * block, count // runs.lanes * runs.lanes
    pieces = []
    for piece, length in (
        (places[:full], runs.length),
        (places[full:steps], (steps - full) // runs.lanes),
    ):
        if len(piece):
            lanes = piece.reshape(-1, length)
            lanes = np.take_along_axis(lanes, permutations(len(lanes), length, *seed, length), 1)
            pieces.append(lanes.reshape(-1, runs.lanes, length).transpose(0, 2, 1).reshape(-1))
    return np.concatenate([*pieces, places[steps:]])
