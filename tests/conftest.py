import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import vcodes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real videos and annotations. Tests that need it skip without it."""
    folder = os.environ.get("VCODES_TEST_DATA")
    if not folder:
        pytest.skip("VCODES_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def plug_in(monkeypatch):
    """Puts a package with the entry point `toy` on the path, as installing it would."""
    monkeypatch.syspath_prepend(Path(__file__).with_name("plugin"))


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    """A recipe for feature codes, whose ResNet is a folder that `transformers` wrote."""
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    folder = tmp_path_factory.mktemp("backbone")
    shape = {"embedding_size": 16, "hidden_sizes": [16, 32, 32, 32], "depths": [1, 1, 1, 2]}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        ResNetForImageClassification(ResNetConfig(layer_type="basic", **shape)).save_pretrained(
            folder
        )
    settings = f"pretrained = '{folder}'\nfrozen_blocks = 2\ncodebooks = 8\nentries = 32"
    (folder / "recipe.toml").write_text(f'architecture = "features"\n{settings}')
    return folder / "recipe.toml"


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """12 training and 6 test videos of 64 frames, in three classes. Read only."""
    from vcodes.jobs.demo import draw_dataset

    root = tmp_path_factory.mktemp("drawn") / "videos"
    draw_dataset(root, {"train": 4, "test": 2})
    return root


@pytest.fixture(scope="session")
def encoded_once(drawn, tmp_path_factory):
    url = tmp_path_factory.mktemp("encoded") / "codes.zarr"
    vcodes.encode("folder", drawn, url, size=32, frames=24, tasks=3, progress=False)
    return url


@pytest.fixture
def encoded(encoded_once, tmp_path):
    """The drawn videos at 32 px, in three tasks. Each has clips of 24, 24 and 16 frames."""
    return Path(shutil.copytree(encoded_once, tmp_path / "codes.zarr"))
