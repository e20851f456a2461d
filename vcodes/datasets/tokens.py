"""Tokens that another tool made: `.npy` arrays, and the commaVQ and 1X layouts."""

import io
import json
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, prod
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from vcodes.datasets.files import Root, is_hidden
from vcodes.datasets.folder import FolderRecipe
from vcodes.datasets.splits import known_split
from vcodes.errors import InputError
from vcodes.file_names import suffix
from vcodes.recipe import Location

AXES = ("thw", "thwm", "nthw", "nthwm")
_COSMOS_WINDOW = (3, 32, 32, 1)  # of 17 frames
_MAX_MEMBER_BYTES = 1 << 30


@dataclass(frozen=True)
class TokenVideo:
    """`tokens` is `(steps, h, w, m)`. None means that the layout does not say."""

    name: str
    tokens: np.ndarray
    split: str
    tokenizer: str
    label: str | None = None
    frames: int | None = None  # of video, in all
    clip_steps: int | None = None  # where the tokens come cut into clips
    vocabulary: int | None = None
    size: int | None = None
    clip_frames: int | None = None
    fps: float | None = None


def read_tokens(
    layout: str, location: Location, axes: str | None, notes: list[str]
) -> Iterator[TokenVideo]:
    if layout.lower() not in LAYOUTS:
        raise InputError(f"--layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
    if axes is not None and axes not in AXES:
        raise InputError(f"--axes must be one of {', '.join(AXES)}, not {axes!r}")
    root = Root.at(location)
    if root.fs.isfile(root.path):
        root, paths = root.parent, [root.name]
    else:
        listing = root.walk(notes)
        paths = sorted(listing.tables + listing.others)
    return LAYOUTS[layout.lower()](root, paths, axes, notes)


def _arrays(
    root: Root, paths: list[str], axes: str | None, notes: list[str]
) -> Iterator[TokenVideo]:
    if not (paths := [path for path in paths if suffix(path) == "npy"]):
        raise root.lacks(".npy files")
    found = FolderRecipe(name="npy").arrange(root, paths, notes)
    path_of = {root.url_of(path): root.path_of(path) for path in paths}
    for row in found.rows.itertuples():
        path = path_of[row.source]
        local = isinstance(root.fs, LocalFileSystem)
        array = _load(path if local else io.BytesIO(root.fs.cat_file(path)), row.source)
        order = axes or {3: "thw", 5: "nthwm"}.get(array.ndim)
        if order is None or len(order) != array.ndim:
            raise InputError(
                f"{row.source} has the shape {array.shape}. Say what its axes are with --axes: "
                f"one of {', '.join(AXES)}, where n counts clips and m the tokens of a cell."
            )
        array = array if order.endswith("m") else array[..., None]
        yield TokenVideo(
            row.video,
            array.reshape(prod(array.shape[:-3]), *array.shape[-3:]),
            row.split,
            "npy",
            label=found.classes[row.label] if row.label >= 0 else None,
            clip_steps=array.shape[1] if order.startswith("n") else None,
            vocabulary={"uint8": 2**8, "uint16": 2**16}.get(array.dtype.name),
        )


def _commavq(root: Root, paths: list[str], _: str | None, notes: list[str]) -> Iterator[TokenVideo]:
    if not (paths := [path for path in paths if re.search(r"\.(tar(\.gz)?|npy)$", path)]):
        raise root.lacks("commaVQ's data-*.tar.gz, or the *.token.npy files in them")
    notes.append("Only the tokens were imported, not commaVQ's poses.")
    for path in paths:
        for name, data in _token_files(root, path):
            array = _load(io.BytesIO(data), f"{name} in {root.url_of(path)}")
            if array.shape[1:] not in ((8, 16), (128,)):
                raise InputError(
                    f"{name} in {path} has the shape {array.shape}, not (frames, 8, 16)"
                )
            key = name.rpartition("/")[2].removesuffix(".npy").removesuffix(".token")
            tokens = array.reshape(-1, 8, 16, 1)
            yield TokenVideo(
                key, tokens, _split(root, path), "commavq", vocabulary=1024, size=128, fps=20
            )


def _token_files(root: Root, path: str) -> Iterator[tuple[str, bytes]]:
    def wanted(name: str) -> bool:
        return name.endswith(".npy") and not name.endswith("pose.npy") and not is_hidden(name)

    if suffix(path) == "npy":
        if wanted(path):
            yield path, root.fs.cat_file(root.path_of(path))
        return
    try:
        with (
            root.fs.open(root.path_of(path)) as file,
            tarfile.open(fileobj=file, mode="r|*") as tar,
        ):
            for member in tar:
                if member.size > _MAX_MEMBER_BYTES:
                    raise InputError(f"{member.name} in {path} is past the limit of 1 GiB")
                if wanted(member.name.rpartition("/")[2]) and member.isfile():
                    yield member.name, (tar.extractfile(member) or io.BytesIO()).read()
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{root.url_of(path)} is cut or is no tar: {error}") from None


def _one_x(root: Root, paths: list[str], _: str | None, notes: list[str]) -> Iterator[TokenVideo]:
    videos = [path for path in paths if re.search(r"(^|/)video(_\d+)?\.bin$", path)]
    if not videos:
        raise root.lacks("1X's video.bin or video_<n>.bin")
    notes.append("Only the tokens were imported, not 1X's actions and states.")
    for path in videos:
        folder, _, name = path.rpartition("/")
        folder = re.sub(r"(^|/)videos$", "", folder)
        shard = name.removeprefix("video").removesuffix(".bin")
        near = {p.rpartition("/")[2]: p for p in paths if p.startswith(f"{folder}/".lstrip("/"))}
        try:
            facts = json.loads(root.read(near[f"metadata{shard}.json"]))
            prefix = f"{folder.rpartition('/')[2] or root.name}/{name.removesuffix('.bin')}"
            reader = _one_x_windows if shard else _one_x_frames
            segments = near.get(f"segment_idx{shard}.bin" if shard else "segment_ids.bin")
            yield from reader(root, path, segments, facts, prefix)
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise InputError(
                f"{root.url_of(path)} needs 1X's metadata{shard}.json beside it, whole: {error}"
            ) from None


def _one_x_frames(
    root: Root, path: str, segments: str | None, facts: dict[str, Any], prefix: str
) -> Iterator[TokenVideo]:
    count, side = facts["num_images"], facts["s"]
    tokens = _raw(root, path, facts.get("token_dtype", "uint32"), (count, side, side, 1))
    known = {"vocabulary": facts["vocab_size"], "size": 16 * side, "fps": facts["hz"]}
    for first, last in _runs(root, segments, count):
        yield TokenVideo(
            f"{prefix}@{first}", tokens[first:last], _split(root, path), "1x-v1", **known
        )


def _one_x_windows(
    root: Root, path: str, segments: str | None, facts: dict[str, Any], prefix: str
) -> Iterator[TokenVideo]:
    count = facts["shard_num_frames"]
    windows = _raw(root, path, "int32", (ceil(count / 17), *_COSMOS_WINDOW))
    known: dict[str, Any] = {"vocabulary": 64_000, "size": 256, "clip_frames": 17, "fps": 30}
    for first, last in _runs(root, segments, count):
        # A window belongs to the segment of its first frame.
        start, stop = ceil(first / 17), ceil(last / 17)
        tokens = windows[start:stop].reshape(-1, *_COSMOS_WINDOW[1:])
        name, split, frames = f"{prefix}@{first}", _split(root, path), last - 17 * start
        yield TokenVideo(name, tokens, split, "1x-v2", frames=frames, clip_steps=3, **known)


def _runs(root: Root, segments: str | None, count: int) -> Iterator[tuple[int, int]]:
    ids = _raw(root, segments, "int32", (count,)) if segments else np.zeros(count)
    return pairwise([0, *(np.flatnonzero(np.diff(ids)) + 1).tolist(), count])


def _raw(root: Root, path: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    where, expected = root.path_of(path), prod(shape) * np.dtype(dtype).itemsize
    if (size := root.fs.size(where)) != expected:
        raise InputError(
            f"{root.url_of(path)} has {size:,} bytes, but its metadata means {expected:,}. "
            "Download it again."
        )
    if isinstance(root.fs, LocalFileSystem) and size:
        return np.memmap(where, dtype, "r", shape=shape)
    return np.frombuffer(root.fs.cat_file(where), dtype).reshape(shape)


def _load(source: str | io.BytesIO, name: str) -> np.ndarray:
    try:
        if isinstance(source, str):
            return np.lib.format.open_memmap(source, "r")
        return np.lib.format.read_array(source, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{name} is not a whole .npy file of numbers: {error}") from None


def _split(root: Root, path: str) -> str:
    """From the nearest folder that names one, such as `val` or `val_v1.1`."""
    folders = reversed([root.parent.name, root.name, *path.split("/")[:-1]])
    splits = (known_split(re.sub(r"_v\d.*", "", folder)) for folder in folders)
    return next(filter(None, splits), "train")


LAYOUTS: dict[str, Callable[[Root, list[str], str | None, list[str]], Iterator[TokenVideo]]] = {
    "npy": _arrays,
    "commavq": _commavq,
    "1x": _one_x,
}
