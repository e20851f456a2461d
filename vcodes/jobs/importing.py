"""`import`: bring existing tokens into a store, so that they gain metadata, versions and shards."""

from collections.abc import Iterator
from itertools import chain
from math import ceil
from time import perf_counter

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
from vcodes.recipe import ClipSettings, Location, validated
from vcodes.store import Store
from vcodes.store.columns import complete_rows
from vcodes.store.eviction import evicted_ids
from vcodes.store.handle import find_store, found_store, store_files
from vcodes.store.versions import pack

_BATCH_TOKENS = 8 << 20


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
    for codes, table in _batches(pieces):
        wanted = ~np.isin(complete_rows(table, settings)["clip_id"].to_numpy(), evicted)
        try:
            opened.append(codes[wanted], table[wanted], version)
        except InputError as error:
            names = " to ".join(dict.fromkeys(table["video"].iloc[[0, -1]]))
            raise InputError(f"in {names}: {error}") from None
        result.videos += int((table["start"] == 0).sum())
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
) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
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
    for clips in np.split(np.arange(count), range(at_once, count, at_once)):
        table = {
            "video": video.name,
            "start": clips * settings.frames / settings.fps,
            "frames": np.minimum(frames - clips * settings.frames, settings.frames),
            "label": pd.array([video.label] * len(clips), "string"),
            "split": (split and split_name(split)) or split or video.split,
        }
        places = np.minimum(clips[:, None] * steps + np.arange(steps), total - 1)
        yield video.tokens[places], pd.DataFrame(table)


def _batches(
    pieces: Iterator[tuple[np.ndarray, pd.DataFrame]],
) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
    while True:
        codes, tables, tokens = [], [], 0
        for array, table in pieces:
            codes.append(array)
            tables.append(table)
            if (tokens := tokens + array.size) >= _BATCH_TOKENS:
                break
        if not codes:
            return
        yield np.concatenate(codes), pd.concat(tables, ignore_index=True)
