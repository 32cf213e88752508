"""Gradients through time, layers and directions, against finite differences and PyTorch."""

import tomllib

import numpy as np
import pytest
from catalogue_names import CLASSIC_CELLS
from numpy.testing import assert_allclose
from plain_cells import (
    compute_central_difference,
    get_first_direction,
    interpret_equations,
    load_equations,
    sample_normal,
)
from random_cells import generate_random_equations

from lstm_diagrams import Error, load
from lstm_diagrams.equations.cell_file import list_built_in_cells
from lstm_diagrams.runtime import activation_cache
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    """Let gradients cross from block to block within a few steps."""
    monkeypatch.setattr(activation_cache, "_MAX_BLOCK_STEPS", 3)


def assert_named_signals_match(equations, model):
    x = sample_normal(5, 3) / 10
    trace = model.run(x)
    one, gradients = get_first_direction(trace.model), trace.gradients()
    for name in ("x", *one.cell.equations):

        def compute_loss(perturbation, name=name):
            steps = (
                interpret_equations(equations, one, x + perturbation)
                if name == "x"
                else interpret_equations(equations, one, x, {name: perturbation})
            )
            return steps[-1][one.cell.output].sum()

        direction = sample_normal(*trace[name].shape, seed=1)
        expected = compute_central_difference(compute_loss, 0, direction)
        assert (gradients[name] * direction).sum() == pytest.approx(expected, rel=1e-5, abs=1e-8), name


@pytest.mark.parametrize("name", CLASSIC_CELLS)
def test_catalogue_cell_matches_finite_differences(name):
    equations = tomllib.loads(list_built_in_cells()[name].read_text(encoding="utf-8"))["equations"]
    assert_named_signals_match(equations, load(name))
    if name in ("elman", "jordan"):  # the sum of a softmax is always 1, which would hide any fault
        assert_named_signals_match(equations, load_equations(equations, "h"))


@pytest.mark.parametrize("seed", range(25))
def test_random_cell_matches_finite_differences(seed):
    equations = generate_random_equations(seed)
    assert_named_signals_match(equations, load_equations(equations, seed=seed))


def test_recurrent_maximum_selects_its_operand_despite_rounding():
    equations = "h = max(0.5 * h[t-1], tanh(W @ x + U @ h[t-1] + b))"
    assert_named_signals_match(equations, load_equations(equations, hidden_size=20, initial="h=0.1"))


def test_gradient_of_a_softmax_sum_is_exactly_zero():
    assert not load("elman", hidden_size=11).run(sample_normal(6, 3)).gradients()["x"].any()


def test_unnamed_signal_gradients_satisfy_the_chain_rule():
    trace = load("lstm").run(sample_normal(6, 3))
    back = trace.gradients()
    assert_allclose(back["h"][-1], 1)
    assert_allclose(back["tanh(c)"], back["h"] * trace["o"])
    assert_allclose(back["f * c[t-1]"], back["c"])
    assert_allclose(back["c[t-1]"], back["c"] * trace["f"])
    assert_allclose(back["h[t-1]"][1:], back["h"][:-1])


def create_layer(name, inputs, directions, merge="concat"):
    passes = (
        get_first_direction(load(name, input_size=inputs, hidden_size=2, seed=int(backward)))._replace(
            is_backward=backward
        )
        for backward in directions
    )
    return Layer(tuple(passes), merge)


@pytest.mark.parametrize("merge", ["concat", "sum", "ave", "mul"])
def test_bidirectional_mixed_stack_matches_finite_differences(merge):
    bidirectional, width = (False, True), 4 if merge == "concat" else 2
    model = Model(
        (
            create_layer("gru", 3, bidirectional, merge),
            create_layer("rnn", width, [True]),
            create_layer("lstm", 2, bidirectional),
        ),
        "stack",
    )
    x, direction = sample_normal(2, 7, 3)
    trace = model.run(x)
    ahead, behind = np.hsplit(trace.layers[0]["h"], 2)
    merged = {"concat": trace.layers[0]["h"], "sum": ahead + behind, "ave": (ahead + behind) / 2, "mul": ahead * behind}
    assert_allclose(trace.layers[1]["x"], merged[merge])
    expected = compute_central_difference(lambda v: model.run(v)["h"][-1].sum(), x, direction)
    assert (trace.gradients()["x"] * direction).sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("shape", [{}, {"num_layers": 3, "bidirectional": True}])
@pytest.mark.parametrize(("kind", "options"), [("LSTM", {}), ("LSTM", {"proj_size": 2}), ("GRU", {}), ("RNN", {})])
def test_framework_cell_matches_pytorch(kind, options, shape):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module, x = getattr(torch.nn, kind)(3, 4, **options, **shape), torch.randn(8, 3)
    trace = load(module).run(x)
    precise = x.double().requires_grad_()
    h = module.double()(precise)[0]
    h[-1].sum().backward()
    assert (trace["h"].dtype, trace.gradients()["x"].dtype) == (np.float32, np.float64)
    assert_allclose(trace["h"], h.detach(), atol=2e-6)
    assert_allclose(trace.gradients()["x"], precise.grad, atol=1e-12)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("factor", [1e-3, 50.0])
def test_log_norms_are_finite_beyond_float64_range(factor, backward):
    one = get_first_direction(load("rnn", weights={"W": np.eye(4), "U": factor * np.eye(4), "b": np.zeros(4)}))
    trace = Model((Layer((one._replace(is_backward=backward),)),), "rnn").run(np.zeros((600, 4)))
    distance = np.arange(600) if backward else np.arange(600)[::-1]
    for signal in ("h", "x"):
        assert_allclose(trace.select().gradient_log_norms(signal), np.log10(2) + distance * np.log10(factor))
    assert not np.isnan(trace.gradients()["x"]).any()


def test_stack_log_norms_are_finite_beyond_float64_range():
    one = get_first_direction(load("rnn", weights={"W": 1, "U": 10, "b": 0}))
    logs = Model((Layer((one,)),) * 2, "rnn").run(np.zeros((400, 1))).select(0).gradient_log_norms("x")
    distance = np.arange(400)[::-1]
    assert_allclose(logs, distance + np.log10(distance + 1), atol=1e-9)  # one path for each step to change layers at


def test_disconnected_signal_has_a_zero_gradient_and_an_undefined_gradient_raises():
    logs = load_equations("h = 2 * x").run([[1], [2]]).select().gradient_log_norms("x")
    assert logs.tolist() == [-np.inf, pytest.approx(np.log10(2))]
    with pytest.raises(Error, match="gradient of x is undefined at step 1"):
        load_equations("h = sqrt(x) - sqrt(2 * x)").run([[1], [0]]).gradients()["x"]
