"""A folder on any fsspec file system, with the guarantees that a commit log needs."""

import errno
import os
import re
import shutil
import stat
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from glob import has_magic
from pathlib import Path
from time import sleep

from fsspec.implementations.local import LocalFileSystem

from vcodes.errors import DamageError, InputError, VcodesError
from vcodes.recipe import Location
from vcodes.store.disk import Bytes, read_plain, sync, write_plain
from vcodes.urls import file_system

REQUESTS = 16  # to a server at once
DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")
_CAN_CREATE_IF_ABSENT = {"file", "memory", "s3"}
_NO_LINKS = {errno.EPERM, errno.ENOTSUP, errno.ENOSYS}
_PAUSES = (0.1, 0.5, 2.0)
_memory_lock = threading.Lock()


def fresh_name() -> str:
    return uuid.uuid4().hex


class Files:
    """Paths are relative to the folder and cannot leave it. A finished write is durable."""

    def __init__(self, url: Location) -> None:
        # A cached listing would hide other writers' commits.
        self.fs, self.root = file_system(os.fspath(url), use_listings_cache=False)
        self.is_local = isinstance(self.fs, LocalFileSystem)
        if self.is_local:
            self.root = os.path.realpath(self.root)
        self.url: str = self.root if self.is_local else os.fspath(url).rstrip("/")
        self._protocols = (
            {self.fs.protocol} if isinstance(self.fs.protocol, str) else {*self.fs.protocol}
        )
        self._is_proven = "s3" not in self._protocols

    def local_path(self, path: str) -> Path | None:
        return Path(self._resolve(path)) if self.is_local else None

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        """A file's bytes, or as many of a range as it has."""
        target = self._resolve(path)
        if self.is_local:
            return read_plain(target, [(start or 0, stop)])[0]
        if "s3" in self._protocols:
            start = start or 0  # without a range, s3fs spends a second request on the size
        try:
            with self._remotely():
                return self.fs.cat_file(target, start=start, end=stop)
        except OSError as error:
            # S3 refuses a range that begins past the end, with the errno of any bad request.
            if error.errno == errno.EINVAL and self.fs.size(target) <= (start or 0):
                return b""
            raise

    def read_many(self, paths: Sequence[str]) -> list[bytes]:
        """Fetched side by side from a server."""
        if self.is_local:
            return list(map(self.read, paths))
        with ThreadPoolExecutor(REQUESTS) as threads:
            return list(threads.map(self.read, paths))

    def read_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        if self.is_local:
            return read_plain(self._resolve(path), ranges)
        with ThreadPoolExecutor(REQUESTS) as threads:
            return list(threads.map(lambda span: self.read(path, *span), ranges))

    def exists(self, path: str) -> bool:
        with self._remotely():
            return self.fs.exists(self._resolve(path))

    def size(self, path: str) -> int | None:
        with suppress(FileNotFoundError), self._remotely():
            return self.fs.size(self._resolve(path))
        return None

    def tree_size(self, path: str) -> int:
        with suppress(FileNotFoundError), self._remotely():
            return self.fs.du(self._resolve(path))
        return 0

    def write(self, path: str, *parts: Bytes) -> None:
        """Write a file that nobody reads yet."""
        if self.is_local:
            self._write_all({path: parts})
        else:
            self.write_many({path: b"".join(parts)})

    def write_many(self, contents: Mapping[str, bytes]) -> None:
        if self.is_local:
            self._write_all({path: [data] for path, data in contents.items()})
        else:
            self.require_writable()
            with self._remotely():
                self.fs.pipe({self._resolve(path): data for path, data in contents.items()})

    def replace(self, path: str, data: bytes) -> None:
        """Overwrite a file, so that a reader sees all of the old or all of the new."""
        if self.is_local:
            self._install(path, data, os.replace)
        else:
            self.write(path, data)

    def create(self, path: str, data: bytes) -> bool:
        """Write a file only if it is absent. `data` must be unique to this writer."""
        pauses = list(_PAUSES)
        while True:
            try:
                self._put_if_absent(path, data)
                return True
            except OSError as error:
                # Servers report a lost race in different ways, and a won one may lose its reply.
                with suppress(FileNotFoundError):
                    return self.read(path) == data
                # S3 may turn down both of two puts that overlap.
                if (
                    self.is_local
                    or not pauses
                    or isinstance(error, PermissionError | FileNotFoundError)
                ):
                    raise
                sleep(pauses.pop(0))

    def prove_exclusive(self, path: str, data: bytes) -> None:
        """Refuse a server that ignores the condition of a put. `path` is meant to hold `data`."""
        for _ in range(0 if self._is_proven else 2):
            try:
                self._put_if_absent(path, data)
            except OSError as error:
                if isinstance(error, PermissionError) or not self.exists(path):
                    raise
                self._is_proven = True
                return
        if not self._is_proven:
            raise self._not_exclusive("its server overwrote a file despite If-None-Match")

    def delete(self, path: str) -> None:
        """Remove a file or a whole tree. An absent one is fine."""
        target = self._resolve(path)
        with suppress(FileNotFoundError):
            if not self.is_local:
                self.require_writable()
                with self._remotely():
                    self.fs.rm(target, recursive=True)
            elif stat.S_ISDIR(os.lstat(target).st_mode):
                shutil.rmtree(target)
            else:
                Path(target).unlink()

    def require_writable(self) -> None:
        if _CAN_CREATE_IF_ABSENT.isdisjoint(self._protocols):
            raise self._not_exclusive("its file system is not known to do so")
        if not self.is_local and has_magic(self.root):
            raise InputError(
                f"{self.url} holds *, ? or [, which fsspec takes for a pattern when it deletes. "
                "Choose a name without them."
            )

    def list(self, folder: str = "") -> list[str]:
        """The sorted names in a folder; none if it is absent."""
        target = self._resolve(folder)
        try:
            if self.is_local:
                return sorted(os.listdir(target))  # noqa: PTH208 (no Path object per name)
            with self._remotely():
                entries = self.fs.ls(target, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        paths = {entry.rstrip("/") for entry in entries} - {target.rstrip("/")}
        return sorted(path.rpartition("/")[2] for path in paths)

    def _not_exclusive(self, reason: str) -> InputError:
        return InputError(
            f"{self.url} is read-only to vcodes. Writing needs to create a file only if it is "
            f"absent, and {reason}, so two writers could overwrite each other's commits. Write "
            "to another disk or to s3://, then copy."
        )

    @contextmanager
    def _remotely(self) -> Iterator[None]:
        """Each fsspec back end has error classes of its own, and few name the place."""
        try:
            yield
        except VcodesError:
            raise
        except OSError as error:
            error.add_note(self.url)
            raise
        except Exception as error:
            if "s3" not in self._protocols:
                raise
            raise OSError(f"cannot reach {self.url}: {error}") from error

    def _put_if_absent(self, path: str, data: bytes) -> None:
        self.require_writable()
        if self.is_local:
            return self._install(path, data, self._link)
        # fsspec's memory file system checks, then writes.
        with _memory_lock if "memory" in self._protocols else self._remotely():
            return self.fs.pipe_file(self._resolve(path), data, mode="create")

    def _link(self, draft: Path, target: Path) -> None:
        try:
            os.link(draft, target)
        except OSError as error:
            if error.errno in _NO_LINKS:
                raise self._not_exclusive("its disk has no hard links") from None
            raise

    def _write_all(self, contents: Mapping[str, Iterable[Bytes]]) -> None:
        """Syncing after the last write lets one journal commit serve all of the files."""
        targets = {Path(self._resolve(path)): parts for path, parts in contents.items()}
        folders: set[Path] = set()
        for target, parts in targets.items():
            folders.update(write_plain(target, parts))
        for path in [*targets, *sorted(folders, reverse=True)]:
            sync(path)

    def _resolve(self, path: str) -> str:
        target = f"{self.root.rstrip('/')}/{path}".rstrip("/") if self.root else path
        if ".." in path.split("/") or (self.is_local and not self._holds(target)):
            raise DamageError(
                f"{path} leads outside {self.url}, where vcodes does not follow it. "
                "If it is a link that you trust, replace it by a copy (cp -rL)."
            )
        return target

    def _holds(self, target: str) -> bool:
        return f"{os.path.realpath(target)}{os.sep}".startswith(f"{self.root}{os.sep}")

    def _install(self, path: str, data: bytes, put: Callable[[Path, Path], None]) -> None:
        target = Path(self._resolve(path))
        while True:
            draft = target.with_name(f".{fresh_name()}.draft")
            try:
                made = write_plain(draft, [data])[1:]
                with suppress(FileNotFoundError):  # gc swept the draft away: write another
                    for written in [draft, *made]:
                        sync(written)
                    put(draft, target)
                    return sync(target.parent)
            finally:
                with suppress(OSError):  # a read-only disk refuses even if there is no draft
                    draft.unlink()
