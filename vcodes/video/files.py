"""Finding a source's bytes through fsspec, and fingerprinting them."""

import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import PurePosixPath
from typing import IO, NamedTuple

import av
from fsspec import AbstractFileSystem, filesystem

from vcodes.errors import VideoError
from vcodes.file_names import IMAGE_SUFFIXES, natural_order, suffix
from vcodes.urls import file_system

CHUNK_NAME = re.compile(r"\d+(\.\d+)?\.(mp4|m4v|mov|mkv|webm|avi|ts)", re.IGNORECASE)
SAMPLE_BYTES = 16 << 10
SAMPLES_PER_FILE = 8
SAMPLES_PER_FOLDER = 8


class Entry(NamedTuple):
    """A file or a folder that exists."""

    fs: AbstractFileSystem
    path: str
    size: int
    is_folder: bool = False

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def open(self) -> IO[bytes]:
        # Remote files read ahead by a block, which is 50 MB on S3 unless told otherwise.
        return self.fs.open(self.path, "rb", block_size=4 << 20)


@contextmanager
def named_failures(url: str) -> Iterator[None]:
    """Turn what file systems and FFmpeg raise into a VideoError that names `url`."""
    try:
        yield
    except VideoError as error:
        raise VideoError(error.reason, f"{url}: {error.detail}") from None
    except av.FFmpegError as error:
        raise VideoError("unreadable", f"{url}: {error.strerror}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise VideoError("missing", f"{url}: no such file or folder") from None
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        raise VideoError("unreadable", f"{url}: {error}") from error


def locate(url: str) -> Entry:
    # fsspec would read the "::" of a local name as a chain of file systems.
    fs, path = file_system(url) if "://" in url else (filesystem("file"), url)
    info = fs.info(path)
    if info["type"] == "directory":
        return Entry(fs, path, 0, is_folder=True)
    if info["type"] != "file" or info["size"] is None:
        raise VideoError("unreadable", "it is a stream or a device; save it to a file first")
    return Entry(fs, path, info["size"])


def is_image(path: str) -> bool:
    return not path.rpartition("/")[2].startswith(".") and suffix(path) in IMAGE_SUFFIXES


def folder_members(folder: Entry) -> list[Entry]:
    """A folder's chunks if it has any, else its frames, in order."""
    listing = folder.fs.ls(folder.path, detail=True)
    files = [
        Entry(folder.fs, info["name"], info["size"] or 0)
        for info in listing
        if info["type"] != "directory"
    ]
    chunks = [file for file in files if CHUNK_NAME.fullmatch(file.name)]
    if chunks:
        return sorted(chunks, key=chunk_start)
    frames = [file for file in files if is_image(file.path)]
    return sorted(frames, key=lambda file: natural_order(file.name))


def chunk_start(chunk: Entry) -> float:
    return float(PurePosixPath(chunk.path).stem)


def fingerprint(url: str) -> int:
    """An int64 of a source's sizes and sampled bytes. Its place and its dates play no part."""
    digest = blake2b(digest_size=8)
    with named_failures(url):
        entry = locate(url)
        if entry.is_folder:
            members = folder_members(entry)
            digest.update(ascii([(file.name, file.size) for file in members]).encode())
            for index in _spread(len(members), SAMPLES_PER_FOLDER):
                digest.update(_sample(members[index]))
        else:
            digest.update(b"%d:" % entry.size + _sample(entry))
    return int.from_bytes(digest.digest(), "little", signed=True)


def _spread(length: int, count: int) -> list[int]:
    """Up to `count` evenly spaced indices, the first and the last among them."""
    return sorted({(length - 1) * step // (count - 1) for step in range(count)}) if length else []


def _sample(file: Entry) -> bytes:
    if file.size <= SAMPLES_PER_FILE * SAMPLE_BYTES:
        return file.fs.cat_file(file.path)
    starts = _spread(file.size - SAMPLE_BYTES + 1, SAMPLES_PER_FILE)
    return b"".join(file.fs.cat_file(file.path, start=at, end=at + SAMPLE_BYTES) for at in starts)
