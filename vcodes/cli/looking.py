"""The commands that show a store's clips: view, decode."""

from typing import Annotated

from typer import Option

import vcodes
from vcodes.cli import app as shared
from vcodes.cli.app import app, show
from vcodes.wording import counted


@app.command()
def view(
    out: Annotated[str, Option(help="The page to write.")] = "view.html",
    store: shared.StoreUrl = None,
    split: shared.Splits = None,
    task: shared.Tasks = None,
    label: shared.Labels = None,
    video: shared.Videos = None,
    clips: Annotated[int, Option(help="How many to play.")] = 24,
    seed: shared.Seed = 0,
    dataset: Annotated[str | None, Option(help="Show the sources too, from this dataset.")] = None,
    root: shared.Root = None,
) -> None:
    """Write a page to look at the store."""
    from vcodes.jobs.picking import Choice
    from vcodes.report.store import write_view

    choice = Choice(split or (), task or (), label or (), video or ())
    shown = write_view(vcodes.open(store), out, choice, clips, seed, dataset, root)
    print(f"Wrote {out}, with {counted(shown, 'clip')}.")


@app.command()
def decode(
    out: Annotated[str, Option(help="The folder to write into.")] = "decoded",
    store: shared.StoreUrl = None,
    clip: Annotated[
        list[int] | None, Option(min=0, max=2**63 - 1, help="Only this clip_id. May be repeated.")
    ] = None,
    split: shared.Splits = None,
    task: shared.Tasks = None,
    label: shared.Labels = None,
    video: shared.Videos = None,
    limit: Annotated[int, Option(help="At most this many, drawn at random.")] = 100,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Write chosen clips as MP4 files."""
    from vcodes.jobs.decode import decode
    from vcodes.jobs.picking import Choice

    choice = Choice(split or (), task or (), label or (), video or (), clip or ())
    files, chosen = decode(vcodes.open(store), out, choice, limit, seed)
    rest = f" --limit left out {chosen - len(files):,} more." if chosen > len(files) else ""
    show(files, as_json, f"Wrote {counted(len(files), 'clip')} into {out}.{rest}")
