"""Measure what ITT costs under `kernspan run`. docs/performance.md has the method.

benchmark.py KERNSPAN COMPONENTS
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median, quantiles

PROCESS_ROUNDS = 8
TURNS = 10
BATCH_TOKENS = 1600
# Tokens, threads or 0 for all, and domains.
CASES = [(16, 0, ""), (16, 0, "-dnnl"), (16, 1, ""), (128, 0, "")]
OPERATORS_AT_LEAST = 100
# The engine reads a batch's last records within this time, and not in the next batch.
PAUSE_SECONDS = 0.04


def serve_batches(model_path: str, tokens: int, threads: int) -> None:
    """For each line of input, print the mean seconds of a batch of inferences."""
    import numpy as np
    import openvino as ov

    core = ov.Core()
    model = core.read_model(model_path)
    model.reshape({port: [1, tokens] for port in model.inputs})
    compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": threads})
    request = compiled.create_infer_request()
    request.infer([np.ones((1, tokens), np.int64)] * len(model.inputs))
    batch = BATCH_TOKENS // tokens
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(batch):
            request.infer()
        print((time.perf_counter() - start) / batch, flush=True)


class Worker:
    """A process that runs batches on request."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        self.batch()

    def batch(self) -> float:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        seconds = float(self.process.stdout.readline())
        time.sleep(PAUSE_SECONDS)
        return seconds

    def finish(self) -> str:
        return self.process.communicate()[1]


def exported(stderr: str) -> int:
    """Return the count of spans from a run that lost none."""
    counts = re.search(r"(\d+) of \1 spans exported$", stderr, re.MULTILINE)
    if not counts:
        sys.exit(f"spans were lost:\n{stderr}")
    return int(counts[1])


def verdict(value: float, ceiling: float) -> str:
    return f"≤ {ceiling} | {'met' if value <= ceiling else 'MISSED'}"


def measure_openvino(
    launcher: Sequence[str | Path], model: Path, tokens: int, threads: int, domains: str
) -> None:
    command = [sys.executable, __file__, "serve", *map(str, (model, tokens, threads))]
    traced_command = [*launcher, f"--domains={domains}", "--", *command]
    turns = []
    for _ in range(PROCESS_ROUNDS):
        workers = [Worker(command), Worker(traced_command)]
        for turn in range(TURNS):
            order = -1 if turn % 2 else 1
            turns.append([worker.batch() for worker in workers[::order]][::order])
        workers[0].finish()
        inferences = 1 + (TURNS + 1) * (BATCH_TOKENS // tokens)
        spans = exported(workers[1].finish()) // inferences
        assert spans > OPERATORS_AT_LEAST, spans
    plain, traced = (median(column) * 1e6 for column in zip(*turns, strict=True))
    low, ratio, high = quantiles(traced / plain for plain, traced in turns)
    parts = [f"{tokens} tokens", f"threads: {threads or 'all'}", domains]
    title = f"MiniLM, {', '.join(filter(None, parts))}, {spans} spans, µs"
    figures = f"{plain:.0f} | {traced:.0f} | {ratio:.3f} ({low:.2f} to {high:.2f})"
    print(f"| {title} | {figures} | {verdict(ratio, 1.02)} |", flush=True)


def measure_tasks(launcher: Sequence[str | Path], folder: Path) -> None:
    cargo = ["cargo", "metadata", "--format-version=1"]
    cargo += ["--filter-platform=x86_64-unknown-linux-gnu"]
    packages = json.loads(subprocess.check_output(cargo))["packages"]
    manifest = next(p["manifest_path"] for p in packages if p["name"] == "ittapi-sys")
    itt, program = Path(manifest).with_name("c-library"), folder / "tasks"
    sources = [Path(__file__).with_name("tasks.c")]
    sources += [itt / "src/ittnotify/ittnotify_static.c"]
    subprocess.check_call(["cc", "-O2", f"-I{itt}/include", *sources, "-o", program])
    run = subprocess.run(
        [*launcher, "--", program], capture_output=True, text=True, check=True
    )
    exported(run.stderr)
    nested, outermost, clock = map(float, run.stdout.split())
    for title, ns in (("inside a task", nested), ("outermost", outermost)):
        figures = f"{clock:.1f} | {ns:.1f} | {ns / clock:.2f}"
        print(f"| begin and end, {title}, ns | {figures} | {verdict(ns, 50)} |")


def main() -> None:
    if sys.argv[1] == "serve":
        serve_batches(sys.argv[2], *map(int, sys.argv[3:]))
        return
    kernspan, components = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        launcher: list[str | Path] = [kernspan, "run", "-o", folder / "t.otlp"]
        print("| | Reference | kernspan | Ratio | Target | |")
        print("|---|--:|--:|--:|--:|---|")
        measure_tasks(launcher, folder)
        for case in CASES:
            measure_openvino(launcher, components / "minilm/model.onnx", *case)


if __name__ == "__main__":
    main()
