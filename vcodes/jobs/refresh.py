"""`refresh`: move a store's codes from one version to another, in place."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Literal

from tqdm import tqdm

from vcodes.errors import ConflictError, InputError
from vcodes.jobs.engines import Crew, Engine, open_crew, require_engine
from vcodes.jobs.results import RefreshResult
from vcodes.jobs.runtime import Part
from vcodes.recipe import Location
from vcodes.shards.status import shards_behind
from vcodes.store import Store, as_store, open_store, staging
from vcodes.store.index import extend_index
from vcodes.store.log import Overtaken
from vcodes.store.state import Refresh, Segment, Staged
from vcodes.wording import counted

if TYPE_CHECKING:
    from vcodes.jobs.recoding import Recoder, Trial

_ROUNDS = 50  # in which no segment is finished, before a refresh gives up


def refresh(
    source: str | None,
    target: str,
    store: Location | Store | None = None,
    *,
    reclaim: bool = False,
    dry_run: bool = False,
    force: bool = False,
    via: Literal["codes", "pixels", "source"] = "codes",
    dataset: Location | None = None,
    root: Location | None = None,
    device: str = "auto",
    workers: int | None = None,
    engine: Engine = "local",
    part: str | None = None,
    progress: bool = True,
) -> RefreshResult:
    """Turn every code of `source` (None for the current version) into one of `target`.

    Readers see `source` until the last segment is done, and `restore` undoes it until `gc`.
    `reclaim` gives both up for constant extra space. The other arguments are the options of
    `vcodes refresh`.
    """
    began, store, share = perf_counter(), as_store(store), Part.parse(part)
    require_engine(engine)
    store.log.catch_up()
    source, version = store.version_record(source).name, store.version_record(target)
    if via not in ("codes", "pixels", "source"):
        raise InputError(f"--via takes codes, pixels or source, not {via!r}")
    if (via == "source") != bool(dataset):
        raise InputError(
            "--via source and --dataset (with --root) go together: give both or neither"
        )
    staging.require_no_rival(store.state, source, target)
    result = RefreshResult(store.url, source, target, dry_run)
    if source == target or staging.is_settled(store.state, source):
        if store.version != target and not any(s.version == target for s in store.segments):
            raise InputError(
                f"{store.url} has no {source} codes; its current version is {store.version}. "
                f"Try --from {store.version}."
            )
        result.finished = True
        return result

    if not dry_run:
        store.files.require_writable()
    if dataset and engine != "local":  # workers have other working folders
        from vcodes.datasets import find_examples

        root = find_examples(dataset, root).root
        dataset = Path(dataset).resolve() if Path(dataset).is_file() else dataset
    setup = partial(_open_worker, store.url, source, target, via, dataset, root)
    with ExitStack() as stack:
        try:
            crew = open_crew(stack, engine, setup, device, workers)
            (trial,) = crew.map(_try_out, [source])
        except (Overtaken, InputError):
            store.log.catch_up()
            if not staging.is_settled(store.state, source):
                raise
            trial = None  # a twin has finished, and gc has freed the old weights
        if trial:
            _judge(trial, result, force, progress)
        if dry_run:
            result.clips = sum(segment.live for segment in _waiting(store, source, share))
        else:
            if under_way := staging.begin(store, source, target):
                with tqdm(desc="refresh", unit="clip", disable=not progress) as bar:
                    _work_off(store, crew, under_way, share, reclaim, result, bar)
            _conclude(store, result, via, undoable=bool(under_way) and not reclaim)
    result.code_bytes = result.clips * version.code_bytes
    result.seconds = perf_counter() - began
    return result


def _open_worker(
    url: str,
    source: str,
    target: str,
    via: str,
    dataset: Location | None,
    root: Location | None,
    stack: ExitStack,
    device: str,
    workers: int | None,
) -> "Recoder":
    from vcodes.jobs.recoding import open_recoder

    return open_recoder(stack, open_store(url), source, target, via, dataset, root, device, workers)


def _try_out(recoder: "Recoder", source: str) -> "Trial | None":
    def attempt() -> "Trial | None":
        segments = staging.unstaged(recoder.store.state, source)
        return recoder.trial(segments) if segments else None

    return recoder.store.log.persist(attempt)


def _judge(trial: "Trial", result: RefreshResult, force: bool, progress: bool) -> None:
    result.psnr = trial.psnr
    finding, remedy = f"{result.target} has no decoder", "Pass --force to give up the pictures"
    if trial.psnr is not None:
        finding = (
            f"{result.target} decodes a sample at {trial.psnr:.1f} dB PSNR against {result.source}"
        )
        remedy = "Train it further, or pass --force"
    elif not trial.wrecked:
        return
    if progress and not result.dry_run:
        print(f"{finding}.", file=sys.stderr)
    if trial.wrecked and not force:
        refusal = f"{finding}, which would wreck the codes. {remedy}."
        if not result.dry_run:
            raise InputError(refusal)
        result.notes.append(f"It would be refused: {refusal}")


def _waiting(store: Store, source: str, share: Part) -> list[Segment]:
    return [s for s in staging.unstaged(store.state, source) if share.owns(s.name)]


def _work_off(
    store: Store,
    crew: Crew["Recoder"],
    under_way: Refresh,
    share: Part,
    reclaim: bool,
    result: RefreshResult,
    bar: tqdm,
) -> None:
    """Each round takes up what `encode` added meanwhile, and what gc freed before it was staged."""
    for _ in _rounds(store, under_way):
        segments = _waiting(store, under_way.source, share)
        bar.total = result.clips + sum(segment.live for segment in segments)
        units = ((under_way, segment.name) for segment in segments)
        for finished, from_videos in filter(None, crew.map(_redo, units)):
            with suppress(Overtaken):
                if staging.stage(store, under_way, finished, reclaim):
                    result.clips += finished.new.clips
                    result.from_videos += from_videos
            bar.update(result.clips - bar.n)
            store.log.persist(partial(extend_index, store))
        staging.stage(store, under_way, None, reclaim)
        if store.state.refresh != under_way or not _waiting(store, under_way.source, share):
            return


def _rounds(store: Store, under_way: Refresh) -> Iterator[None]:
    stuck = 0
    while stuck < _ROUNDS:
        before = staging.unstaged(store.state, under_way.source)
        yield
        stuck = stuck + 1 if before == staging.unstaged(store.state, under_way.source) else 0
    raise ConflictError(f"other writers of {store.url} keep undoing this refresh's work")


def _redo(recoder: "Recoder", unit: tuple[Refresh, str]) -> tuple[Staged, int] | None:
    """Write one segment anew, and count its clips that came from their videos."""
    (under_way, name), store = unit, recoder.store

    def attempt() -> tuple[Staged, int] | None:
        # Since the list was made, an eviction may have masked rows, or a twin done the work.
        old = store.state.segments.get(name)
        if old is None or name in store.state.staged or store.state.refresh != under_way:
            return None
        rows, codes = recoder.recode(old)
        new = store.rewrite(old, store.version_record(under_way.target), rows, codes)
        return Staged(old=old, new=new), int((rows["refreshes"].to_numpy() == 0).sum())

    store.log.catch_up()
    return store.log.persist(attempt)


def _conclude(store: Store, result: RefreshResult, via: str, undoable: bool) -> None:
    result.finished = store.state.refresh is None
    if via == "source" and (others := result.clips - result.from_videos):
        result.notes.append(
            f"{counted(others, 'clip')} came from their old codes, since their videos are gone "
            "or have changed."
        )
    if not result.finished:
        result.notes.append(
            f"Other parts are still to finish. The last one publishes {result.target}."
        )
        return
    store.log.persist(lambda: extend_index(store))
    result.undo_commit = staging.last_published(store) - 1 if undoable else None
    result.notes += [
        f"The shards in {url} are now behind the store. Run `vcodes shard` again."
        for url in shards_behind(store)
    ]
