"""Videos sorted into folders: `<split>/<class>/*`, `<class>/*` or one flat folder."""

from collections.abc import Collection
from typing import Annotated, Literal

import pandas as pd

from vcodes.datasets.dataset import ANY_CASE, Annotations, Recipe, positions
from vcodes.datasets.files import Root
from vcodes.datasets.splits import hints_held_out, hints_split, known_split, split_name
from vcodes.errors import InputError
from vcodes.wording import counted, some

Layout = Literal["split/class", "class/split", "class", "flat"]
Folders = tuple[str, ...]

SOUGHT = "videos (.mp4, .avi, .mkv, .mov, .webm, ...) as <split>/<class>/*, <class>/* or *"
REMEDY = (
    "Give another --root, or say what the folders mean: save `vcodes recipes folder` as a file, "
    "set its `layout`, and pass it as --dataset."
)


class FolderRecipe(Recipe):
    layout: Annotated[Layout | Literal["auto"], ANY_CASE] = "auto"
    skip: tuple[str, ...] = ()

    def read(self, root: Root, notes: list[str]) -> Annotations:
        listing = root.walk(notes, self.skip)
        if not listing.videos:
            raise root.lacks(SOUGHT)
        if ignored := listing.tables + listing.others:
            notes.append(
                f"Ignored {counted(len(ignored), 'file')} not named as video: {some(ignored)}."
            )
        return self.arrange(root, listing.videos, notes)

    def arrange(self, root: Root, paths: list[str], notes: list[str]) -> Annotations:
        """Give each file the split and class that its folders name."""
        folders = {tuple(path.split("/")[:-1]) for path in paths}
        layout = _layout(root, folders) if self.layout == "auto" else self.layout
        # With `--root ucf10/test`, only the root's own name says that these must not train.
        named = known_split(root.name) if self.layout == "auto" else None
        if named and "split" not in layout:
            notes.append(f"The root is named {root.name}, so its videos are the {named} split.")
        elif "split" not in layout and (doubtful := _held_out(root, folders)):
            notes.append(f"There are no splits, so these also count as train: {some(doubtful)}.")
        places = {"/".join(parts): _place(root, parts, layout, named) for parts in folders}

        rows, loose = [], []
        for path in paths:
            folder, _, name = path.rpartition("/")
            if (place := places[folder]) is None:
                loose.append(path)
                continue
            split, label, prefix = place
            rows.append((prefix + name, prefix + name, root.url_of(path), label, split))
        if not rows:
            raise root.lacks(f"videos in the layout {layout}")
        if loose:
            notes.append(f"Ignored {counted(len(loose), 'video')} in no split: {some(loose)}.")
        table = pd.DataFrame(rows, columns=["example", "video", "source", "label", "split"])
        classes = sorted(table["label"].dropna().unique())
        return Annotations(table.assign(label=positions(table["label"], classes)), classes, SOUGHT)


def _held_out(root: Root, folders: Collection[Folders]) -> list[str]:
    """Folders whose names suggest that they should not train, as in `--root ucf10/test/Lunges`."""
    names = {root.name, *(name for parts in folders for name in parts)}
    if known_split(root.parent.name):
        names.add(root.parent.name)
    return sorted(filter(hints_held_out, names))


def _layout(root: Root, folders: Collection[Folders]) -> Layout:
    """What the folders mean. Where two readings are likely, the user must choose."""
    inner = sorted(parts for parts in folders if parts)
    tops = sorted({parts[0] for parts in inner})
    if not tops:
        return "flat"
    nested = {parts[0] for parts in inner if len(parts) > 1}
    named = [top for top in tops if known_split(top)]
    if all(map(hints_split, tops)) or (named and len(nested) == len(tops)):
        # A class may be called train, but a deeper test folder would train under that name.
        hidden = [
            parts
            for parts in inner
            if known_split(parts[0]) == "train"
            and any(known_split(name) not in (None, "train") for name in parts[1:])
        ]
        if not hidden:
            return "split/class"
        doubt = f"{'/'.join(hidden[0])} names two splits"
    elif named:
        others = [top for top in tops if top not in named]
        doubt = f"{some(named)} could be a split, or a class like {some(others)}"
    elif len(tops) > 1 and all(len(parts) == 2 and known_split(parts[1]) for parts in inner):
        return "class/split"
    elif deep := [parts for parts in inner if any(map(known_split, parts))]:
        doubt = f"{'/'.join(deep[0])} names a split below the top folder"
    elif all(len(parts) > 1 for parts in inner):
        doubt = f"in {'/'.join(inner[0])}, {inner[0][0]} could be a split or a class"
    else:
        return "class"
    raise InputError(f"The folders in {root.url} are ambiguous: {doubt}. {REMEDY}")


def _place(
    root: Root, parts: Folders, layout: Layout, root_split: str | None
) -> tuple[str, str | None, str] | None:
    """The split and class of a folder's videos, and how their names begin. None if in no split."""
    rest, split = list(parts), root_split
    if "split" in layout:
        depth = layout.split("/").index("split")
        if len(rest) <= depth:
            return None
        split = split_name(rest.pop(depth))
        if split is None:
            raise InputError(
                f"{root.url_of('/'.join(parts[: depth + 1]))} cannot name a split. "
                "Rename it with ASCII letters, digits, _ and - only."
            )
    label = rest[0] if rest and layout != "flat" else None
    return split or "train", label, "".join(f"{name}/" for name in [split, *rest] if name)
