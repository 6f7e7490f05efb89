"""What kernspan records on a real NVIDIA GPU, and that programs are unharmed."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import HERE, Trace

GAVE_WAY = "another"
MIXED = {
    "upload": ["fill", "copy H2D"],
    "compute": ["demo::scale", "copy D2D"],
    "other thread": ["demo::empty"],
    "capture": [],
    "replay A": ["demo::spin"] * 3,
    "replay B": ["demo::spin"] * 3,
    "download": ["copy D2H"],
}


def assert_clean(done):
    assert done.stderr.endswith("spans exported\n"), done.stderr


def assert_mixed(trace, expected, processes=1):
    for name, work in expected.items():
        found = [[w.name for w in trace.work_under(s)] for s in trace.named(name)]
        assert found == [work] * processes, name


def test_kernels_copies_fills_waits_and_graphs(rig):
    done, trace = rig.trace([rig.workloads, "mixed"])
    assert_clean(done)
    assert_mixed(trace, MIXED)
    (scale,), (empty,) = trace.named("demo::scale"), trace.named("demo::empty")
    assert empty.attributes["gpu.grid"] == [2, 3, 4]
    assert empty.attributes["gpu.block"] == [5, 6, 7]
    assert empty.attributes["gpu.stream.id"] != scale.attributes["gpu.stream.id"]
    assert scale.attributes["gpu.kernel.shared_memory_bytes"] == 256 + 128
    assert scale.attributes["gpu.kernel.registers"] > 0
    assert trace.named("copy H2D")[0].attributes["gpu.bytes"] == 256
    assert all(s.attributes["gpu.graph.id"] for s in trace.named("demo::spin"))
    device = "{gpu.device.name}, {gpu.device.uuid}"
    for key, value in scale.attributes.items():
        device = device.replace(f"{{{key}}}", str(value))
    query = ["nvidia-smi", "--query-gpu=name,uuid", "--format=csv,noheader"]
    assert device in subprocess.check_output(query, text=True)
    calls = [s for s in trace.spans if s.scope == "kernspan.api"]
    assert {
        ("other thread", "cudaStreamSynchronize", "wait"),
        ("download", "cudaDeviceSynchronize", "wait"),
        ("replay B", "cudaGraphLaunch", "launch"),
    } <= {(trace.by_id[s.parent].name, s.name, s.attributes["gpu.call"]) for s in calls}
    assert any(
        (s.name, s.attributes["gpu.call"]) == ("cudaMalloc", "other") for s in calls
    )
    launches = {(s.attributes["gpu.correlation_id"], s.parent) for s in calls}
    for work in (s for s in trace.spans if "gpu.op" in s.attributes):
        assert (work.attributes["gpu.correlation_id"], work.parent) in launches
        assert "gpu.queue.id" in work.attributes


def test_one_span_for_each_replay(rig):
    done, trace = rig.trace([rig.workloads, "mixed"], "--cuda-graphs=replays")
    assert_clean(done)
    assert_mixed(trace, MIXED | {"replay A": ["graph"], "replay B": ["graph"]})


@pytest.mark.parametrize("unit", ["replays", "kernels"])
def test_graphs_that_are_made_in_a_pause_are_traced_after_it(rig, unit):
    output = rig.folder / "paused.jsonl"
    options = ["--paused", "--keep=slow", "--slow-over=0", f"--cuda-graphs={unit}"]
    command = [*rig.launcher(output, *options), rig.workloads, "growing-graphs"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    launcher = subprocess.Popen(command, text=True, **pipes)
    orders = ["status", "status", "resume", "pause", "capture 60", "pause", "resume"]
    for number, order in enumerate(orders, 1):
        if number > 1:
            rig.run([rig.kernspan, "ctl", str(launcher.pid), *order.split()])
        # CUPTI is switched off a moment after the markers.
        time.sleep(0.5 if order in ["status", "pause"] else 0)
        print(f"round-{number}", file=launcher.stdin, flush=True)
        assert launcher.stdout.readline().startswith("range")
    errors = launcher.communicate()[1]
    assert launcher.returncode == 0 and "lost" not in errors, errors
    trace = Trace(output)
    replay = ["graph"] if unit == "replays" else ["demo::spin"] * 3
    assert {
        span.name: [work.name for work in trace.work_under(span)]
        for span in trace.spans
        if span.name.startswith("round")
    } == {f"round-{n}": ["demo::empty", *replay * n] for n in [3, 5, 7]}


def test_several_processes(rig):
    command = f"{rig.workloads} mixed & {rig.workloads} mixed; wait"
    done, trace = rig.trace(["sh", "-c", command])
    assert_clean(done)
    assert_mixed(trace, MIXED, processes=2)


def test_a_fork_and_an_exit_with_work_in_flight(rig, report):
    done, trace = rig.trace([rig.workloads, "rough-exit"], status=7)
    assert_mixed(trace, {"before fork": ["demo::empty"], "in child": []})
    assert trace.named("demo::spin") or "1 lost" in done.stderr, done.stderr
    report(f"exit with work in flight: {done.stderr.strip()}")


def test_a_child_of_a_program_with_init_is_unharmed(rig):
    inherited = dict.fromkeys(
        ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"], "libkernspan-forwarder.so"
    )
    assert rig.run([rig.workloads, "mixed"], **inherited).stderr == ""


@pytest.mark.parametrize("how", ["occupied", "event", "graph"])
def test_a_request_delayed_by_another_stream_is_explained_as_that(rig, report, how):
    # The other trace is ordinary, so it is folded: it takes 50 ms each time.
    done, trace = rig.trace([rig.workloads, "delayed", how], "--keep=slow")
    request, other = trace.named("request")[30], trace.named("indexing")[-1]
    explain = [rig.kernspan, "explain", "t.jsonl", request.trace_id]
    text = rig.run(explain).stdout
    report(f"delayed by another stream ({how}):\n{text}")
    assert request.end - request.start > 30e6, "the streams ran side by side"
    assert request.attributes["kernspan.kept"] == "slow", done.stderr
    assert request.attributes["kernspan.slow.cause"] == "queue: demo::hog of indexing"
    assert not list(trace.work_under(other))

    found = json.loads(rig.run([*explain, "--json"]).stdout)
    top = found["causes"][0]
    assert (top["kind"], top["name"]) == ("queue", "demo::hog of indexing"), text
    assert top["extra_ns"] > 0.9 * found["extra_ns"], text
    assert other.trace_id in text


def test_the_path_follows_the_programs_events_past_a_bystander(rig, report):
    _, trace = rig.trace([rig.workloads, "events", "40"])
    request = trace.named("request")[-1]
    spans = {it.name: it.attributes for it in trace.children[request.id]}
    assert (
        spans["cudaStreamWaitEvent"]["gpu.stream.id"]
        == spans["demo::empty"]["gpu.stream.id"]
    )
    assert (
        spans["cudaEventSynchronize"]["gpu.event.id"]
        == spans["cudaEventRecord"]["gpu.event.id"]
    )
    report(rig.explain(request.trace_id))
    top = rig.causes(request.trace_id)[0]
    assert (top["kind"], top["name"]) == ("kernel", "demo::spin")


def other_cuptis():
    return [path for path in os.environ.get("OTHER_CUPTIS", "").split(":") if path]


@pytest.mark.parametrize("how", ["init", "launcher", *other_cuptis()])
def test_200_000_launches_from_four_threads(rig, report, how):
    # Under the default cap, this much JSON would be rotated.
    cap = {"KERNSPAN_OUTPUT_MIB": "4096"}
    if how == "launcher":
        done, trace = rig.trace([rig.example], **cap)
    else:
        cupti = {} if how == "init" else {"KERNSPAN_CUPTI": how}
        done, trace = rig.trace_alone([rig.example], **cap, **cupti)
    kernels = trace.named("set_flag")
    assert len(kernels) == 200_000, done.stdout + done.stderr
    assert done.stdout.endswith(" 0 dropped\n")
    for kernel in kernels:
        (x, y, z), block = kernel.attributes["gpu.grid"], kernel.attributes["gpu.block"]
        marker = trace.by_id[kernel.parent].attributes
        index = (x - 1) + 32 * (y - 1) + 256 * (block[0] - 1)
        assert (marker.get("thread"), marker.get("index")) == (z - 1, index)
    report(f"200,000 right parents ({Path(how).name}): {done.stdout.strip()}")


def profiler_name(span):
    """What torch.profiler calls a kernel. Copies and fills go by their kind."""
    import torch

    if span.attributes["gpu.op"] != "kernel":
        return span.attributes["gpu.op"]
    name = torch._C._demangle(span.attributes.get("gpu.kernel.symbol", span.name))
    assert span.name.rpartition("::")[2] in name
    return name


def kind(name):
    return {"Memcpy": "copy", "Memset": "fill"}.get(name.split()[0], name)


def test_gpt2_matches_torch_profiler(rig, report):
    reference = json.loads(rig.run([*rig.gpt2, "compare", "profiled"]).stdout)
    done, trace = rig.trace([*rig.gpt2, "compare"])
    assert_clean(done)
    for name, theirs in reference.items():
        ranges = [
            s for s in trace.spans if s.name.split()[0] == name and s.name != name
        ]
        passes = [list(trace.work_under(span)) for span in ranges]
        work = [span for spans in passes for span in spans]
        expected = Counter(kind(kernel) for kernel, _ in theirs["work"])
        for spans in passes:
            counts = Counter(map(profiler_name, spans))
            assert {k: n * len(passes) for k, n in counts.items()} == expected, name
        ratio = sum(s.end - s.start for s in work) / 1e3
        ratio /= sum(micros for _, micros in theirs["work"])
        report(
            f"GPT-2 {name}: {len(work)} operations of {len(expected)} names in "
            f"{len(passes)} ranges, {ratio:.3f} of torch.profiler's device time"
        )
        assert 0.95 <= ratio <= 1.05
        if name == "itt":
            pairs = [(trace.by_id[s.parent].name, profiler_name(s)) for s in work]
            assert Counter(pairs) == Counter(
                (operator, kind(kernel)) for operator, kernel in theirs["operators"]
            )


@pytest.mark.parametrize("how", ["init", "launcher"])
def test_a_python_server_shows_each_kernel_under_its_own_request(rig, report, how):
    server = ["python3", HERE / "server.py"]
    done, trace = rig.trace_alone(server) if how == "init" else rig.trace(server)
    printed = json.loads(done.stdout)
    requests = printed["requests"]
    assert len(requests) == 48 and printed["dropped"] == 0, done.stderr

    def kernels(work):
        found = [s for s in work if s.attributes["gpu.op"] == "kernel"]
        return Counter((s.name, s.attributes["gpu.stream.id"]) for s in found)

    alone = {s.attributes["client"]: s for s in trace.named("alone")}
    expected = {client: kernels(trace.work_under(s)) for client, s in alone.items()}
    streams = [{stream for _, stream in counts} for counts in expected.values()]
    assert len(set.union(*streams)) == sum(map(len, streams)) == len(alone)
    for request in requests:
        span = SimpleNamespace(id=request["span_id"])
        work = list(trace.work_under(span))
        assert kernels(work) == expected[request["client"]]
        assert {s.trace_id for s in work} == {request["trace_id"]}

    # None is left over.
    first = min(request["time"][0] for request in requests)
    late = [s for s in trace.spans if "gpu.op" in s.attributes and s.start > first]
    total = sum(expected[request["client"]].total() for request in requests)
    assert kernels(late).total() == total > 10_000
    times = [request["time"] for request in requests]
    at_once = max(sum(a <= start < b for a, b in times) for start, _ in times)
    assert at_once >= 6
    report(f"Python server ({how}): {total} kernels of 48 requests, {at_once} at once")


@pytest.mark.parametrize("is_launched", [False, True])
def test_a_profile_waits_for_its_own_work_and_has_no_other(rig, is_launched):
    launcher = rig.launcher("t.jsonl") if is_launched else []
    done = rig.run([*launcher, "python3", HERE / "profiled.py"])
    for launches, found in zip((3, 5), json.loads(done.stdout), strict=True):
        assert not found["incomplete"], found["notes"]
        (kernel,), (marker,) = found["operations"], found["markers"]
        assert kernel["calls"] == launches
        assert marker["device_ns"] == kernel["total_ns"] > 10_000_000 * launches
        assert kernel["total_ns"] <= found["wall_ns"]


@pytest.mark.parametrize("is_launched", [True, False])
def test_the_markers_of_the_c_header_get_their_kernels(rig, is_launched):
    prefix = rig.folder / "prefix"
    rig.run([rig.kernspan, "install-c", prefix])
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Xlinker=-rpath={prefix}/lib"]
    source = ["-std=c++17", "-arch=native", HERE / "markers.cu"]
    rig.run(["nvcc", *source, *flags, "-lkernspan", "-o", "markers"])
    done, trace = (rig.trace if is_launched else rig.trace_alone)(["./markers"])
    if is_launched:
        assert_clean(done)
    grids = {
        request.attributes["number"]: [
            [kernel.attributes["gpu.grid"][0] for kernel in trace.work_under(op)]
            for op in trace.children[request.id]
        ]
        for request in trace.named("request")
    }
    assert grids == {number: [[number]] * number for number in range(1, 9)}


@pytest.mark.parametrize("order", [[], ["profiler first"]])
def test_torch_profiler_works_as_it_would_without_us(rig, report, order):
    command = [*rig.gpt2, "profile", *order]
    alone = rig.run(command)
    done, trace = rig.trace(command, "--cuda-graphs=replays")
    for ours, theirs in zip(
        json.loads(done.stdout), json.loads(alone.stdout), strict=True
    ):
        names = [[name for name, _ in run["work"]] for run in (ours, theirs)]
        assert names[0] == names[1] != []
        assert ours["operators"] == theirs["operators"] != []
        times = [sum(micros for _, micros in run["work"]) for run in (ours, theirs)]
        report(f"torch.profiler under us {order}: {times[0] / times[1]:.3f} of alone")
        assert times[0] == pytest.approx(times[1], rel=0.05)
    ours = [line for line in done.stderr.splitlines() if line.startswith("kernspan:")]
    assert len(ours) == 3 and GAVE_WAY in ours[1], done.stderr
    assert len(done.stderr.splitlines()) == len(alone.stderr.splitlines()) + 3
    before, after = (trace.named(name)[0] for name in ("before", "after"))
    assert bool(list(trace.work_under(before))) == (not order)
    assert not list(trace.work_under(after))


def test_nsight_compute_works_and_shows_our_markers(rig):
    ncu = [shutil.which("ncu") or "ncu", "--clock-control=none", "--nvtx", "-c", "1"]
    done, trace = rig.trace_alone([*ncu, rig.example, "2"])
    assert "set_flag" in done.stdout and "operator submission" in done.stdout
    assert "CUDA work is not traced" in done.stderr, done.stderr
    assert len(trace.named("operator submission")) == 8
    for command in [
        [*ncu, *rig.launcher("t.jsonl"), rig.workloads, "mixed"],
        [*rig.launcher("t.jsonl"), *ncu, rig.workloads, "mixed"],
    ]:
        done = rig.run(command)
        assert "scale" in done.stdout and "compute" in done.stdout, done.stderr


def test_record_buffers_for_the_tests_that_have_no_gpu(rig):
    for name, workload, extra in [
        ("kernels", ["mixed"], {}),
        ("replays", ["mixed"], {"TRACE_WHOLE_GRAPHS": "1"}),
        ("events", ["events", "2"], {}),
    ]:
        file = rig.recordings / f"{name}.txt"
        bare = {"CUDA_INJECTION64_PATH": str(rig.bare), "RECORD_TO": str(file)}
        ranges = rig.run([rig.workloads, *workload], **bare, **extra).stdout
        assert "buffer " in file.read_text()
        file.write_text(ranges + file.read_text())
