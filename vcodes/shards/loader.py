"""`vcodes.load`: shuffled, checked batches from a shard folder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial
from operator import index
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from vcodes.errors import ConflictError, InputError
from vcodes.prefetch import prefetched
from vcodes.recipe import Location, validated
from vcodes.shards.batches import Batch, Collator, pinned
from vcodes.shards.catalog import Catalog
from vcodes.shards.passes import Passes
from vcodes.shards.ranks import Ranks, given_ranks, group_ranks, lone_rank
from vcodes.shards.reader import Reader, Share
from vcodes.shards.resume import State, identity, require_same
from vcodes.shards.sampling import Runs, Sampler, Sampling
from vcodes.shards.selection import Names, NamesOrNumbers, numbers, select
from vcodes.store.versions import unpack
from vcodes.wording import several

if TYPE_CHECKING:
    import pandas as pd

    from vcodes.compressors import Compressor


class Loader(IterableDataset[Batch]):
    """Each pass over it is the next epoch. Made by `load`."""

    def __init__(
        self,
        catalog: Catalog,
        sampler: Sampler,
        reader: Reader,
        collate: Collator,
        ranks: Ranks | None,
        prefetch: int,
        pin_memory: bool,
    ) -> None:
        self._catalog, self._sampler = catalog, sampler
        self._reader, self._collate = reader, collate
        self._ranks, self._prefetch, self._pin_memory = ranks, prefetch, pin_memory
        self._passes = Passes()
        self._reached = (0, 0)  # The last pass read in this process, and its next step.
        self._resumed_at_end: tuple[int, int] | None = None  # After which pass, and which epoch.
        manifest = catalog.manifest
        self.version = manifest.version.name
        self.code_shape = manifest.version.code_shape
        self.settings = manifest.settings
        self.classes, self.tasks = list(manifest.classes), list(manifest.tasks)
        self.split, self.splits = "+".join(catalog.splits), sorted(manifest.splits)
        self.commit = min(manifest.splits[name].source.commit for name in catalog.splits)
        self.clips = len(sampler.rows)

    def __repr__(self) -> str:
        clips = f"{self.clips:,} {self.split} clips of {self.version}"
        return f"<vcodes.Loader {self._catalog.url}: {clips}>"

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is not in the process group.
        state = vars(self) | {"_ranks": self._ranks or group_ranks()}
        state.pop("compressor", None)
        return state

    def __len__(self) -> int:
        """The steps in a whole epoch, the same on every rank."""
        steps, rest = divmod(self._sampler.draws, self._global_batch)
        return steps + bool(rest and not self._sampler.sampling.drop_last)

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        # Every worker must note a pass, even one that it is never asked for a batch of.
        return self._batches(self._passes.begin() if worker else None)

    @property
    def rank(self) -> int:
        return self._current_ranks().rank

    @property
    def world_size(self) -> int:
        return self._current_ranks().world_size

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        passes = self._passes
        is_under_way = self._reached[0] == passes.latest and not passes.is_aimed
        epoch, step = self._position() if is_under_way else passes.place(passes.latest + 1)
        return epoch + (step >= len(self) > 0)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A resumed epoch keeps its place."""
        if index(epoch) < 0:
            raise InputError(f"epoch must be 0 or more, not {epoch}.")
        passes = self._passes
        aimed_epoch, step = passes.place(passes.latest + 1)
        if self._resumed_at_end == (passes.latest, epoch):
            aimed_epoch, step = epoch, len(self)
        passes.aim(index(epoch), step if epoch == aimed_epoch else 0)

    def state_dict(self, steps_taken: int | None = None) -> dict[str, Any]:
        """Where the next batch is, as plain values. It is the same on every rank.

        DataLoader workers read ahead of the training loop, so with them say how many batches
        the loop has taken in the present pass.
        """
        epoch, step = self._position(steps_taken)
        return State(**self._identity(), epoch=epoch, step=step).model_dump()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass begin at the batch after the last one before `state` was saved."""
        saved = validated(State, state, "the loader's saved state")
        require_same(saved, self._identity(), self._catalog.url)
        at_end = saved.step >= len(self)
        self._passes.aim(*((saved.epoch + 1, 0) if at_end else (saved.epoch, saved.step)))
        self._resumed_at_end = (self._passes.latest, saved.epoch) if at_end else None

    def table(self, columns: Sequence[str]) -> "pd.DataFrame":
        """Metadata of the clips that this loader draws from, on all ranks."""
        return self._catalog.table(several(columns)).take(self._sampler.rows).to_pandas()

    @cached_property
    def compressor(self) -> "Compressor":
        """The compressor that made these codes, frozen."""
        catalog = self._catalog
        return unpack(catalog.version, catalog.weights, self.settings).eval().requires_grad_(False)

    def embed(self, codes: torch.Tensor) -> torch.Tensor:
        """Codes (..., t, h, w, m) to float features (..., C, t, h, w), on the codes' device."""
        return self._apply("embed", codes)

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        """Codes (..., t, h, w, m) to uint8 pixels (..., T, H, W, 3), on the codes' device."""
        return self._apply("decode", codes)

    def _apply(self, method: str, codes: torch.Tensor) -> torch.Tensor:
        if tuple(codes.shape[-4:]) != self.code_shape:
            raise InputError(
                f"Codes of {self.version} end in the shape {self.code_shape}, not "
                f"{tuple(codes.shape)}."
            )
        # Weights that are first built or moved during a validation must serve training too.
        with torch.inference_mode(False):
            compressor = self.compressor.to(codes.device)
        result = getattr(compressor, method)(codes.reshape(-1, *self.code_shape))
        return result.reshape(*codes.shape[:-4], *result.shape[1:])

    def _current_ranks(self) -> Ranks:
        # Looked up at each use: a trainer may start its process group after the loader is made.
        return self._ranks or group_ranks() or lone_rank()

    @property
    def _global_batch(self) -> int:
        return self._sampler.sampling.batch_size * self.world_size

    @property
    def _block_steps(self) -> int | None:
        return self._reader.block_steps(self._global_batch * (self._sampler.sampling.window or 1))

    @property
    def _runs(self) -> Runs | None:
        length = self._block_steps
        return Runs(self._global_batch, length) if length and self._sampler.is_plain else None

    def _identity(self) -> dict[str, Any]:
        return identity(self._catalog, self._sampler.sampling, self._global_batch, self._runs)

    def _position(self, steps_taken: int | None = None) -> tuple[int, int]:
        passes = self._passes
        if passes.is_aimed:
            return passes.place(passes.latest + 1)
        epoch, first = passes.place(passes.latest)
        if steps_taken is not None:
            if not 0 <= steps_taken <= len(self) - first:
                raise InputError(
                    f"steps_taken is {steps_taken}, but this pass has {len(self) - first} steps."
                )
            return epoch, first + int(steps_taken)
        if self._reached[0] != passes.latest:
            raise InputError(
                "DataLoader workers read ahead, so the loader cannot know which batch is next. "
                "Call state_dict(steps_taken=N) with the number of batches taken in this pass, "
                "or use the loader without workers."
            )
        return epoch, self._reached[1]

    def _batches(self, number: int | None) -> Iterator[Batch]:
        ranks, size, worker = self._current_ranks(), self._global_batch, get_worker_info()
        number = number or self._passes.begin()
        epoch, first = self._passes.place(number)
        if not worker:
            self._reached = (number, first)
        order = self._sampler.order(epoch, self._runs)
        steps = range(first, len(self))
        own_steps = steps[worker.id :: worker.num_workers] if worker else steps

        def share(step: int) -> Share:
            units, is_real = ranks.share(order[step * size : (step + 1) * size])
            return self._sampler.rows_of(units, is_real)

        # A DataLoader reads ahead of its workers, and their pinned memory would not reach it.
        ahead = 0 if worker else self._prefetch
        name = (ranks.rank, number)
        read = self._reader.read(share, steps, own_steps, ahead, self._block_steps, name)
        with closing(read):
            batches = (self._collate(*step) for step in read)
            if self._pin_memory and not worker and torch.cuda.is_available():
                pin = partial(pinned, torch.cuda.current_device())
                batches = prefetched(pin, batches, min(ahead, 2), threads=1)
            for step, batch in zip(own_steps, batches, strict=True):
                if not worker:
                    self._reached = (number, step + 1)
                yield batch


def load(
    url: Location,
    batch_size: int = 256,
    shuffle: bool = True,
    seed: int = 0,
    *,
    rank: int | None = None,
    world_size: int | None = None,
    drop_last: bool = False,
    version: str | None = None,
    split: Names = (),
    task: NamesOrNumbers = (),
    label: NamesOrNumbers = (),
    video: Names = (),
    balanced: bool = False,
    replay: float = 0.0,
    replay_tasks: NamesOrNumbers = (),
    window: int | None = None,
    max_gap: float | None = None,
    columns: Names = (),
    prefetch: int = 4,
    pin_memory: bool = False,
    cache_bytes: int = 4 * 10**9,
    cache_dir: Location | None = None,
) -> Loader:
    """Batches of `batch_size` clips for each rank, from one split such as "shards/train".

    A batch is a dict of tensors: `codes` (B, t, h, w, m), uint8 or int32; `label`, `task` and
    `clip_id`, int64; and `valid`, false for the padding that evens out ranks.

    rank, world_size: by default those of `torch.distributed`.
    version: refuse shards of any other.
    split, task, label, video: one value or several, by name or number.
    balanced: draw every class equally often.
    replay: the share of each batch that comes from `replay_tasks`, by default those before `task`.
    window: batches (B, window, ...) of consecutive clips of one video, split at gaps of more
        than `max_gap` seconds.
    columns: more metadata for the batch.
    prefetch: how many reads, each of a batch or a few small ones, threads keep ahead.
    pin_memory: pin batches in the background, if there is a GPU.
    cache_bytes, cache_dir: the disk that remote shards may take, until the loader is dropped.
    """
    if prefetch < 0 or cache_bytes < 1:
        raise InputError(
            f"prefetch must be at least 0 and cache_bytes 1, not {prefetch} and {cache_bytes}."
        )
    ranks = given_ranks(rank, world_size)

    def build() -> Loader:
        catalog = Catalog(url, split, version)
        tasks, classes = catalog.manifest.tasks, catalog.manifest.classes
        settings = {
            "batch_size": batch_size,
            "shuffle": shuffle,
            "seed": seed,
            "drop_last": drop_last,
            "selection": select(task, label, video, tasks, classes),
            "balanced": balanced,
            "replay": replay,
            "replay_tasks": numbers("task", replay_tasks, tasks),
            "window": window,
            "max_gap": max_gap,
        }
        sampler = Sampler(catalog, validated(Sampling, settings, "load"))
        reader = Reader(catalog, sampler.rows, int(cache_bytes), cache_dir)
        collate = Collator(catalog, several(columns))
        return Loader(catalog, sampler, reader, collate, ranks, prefetch, pin_memory)

    for _ in range(3):
        with suppress(ConflictError):  # The folder was rewritten meanwhile: take the new one.
            return build()
    return build()
