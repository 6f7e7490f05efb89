"""Spans that are begun and ended apart from any `with`."""

import asyncio
import threading

import kernspan
import pytest
from support import HEADER, OPS, PHASES, attributes, launch


def test_a_span_is_a_parent_only_where_it_is_made_current(finish):
    with PHASES.task("outer"):
        span = PHASES.span("request", size=1)
        with OPS.task("beside"):
            launch(1)
    for number in (2, 3):
        with span.current(), OPS.task("inside"):
            launch(number)
    with span.current():
        launch(4)
    with OPS.task("named", parent=span):
        span.record(size=2)
        span.event("halfway", done=0.5)
    ending = threading.Thread(target=span.end)
    ending.start()
    ending.join()
    span.end()
    span.record(size=3)
    trace = finish()
    inside = "outer/request/inside"
    assert trace.kernels() == {
        1: "outer/beside",
        2: inside,
        3: inside,
        4: "outer/request",
    }
    assert (trace["request"].fields["size"], trace["request"].events) == (
        2,
        {"halfway": {"done": 0.5}},
    )
    assert (
        trace["named"].parent == trace["request"].id == span.traceparent.split("-")[2]
    )
    assert trace["named"].end <= trace["request"].end


def test_each_asyncio_task_keeps_its_own_current_span(finish, run_async):
    async def serve(number):
        span = PHASES.span(f"request {number}")
        with span.current():
            await asyncio.sleep(0.001)
            launch(number)
        span.end()

    async def main():
        await asyncio.gather(serve(1), serve(2))

    run_async(main())
    assert finish().kernels() == {1: "request 1", 2: "request 2"}


def test_kinds_links_and_failures(finish):
    first = PHASES.span(
        "first", parent={"traceparent": HEADER, "tracestate": "a=1"}, kind="server"
    )
    second = PHASES.span("second", kind="consumer", links=[first, None, HEADER])
    second.link(first, retry=2)
    first.fail(KeyError("k"))
    second.fail("no")
    assert first.tracestate == "a=1"
    del first, second
    with PHASES.task("plain", kind="a field"):
        pass
    trace = finish()
    first, second = trace["first"], trace["second"]
    assert [it.raw["kind"] for it in (first, second, trace["plain"])] == [2, 5, 1]
    links = [(it["spanId"], attributes(it)) for it in second.raw["links"]]
    assert links == [(first.id, {}), (first.parent, {}), (first.id, {"retry": 2})]
    assert (first.error, list(first.events), second.error) == (
        "KeyError: 'k'",
        ["exception"],
        "no",
    )
    assert trace["plain"].fields["kind"] == "a field"


def test_a_wrong_argument_is_named_and_with_no_session_nothing_happens():
    with pytest.raises(ValueError, match="one of internal, server, .* not 'SERVER'"):
        PHASES.span("request", kind="SERVER")
    with pytest.raises(TypeError, match="links takes a list"):
        PHASES.span("request", links=HEADER)
    span = PHASES.span("request", kind="client")
    with span.current():
        assert span.traceparent is kernspan.traceparent() is None
    with pytest.raises(TypeError, match="a str or an exception"):
        span.fail(3)
