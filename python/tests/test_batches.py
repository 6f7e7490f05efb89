"""Batch steps, and keeping a request."""

import asyncio

import kernspan
from support import HEADER, OPS, PHASES, Trace, launch


def links(span):
    return sorted(link["spanId"] for link in span.raw.get("links", []))


def test_a_step_is_a_trace_that_each_member_links_to(finish, run_async):
    async def request(name, queue):
        with PHASES.task(name):
            done = asyncio.Event()
            queue.put_nowait((PHASES.queued(), done))
            await done.wait()

    async def engine(queue):
        waiting = [await queue.get(), await queue.get()]
        with PHASES.batch("decode", (member for member, _ in waiting), size=2):
            await asyncio.sleep(0)
            launch(1)
        for member, done in waiting:
            with OPS.task("detokenize", parent=member):
                done.set()

    async def main():
        queue = asyncio.Queue()
        await asyncio.gather(engine(queue), request("a", queue), request("b", queue))

    run_async(main())
    trace = finish()
    assert trace.kernels() == {1: "decode"}
    each = ["", "/detokenize", "/queue"]
    assert trace.paths() == [*(name + it for name in "ab" for it in each), "decode"]
    (step,) = [it for it in trace.named("decode") if it.scope == "llm::phases"]
    assert (step.fields["size"], links(step)) == (
        2,
        sorted([trace["a"].id, trace["b"].id]),
    )
    stand_ins = [it for it in trace.named("decode") if it is not step]
    assert sorted(trace.path(it) for it in stand_ins) == ["a/", "b/"]
    assert all(links(it) == [step.id] for it in stand_ins)
    assert all(wait.end < step.end for wait in trace.named("queue"))


def test_a_member_of_another_process_has_no_wait_here(finish):
    with PHASES.task("loop"), PHASES.batch("decode", [HEADER, None]):
        pass
    trace = finish()
    assert trace.paths() == ["decode", "loop"]
    assert HEADER.split("-")[1] in {span.trace for span in trace.named("decode")}


def test_keep_saves_the_detail_of_a_fast_request(tmp_path, run_async):
    async def request(number):
        with PHASES.task("request"):
            with OPS.task("op", number=number):
                await asyncio.sleep(0)
            if number % 100 == 99:
                kernspan.keep()

    async def main():
        for number in range(1000):
            await request(number)

    with kernspan.init(output=tmp_path / "t.jsonl", keep="slow"):
        run_async(main())
    trace = Trace(tmp_path / "t.jsonl")
    kept = {span.fields["number"] for span in trace.named("op")}
    assert len(trace.named("request")) == 1000
    assert kept >= set(range(99, 1000, 100)) and len(kept) < 500
