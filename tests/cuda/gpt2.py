"""GPT-2 small in PyTorch, with random weights. It knows nothing of kernspan."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter

import torch
from torch.profiler import ProfilerActivity, profile
from transformers import GPT2Config, GPT2LMHeadModel

TOKENS = 32
PASSES = 20


def load():
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(use_cache=False)).eval()
        tokens = torch.randint(0, 50_000, (1, TOKENS))
        positions = torch.arange(TOKENS)[None]
        # Given whole, so that the model need not read anything back while captured.
        mask = torch.full((1, 1, TOKENS, TOKENS), -1e9).triu(1)

    def forward():
        return model(tokens, attention_mask=mask, position_ids=positions)

    for _ in range(3):
        forward()
    torch.cuda.synchronize()
    return forward


def profiler():
    return profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])


def summary(finished):
    """The profiler's kernels, and the operator that launched each."""
    events = finished.events()
    on_device = [e for e in events if e.device_type == torch.autograd.DeviceType.CUDA]
    # The profiler also credits kernels to CUDA calls whose id happens to be an operator's.
    operators = [e for e in events if e.name.startswith("aten::")]
    return {
        "work": [(e.name, e.time_range.elapsed_us()) for e in on_device],
        "operators": [(e.name, kernel.name) for e in operators for kernel in e.kernels],
        "calls": Counter(e.name for e in events if e.name.startswith("cu")),
    }


def compare(profiled):
    forward = load()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.nvtx.range("capture"), torch.cuda.graph(graph):
        forward()
    results = {}
    emit = contextlib.nullcontext if profiled else torch.autograd.profiler.emit_itt
    for name, run, context in [
        ("eager", forward, contextlib.nullcontext),
        ("graph", graph.replay, contextlib.nullcontext),
        ("itt", forward, emit),
    ]:
        run()
        torch.cuda.synchronize()
        with profiler() if profiled else contextlib.nullcontext() as finished:
            for number in range(PASSES):
                label = contextlib.nullcontext if profiled else torch.cuda.nvtx.range
                with context(), label(f"{name} {number}"):
                    run()
            torch.cuda.synchronize()
        if profiled:
            results[name] = summary(finished)
    print(json.dumps(results))


def profile_inside(profiler_first):
    """Starts torch.profiler twice, as a program under kernspan may."""
    if profiler_first:
        with profiler():
            torch.ones(1, device="cuda")
    forward = load()

    def prepare():
        """A test may have a command run, such as one that opens a window."""
        if command := os.getenv("BEFORE_EACH"):
            subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL)

    def settle():
        torch.cuda.synchronize()
        time.sleep(1.2 if os.getenv("BEFORE_EACH") else 0)
        torch.cuda.synchronize()

    prepare()
    with torch.cuda.nvtx.range("before"):
        forward()
    results = []
    for number in range(2):
        settle()
        if number:
            prepare()
        with profiler() as finished:
            for _ in range(PASSES):
                forward()
            torch.cuda.synchronize()
        results.append(summary(finished))
    settle()
    prepare()
    with torch.cuda.nvtx.range("after"):
        forward()
    torch.cuda.synchronize()
    print(json.dumps(results))


def serve(profiled):
    """Times passes for each line of input, so that processes can take turns."""
    forward = load()
    os.sched_setaffinity(0, {os.cpu_count() // 2})
    for _ in sys.stdin:
        times = []
        with profiler() if profiled else contextlib.nullcontext():
            for _ in range(PASSES):
                start = time.perf_counter_ns()
                with torch.cuda.nvtx.range("pass"):
                    forward()
                    torch.cuda.synchronize()
                times.append(time.perf_counter_ns() - start)
        print(statistics.median(times), flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        run = {"compare": compare, "profile": profile_inside, "serve": serve}
        run[sys.argv[1]](len(sys.argv) > 2)
