"""`train`: make a new compressor version."""

from collections.abc import Sequence
from contextlib import ExitStack
from hashlib import sha256
from math import inf, prod
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from vcodes.compressors import Compressor, new_compressor
from vcodes.datasets import Dataset, find_examples
from vcodes.errors import InputError
from vcodes.jobs import fitting
from vcodes.jobs.checkpoints import Checkpoint
from vcodes.jobs.descent import Descent, Schedule
from vcodes.jobs.ranks import Ranks, join_ranks
from vcodes.jobs.replay import Replay, trainable
from vcodes.jobs.results import TrainResult
from vcodes.jobs.runtime import pick_device, worker_count
from vcodes.jobs.sources import clip_settings
from vcodes.jobs.windows import Clips, Windows
from vcodes.recipe import ClipSettings, Location, Settings, validated
from vcodes.shards.selection import numbers
from vcodes.store import Store
from vcodes.store.handle import find_store, found_store, open_store, store_files
from vcodes.store.log import require_room
from vcodes.store.state import TRAIN
from vcodes.store.versions import VersionName, pack
from vcodes.video import DecoderPool
from vcodes.wording import several

_MEASURED_VALUES = 60_000_000


class Request(Settings):
    """What was asked for. The same request under the same name is the same job."""

    version: VersionName
    parent: str | None
    compressor: dict[str, Any]
    examples: str | None  # a digest of their keys
    task: list[str]
    epochs: int | None = Field(ge=0)
    seconds: float | None = Field(gt=0, allow_inf_nan=False)
    batch_size: int | None = Field(gt=0, le=4096)
    learning_rate: float | None = Field(gt=0, allow_inf_nan=False)
    seed: int = Field(ge=0, lt=2**32)

    def schedule(self, model: Compressor) -> Schedule:
        return Schedule(
            epochs=(inf if self.seconds else 1) if self.epochs is None else self.epochs,
            seconds=self.seconds or inf,
            batch_clips=self.batch_size or model.batch_clips,
            learning_rate=self.learning_rate or model.learning_rate,
            seed=self.seed,
        )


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
        "seed": seed,
    }
    request = validated(Request, asked, "train")
    if opened is not None and _is_done(opened, request):
        Checkpoint(files, version, {}).discard()
        return TrainResult(files.url, version, trained=False)

    with ExitStack() as stack:
        pool = stack.enter_context(DecoderPool(settings, worker_count(workers))) if found else None
        ranks = stack.enter_context(join_ranks(pick_device(device)))
        run = _Run(request, model.to(ranks.device), opened, found, pool, ranks)
        if opened is not None and (parent or not found):
            run.replay = Replay(opened, _task_names(opened, found, picked), ranks.device, seed)
        identity = {"ranks": ranks.size, "clips": str(settings), "store": files.url}
        checkpoint = Checkpoint(files, version, request.model_dump() | identity)
        result = TrainResult(files.url, version, notes=list(found.notes) if found else [])
        seen = run.learn(checkpoint, result, progress and ranks.rank == 0)
        if ranks.rank == 0:
            if opened is None:
                opened = found_store(files, settings, *pack(version, model, settings, None, seen))
            opened.add_compressor(version, model, parent, seen)
            checkpoint.discard()
        ranks.gather(None)
    result.seconds = perf_counter() - began
    return result


class _Run:
    def __init__(
        self,
        request: Request,
        model: Compressor,
        store: Store | None,
        dataset: Dataset | None,
        pool: DecoderPool | None,
        ranks: Ranks,
    ) -> None:
        self.request, self.model, self.store = request, model, store
        self.dataset, self.pool, self.ranks = dataset, pool, ranks
        self.replay: Replay | None = None

    def learn(self, checkpoint: Checkpoint, result: TrainResult, progress: bool) -> dict[str, Any]:
        """Train the model, fill in `result`, and return what the version saw."""
        model, request, ranks = self.model, self.request, self.ranks
        windows, seen = None, {"split": TRAIN, "tasks": []}
        if self.dataset and self.pool:
            examples, barred = trainable(self.dataset.examples, self.store)
            seen = fitting.provenance(self.dataset, examples)
            own = examples.iloc[ranks.rank :: ranks.size]
            clips = fitting.WINDOW_CLIPS
            windows = Windows(own, model.clips, self.pool, clips=clips, augment=True, barred=barred)
            if not request.parent:
                result.video_clips = fitting.fit_on_videos(
                    model, examples, self.pool, request.seed, progress, barred
                )
        elif not self.replay:
            raise InputError("the store has no training clips to learn from; name a --dataset")
        elif not request.parent:
            firsts = np.arange(min(len(self.replay), fitting.SAMPLE_CLIPS))[:, None]
            result.stored_clips = fitting.fit(
                model, map(self.replay.pixels, firsts), request.seed, progress
            )
        ranks.share_weights(model)
        sample, split = self._sample()
        result.quality_before = fitting.measure(model, sample, split) if sample else None

        descent = Descent(model, windows, self.replay, request.schedule(model), ranks)
        if descent.resume(checkpoint):
            result.notes.append(f"Went on from the checkpoint at step {descent.place.step:,}.")
        descent.run(checkpoint, progress)
        places = ranks.gather(descent.place)
        result.video_clips += sum(place.video_clips for place in places)
        result.stored_clips += sum(place.stored_clips for place in places)
        result.skipped = windows.skipped if windows else {}
        if windows and not result.video_clips and request.epochs != 0:
            raise fitting.nothing_to_learn_from(result.skipped)
        result.quality = fitting.measure(model, sample, split) if sample else None
        return seen | {
            "tasks": sorted({*seen["tasks"], *(self.replay.tasks if self.replay else ())}),
            "video_clips": result.video_clips,
            "stored_clips": result.stored_clips,
            "request": request.model_dump(),
        }

    def _sample(self) -> tuple[Clips, str]:
        """Clips to report on: held out if the dataset has any, with `test` as the last resort."""
        if not (self.dataset and self.pool) or self.ranks.rank:
            return [], ""
        examples: pd.DataFrame = self.dataset.examples
        split = min(examples["split"].unique(), key=lambda s: (s == TRAIN, s == "test", s))
        settings: ClipSettings = self.model.clips
        windows = Windows(examples[examples["split"] == split], settings, self.pool, clips=1)
        windows.shuffle(0)
        count = min(max(_MEASURED_VALUES // prod(settings.shape), 8), 64)
        return [clips[0] for clips in windows.stream(count)], split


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
