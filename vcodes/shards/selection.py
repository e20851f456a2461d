"""Choosing clips by task, label and video, the same way when sharding and when loading."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vcodes.errors import InputError
from vcodes.recipe import Settings
from vcodes.wording import several, some

Names = str | Iterable[str]
NamesOrNumbers = str | int | Iterable[str | int]


class Selection(Settings):
    """A clip is selected if it matches every field that is not empty."""

    task: tuple[int, ...] = ()
    label: tuple[int, ...] = ()
    video: tuple[str, ...] = ()

    def matches(self, clips: Any) -> np.ndarray:
        """A mask over `clips`: an Arrow table, or records with the fields that are needed."""
        mask = np.ones(len(clips), bool)
        for name, wanted in (("task", self.task), ("label", self.label)):
            if wanted:
                mask &= np.isin(np.asarray(clips[name]), wanted)
        if self.video:
            mask &= np.asarray(pc.is_in(clips["video"], pa.array(self.video)))
        return mask

    def __str__(self) -> str:
        return "; ".join(f"{name} {listing(values)}" for name, values in self if values)


def select(
    task: NamesOrNumbers,
    label: NamesOrNumbers,
    video: Names,
    tasks: Sequence[str],
    classes: Sequence[str],
) -> Selection:
    return Selection(
        task=numbers("task", task, tasks),
        label=numbers("label", label, classes),
        video=tuple(sorted({str(name) for name in several(video)})),
    )


def numbers(kind: str, values: NamesOrNumbers, names: Sequence[str]) -> tuple[int, ...]:
    """An integer is a number. Text is a name, in any case if that is clear, or else a number."""
    by_name = {name: number for number, name in enumerate(names)}
    spellings = Counter(name.casefold() for name in names)
    alike = {name.casefold(): n for name, n in by_name.items() if spellings[name.casefold()] == 1}
    found = set()
    for value in several(values):
        if isinstance(value, str) and value in by_name:
            found.add(by_name[value])
        elif isinstance(value, str) and value.casefold() in alike:
            found.add(alike[value.casefold()])
        elif isinstance(value, Integral) or str(value).removeprefix("-").isdecimal():
            found.add(int(value))
        else:
            raise InputError(
                f"There is no {kind} {value!r}. Give a number or one of: {listing(names)}."
            )
    return tuple(sorted(found))


def chosen_splits(wanted: Names, present: Iterable[str], where: str) -> list[str]:
    present = sorted(present)
    names = sorted({str(name).lower() for name in several(wanted)})
    for name in names:
        if name not in present:
            raise InputError(f"{where} has no split {name!r}. Its splits are: {listing(present)}.")
    return names or present


def listing(values: Sequence[object], most: int = 12) -> str:
    return some(values, most) or "none"
