"""On a real cluster of two nodes, one of which is killed."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from time import sleep

import pytest

import vcodes
from tests.safety.scenarios import draw_videos, encode
from tests.store import building
from tests.store.building import add, contents, refresh, sound_contents
from vcodes import InputError, VcodesError
from vcodes.jobs import coding
from vcodes.jobs.engines import open_crew

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def cluster(loopback_only):
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        patch.setenv("RAY_worker_niceness", "0")  # or any other work on the machine starves them
        cluster = Cluster()
        notice_soon = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
        try:
            add_node(cluster, include_dashboard=False, _system_config=notice_soon)
            patch.setenv("RAY_ADDRESS", cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def add_node(cluster, **options):
    options = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20} | options
    return cluster.add_node(node_ip_address="127.0.0.1", **options)


@pytest.fixture
def losses(cluster, monkeypatch):
    """Adds a node, and kills it once it has finished a unit. Lists the units that were lost."""
    from vcodes.jobs.cluster import RayCrew

    node, collect, lost = add_node(cluster), RayCrew._collect, []

    def collect_and_kill(crew, call, unit):
        seat = crew._calls[call]
        ray.wait(list(crew._calls), num_returns=len(crew._calls))  # neither node races ahead
        survived, result = collect(crew, call, unit)
        if not survived:
            lost.append(unit)
        elif unit and seat.node == node.node_id and node in cluster.worker_nodes:
            cluster.remove_node(node, allow_graceful=False)
            while sum(other["Alive"] for other in ray.nodes()) > 1:
                sleep(0.05)
        return survived, result

    monkeypatch.setattr(RayCrew, "_collect", collect_and_kill)
    return lost


def test_encode_outlives_a_node(losses, tmp_path, monkeypatch):
    monkeypatch.setattr(coding, "_UNIT_SPANS", 2)
    videos = draw_videos(tmp_path / "videos", 20)
    (videos / "cut/broken.mp4").write_bytes(b"no video")
    local, remote = tmp_path / "local", tmp_path / "remote"
    expected, result = encode(local, videos), encode(remote, videos, engine="ray")
    assert losses
    assert result.skipped == expected.skipped != {}
    assert sound_contents(remote) == contents(local)
    assert vcodes.open(remote).table().equals(vcodes.open(local).table())


def test_refresh_outlives_a_node(losses, tmp_path):
    store = building.new_store(tmp_path / "local")
    for video in "abcdefghij":
        add(store, video)
    remote = shutil.copytree(store.url, tmp_path / "remote")
    assert refresh(remote, engine="ray", reclaim=True).psnr == refresh(store).psnr
    assert losses
    assert sound_contents(remote) == contents(store)
    assert vcodes.open(remote).table().equals(store.table())


def test_a_worker_loads_once_and_claims_a_gpu(cluster):
    def load(stack, device, cores):
        return os.urandom(8), tuple(ray.get_gpu_ids())

    node = add_node(cluster, num_cpus=2, num_gpus=2)  # Ray only counts them
    with ExitStack() as stack:
        crew = open_crew(stack, "ray", load, "auto", None)
        results = list(crew.map(lambda loaded, unit: (unit, loaded), range(30)))
    cluster.remove_node(node)
    assert [unit for unit, _ in results] == list(range(30))
    claims = [gpus for _, gpus in {loaded for _, loaded in results}]
    assert len(claims) == len(set(claims)) <= 2
    assert all(len(gpus) == 1 for gpus in claims)


def test_errors_reach_the_user_and_a_deadly_unit_ends_the_job(cluster):
    def refuse(worker, unit):
        raise InputError("as it was raised")

    with ExitStack() as stack:
        crew = open_crew(stack, "ray", lambda *_: None, "cpu", None)
        with pytest.raises(InputError, match=r"^as it was raised$"):
            list(crew.map(refuse, [0]))
    with ExitStack() as stack:
        crew = open_crew(stack, "ray", lambda *_: None, "cpu", None)
        with pytest.raises(VcodesError, match="died 4 times"):
            list(crew.map(lambda worker, unit: os._exit(1), [0]))
