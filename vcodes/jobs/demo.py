"""`vcodes demo`: draw a small labelled video set, and take it through the main job."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from vcodes.jobs.encode import encode
from vcodes.jobs.refresh import refresh
from vcodes.jobs.train import train
from vcodes.shards.evaluator import Evaluator
from vcodes.shards.loader import load
from vcodes.shards.writer import shard
from vcodes.video import write_video

MOTIONS = ("bounce", "pulse", "slide")
_SIDE = 64
_FRAMES = 64


def run_demo(out: str, store: str | None = None) -> Iterator[str]:
    """Do each step, and yield its command and then its summary."""
    videos, shards = f"{out}/videos", f"{out}/shards"
    store = store or f"{out}/codes.zarr"
    draw_dataset(Path(videos), {"train": 24, "test": 8})
    yield f"Drew videos of a ball that does one of {', '.join(MOTIONS)} in {videos}."
    dataset = f"--dataset folder --root {videos} --store {store}"
    yield f"\n$ vcodes encode {dataset} --size {_SIDE}"
    yield str(encode("folder", videos, store, size=_SIDE))
    yield f"\n$ vcodes train --version v2 --from v1 {dataset}"
    yield str(train("v2", store, parent="v1", dataset="folder", root=videos))
    yield f"\n$ vcodes refresh --from v1 --to v2 --store {store}"
    yield str(refresh("v1", "v2", store))
    yield f"\n$ vcodes shard --out {shards} --store {store}"
    yield str(shard(store, shards))
    yield f"\nA linear classifier, fitted on batches from vcodes.load('{shards}/train'):"
    yield _classify(shards)


def draw_dataset(root: Path, videos_per_class: dict[str, int]) -> None:
    """`<split>/<motion>/*.mp4`. Videos that are already there stay."""
    for split_number, (split, count) in enumerate(videos_per_class.items()):
        for label, motion in enumerate(MOTIONS):
            folder = root / split / motion
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                if not (path := folder / f"{motion}_{split}_{number:02d}.mp4").exists():
                    random = np.random.default_rng([split_number, label, number])
                    draft = path.with_name(f".{path.name}")
                    write_video(draft, _frames(motion, random), 25)
                    draft.replace(path)


def _frames(motion: str, random: np.random.Generator) -> Iterator[np.ndarray]:
    rows, columns = np.mgrid[:_SIDE, :_SIDE, :1][:2] / _SIDE
    sky, ground = random.uniform(20, 120, (2, 3))
    ball, (x, y) = random.uniform(150, 255, 3), random.uniform(0.4, 0.6, 2)
    for swing in np.sin(random.uniform(0, 6) + random.uniform(0.2, 0.3) * np.arange(_FRAMES)):
        across, down, growth = (swing * (motion == name) for name in ("slide", "bounce", "pulse"))
        distance = np.hypot(columns - x - across / 4, rows - y - down / 4)
        cover = np.clip((0.15 + growth / 14 - distance) * _SIDE, 0, 1)
        yield (cover * ball + (1 - cover) * (sky + rows * (ground - sky))).astype(np.uint8)


def _classify(shards: str) -> str:
    training, testing = (load(f"{shards}/{split}", batch_size=256) for split in ("train", "test"))

    def features(codes: torch.Tensor) -> torch.Tensor:
        motion = training.embed(codes).std(2).mean((2, 3))  # of each channel
        return F.pad(F.normalize(motion), (0, 1), value=1)

    batch = next(iter(training))
    x, y = features(batch["codes"]), F.one_hot(batch["label"], len(MOTIONS)).float()
    weights = torch.linalg.solve(x.T @ x + 0.01 * torch.eye(x.shape[1]), x.T @ y)
    evaluator = Evaluator(testing)
    for batch in testing:
        evaluator.update(batch, features(batch["codes"]) @ weights)
    return str(evaluator.compute())
