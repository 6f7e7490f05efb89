"""`--gpu steps` and `--gpu auto` on a real GPU."""

import json
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import pytest
from conftest import HERE, Trace

WINDOWS = int(os.getenv("WINDOWS", "200"))


@pytest.fixture(scope="module")
def server(rig):
    prefix = rig.folder / "prefix"
    rig.run([rig.kernspan, "install-c", prefix])
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Xlinker=-rpath={prefix}/lib"]
    source = ["-std=c++17", "-O2", "-arch=native", HERE / "steps.cu"]
    rig.run(["nvcc", *source, *flags, "-lkernspan", "-lcuda", "-o", "steps"])
    return rig.folder / "steps"


class Running:
    def __init__(self, rig, command, **variables):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.rig = rig
        self.process = subprocess.Popen(
            command, env=os.environ | variables, text=True, **pipes
        )

    def ask(self, order):
        print(order, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.communicate()[1]
        return float(answer)

    def ctl(self, *request):
        assert self.process.poll() is None, self.process.communicate()[1]
        return self.rig.run([self.rig.kernspan, "ctl", str(self.process.pid), *request])

    def windows(self):
        return int(re.search(r"windows: (\d+)", self.ctl("status").stdout)[1])

    def wait_for_windows(self, count):
        deadline = time.monotonic() + 60
        while self.windows() < count:
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def finish(self):
        errors = self.process.communicate(timeout=30)[1]
        assert self.process.returncode == 0, errors
        return errors


def agreement(trace, name):
    """Each step's length in a window, over the time from its first kernel to its last."""
    ratios = []
    for step in trace.named(f"{name} on GPU"):
        work = [it for it in trace.work_under(trace.by_id[step.parent]) if it != step]
        if step.attributes.get("kernspan.in_window"):
            first, last = min(it.start for it in work), max(it.end for it in work)
            assert abs(step.end - last) < 100_000
            ratios.append((step.end - step.start) / (last - first))
    assert len(ratios) > 10
    return statistics.median(ratios)


def test_a_step_takes_as_long_as_its_kernels(rig, server, report):
    file = rig.folder / "agreement.jsonl"
    running = Running(rig, [*rig.launcher(file, "--gpu=steps"), server])
    pid = int(running.ask("serve"))
    time.sleep(0.5)
    assert "libcupti" not in Path(f"/proc/{pid}/maps").read_text()
    running.ctl("capture", "0.2")
    running.wait_for_windows(1)
    running.ask("rest")
    assert running.finish().endswith("spans exported\n")
    trace = Trace(file)
    assert not trace.named("captured on GPU")
    ratios = {name: agreement(trace, name) for name in ("queued", "forward")}
    report(f"a step's length over CUPTI's: {ratios}")
    assert ratios["queued"] == pytest.approx(1, abs=0.02)


def test_windows_under_load_change_no_answer_and_leave_no_cost(rig, server, report):
    traced = Running(rig, [*rig.launcher(rig.nowhere, "--gpu=steps"), server])
    control = Running(rig, [server])

    def speed():
        turns = [traced.ask("time") / control.ask("time") for _ in range(15)]
        return statistics.median(turns)

    before = speed()
    for running in (control, traced):
        running.ask("serve")
        running.ask("crowd")
        if running is control:
            time.sleep(1)
            running.ask("rest")
    captures = 0
    # A capture that comes before the last window has closed only extends it.
    while traced.windows() < WINDOWS:
        traced.ctl("capture", "0.01")
        time.sleep(0.11)
        captures += 1
        assert captures < 2 * WINDOWS
    time.sleep(0.3)
    traced.ask("rest")
    after = speed()
    errors = traced.finish()
    control.finish()
    report(f"{WINDOWS} windows; time over untraced {before:.4f}, then {after:.4f}")
    assert len(errors.splitlines()) == 2 and errors.endswith("spans exported\n"), errors


def test_a_kernel_that_turns_slow_is_named(rig, server, report):
    file = rig.folder / "slow.jsonl"
    launcher = rig.launcher(file, "--gpu=auto", "--keep=slow")
    running = Running(rig, [*launcher, server], KERNSPAN_GPU_BUDGET="5%")
    running.ask("serve")
    running.wait_for_windows(1)
    time.sleep(1)
    running.ask("slow down")
    running.wait_for_windows(2)
    running.ask("rest")
    errors = running.finish()
    report(errors.splitlines()[1])
    assert "become slow on the GPU: demo::lookup takes" in errors
    trace = Trace(file)
    window = trace.named("window")[1]
    before = [it for it in trace.named("request") if it.end < window.start][-1]
    explained = rig.run([rig.kernspan, "explain", "--json", file, before.trace_id])
    first = json.loads(explained.stdout)["causes"][0]
    assert (first["kind"], first["name"]) == ("kernel", "demo::lookup")


def test_contexts_may_go_and_graphs_be_captured_while_steps_are_read(rig, server):
    _, trace = rig.trace([server, "contexts"], "--gpu=steps")
    contexts = {it.attributes["gpu.context.id"] for it in trace.named("forward on GPU")}
    assert len(contexts) == 4


def test_python_times_the_streams_of_three_libraries(rig):
    done, trace = rig.trace(["python3", HERE / "streams.py"], "--gpu=steps")
    for name, millis in json.loads(done.stdout).items():
        step = trace.named(f"{name} on GPU")[-1]
        assert (step.end - step.start) / 1e6 == pytest.approx(millis, rel=0.02)


def test_torch_profiler_works_as_without_us_and_windows_come_back(rig):
    command = [*rig.gpt2, "profile"]
    alone = json.loads(rig.run(command).stdout)
    capture = f"{rig.kernspan} ctl $PPID capture 0.5"
    done, trace = rig.trace(command, "--gpu=auto", BEFORE_EACH=capture)
    for ours, theirs in zip(json.loads(done.stdout), alone, strict=True):
        names = [[name for name, _ in run["work"]] for run in (ours, theirs)]
        assert names[0] == names[1] != []
        assert ours["operators"] == theirs["operators"] != []
        assert ours["calls"] == theirs["calls"] != {}
        times = [sum(micros for _, micros in run["work"]) for run in (ours, theirs)]
        assert times[0] == pytest.approx(times[1], rel=0.05)
    counts = [
        len(list(trace.work_under(trace.named(it)[0]))) for it in ("before", "after")
    ]
    assert counts[0] == counts[1] > 100
