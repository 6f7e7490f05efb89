"""Opens pages in headless Chromium, with no network."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import traces
from playwright.sync_api import sync_playwright

BINARIES = Path(os.environ["KERNSPAN_BINARIES"])
RECORDINGS = Path(__file__).parents[1] / "e2e" / "recordings"


def kernspan(folder, *arguments):
    done = subprocess.run(
        [BINARIES / "kernspan", *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def page_of(tmp_path_factory):
    """The page of a function in `traces`, or of a recording. The trace file is beside it."""
    made = {}

    def make(name):
        if name not in made:
            folder = tmp_path_factory.mktemp("page")
            if hasattr(traces, name):
                file = folder / "my trace.jsonl"
                file.write_text("".join(getattr(traces, name)()))
            else:
                file = Path(shutil.copy(RECORDINGS / f"{name}.otlp.zst", folder))
            made[name] = folder / kernspan(folder, "view", file.name).strip()
        return made[name]

    return make


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, page_of):
    """Opens a page. The test fails if that logs, throws or fetches anything."""
    faults, contexts = [], []

    def open_page(page, address="", width=1400, **options):
        path = page if isinstance(page, Path) else page_of(page)
        viewport = {"width": width, "height": 900}
        contexts.append(browser.new_context(offline=True, viewport=viewport, **options))
        tab = contexts[-1].new_page()
        tab.set_default_timeout(30_000)
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", lambda line: faults.append(line.text))
        tab.on("dialog", lambda dialog: faults.append(dialog.dismiss()))
        tab.on(
            "request",
            lambda it: it.url.startswith(path.as_uri()) or faults.append(it.url),
        )
        tab.goto(path.as_uri() + address)
        return tab

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
