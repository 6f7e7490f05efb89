"""Compilations on a real GPU, with no marker around them."""

import pytest
from conftest import HERE


@pytest.fixture(scope="module")
def served(rig):
    caches = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    variables = {name: str(rig.folder / name) for name in caches}
    command = ["python3", HERE / "compiling.py"]
    done, trace = rig.trace(command, "--keep", "slow", **variables)
    roots = {it.trace_id: it for it in trace.named("request")}

    return [(roots[it], rig.causes(it), rig.explain(it)) for it in done.stdout.split()]


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (0, "Triton kernel scale_rows"),
        (1, "torch.compile of layer"),
        (2, "CUDA loading code"),
    ],
)
def test_it_is_named_first(served, report, index, name):
    root, causes, text = served[index]
    report(text)
    assert root.attributes["kernspan.slow.cause"] == f"compile: {name}"
    assert (causes[0]["kind"], causes[0]["name"]) == ("compile", name)


def test_a_recompile_says_why(served):
    assert "size mismatch at index 0" in " ".join(served[1][2].split())
