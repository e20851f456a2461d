"""Reading remote tars that are larger than the cache, a block of steps at a time."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from threading import Event, Lock

import numpy as np

from vcodes.errors import VcodesError
from vcodes.shards.catalog import Catalog
from vcodes.shards.locks import locked
from vcodes.shards.manifest import read_listed
from vcodes.shards.retry import retried
from vcodes.store.files import Files

REQUESTS = 16
RUN_BYTES = 2**20
BRIDGE_BYTES = 256 * 2**10  # Cheaper to fetch and drop than to start another request.
BLOCKS_HELD = 3  # One that a slow worker still reads, the current one, and the next.


def block_steps(catalog: Catalog, cache_bytes: int, clips_a_step: int) -> int:
    """How many steps make a block, which is also how many clips make a run in one request."""
    fitting = cache_bytes // BLOCKS_HELD // (clips_a_step * catalog.version.code_bytes)
    return max(1, min(fitting, RUN_BYTES * len(catalog.records) // int(catalog.sizes.sum())))


class BlockStream:
    """One rank's pass over `steps`, which its worker processes share.

    A block is a file in `folder` with the codes of `length` steps, in the order of use. The
    first of the rank's workers to want it fetches it, and the last to read it deletes it.
    """

    def __init__(
        self,
        catalog: Catalog,
        pool_rows: np.ndarray,
        rows_of: Callable[[int], np.ndarray],
        steps: range,
        length: int,
        folder: Path,
    ) -> None:
        self._catalog, self._pool_rows, self._rows_of = catalog, pool_rows, rows_of
        self._steps, self._length = steps, length
        self._folder = folder
        self._files = Files(catalog.url)
        self._step_bytes = len(rows_of(0)) * catalog.version.code_bytes
        self._fetcher = ThreadPoolExecutor(1)
        self._fetches: dict[int, Future[None]] = {}
        self._starting = Lock()
        self._closed = Event()
        folder.mkdir(parents=True, exist_ok=True)

    def read(self, step: int) -> np.ndarray:
        block = step // self._length
        fetch = self._start(block)
        if (block + 1) * self._length < self._steps.stop:
            self._start(block + 1)
        fetch.result()
        rows, path = self._rows_of(step), self._path(block)
        size = self._catalog.version.code_bytes
        offset = step % self._length * self._step_bytes
        codes = np.fromfile(path, np.uint8, len(rows) * size, offset=offset).reshape(-1, size)
        with locked(path.with_suffix(".reads")) as tally:
            tally.write(b".")
            if tally.tell() == len(self._steps_of(block)):
                path.unlink()
        return codes

    def close(self) -> None:
        self._closed.set()
        self._fetcher.shutdown(cancel_futures=True)

    def _start(self, block: int) -> Future[None]:
        with self._starting:
            if block not in self._fetches:
                self._fetches[block] = self._fetcher.submit(self._fetch, block)
            return self._fetches[block]

    def _path(self, block: int) -> Path:
        return self._folder / f"{block}.codes"

    def _steps_of(self, block: int) -> range:
        first = block * self._length
        return range(max(first, self._steps.start), min(first + self._length, self._steps.stop))

    def _fetch(self, block: int) -> None:
        path, steps = self._path(block), self._steps_of(block)
        with locked(path.with_suffix(".reads")) as tally:
            if path.exists() or tally.seek(0, os.SEEK_END):
                return
            uses = np.concatenate([self._rows_of(step) for step in steps])
            rows, which = np.unique(uses, return_inverse=True)
            by_row = np.argsort(which)
            first_use = np.searchsorted(which[by_row], np.arange(len(rows) + 1))
            start = steps.start % self._length * self._step_bytes

            def fetch_run(run: tuple[int, int]) -> None:
                if self._closed.is_set():
                    return
                codes = self._download(rows[slice(*run)])
                for use in by_row[first_use[run[0]] : first_use[run[1]]].tolist():
                    code = codes[which[use] - run[0]]
                    _write_at(draft.fileno(), code, start + use * len(code))

            with (
                path.with_suffix(".draft").open("wb") as draft,
                ThreadPoolExecutor(REQUESTS) as pool,
            ):
                list(pool.map(fetch_run, self._runs(rows)))
            if not self._closed.is_set():
                Path(draft.name).replace(path)

    def _runs(self, rows: np.ndarray) -> Iterator[tuple[int, int]]:
        """Stretches of sorted `rows` that one request serves without taking another's clip."""
        tars, offsets = self._catalog.places(rows)
        apart = (
            (np.diff(tars) != 0)
            | (np.diff(self._pool_rows.searchsorted(rows)) != 1)
            | (np.diff(offsets) - self._catalog.version.code_bytes > BRIDGE_BYTES)
            | (np.diff(offsets) <= 0)
            | (np.diff(offsets // (8 * RUN_BYTES)) != 0)
        )
        return pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(rows)])

    def _download(self, rows: np.ndarray) -> np.ndarray:
        catalog = self._catalog
        tars, offsets = catalog.places(rows)
        number, tar = int(tars[0]), catalog.tars[tars[0]]
        start, stop = int(offsets[0]), int(offsets[-1]) + catalog.version.code_bytes

        def attempt() -> np.ndarray:
            data = read_listed(self._files, tar, start, stop)
            if len(data) == tar.size:  # A server is free to ignore a range.
                data = data[start:stop]
            if len(data) != stop - start:
                raise catalog.cut(number, self._size(number))
            codes = catalog.gather(data, offsets - start)
            catalog.check(rows, codes)
            return codes

        def attempt_or_explain() -> np.ndarray:
            try:
                return attempt()
            except (FileNotFoundError, VcodesError):
                raise
            except Exception:
                # Servers answer a range beyond the end with an error, each with its own.
                if (size := self._size(number)) < tar.size:
                    raise catalog.cut(number, size) from None
                raise

        try:
            return retried(self._files, attempt_or_explain)
        except FileNotFoundError:
            raise catalog.missing(number) from None

    def _size(self, number: int) -> int:
        tar = self._catalog.tars[number]
        try:
            return self._files.fs.size(f"{self._files.root}/{tar.path}") or 0
        except FileNotFoundError:  # HTTP reports any failed request for a size like this.
            return tar.size


def _write_at(descriptor: int, data: np.ndarray, offset: int) -> None:
    while len(data):
        written = os.pwrite(descriptor, data.data, offset)
        data, offset = data[written:], offset + written
