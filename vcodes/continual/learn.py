"""`learn`: one continual-learning run in a folder of its own."""

import json
from pathlib import Path
from typing import Any

import torch

from vcodes.continual.experiment import Experiment, load_experiment
from vcodes.continual.footage import Footage
from vcodes.continual.method import Context
from vcodes.continual.methods import method_class
from vcodes.continual.result import RESULT, LearnResult
from vcodes.continual.run import Run
from vcodes.continual.scenario import Scenario
from vcodes.continual.training import seed_torch
from vcodes.errors import InputError
from vcodes.jobs.ranks import join_ranks
from vcodes.jobs.runtime import pick_device, worker_count
from vcodes.recipe import Location
from vcodes.store.files import DRAFT, Files
from vcodes.video import DecoderPool
from vcodes.wording import parse_bytes

_CLAIM = "vcodes-run.json"


def learn(
    dataset: Location | None = None,
    root: Location | None = None,
    *,
    out: Location,
    experiment: Location | None = None,
    device: str = "auto",
    workers: int | None = None,
    cache: int | str = "4GB",
    progress: bool = True,
    **settings: Any,
) -> LearnResult:
    """Run one method over a dataset's tasks, and write `result.json` into the folder `out`.

    `settings`, such as `method`, `tasks` and `seed`, win over those of the recipe `experiment`.
    The same call resumes an unfinished run. `cache` bounds the decoded pixels kept in memory.
    """
    chosen = load_experiment(experiment, {"dataset": dataset, "root": root, **settings})
    with (
        DecoderPool(chosen.clips, worker_count(workers)) as pool,
        join_ranks(pick_device(device)) as ranks,
    ):
        return run_experiment(chosen, out, Footage(pool, ranks, parse_bytes(cache)), progress)


def run_experiment(
    experiment: Experiment, out: Location, footage: Footage, progress: bool
) -> LearnResult:
    """Runs over the same videos and clip settings may share their `footage`."""
    files, ranks = Files(out), footage.ranks
    if (folder := files.local_path("")) is None:
        raise InputError(f"--out must be a local folder, not {files.url}")
    if experiment.batch_size < 2 * ranks.size:
        raise InputError(f"batch_size is for all ranks together: give {2 * ranks.size} or more")
    kind = method_class(experiment.method)
    scenario = Scenario(experiment := experiment.model_copy(update=kind.fixed_settings))
    resources = footage.pool.workers, footage.cache_bytes, footage.memo
    context = Context(experiment, scenario.classes, folder / "buffer", ranks, *resources)
    with torch.random.fork_rng([ranks.device] if ranks.device.type == "cuda" else []):
        seed_torch(experiment.seed)
        method = kind(context).to(ranks.device).eval()
        _claim(files, folder, scenario)
        if all(ranks.gather(files.exists(RESULT))):
            return LearnResult.read(folder)
        result = Run(scenario, method, footage, folder, progress).finish()
    method.on_first_rank(lambda: files.replace(RESULT, result.model_dump_json(indent=1).encode()))
    return result


def _claim(files: Files, folder: Path, scenario: Scenario) -> None:
    """A folder belongs to one run. Its root may move, but must list the same examples."""
    wanted = scenario.experiment.model_dump(mode="json", exclude={"root"})
    wanted["examples"] = scenario.digest
    others = [name for name in files.list() if not DRAFT.fullmatch(name)]
    if others and _CLAIM not in others:
        raise InputError(f"{folder} is not a run and is not empty. Choose another --out.")
    if not files.exists(RESULT) and not files.list("training"):  # nothing is learnt yet
        files.replace(_CLAIM, json.dumps(wanted, indent=1).encode())
    found = json.loads(files.read(_CLAIM))
    if changed := [name for name, value in wanted.items() if found.get(name) != value]:
        raise InputError(
            f"{folder} holds a run that differs in {', '.join(changed)}. Choose another --out."
        )
