"""Real vLLM on a GPU, with no code change. `VLLM_MODEL` is a folder with a model's config."""

import contextlib
import os
import random
import statistics
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/servers"), str(ROOT / "python/tests")]
import schedule_log
import serving
from support import Trace

CLIENTS = 64
ROOMY = [
    "--max-model-len=8192",
    "--kv-cache-memory-bytes=2200000000",
    "--max-num-batched-tokens=8192",
]
# Its prompts take several steps each, and its cache is too small for all clients.
TIGHT = [
    "--max-model-len=2048",
    "--kv-cache-memory-bytes=500000000",
    "--max-num-batched-tokens=96",
]
VARIANTS = {
    "untraced": ROOMY,
    "async": ROOMY,
    "multiprocess": [*ROOMY, "--distributed-executor-backend=mp"],
    "chunked": TIGHT,
}
TRACED = list(VARIANTS)[1:]


def load(server, seed, count=4 * CLIENTS):
    chance = random.Random(seed)
    asked = [
        (serving.prompt(chance, chance.randint(64, 160)), chance.randint(24, 96))
        for _ in range(count)
    ]
    return serving.together(lambda it: server.complete(*it), asked, CLIENTS)


def start(folder, index, name):
    cores = sorted(os.sched_getaffinity(0))[index :: len(VARIANTS)]
    launcher = serving.traced(folder / f"{name}.jsonl") if name in TRACED else []
    command = [
        *("taskset", "-c", ",".join(map(str, cores)), *launcher, *serving.VLLM),
        *(os.environ["VLLM_MODEL"], "--served-model-name=m", "--load-format=dummy"),
        *("--attention-backend=TRITON_ATTN", "--gpu-memory-utilization=0.05"),
        *(f"--max-num-seqs={CLIENTS}", *VARIANTS[name]),
        "--worker-cls=schedule_log.GpuWorker",
    ]
    variables = {
        schedule_log.VARIABLE: str(folder / f"{name}.schedule"),
        "VLLM_CACHE_ROOT": str(folder / name),
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "VLLM_USE_DEEP_GEMM": "0",
    }
    return serving.Server(command, folder / f"{name}.log", patience=400, **variables)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Starts all variants at once, since each takes minutes, and loads them in turns."""
    folder = tmp_path_factory.mktemp("vllm")
    servers = {name: start(folder, index, name) for index, name in enumerate(VARIANTS)}
    answers, stalls = {name: [] for name in servers}, []
    with contextlib.ExitStack() as stack:
        for name, server in servers.items():
            answers[name] += load(stack.enter_context(server), 0)
        compare_speed(servers, answers)
        server, chance = servers["async"], random.Random(1)
        # Under that load a gap as long as a prefill is usual.
        serving.ordinary(server, chance, 300)
        for tokens in (2000, *[200] * 5):
            stalls.append(serving.long_prefill(server, chance, 6000, tokens))
        # Structured output puts a step's sampling off until the previous step has ended.
        choice = {"structured_outputs": {"regex": "[ab]{400}"}, "ignore_eos": False}
        for name in TRACED:
            work = lambda _, it=servers[name]: it.complete([1000] * 20, 16, **choice)
            answers[name] += serving.together(work, range(4))
        time.sleep(2)
    return folder, servers, answers, stalls


def compare_speed(servers, answers):
    times = {"untraced": [], "async": []}
    for turn in range(6):
        for name in sorted(times, reverse=turn % 2 == 0):
            began = time.monotonic()
            answers[name] += load(servers[name], 1 + turn, 2 * CLIENTS)
            times[name].append(time.monotonic() - began)
    ratios = [a / b for a, b in zip(times["async"], times["untraced"], strict=True)]
    print(
        f"{CLIENTS} clients, traced / untraced: {statistics.median(ratios):.3f}", times
    )


@pytest.mark.parametrize("name", TRACED)
def test_steps_are_the_schedulers_and_have_all_device_work(served, name):
    folder, servers, answers, _ = served
    trace = Trace(folder / f"{name}.jsonl")
    assert not servers[name].complaints()
    steps = schedule_log.check(trace, folder / f"{name}.schedule")
    assert max(it.fields["kernspan.batch.members"] for it in steps) > (
        16 if name == "chunked" else 60
    )

    roots = {it.trace: it for it in trace.named("POST /v1/completions")}
    assert all(it.status == 200 and it.trace in roots for it in answers[name])
    first, last = (
        min(it.start for it in roots.values()),
        max(it.end for it in roots.values()),
    )
    unmarked = trace.named("unmarked device work")
    assert not [it.raw for it in unmarked if it.end > first and it.start < last]

    device_ns = dict.fromkeys((it.trace for it in steps), 0)
    for it in trace.spans:
        if it.trace in device_ns:
            own = it.end - it.start if "gpu.op" in it.fields else 0
            device_ns[it.trace] += own + it.fields.get("kernspan.folded.gpu_time_ns", 0)
    assert all(device_ns.values())
    generations = trace.named("text_completion m")
    shares = sum(it.fields["kernspan.gpu_share_ns"] for it in generations)
    assert shares == pytest.approx(sum(device_ns.values()), rel=0.01)
    paths = {trace.path(it) + it.name for it in trace.spans if it.trace in device_ns}
    assert {"step/execute/graph", "step/wait/cudaEventSynchronize"} <= paths
    preemptions = sum(it.fields["kernspan.preemptions"] for it in generations)
    assert preemptions == len(trace.named("preempted"))
    assert (preemptions > 0) == (name == "chunked")
    print(
        name,
        len(steps),
        "steps,",
        len(generations),
        "requests,",
        preemptions,
        "preemptions",
    )


def test_a_long_prefill_is_named_and_a_long_answer_stays_short(served):
    folder, _, _, stalls = served
    file = folder / "async.jsonl"
    print(serving.explain(file, stalls[0][0].trace))
    for victim, culprit in stalls:
        first = serving.explain(file, victim.trace, "--json")[0]
        assert (first["kind"], first["trace_id"]) == ("batch_mate", culprit.trace)
    spans = [it for it in Trace(file).spans if it.trace == stalls[0][0].trace]
    assert spans[0].fields["kernspan.kept"] == "slow" and len(spans) < 30
