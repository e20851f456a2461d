"""Stopping and resuming, ranks, and the command."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vcodes
from tests.continual.stopping import assert_stops_change_nothing, figures, final_weights
from tests.store.building import command

QUICK = shlex.split("--dataset folder --tasks 3 --size 32 --frames 16 --set batch-size=8")


@pytest.mark.parametrize("method", ["cram", "gdumb", "vclimb"])
def test_a_run_stopped_before_each_checkpoint_ends_the_same(learn, tmp_path, monkeypatch, method):
    settings = {"method": method, "epochs": 2, "budget": 24_000}
    assert_stops_change_nothing(learn, tmp_path, monkeypatch, settings)


def test_a_buffer_without_its_checkpoint_does_not_leak_later_tasks(learn, tmp_path):
    first = learn(method="h264", epochs=1)
    (tmp_path / "run/result.json").unlink()
    (tmp_path / "run/training/classifier.checkpoint").write_bytes(b"damaged")
    assert figures(learn(method="h264", epochs=1)) == figures(first)


def test_a_folder_belongs_to_one_run(learn, drawn, tmp_path):
    first = learn(method="smile", epochs=1)
    assert learn(method="smile", epochs=1, root=shutil.copytree(drawn, tmp_path / "moved")) == first
    with pytest.raises(vcodes.InputError, match="differs in seed"):
        learn(method="smile", epochs=1, seed=1)
    with pytest.raises(vcodes.InputError, match="not a run and is not empty"):
        learn("moved", method="smile")


def test_a_run_that_failed_before_its_first_epoch_can_be_corrected(learn):
    with pytest.raises(vcodes.InputError, match="no room"):
        learn(method="gdumb", budget=100, epochs=1)
    assert learn(method="gdumb", epochs=1).buffer_bytes > 100


def test_the_two_seeds_are_apart(learn, tmp_path):
    settings = {"method": "smile", "epochs": 1}
    plain, reseeded = learn("a", **settings), learn("b", seed=1, **settings)
    assert plain.tasks == reseeded.tasks != learn("c", order_seed=1, **settings).tasks
    assert final_weights(tmp_path / "a") != final_weights(tmp_path / "b")


def test_the_cache_changes_nothing(learn, drawn, tmp_path):
    cached = learn(method="h264", epochs=1)
    settings = cached.settings | {"options": {}}
    vcodes.learn(out=tmp_path / "streamed", cache=0, workers=1, progress=False, **settings)
    assert final_weights(tmp_path / "streamed") == final_weights(tmp_path / "run")


def test_the_commands_under_torchrun(drawn, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    learn = ["-m", "vcodes", "learn", *QUICK, "--root", drawn, "--workers=1", "--out", "run"]
    run = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run([*launch, "--local-addr=127.0.0.1", *learn, "--json"], **run)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [stage["buffer_clips"] for stage in result["stages"]] == [16, 32, 48]
    assert len(result["correct"]) == 6
    assert result["train_accuracy"] > 0.8
    assert set(vcodes.open(tmp_path / "run/buffer/codes.zarr").table()["version"]) == {"v3"}
    assert "| cram | 1 |" in subprocess.run(command("report", "run"), **run).stdout
    wrong = subprocess.run(command("learn", *QUICK, "--set", "epocs=1", "--out", "x"), **run)
    assert wrong.stderr.startswith("Error: there is no setting epocs")


def test_the_example_of_an_own_loop(drawn, tmp_path):
    for day, motion in (("monday", "slide"), ("tuesday", "pulse")):
        shutil.copytree(drawn / "train" / motion, tmp_path / day / motion)
    script = Path(__file__).parents[2] / "examples/rehearse.py"
    done = subprocess.run(
        [sys.executable, script, "monday", "tuesday"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"tuesday: loss (\S+), keeping 16 clips", done.stdout)[1]) < 0.3
    table = vcodes.open(tmp_path / "buffer.zarr").table()
    assert table.groupby("label")["refreshes"].max().tolist() == [1, 0]
