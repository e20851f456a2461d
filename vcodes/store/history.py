"""Reading the log, and going back to an earlier commit."""

from typing import Any

from vcodes.errors import InputError
from vcodes.store.handle import Store
from vcodes.store.index import extend_index
from vcodes.store.log import Log, read_commits
from vcodes.store.state import Change, State, names_used


def history(store: Store, last: int | None = None) -> list[dict[str, Any]]:
    """Every commit's number, time, action and note, oldest first; or only the `last` ones'."""
    first = max(store.commit + 1 - last, 1) if last else 1
    return [
        {"commit": commit.number, "time": commit.time, "action": commit.action, "note": commit.note}
        for commit, _ in read_commits(store.files, first, store.commit)
    ]


def restore(store: Store, number: int) -> bool:
    """Make the clips and the current version those of an earlier commit, in a new commit.

    Later versions, class names and task names stay. Returns whether anything changed.
    """
    past = Log.open(store.files, number).state
    freed: set[str] = set()
    scanned = number

    def plan(now: State) -> tuple[Change, str] | None:
        nonlocal scanned
        for commit, _ in read_commits(store.files, scanned + 1, now.commit):
            freed.update(commit.change.freed)
        scanned = now.commit
        change = _back_to(past, now)
        needed = {past.version, *(segment.version for segment in past.segments.values())}
        if not freed.isdisjoint(names_used(change)) or not all(
            now.versions[name].weights for name in needed
        ):
            raise InputError(
                f"commit {number} cannot be restored: `gc` or `refresh --reclaim` has freed "
                "files that it needs"
            )
        if now.apply(change).model_copy(update={"commit": now.commit}) == now:
            return None
        return change, f"went back to commit {number}"

    changed = store.log.commit("restore", plan)
    store.log.persist(lambda: extend_index(store))
    return changed


def _back_to(past: State, now: State) -> Change:
    # A version that is no longer adopted keeps its weights, so the refresh can be tried again.
    adopted = {name for name, version in past.versions.items() if version.adopted}
    versions = {
        name: version.model_copy(update={"adopted": name in adopted})
        for name, version in now.versions.items()
        if version.adopted != (name in adopted)
    }
    return Change(
        segments=_difference(now.segments, past.segments),
        evicted=_difference(now.evicted, past.evicted),
        skipped=_difference(now.skipped, past.skipped),
        parts=_difference(now.parts, past.parts),
        staged=dict.fromkeys(now.staged),
        versions=versions,
        version=past.version,
        refresh=None,
    )


def _difference(now: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    return {key: wanted.get(key) for key in now | wanted if now.get(key) != wanted.get(key)}
