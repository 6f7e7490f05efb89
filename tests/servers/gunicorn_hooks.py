"""gunicorn's settings, with hooks that use the application as servers' own do."""


def post_worker_init(worker):
    with worker.wsgi.app_context():
        worker.wsgi.is_warm = True


def pre_request(worker, request):
    assert worker.wsgi.is_warm and worker.wsgi.name == "apps"
