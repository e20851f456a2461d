"""What one `train` run does to a compressor: fit, descend, add an augmenter, and measure."""

from dataclasses import dataclass
from math import inf, prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from vcodes.compressors import Compressor
from vcodes.compressors.augmenter import Views
from vcodes.datasets import Dataset
from vcodes.errors import InputError
from vcodes.jobs import fitting
from vcodes.jobs.augmenting import AugmenterLesson
from vcodes.jobs.checkpoints import Checkpoint
from vcodes.jobs.descent import Descent, Schedule
from vcodes.jobs.ranks import Ranks
from vcodes.jobs.replay import Replay
from vcodes.jobs.results import TrainResult
from vcodes.jobs.windows import Clips, Windows
from vcodes.recipe import Settings
from vcodes.store.state import TRAIN
from vcodes.store.versions import VersionName
from vcodes.video import DecoderPool

_MEASURED_VALUES = 40_000_000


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
    augmenter: bool
    seed: int = Field(ge=0, lt=2**32)

    def schedule(self, model: Compressor) -> Schedule:
        return Schedule(
            epochs=(inf if self.seconds else 1) if self.epochs is None else self.epochs,
            seconds=self.seconds or inf,
            batch_clips=self.batch_size or model.batch_clips,
            learning_rate=self.learning_rate or model.learning_rate,
            seed=self.seed,
        )


@dataclass(frozen=True)
class Videos:
    dataset: Dataset
    trainable: pd.DataFrame
    barred: set[int]
    pool: DecoderPool


@dataclass(frozen=True)
class Lessons:
    request: Request
    model: Compressor
    videos: Videos | None
    replay: Replay | None
    ranks: Ranks
    progress: bool

    def teach(self, checkpoint: Checkpoint, result: TrainResult) -> dict[str, Any]:
        """Train the model, fill in `result`, and return what the version saw."""
        model, request = self.model, self.request
        if not self.videos and not self.replay:
            raise InputError("the store has no training clips to learn from; name a --dataset")
        if not request.parent:
            self._fit(result)
        self.ranks.share_weights(model)
        sample, split = self._sample()
        threads = self.videos.pool.workers if self.videos and model.device.type == "cpu" else 1
        result.quality = result.quality_before = fitting.measure(model, sample, split, threads)
        if request.epochs != 0:
            model.augmenter = None  # it suits the old weights only
            self._descend(model, request.schedule(model), checkpoint, result)
            result.quality = fitting.measure(model, sample, split, threads)
        if request.augmenter:
            self._add_augmenter(checkpoint, result, sample)
        seen = fitting.provenance(self.videos.dataset, self.videos.trainable) if self.videos else {}
        return seen | {
            "split": TRAIN,
            "tasks": sorted({*seen.get("tasks", ()), *(self.replay.tasks if self.replay else ())}),
            "video_clips": result.video_clips,
            "stored_clips": result.stored_clips,
            "request": request.model_dump(),
        }

    def _fit(self, result: TrainResult) -> None:
        model, seed, videos = self.model, self.request.seed, self.videos
        if videos:
            result.video_clips = fitting.fit_on_videos(
                model, videos.trainable, videos.pool, seed, self.progress, videos.barred
            )
        elif self.replay:
            places = np.arange(min(len(self.replay), fitting.SAMPLE_CLIPS))[:, None]
            clips = map(self.replay.pixels, places)
            result.stored_clips = fitting.fit(model, clips, seed, self.progress)

    def _descend(
        self,
        model: Compressor | AugmenterLesson,
        schedule: Schedule,
        checkpoint: Checkpoint,
        result: TrainResult,
    ) -> None:
        windows, videos, ranks = None, self.videos, self.ranks
        is_compressor = isinstance(model, Compressor)
        if videos:
            windows = Windows(
                videos.trainable.iloc[ranks.rank :: ranks.size],
                self.model.clips,
                videos.pool,
                clips=fitting.WINDOW_CLIPS,
                augment=is_compressor,
                barred=videos.barred,
            )
        replay = self.replay if is_compressor or not videos else None
        descent = Descent(model, windows, replay, schedule, ranks)
        if descent.resume(checkpoint):
            result.notes.append(f"Went on from the checkpoint at step {descent.place.step:,}.")
        descent.run(checkpoint, self.progress)
        places = ranks.gather(descent.place)
        result.skipped |= windows.skipped if windows else {}
        if windows and not any(place.video_clips for place in places):
            raise fitting.nothing_to_learn_from(result.skipped)
        result.video_clips += sum(place.video_clips for place in places)
        result.stored_clips += sum(place.stored_clips for place in places)

    def _add_augmenter(self, checkpoint: Checkpoint, result: TrainResult, sample: Clips) -> None:
        lesson, request = AugmenterLesson(self.model), self.request
        epochs = request.epochs or (inf if request.seconds else 1)
        rates = lesson.batch_clips, lesson.learning_rate
        schedule = Schedule(epochs, request.seconds or inf, *rates, request.seed)
        self._descend(lesson, schedule, checkpoint.for_augmenter(), result)
        generator = torch.Generator().manual_seed(0)
        errors = [
            lesson.errors(torch.from_numpy(clip.pixels[None]), Views.random(1, generator))
            for clip in sample
        ]
        if errors:
            learned, moved = np.mean(errors, 0)
            result.augmenter_error = float(learned / max(moved, 1e-12))

    def _sample(self) -> tuple[Clips, str]:
        """Clips to report on: held out if the dataset has any, with `test` as the last resort."""
        if not self.videos or self.ranks.rank:
            return [], ""
        examples, settings = self.videos.dataset.examples, self.model.clips
        split = min(examples["split"].unique(), key=lambda s: (s == TRAIN, s == "test", s))
        windows = Windows(examples[examples["split"] == split], settings, self.videos.pool, clips=1)
        windows.shuffle(0)
        count = min(max(_MEASURED_VALUES // prod(settings.shape), 8), 32)
        return [clips[0] for clips in windows.stream(count)], split
