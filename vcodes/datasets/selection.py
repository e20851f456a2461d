"""Choosing a part of a dataset: by split, by task, and by number."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vcodes.datasets.dataset import Annotations
from vcodes.datasets.splits import split_name
from vcodes.errors import InputError
from vcodes.wording import some


def deal(annotations: Annotations, count: int, seed: int, notes: list[str]) -> Annotations:
    """Make `count` tasks of equally many classes. The first task also takes the remainder."""
    if annotations.labeller is not None:
        raise InputError(
            "--tasks deals classes into tasks, but a whole video holds many classes. "
            "Leave it out, or use a recipe with one example per action."
        )
    classes = [label for label in range(len(annotations.classes)) if label not in annotations.gaps]
    if not 1 <= count <= len(classes):
        raise InputError(
            f"--tasks must be from 1 to the number of classes, {len(classes)}, not {count}."
        )
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    # The extra last place serves the label -1.
    task_of = np.zeros(len(annotations.classes) + 1, dtype=np.int64)
    task_of[classes] = deal_classes(len(classes), count, seed)
    labels = annotations.rows["label"].to_numpy()
    if (labels < 0).any():
        notes.append("Examples without a label are in task 0.")
    rows = annotations.rows.assign(task=task_of[labels])
    return replace(annotations, rows=rows, tasks=[str(task) for task in range(count)])


def deal_classes(classes: int, count: int, seed: int, base: int = 0) -> np.ndarray:
    """The task of each class. `base` classes make a task of their own before the other `count`."""
    # Unlike default_rng, RandomState is frozen: a seed means one order in every NumPy release.
    order = np.random.RandomState(seed).permutation(classes)
    share, remainder = divmod(classes - base, count)
    sizes = [base] * bool(base) + [share + remainder] + [share] * (count - 1)
    return np.repeat(np.arange(len(sizes)), sizes)[np.argsort(order)]


def in_splits(rows: pd.DataFrame, splits: Sequence[str], notes: list[str]) -> pd.DataFrame:
    present = sorted(rows["split"].unique())
    for split in splits:
        if split_name(split) not in present:
            reasons = [note for note in notes if note.startswith(f"The {split_name(split)} split")]
            message = f"There is no split {split!r}. The splits are {some(present, 20)}."
            raise InputError(" ".join([message, *reasons]))
    return rows[rows["split"].isin([split_name(split) for split in splits])] if splits else rows


def in_tasks(rows: pd.DataFrame, tasks: Sequence[str | int], names: list[str]) -> pd.DataFrame:
    if not tasks:
        return rows
    present = sorted(rows["task"].unique().tolist())
    # Later entries win: an exact name, then one in another letter case, then a number.
    numbers = {str(task): task for task in present}
    numbers |= {names[task].lower(): task for task in present}
    numbers |= {names[task]: task for task in present}
    wanted = []
    for task in tasks:
        text = str(task).strip()
        number = numbers.get(text, numbers.get(text.lower())) if isinstance(task, str) else task
        if number not in present:
            known = [names[n] if names[n] == str(n) else f"{names[n]} ({n})" for n in present]
            raise InputError(f"The selected splits have no task {task!r}, only {some(known, 40)}.")
        wanted.append(number)
    return rows[rows["task"].isin(wanted)]


def first(rows: pd.DataFrame, limit: int) -> pd.DataFrame:
    """`limit` examples, taken from each class and split in turn, beginning with train."""
    if limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}.")
    order = rows[["label", "split"]].assign(
        held_out=rows["split"] != "train",
        draw=pd.util.hash_array(rows["example"].to_numpy(dtype=object)),
    )
    order = order.sort_values("draw")
    order["turn"] = order.groupby(["label", "split"]).cumcount()
    # Ranking within each split makes the splits alternate even where their classes differ.
    order = order.sort_values(["turn", "label"])
    order["place"] = order.groupby("split").cumcount()
    order = order.sort_values(["place", "held_out", "split"])
    return rows.loc[order.index[:limit]]
