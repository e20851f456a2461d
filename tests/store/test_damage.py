import json
import os
import shutil

import pytest

import vcodes
from tests.store.building import add, contents, files_in, refresh, run, sound_contents
from vcodes import DamageError, InputError, VcodesError
from vcodes.store import index, segments
from vcodes.store.freeing import gc
from vcodes.store.sealed import seal
from vcodes.store.verify import repair, verify


def flip(path, at=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)


HARMS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size - 1),
    "altered": flip,
    "lengthened": lambda path: path.write_bytes(path.read_bytes() + b" "),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.fixture
def filled(store, monkeypatch):
    """Has every kind of file."""
    monkeypatch.setattr(index, "UNCOVERED_LIMIT", 2)
    monkeypatch.setattr(segments, "_CHUNK_BYTES", 48)
    add(store, "a", 6)
    store.evict(add(store, "b", 6)[:1])
    return store


def codes_file(url, segment):
    return url / segments.codes_path(segment)


@pytest.mark.parametrize("harm", HARMS)
def test_verify_finds_any_harm_and_no_read_is_wrong(filled, url, harm):
    truth, table, files = contents(filled), filled.table(), files_in(url)
    assert len({path.split("/")[0] for path in files}) == 8
    for path, data in files.items():
        HARMS[harm](url / path)
        faults = verify(url)
        assert any(path in (fault.file + fault.problem) for fault in faults), path
        named = {clip for fault in faults for clip in fault.clips}
        unreadable = set()
        try:
            opened = vcodes.open(url)
        except DamageError:
            assert path.startswith(("log", "head"))
        else:
            for clip, (_, code) in truth.items():
                try:
                    assert opened.codes([clip]).tobytes() == code
                except DamageError:
                    unreadable.add(clip)
            if path.startswith(("segments", "rows")):
                assert named == unreadable, path
            if not path.startswith("rows"):
                assert opened.table().equals(table)
        (url / path).unlink(missing_ok=True)
        (url / path).write_bytes(data)
    assert verify(url) == []


def test_swapped_segments_are_not_read_as_each_other(filled, url):
    first, second = (codes_file(url, segment) for segment in filled.segments)
    shutil.copy(first, second)
    with pytest.raises(DamageError, match="damaged at clip"):
        contents(url)


def test_repair_keeps_the_intact_clips_of_a_damaged_segment(filled, url):
    truth = contents(filled)
    flip(codes_file(url, filled.segments[0]), at=20)
    result = run("verify", url, "--json")
    [fault] = json.loads(result.stdout)["faults"]
    assert (result.returncode, len(fault["clips"])) == (1, 1)
    assert run("verify", url, "--repair").returncode == 0
    del truth[fault["clips"][0]]
    assert sound_contents(url) == truth


@pytest.mark.parametrize(
    "pattern", ["head.json", "zarr.json", "index/*", "shards/*", "*/*/video/*"]
)
def test_what_holds_no_code_is_repaired_without_loss(filled, url, tmp_path, pattern):
    vcodes.shard(filled, tmp_path / "shards", progress=False)
    truth = contents(filled)
    flip(next(url.glob(pattern)))
    assert len(repair(url)) == 1
    assert sound_contents(url) == truth


def test_lost_commits_stop_every_reader_until_the_loss_is_accepted(filled, url):
    (url / f"log/{filled.commit:010d}.json").unlink()
    with pytest.raises(DamageError, match="lost its newest commits"):
        vcodes.open(url)
    repair(url)
    assert len(sound_contents(url)) == 12


def test_a_store_without_its_log_is_not_taken_for_a_new_one(filled, url):
    shutil.rmtree(url / "log")
    (url / "head.json").unlink()
    assert verify(url)
    with pytest.raises(DamageError):
        vcodes.create(url, filled.compressor(), size=16, frames=8)


def test_lost_weights_name_the_clips_that_need_them(filled, url):
    flip(url / "weights" / f"{filled.version_record().weights.name}.safetensors")
    assert set(verify(url)[0].clips) == set(contents(filled))
    with pytest.raises(DamageError):
        filled.compressor()


def test_a_refresh_does_not_launder_damage(filled, url):
    flip(codes_file(url, filled.segments[0]), at=20)
    with pytest.raises(DamageError):
        refresh(filled, reclaim=True)
    assert len(verify(url)) == 1


def rewrite_commit(url, number, edit):
    path = url / f"log/{number:010d}.json"
    body = json.loads(path.read_bytes())["body"]
    edit(body)
    path.write_bytes(seal(json.dumps(body, separators=(",", ":")).encode()))


def test_a_newer_format_is_refused_by_name(filled, url):
    rewrite_commit(url, filled.commit, lambda body: body.update(format=2, novelty=1))
    with pytest.raises(InputError, match="format 2"):
        vcodes.open(url)
    (url / "zarr.json").write_text('{"attributes": {"vcodes_format": 3}}')
    shutil.rmtree(url / "log")
    for use in (vcodes.open, verify, repair):
        with pytest.raises(InputError, match="format 3"):
            use(url)


@pytest.mark.parametrize(
    "change",
    [
        {"freed": ["../../outside"]},
        {"evicted": {"0" * 32: {"name": "../../outside/x", "size": 1, "sha256": ""}}},
        {"columns": {"x": "pickle"}},
        {"version": "../v1"},
    ],
)
def test_a_commit_cannot_name_a_path(filled, url, change):
    rewrite_commit(url, filled.commit, lambda body: body["change"].update(change))
    with pytest.raises(DamageError, match="no valid commit"):
        vcodes.open(url)


@pytest.mark.parametrize("folder", ["segments", "rows", "weights", "log", "evicted", "training"])
def test_a_link_is_not_followed_out_of_the_store(filled, url, tmp_path, folder):
    (url / folder).mkdir(exist_ok=True)
    outside = shutil.move(url / folder, tmp_path / "outside")
    for name in ("0" * 32, "0" * 32 + ".parquet", "v1.checkpoint"):
        (outside / name).write_text("precious")
    (url / folder).symlink_to(outside)
    before = files_in(outside)
    with pytest.raises(VcodesError, match="leads outside"):
        refresh(url, reclaim=True)
        gc(vcodes.open(url))
    assert files_in(outside) == before


def test_zarr_metadata_cannot_choose_a_codec(filled, url):
    truth = contents(filled)
    folder = codes_file(url, filled.segments[0]).parent
    (folder / "zarr.json").write_text('{"zarr_format": 2, "filters": [{"id": "pickle"}]}')
    assert contents(url) == truth
    assert [fault.file.rpartition("/")[2] for fault in verify(url)] == ["zarr.json"]
