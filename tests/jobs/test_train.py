import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import vcodes
from vcodes.compressors.tubes import TubeCodec
from vcodes.datasets import find_examples
from vcodes.jobs import descent
from vcodes.jobs.windows import Windows
from vcodes.recipe import ClipSettings
from vcodes.video import Crop, DecoderPool, Source, cut

SMALL_VQVAE = 'architecture = "vqvae"\nhalvings = 2\nblocks = 1\nentry_width = 8\nentries = 32'


def go_on(store, root, version="v2", **options):
    return vcodes.train(version, store, parent="v1", dataset="folder", root=root, **options)


def test_one_pass_over_videos_and_as_many_codes(encoded, drawn):
    result = go_on(encoded, drawn)
    store = vcodes.open(encoded)
    assert (result.video_clips, result.stored_clips) == (36, 36)
    assert (result.quality.split, store.version, store.versions) == ("test", "v1", ["v1", "v2"])
    assert store.weights("v2") != store.weights("v1")
    record = store.version_record("v2")
    assert (record.parent, record.trained_on["tasks"]) == ("v1", ["0", "1", "2"])
    assert not go_on(encoded, drawn).trained
    with pytest.raises(vcodes.InputError, match="bound for good"):
        go_on(encoded, drawn, seed=1)


def test_only_the_selected_training_clips_have_any_effect(encoded, drawn, tmp_path):
    other, videos = (shutil.copytree(p, tmp_path / f"other-{p.name}") for p in (encoded, drawn))
    store = vcodes.open(other)
    table = store.table()
    unselected = table[(table.split != "train") | (table.task != 1)]
    store.evict(unselected.clip_id)
    for video in set(unselected.video):
        (videos / video).write_bytes(b"")
    for url, root in ((encoded, drawn), (other, videos)):
        go_on(url, root, tasks=3, task=1)
        vcodes.train("v3", url, parent="v1", task=1)
    for version in ("v2", "v3"):
        assert vcodes.open(encoded).weights(version) == vcodes.open(other).weights(version)
    assert vcodes.open(encoded).version_record("v3").trained_on["tasks"] == ["1"]


def test_videos_that_the_store_holds_out_do_not_train_under_another_name(encoded, drawn, tmp_path):
    with pytest.raises(vcodes.InputError, match="held out in the store"):
        go_on(encoded, shutil.copytree(drawn / "test", tmp_path / "more"))


def test_an_interrupted_run_resumes_to_the_same_weights(encoded, drawn, tmp_path, monkeypatch):
    other = shutil.copytree(encoded, tmp_path / "other")
    go_on(other, drawn, epochs=2, workers=1)
    steps = iter(range(6))
    monkeypatch.setattr(descent, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(TubeCodec, "after_step", lambda *_, **__: next(steps))
        go_on(encoded, drawn, epochs=2)
    assert vcodes.open(encoded).versions == ["v1"]
    assert "checkpoint at step 6" in str(go_on(encoded, drawn, epochs=2))
    assert vcodes.open(encoded).weights("v2") == vcodes.open(other).weights("v2")
    assert not list(encoded.glob("training/*"))


def test_seconds_makes_as_many_passes_as_fit(encoded, monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(descent, "monotonic", lambda: next(clock))
    assert vcodes.train("v2", encoded, parent="v1", seconds=20).stored_clips == 20 * 8


def test_windows_give_each_clip_once_however_long_the_video(drawn):
    examples = find_examples("folder", drawn, limit=3).examples
    settings = ClipSettings(size=16, frames=5)
    with DecoderPool(settings, 2) as pool:
        windows = Windows(examples, settings, pool, clips=4)
        windows.shuffle(0)
        streamed = [clip.pixels.tobytes() for clips in windows.stream() for clip in clips]
    whole = [
        clip.pixels.tobytes() for url in examples.source for clip in cut(Source(url), settings)
    ]
    assert sorted(streamed) == sorted(whole)


def test_reading_ahead_keeps_long_videos_taking_turns(drawn):
    examples = find_examples("folder", drawn, limit=3).examples
    examples = examples.assign(start=[0, 1.2, 0], stop=[np.nan, np.nan, 1.0])
    with DecoderPool(ClipSettings(size=16, frames=3), 2) as pool:
        windows = Windows(examples, pool.settings, pool, clips=1)
        windows.queue.extend((row, 0) for row in range(3))
        starts = [round(25 * clip.start) for (clip,) in windows.stream()]
    frames = [range(0, 64, 3), range(30, 64, 3), range(0, 25, 3)]
    assert starts == [own[turn] for turn in range(22) for own in frames if turn < len(own)]


def test_a_crop_is_that_part_of_the_picture(drawn):
    url = str(next(drawn.glob("train/*/*.mp4")))
    whole = next(cut(Source(url), ClipSettings(size=64))).pixels
    part = next(cut(Source(url, crop=Crop(0.5, 0.25, 0.75, True)), ClipSettings(size=32))).pixels
    assert np.abs(part.astype(int) - whole[:, 24:56, 8:40][:, :, ::-1]).mean() < 1


def test_the_augmenter_beats_moving_the_grid_and_travels_with_its_version(encoded, drawn, tmp_path):
    go_on(encoded, drawn, epochs=8, augmenter=True)
    vcodes.refresh("v1", "v2", encoded)
    vcodes.shard(encoded, tmp_path / "shards")
    model = vcodes.load(tmp_path / "shards/test").compressor
    videos = sorted(drawn.glob("test/*/*.mp4"))
    pixels = torch.stack(
        [c.pixels for p in videos for c in vcodes.read_clips(p, size=32, frames=24)]
    )
    views = vcodes.Views.random(len(pixels), torch.Generator().manual_seed(1))
    plain, wanted = (model.embed(model.encode(p)) for p in (pixels, views.of_pixels(pixels)))
    learned, moved = model.augment(plain, views), views.of_grid(plain)
    assert (learned - wanted).abs().mean() < 0.97 * (moved - wanted).abs().mean()
    vcodes.train("v3", encoded, parent="v2")
    with pytest.raises(vcodes.InputError, match="no augmenter"):
        vcodes.open(encoded).compressor("v3").augment(plain)


def test_ranks_under_torchrun_share_one_pass(drawn, tmp_path):
    (tmp_path / "small.toml").write_text(SMALL_VQVAE)
    # 5 videos, so that one rank runs out first.
    options = shlex.split("--size 16 --frames 8 --limit 9 --epochs 3 --batch-size 4 --json")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    train = ["train", "--version", "v1", "--compressor", "small.toml", "--dataset", "folder"]
    command = [*launch, "--local-addr=127.0.0.1", "-m", "vcodes", *train, "--root", drawn, *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["video_clips"] == 4 * 5 * 8  # the fit, then three passes
    assert result["quality"]["psnr"] > result["quality_before"]["psnr"]
    assert vcodes.open(tmp_path / "codes.zarr").versions == ["v1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": "../v2", "parent": "v1"}, "version: String should match"),
        ({"version": "v2", "parent": "v9"}, "no version 'v9'"),
        ({"version": "v2", "parent": "v1", "compressor": "tiny"}, "leave out --compressor"),
        ({"version": "v2", "parent": "v1", "task": 7}, "no training clips"),
        ({"version": "v2", "parent": "v1", "device": "tpu"}, "--device tpu is not usable"),
    ],
)
def test_wrong_options_are_named(encoded, options, message):
    with pytest.raises(vcodes.InputError, match=message):
        vcodes.train(store=encoded, **options)
