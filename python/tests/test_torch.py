"""`kernspan.torch.annotate` and `torch.compile`, with PyTorch on the CPU."""

import copy
import pickle
import weakref

import kernspan
import pytest
import torch
from support import OPS, PHASES
from torch import nn

EAGER = ["Net", "Net/body", "Net/body/body.0", "Net/body/body.1", "Net/head"]


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), middle or nn.ReLU())
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.body(x))


class Breaking(nn.Module):
    def forward(self, x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()


def compiled_graphs(model, **options):
    """Calls it three times, and gives the operators of each graph that was compiled."""
    graphs = []

    def backend(graph, _):
        graphs.append(
            [str(n.target) for n in graph.graph.nodes if n.op.startswith("call")]
        )
        return graph.forward

    torch.compiler.reset()
    compiled, x = torch.compile(model, backend=backend, **options), torch.ones(4)
    for _ in range(3):
        with PHASES.task("request"):
            result = compiled(x)
    return graphs, result.tolist()


def test_each_module_has_one_marker_until_removed(finish):
    model, x = Net(), torch.ones(4)
    with kernspan.torch.annotate(model), kernspan.torch.annotate(model):
        annotated = model(x)
    assert torch.equal(model(x), annotated)
    trace = finish()
    assert trace.paths() == EAGER
    assert (trace["body.1"].scope, trace["body.1"].fields["module"]) == (
        "torch::op",
        "ReLU",
    )


def test_depth_and_domain(finish):
    model = Net()
    kernspan.torch.annotate(model, domain="bert::op", depth=1)
    model(torch.ones(4))
    trace = finish()
    assert (trace.paths(), trace["Net"].scope) == (
        ["Net", "Net/body", "Net/head"],
        "bert::op",
    )
    with pytest.raises(TypeError, match="not str"):
        kernspan.torch.annotate("model")


def test_only_a_module_that_raises_fails(finish):
    model = Net()
    kernspan.torch.annotate(model)
    try:
        model(torch.ones(5))
    except RuntimeError:
        model.head(torch.ones(4))
    failed = {span.name: bool(span.error) for span in finish().markers}
    assert failed == {"Net": True, "body": True, "body.0": True, "head": False}


def test_the_next_call_after_an_interrupt_starts_afresh(finish):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = Net()
    kernspan.torch.annotate(model, depth=1)
    with (
        model.head.register_forward_pre_hook(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model(torch.ones(4))
    model(torch.ones(4))
    assert finish().paths() == sorted(["Net", "Net/body", "Net/head"] * 2)


def test_a_model_can_be_copied_pickled_and_freed(finish):
    model = Net()
    kernspan.torch.annotate(model)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        other(torch.ones(4))
    reference = weakref.ref(model)
    del model
    assert reference() is None
    assert finish().paths() == sorted(EAGER * 2)


def test_a_fused_layer_stays_fused(finish):
    model = Net(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)).eval()
    kernspan.torch.annotate(model)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        fused = []
        patch.setattr(
            torch, "_transformer_encoder_layer_fwd", lambda x, *_: fused.append(1) or x
        )
        model(torch.ones(1, 3, 4))
    assert fused == [1]
    assert finish().paths() == [path for path in EAGER if not path.endswith(".1")]


def test_compiling_gives_the_same_one_graph(finish):
    model = Net()
    expected = compiled_graphs(model, fullgraph=True)
    kernspan.torch.annotate(model)
    assert compiled_graphs(model, fullgraph=True) == expected
    assert len(expected[0]) == 1
    assert finish().paths() == ["request"] * 6


def test_graph_breaks_leave_the_result_alone_and_no_marker_open(finish):
    model = Net(Breaking())
    _, expected = compiled_graphs(model)
    kernspan.torch.annotate(model)
    assert compiled_graphs(model)[1] == expected
    model(torch.ones(4))
    paths = finish().paths()
    assert paths.count("request") == 6 and paths[:5] == EAGER


def test_a_compiled_part_has_one_marker(finish):
    torch.compiler.reset()
    model = Net()
    model.body = torch.compile(model.body, backend="eager", fullgraph=True)
    kernspan.torch.annotate(model)
    model(torch.ones(4))
    assert finish().paths() == ["Net", "Net/body", "Net/head"]


@OPS.task("activate", n=1)
def activate(x):
    with OPS.task("block", size=x.shape[0]) as block:
        block.record(cached=False, state=block.tracestate)
        OPS.event("event")
        OPS.counter("counter", 1)
        return sum(halves(x.sin()))


@OPS.task("halves")
def halves(x):
    yield x / 2
    yield x / 2


class Marked(nn.Module):
    @PHASES.task("forward", path=["not", "plain"])
    def forward(self, x):
        return activate(x).cos()


@pytest.mark.parametrize("is_on", [False, True])
def test_markers_break_no_graph(request, is_on):
    finish = request.getfixturevalue("finish") if is_on else None
    expected = torch.ones(4).sin().cos().tolist()
    for model in (Marked(), Marked().forward, Net(Marked()).body[1:]):
        graphs, result = compiled_graphs(model, fullgraph=True)
        assert (len(graphs), result) == (1, expected)
    if is_on:
        assert finish().paths() == ["request"] * 9 + ["request/forward"] * 6


def test_many_decorated_functions_are_compiled_each_by_itself(finish, tracer):
    torch.compiler.reset()
    for number in range(10):
        function = OPS.task("op", kind=torch.float32)(eval(f"lambda x: x + {number}"))
        compiled = torch.compile(function, backend="eager", fullgraph=True)
        with tracer.start_as_current_span("request"):
            assert compiled(torch.zeros(1)).item() == number
    assert len(finish().named("op")) == 10


def test_a_graph_break_inside_a_marker_leaves_it_whole(finish):
    def function(x):
        block = OPS.task("block")
        with block:
            x = Breaking().forward(x)
            block.record(n=1)
            return x + 1

    assert compiled_graphs(function) == (
        [["sin"], ["cos"]],
        [pytest.approx(1.666367)] * 4,
    )
    assert [span.fields["n"] for span in finish().named("block")] == [1] * 3
