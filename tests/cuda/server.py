"""A FastAPI server on PyTorch and OpenTelemetry's SDK, and its concurrent clients.

Each request runs on a stream of its own, which tells whose a kernel really is. It
prints the spans that OpenTelemetry's SDK has for the requests.
"""

import asyncio
import json
import socket

import kernspan
import torch
import uvicorn
from fastapi import FastAPI
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind
from transformers import GPT2Config, GPT2LMHeadModel

CLIENTS, ROUNDS, STEPS = 12, 4, 3
PHASES = kernspan.Domain("llm::phases")

session = kernspan.init()
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(use_cache=False)).eval()
    tokens = torch.randint(0, 50_000, (1, 32))
kernspan.torch.annotate(model, depth=3)
streams = [torch.cuda.Stream() for _ in range(CLIENTS)]
app = FastAPI()


@torch.inference_mode()
def step(client):
    with torch.cuda.stream(streams[client]):
        return int(model(tokens).logits[0, -1].argmax())


@app.get("/coroutine/{client}")
async def coroutine(client: int):
    for _ in range(STEPS):
        await asyncio.sleep(0.001)
        step(client)


@app.get("/function/{client}")
def function(client: int):
    for _ in range(STEPS):
        step(client)


@app.get("/executor/{client}")
@PHASES.task("decode")
async def executor(client: int):
    for _ in range(STEPS):
        await asyncio.get_running_loop().run_in_executor(None, step, client)


async def ask(address, client):
    for number in range(ROUNDS):
        route = ["coroutine", "function", "executor"][(client + number) % 3]
        reader, writer = await asyncio.open_connection(*address)
        head = f"GET /{route}/{client} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
        writer.write(f"{head}\r\n".encode())
        assert b"200 OK" in await reader.read()
        writer.close()


async def main():
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        await asyncio.gather(*(ask(listener.getsockname(), n) for n in range(CLIENTS)))
        server.should_exit = True
        await serving


for client in range(CLIENTS):
    step(client)
    with PHASES.task("alone", client=client, steps=STEPS):
        for _ in range(STEPS):
            step(client)

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)
asyncio.run(main())
requests = [
    {
        "client": int(span.attributes["http.target"].rpartition("/")[2]),
        "trace_id": f"{span.context.trace_id:032x}",
        "span_id": f"{span.context.span_id:016x}",
        "time": [span.start_time, span.end_time],
    }
    for span in exporter.get_finished_spans()
    if span.kind == SpanKind.SERVER
]
print(json.dumps({"requests": requests, "dropped": session.shutdown().dropped}))
