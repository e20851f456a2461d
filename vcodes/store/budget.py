"""Which clips to drop so that a store fits a number of bytes."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from vcodes.errors import InputError
from vcodes.store.index import ENTRY
from vcodes.store.segments import segment_capacity
from vcodes.store.state import TRAIN, Segment

if TYPE_CHECKING:
    from vcodes.store.handle import Store

_INDEX_BYTES = ENTRY.itemsize + 0.1  # for each clip that stays
_EVICTED_BYTES = 8  # for each clip that goes
_MARGIN = 1.02  # the clips that stay may compress less well than their segment's mean


def over_budget(store: "Store", budget: int, by: str, seed: int) -> np.ndarray:
    """The ids to drop. What stays is counted as it will lie on disk after `gc`."""
    columns = list(dict.fromkeys(["clip_id", by]))
    if pa.types.is_list(store.rows(columns, [])[by].type):
        raise InputError(f"column {by!r} holds lists, so it cannot group clips")
    remembered = sum(blob.size for blob in store.state.evicted.values())
    if remembered + sum(s.bytes + s.clips * _INDEX_BYTES for s in store.segments) <= budget:
        return np.empty(0, np.int64)
    rows = store.newest_rows(columns)
    segments = store.segments
    counts = [segment.live for segment in segments]
    costs = np.repeat([_clip_cost(store, segment) for segment in segments], counts)
    training = np.repeat([segment.split == TRAIN for segment in segments], counts).astype(bool)
    fixed = remembered + _overhead(segments) + costs[~training].sum()
    if fixed > budget and not training.all():
        raise InputError(
            f"the clips outside the training split, which are never dropped, take "
            f"{fixed:,.0f} bytes: more than the budget of {budget:,}. Nothing was evicted."
        )
    order = np.random.default_rng(seed).permutation(np.flatnonzero(training))
    # Every group's first clip, then every group's second, and so on, while there is room.
    order = order[np.argsort(_turns(rows[by], order), kind="stable")]
    room = budget - fixed - _EVICTED_BYTES * len(order)
    dropped = order[np.cumsum(costs[order] - _EVICTED_BYTES) > room]
    if len(order) and len(dropped) == len(order):
        raise InputError(
            f"a budget of {budget:,} bytes leaves no room for one training clip. Give it with a "
            "unit, such as 2GB. Nothing was evicted."
        )
    return rows["clip_id"].to_numpy()[dropped]


def _turns(column: pa.ChunkedArray, order: np.ndarray) -> np.ndarray:
    """For each row of `order`, how many earlier ones have the same value in `column`."""
    encoded = column.dictionary_encode(null_encoding="encode")
    groups = np.concatenate([np.empty(0, np.int32), *(c.indices for c in encoded.chunks)])[order]
    sizes = np.bincount(groups)
    turns = np.empty(len(order), np.int64)
    turns[np.argsort(groups, kind="stable")] = np.arange(len(order))
    return turns - (np.cumsum(sizes) - sizes)[groups]


def _clip_cost(store: "Store", segment: Segment) -> float:
    """Compaction leaves no two neighbours that would fit in one segment, so each clip bears at
    most twice its share of a full segment's overhead."""
    capacity = segment_capacity(store.version_record(segment.version))
    own = (segment.bytes - segment.overhead) / segment.clips
    return own * _MARGIN + 2 * segment.overhead / capacity + _INDEX_BYTES


def _overhead(segments: list[Segment]) -> int:
    """That of one more segment for each version and split."""
    largest: dict[tuple[str, str], int] = defaultdict(int)
    for segment in segments:
        kind = segment.version, segment.split
        largest[kind] = max(largest[kind], segment.overhead)
    return sum(largest.values())
