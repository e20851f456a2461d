"""Image sets for streaming learning, as clips of one frame: ImageNet and CORe50."""

import re
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from vcodes.datasets.dataset import ANY_CASE, Annotations, Recipe, positions
from vcodes.datasets.files import Listing, Root, stem
from vcodes.datasets.formats import Columns, read_table
from vcodes.datasets.splits import known_split
from vcodes.file_names import IMAGE_SUFFIXES, suffix
from vcodes.wording import counted

_IMAGENET = re.compile(r"(?:[^/]+/)*?(?P<split>[^/]+)/(?:(?P<synset>n\d{8})/)?[^/]+")
_CORE50 = re.compile(r"(?:.*/)?s(\d{1,3})/o(\d{1,3})", re.IGNORECASE)
_CORE50_FPS = 20
_OBJECTS, _CATEGORY_OBJECTS = 50, 5


def _images(listing: Listing) -> list[str]:
    return [path for path in listing.others if suffix(path) in IMAGE_SUFFIXES]


class ImageNetRecipe(Recipe):
    skip: tuple[str, ...] = ()

    def read(self, root: Root, notes: list[str]) -> Annotations:
        listing = root.walk(notes, self.skip)
        solution, rows, unlabelled = self._solution(root, listing), [], 0
        for path in _images(listing):
            place = _IMAGENET.fullmatch(path)
            if place and (split := known_split(place["split"])):
                if synset := place["synset"] or solution.get(stem(path)):
                    key = f"{split}/{stem(path)}"
                    rows.append((key, key, root.url_of(path), synset, split))
                else:
                    unlabelled += 1
        sought = "train/<synset>/*.JPEG, and val/<synset>/* or val/* with LOC_val_solution.csv"
        if not rows:
            raise root.lacks(sought)
        if unlabelled:
            notes.append(
                f"Left out {counted(unlabelled, 'image')} that neither a folder nor "
                "LOC_val_solution.csv gives a synset."
            )
        table = pd.DataFrame(rows, columns=["example", "video", "source", "label", "split"])
        classes = sorted(table["label"].unique())
        return Annotations(table.assign(label=positions(table["label"], classes)), classes, sought)

    def _solution(self, root: Root, listing: Listing) -> dict[str, str]:
        if (path := root.find_table(listing, ["LOC_val_solution"])) is None:
            return {}
        table = read_table(root, path, Columns.named(["imageid", "predictionstring"]))
        synsets = table.text("predictionstring").str.extract(r"^(n\d{8})\b")[0]
        table.refuse(synsets.isna(), "predictionstring", "does not begin with a synset")
        return dict(zip(table.text("imageid"), synsets, strict=True))


class Core50Recipe(Recipe):
    label: Annotated[Literal["category", "object"], ANY_CASE] = "category"
    every: int = Field(default=20, ge=1)
    test_sessions: tuple[int, ...] = (3, 7, 10)

    def read(self, root: Root, notes: list[str]) -> Annotations:
        folders = pd.Series([path.rpartition("/")[0] for path in _images(root.walk(notes))])
        share = _CATEGORY_OBJECTS if self.label == "category" else 1
        rows = []
        for folder, frames in folders.value_counts().sort_index().items():
            place = _CORE50.fullmatch(folder)
            if not place or not 1 <= (thing := int(place[2])) <= _OBJECTS:
                continue
            session, video = int(place[1]), f"s{int(place[1])}/o{thing}"
            same = {"video": video, "source": root.url_of(folder), "frame_rate": _CORE50_FPS}
            same |= {"label": (thing - 1) // share, "task": session, "object": thing}
            same["split"] = "test" if session in self.test_sessions else "train"
            rows += [
                {"example": f"{video}/{n}", "start": n / _CORE50_FPS, "stop": n / _CORE50_FPS}
                | same
                for n in range(0, frames, self.every)
            ]
        sought = "folders of frames such as s1/o1"
        if not rows:
            raise root.lacks(sought)
        firsts = range(1, _OBJECTS + 1, share)
        classes = [f"o{n}" if share == 1 else f"o{n}-o{n + share - 1}" for n in firsts]
        table = pd.DataFrame(rows)
        sessions = [f"s{n}" for n in range(table["task"].max() + 1)]
        return Annotations(table, classes, sought, sessions)
