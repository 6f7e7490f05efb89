"""Lists stay lists, and what is cut is counted."""

import array
import enum
import re
from collections import deque, namedtuple
from pathlib import Path

import kernspan
import numpy as np
import pytest
from support import COMMAND, OPS, Trace, as_program, run


def typed(value):
    return [typed(it) for it in value] if type(value) is list else (type(value), value)


def test_a_list_of_any_scalars_stays_a_list(finish):
    import torch

    reason = enum.Enum("Reason", "STOP")
    level = enum.IntEnum("Level", "LOW HIGH")
    cases = {
        "texts": (["stop", "", "é\0"], ["stop", "", "é\0"]),
        "flags": ((True, False), [True, False]),
        "empty": ([], []),
        "gaps": ([1, None, 3], [1, None, 3]),
        "only gaps": ([None], [None]),
        "numbers with gaps": ([1, None, 0.5], [1.0, None, 0.5]),
        "mixed": (["a", 1, 0.5, True], ["a", 1, 0.5, True]),
        "huge": ([1, 1 << 64], [1, str(1 << 64)]),
        "numpy items": (list(np.array([1, 2])), [1, 2]),
        "numpy numbers": ([np.int8(1), np.float32(0.5)], [1.0, 0.5]),
        "numpy integers": (np.arange(3, dtype=np.uint8), [0, 1, 2]),
        "numpy floats": (np.array([0.5], dtype=np.float16), [0.5]),
        "numpy flags": (np.array([True]), [True]),
        "numpy texts": (np.array(["a", "bc"]), ["a", "bc"]),
        "numpy empty": (np.array([]), []),
        "size": (torch.Size([2, 3]), [2, 3]),
        "tensor": (torch.tensor([1, 2]), [1, 2]),
        "tensor items": (list(torch.tensor([0.5])), [0.5]),
        "enums": ([reason.STOP, level.HIGH], ["STOP", 2]),
        "named": (namedtuple("Pair", "a b")("x", "y"), ["x", "y"]),
        "range": (range(2), [0, 1]),
        "deque": (deque("ab"), ["a", "b"]),
        "array": (array.array("d", [0.5]), [0.5]),
        "keys": ({"a": 1}.keys(), ["a"]),
        "set": ({"a"}, ["a"]),
        "others": ([Path("/a"), (1, 2)], ["/a", "(1, 2)"]),
        "matrix": (np.zeros((1, 1)), "[[0.]]"),
        "bytes": (b"ab", "b'ab'"),
    }
    given = {key: value for key, (value, _) in cases.items()}
    with OPS.task("begun", **given):
        OPS.event("event", **given)
    with OPS.task("recorded") as task:
        task.record(**given)
    trace = finish()
    begun = trace["begun"]
    for fields in (begun.fields, begun.events["event"], trace["recorded"].fields):
        for key, (_, expected) in cases.items():
            assert typed(fields[key]) == typed(expected), key


def test_an_iterator_is_not_used_up(finish):
    tokens = iter([1, 2])
    with OPS.task("op", tokens=tokens):
        pass
    assert list(tokens) == [1, 2]
    assert finish()["op"].fields["tokens"].startswith("<list_iterator")


@pytest.mark.parametrize("file", ["t.jsonl", "t.otlp"])
def test_each_cut_is_counted_once_and_only_cuts_are(tmp_path, file):
    def program():
        import contextlib

        import numpy as np

        cut = {
            "numbers": list(range(2000)),
            "array": np.arange(10**6) / 2,
            "endless": range(10**30),
            "texts": [f"request {n:05}" for n in range(2000)],
            "flags": [True] * 5000,
            "one text": ["é" * 5000],
        }
        for name, value in {**cut, "whole": list(range(512))}.items():
            with OPS.task(name, value=value):
                pass
        with contextlib.suppress(ValueError), OPS.task("long stack"):
            raise ValueError("é" * 1300 + "\n" + "x" * 1400)
        with kernspan.Domain("off").task("not recorded", **cut):
            pass

    command = [*COMMAND, "run", "-o", file, "--", *as_program(program, tmp_path)]
    said = run(command, tmp_path, KERNSPAN_DOMAINS="-off").stderr
    assert re.findall(r"cut to their limit: (\d+)", said) == ["7"]
    run([*COMMAND, "convert", file, "converted.jsonl"], tmp_path)
    found = {
        s.name: s.fields.get("value") for s in Trace(tmp_path / "converted.jsonl").spans
    }
    assert found["numbers"] == found["endless"] == found["whole"] == list(range(512))
    assert found["array"] == [n / 2 for n in range(512)]
    assert found["texts"] == [f"request {n:05}" for n in range(256)]
    assert (found["flags"], found["one text"]) == ([True] * 2048, ["é" * 2046])
