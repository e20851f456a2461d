"""Holding a file or a folder against other threads and processes."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path


@contextmanager
def held(descriptor: int) -> Iterator[None]:
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if a child was forked.


@contextmanager
def locked(path: Path) -> Iterator[FileIO]:
    """The file, open for appending."""
    with path.open("ab", buffering=0) as file, held(file.fileno()):
        yield file
