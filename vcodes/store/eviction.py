"""Dropping clips: by id, or at random until the store fits a budget."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from vcodes.errors import InputError
from vcodes.store.blobs import read_blob, write_blob
from vcodes.store.index import holds, locate
from vcodes.store.state import TRAIN, Change, Segment, State

if TYPE_CHECKING:
    from vcodes.store.handle import Store

_SEGMENT_OVERHEAD = 16 << 10  # Zarr metadata and Parquet footer, whatever the number of clips
_INDEX_BYTES = 17  # for each clip


def evict(store: "Store", ids: np.ndarray) -> int:
    return _evict_chosen(store, lambda: ids)


def evict_to_budget(store: "Store", budget: int | str, by: str = "task", seed: int = 0) -> int:
    """Drop training clips at random from the largest groups until the store fits `budget`."""
    limit = parse_bytes(budget)
    return _evict_chosen(store, lambda: over_budget(store, limit, by, seed))


def over_budget(store: "Store", budget: int, by: str, seed: int) -> np.ndarray:
    """The ids to drop. What stays is counted as it will lie on disk after `gc`."""
    import pandas as pd

    training = [segment for segment in store.segments if segment.split == TRAIN]
    others = [segment for segment in store.segments if segment.split != TRAIN]
    room = budget - sum(_SEGMENT_OVERHEAD + s.live * _clip_cost(s) for s in others)
    rows = store.rows(list(dict.fromkeys(["clip_id", by])), training).to_pandas()
    if room < 0:
        raise InputError(
            f"the clips outside the training split, which are never dropped, take "
            f"{budget - room:,.0f} bytes: more than the budget of {budget:,}. Nothing was evicted."
        )
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    try:
        groups = pd.Series(rows[by].factorize(use_na_sentinel=False)[0][shuffled])
    except TypeError:
        raise InputError(f"column {by!r} holds lists, so it cannot group clips") from None
    # Every group's first clip, then every group's second, and so on, while there is room.
    order = shuffled[np.argsort(groups.groupby(groups).cumcount().to_numpy(), kind="stable")]
    holder = np.repeat(np.arange(len(training)), [segment.live for segment in training])[order]
    costs = np.array([_clip_cost(segment) for segment in training])[holder]
    costs[np.unique(holder, return_index=True)[1]] += _SEGMENT_OVERHEAD
    dropped = rows["clip_id"].to_numpy()[order[np.cumsum(costs) > room]]
    if len(rows) and len(dropped) == len(rows):
        raise InputError(
            f"a budget of {budget:,} bytes leaves no room for one training clip. Give it with a "
            "unit, such as 2GB. Nothing was evicted."
        )
    return dropped


def evicted_ids(store: "Store") -> np.ndarray:
    """The ids that `encode` does not bring back. Some may have been added again since."""
    parts = [np.empty(0, np.int64)]
    for blob in store.state.evicted.values():
        with store.reading(blob.name):
            parts.append(np.frombuffer(read_blob(store.files, "evicted", blob), "<i8"))
    return np.unique(np.concatenate(parts))


def without(store: "Store", ids: np.ndarray) -> dict[str, Segment | None]:
    """The patch that masks these clips."""
    patch: dict[str, Segment | None] = {}
    for segment, _, rows in locate(store, ids):
        alive = segment.alive()
        alive[rows] = False
        patch[segment.name] = segment.keeping(alive)
    return patch


def parse_bytes(size: int | str) -> int:
    """`2GB` is 2×10⁹ bytes and `2GiB` is 2×2³⁰, in any letter case."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        raise InputError(f"{size!r} is not a size. Write it like 500MB, 1.5GB or 2GiB.")
    power = " kmgt".index(match[2] or " ")
    return round(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _clip_cost(segment: Segment) -> float:
    fixed = min(_SEGMENT_OVERHEAD, segment.bytes - segment.code_bytes)
    return (segment.bytes - fixed) / segment.clips + _INDEX_BYTES


def _evict_chosen(store: "Store", choose: Callable[[], np.ndarray]) -> int:
    count = 0

    def plan(state: State) -> tuple[Change, str] | None:
        nonlocal count
        ids = np.unique(choose())
        ids = ids[holds(store, ids)]
        if not (count := len(ids)):
            return None
        blob = write_blob(store.files, "evicted", ids.astype("<i8").tobytes())
        change = Change(segments=without(store, ids), evicted={blob.name: blob})
        return change, f"evicted {count:,} clips"

    store.log.persist(lambda: store.log.commit("evict", plan))
    return count
