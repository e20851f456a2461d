"""The user's own table: a `path` for each example, and whatever else is known of it."""

import re
from math import isnan
from typing import Literal, get_args

import pandas as pd
from pydantic import Field

from vcodes.datasets.cells import whole_number
from vcodes.datasets.dataset import COLUMNS, MAX_NUMBER, Annotations, Recipe, positions
from vcodes.datasets.files import (
    VIDEO_SUFFIXES,
    Root,
    stem,
)
from vcodes.datasets.formats import Columns, read_table
from vcodes.datasets.manifest_paths import existing_sources, locate_manifest, video_name
from vcodes.datasets.splits import hints_held_out, note_leaks, standard_split
from vcodes.datasets.table import Table
from vcodes.errors import InputError
from vcodes.file_names import IMAGE_SUFFIXES, natural_order, suffix
from vcodes.wording import counted, some

Role = Literal["path", "start", "stop", "label", "task", "split", "example", "frame_rate"]
ROLES: tuple[Role, ...] = get_args(Role)
TAKEN = {*COLUMNS, "clip_id", "clip", "frames", "version", "refreshes", "codes", "valid"}
MOST_SPLITS = 20


class ManifestRecipe(Recipe):
    frame_rate: float = Field(default=25, gt=0, le=1000)
    columns: dict[Role, tuple[str, ...]] = Field(default_factory=dict)

    def read(self, root: Root, notes: list[str]) -> Annotations:
        folder, name = locate_manifest(root)
        headings = {str(role): self.columns.get(role) or (role,) for role in ROLES}
        table = read_table(folder, name, Columns(headings, ["path"]))
        videos = table.parsed("path", lambda path: video_name(path, folder))
        sources = existing_sources(videos.unique(), folder)
        starts, stops = table.spans("start", "stop", open_ended=True)
        if unread := _unread_times(table):
            notes.append(f"Only start and stop cut a video. Not read as times: {some(unread)}.")
        labels, classes = _numbered(table, "label", notes)
        tasks, task_names = _numbered(table, "task", notes)
        if task_names:
            table.refuse(tasks < 0, "task", "is not a task")
        rows = pd.DataFrame(
            {
                "video": videos,
                "source": videos.map(sources),
                "frame_rate": self._frame_rates(table, videos, notes),
                "start": starts,
                "stop": stops,
                "label": labels,
                "task": tasks.clip(lower=0),
                "split": _splits(table, name, videos, notes),
            }
        )
        rows = rows.join(pd.DataFrame(_carried(table, notes), index=rows.index))
        rows = _keyed(table, rows, classes, task_names or ["0"], notes)
        note_leaks(rows["video"], rows["split"], "video", notes)
        gaps = frozenset(range(len(classes))) - set(labels.unique().tolist())
        sought = f"each path of {table.url}, relative ones from {folder.url}"
        return Annotations(rows, classes, sought, task_names or ["0"], gaps)

    def _frame_rates(self, table: Table, videos: pd.Series, notes: list[str]) -> pd.Series:
        timed = VIDEO_SUFFIXES | IMAGE_SUFFIXES
        of_frames = videos.map(
            lambda video: suffix(re.split(r"::|\?\w+=", video)[0]) not in timed
        ).astype(bool)
        rates = table.numbers("frame_rate")
        table.refuse((rates <= 0) | (rates > 1000), "frame_rate", "is not between 0 and 1,000")
        if (of_frames & rates.isna()).any():
            notes.append(
                f"Folders and tars of frames play at {self.frame_rate:g} frames a second, "
                "unless a frame_rate column gives another rate."
            )
        rates = rates.fillna(self.frame_rate).where(of_frames)
        differs = of_frames & (rates != rates.groupby(videos).transform("first"))
        table.refuse(differs, "frame_rate", "differs from that of an earlier row with this path")
        return rates


def _unread_times(table: Table) -> list[str]:
    """Columns such as `start_frame` or `duration` that may have been meant to cut the videos."""
    words = {"start", "begin"} if "start" not in table else set()
    words |= {"stop", "end", "duration"} if "stop" not in table else set()
    return [column for column in table.values if words & set(column.split("_"))]


def _numbered(table: Table, column: str, notes: list[str]) -> tuple[pd.Series, list[str]]:
    """A label or task column as numbers, -1 for none, and the names by number."""
    texts = table.names(column)
    numbers = {text: whole_number(text) for text in texts.unique() if text}
    words = [text for text, number in numbers.items() if number is None]
    if not words:
        values = texts.map(numbers).fillna(-1).astype("int64")
        beyond = (values < -1) | (values >= MAX_NUMBER)
        table.refuse(beyond, column, f"is not from 0 to {MAX_NUMBER - 1:,}, nor -1 for none")
        return values, [str(number) for number in range(values.to_numpy().max(initial=-1) + 1)]
    if len(words) < len(numbers):
        notes.append(
            f"Every {column} is taken as a name, since some are not numbers: {some(words)}."
        )
    # Tasks are learnt in order, so day2 must come before day10.
    names = sorted(numbers, key=natural_order if column == "task" else None)
    return positions(texts, names), names


def _splits(table: Table, name: str, videos: pd.Series, notes: list[str]) -> pd.Series | str:
    if "split" in table:
        return table.splits("split")
    for column in sorted(set(table.values) - set(ROLES)):
        if _names_splits(column, set(table.text(column).unique()) - {""}):
            raise InputError(
                f"{table.url} has no split column, so all of it would be train, but its column "
                f"{column} names splits. Rename that column to split, or add one."
            )
    named = {standard_split(word) for word in re.split(r"[\W_]+", stem(name))} - {None}
    if named in ({"val"}, {"test"}):
        split = str(named.pop())
        notes.append(f"{name} has no split column, so by its name it is the {split} split.")
        return split
    folders = {video.rpartition("/")[0] for video in videos if not video.startswith("/")}
    if doubtful := sorted(filter(hints_held_out, folders)):
        notes.append(f"There is no split column, so these also count as train: {some(doubtful)}.")
    return "train"


def _names_splits(column: str, texts: set[str]) -> bool:
    """Whether a column, such as `subset` or `is_test`, seems to hold some rows out."""
    if len(texts) > MOST_SPLITS:
        return False
    splits = {standard_split(text) for text in texts}
    if "train" in splits:
        return any(map(hints_held_out, texts))
    flags = {text.lower() for text in texts} in ({"0", "1"}, {"false", "true"})
    return (
        bool(standard_split(column.removeprefix("is_")))
        if flags
        else bool(splits) and None not in splits
    )


def _carried(table: Table, notes: list[str]) -> dict[str, pd.Series]:
    """The user's other columns, renamed where a store uses the name itself."""
    carried = {}
    for column in sorted(set(table.values) - set(ROLES)):
        name = column.rstrip("_")
        if name in TAKEN or name in ROLES:
            notes.append(f"The column {name} is stored as manifest_{name}.")
            name = f"manifest_{name}"
        if name != column and name in table:
            raise InputError(f"{table.url}: {column} would be stored as {name}. Rename one.")
        carried[name] = table.carried(column, ["start", "stop"])
    return carried


def _keyed(
    table: Table, rows: pd.DataFrame, classes: list[str], tasks: list[str], notes: list[str]
) -> pd.DataFrame:
    """Give each row a key that depends on no other row, and drop exact repeats."""
    if "example" in table:
        keys = table.text("example")
        table.refuse(keys == "", "example", "is empty")
    else:
        labels = [*classes, ""]
        columns = (
            rows[name].tolist() for name in ("video", "start", "stop", "split", "label", "task")
        )
        keys = pd.Series(
            [
                "|".join(
                    [
                        video,
                        _span(start, stop),
                        split,
                        _escaped(labels[label]),
                        _escaped(tasks[task]),
                    ]
                )
                for video, start, stop, split, label, task in zip(*columns, strict=True)
            ],
            index=rows.index,
        )
    rows = rows.assign(example=keys)
    repeats = rows[keys.duplicated(keep=False)].astype(str).duplicated()
    if repeats.any():
        numbers = repeats.index[repeats].tolist()
        notes.append(f"Ignored {counted(len(numbers), 'repeated row')}: {some(numbers)}.")
        rows = rows.drop(numbers)
    turn = rows.groupby("example").cumcount()
    if not turn.any():
        return rows
    if "example" in table:
        table.refuse(turn > 0, "example", "is also the name of an earlier, different row")
    notes.append(
        f"Rows {some(turn.index[turn > 0].tolist())} differ from earlier ones only in carried "
        "columns, and are told apart by their order. An example column would name them for good."
    )
    return rows.assign(
        example=rows["example"].where(turn == 0, rows["example"] + "|#" + (turn + 1).astype(str))
    )


def _span(start: float, stop: float) -> str:
    return f"{start}-{'' if isnan(stop) else stop}"


def _escaped(name: str) -> str:
    return name.replace("%", "%25").replace("|", "%7C").replace("#", "%23")
