"""The README's picture: the top of `vcodes view`, on the videos that `vcodes demo` draws.

python benchmarks/picture.py docs/view.png
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
VIEW = "view --store demo/codes.zarr --dataset folder --root demo/videos --clips 4"

with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
    for command in ("demo --out demo", VIEW):
        subprocess.run([sys.executable, "-m", "vcodes", *command.split()], cwd=work, check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    page = browser.new_page(offline=True, viewport={"width": 1090, "height": 490})
    page.goto(Path(work, "view.html").as_uri())
    page.wait_for_function("document.querySelector('video').currentTime > 0.2")
    page.screenshot(path=sys.argv[1])
