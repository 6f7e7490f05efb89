"""`--keep slow` with asyncio."""

import asyncio

import kernspan
from support import OPS, PHASES, Trace


def test_a_slow_background_task_is_kept_though_its_request_was_not(tmp_path):
    path = tmp_path / "t.jsonl"

    async def background():
        while "request" not in path.read_text():
            await asyncio.sleep(0.02)
        with PHASES.task("job"):
            with OPS.task("early"):
                pass
            with OPS.task("matmul"):
                await asyncio.sleep(1.1)

    async def main():
        with PHASES.task("request"):
            started = asyncio.create_task(background())
        await asyncio.wait_for(started, 60)

    settings = {
        "KERNSPAN_KEEP": "slow",
        "KERNSPAN_SLOW_OVER": "1s",
        "KERNSPAN_KEEP_BASELINE": "0",
    }
    with kernspan.init(output=path, settings=settings):
        asyncio.run(main())
    trace = Trace(path)
    found = [
        (span.name, trace.names.get(span.parent), span.fields.get("kernspan.kept"))
        for span in trace.spans
    ]
    assert found == [
        ("request", None, None),
        ("job", "request", "slow"),
        ("early", "job", None),
        ("matmul", "job", None),
    ]
