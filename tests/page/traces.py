"""Made-up traces, as lines of OTLP JSON. Times are in microseconds from 2023-11-14 22:13:20 UTC."""

import json

EPOCH = 1_700_000_000_000_000_000
MARKUP = "</script><!--<script><img src=x onerror=alert(1)>\x1b"
SHOWN_MARKUP = MARKUP.replace("\x1b", r"\u{1b}")


def trace_id(number):
    return f"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"


def attributes(fields):
    kinds = {bool: "boolValue", int: "intValue", str: "stringValue"}
    return [{"key": key, "value": {kinds[type(it)]: it}} for key, it in fields.items()]


def span(ids, scope, name, time, fields=None, error=None):
    trace, own, parent = ids
    return scope, {
        "traceId": trace_id(trace),
        "spanId": f"{own:016x}",
        "parentSpanId": f"{parent:016x}",
        "name": name,
        "startTimeUnixNano": EPOCH + round(1000 * time[0]),
        "endTimeUnixNano": EPOCH + round(1000 * time[1]),
        "attributes": attributes(fields or {}),
        "status": {"code": 2, "message": error} if error else {},
    }


def line(spans, service="shop", pid=7):
    resource = {"host.name": "host", "process.pid": pid, "service.name": service}
    scopes = [{"scope": {"name": scope}, "spans": [it]} for scope, it in spans]
    group = {"resource": {"attributes": attributes(resource)}, "scopeSpans": scopes}
    return json.dumps({"resourceSpans": [group]}) + "\n"


def launch(ids, name, at, delay, length, stream=7):
    """A call of 2 µs, and its kernel. They take two span ids."""
    trace, own, parent = ids
    shared = {"gpu.correlation_id": trace * 1_000_000 + own}
    call = shared | {"gpu.call": "launch", "thread.id": 5}
    work = shared | {"gpu.op": "kernel", "gpu.api": "cuda", "gpu.device.index": 0}
    work |= {"gpu.stream.id": stream, "gpu.queue_delay_ns": round(1000 * delay)}
    time = (at + delay, at + delay + length)
    return [
        span(ids, "kernspan.api", "cudaLaunchKernel", (at, at + 2), call),
        span((trace, own + 1, parent), "kernspan.gpu", name, time, work),
    ]


def server():
    """300 requests of about 2 ms, one every 100 ms.

    A collection delays 70, 90 and 110, a CPU quota 130, and a slow kernel 150. 200 to 202 fail.
    """
    for trace in range(1, 301):
        at, thread = trace * 100_000, {"thread.id": 5}
        stall = {70: 9000, 90: 20_000, 110: 7000, 130: 5000}.get(trace, 0)
        kernel = 6500 if trace == 150 else 500
        middle = at + 1000 + stall + trace % 7
        end = middle + 500 + kernel
        error = f"out of memory: {trace} MB" if 200 <= trace <= 202 else None
        fields = thread | {"user.id": f"u{trace}", "app.number": trace}
        spans = [
            span((trace, 2, 1), "app", "tokenize", (at, middle), thread),
            span((trace, 7, 1), "app", "log", (at, at + 100), {"thread.id": 6}),
            *launch((trace, 4, 3), "gemm", middle + 100, 300, kernel),
            span((trace, 3, 1), "app", "forward", (middle, end), thread, error),
            span((trace, 1, 0), "app", "request", (at, end), fields, error),
        ]
        if stall:
            kind, reason = ("gc", "generation 2")
            if trace == 130:
                kind, reason = ("cpu_wait", "cgroup quota")
            stack = "collect at /srv/app.py:12\nhandle at /srv/app.py:40"
            about = thread | {"kernspan.stall.reason": reason, "code.stacktrace": stack}
            time = (at + 500, at + 500 + stall)
            spans.append(span((trace, 6, 2), "kernspan.host", kind, time, about))
        yield line(spans)


def handled_errors():
    """Every other request has an error that it gets over. Number 50 is also slow."""
    for trace in range(1, 101):
        at, length = trace * 100_000, 9000 if trace == 50 else 1000
        error = None if trace % 2 else "miss"
        cache = span((trace, 2, 1), "app", "cache", (at, at + length), None, error)
        yield line([cache, span((trace, 1, 0), "app", "request", (at, at + length))])


def many_threads():
    spans = [
        span((1, it, 1), "app", "work", (0, it), {"thread.id": it})
        for it in range(2, 1001)
    ]
    yield line([*spans, span((1, 1, 0), "app", "request", (0, 2000))])


def markup():
    """Markup in every place where users' text can be."""
    for trace in range(1, 41):
        at, extra = trace * 100_000, 9000 if trace == 30 else 0
        about = {"kernspan.stall.reason": MARKUP, "code.stacktrace": MARKUP}
        fields = {MARKUP: f"{trace}{MARKUP}"}
        error = MARKUP if trace == 35 else None
        spans = [
            span((trace, 2, 1), MARKUP, MARKUP, (at, at + 900 + extra), fields),
            *launch((trace, 4, 2), MARKUP, at + 10, 5, 200),
            span((trace, 1, 0), MARKUP, MARKUP, (at, at + 1000 + extra), fields, error),
        ]
        if extra:
            time = (at + 500, at + 500 + extra)
            spans.append(span((trace, 6, 2), "kernspan.host", "gc", time, about))
        yield line(spans, MARKUP)


def huge_requests():
    """Requests of 25,000 spans, in which the device is 4% busy. In the fifth, `pause` takes 400 ms."""
    for trace in range(1, 7):
        at, pause = trace * 1_000_000, 400_000 if trace == 5 else 100 + trace
        spans = [span((trace, 2, 1), "app", "pause", (at, at + pause))]
        for number in range(12_500):
            length = 1 + number % 10 / 10
            begin = at + pause + 36.25 * number
            spans += launch((trace, 10 + 2 * number, 1), "add", begin, 5, length)
        end = at + pause + 36.25 * 12_500
        yield line([*spans, span((trace, 1, 0), "app", "request", (at, end))])


def many_operators():
    """300 operators. The one that is last by its own time has 95% of the device's."""
    spans = [span((1, 1, 0), "app", "request", (0, 2_000_000))]
    for number in range(300):
        at, own = 2000 * number, 10 + 3 * number
        name, length = (f"op {number}", 1000 - number)
        if number == 299:
            name, length = "launcher", 10
        spans.append(span((1, own, 1), "app::op", name, (at, at + length)))
        kernel = 57_000 if number == 299 else 10
        spans += launch((1, own + 1, own), "kernel", at + 1, 5, kernel)
    yield line(spans)


def many_requests():
    """More requests than the page has rows for. Number 40,000 is slow."""
    for first in range(1, 60_000, 1000):
        spans = []
        for trace in range(first, first + 1000):
            at, length = trace * 1000, 900 if trace == 40_000 else 100 + trace % 10
            spans.append(span((trace, 1, 0), "app", "request", (at, at + length)))
        yield line(spans)


def long_texts():
    """Each request has a field of its own that takes 1,200 bytes on a page. Number 7,000 is slow."""
    for trace in range(1, 12_001):
        at, length = trace * 1000, 900 if trace == 7000 else 100
        fields = {"prompt": f"{trace}{'<' * 200}"}
        yield line([span((trace, 1, 0), "app", "request", (at, at + length), fields)])


def slices():
    """Device work with no marker and no waits. One slice was cut much later than the others."""
    for trace in range(1, 31):
        at, length = trace * 2_000_000, 1_000_000 if trace == 25 else 1000
        root = span(
            (trace, 1, 0), "kernspan.gpu", "unmarked device work", (at, at + length)
        )
        yield line([*launch((trace, 2, 1), "add", at, 5, 100), root])


def one_trace():
    """Thirty requests under one caller's span. The twentieth is slow."""
    for number in range(1, 31):
        at, length = number * 100_000, 9000 if number == 20 else 1000 + number
        yield line([span((1, number, 999), "app", "request", (at, at + length))])


def empty():
    yield '{"resourceSpans": [{'


def late_task():
    """A request of 1 ms, whose background task runs a second later."""
    yield line([span((1, 1, 0), "app::phases", "request", (0, 1000))])
    yield line([span((1, 2, 1), "app::phases", "log", (1_000_000, 1_000_100))])
