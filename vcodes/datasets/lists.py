"""UCF101 and HMDB51: short videos, split by official lists with one file a line."""

import re
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd
from pydantic import Field

from vcodes.datasets.dataset import Annotations, Recipe, positions
from vcodes.datasets.files import VIDEO_SUFFIXES, Listing, Root, stem
from vcodes.datasets.formats import MAX_ROWS, read_text
from vcodes.datasets.splits import note_leaks
from vcodes.errors import InputError
from vcodes.wording import counted, some

GAP = r"[\s,;]"
FILE = rf"(?P<file>.+\.(?:{'|'.join(sorted(VIDEO_SUFFIXES))}))"
UCF_CLASS = re.compile(rf"(?P<number>[0-9]{{1,6}}){GAP}+(?P<name>\w+)")
UCF_VIDEO = re.compile(
    rf"(?:.*/)?(?P<folder>\w+)/(?![^/]*/){FILE}(?:{GAP}+(?P<number>[0-9]{{1,6}}))?", re.I
)
HMDB_VIDEO = re.compile(rf"{FILE}{GAP}+(?P<flag>[012])", re.I)
HMDB_SPLITS = {"1": "train", "2": "test"}
MAX_LINE = 1000


class UcfRecipe(Recipe):
    fold: int = Field(default=1, ge=1, le=3)
    skip: tuple[str, ...] = ()

    def read(self, root: Root, notes: list[str]) -> Annotations:
        listing = root.walk(notes, self.skip)
        wanted = {split: [f"{split}list0{self.fold}.txt"] for split in ("train", "test")}
        entries = [
            (match["folder"], stem(match["file"]), split)
            for split, path in root.find_splits(listing, wanted, notes).items()
            for match in _lines(root, path, UCF_VIDEO, "Class/file.avi and perhaps a number")
        ]
        folders = {folder for folder, _, _ in entries}
        classes = _ucf_classes(root, listing, folders)
        # The official files spell HandstandPushups in two ways.
        spelling = {name.lower(): name for name in classes}
        entries = [(spelling[folder.lower()], name, split) for folder, name, split in entries]
        annotations = _annotations(self.name, root, listing, entries, classes, notes)
        groups = annotations.rows["video"].str.extract(r"_g([0-9]+)_c[0-9]+$", expand=False)
        annotations.rows["group"] = pd.to_numeric(groups).astype("Int64")
        return annotations


def _ucf_classes(root: Root, listing: Listing, folders: set[str]) -> list[str]:
    path = root.find_table(listing, ["classInd.txt"])
    if path is None:
        # This is the order of classInd.txt, in which Hammering comes before HammerThrow.
        spellings = {folder.lower(): folder for folder in sorted(folders)}
        return sorted(spellings.values(), key=str.lower)
    lines = _lines(root, path, UCF_CLASS, "a number and a class")
    numbered = sorted({(int(match["number"]), match["name"]) for match in lines})
    classes = [name for _, name in numbered]
    known = {name.lower() for name in classes}
    if len(known) < len(classes) or len(dict(numbered)) < len(classes):
        raise InputError(f"{root.url_of(path)} repeats a class or a number.")
    if unknown := sorted(folder for folder in folders if folder.lower() not in known):
        raise InputError(f"{root.url_of(path)} lacks {some(unknown)}, which the lists name.")
    return classes


class HmdbRecipe(Recipe):
    fold: int = Field(default=1, ge=1, le=3)
    skip: tuple[str, ...] = ()

    def read(self, root: Root, notes: list[str]) -> Annotations:
        listing = root.walk(notes, self.skip)
        ending = f"_test_split{self.fold}"
        copies = defaultdict(list)
        for path in listing.tables:
            if (name := stem(path).lower()).endswith(ending):
                copies[name.removesuffix(ending)].append(path)
        if not copies:
            raise root.lacks(f"lists named <class>{ending}.txt")
        lines = [
            (label, stem(match["file"]), match["flag"])
            for label, paths in copies.items()
            for match in _lines(root, root.one_of(paths), HMDB_VIDEO, "a file and 0, 1 or 2")
        ]
        entries = [(label, name, HMDB_SPLITS[flag]) for label, name, flag in lines if flag != "0"]
        if unused := len(lines) - len(entries):
            notes.append(f"Left out {counted(unused, 'video')} that fold {self.fold} does not use.")
        if len(copies) != 51:
            notes.append(
                f"Found lists for {len(copies)} of 51 classes, so labels are not the usual numbers."
            )
        return _annotations(self.name, root, listing, entries, sorted(copies), notes)


def _lines(
    root: Root, path: str, pattern: re.Pattern[str], expected: str
) -> Iterator[re.Match[str]]:
    """The entries of a list. A title above them, comments and empty lines are passed over."""
    url, lines = root.url_of(path), read_text(root, path).splitlines()
    if len(lines) > MAX_ROWS:
        raise InputError(f"{url} is past the limit of {MAX_ROWS:,} rows.")
    begun = False
    for number, line in enumerate(lines, 1):
        line = line[:MAX_LINE].replace('"', "").replace("\\", "/").strip().rstrip(",;")
        if match := pattern.fullmatch(line):
            begun = True
            yield match
        # HMDB51 has names that begin with #, so a line that names a video is never a remark.
        elif re.match(FILE, line, re.I) or (begun and line and not line.startswith("#")):
            raise InputError(f"{url}, row {number}: expected {expected}, not {line[:120]!r}.")
    if not begun:
        raise InputError(f"{url} has no row with {expected}.")


def _annotations(
    dataset: str,
    root: Root,
    listing: Listing,
    entries: list[tuple[str, str, str]],
    classes: list[str],
    notes: list[str],
) -> Annotations:
    """Find the file of each class, name and split, whatever its suffix, case and depth."""
    files = defaultdict(list)
    for path in listing.videos:
        files[stem(path).lower()].append(path)
    labels = {name.lower() for name in classes}

    def source(label: str, name: str) -> str | None:
        folders = {path: f"/{path}".split("/")[-2].lower() for path in files.get(name.lower(), [])}
        # A namesake in another class's folder is another video.
        own = [path for path, folder in folders.items() if folder == label.lower()]
        paths = own or [path for path, folder in folders.items() if folder not in labels]
        return root.url_of(paths[0]) if paths else None

    rows = pd.DataFrame(
        [
            (f"{label}/{name}", source(label, name), label, split)
            for label, name, split in dict.fromkeys(entries)
        ],
        columns=["video", "source", "label", "split"],
    )
    # Without the split in its key, a store can tell that another fold has moved a video.
    keys = f"{dataset}/" + rows["video"]
    rows["example"] = keys.mask(keys.duplicated(keep=False), keys + "/" + rows["split"])
    note_leaks(rows["video"], rows["split"], "video", notes)
    rows["label"] = positions(rows["label"], classes)
    return Annotations(rows, classes, "the listed videos, in <class>/ or any other folder")
