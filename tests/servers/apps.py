"""One application for each framework, with no markers. Each streams an ONNX model's runs."""

import functools
import os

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
