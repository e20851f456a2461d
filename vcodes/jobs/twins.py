"""Examples that the store already has under a former key.

Folders and manifests have no ids, so their keys hold the label and the split. Editing a row, or
moving a file from train to test, would otherwise store the clips twice and leave them training.
"""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from vcodes.datasets import Dataset
from vcodes.errors import VideoError
from vcodes.jobs.estimate import estimate_clips
from vcodes.membership import among
from vcodes.store import Store
from vcodes.store.state import TRAIN
from vcodes.video import fingerprint

_COLUMNS = ["clip_id", "video", "example", "start", "split", "_source", "_siblings"]


def former_clips(store: Store, dataset: Dataset, new: pd.DataFrame) -> dict[str, np.ndarray]:
    """For the `new` examples that have any, the ids of their clips under a key now unlisted."""
    names = {_file_name(video) for video in new["video"].tolist()}

    def unlisted(rows: pa.Table) -> pa.Table:
        videos = rows["video"].unique().to_pylist()
        rows = rows.filter(among(rows["video"], [v for v in videos if _file_name(v) in names]))
        return rows.filter(dataset.listed.get_indexer(rows["example"].to_pandas()) < 0)

    if not names or (stored := store.newest_rows(_COLUMNS, unlisted).to_pandas()).empty:
        return {}
    former = stored.drop_duplicates("example")
    pairs = new.assign(name=new["video"].map(_file_name)).merge(
        former.assign(name=former["video"].map(_file_name)), on="name", suffixes=("", "_then")
    )
    crosses = (pairs["split"] == TRAIN) != (pairs["split_then"] == TRAIN)
    pairs = pairs[crosses | (pairs["video"] == pairs["video_then"])]
    places = (pairs["start_then"] - pairs["start"]) * store.settings.fps / store.settings.frames
    pairs = pairs[
        np.isclose(places, places.round()) & places.round().between(0, pairs["_siblings"] - 1)
    ]
    ids = stored.groupby("example")["clip_id"]
    return {
        pair["example"]: ids.get_group(pair["example_then"]).to_numpy()
        for number, pair in pairs.iterrows()
        if _is_same_file(pair["source"], pair["_source"])
        and estimate_clips(pairs.loc[[number]], store.settings)[0] == pair["_siblings"]
    }


def _file_name(video: str) -> str:
    return video.rpartition("/")[2]


def _is_same_file(url: str, encoded: int) -> bool:
    with suppress(VideoError):
        return fingerprint(url) == encoded
    return False
