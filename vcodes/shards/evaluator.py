"""Accuracy by example, as papers report it, from scores by clip."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist

from vcodes.errors import InputError
from vcodes.shards.loader import Loader
from vcodes.shards.ranks import group_ranks


@dataclass(frozen=True)
class Evaluation:
    """Accuracies run from 0 to 1, over the `examples` scored, of the `expected`.

    `partial` of those examples were scored on only some of their clips. `correct` says for each
    whether it was right, in the order of their videos and keys.
    """

    accuracy: float
    top5_accuracy: float
    mean_class_accuracy: float
    task_accuracy: dict[int, float]
    examples: int
    expected: int
    partial: int
    clips: int
    correct: tuple[bool, ...] = field(repr=False)

    @property
    def complete(self) -> bool:
        return self.examples == self.expected and not self.partial

    def __str__(self) -> str:
        partial = f", {self.partial:,} of them on only some of their clips" if self.partial else ""
        return (
            f"accuracy {self.accuracy:.2%} per example (top-5 {self.top5_accuracy:.2%}), on "
            f"{self.examples:,} of {self.expected:,} examples{partial} ({self.clips:,} clips)"
        )


class Evaluator:
    """Averages the softmax of each example's clips, over all batches and ranks.

    clips: the loader that is evaluated, or a table of its clips such as `store.table()` gives.
    label: the integer column that holds the truth. Clips without one are left out.
    expected: the official number of examples, if some may be missing from `clips`.
    distributed: whether all ranks share the work; by default, whether the loader's do.
    """

    def __init__(
        self,
        clips: Loader | pd.DataFrame,
        *,
        label: str = "label",
        expected: int | None = None,
        distributed: bool | None = None,
    ) -> None:
        self._loader = clips if isinstance(clips, Loader) else None
        self._distributed = distributed
        columns = list(dict.fromkeys(["clip_id", "video", "example", "task", label]))
        table = clips.table(columns) if isinstance(clips, Loader) else clips
        if absent := [name for name in columns if name not in table.columns]:
            raise InputError(f"The table of clips lacks the column {absent[0]!r}.")
        if not pd.api.types.is_numeric_dtype(table[label]):
            raise InputError(f"The column {label!r} must hold class numbers to be the truth.")
        table = table[columns].sort_values("clip_id")
        self._ids = table["clip_id"].to_numpy(np.int64)
        truth = table[label].fillna(-1).to_numpy(np.int64)
        labelled = truth >= 0
        if not labelled.any():
            raise InputError(f"None of these clips has a {label}, so there is nothing to score.")
        # A whole video may be one example whose clips have different labels.
        groups = table[labelled].groupby(["video", "example", label], dropna=False).ngroup()
        self._example_of = np.full(len(table), -1)
        self._example_of[labelled] = groups.to_numpy()
        _, firsts, self._sizes = np.unique(groups, return_index=True, return_counts=True)
        self._truth = truth[labelled][firsts]
        self._tasks = table["task"].to_numpy()[labelled][firsts]
        self._expected = len(firsts) if expected is None else expected
        if self._expected < len(firsts):
            raise InputError(
                f"expected is {expected}, but these clips make {len(firsts)} examples."
            )
        self.reset()

    def reset(self) -> None:
        """Forget all scores, before another pass."""
        self._sums: torch.Tensor | None = None
        self._seen = np.zeros(len(self._ids), np.int64)

    @torch.inference_mode()
    def update(self, batch: Mapping[str, Any], logits: torch.Tensor) -> None:
        """Add `logits` (B, classes) for a batch, or (B, window, classes) for one of windows."""
        ids = torch.as_tensor(batch["clip_id"]).cpu().numpy()
        if logits.shape[:-1] != ids.shape or logits.shape[-1] <= self._truth.max():
            raise InputError(
                f"Expected logits of the shape {(*ids.shape, 'classes')}, with at least "
                f"{self._truth.max() + 1} classes, not {tuple(logits.shape)}."
            )
        valid = torch.as_tensor(batch["valid"]).cpu().numpy().reshape(-1)
        ids = ids.reshape(-1)
        places = self._ids.searchsorted(ids) % len(self._ids)
        if (unknown := valid & (self._ids[places] != ids)).any():
            raise InputError(f"Clip {ids[unknown][0]} is not one of this evaluator's clips.")
        counted = np.flatnonzero(valid & (self._example_of[places] >= 0))
        if self._sums is None:
            self._sums = torch.zeros(len(self._truth), logits.shape[-1], device=logits.device)
        scores = logits.flatten(0, -2)[torch.from_numpy(counted)].float().softmax(-1)
        examples = torch.from_numpy(self._example_of[places[counted]]).to(logits.device)
        self._sums.index_add_(0, examples, scores)
        np.add.at(self._seen, places[counted], 1)

    @torch.inference_mode()
    def compute(self) -> Evaluation:
        """The result so far. Where ranks share the work, all must call this, and all get it."""
        if self._sums is None:
            raise InputError("There are no scores yet. Call update(batch, logits) for each batch.")
        sums, seen = self._sums.clone(), torch.tensor(self._seen, device=self._sums.device)
        if self._is_shared():
            dist.all_reduce(sums)
            dist.all_reduce(seen)
        counts = seen.cpu().numpy()
        if counts.max() > 1:
            raise InputError(
                f"Clip {self._ids[counts.argmax()]} was scored {counts.max()} times. Call reset() "
                "before each pass, and evaluate on a loader without balanced= or replay=."
            )
        if sums.isnan().any():
            raise InputError(
                "Some logits are NaN or infinite, so their examples have no best class."
            )
        clips = np.bincount(self._example_of[counts > 0], minlength=len(self._truth))
        scored = clips > 0
        if not scored.any():
            raise InputError("No batch so far had a valid clip with a label.")
        # A stable sort settles a tie as argmax does, for the lowest class.
        best = sums.cpu().argsort(dim=1, descending=True, stable=True)[:, :5].numpy()[scored]
        hits = best == self._truth[scored, None]
        right = pd.Series(hits[:, 0])
        return Evaluation(
            accuracy=float(right.mean()),
            top5_accuracy=float(hits.any(axis=1).mean()),
            mean_class_accuracy=float(right.groupby(self._truth[scored]).mean().mean()),
            task_accuracy=right.groupby(self._tasks[scored]).mean().to_dict(),
            examples=int(scored.sum()),
            expected=self._expected,
            partial=int((scored & (clips < self._sizes)).sum()),
            clips=int(clips.sum()),
            correct=tuple(right.tolist()),
        )

    def _is_shared(self) -> bool:
        if self._distributed is not None:
            return self._distributed
        return self._loader is not None and self._loader.world_size > 1 and bool(group_ranks())
