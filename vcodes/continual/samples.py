"""What a classifier is trained on during one task, and in which order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vcodes.continual.experiment import Experiment
from vcodes.continual.memo import Memo

READ_TOGETHER = 16


@dataclass(frozen=True)
class Samples:
    """Clips to train on. `read` turns rows of `table` into a classifier's inputs."""

    table: pd.DataFrame
    read: Callable[[pd.DataFrame], Tensor]
    weight: float = 1.0  # of each one's loss


@dataclass(frozen=True)
class Batch:
    prepared: Tensor
    targets: Tensor  # `(B, classes)`, with rows that sum to 1
    weights: Tensor


def in_chunks(rows: pd.DataFrame, size: int = READ_TOGETHER) -> Iterator[pd.DataFrame]:
    return (rows.iloc[first : first + size] for first in range(0, len(rows), size))


class Curriculum:
    """The samples of one task as a whole. `fill` holds up to `keep` bytes of them in memory."""

    def __init__(
        self, parts: Sequence[Samples], prepare: Callable[[Tensor], Tensor], classes: int, keep: int
    ) -> None:
        self._parts = [part for part in parts if len(part.table)]
        self._prepare, self._classes = prepare, classes
        columns = ["video", "start", "label", "labels", "task"]
        tables = [
            part.table[columns].assign(part=number, row=range(len(part.table)), weight=part.weight)
            for number, part in enumerate(self._parts)
        ]
        self.table = pd.concat(tables, ignore_index=True)
        self._labels = self.table["labels"].tolist()
        self._weights = torch.tensor(self.table["weight"].tolist())
        self._kept = Memo(keep)

    def steps(self, batch_size: int) -> int:
        return -(-len(self.table) // batch_size)

    def order(self, experiment: Experiment, task: int, random: np.random.Generator) -> np.ndarray:
        """One epoch, `(steps, batch size)`: about as many draws as there are samples."""
        table, draws = self.table, self.steps(experiment.batch_size) * experiment.batch_size
        keys = np.zeros(len(table)) if experiment.balance == "none" else table[experiment.balance]
        groups = list(table.groupby(np.asarray(keys)).indices.values())
        # Each group gets the same share of the loss, whatever its weights.
        shares = np.cumsum([1 / table["weight"].to_numpy()[group].mean() for group in groups])
        counts = np.diff((draws * shares / shares[-1] + random.random()).astype(int), prepend=0)
        pairs = zip(groups, counts, strict=True)
        order = random.permutation(
            np.concatenate([np.resize(random.permutation(group), count) for group, count in pairs])
        )
        if experiment.in_time:
            is_new = table["task"].to_numpy()[order] >= task
            order[is_new] = table.iloc[order[is_new]].sort_values(["task", "video", "start"]).index
        return order[:draws].reshape(-1, experiment.batch_size)

    def fill(self) -> None:
        """Prepare what fits in memory ahead, in stored order, which is the quickest to read."""
        for rows in in_chunks(self.table):
            numbers = rows.index.to_numpy()
            if not all(map(self._kept.keep, numbers.tolist(), self._read(numbers))):
                return

    def batch(self, numbers: np.ndarray) -> Batch:
        kept = [self._kept.get(number) for number in numbers.tolist()]
        lacking = numbers[[sample is None for sample in kept]]
        read = iter(self._read(lacking) if len(lacking) else ())
        prepared = torch.cat([next(read) if sample is None else sample for sample in kept])
        targets = np.zeros((len(numbers), self._classes), np.float32)
        for row, number in enumerate(numbers.tolist()):
            targets[row, self._labels[number]] = 1 / len(self._labels[number])
        others = torch.from_numpy(targets), self._weights[numbers]
        return Batch(prepared, *(values.to(prepared.device) for values in others))

    @torch.no_grad()
    def _read(self, numbers: np.ndarray) -> list[Tensor]:
        rows = self.table["row"].to_numpy()[numbers]
        groups = pd.Series(rows).groupby(self.table["part"].to_numpy()[numbers]).indices
        parts = [
            self._prepare(self._parts[part].read(self._parts[part].table.iloc[rows[places]]))
            for part, places in groups.items()
        ]
        each = [sample for part in parts for sample in part.split(1)]
        return [each[place] for place in np.argsort(np.concatenate(list(groups.values())))]
