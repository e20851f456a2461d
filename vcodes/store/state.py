"""What a store holds at one commit, and how a commit changes that."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints

from vcodes.errors import DamageError
from vcodes.recipe import ClipSettings, Settings
from vcodes.store.blobs import Blob, Name
from vcodes.store.versions import Version, VersionName

SPLIT_PATTERN = r"^[a-z0-9_-]{1,64}$"
TRAIN = "train"
MAX_SEGMENT_CLIPS = 1 << 16
_PLAIN_TYPE = "(bool|int64|double|string)"
ColumnType = Annotated[str, StringConstraints(pattern=f"^({_PLAIN_TYPE}|list<{_PLAIN_TYPE}>)$")]


class Segment(Settings):
    """Clips of one split and one version. Only `mask` and `live` ever change."""

    rows: Blob  # the Parquet copy, which holds the checksums of the Zarr group's files
    order: tuple[int, int]  # the commit that first added these clips, and their turn in it
    version: VersionName
    split: Annotated[str, StringConstraints(pattern=SPLIT_PATTERN)]
    clips: Annotated[int, Field(gt=0, le=MAX_SEGMENT_CLIPS)]
    live: NonNegativeInt
    mask: str
    code_bytes: NonNegativeInt
    bytes: NonNegativeInt
    overhead: NonNegativeInt = 0  # of `bytes`, those that any number of clips would take

    @property
    def name(self) -> str:
        return self.rows.name

    def alive(self) -> np.ndarray:
        """For each row written, whether it still counts."""
        if not self.mask:
            return np.ones(self.clips, bool)
        try:
            packed = zlib.decompressobj().decompress(b64decode(self.mask), self.clips)
        except (zlib.error, ValueError):
            raise DamageError(f"the log holds no valid mask for segment {self.name}") from None
        return np.unpackbits(np.frombuffer(packed, np.uint8), count=self.clips) == 0

    def keeping(self, alive: np.ndarray) -> Self | None:
        """This segment with only those rows alive; None if there are none."""
        live = int(alive.sum())
        mask = b64encode(zlib.compress(np.packbits(~alive).tobytes())).decode()
        update = {"live": live, "mask": "" if live == self.clips else mask}
        return self.model_copy(update=update) if live else None


class Staged(Settings):
    """A refreshed segment that readers do not see yet. `new` has the live rows of `old`."""

    old: Segment
    new: Segment


class Refresh(Settings):
    id: str
    source: VersionName
    target: VersionName


class IndexRun(Settings):
    file: Blob
    segments: tuple[Name, ...]
    entries: PositiveInt
    directory_sha256: str


class Skip(Settings):
    reason: str
    detail: str


class Parts(Settings):
    job: str
    total: PositiveInt
    unfinished: tuple[int, ...]
    videos: tuple[str, ...]  # a few, to tell two datasets of one recipe apart


class Change(Settings):
    """A patch. In a mapping, None removes the key; lists grow; what is left unset stays."""

    segments: dict[Name, Segment | None] = Field(default_factory=dict)
    staged: dict[Name, Staged | None] = Field(default_factory=dict)
    versions: dict[str, Version] = Field(default_factory=dict)
    index: dict[Name, IndexRun | None] = Field(default_factory=dict)
    evicted: dict[Name, Blob | None] = Field(default_factory=dict)
    skipped: dict[str, Skip | None] = Field(default_factory=dict)
    parts: dict[str, Parts | None] = Field(default_factory=dict)
    columns: dict[str, ColumnType] = Field(default_factory=dict)
    classes: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    version: VersionName | None = None
    refresh: Refresh | None = None
    freed: tuple[Name, ...] = ()
    same_clips: bool = False  # segments were only repacked

    def but(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


MAPPINGS = ("segments", "staged", "versions", "index", "evicted", "skipped", "parts", "columns")


class State(Settings):
    id: str
    settings: ClipSettings
    commit: int
    changed: int  # the last commit that changed any clip
    version: VersionName
    versions: dict[str, Version]
    segments: dict[Name, Segment] = Field(default_factory=dict)
    staged: dict[Name, Staged] = Field(default_factory=dict)
    index: dict[Name, IndexRun] = Field(default_factory=dict)
    evicted: dict[Name, Blob] = Field(default_factory=dict)
    skipped: dict[str, Skip] = Field(default_factory=dict)
    parts: dict[str, Parts] = Field(default_factory=dict)
    columns: dict[str, ColumnType] = Field(default_factory=dict)
    classes: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    refresh: Refresh | None = None

    def apply(self, change: Change) -> Self:
        update: dict[str, Any] = {"commit": self.commit + 1}
        for field in MAPPINGS:
            if patch := getattr(change, field):
                update[field] = getattr(self, field) | patch
                for key in [key for key, value in patch.items() if value is None]:
                    del update[field][key]
        update["classes"] = self.classes + change.classes
        update["tasks"] = self.tasks + change.tasks
        update["version"] = change.version or self.version
        if "refresh" in change.model_fields_set:
            update["refresh"] = change.refresh
        if change.segments and not change.same_clips:
            update["changed"] = self.commit + 1
        return self.model_copy(update=update)


def names_used(holder: State | Change) -> Iterator[str]:
    """The name of every file or segment that a state or a change points to."""
    yield from (name for name, segment in holder.segments.items() if segment)
    yield from (staged.new.name for staged in holder.staged.values() if staged)
    yield from (version.weights.name for version in holder.versions.values() if version.weights)
    yield from (name for name, run in holder.index.items() if run)
    yield from (name for name, blob in holder.evicted.items() if blob)
