import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real videos and annotations. Tests that need it skip without it."""
    folder = os.environ.get("VCODES_TEST_DATA")
    if not folder:
        pytest.skip("VCODES_TEST_DATA is not set")
    return Path(folder).resolve()
