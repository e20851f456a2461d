"""From a recipe and a root to the examples to encode."""

from collections.abc import Sequence
from dataclasses import replace
from os import fspath
from pathlib import Path

import pandas as pd

from vcodes.datasets import selection
from vcodes.datasets.dataset import COLUMNS, DEFAULTS, REASON, Dataset, Recipe
from vcodes.datasets.epic import EpicRecipe
from vcodes.datasets.files import Root
from vcodes.datasets.folder import FolderRecipe
from vcodes.datasets.images import Core50Recipe, ImageNetRecipe
from vcodes.datasets.kinetics import KineticsRecipe
from vcodes.datasets.lists import HmdbRecipe, UcfRecipe
from vcodes.datasets.manifest import ManifestRecipe
from vcodes.errors import InputError
from vcodes.recipe import Location, read_recipe, validated
from vcodes.wording import counted, some

KINDS: dict[str, type[Recipe]] = {
    "core50": Core50Recipe,
    "ek100": EpicRecipe,
    "folder": FolderRecipe,
    "hmdb51": HmdbRecipe,
    "imagenet": ImageNetRecipe,
    "kinetics": KineticsRecipe,
    "manifest": ManifestRecipe,
    "ucf101": UcfRecipe,
}


def load_recipe(dataset: Location) -> Recipe:
    values = {"name": Path(dataset).stem} | read_recipe("datasets", dataset)
    kind = values.pop("kind", None)
    if not isinstance(kind, str) or kind.strip().lower() not in KINDS:
        raise InputError(
            f"{fspath(dataset)}: kind must be one of {', '.join(KINDS)}, not {kind!r}. "
            "`vcodes recipes NAME` prints a recipe to start from."
        )
    return validated(KINDS[kind.strip().lower()], values, fspath(dataset))


def find_examples(
    dataset: Location,
    root: Location | None = None,
    *,
    splits: Sequence[str] = (),
    tasks: Sequence[str | int] = (),
    limit: int | None = None,
    deal_tasks: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Read the annotations of `dataset`, a shipped recipe or a TOML file, and find their files.

    `root` is a path or fsspec URL, by default `data/<recipe name>`. `splits` and `tasks` (names or
    numbers) pick a part, of which `limit` keeps that many examples; a larger limit keeps the same
    ones and more. `deal_tasks` first replaces the tasks by that many groups of classes, in an
    order that `seed` fixes.
    """
    recipe = load_recipe(dataset)
    location = f"data/{recipe.name}" if root is None else root
    notes: list[str] = []
    try:
        place = Root.at(location)
        annotations = recipe.read(place, notes)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {fspath(location)}: {error}") from None
    if annotations.rows.empty:
        raise InputError(f"The annotations in {place.url} list no examples.")
    annotations = replace(annotations, rows=_completed(annotations.rows))
    if deal_tasks is not None:
        annotations = selection.deal(annotations, deal_tasks, seed, notes)

    rows = selection.in_splits(annotations.rows, splits, notes)
    rows = selection.in_tasks(rows, tasks, annotations.tasks)
    found = rows["source"].notna()
    missing = rows[~found].groupby(["video", REASON]).size().reset_index()
    missing.columns = ["video", "reason", "examples"]
    if not found.any():
        raise InputError(
            f"Found none of the {counted(len(missing), 'selected video')} in {place.url}, such as "
            f"{missing['video'][0]} ({missing['reason'][0]}). Looked for {annotations.sought}. "
            f"{place.contents() if place.fs.isdir(place.path) else ''}".strip()
        )
    rows = rows[found] if limit is None else selection.first(rows[found], limit)
    rows = rows.drop(columns=REASON).sort_values(["video", "start", "example"], ignore_index=True)
    return Dataset(
        name=recipe.name,
        root=place.url,
        examples=rows,
        classes=annotations.classes,
        tasks=annotations.tasks,
        missing=missing,
        notes=notes,
        listed=pd.Index(annotations.rows["example"]),
        labeller=annotations.labeller,
    )


def _completed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with every common column, in order."""
    defaults = {**DEFAULTS, REASON: "no file"}
    rows = rows.assign(**{name: value for name, value in defaults.items() if name not in rows})
    rows = rows.astype({name: type(DEFAULTS[name]) for name in DEFAULTS if name != "split"})
    repeats = rows["example"].duplicated(keep=False)
    if repeats.any():
        name = rows.loc[repeats, "example"].iloc[0]
        sources = rows.loc[rows["example"] == name, "source"]
        raise InputError(f"{some(sources.tolist())} would all be the example {name}. Keep one.")
    return rows[COLUMNS + [name for name in rows if name not in COLUMNS]].reset_index(drop=True)
