"""EPIC-KITCHENS-100: actions in long videos, found by id in any of the layouts in use."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from vcodes.datasets.cells import list_column
from vcodes.datasets.dataset import ANY_CASE, MAX_NUMBER, Annotations, Recipe, SplitFiles
from vcodes.datasets.files import VIDEO_SUFFIXES, Listing, Root, stem
from vcodes.datasets.formats import Columns, read_table
from vcodes.datasets.splits import note_leaks
from vcodes.datasets.table import Table
from vcodes.errors import InputError
from vcodes.file_names import suffix
from vcodes.wording import counted, some

VIDEO_ID = re.compile(r"P[0-9]{2}_[0-9]{2,3}", re.IGNORECASE)
FRAMES = re.compile(rf"{VIDEO_ID.pattern}(\.tar)?", re.IGNORECASE)
OFFICIAL_CLASSES = {"noun": 300, "verb": 97}
LAST_PARTICIPANT = 37
TIMES = ["narration_id", "video_id", "start_timestamp", "stop_timestamp"]
WORDS = ["narration", "verb", "noun"]
NUMBERS = ["verb_class", "noun_class"]
LISTS = ["all_nouns", "all_noun_classes"]
SOUGHT = "P01_01.MP4 (a file or a folder of chunks), P01_01.tar or a folder P01_01, at any depth"


class EpicRecipe(Recipe):
    examples: Annotated[Literal["actions", "videos"], ANY_CASE] = "actions"
    label: Annotated[Literal["noun", "verb"], ANY_CASE] = "noun"
    prefer: Annotated[Literal["videos", "frames"], ANY_CASE] = "videos"
    skip: tuple[str, ...] = ()
    annotations: SplitFiles

    def read(self, root: Root, notes: list[str]) -> Annotations:
        listing = root.walk(notes, self.skip, FRAMES)
        files = root.find_splits(listing, self.annotations, notes)
        names = self._class_names(root, listing, notes)
        parts: list[pd.DataFrame] = []
        for split, path in files.items():
            # Only the test file comes without labels. In another, their absence is a mistake.
            required = TIMES if split == "test" else [*TIMES, f"{self.label}_class"]
            table = read_table(root, path, Columns.named(required, WORDS + NUMBERS + LISTS))
            earlier = {key for part in parts for key in part["example"]}
            part = _actions(table, earlier, f"{self.label}_class", len(names))
            parts.append(part.assign(split=split))
        actions = pd.concat(parts, ignore_index=True)
        note_leaks(actions["video"], actions["split"], "video", notes)

        paths = self._paths(listing, notes)
        actions["source"] = actions["video"].map({v: root.url_of(p) for v, p in paths.items()})
        actions["frame_rate"] = actions["video"].map({v: _rate(v, p) for v, p in paths.items()})
        last = actions["task"].to_numpy().max(initial=LAST_PARTICIPANT)
        tasks = [f"P{number:02}" for number in range(last + 1)]
        if self.examples == "actions":
            return Annotations(actions, names, SOUGHT, tasks)
        labels = actions.sort_values(["start", "example"]).rename(
            columns={"example": "narration_id"}
        )
        return Annotations(_videos(actions), names, SOUGHT, tasks, labeller=LargestOverlap(labels))

    def _class_names(self, root: Root, listing: Listing, notes: list[str]) -> list[str]:
        name = f"EPIC_100_{self.label}_classes"
        names = [str(number) for number in range(OFFICIAL_CLASSES[self.label])]
        path = root.find_table(listing, [name])
        if path is None:
            notes.append(
                f"Classes are named by their number, since there is no {name}.csv. "
                "A store matches classes by name, so add that file before encoding or not at all."
            )
            return names
        table = read_table(root, path, Columns.named(["id", "key"]))
        numbers, keys = table.integers("id", MAX_NUMBER), table.text("key")
        table.refuse(numbers.duplicated(), "id", "is repeated")
        table.refuse(keys.duplicated() | (keys == ""), "key", "is repeated")
        known = dict(zip(numbers, keys, strict=True))
        return [known.get(number, str(number)) for number in range(max(known, default=-1) + 1)]

    def _paths(self, listing: Listing, notes: list[str]) -> dict[str, str]:
        """The one copy of each video to read."""

        def rank(path: str) -> tuple[bool, bool, str]:
            unwanted = (suffix(path) in VIDEO_SUFFIXES) != (self.prefer == "videos")
            # A tar cut short shows it. A folder that was only half unpacked does not.
            return unwanted, suffix(path) == "", path

        paths: dict[str, str] = {}
        doubled = set()
        for path in sorted(listing.videos, key=rank):
            if VIDEO_ID.fullmatch(stem(path)):
                best = paths.setdefault(stem(path).upper(), path)
                if best != path and rank(best)[:2] == rank(path)[:2]:
                    doubled.add(best)
        if doubled:
            notes.append(
                f"{counted(len(doubled), 'video')} found twice. Reading {some(sorted(doubled))}."
            )
        return paths


def _rate(video: str, path: str) -> float:
    """Frames were extracted at 60 a second from ids like P01_11, and at 50 from P01_101."""
    if suffix(path) in VIDEO_SUFFIXES:
        return np.nan
    return 50.0 if len(video) == len("P01_101") else 60.0


def _actions(table: Table, earlier: set[str], label: str, classes: int) -> pd.DataFrame:
    keys, videos = table.text("narration_id"), table.parsed("video_id", _video_id)
    starts, stops = table.spans("start_timestamp", "stop_timestamp", open_ended=False)
    rows = pd.DataFrame({"example": keys, "video": videos, "start": starts, "stop": stops})
    rows["label"] = table.integers(label, classes) if label in table else -1
    rows["task"] = videos.map(lambda video: int(video[1:3]))
    rows["participant"] = videos.map(lambda video: video[:3])
    for column in WORDS:
        rows[column] = table.text(column).replace("", None).astype("string")
    for column in NUMBERS:
        numbers = table.integers(column, MAX_NUMBER) if column in table else None
        rows[column] = pd.Series(numbers, index=rows.index, dtype="Int64")
    for column, parse, item in zip(LISTS, (_items, _integer_items), (str, int), strict=True):
        rows[column] = list_column(table.parsed(column, parse).tolist(), item).set_axis(rows.index)
    distinct = ~table.values.astype(str).duplicated()
    clashes = (keys.duplicated() & distinct) | keys.isin(earlier) | (keys == "")
    table.refuse(clashes, "narration_id", "also names an earlier row, of this or another split")
    return rows[distinct]


def _video_id(text: str) -> str:
    if not VIDEO_ID.fullmatch(text):
        raise ValueError("is not an id such as P01_11")
    return text.upper()


def _items(text: str) -> list[str] | None:
    """The items of a list as Python or JSON writes it."""
    if not text:
        return None
    if not (text.startswith("[") and text.endswith("]")):
        raise ValueError("is not a list in square brackets")
    items = re.findall(r"""'([^']*)'|"([^"]*)"|([^,;\s][^,;]*)""", text[1:-1])
    return ["".join(item).strip() for item in items]


def _integer_items(text: str) -> list[int] | None:
    items = _items(text)
    if items and not all(item.isdecimal() and len(item) < 10 for item in items):
        raise ValueError("is not a list of whole numbers")
    return None if items is None else [int(item) for item in items]


def _videos(actions: pd.DataFrame) -> pd.DataFrame:
    columns = ["video", "source", "frame_rate", "task", "split", "participant"]
    videos = actions[columns].drop_duplicates()
    if shared := sorted(set(videos.loc[videos["video"].duplicated(), "video"])):
        raise InputError(
            f"A whole video can be in one split only, but {some(shared)} has actions in several. "
            "Use the recipe ek100, or split the annotations by video."
        )
    return videos.assign(example=videos["video"])


@dataclass(frozen=True, eq=False)
class LargestOverlap:
    """Labels each clip by the action that covers most of it. Of equals, the earliest wins."""

    actions: pd.DataFrame

    def __call__(self, clips: pd.DataFrame) -> pd.DataFrame:
        chosen, overlap = np.full(len(clips), -1), np.zeros(len(clips))
        clip_starts, clip_stops = clips[["start", "stop"]].to_numpy(dtype=float).T
        for video, places in clips.groupby("video").indices.items():
            starts, stops = clip_starts[places], clip_stops[places]
            spans = self.actions.loc[self.actions["video"] == video, ["start", "stop"]]
            for action, start, stop in spans.itertuples():
                shared = np.minimum(stops, stop) - np.maximum(starts, start)
                fraction = np.round(shared / (stops - starts), 6)
                better = fraction > overlap[places]
                chosen[places[better]], overlap[places[better]] = action, fraction[better]
        columns = ["label", "narration_id", *WORDS, *NUMBERS, *LISTS]
        labels = self.actions[columns].reindex(chosen).set_axis(clips.index)
        labels["label"] = labels["label"].fillna(-1).astype("int64")
        return clips.assign(**labels, overlap=overlap)
