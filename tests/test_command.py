"""The command line as a user meets it."""

import json
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest

from vcodes.cli import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command line in a folder of its own, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VCODES_STORE", raising=False)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["vcodes", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        assert bool(stop.value.code) == fails, stop.value.code
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in line else printed or stop.value.code

    return run


def test_the_main_job_and_its_upkeep(run, encoded, drawn):
    data = f"--dataset folder --root {drawn} --tasks 3"
    assert run(f"encode {data} --split train --split test --task 0 --json")["clips"] == 0
    assert "Trained v2 on 36 clips" in run(f"train --version v2 --from v1 {data}")
    assert "2 tars" in run("shard --out shards")
    assert "Would refresh 54 clips" in run("refresh --to v2 --dry-run")
    undo = run("refresh --from v1 --to v2 --json")["undo_commit"]
    assert "No refresh is under way" in run("refresh --abort")
    assert "v2 (current): 54 clips" in run("info")
    assert "behind it" in run("info shards")
    assert "intact" in run("verify shards")
    assert "54 clips, version v1" in run(f"restore {undo}")
    assert run("log --json")[-1]["action"] == "restore"
    assert "not a size" in run("evict --budget lots", fails=True)
    assert run("gc --json")["freed_bytes"] > 0
    assert run("verify --json")["intact"]


def test_the_store_comes_from_the_environment(run, encoded_once, monkeypatch):
    assert "there is no store" in run("info", fails=True)
    monkeypatch.setenv("VCODES_STORE", str(encoded_once))
    assert run("info --json")["splits"] == {"test": 18, "train": 36}


def test_it_says_its_release(run):
    assert run("--version") == f"vcodes {version('vcodes')}\n"


def test_a_printed_recipe_can_be_used(run, drawn, tmp_path):
    assert {"folder", "ek100"} <= run("recipes --json")["datasets"].keys()
    (tmp_path / "mine.toml").write_text(run("recipes folder"))
    (tmp_path / "codec.toml").write_text(run("recipes tiny"))
    line = f"encode --dataset mine.toml --compressor codec.toml --root {drawn} --dry-run --json"
    assert run(line)["code_bytes"] == 36 * 1472


def test_the_demo_learns_its_classes(run):
    printed = run("demo")
    assert "Refreshed 192 clips" in printed
    accuracy = float(printed.splitlines()[-1].split("%")[0].split()[-1])
    assert accuracy > 80


@pytest.mark.parametrize("arguments", [["--help"], ["info"]])
def test_quick_commands_import_nothing_heavy(encoded, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "vcodes", *arguments]
    done = subprocess.run(command, cwd=encoded.parent, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "webdataset", "pandas", "zarr"}


def test_a_mistake_gives_one_message_and_no_traceback(tmp_path):
    command = [sys.executable, "-m", "vcodes", "encode", "--dataset", "ek100"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1
    assert "data/ek100" in done.stderr
