"""From a dataset's examples to what the video layer is asked for."""

from collections.abc import Iterator
from itertools import pairwise
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from vcodes.recipe import ClipSettings, validated
from vcodes.store import Store
from vcodes.store.opening import require_settings
from vcodes.video import Source, Span


def clip_settings(store: Store | None, **given: Any) -> ClipSettings:
    """The settings asked for. Those left out are the store's, or else the defaults."""
    known = store.settings.model_dump() if store is not None else {}
    asked = {name: value for name, value in given.items() if value is not None}
    settings = validated(ClipSettings, known | asked, "the clip settings")
    if store is not None:
        require_settings(store, settings)
    return settings


def video_bounds(examples: pd.DataFrame) -> np.ndarray:
    """Where each video's rows begin, and where the last one's end."""
    videos = examples["video"].to_numpy()
    changes = np.flatnonzero(videos[1:] != videos[:-1]) + 1
    return np.concatenate([[0], changes, [len(videos)]]) if len(videos) else np.zeros(1, np.int64)


def sources_of(examples: pd.DataFrame) -> Iterator[Source]:
    """A source for each video, with a span for each of its examples."""
    urls, rates, starts, stops = (
        examples[name].tolist() for name in ("source", "frame_rate", "start", "stop")
    )
    bounds = video_bounds(examples).tolist()
    for first, last in pairwise(bounds):
        spans = tuple(Span(starts[row], or_none(stops[row])) for row in range(first, last))
        yield Source(urls[first], spans, or_none(rates[first]))


def or_none(value: float) -> float | None:
    return None if isnan(value) else value
