"""A decoding subprocess: both what runs in it and the parent's handle on it.

Pixels cross in shared memory, divided into slots of one clip. The parent grants slots and the
worker fills only those, so a parent that falls behind stops the worker.
"""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NamedTuple

import numpy as np

from vcodes.errors import VcodesError, VideoError
from vcodes.video.clips import Clip, Source
from vcodes.video.cutting import loose_clips
from vcodes.video.files import fingerprint
from vcodes.video.movie import Effort

GRANTED_SLOTS = 2
SHARED_BYTES = 256 << 20  # Address space: only the slots in use take memory.
START_SECONDS = 300
WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc returns frame buffers after each file, and faults them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
# Run with -c, so that the user's own script is not imported again, as multiprocessing would.
LAUNCH = "import sys; sys.path[:] = sys.argv[3:]; from vcodes.video.worker import serve; serve()"


@dataclass(frozen=True, slots=True)
class Done:
    """Ends a source. With an error, its clips so far are void. A missing one has fingerprint 0."""

    error: VideoError | None
    fingerprint: int


class Setup(NamedTuple):
    shape: tuple[int, int, int, int]
    fps: float
    timeout: float


class Job(NamedTuple):
    source: Source
    threads: int
    large_frame_threads: int


class Worker:
    """The parent's handle. Starting one does not wait for it."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._ready = False
        self.cpu_seconds = 0.0
        slots = max(GRANTED_SLOTS + 1, SHARED_BYTES // prod(setup.shape))
        self._free = list(reversed(range(slots)))
        self._connection, theirs = Pipe()
        with theirs, _nameless_file() as shared:
            shared.truncate(slots * prod(setup.shape))
            self._memory = mmap.mmap(shared.fileno(), 0)
            handles = theirs.fileno(), shared.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-c", LAUNCH, *map(str, [*handles, *sys.path])],
                stdin=subprocess.DEVNULL,
                pass_fds=handles,
                start_new_session=True,  # Ctrl-C is for the parent alone.
                env=os.environ | WORKER_ENVIRONMENT,
            )
        self._connection.send((setup, os.getpid()))
        for _ in range(GRANTED_SLOTS):
            self._connection.send(self._free.pop())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self._connection.close()

    def decode(self, job: Job) -> Iterator[Clip[np.ndarray] | Done]:
        self._await_start()
        content = 0
        try:
            self._connection.send(job)
            while True:
                match self._receive(self._setup.timeout):
                    case int(content):
                        pass
                    case Clip() as clip:
                        yield clip.with_pixels(self._borrow(clip.pixels))
                        self._connection.send(self._free.pop())
                    case Done() as done:
                        yield done
                        return
        except TimeoutError:
            self.kill()
            reason, detail = "decoder hung", f"no progress in {self._setup.timeout:g} s"
        except (EOFError, OSError):
            self.kill()
            reason, detail = "decoder crashed", self._cause_of_death()
        yield Done(VideoError(reason, f"{job.source.url}: {detail}"), content)

    def _await_start(self) -> None:
        if self._ready:
            return
        try:
            self._receive(START_SECONDS)
        except (EOFError, OSError):
            self.kill()
            cause = self._cause_of_death()
            raise VcodesError(f"{sys.executable} could not start a decoder: {cause}") from None
        self._ready = True

    def _receive(self, timeout: float) -> Any:
        if not self._connection.poll(timeout):
            raise TimeoutError
        message, self.cpu_seconds = self._connection.recv()
        return message

    def _borrow(self, slot: int) -> np.ndarray:
        """A slot's pixels. The slot is free again when the last view of them is dropped."""
        pixels = _slot(self._memory, slot, self._setup.shape)
        weakref.finalize(pixels, self._free.append, slot)
        # A consumer that keeps many clips gets copies, so that the worker never runs out.
        return pixels if self._free else pixels.copy()

    def _cause_of_death(self) -> str:
        code = self._process.returncode
        return f"ended by signal: {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


def _nameless_file() -> IO[bytes]:
    """Nothing to clean up after kill -9, and outside /dev/shm, which Docker keeps small."""
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("vcodes-clips"), "r+b")
    return tempfile.TemporaryFile()


def _slot(memory: mmap.mmap, slot: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.ndarray(shape, np.uint8, memory, slot * prod(shape))


def serve() -> None:
    """The subprocess's main function."""
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        setup, parent = connection.recv()
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
        _Server(connection, mmap.mmap(int(sys.argv[2]), 0), setup).run()


def _exit_with(parent: int) -> None:
    # A worker stuck in a decoder would never notice its connection close.
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)


class _Server:
    def __init__(self, connection: Connection, memory: mmap.mmap, setup: Setup) -> None:
        self._connection, self._memory, self._setup = connection, memory, setup
        self._granted: deque[int] = deque()
        self._cpu_at_start = time.process_time()

    def run(self) -> None:
        self._send(None)
        while True:
            message = self._connection.recv()
            if isinstance(message, Job):
                self._send(self._decode(message))
            else:
                self._granted.append(message)

    def _decode(self, job: Job) -> Done:
        frames, size, _, _ = shape = self._setup.shape
        effort = Effort(job.threads, job.large_frame_threads, self._show_progress)
        content = 0
        try:
            content = fingerprint(job.source.url)
            self._send(content)
            for clip in loose_clips(job.source, size, frames, self._setup.fps, effort):
                slot = self._granted.popleft() if self._granted else self._connection.recv()
                np.stack(clip.pixels, out=_slot(self._memory, slot, shape))
                self._send(clip.with_pixels(slot))
        except VideoError as error:
            return Done(error, content)
        except Exception as error:  # Remote file systems raise classes of their own.
            return Done(VideoError("unreadable", f"{job.source.url}: {error!r}"), content)
        return Done(None, content)

    def _show_progress(self) -> None:
        if time.monotonic() - self._last_sent > self._setup.timeout / 10:
            self._send(None)

    def _send(self, message: object) -> None:
        self._connection.send((message, time.process_time() - self._cpu_at_start))
        self._last_sent = time.monotonic()
