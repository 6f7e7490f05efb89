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
from statistics import median

PROCESS_ROUNDS = 8
TURNS = 10
BATCH = 100
TOKENS = 16
OPERATORS_AT_LEAST = 100
# The engine reads a batch's last records within this time, and not in the next batch.
PAUSE_SECONDS = 0.04


def serve_batches(model_path: str, threads: str) -> None:
    """For each line of input, print the mean seconds of a batch of inferences."""
    import numpy as np
    import openvino as ov

    core = ov.Core()
    model = core.read_model(model_path)
    model.reshape({port: [1, TOKENS] for port in model.inputs})
    compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": threads})
    request = compiled.create_infer_request()
    request.infer([np.ones((1, TOKENS), np.int64)] * len(model.inputs))
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(BATCH):
            request.infer()
        print((time.perf_counter() - start) / BATCH, flush=True)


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


def measure_openvino(launcher: Sequence[str | Path], model: Path, threads: int) -> None:
    command: list[str | Path] = [sys.executable, __file__, "serve", model, str(threads)]
    turns = []
    for _ in range(PROCESS_ROUNDS):
        workers = [Worker(command), Worker([*launcher, *command])]
        for turn in range(TURNS):
            order = -1 if turn % 2 else 1
            turns.append([worker.batch() for worker in workers[::order]][::order])
        workers[0].finish()
        spans = exported(workers[1].finish()) // ((TURNS + 1) * BATCH)
        assert spans > OPERATORS_AT_LEAST, spans
    plain, traced = (median(column) * 1e6 for column in zip(*turns, strict=True))
    ratio = median(traced / plain for plain, traced in turns)
    title = f"MiniLM, {threads or 'all'} threads, {spans} spans, µs"
    figures = f"{plain:.0f} | {traced:.0f} | {ratio:.3f}"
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
        [*launcher, program], capture_output=True, text=True, check=True
    )
    exported(run.stderr)
    nested, outermost, clock = map(float, run.stdout.split())
    for title, ns in (("inside a task", nested), ("outermost", outermost)):
        figures = f"{clock:.1f} | {ns:.1f} | {ns / clock:.2f}"
        print(f"| begin and end, {title}, ns | {figures} | {verdict(ns, 50)} |")


def main() -> None:
    if sys.argv[1] == "serve":
        serve_batches(*sys.argv[2:])
        return
    kernspan, components = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        launcher: list[str | Path] = [kernspan, "run", "-o", folder / "t.otlp", "--"]
        print("| | Reference | kernspan | Ratio | Target | |")
        print("|---|--:|--:|--:|--:|---|")
        measure_tasks(launcher, folder)
        for threads in (0, 1):
            measure_openvino(launcher, components / "minilm/model.onnx", threads)


if __name__ == "__main__":
    main()
