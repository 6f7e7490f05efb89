"""Real vLLM with tensor parallelism, as two nodes on one GPU. `VLLM_MODEL` is as for test_vllm.py."""

import json
import os
import random
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1] / "servers"))
import serving

VARIABLES = {
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_USE_DEEP_GEMM": "0",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}


def start(folder):
    # Ranks that share a GPU take 5 ms for each collective, so the model has only two layers.
    node = [
        *(*serving.VLLM, os.environ["VLLM_MODEL"], "--served-model-name=m"),
        *("--load-format=dummy", '--hf-overrides={"num_hidden_layers":2}'),
        *("--attention-backend=TRITON_ATTN", "--gpu-memory-utilization=0.05"),
        *(
            "--kv-cache-memory-bytes=200000000",
            "--max-model-len=512",
            "--max-num-seqs=4",
        ),
        *("--tensor-parallel-size=2", "--nnodes=2", "--disable-custom-all-reduce"),
        *("--master-addr=127.0.0.1", f"--master-port={serving.free_port()}"),
        '--compilation-config={"mode":0,"cudagraph_mode":"FULL_DECODE_ONLY"}',
    ]
    both = (
        f"NCCL_HOSTID=b {shlex.join(node)} --node-rank=1 --headless & "
        f"NCCL_HOSTID=a exec {shlex.join(node)} --node-rank=0 --host 127.0.0.1 --port PORT"
    )
    launcher = serving.traced(folder / "t.jsonl", "--gpu=auto")
    command = [*launcher, "sh", "-c", both]
    return serving.Server(command, folder / "vllm.log", patience=200, **VARIABLES)


def test_a_worker_that_collects_garbage_is_named(rig, report):
    rig.clear()
    chance, cases = random.Random(0), []
    with start(rig.folder) as server:
        family = psutil.Process(server.process.pid).children(recursive=True)
        workers = sorted(
            (it for it in family if "Worker" in it.name()), key=lambda it: it.cmdline()
        )
        assert len(workers) == 2

        def ask(late=None):
            def collect(pieces):
                if late is not None and pieces == 4:
                    workers[late].send_signal(signal.SIGUSR2)

            body = {
                "model": "m",
                "prompt": serving.prompt(chance, 20),
                "max_tokens": 10,
            }
            options = {"stream": True, "ignore_eos": True, "on_piece": collect}
            return server.post("/v1/completions", **body, **options).trace

        for late in [None] * 20 + [0, None, 1, None] * 2:
            cases.append((late, ask(late)))
        time.sleep(2)
    rig.record("ranks-vllm")

    for late, trace in (it for it in cases if it[0] is not None):
        text = " ".join(rig.explain(trace).split())
        report(text[:600])
        assert f"rank {late}" in text and "generation 2" in text
    step = " ".join(rig.explain("--name=step").split())
    assert re.search(r"rank \d was [\d.]+ m?s late: gc", step), step
    found = json.loads(rig.run([rig.kernspan, "report", "--json", "t.jsonl"]).stdout)
    assert {row["rank"] for row in found["ranks"]} == {0, 1}
