import pytest

import vcodes
from vcodes.continual.experiment import load_experiment
from vcodes.continual.footage import Footage
from vcodes.continual.learn import run_experiment
from vcodes.jobs.ranks import Ranks
from vcodes.jobs.runtime import pick_device, torch_threads
from vcodes.recipe import ClipSettings
from vcodes.video import DecoderPool

CLIPS = {"size": 32, "frames": 16}
QUICK = CLIPS | {"tasks": 3, "epochs": 8, "batch_size": 8}


@pytest.fixture(autouse=True)
def one_thread():
    with torch_threads(1):
        yield


@pytest.fixture(scope="module")
def footage():
    with DecoderPool(ClipSettings(**CLIPS), 1) as pool:
        yield Footage(pool, Ranks(pick_device("cpu")), 10**9)


@pytest.fixture
def learn(drawn, footage, tmp_path):
    """A run on the drawn videos: 3 tasks of one class, 4 videos of 4 clips each."""

    def learn(out="run", **settings):
        experiment = load_experiment(None, {"dataset": "folder", "root": drawn} | QUICK | settings)
        return run_experiment(experiment, tmp_path / out, footage, progress=False)

    return learn


@pytest.fixture
def buffer_of(tmp_path):
    return lambda out="run": vcodes.open(tmp_path / out / "buffer/codes.zarr")
