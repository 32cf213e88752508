"""Each feature of the equation language against a plain loop, finite differences and its own batch."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lstm_diagrams as ld
from lstm_diagrams.analysis.parameter_count import assign_width_symbols, format_parameter_formula, substitute_widths
from lstm_diagrams.ir.rebuild import rebuild_cell
from lstm_diagrams.runtime import activation_cache
from lstm_diagrams.runtime.autodiff import Backpropagation
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.stack import run_layers

MEMORY = "S = 0.9 * S[t-1] + outer(W @ x, x)\nh = tanh(S @ (x + U @ h[t-1]))"


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


def normalise_layer(v, epsilon=1e-5):
    return (v - v.mean()) / np.sqrt(v.var() + epsilon)


def step_scalar_gates(w, x, old):
    k, v, i = w["W_k"] @ x / 2, w["W_v"] @ x, sigmoid(w["W_i"] @ x + w["U"] @ old["h"])
    memory, n = (1 - i[0]) * old["C"] + np.outer(v, i * k), (1 - i) * old["n"] + i * k
    return {"C": memory, "n": n, "h": memory @ k / max(abs(n @ k), 0.5)}


def step_rows_and_columns(w, x, old):
    a, k = sigmoid(w["W_a"] @ x + w["U"] @ old["h"]), sigmoid(w["W_k"] @ x) ** (1 / 4)
    memory = np.diag(a) @ old["S"] @ np.diag(k) * np.exp(-np.exp(w["A"])) + np.outer(a, k) + (w["W_v"] @ x)[:, None]
    return {"S": memory, "h": memory.T @ a + w["D"][0] * k}


def step_delta_rule(w, x, old):
    k, v = w["W_k"] @ x, w["W_v"] @ x + old["h"] / 9
    k = k / np.sqrt(k @ k + 1e-6)
    memory = old["S"] @ (np.eye(len(k)) - np.outer(k, k)) + np.outer(v, k)
    return {"S": memory, "h": np.tanh(memory @ memory.T @ v)}


def step_norms(w, x, old):
    f, g = np.split(normalise_layer(w["W"] @ x + w["U"] @ old["h"], 0.1), 2)
    c = sigmoid(f) * old["c"] + np.cumsum(g) - g.mean()
    return {"c": c, "h": c / np.sqrt((c * c).mean() + 1e-5) + normalise_layer(c) / (1 + (c**2).sum())}


def step_powers(w, x, old):
    base = sigmoid(w["W"] @ x + old["h"])
    return {"h": -(base**2) + 2**base + base ** np.tanh(old["h"]) + base**-0.5}


def step_blocks(w, x, old):
    def mix(share, new, previous):
        return share * new + (1 - share) * previous

    k = np.tanh(w["W"] @ mix(w["mu"], x, old["x"]) + w["b"])
    return {"x": x, "h": mix(sigmoid(k), np.tanh(w["U"] @ old["h"] + w["b"]) + k, old["h"])}


def step_delays(w, x, old):
    h = np.tanh(w["W"] @ old["x2"] + w["U"] @ old["h3"] + w["V"] @ x) + old["h"] / 2
    return {"h": h, "h2": old["h"], "h3": old["h2"], "x": x, "x2": old["x"]}


def step_inputs(w, row, old):
    mask, x, gap = row[0], row[1:-2], row[-2:]
    return {"h": mask * np.tanh(w["W"] @ x + w["V"] @ gap) + (1 - mask) * old["h"]}


# Each case: equations, tables, the reference step, and the shapes of its states for 3 units and 5 input columns.
CASES = {
    "scalar gates": (
        """k = W_k @ x / sqrt(d); v = W_v @ x; i = sigmoid(W_i @ x + U @ h[t-1]); f = 1 - i
        C = f * C[t-1] + outer(v, i * k); n = f * n[t-1] + i * k; h = C @ k / max(abs(n.T @ k), 0.5)""",
        {"constants": {"d": 4}, "sizes": {"k": "d", "i": 1}},
        step_scalar_gates,
        {"C": (3, 4), "n": (4,), "h": (3,)},
    ),
    "rows and columns": (
        """a = sigmoid(W_a @ x + U @ h[t-1]); k = sigmoid(W_k @ x)^(1 / tau)
        S = a * S[t-1] * k.T * exp(-exp(A)) + a @ k.T + W_v @ x; h = a @ S + D * k""",
        {"constants": {"tau": 4}, "parameters": {"A": "matrix", "D": "factor"}, "sizes": {"k": 2, "D": 1}},
        step_rows_and_columns,
        {"S": (3, 2), "h": (2,)},
    ),
    "delta rule": (
        """k = l2_norm(W_k @ x); v = W_v @ x + h[t-1] / 9
        S = S[t-1] - S[t-1] @ k @ k.T + v @ k.T; h = tanh((S @ S.T) @ v)""",
        {"sizes": {"k": 2}},
        step_delta_rule,
        {"S": (3, 2), "h": (3,)},
    ),
    "norms": (
        """z = LN(W @ x + U @ h[t-1], 0.1); g = chunk(z, 2, 1); mean = mean(g)
        c = sigmoid(chunk(z, 2, 0)) * c[t-1] + cumsum(g) - mean; h = rms_norm(c) + layer_norm(c) / (1 + sum(c**2))""",
        {},
        step_norms,
        {"c": (3,), "h": (3,)},
    ),
    "powers": ("a = sigmoid(W @ x + h[t-1]); h = -a^2 + 2^a + a^tanh(h[t-1]) + a^-0.5", {}, step_powers, {"h": (3,)}),
    "blocks": (
        """mix(s, new, old) = s * new + (1 - s) * old; shift(v) = mix(mu, v, v[t-1]); dense(M, v) = tanh(M @ v + b)
        k = dense(W, shift(x)); h = mix(sigmoid(k), dense(U, h[t-1]) + k, h[t-1])""",
        {"parameters": {"mu": "factor"}},
        step_blocks,
        {"x": (5,), "h": (3,)},
    ),
    "delays": (
        "h = tanh(W @ x[t-2] + U @ h[t-3] + V @ x) + h[t-1] / 2",
        {},
        step_delays,
        {"h": (3,), "h2": (3,), "h3": (3,), "x": (5,), "x2": (5,)},
    ),
    "inputs": (
        "h = mask * tanh(W @ x + V @ gap) + (1 - mask) * h[t-1]",
        {"inputs": ["mask", "x", "gap"], "sizes": {"gap": 2}},
        step_inputs,
        {"h": (3,)},
    ),
}


def sample_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def load_case(name):
    equations, tables, *_ = CASES[name]
    return ld.load(ld.Cell.from_equations(equations, **tables), input_size=5)


def assert_gradient_matches_finite_differences(model, x):
    trace, direction = model.run(x), sample_noise(*x.shape, seed=1)
    gradients, inputs = trace.gradients().layers[0], model.layers[0].directions[0].cell.inputs
    gradient = np.hstack([gradients[name].reshape(len(x), -1) for name in inputs])
    above, below = (model.run(x + step * direction)["h"][-1].sum() for step in (1e-6, -1e-6))
    assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-6, rel=1e-5)
    assert all(trace.gradients()[signal].shape == trace[signal].shape for signal in trace if signal != "x")


def assert_batch_matches_samples(model, batch):
    caches = run_layers(model, batch)
    gradient = Backpropagation(model, caches).compute_layer_gradient(0, "x")
    for sample in range(batch.shape[1]):
        trace = model.run(batch[:, sample])
        for signal, expected in trace.select().items():
            assert_allclose(caches[-1][0].get_signal(signal, range(len(batch)))[:, sample], expected, atol=1e-11)
        assert_allclose(gradient[:, sample], trace.gradients()["x"], atol=1e-10)


@pytest.fixture(autouse=True)
def use_short_blocks(monkeypatch):
    monkeypatch.setattr(activation_cache, "_MAX_BLOCK_STEPS", 3)


@pytest.mark.parametrize("name", CASES)
def test_cell_values_match_reference_loop(name):
    *_, step, shapes = CASES[name]
    model, x = load_case(name), sample_noise(8, 5)
    trace, states = model.run(x), {state: np.zeros(shape) for state, shape in shapes.items()}
    for index, row in enumerate(x):
        states = step(model.weights, row, states)
        for state in states.keys() & set(trace.cell.equations):
            assert_allclose(trace[state][index], states[state], atol=1e-11, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name):
    assert_gradient_matches_finite_differences(load_case(name), sample_noise(8, 5))


@pytest.mark.parametrize("name", CASES)
def test_batch_matches_per_sample_runs(name):
    assert_batch_matches_samples(load_case(name), sample_noise(7, 4, 5))


@pytest.mark.parametrize("name", CASES)
def test_printing_and_rebuilding_preserve_the_cell(name, tmp_path):
    cell, path = load_case(name).layers[0].directions[0].cell, tmp_path / "cell.toml"
    path.write_text(cell.to_toml(), encoding="utf-8")
    from_file = ld.load(path).layers[0].directions[0].cell
    for copy in (ld.Cell.from_equations(str(cell)), from_file, rebuild_cell(cell, cell.nodes, None)):
        assert (copy.nodes, str(copy)) == (cell.nodes, str(cell))


@pytest.mark.parametrize("name", CASES)
def test_provided_float32_weights_reproduce_shapes_and_values(name):
    model, x = load_case(name), sample_noise(4, 5)
    weights = {key: array.astype(np.float32) for key, array in model.weights.items()}
    expected = model.run(x)
    trace = ld.load(expected.cell, weights=weights).run(x)
    assert trace["h"].dtype == np.float32
    assert_allclose(trace["h"], expected["h"], rtol=1e-3, atol=1e-4)


def assert_formula_gives_the_parameter_count(model):
    direction = model.layers[0].directions[0]
    symbols = assign_width_symbols(direction.cell, direction.sizes)
    widths = {symbols[signal]: width for signal, width in direction.sizes.items()}
    arithmetic = substitute_widths(format_parameter_formula(direction.cell, direction.sizes), widths)
    assert eval(arithmetic.replace("×", "*").replace("^", "**")) == sum(array.size for array in model.weights.values())


@pytest.mark.parametrize("name", CASES)
def test_parameter_formula_evaluates_to_parameter_count(name):
    assert_formula_gives_the_parameter_count(load_case(name))


def convolve_by_definition(kernel, image, strides, dilations, is_padded):
    extents = [(length - 1) * dilation + 1 for length, dilation in zip(kernel.shape[2:], dilations, strict=True)]
    axes = list(zip(image.shape[1:], extents, strides, strict=True))
    shape = [-(-n // stride) if is_padded else (n - extent) // stride + 1 for n, extent, stride in axes]
    starts = [max(0, (m - 1) * stride + extent - n) // 2 for m, (n, extent, stride) in zip(shape, axes, strict=True)]
    result = np.zeros((len(kernel), *shape))
    for position in np.ndindex(*shape):
        for offset in np.ndindex(kernel.shape[2:]):
            pixel = np.multiply(position, strides) + np.multiply(offset, dilations) - starts
            if (pixel >= 0).all() and (pixel < image.shape[1:]).all():
                result[:, *position] += kernel[:, :, *offset] @ image[:, *pixel]
    return result


@pytest.mark.parametrize(
    ("call", "shape", "kernel", "geometry"),
    [
        ("conv(W, x)", (2, 4, 5), [2, 3], ((1, 1), (1, 1), True)),
        ("conv(W, x, [2, 1], [1, 2])", (1, 6, 5), [3, 3], ((2, 1), (1, 2), True)),
        ("conv_valid(W, x, 2)", (2, 6, 7), [3, 2], ((2, 2), (1, 1), False)),
        ("conv_valid(W, x, 1, 2)", (2, 9), [3], ((1,), (2,), False)),
    ],
)
def test_convolution_matches_its_definition(call, shape, kernel, geometry):
    equations = f"h = tanh({call} + conv(U, h[t-1]) + p * h[t-1] + b)"
    cell = ld.Cell.from_equations(equations, sizes={"x": shape, "W": kernel})
    assert cell.format_equations() == [equations]
    model, x = ld.load(cell), sample_noise(4, *shape)
    trace, w, ones = model.run(x), model.weights, (1,) * len(kernel)
    h = np.zeros(w["p"].shape)
    for image in x:
        total = convolve_by_definition(w["W"], image, *geometry) + convolve_by_definition(w["U"], h, ones, ones, True)
        h = np.tanh(total + w["p"] * h + w["b"].reshape(-1, *ones))
    assert_allclose(trace["h"][-1], h, atol=1e-12, strict=True)
    assert_gradient_matches_finite_differences(model, x.reshape(4, -1))
    assert_batch_matches_samples(model, sample_noise(4, 2, x[0].size))
    assert_formula_gives_the_parameter_count(model)


def test_bidirectional_stack_of_image_cells_concatenates_channels():
    def load_direction(channel_count):
        equations = "z = conv(W, [x, h[t-1]]) + b; h = sigmoid(chunk(z, 2, 0)) * tanh(chunk(z, 2, 1))"
        cell = ld.Cell.from_equations(equations, sizes={"x": [channel_count, 4, 2]})
        return ld.load(cell).layers[0].directions[0]

    first = load_direction(2)
    model = Model((Layer((first, first._replace(is_backward=True))), Layer((load_direction(6),))), "stack")
    x = sample_noise(5, 16)
    assert_allclose(model.run(x).layers[0]["h"], model.run(x)["x"], strict=True)
    assert_gradient_matches_finite_differences(model, x)


def test_initial_matrix_must_be_scalar_or_match_the_state_shape():
    model = ld.load(ld.Cell.from_equations(MEMORY), input_size=2)
    matrix = sample_noise(3, 2)
    assert_allclose(model.run([[0, 0]], initial={"S": matrix})["S"][0], 0.9 * matrix)
    assert_allclose(model.run([[0, 0]], initial={"S": 2})["S"][0], np.full((3, 2), 1.8), strict=True)
    with pytest.raises(ld.Error, match="shape 2 × 3, but S is 3 × 2"):
        model.run([[0, 0]], initial={"S": matrix.T})


def test_initial_state_applies_to_every_earlier_step():
    trace = ld.load(ld.Cell.from_equations("h = h[t-2] + x")).run([1, 2, 3, 4], initial={"h": 10})
    assert trace["h"].ravel().tolist() == [11, 12, 14, 16]


def test_saved_matrix_preserves_its_axes_in_every_format(tmp_path):
    trace = ld.load(ld.Cell.from_equations(MEMORY)).run(sample_noise(4, 2))
    assert_allclose(np.load(trace.save(tmp_path / "a.npz"))["S"], trace["S"], strict=True)
    signals = json.loads(trace.save(tmp_path / "a.json").read_text())["signals"]
    assert_allclose(signals["S"], trace["S"], strict=True)
    with trace.save(tmp_path / "a.csv").open(newline="") as file:
        assert [float(row["S[2,1]"]) for row in csv.DictReader(file)] == trace["S"][:, 2, 1].tolist()
