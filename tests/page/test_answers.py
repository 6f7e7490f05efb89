"""The questions that the page answers, on made-up traces and on recordings of real programs."""

import re
import shlex
import subprocess

import pytest
from conftest import BINARIES, kernspan
from traces import trace_id
from using import click_on, column, drag, lanes, selected, texts, view, words


def test_it_begins_with_the_failed_and_the_slow_by_cause(visit):
    tab = visit("server")
    assert tab.title() == "shop: 5 slow and 3 failed of 300 requests · kernspan"
    failed, collected, *others = texts(tab, "#causes .cause")
    assert failed == "3 Failed in forward out of memory: 200 MB · Open one"
    assert collected.startswith("3 Garbage collection +36.0 ms generation 2")
    assert "Hint: Call gc.freeze()" in collected
    assert len(others) == 2 and all("Hint: " in it for it in others)

    tab.fill("#search", "u7")
    tab.click("#causes >> text=Failed in forward")
    assert sorted(column(tab, "#list", "Cause")) == [
        f"Failed in forward: out of memory: {size} MB" for size in (200, 201, 202)
    ]
    assert words(tab, "#error").startswith("Failed in forward: out of memory")
    assert "error" in words(tab, "#waterfall .legend")
    tab.click("#filters button")
    assert words(tab, "#list-title") == "Requests: 300"


def test_an_error_that_a_request_got_over_does_not_hide_why_it_was_slow(visit):
    tab = visit("handled_errors")
    assert words(tab, "h1") == "shop: 1 slow and 50 with errors of 100 requests"
    assert texts(tab, "#causes b") == ["Host work", "Error in cache"]
    assert column(tab, "#list", "Cause")[0] == "Host work: cache; Error in cache: miss"


def test_a_dot_opens_its_request_and_all_parts_use_one_clock(visit):
    tab = visit("server")
    assert lanes(tab, "chart") == ["Duration", "Stalls", "CPU throttled"]
    assert words(tab, "#headline").startswith("2023-11-14 22:13:20 to 22:13:50 UTC")
    click_on(tab, "item.name === 'cpu_wait: cgroup quota'", "chart")
    assert "start 22:13:33.000500 UTC" in selected(tab, "chart")
    click_on(tab, f"item.request?.trace === '{trace_id(130)}'", "chart")
    place = f"2023-11-14 22:13:33.000 UTC · trace {trace_id(130)}"
    assert words(tab, "#request-place") == place
    assert texts(tab, '#list [aria-current="true"] a') == ["22:13:33.000"]
    click_on(tab, "item.kind === 'stall'")
    assert "start 22:13:33.000500 UTC" in selected(tab)


def test_a_range_of_the_chart_filters_the_list(visit):
    tab = visit("server")
    drag(tab, "chart", 0.2, 0.4)
    starts = column(tab, "#list", "Start, UTC")
    assert 55 < len(starts) < 65
    assert all("22:13:25.8" < it < "22:13:32.2" for it in starts)


def test_a_slow_request_is_beside_an_ordinary_one_on_one_scale(visit):
    tab = visit("server")
    own = ["Thread 5", "Thread 6", "Stalls", "CUDA 0 · Stream 7, 2% busy"]
    assert lanes(tab)[:5] == ["This request", *own]
    assert re.match(r"An ordinary one to compare with: .*, 2.00 ms,", lanes(tab)[5])
    slow, ordinary = tab.evaluate(
        """waterfall.rows.flatMap((row) => row.items).filter((it) => it.name === "request").map((it) => waterfall.boxOf(it))"""
    )
    assert slow["left"] == ordinary["left"]
    assert slow["width"] / ordinary["width"] == pytest.approx(11, rel=0.01)


def test_a_cause_leads_to_its_moment_and_its_stack(visit):
    tab = visit("server")
    frames = ["collect at /srv/app.py:12", "handle at /srv/app.py:40"]
    assert texts(tab, "#findings .stack li") == frames
    tab.click("text=Zoom to its moment")
    assert view(tab) == [0, 22_006]
    tab.goto(tab.url.split("#")[0] + f"#trace={trace_id(130)}")
    assert "the time of the chosen cause" in words(tab, "#waterfall .legend")
    assert tab.evaluate("waterfall.shaded.map((it) => it.end - it.start)") == [5e6]
    tab.click("#findings >> text=Waiting for a core")
    assert tab.evaluate("waterfall.shaded") == []


def test_from_a_kernel_to_its_launch_and_back(visit):
    tab = visit("server", f"#trace={trace_id(150)}")
    click_on(tab, "item.name === 'gemm'")
    assert "launched by cudaLaunchKernel, 300 µs earlier" in selected(tab)
    assert "gpu.correlation_id 150000004" in selected(tab)
    tab.click("text=Go to its launch")
    assert selected(tab).startswith("cudaLaunchKernel")
    assert "gpu.correlation_id 150000004" in selected(tab)
    tab.click("text=Go to what it launched")
    assert selected(tab).startswith("gemm")


def test_it_says_why_the_device_was_idle(visit):
    tab = visit("server")
    assert words(tab, "#idle h3").startswith("Device 0 was busy for 0.5% of the run")
    assert texts(tab, "#idle .reason")[0].startswith("98% 29.3 s No work.")
    own = texts(tab, "#request-idle .reason")
    assert own[0].startswith("93% 20.0 ms A stall of the host.")

    tab = visit("unmarked-steps")
    assert "NVIDIA H100 80GB HBM3 was busy for 4% of the run" in words(tab, "#idle h3")
    assert "Launching too slowly" in texts(tab, "#idle .reason")[0]
    tab.click("#idle >> text=host in cuLibraryLoadData")
    assert "Stalls" in lanes(tab)
    assert "folded or lost" in words(visit("vllm-restart"), "#idle")


def test_search_by_trace_id_and_by_field(visit):
    tab = visit("server")
    traceparent = f"00-{trace_id(42).upper()}-00f067aa0ba902b7-01"
    for query, found in [
        (trace_id(42)[:8], 1),
        (traceparent, 1),
        ("user.id=u7", 1),
        ("number=7", 1),
        ("u29", 11),
        ("number>290 number<296", 5),
        ("number >= 299", 2),
        ("duration>8.5ms", 3),
        ("garbage", 3),
        ("out of memory", 3),
        ("nothing=here", 0),
    ]:
        tab.fill("#search", query)
        assert words(tab, "#list-title") == f"Found: {found}", query
    tab.fill("#search", traceparent)
    tab.keyboard.press("Enter")
    assert trace_id(42) in words(tab, "#request-place")
    assert words(tab, "#verdict").startswith("It is not unusual.")


def test_the_list_sorts_by_figures_and_not_by_their_text(visit):
    tab = visit("server")
    tab.click("#list >> text=Duration")
    durations = ["22.0 ms", "11.0 ms", "9.01 ms", "8.00 ms", "7.00 ms", "2.01 ms"]
    assert column(tab, "#list", "Duration")[:6] == durations
    tab.click("#list >> text=Duration")
    assert column(tab, "#list", "Duration")[0] == "2.00 ms"
    assert (
        tab.get_attribute("#list th:has-text('Duration')", "aria-sort") == "ascending"
    )


def test_reload_and_back_keep_the_view(visit):
    tab = visit("server", f"#trace={trace_id(150)[:10]}")
    assert tab.title().startswith("request, 8.00 ms · shop")
    assert tab.locator("#request").bounding_box()["y"] < 200

    def seen():
        parts = [words(tab, it) for it in ("#list", "#request")]
        return [*parts, view(tab), tab.input_value("#search")]

    tab.fill("#search", "number>100")
    tab.click("#list >> text=Duration")
    drag(tab, "waterfall", 0.1, 0.5)
    click_on(tab, "item.name === 'gemm'")
    before = seen()
    assert view(tab)[1] - view(tab)[0] == pytest.approx(3200, abs=20)
    tab.click("#list tbody a")
    after = seen()
    assert after != before
    for move, expected in [
        (tab.reload, after),
        (tab.go_back, before),
        (tab.reload, before),
        (tab.go_forward, after),
    ]:
        move()
        assert seen() == expected


def test_requests_of_one_trace_have_addresses_of_their_own(visit):
    tab = visit("one_trace", f"#trace={trace_id(1)}")
    assert words(tab, "#request-title") == "request, 9.00 ms"
    tab.click("#list tbody tr:nth-child(2) a")
    tab.reload()
    assert words(tab, "#request-title") == "request, 1.03 ms"


def test_a_request_that_it_lacks_has_its_time_and_a_command_that_works(visit, page_of):
    tab, folder = visit("many_requests"), page_of("many_requests").parent
    trace = tab.evaluate("requests.find((it) => !it.held && it.index > 100).trace")
    number = [trace_id(it) for it in range(1000)].index(trace)
    tab.goto(f"{tab.url}#trace={trace}")
    assert f"22:13:20.{number:03} UTC" in words(tab, "#request-place")
    assert words(tab, "#request-title") == f"request, {100 + number % 10} µs"
    assert not tab.is_visible("#waterfall")

    command = shlex.split(texts(tab, "#absent code")[0])
    assert command == ["kernspan", "view", "my trace.jsonl", trace]
    kernspan(folder, *command[1:], "-o", "asked.html")
    tab = visit(folder / "asked.html")
    assert trace in words(tab, "#request-place") and tab.is_visible("#waterfall")

    tab = visit("server", "#trace=" + "ab" * 16)
    assert "lists every request of its recording, and none" in words(tab, "#absent")


def test_vllm_has_its_failures_its_restart_and_its_tokens_on_one_chart(visit):
    tab = visit("vllm-restart")
    assert words(tab, "h1") == "vllm: 25 slow and 12 failed of 365 requests"
    causes = words(tab, "#causes")
    assert "9 Failed in text_completion m EngineDeadError" in causes
    assert "3 Failed in POST /v1/completions HTTP 500" in causes
    assert {"Stalls", "GPU throttled", "Processes"} < set(lanes(tab, "chart"))
    assert tab.evaluate("chart.marks.map((it) => it.label)") == ["restart"]

    tab.fill("#search", "input_tokens<30")
    assert words(tab, "#list-title") == "Found: 0"
    tab.fill("#search", "input_tokens>=7000")
    assert column(tab, "#list", "Trace") == ["216f1c99"]

    medians = {}
    for name in texts(tab, "#metric option"):
        tab.select_option("#metric", label=name)
        assert lanes(tab, "chart")[0] == name
        medians[name] = float(re.search(r"p50 (\S+) ms", words(tab, "#percentiles"))[1])
    duration, first_token, longest_gap, mean_gap = medians.values()
    assert duration > first_token > longest_gap > mean_gap > 5


def test_vllms_batch_mate_is_shown_in_its_step_and_can_be_opened(visit):
    tab = visit("vllm-restart", "#trace=feeb7211")
    assert "Held up by a batch mate: 7000-token prefill" in texts(tab, "#findings b")
    at_fault = (
        "The request at fault: POST /v1/completions, trace 216f1c99, at the same time"
    )
    assert {"Batch steps", "Batch mates", at_fault} < set(lanes(tab))
    click_on(tab, "item.name === 'step' && item.end - item.start > 2e8")
    assert "trace 216f1c99 prefill, 7,000 tokens" in selected(tab)
    assert re.search(r"trace feeb7211 [^()]*\(this one\)", selected(tab))
    tab.click("text=Open this step")
    assert words(tab, "#request-title").startswith("Batch step: step, 3")
    assert "Members" in lanes(tab)
    tab.go_back()
    tab.click("text=Open the request at fault")
    assert "trace 216f1c99fa4a313e9a71c532536638a1" in words(tab, "#request-place")


def test_a_stall_of_vllms_engine_is_told_to_a_request_that_was_not_yet_in_it(visit):
    tab = visit("vllm-restart", "#trace=13a68726")
    assert "may be the deeper cause: compile: Triton kernel" in words(tab, "#findings")
    assert "Stalls elsewhere" in lanes(tab)


def test_a_late_rank_has_its_lanes_beside_the_one_that_waited(visit):
    tab = visit("ranks-eager-kept", "#trace=0f46197f")
    assert texts(tab, "#findings b")[0] == "Waiting for a late rank: rank 0"
    shown = " | ".join(lanes(tab))
    assert re.search(r"rank 1 · CUDA 0.*The late rank.*rank 0 · Stalls", shown)
    tab.click("text=Open the late rank")
    assert texts(tab, "#findings b")[0].startswith("Waiting for the GIL")


def test_openvinos_kernels_lead_to_their_launches(visit):
    tab = visit("openvino-async")
    assert words(tab, "#request-title").startswith("Inference::pipeline")
    click_on(tab, "item.kind === 'kernel' && item.end - item.start > 2e5")
    tab.keyboard.press("l")
    assert selected(tab).startswith("clEnqueueNDRangeKernel")


def test_the_readmes_example_shows_a_request_that_waited_for_a_lock(visit, tmp_path):
    subprocess.run([BINARIES / "inference"], cwd=tmp_path, env={}, check=True)
    tab = visit(tmp_path / "inference.html")
    assert texts(tab, "#findings b")[0] == "Blocked: lock"
    click_on(tab, "item.name === 'reload'")
    assert selected(tab).startswith("reload")
