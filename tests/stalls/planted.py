"""Runs a program with planted stalls under `--keep slow`, and scores what kernspan says."""

import contextlib
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import confined
from support import COMMAND, Trace, run

HERE = Path(__file__).parent
PROGRAMS = {
    "python": [sys.executable, str(HERE / "stalling.py")],
    "rust": [os.environ["KERNSPAN_STALLING"]],
}
# What is planted, and the kind of cause that it is.
KINDS = {
    "neighbour": "cpu_wait",
    "quota": "cpu_wait",
    "blocked": "blocked",
    "page_faults": "page_faults",
    "slow_code": "host",
    "gc": "gc",
    "gil": "gil",
    "event_loop": "event_loop",
    "compile": "compile",
}
CASES = [("rust", it) for it in list(KINDS)[:5]] + [("python", it) for it in KINDS]


@dataclass
class Score:
    trace: Trace
    # For each planted request, the first cause that `explain --json` gives.
    causes: list = field(default_factory=list)
    # How many have the right kind, there and in `kernspan.slow.cause`, and the right
    # reason too. For slow code, the reason is the function in the stack.
    right_kinds: int = 0
    right_reasons: int = 0
    ordinary: int = 0
    ordinary_with_stall: int = 0
    misses: list = field(default_factory=list)


def score(language, planted, folder, cases, *, seed=1, has_perf=True, is_launched=True):
    path = folder / "trace.jsonl"
    command = [*PROGRAMS[language], planted, str(cases), str(seed)]
    variables = {"KERNSPAN_STALLS": "1", "KERNSPAN_KEEP": "slow"}
    if is_launched:
        command = [*COMMAND, "run", "--no-report", "-o", str(path), "--", *command]
    else:
        variables["KERNSPAN_OUTPUT"] = str(path)
    limits = [] if has_perf else ["--no-perf"]
    with (
        confined.cgroup(0.5)
        if planted == "quota"
        else contextlib.nullcontext() as group
    ):
        limits += ["--cgroup", str(group)] if group else []
        command = [sys.executable, confined.__file__, *limits, *command]
        lines = run(command, folder, **variables).stdout.splitlines()

    result = Score(Trace(path))
    recorded = {
        it.trace: it.fields.get("kernspan.slow.cause", "")
        for it in result.trace.named("request")
    }
    stalls = set(KINDS.values()) - {"host"}
    for trace, reason in (line.split(" ", 1) for line in lines):
        kind, _, name = recorded[trace].partition(": ")
        if reason == "-":
            result.ordinary += 1
            result.ordinary_with_stall += kind in stalls
            continue
        explained = run([*COMMAND, "explain", "--json", str(path), trace], folder)
        first = next(iter(json.loads(explained.stdout)["causes"]), {})
        result.causes.append(first)
        has_kind = kind == first.get("kind") == KINDS[planted]
        has_reason = name == first.get("name") == reason
        if planted == "slow_code":
            has_reason = any(reason in it["function"] for it in first.get("stack", []))
        result.right_kinds += has_kind
        result.right_reasons += has_kind and has_reason
        if not (has_kind and has_reason):
            found = f"{first.get('kind')}: {first.get('name')}"
            result.misses.append(
                f"{trace}: {recorded[trace]!r} and {found!r} for {reason}"
            )
    return result
