"""How long pages take to open in Chromium, beside a file with only a heading.

usage: benchmark.py PAGE...
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

ROUNDS = 5
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def seconds(tab, action):
    began = time.perf_counter()
    action()
    tab.evaluate(PAINTED)
    return time.perf_counter() - began


def measure(browser, page):
    """The seconds until it is painted, until another request is, and until a search is."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    tab = context.new_page()
    times = [seconds(tab, lambda: tab.goto(page.resolve().as_uri()))]
    if tab.is_visible("#search"):
        times.append(seconds(tab, lambda: tab.keyboard.press("j")))
        times.append(seconds(tab, lambda: tab.fill("#search", "e")))
    context.close()
    return times


with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    control = Path(folder, "control.html")
    control.write_text("<h1>control</h1>")
    for path in [control, *map(Path, sys.argv[1:])]:
        rounds = [measure(chromium, path) for _ in range(ROUNDS)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        figures = zip(["opens", "next request", "search"], medians, strict=False)
        print(
            f"{path.name}: {path.stat().st_size / 1e6:.1f} MB;",
            ", ".join(f"{what} {median:.2f} s" for what, median in figures),
        )
