"""Equipment of the hardware suite. scripts/test-cuda runs it."""

import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

HERE = Path(__file__).parent
FOLDERS = re.compile(r"(?<![\w.>])/(?:[\w.-]+/)+(?=[\w.-]+\.(?:py|so))")
FIGURES = []


def plain(value):
    ((kind, inner),) = value.items()
    if kind == "arrayValue":
        return [plain(item) for item in inner["values"]]
    return int(inner) if kind == "intValue" else inner


@dataclass
class Span:
    id: str
    parent: str | None
    scope: str
    name: str
    start: int
    end: int
    attributes: dict
    trace_id: str


class Trace:
    def __init__(self, path):
        # Any busy moment of the machine adds a stall.
        spans = (span for span in self.read(path) if span.scope != "kernspan.host")
        self.spans = sorted(spans, key=lambda span: span.start)
        self.by_id = {span.id: span for span in self.spans}
        self.children = defaultdict(list)
        for span in self.spans:
            self.children[span.parent].append(span)

    @staticmethod
    def read(path):
        for line in path.read_text().splitlines():
            for scope in json.loads(line)["resourceSpans"][0]["scopeSpans"]:
                for span in scope["spans"]:
                    yield Span(
                        span["spanId"],
                        span.get("parentSpanId"),
                        scope["scope"]["name"],
                        span["name"],
                        int(span["startTimeUnixNano"]),
                        int(span["endTimeUnixNano"]),
                        {a["key"]: plain(a["value"]) for a in span["attributes"]},
                        span["traceId"],
                    )

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def work_under(self, span):
        """The device work beneath a span, at any depth."""
        for child in self.children[span.id]:
            if child.scope == "kernspan.gpu":
                yield child
            yield from self.work_under(child)


class Rig:
    """The programs under test, and a folder to run them in."""

    def __init__(self, folder):
        binaries = Path(os.environ["KERNSPAN_BINARIES"]).resolve()
        self.folder = folder
        self.recordings = Path(os.environ.get("RECORDINGS", folder))
        self.kernspan = binaries / "kernspan"
        self.example = binaries / "cuda-launches"
        self.gpt2 = ["python3", HERE / "gpt2.py"]
        self.workloads = folder / "workloads"
        self.bare = folder / "bare_cupti.so"
        self.nowhere = folder / "nowhere.otlp"
        self.nowhere.symlink_to(os.devnull)
        toolkit = Path(shutil.which("nvcc")).resolve().parent.parent
        cupti = [toolkit / "extras/CUPTI", toolkit]
        nvcc = ["nvcc", "-O2", "-arch=native", *(f"-I{at}/include" for at in cupti)]
        self.run([*nvcc, HERE / "workloads.cu", "-o", self.workloads])
        links = [f"-L{at}/lib64" for at in cupti]
        links += [f"-Xlinker=-rpath={at}/lib64" for at in cupti]
        shared = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", *links, "-lcupti"]
        self.run([*nvcc, HERE / "bare_cupti.cpp", *shared, "-o", self.bare])

    def run(self, command, status=0, **variables):
        done = subprocess.run(
            command,
            env=os.environ | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=150,
            check=False,
        )
        assert done.returncode == status, done.stdout[-1000:] + done.stderr[-2000:]
        return done

    def launcher(self, output, *options):
        return [self.kernspan, "run", "--no-report", "-o", output, *options, "--"]

    def clear(self):
        """Earlier traces would be kept, and take their share of the cap."""
        for path in self.folder.glob("t.*jsonl"):
            path.unlink()

    def trace(self, command, *options, **settings):
        """Runs a command under the launcher. Gives how it ended, and its trace."""
        self.clear()
        done = self.run([*self.launcher("t.jsonl", *options), *command], **settings)
        return done, Trace(self.folder / "t.jsonl")

    def explain(self, trace, *flags, files=("t.jsonl",)):
        return self.run([self.kernspan, "explain", *flags, *files, trace]).stdout

    def causes(self, trace, **options):
        return json.loads(self.explain(trace, "--json", **options))["causes"]

    def record(self, name, file="t.jsonl"):
        """Keeps a trace for the tests that have no GPU, without the folders in its stacks."""
        plain = self.folder / "plain.jsonl"
        plain.write_text(FOLDERS.sub("", (self.folder / file).read_text()))
        self.run(
            [self.kernspan, "convert", plain, self.recordings / f"{name}.otlp.zst"]
        )

    def trace_alone(self, command, **settings):
        """The same for a program that calls init()."""
        self.clear()
        done = self.run(command, KERNSPAN_OUTPUT="t.jsonl", **settings)
        return done, Trace(self.folder / "t.jsonl")


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("cuda"))


@pytest.fixture(scope="session")
def report():
    """Takes a line for the end of the output."""
    return FIGURES.append


def pytest_terminal_summary(terminalreporter):
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    for line in [subprocess.check_output(query, text=True).strip(), *FIGURES]:
        terminalreporter.write_line(line)
