import pytest

from tests.store import building


@pytest.fixture
def url(tmp_path):
    return tmp_path / "codes.zarr"


@pytest.fixture
def store(url):
    return building.new_store(url)
