import errno
import signal
import subprocess
from functools import partial
from pathlib import Path
from random import Random
from time import sleep

import pytest

import vcodes
from tests.safety.processes import kill_at_random
from tests.safety.scenarios import JOBS, Trial, draw_videos, encode, filled, put_back, snapshot
from tests.safety.watching import before_each_change, failing_at
from tests.store import building
from tests.store.building import command, contents, sound_contents


@pytest.fixture
def trial(name, tmp_path, videos, quick):
    return Trial(name, tmp_path.resolve() / "work", videos)


@pytest.mark.parametrize("name", JOBS)
def test_a_stop_at_every_write_and_delete(name, trial, monkeypatch):
    """A copy of the folder before a change is what `kill -9` at that moment leaves."""
    stops, opened = [], [None]

    def keep(event, path):
        stops.append(whole := snapshot(trial.folder))
        if last := whole[1].get(opened[0]):
            stops.append((whole[0], whole[1] | {opened[0]: last[: len(last) // 2]}))
        # A file may also be half written. Of a segment's many, the codes stand for all.
        torn = event == "open" and ("/segments/" not in path or "/codes/c" in path)
        opened[0] = str(Path(path).relative_to(trial.folder)) if torn else None

    with before_each_change(trial.folder, keep):
        trial.run()
    trial.finished()
    assert len(stops) >= 6
    # Fitting is most of a first run's time, and other tests show that it repeats exactly.
    fitted = vcodes.open(trial.url).compressor("v1").state_dict() if name == "encode" else None
    if fitted:
        kind = type(building.compressor())
        monkeypatch.setattr(kind, "fit", lambda model, _: model.load_state_dict(fitted))
    for previous, stop in zip([None, *stops], stops, strict=False):
        if stop != previous:
            put_back(trial.folder, stop)
            trial.judge()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("name", JOBS)
def test_cleaning_up_after_an_error_harms_nothing(name, trial, error):
    with failing_at(trial.folder, -2, error) as changes:
        trial.run()
    trial.finished()
    for turn in Random(repr(error)).sample(range(len(changes)), 4):
        put_back(trial.folder, trial.start)
        # Python's `mkdir` ignores any error if the folder exists, and so does a draft's removal.
        with failing_at(trial.folder, turn, error), pytest.raises(type(error)):
            trial.run()
            raise error
        trial.judge()


@pytest.mark.parametrize("name", JOBS)
def test_real_kills(name, trial):
    """`benchmarks/kills.py` does 200."""
    kill_at_random(name, trial, 1, Random(name))


def test_ctrl_c(tmp_path):
    url, videos = tmp_path / "codes.zarr", draw_videos(tmp_path / "videos", 100)
    start = building.new_store(url).commit
    options = ["--dataset", "folder", "--root", videos, "--store", url, "--workers", 1]
    # A shell makes its background jobs ignore Ctrl-C, and their children inherit that.
    hearing = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command("encode", *options), stderr=subprocess.PIPE, text=True, preexec_fn=hearing
    ) as job:
        while not (url / f"log/{start + 1:010d}.json").exists() and job.poll() is None:
            sleep(0.002)
        job.send_signal(signal.SIGINT)
        message = job.stderr.read()
    assert job.returncode == 130
    assert "Interrupted. What was committed is safe" in message
    assert "Traceback" not in message
    assert len(sound_contents(url)) < 300
    encode(url, videos)
    assert len(sound_contents(url)) == 300


@pytest.fixture
def on_own_disk(tmp_path):
    """Runs a script with a copy of `codes.zarr` on a small disk, then copies it back."""
    private = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=4m none disk"
    try:
        subprocess.run([*private, mount], cwd=tmp_path, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a private mount namespace")

    def run(script, *arguments):
        whole = f'{mount}; mv codes.zarr disk; {script}; "$@"; status=$?; cp -r disk/codes.zarr .'
        job = command(*arguments, "--store", "disk/codes.zarr")
        result = subprocess.run(
            [*private, f"{whole}; exit $status", "sh", *job],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr
        return result

    return run


FULL = "cat /dev/zero >disk/filler; truncate -s -40K disk/filler"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (FULL, "No space left on device ("),
        ("mount -o remount,ro,bind disk", "Read-only file system ("),
    ],
)
def test_a_disk_that_takes_no_more(tmp_path, on_own_disk, script, message):
    url = tmp_path / "codes.zarr"
    before = contents(filled(url))
    result = on_own_disk(script, "gc")
    assert result.returncode == 1
    assert f"Error: {message}{tmp_path}/disk/codes.zarr" in result.stderr
    assert sound_contents(url) == before
    assert len(list((url / "segments").iterdir())) == 2
    assert on_own_disk(script, "verify").returncode == 0
    assert on_own_disk("true", "gc").returncode == 0
    assert sound_contents(url) == before
