"""Finding files under a root, on any fsspec file system."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from os import fspath
from pathlib import PurePosixPath

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from vcodes.errors import InputError
from vcodes.file_names import IMAGE_SUFFIXES, suffix
from vcodes.recipe import Location
from vcodes.urls import file_system
from vcodes.wording import some

VIDEO_SUFFIXES = frozenset({
    "3gp", "asf", "avi", "flv", "gif", "m2ts", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "mts",
    "mxf", "ogv", "ts", "vob", "webm", "wmv", "y4m",
})  # fmt: skip
# In order of preference, where one table lies there in several forms.
TABLE_SUFFIXES = ("csv", "tsv", "jsonl", "ndjson", "json", "parquet", "txt")
FILE_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES | set(TABLE_SUFFIXES)
SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db", "desktop.ini"}
# How Python shows the bytes of a file name that are not UTF-8.
UNDECODED = re.compile("[\udc80-\udcff]")
MAX_DEPTH = 16
MAX_TABLE_BYTES = 512 * 2**20


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_NAMES


@dataclass(frozen=True)
class Listing:
    """Paths under a root, relative to it and sorted."""

    videos: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Root:
    """A folder or file. `url` names it from any working directory."""

    fs: AbstractFileSystem
    path: str
    url: str

    @classmethod
    def at(cls, location: Location) -> "Root":
        url = fspath(location)
        fs, path = file_system(url)
        if isinstance(fs, LocalFileSystem):
            url = path = posixpath.normpath(path)
        # A listing cached by an earlier call would hide files that have arrived since.
        fs.invalidate_cache()
        return cls(fs, path, url)

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Root":
        url, chained, container = self.url.partition("::")
        url = url.removesuffix("/").rpartition("/")[0] + "/"
        return Root(self.fs, posixpath.dirname(self.path), url + chained + container)

    def child(self, relative: str) -> "Root":
        if isinstance(self.fs, LocalFileSystem):
            # Not normalised: after a link, .. is not the folder that the path shows.
            path = self.path_of(relative).rstrip("/") or "/"
            return Root(self.fs, path, path)
        place = self
        for name in filter(None, relative.split("/")):
            inner = Root(self.fs, place.path_of(name), place.url_of(name))
            place = place.parent if name == ".." else inner
        return place

    def path_of(self, relative: str) -> str:
        return posixpath.join(self.path, relative)

    def url_of(self, relative: str) -> str:
        url, chained, container = self.url.partition("::")
        return f"{url.removesuffix('/')}/{relative}{chained}{container}"

    def names(self, folder: str = "") -> list[str]:
        """What a folder holds. Asking for details would cost a `stat` for each file."""
        path = self.path_of(folder).rstrip("/")
        entries = (entry.rstrip("/") for entry in self.fs.ls(path or self.path, detail=False))
        return sorted(entry.rpartition("/")[2] for entry in entries if entry != path)

    def contents(self) -> str:
        """A sentence on what is here, for a user who gave the wrong root."""
        try:
            self.fs.info(self.path)
        except FileNotFoundError:
            return "It does not exist."
        except Exception as error:  # Each file system has its own errors for a refused login.
            return f"It cannot be read: {error}."
        if not self.fs.isdir(self.path):
            return "It is a file, not a folder."
        names = [name for name in self.names() if not is_hidden(name)]
        return f"It holds {some(names, 8)}." if names else "It is empty."

    def lacks(self, sought: str) -> InputError:
        return InputError(
            f"Looked for {sought} in {self.url} and found none. {self.contents()} "
            "Give the dataset's folder as --root."
        )

    def read(self, relative: str) -> bytes:
        """The bytes of an annotation file."""
        path = self.path_of(relative)
        if (self.fs.size(path) or 0) > MAX_TABLE_BYTES:
            raise InputError(
                f"{self.url_of(relative)} is larger than {MAX_TABLE_BYTES >> 20} MiB, the limit "
                "for a table. Split it, and encode each part into the same store."
            )
        return self.fs.cat_file(path)

    def walk(
        self, notes: list[str], skip: Sequence[str] = (), leaves: re.Pattern[str] | None = None
    ) -> Listing:
        """List everything but hidden files and the folders that match a pattern in `skip`.

        Names that match `leaves` count as videos and are not entered, as they may be folders of
        a million frames. Links are followed.
        """
        listing = Listing()

        def visit(folder: str, ancestors: tuple[object, ...]) -> None:
            info = self.fs.info(self.path_of(folder))
            identity = (info["ino"], info["created"]) if "ino" in info else folder
            if identity in ancestors:
                return
            if len(ancestors) > MAX_DEPTH:
                raise InputError(f"{self.url_of(folder)} is more than {MAX_DEPTH} folders deep.")
            try:
                names = self.names(folder)
            except PermissionError:
                notes.append(f"{self.url_of(folder)} may not be read, and is left out.")
                return
            for name in names:
                if is_hidden(name):
                    continue
                path, ending = folder + name, suffix(name)
                if not name.isascii() and UNDECODED.search(name):
                    notes.append(f"{path!a} is left out, as its name is not UTF-8. Rename it.")
                elif ending in VIDEO_SUFFIXES or (leaves and leaves.fullmatch(name)):
                    listing.videos.append(path)
                elif ending in TABLE_SUFFIXES:
                    listing.tables.append(path)
                elif ending in FILE_SUFFIXES or not self.fs.isdir(self.path_of(path)):
                    listing.others.append(path)
                elif not any(fnmatchcase(name.lower(), pattern.lower()) for pattern in skip):
                    visit(path + "/", (*ancestors, identity))

        if self.fs.isdir(self.path):
            visit("", ())
        return listing

    def find_table(self, listing: Listing, patterns: Sequence[str]) -> str | None:
        """The table whose name, less its suffix, matches the earliest of `patterns`."""
        for pattern in patterns:
            matches = list(_matching(listing.tables, pattern))
            for ending in TABLE_SUFFIXES:
                if copies := [path for path in matches if suffix(path) == ending]:
                    return self.one_of(copies)
        return None

    def one_of(self, copies: Sequence[str]) -> str:
        """The first of several annotation files that claim one role, provided that they agree."""
        first, *rest = copies
        for other in rest:
            if self.read(other).split() != self.read(first).split():
                raise InputError(
                    f"{self.url_of(first)} and {self.url_of(other)} differ, and either could be "
                    "the annotation file. Move one away, or give a --root that holds only one."
                )
        return first

    def find_splits(
        self, listing: Listing, patterns: Mapping[str, Sequence[str]], notes: list[str]
    ) -> dict[str, str]:
        """Each split's annotation file. A split with none is noted and left out."""
        found = {}
        for split, wanted in patterns.items():
            if path := self.find_table(listing, wanted):
                found[split] = path
            else:
                notes.append(
                    f"The {split} split is left out: no annotation file is named "
                    f"{' or '.join(wanted)}."
                )
        if not found:
            names = [pattern for wanted in patterns.values() for pattern in wanted]
            raise self.lacks(f"annotation files named {', '.join(names)}")
        return found


def _matching(paths: Sequence[str], pattern: str) -> Iterator[str]:
    pattern = pattern.lower()
    if suffix(pattern) not in TABLE_SUFFIXES:
        return (
            path for path in paths if PurePosixPath(path.lower()).with_suffix("").match(pattern)
        )
    return (path for path in paths if PurePosixPath(path.lower()).match(pattern))
