"""Real stalls, with no marker at them. `scripts/bench-stalls` runs the same with more cases."""

import gc
import json
import sys
import threading

import confined
import kernspan
import planted
import pytest
from kernspan import _core
from support import COMMAND, OPS, PHASES, Trace, as_program, run

HINTS = {"gc": "gc.freeze()", "quota": "quota", "event_loop": "to_thread"}
# A function that is to be in the stack of a case, with its line.
STACKS = {
    ("rust", "slow_code"): "slow_function",
    ("rust", "blocked"): "wait_for_",
    ("python", "slow_code"): "slow_function",
    ("python", "blocked"): "on_",
    ("python", "gil"): "long_call",
    ("python", "page_faults"): "touch_new_memory",
    ("python", "event_loop"): "hog",
}


@pytest.mark.parametrize("way", ["launcher", "init, with perf refused"])
@pytest.mark.parametrize(("language", "kind"), planted.CASES)
def test_a_planted_stall_is_named_first(language, kind, way, tmp_path):
    if kind == "quota":
        try:
            with confined.cgroup(1):
                pass
        except OSError:
            pytest.skip("no cgroup can be made here")
    is_launched = way == "launcher"
    score = planted.score(
        language, kind, tmp_path, 4, has_perf=is_launched, is_launched=is_launched
    )
    # The machine may add a stall of its own.
    assert score.right_reasons >= 3, score.misses
    right = [it for it in score.causes if it.get("kind") == planted.KINDS[kind]]
    assert all(HINTS.get(kind, " ") in it["hint"] for it in right)
    if function := STACKS.get((language, kind)):
        frames = [frame for it in right for frame in it.get("stack", [])]
        own = [it for it in frames if function in it["function"]]
        assert any("stalling." in it["file"] and it["line"] > 0 for it in own), frames

    for stall in score.trace.stalls:
        parent = score.trace.by_id[stall.parent]
        assert parent.start - 1e5 <= stall.start and stall.end <= parent.end + 1e5


def traced(program, folder):
    command = [*COMMAND, "run", "-o", "trace.jsonl", "--"]
    run([*command, *as_program(program, folder)], folder, KERNSPAN_STALLS="on")
    return Trace(folder / "trace.jsonl")


def stalls(trace, name):
    return [it for it in trace.stalls if it.name == name]


def test_the_wait_that_every_request_has_is_no_cause(tmp_path):
    score = planted.score("python", "slow_code", tmp_path, 2)
    assert score.right_reasons > 0
    for root in score.trace.named("request"):
        if root.fields.get("kernspan.slow.cause") == "host: decode":
            text = run(
                [*COMMAND, "explain", "trace.jsonl", root.trace], tmp_path
            ).stdout
            assert (
                "; in work at " in " ".join(text.split())
                and "Blocked" not in text.partition(" 2. ")[0]
            )

    report = json.loads(
        run([*COMMAND, "report", "--json", "trace.jsonl"], tmp_path).stdout
    )
    assert ("host", "decode") in [
        (it["kind"], it["name"]) for it in report["slow_causes"]
    ]


def test_a_collection_is_charged_to_each_request_that_it_stopped(tmp_path):
    def program():
        import asyncio
        import gc
        import threading
        import time

        # The collection must outlast the time between two samples.
        heap = [[] for _ in range(4_000_000)]  # noqa: F841

        async def request(name, seconds):
            with PHASES.task(name):
                await asyncio.sleep(seconds)

        def on_thread():
            with PHASES.task("on a thread"):
                time.sleep(0.11)

        async def collect():
            await asyncio.sleep(0.1)
            with PHASES.task("collector"):
                gc.collect()

        async def main():
            threading.Thread(target=on_thread).start()
            due = [request("due", 0.105) for _ in range(3)]
            await asyncio.gather(collect(), *due, request("not due", 2))

        asyncio.run(main())

    trace = traced(program, tmp_path)
    found = stalls(trace, "gc")
    names = sorted(trace.by_id[it.parent].name for it in found)
    assert names == ["collector", "due", "due", "due", "on a thread"]
    assert {it.fields["kernspan.stall.reason"] for it in found} == {"generation 2"}
    assert sum("kernspan.stall.shared" not in it.fields for it in found) == 1
    assert not stalls(trace, "event_loop")
    report = run([*COMMAND, "report", "--json", "trace.jsonl"], tmp_path).stdout
    (row,) = [it for it in json.loads(report)["stalls"] if it["kind"] == "gc"]
    assert (row["count"], row["delayed_traces"]) == (1, 5)


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_held_loop_names_the_task_and_its_trace(tmp_path, loop, monkeypatch):
    def program():
        import asyncio
        import importlib
        import os
        import time

        async def part():
            with OPS.task("part"):
                await asyncio.sleep(0.02)

        async def victim():
            with PHASES.task("victim"):
                await asyncio.gather(part(), part())

        async def holder():
            await asyncio.sleep(0.005)
            with PHASES.task("holder"):
                time.sleep(0.2)  # noqa: ASYNC251

        async def main():
            tasks = [asyncio.create_task(victim())]
            await asyncio.gather(*tasks, asyncio.create_task(holder(), name="report"))

        importlib.import_module(os.environ["LOOP"]).run(main())

    monkeypatch.setenv("LOOP", loop)
    trace = traced(program, tmp_path)
    found = {it.parent: it for it in stalls(trace, "event_loop")}
    assert {it.id for it in trace.named("part")} <= found.keys()
    assert {it.trace for it in found.values()} == {trace["victim"].trace}
    stall = found[trace.named("part")[0].id]
    assert stall.end - stall.start > 0.19e9
    assert stall.fields["kernspan.stall.reason"] == "task holder"
    assert stall.fields["kernspan.stall.detail"] == "the task's name is report"
    assert stall.raw["links"][0]["traceId"] == trace["holder"].trace


def test_short_stalls_are_summed_under_the_request(tmp_path):
    def program():
        import time

        for seconds in (*[0] * 30, 0.003):
            with PHASES.task("request"):
                for _ in range(150):
                    with OPS.task("op"):
                        time.sleep(seconds)

    trace = traced(program, tmp_path)
    request = trace.named("request")[-1]
    own = [it for it in stalls(trace, "blocked") if it.trace == request.trace]
    sums = [it for it in own if "kernspan.stall.count" in it.fields]
    assert 0 < len(sums) < 8 and {it.parent for it in sums} == {request.id}
    assert (
        0.3e9
        < sum(it.fields["kernspan.stall.ns"] for it in own)
        < request.end - request.start
    )


def test_slow_code_between_dense_markers_has_its_stack(tmp_path):
    def program():
        # A stack may be taken in a marker, so the markers are inside it too.
        def slow_function(count):
            for _ in range(count):
                with OPS.task("op"):
                    for _ in range(6_000):
                        pass

        # A request gets only a few stacks, and none from while it waits for a core.
        for index in range(60):
            is_slow = index >= 20 and index % 10 == 5
            with PHASES.task("request", is_slow=is_slow):
                slow_function(3_000 if is_slow else 10)

    trace = traced(program, tmp_path)
    slow = {it.trace: it for it in trace.named("request") if it.fields["is_slow"]}
    sampled = [it for it in stalls(trace, "running") if it.trace in slow]
    assert any("slow_function" in it.fields["code.stacktrace"] for it in sampled)
    for it in sampled:
        assert slow[it.trace].start <= it.start and it.end <= slow[it.trace].end


def test_a_scheduler_with_no_span_of_its_own_has_its_stalls_in_its_steps(tmp_path):
    def program():
        import sys
        import time

        import idle_vllm

        def slow_function():
            until = time.monotonic() + 0.4
            while time.monotonic() < until:
                pass

        sys.modules.update(idle_vllm.modules())
        session = kernspan.init(output="trace.jsonl", integrations="vllm,stalls")
        engine = idle_vllm.Engine()
        engine.add("a", 1)
        for index in range(100):
            scheduled = engine.scheduler.schedule({"a": 1})
            # In place of the wait for a worker in another process.
            time.sleep(0.01)
            if index == 80:
                slow_function()
            engine.scheduler.update_from_output(scheduled)
        session.shutdown()

    run(as_program(program, tmp_path), tmp_path, KERNSPAN_STALLS="on")
    trace = Trace(tmp_path / "trace.jsonl")
    slow = max(trace.named("step"), key=lambda it: it.end - it.start)
    sampled = [it for it in stalls(trace, "running") if it.parent == slow.id]
    assert any("slow_function" in it.fields["code.stacktrace"] for it in sampled)
    assert all(
        slow.start - 1e5 <= it.start and it.end <= slow.end + 1e5 for it in sampled
    )
    assert all(it.end - it.start < 5e9 for it in trace.stalls)


def test_no_stack_is_taken_while_all_is_well(tmp_path):
    def program():
        import time

        for index in range(60):
            with PHASES.task("request", index=index):
                time.sleep(0.4 if index == 50 else 0.02)

    trace = traced(program, tmp_path)
    sampled = [it for it in trace.stalls if "code.stacktrace" in it.fields]
    parents = [trace.by_id[it.parent] for it in sampled]
    assert 50 in [it.fields["index"] for it in parents]
    assert all(it.end - it.start > 0.03e9 for it in parents)


def test_a_forked_worker_has_its_stacks_and_its_gil(tmp_path):
    def program():
        import os
        import threading
        import time

        def hog():
            time.sleep(0.1)
            sum(range(100_000_000))

        if os.fork() == 0:
            with PHASES.task("request"):
                threading.Thread(target=hog, name="hog").start()
                time.sleep(0.15)
            time.sleep(0.1)
            os._exit(0)
        os.wait()

    (stall,) = stalls(traced(program, tmp_path), "gil")
    assert stall.fields["kernspan.stall.reason"] == "thread hog"


def test_the_program_keeps_its_descriptors(tmp_path):
    def program():
        import os
        import threading
        import time

        def request():
            with PHASES.task("request"):
                time.sleep(1.5)

        with kernspan.init(output="trace.jsonl"):
            request()
            before = os.listdir("/proc/self/fd")
            threads = [threading.Thread(target=request) for _ in range(40)]
            for thread in threads:
                thread.start()
            while threads[0].is_alive():
                assert os.listdir("/proc/self/fd") == before
            for thread in threads:
                thread.join()
        time.sleep(0.2)
        assert len(os.listdir("/proc/self/task")) == 1

    run(as_program(program, tmp_path), tmp_path, KERNSPAN_STALLS="on")
    trace = Trace(tmp_path / "trace.jsonl")
    assert len({it.parent for it in stalls(trace, "blocked")}) == 41


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_signal_at_the_end_of_a_long_step_ends_the_program(tmp_path, loop):
    def program():
        import asyncio
        import importlib
        import os
        import signal
        import sys

        signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
        numbers = list(range(1000)) * 20_000

        async def work():
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            return -1 in numbers

        async def main():
            await asyncio.gather(asyncio.create_task(work()), asyncio.sleep(5))

        importlib.import_module(os.environ["LOOP"]).run(main())

    command = [*COMMAND, "run", "-o", "t.jsonl", "--", *as_program(program, tmp_path)]
    run(command, tmp_path, status=7, KERNSPAN_STALLS="on", LOOP=loop)


def test_a_fork_with_no_marker_does_not_join_the_engine(tmp_path):
    def program():
        import gc
        import os
        import threading
        from pathlib import Path

        def segments():
            return Path("/proc/self/maps").read_text().count("memfd:")

        if os.fork() == 0:
            before = segments()
            threading.Thread(target=gc.collect).start()
            gc.collect()
            os._exit(segments() - before)
        with PHASES.task("request"):
            assert os.wait()[1] == 0

    assert traced(program, tmp_path).paths() == ["request"]


def test_nothing_is_sampled_in_a_pause_or_put_under_a_span_that_has_ended(tmp_path):
    def program():
        import time

        with PHASES.task("paused"):
            time.sleep(0.05)
            kernspan.pause()
            time.sleep(1.3)
            kernspan.resume()
        ended = PHASES.span("ended")
        with ended.current():
            ended.end()
            time.sleep(0.2)
        with PHASES.task("recorded"):
            time.sleep(0.2)

    trace = traced(program, tmp_path)
    assert {trace.path(it) for it in stalls(trace, "blocked")} == {"recorded/"}
    assert not [it for it in trace.stalls if "code.stacktrace" in it.fields]


def test_the_hooks_go_with_the_session_and_with_the_variable(tmp_path, monkeypatch):
    start = threading.Thread.start
    for setting in ("on", "off"):
        monkeypatch.setenv("KERNSPAN_STALLS", setting)
        with kernspan.init(output=tmp_path / "trace.jsonl"):
            assert (_core.time_collection in gc.callbacks) == (setting == "on")
        assert _core.time_collection not in gc.callbacks
        assert threading.Thread.start is start


def test_doctor_says_where_stalls_come_from(tmp_path):
    command = [sys.executable, confined.__file__, "--no-perf", *COMMAND, "doctor"]
    lines = run(command, tmp_path).stdout.splitlines()
    (line,) = [it for it in lines if it.startswith("stalls")]
    assert "ok" in line and "from /proc" in line and "seccomp" in line
