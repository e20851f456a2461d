"""`refresh`: move a store's codes from one version to another, in place."""

import sys
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Literal

from tqdm import tqdm

from vcodes.errors import InputError
from vcodes.jobs.results import RefreshResult
from vcodes.jobs.runtime import ModelRunner, Part, pick_device, worker_count
from vcodes.recipe import Location
from vcodes.shards.status import shards_behind
from vcodes.store import Store, as_store, staging
from vcodes.store.index import extend_index
from vcodes.store.state import Refresh, Segment, Staged
from vcodes.video import DecoderPool
from vcodes.wording import counted

if TYPE_CHECKING:
    from vcodes.jobs.recoding import Recoder


def refresh(
    source: str | None,
    target: str,
    store: Location | Store | None = None,
    *,
    reclaim: bool = False,
    dry_run: bool = False,
    force: bool = False,
    via: Literal["codes", "source"] = "codes",
    dataset: Location | None = None,
    root: Location | None = None,
    device: str = "auto",
    workers: int | None = None,
    part: str | None = None,
    progress: bool = True,
) -> RefreshResult:
    """Turn every code of `source` (None for the current version) into one of `target`.

    Readers see `source` until the last segment is done, and `restore` undoes it until `gc`.
    `reclaim` gives both up for constant extra space. The other arguments are the options of
    `vcodes refresh`.
    """
    began, store, share = perf_counter(), as_store(store), Part.parse(part)
    store.log.catch_up()
    source, version = store.version_record(source).name, store.version_record(target)
    if via not in ("codes", "source") or (via == "source") != bool(dataset):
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

    def waiting() -> list[Segment]:
        return [s for s in staging.unstaged(store.state, source) if share.owns(s.name)]

    with ExitStack() as stack:
        recoder = _recoder(stack, store, source, target, dataset, root, device, workers)
        store.log.persist(lambda: _try_out(recoder, result, force, progress))
        if dry_run:
            result.clips = sum(segment.live for segment in waiting())
        else:
            under_way = staging.begin(store, source, target)
            undo = store.commit
            with tqdm(desc="refresh", unit="clip", disable=not progress) as bar:
                while under_way and store.state.refresh == under_way:
                    segments = waiting()  # an encode beside this may add more
                    bar.total = result.clips + sum(segment.live for segment in segments)
                    for segment in segments:
                        store.log.persist(
                            partial(_redo, recoder, under_way, segment, reclaim, result)
                        )
                        bar.update(result.clips - bar.n)
                    staging.stage(store, under_way, None, reclaim)
                    if not waiting():
                        break
            _conclude(store, result, None if reclaim else undo, via)
    result.code_bytes = result.clips * version.code_bytes
    result.seconds = perf_counter() - began
    return result


def _recoder(
    stack: ExitStack,
    store: Store,
    source: str,
    target: str,
    dataset: Location | None,
    root: Location | None,
    device: str,
    workers: int | None,
) -> "Recoder":
    from vcodes.datasets import find_examples
    from vcodes.jobs.recoding import Recoder

    chosen, count = pick_device(device), worker_count(workers)
    old, new = (store.compressor(name).to(chosen) for name in (source, target))
    videos = None
    if dataset:
        videos = (
            find_examples(dataset, root),
            stack.enter_context(DecoderPool(store.settings, count)),
        )
    runner = stack.enter_context(ModelRunner(chosen, count, store.settings))
    return Recoder(store, old, new, runner, videos)


def _try_out(recoder: "Recoder", result: RefreshResult, force: bool, progress: bool) -> None:
    segments = staging.unstaged(recoder.store.state, result.source)
    if not segments:
        return
    trial = recoder.trial(segments)
    result.psnr = trial.psnr
    finding = (
        f"{result.target} decodes a sample at {trial.psnr:.1f} dB PSNR against {result.source}"
    )
    if progress and not result.dry_run:
        print(f"{finding}.", file=sys.stderr)
    if trial.wrecked and not force:
        refusal = f"{finding}, which would wreck the codes. Train it further, or pass --force."
        if not result.dry_run:
            raise InputError(refusal)
        result.notes.append(f"It would be refused: {refusal}")


def _redo(
    recoder: "Recoder", under_way: Refresh, segment: Segment, reclaim: bool, result: RefreshResult
) -> None:
    store = recoder.store
    # Since the list was made, an eviction may have masked rows, or a twin done the work.
    old = store.state.segments.get(segment.name)
    if old is None or old.name in store.state.staged:
        return
    rows, codes = recoder.recode(old)
    new = store.rewrite(old, store.version_record(under_way.target), rows, codes)
    if staging.stage(store, under_way, Staged(old=old, new=new), reclaim):
        result.clips += len(rows)
        result.from_videos += int((rows["refreshes"].to_numpy() == 0).sum())


def _conclude(store: Store, result: RefreshResult, undo: int | None, via: str) -> None:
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
    result.undo_commit = undo
    result.notes += [
        f"The shards in {url} are now behind the store. Run `vcodes shard` again."
        for url in shards_behind(store)
    ]
