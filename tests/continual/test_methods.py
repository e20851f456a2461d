import json
import sqlite3

import numpy as np
import pytest
import torch

import vcodes
from tests.continual import own_methods
from vcodes.continual.methods import SHIPPED
from vcodes.continual.pixel_buffer import PixelBuffer
from vcodes.store.verify import verify

BUDGET = 24_000
# The classes are motions, which one frame does not show; and features learnt on a single class.
FORGETFUL = ("finetune", "online", "smile", "exstream")
OWN = "tests.continual.own_methods"


@pytest.mark.parametrize("method", [name for name in SHIPPED if name != "remind"])
def test_every_method_learns_within_its_budget(learn, tmp_path, method):
    # A segment for each version; an exemplar of each class for the correction.
    budget = 60_000 if method in ("stale", "drift-free", "bic") else BUDGET
    result = learn(method=method, budget=budget, epochs=16, jpeg_quality=30)
    saved = json.loads((tmp_path / "run/result.json").read_text())
    assert saved["final_accuracy"] == result.correct.count("1") / 6
    assert saved["settings"]["method"] == method
    if method.startswith("joint"):
        assert len(saved["accuracy_matrix"]) == 1
    else:
        assert [row.count(None) for row in saved["accuracy_matrix"]] == [2, 1, 0]
        assert saved["accuracy_matrix"][0][0] == 1  # no other class is known yet
    assert result.train_accuracy > 0.6 or method in FORGETFUL
    sizes = [stage.buffer_bytes for stage in result.stages]
    if method in ("rgb-unbounded", "offline"):
        assert sizes == [n * 4 * 64 * 32 * 32 * 3 for n in (1, 2, 3)]
    elif method in ("finetune", "joint", "joint-pixels", "online", "slda"):
        assert not any(sizes)
    else:
        assert 0 < min(sizes) <= max(sizes) <= budget
    if method == "finetune":
        assert result.forgetting == 1


def test_cram_refreshes_in_place_and_keeps_one_decoder(learn, buffer_of):
    result, store = learn(budget=BUDGET), buffer_of()
    table = store.table()
    assert verify(store.url) == []
    assert set(table["version"]) == {"v3"}
    assert (table["refreshes"] == 2 - table["task"]).all()
    assert len(table) < 48
    assert np.ptp(table["task"].value_counts().reindex(range(3))) <= 1
    assert [name for name, v in store.state.versions.items() if v.weights] == ["v3"]
    assert result.buffer_bytes == sum(map(store.files.tree_size, ["segments", "rows"]))
    assert [store.classes[n] for n in table.groupby("task")["label"].first()] == [
        names[0] for names in result.tasks
    ]


def test_refreshing_matters_where_the_compressor_changes(learn, buffer_of, drawn):
    """Fitted afresh, a compressor reads old codes as noise."""
    results = {}
    for method in ("cram", "stale", "drift-free"):
        results[method] = learn(method, method=method, compressor_start="afresh")
    store = buffer_of("stale")
    first = store.table().query("task == 0").sort_values(["video", "start"])[:4]
    assert set(store.table()["version"]) == {"v1", "v2", "v3"}
    clips = vcodes.read_clips(drawn / first["video"].iloc[0], size=32, frames=16)
    source = torch.stack([clip.pixels for clip in clips]).float()
    stale, refreshed = (
        (s.compressor("v3").decode(s.codes(first["clip_id"])) - source).abs().mean()
        for s in (store, buffer_of("cram"))
    )
    assert refreshed < stale / 2
    assert results["drift-free"].train_accuracy > 0.8
    assert results["drift-free"].model_bytes > 2 * results["cram"].model_bytes


@pytest.mark.parametrize("settings", [{"method": "frozen"}, {"base": 2, "tasks": 1}])
def test_a_frozen_compressor_stays_v1(learn, buffer_of, settings):
    result = learn(epochs=1, **settings)
    assert buffer_of().versions == ["v1"]
    assert not buffer_of().table()["refreshes"].any()
    assert [len(names) for names in result.tasks] == ([2, 1] if "base" in settings else [1] * 3)


def test_pixel_buffers_hold_what_their_methods_say(learn, tmp_path):
    def frames_kept(method, **settings):
        learn(method, method=method, packing="raw", epochs=1, **settings)
        table = PixelBuffer(tmp_path / method / "buffer/pixels.sqlite", 0, "task").table
        return table.assign(kept=table["bytes"] / (32 * 32 * 3))

    smile = frames_kept("smile")
    assert smile["kept"].tolist() == [1] * 12
    assert smile["example"].is_unique
    assert frames_kept("vclimb", options={"frames": 4})["kept"].tolist() == [4] * 48
    gdumb = frames_kept("gdumb", budget=6 * 16 * 32 * 32 * 3)
    assert gdumb.groupby("label")["video"].nunique().tolist() == [2, 2, 2]
    with sqlite3.connect(tmp_path / "gdumb/buffer/pixels.sqlite") as database:
        assert database.execute("PRAGMA freelist_count").fetchone() == (0,)


def test_the_learned_augmenter_and_mixup(learn, buffer_of):
    result = learn(augment="learned", mixup=0.2, epochs=12)
    assert buffer_of().compressor().augmenter is not None
    assert result.train_accuracy > 0.6


def test_a_past_task_cannot_be_read(learn):
    with pytest.raises(vcodes.InputError, match="task 0 is over"):
        learn(method=f"{OWN}:Hoarder", epochs=1)


def test_a_method_keeps_nothing_of_the_test_clips(learn):
    learn(method=f"{OWN}:Peeker", epochs=1)
    counts, videos, columns = zip(*own_methods.Peeker.counts, strict=True)
    assert counts == (0, 0, 0)
    assert [len(names) for names in videos] == [4, 4, 4]
    assert all(name.startswith("train/") for name in set().union(*videos))
    assert "source" not in columns[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": f"{OWN}:Greedy"}, "over the budget"),
        ({"method": f"{OWN}:Absent"}, "cannot import the method"),
        ({"method": "json:JSONDecoder"}, "not a subclass of vcodes.Method"),
        ({"method": "remix"}, "there is no method 'remix', only cram"),
        ({"method": "h264", "options": {"quality": 3}}, "options of h264: quality"),
        ({"method": "gdumb", "budget": 100}, "no room for one clip"),
        ({"method": "gdumb", "learning_rate": 1e38}, "diverged"),
        ({"tasks": 4}, "only 3 classes"),
        ({"tasks": 0}, "Deal its classes"),
        ({"epoch": 3}, "epoch: Extra inputs"),
        ({"budget": "lots"}, "not a size"),
        ({"labels": "video"}, "list of class numbers"),
        ({"evaluate_on": "val"}, "the labelled splits are test"),
    ],
)
def test_mistakes_are_named(learn, settings, message):
    with pytest.raises(vcodes.InputError, match=message):
        learn(**{"epochs": 1} | settings)
