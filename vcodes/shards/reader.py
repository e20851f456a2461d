"""The way a loader reads its tars, chosen once: in place, through a cache, or in blocks."""

import os
import shutil
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from vcodes.prefetch import prefetched
from vcodes.recipe import Location
from vcodes.shards.catalog import Catalog
from vcodes.shards.checksums import group_checksums
from vcodes.shards.mapped import Copy
from vcodes.shards.sources import CachedTars, LocalTars
from vcodes.shards.stream import BlockStream, block_steps
from vcodes.store.files import Files

THREADS = 2
READ_BYTES = 4 * 2**20
MOST_TOGETHER = 8

Share = tuple[np.ndarray, np.ndarray]  # The rows of one rank's step, and which of them are valid.
Step = tuple[np.ndarray, np.ndarray, np.ndarray]  # A share, and the checked bytes of its codes.


class Reader:
    """`rows` are all that it may be asked for."""

    def __init__(
        self, catalog: Catalog, rows: np.ndarray, cache_bytes: int, cache_dir: Location | None
    ) -> None:
        self._catalog, self._rows, self._cache_bytes = catalog, rows, cache_bytes
        self._cache: Path | None = None
        self._tars: LocalTars | CachedTars | None = None
        self._process = os.getpid()
        self._streams = False
        if Files(catalog.url).is_local:
            self._tars = LocalTars(catalog, rows)
            return
        is_needed = np.diff(rows.searchsorted(catalog.first_rows)) > 0
        self._streams = catalog.sizes[is_needed].sum() > cache_bytes
        if cache_dir is not None:
            Path(cache_dir).mkdir(parents=True, exist_ok=True)
        self._cache = Path(mkdtemp(prefix="vcodes-cache-", dir=cache_dir)).resolve()
        weakref.finalize(self, _remove_cache, self._cache, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tars": None}

    def block_steps(self, clips_a_step: int) -> int | None:
        """The steps in a block, or None if any clip is as near as any other."""
        return (
            block_steps(self._catalog, self._cache_bytes, clips_a_step) if self._streams else None
        )

    def read(
        self,
        share: Callable[[int], Share],
        steps: range,
        own_steps: range,
        ahead: int,
        block: int | None,
        name: tuple[int, int],
    ) -> Generator[Step, None, None]:
        """This process's `own_steps` of the `steps` of one pass. `name` is its rank and number."""
        if block:
            with self._stream(share, steps, block, *name) as stream:
                jobs = (([share(step)], partial(stream.read, step)) for step in own_steps)
                yield from self._checked(jobs, ahead)
            return
        tars = self._open()
        # Small batches are read several at once, so that threads spend less time on the GIL.
        step_bytes = share(0)[0].size * self._catalog.version.code_bytes
        together = min(max(READ_BYTES // step_bytes, 1), MOST_TOGETHER) if ahead else 1
        groups = (
            [share(step) for step in own_steps[at : at + together]]
            for at in range(0, len(own_steps), together)
        )
        yield from self._checked(((group, tars.prepare(_rows(group))) for group in groups), ahead)

    def _checked(self, jobs: Iterable[tuple[list[Share], Copy]], ahead: int) -> Iterator[Step]:
        # Threads do only the two long calls. Each short one would cost them a wait for the GIL.
        def run(job: tuple[list[Share], Copy]) -> tuple[list[Share], np.ndarray, list[int]]:
            codes = job[1]()
            return job[0], codes, group_checksums(codes)

        with closing(prefetched(run, jobs, ahead, THREADS)) as done:
            for shares, codes, checksums in done:
                self._catalog.check(_rows(shares), codes, checksums)
                for rows, valid in shares:
                    yield rows, valid, codes[: rows.size]
                    codes = codes[rows.size :]

    @contextmanager
    def _stream(
        self, share: Callable[[int], Share], steps: range, block: int, rank: int, pass_number: int
    ) -> Iterator[BlockStream]:
        assert self._cache
        shared = get_worker_info() is not None
        folder = self._cache / f"{'workers' if shared else 'main'}-{rank}-{pass_number}"
        # No worker knows that it is the last of a pass that was broken off, so the next clears up.
        for earlier in self._cache.glob(f"workers-{rank}-*"):
            if int(earlier.name.rpartition("-")[2]) < pass_number:
                shutil.rmtree(earlier, ignore_errors=True)
        stream = BlockStream(
            self._catalog, self._rows, lambda step: _rows([share(step)]), steps, block, folder
        )
        try:
            yield stream
        finally:
            stream.close()
            if not shared:
                shutil.rmtree(folder, ignore_errors=True)

    def _open(self) -> LocalTars | CachedTars:
        # Mapped files survive a fork. Threads and connections do not.
        if self._cache and (self._tars is None or self._process != os.getpid()):
            self._cache.mkdir(exist_ok=True)
            self._tars, self._process = CachedTars(self._catalog, self._cache), os.getpid()
        self._tars = self._tars or LocalTars(self._catalog, self._rows)
        return self._tars


def _rows(shares: list[Share]) -> np.ndarray:
    return np.concatenate([rows.reshape(-1) for rows, _ in shares])


def _remove_cache(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
