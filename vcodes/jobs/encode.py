"""`encode`: add a dataset's clips that the store lacks."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from math import prod
from time import perf_counter

from tqdm import tqdm

from vcodes.datasets import Dataset, find_examples
from vcodes.errors import InputError
from vcodes.jobs import parts
from vcodes.jobs.coding import Encoder, open_encoder, units_of
from vcodes.jobs.committing import Committer, VersionMoved
from vcodes.jobs.engines import Engine, open_crew, require_engine
from vcodes.jobs.estimate import PROBED_VIDEOS, estimate_clips
from vcodes.jobs.planning import Plan, make_plan
from vcodes.jobs.results import EncodeResult, by_reason
from vcodes.jobs.runtime import Part, worker_count
from vcodes.jobs.sources import clip_settings, sources_of, video_bounds
from vcodes.recipe import ClipSettings, Location
from vcodes.store import Store
from vcodes.store.log import Overtaken, require_room
from vcodes.store.opening import find_store, store_files
from vcodes.store.state import TRAIN
from vcodes.video import DecoderPool
from vcodes.wording import counted, several, some


def encode(
    dataset: Location,
    root: Location | None = None,
    store: Location | Store | None = None,
    *,
    split: str | Sequence[str] = (),
    task: str | int | Sequence[str | int] = (),
    limit: int | None = None,
    tasks: int | None = None,
    seed: int = 0,
    compressor: Location | None = None,
    size: int | None = None,
    frames: int | None = None,
    fps: float | None = None,
    device: str = "auto",
    workers: int | None = None,
    engine: Engine = "local",
    part: str | None = None,
    strict: bool = False,
    replace: bool = False,
    revive: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> EncodeResult:
    """Encode the examples of `dataset` that `store` lacks, with its current version.

    A new store first gets `v1`: the recipe `compressor`, fitted on a sample of the training
    split. The arguments are the options of `vcodes encode`.
    """
    began = perf_counter()
    require_engine(engine)
    opened, files = find_store(store), store_files(store)
    settings = clip_settings(opened, size=size, frames=frames, fps=fps)
    splits, picked = several(split), several(task)
    find = partial(
        find_examples, dataset, root, tasks=picked, limit=limit, deal_tasks=tasks, seed=seed
    )
    found = find(splits=splits)
    missing = dict(zip(found.missing["video"], found.missing["reason"], strict=True))
    result = EncodeResult(files.url, dry_run, missing=missing, notes=list(found.notes))
    options = [f"--split {name}" for name in splits] + [f"--task {name}" for name in picked]
    options += [f"--limit {limit}"] if limit else []
    name = " ".join([f"encode --dataset {found.name}", *options])
    share = Part.parse(part)
    job = _Job(name, found, share, replace, revive, engine, device, workers, progress, result)
    if opened is not None and compressor is not None:
        _require_recipe(opened, compressor)
    if dry_run:
        job.estimate(opened, settings, compressor or "default")
        return result

    files.require_writable()
    # The decoders start first, so that they load while torch does.
    with DecoderPool(settings, worker_count(workers)) as pool:
        if opened is None:
            from vcodes.jobs.fitting import fit_new_store

            require_room(files)
            recipe = compressor or "default"
            learned = found
            if splits and TRAIN not in set(found.examples["split"]):
                with suppress(InputError):  # fitting then says that there is nothing to learn from
                    learned = find(splits=[TRAIN])
            opened = fit_new_store(files, learned, recipe, settings, pool, device, seed, progress)
        job.run(opened, pool)
    result.seconds = perf_counter() - began
    failures = "\n".join([*by_reason("Skipped", result.skipped), *by_reason("Missing", missing)])
    if result.skipped and not result.videos and not result.examples_done_before and not part:
        raise InputError(f"no video in {found.root} could be read.\n{failures}")
    if strict and failures:
        raise InputError(f"--strict was given, and some files were left out.\n{result}")
    return result


@dataclass
class _Job:
    name: str
    dataset: Dataset
    part: Part
    replace: bool
    revive: bool
    engine: Engine
    device: str
    workers: int | None
    progress: bool
    result: EncodeResult

    def estimate(self, store: Store | None, settings: ClipSettings, recipe: Location) -> None:
        result, examples = self.result, self.dataset.examples
        plan = self._own(self._plan(store))
        result.clips, result.skipped = estimate_clips(plan.examples, settings)
        result.videos = plan.examples["video"].nunique() - len(result.skipped)
        if store is None:
            from vcodes.compressors import new_compressor

            model = new_compressor(recipe, settings)
            clip_bytes = prod(model.code_shape(settings)) * model.code_dtype.itemsize
        else:
            clip_bytes = store.version_record().code_bytes
        result.code_bytes = result.clips * clip_bytes
        splits = ", ".join(f"{n:,} {name}" for name, n in examples["split"].value_counts().items())
        result.notes.insert(
            0,
            f"Found {counted(len(examples), 'example')} ({splits}) in "
            f"{counted(examples['video'].nunique(), 'video')} under {self.dataset.root}.",
        )
        if result.videos > PROBED_VIDEOS:
            result.notes.append(f"Only the headers of {PROBED_VIDEOS:,} videos were read.")

    def run(self, store: Store, pool: DecoderPool) -> None:
        videos = set(self.dataset.examples["video"].tolist())
        while True:
            plan = self._plan(store)
            parts.announce(store, self.name, self.part, videos, plan.examples)
            try:
                self._encode(store, self._own(plan), pool)
            except VersionMoved:
                continue
            return parts.finish(store, self.name, self.part, videos)

    def _plan(self, store: Store | None) -> Plan:
        plan = make_plan(store, self.dataset, self.replace, self.revive, self.part.owns)
        self.result.examples_done_before = plan.done
        if plan.changed and not self.replace:
            problem = (
                f"{counted(len(plan.changed), 'source')} changed after being encoded, or took the "
                f"name of another: {some(plan.changed, 10)}. Pass --replace to replace their "
                "clips, or rename the files to keep both."
            )
            if not self.result.dry_run:
                raise InputError(problem)
            self.result.notes.append(problem)
        if plan.relabelled and not self.replace:
            self.result.notes.append(
                f"The store keeps its own label, task or split for "
                f"{counted(len(plan.relabelled), 'example')} whose annotations now differ: "
                f"{some(plan.relabelled)}. --replace takes the new ones."
            )
        return plan

    def _own(self, plan: Plan) -> Plan:
        return plan.of_videos(self.part.owns) if self.part.total > 1 else plan

    def _encode(self, store: Store, plan: Plan, pool: DecoderPool) -> None:
        result, version = self.result, store.version_record()
        result.version = version.name
        if plan.examples.empty:
            return
        try:
            setup = partial(open_encoder, version, store.weights(version.name), store.settings)
        except Overtaken:  # a refresh and a gc have both run since the plan was made
            store.log.catch_up()
            raise VersionMoved from None
        bounds = video_bounds(plan.examples).tolist()
        sources, decoding_before = sources_of(plan.examples), pool.cpu_seconds
        with ExitStack() as stack:
            if self.engine == "local":
                # One stream, since the decoders would stand idle at the end of every unit.
                encoder = setup(stack, self.device, self.workers, pool)
                coded = encoder.code(sources)
            else:
                crew = open_crew(stack, self.engine, setup, self.device, self.workers)
                coded = chain.from_iterable(crew.map(Encoder.code_unit, units_of(sources)))
            committer = Committer(store, self.dataset, plan, version)
            bar = tqdm(
                desc="encode", total=len(bounds) - 1, unit="video", disable=not self.progress
            )
            try:
                with committer, bar:
                    for (first, last), video in zip(pairwise(bounds), coded, strict=True):
                        committer.add(range(first, last), video)
                        bar.update()
            finally:
                result.clips += committer.clips
                result.code_bytes += committer.clips * version.code_bytes
        result.videos += committer.videos
        result.skipped = {name: skip.reason for name, skip in committer.skipped.items()}
        if self.engine == "local":
            stages = {
                "decoding": (pool.cpu_seconds - decoding_before, pool.workers),
                "the model": (encoder.runner.seconds, encoder.runner.lanes),
                "writing": (committer.seconds, 1),
            }
            result.stage_seconds = {name: seconds for name, (seconds, _) in stages.items()}
            result.bound_by = max(stages, key=lambda name: stages[name][0] / stages[name][1])


def _require_recipe(store: Store, recipe: Location) -> None:
    from vcodes.compressors import new_compressor

    if new_compressor(recipe, store.settings).description() != store.version_record().config:
        raise InputError(
            f"{store.url} encodes with {store.version}, which is not of the recipe {recipe}. "
            "Leave out --compressor, or change over with `vcodes train --compressor` and "
            "`vcodes refresh`."
        )
