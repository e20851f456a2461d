"""`vcodes shard`: a store's clips as WebDataset tars."""

from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryFile
from time import perf_counter

import numpy as np
from tqdm import tqdm

from vcodes.errors import InputError, VcodesError
from vcodes.recipe import Location, validated
from vcodes.shards.manifest import STAGING, File, Manifest, Options, Split, read_checked
from vcodes.shards.parts import stage_parts
from vcodes.shards.plan import SplitPlan, plan_split
from vcodes.shards.selection import Names, NamesOrNumbers, chosen_splits, listing, select
from vcodes.shards.shuffle import dealt
from vcodes.shards.staging import publish, settle, sole_writer, stage, unlisted_tars
from vcodes.shards.status import leave_note, splits_of
from vcodes.shards.tar import least_sample_bytes
from vcodes.store import Store, as_store
from vcodes.store.files import Files
from vcodes.store.versions import Version
from vcodes.wording import counted, in_units, several

SHARD_BYTES = 32 * 2**20


@dataclass(frozen=True)
class ShardResult:
    """`clips` by split, `tars` and `bytes` describe the folder. This run wrote `written` clips."""

    url: str
    version: str
    clips: dict[str, int]
    tars: int
    bytes: int
    written: int
    seconds: float

    def __str__(self) -> str:
        splits = ", ".join(f"{count:,} {name}" for name, count in self.clips.items())
        holds = (
            f"{splits} clips of {self.version} in {counted(self.tars, 'tar')}, "
            f"{in_units(self.bytes)}"
        )
        if not self.written:
            return f"Nothing to write: {self.url} holds {holds}."
        wrote = f"Wrote {counted(self.written, 'clip')} in {self.seconds:.1f} s."
        return f"{wrote} {self.url} holds {holds}."


def shard(
    store: Store | Location | None = None,
    out: Location = "shards",
    *,
    seed: int = 0,
    split: Names = (),
    task: NamesOrNumbers = (),
    label: NamesOrNumbers = (),
    video: Names = (),
    shard_bytes: int = SHARD_BYTES,
    progress: bool = True,
) -> ShardResult:
    """Write `out/<split>/*.tar`, shuffled by `seed`, with an index and the compressor.

    `task`, `label` and `video` select clips. `split` selects which splits to write, and leaves
    the folder's others as they are. Each tar holds about `shard_bytes`. A rerun writes only the
    clips that the store has gained, unless some that were written have changed or gone.
    """
    began = perf_counter()
    store, files = as_store(store), Files(out)
    store.require_complete()
    selection = select(task, label, video, store.tasks, store.classes)
    given = {"seed": seed, "shard_bytes": shard_bytes, "selection": selection}
    options = validated(Options, given, "shard")
    if not len(store):
        raise InputError(f"{store.url} has no clips to shard. Add some with `vcodes encode`.")
    if f"{files.url}/".startswith(f"{store.url}/"):
        raise InputError(f"{files.url} lies in the store. Give --out a folder of its own.")
    split = several(split)
    names = chosen_splits(split, splits_of(store), store.url)

    with sole_writer(files):
        old = settle(files)
        _require_own(files, store, old, names)
        plans, version = _plans(store, files, names, options, old)
        spared = {n: s for n, s in old.splits.items() if n not in names} if old and split else {}
        if old and spared and not _is_of(old, version):
            raise InputError(
                f"{files.url} also holds {listing(list(spared))} as {old.version.name} codes, "
                f"which must not lie beside {version.name}. Drop --split, or use another --out."
            )
        written = sum(len(plan.keys) for plan in plans)
        try:
            with tqdm(
                desc="shard", total=written, unit="clip", disable=not (progress and written)
            ) as bar:
                splits = spared | {
                    plan.name: _stage_split(store, files, version, plan, options, bar)
                    for plan in plans
                }
            new = Manifest(
                store=store.id,
                version=version.model_copy(update={"weights": None, "adopted": False}),
                settings=store.settings,
                classes=tuple(store.classes),
                tasks=tuple(store.tasks),
                compressor=_compressor(store, files, version, old),
                splits=dict(sorted(splits.items())),
                left_out=tuple(name for name in splits_of(store) if name not in splits),
            )
            if not old or new.to_bytes() != old.to_bytes() or files.exists(STAGING):
                publish(files, old, new)
        except BaseException:
            # Frees a full disk. In a remote folder the staged files may be a rival's.
            if files.is_local:
                with suppress(OSError, VcodesError):
                    settle(files)
            raise
    leave_note(store, files.url, new)
    tars = [tar for split in new.splits.values() for tar in split.tars]
    clips = {name: split.clips for name, split in new.splits.items()}
    size = sum(tar.size for tar in tars)
    return ShardResult(
        files.url, version.name, clips, len(tars), size, written, perf_counter() - began
    )


def _require_own(files: Files, store: Store, old: Manifest | None, splits: list[str]) -> None:
    if old and old.store != store.id:
        raise InputError(
            f"{files.url} holds the shards of another store than {store.url}. "
            "Delete that folder, or use another --out."
        )
    if strays := [path for split in splits for path in unlisted_tars(files, split, old)]:
        raise InputError(
            f"{files.url} holds tars that are not among its shards: {listing(strays, 3)}. A "
            "reader of *.tar would mix them in. Move them away, or use another --out."
        )


def _plans(
    store: Store, files: Files, names: list[str], options: Options, old: Manifest | None
) -> tuple[list[SplitPlan], Version]:
    """A plan for each split with selected clips, and the one version of those clips."""
    written = old.splits if old else {}
    plans = [plan_split(store, files, name, options, written.get(name)) for name in names]
    plans = [plan for plan in plans if plan.kept or plan.new]
    if not plans:
        raise InputError(f"No clip of {listing(names)} in {store.url} has {options.selection}.")
    segments = [segment for plan in plans for segment, _ in plan.new]
    if old and any(plan.kept for plan in plans):
        segments += [segment for segment in store.segments if segment.version == old.version.name]
    return plans, store.only_version(segments)


def _is_of(manifest: Manifest, version: Version) -> bool:
    return (manifest.version.name, manifest.version.hash) == (version.name, version.hash)


def _stage_split(
    store: Store, files: Files, version: Version, plan: SplitPlan, options: Options, bar: tqdm
) -> Split:
    parts = list(plan.kept)
    if count := len(plan.keys):
        tars = -(-count // max(1, options.shard_bytes // least_sample_bytes(version)))
        first_keys = plan.keys[np.arange(tars) * count // tars]
        # Beside the tars where possible: the usual temporary folder may be small, or memory.
        with TemporaryFile(buffering=2**18, dir=files.local_path("")) as scratch:
            clips = plan.clips(store, options.seed)
            shuffled = dealt(clips, first_keys, options.shard_bytes, scratch)
            parts = stage_parts(files, version, plan, shuffled, bar.update)
    return Split(source=plan.source, options=options, parts=tuple(parts))


def _compressor(store: Store, files: Files, version: Version, old: Manifest | None) -> File:
    if old and _is_of(old, version):
        with suppress(VcodesError):
            read_checked(files, old.compressor)
            return old.compressor
    return stage(files, "compressor", "safetensors", store.weights(version.name))
