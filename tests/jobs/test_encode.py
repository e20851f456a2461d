import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import vcodes
from vcodes.compressors.quality import psnr
from vcodes.store.freeing import gc

OPTIONS = {"size": 32, "frames": 24, "tasks": 3, "progress": False}
VIDEO = "train/slide/slide_train_00.mp4"


@pytest.fixture
def videos(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "moved")


def contents(url):
    store = vcodes.open(url)
    table = store.table()
    return table, store.codes(table.clip_id)


def test_each_clip_is_stored_with_its_row(encoded, drawn):
    store = vcodes.open(encoded)
    table, codes = contents(encoded)
    assert table.groupby("split").size().to_dict() == {"test": 18, "train": 36}
    assert [store.classes[n] for n in table.label] == [v.split("/")[1] for v in table.video]
    assert table.groupby("label").task.nunique().tolist() == [1, 1, 1]
    rows = table[table.video == VIDEO]
    assert rows.start.tolist() == [0, 0.96, 1.92]
    assert rows.frames.tolist() == [24, 24, 16]
    pixels = torch.stack([c.pixels for c in vcodes.read_clips(drawn / VIDEO, size=32, frames=24)])
    assert np.array_equal(codes[rows.index], store.compressor().encode(pixels))
    assert psnr(store.compressor().decode(codes[rows.index]), pixels, rows.frames).min() > 26


def test_other_workers_and_a_moved_root_give_the_same_store(encoded, videos, tmp_path):
    vcodes.encode("folder", videos, tmp_path / "other", workers=3, **OPTIONS)
    (table, codes), (other_table, other_codes) = contents(encoded), contents(tmp_path / "other")
    pd.testing.assert_frame_equal(table, other_table)
    assert np.array_equal(codes, other_codes)


def test_test_videos_do_not_shape_the_compressor(encoded, videos, tmp_path):
    for path in videos.glob("test/*/*.mp4"):
        path.unlink()
    vcodes.encode("folder", videos, tmp_path / "other", **OPTIONS)
    assert vcodes.open(encoded).weights("v1") == vcodes.open(tmp_path / "other").weights("v1")


def test_a_rerun_adds_only_what_is_missing(encoded, videos):
    commit = vcodes.open(encoded).commit
    assert vcodes.encode("folder", videos, encoded, **OPTIONS).clips == 0
    assert vcodes.open(encoded).commit == commit
    (videos / "train/aaa").mkdir()
    shutil.copy(videos / VIDEO, videos / "train/aaa/new.mp4")
    result = vcodes.encode("folder", videos, encoded)
    assert (result.clips, result.videos, result.examples_done_before) == (3, 1, 18)
    assert vcodes.open(encoded).classes == ["bounce", "pulse", "slide", "aaa"]


def test_an_unreadable_file_is_kept_with_its_reason_and_tried_again(encoded, videos):
    broken = videos / "train/slide/broken.mp4"
    broken.touch()
    result = vcodes.encode("folder", videos, encoded, **OPTIONS)
    assert "Skipped 1 (empty): train/slide/broken.mp4" in str(result)
    assert vcodes.open(encoded).state.skipped["train/slide/broken.mp4"].reason == "empty"
    with pytest.raises(vcodes.InputError, match=r"(?s)--strict.*broken\.mp4"):
        vcodes.encode("folder", videos, encoded, strict=True, **OPTIONS)
    shutil.copy(videos / VIDEO, broken)
    assert vcodes.encode("folder", videos, encoded, strict=True, **OPTIONS).clips == 3
    assert not vcodes.open(encoded).state.skipped


def test_no_readable_video_is_a_failure(encoded, tmp_path):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/a.mp4").write_text("not a video")
    for store in (encoded, tmp_path / "new"):
        with pytest.raises(vcodes.InputError, match=r"(?s)no video.*a\.mp4"):
            vcodes.encode("folder", tmp_path / "bad", store)
    assert not (tmp_path / "new").exists()


def test_a_changed_source_fails_until_it_is_replaced(encoded, videos):
    before, codes = contents(encoded)
    shutil.copy(videos / "train/slide/slide_train_01.mp4", videos / VIDEO)
    with pytest.raises(vcodes.InputError, match=rf"{VIDEO}.*--replace"):
        vcodes.encode("folder", videos, encoded, **OPTIONS)
    assert vcodes.encode("folder", videos, encoded, replace=True, **OPTIONS).clips == 3
    store = vcodes.open(encoded)
    assert len(store) == len(before)
    now = store.codes(before.clip_id[before.video == VIDEO])
    assert np.array_equal(now, codes[before.video == "train/slide/slide_train_01.mp4"])


def test_evicted_clips_come_back_only_when_asked(encoded, drawn):
    store = vcodes.open(encoded)
    table, codes = contents(encoded)
    store.evict(table.clip_id[[0, 1, 2, 3, 7]])
    gc(store)
    assert vcodes.encode("folder", drawn, encoded, **OPTIONS).clips == 0
    assert vcodes.encode("folder", drawn, encoded, revive=True, **OPTIONS).clips == 5
    assert np.array_equal(vcodes.open(encoded).codes(table.clip_id), codes)


def test_a_dry_run_foretells_the_run_and_writes_nothing(videos, tmp_path):
    (videos / "train/slide/broken.mp4").touch()
    result = vcodes.encode("folder", videos, tmp_path / "new", dry_run=True, **OPTIONS)
    assert (result.clips, result.code_bytes) == (54, 54 * 32 * 32 * 24 * 3 // 256)
    assert result.skipped == {"train/slide/broken.mp4": "empty"}
    assert not (tmp_path / "new").exists()


def test_an_example_past_the_end_is_reported(encoded, drawn, tmp_path):
    rows = f"path,start,stop\n{drawn / VIDEO},0.5,1\n{drawn / VIDEO},50,60\n"
    (tmp_path / "manifest.csv").write_text(rows)
    result = vcodes.encode("manifest", tmp_path / "manifest.csv", encoded)
    assert (result.clips, list(result.skipped.values())) == (1, ["after the end"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 64}, "holds clips of 32 px"),
        ({"compressor": "tiny"}, "not of the recipe tiny"),
        ({"part": "2/2"}, "from 0 to N-1"),
        ({"fps": 0}, "fps: Input should be greater than 0"),
    ],
)
def test_wrong_options_are_named(encoded, drawn, options, message):
    with pytest.raises(vcodes.InputError, match=message):
        vcodes.encode("folder", drawn, encoded, **options)


def test_a_folder_with_other_files_does_not_become_a_store(videos):
    with pytest.raises(vcodes.InputError, match="not a store and is not empty"):
        vcodes.encode("folder", videos, videos, **OPTIONS)


def test_a_file_moved_to_test_is_not_left_training_beside_itself(encoded, videos):
    (videos / VIDEO).rename(videos / "test/slide/slide_train_00.mp4")
    result = vcodes.encode("folder", videos, encoded, **OPTIONS)
    assert result.clips == 0
    assert "--replace" in str(result)
    assert vcodes.encode("folder", videos, encoded, replace=True, **OPTIONS).clips == 3
    table, _ = contents(encoded)
    assert table.split[table.video.str.endswith("slide_train_00.mp4")].tolist() == ["test"] * 3


def test_an_edited_manifest_row_is_not_stored_twice(encoded, videos):
    def encode(label, **options):
        rows = f"path,start,stop,label\n{VIDEO},0.5,2,{label}\n{VIDEO},0.5,2,other\n"
        (videos / "manifest.csv").write_text(rows)
        return vcodes.encode("manifest", videos, encoded, **options).clips

    assert [encode("cat"), encode("dog"), encode("dog", replace=True)] == [4, 0, 2]
    store = vcodes.open(encoded)
    assert sorted(store.classes[n] for n in store.table().label[54:]) == ["dog"] * 2 + ["other"] * 2
