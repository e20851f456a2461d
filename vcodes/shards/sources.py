"""Where a loader's codes come from: local tars, or remote ones that fit its cache."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from vcodes.errors import DamageError
from vcodes.shards.catalog import Catalog
from vcodes.shards.locks import locked
from vcodes.shards.manifest import read_listed
from vcodes.shards.mapped import Copy, MappedTars
from vcodes.shards.retry import retried
from vcodes.store.files import Files

DOWNLOADS = 8


class LocalTars:
    def __init__(self, catalog: Catalog, rows: np.ndarray) -> None:
        self._tars = MappedTars(catalog, dense=2 * len(rows) > len(catalog.records))
        self._damage: DamageError | None = None
        files = Files(catalog.url)
        try:
            for number in range(len(catalog.tars)):
                self._map(catalog, files, number)
        except DamageError as error:
            self._damage = error  # Raised by the first batch, like any other damage.

    def _map(self, catalog: Catalog, files: Files, number: int) -> None:
        for place in catalog.tars[number].places:
            with suppress(FileNotFoundError):
                return self._tars.add(number, Path(str(files.local_path(place))))
        raise catalog.missing(number)

    def prepare(self, rows: np.ndarray) -> Copy:
        if self._damage:
            raise self._damage
        return self._tars.prepare(rows)


class CachedTars:
    """Each tar is fetched once into `folder`, by whichever worker process needs it first."""

    def __init__(self, catalog: Catalog, folder: Path) -> None:
        self._catalog, self._folder = catalog, folder
        self._files = Files(catalog.url)
        self._tars = MappedTars(catalog)
        self._pool = ThreadPoolExecutor(DOWNLOADS)
        self._fetches: dict[int, Future[None]] = {}

    def prepare(self, rows: np.ndarray) -> Copy:
        needed = np.unique(self._catalog.places(rows)[0]).tolist()
        for number in needed:
            fetch = self._fetches.get(number)
            if fetch is None or (fetch.done() and fetch.exception()):
                self._fetches[number] = self._pool.submit(self._fetch, number)

        def copy() -> np.ndarray:
            for number in needed:
                self._fetches[number].result()
            return self._tars.prepare(rows)()

        return copy

    def _fetch(self, number: int) -> None:
        path = self._folder / f"{number}.tar"
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                draft = path.with_suffix(".draft")
                draft.write_bytes(self._download(number))
                draft.replace(path)
        self._tars.add(number, path)

    def _download(self, number: int) -> bytes:
        catalog, tar = self._catalog, self._catalog.tars[number]

        def attempt() -> bytes:
            data = read_listed(self._files, tar)
            if len(data) != tar.size:
                raise catalog.cut(number, len(data))
            if not tar.matches(data):
                rows = np.arange(*catalog.first_rows[number : number + 2])
                catalog.check(rows, catalog.gather(data, catalog.places(rows)[1]))
            return data

        try:
            return retried(self._files, attempt)
        except FileNotFoundError:
            raise catalog.missing(number) from None
