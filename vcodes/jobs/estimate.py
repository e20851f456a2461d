"""How many clips a set of examples will make, from the files' headers alone."""

from concurrent.futures import ThreadPoolExecutor
from math import inf

import numpy as np
import pandas as pd

from vcodes.errors import VideoError
from vcodes.jobs.sources import sources_of, video_bounds
from vcodes.recipe import ClipSettings
from vcodes.video import Source, probe

PROBED_VIDEOS = 2000


def estimate_clips(examples: pd.DataFrame, settings: ClipSettings) -> tuple[int, dict[str, str]]:
    """The clips to expect, and the reasons why videos that were looked at cannot be read."""
    videos = examples["video"].to_numpy()[video_bounds(examples)[:-1]]
    sample = videos[np.sort(np.random.default_rng(0).permutation(len(videos))[:PROBED_VIDEOS])]
    probed = examples[examples["video"].isin(sample)]

    def count(source: Source) -> int | str:
        try:
            end = probe(source, settings.fps)
        except VideoError as error:
            return error.reason
        starts = np.array([span.start for span in source.spans])
        stops = np.array([inf if span.stop is None else span.stop for span in source.spans])
        frames = np.round((np.minimum(stops, end) - starts) * settings.fps, 3)
        return int(np.ceil(frames / settings.frames).clip(min=1)[starts < end].sum())

    with ThreadPoolExecutor(8) as threads:
        counts = dict(zip(sample, threads.map(count, sources_of(probed)), strict=True))
    clips = sum(value for value in counts.values() if isinstance(value, int))
    unreadable = {video: value for video, value in counts.items() if isinstance(value, str)}
    return round(clips * len(examples) / max(len(probed), 1)), unreadable
