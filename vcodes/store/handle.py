"""The `Store` that users hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from vcodes.errors import DamageError, InputError
from vcodes.recipe import ClipSettings
from vcodes.store import adding, eviction
from vcodes.store.blobs import read_blob
from vcodes.store.columns import HIDDEN, STANDARD, conform
from vcodes.store.files import REQUESTS
from vcodes.store.index import locate
from vcodes.store.log import Log, Overtaken
from vcodes.store.segments import Layout, read_codes, read_layout, read_rows, write_segment
from vcodes.store.state import Segment, State
from vcodes.store.versions import Version, pack, unpack
from vcodes.wording import several

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from vcodes.compressors import Compressor

T = TypeVar("T")
_READERS = 2


class Store:
    """A code store at one commit. Only this handle's own writes move it."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.files = log.files
        self._layouts = lru_cache(maxsize=256)(lambda s: read_layout(log.files, s))

    def __reduce__(self) -> tuple[type["Store"], tuple[Log]]:
        return Store, (self.log,)

    def __len__(self) -> int:
        return sum(segment.live for segment in self.state.segments.values())

    def __repr__(self) -> str:
        return (
            f"<vcodes.Store {self.url}: {len(self):,} clips of {self.settings}, "
            f"version {self.version}, commit {self.commit}>"
        )

    def _repr_html_(self) -> str:
        from vcodes.store.summary import as_html

        return as_html(self)

    @property
    def state(self) -> State:
        return self.log.state

    @property
    def url(self) -> str:
        return self.files.url

    @property
    def id(self) -> str:
        return self.state.id

    @property
    def commit(self) -> int:
        return self.state.commit

    @property
    def settings(self) -> ClipSettings:
        return self.state.settings

    @property
    def version(self) -> str:
        """The current version, which `encode` uses."""
        return self.state.version

    @property
    def versions(self) -> list[str]:
        """Every version's name, oldest first."""
        return list(self.state.versions)

    @property
    def classes(self) -> list[str]:
        """Class names by label."""
        return list(self.state.classes)

    @property
    def tasks(self) -> list[str]:
        """Task names by number."""
        return list(self.state.tasks)

    @property
    def segments(self) -> list[Segment]:
        return sorted(self.state.segments.values(), key=lambda segment: segment.order)

    def table(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """A row for each clip, in the order that they were added."""
        rows = self.rows([*(several(columns) or STANDARD | self.state.columns), "_turn"])
        turns = rows["_turn"].to_numpy()
        rows = rows.drop_columns("_turn")
        if (np.diff(turns) < 0).any():
            rows = rows.take(np.argsort(turns, kind="stable"))
        return rows.to_pandas()

    def codes(self, clip_ids: ArrayLike) -> np.ndarray:
        """The codes `(n, t, h, w, m)` of the given clips, which must share one version."""
        ids = _as_ids(clip_ids)
        found = list(locate(self, ids))
        absent = np.ones(len(ids), bool)
        for _, positions, _ in found:
            absent[positions] = False
        if absent.any():
            raise InputError(f"{self.url} has no clip {ids[absent][0]} at commit {self.commit}")
        version = self.only_version(segment for segment, _, _ in found)
        codes = np.empty((len(ids), *version.code_shape), version.dtype)
        for segment, positions, rows in found:
            codes[positions] = self.segment_codes(segment, rows)
        return codes

    def to_xarray(self, version: str | None = None) -> "xr.Dataset":
        """A lazy view. Select with `.sel(task=…)`, `.sel(video=…)` or `.sel(version=…)`."""
        from vcodes.store.xarray_view import to_dataset

        return to_dataset(self, version)

    def compressor(self, version: str | None = None) -> "Compressor":
        """A fresh torch module with the weights of a version, by default the current one."""
        record = self.version_record(version)
        return unpack(record, self.weights(record.name), self.settings)

    def append(
        self, codes: ArrayLike, table: "pd.DataFrame", version: str | None = None
    ) -> np.ndarray:
        """Add codes `(n, t, h, w, m)` that `version` made, and return their clip ids.

        `table` needs `video` and `start`. `label` and `task` may be numbers or names. A clip
        that the store already has is left as it is.
        """
        return adding.append(self, codes, table, self.version_record(version))

    def evict(self, clip_ids: ArrayLike) -> int:
        """Drop clips, and return how many the store had. `restore` undoes it until `gc`."""
        return eviction.evict(self, _as_ids(clip_ids))

    def add_compressor(
        self,
        name: str,
        compressor: "Compressor",
        parent: str | None = None,
        trained_on: dict[str, Any] | None = None,
    ) -> None:
        """Bind a version name to these weights for good. The current version does not move."""
        adding.add_version(self, *pack(name, compressor, self.settings, parent, trained_on))

    def version_record(self, name: str | None = None) -> Version:
        if name is not None and name not in self.state.versions:
            raise InputError(
                f"{self.url} has no version {name!r}; it has {', '.join(self.versions)}. "
                "`vcodes train` makes a new one."
            )
        return self.state.versions[name or self.version]

    def only_version(self, among: Iterable[Segment]) -> Version:
        names = sorted({segment.version for segment in among})
        if len(names) > 1:
            raise InputError(
                f"these clips are of the versions {' and '.join(names)}, whose codes mean "
                "different things. Select one version, or bring them together with "
                "`vcodes refresh`."
            )
        return self.version_record(names[0] if names else None)

    def weights(self, version: str) -> bytes:
        blob = self.version_record(version).weights
        if blob is None:
            raise InputError(f"gc freed the weights of {version}, since no code needed them")
        with self.reading(blob.name):
            return read_blob(self.files, "weights", blob)

    def rows(
        self, columns: Sequence[str] | None = None, among: Iterable[Segment] | None = None
    ) -> pa.Table:
        """The live rows of some segments, by default all, with the hidden columns too."""
        types = STANDARD | self.state.columns | HIDDEN
        if unknown := [name for name in columns or () if name not in types]:
            known = ", ".join(STANDARD | self.state.columns)
            raise InputError(f"{self.url} has no column {unknown[0]!r}; it has {known}")
        types = {name: types[name] for name in columns or types}

        def read(segment: Segment) -> pa.Table:
            with self.reading(segment.name):
                rows = read_rows(self.files, segment, ["clip_id", *types])
            return conform(rows.filter(segment.alive()) if segment.mask else rows, types)

        tables = self._each(read, self.segments if among is None else list(among))
        return pa.concat_tables([conform(pa.table({}), types), *tables])

    def newest_rows(
        self, columns: Sequence[str], keep: Callable[[pa.Table], pa.Table] = lambda rows: rows
    ) -> pa.Table:
        """What `keep` leaves of each segment's rows. The handle moves on if files are freed.

        No segment is read twice, or a `refresh --reclaim` could outrun every attempt.
        """
        read: dict[Segment, pa.Table] = {}

        def add(segment: Segment) -> None:
            read[segment] = keep(self.segment_rows(segment, columns))

        def attempt() -> pa.Table:
            self._each(add, [segment for segment in self.segments if segment not in read])
            tables = [keep(self.rows(columns, [])), *(read[s] for s in self.segments)]
            return pa.concat_tables(table.cast(tables[0].schema) for table in tables)

        return self.log.persist(attempt)

    def _each(self, read: Callable[[Segment], T], segments: list[Segment]) -> list[T]:
        if len(segments) < 2:
            return [read(segment) for segment in segments]
        with ThreadPoolExecutor(_READERS if self.files.is_local else REQUESTS) as threads:
            return list(threads.map(read, segments))

    def segment_rows(self, segment: Segment, columns: Sequence[str] | None = None) -> pa.Table:
        return self.rows(columns, [segment])

    def segment_codes(self, segment: Segment, rows: np.ndarray | None = None) -> np.ndarray:
        """The checked codes at some rows as written, by default at the live ones."""
        rows = np.flatnonzero(segment.alive()) if rows is None else rows
        version, layout = self.version_record(segment.version), self.layout(segment)
        with self.reading(segment.name):
            return read_codes(self.files, segment, version, layout, rows)

    def rewrite(
        self, like: Segment, version: Version, rows: pa.Table, codes: np.ndarray
    ) -> Segment:
        """Write a segment that is to take the place of `like`."""
        segment = write_segment(self.files, version, rows, codes)
        return segment.model_copy(update={"order": like.order})

    def layout(self, segment: Segment) -> Layout:
        with self.reading(segment.name):
            return self._layouts(segment)

    def require_complete(self) -> None:
        for job, parts in self.state.parts.items():
            waiting = ", ".join(f"--part {part}/{parts.total}" for part in parts.unfinished[:8])
            raise InputError(f"{job} has not finished in {self.url}. Run it with {waiting}.")

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Tell a file that gc has freed since this commit from one that is damaged."""
        try:
            yield
        except DamageError as error:
            if name in self.log.freed or self.log.freed_later(name):
                raise Overtaken(
                    f"files of commit {self.commit} were freed after {self.url} was opened. "
                    "Reopen the store."
                ) from None
            raise DamageError(f"{self.url}: {error}. Run `vcodes verify`.") from None


def _as_ids(clip_ids: ArrayLike) -> np.ndarray:
    ids = np.asarray(clip_ids).reshape(-1)
    if ids.size and ids.dtype.kind not in "iu":
        raise InputError(f"clip ids are integers from the clip_id column, not {ids.dtype}")
    return ids.astype(np.int64)
