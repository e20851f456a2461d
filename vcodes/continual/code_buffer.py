"""A rehearsal buffer that is a code store."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from vcodes.errors import InputError
from vcodes.jobs.refresh import refresh
from vcodes.jobs.results import RefreshResult
from vcodes.recipe import Location
from vcodes.shards.batches import codes_tensor
from vcodes.store import Store, as_store
from vcodes.store.eviction import evict_to_budget
from vcodes.store.freeing import gc
from vcodes.store.state import TRAIN
from vcodes.wording import parse_bytes


class CodeBuffer:
    """The training clips of a store, held to `budget` bytes that the values of `by` share equally.

    Only `trim` drops clips, and `trim` and `refresh` cannot be undone.
    """

    def __init__(self, store: Location | Store, budget: int | str, by: str = "task") -> None:
        self.store, self.budget, self.by = as_store(store), parse_bytes(budget), by
        self._table: tuple[int, pd.DataFrame] | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def size(self) -> int:
        """The bytes that its segments take on disk, with their metadata."""
        return sum(segment.bytes for segment in self.store.segments)

    @property
    def table(self) -> pd.DataFrame:
        if self._table is None or self._table[0] != self.store.commit:
            table = self.store.table()
            # By id, so that draws do not depend on the order in which ranks happened to commit.
            table = table[table["split"] == TRAIN].sort_values("clip_id", ignore_index=True)
            self._table = self.store.commit, table
        return self._table[1]

    def sample(self, count: int, seed: int | np.random.Generator) -> dict[str, torch.Tensor]:
        """`codes`, `label`, `task` and `clip_id` of clips drawn at random."""
        if not len(self):
            raise InputError(f"{self.store.url} has no training clips to draw")
        random = np.random.default_rng(seed)
        rows = self.table.sample(count, replace=count > len(self), random_state=random)
        columns = {name: torch.tensor(rows[name].tolist()) for name in ("label", "task", "clip_id")}
        return {"codes": codes_tensor(self.store.codes(rows["clip_id"])), **columns}

    def codes(
        self, rows: pd.DataFrame, convert: Callable[[str, torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """The codes of rows of `table`, after `convert(version, codes)` for each version."""
        groups = rows.groupby("version").indices
        ids = rows["clip_id"].to_numpy()
        parts = [convert(v, codes_tensor(self.store.codes(ids[at]))) for v, at in groups.items()]
        return torch.cat(parts)[np.argsort(np.concatenate(list(groups.values())))]

    def refresh(
        self, version: str, via: Literal["codes", "pixels"] = "codes", **options: Any
    ) -> RefreshResult:
        """`vcodes.refresh` from the current version, with `reclaim`."""
        return refresh(None, version, self.store, reclaim=True, via=via, **options)

    def trim(self, seed: int = 0) -> None:
        """Drop clips at random from the largest groups, and free all that the rest do not need."""
        evict_to_budget(self.store, self.budget, self.by, seed)
        gc(self.store)
