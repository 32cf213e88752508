"""Every entry of the operation table: its value, its derivative and its scalar form."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain_cells import compute_central_difference, load_equations, sample_normal

from lstm_diagrams.equations.activations import Activation
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.operations import evaluate_scalar, find_function_name

POINTS = np.array([[-7.3, -2.6, -0.83, -0.21, 0.13, 0.42, 0.77, 1.9, 2.7, 6.6]])
ONNX = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"


def get_example_settings(name):
    return (0.3, 0.6)[: len(FUNCTIONS[name].settings)]


def evaluate_call(call, x):
    return load_equations(f"h = {call}").run(x)["h"]


def test_keras_activations_match_keras_values():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    required_settings = {"hard_sigmoid": (1 / 6,), "leaky_relu": (0.2,), "threshold": (0.3, 0.6)}
    names = {name for name, value in vars(keras.activations).items() if callable(value) and name[0] != "_"}
    names -= {"get", "serialize", "deserialize", "glu"}  # glu halves the width, so no recurrent layer can use it
    assert len(names) > 20
    for name in names:
        arguments = required_settings[name] if name == "threshold" else ()
        expected = getattr(keras.activations, name)(keras.ops.convert_to_tensor(POINTS, "float32"), *arguments)
        actual = evaluate_call(Activation(name, required_settings.get(name, ())).format_call("x"), POINTS)
        assert_allclose(actual, np.array(expected.tolist()), rtol=1e-5, atol=1e-6, err_msg=name)


def test_onnx_activations_match_the_specification():
    assert all(find_function_name(name) in FUNCTIONS for name in ONNX.split())
    for call, expected in {
        "Affine(x, 0.3, 0.6)": 0.3 * POINTS + 0.6,
        "ScaledTanh(x, 0.3, 0.6)": 0.3 * np.tanh(0.6 * POINTS),
        "HardSigmoid(x, 0.3, 0.6)": np.clip(0.3 * POINTS + 0.6, 0, 1),
        "ThresholdedRelu(x, 0.3)": POINTS * (POINTS > 0.3),
        "Elu(x, 0.3)": np.where(POINTS >= 0, POINTS, 0.3 * (np.exp(POINTS) - 1)),
    }.items():
        assert_allclose(evaluate_call(call, POINTS), expected, err_msg=call)


def assert_gradient_matches(equations, x):
    model = load_equations(equations, input_size=x.shape[1], hidden_size=x.shape[1])
    gradient = model.run(x).gradients()["x"]
    assert gradient[:-1].any()
    for direction in sample_normal(2, *x.shape):
        expected = compute_central_difference(lambda v: model.run(v)["h"][-1].sum(), x, direction)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_recurrent_function_gradient_matches_finite_differences(name):
    call = Activation(name, get_example_settings(name)).format_call("x + 0.01 * h[t-1]")
    x = np.abs(POINTS) + 1 if name in ("log", "sqrt") else POINTS
    x = np.vstack([x / 30, x / 20] if FUNCTIONS[name].mixes_units else [x, x, x])
    assert_gradient_matches(f"h = W @ {call} + 0.5 * h[t-1]", x)


@pytest.mark.parametrize(
    "expression",
    [
        "x * x * h[t-1] - x",
        "x / (2 + h[t-1] * h[t-1])",
        "h[t-1] / 2 + 3 / (1 + x * x)",
        "max(x, h[t-1], 0.1) + min(x, -h[t-1], 0.3)",
        "max(x, x) + h[t-1]",
        "-(W @ [h[t-1], x, x[t-1]]) - p * h[t-1] + b",
        "tanh(clip(W @ x + U @ h[t-1], -1, 1)) * p",
        "log(sigmoid(x + h[t-1])) * sigmoid(x + h[t-1])",
    ],
)
def test_arithmetic_gradient_matches_finite_differences(expression):
    assert_gradient_matches(f"h = {expression}", sample_normal(4, 5, seed=3))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_propagates_nan_and_maps_finite_inputs_to_numbers(name):
    function = FUNCTIONS[name]
    v = np.float32([[1e4, 100, 0.5]] if name in ("log", "sqrt") else [[-1e4, -100, 0, 100, 1e4]])
    with np.errstate(all="ignore"):
        assert np.isnan(function.compute(np, np.array([[np.nan, 1.0]]), *get_example_settings(name))[0, 0])
        y = function.compute(np, v, *get_example_settings(name))
        assert not np.isnan(y).any()
        assert not np.isnan(function.derivatives[0](np, np.ones_like(v), v, y, *get_example_settings(name))).any()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_evaluate_scalar_matches_the_array_function(name):
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name].compute(np, np.hstack([POINTS.T, 0 * POINTS.T]), *get_example_settings(name))[:, 0]
    assert_allclose(
        [evaluate_scalar(name, v, get_example_settings(name)) for v in POINTS[0].tolist()], expected, atol=1e-12
    )


def test_evaluate_scalar_does_not_import_numpy():
    code = "import sys; from lstm_diagrams.ir.operations import evaluate_scalar; "
    code += "print(evaluate_scalar('elu', -1), 'numpy' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(math.expm1(-1)), "False"]
