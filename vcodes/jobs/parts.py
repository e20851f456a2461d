"""Keeps track, in the store, of the parts of an `encode --part I/N` that are still to finish."""

from collections.abc import Iterable

from vcodes.jobs.runtime import Part
from vcodes.store import Store
from vcodes.store.state import Change, Parts, State


def announce(store: Store, job: str, part: Part, videos: Iterable[str]) -> None:
    """Note every part that has some of these `videos` to encode."""
    busy = {part.owner(video) for video in videos if video not in store.state.skipped}

    def plan(state: State) -> tuple[Change, str] | None:
        # The record outlives every part that it lists. So if this part has work and finds none,
        # it is the first, and its view of the others' work is not out of date.
        known = state.parts.get(job)
        waiting = {*known.unfinished, part.number} if known and known.total == part.total else busy
        record = Parts(total=part.total, unfinished=tuple(sorted(waiting)))
        if part.total == 1 or part.number not in busy or record == known:
            return None
        return Change(parts={job: record}), f"began {job} in {part.total} parts"

    store.log.commit("encode", plan)


def finish(store: Store, job: str, part: Part) -> None:
    def plan(state: State) -> tuple[Change, str] | None:
        patch: dict[str, Parts | None] = {}
        for name, known in state.parts.items():
            if part.total == 1 and f"{name} ".startswith(f"{job} "):
                patch[name] = None  # a whole run does the work of all parts, and of any selection
            elif name == job and known.total == part.total and part.number in known.unfinished:
                waiting = tuple(number for number in known.unfinished if number != part.number)
                patch[name] = Parts(total=known.total, unfinished=waiting) if waiting else None
        note = f"finished part {part.number}/{part.total} of {job}"
        return (Change(parts=patch), note) if patch else None

    store.log.commit("encode", plan)
