"""The pages in a real browser, and clips as MP4 files."""

import shutil

import pytest
import torch
from playwright.sync_api import sync_playwright

import vcodes
from vcodes.compressors.quality import psnr
from vcodes.jobs.decode import decode
from vcodes.jobs.picking import Choice
from vcodes.report.runs import write_report
from vcodes.report.store import write_view
from vcodes.store.freeing import gc

HOSTILE = '"><img src=x onerror=alert(1)>'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page, which must ask for no other file and raise no error or dialog."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))

    def visit(path):
        own = path.as_uri(), "data:"
        page.on("request", lambda asked: asked.url.startswith(own) or trouble.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


@pytest.fixture
def refreshed(encoded):
    store = vcodes.open(encoded)
    store.add_compressor("v2", store.compressor(), "v1")
    vcodes.refresh("v1", "v2", store, progress=False)
    return store


def test_the_page_plays_filters_and_counts(refreshed, drawn, tmp_path, visit):
    videos = shutil.copytree(drawn, tmp_path / "videos")
    (videos / "train/slide/broken.mp4").write_text("no video")
    vcodes.encode("folder", videos, refreshed, tasks=3, workers=1, progress=False)
    for video in videos.glob("*/pulse/*"):
        shutil.copy(next(videos.glob("train/bounce/*")), video)
    row = {"video": [HOSTILE], "start": [0], "label": [HOSTILE]}
    refreshed.append(refreshed.codes(refreshed.table()["clip_id"][:1]), row)
    write_view(refreshed, tmp_path / "page.html", Choice(), 7, 0, "folder", videos)
    page = visit(tmp_path / "page.html")

    page.wait_for_function("document.querySelector('video').currentTime > 0")
    assert page.evaluate("document.querySelector('video').videoWidth") == 32
    assert page.locator("figure:visible").count() == 7
    for label, titles in {
        "slide": ["source", "v1, before the refresh", "v2"] * 2,
        "pulse": ["v1, before the refresh", "v2"] * 2,
        HOSTILE: ["v2"],
    }.items():
        page.select_option("[data-field=label]", label=label)
        assert page.locator("figure:visible span").all_inner_texts() == titles
    page.select_option("[data-field=task]", "=2")
    assert page.locator("figure:visible").count() == 0
    assert page.locator("#by-split td:nth-child(2)").all_inner_texts() in (
        ["18", "37"],
        ["37", "18"],
    )
    assert page.locator("#by-label th[scope=row]").all_inner_texts()[-1] == HOSTILE
    assert "train/slide/broken.mp4" in page.locator("details").text_content()
    assert page.locator("img").count() == 0


def test_the_report_in_a_browser(drawn, tmp_path, visit):
    settings = {"method": "smile", "tasks": 3, "size": 16, "epochs": 1, "workers": 1}
    vcodes.learn("folder", drawn, out=tmp_path / "run", name=HOSTILE, **settings)
    write_report([tmp_path / "run"], tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator("h3").all_inner_texts() == [HOSTILE]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True]
    assert page.locator("td[style]").count() == 6


def test_stores_with_less_to_show(refreshed, tmp_path):
    def videos_shown(store):
        write_view(store, tmp_path / "page.html", Choice(), 3, 0)
        return (tmp_path / "page.html").read_text("utf-8").count("<video")

    assert videos_shown(refreshed) == 6
    gc(refreshed)
    assert videos_shown(refreshed) == 3
    refreshed.evict(refreshed.table()["clip_id"])
    assert videos_shown(refreshed) == 0


def test_decode_writes_the_real_frames(encoded, tmp_path):
    store = vcodes.open(encoded)
    video = store.table()["video"][0]
    files, chosen = decode(store, tmp_path / "out", Choice(video=video), 100, 0)
    assert [file["start"] for file in files] == [0, 0.96, 1.92]
    (last,) = vcodes.read_clips(files[2]["file"], size=32, frames=24)
    assert (chosen, last.frames) == (3, 16)
    expected = store.compressor().decode(store.codes([files[2]["clip_id"]]))
    assert psnr(torch.as_tensor(last.pixels)[None], expected, [16]) > 27
    assert len(decode(store, tmp_path / "out", Choice(split="test", label="slide"), 4, 0)[0]) == 4
    with pytest.raises(vcodes.InputError, match="no such clip"):
        decode(store, tmp_path / "out", Choice(clip=5), 1, 0)


def test_a_notebook_shows_names_as_text(encoded):
    store = vcodes.open(encoded)
    store.append(
        store.codes(store.table()["clip_id"][:1]),
        {"video": ["v"], "start": [0], "label": [HOSTILE]},
    )
    assert "55 of 32 px" in store._repr_html_()
    assert "&lt;img" in store._repr_html_()
    assert "<img" not in store._repr_html_()
