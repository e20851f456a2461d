"""`gc`: compact segments, and free what only earlier commits use."""

import errno
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from tqdm import tqdm

from vcodes.errors import DamageError
from vcodes.membership import distinct
from vcodes.store.blobs import SUFFIXES, path_of, write_blob
from vcodes.store.eviction import evicted_entries, ids_of
from vcodes.store.files import DRAFT, Files
from vcodes.store.handle import Store
from vcodes.store.index import extend_index, holds
from vcodes.store.segments import codes_path, delete_segment, segment_capacity
from vcodes.store.state import Change, Segment, State, names_used
from vcodes.store.versions import Version
from vcodes.wording import counted, in_units

_EVICTED_LISTS = 8  # merging them ends `restore` to the commits that name them, so it can wait


@dataclass(frozen=True)
class Collected:
    compacted_segments: int
    freed_bytes: int
    freed_versions: list[str]

    def __str__(self) -> str:
        text = f"Compacted {counted(self.compacted_segments, 'segment')}"
        text += f" and freed {in_units(self.freed_bytes)}"
        if self.freed_versions:
            text += f", with the weights of {', '.join(self.freed_versions)}"
        return f"{text}."


def gc(store: Store, progress: bool = False) -> Collected:
    store.log.catch_up()
    store.log.persist(lambda: _require_live_files(store))
    had_weights = [name for name, version in store.state.versions.items() if version.weights]
    _sweep(store)
    freed = _free_unused(store)  # first, since compaction needs room and the disk may be full
    compacted = 0
    for group in tqdm(list(_repackable(store)), "gc", unit="segment", disable=not progress):
        if (saved := store.log.persist(partial(_compact, store, group))) is not None:
            compacted, freed = compacted + len(group), freed + saved
    store.log.persist(lambda: _merge_evicted(store))
    store.log.persist(lambda: extend_index(store, rebuild=_index_is_stale(store.state)))
    freed += _free_unused(store)
    gone = [name for name in had_weights if not store.state.versions[name].weights]
    return Collected(compacted, freed, gone)


def delete_named(files: Files, names: Iterable[str]) -> None:
    """Delete segments that a commit has freed."""
    for name in names:
        _delete_despite_rivals(partial(delete_segment, files, name))


def _sweep(store: Store) -> None:
    """Delete what stopped writers left that no commit ever names."""
    files = store.files
    for folder in ("", "log", "shards", "training"):
        for name in filter(DRAFT.fullmatch, files.list(folder)):
            files.delete(f"{folder}/{name}".lstrip("/"))
    for name in files.list("training"):
        if name.removesuffix(".checkpoint") in store.state.versions:
            files.delete(f"training/{name}")


def _require_live_files(store: Store) -> None:
    """An earlier commit may hold the last copy of what is lost."""
    sizes = {}
    for segment in store.segments:
        sizes[segment.name, codes_path(segment)] = segment.code_bytes
        sizes[segment.name, path_of("rows", segment.name)] = segment.rows.size
    for version in store.state.versions.values():
        if version.weights and _is_needed(store.state, version):
            sizes[version.weights.name, path_of("weights", version.weights.name)] = (
                version.weights.size
            )
    for (name, path), size in sizes.items():
        with store.reading(name):
            if store.files.size(path) != size:
                raise DamageError(f"{path} is missing or cut, so gc frees nothing")


def _is_needed(state: State, version: Version) -> bool:
    return (
        not version.adopted
        or version.name == state.version
        or (state.refresh is not None and version.name == state.refresh.target)
        or any(segment.version == version.name for segment in state.segments.values())
    )


def _free_unused(store: Store) -> int:
    # Listed before the commit is planned: a writer that commits first keeps its files, and one
    # that commits later finds them named as freed.
    stored = [
        (match[1], path_of(folder, match[1]))
        for folder, suffix in SUFFIXES.items()
        for entry in store.files.list(folder)
        if (match := re.fullmatch(f"([0-9a-f]{{32}}){re.escape(suffix)}", entry))
    ]
    unused: set[str] = set()

    def plan(state: State) -> tuple[Change, str] | None:
        nonlocal unused
        dropped = {
            name: version.model_copy(update={"weights": None})
            for name, version in state.versions.items()
            if version.weights and not _is_needed(state, version)
        }
        change = Change(versions=dropped)
        unused = {name for name, _ in stored} - set(names_used(state.apply(change)))
        # What is already named as freed needs no commit, for which a full disk has no room.
        if unused <= store.log.freed and not dropped:
            return None
        return change.but(freed=tuple(sorted(unused))), f"freed {len(unused):,} items"

    store.log.commit("gc", plan)
    freed = 0
    for name, path in stored:
        if name in unused:
            freed += store.files.tree_size(path)
            _delete_despite_rivals(partial(store.files.delete, path))
    return freed


def _delete_despite_rivals(delete: Callable[[], None]) -> None:
    """A writer may still be adding to a freed folder. It starts over, and the next gc ends this."""
    try:
        delete()
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise


def _repackable(store: Store) -> Iterator[list[Segment]]:
    """Runs of neighbours that fit in one segment, and lone segments with masked rows."""
    refreshing = store.state.refresh.source if store.state.refresh else None
    by_kind = sorted(store.segments, key=lambda segment: (segment.version, segment.split))
    for (version, _), segments in groupby(by_kind, lambda s: (s.version, s.split)):
        if version == refreshing:
            continue
        capacity = segment_capacity(store.version_record(version))
        groups: list[list[Segment]] = [[]]
        for segment in segments:
            if groups[-1] and sum(s.live for s in groups[-1]) + segment.live > capacity:
                groups.append([])
            groups[-1].append(segment)
        yield from (group for group in groups if len(group) > 1 or group[0].mask)


def _compact(store: Store, group: list[Segment]) -> int | None:
    """The bytes saved, or None if another writer got to these segments first."""

    def untouched(state: State) -> bool:
        return all(state.segments.get(s.name) == s and s.name not in state.staged for s in group)

    if not untouched(store.state):
        return None
    codes = np.concatenate([store.segment_codes(segment) for segment in group])
    new = store.rewrite(group[0], store.only_version(group), store.rows(among=group), codes)
    names = tuple(segment.name for segment in group)
    change = Change(segments={**dict.fromkeys(names), new.name: new}, freed=names, same_clips=True)
    note = f"compacted {len(group):,} segments"
    if not store.log.commit("gc", lambda state: (change, note) if untouched(state) else None):
        return None
    delete_named(store.files, names)
    return sum(segment.bytes for segment in group) - new.bytes


def _merge_evicted(store: Store) -> None:
    merged = store.state.evicted
    if len(merged) > _EVICTED_LISTS:
        entries = distinct(evicted_entries(store))
        entries = entries[~holds(store, ids_of(entries))]
        blob = write_blob(store.files, "evicted", entries.astype("<i8").tobytes())
        planned = Change(evicted={**dict.fromkeys(merged), blob.name: blob}), "merged evicted ids"
        changed = store.state.changed

        def plan(state: State) -> tuple[Change, str] | None:
            return planned if (state.changed, state.evicted) == (changed, merged) else None

        store.log.commit("gc", plan)


def _index_is_stale(state: State) -> bool:
    return any(name not in state.segments for run in state.index.values() for name in run.segments)
