"""Real processes, forked from a parent that has imported everything, and real `kill -9`s."""

import multiprocessing
import signal
from contextlib import contextmanager
from time import monotonic, sleep

import vcodes
from tests.safety.scenarios import JOBS, put_back
from tests.safety.watching import before_each_change
from tests.store.building import add, refresh
from vcodes.store.freeing import gc

forked = multiprocessing.get_context("forkserver")
forked.set_forkserver_preload([__name__, "torch._dynamo", "vcodes.jobs.train", "zarr"])


def _work(name, url, videos, writing):
    with before_each_change(url.parent, lambda *_: writing.closed or writing.close()):
        JOBS[name].run(url, videos)


def _started(name, trial):
    """A process that has just begun to write. Until then a kill would prove nothing."""
    put_back(trial.folder, trial.start)
    reading, writing = forked.Pipe(duplex=False)
    process = forked.Process(target=_work, args=(name, trial.url, trial.videos, writing))
    process.start()
    writing.close()
    with reading:
        reading.poll(None)
    return process


def kill_at_random(name, trial, kills, random):
    """Kill the job that many times, judging each. A run that ends first does not count."""
    process, began = _started(name, trial), monotonic()
    process.join()
    span = monotonic() - began
    assert process.exitcode == 0
    trial.finished()
    while kills:
        process = _started(name, trial)
        sleep(random.uniform(0, span))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        if process.exitcode:
            trial.judge()
            kills -= 1
        else:
            span *= 0.9


def _at_once(barrier, work, *arguments):
    barrier.wait()
    work(*arguments)


@contextmanager
def together(calls):
    """A process for each `(function, *arguments)`. They start at one moment and must succeed."""
    barrier = forked.Barrier(len(calls) + 1)
    processes = [forked.Process(target=_at_once, args=(barrier, *call)) for call in calls]
    for process in processes:
        process.start()
    barrier.wait(120)
    try:
        yield
    finally:
        for process in processes:
            process.join()
    assert [process.exitcode for process in processes] == [0] * len(calls)


def append_videos(url, videos):
    store = vcodes.open(url)
    for video in videos:
        add(store, video, label=video)


def refresh_part(url, part):
    refresh(url, part=part)


def keep_collecting(url, stop):
    while not stop.wait(0.1):
        gc(vcodes.open(url))
