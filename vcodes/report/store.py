"""`view`: one page to look at a store."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vcodes.jobs.picking import Choice, pick, require_count
from vcodes.recipe import Location
from vcodes.report.gallery import Gallery
from vcodes.report.pages import require_page, write_page
from vcodes.store import Store
from vcodes.store.history import history
from vcodes.store.summary import describe

MOST_CLIPS = 1000
_MOST_LINES = 1000
_BARS = 64
_USE_SEGMENTS, _USE_CLIPS = 16, 16


def write_view(
    store: Store,
    out: Location,
    choice: Choice,
    clips: int,
    seed: int,
    dataset: Location | None = None,
    root: Location | None = None,
) -> int:
    """Counts are of all chosen clips, and pictures of a sample. Returns the sample's size."""
    require_page(page := Path(out))
    require_count(clips, MOST_CLIPS, "--clips")
    (rows, chosen), facts = pick(store, choice, clips, seed), describe(store)
    gallery = Gallery(store, rows)
    if dataset:
        gallery.add_sources(dataset, root)
    gallery.add_earlier()
    gallery.add_current()
    skipped = defaultdict(list)
    for name, skip in store.state.skipped.items():
        skipped[skip.reason].append(name)
    shown = rows.assign(
        task=_names(store.tasks, rows["task"]),
        label=_names(store.classes, rows["label"]),
        videos=gallery.videos,
    )
    write_page(
        page,
        "store.html",
        facts=facts,
        settings=store.settings,
        notes=[f"A sample of {len(rows):,} from {len(chosen):,} clips.", *gallery.notes],
        clips=shown.to_dict("records"),
        counts=_counts(store, chosen),
        uses=[_codebook_use(store, name) for name, v in facts["versions"].items() if v["clips"]],
        skipped=skipped,
        most_lines=_MOST_LINES,
        commits=history(store, last=_MOST_LINES),
    )
    return len(rows)


def _names(names: list[str], numbers: pd.Series | np.ndarray) -> list[str]:
    return [names[number] if number >= 0 else "no label" for number in numbers.tolist()]


def _counts(store: Store, chosen: pd.DataFrame) -> dict[str, list[tuple[str, int, float]]]:
    """A clip counts as the mean of its segment's bytes."""
    segments, numbers = store.segments, chosen["segment"].to_numpy(int)
    sizes = np.array([segment.bytes / segment.clips for segment in segments])[numbers]
    fields = {"task": (chosen["task"], store.tasks), "label": (chosen["label"], store.classes)}
    for field in ("split", "version"):
        values, names = pd.factorize(pd.Series([getattr(segment, field) for segment in segments]))
        fields[field] = values[numbers], list(names)
    counts = {}
    for field, (values, names) in fields.items():
        clips, totals = (np.bincount(np.asarray(values, int) + 1, w) for w in (None, sizes))
        used = np.flatnonzero(clips)
        rows = list(zip(_names(names, used - 1), clips[used], totals[used], strict=True))
        if rest := rows[_MOST_LINES:]:
            count, size = np.sum([row[1:] for row in rest], 0)
            rows[_MOST_LINES:] = [(f"{len(rest):,} more", count, size)]
        counts[field] = rows
    return counts


def _codebook_use(store: Store, version: str) -> dict[str, Any]:
    segments = [segment for segment in store.segments if segment.version == version]
    sample = segments[:: -(-len(segments) // _USE_SEGMENTS)]
    places = (np.flatnonzero(segment.alive()) for segment in sample)
    codes = np.concatenate(
        [
            store.segment_codes(segment, rows[:: -(-len(rows) // _USE_CLIPS)])
            for segment, rows in zip(sample, places, strict=True)
        ]
    )
    shares = np.sort(np.unique(codes, return_counts=True)[1])[::-1] / codes.size
    vocabulary = store.version_record(version).vocabulary
    count = min(_BARS, vocabulary)
    bars = np.bincount(np.arange(len(shares)) * count // vocabulary, shares, count)
    return {
        "version": version,
        "clips": len(codes),
        "used": len(shares),
        "vocabulary": vocabulary,
        "bits": (shares * np.log2(1 / shares)).sum(),
        "bars": (bars / bars.max()).tolist(),
    }
