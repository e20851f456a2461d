"""`train`: make a new compressor version."""

from collections.abc import Sequence
from contextlib import ExitStack
from hashlib import sha256
from time import perf_counter
from typing import Any

import torch

from vcodes.compressors import new_compressor
from vcodes.datasets import Dataset, find_examples
from vcodes.errors import InputError
from vcodes.jobs.checkpoints import Checkpoint
from vcodes.jobs.lessons import Lessons, Request, Videos
from vcodes.jobs.ranks import join_ranks
from vcodes.jobs.replay import Replay, trainable
from vcodes.jobs.results import TrainResult
from vcodes.jobs.runtime import pick_device, torch_threads, worker_count
from vcodes.jobs.sources import clip_settings
from vcodes.recipe import Location, validated
from vcodes.shards.selection import numbers
from vcodes.store import Store
from vcodes.store.log import require_room
from vcodes.store.opening import find_store, found_store, open_store, store_files
from vcodes.store.versions import pack
from vcodes.video import DecoderPool
from vcodes.wording import several


def train(
    version: str,
    store: Location | Store | None = None,
    *,
    parent: str | None = None,
    dataset: Location | None = None,
    root: Location | None = None,
    task: str | int | Sequence[str | int] = (),
    limit: int | None = None,
    tasks: int | None = None,
    seed: int = 0,
    compressor: Location | None = None,
    size: int | None = None,
    frames: int | None = None,
    fps: float | None = None,
    epochs: int | None = None,
    seconds: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    augmenter: bool = False,
    device: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> TrainResult:
    """Train the version `version`, and make the store if there is none.

    With `parent` (the command's `--from`) it starts from those weights and also trains on the
    store's decoded codes. The other arguments are the options of `vcodes train`.
    """
    began, files = perf_counter(), store_files(store)
    opened = find_store(store)
    if opened is None and (parent or not dataset):
        opened = open_store(files.url)  # says that there is none
    if opened is None:
        require_room(files)
    if parent and compressor:
        raise InputError("--from goes on with that version's architecture: leave out --compressor")
    if root and not dataset:
        raise InputError("--root needs --dataset, which says how to read it")
    settings = clip_settings(opened, size=size, frames=frames, fps=fps)
    picked, found = several(task), None
    if dataset:
        found = find_examples(dataset, root, tasks=picked, limit=limit, deal_tasks=tasks, seed=seed)
    if opened is not None and parent:
        model = opened.compressor(parent)
    else:
        model = new_compressor(compressor or "default", settings, seed)
    asked = {
        "version": version,
        "parent": parent,
        "compressor": model.description(),
        "examples": found and sha256("\n".join(found.examples["example"]).encode()).hexdigest(),
        "task": [str(name) for name in picked],
        "epochs": epochs,
        "seconds": seconds,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "augmenter": augmenter,
        "seed": seed,
    }
    request = validated(Request, asked, "train")
    if opened is not None and _is_done(opened, request):
        Checkpoint(files, version, {}).discard()
        return TrainResult(files.url, version, trained=False)

    with ExitStack() as stack:
        videos = replay = None
        if found:
            pool = stack.enter_context(DecoderPool(settings, worker_count(workers)))
            videos = Videos(found, *trainable(found.examples, opened), pool)
            # Threads that share a core with a decoder keep the others waiting.
            stack.enter_context(torch_threads(max(3 * torch.get_num_threads() // 4, 1)))
        ranks = stack.enter_context(join_ranks(pick_device(device)))
        if opened is not None and (parent or not found):
            replay = Replay(opened, _task_names(opened, found, picked), ranks.device, seed)
        identity = {"ranks": ranks.size, "clips": str(settings)}
        checkpoint = Checkpoint(files, version, request.model_dump() | identity)
        result = TrainResult(files.url, version, notes=list(found.notes) if found else [])
        shown = progress and ranks.rank == 0
        lessons = Lessons(request, model.to(ranks.device), videos, replay, ranks, shown)
        seen = lessons.teach(checkpoint, result)
        if ranks.rank == 0:
            if opened is None:
                opened = found_store(files, settings, *pack(version, model, settings, None, seen))
            opened.add_compressor(version, model, parent, seen)
            checkpoint.discard()
        ranks.gather(None)
    result.seconds = perf_counter() - began
    return result


def _is_done(store: Store, request: Request) -> bool:
    if request.version not in store.versions:
        return False
    if store.version_record(request.version).trained_on.get("request") != request.model_dump():
        raise InputError(
            f"{store.url} already has a version {request.version}, made another way, and a name "
            "is bound for good. Choose a new --version."
        )
    return True


def _task_names(store: Store, dataset: Dataset | None, picked: list[Any]) -> set[str] | None:
    if not picked:
        return None
    if dataset:
        return {dataset.tasks[task] for task in dataset.examples["task"].unique()}
    wanted = numbers("task", picked, store.tasks)
    return {name for number, name in enumerate(store.tasks) if number in wanted}
