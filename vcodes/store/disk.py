"""Reading, writing and syncing single files on a local disk."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

Bytes = bytes | bytearray | memoryview


def read_plain(target: str, ranges: Iterable[tuple[int, int | None]]) -> list[bytes]:
    """A pipe, device or folder counts as no file: reading it could hang, or reach outside."""
    try:
        is_plain = stat.S_ISREG(Path(target).stat().st_mode)
    except OSError as error:
        if error.errno not in (errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            raise
        is_plain = False
    if not is_plain:
        raise FileNotFoundError(errno.ENOENT, "Not a plain file", target)
    with Path(target).open("rb") as file:
        size, parts = os.fstat(file.fileno()).st_size, []
        for start, stop in ranges:
            file.seek(start := min(start, size))
            parts.append(file.read(max(min(size if stop is None else stop, size) - start, 0)))
        return parts


def write_plain(target: Path, parts: Iterable[Bytes]) -> list[Path]:
    """Returns the folders whose lists of names have changed, innermost first."""
    changed = [target.parent]
    while not changed[-1].is_dir():
        changed.append(changed[-1].parent)
    with _naming(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.writelines(parts)
    return changed


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with _naming(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = error.filename or os.fspath(path)
        raise
