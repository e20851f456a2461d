import os
import socket
from contextlib import nullcontext

import pytest

from tests.safety.scenarios import draw_videos
from tests.store.building import SETTINGS
from vcodes.jobs.runtime import torch_threads
from vcodes.video import DecoderPool


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    return draw_videos(tmp_path_factory.mktemp("videos"))


@pytest.fixture
def quick(monkeypatch):
    """For hundreds of runs: one set of decoders, no reports on quality, which write nothing,
    and no fsync, which only a power cut needs."""
    monkeypatch.setattr("vcodes.jobs.fitting.measure", lambda *_: None)
    monkeypatch.setattr("vcodes.jobs.refresh._try_out", lambda *_: None)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    with DecoderPool(SETTINGS, 1) as pool, torch_threads(1):
        for job in ("encode", "train"):
            monkeypatch.setattr(f"vcodes.jobs.{job}.DecoderPool", lambda *_: nullcontext(pool))
        yield


@pytest.fixture(scope="session")
def loopback_only():
    """Ray and the AWS client query cloud metadata addresses, which must stay out of reach."""
    if "VCODES_TEST_S3" not in os.environ or [n for _, n in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs a network with nothing but loopback: run under .ci/services")
