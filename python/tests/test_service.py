"""Our spans belong to the service of the program's OpenTelemetry SDK."""

import json
import sys

import kernspan
import pytest
from support import COMMAND, OPS, Trace, as_program, run

PROGRAM = """
import json, multiprocessing, sys
order, arguments = sys.argv[1].split(), json.loads(sys.argv[2])
if "early" not in order:
    import kernspan
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_tracer_provider

def provider():
    identity = {"service.name": "embedder", "deployment.environment.name": "test"}
    return TracerProvider(resource=Resource.create({**identity, "other": 1}))

def mark(name, has_provider=False):
    import kernspan
    if has_provider:
        set_tracer_provider(provider())
    resource = getattr(trace.get_tracer_provider(), "resource", Resource({}))
    instance = resource.attributes.get("service.instance.id")
    with kernspan.Domain("test").task(name, instance=instance):
        pass

if __name__ == "__main__":
    for step in order:
        if step == "init":
            import kernspan
            kernspan.init(output="t.jsonl", **arguments)
        elif step == "provider":
            set_tracer_provider(provider())
        elif step == "local":
            with provider().get_tracer("test").start_as_current_span("request"):
                mark("request")
    mark("main")
    for method, has_provider in [("fork", False), ("spawn", False), ("spawn", True)]:
        context = multiprocessing.get_context(method)
        worker = context.Process(target=mark, args=(method, has_provider))
        worker.start()
        worker.join()
"""


@pytest.mark.parametrize(
    ("order", "arguments", "service"),
    [
        ("provider", {}, "embedder"),
        ("early provider", {}, "embedder"),
        ("local", {}, "embedder"),
        ("provider init", {}, "embedder"),
        ("init provider", {}, "embedder"),
        ("init provider", {"service_name": "chosen"}, "chosen"),
        ("provider init", {"settings": {"OTEL_SERVICE_NAME": "chosen"}}, "chosen"),
    ],
)
def test_every_process_has_the_identity(tmp_path, order, arguments, service):
    (tmp_path / "program.py").write_text(PROGRAM)
    launcher = [] if "init" in order else [*COMMAND, "run", "-o", "t.jsonl", "--"]
    run(
        [*launcher, sys.executable, "program.py", order, json.dumps(arguments)],
        tmp_path,
    )
    spans = Trace(tmp_path / "t.jsonl").spans
    assert len({span.resource["process.pid"] for span in spans}) == 4
    for span in spans:
        expected = {
            "service.name": service,
            "deployment.environment.name": "test",
            "telemetry.sdk.name": "kernspan",
            "telemetry.sdk.language": "python",
            "telemetry.sdk.version": kernspan.__version__,
            "other": None,
        }
        if "instance" in span.fields:
            expected["service.instance.id"] = span.fields["instance"]
        assert {key: span.resource.get(key) for key in expected} == expected, span.name


@pytest.mark.parametrize("launcher", [[], [*COMMAND, "run", "-o", "t.jsonl", "--"]])
def test_a_child_is_another_service_only_if_it_says_so(tmp_path, launcher):
    def program():
        import os
        import subprocess
        import sys

        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider

        kernspan.init(output="t.jsonl")
        if name := os.getenv("CHILD"):
            with OPS.task(name):
                pass
            os._exit(0)  # It is mostly gone before the engine hears of it.
        identity = {"service.name": "front", "service.namespace": "shop"}
        trace.set_tracer_provider(TracerProvider(resource=Resource.create(identity)))
        for own in ({"CHILD": "same"}, {"CHILD": "other", "OTEL_SERVICE_NAME": "own"}):
            subprocess.run([sys.executable, __file__], env=os.environ | own, check=True)

    run(
        launcher + as_program(program, tmp_path),
        tmp_path,
        OTEL_SERVICE_NAME="overridden",
    )
    found = {
        span.name: (
            span.resource["service.name"],
            span.resource.get("service.namespace"),
        )
        for span in Trace(tmp_path / "t.jsonl").spans
    }
    assert found == {"same": ("front", "shop"), "other": ("own", None)}


def test_providers_that_name_no_service_are_read_once_each(tmp_path):
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    reads = []

    class Counted(Resource):
        @property
        def attributes(self):
            if sys._getframe(1).f_globals["__name__"].startswith("kernspan"):
                reads.append(id(self))
            return super().attributes

    resources = [Counted({}), Counted({})]
    outer, inner = (TracerProvider(resource=it).get_tracer("test") for it in resources)
    with kernspan.init(output=tmp_path / "t.jsonl"), outer.start_as_current_span("a"):
        for _ in range(3):
            with inner.start_as_current_span("b"), OPS.task("c"):
                pass
    assert reads == [id(it) for it in resources]
