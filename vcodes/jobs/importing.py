"""`import`: bring existing tokens into a store, so that they gain metadata, versions and shards."""

from collections.abc import Iterator
from itertools import chain
from math import ceil
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from vcodes.compressors import Compressor, new_compressor
from vcodes.compressors.tokens import ImportedTokens, TokensConfig
from vcodes.datasets.splits import split_name
from vcodes.datasets.tokens import TokenVideo, read_tokens
from vcodes.errors import InputError
from vcodes.jobs.results import EncodeResult
from vcodes.jobs.sources import clip_settings
from vcodes.membership import among
from vcodes.recipe import ClipSettings, Location, validated
from vcodes.store import Store
from vcodes.store.columns import complete_rows
from vcodes.store.eviction import evicted_ids
from vcodes.store.opening import find_store, found_store, store_files
from vcodes.store.versions import pack

_BATCH_TOKENS = 8 << 20


class _Piece(NamedTuple):
    """Consecutive clips of one video."""

    codes: np.ndarray
    places: np.ndarray
    columns: dict[str, Any]  # what they share; `frames` is the whole video's


def import_tokens(
    layout: str,
    root: Location,
    store: Location | Store | None = None,
    *,
    version: str = "v1",
    compressor: Location | None = None,
    vocabulary: int | None = None,
    axes: str | None = None,
    split: str | None = None,
    size: int | None = None,
    frames: int | None = None,
    fps: float | None = None,
    progress: bool = True,
) -> EncodeResult:
    """Add the tokens under `root` as codes of `version`. `layout` is npy, commavq or 1x.

    `compressor` names the plug-in that made them, where it is installed. The other arguments are
    the options of `vcodes import`.
    """
    began, opened = perf_counter(), find_store(store)
    result = EncodeResult(store_files(store).url, version=version)
    videos = (video for video in read_tokens(layout, root, axes, result.notes) if len(video.tokens))
    if (first := next(videos, None)) is None:
        raise InputError(f"there are no tokens in {root}")
    stated = {"size": first.size, "frames": first.clip_frames, "fps": first.fps}
    if opened is None and not compressor:
        stated["frames"] = first.clip_frames or first.clip_steps
    given = {"size": size, "frames": frames, "fps": fps}
    settings = clip_settings(opened, **(stated | {k: v for k, v in given.items() if v is not None}))
    model = _tokenizer(first, settings, compressor, vocabulary, opened, version)
    if opened is None:
        opened = found_store(store_files(store), settings, *pack(version, model, settings))
    opened.add_compressor(version, model)

    before, evicted = len(opened), evicted_ids(opened)
    shape = model.code_shape(settings)
    bar = tqdm(chain([first], videos), "import", unit="video", disable=not progress)
    pieces = (piece for video in bar for piece in _clips(video, first, shape, settings, split))
    for codes, table in _batches(pieces, settings):
        result.videos += int((table["start"] == 0).sum())
        names = " to ".join(dict.fromkeys(table["video"].iloc[[0, -1]]))
        if len(evicted):
            wanted = ~among(complete_rows(table, settings)["clip_id"], evicted)
            codes, table = codes[wanted], table[wanted]
        try:
            opened.append(codes, table, version)
        except InputError as error:
            raise InputError(f"in {names}: {error}") from None
    result.clips = len(opened) - before
    result.code_bytes = result.clips * opened.version_record(version).code_bytes
    result.seconds = perf_counter() - began
    return result


def _tokenizer(
    video: TokenVideo,
    settings: ClipSettings,
    recipe: Location | None,
    vocabulary: int | None,
    store: Store | None,
    version: str,
) -> Compressor:
    if recipe:
        return new_compressor(recipe, settings)
    if store is not None and version in store.versions:
        vocabulary = vocabulary or store.version_record(version).vocabulary
    if not (vocabulary := vocabulary or video.vocabulary):
        raise InputError("say how many different tokens the tokenizer has, with --vocabulary")
    shape = (video.clip_steps or settings.frames, *video.tokens.shape[1:])
    config = {"tokenizer": video.tokenizer, "code_shape": shape, "vocabulary": vocabulary}
    return ImportedTokens(validated(TokensConfig, config, video.name), settings)


def _clips(
    video: TokenVideo,
    first: TokenVideo,
    shape: tuple[int, ...],
    settings: ClipSettings,
    split: str | None,
) -> Iterator[_Piece]:
    """The video's clips, a bounded number at a time. The last one repeats its last step."""
    steps, total = shape[0], len(video.tokens)
    if (video.clip_steps or steps, *video.tokens.shape[1:]) != shape:
        found = (video.clip_steps or "any", *video.tokens.shape[1:])
        raise InputError(
            f"{video.name} has tokens of shape {found}, but this version's are {shape}"
        )
    if (video.tokenizer, video.fps) != (first.tokenizer, first.fps):
        raise InputError(
            f"{video.name} and {first.name} differ in tokenizer or frame rate. Import each into "
            "a store of its own."
        )
    frames = video.frames or ceil(total * settings.frames / steps)
    count, at_once = ceil(total / steps), max(_BATCH_TOKENS // int(np.prod(shape)), 1)
    split = (split and split_name(split)) or split or video.split
    columns = {"video": video.name, "frames": frames, "label": video.label, "split": split}
    for start in range(0, count, at_once):
        clips = np.arange(start, min(start + at_once, count))
        places = np.minimum(clips[:, None] * steps + np.arange(steps), total - 1)
        yield _Piece(np.asarray(video.tokens)[places], clips, columns)


def _batches(
    pieces: Iterator[_Piece], settings: ClipSettings
) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
    while True:
        batch, tokens = [], 0
        for piece in pieces:
            batch.append(piece)
            if (tokens := tokens + piece.codes.size) >= _BATCH_TOKENS:
                break
        if not batch:
            return
        codes, places, columns = zip(*batch, strict=True)
        table = pd.DataFrame(columns).astype({"label": "string"})
        table = table.iloc[np.repeat(table.index, list(map(len, places)))].reset_index(drop=True)
        before = np.concatenate(places) * settings.frames
        frames = np.minimum(table["frames"] - before, settings.frames)
        yield np.concatenate(codes), table.assign(start=before / settings.fps, frames=frames)
