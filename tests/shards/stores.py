"""Small real stores, and plain ways to read back what was sharded from them."""

import io
import json
import os
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import vcodes
from vcodes.compressors import new_compressor
from vcodes.recipe import ClipSettings

ROOT = Path(__file__).parents[2]
SETTINGS = ClipSettings(size=32, frames=8, fps=8)
CLASSES = ["cut", "open", "pour", "wash"]
TASKS = ["P01", "P02", "P03"]
SHARD_BYTES = 100_000


def compressor():
    model = new_compressor("default", SETTINGS)
    noise = torch.Generator().manual_seed(0)
    model.fit([torch.randint(256, (64, *SETTINGS.shape), generator=noise, dtype=torch.uint8)])
    return model


def new_store(url, model):
    return vcodes.create(url, model, **dict(SETTINGS))


def add_videos(store, numbers, split="train", version=None, **columns):
    """Video n has 3 + n % 5 clips of one second. Classes are uneven, and show in the codes."""
    table = pd.DataFrame(
        {
            "video": f"{split}/{number:03d}.mp4",
            "example": f"{split}/{number:03d}",
            "start": float(place),
            "label": CLASSES[[0, 0, 0, 0, 1, 1, 2, 3][number % 8]],
            "task": TASKS[number % 3],
            "split": split,
            "take": number,
            **columns,
        }
        for number in numbers
        for place in range(3 + number % 5)
    )
    record = store.version_record(version)
    random = np.random.default_rng([len(split), *numbers])
    codes = random.integers(record.vocabulary // 4, size=(len(table), *record.code_shape))
    codes *= random.random(codes.shape) < 0.3
    codes += (
        record.vocabulary // 4 * table.label.map(CLASSES.index).to_numpy().reshape(-1, 1, 1, 1, 1)
    )
    return store.append(codes, table, version=version)


def fill(store):
    for first in range(0, 48, 12):
        add_videos(store, range(first, first + 12))
    add_videos(store, range(9), "test")
    return store


def change_version(store, name, model):
    """Put other codes, of a new version, in place of all of the store's."""
    table = store.table().drop(columns="version")
    codes = 255 - store.codes(table.clip_id)
    store.add_compressor(name, model)
    store.evict(table.clip_id)
    store.append(codes, table, version=name)


def shard(store, out, **options):
    return vcodes.shard(store, out, **{"shard_bytes": SHARD_BYTES, "progress": False} | options)


def clips_of(store, split="train"):
    table = store.table()
    return table[table.split == split]


def tars(folder):
    return sorted(Path(folder).glob("*.tar"))


def samples(tar):
    """(row, label, codes, offset of the last byte of the codes), read by the standard library."""
    with tarfile.open(tar) as archive:
        members = archive.getmembers()
        for at in range(0, len(members), 3):
            npy, row, label = (archive.extractfile(m).read() for m in members[at : at + 3])
            end = members[at].offset_data + len(npy) - 1
            yield json.loads(row), int(label), np.load(io.BytesIO(npy)), end


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def flip(path, offset):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def ids(batches):
    return [clip for batch in batches for clip in batch["clip_id"][batch["valid"]].tolist()]


def assert_true_to(store, batches):
    """Every clip of every batch has the store's codes, label and task."""
    batches = list(batches)
    clip_ids = torch.cat([batch["clip_id"].flatten() for batch in batches]).numpy()
    rows = store.table().set_index("clip_id").loc[clip_ids]
    for name, expected in [("codes", store.codes(clip_ids)), *rows[["label", "task"]].items()]:
        found = torch.cat([batch[name].flatten() for batch in batches])
        np.testing.assert_array_equal(found, np.asarray(expected).reshape(-1))


def arbitrary_logits(batch):
    """Scores for 8 classes that depend on the clip alone, and favour its label a little."""
    noise = (batch["clip_id"][..., None] >> torch.arange(0, 56, 7)) % 128 / 32
    return noise + torch.nn.functional.one_hot(batch["label"].clamp(min=0), 8) / 2


def python(*arguments, cwd=ROOT, **environment):
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = socket.if_indextoname(1)
    return python("-m", "torch.distributed.run", *options, *arguments, GLOO_SOCKET_IFNAME=loopback)
