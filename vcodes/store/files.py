"""A folder on any fsspec file system, with the guarantees that a commit log needs."""

import os
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from vcodes.errors import DamageError, InputError
from vcodes.recipe import Location

Bytes = bytes | bytearray | memoryview

DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")
_CAN_CREATE_IF_ABSENT = {"file", "memory", "s3"}
_memory_lock = threading.Lock()


def fresh_name() -> str:
    return uuid.uuid4().hex


class Files:
    """Paths are relative to the folder and cannot leave it. A finished write is durable."""

    def __init__(self, url: Location) -> None:
        try:
            # A cached listing would hide other writers' commits.
            self.fs, self.root = fsspec.url_to_fs(os.fspath(url), use_listings_cache=False)
        except ImportError as error:
            raise InputError(
                f"cannot open {url}: {error}. For s3://, run: pip install s3fs"
            ) from None
        except ValueError as error:
            raise InputError(f"cannot open {url}: {error}") from None
        self.is_local = isinstance(self.fs, LocalFileSystem)
        if self.is_local:
            self.root = os.path.realpath(self.root)
        self.url: str = self.root if self.is_local else os.fspath(url).rstrip("/")

    def local_path(self, path: str) -> Path | None:
        return Path(self._resolve(path)) if self.is_local else None

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        return self.fs.cat_file(self._resolve(path), start=start, end=stop)

    def read_many(self, paths: Iterable[str]) -> list[bytes]:
        """Whole files, fetched side by side where the file system can."""
        resolved = [self._resolve(path) for path in paths]
        if not (self.fs.async_impl and resolved):
            return [self.fs.cat_file(path) for path in resolved]
        whole = [None] * len(resolved)
        contents = self.fs.cat_ranges(resolved, whole, whole, on_error="return")
        for content in contents:
            if isinstance(content, Exception):
                raise content
        return contents

    def exists(self, path: str) -> bool:
        return self.fs.exists(self._resolve(path))

    def size(self, path: str) -> int | None:
        with suppress(FileNotFoundError):
            return self.fs.size(self._resolve(path))
        return None

    def tree_size(self, path: str) -> int:
        with suppress(FileNotFoundError):
            return self.fs.du(self._resolve(path))
        return 0

    def write(self, path: str, *parts: Bytes) -> None:
        """Write a file that nobody reads yet."""
        if self.is_local:
            target = Path(self._resolve(path))
            _write_synced(target, parts)
            _sync_folder(target.parent)
        else:
            self.require_writable()
            self.fs.pipe_file(self._resolve(path), b"".join(parts))

    def write_many(self, contents: Mapping[str, bytes]) -> None:
        if self.is_local:
            for path, data in contents.items():
                self.write(path, data)
        else:
            self.require_writable()
            self.fs.pipe({self._resolve(path): data for path, data in contents.items()})

    def replace(self, path: str, data: bytes) -> None:
        """Overwrite a file, so that a reader sees all of the old or all of the new."""
        if self.is_local:
            self._install(path, data, os.replace)
        else:
            self.write(path, data)

    def create(self, path: str, data: bytes) -> bool:
        """Write a file only if it is absent. `data` must be unique to this writer."""
        self.require_writable()
        try:
            if self.is_local:
                self._install(path, data, os.link)
            elif "memory" in self.fs.protocol:
                with _memory_lock:
                    self.fs.pipe_file(self._resolve(path), data, mode="create")
            else:
                self.fs.pipe_file(self._resolve(path), data, mode="create")
        except OSError:
            # Servers report a lost race in different ways, and a won one may lose its reply.
            if not self.exists(path):
                raise
            return self.read(path) == data
        return True

    def delete(self, path: str) -> None:
        """Remove a file or a whole tree. An absent one is fine."""
        target = self._resolve(path)
        with suppress(FileNotFoundError):
            if not self.is_local:
                self.require_writable()
                self.fs.rm(target, recursive=True)
            elif Path(target).is_dir():
                shutil.rmtree(target)
            else:
                Path(target).unlink()

    def require_writable(self) -> None:
        protocols = {self.fs.protocol} if isinstance(self.fs.protocol, str) else self.fs.protocol
        if _CAN_CREATE_IF_ABSENT.isdisjoint(protocols):
            raise InputError(
                f"{self.url} is read-only to vcodes: its file system is not known to create a "
                "file only if absent, so two writers could overwrite each other's commits. "
                "Write to a local folder or s3://, then copy."
            )

    def list(self, folder: str = "") -> list[str]:
        """The sorted names in a folder; none if it is absent."""
        target = self._resolve(folder)
        try:
            if self.is_local:
                return sorted(os.listdir(target))  # noqa: PTH208 (no Path object per name)
            entries = self.fs.ls(target, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        paths = {entry.rstrip("/") for entry in entries} - {target.rstrip("/")}
        return sorted(path.rpartition("/")[2] for path in paths)

    def _resolve(self, path: str) -> str:
        target = f"{self.root.rstrip('/')}/{path}".rstrip("/")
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
                _write_synced(draft, [data])
                with suppress(FileNotFoundError):  # gc swept the draft away: write another
                    put(draft, target)
                    return _sync_folder(target.parent)
            finally:
                draft.unlink(missing_ok=True)


def _write_synced(target: Path, parts: Iterable[Bytes]) -> None:
    _make_folder(target.parent)
    with target.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
