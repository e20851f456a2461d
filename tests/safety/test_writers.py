import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import vcodes
from tests.safety.processes import append_videos, forked, keep_collecting, refresh_part, together
from tests.safety.scenarios import QUIETLY, draw, draw_videos, encode
from tests.store import building
from tests.store.building import add, contents, files_in, refresh, sound_contents
from vcodes import InputError
from vcodes.jobs import committing
from vcodes.jobs.runtime import Part
from vcodes.store.eviction import evict_to_budget
from vcodes.store.freeing import gc
from vcodes.store.summary import describe
from vcodes.store.verify import repair


@pytest.fixture
def url(tmp_path):
    building.new_store(tmp_path / "codes.zarr")
    return tmp_path / "codes.zarr"


@contextmanager
def beside_gc(url):
    stop = forked.Event()
    with together([(keep_collecting, url, stop)]):
        try:
            yield
        finally:
            stop.set()


def test_eight_processes_append_beside_gc(url, tmp_path):
    names = [
        [f"own {writer} {n}" for n in range(2)] + ["shared 0", "shared 1"] for writer in range(8)
    ]
    with beside_gc(url), together([(append_videos, url, own) for own in names]):
        pass
    alone = building.new_store(tmp_path / "alone")
    for video in sorted({video for own in names for video in own}):
        add(alone, video, label=video)
    assert sound_contents(url) == contents(alone)
    store = vcodes.open(url)
    assert [store.classes[label] for label in store.table().label] == store.table().video.tolist()


@pytest.mark.parametrize("reclaim", [False, True])
def test_a_refresh_beside_an_encode_and_gc_beside_both(url, tmp_path, reclaim, quick, monkeypatch):
    videos = draw_videos(tmp_path / "videos", 24)
    for split in "abcdef":
        add(vcodes.open(url), split, split=split)
    # A clip is either encoded with v1 and refreshed, or encoded with v2.
    early, late = (shutil.copytree(url, tmp_path / name) for name in ("early", "late"))
    encode(early, videos), refresh(early), refresh(late), encode(late, videos)
    early, late = contents(early), contents(late)

    gathered, rival = committing.Committer.add, []

    def then_start_the_refresh(committer, rows, coded):
        gathered(committer, rows, coded)
        if rows[0] == 4 and not rival:
            rival.append(forked.Process(target=refresh, args=[url], kwargs={"reclaim": reclaim}))
            rival[0].start()
        if rival:
            rival[0].join(0.03 if rows[0] < 22 else None)

    monkeypatch.setattr(committing.Committer, "add", then_start_the_refresh)
    with beside_gc(url):
        encode(url, videos)
    assert rival[0].exitcode == 0
    found = sound_contents(url)
    assert found.keys() == early.keys()
    assert all(code in (early[clip], late[clip]) for clip, code in found.items())
    assert found not in (early, late)


def test_parts_make_the_whole(url, tmp_path, quick):
    videos = draw_videos(tmp_path / "videos", 12)
    whole = shutil.copytree(url, tmp_path / "whole")
    encode(whole, videos)
    encode(url, videos, part="2/3")
    encode(url, videos, part="0/3")
    assert "--part 1/3" in building.run("info", url).stdout
    with pytest.raises(InputError, match="--part 1/3"):
        vcodes.shard(url, tmp_path / "shards")
    draw(tmp_path / "others/wash/0.mp4", 99)
    for store in (url, whole):
        encode(store, tmp_path / "others")
    assert describe(vcodes.open(url))["unfinished"]
    encode(url, videos.rename(tmp_path / "moved"), part="1/3")
    assert describe(vcodes.open(url))["unfinished"] == {}
    assert contents(url) == contents(whole)
    with together([(refresh_part, url, f"{n}/3") for n in range(3)]):
        refresh(whole)
    assert sound_contents(url) == contents(whole)


def test_examples_that_cannot_be_encoded_leave_no_part_unfinished(url, tmp_path, quick):
    names = {Part(0, 2).owner(f"{n}.mp4"): f"{n}.mp4" for n in range(9)}.values()
    for name in names:
        draw(tmp_path / "videos" / name, 0)
    rows = "".join(f"{name},0,0.5\n{name},60,61\n" for name in names)
    (tmp_path / "videos/manifest.csv").write_text(f"path,start,stop\n{rows}")
    for part in ("0/2", "1/2") * 2:
        result = vcodes.encode("manifest", tmp_path / "videos", url, part=part, **QUIETLY)
        assert list(result.skipped.values()) == ["after the end"]
    assert describe(vcodes.open(url))["unfinished"] == {}


def test_encode_redoes_what_repair_dropped_but_not_what_was_evicted(url, videos, quick):
    encode(url, videos)
    store = vcodes.open(url)
    table = store.table()
    store.evict(table.clip_id[(table.start == 0) | (table.video == table.video[0])])
    before = contents(store)
    for segment in store.segments:
        (url / "rows" / f"{segment.name}.parquet").unlink()
    repair(url)
    assert contents(url) == {}
    assert encode(url, videos).videos == 3
    assert sound_contents(url) == before


def test_sixty_days_of_a_robot(url, tmp_path, quick):
    budget, camera, version, sizes = 50_000, tmp_path / "camera", "v1", []
    for day in range(60):
        draw(camera / f"room {day % 3}" / f"day {day}.mp4", day, frames=160)
        if day >= 2:
            next(camera.glob(f"*/day {day - 2}.mp4")).unlink()
        assert encode(url, camera).clips == 20
        if day % 7 == 6:
            vcodes.train(f"day{day}", url, parent=version, batch_size=256, **QUIETLY)
            refresh(url, version, version := f"day{day}", reclaim=True)
        store = vcodes.open(url)
        evict_to_budget(store, budget, by="label")
        gc(store)
        folders = ("weights", "log", "")
        weights, log, total = (sum(map(len, files_in(url / f).values())) for f in folders)
        sizes.append(total - weights - log)
        assert weights <= 2 * store.version_record().weights.size  # v2 is still unused
        assert log < 10_000 * (day + 1)
    assert 0.7 * budget < sizes[-1] <= max(sizes) <= budget
    assert len(sound_contents(url)) < 60 * 20
    assert set(store.table().version) == {"day55"}


def test_the_slurm_script_on_a_new_store(tmp_path, videos):
    script = Path(__file__).parents[2] / "examples/encode.sbatch"
    job = ["bash", script, "folder", videos, tmp_path / "new", "--size", "16", "--frames", "8"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    slurm = os.environ | {"PATH": path, "SLURM_ARRAY_TASK_COUNT": "2", "SLURM_CPUS_PER_TASK": "1"}
    parts = [subprocess.Popen(job, env=slurm | {"SLURM_ARRAY_TASK_ID": n}) for n in "01"]
    assert [part.wait() for part in parts] == [0, 0]
    assert len(sound_contents(tmp_path / "new")) == 12
    assert vcodes.open(tmp_path / "new").state.parts == {}
