"""One application for each framework, with no markers. Each streams an ONNX model's runs."""

import functools
import os
import time

MODEL = os.path.join(os.environ["KERNSPAN_COMPONENTS"], "minilm/model.onnx")


@functools.cache
def session():
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(MODEL)


def pieces(count):
    for length in range(1, count + 1):
        inputs = {it.name: [[1] * length] for it in session().get_inputs()}
        yield f"{session().run(None, inputs)[0].shape[1]} ".encode()


def slow_function(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        pass


def work(milliseconds: int):
    time.sleep(0.01)
    slow_function(milliseconds)
    return ""


async def work_on_loop(milliseconds: int):
    return work(milliseconds)


def bare(environ, start_response):
    path = environ["PATH_INFO"]
    if path == "/fail":
        raise ValueError("on purpose")
    start_response("200 OK", [])
    return pieces(int(path.rpartition("/")[2])) if path != "/health" else [b""]


def flask():
    import flask

    app = flask.Flask(__name__)
    app.add_url_rule("/health", "health", lambda: "")
    app.add_url_rule("/fail", "fail", lambda: int("on purpose"))
    app.add_url_rule("/runs/<int:count>", "runs", pieces)
    app.add_url_rule("/work/<int:milliseconds>", "work", work)
    return app


def fastapi():
    import fastapi
    from fastapi.responses import StreamingResponse

    def runs(count: int):
        return StreamingResponse(pieces(count))

    app = fastapi.FastAPI()
    app.get("/health")(lambda: "")
    app.get("/fail")(lambda: int("on purpose"))
    app.get("/runs/{count}")(runs)
    app.get("/work/{milliseconds}")(work)
    app.get("/loop/{milliseconds}")(work_on_loop)
    return app


def django(interface):
    from django import conf, http, urls
    from django.core import asgi, wsgi

    conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
    globals()["urlpatterns"] = [
        urls.path("health", lambda _: http.HttpResponse()),
        urls.path("fail", lambda _: int("on purpose")),
        urls.path(
            "runs/<int:count>",
            lambda _, count: http.StreamingHttpResponse(pieces(count)),
        ),
    ]
    return {"asgi": asgi.get_asgi_application, "wsgi": wsgi.get_wsgi_application}[
        interface
    ]()


def django_wsgi():
    return django("wsgi")
