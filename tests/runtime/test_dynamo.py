import subprocess
import sys

import pytest
import torch
from torch import nn

import tuner
from tests.runtime.winners import PORTABLE, store_winners, winner


@pytest.fixture(autouse=True)
def forget_graphs():
    torch.compiler.reset()


class Recording:
    """A backend that keeps each graph's operations."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, inputs):
        self.graphs.append([str(x.target) for x in module.graph.nodes if x.op.startswith("call")])
        return module

    def ours(self):
        return [[x for x in graph if x.startswith("tuner")] for graph in self.graphs]


def net():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(36, 8), nn.Linear(8, 2))


def test_with_an_empty_store_the_graph_is_the_same_as_without_us(emulated):
    model, x, backend = net(), torch.randn(2, 3, 5, 5), Recording()
    for wrap in tuner.restore, tuner.optimize:
        torch.compiler.reset()
        torch.compile(wrap(model), backend=backend, fullgraph=True)(x)
    assert backend.graphs[0] == backend.graphs[1]
    assert [x.reason for x in tuner.choices()] == ["never tuned"] * 3


@torch.no_grad()
def test_only_our_winners_are_hidden_from_the_compiler(db, calls):
    first, second = "2x8x36:dtype=fp32,bias=1", "2x2x8:dtype=fp32,bias=1"
    store_winners(db, winner(first, PORTABLE, eager="torch"), winner(second, "torch"))
    model, x, backend = net(), torch.randn(2, 3, 5, 5), Recording()
    expected = model(x)
    compiled = torch.compile(tuner.optimize(model), backend=backend, fullgraph=True)
    compiled(x)
    with tuner.emulate():
        torch.testing.assert_close(compiled(x), expected)
    assert backend.ours() == [[], ["tuner.linear"]]
    assert calls() == {"exact": 1} and PORTABLE in [x.config for x in tuner.choices()]


def test_one_dynamic_graph_serves_every_size(emulated, crown, calls):
    crown(["8x6x4:dtype=fp32,act=relu"])
    backend, w = Recording(), torch.randn(6, 4)

    @torch.compile(backend=backend, fullgraph=True, dynamic=True)
    def layer(x):
        return tuner.linear(x, w, activation="relu")

    for x in (torch.randn(m, 4) for m in (50, 8, 7)):
        torch.testing.assert_close(layer(x), (x @ w.T).relu())
    assert backend.ours() == [["tuner.linear"]]
    assert calls() == {"fallback": 1, "exact": 1, "nearest": 1}


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.integration)]
)
def test_a_compiled_training_step_under_autocast_runs_the_winners(backend, emulated, crown, calls):
    model, x = tuner.optimize(net()), torch.randn(2, 3, 5, 5)

    def step(forward):
        with torch.autocast("cpu", torch.bfloat16):
            loss = forward(x).float().square().sum()
        return torch.autograd.grad(loss, list(model.parameters()))

    expected = step(model)
    crown()
    assert calls() == {"fallback": 7}
    found = step(torch.compile(model, backend=backend, fullgraph=True, dynamic=True))
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.03)
    assert calls() == {"exact": 7}


def test_forced_configs_and_out_trace_too(emulated, calls):
    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def both(x, w, out):
        y = tuner.conv2d(x, w, padding="same", dilation=[1, 1], config="direct")
        return tuner.matmul(y, y, out=out, config=PORTABLE)

    x, w, out = torch.ones(3, 5, 5), torch.ones(4, 3, 3, 3), torch.empty(4, 5, 5)
    both(x, w, out)
    y = torch.conv2d(x, w, padding="same")
    assert torch.equal(out, y @ y) and calls() == {"pinned": 2}


@pytest.mark.integration
def test_a_programs_first_use_of_tuner_may_be_inside_a_compiled_function(db):
    store_winners(db, winner("2x3x4:dtype=fp32"))
    script = f"""
import torch, tuner
tuner.configure(db={str(db)!r})
with tuner.emulate():
    layer = torch.compile(lambda x, w: tuner.linear(x, w), backend="eager", fullgraph=True)
    assert (layer(torch.ones(2, 4), torch.ones(3, 4)) == 4).all()
assert tuner.stats()["exact"] == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
