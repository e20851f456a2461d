"""The way a loader reads its tars, chosen once: in place, through a cache, or in blocks."""

import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from vcodes.recipe import Location
from vcodes.shards.catalog import Catalog
from vcodes.shards.sources import CachedTars, LocalTars
from vcodes.shards.stream import BlockStream, block_steps
from vcodes.store.files import Files

Read = Callable[[int, np.ndarray], np.ndarray]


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
            self._tars = LocalTars(catalog)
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

    @contextmanager
    def reading(
        self,
        rows_of: Callable[[int], np.ndarray],
        steps: range,
        block: int | None,
        rank: int,
        pass_number: int,
    ) -> Iterator[Read]:
        """For one pass, a function from a step and its rows to their checked codes."""
        if not (self._cache and block):
            tars = self._open()
            yield lambda _, rows: tars.read(rows)
            return
        shared = get_worker_info() is not None
        folder = self._cache / f"{'workers' if shared else 'main'}-{rank}-{pass_number}"
        # No worker knows that it is the last of a pass that was broken off, so the next clears up.
        for earlier in self._cache.glob(f"workers-{rank}-*"):
            if int(earlier.name.rpartition("-")[2]) < pass_number:
                shutil.rmtree(earlier, ignore_errors=True)
        stream = BlockStream(self._catalog, self._rows, rows_of, steps, block, folder)
        try:
            yield lambda step, _: stream.read(step)
        finally:
            stream.close()
            if not shared:
                shutil.rmtree(folder, ignore_errors=True)

    def _open(self) -> LocalTars | CachedTars:
        # Mapped files survive a fork. Threads and connections do not.
        if self._cache and (self._tars is None or self._process != os.getpid()):
            self._cache.mkdir(exist_ok=True)
            self._tars, self._process = CachedTars(self._catalog, self._cache), os.getpid()
        self._tars = self._tars or LocalTars(self._catalog)
        return self._tars


def _remove_cache(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
