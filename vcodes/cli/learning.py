"""The commands of continual learning: learn, report."""

import os
from typing import Annotated

from typer import Argument, Option

import vcodes
from vcodes.cli import app as shared
from vcodes.cli.app import app, show
from vcodes.continual.methods import SHIPPED
from vcodes.errors import InputError

MaybeSeed = Annotated[int | None, Option(help="Of the training. [default: 0]")]


@app.command()
def learn(
    out: Annotated[str, Option(help="The run's folder. The same command resumes there.")],
    experiment: Annotated[str | None, Option(help="A recipe of settings: see `recipes`.")] = None,
    dataset: shared.DatasetName = None,
    root: shared.Root = None,
    method: Annotated[
        str | None, Option(help=f"{', '.join(SHIPPED)}, or package:Class. [default: cram]")
    ] = None,
    tasks: shared.Deal = None,
    base: Annotated[int | None, Option(help="Pre-train on this many classes or tasks.")] = None,
    ordering: Annotated[
        str | None, Option(help="class-iid, class-instance, iid or instance. [default: class-iid]")
    ] = None,
    seed: MaybeSeed = None,
    order_seed: Annotated[int | None, Option(help="Of the class order. [default: 0]")] = None,
    budget: Annotated[str | None, Option(help="Bytes of buffer. [default: 2GB]")] = None,
    epochs: Annotated[int | None, Option(help="Of the classifier, a task. [default: 30]")] = None,
    compressor: shared.CompressorName = None,
    size: shared.Size = None,
    frames: shared.Frames = None,
    fps: shared.Fps = None,
    limit: shared.Limit = None,
    others: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other setting.")
    ] = None,
    cache: Annotated[str, Option(help="Decoded pixels to keep in memory.")] = "4GB",
    device: shared.Device = "auto",
    workers: shared.Workers = None,
    as_json: shared.Json = False,
) -> None:
    """Run one continual-learning method, and write result.json."""
    from vcodes.continual.experiment import Experiment

    flags = {name: value for name, value in locals().items() if name in Experiment.model_fields}
    settings = {name: value for name, value in flags.items() if value is not None}
    for name, value in map(_setting, others or ()):
        if name.startswith("options."):
            settings.setdefault("options", {})[name.removeprefix("options.")] = value
        elif name in Experiment.model_fields:
            settings[name] = value
        else:
            raise InputError(
                f"there is no setting {name}, only {', '.join(Experiment.model_fields)}"
            )
    result = vcodes.learn(
        out=out, experiment=experiment, device=device, workers=workers, cache=cache, **settings
    )
    if os.environ.get("RANK", "0") == "0":
        show(result.model_dump(), as_json, str(result))


@app.command()
def report(
    runs: Annotated[list[str], Argument(help="Folders that `learn` wrote.")],
    out: Annotated[str, Option(help="The page. Its table goes beside it as .md.")] = "report.html",
    against: Annotated[
        str | None, Option(help="Compare each with this one. [default: cram or remind]")
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Write a page of tables and plots over runs."""
    from vcodes.report.runs import write_report

    rows, table = write_report(runs, out, against)
    show(rows, as_json, table)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, such as mixup=0.2, not {text!r}")
    return name.strip().lower().replace("-", "_"), value.strip()
