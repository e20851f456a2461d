import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from itertools import count, islice

import numpy as np
import pytest

from tests.video.painted import SETTINGS, image_bytes, number_on, paint, steady, write
from vcodes.errors import InputError, VcodesError
from vcodes.video import DecoderPool, Done, Source, Span, cut, fingerprint, worker


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    path = write(folder / "good.mp4", steady(400), options={"g": "50"})
    for name in "crash.mp4", "hang.mp4":
        shutil.copy(path, folder / name)
    return path


@pytest.fixture(scope="module")
def pool():
    with DecoderPool(SETTINGS, 2) as pool:
        yield pool


@pytest.fixture
def traps(tmp_path, monkeypatch):
    """Installs `traps.py` as an fsspec plug-in, and gives the folder that holds the entry."""
    package = tmp_path / "traps-0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: traps\nVersion: 0\n")
    (package / "entry_points.txt").write_text("[fsspec.specs]\ntrap = tests.video.traps.Traps\n")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def trap(video, name):
    return Source(f"trap://{video.replace('good.mp4', name)}")


def by_source(events):
    sources = defaultdict(list)
    for position, event in events:
        sources[position].append(event)
    return [sources[position] for position in range(len(sources))]


def reasons(events):
    return [done.error and done.error.reason for *_, done in by_source(events)]


def contents(clips):
    return [(c.span, c.place, c.start, c.frames, c.pixels.tobytes()) for c in clips]


@pytest.mark.parametrize("workers", [1, 3])
def test_the_pool_gives_what_cut_gives(video, workers):
    sources = [Source(video, (Span(n, n + 2), Span(1, 1.5), Span(99))) for n in range(12)]
    with DecoderPool(SETTINGS, workers) as pool:
        for batch in sources, sources[:1]:  # A source on its own is decoded by threads.
            for source, (*clips, done) in zip(batch, by_source(pool.run(batch)), strict=True):
                assert contents(clips) == contents(cut(source, SETTINGS))
                assert done == Done(None, fingerprint(video))
    assert pool.cpu_seconds > 0


def test_a_bad_file_costs_only_itself(video, traps):
    good = Source(video, (Span(0, 1),))
    sources = [trap(video, "crash.mp4"), good, trap(video, "hang.mp4"), Source("gone.mp4"), good]
    with DecoderPool(SETTINGS, 1, timeout=1) as pool:
        expected = ["decoder crashed", None, "decoder hung", "missing", None]
        assert reasons(pool.run(sources)) == expected


def test_slow_progress_and_a_slow_consumer_are_no_hang(video, traps):
    for number in range(60):
        (traps / f"{number}.jpg").write_bytes(image_bytes(paint(number)))
    settings = SETTINGS.model_copy(update={"frames": 60})
    with DecoderPool(settings, 1, timeout=1) as pool:
        assert reasons(pool.run([Source(f"trap://{traps}")])) == [None]
        events = pool.run([Source(video, (Span(),) * 3)])
        next(events)
        time.sleep(1.2)
        assert reasons(events) == [None]


def test_clips_stay_valid_however_many_are_held(video, monkeypatch):
    monkeypatch.setattr(worker, "SHARED_BYTES", 6 * np.prod(SETTINGS.shape))
    with DecoderPool(SETTINGS, 1) as pool:
        events = pool.run([Source(video)])
        views = [event.pixels[1:][0] for _, event in events if not isinstance(event, Done)]
    assert [number_on(view) for view in views] == list(range(1, 400, 8))
    assert all(view.flags.writeable for view in views)


def test_dropped_clips_give_their_memory_back(pool, video):
    events = pool.run([Source(video, (Span(),) * 4)])
    places = {event.pixels.ctypes.data for _, event in events if not isinstance(event, Done)}
    assert len(places) < 16


def test_sources_are_pulled_lazily_and_closing_early_leaves_the_pool_usable(pool, video):
    pulled = count()
    events = pool.run(Source(video) for _ in pulled)
    assert len(list(islice(events, 3))) == 3
    events.close()
    assert next(pulled) <= 6
    abandoned = pool.run([Source(video)] * 3)
    next(abandoned)
    assert [len(events) for events in by_source(pool.run([Source(video)] * 3))] == [51] * 3
    assert list(pool.run([])) == list(abandoned) == []


def test_an_error_in_the_sources_reaches_the_caller(pool, video):
    with pytest.raises(InputError, match="start is -1"):
        list(pool.run(Source(video, (Span(start),)) for start in (0, -1)))


def test_workers_that_cannot_start_fail_the_run_and_not_the_files(video, monkeypatch):
    monkeypatch.setattr(worker, "LAUNCH", "raise SystemExit(3)")
    with DecoderPool(SETTINGS, 1) as pool, pytest.raises(VcodesError, match="exit status 3"):
        list(pool.run([Source(video)]))


UNGUARDED_SCRIPT = """
import sys
from vcodes.recipe import ClipSettings
from vcodes.video import DecoderPool, Source
try:
    with DecoderPool(ClipSettings(size=16), 2) as pool:
        list(pool.run([Source(sys.argv[1])]))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_quietly_with_their_parent(video, traps, ending):
    (traps / "script.py").write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen(
        [sys.executable, traps / "script.py", trap(video, "hang.mp4").url],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert parent.stdout.readline().startswith("trapped")
        os.killpg(parent.pid, ending)
        # Workers share these pipes, so they close only when the hung worker is gone too.
        output, errors = parent.communicate(timeout=30)
    assert (output, errors) == ("interrupted\n" if ending == signal.SIGINT else "", "")
