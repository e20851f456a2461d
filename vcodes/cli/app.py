"""The options that commands share, and how they print."""

import json
from dataclasses import asdict, is_dataclass
from typing import Annotated, Any, Literal

import typer
from typer import Option

app = typer.Typer(
    name="vcodes",
    help="Datasets of compressed video codes: encode, refresh, shard, load.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StoreUrl = Annotated[
    str | None,
    Option("--store", help="A folder or fsspec URL. [default: $VCODES_STORE, else codes.zarr]"),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would happen, and write nothing.")]
DatasetName = Annotated[str | None, Option("--dataset", help="A shipped recipe or a TOML file.")]
Root = Annotated[str | None, Option(help="Where the dataset lies. [default: data/<dataset>]")]
Splits = Annotated[list[str] | None, Option("--split", help="Only this split. May be repeated.")]
Tasks = Annotated[
    list[str] | None, Option("--task", help="Only this task, by name or number. May be repeated.")
]
Labels = Annotated[list[str] | None, Option("--label", help="Only this class. May be repeated.")]
Videos = Annotated[list[str] | None, Option("--video", help="Only this video. May be repeated.")]
Limit = Annotated[int | None, Option(help="Only this many examples.")]
Deal = Annotated[int | None, Option("--tasks", help="Deal the classes into this many tasks.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random choice.")]
CompressorName = Annotated[
    str | None, Option("--compressor", help="A shipped recipe or a TOML file. [default: default]")
]
Size = Annotated[int | None, Option(help="Pixels a side. [default: the store's, else 224]")]
Frames = Annotated[int | None, Option(help="Frames in a clip. [default: the store's, else 32]")]
Fps = Annotated[float | None, Option(help="Frames a second. [default: the store's, else 25]")]
Device = Annotated[str, Option(help="cpu, cuda, cuda:1, or auto for CUDA where there is one.")]
Workers = Annotated[int | None, Option(help="Cores to use. [default: all]")]
Engine = Annotated[Literal["local", "ray"], Option(help="ray: on a running Ray cluster.")]
PartOfJob = Annotated[
    str | None, Option("--part", metavar="I/N", help="Do share I (from 0) of N, as in a job array.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vcodes {version('vcodes')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def show(result: Any, as_json: bool, text: str | None = None) -> None:
    if as_json:
        plain = asdict(result) if is_dataclass(result) and not isinstance(result, type) else result
        print(json.dumps(plain, indent=2))
    else:
        print(result if text is None else text)
