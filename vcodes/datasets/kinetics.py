"""Kinetics-400, -600 and -700: trimmed YouTube clips, labelled by the official tables."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from pydantic import Field

from vcodes.datasets.dataset import REASON, Annotations, Recipe, SplitFiles, positions
from vcodes.datasets.files import Root, stem
from vcodes.datasets.formats import Columns, from_records, parse_json, read_table, read_text
from vcodes.datasets.splits import note_leaks, standard_split
from vcodes.datasets.table import Table
from vcodes.errors import InputError
from vcodes.file_names import suffix
from vcodes.wording import counted, some

CLIP = ["youtube_id", "time_start", "time_end"]
JSON_KEYS = {"annotations", "label", "segment", "subset"}
SOUGHT = "<id>_<start:06>_<end:06>.mp4 or <id>.mp4, in <split>/, <split>/<label>/ or replacement/"


class KineticsRecipe(Recipe):
    classes: int = Field(ge=1)
    skip: tuple[str, ...] = ()
    annotations: SplitFiles

    def read(self, root: Root, notes: list[str]) -> Annotations:
        listing = root.walk(notes, self.skip)
        files = root.find_splits(listing, self.annotations, notes)
        parts = [_clips(_table(root, path, split), split, notes) for split, path in files.items()]
        rows = pd.concat(parts, ignore_index=True)
        rows = rows[~rows.duplicated(["video", "split", "label"])]
        note_leaks(rows["youtube_id"], rows["split"], "YouTube id", notes)

        classes = sorted(set(rows["label"].unique()) - {""})
        if classes and len(classes) != self.classes:
            notes.append(
                f"The annotations name {len(classes)} classes where {self.name} has "
                f"{self.classes}, so labels are not the official numbers."
            )
        # The editions share clips but not always their labels, so the key names the edition.
        keys = f"{self.name}/" + rows["split"] + "/" + rows["video"]
        keys = keys.mask(keys.duplicated(keep=False), keys + "/" + rows["label"])
        paths, unclear = _match(rows, listing.videos, notes)
        rows = rows.assign(
            example=keys,
            source=rows["video"].map(paths.map(root.url_of)),
            label=positions(rows["label"], classes),
        )
        rows[REASON] = "no file"
        rows.loc[rows["video"].isin(unclear), REASON] = (
            "a file named by id alone may be another clip"
        )
        return Annotations(rows, classes, SOUGHT)


def _table(root: Root, path: str, split: str) -> Table:
    # Only test files come without labels. In another, their absence is a mistake.
    columns = Columns.named(CLIP if "test" in split else [*CLIP, "label"], ["label", "split"])
    if suffix(path) != "json":
        return read_table(root, path, columns)
    url = root.url_of(path)
    return from_records(url, enumerate(_entries(url, read_text(root, path)), 1), columns)


def _entries(url: str, text: str) -> Iterator[dict[str, Any]]:
    """The JSON form, which is keyed by id, as the rows of the CSV form."""
    outermost: list[tuple[str, Any]] = []

    def keep_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # An id may repeat, and a dict would keep only its last clip.
        nonlocal outermost
        outermost = pairs
        return {key.lower(): value for key, value in pairs if key.lower() in JSON_KEYS}

    if not isinstance(parse_json(url, text, hook=keep_pairs), dict):
        raise InputError(f"{url} is not a JSON object keyed by YouTube id.")
    for youtube_id, entry in outermost:
        try:
            start, end = entry["annotations"]["segment"]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{url}: {youtube_id!r} lacks "annotations": {{"segment": [start, end]}}.'
            ) from None
        yield {
            "youtube_id": youtube_id,
            "time_start": start,
            "time_end": end,
            "label": entry["annotations"].get("label"),
            "split": entry.get("subset"),
        }


def _clips(table: Table, split: str, notes: list[str]) -> pd.DataFrame:
    ids = table.text("youtube_id").astype(str)
    table.refuse(
        ~ids.str.fullmatch(r"[A-Za-z0-9_-]+"),
        "youtube_id",
        "is not an id. Spreadsheets destroy ids that begin with -, so fetch the file again",
    )
    starts, ends = table.spans("time_start", "time_end", open_ended=False)
    rows = pd.DataFrame(
        {
            "video": ids + _in_name(starts) + _in_name(ends),
            "label": table.names("label").astype(str),
            "split": split,
            "youtube_id": ids,
            "time_start": starts,
            "time_end": ends,
        }
    )
    # A row trains only if its file and its own split agree. Those who carve a validation file
    # out of train.csv leave the column as it was.
    if split == "train":
        rows["split"] = table.splits("split", default=split).astype(str)
        if others := int((rows["split"] != split).sum()):
            notes.append(f"{table.url} has {counted(others, 'row')} of other splits, kept as such.")
    table.refuse((rows["label"] == "") & rows["split"].isin(["train", "val"]), "label", "is empty")
    return rows


def _in_name(seconds: pd.Series) -> pd.Series:
    return _each(seconds, lambda time: f"_{int(time):06}").astype(str)


def _letters(name: str) -> str:
    """Label folders may have lost their spaces, brackets and apostrophes."""
    return re.sub(r"[\W_]+", "", name.lower())


def _folder_split(folder: str) -> str:
    """The split in a path such as `val/abseiling` or `kinetics400_val`, or ""."""
    names = (re.sub(r"(?i)^(k|kinetics)?[\d_-]+", "", name) for name in folder.split("/"))
    return next(filter(None, map(standard_split, names)), "")


def _each(values: pd.Series, function: Callable[[Any], object]) -> pd.Series:
    return values.map({value: function(value) for value in values.unique()})


def _match(rows: pd.DataFrame, paths: list[str], notes: list[str]) -> tuple[pd.Series, pd.Series]:
    """Each video's file, and the videos for which a file named by id alone leaves doubt."""
    files = pd.DataFrame({"path": paths}, dtype=str)
    files["name"] = pd.Series(map(stem, paths), dtype=str)
    files["folder"] = pd.Series([path.rpartition("/")[0] for path in paths], dtype=str)
    named = files.merge(rows[["video"]], left_on="name", right_on="video")
    by_id = _fitting(files.reset_index().merge(rows, left_on="name", right_on="youtube_id"))
    unclear = by_id.duplicated("index", keep=False)

    found = pd.concat([named, by_id.loc[~unclear, named.columns]], ignore_index=True)
    used = set(found["path"].tolist())
    if unused := [path for path in paths if path not in used]:
        notes.append(
            f"Ignored {counted(len(unused), 'video')} that fit no one annotation: {some(unused)}."
        )
    original = _each(found["folder"], lambda folder: "replacement" not in folder.lower())
    best = found.loc[original.sort_values(kind="stable").index].drop_duplicates("video")
    return best.set_index("video")["path"], by_id.loc[unclear, "video"]


def _fitting(pairs: pd.DataFrame) -> pd.DataFrame:
    """Of the pairs of a file and a clip with its id, those that the file's folders allow."""
    split = _each(pairs["folder"], _folder_split)
    pairs = pairs[(split == "") | (split == pairs["split"])]
    folder = _each(pairs["folder"], lambda folder: _letters(folder.rpartition("/")[2]))
    labelled = folder == _each(pairs["label"], _letters)
    pairs = pairs[labelled | ~labelled.groupby(pairs["index"]).transform("any")]
    return pairs.drop_duplicates(["index", "video"])
