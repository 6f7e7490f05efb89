"""A real collection in a batch step, and the requests that it keeps waiting."""

import json

import kernspan
from support import COMMAND, Trace, as_program, run


def test_a_request_that_waits_behind_a_stalled_step_has_the_stall_as_its_cause(
    tmp_path,
):
    def program():
        import gc
        import sys
        import time
        from pathlib import Path
        from types import SimpleNamespace

        import idle_vllm

        class Slow:
            """It makes a collection as long as that of a large heap."""

            def __del__(self):
                until = time.monotonic() + 1
                while time.monotonic() < until:
                    pass

        def collect():
            garbage = Slow()
            garbage.cycle = garbage
            del garbage
            gc.collect()

        def serve(*keys, work=None):
            for _ in range(2):
                launched = engine.launch(dict.fromkeys(keys, 1), work)
                time.sleep(0.005)
                engine.finish(launched)
                work = None
            engine.scheduler.update_from_output(None, keys)
            engine.frontend.abort_requests(keys)

        sys.modules.update(idle_vllm.modules())
        session = kernspan.init(
            output="trace.jsonl",
            integrations="vllm,stalls",
            settings={"KERNSPAN_KEEP": "slow", "KERNSPAN_SHUTDOWN_TIMEOUT": "60s"},
        )
        engine = idle_vllm.Engine()
        for index in range(40):
            engine.add(str(index), 1)
            serve(str(index))
        engine.add("member", 1)
        engine.add("queued", 1)
        # The frontend has sent it, and the engine core is too stalled to take it in.
        arriving = SimpleNamespace(**vars(engine.scheduler.requests["queued"]))
        arriving.request_id = "arriving"
        engine.frontend.add_request(arriving)
        serve("member", work=collect)
        engine.core.preprocess_add_request(arriving)
        engine.scheduler.requests["arriving"] = arriving
        serve("queued", "arriving")
        Path("exported").write_text(str(session.shutdown().exported))

    run(as_program(program, tmp_path), tmp_path, KERNSPAN_STALLS="on")
    trace = Trace(tmp_path / "trace.jsonl")
    assert len(trace.spans) + len(trace.stalls) == int(
        (tmp_path / "exported").read_text()
    )
    requests = {it.fields.get("gen_ai.response.id"): it for it in trace.spans}
    for key in "member", "queued", "arriving":
        request = requests[key]
        assert request.fields["kernspan.slow.cause"] == "gc: generation 2", key
        own = [it for it in trace.stalls if it.parent == request.id]
        assert [it.name for it in own].count("gc") == 1
        command = [*COMMAND, "explain", "--json", "trace.jsonl", request.trace]
        first = json.loads(run(command, tmp_path).stdout)["causes"][0]
        assert (first["kind"], first["name"]) == ("gc", "generation 2"), key
