"""Batches, state resets and NaN diagnosis, and that one row of the table is enough to add an operation."""

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from plain_cells import compute_central_difference, get_first_direction, load_equations, sample_normal
from random_cells import generate_random_equations

from lstm_diagrams import Cell, Error, load
from lstm_diagrams.ir.operation_spec import Operation
from lstm_diagrams.ir.operations import OPERATIONS
from lstm_diagrams.runtime import activation_cache
from lstm_diagrams.runtime.autodiff import Backpropagation
from lstm_diagrams.runtime.blas_threads import limit_blas_threads
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.stack import run_layers


def assert_batch_matches_samples(model, batch):
    records = run_layers(model, batch)
    input_gradient = Backpropagation(model, records).compute_layer_gradient(0, "x")
    for sample in range(batch.shape[1]):
        trace = model.run(batch[:, sample])
        for signal, expected in trace.select().items():
            assert_allclose(records[-1][0].get_signal(signal, range(len(batch)))[:, sample], expected, atol=1e-11)
        assert_allclose(input_gradient[:, sample], trace.gradients()["x"], atol=1e-11)


@pytest.mark.parametrize("seed", range(12))
def test_batch_of_a_random_cell_matches_its_samples(seed, monkeypatch):
    monkeypatch.setattr(activation_cache, "_MAX_BLOCK_STEPS", 4)
    assert_batch_matches_samples(
        load_equations(generate_random_equations(seed), input_size=3), sample_normal(9, 3, 3, seed=seed)
    )


def test_batch_of_a_bidirectional_stack_matches_its_samples():
    first = get_first_direction(load_equations("h = softmax(W @ [x, h[t-1]] + b) * p + max(0.1, h[t-1])", input_size=2))
    last = get_first_direction(load("slstm", input_size=6))
    model = Model((Layer((first, first._replace(is_backward=True))), Layer((last,))), "stack")
    assert_batch_matches_samples(model, sample_normal(40, 5, 2))


@pytest.mark.parametrize("is_backward", [False, True])
@pytest.mark.parametrize("reset_step", [1, 7, 32, 38])
def test_reset_matches_two_separate_runs_and_truncates_the_gradient(reset_step, is_backward, monkeypatch):
    monkeypatch.setattr(activation_cache, "_MAX_BLOCK_STEPS", 7 if reset_step == 7 else 100)
    direction, x = (
        get_first_direction(load("lstm", input_size=3))._replace(is_backward=is_backward),
        sample_normal(40, 3),
    )
    states = {"h": np.full(3, 0.5), "c": np.arange(3.0)}

    def run_direction(inputs, **fields):
        return Model((Layer((direction._replace(**fields),)),), "lstm").run(inputs).select()

    before, after = slice(reset_step), slice(reset_step, None)
    if is_backward:
        before, after = slice(reset_step + 1, None), slice(reset_step + 1)
    trace = run_direction(x, resets={reset_step: states})
    first, second = run_direction(x[before]), run_direction(x[after], initial=states)
    for signal in trace:
        assert_allclose(trace[signal][before], first[signal], atol=1e-12)
        assert_allclose(trace[signal][after], second[signal], atol=1e-12)
    assert_array_equal(trace.gradients()["x"][before], 0)
    assert_allclose(trace.gradients()["x"][after], second.gradients()["x"], atol=1e-12)


def test_reset_of_one_state_preserves_other_states():
    direction = get_first_direction(load_equations("a = a[t-1] + x\nh = h[t-1] + a", input_size=1))
    trace = Model((Layer((direction._replace(resets={2: {"a": np.zeros(1)}}),)),), "cell").run(np.ones((4, 1)))
    assert trace["h"].ravel().tolist() == [1, 3, 4, 6]
    assert trace.gradients()["x"].ravel().tolist() == [2, 1, 2, 1]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("log(W @ x + b)", r"from W @ x \+ b = -1: the logarithm of a negative number"),
        ("sqrt(W @ x + b)", "= -1: the square root of a negative number"),
        ("tanh(W @ sqrt(x) + b)", "from x = -1: the square root of a negative number"),
        ("(W @ x + b + 1) / (x + 1)", "zero divided by zero"),
        ("exp(-999 * (W @ x + b)) - exp(-999 * x)", "= inf: an operand is infinite"),
    ],
)
def test_nan_error_names_the_cause(expression, message):
    model = load_equations(f"h = {expression} + 0 * h[t-1]", weights={"W": [[1]], "b": [0]})
    with pytest.raises(Error, match=f"becomes NaN at step 1, unit 0.*{message}"):
        model.run([[1], [-1]])


def test_registered_operations_support_shapes_values_gradients_and_printing(monkeypatch):
    outer = Operation(
        r"\mathrm{outer}",
        lambda np, a, b: a[..., :, None] * b[..., None, :],
        (lambda np, up, a, b, y: np.matvec(up, b), lambda np, up, a, b, y: np.vecmat(a, up)),
        signature="i,j->ij",
        mixes_units=True,
    )
    monkeypatch.setitem(OPERATIONS, "write", outer)
    monkeypatch.setitem(OPERATIONS, "read", OPERATIONS["matvec"]._replace(syntax="call"))
    equations = "S = 0.9 * S[t-1] + write(W @ x, x)\nh = tanh(read(S, x + U @ h[t-1]))"
    assert str(Cell.from_equations(equations)) == equations
    model, x = load_equations(equations, input_size=2, hidden_size=3), sample_normal(6, 2)
    weights, memory, h = get_first_direction(model).weights, np.zeros((3, 2)), np.zeros(3)
    for row in x:
        memory = 0.9 * memory + np.outer(weights["W"] @ row, row)
        h = np.tanh(memory @ (row + weights["U"] @ h))
    trace, direction = model.run(x), sample_normal(6, 2, seed=1)
    assert_allclose(trace["S"][-1], memory)
    assert_allclose(trace["h"][-1], h)
    expected = compute_central_difference(lambda v: model.run(v)["h"][-1].sum(), x, direction)
    assert (trace.gradients()["x"] * direction).sum() == pytest.approx(expected, rel=1e-5)
    assert_batch_matches_samples(model, sample_normal(6, 4, 2))


def test_blas_thread_limit_is_restored_after_nested_blocks(monkeypatch):
    def get_thread_counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]]

    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    if not get_thread_counts():
        pytest.skip("NumPy bundles no BLAS thread pool")
    with threadpoolctl.threadpool_limits(2, "blas"):
        with limit_blas_threads(), limit_blas_threads():
            assert get_thread_counts() == [1]
        assert get_thread_counts() == [2]
