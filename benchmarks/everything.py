"""Every command and public call, beside its peer or its limit, on inputs nothing was tuned on.

    python benchmarks/everything.py /scratch/all --data DIR [--inputs few large] [--only encode]

DIR holds `kinetics/*.mp4` and `ek100/mosaic_1080p.mp4`. The inputs are made once and kept. A
command's time includes Python's start; a call's and a peer's do not. Each is the median of five
runs, or of as many as begin within 10 s.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from io import StringIO
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

import inputs
import numpy as np
import pandas as pd
import plain
import torch
import webdataset
from torch.utils.flop_counter import FlopCounterMode

import vcodes
from vcodes.cli.app import app
from vcodes.store.eviction import evict_to_budget

QUIET = {"progress": False}
ZARR = "Zarr and Parquet"
DRAWN = 256


@dataclass
class Case:
    """Each run is in an empty folder, with a fresh copy of what `needs` names."""

    name: str
    call: Callable | None
    command: str | None
    rival_name: str
    rival: Callable
    needs: tuple[Path, ...] = ()


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def started(name, command, imports="numpy, pyarrow.parquet", needs=()):
    """A command whose limit is the start of Python with the libraries that it needs."""
    rival = lambda: python("-c", f"import {imports}")  # noqa: E731
    return Case(name, None, command, f"`import {imports}`", rival, needs)


def command_only(name, command, *rest):
    """Its call is the command without Python's start."""

    def call():
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            app(shlex.split(command), standalone_mode=False)

    return Case(name, call, command, *rest)


def arithmetic_of(call, largest):
    """One product with as many operations as the call has, and a copy of its largest tensor."""
    with FlopCounterMode(display=False) as counter:
        call()
    rows = torch.ones(counter.get_total_flops() // (2 * 1024**2) + 1, 1024)
    square = torch.ones(1024, 1024)
    return lambda: (rows @ square, largest.clone())


def video_cases(name, folder, data):
    root, url, settings = folder / "videos", folder / "codes.zarr", inputs.VIDEO_SETTINGS[name]
    dataset, options = {"dataset": "folder", "root": root}, f"--dataset folder --root {root}"
    if not root.exists():
        inputs.make_videos(name, data, root)
    vcodes.encode(**dataset, store=url, **dict(settings), **QUIET)
    vcodes.train("v2", url, parent="v1", **dataset, limit=100, augmenter=True, **QUIET)
    store, paths = vcodes.open(url), sorted(root.glob("*/*/*.mp4"))
    old, new, table = store.compressor("v1"), store.compressor("v2"), store.table()
    codes = torch.from_numpy(store.codes(table["clip_id"]))
    if not (empty := folder / "empty/codes.zarr").exists():
        vcodes.create(empty, old, **dict(settings))

    yield Case(
        "encode",
        lambda: vcodes.encode(**dataset, **QUIET),
        f"encode {options}",
        "decord, ShardWriter",
        lambda: plain.encode(paths, old, "."),
        (empty,),
    )
    yield Case(
        "encode again",
        lambda: vcodes.encode(**dataset, **QUIET),
        f"encode {options}",
        "reading the files",
        lambda: plain.hash_files(root),
        (url,),
    )
    yield Case(
        "train",
        lambda: vcodes.train("v3", parent="v1", **dataset, **QUIET),
        f"train --version v3 --from v1 {options}",
        "decord, a loop",
        lambda: plain.train(sorted(root.glob("train/*/*")), store.compressor(), old, codes),
        (url,),
    )
    yield Case(
        "refresh",
        lambda: vcodes.refresh("v1", "v2", **QUIET),
        "refresh --to v2",
        "a loop",
        lambda: plain.refresh(old, new, codes),
        (url,),
    )
    for verb, option, count in (("decode", "limit", 500), ("view", "clips", 24)):
        rival = lambda count=count: plain.write_mp4s(old, codes[:count], Path())  # noqa: E731
        yield command_only(verb, f"{verb} --{option} {count}", "a loop, PyAV", rival, (url,))
    yield Case(
        "read_clips",
        lambda: sum(1 for path in paths for _ in vcodes.read_clips(path, **dict(settings))),
        None,
        "decord",
        lambda: sum(1 for _ in plain.read_clips(paths, settings)),
    )
    batch = codes[:32]
    pixels, features = new.decode(batch), new.embed(batch)
    for method, given, copied in (
        ("encode", pixels, pixels),
        ("decode", batch, pixels),
        ("embed", batch, features),
        ("augment", features, features),
    ):
        call = partial(getattr(new, method), given)
        yield Case(
            f"Compressor.{method}", call, None, "its arithmetic", arithmetic_of(call, copied)
        )
    weights = lambda: torch.save(new.state_dict(), "weights.pt")  # noqa: E731
    yield Case(
        "create", lambda: vcodes.create("new", new, **dict(settings)), None, "torch.save", weights
    )
    adding = lambda: vcodes.open().add_compressor("v3", new)  # noqa: E731
    yield Case("add_compressor", adding, None, "torch.save", weights, (url,))
    torch.save(new, folder / "whole.pt")
    loading = lambda: torch.load(folder / "whole.pt", weights_only=False)  # noqa: E731
    yield Case("compressor", lambda: store.compressor("v2"), None, "torch.load", loading)
    if name == "short":
        yield from learning_cases(folder, root, settings)


def learning_cases(folder, root, settings):
    for size, limit in (("small", 40), ("large", 1000)):
        given = {"tasks": 2, "epochs": 10, "limit": limit} | dict(settings)
        options = " ".join(f"--{name} {value}" for name, value in given.items())

        learn = partial(vcodes.learn, "folder", root, out="run", **given, **QUIET)
        command = f"learn --dataset folder --root {root} --out run {options}"
        on_pixels = partial(learn, method="rgb-unbounded")
        yield Case(f"learn, {size}", learn, command, "replay of pixels", on_pixels)
    vcodes.learn("folder", root, out=folder / "run", **given | {"limit": 40}, **QUIET)
    yield started("report", f"report {folder}/run", "matplotlib.figure")


def token_cases(name, folder):
    root, url, shards = folder / "tokens", folder / "codes.zarr", folder / "shards"
    if not root.exists():
        inputs.make_tokens(name, root)
    given = {"layout": "npy", "root": root, "vocabulary": inputs.VOCABULARY}
    if not url.exists():
        vcodes.import_tokens(**given, store=url, **QUIET)
    vcodes.shard(url, shards, **QUIET)
    store, paths = vcodes.open(url), sorted(root.glob("*/*/*.npy"))
    table, peer = store.table(), plain.ZarrAndParquet(folder / "peer")
    ids, own = table["clip_id"].to_numpy(), plain.ZarrAndParquet(Path("peer"))
    if not peer.folder.exists():
        peer.write(store.codes(ids), table)
    random, both = np.random.default_rng(0), (url, peer.folder)
    rows, keep = random.choice(len(ids), DRAWN, replace=False), random.random(len(ids)) < 0.5
    budget = sum(segment.bytes for segment in store.segments) * 3 // 5
    if not (halved := folder / "halved/codes.zarr").exists():
        evict_to_budget(vcodes.open(shutil.copytree(url, halved)), budget)

    yield Case(
        "import",
        lambda: vcodes.import_tokens(**given, **QUIET),
        "import " + " ".join(f"--{name} {value}" for name, value in given.items()),
        ZARR,
        lambda: own.import_arrays(paths),
    )
    yield Case(
        "shard",
        lambda: vcodes.shard(**QUIET),
        "shard",
        "ShardWriter",
        lambda: plain.shard(store, "."),
        (url,),
    )
    for what, path in (("verify", url), ("verify shards", shards)):
        yield command_only(what, f"verify {path}", "SHA-256", lambda p=path: plain.hash_files(p))
    yield Case(
        "evict",
        lambda: vcodes.open().evict(ids[~keep]),
        f"evict --budget {budget}",
        ZARR,
        lambda: own.drop_rows(keep),
        both,
    )
    yield command_only("gc", "gc", ZARR, lambda: own.compact(keep), (halved, peer.folder))
    yield started("restore", f"restore {store.commit}", needs=(halved,))
    for command in ("info", "log"):
        yield started(command, f"{command} --store {url}")
    yield Case("open", lambda: vcodes.open(url), None, ZARR, peer.codes)
    yield Case("table", store.table, None, ZARR, peer.table)
    drawing = lambda: peer.codes().oindex[rows]  # noqa: E731
    yield Case(f"codes, {DRAWN}", lambda: store.codes(ids[rows]), None, ZARR, drawing)
    yield Case("codes, all", lambda: store.codes(ids), None, ZARR, lambda: peer.codes()[:])
    new = store.codes(ids[rows]), pd.DataFrame({"video": "new", "start": range(DRAWN)})
    appending = lambda: vcodes.open().append(*new)  # noqa: E731
    yield Case("append", appending, None, ZARR, lambda: own.append(*new), both)
    video = table["video"].iloc[-1]
    selecting = lambda: store.to_xarray().sel(video=video)["codes"].values  # noqa: E731
    yield Case("to_xarray", selecting, None, ZARR, lambda: peer.select(video))
    buffer = vcodes.CodeBuffer(store, budget)
    yield Case("CodeBuffer.sample", lambda: buffer.sample(DRAWN, 0), None, ZARR, drawing)
    tars = sorted(map(str, shards.glob("train/*.tar")))
    stream = webdataset.WebDataset(tars, shardshuffle=len(tars)).shuffle(1000).decode()
    yield Case(
        "load",
        lambda: sum(1 for _ in islice(vcodes.load(shards / "train"), 200)),
        None,
        "webdataset",
        lambda: sum(1 for _ in islice(stream.to_tuple("codes.npy", "cls").batched(256), 200)),
    )
    logits, valid = torch.randn(len(ids), inputs.CLASSES), torch.ones(256, dtype=torch.bool)

    def evaluate():
        evaluator = vcodes.Evaluator(table)
        for own_ids, scores in zip(torch.tensor(ids).split(256), logits.split(256), strict=True):
            evaluator.update({"clip_id": own_ids, "valid": valid[: len(scores)]}, scores)
        return evaluator.compute()

    yield Case("Evaluator", evaluate, None, "pandas", lambda: plain.accuracy(table, logits))
    if name == "small":
        yield started("--help", "--help", "typer")
        yield started("recipes", "recipes", "typer, pydantic")
        yield started("demo", "demo", "torch")


def measure(work, case, scratch):
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 10:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        for path in case.needs:
            shutil.copytree(path, scratch / path.name)
        subprocess.run(["sync"], check=True)
        with chdir(scratch):
            began = perf_counter()
            work()
            seconds.append(perf_counter() - began)
    return median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=True)
    every = [*inputs.VIDEO_SETTINGS, *inputs.TOKEN_FILES]
    parser.add_argument("--inputs", nargs="+", choices=every, default=every)
    parser.add_argument("--only", nargs="+", help="names of cases")
    options = parser.parse_args()
    print("| Input | | Command | Call | Peer or limit | Its time | Ratio |")
    for name in options.inputs:
        folder, is_video = options.folder / name, name in inputs.VIDEO_SETTINGS
        cases = video_cases(name, folder, options.data) if is_video else token_cases(name, folder)
        for case in (case for case in cases if case.name in (options.only or [case.name])):
            words = shlex.split(case.command or "")
            command = case.command and (lambda words=words: python("-m", "vcodes", *words))
            by_command, by_call, theirs = (
                work and measure(work, case, options.folder / "scratch")
                for work in (command, case.call, case.rival)
            )
            ours = " | ".join(f"{s:.3g}" if s else "" for s in (by_command, by_call))
            ratio = theirs / (by_call or by_command)
            print(f"| {name} | {case.name} | {ours} | {case.rival_name} | {theirs:.3g} |", end="")
            print(f" {ratio:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
