"""What a person sees on a page, and does with it. The script is asked only where a canvas has what."""

CANVASES = {"waterfall": "#waterfall canvas", "chart": "#latency canvas"}


def words(tab, selector):
    return " ".join(tab.inner_text(selector).split())


def texts(tab, selector):
    return [" ".join(it.split()) for it in tab.locator(selector).all_inner_texts()]


def lanes(tab, timeline="waterfall"):
    """As a screen reader gets them."""
    return tab.locator(f"{CANVASES[timeline]} li").all_text_contents()


def column(tab, table, title):
    place = texts(tab, f"{table} th").index(title) + 1
    return texts(tab, f"{table} tbody td:nth-child({place}):not([colspan])")


def place_of(tab, test, timeline="waterfall"):
    """The middle of the first `item` that meets a test in JavaScript."""
    return tab.evaluate(
        f"""() => {{
          const item = {timeline}.rows.flatMap((row) => row.items).find((item) => {test});
          const box = {timeline}.boxOf(item);
          return {{ x: box.left + box.width / 2, y: box.top + box.height / 2 }};
        }}"""
    )


def click_on(tab, test, timeline="waterfall"):
    tab.click(CANVASES[timeline], position=place_of(tab, test, timeline))


def drag(tab, timeline, start, end):
    """From one share of the time in view to another."""
    canvas = tab.locator(CANVASES[timeline])
    canvas.hover(position={"x": 200, "y": 8})
    box, margin = canvas.bounding_box(), tab.evaluate(f"{timeline}.margin")
    left, width = box["x"] + margin, box["width"] - margin
    tab.mouse.move(left + start * width, box["y"] + 8)
    tab.mouse.down()
    tab.mouse.move(left + end * width, box["y"] + 8, steps=3)
    tab.mouse.up()


def view(tab):
    """What the waterfall has in view, in microseconds from the request's start."""
    times = "[waterfall.view.start, waterfall.view.end]"
    return tab.evaluate(f"{times}.map((it) => Math.round((it - waterfall.zero) / 1e3))")


def selected(tab, timeline="waterfall"):
    return words(tab, CANVASES[timeline].replace("canvas", ".details"))


def painted(tab, lane, *looks):
    """The share of the pixels in a lane's first row that have these colours."""
    return tab.evaluate(
        """([title, looks]) => {
          const { canvas, margin, width } = waterfall, pen = canvas.getContext("2d");
          const lane = waterfall.lanes.find((it) => it.title === title);
          const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
          copy.drawImage(canvas, 0, 0);
          const { data } = copy.getImageData(margin, lane.top, width - margin, lane.rowHeight - 1);
          const colours = looks.map((look) => waterfall.colour(look).match(/\\w\\w/g).map((it) => parseInt(it, 16)));
          let sum = 0;
          for (let at = 0; at < data.length; at += 4) {
            const isNear = (colour) => colour.every((part, index) => Math.abs(part - data[at + index]) < 12);
            sum += colours.some(isNear) ? data[at + 3] / 255 : 0;
          }
          return sum / (data.length / 4);
        }""",
        [lane, looks],
    )


def tab_to(tab, selector):
    for _ in range(150):
        tab.keyboard.press("Tab")
        if tab.evaluate("(it) => document.activeElement.matches(it)", selector):
            return
    raise AssertionError(f"Tab never reaches {selector}")


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def wait_for_address(tab):
    """Zooming and typing reach the address bar a moment later."""
    tab.wait_for_function("() => location.hash.slice(1) === String(address)")
