"""Keeps track, in the store, of the parts of an `encode --part I/N` that are still to finish."""

from collections.abc import Collection
from itertools import count

import pandas as pd

from vcodes.jobs.runtime import Part
from vcodes.membership import among
from vcodes.store import Store
from vcodes.store.state import Change, Parts, State

_WITNESSES = 8


def announce(
    store: Store, job: str, part: Part, videos: Collection[str], waiting: pd.DataFrame
) -> None:
    """Note every part that has some `waiting` examples to encode. `videos` are the dataset's."""
    if part.total == 1:
        return
    # What was skipped before is tried again, but leaves no part unfinished.
    skipped = list(store.state.skipped)
    new = waiting["video"][~(among(waiting["video"], skipped) | among(waiting["example"], skipped))]
    names = new.unique().tolist()
    busy = {part.owner(video) for video in names}
    if part.number not in busy:
        return
    witnesses = tuple(names[:: -(-len(names) // _WITNESSES)])

    def plan(state: State) -> tuple[Change, str] | None:
        # The record outlives every part that it lists. So if this part has work and finds none,
        # it is the first, and its view of the others' work is not out of date.
        name, known = next(iter(_records(state, job, videos).items()), (None, None))
        if known and known.total == part.total:
            unfinished = tuple(sorted({*known.unfinished, part.number}))
            record = known.model_copy(update={"unfinished": unfinished})
        else:
            unfinished = tuple(sorted(busy))
            record = Parts(job=job, total=part.total, unfinished=unfinished, videos=witnesses)
        if record == known:
            return None
        free = (job if n == 1 else f"{job} ({n})" for n in count(1))
        name = name or next(name for name in free if name not in state.parts)
        return Change(parts={name: record}), f"began {job} in {part.total} parts"

    store.log.commit("encode", plan)


def finish(store: Store, job: str, part: Part, videos: Collection[str]) -> None:
    def plan(state: State) -> tuple[Change, str] | None:
        patch: dict[str, Parts | None] = {}
        # A whole run does the work of all parts, and of any narrower selection.
        for name, known in _records(state, job, videos, narrower=part.total == 1).items():
            if part.total == 1:
                patch[name] = None
            elif known.total == part.total and part.number in known.unfinished:
                left = tuple(number for number in known.unfinished if number != part.number)
                patch[name] = known.model_copy(update={"unfinished": left}) if left else None
        note = f"finished part {part.number}/{part.total} of {job}"
        return (Change(parts=patch), note) if patch else None

    store.log.commit("encode", plan)


def _records(
    state: State, job: str, videos: Collection[str], narrower: bool = False
) -> dict[str, Parts]:
    """A root may move or differ between nodes, so a dataset is known by its videos."""
    return {
        name: known
        for name, known in state.parts.items()
        if (known.job == job or (narrower and known.job.startswith(f"{job} ")))
        and any(video in videos for video in known.videos)
    }
