"""What a recipe reads, and what is left of it after selection."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import nan
from typing import Annotated

import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from vcodes.datasets.files import Root
from vcodes.datasets.splits import split_name
from vcodes.recipe import Settings

ClipLabeller = Callable[[pd.DataFrame], pd.DataFrame]

DEFAULTS = {"frame_rate": nan, "start": 0.0, "stop": nan, "label": -1, "task": 0, "split": "train"}
COLUMNS = ["example", "video", "source", *DEFAULTS]
# Labels and tasks are positions in lists of names, which a store keeps whole.
MAX_NUMBER = 1_000_000
# Why a row has no source. A recipe's own columns never begin with an underscore.
REASON = "_reason"


@dataclass(frozen=True, eq=False)
class Dataset:
    """The selected examples of a dataset whose sources exist.

    `examples` has a row per example, with the rows of one source adjacent and in time order:

    - `example`: a unique key, independent of the root and of the order of the annotations.
    - `video`, `source`: the name of the video, and its absolute path or URL.
    - `frame_rate`: frames a second for a folder or tar of frames, else NaN.
    - `start`, `stop`: seconds in the source. A `stop` of NaN is its end.
    - `label`, `task`: positions in `classes` and `tasks`. A `label` of -1 is none.
    - `split`, then the recipe's own columns.

    `missing` has `video`, `reason` and `examples` (a count) for selected annotations without a
    source. `notes` are lines to show the user. `listed` has the key of every annotation, selected
    or not.
    """

    name: str
    root: str
    examples: pd.DataFrame
    classes: list[str]
    tasks: list[str]
    missing: pd.DataFrame
    notes: list[str]
    listed: pd.Index
    labeller: ClipLabeller | None = field(default=None, repr=False)

    def label_clips(self, clips: pd.DataFrame) -> pd.DataFrame:
        """Label clips, given as their example's columns with their own `start` and `stop`."""
        return clips if self.labeller is None else self.labeller(clips)


@dataclass(frozen=True, eq=False)
class Annotations:
    """Every example that a recipe knows of. `source` is null where there is no file.

    `rows` may leave out the columns in `DEFAULTS`. `gaps` are the numbers in `classes` that only
    hold a place. `sought` says which files the recipe looked for.
    """

    rows: pd.DataFrame
    classes: list[str]
    sought: str
    tasks: list[str] = field(default_factory=lambda: ["0"])
    gaps: frozenset[int] = frozenset()
    labeller: ClipLabeller | None = None


def _split(name: str) -> str:
    if split := split_name(name):
        return split
    raise ValueError("a split's name takes ASCII letters, digits, _ and - only")


# For each split, the patterns that its annotation file may match, best first.
SplitFiles = Annotated[
    dict[
        Annotated[str, AfterValidator(_split)], tuple[Annotated[str, Field(pattern=r"[^./]")], ...]
    ],
    Field(min_length=1),
]


# For a setting with fixed choices.
ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Recipe(Settings):
    """The settings of one kind of dataset, and the way to read it."""

    name: str = Field(pattern=r"^[\w.-]+$")
    description: str = ""

    @abstractmethod
    def read(self, root: Root, notes: list[str]) -> Annotations:
        """Read what lies at `root`, adding to `notes` whatever the user should know."""


def positions(values: pd.Series, names: Iterable[str]) -> pd.Series:
    """The position of each value among `names`, or -1."""
    return pd.Series(pd.Index(names, dtype=object).get_indexer(values), index=values.index)
