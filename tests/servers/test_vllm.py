"""Real vLLM on the CPU, under nothing but `kernspan run --keep slow`."""

import itertools
import random
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import schedule_log
import serving
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from support import Trace, attributes

SECRET = "Xylophones of Zanzibar"


def ask(server):
    """One after another, so that the batches and the rounding are the same each time."""
    return [
        server.chat(f"Who plays the {SECRET}?", 8),
        server.complete(f"{SECRET} " * 30, 6),
        server.complete(f"{SECRET} " * 30, 6, stream=False),
    ]


def serve(folder, *flags, launcher=(), **variables):
    command = [*launcher, *serving.VLLM_ON_CPU, *flags]
    variables |= {schedule_log.VARIABLE: str(folder / "schedule")}
    return serving.Server(command, folder / "log", **serving.CPU_VARIABLES, **variables)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("vllm"), random.Random(0)
    file = folder / "trace.jsonl"
    with serve(folder, launcher=serving.traced(file)) as server:
        it = SimpleNamespace(folder=folder, file=file, answers=ask(server))
        it.ordinary = serving.ordinary(server, chance, 24)
        it.held_up, it.long = serving.long_prefill(server, chance)
        it.preempted, it.holder = serving.preemption(server, chance)
        it.collected = serving.collection(server, chance)
        it.throttled = serving.throttling(server, chance)
        it.aborted = server.complete(
            [1000] * 10, 500, on_piece=lambda count: count == 3
        )
        it.stopped = server.complete("One, two, three, four,", 20, stop=["six"])
        it.refused = server.complete([1000] * 2000, 1)
        it.two_prompts = server.complete([[1000] * 5, [2000] * 7], 2)
        it.orphan = server.complete([1000] * 9, 2, has_parent=False)
        time.sleep(1)
    assert not server.complaints()
    it.trace = Trace(file)
    it.spans = lambda answer: [s for s in it.trace.spans if s.trace == answer.trace]
    it.stalls = lambda answer: [s for s in it.trace.stalls if s.trace == answer.trace]
    it.generations = lambda answer: [
        s.fields for s in it.spans(answer) if "gen_ai.operation.name" in s.fields
    ]
    return it


def test_the_answers_are_those_without_us(run, tmp_path):
    with serve(tmp_path) as server:
        untraced = ask(server)
    assert [(it.status, it.text, it.usage) for it in run.answers] == [
        (200, it.text, it.usage) for it in untraced
    ]
    assert all(it.text for it in untraced)


def test_each_request_is_one_tree_under_its_clients_span(run):
    for answer in [*run.answers, *run.ordinary, run.long, run.preempted]:
        root, *rest = spans = run.spans(answer)
        assert (root.parent, root.raw["kind"]) == (serving.CLIENT_SPAN, 2)
        assert root.name in ("POST /v1/completions", "POST /v1/chat/completions")
        assert {"preprocess", "queue", "prefill", "decode"} <= {it.name for it in rest}
        assert {it.parent for it in rest} <= {it.id for it in spans}
        assert all(root.start <= it.start and it.end <= root.end + 1e6 for it in rest)
    (orphan,) = [it for it in run.trace.named("POST /v1/completions") if not it.parent]
    assert "decode" in {it.name for it in run.trace.spans if it.trace == orphan.trace}
    assert not [it.name for it in run.trace.spans if "kernspan.unfinished" in it.fields]


def test_a_generation_has_its_counts_and_times_and_no_text(run):
    chat, first, again = (run.generations(it)[0] for it in run.answers)
    assert (chat["gen_ai.operation.name"], chat["gen_ai.request.model"]) == (
        "chat",
        "m",
    )
    assert chat["gen_ai.usage.input_tokens"] == run.answers[0].usage["prompt_tokens"]
    assert (
        chat["gen_ai.usage.output_tokens"] == run.answers[0].usage["completion_tokens"]
    )
    assert [it["gen_ai.usage.cache_read.input_tokens"] for it in (first, again)] == [
        0,
        128,
    ]
    assert first["gen_ai.response.finish_reasons"] == ["length"]
    assert 0 < first["gen_ai.response.time_to_first_chunk"] < run.answers[1].times[0]
    times = run.held_up.times
    felt = max(later - earlier for earlier, later in itertools.pairwise(times))
    assert run.generations(run.held_up)[0][
        "kernspan.longest_gap_ns"
    ] / 1e9 == pytest.approx(felt, rel=0.2)
    text = run.file.read_text()
    assert "ylophone" not in text and run.answers[0].text not in text


def test_requests_that_end_in_other_ways_have_their_traces(run):
    (aborted,), (stopped,) = run.generations(run.aborted), run.generations(run.stopped)
    assert aborted["gen_ai.response.finish_reasons"] == ["abort"]
    assert 3 <= aborted["gen_ai.usage.output_tokens"] < 100
    assert stopped["gen_ai.response.finish_reasons"] == ["stop"]
    assert run.spans(run.refused)[0].fields["http.response.status_code"] == 400
    assert sorted(
        it["gen_ai.usage.input_tokens"] for it in run.generations(run.two_prompts)
    ) == [5, 7]


def test_steps_have_the_schedulers_members_and_the_workers_spans(run):
    steps = schedule_log.check(run.trace, run.folder / "schedule")
    kept = next(it for it in steps if "kernspan.kept" in it.fields)
    inside = [it for it in run.trace.spans if it.parent == kept.id]
    assert [it.name for it in inside] == ["execute", "sample"]
    assert inside[0].resource["process.pid"] != kept.resource["process.pid"]


def test_a_long_prefill_is_named_and_its_step_is_kept(run):
    first = serving.explain(run.file, run.held_up.trace, "--json")[0]
    assert (first["kind"], first["trace_id"]) == ("batch_mate", run.long.trace)
    assert f"behind the 900-token prefill of trace {run.long.trace}" in " ".join(
        serving.explain(run.file, run.held_up.trace).split()
    )
    root, *rest = run.spans(run.held_up)
    assert root.fields["kernspan.slow.cause"] == "batch_mate: 900-token prefill"
    worst = max(rest, key=lambda it: it.fields.get("kernspan.batch.mate_ns", 0))
    step, culprit = (run.trace.by_id[it["spanId"]] for it in worst.raw["links"])
    assert (
        step.fields["kernspan.kept"] in ("batch", "slow")
        and culprit.trace == run.long.trace
    )
    assert len(rest) < 12


def test_a_preemption_is_named_with_the_holder_of_the_cache(run):
    first = serving.explain(run.file, run.preempted.trace, "--json")[0]
    assert (first["kind"], first["trace_id"]) == ("preempted", run.holder.trace)
    assert run.generations(run.preempted)[0]["kernspan.preemptions"] == 1
    (wait,) = [it for it in run.spans(run.preempted) if it.name == "preempted"]
    assert attributes(wait.raw["links"][0]) == {"kernspan.link": "culprit"}
    assert "recompute" in {it.name for it in run.spans(run.preempted)}


def test_a_collection_in_the_engine_core_is_named_in_the_clients_trace(run):
    root, rest = run.spans(run.collected)[0], run.stalls(run.collected)
    assert root.fields["kernspan.slow.cause"] == "gc: generation 2"
    first = serving.explain(run.file, run.collected.trace, "--json")[0]
    assert (first["kind"], "gc.freeze()" in first["hint"]) == ("gc", True)
    found = [it for it in rest if it.name == "gc" and it.end - it.start > 1e8]
    assert len(found) == 3
    assert found[0].resource["process.pid"] != root.resource["process.pid"]
    times = run.collected.times
    felt = max(later - earlier for earlier, later in itertools.pairwise(times))
    assert felt / 2 < sum(it.end - it.start for it in found) / 1e9 < felt


def test_stalls_lie_in_the_spans_that_they_delayed(run):
    for stall in run.trace.stalls:
        parent = run.trace.by_id[stall.parent]
        # A cancelled request ends in the frontend while its last step goes on.
        steps = (it for it in run.trace.spans if it.scope == "kernspan.batch")
        end = max([parent.end, *(it.end for it in steps if it.parent == parent.id)])
        # That of a step may have held it back before it began.
        assert parent.start - 2e9 < stall.start < end, stall.raw


def test_a_cpu_quota_is_named_in_the_clients_trace(run):
    if run.throttled is None:
        pytest.skip("no cgroup can be made here")
    root, rest = run.spans(run.throttled)[0], run.stalls(run.throttled)
    assert root.fields["kernspan.slow.cause"] == "cpu_wait: cgroup quota"
    assert "cgroup quota" in {it.fields.get("kernspan.stall.reason") for it in rest}
    text = " ".join(serving.explain(run.file, run.throttled.trace).split())
    assert "cores in the quota: 0.2" in text.partition(" 2. +")[0]


def test_with_vllms_own_tracing_a_receiver_gets_each_span_once(tmp_path):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            request = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
            scopes = (
                it for resource in request.resource_spans for it in resource.scope_spans
            )
            scopes = (it for it in scopes if it.scope.name != "kernspan.host")
            received.extend(span for scope in scopes for span in scope.spans)
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    url, file = f"http://127.0.0.1:{receiver.server_port}", tmp_path / "trace.jsonl"
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }
    flags = [f"--otlp-traces-endpoint={url}/v1/traces", "--max-num-batched-tokens=16"]
    with serve(
        tmp_path, *flags, launcher=serving.traced(file, "--endpoint", url), **variables
    ) as server:
        child = server.complete([1000] * 40, 3)
        server.complete([2000] * 40, 3, has_parent=False)
        time.sleep(2)
    receiver.shutdown()
    assert not server.complaints()

    trace = Trace(file)
    schedule_log.check(trace, tmp_path / "schedule")
    assert len({it.span_id for it in received}) == len(received)
    roots = trace.named("POST /v1/completions")
    assert roots[0].trace == child.trace and len(roots) == 2
    for root in roots:
        sent = sorted(it.name for it in received if it.trace_id.hex() == root.trace)
        assert sent == sorted(it.name for it in trace.spans if it.trace == root.trace)
        assert (sent.count("llm_request"), sent.count("prefill")) == (1, 3)
        assert serving.explain(file, root.trace).startswith(root.name)


def test_offline_generation_in_one_process(tmp_path):
    program = f"""
import vllm
model = vllm.LLM({serving.MODEL!r}, dtype="float32", enforce_eager=True, max_model_len=256,
    worker_cls="cpu_worker.Worker", compilation_config={{"custom_ops": ["none"]}})
model.generate(["One,", "Two, and"], vllm.SamplingParams(temperature=0, max_tokens=3))
"""
    command = [*serving.traced(tmp_path / "trace.jsonl"), sys.executable, "-c", program]
    serving.run(command, **serving.CPU_VARIABLES, VLLM_ENABLE_V1_MULTIPROCESSING="0")
    trace = Trace(tmp_path / "trace.jsonl")
    roots = trace.named(f"text_completion {serving.MODEL}")
    assert len({it.trace for it in roots}) == 2 and not any(it.parent for it in roots)
    for root in roots:
        assert {it.name for it in trace.spans if it.parent == root.id} == {
            "queue",
            "prefill",
            "decode",
        }
