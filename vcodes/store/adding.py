"""Commits that add to a store: clips, names and versions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from vcodes.errors import InputError
from vcodes.membership import among
from vcodes.prefetch import prefetched
from vcodes.store.blobs import write_blob
from vcodes.store.columns import MAX_NAMES, complete_rows, own_column_types
from vcodes.store.eviction import without
from vcodes.store.index import extend_index, holds, locate
from vcodes.store.segments import checksums, read_rows, segment_capacity, with_column, write_segment
from vcodes.store.state import Change, Segment, Skip, State
from vcodes.store.versions import Version

if TYPE_CHECKING:
    import pandas as pd

    from vcodes.store.handle import Store

NameList = Literal["classes", "tasks"]
_WRITERS = 2


class Codes(Protocol):
    """Codes by row number, which need not all be in memory."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


def append(store: "Store", codes: ArrayLike, table: "pd.DataFrame", version: Version) -> np.ndarray:
    import pandas as pd

    snapshot = store.commit
    rows = complete_rows(pd.DataFrame(table), store.settings)
    codes = _checked_codes(codes, version, len(rows))
    ids = rows["clip_id"].to_numpy()
    if others := set(rows["version"].unique().to_pylist()) - {"", version.name}:
        raise InputError(f"the table says that these codes are {min(others)}, not {version.name}")
    if (repeated := pd.Index(ids).duplicated()).any():
        row = rows.slice(int(repeated.argmax()), 1).to_pylist()[0]
        raise InputError(
            f"two rows are the same clip (example {row['example']!r} at {row['start']} s). "
            "Give clips that start together different values in `example`."
        )
    if len(rows):
        own_column_types(rows, store.state.columns)
        rows = with_column(rows, "label", _numbered(store, "classes", rows["label"]))
        rows = with_column(rows, "task", _numbered(store, "tasks", rows["task"]))
        new = store.log.persist(lambda: _new_rows(store, rows, codes, version, snapshot))
        add_clips(store, "append", version, rows.filter(new), codes if new.all() else codes[new])
    return ids.copy()


def add_clips(
    store: "Store",
    action: str,
    version: Version,
    rows: pa.Table,
    codes: Codes,
    *,
    skipped: Mapping[str, Skip | None] | None = None,
    replacing: ArrayLike = (),
    check: Callable[[State], None] = lambda state: None,
) -> int:
    """Write segments and commit them together. Returns how many clips were new.

    The clips of `replacing` leave the store in the same commit.
    """
    added = 0
    ids = rows["clip_id"].to_numpy()
    leaving = np.asarray(replacing, np.int64)
    rows = with_column(rows, "_turn", pa.array((store.commit << 32) + np.arange(len(rows))))

    def write_part(part: np.ndarray) -> tuple[Segment, np.ndarray]:
        return write_segment(store.files, version, rows.take(part), codes[part]), part

    def write() -> None:
        parts = _partition(rows, segment_capacity(version))
        written = list(prefetched(write_part, parts, ahead=_WRITERS - 1, threads=_WRITERS))

        def plan(state: State) -> tuple[Change, str] | None:
            nonlocal added
            check(state)
            if state.versions[version.name].weights is None:
                raise InputError(f"gc freed the weights of {version.name}: it takes no more codes")
            patch = without(store, leaving)
            new = ~holds(store, ids) | among(ids, leaving)
            for turn, (segment, part) in enumerate(written):
                if kept := segment.keeping(new[part]):
                    patch[kept.name] = kept.model_copy(update={"order": (state.commit + 1, turn)})
            skips = {v: s for v, s in (skipped or {}).items() if state.skipped.get(v) != s}
            added = int(new.sum())
            if not patch and not skips:
                return None
            columns = own_column_types(rows, state.columns)
            failed = sum(skip is not None for skip in skips.values())
            note = f"added {added:,} clips of {version.name}"
            note += f", skipped {failed:,} files" if failed else ""
            return Change(segments=patch, skipped=skips, columns=columns), note

        store.log.commit(action, plan)

    store.log.persist(write)
    store.log.persist(lambda: extend_index(store))
    return added


def number_names(store: "Store", kind: NameList, names: Sequence[str]) -> np.ndarray:
    """The store's number for each name. New names join the end of its list."""

    def plan(state: State) -> tuple[Change, str] | None:
        known = set(getattr(state, kind))
        new = tuple(name for name in dict.fromkeys(names) if name not in known)
        if len(known) + len(new) > MAX_NAMES:
            raise InputError(f"a store holds at most {MAX_NAMES:,} {kind}")
        return (Change().but(**{kind: new}), f"new {kind}: {len(new):,}") if new else None

    store.log.commit("names", plan)
    numbers = {name: number for number, name in enumerate(getattr(store.state, kind))}
    return np.array([numbers[name] for name in names], np.int64)


def add_version(store: "Store", version: Version, weights: bytes) -> None:
    def is_stored(state: State) -> bool:
        if version.parent is not None:
            store.version_record(version.parent)
        stored = state.versions.get(version.name)
        if stored and stored.hash != version.hash:
            raise InputError(
                f"version {version.name} of {store.url} is bound to other weights for good. "
                "Choose a new name."
            )
        return bool(stored and stored.weights)

    def write() -> None:
        store.log.catch_up()
        if not is_stored(store.state):
            record = version.model_copy(
                update={"weights": write_blob(store.files, "weights", weights)}
            )
            planned = Change(versions={version.name: record}), f"added version {version.name}"
            store.log.commit("train", lambda state: None if is_stored(state) else planned)

    store.log.persist(write)


def _checked_codes(codes: ArrayLike, version: Version, count: int) -> np.ndarray:
    array = np.asarray(codes.cpu() if hasattr(codes, "cpu") else codes)
    if array.shape != (count, *version.code_shape):
        raise InputError(
            f"{count} rows of {version.name} take codes of shape {(count, *version.code_shape)}, "
            f"not {array.shape}"
        )
    if array.dtype.kind not in "iu":
        raise InputError(f"codes are integers, not {array.dtype}")
    if count and not 0 <= array.min() <= array.max() < version.vocabulary:
        raise InputError(
            f"codes of {version.name} run from 0 to {version.vocabulary - 1}, but these run "
            f"from {array.min()} to {array.max()}"
        )
    return np.ascontiguousarray(array, version.dtype)


def _numbered(store: "Store", kind: NameList, column: pa.ChunkedArray) -> pa.Array:
    """Names become numbers. Numbers stay, and are reserved so that no later name takes them."""
    import pyarrow.compute as pc

    if column.type == pa.string():
        if kind == "tasks" and column.null_count:
            raise InputError(f"column 'task' has {column.null_count} empty values")
        names = sorted(column.drop_null().unique().to_pylist())
        places = pc.index_in(column, pa.array(names, pa.string())).combine_chunks()
        return pa.array(number_names(store, kind, names)).take(places).fill_null(-1)
    needed = int(column.to_numpy().max()) + 1

    def plan(state: State) -> tuple[Change, str] | None:
        known = getattr(state, kind)
        if needed <= len(known):
            return None
        taken = set(known)
        new = tuple(f"#{n}" if str(n) in taken else str(n) for n in range(len(known), needed))
        return Change().but(**{kind: new}), f"new numbered {kind}: {len(new):,}"

    store.log.commit("names", plan)
    return column.combine_chunks()


def _new_rows(
    store: "Store", rows: pa.Table, codes: np.ndarray, version: Version, snapshot: int
) -> np.ndarray:
    """Which rows the store lacks. Dropping a different clip under a known id would lose it."""
    new = np.ones(len(rows), bool)
    compared = ["label", "task", "split"]
    for segment, positions, at in locate(store, rows["clip_id"].to_numpy()):
        new[positions] = False
        if segment.order[0] > snapshot:  # a rival came first
            continue
        with store.reading(segment.name):
            stored = read_rows(store.files, segment).take(at)
        same = stored["refreshes"].to_numpy() > rows["refreshes"].to_numpy()[positions]
        if segment.version == version.name:
            same = stored["_checksum"].to_numpy() == checksums(codes[positions])
        for name in compared:
            same &= stored[name].to_numpy() == rows[name].take(positions).to_numpy()
        if not same.all():
            row = stored.slice(int(same.argmin()), 1).to_pylist()[0]
            raise InputError(
                f"{store.url} already has clip {row['clip_id']} (example {row['example']!r} at "
                f"{row['start']} s) with another code, label, task or split. Evict it first, "
                "or give the new one another `example`."
            )
    return new


def _partition(rows: pa.Table, capacity: int) -> Iterator[np.ndarray]:
    for split in rows["split"].unique().to_pylist():
        members = np.flatnonzero(among(rows["split"], [split]))
        yield from np.array_split(members, -(-len(members) // capacity))
