"""Real ASGI and WSGI servers and frameworks, around ONNX Runtime."""

import sys

import pytest
import serving
from support import Trace

AT = "127.0.0.1:PORT"
HOOKS = "--config=python:gunicorn_hooks"
# Each command, and the route that its framework has for /runs/3.
SERVERS = {
    "gunicorn": (["gunicorn", "-b", AT, "-w2", "apps:bare"], None),
    "gunicorn, Flask": (
        ["gunicorn", "-b", AT, "--threads=4", "--preload", HOOKS, "apps:flask()"],
        "/runs/<int:count>",
    ),
    "gunicorn, FastAPI": (
        ["gunicorn", "-b", AT, "-k", "uvicorn.workers.UvicornWorker", "apps:fastapi()"],
        "/runs/{count}",
    ),
    "waitress, Flask": (
        ["waitress", "--listen", AT, "--call", "apps:flask"],
        "/runs/<int:count>",
    ),
    "waitress, Django": (
        ["waitress", "--listen", AT, "--call", "apps:django_wsgi"],
        "/runs/<int:count>",
    ),
    "uvicorn, FastAPI": (
        ["uvicorn", "--workers=2", "--factory", "apps:fastapi"],
        "/runs/{count}",
    ),
    "hypercorn, FastAPI": (["hypercorn", "-b", AT, "apps:fastapi()"], "/runs/{count}"),
    "hypercorn, Django": (
        ["hypercorn", "-b", AT, "apps:django('asgi')"],
        "/runs/<int:count>",
    ),
}


@pytest.mark.parametrize("name", SERVERS)
def test_a_request_is_one_server_span_with_its_streamed_body_inside(tmp_path, name):
    (command, route), file = SERVERS[name], tmp_path / "trace.jsonl"
    launcher = [*serving.KERNSPAN, "run", "-o", str(file), "--", sys.executable, "-m"]
    with serving.Server([*launcher, *command], tmp_path / "log", patience=60) as server:
        answers = serving.together(server.get, ["/runs/3?key=secret"] * 4)
        failed = server.get("/fail")
    assert not server.complaints() and "secret" not in file.read_text()

    trace = Trace(file)
    for answer in answers:
        assert answer.text == "1 2 3 "
        root, *runs = [it for it in trace.spans if it.trace == answer.trace]
        assert (root.name, root.parent) == (
            f"GET {route}" if route else "GET",
            serving.CLIENT_SPAN,
        )
        assert (root.raw["kind"], root.error, root.fields.get("http.route")) == (
            2,
            None,
            route,
        )
        assert (root.fields["url.path"], root.fields["http.response.status_code"]) == (
            "/runs/3",
            200,
        )
        assert [(it.name, it.parent, it.fields["model"]) for it in runs] == [
            ("inference", root.id, "model.onnx")
        ] * 3
        assert runs[-1].end <= root.end
    (root,) = [it for it in trace.spans if it.trace == failed.trace]
    assert failed.status == 500 and root.error


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("gunicorn, Flask", "work"),
        ("gunicorn, FastAPI", "work"),
        ("gunicorn, FastAPI", "loop"),
    ],
)
def test_slow_code_in_a_handler_is_named_with_its_function(tmp_path, name, route):
    file = tmp_path / "trace.jsonl"
    command = [*serving.traced(file), sys.executable, "-m", *SERVERS[name][0]]
    with serving.Server(command, tmp_path / "log", patience=60) as server:
        answers = [server.get(f"/{route}/{200 if it == 40 else 2}") for it in range(45)]
    first, *rest = serving.explain(file, answers[40].trace, "--json")
    assert (first["kind"], first["stack"][-1]["line"] > 0) == ("host", True)
    assert "slow_function" in [it["function"] for it in first["stack"]]
    assert not [it for it in rest if it["kind"] == "blocked" and it["extra_ns"] > 5e6]
