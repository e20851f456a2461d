import gc
import os
import re
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import DataLoader

import vcodes
from tests.shards import stores
from tests.shards.stores import assert_true_to, clips_of, ids, samples, tars
from vcodes.shards.status import describe_shards, is_shard_folder
from vcodes.shards.verify import verify_shards

pytest.importorskip("aiohttp")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SMALL, LARGE = 40_000, 10**8
both_caches = pytest.mark.parametrize("cache_bytes", [SMALL, LARGE])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.server.root / self.path.lstrip("/")
        if not path.is_file():
            return self.send_error(server.absent)
        data, start, status = path.read_bytes(), 0, 200
        if server.ranges and (
            asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            start, status = int(asked[1]), 206
            if start >= len(data):
                return self.send_error(416)
            data = data[start : int(asked[2]) + 1]
        with server.lock:
            server.tries[self.path, start] += 1
            mishap = server.mishaps[server.tries[self.path, start] - 1 :][:1]
            if path.suffix == ".tar" and self.command == "GET":
                server.sent.append((path.name, start, len(data)))
        if mishap == ["refuse"]:
            return self.send_error(503)
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if mishap == ["garble"] and path.suffix == ".tar":
            data = bytes(len(data))
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if mishap == ["drop"] else data)
        return None

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}/shards"
        self.ranges, self.mishaps, self.absent = True, [], 404
        self.lock, self.tries, self.sent = threading.Lock(), Counter(), []

    def most_fetches_of_a_byte(self):
        counts = {name: np.zeros(2 * stores.SHARD_BYTES, int) for name, _, _ in self.sent}
        for name, start, length in self.sent:
            counts[name][start : start + length] += 1
        self.sent.clear()
        return max((count.max() for count in counts.values()), default=0)


@pytest.fixture
def server(own_shards, monkeypatch):
    monkeypatch.setattr("vcodes.shards.retry.sleep", lambda seconds: None)
    with Server(own_shards.parent) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def test_shards_that_fit_the_cache_are_fetched_once_and_shuffled_as_local_ones(
    store, shards, server
):
    remote, local = (vcodes.load(f"{url}/train", 16) for url in (server.url, shards))
    assert ids(DataLoader(remote, batch_size=None, num_workers=2)) == ids(local)
    batches = list(remote)
    assert ids(batches) == ids(local)
    assert_true_to(store, batches)
    assert server.most_fetches_of_a_byte() == 1


def disk_used(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(f"{parent}/{name}").st_size
    return total


@pytest.mark.parametrize(("world_size", "workers"), [(1, 0), (1, 3), (2, 0), (2, 2)])
def test_larger_shards_are_fetched_once_an_epoch(store, server, tmp_path, world_size, workers):
    options = {"cache_bytes": SMALL, "cache_dir": tmp_path / "cache", "world_size": world_size}
    loaders = [
        vcodes.load(f"{server.url}/train", 8 // world_size, rank=rank, drop_last=True, **options)
        for rank in range(world_size)
    ]
    orders = []
    for _ in range(2):
        batches = []
        for loader in loaders:
            for batch in DataLoader(loader, batch_size=None, num_workers=workers):
                batches.append(batch)
                assert disk_used(tmp_path / "cache") <= SMALL
        assert len(server.sent) < 237 / 4
        assert server.most_fetches_of_a_byte() == 1
        assert_true_to(store, batches)
        orders.append(ids(batches))
    assert orders[0] != orders[1]
    assert len(set(orders[0])) == len(orders[0]) == 232
    del loaders, loader
    gc.collect()
    assert not list((tmp_path / "cache").iterdir())


def test_a_block_shuffle_resumes_under_another_world_size(store, shards, server):
    def load(batch_size, **options):
        return vcodes.load(f"{server.url}/train", batch_size, cache_bytes=SMALL, **options)

    first, ranks = load(8), [load(4, rank=rank, world_size=2) for rank in range(2)]
    taken = ids(islice(first, 5))
    for loader in ranks:
        loader.load_state_dict(first.state_dict())
    taken += ids(batch for step in zip(*ranks, strict=True) for batch in step)
    assert taken == ids(load(8))
    assert sorted(taken) == sorted(clips_of(store).clip_id)
    with pytest.raises(vcodes.InputError, match="cache_bytes"):
        vcodes.load(shards / "train", 8).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    "options",
    [{"shuffle": False}, {"balanced": True}, {"task": 1, "replay": 0.7}, {"window": 3}],
)
def test_other_samplings_stream_in_their_usual_order(store, shards, server, options):
    batches = list(vcodes.load(f"{server.url}/test", 4, cache_bytes=SMALL // 4, **options))
    assert ids(batches) == ids(vcodes.load(shards / "test", 4, **options))
    assert_true_to(store, batches)


@both_caches
def test_failed_and_garbled_requests_are_retried(store, server, cache_bytes):
    server.mishaps = ["refuse", "drop", "garble"]
    assert_true_to(store, vcodes.load(f"{server.url}/test", 8, cache_bytes=cache_bytes))
    assert min(server.tries.values()) >= 3


def test_a_server_that_stays_down_is_named(server):
    server.mishaps = ["refuse"] * 99
    with pytest.raises(OSError, match=f"{server.url}.*503"):
        vcodes.load(f"{server.url}/test")


def test_a_server_without_ranges_that_hides_absent_files_works(store, server):
    server.ranges, server.absent = False, 403
    assert_true_to(store, vcodes.load(f"{server.url}/test", 8, cache_bytes=SMALL))


@both_caches
@pytest.mark.parametrize("harm", [stores.flip, os.truncate, lambda tar, _: tar.unlink()])
def test_damage_names_its_shard_and_clip(server, own_shards, cache_bytes, harm):
    tar = tars(own_shards / "test")[0]
    row, _, _, end = next(iter(list(samples(tar))))
    harm(tar, end)
    with pytest.raises(vcodes.DamageError, match=f"{tar.name}.* clip {row['clip_id']}"):
        list(vcodes.load(f"{server.url}/test", 8, cache_bytes=cache_bytes))


@both_caches
def test_a_rewrite_under_a_remote_reader_is_an_error(server, own_store, own_shards, cache_bytes):
    loader = vcodes.load(f"{server.url}/test", 8, cache_bytes=cache_bytes)
    stores.shard(own_store, own_shards, seed=1)
    with pytest.raises(vcodes.ConflictError, match="rewritten"):
        list(loader)


def test_remote_shards_are_described_and_verified(server):
    assert is_shard_folder(server.url) and is_shard_folder(f"{server.url}/train")
    assert describe_shards(server.url)["clips"] == 280
    assert verify_shards(server.url, progress=False) == []
