"""Each job as one would write it without vcodes: the peers of the other benchmarks.

None of them checks a checksum, syncs a file or survives a crash.
"""

from hashlib import sha256
from itertools import islice

import av
import numpy as np
import pandas as pd
import torch
import webdataset
import zarr
from clip_sets import each_file, stored_clips

from vcodes.shards.writer import SHARD_BYTES

CLIPS_AT_ONCE = 4
CHUNK_BYTES = 128 << 10


def read_clips(paths, settings):
    """With decord: each video's path, and its clips a few at a time."""
    from decord import VideoReader

    size, length = settings.size, settings.frames
    height, width = VideoReader(str(paths[0]))[0].shape[:2]  # taken to be the same for all
    scale = size / min(height, width)
    for path in paths:
        video = VideoReader(str(path), width=round(width * scale), height=round(height * scale))
        times = np.arange(0, len(video) / video.get_avg_fps() - 1e-6, 1 / settings.fps)
        numbers, step = (times * video.get_avg_fps()).astype(int), CLIPS_AT_ONCE * length
        for part in np.split(numbers, range(step, len(numbers), step)):
            frames = video.get_batch(part).asnumpy()
            top, left = ((side - size) // 2 for side in frames.shape[1:3])
            padded = np.minimum(np.arange(len(frames) + -len(frames) % length), len(frames) - 1)
            clips = frames[padded, top : top + size, left : left + size]
            yield path, torch.from_numpy(clips).unflatten(0, (-1, length))


@torch.inference_mode()
def encode(paths, model, out):
    classes = sorted({path.parent.name for path in paths})
    with webdataset.ShardWriter(f"{out}/%06d.tar", verbose=0) as shards:
        for path, clips in read_clips(paths, model.clips):
            label = classes.index(path.parent.name)
            for code in model.encode(clips).numpy():
                shards.write({"__key__": str(shards.total), "codes.npy": code, "cls": label})
    return shards.total


def train(paths, model, old, codes):
    """One pass, each batch of new clips beside as many decoded codes."""
    optimiser = model.optimiser()
    clips = (clip for _, clips in read_clips(paths, model.clips) for clip in clips)
    while batch := list(islice(clips, model.batch_clips)):
        replayed = old.decode(codes[torch.randint(len(codes), (len(batch),))])
        optimiser.zero_grad()
        (model.loss(torch.stack(batch)) + model.loss(replayed)).backward()
        optimiser.step()
        model.after_step()


@torch.inference_mode()
def refresh(old, new, codes, batch=CLIPS_AT_ONCE):
    return torch.cat([new.encode(old.decode(part)) for part in codes.split(batch)])


def write_mp4s(model, codes, out):
    for number, code in enumerate(codes):
        with av.open(out / f"{number}.mp4", "w") as video:
            stream = video.add_stream("libx264", 25, {"crf": "18", "preset": "veryfast"})
            stream.width = stream.height = model.clips.size
            for frame in model.decode(code[None])[0].numpy():
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            video.mux(stream.encode(None))


def shard(store, out):
    with webdataset.ShardWriter(f"{out}/%06d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for row, codes in stored_clips(store):
            key = f"{row['clip_id']:016x}"
            writer.write({"__key__": key, "codes.npy": codes, "json": row, "cls": row["label"]})


def hash_files(folder):
    return [sha256(file.read()).digest() for file in each_file(folder)]


def accuracy(table, logits):
    scores = pd.DataFrame(logits.softmax(1).numpy()).groupby(table["example"].to_numpy()).mean()
    return (scores.idxmax(axis=1) == table.groupby("example")["label"].first()).mean()


class ZarrAndParquet:
    """One array of codes, and beside it a table with the same rows."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, codes, table):
        chunks = (max(CHUNK_BYTES // codes[0].nbytes, 1), *codes.shape[1:])
        layout = {"chunks": chunks, "dimension_names": ["clip", *"thwm"], "overwrite": True}
        zarr.open_group(self.folder / "codes.zarr").create_array("codes", data=codes, **layout)
        (self.folder / "rows").mkdir(exist_ok=True)
        table.to_parquet(self.folder / "rows/0.parquet")

    def import_arrays(self, paths):
        arrays = [np.load(path) for path in paths]
        lengths = list(map(len, arrays))
        table = pd.DataFrame({"video": np.repeat(list(map(str, paths)), lengths)})
        table["label"] = np.repeat([path.parent.name for path in paths], lengths)
        self.write(np.concatenate(arrays), table.assign(start=table.groupby("video").cumcount()))

    def codes(self):
        return zarr.open_array(self.folder / "codes.zarr/codes")

    def table(self):
        return pd.read_parquet(self.folder / "rows")

    def append(self, codes, table):
        self.codes().append(codes)
        table.to_parquet(self.folder / "rows/1.parquet")

    def drop_rows(self, keep):
        self.table()[keep].to_parquet(self.folder / "kept.parquet")

    def compact(self, keep):
        self.write(self.codes()[:][keep], self.table()[keep])

    def select(self, video):
        import xarray as xr

        view = xr.open_zarr(self.folder / "codes.zarr", consolidated=False, chunks=None)
        view = view.assign_coords({n: ("clip", c.to_numpy()) for n, c in self.table().items()})
        return view.isel(clip=view["video"] == video)["codes"].values
