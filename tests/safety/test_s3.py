"""Against a real S3 server, directly and through a relay that misbehaves."""

import json
import os
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from uuid import uuid4

import pytest
from typer.testing import CliRunner

import vcodes
from tests.safety.processes import append_videos, together
from tests.safety.scenarios import encode
from tests.store import building
from tests.store.building import add, contents, refresh, sound_contents
from vcodes import DamageError, InputError
from vcodes.cli import app
from vcodes.store import index
from vcodes.store.freeing import gc
from vcodes.store.segments import codes_path
from vcodes.store.verify import repair, verify


@pytest.fixture(scope="session")
def s3(loopback_only):
    server = pytest.importorskip("s3fs").S3FileSystem(use_listings_cache=False)
    server.makedirs("tests", exist_ok=True)
    return server


@pytest.fixture
def url(s3):
    return f"s3://tests/{uuid4().hex}/codes.zarr"


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self)
        if isinstance(fault, tuple):
            text = (
                b""
                if self.command == "HEAD" or not fault[1]
                else b"<Error><Code>%s</Code></Error>" % fault[1]
            )
            return self.answer(fault[0], [("Content-Length", len(text))], text)
        real = HTTPConnection(os.environ["VCODES_TEST_S3"].removeprefix("http://"))
        real.request(self.command, self.path, body, dict(self.headers))
        reply = real.getresponse()
        data = reply.read()
        real.close()
        if fault != "lose the reply":
            self.answer(reply.status, reply.getheaders(), data)
        return None

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    protocol_version = "HTTP/1.1"
    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def end_headers(self):
        if len(self._headers_buffer) > 1:  # not for "100 Continue"
            self.send_header("Connection", "close")
        super().end_headers()

    def handle(self):
        self.handle_one_request()


@pytest.fixture
def relay(s3, monkeypatch):
    """Set `relay.fault` to a function of the request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay, bind_and_activate=False) as server:
        server.request_queue_size, server.fault = 128, lambda request: None
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        type(s3).clear_instance_cache()
        yield server
        server.shutdown()
    type(s3).clear_instance_cache()


def test_every_command(url, videos, tmp_path, s3, quick, monkeypatch):
    monkeypatch.setattr(index, "UNCOVERED_LIMIT", 1)

    def whole_life(store, shards):
        def ask(line):
            result = CliRunner().invoke(app, [*line.split(), "--store", store, "--json"])
            assert result.exit_code == 0, (line, result.exception)
            return json.loads(result.stdout)

        dataset = f"--dataset folder --root {videos} --workers 1"
        ask(f"encode {dataset} --size 16 --frames 8")
        ask(f"train --version v2 --from v1 {dataset}")
        ask(f"restore {ask('refresh --to v2 --force')['undo_commit']}")
        ask("refresh --to v2 --force --reclaim")
        add(vcodes.open(store), "long", 1000)
        assert ask("evict --budget 50kB")["evicted"]
        assert ask("gc")["freed_versions"] == ["v1"]
        ask(f"shard --out {shards}")
        assert len(ask(f"decode --limit 2 --out {tmp_path}/decoded")) == 2
        page = tmp_path / "view.html"
        CliRunner().invoke(app, ["view", "--clips", "3", "--store", store, "--out", str(page)])
        assert page.read_text().count("<video ") == 3
        page.unlink()
        assert ask("verify")["intact"] and ask(f"verify {shards}")["intact"]
        assert ask(f"info {shards}")["clips"] == ask("info")["clips"]
        assert ask("log")[0]["action"] == "create"
        view, held = vcodes.open(store).to_xarray(), contents(store)
        assert view.codes[0].values.tobytes() == held[view.clip_id.values[0]][1]
        (batch,) = vcodes.load(f"{shards}/train", batch_size=2000)
        assert set(batch["clip_id"].tolist()) == held.keys()
        table = vcodes.open(store).table()
        return {clip: held[clip] for clip in table.clip_id[table.video != "long"]}

    remote = whole_life(url, url.replace("codes.zarr", "shards"))
    local = whole_life(str(tmp_path / "codes.zarr"), tmp_path / "shards")
    assert remote.keys() & local.keys()
    assert all(remote[clip] == local[clip] for clip in remote.keys() & local.keys())
    assert len(s3.find(f"{url}/rows")) == 1


def test_eight_processes_append(url):
    building.new_store(url)
    with together([(append_videos, url, [f"own {n}", "shared"]) for n in range(8)]):
        pass
    assert len(sound_contents(url)) == 9 * 5


@pytest.mark.parametrize("left", [0, 10])
def test_a_cut_object_is_damage_and_can_be_repaired(url, s3, left, videos, quick):
    encode(url, videos)
    before, store = contents(url), vcodes.open(url)
    path = f"{url}/{codes_path(store.segments[0])}"
    s3.pipe_file(path, s3.cat_file(path)[:left])
    with pytest.raises(DamageError):
        contents(url)
    assert len(repair(url)[0].clips) == store.segments[0].live
    encode(url, videos)
    assert sound_contents(url) == before


def test_a_failing_server_is_tried_again_and_commits_nothing_twice(url, relay):
    turns, puts = count(1), count()
    conflict = (409, b"ConditionalRequestConflict")

    def fault(request):
        if request.command == "PUT" and "/log/" in request.path:
            # A commit's reply is lost, and the client's retry is then told that the name is taken.
            return {2: "lose the reply", 4: conflict}.get(next(puts))
        return {20: (503, b"SlowDown"), 45: (500, b"InternalError")}.get(next(turns) % 100)

    relay.fault = fault
    store = building.new_store(url)
    add(store, "a")
    refresh(store)
    gc(store)
    relay.fault = lambda request: None
    local = building.new_store("memory://untroubled")
    add(local, "a")
    refresh(local)
    gc(local)
    assert next(puts) == store.commit + 2
    assert (sound_contents(url), store.commit) == (contents(local), local.commit)


def test_an_outage_is_not_taken_for_damage(url, relay):
    store = building.new_store(url)
    add(store, "a")
    relay.fault = lambda request: (400, b"ExpiredToken") if "/codes/c" in request.path else None
    with pytest.raises(OSError):
        repair(url)
    relay.fault = lambda request: None
    assert verify(url) == []
    assert len(vcodes.open(url)) == 5


def test_a_server_that_ignores_the_condition_is_refused(url, relay, s3):
    building.new_store(url)

    def accept_any_put(request):
        return (200, b"") if "If-None-Match" in request.headers else None

    relay.fault = accept_any_put
    with pytest.raises(InputError, match="despite If-None-Match"):
        add(vcodes.open(url), "a")
    assert vcodes.open(url).commit == 2


@pytest.mark.parametrize(
    "setting", [{"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, {"AWS_SECRET_ACCESS_KEY": "wrong"}]
)
def test_no_server_or_no_access_is_one_line(url, setting):
    result = building.run(
        "info", "--store", url, env=os.environ | setting | {"AWS_MAX_ATTEMPTS": "1"}
    )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert url.removeprefix("s3://").rpartition("/")[0] in result.stderr
