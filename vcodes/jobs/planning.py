"""What `encode` has to do: the examples that a store lacks, or holds in an outdated form."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from vcodes.datasets import Dataset
from vcodes.errors import VideoError
from vcodes.jobs.twins import former_clips
from vcodes.membership import among
from vcodes.prefetch import prefetched
from vcodes.store import Store
from vcodes.store.columns import clip_ids
from vcodes.store.eviction import evicted_entries, ids_of
from vcodes.video import fingerprint

_COLUMNS = ["clip_id", "video", "example", "label", "task", "split", "_source", "_siblings"]
_COUNTED = ["clip_id", "example", "_siblings"]
_CHECKERS, _CHECKED_TOGETHER = 8, 64


@dataclass(frozen=True)
class Plan:
    examples: pd.DataFrame  # to encode
    done: int = 0  # examples that need nothing
    changed: list[str] = field(default_factory=list)  # videos whose file is not the one encoded
    relabelled: list[str] = field(default_factory=list)  # examples with other annotations
    outdated: dict[str, np.ndarray] = field(default_factory=dict)  # clips to replace, by video
    unwanted: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # evicted clips

    def of_videos(self, wanted: Callable[[str], bool]) -> "Plan":
        mask = np.fromiter(map(wanted, self.examples["video"]), bool)
        return dataclasses.replace(self, examples=self.examples[mask])


def make_plan(
    store: Store | None,
    dataset: Dataset,
    replace: bool,
    revive: bool,
    checked: Callable[[str], bool],
) -> Plan:
    """`revive` brings evicted clips back. `replace` redoes changed and relabelled examples.

    Only the videos that are `checked` have their files compared with what was encoded.
    """
    examples = dataset.examples
    if store is None:
        return Plan(examples)
    stored, entries = store.log.persist(lambda: _read(store, examples, revive))
    entries = entries[~among(ids_of(entries), stored["clip_id"])]
    changed = _changed_videos(stored, examples, checked)
    relabelled = _relabelled(store, stored, dataset)
    stale = (among(stored["video"], changed) | among(stored["example"], relabelled)) & replace
    done = _complete(examples["example"], stored.loc[~stale, _COUNTED], entries)
    done &= ~among(examples["example"], stored["example"][stale])
    outdated = {
        str(video): ids.to_numpy() for video, ids in stored[stale].groupby("video")["clip_id"]
    }
    new = examples[~done & ~among(examples["example"], stored["example"])]
    twins = former_clips(store, dataset, new)
    relabelled += twins
    is_twin = among(examples["example"], twins)
    if replace:
        for video, key in examples.loc[is_twin, ["video", "example"]].itertuples(index=False):
            outdated[video] = np.union1d(outdated.get(video, twins[key]), twins[key])
    else:
        done |= is_twin
    return Plan(examples[~done], int(done.sum()), changed, relabelled, outdated, ids_of(entries))


def _read(store: Store, examples: pd.DataFrame, revive: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """The stored clips that `encode` made of these videos, and the entries of evicted clips."""
    videos = set(examples["video"].tolist())

    def relevant(rows: pa.Table) -> pa.Table:
        names = rows["video"].combine_chunks().dictionary_encode()
        known = np.array([name in videos for name in names.dictionary.to_pylist()], bool)
        return rows.filter(known[names.indices.to_numpy()] & (rows["_siblings"].to_numpy() > 0))

    stored = store.newest_rows(_COLUMNS, relevant).to_pandas()
    return stored, np.empty(0, np.int64) if revive else evicted_entries(store)


def _complete(keys: pd.Series, stored: pd.DataFrame, entries: np.ndarray) -> np.ndarray:
    """Whether every clip of each example is in the store, or was evicted from it."""
    counts = stored.groupby("example", sort=False)["_siblings"].agg(["max", "size"]).reindex(keys)
    done = (counts["size"] >= counts["max"]).to_numpy(copy=True)
    if len(entries):
        known = pd.Index(np.concatenate([ids_of(entries), stored["clip_id"]])).unique()
        last = pd.Index(~entries[entries < 0]).unique()
        lengths, names = counts["max"].to_numpy(), keys.to_numpy()
        # An example with no clip left has no stored length: its evicted last clip marks the end.
        unsure, place = np.flatnonzero(~done), 0
        while len(unsure):
            ids = clip_ids(names[unsure], np.full(len(unsure), place))
            place += 1
            accounted = known.get_indexer(ids) >= 0
            marked = np.isnan(lengths[unsure]) & (last.get_indexer(ids) >= 0)
            ends = marked | (lengths[unsure] == place)
            done[unsure[accounted & ends]] = True
            unsure = unsure[accounted & ~ends]
    return done


def _changed_videos(
    stored: pd.DataFrame, examples: pd.DataFrame, checked: Callable[[str], bool]
) -> list[str]:
    urls = examples[["video", "source"]].drop_duplicates("video")
    known = stored[["video", "_source"]].drop_duplicates().merge(urls, on="video")

    def differs(video: str, url: str, encoded: int) -> bool:
        try:
            return checked(video) and fingerprint(url) != encoded
        except VideoError:  # the clips outlive their file
            return False

    files = list(zip(*(known[c].tolist() for c in ("video", "source", "_source")), strict=True))
    step = min(len(files) // _CHECKERS + 1, _CHECKED_TOGETHER)  # a few files keep all threads busy

    def changed(first: int) -> list[str]:
        return [file[0] for file in files[first : first + step] if differs(*file)]

    found = prefetched(changed, range(0, len(files), step), 2 * _CHECKERS, _CHECKERS)
    return sorted({video for videos in found for video in videos})


def _relabelled(store: Store, stored: pd.DataFrame, dataset: Dataset) -> list[str]:
    both = stored.drop_duplicates("example").merge(
        dataset.examples, on="example", suffixes=("", "_now")
    )
    differs = (both["split"] != both["split_now"]).to_numpy(copy=True)
    compared = {"task": (store.tasks, dataset.tasks)}
    if dataset.labeller is None:  # otherwise each clip has a label of its own
        compared["label"] = (store.classes, dataset.classes)
    for column, (then, now) in compared.items():
        then_names, now_names = (np.array([*names, None], object) for names in (then, now))
        differs |= (
            then_names[both[column].to_numpy()] != now_names[both[f"{column}_now"].to_numpy()]
        )
    return both["example"][differs].tolist()
