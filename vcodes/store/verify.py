"""Checking every byte of a store, and dropping what is beyond saving."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

import numpy as np
from tqdm import tqdm

from vcodes.errors import DamageError
from vcodes.recipe import Location
from vcodes.store import log
from vcodes.store.blobs import SUFFIXES, Blob, path_of, read_blob, read_checked
from vcodes.store.files import DRAFT, Files
from vcodes.store.handle import Store
from vcodes.store.opening import store_files
from vcodes.store.sealed import unseal
from vcodes.store.segments import codes_path, read_layout, salvage_codes, salvage_ids
from vcodes.store.state import Change, Segment, State, names_used

NOTES = "shards"  # reminders of the folders that were sharded from a store


@dataclass(frozen=True)
class Fault:
    """A damaged file, and the ids of the clips that cannot be read because of it."""

    file: str
    problem: str
    clips: tuple[int, ...] = ()


def verify(url: Location | Store | None = None, progress: bool = False) -> list[Fault]:
    """Every missing, cut or altered file that any restorable commit uses."""
    return _inspect(store_files(url), progress)[1]


def repair(url: Location | Store | None = None, progress: bool = False) -> list[Fault]:
    """Rewrite the intact clips of damaged segments and drop the others. Returns what was found.

    Nothing is deleted before the next `gc`. `encode` makes the dropped clips again.
    """
    files = store_files(url)
    store, faults = _inspect(files, progress)
    if store is None:
        return faults
    damaged = {fault.file for fault in faults}
    if log.ROOT in damaged:
        files.replace(log.ROOT, log.ROOT_GROUP)
    if log.HEAD in damaged:
        log.write_head(files, store.commit)
    names = set()
    for path in damaged:
        folder, _, name = path.partition("/")
        if folder == NOTES:
            files.delete(path)
        elif folder in SUFFIXES:
            names.add(name[:32])
    if names:
        store.log.persist(partial(_drop, store, names))
    return faults


def _inspect(files: Files, progress: bool) -> tuple[Store | None, list[Fault]]:
    newest, absent = log.list_log(files)
    log.require_known_format(files)
    if not newest:
        with suppress(DamageError):
            log.Log.open(files)  # says that there is no store, unless one has lost its log
    faults = [Fault(log.commit_path(number), "missing") for number in absent]
    segments: dict[str, Segment] = {}
    blobs: dict[str, tuple[str, Blob]] = {}
    parent = None
    for number in [] if absent else range(1, newest + 1):
        try:
            commit, digest = next(log.read_commits(files, number, number))
        except DamageError:
            faults.append(Fault(log.commit_path(number), "cut or altered"))
            parent = None
            segments.clear()  # it may have freed any of them
            blobs.clear()
            continue
        if parent not in (None, commit.parent):
            faults.append(Fault(log.commit_path(number), "from another history"))
        parent = digest
        _collect(commit.checkpoint or commit.change, segments, blobs)
        for name in commit.change.freed:
            segments.pop(name, None)
            blobs.pop(name, None)
    faults += [*_marker_faults(files), *_note_faults(files)]
    try:
        store = Store(log.Log(files, newest))
    except DamageError:
        return None, faults or [Fault(log.commit_path(1), "missing")]
    _collect(store.state, segments, blobs)
    found = [
        fault for folder, blob in blobs.values() for fault in _blob_faults(store, folder, blob)
    ]
    for segment in tqdm(segments.values(), "verify", unit="segment", disable=not progress):
        found.extend(_segment_faults(store, store.state.segments.get(segment.name, segment)))
    # Files that gc freed while this ran are not damaged.
    return store, faults + [
        f for f in found if not store.log.freed_later(f.file.split("/")[1][:32])
    ]


def _collect(
    holder: State | Change, segments: dict[str, Segment], blobs: dict[str, tuple[str, Blob]]
) -> None:
    written = [*holder.segments.values(), *(s.new for s in holder.staged.values() if s)]
    segments.update({segment.name: segment for segment in written if segment})
    named = [
        *(("weights", version.weights) for version in holder.versions.values()),
        *(("index", run.file) for run in holder.index.values() if run),
        *(("evicted", blob) for blob in holder.evicted.values()),
    ]
    blobs.update({blob.name: (folder, blob) for folder, blob in named if blob})


def _marker_faults(files: Files) -> Iterator[Fault]:
    try:
        read_checked(files, log.ROOT, sha256(log.ROOT_GROUP).hexdigest())
    except DamageError:
        yield Fault(log.ROOT, _problem(files, log.ROOT))
    try:
        head = log.read_head(files)
    except DamageError:
        yield Fault(log.HEAD, _problem(files, log.HEAD))
    else:
        if head > (newest := log.list_log(files)[0]):
            lost = f"counts {head} commits, but {log.commit_path(newest + 1)} is missing"
            yield Fault(log.HEAD, lost)


def _note_faults(files: Files) -> Iterator[Fault]:
    for path in (f"{NOTES}/{name}" for name in files.list(NOTES) if not DRAFT.fullmatch(name)):
        try:
            with suppress(FileNotFoundError):
                unseal(files.read(path), path)
        except DamageError:
            yield Fault(path, _problem(files, path))


def _blob_faults(store: Store, folder: str, blob: Blob) -> Iterator[Fault]:
    try:
        read_blob(store.files, folder, blob)
    except DamageError:
        path = path_of(folder, blob.name)
        versions = [name for name, v in store.state.versions.items() if v.weights == blob]
        ids = [salvage_ids(store.files, s) for s in store.segments if s.version in versions]
        clips = tuple(clip for part in ids for clip in part.tolist())
        yield Fault(path, _problem(store.files, path), clips)


def _segment_faults(store: Store, segment: Segment) -> Iterator[Fault]:
    files = store.files
    current = segment.name in store.state.segments
    remark = "" if current else " (no current clip is in it)"
    try:
        layout = read_layout(files, segment)
    except DamageError:
        path = path_of("rows", segment.name)
        clips = salvage_ids(files, segment).tolist() if current else []
        yield Fault(path, _problem(files, path) + remark, tuple(clips))
        return
    for name, digest in layout.digests.items():
        path = f"{path_of('segments', segment.name)}/{name}"
        try:
            read_checked(files, path, digest)
        except DamageError:
            lost = np.zeros(segment.clips, bool)
            if current and path == codes_path(segment):
                lost = segment.alive() & ~_salvage(store, segment)[1]
            yield Fault(path, _problem(files, path) + remark, tuple(layout.clip_ids[lost].tolist()))


def _problem(files: Files, path: str) -> str:
    try:
        return "cut or altered" if files.exists(path) else "missing"
    except DamageError:
        return "a link that leads outside the store"


def _salvage(store: Store, segment: Segment) -> tuple[np.ndarray, np.ndarray]:
    """The codes of every row written, and which of them are alive and intact."""
    version, rows = store.version_record(segment.version), np.arange(segment.clips)
    try:
        layout = read_layout(store.files, segment)
        codes, wrong = salvage_codes(store.files, segment, version, layout, rows)
    except DamageError:
        return np.empty(0), np.zeros(segment.clips, bool)
    return codes, segment.alive() & ~wrong


def _drop(store: Store, names: set[str]) -> None:
    def plan(state: State) -> tuple[Change, str] | None:
        segments: dict[str, Segment | None] = {}
        lost = 0
        for old in (state.segments[name] for name in sorted(names) if name in state.segments):
            codes, intact = _salvage(store, old)
            segments[old.name] = None
            lost += old.live - int(intact.sum())
            if intact.any():
                rows = store.segment_rows(old).filter(intact[old.alive()])
                new = store.rewrite(old, store.only_version([old]), rows, codes[intact])
                segments[new.name] = new
        in_use = {state.version, *(segment.version for segment in state.segments.values())}
        change = Change(
            segments=segments,
            staged={old: None for old, pair in state.staged.items() if pair.new.name in names},
            index=dict.fromkeys(names & state.index.keys()),
            evicted=dict.fromkeys(names & state.evicted.keys()),
            versions={
                name: version.model_copy(update={"weights": None})
                for name, version in state.versions.items()
                if version.weights and version.weights.name in names and name not in in_use
            },
        )
        if not (freed := names - set(names_used(state.apply(change)))):
            return None
        return change.but(freed=tuple(sorted(freed))), f"dropped {lost:,} damaged clips"

    store.log.commit("repair", plan)
