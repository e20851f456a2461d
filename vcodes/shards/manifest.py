"""`shards.json`: the one file that says which other files make up a shard folder."""

import json
from collections.abc import Iterator
from os import fspath
from typing import Annotated

from pydantic import Field, StringConstraints

from vcodes.crc import crc32c
from vcodes.errors import ConflictError, DamageError, InputError, VcodesError
from vcodes.recipe import ClipSettings, Location, Settings, validated
from vcodes.shards.retry import retried
from vcodes.shards.selection import Selection
from vcodes.store.files import Files
from vcodes.store.sealed import seal, unseal
from vcodes.store.state import SPLIT_PATTERN
from vcodes.store.versions import Version

FORMAT = 1
MANIFEST = "shards.json"
STAGING = ".vcodes-staging"
SPLIT_FOLDER = f"{SPLIT_PATTERN.removesuffix('$')}/"
OWN_NAME = r"[a-z0-9]+-[0-9a-f]{8}\.(tar|index|parquet|safetensors)"
REMEDY = "Delete the damaged file and run `vcodes shard` again, or copy the folder afresh."


class File(Settings):
    path: Annotated[str, StringConstraints(pattern=f"({SPLIT_FOLDER}|^){OWN_NAME}$")]
    size: int = Field(gt=0, lt=2**41)
    checksum: int

    @property
    def staged(self) -> str:
        """Where the file waits until it is published. No `*.tar` pattern matches this."""
        return f"{STAGING}/{self.path.replace('/', '-')}.staged"

    @property
    def places(self) -> tuple[str, str, str]:
        """Where to look, in turn. The third look finds a file that moved after the first."""
        return (self.path, self.staged, self.path)

    def matches(self, data: bytes) -> bool:
        return len(data) == self.size and crc32c(data) == self.checksum


class Tar(File):
    clips: int = Field(gt=0)


class Part(Settings):
    """Tars, with one record in `index` and one row in `rows` for each of their clips."""

    tars: tuple[Tar, ...] = Field(min_length=1)
    index: File
    rows: File

    @property
    def clips(self) -> int:
        return sum(tar.clips for tar in self.tars)

    @property
    def files(self) -> tuple[File, ...]:
        return (*self.tars, self.index, self.rows)


class Source(Settings):
    """The store's commit when a split was written, and a hash of that split's segments."""

    commit: int
    segments: str


class Options(Settings):
    seed: int = Field(ge=0, lt=2**63)
    shard_bytes: int = Field(gt=0, le=2**32)
    selection: Selection


class Split(Settings):
    source: Source
    options: Options
    parts: tuple[Part, ...] = Field(min_length=1)

    @property
    def clips(self) -> int:
        return sum(part.clips for part in self.parts)

    @property
    def tars(self) -> list[Tar]:
        return [tar for part in self.parts for tar in part.tars]


class Manifest(Settings):
    format: int = FORMAT
    store: str
    version: Version
    settings: ClipSettings
    classes: tuple[str, ...]
    tasks: tuple[str, ...]
    compressor: File
    splits: dict[Annotated[str, StringConstraints(pattern=SPLIT_PATTERN)], Split] = Field(
        min_length=1
    )
    left_out: tuple[str, ...]

    @property
    def commit(self) -> int:
        return min(split.source.commit for split in self.splits.values())

    @property
    def files(self) -> Iterator[File]:
        yield self.compressor
        for split in self.splits.values():
            for part in split.parts:
                yield from part.files

    def to_bytes(self) -> bytes:
        return seal(self.model_dump_json().encode())


def read_manifest(files: Files, path: str = MANIFEST) -> Manifest | None:
    try:
        data = retried(files, lambda: files.read(path))
    except FileNotFoundError:
        return None
    name = f"{files.url}/{path}"
    # The format comes first: a later one may seal its files differently.
    try:
        body = json.loads(data)["body"]
        number = body["format"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamageError(f"{name} is damaged: it is not a manifest of shards") from None
    if isinstance(number, int) and number > FORMAT:
        raise InputError(
            f"{name} says that it has shard format {number}, and this vcodes reads format "
            f"{FORMAT}. Upgrade vcodes."
        )
    unseal(data, name)
    return validated(Manifest, body, name)


def locate(url: Location) -> tuple[Files, Manifest, str | None]:
    """The shard folder that `url` is or lies in, its manifest, and the split that `url` names."""
    files = Files(url)
    denied = None
    try:
        if manifest := read_manifest(files):
            return files, manifest, None
    except PermissionError as error:  # A bucket that may not be listed says this of absent files.
        denied = error
    above, split = folder_above(files)
    if not (manifest := read_manifest(above)):
        raise denied or InputError(
            f"{fspath(url)} holds no shards: there is no {MANIFEST} in it or beside it. Write "
            "them with `vcodes shard --out DIR`, and copy all of DIR when you move them."
        )
    return above, manifest, split


def folder_above(files: Files) -> tuple[Files, str]:
    above, _, name = files.url.rpartition("/")
    return (files if above.endswith(":/") or not above else Files(above)), name


def read_listed(
    files: Files, file: File, start: int | None = None, stop: int | None = None
) -> bytes:
    """Bytes of a file that a manifest lists, unchecked. FileNotFoundError if it is gone."""
    for place in file.places:
        try:
            return files.read(place, start, stop)
        except FileNotFoundError:
            continue
    raise FileNotFoundError(file.path)


def read_checked(files: Files, file: File) -> bytes:
    def attempt() -> bytes:
        data = read_listed(files, file)
        if not file.matches(data):
            raise DamageError(f"{files.url}/{file.path} was cut or altered. {REMEDY}")
        return data

    try:
        return retried(files, attempt)
    except FileNotFoundError:
        raise gone(files, file) from None


def gone(files: Files, file: File, detail: str = "") -> VcodesError:
    """The error for a listed file that is not there."""
    now = read_manifest(files)
    if now and all(listed.path != file.path for listed in now.files):
        return ConflictError(f"{files.url} was rewritten while it was being read. Load it again.")
    return DamageError(
        f"{files.url}/{file.path} is missing{detail}. Run `vcodes shard` again, or copy the "
        "folder afresh."
    )
