"""Every job that writes, with a folder to start from and a way to judge what a stop left."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vcodes
from tests.store import building
from tests.store.building import SETTINGS, add, contents, files_in, refresh
from vcodes.jobs import committing, descent
from vcodes.shards.verify import verify_shards
from vcodes.store.eviction import evict_to_budget
from vcodes.store.freeing import gc
from vcodes.store.history import restore
from vcodes.store.opening import find_store
from vcodes.store.verify import verify
from vcodes.video import write_video

QUIETLY = {"progress": False, "workers": 1}


def draw(path, seed, frames=20):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(256, size=(frames, 4, 4, 3), dtype=np.uint8)
    write_video(path, blocks.repeat(4, 1).repeat(4, 2), SETTINGS.fps)


def draw_videos(root, count=4):
    """Of three clips each."""
    for number in range(count):
        draw(root / ("cut", "pour")[number % 2] / f"{number}.mp4", number)
    return root


def encode(url, videos, **options):
    with patch.object(committing, "_FIRST_COMMIT_CLIPS", 4):
        return vcodes.encode("folder", videos, url, **dict(SETTINGS), **QUIETLY, **options)


def train(url, videos):
    with patch.object(descent, "CHECKPOINT_SECONDS", 0):
        options = {"dataset": "folder", "root": videos, "batch_size": 6}
        vcodes.train("v3", url, parent="v1", **options, **QUIETLY)


def shard(url, _=None):
    vcodes.shard(url, url.with_name("shards"), shard_bytes=20_000, progress=False)


def filled(url):
    store = building.new_store(url)
    add(store, "a", 9)
    store.evict(add(store, "b", 9)[:2])
    return store


def refreshed(url):
    refresh(filled(url))


def sharded_then_refreshed(url):
    store = filled(url)
    shard(url)
    refresh(store)


def overfull(url):
    add(building.new_store(url), "a", 2000)


@dataclass(frozen=True)
class Job:
    prepare: Callable[[Path], object]
    run: Callable[[Path, Path], object]
    atomic: bool = True  # readers see all of its effect or none


JOBS = {
    "encode": Job(lambda url: None, encode, atomic=False),
    "train": Job(filled, train),
    "refresh": Job(filled, lambda url, _: refresh(url)),
    "reclaim": Job(filled, lambda url, _: refresh(url, reclaim=True), atomic=False),
    "shard": Job(sharded_then_refreshed, shard),
    "restore": Job(refreshed, lambda url, _: restore(vcodes.open(url), 4)),
    "evict": Job(overfull, lambda url, _: evict_to_budget(vcodes.open(url), "80kB")),
    "gc": Job(refreshed, lambda url, _: gc(vcodes.open(url))),
}


def snapshot(folder):
    """Folders and files at one moment. Another thread may be amid a change, so it looks twice."""
    last = None
    while True:
        with suppress(FileNotFoundError):
            seen = sorted(path for path in folder.rglob("*") if path.is_dir()), files_in(folder)
            if seen == last:
                return seen
            last = seen


def put_back(folder, saved):
    shutil.rmtree(folder)
    for path in [folder, *saved[0]]:
        path.mkdir(parents=True, exist_ok=True)
    for name, data in saved[1].items():
        (folder / name).write_bytes(data)


class Trial:
    """One job in one folder. Call `finished` after an undisturbed run, then `judge` each stop."""

    def __init__(self, name, folder, videos):
        self.job, self.folder, self.videos = JOBS[name], folder, videos
        self.url = folder / "codes.zarr"
        folder.mkdir(exist_ok=True)
        self.job.prepare(self.url)
        self.start, self.before = snapshot(folder), self.outcome()

    def run(self):
        self.job.run(self.url, self.videos)

    def finished(self):
        self.after = self.outcome()
        assert self.after != self.before or snapshot(self.folder) != self.start

    def judge(self):
        """Check what a stop has left, run the job again, and check that too."""
        stopped = self.outcome()
        for part, value in stopped.items():
            if self.job.atomic:
                assert value in (self.before[part], self.after[part]), part
        before, after, now = (state["clips"] for state in (self.before, self.after, stopped))
        assert before.keys() & after.keys() <= now.keys()
        assert all(code in (before.get(clip), after.get(clip)) for clip, code in now.items())
        self.run()
        assert self.outcome() == self.after

    def outcome(self):
        outcome = {"clips": {}, "versions": None, "shards": None}
        if (store := find_store(self.url)) is not None:
            assert verify(self.url) == []
            hashes = [version.hash for version in store.state.versions.values()]
            outcome |= {"clips": contents(store), "versions": (store.version, hashes)}
        if (shards := self.folder / "shards").exists():
            assert verify_shards(shards, progress=False) == []
            batches = vcodes.load(shards / "train", batch_size=100, shuffle=False)
            outcome["shards"] = [batch["codes"].numpy().tobytes() for batch in batches]
        return outcome
