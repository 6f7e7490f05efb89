"""Uses a page in headless Chromium as a person would, and prints what it showed as JSON."""

import json
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

DRAWN = """() => {
  const canvas = document.getElementById("waterfall");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return new Set(new Uint32Array(data.buffer)).size;
}"""
CENTRE_OF_FIRST_KERNEL = """() => {
  const span = waterfall.lanes.find((lane) => lane.isDevice).rows[0][0];
  return { x: waterfall.xOf((span.start + span.end) / 2), y: span.top + 8 };
}"""

STALLS = "waterfall.lanes[1].rows.map((row) => row.map((span) => span.name))"
CENTRE_OF_SECOND_STALL = """() => {
  const span = waterfall.lanes[1].rows[0][1];
  return { x: waterfall.xOf((span.start + span.end) / 2), y: span.top + 8 };
}"""


def browse(page, seen):
    for name in ("headline", "notes", "percentiles", "choice", "request", "tables"):
        seen[name] = page.inner_text(f"#{name}")
    seen["title"] = page.title()
    seen["images"] = page.locator("img").count()
    rows = page.locator("#list tbody tr")
    seen["rows"] = rows.all_inner_texts()
    if not seen["rows"]:
        return
    seen["lanes"] = page.evaluate("waterfall.lanes.map((lane) => lane.title)")
    seen["colours"] = page.evaluate(DRAWN)

    causes = page.locator("#causes button")
    seen["verdict"], seen["causes"] = (
        page.inner_text("#verdict"),
        causes.all_inner_texts(),
    )
    seen["hint"] = page.inner_text("#hint")
    seen["stack"] = page.locator("#stack li").all_inner_texts()
    seen["shaded"] = [page.evaluate("waterfall.shaded")]
    causes.first.click()
    seen["shaded"].append(page.evaluate("waterfall.shaded"))

    def view():
        return page.evaluate("[waterfall.start, waterfall.end].map(Math.round)")

    canvas = page.locator("#waterfall")
    if "Stalls" in seen["lanes"]:
        seen["stalls"] = page.evaluate(STALLS)
        canvas.click(position=page.evaluate(CENTRE_OF_SECOND_STALL))
        seen["details"] = page.inner_text("#details")
        return
    kernel = page.evaluate(CENTRE_OF_FIRST_KERNEL)
    seen["whole"] = view()
    canvas.click(position=kernel)
    seen["details"] = page.inner_text("#details")
    canvas.hover(position=kernel)
    seen["tip"] = page.inner_text("#tip")
    page.mouse.wheel(0, -400)
    page.wait_for_function("() => waterfall.end < waterfall.whole.end")
    seen["zoomed"] = view()
    page.click("#zoom-all")
    canvas.dblclick(position=kernel)
    seen["fitted"] = view()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 600, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 10)
    page.mouse.up()
    seen["dragged"] = view()
    rows.last.click()
    seen["last"] = page.inner_text("#request")
    seen["last_verdict"] = page.inner_text("#verdict")
    page.select_option("#group", index=1)
    seen["other"] = page.inner_text("#request")
    seen["other_is_explained"] = page.is_visible("#why")


def main():
    seen = {"faults": [], "fetched": []}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        page = browser.new_context(offline=True).new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: seen["faults"].append(str(error)))
        page.on("console", lambda line: seen["faults"].append(line.text))
        page.on("dialog", lambda dialog: seen["faults"].append(dialog.dismiss()))
        page.on("request", lambda request: seen["fetched"].append(request.url))
        page.goto(Path(sys.argv[1]).resolve().as_uri())
        browse(page, seen)
    json.dump(seen, sys.stdout)


main()
