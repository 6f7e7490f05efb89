"""What `--keep slow --gpu auto` costs real vLLM, beside a second untraced server, vLLM's own
OpenTelemetry tracing and torch.profiler. All four servers share one GPU, and take turns.

usage: benchmark_vllm.py MODEL FOLDER [SECONDS]

MODEL is a folder with the config and tokenizer of an 8B model. The turns take SECONDS in all.
"""

import asyncio
import contextlib
import http.server
import json
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "servers"))
import serving
import turns
from conftest import Trace

OURS, OTEL, PROFILER = "kernspan", "vLLM's tracing", "torch.profiler"
SERVERS = ["untraced", "control", OURS, OTEL]
# So many tokens pass before a steady turn counts.
WARM_UP = 8


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def start(model, folder, name, endpoint):
    command = [
        *(*serving.VLLM, model, "--served-model-name=m", "--load-format=dummy"),
        *("--attention-backend=TRITON_ATTN", "--gpu-memory-utilization=0.05"),
        *("--kv-cache-memory-bytes=1400000000", "--max-model-len=2048"),
        *("--max-num-batched-tokens=2048", "--max-num-seqs=64"),
    ]
    own = folder / name.replace("'s ", "-")
    variables = {
        "VLLM_CACHE_ROOT": str(own),
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "VLLM_USE_DEEP_GEMM": "0",
    }
    if name == OURS:
        flags = ["--gpu=auto", f"--endpoint={endpoint}"]
        command = [*serving.traced(folder / "trace.jsonl", *flags), *command]
    elif name == OTEL:
        command.append(f"--otlp-traces-endpoint={endpoint}/v1/traces")
        variables["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    elif name == "control":
        # It is only started after all other turns.
        config = {"profiler": "torch", "torch_profiler_dir": str(own / "profiles")}
        config |= {"torch_profiler_with_stack": False, "ignore_frontend": True}
        command.append(f"--profiler-config={json.dumps(config)}")
    return serving.Server(command, f"{own}.log", patience=400, **variables)


def request(prompt, tokens):
    body = {"model": "m", "prompt": prompt, "max_tokens": tokens, "temperature": 0}
    body = json.dumps(body | {"stream": True, "ignore_eos": True})
    return (
        "POST /v1/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
        f"traceparent: 00-{os.urandom(16).hex()}-{serving.CLIENT_SPAN}-01\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def connect(server):
    return await asyncio.open_connection("127.0.0.1", server.port)


async def ask(connection, message):
    """When the first token came, and when the last did."""
    reader, writer = connection
    writer.write(message)
    await reader.readuntil(b"data: {")
    first = time.perf_counter()
    assert b"[DONE]" in await reader.read()
    writer.close()
    return first, time.perf_counter()


async def burst(server, prompts, tokens):
    """All clients ask at once. The seconds until the last token has come."""
    messages = [request(prompt, tokens) for prompt in prompts]
    connections = [await connect(server) for _ in prompts]
    await asyncio.sleep(0.003)
    began = time.perf_counter()
    times = await asyncio.gather(*map(ask, connections, messages))
    return max(first if tokens == 1 else last for first, last in times) - began


async def steady(server, prompts, tokens):
    """Clients never pause, and are out of step. Throughput is the inverse of this mean latency."""

    async def client(index, prompt):
        offset = index * tokens // len(prompts)
        # A request before and one after keep the batch full. No two prompts share a prefix.
        await ask(await connect(server), request(prompt[::-1], WARM_UP + offset))
        began = time.perf_counter()
        _, last = await ask(await connect(server), request(prompt, tokens))
        await ask(await connect(server), request([*prompt[1:], 0], tokens - offset))
        return last - began

    clients = (client(*it) for it in enumerate(prompts))
    return statistics.mean(await asyncio.gather(*clients))


# The kind of turn, clients, tokens in, tokens out, and the share of the time.
LOADS = [
    (burst, 1, 64, 64, 0.12),
    (steady, 16, 64, 64, 0.26),
    (steady, 64, 64, 64, 0.34),
    (burst, 64, 128, 24, 0.14),
    (burst, 1, 64, 1, 0.14),
]


async def rounds(servers, load, seconds, chance):
    turn, clients, inputs, outputs, _ = load
    times, deadline = {name: [] for name in servers}, time.monotonic() + seconds
    while time.monotonic() < deadline or not times["untraced"]:
        prompts = [serving.prompt(chance, inputs) for _ in range(clients)]
        for name in chance.sample(list(servers), len(servers)):
            # The figure that needs the most turns is ours.
            sits_out = name == OTEL and len(times[name]) % 2
            server = servers[name]
            times[name].append(
                None if sits_out else await turn(server, prompts, outputs)
            )
    return times


def measure(servers, seconds, chance, warm_ups):
    for load in LOADS:
        turn, clients, inputs, outputs, share = load
        for _ in range(warm_ups):
            asyncio.run(rounds(servers, load, 0, chance))
        times = asyncio.run(rounds(servers, load, share * seconds, chance))
        title = f"{turn.__name__}, {clients} clients, {inputs} tokens in, {outputs} out"
        turns.show(title, times)


def ctl(server, *order):
    return serving.run([*serving.KERNSPAN, "ctl", str(server.process.pid), *order])


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def open_windows(server, chance):
    """A context of 1,500 tokens, in place of 40, makes only the attention kernel slow."""

    def serve(shared, outputs):
        prompts = [shared + serving.prompt(chance, 4) for _ in range(64)]
        asyncio.run(burst(server, prompts, outputs))

    def slowdowns():
        return server.log.read_text().count("have become slow")

    short, long = (serving.prompt(chance, tokens) for tokens in (40, 1500))
    for _ in range(2):
        serve(short, 80)
    before, began = slowdowns(), time.monotonic()
    while slowdowns() == before and time.monotonic() < began + 35:
        serve(long, 90)
    seconds = time.monotonic() - began
    print(f"{slowdowns() - before} slowdowns were named in {seconds:.1f} s")
    time.sleep(1)
    ctl(server, "capture", "0.4")
    asyncio.run(burst(server, [serving.prompt(chance, 64) for _ in range(16)], 100))


def show_windows(file):
    trace, ratios = Trace(file), defaultdict(list)
    for window in trace.named("window"):
        print(
            f"a window of {(window.end - window.start) / 1e6:.0f} ms:",
            window.attributes,
        )
    for root in trace.named("step"):
        work = list(trace.work_under(root))
        steps = [it for it in work if it.attributes["gpu.op"] == "step"]
        if steps and all("kernspan.in_window" in it.attributes for it in steps):
            streams = {it.attributes["gpu.stream.id"] for it in steps}
            kernels = [
                it
                for it in work
                if it not in steps and it.attributes["gpu.stream.id"] in streams
            ]
            extent = max(it.end for it in kernels) - min(it.start for it in kernels)
            has_prefill = root.attributes["kernspan.batch.prefill_tokens"] > 0
            ratios[has_prefill].append(sum(it.end - it.start for it in steps) / extent)
    for has_prefill, all_ in ratios.items():
        low, median, high = min(all_), statistics.median(all_), max(all_)
        print(
            f"{len(all_)} steps {'with' if has_prefill else 'without'} a prefill, over "
            f"CUPTI's time: {median:.4f} ({low:.4f} to {high:.4f})"
        )


def main(model, folder, seconds="300"):
    folder, seconds, chance = Path(folder).resolve(), float(seconds), random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    receiver = http.server.HTTPServer(("127.0.0.1", 0), Receiver)
    multiprocessing.Process(target=receiver.serve_forever, daemon=True).start()
    endpoint, began = f"http://127.0.0.1:{receiver.server_port}", time.monotonic()
    servers = {name: start(model, folder, name, endpoint) for name in SERVERS}
    with contextlib.ExitStack() as stack:
        for server in servers.values():
            stack.callback(server.__exit__)
        for server in servers.values():
            server.__enter__()
        print(f"started in {time.monotonic() - began:.0f} s", flush=True)
        ours = servers[OURS]
        cpu = cpu_seconds(ours.process)
        measure(servers, seconds, chance, warm_ups=1)
        print(f"the launcher took {cpu_seconds(ours.process) - cpu:.2f} s of CPU time")
        print(ctl(ours, "status"), flush=True)
        open_windows(ours, chance)
        servers["control"].post("/start_profile")
        profiled = {"untraced": servers["untraced"], PROFILER: servers["control"]}
        measure(profiled, seconds / 30, chance, warm_ups=0)
        # To write that profile would take minutes.
        servers["control"].process.kill()
    print(
        *(it for it in ours.log.read_text().splitlines() if "kernspan:" in it), sep="\n"
    )
    show_windows(folder / "trace.jsonl")


if __name__ == "__main__":
    main(*sys.argv[1:])
