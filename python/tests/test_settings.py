"""Bad settings: a warning from OpenTelemetry's variables, and an error from code."""

import os

import kernspan
import pytest
from support import OPS, Trace, as_program, run


def test_malformed_variables_are_named_and_the_program_is_traced(tmp_path):
    def program():
        with kernspan.init(output="t.jsonl"), OPS.task("op"):
            pass

    variables = {
        "OTEL_RESOURCE_ATTRIBUTES": "tags=a,b",
        "OTEL_SERVICE_NAME": os.fsdecode(b"caf\xe9"),
        "OTEL_EXPORTER_OTLP_PROTOCOL": "thrift",
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://me:secret@127.0.0.1:port",
    }
    done = run(as_program(program, tmp_path), tmp_path, **variables)
    assert [done.stderr.count(f"kernspan: {name} ") for name in variables] == [1] * 4
    assert "secret" not in done.stderr
    assert Trace(tmp_path / "t.jsonl").paths() == ["op"]


def test_a_malformed_argument_is_an_error():
    with pytest.raises(RuntimeError, match="OTEL_RESOURCE_ATTRIBUTES"):
        kernspan.init(settings={"OTEL_RESOURCE_ATTRIBUTES": "tags=a,b"})
