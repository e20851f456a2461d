"""`decode`: write chosen clips as MP4 files."""

from pathlib import Path

from tqdm import tqdm

from vcodes.errors import InputError
from vcodes.jobs.picking import Choice, pick, pictures, require_count
from vcodes.recipe import Location
from vcodes.store import Store
from vcodes.video import write_video

MOST_CLIPS = 1_000_000


def decode(
    store: Store, out: Location, choice: Choice, limit: int, seed: int
) -> tuple[list[dict[str, object]], int]:
    """Returns each file with its clip's video and start, and how many clips were chosen."""
    require_count(limit, MOST_CLIPS, "--limit")
    rows, chosen = pick(store, choice, limit, seed)
    if rows.empty:
        raise InputError(f"{store.url} has no such clip")
    paths = [Path(out, f"{row.clip_id}-{row.version}.mp4") for row in rows.itertuples()]
    for frames, path in zip(pictures(store, rows), tqdm(paths, "decode", unit="clip"), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, frames, store.settings.fps)
    files = rows[["clip_id", "video", "start"]].assign(file=list(map(str, paths)))
    return files.to_dict("records"), len(chosen)
