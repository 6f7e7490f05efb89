"""What a marker costs, beside a span of OpenTelemetry's Python SDK.

Run it with the wheel and `opentelemetry-sdk` installed. Each subject runs in processes
of its own, in turns. The figure is the median of its batches' means, with the loop.
"""

import asyncio
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import idle_vllm
import kernspan
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    SpanExporter,
    SpanExportResult,
)
from opentelemetry.trace import Link

ROUNDS, BATCHES, BATCH = 9, 40, 2000
MEMBERS, STEPS = 64, 50
OPS = kernspan.Domain("llm::op::gpu")
PEER = "start_as_current_span"

Loop = Callable[[], object]


class Discard(SpanExporter):
    def export(self, spans: object) -> Any:
        return SpanExportResult.SUCCESS


def make_tracer() -> Any:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Discard(), max_queue_size=1 << 20))
    return provider.get_tracer("benchmark")


def tasks() -> None:
    for _ in range(BATCH):
        with OPS.task("matmul", n=3):
            pass


def plain_tasks() -> None:
    for _ in range(BATCH):
        with OPS.task("matmul"):
            pass


@OPS.task("matmul", n=3)
def decorated() -> None:
    pass


def decorated_calls() -> None:
    for _ in range(BATCH):
        decorated()


def spans() -> Loop:
    tracer = make_tracer()

    def loop() -> None:
        for _ in range(BATCH // 10):
            with tracer.start_as_current_span("matmul", attributes={"n": 3}):
                pass

    return loop


def times(loop: Loop, calls: int = BATCH) -> Iterator[float]:
    loop()
    for _ in range(BATCHES):
        start = time.perf_counter_ns()
        loop()
        yield (time.perf_counter_ns() - start) / calls


def inside(parent: Any, loop: Loop, calls: int = BATCH) -> list[float]:
    with parent:
        return list(times(loop, calls))


def in_asyncio(parent: Any) -> list[float]:
    async def main() -> list[float]:
        with parent:
            await asyncio.sleep(0)
            return list(times(tasks))

    return asyncio.run(main())


def steps() -> list[float]:
    async def main() -> None:
        with OPS.task("request"):
            for _ in range(BATCH):
                await asyncio.sleep(0)

    return list(times(lambda: asyncio.run(main())))


def vllm_steps() -> list[float]:
    """All that the frontend, the engine core and a worker do, with async scheduling."""
    engine, tokens = idle_vllm.Engine(), {f"cmpl-{it:032}": 1 for it in range(MEMBERS)}
    outputs = [SimpleNamespace(request_id=it, new_token_ids=[1]) for it in tokens]
    for key in tokens:
        engine.add(key, 1)
    in_flight = [engine.launch(tokens)]

    def loop() -> None:
        for _ in range(STEPS):
            in_flight.append(engine.launch(tokens))
            engine.finish(in_flight.pop(0))
            engine.frontend.process_outputs(outputs)

    # A real server makes 200 steps a second at most. The pause lets the engine keep up.
    return [it for it in times(loop, STEPS) if not time.sleep(0.01)]


def linked_spans() -> list[float]:
    tracer = make_tracer()
    members = [tracer.start_span("request").get_span_context() for _ in range(MEMBERS)]

    def loop() -> None:
        for _ in range(STEPS):
            tracer.start_span(
                "step", links=[Link(it, {"tokens": 1}) for it in members]
            ).end()

    return list(times(loop, STEPS))


def request() -> kernspan.Task:
    return OPS.task("request")


def span() -> Any:
    return make_tracer().start_as_current_span("request")


# Whether kernspan records, and what to measure.
SUBJECTS: dict[str, tuple[bool, Callable[[], list[float]]]] = {
    PEER: (False, lambda: inside(span(), spans(), BATCH // 10)),
    "task with one field": (True, lambda: inside(request(), tasks)),
    "task with no field": (True, lambda: inside(request(), plain_tasks)),
    "task as a root": (True, lambda: list(times(tasks))),
    "task under OpenTelemetry's span": (True, lambda: inside(span(), tasks)),
    "the same in asyncio": (True, lambda: in_asyncio(span())),
    "task as a root in asyncio": (True, lambda: in_asyncio(contextlib.nullcontext())),
    "decorated function": (True, lambda: inside(request(), decorated_calls)),
    "task, with no session": (False, lambda: list(times(tasks))),
    f"{PEER}, in a session": (True, lambda: inside(span(), spans(), BATCH // 10)),
    "step of vLLM, no work, 64 members": (False, vllm_steps),
    "step of vLLM, integrated": (True, vllm_steps),
    "step as a span with 64 links": (False, linked_spans),
    "step of asyncio": (False, steps),
    "step of asyncio, in a session": (True, steps),
}


def measure(subject: str) -> list[float]:
    records, run = SUBJECTS[subject]
    if not records:
        return run()
    with tempfile.TemporaryDirectory() as folder:
        nowhere = Path(folder, "nowhere.otlp")
        nowhere.symlink_to(os.devnull)
        is_vllm = run is vllm_steps
        sys.modules.update(idle_vllm.modules() if is_vllm else {})
        with kernspan.init(
            output=nowhere, integrations="vllm" if is_vllm else None
        ) as session:
            found = run()
    totals = session.shutdown()
    if totals.dropped or not totals.complete:
        raise RuntimeError(f"{subject}: {totals}")
    return found


def main() -> None:
    if len(sys.argv) > 1:
        print(*measure(sys.argv[1]))
        return
    found: dict[str, list[float]] = {subject: [] for subject in SUBJECTS}
    for subject in [*SUBJECTS] * ROUNDS:
        command = [sys.executable, __file__, subject]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        found[subject] += map(float, done.stdout.split())
    print(f"Python {sys.version.split()[0]}")
    for subject, each in found.items():
        median = statistics.median(each)
        ratio = statistics.median(found[PEER]) / median
        cheaper = (
            f"{ratio:6.0f} times cheaper"
            if ratio > 1.5 and "step" not in subject
            else ""
        )
        print(f"{subject:36}{median:8.0f} ns{cheaper}")


if __name__ == "__main__":
    main()
