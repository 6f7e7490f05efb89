"""What the page says is so."""

import json
import re

import pytest
from conftest import kernspan
from traces import SHOWN_MARKUP, trace_id
from using import click_on, column, lanes, painted, place_of, selected, texts, words

STREAM = "CUDA 0 · Stream 7"


def test_a_trimmed_request_has_the_causes_of_the_whole_and_claims_no_loss(visit):
    tab = visit("huge_requests")
    assert re.match(r"To fit on the page, its [\d,]+ shortest", words(tab, "#left-out"))
    assert texts(tab, "#findings b") == ["Host work: pause"]
    assert not re.search("incomplete|lost|no record|typically none", words(tab, "body"))


def test_a_span_far_outside_its_request_is_counted_as_left_out(visit):
    assert "after it: 1 of its spans." in words(visit("late_task"), "#left-out")


def test_a_lane_is_as_full_as_its_device_was_busy_also_where_it_is_trimmed(visit):
    tab = visit("huge_requests")
    tab.click("#list tbody tr:nth-child(2) a")
    assert "shortest spans are not drawn" in words(tab, "#left-out")
    assert f"{STREAM}, 4% busy" in lanes(tab)
    assert 0.03 < painted(tab, STREAM, "kernel", "left-out") < 0.07
    assert "device work that is left out" in words(tab, "#waterfall .legend")


def test_trimming_keeps_each_kernel_with_its_launch(visit):
    tab = visit("huge_requests")
    kernels, launched, calls = tab.evaluate(
        """() => {
          const spans = spansOf(chosenRequest(), 0), of = (kind) => spans.filter((it) => it.kind === kind);
          return [of("kernel"), of("kernel").filter((it) => it.launch.kind === "call"), of("call")].map((it) => it.length);
        }"""
    )
    assert 1000 < kernels < 12_500
    assert kernels == launched == calls


@pytest.mark.parametrize("name", ["server", "vllm-restart", "ranks-eager-kept"])
def test_typical_and_the_causes_are_those_of_explain(visit, page_of, name):
    tab, folder = visit(name), page_of(name).parent
    (file,) = [it for it in folder.iterdir() if it.suffix != ".html"]
    first = json.loads(kernspan(folder, "explain", file, "--json"))
    assert first["trace_id"] in words(tab, "#request-place")
    for link in tab.get_by_text("Open the worst").all()[:4]:
        link.click()
        trace = words(tab, "#request-place").split()[-1]
        text = " ".join(kernspan(folder, "explain", file, trace).split())
        for part in [words(tab, "#verdict"), *texts(tab, "#findings b")]:
            assert part in text
        (typical,) = re.findall(r"typical │[^│]*│ (\S+ \S+)", text)
        assert typical in texts(tab, '#list [aria-current="true"] td')
        mark = tab.evaluate("waterfall.marks[0].label")
        assert mark == f"typical duration: {typical}"
        assert not any("typical" in lane.lower() for lane in lanes(tab))


def test_a_table_keeps_the_top_row_by_each_column(visit):
    tab = visit("many_operators")
    markers = "#tables section:first-child"
    assert "launcher" in column(tab, markers, "Name")
    tab.click(f"{markers} >> text=Device")
    assert column(tab, markers, "Name")[:2] == ["request app", "launcher app::op"]
    assert column(tab, markers, "Device")[1] == "57.0 ms"
    tab.click(f"{markers} >> text=Show all")
    assert "and 100 more" in words(tab, markers)


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("slices", "shop: 30 slices of device work with no marker"),
        ("unmarked-steps", "slow of 85 inferred steps"),
    ],
)
def test_unmarked_work_is_not_called_requests(visit, name, title):
    tab = visit(name)
    assert words(tab, "h1").endswith(title)
    assert "This trace has no requests" in words(tab, "#advice")
    seen = [words(tab, "header"), words(tab, "#overview"), words(tab, "#request")]
    assert not [
        it for it in [tab.title(), *seen, *lanes(tab)] if "request" in it.lower()
    ]
    assert tab.is_visible("#causes .cause >> nth=0") == (name != "slices")


def test_a_sample_of_many_requests_has_the_slow_one_and_counts_all(visit):
    tab = visit("many_requests")
    assert words(tab, "h1") == "shop: 1 slow of 60,000 requests"
    assert trace_id(40_000) in words(tab, "#request-place")
    listed = int(words(tab, "#list-title").split()[-1].replace(",", ""))
    assert listed < 60_000
    assert f"{60_000 - listed:,} have no dot" in words(tab, "#percentiles")
    assert f"{60_000 - listed:,} more are counted" in words(tab, "#list-note")


def test_names_stay_text(visit):
    tab = visit("markup")
    click_on(tab, "item.kind === 'stall'")
    tab.hover("#waterfall canvas", position=place_of(tab, "item.kind === 'kernel'"))
    places = ["h1", "#causes", "#list", "#findings", ".stack", "#tables", "#tip"]
    for text in [tab.title(), selected(tab), *(words(tab, it) for it in places)]:
        assert SHOWN_MARKUP in text
    tab.goto(tab.url.split("#")[0] + "#trace=<img src=x>&only=<img src=x>&q=<img>")
    assert "That is no trace id" in words(tab, "#absent")
    assert tab.locator("img").count() == 0


def test_a_page_that_would_be_too_large_shows_less_and_keeps_the_slow_request(
    visit, page_of
):
    assert 5e6 < page_of("long_texts").stat().st_size <= 10e6
    tab = visit("long_texts")
    assert words(tab, "h1") == "shop: 1 slow of 12,000 requests"
    assert trace_id(7000) in words(tab, "#request-place") and tab.is_visible(
        "#waterfall"
    )
