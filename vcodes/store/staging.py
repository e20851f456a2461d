"""The commits of a refresh: begin, stage each finished segment, publish, abort."""

from vcodes.errors import ConflictError, InputError
from vcodes.store.files import fresh_name
from vcodes.store.freeing import delete_named
from vcodes.store.handle import Store
from vcodes.store.log import read_commits
from vcodes.store.state import Change, Refresh, Segment, Staged, State


def unstaged(state: State, source: str) -> list[Segment]:
    waiting = (s for s in state.segments.values() if s.version == source)
    return sorted((s for s in waiting if s.name not in state.staged), key=lambda s: s.order)


def is_settled(state: State, source: str) -> bool:
    """Whether nothing is left of `source` to refresh."""
    pending = state.refresh is not None and state.refresh.source == source
    return not (pending or state.version == source or unstaged(state, source))


def require_no_rival(state: State, source: str, target: str) -> None:
    if state.refresh and (state.refresh.source, state.refresh.target) != (source, target):
        raise ConflictError(
            f"a refresh from {state.refresh.source} to {state.refresh.target} is under way. "
            "Finish it by running it again, or give it up with `vcodes refresh --abort`."
        )


def begin(store: Store, source: str, target: str) -> Refresh | None:
    """Start a refresh, or join the same one. None if others have already finished it."""

    def plan(state: State) -> tuple[Change, str] | None:
        require_no_rival(state, source, target)
        if state.refresh or is_settled(state, source):
            return None
        if state.versions[target].weights is None:
            raise InputError(f"gc freed the weights of {target}, so no code can move to it")
        refresh = Refresh(id=fresh_name(), source=source, target=target)
        return Change(refresh=refresh), f"began {source} to {target}"

    store.log.commit("refresh", plan)
    return store.state.refresh


def stage(store: Store, refresh: Refresh, finished: Staged | None, reclaim: bool) -> bool:
    """Log a finished segment, and publish once none is waiting. Returns whether it counted."""
    freed: tuple[str, ...] = ()
    counted = False

    def plan(state: State) -> tuple[Change, str] | None:
        nonlocal freed, counted
        freed, counted = (), False
        if state.refresh != refresh:
            if is_settled(state, refresh.source):
                return None
            raise ConflictError(f"the refresh to {refresh.target} was aborted while it ran")
        waiting = {segment.name for segment in unstaged(state, refresh.source)}
        fresh = {finished.old.name: finished} if finished and finished.old.name in waiting else {}
        counted = bool(fresh)
        left = len(waiting) - len(fresh)
        if left and not fresh:
            return None
        if left and not reclaim:
            return Change(staged={**fresh}), f"staged a segment, {left:,} to go"
        staged = state.staged | fresh
        freed = tuple(staged) if reclaim else ()
        change = Change(
            segments=_swapped(state, staged), staged=dict.fromkeys(state.staged), freed=freed
        )
        if left:
            return change, f"replaced a segment, {left:,} to go"
        adopted = state.versions[refresh.target].model_copy(update={"adopted": True})
        change = change.but(refresh=None, versions={refresh.target: adopted})
        if state.version == refresh.source:
            change = change.but(version=refresh.target)
        return change, f"published {refresh.source} to {refresh.target}"

    store.log.commit("refresh", plan)
    delete_named(store.files, freed)
    return counted


def last_published(store: Store) -> int:
    """The number of the commit that ended the latest refresh."""
    for number in range(store.commit, 0, -1):
        commit, _ = next(read_commits(store.files, number, number))
        if commit.action == "refresh" and commit.change.versions:
            return number
    raise InputError(f"no refresh of {store.url} has finished")


def abort(store: Store) -> Refresh | None:
    """Give up the refresh under way, if any, and return it."""
    given_up = None

    def plan(state: State) -> tuple[Change, str] | None:
        nonlocal given_up
        if not (given_up := state.refresh):
            return None
        change = Change(refresh=None, staged=dict.fromkeys(state.staged))
        return change, f"aborted {given_up.source} to {given_up.target}"

    store.log.commit("refresh", plan)
    return given_up


def _swapped(state: State, staged: dict[str, Staged]) -> dict[str, Segment | None]:
    """Each new segment for its old one, less the clips that were evicted meanwhile."""
    patch: dict[str, Segment | None] = {}
    for name, pair in staged.items():
        if now := state.segments.get(name):
            patch[name] = None
            if kept := pair.new.keeping(now.alive()[pair.old.alive()]):
                patch[kept.name] = kept
    return patch
