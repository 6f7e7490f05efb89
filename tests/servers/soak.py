"""Real vLLM on the CPU, traced as a service: memory must be flat, and the counts exact.

usage: soak.py [MINUTES]

The model is shrunk and has random weights, so that one core serves many requests. The
engine's bounded tables would take hours to fill at that rate, and would look like leaks
meanwhile. So another process fills them first. The report and the page are off, as in a
service: their tables take hours of real requests to fill.
"""

import contextlib
import itertools
import json
import os
import random
import re
import shutil
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import serving
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)

CLIENTS = 6
# The most that a process may gain, from the first third of the time to the last.
MAX_GROWTH_MIB = 8
# What the engine core and the worker of an untraced vLLM 0.32 gain for each request.
VLLM_GROWTH_BYTES = {"VLLM::EngineCore": 250, "VLLM::Worker": 350}
SMALL_MODEL = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}
VLLM = [
    *serving.VLLM_ON_CPU,
    *("--load-format=dummy", f"--hf-overrides={json.dumps(SMALL_MODEL)}"),
    # Fewer places than clients, so that there is a queue, and prefills of many steps.
    *("--max-num-seqs=4", "--max-num-batched-tokens=32"),
    "--disable-uvicorn-access-log",
]
# The tables hold 114,000 traces, steps or generations.
FILL_REQUESTS = 120_000
FILL = f"""
import kernspan
from kernspan._integrations.generation import BATCHED, Generation
from kernspan._integrations.steps import Step, Steps

phases = kernspan.Domain("fill::phases")
steps = Steps(phases)
for _ in range({FILL_REQUESTS}):
    generation = Generation(phases, None, BATCHED, "fill")
    steps.add("", generation.span)
    steps.launch(step := Step(phases), {{"": 1}}, lambda _: 0)
    kernspan._core.rename(step.span, "fill step")
    for _ in range(4):
        phases.span("part", parent=generation.span).end()
    steps.end(0)
    steps.finish("")
    generation.end(1)
phases.span("filled").end()
"""
COMPLETIONS = "/v1/completions"


class Receiver:
    """Takes OTLP over HTTP, answers 503, or refuses connections."""

    def __init__(self):
        self.span_ids, self.metrics, self.turned_away = [], {}, 0
        self.state, self.server, self.filled = "refusing", None, threading.Event()
        # It keeps the port from other programs while nothing listens.
        self.holder = socket.socket()
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.holder.getsockname()[1]}"

    def become(self, state):
        receiver, self.state = self, state

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                self.send_response_only(receiver.take(self.path, body))
                self.send_header("content-length", "0")
                self.end_headers()

        if state == "refusing":
            self.server.shutdown()
            self.server.server_close()
            self.server = None
        elif not self.server:
            self.server = ThreadingHTTPServer(self.holder.getsockname(), Handler)
            threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def take(self, path, body):
        if self.state != "up":
            self.turned_away += 1
            return 503
        if path == "/v1/traces":
            for span in spans_of(body):
                self.span_ids.append(span.span_id)
                if span.name == "filled":
                    self.filled.set()
        else:
            request = ExportMetricsServiceRequest.FromString(body)
            found = defaultdict(list)
            for resource in request.resource_metrics:
                for scope in resource.scope_metrics:
                    for it in scope.metrics:
                        kind = getattr(it, it.WhichOneof("data"))
                        found[it.name] += kind.data_points
            self.metrics = found
        return 200

    def come_and_go(self, chance, done):
        outages = 0
        for state in itertools.cycle(["refusing", "up", "busy", "up"]):
            self.become(state)
            outages += state != "up"
            if done.wait(chance.uniform(5, 30)):
                self.become("up")
                return outages


def spans_of(message):
    for resource in ExportTraceServiceRequest.FromString(message).resource_spans:
        for scope in resource.scope_spans:
            yield from scope.spans


def spans_in(path):
    with path.open("rb") as file:
        while length := file.read(4):
            yield from spans_of(file.read(int.from_bytes(length, "big")))


def plain(value):
    inner = getattr(value, kind) if (kind := value.WhichOneof("value")) else None
    return [plain(it) for it in inner.values] if kind == "array_value" else inner


def fields(owner):
    return {it.key: plain(it.value) for it in owner.attributes}


class Client:
    """Each public method sends one kind of request."""

    KINDS = (*["streamed", "plain"] * 3, "chat", "samples", "stopped", "invalid")
    KINDS += ("left_in_decode", "abandoned", "abandoned")

    def __init__(self, server, seed):
        self.server, self.chance = server, random.Random(seed)
        self.word = server.complete([1000], 1, allowed_token_ids=[2000]).text

    def run(self, done):
        asked = []
        while not done.is_set():
            kind = self.chance.choice(self.KINDS)
            asked.append((kind, getattr(self, kind)()))
        return asked

    def _sizes(self):
        return serving.prompt(self.chance, self.chance.randint(8, 140)), self._tokens()

    def _tokens(self):
        return self.chance.randint(1, 24)

    def streamed(self):
        usage = {"include_usage": True}
        return self.server.complete(*self._sizes(), stream_options=usage)

    def plain(self):
        return self.server.complete(*self._sizes(), stream=False)

    def chat(self):
        return self.server.chat("Why?", self._tokens())

    def samples(self):
        return self.server.chat("Why?", self._tokens(), n=2, temperature=1)

    def stopped(self):
        """The stop string comes before, at or after the last token that is allowed."""
        options = {"allowed_token_ids": [2000], "stop": self.word * 3, "stream": False}
        return self.server.complete([1000], self.chance.randint(2, 4), **options)

    def invalid(self):
        flaws = [{"model": "other"}, {"temperature": "hot"}, {"top_p": 7}]
        flaw = self.chance.choice([*flaws, {}])
        return self.server.complete([1000] * (1 if flaw else 2000), 1, **flaw)

    def left_in_decode(self):
        pieces = self.chance.randint(2, 9)
        return self.server.complete([1000] * 9, 900, on_piece=lambda it: it >= pieces)

    def abandoned(self):
        body = {"model": "m", "max_tokens": 500, "temperature": 0, "ignore_eos": True}
        return self.server.abandon(
            COMPLETIONS,
            2 ** self.chance.uniform(-8, 0),
            prompt=serving.prompt(self.chance, 500),
            stream=self.chance.random() < 0.5,
            **body,
        )


def memory(server):
    """The MiB of each process, by its name and the kind of memory."""
    found = {}
    for pid, command in serving.processes(server).items():
        names = re.findall(r"VLLM::\w+|\w+_tracker|signal-witness|vllm\.entry", command)
        name = "launcher" if pid == server.process.pid else [*names, "other"][0]
        name = name.replace("vllm.entry", "frontend")
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            for kind, size in re.findall(r"Rss(Anon|Shmem):\s*(\d+)", status):
                found[f"{name} {pid}", kind.lower()] = int(size) / 1024
    return found


def check_memory(samples, requests_a_minute):
    """`samples` has the minute of each."""
    print(f"{'MiB':32} {'first':>8} {'last':>8} {'a minute':>9}")
    for key in samples[0][1]:
        if any(key not in it for _, it in samples):
            yield f"{key[0]} ended early"
            continue
        minutes, sizes = zip(*((minute, it[key]) for minute, it in samples))
        third = len(sizes) // 3
        first, last = map(statistics.median, (sizes[:third], sizes[-third:]))
        slope = statistics.linear_regression(minutes, sizes).slope
        print(f"{key[0]:26} {key[1]:5} {first:8.1f} {last:8.1f} {slope:+9.3f}")
        requests = (minutes[-third] - minutes[0]) * requests_a_minute
        untraced = VLLM_GROWTH_BYTES.get(key[0].split()[0], 0) * requests / 2**20
        if last - first > MAX_GROWTH_MIB + untraced:
            yield f"the {key[1]} memory of {key[0]} grew by {last - first:.1f} MiB"


def check_request(kind, answer, spans, left):
    """`spans` has the name, the parent and the fields of each in its trace."""
    roots = [it for _, parent, it in spans if parent == serving.CLIENT_SPAN]
    made = [it for *_, it in spans if "gen_ai.operation.name" in it]
    reasons = sorted(it["gen_ai.response.finish_reasons"][0] for it in made)
    outputs = sum(it["gen_ai.usage.output_tokens"] for it in made)
    assert len(roots) == 1, f"{len(roots)} server spans"
    assert answer.status in (0, roots[0].get("http.response.status_code")), "status"

    if kind == "invalid":
        assert 400 <= answer.status < 500 and not made, "it was served"
    elif kind in ("abandoned", "left_in_decode"):
        assert reasons in ([], ["abort"]) or outputs >= 500, f"ended as {reasons}"
        assert outputs >= len(answer.times), "too few tokens"
        assert "kernspan.cancelled" in roots[0] or outputs >= 500, "not cancelled"
        has_begun = any(name == "prefill" for name, *_ in spans)
        phase = "decode" if outputs else "prefill" if has_begun else "queue"
        left[phase if made else "preprocess"] += 1
    else:
        assert answer.status == 200, f"status {answer.status}"
        assert reasons == sorted(answer.reasons), f"{reasons} for {answer.reasons}"
        assert outputs == answer.usage["completion_tokens"], "output tokens"
        inputs = {it["gen_ai.usage.input_tokens"] for it in made}
        assert inputs == {answer.usage["prompt_tokens"]}, "input tokens"
        operation = "chat" if kind in ("chat", "samples") else "text_completion"
        assert {it["gen_ai.operation.name"] for it in made} == {operation}, "operation"


def check_requests(asked, traces):
    left, faults = Counter(), defaultdict(list)
    for kind, answer in asked:
        try:
            check_request(kind, answer, traces[answer.trace], left)
        except AssertionError as error:
            faults[f"{kind}: {error}"].append(answer.trace)
    print(f"{len(asked)} requests:", dict(Counter(kind for kind, _ in asked)))
    print("cancelled in:", dict(left))
    for fault, ids in faults.items():
        yield f"{fault}, in {len(ids)} requests, such as {ids[0]}"
    for phase in {"queue", "prefill", "decode"} - left.keys():
        yield f"no request was cancelled in its {phase}"


def check_counts(folder, asked, receiver):
    traces = {answer.trace: [] for _, answer in asked}
    ids, names, unfinished = [], Counter(), Counter()
    for span in spans_in(folder / "soak.otlp"):
        ids.append(span.span_id)
        names[span.name] += 1
        found = fields(span)
        unfinished.update([span.name] * ("kernspan.unfinished" in found))
        if (trace := traces.get(span.trace_id.hex())) is not None:
            trace.append((span.name, span.parent_span_id.hex(), found))
    yield from check_requests(asked, traces)

    lines = (folder / "log").read_text().splitlines()
    *others, last = [it for it in lines if it.startswith("kernspan: ")]
    print(*others, last, sep="\n")
    totals = re.search(r": (\d+) of (\d+) spans exported; (\d+) folded$", last)
    if not totals:
        yield "the last line tells of losses or anomalies"
        return
    exported, recorded, folded = map(int, totals.groups())
    # These only carry the totals of spans that came late, and are not counted.
    sent = exported + names["folded"]

    def total(name):
        return sum(it.as_int for it in receiver.metrics[f"kernspan.spans.{name}"])

    timed = Counter()
    for point in receiver.metrics["kernspan.marker.duration"]:
        timed[fields(point)["kernspan.name"]] += point.count
    posts = [it for it in names if it.startswith("POST")]
    for what, found, expected in [
        ("exported and folded spans", exported + folded, recorded),
        ("spans in the file", len(ids), sent),
        ("spans at the receiver", len(receiver.span_ids), sent),
        ("distinct spans in both", len(set(ids) & set(receiver.span_ids)), sent),
        ("recorded spans in the metrics", total("recorded"), recorded),
        ("folded spans in the metrics", total("folded"), folded),
        ("dropped spans in the metrics", total("dropped"), 0),
        ("requests in the file", sum(names[it] for it in posts), len(asked) + CLIENTS),
        ("requests in metrics", sum(timed[it] for it in posts), len(asked) + CLIENTS),
        ("steps in the file", names["step"], timed["step"]),
        (
            "steps that a worker ran",
            timed["execute"],
            timed["step"] + names["empty step"],
        ),
        ("requests that filled the tables", names["fill"], FILL_REQUESTS),
        ("unfinished spans", dict(unfinished), {}),
        ("spans that the core had no parent for", names["request"], 0),
    ]:
        print(f"{what}: {found}")
        if found != expected:
            yield f"{what}: {found}, and not {expected}"


def soak(folder, minutes):
    receiver, done, samples = Receiver(), threading.Event(), []
    receiver.become("up")
    flags = ["--gpu", "auto", "--no-report", "--endpoint", receiver.url, "--metrics"]
    command = serving.traced(folder / "soak.otlp", *flags)
    command += ["sh", "-c", 'KERNSPAN_POOL_MIB=512 "$0" -c "$FILL" && exec "$@"']
    command += [sys.executable]
    command += ["taskset", "-c", str(max(os.sched_getaffinity(0))), *VLLM]
    variables = serving.CPU_VARIABLES | {
        "FILL": FILL,
        # A leak could hide in memory that the burst of filling took and freed.
        "KERNSPAN_KEEP_MIB": "16",
        "KERNSPAN_OUTPUT_MIB": "0",
        "KERNSPAN_SHUTDOWN_TIMEOUT": "50s",
        "OTEL_METRIC_EXPORT_INTERVAL": "5s",
        # After a timeout it would rightly send again what may have arrived.
        "OTEL_EXPORTER_OTLP_TIMEOUT": "60s",
    }
    with (
        serving.Server(command, folder / "log", patience=1200, **variables) as server,
        ThreadPoolExecutor(CLIENTS + 1) as pool,
    ):
        clients = [Client(server, seed) for seed in range(CLIENTS)]
        running = [pool.submit(it.run, done) for it in clients]
        try:
            assert receiver.filled.wait(600), "the tables were not filled"
            outages = pool.submit(receiver.come_and_go, random.Random(0), done)
            # The first sixth is the warm-up.
            start = time.monotonic()
            while (minute := (time.monotonic() - start) / 60) < minutes:
                samples += [(minute, memory(server))] * (minute > minutes / 6)
                time.sleep(1)
        finally:
            done.set()
        asked = [it for client in running for it in client.result()]
        print(f"{outages.result()} outages, and {receiver.turned_away} answers of 503")
        # The last requests that were cancelled have yet to leave the engine core.
        time.sleep(5)
    yield from server.complaints()
    yield from check_memory(samples, len(asked) / minutes)
    yield from check_counts(folder, asked, receiver)


if __name__ == "__main__":
    folder = Path(tempfile.mkdtemp(prefix="kernspan-soak-"))
    print(f"The log and the traces are in {folder}, and stay if it fails.", flush=True)
    if faults := list(soak(folder, float(sys.argv[1]) if sys.argv[1:] else 30)):
        sys.exit("\n".join(f"FAILED: {it}" for it in faults))
    shutil.rmtree(folder)
    print("passed")
