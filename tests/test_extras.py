"""What needs an extra that is not installed says how to install it."""

import subprocess
import sys

import pytest

WITHOUT = "import sys; sys.modules[sys.argv.pop(1)] = None; from vcodes.cli import main; main()"
ENCODE = ["encode", "--dataset", "folder", "--size", "32", "--root"]


@pytest.mark.parametrize(
    ("module", "arguments", "extra", "package"),
    [
        ("s3fs", ["info", "s3://bucket/codes.zarr"], "s3", "s3fs"),
        ("s3fs", [*ENCODE, "s3://bucket/videos"], "s3", "s3fs"),
        ("aiohttp", ["verify", "http://localhost/shards"], "http", "fsspec[http]"),
        ("ray", [*ENCODE, "videos", "--engine", "ray"], "ray", "ray"),
        ("huggingface_hub", [*ENCODE, "videos", "--compressor", "resnet18"], "hub", "huggingface"),
    ],
)
def test_the_error_names_the_command(module, arguments, extra, package, drawn, tmp_path):
    (tmp_path / "videos").symlink_to(drawn)
    command = [sys.executable, "-c", WITHOUT, module, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (message,) = done.stderr.splitlines()
    assert f'pip install ".[{extra}]"' in message
    assert f'pip install "{package}' in message
