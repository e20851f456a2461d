"""Finds the segment and row of a clip id without reading the whole store.

Sorted runs cover most segments, and are read a block at a time. The few newer segments are
searched through their own rows.
"""

from collections.abc import Iterator
from hashlib import sha256
from typing import TYPE_CHECKING

import numpy as np

from vcodes.crc import crc32c
from vcodes.errors import DamageError
from vcodes.store.blobs import path_of, read_blob, read_present, write_blob
from vcodes.store.state import Change, IndexRun, Segment, State

if TYPE_CHECKING:
    from vcodes.store.handle import Store

ENTRY = np.dtype([("id", "<i8"), ("segment", "<u4"), ("row", "<u4")])
BLOCK = np.dtype([("first", "<i8"), ("crc32c", "<u4")])
BLOCK_ENTRIES = 512
UNCOVERED_LIMIT = 16

Found = tuple[Segment, np.ndarray, np.ndarray]


def locate(store: "Store", ids: np.ndarray) -> Iterator[Found]:
    """For each segment that holds some of `ids` alive: their positions in `ids`, and their rows."""
    if not len(ids):
        return
    order = np.argsort(ids)
    for segment, positions, rows in _candidates(store, ids[order]):
        alive = segment.alive()[rows]
        if alive.any():
            yield segment, order[positions[alive]], rows[alive]


def holds(store: "Store", ids: np.ndarray) -> np.ndarray:
    held = np.zeros(len(ids), bool)
    for _, positions, _ in locate(store, ids):
        held[positions] = True
    return held


def extend_index(store: "Store", *, rebuild: bool = False) -> None:
    """Cover the newer segments by a run, once there are enough of them."""
    state = store.state
    segments = list(state.segments.values()) if rebuild else _uncovered(state)
    parts = []
    replaced = list(state.index) if rebuild else []
    if len(segments) >= UNCOVERED_LIMIT:
        names = [segment.name for segment in segments]
        parts = [_entries(store, segment, number) for number, segment in enumerate(segments)]
        # Taking in every run that is not much larger keeps their number logarithmic.
        for name, run in sorted(state.index.items(), key=lambda item: item[1].entries):
            if name not in replaced and run.entries <= 2 * sum(map(len, parts)):
                parts.append(_surviving_entries(store, run, names))
                replaced.append(name)
    patch: dict[str, IndexRun | None] = dict.fromkeys(replaced)
    if parts:
        run = _write_run(store, np.concatenate(parts), names)
        patch[run.file.name] = run

    def plan(now: State) -> tuple[Change, str] | None:
        if now.index != state.index or not patch:  # a rival has done it
            return None
        return Change(index=patch), "updated the clip id index"

    if patch:
        store.log.commit("index", plan)


def _uncovered(state: State) -> list[Segment]:
    covered = {name for run in state.index.values() for name in run.segments}
    return [segment for name, segment in state.segments.items() if name not in covered]


def _candidates(store: "Store", ids: np.ndarray) -> Iterator[Found]:
    state = store.state
    for segment in _uncovered(state):
        stored = store.layout(segment).clip_ids
        order = np.argsort(stored)
        positions, found = _match(stored[order], ids)
        yield segment, positions, order[found]
    for run in state.index.values():
        if not any(name in state.segments for name in run.segments):
            continue
        with store.reading(run.file.name):
            entries = _read_blocks(store, run, ids)
        # A restore can bring masked rows back, so a run lists those too and ids may repeat.
        first = np.searchsorted(entries["id"], ids)
        counts = np.searchsorted(entries["id"], ids, "right") - first
        positions = np.repeat(np.arange(len(ids)), counts)
        offsets = np.arange(len(positions)) - np.repeat(np.cumsum(counts) - counts, counts)
        hits = entries[first[positions] + offsets]
        order = np.argsort(hits["segment"], kind="stable")
        numbers, starts = np.unique(hits["segment"][order], return_index=True)
        for number, group in zip(numbers, np.split(order, starts[1:]), strict=False):
            if holder := state.segments.get(run.segments[number]):
                yield holder, positions[group], hits["row"][group].astype(np.int64)


def _match(stored: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found = np.minimum(np.searchsorted(stored, ids), len(stored) - 1)
    positions = np.flatnonzero(stored[found] == ids)
    return positions, found[positions]


def _read_blocks(store: "Store", run: IndexRun, ids: np.ndarray) -> np.ndarray:
    path = path_of("index", run.file.name)
    end = run.entries * ENTRY.itemsize
    data = read_present(store.files, path, end, run.file.size)
    if sha256(data).hexdigest() != run.directory_sha256:
        raise DamageError(f"{path} does not match its checksum")
    directory = np.frombuffer(data, BLOCK)
    sides = [np.searchsorted(directory["first"], ids, side) for side in ("left", "right")]
    # One id's entries may fill whole blocks.
    edges = np.bincount(np.maximum(sides[0] - 1, 0), minlength=len(directory) + 1)
    edges -= np.bincount(np.maximum(sides[1], 1), minlength=len(directory) + 1)
    wanted = np.flatnonzero(np.cumsum(edges))
    size = BLOCK_ENTRIES * ENTRY.itemsize
    # A request costs more than a few unwanted blocks, and far more on a network.
    gap = 2 if store.files.is_local else 32
    groups = np.split(wanted, np.flatnonzero(np.diff(wanted) > gap) + 1)
    ranges = [(int(group[0]) * size, min((int(group[-1]) + 1) * size, end)) for group in groups]
    try:
        contents = store.files.read_ranges(path, ranges)
    except FileNotFoundError:
        raise DamageError(f"{path} is missing") from None
    blocks = []
    for group, data in zip(groups, contents, strict=True):
        first = int(group[0])
        for number in group.tolist():
            blocks.append(data[(number - first) * size : (number - first + 1) * size])
            if crc32c(blocks[-1]) != directory["crc32c"][number]:
                raise DamageError(f"{path} does not match its checksum")
    return np.frombuffer(b"".join(blocks), ENTRY)


def _entries(store: "Store", segment: Segment, number: int) -> np.ndarray:
    entries = np.empty(segment.clips, ENTRY)
    entries["id"] = store.layout(segment).clip_ids
    entries["segment"] = number
    entries["row"] = np.arange(segment.clips)
    return entries


def _surviving_entries(store: "Store", run: IndexRun, names: list[str]) -> np.ndarray:
    """The entries of segments that the store still has, renumbered onto the end of `names`."""
    with store.reading(run.file.name):
        entries = np.frombuffer(read_blob(store.files, "index", run.file), ENTRY, run.entries)
    present = np.array([name in store.state.segments for name in run.segments])
    numbers = len(names) + np.cumsum(present) - 1
    names.extend(name for name in run.segments if name in store.state.segments)
    entries = entries[present[entries["segment"]]]
    entries["segment"] = numbers[entries["segment"]]
    return entries


def _write_run(store: "Store", entries: np.ndarray, names: list[str]) -> IndexRun:
    entries = entries[np.argsort(entries["id"], kind="stable")]
    blocks = np.split(entries, range(BLOCK_ENTRIES, len(entries), BLOCK_ENTRIES))
    directory = np.array(
        [(block["id"][0], crc32c(block.tobytes())) for block in blocks], BLOCK
    ).tobytes()
    return IndexRun(
        file=write_blob(store.files, "index", b"".join([entries.view(np.uint8).data, directory])),
        segments=tuple(names),
        entries=len(entries),
        directory_sha256=sha256(directory).hexdigest(),
    )
