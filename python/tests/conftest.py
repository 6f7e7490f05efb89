import asyncio
import os

import kernspan
import pytest
import uvloop
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import Trace

# Any sleep, and any busy moment of the machine, would change the counts that tests compare.
os.environ["KERNSPAN_STALLS"] = "off"


@pytest.fixture
def integrations():
    """What `finish` gives `init()`. A module of tests can override it."""


@pytest.fixture
def finish(tmp_path, integrations):
    """Starts a session. The function that it gives ends it, and gives its trace."""
    path = tmp_path / "trace.jsonl"
    with kernspan.init(
        output=path,
        integrations=integrations,
        settings={"KERNSPAN_SHUTDOWN_TIMEOUT": "60s"},
    ) as it:

        def finish():
            assert kernspan.traceparent() is None, "a span is still current"
            totals = it.shutdown()
            assert totals.complete and totals.dropped == 0, totals
            trace = Trace(path)
            assert not [
                s.name for s in trace.spans if "kernspan.unfinished" in s.fields
            ]
            return trace

        yield finish


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run_async(request):
    return request.param


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


@pytest.fixture
def tracer(provider):
    return provider.get_tracer("test")
