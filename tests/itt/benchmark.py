"""Measure what ITT costs under `kernspan run`. docs/reference/performance.md has the method.

benchmark.py KERNSPAN COMPONENTS [ROW...]
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import mean, median, stdev
from typing import NamedTuple

PAIRS = 10
# Student's t for 95% and so many pairs.
T_95 = 2.26
TURNS = 12
# Longer than the engine's sleep: by its end the caches are warm, this process's engine is at its
# usual work, and the other's has finished.
LEAD_IN_SECONDS = 0.025
TIMED_SECONDS = 0.1
OPERATORS_AT_LEAST = 90


class Case(NamedTuple):
    tokens: int
    # 0 for all.
    threads: int
    is_traced: bool = True


CASES = {
    "control": Case(16, 0, is_traced=False),
    "short": Case(16, 0),
    "single": Case(16, 1),
    "long": Case(128, 0),
}


def serve_batches(model_path: str, tokens: int, threads: int) -> None:
    """For each line of input, print the mean seconds of a batch, and the inferences so far."""
    import numpy as np
    import openvino as ov

    core = ov.Core()
    model = core.read_model(model_path)
    model.reshape({port: [1, tokens] for port in model.inputs})
    compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": threads})
    request = compiled.create_infer_request()
    request.infer([np.ones((1, tokens), np.int64)] * len(model.inputs))
    total = 1

    def infer_for(seconds: float) -> float:
        nonlocal total
        start, before = time.perf_counter(), total
        while (elapsed := time.perf_counter() - start) < seconds:
            request.infer()
            total += 1
        return elapsed / (total - before)

    for _ in sys.stdin:
        infer_for(LEAD_IN_SECONDS)
        print(infer_for(TIMED_SECONDS), total, flush=True)


class Worker:
    """A process that runs batches on request."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        self.inferences = 0

    def batch(self) -> float:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        seconds, inferences = self.process.stdout.readline().split()
        self.inferences = int(inferences)
        return float(seconds)

    def cpu_seconds(self) -> float:
        """Return the CPU time of all threads, without that of child processes."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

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


def measure_openvino(launcher: Sequence[str | Path], model: Path, case: Case) -> None:
    command = [sys.executable, __file__, "serve", *map(str, (model, *case[:2]))]
    second_command = [*launcher, "--", *command] if case.is_traced else command
    times, ratios, launcher_times, spans = [], [], [], 0
    for _ in range(PAIRS):
        first, second = Worker(command), Worker(second_command)
        first.batch()
        second.batch()
        cpu_before, inferences_before = second.cpu_seconds(), second.inferences
        # Strictly in turn, so that each batch follows one of the other process.
        batches = [worker.batch() for _ in range(TURNS) for worker in (first, second)]
        plain, traced = [*batches[::2], first.batch()], batches[1::2]
        around = map(mean, pairwise(plain))
        ratios.append(median(a / b for a, b in zip(traced, around, strict=True)))
        times.append(median(plain))
        cpu = second.cpu_seconds() - cpu_before
        launcher_times.append(cpu / (second.inferences - inferences_before))
        first.finish()
        stderr = second.finish()
        if case.is_traced:
            spans = exported(stderr) // second.inferences
            assert spans > OPERATORS_AT_LEAST, spans
    ratio, error = mean(ratios), T_95 * stdev(ratios) / PAIRS**0.5
    title = f"MiniLM, {case.tokens} tokens, threads: {case.threads or 'all'}"
    figures = f"{median(times) * 1e6:.0f} | {ratio:.3f} ± {error:.3f}"
    if case.is_traced:
        outcome = f"{median(launcher_times) * 1e6:.0f} | {verdict(ratio, 1.02)}"
        doubt = ", within the error" if abs(ratio - 1.02) < error else ""
        print(f"| {title}, {spans} spans | {figures} | {outcome}{doubt} |", flush=True)
    else:
        print(f"| {title}, neither traced | {figures} | | | |", flush=True)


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
    print("| ITT begin and end | Two clock reads, ns | kernspan, ns | Target | |")
    print("|---|--:|--:|--:|---|")
    for title, ns in (("inside a task", nested), ("outermost", outermost)):
        print(f"| {title} | {clock:.1f} | {ns:.1f} | {verdict(ns, 50)} |")


def main() -> None:
    if sys.argv[1] == "serve":
        serve_batches(sys.argv[2], *map(int, sys.argv[3:]))
        return
    kernspan, components = map(Path, sys.argv[1:3])
    rows = sys.argv[3:] or ["tasks", *CASES]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        launcher: list[str | Path] = [kernspan, "run", "-o", folder / "t.otlp"]
        if "tasks" in rows:
            measure_tasks(launcher, folder)
        print("\n| | Untraced, µs | Ratio | Launcher's CPU, µs | Target | |")
        print("|---|--:|--:|--:|--:|---|")
        for case in (CASES[row] for row in rows if row != "tasks"):
            measure_openvino(launcher, components / "minilm/model.onnx", case)


if __name__ == "__main__":
    main()
