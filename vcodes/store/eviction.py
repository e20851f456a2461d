"""Dropping clips, and remembering them so that `encode` does not bring them back."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from vcodes.membership import distinct
from vcodes.store.blobs import read_blob, write_blob
from vcodes.store.budget import over_budget
from vcodes.store.columns import clip_ids
from vcodes.store.index import locate
from vcodes.store.log import Overtaken
from vcodes.store.state import Change, Segment, State
from vcodes.wording import parse_bytes

if TYPE_CHECKING:
    from vcodes.store.handle import Store


def evict(store: "Store", ids: np.ndarray) -> int:
    return _evict_chosen(store, lambda: ids, again=False)


def evict_to_budget(store: "Store", budget: int | str, by: str = "task", seed: int = 0) -> int:
    """Drop training clips at random from the largest groups until the store fits `budget`."""
    limit = parse_bytes(budget)
    return _evict_chosen(store, lambda: over_budget(store, limit, by, seed), again=True)


def evicted_ids(store: "Store") -> np.ndarray:
    """The ids that `encode` does not bring back. Some may have been added again since."""
    return distinct(ids_of(evicted_entries(store)))


def evicted_entries(store: "Store") -> np.ndarray:
    """An id for each evicted clip, or its complement `~id` if it was its example's last."""
    parts = [np.empty(0, np.int64)]
    for blob in store.state.evicted.values():
        with store.reading(blob.name):
            parts.append(np.frombuffer(read_blob(store.files, "evicted", blob), "<i8"))
    return np.concatenate(parts)


def ids_of(entries: np.ndarray) -> np.ndarray:
    return np.maximum(entries, ~entries)


def without(store: "Store", ids: np.ndarray) -> dict[str, Segment | None]:
    """The patch that masks these clips."""
    patch: dict[str, Segment | None] = {}
    for segment, _, rows in locate(store, ids):
        alive = segment.alive()
        alive[rows] = False
        patch[segment.name] = segment.keeping(alive)
    return patch


def _evict_chosen(store: "Store", choose: Callable[[], np.ndarray], again: bool) -> int:
    """`again` says that the choice depends on what rivals evict meanwhile."""
    count = 0

    def attempt() -> None:
        store.log.catch_up()
        ids, known = distinct(choose()), store.state.evicted

        def plan(state: State) -> tuple[Change, str] | None:
            nonlocal count
            if again and state.evicted != known:
                raise Overtaken("another eviction came first. Run again.")
            found = [_entries(store, s, rows) for s, _, rows in locate(store, ids)]
            if not (count := sum(map(len, found))):
                return None
            blob = write_blob(store.files, "evicted", np.concatenate(found).astype("<i8").tobytes())
            change = Change(segments=without(store, ids), evicted={blob.name: blob})
            return change, f"evicted {count:,} clips"

        store.log.commit("evict", plan)

    store.log.persist(attempt)
    return count


def _entries(store: "Store", segment: Segment, rows: np.ndarray) -> np.ndarray:
    whole = segment.model_copy(update={"mask": ""})
    clips = store.segment_rows(whole, ["clip_id", "example", "_siblings"]).take(rows)
    ids, siblings = clips["clip_id"].to_numpy(), clips["_siblings"].to_numpy()
    if not siblings.any():  # not from `encode`
        return ids
    return np.where(ids == clip_ids(clips["example"].to_pylist(), siblings - 1), ~ids, ids)
