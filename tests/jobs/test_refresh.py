import shutil

import numpy as np
import pandas as pd
import pytest

import vcodes
from vcodes.compressors import new_compressor
from vcodes.compressors.quality import psnr
from vcodes.store.history import restore


@pytest.fixture(scope="module")
def trained_once(encoded_once, tmp_path_factory):
    url = shutil.copytree(encoded_once, tmp_path_factory.mktemp("trained") / "codes.zarr")
    vcodes.train("v2", url, parent="v1", epochs=3, learning_rate=0.1)
    vcodes.train("grid", url, compressor="grid", epochs=0)
    return url


@pytest.fixture
def store(trained_once, tmp_path):
    return vcodes.open(shutil.copytree(trained_once, tmp_path / "codes.zarr"))


@pytest.mark.parametrize("target", ["v2", "grid"])
def test_codes_move_and_rows_stay(store, target):
    before = store.table()
    old = store.codes(before.clip_id)
    result = vcodes.refresh("v1", target, store)
    new = store.codes(before.clip_id)
    pd.testing.assert_frame_equal(store.table(), before.assign(version=target, refreshes=1))
    assert (store.version, result.clips) == (target, 54)
    pictures = store.compressor("v1").decode(old)
    kept, stale = (psnr(store.compressor().decode(c), pictures, before.frames) for c in (new, old))
    assert kept.mean() > max(stale.mean(), 25)
    assert result.psnr == pytest.approx(kept.mean(), abs=2)
    assert vcodes.refresh("v1", target, store).clips == 0
    restore(store, result.undo_commit)
    assert store.version == "v1"
    assert np.array_equal(store.codes(before.clip_id), old)


def test_another_rate_and_code_shape(store, tmp_path):
    (tmp_path / "fine.toml").write_text('architecture = "tubes"\ncell_bytes = 20\ncell_frames = 12')
    vcodes.train("fine", store, compressor=tmp_path / "fine.toml", epochs=0)
    assert vcodes.refresh("v1", "fine", store).psnr > 33
    assert store.codes(store.table().clip_id).shape == (54, 2, 4, 4, 20)


@pytest.mark.parametrize("recipe", ["default", "vqvae-475"])
def test_an_untrained_target_is_refused_unless_forced(store, recipe):
    store.add_compressor("raw", new_compressor(recipe, store.settings))
    commit = store.commit
    assert "would be refused" in str(vcodes.refresh("v1", "raw", store, dry_run=True))
    with pytest.raises(vcodes.InputError, match=r"dB.*wreck.*--force"):
        vcodes.refresh("v1", "raw", store, reclaim=True)
    assert vcodes.open(store.url).commit == commit
    assert vcodes.refresh("v1", "raw", store, force=True).clips == 54


def test_a_dry_run_counts_and_writes_nothing(store):
    commit = store.commit
    result = vcodes.refresh("v1", "v2", store, dry_run=True)
    assert (result.clips, result.code_bytes, result.psnr > 30) == (54, 54 * 288, True)
    assert vcodes.open(store.url).commit == commit


def test_via_source_encodes_afresh_where_the_video_is_unchanged(store, drawn, tmp_path):
    vcodes.refresh("v1", "v2", store)
    videos = shutil.copytree(drawn, tmp_path / "videos")
    gone, changed, kept = (f"train/pulse/pulse_train_0{n}.mp4" for n in range(3))
    (videos / gone).unlink()
    shutil.copy(videos / kept, videos / changed)
    result = vcodes.refresh("v2", "grid", store, via="source", dataset="folder", root=videos)
    table = store.table()
    assert (result.clips, result.from_videos) == (54, 48)
    assert table.refreshes.tolist() == [2 * (video in (gone, changed)) for video in table.video]
    pixels = np.stack([c.pixels for c in vcodes.read_clips(videos / kept, size=32, frames=24)])
    codes = store.codes(table.clip_id[table.video == kept])
    assert np.array_equal(codes, store.compressor().encode(pixels))


def test_shards_are_said_to_be_behind(store, tmp_path):
    vcodes.shard(store, tmp_path / "shards")
    assert f"{tmp_path / 'shards'} are now behind" in str(vcodes.refresh("v1", "v2", store))


def test_a_version_with_no_codes_is_no_source(store):
    with pytest.raises(vcodes.InputError, match="no v2 codes; its current version is v1"):
        vcodes.refresh("v2", "grid", store)
