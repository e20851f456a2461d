import copy
import shutil

import pytest

import vcodes
from tests.shards import stores


@pytest.fixture(scope="session")
def shard_models():
    first = stores.compressor()
    second = copy.deepcopy(first)
    next(second.parameters()).data *= 0.5
    return first, second


@pytest.fixture(scope="session")
def sharded_store(tmp_path_factory, shard_models):
    folder = tmp_path_factory.mktemp("sharded")
    store = stores.fill(stores.new_store(folder / "codes.zarr", shard_models[0]))
    stores.shard(store, folder / "shards")
    return store, folder / "shards"


@pytest.fixture(scope="session")
def store(sharded_store):
    """Shared by all tests, so never changed: 237 train clips and 43 test clips."""
    return sharded_store[0]


@pytest.fixture(scope="session")
def shards(sharded_store):
    return sharded_store[1]


@pytest.fixture
def own_store(store, tmp_path):
    folder = shutil.copytree(
        store.url, tmp_path / "codes.zarr", ignore=shutil.ignore_patterns("shards")
    )
    return vcodes.open(folder)


@pytest.fixture
def own_shards(shards, tmp_path):
    return shutil.copytree(shards, tmp_path / "shards")
