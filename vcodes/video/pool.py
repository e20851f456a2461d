"""Decoding many sources at once, each in a subprocess that may crash or hang without harm."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Generator, Iterable
from itertools import islice
from math import ceil
from queue import SimpleQueue
from typing import TYPE_CHECKING, Self

import numpy as np

from vcodes.errors import InputError
from vcodes.video.clips import Clip, Source
from vcodes.video.cutting import decoding_threads
from vcodes.video.worker import Done, Job, Setup, Worker

if TYPE_CHECKING:
    from vcodes.recipe import ClipSettings

Event = tuple[int, Clip[np.ndarray] | Done]

OPEN_SOURCES_PER_WORKER = 3
WAITING_CLIPS_PER_WORKER = 4
# A large video may outlast the sources around it, and its threads are fixed once it is open.
LARGE_FRAME_CORES = 4
MAX_TIMEOUT = 1e6


class DecoderPool:
    """`workers` decoding subprocesses, started on entry and ended on exit.

    A source fails as "decoder hung" after `timeout` seconds with no progress. Time spent waiting
    for the consumer does not count.
    """

    def __init__(self, settings: ClipSettings, workers: int, timeout: float = 120) -> None:
        if workers < 1:
            raise InputError(f"workers is {workers}; give 1 or more")
        if not timeout > 0:
            raise InputError(f"timeout is {timeout}; give seconds, above 0")
        self.settings, self.workers = settings, workers
        self._setup = Setup(settings.shape, settings.fps, min(timeout, MAX_TIMEOUT))
        self._crew: list[Worker] = []
        self._retired_cpu_seconds = 0.0
        self._lock = threading.Lock()
        self._events: weakref.WeakSet[Generator[Event]] = weakref.WeakSet()

    def __enter__(self) -> Self:
        self._hire()
        return self

    def __exit__(self, *_: object) -> None:
        self._end_run()
        while self._crew:
            self._retire(self._crew.pop())

    @property
    def cpu_seconds(self) -> float:
        """The CPU time that decoding has taken so far, over all workers and runs."""
        return self._retired_cpu_seconds + sum(worker.cpu_seconds for worker in self._crew)

    def run(self, sources: Iterable[Source]) -> Generator[Event]:
        """`(position, event)`: each source's clips in the order `cut` gives, then its `Done`.

        Sources are pulled lazily, on the caller's thread, and start in order. Their events
        interleave. Starting a run ends the one before it.
        """
        self._end_run()
        events = self._run(sources)
        self._events.add(events)
        return events

    def _end_run(self) -> None:
        for events in self._events:
            events.close()

    def _hire(self) -> None:
        while len(self._crew) < self.workers:
            self._crew.append(Worker(self._setup))

    def _retire(self, worker: Worker) -> None:
        worker.close()
        self._retired_cpu_seconds += worker.cpu_seconds

    def _run(self, sources: Iterable[Source]) -> Generator[Event]:
        self._hire()
        run = _Run(self.workers)
        drivers = [
            threading.Thread(target=self._drive, args=(run, seat), daemon=True)
            for seat in range(self.workers)
        ]
        for driver in drivers:
            driver.start()
        try:
            yield from run.events(sources)
        finally:
            with self._lock:
                run.stop()
                for worker in run.busy:
                    worker.kill()
            for driver in drivers:
                driver.join()

    def _drive(self, run: _Run, seat: int) -> None:
        """Keep one worker fed, on a thread, so that it goes on while the consumer computes."""
        try:
            for position, source in iter(run.queued.get, None):
                with self._lock:
                    if run.stopped:
                        return
                    if not self._crew[seat].alive:
                        dead, self._crew[seat] = self._crew[seat], Worker(self._setup)
                        self._retire(dead)
                    worker = self._crew[seat]
                    run.busy.add(worker)
                for event in worker.decode(run.job(source)):
                    if isinstance(event, Done):
                        with self._lock:
                            run.busy.remove(worker)
                    run.report(position, event)
        except Exception as error:
            run.reported.put(error)


class _Run:
    """What the consumer and the driving threads share during one `DecoderPool.run`."""

    def __init__(self, workers: int) -> None:
        self.queued: SimpleQueue[tuple[int, Source] | None] = SimpleQueue()
        self.reported: SimpleQueue[Event | Exception] = SimpleQueue()
        self.busy: set[Worker] = set()
        self.stopped = False
        self._workers = workers
        self._open = 0
        self._room = threading.Semaphore(WAITING_CLIPS_PER_WORKER * workers)

    def events(self, sources: Iterable[Source]) -> Generator[Event]:
        numbered = enumerate(sources)
        while True:
            more = list(islice(numbered, OPEN_SOURCES_PER_WORKER * self._workers - self._open))
            self._open += len(more)
            for item in more:
                self.queued.put(item)
            if not self._open:
                return
            event = self.reported.get()
            if isinstance(event, Exception):
                raise event
            if isinstance(event[1], Done):
                self._open -= 1
            else:
                self._room.release()
            yield event

    def job(self, source: Source) -> Job:
        """With fewer sources than workers, the idle workers' cores go to threads."""
        cores = ceil(self._workers / max(1, self._open))
        large_frame_cores = max(cores, min(self._workers, LARGE_FRAME_CORES))
        return Job(source, decoding_threads(cores), decoding_threads(large_frame_cores))

    def report(self, position: int, event: Clip[np.ndarray] | Done) -> None:
        if isinstance(event, Clip) and not self.stopped:
            self._room.acquire()
        self.reported.put((position, event))

    def stop(self) -> None:
        self.stopped = True
        self._room.release(self._workers)
        for _ in range(self._workers):
            self.queued.put(None)
