import pytest

from vcodes.recipe import recipe_text


@pytest.fixture
def root(tmp_path):
    """A dataset's folder. Its name is no split's, as that of `tmp_path` might be."""
    (tmp_path / "download").mkdir()
    return tmp_path / "download"


@pytest.fixture
def lay(root):
    """Make empty files under the root, and files with the given text or bytes."""

    def lay(*paths, holding=""):
        for path in paths:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(holding.encode() if isinstance(holding, str) else holding)

    return lay


@pytest.fixture
def edited(tmp_path):
    """A user's copy of a shipped recipe, with one piece of its text replaced."""

    def edited(name, old, new):
        text = recipe_text("datasets", name)
        assert old in text
        (tmp_path / "mine.toml").write_text(text.replace(old, new))
        return tmp_path / "mine.toml"

    return edited
