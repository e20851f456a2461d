"""The commands that make things: encode, train, refresh, shard, demo."""

import os
from typing import Annotated, Any, Literal

from typer import Option

import vcodes
from vcodes.cli import app as shared
from vcodes.cli.app import app, show
from vcodes.errors import InputError
from vcodes.wording import parse_bytes


@app.command()
def encode(
    dataset: Annotated[str, Option(help="A shipped recipe (see `recipes`) or a TOML file.")],
    root: shared.Root = None,
    store: shared.StoreUrl = None,
    split: shared.Splits = None,
    task: shared.Tasks = None,
    limit: shared.Limit = None,
    tasks: shared.Deal = None,
    seed: shared.Seed = 0,
    compressor: shared.CompressorName = None,
    size: shared.Size = None,
    frames: shared.Frames = None,
    fps: shared.Fps = None,
    device: shared.Device = "auto",
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    part: shared.PartOfJob = None,
    strict: Annotated[bool, Option("--strict", help="Fail if any file is left out.")] = False,
    replace: Annotated[
        bool, Option("--replace", help="Redo examples whose file or annotations have changed.")
    ] = False,
    revive: Annotated[bool, Option("--revive", help="Bring evicted clips back.")] = False,
    dry_run: shared.DryRun = False,
    as_json: shared.Json = False,
) -> None:
    """Add a dataset's clips that the store lacks."""
    show(vcodes.encode(**_arguments(locals())), as_json)


@app.command()
def train(
    version: Annotated[str, Option(help="The new version's name.")],
    parent: Annotated[
        str | None, Option("--from", help="Start from this version, and replay the stored codes.")
    ] = None,
    dataset: shared.DatasetName = None,
    root: shared.Root = None,
    store: shared.StoreUrl = None,
    task: shared.Tasks = None,
    limit: shared.Limit = None,
    tasks: shared.Deal = None,
    seed: shared.Seed = 0,
    compressor: shared.CompressorName = None,
    size: shared.Size = None,
    frames: shared.Frames = None,
    fps: shared.Fps = None,
    epochs: Annotated[int | None, Option(help="Passes over the data. [default: 1]")] = None,
    seconds: Annotated[float | None, Option(help="Train for this long instead.")] = None,
    batch_size: Annotated[int | None, Option(help="New clips in a step.")] = None,
    learning_rate: Annotated[float | None, Option(help="Adam's highest rate.")] = None,
    augmenter: Annotated[
        bool, Option("--augmenter", help="Then train a network that flips and crops codes.")
    ] = False,
    device: shared.Device = "auto",
    workers: shared.Workers = None,
    as_json: shared.Json = False,
) -> None:
    """Make a new compressor version."""
    result = vcodes.train(**_arguments(locals()))
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one summary is enough
        show(result, as_json)


@app.command()
def refresh(
    source: Annotated[str | None, Option("--from", help="[default: the current version]")] = None,
    target: Annotated[str | None, Option("--to", help="The version to move to.")] = None,
    store: shared.StoreUrl = None,
    reclaim: Annotated[
        bool, Option("--reclaim", help="Free old codes on the way. It cannot be undone.")
    ] = False,
    dry_run: shared.DryRun = False,
    force: Annotated[bool, Option("--force", help="Even if it would wreck the codes.")] = False,
    abort: Annotated[bool, Option("--abort", help="Give up an unfinished refresh.")] = False,
    via: Annotated[
        Literal["codes", "pixels", "source"],
        Option(help="pixels: always decode and encode. source: from the videos of --dataset."),
    ] = "codes",
    dataset: shared.DatasetName = None,
    root: shared.Root = None,
    device: shared.Device = "auto",
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    part: shared.PartOfJob = None,
    as_json: shared.Json = False,
) -> None:
    """Move the store's codes to another version, in place."""
    if abort:
        from vcodes.store import staging

        opened = vcodes.open(store)
        ended = opened.state.refresh if dry_run else staging.abort(opened)
        verb = "Would give up" if dry_run else "Gave up"
        text = ended and f"{verb} the refresh from {ended.source} to {ended.target}."
        return show({"aborted": bool(ended)}, as_json, text or "No refresh is under way.")
    if target is None:
        raise InputError("say which version to move to with --to; `vcodes info` lists them")
    return show(vcodes.refresh(**_arguments(locals(), "abort")), as_json)


@app.command("import")
def import_tokens(
    layout: Annotated[str, Option(help="npy, commavq or 1x.")],
    root: Annotated[str, Option(help="The file or folder of tokens.")],
    store: shared.StoreUrl = None,
    version: Annotated[str, Option(help="The name for their tokenizer.")] = "v1",
    compressor: Annotated[str | None, Option(help="Its plug-in, or a recipe for that.")] = None,
    vocabulary: Annotated[int | None, Option(help="How many different tokens it has.")] = None,
    axes: Annotated[str | None, Option(help="Of each array: thw, thwm, nthw or nthwm.")] = None,
    split: Annotated[str | None, Option(help="Put them all in this split.")] = None,
    size: shared.Size = None,
    frames: shared.Frames = None,
    fps: shared.Fps = None,
    as_json: shared.Json = False,
) -> None:
    """Bring in tokens that another tool made."""
    show(vcodes.import_tokens(**_arguments(locals())), as_json)


@app.command()
def shard(
    out: Annotated[str, Option(help="The folder or URL to write.")] = "shards",
    store: shared.StoreUrl = None,
    seed: shared.Seed = 0,
    split: shared.Splits = None,
    task: shared.Tasks = None,
    label: shared.Labels = None,
    video: shared.Videos = None,
    shard_size: Annotated[str | None, Option(help="Of each tar, such as 256MB.")] = None,
    as_json: shared.Json = False,
) -> None:
    """Write the store as WebDataset shards."""
    arguments = _arguments(locals(), "shard_size")
    arguments |= {"shard_bytes": parse_bytes(shard_size)} if shard_size else {}
    show(vcodes.shard(**arguments), as_json)


@app.command()
def demo(
    out: Annotated[str, Option(help="The folder to work in.")] = "vcodes-demo",
    store: Annotated[str | None, Option(help="[default: <out>/codes.zarr]")] = None,
) -> None:
    """Take a few drawn videos through the main job."""
    from vcodes.jobs.demo import run_demo

    for line in run_demo(out, store):
        print(line, flush=True)


def _arguments(options: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's options are its function's arguments, but for its `own`."""
    return {name: value for name, value in options.items() if name not in ("as_json", *own)}
