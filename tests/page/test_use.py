"""The keyboard, the wheel, small screens and dark ones."""

import pytest
from traces import trace_id
from using import (
    column,
    lanes,
    press,
    selected,
    tab_to,
    texts,
    view,
    wait_for_address,
    words,
)

NOTE_KEYS = """() => {
  window.swallowed = [];
  addEventListener("keydown", (event) => event.defaultPrevented && swallowed.push(event.key));
}"""


@pytest.mark.parametrize(
    "place", ["#list tbody a", "#latency canvas", "#waterfall canvas", "#search"]
)
def test_the_browser_keeps_its_own_keys(visit, place):
    tab = visit("server")
    tab.evaluate(NOTE_KEYS)
    tab.focus(place)
    press(tab, "Control+f", "F5", "Control+0", "Control+l", "Control+k", "PageDown")
    press(tab, "Alt+ArrowRight", "Space", "Tab")
    assert tab.evaluate("swallowed") == []
    assert not tab.evaluate("(it) => document.activeElement.matches(it)", place)


def test_keys_alone_lead_from_a_cause_to_a_kernels_launch(visit):
    tab = visit("server")
    press(tab, "?")
    assert "go from a kernel to its launch" in words(tab, "#keys")
    tab_to(tab, "#causes .cause:nth-child(3) button")
    press(tab, "Enter")
    assert column(tab, "#list", "Cause") == ["Kernel ran longer: gemm"]
    tab_to(tab, "#list tbody a")
    press(tab, "Enter")
    assert trace_id(150) in words(tab, "#request-place")

    tab_to(tab, "#waterfall canvas")
    press(tab, "ArrowDown", "ArrowDown")
    assert selected(tab).startswith("tokenize")
    press(tab, "ArrowRight")
    assert selected(tab).startswith("forward")
    press(tab, "ArrowDown", "l")
    assert selected(tab).startswith("gemm")
    press(tab, "l")
    assert selected(tab).startswith("cudaLaunchKernel")
    press(tab, "Enter")
    assert view(tab)[1] - view(tab)[0] == 3
    press(tab, "Escape", "0", "+")
    assert (selected(tab), view(tab)) == ("", [2001, 6002])
    press(tab, "Shift+ArrowLeft")
    wait_for_address(tab)
    tab.reload()
    assert view(tab) == [1000, 5002]


def test_keys_work_the_chart_the_list_the_search_and_the_tables(visit):
    tab = visit("server")
    tab_to(tab, "#latency canvas")
    press(tab, "ArrowRight", "ArrowRight", "ArrowRight")
    assert "cause Garbage collection" in selected(tab, "chart")
    press(tab, "Enter")
    assert trace_id(110) in words(tab, "#request-place")
    for key, trace in [("k", 70), ("k", 90), ("j", 70)]:
        press(tab, key)
        assert trace_id(trace) in words(tab, "#request-place")

    press(tab, "/")
    tab.keyboard.type("number>297 ")
    assert words(tab, "#list-title") == "Found: 3"
    tab_to(tab, "#list th button")
    press(tab, "Enter")
    tab_to(tab, "#list tbody a")
    press(tab, "End", "ArrowUp", "Enter")
    assert trace_id(299) in words(tab, "#request-place")

    tab_to(tab, "#tables th button")
    press(tab, "Enter", "Enter")
    names = column(tab, "#tables section:first-child", "Name")
    assert names == ["tokenize", "request", "log", "forward"]


@pytest.mark.parametrize("canvas", ["#latency canvas", "#waterfall canvas"])
def test_the_wheel_scrolls_the_page_and_zooms_only_with_ctrl(visit, canvas):
    tab = visit("server")
    tab.hover(canvas)
    top = tab.evaluate("scrollY")
    tab.mouse.wheel(0, 60)
    tab.wait_for_function("(top) => scrollY >= top + 60", arg=top)
    tab.mouse.wheel(0, -60)
    tab.wait_for_function("(top) => scrollY <= top", arg=top)
    assert tab.evaluate("String(address)") == ""
    tab.keyboard.down("Control")
    tab.mouse.wheel(0, -100)
    tab.wait_for_function("() => /(time|zoom)=/.test(location.hash)")


@pytest.mark.parametrize("name", ["vllm-restart", "unmarked-steps", "markup"])
def test_all_fits_in_400_pixels(visit, name):
    tab = visit(name, width=400)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 400
    assert tab.evaluate("[chart, waterfall].every((it) => it.width - it.margin > 280)")
    assert tab.is_visible("#list >> text=Cause")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_and_each_colour_has_a_legend(visit, scheme):
    tab = visit("vllm-restart", color_scheme=scheme)
    brightness, contrasts = tab.evaluate(
        """() => {
          const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
          const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
            .reduce((all, part, index) => all + [0.2126, 0.7152, 0.0722][index] * linear(part / 255), 0.05);
          const card = luminance(getComputedStyle(byId("matters")).backgroundColor);
          const texts = ["h2", ".quiet", "a", ".failed", ".slow"].map((it) => luminance(getComputedStyle(document.querySelector(it)).color));
          return [card, texts.map((it) => Math.max(it / card, card / it))];
        }"""
    )
    assert (brightness > 0.5) == (scheme == "light")
    assert min(contrasts) >= 4.5
    for timeline, place in [("chart", "#latency"), ("waterfall", "#waterfall")]:
        items = f"{timeline}.rows.flatMap((row) => row.items)"
        looks = tab.evaluate(f"[...new Set({items}.map((it) => it.look))]")
        keys = tab.locator(f"{place} .legend i").evaluate_all(
            "(all) => all.map((it) => it.style.color)"
        )
        assert {f"var(--{look})" for look in looks} <= set(keys)
    assert texts(tab, "#latency .legend li")[:3] == [
        "●ordinary",
        "◆slow",
        "✕failed, or had an error",
    ]


def test_of_a_thousand_threads_the_busiest_are_drawn(visit):
    tab = visit("many_threads")
    assert "Only the 64 busiest of its 1,000 lanes" in words(tab, "#left-out")
    assert lanes(tab)[:3] + lanes(tab)[-1:] == [
        "This request",
        "Request",
        "Thread 938",
        "Thread 1000",
    ]


def test_an_odd_address_shows_the_first_request(visit):
    keys = [
        "n",
        "cause",
        "span",
        "zoom",
        "group",
        "metric",
        "time",
        "dot",
        "only",
        "sort",
        "sort0",
    ]
    for value in ["0_1e30", "-1", "length", "%zz"]:
        tab = visit("server", "#" + "&".join(f"{key}={value}" for key in keys))
        assert trace_id(90) in words(tab, "#request-place") and tab.is_visible(
            "#waterfall"
        )


def test_an_empty_trace_says_what_to_do(visit):
    tab = visit("empty")
    assert tab.title() == "trace: no spans · kernspan"
    assert "kernspan doctor" in words(tab, "#advice")
    assert "cut short" in words(tab, "#notes")
    assert tab.locator("section:visible").count() == 1
    press(tab, "j", "/", "?")
    assert tab.is_visible("#keys")
