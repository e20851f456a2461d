"""A few clips as small videos: their sources, and their codes before and after a refresh."""

from collections.abc import Iterable
from contextlib import suppress

import pandas as pd

from vcodes.datasets import find_examples
from vcodes.errors import ConflictError, InputError
from vcodes.jobs.decode import as_mp4s
from vcodes.jobs.runtime import worker_count
from vcodes.jobs.sources import sources_of
from vcodes.recipe import Location
from vcodes.store import Store, open_store
from vcodes.store.index import locate
from vcodes.store.staging import last_published
from vcodes.video import DecoderPool, Done, mp4_bytes


class Gallery:
    """`videos` has, for each row, MP4 files by their titles."""

    def __init__(self, store: Store, rows: pd.DataFrame) -> None:
        self.store, self.rows = store, rows
        self.videos: list[dict[str, bytes]] = [{} for _ in range(len(rows))]
        self.notes: list[str] = []

    def add_current(self) -> None:
        for version, rows in self.rows.groupby("version"):
            try:
                self._add(version, rows.index, as_mp4s(self.store, rows))
            except InputError as error:  # no decoder, or its plug-in is not installed
                self.notes.append(f"{version} cannot be shown: {error}")

    def add_earlier(self) -> None:
        """As they were before the last refresh, unless there was none, or that has been freed."""
        with suppress(InputError, ConflictError):
            earlier = open_store(self.store.url, last_published(self.store) - 1)
            then = self.rows.copy()
            for segment, places, _ in locate(earlier, then["clip_id"].to_numpy()):
                then.loc[then.index[places], "version"] = segment.version
            for version, rows in then[then["version"] != self.rows["version"]].groupby("version"):
                self._add(f"{version}, before the refresh", rows.index, as_mp4s(earlier, rows))

    def add_sources(self, dataset: Location, root: Location | None) -> None:
        """Only from files that are still those that were encoded."""
        examples = find_examples(dataset, root).examples[["example", "source", "frame_rate"]]
        rows = self.rows[["example", "start", "frames", "_source"]].reset_index().merge(examples)
        stops = rows["start"] + rows["frames"] / self.store.settings.fps
        sources, clips = sources_of(rows.assign(video=rows.index, stop=stops)), {}
        with DecoderPool(self.store.settings, worker_count(None)) as pool:
            for row, event in pool.run(sources):
                if not isinstance(event, Done):
                    clips[row] = event.pixels[: event.frames]
                elif row in clips and not event.error and event.fingerprint == rows["_source"][row]:
                    source = mp4_bytes(clips.pop(row), self.store.settings.fps)
                    self._add("source", [rows["index"][row]], [source])
        if lacking := sum("source" not in videos for videos in self.videos):
            self.notes.append(f"The sources of {lacking:,} are gone or have changed.")

    def _add(self, title: str, places: Iterable[int], videos: Iterable[bytes]) -> None:
        for place, video in zip(places, videos, strict=True):
            self.videos[place][title] = video
