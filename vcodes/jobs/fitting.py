"""A compressor's first weights, and how well a compressor does."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from vcodes.compressors import Compressor, new_compressor
from vcodes.compressors.quality import psnr, ssim
from vcodes.datasets import Dataset
from vcodes.errors import InputError
from vcodes.jobs.replay import trainable
from vcodes.jobs.results import Quality, by_reason
from vcodes.jobs.runtime import pick_device, torch_threads
from vcodes.jobs.windows import Clips, Windows
from vcodes.prefetch import prefetched
from vcodes.recipe import ClipSettings, Location
from vcodes.store import Store
from vcodes.store.files import Files
from vcodes.store.opening import found_store
from vcodes.store.state import TRAIN
from vcodes.store.versions import pack
from vcodes.video import Clip, DecoderPool

SAMPLE_CLIPS = 128
WINDOW_CLIPS = 4


def fit_new_store(
    files: Files,
    dataset: Dataset,
    recipe: Location,
    settings: ClipSettings,
    pool: DecoderPool,
    device: str,
    seed: int,
    progress: bool,
) -> Store:
    """A store whose `v1` is fitted on a sample of the dataset's training split."""
    examples, _ = trainable(dataset.examples, None)
    model = new_compressor(recipe, settings, seed).to(pick_device(device))
    clips = fit_on_videos(model, examples, pool, seed, progress)
    seen = provenance(dataset, examples) | {"video_clips": clips, "stored_clips": 0, "seed": seed}
    return found_store(files, settings, *pack("v1", model, settings, None, seen))


def fit_on_videos(
    model: Compressor,
    examples: pd.DataFrame,
    pool: DecoderPool,
    seed: int,
    progress: bool,
    barred: Collection[int] = (),
) -> int:
    """Fit on one clip from each of a sample of examples. Returns the number of clips."""
    windows = Windows(examples, model.clips, pool, clips=1, barred=barred)
    windows.shuffle(seed)
    stream = windows.stream(SAMPLE_CLIPS)
    if (first := next(stream, None)) is None:
        raise nothing_to_learn_from(windows.skipped)
    batches = (torch.from_numpy(clips[0].pixels[None]) for clips in chain([first], stream))
    return fit(model, batches, seed, progress)


def fit(model: Compressor, clips: Iterable[torch.Tensor], seed: int, progress: bool) -> int:
    taken = 0

    def counted() -> Iterator[torch.Tensor]:
        nonlocal taken
        for clip in tqdm(
            clips, "fit", SAMPLE_CLIPS, leave=False, unit="clip", disable=not progress
        ):
            taken += len(clip)
            yield clip

    # One thread, so that the weights do not depend on the cores that a run was given.
    with torch.random.fork_rng([]), torch_threads(1):
        torch.default_generator.manual_seed(seed)
        model.fit(counted())
    return taken


def nothing_to_learn_from(skipped: dict[str, str]) -> InputError:
    reasons = "".join(f"\n{line}" for line in by_reason("Skipped", skipped))
    return InputError(
        "no video of the training split could be read, and a compressor learns from no other. "
        f"Add training videos, or make the store with `vcodes train` on another dataset.{reasons}"
    )


def provenance(dataset: Dataset, examples: pd.DataFrame) -> dict[str, Any]:
    tasks = [dataset.tasks[task] for task in np.unique(examples["task"])]
    return {"dataset": dataset.name, "split": TRAIN, "tasks": tasks, "examples": len(examples)}


def measure(model: Compressor, clips: Clips, split: str, threads: int) -> Quality | None:
    if not clips or not model.decodes:
        return None

    def score(clip: Clip[np.ndarray]) -> tuple[float, float, torch.Tensor]:
        pixels = torch.from_numpy(clip.pixels[None])
        codes = model.encode(pixels)
        pair = model.decode(codes), pixels, [clip.frames]
        return psnr(*pair).item(), ssim(*pair).item(), codes.unique()

    with torch_threads(1):
        psnrs, ssims, codes = zip(*prefetched(score, clips, threads, threads), strict=True)
    use = len(torch.cat(codes).unique()) / model.vocabulary
    return Quality(split, len(clips), fmean(psnrs), fmean(ssims), use)
