"""Tiny real stores, and plain ways to say what they hold."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import torch

import vcodes
from vcodes.compressors import new_compressor
from vcodes.jobs.runtime import torch_threads
from vcodes.recipe import ClipSettings
from vcodes.store.verify import verify

SETTINGS = ClipSettings(size=16, frames=8)
CODE_SHAPE = (1, 2, 2, 6)


@cache
def compressor(seed=0):
    model = new_compressor("default", SETTINGS)
    with torch.random.fork_rng([]), torch_threads(1):
        torch.manual_seed(seed)
        model.fit([torch.randint(256, (16, *SETTINGS.shape), dtype=torch.uint8)])
    return model


def new_store(url):
    """An empty store of v1, with a v2 to refresh to."""
    store = vcodes.create(url, compressor(0), **dict(SETTINGS))
    store.add_compressor("v2", compressor(1), parent="v1")
    return store


def clips(video, count=5, **columns):
    """The codes and the table of a video. Its name fixes the codes."""
    random = np.random.default_rng(list(video.encode()))
    table = pd.DataFrame({"video": video, "start": np.arange(float(count)), **columns})
    return random.integers(256, size=(count, *CODE_SHAPE), dtype=np.uint8), table


def add(store, video, count=5, version=None, **columns):
    return store.append(*clips(video, count, **columns), version)


def refresh(store, source="v1", target="v2", **options):
    return vcodes.refresh(source, target, store, force=True, progress=False, workers=1, **options)


def contents(store):
    """The version and code of each clip id. No clip may be there twice."""
    store = store if isinstance(store, vcodes.Store) else vcodes.open(store)
    table = store.table(["clip_id", "version"])
    assert table.clip_id.is_unique
    assert len(table) == len(store)
    return {
        clip: (version, code.tobytes())
        for version, ids in table.groupby("version").clip_id
        for clip, code in zip(ids, store.codes(ids), strict=True)
    }


def sound_contents(url):
    assert verify(url) == []
    return contents(url)


def files_in(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def command(*arguments):
    return [sys.executable, "-m", "vcodes", *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)
