"""Reads traces, runs programs, and launches kernels on PoCL."""

import functools
import inspect
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import kernspan

PHASES = kernspan.Domain("llm::phases")
OPS = kernspan.Domain("llm::op::gpu")
COMMAND = [sys.executable, "-m", "kernspan"]
HEADER = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def plain(value):
    if not value:
        return None
    ((kind, inner),) = value.items()
    if kind == "arrayValue":
        return [plain(item) for item in inner.get("values", [])]
    return int(inner) if kind == "intValue" else inner


def attributes(owner):
    return {it["key"]: plain(it["value"]) for it in owner.get("attributes", [])}


@dataclass
class Span:
    raw: dict
    scope: str
    resource: dict

    def __post_init__(self):
        self.name, self.id = self.raw["name"], self.raw["spanId"]
        self.trace, self.parent = self.raw["traceId"], self.raw.get("parentSpanId")
        self.start = int(self.raw["startTimeUnixNano"])
        self.end = int(self.raw["endTimeUnixNano"])
        self.fields = attributes(self.raw)
        self.error = self.raw.get("status", {}).get("message")
        self.events = {it["name"]: attributes(it) for it in self.raw.get("events", [])}


class Trace:
    def __init__(self, path):
        spans = [
            Span(span, scope["scope"]["name"], attributes(resource["resource"]))
            for line in Path(path).read_text().splitlines()
            for resource in json.loads(line).get("resourceSpans", [])
            for scope in resource.get("scopeSpans", [])
            for span in scope["spans"]
        ]
        spans.sort(key=lambda span: span.start)
        # They are apart, since any sleep or any busy moment of the machine adds some.
        self.stalls = [it for it in spans if it.scope == "kernspan.host"]
        self.spans = [it for it in spans if it.scope != "kernspan.host"]
        self.names = {span.id: span.name for span in spans}
        self.by_id = {span.id: span for span in spans}
        self.markers = [it for it in self.spans if not it.scope.startswith("kernspan")]

    def __getitem__(self, name):
        (span,) = self.named(name)
        return span

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def with_spans_of(self, exporter):
        """Learns the names of OpenTelemetry's spans."""
        for span in exporter.get_finished_spans():
            self.names[f"{span.context.span_id:016x}"] = span.name
        return self

    def path(self, span):
        """The names from its root down to its parent, with a slash after each."""
        parent = self.by_id.get(span.parent)
        if parent is None:
            return self.names.get(span.parent, span.parent) + "/" if span.parent else ""
        assert parent.trace == span.trace
        # The engine makes a root for work that has no marker.
        is_made_up = parent.scope.startswith("kernspan")
        return "" if is_made_up else f"{self.path(parent)}{parent.name}/"

    def paths(self):
        return sorted(self.path(span) + span.name for span in self.markers)

    def kernels(self):
        """The path of each kernel, by the number that it was launched with."""
        found = self.named("tag")
        paths = {it.fields["gpu.grid"][0]: self.path(it).rstrip("/") for it in found}
        assert len(paths) == len(found)
        return paths


@functools.cache
def _device():
    import pyopencl as cl  # It must come after init().

    (platform,) = [it for it in cl.get_platforms() if "Portable" in it.name]
    context = cl.Context(platform.get_devices())
    program = cl.Program(context, "kernel void tag() {}").build()
    return cl, cl.CommandQueue(context), program.tag


def launch(number):
    """Runs a kernel whose grid is `number`, which tells it from all others."""
    cl, queue, kernel = _device()
    cl.enqueue_nd_range_kernel(queue, kernel, (number,), (1,)).wait()


def run(command, folder, status=0, **variables):
    path = os.pathsep.join([str(Path(__file__).parent), os.getenv("PYTHONPATH", "")])
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def as_program(function, folder):
    """The command that runs the body of `function` as a script."""
    body = inspect.getsource(function).split("\n", 1)[1]
    header = "import kernspan\nfrom support import OPS, PHASES, launch\n"
    (folder / "program.py").write_text(header + textwrap.dedent(body))
    return [sys.executable, "program.py"]
