"""Reading codes from local tars, mapped side by side into one range of memory.

One range makes a batch a single NumPy gather that frees the GIL, however many tars it touches,
and needs no open file per tar. Python's `mmap` cannot place a mapping, so that one call is C's.
"""

import ctypes
import errno
import mmap
import os
import resource
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from vcodes.memory import reuse_large_blocks
from vcodes.shards.catalog import Catalog

MAP_FIXED = 0x10
ALIGNMENT = 2 * 2**20  # Lets the kernel map a file's huge pages whole.
IOV_MAX = 1024

# Gives the unchecked codes of some rows: uint8, (rows, bytes of one code). It may be slow.
Copy = Callable[[], np.ndarray]

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class MappedTars:
    """`dense` says that most clips of the tars will be read."""

    def __init__(self, catalog: Catalog, dense: bool = False) -> None:
        self._catalog = catalog
        spans = -(-catalog.sizes // ALIGNMENT) * ALIGNMENT
        # Address space only. It reads as zeros until a tar is mapped over it.
        space = mmap.mmap(-1, int(spans.sum()) + ALIGNMENT, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self._bytes = np.frombuffer(space, np.uint8)
        self._address = self._bytes.ctypes.data
        self._starts = np.cumsum(spans) - spans + -self._address % ALIGNMENT
        view = memoryview(space)
        self._last_bytes = [view[end - 1 : end] for end in (self._starts + catalog.sizes).tolist()]
        self._paths: dict[int, Path] = {}
        self._sink = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._sink.close)
        # A page fault also reads the pages around it, which is the quickest way to warm tars that
        # all fit in memory. It may read their size once: if that is not enough, they do not fit.
        fits = dense and spans.sum() < os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 4
        self._allowance = int(spans.sum()) // 512 if fits else -1
        self._process, self._disk_blocks = 0, 0
        reuse_large_blocks()

    def add(self, number: int, path: Path) -> None:
        """Map a tar. It stays readable even if its folder is rewritten."""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A named pipe must not hang us.
        try:
            size = os.fstat(descriptor).st_size
            if size != self._catalog.tars[number].size:
                raise self._catalog.cut(number, size)
            address, flags = self._address + int(self._starts[number]), mmap.MAP_SHARED | MAP_FIXED
            if _libc.mmap(address, size, mmap.PROT_READ, flags, descriptor, 0) != address:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
        finally:
            os.close(descriptor)
        self._paths[number] = path

    def prepare(self, rows: np.ndarray) -> Copy:
        tars, offsets = self._catalog.places(rows)
        self._require_whole(list(set(tars.tolist())))
        return partial(self._copy, self._starts[tars] + offsets)

    def _copy(self, starts: np.ndarray) -> np.ndarray:
        if self._is_cold():
            self._request(starts, self._catalog.version.code_bytes)
        return self._catalog.gather(self._bytes, starts)

    def _require_whole(self, tars: list[int]) -> None:
        """Touching a page that was cut from a mapped file kills the process. A system call that
        touches it only fails, so one writes the last byte of each tar to a scratch file."""
        if all(self._probe(tars[at : at + IOV_MAX]) for at in range(0, len(tars), IOV_MAX)):
            return
        for number in tars:
            if not self._probe([number]):
                if not self._paths[number].exists():
                    raise self._catalog.missing(number)
                raise self._catalog.cut(number, self._paths[number].stat().st_size)

    def _probe(self, tars: list[int]) -> bool:
        try:
            last_bytes = [self._last_bytes[number] for number in tars]
            return os.pwritev(self._sink.fileno(), last_bytes, 0) == len(tars)
        except OSError as error:
            if error.errno != errno.EFAULT:
                raise
            return False

    def _is_cold(self) -> bool:
        """Whether this process has read from a disk since the last batch, beyond its allowance."""
        if self._process != os.getpid():  # A forked process counts from zero.
            self._process, self._disk_blocks = os.getpid(), _blocks_read() + self._allowance
        before, now = self._disk_blocks, _blocks_read()
        self._disk_blocks = max(before, now)
        return now > before

    def _request(self, starts: np.ndarray, size: int) -> None:
        """Ask for all pages at once. Faults would fetch them in turn, and many others with them."""
        for start in np.sort(starts).tolist():
            lead = start % mmap.PAGESIZE
            _libc.madvise(self._address + start - lead, lead + size, mmap.MADV_WILLNEED)


def _blocks_read() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt  # Not every file system counts its blocks.
