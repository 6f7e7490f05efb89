"""The Rust example: axum and candle, with a real model."""

import json
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from serving import CLIENT_SPAN, KERNSPAN, MODEL, Server, explain, run
from support import Trace

EXAMPLE = Path(__file__).parents[2] / "examples/server"
FILES = ["config.json", "tokenizer.json", "model.safetensors"]
PROMPT = "The capital of France is"
LAYERS = 30


@pytest.fixture(scope="module")
def binary():
    target = EXAMPLE / "target"
    build = ["cargo", "build", "--locked", "--quiet", "--target-dir", target]
    subprocess.run(build, cwd=EXAMPLE, check=True)
    return f"{target}/debug/server"


@pytest.fixture(scope="module")
def served(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("candle")
    model = snapshot_download(MODEL, allow_patterns=FILES)
    file, answers = folder / "trace.jsonl", {}
    command = [binary, model, "127.0.0.1:PORT"]
    with Server(command, folder / "log", KERNSPAN_OUTPUT=str(file)) as server:
        answers["ordinary"] = [server.complete(PROMPT, 3) for _ in range(12)]
        answers["refused"] = server.complete(PROMPT, 10**6)
        answers["left"] = server.complete(PROMPT, 500, on_piece=lambda it: it == 2)

        def crowd(count):
            if count == 1:
                answers["queued"] = server.complete(PROMPT, 3)

        answers["long"] = server.complete("Count: 1, 2, 3,", 25, on_piece=crowd)
    assert server.process.returncode == 0
    assert server.log.read_text().endswith(" 0 folded, 0 dropped\n")
    return file, Trace(file), answers


def spans_of(trace, answer):
    return [it for it in trace.spans if it.trace == answer.trace]


def test_the_answer_is_that_of_transformers(served):
    script = f"""
import json, transformers
generate = transformers.pipeline("text-generation", "{MODEL}", dtype="float32")
options = dict(max_new_tokens=25, do_sample=False, return_full_text=False)
print(json.dumps(generate("Count: 1, 2, 3,", **options)[0]["generated_text"]))
"""
    assert served[2]["long"].text == json.loads(run([KERNSPAN[0], "-c", script]))
    assert served[2]["ordinary"][0].text.startswith(" Paris")


def test_a_streamed_request_is_one_tree_that_lasts_to_its_last_token(served):
    _, trace, answers = served
    for answer in answers["ordinary"]:
        spans = spans_of(trace, answer)
        request = f"{CLIENT_SPAN}/POST /v1/completions"
        generation = f"{request}/text_completion"
        expected = [request, f"{request}/preprocess", generation, f"{generation}/queue"]
        for phase in ("prefill", "decode", "decode"):
            operators = ["/attention", "/mlp"] * LAYERS + ["/lm_head", ""]
            expected += [f"{generation}/{phase}{it}" for it in operators]
        assert sorted(trace.path(it) + it.name for it in spans) == sorted(expected)
        for span in spans[1:]:
            parent = trace.by_id[span.parent]
            assert parent.start <= span.start and span.end <= parent.end
        by_name = {it.name: it.fields for it in reversed(spans)}
        assert by_name["attention"]["shape"] == [1, 5, 576]
        assert by_name["text_completion"]["gen_ai.usage.output_tokens"] == 3
        assert by_name["text_completion"]["gen_ai.response.finish_reasons"] == [
            "length"
        ]
        assert "kernspan.cancelled" not in spans[0].fields


def test_a_client_that_leaves_stops_its_generation(served):
    _, trace, answers = served
    request, *inside = spans_of(trace, answers["left"])
    assert request.fields["kernspan.cancelled"] and request.error is None
    assert sum(it.name == "decode" for it in inside) < 50
    assert answers["refused"].status == 400
    assert (
        spans_of(trace, answers["refused"])[0].fields["http.response.status_code"]
        == 400
    )


def test_explain_finds_the_wait_for_the_model(served):
    file, _, answers = served
    assert explain(file, answers["queued"].trace, "--json")[0]["name"] == "queue"


def test_it_keeps_its_names(binary):
    run([*KERNSPAN, "markers", binary, "--check", EXAMPLE / "markers.lock"])
