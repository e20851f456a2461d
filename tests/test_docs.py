"""The Python in the manual runs, each page's from top to bottom."""

import re
import shutil
from pathlib import Path

import pytest

import vcodes

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, encoded, drawn, monkeypatch):
    monkeypatch.chdir(encoded.parent)
    monkeypatch.delenv("VCODES_STORE", raising=False)
    shutil.copytree(drawn, "videos")
    shutil.copy(next(drawn.glob("train/*/*.mp4")), "video.mp4")
    vcodes.shard(encoded, "shards")
    exec(compile("\n".join(snippets(page)), page.name, "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
