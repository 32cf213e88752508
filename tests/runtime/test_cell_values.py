"""The evaluator's numbers, against loops written from the sources' equations and against a naive interpreter."""

from types import SimpleNamespace

import numpy as np
import pytest
from catalogue_names import CLASSIC_CELLS
from greff_variants import GREFF_EDITS
from numpy import exp, tanh
from numpy.testing import assert_allclose, assert_array_equal
from plain_cells import (
    convert_to_python,
    get_first_direction,
    interpret_equations,
    load_equations,
    sample_normal,
    sigmoid,
    softmax,
)
from random_cells import generate_random_equations, shuffle_and_rename

from lstm_diagrams import Error, load
from lstm_diagrams.equations.cell_file import list_built_in_cells
from lstm_diagrams.runtime import activation_cache
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model

pytestmark = pytest.mark.filterwarnings("error")


def compute_affine(w, letter, x, h=None):
    return w[f"W_{letter}"] @ x + w[f"b_{letter}"] + (0 if h is None else w[f"U_{letter}"] @ h)


def step_rnn(w, x, previous):
    return {"h": tanh(w["W"] @ x + w["U"] @ previous.h + w["b"])}


def make_output_layer_step(fed_back):
    def step(w, x, previous):
        h = tanh(w["W"] @ x + w["U"] @ getattr(previous, fed_back) + w["b_h"])
        return {"h": h, "y": softmax(w["V"] @ h + w["b_y"])}

    return step


def make_lstm_step(variant=""):
    def step(w, x, previous):
        def compute_preactivation(letter):
            return compute_affine(w, letter, x, previous.h) + (w[f"V_{letter}"] @ previous.c if variant == "lee" else 0)

        f = 1 if variant == "1997" else sigmoid(compute_preactivation("f"))
        i = 1 - f if variant == "coupled" else sigmoid(compute_preactivation("i"))
        c = f * previous.c + i * tanh(compute_preactivation("g"))
        h = sigmoid(compute_preactivation("o")) * tanh(c)
        return {"c": c, "h": w["W_p"] @ h if variant == "projected" else h}

    return step


def make_greff_step(variant=""):
    def step(w, x, previous):
        def compute_gate(letter, memory):
            total = compute_affine(w, letter, x, previous.h) + (0 if variant == "NP" else w[f"p_{letter}"] * memory)
            if variant == "FGR":
                total += sum(w[f"R_{other}{letter}"] @ getattr(previous, other) for other in "ifo")
            return sigmoid(total)

        i = 1 if variant == "NIG" else compute_gate("i", previous.c)
        f = 1 if variant == "NFG" else 1 - i if variant == "CIFG" else compute_gate("f", previous.c)
        g = compute_affine(w, "g", x, previous.h)
        c = f * previous.c + i * (g if variant == "NIAF" else tanh(g))
        o = 1 if variant == "NOG" else compute_gate("o", c)
        return {"i": i, "f": f, "o": o, "c": c, "h": o * (c if variant == "NOAF" else tanh(c))}

    return step


def make_gru_step(form):
    def step(w, x, previous):
        r, z = (sigmoid(compute_affine(w, letter, x, previous.h)) for letter in "rz")
        is_reset_after = form == "pytorch"
        n = tanh(
            compute_affine(w, "n", x) + r * (w["U_n"] @ previous.h + w["b_hn"])
            if is_reset_after
            else compute_affine(w, "n", x, r * previous.h)
        )
        return {"r": r, "z": z, "n": n, "h": previous.h + (z if form == "olah" else 1 - z) * (n - previous.h)}

    return step


def step_mingru(w, x, previous):
    return {"h": previous.h + sigmoid(compute_affine(w, "z", x)) * (compute_affine(w, "n", x) - previous.h)}


def step_minlstm(w, x, previous):
    f, i = sigmoid(compute_affine(w, "f", x)), sigmoid(compute_affine(w, "i", x))
    return {"h": (f * previous.h + i * compute_affine(w, "n", x)) / (f + i)}


def step_slstm(w, x, previous):
    """The stabiliser cancels in h, so this loop has none."""
    a, b, z, o = (compute_affine(w, letter, x, previous.h) for letter in "ifzo")
    memory, norm = sigmoid(b) * previous.memory + exp(a) * tanh(z), sigmoid(b) * previous.norm + exp(a)
    return {"memory": memory, "norm": norm, "h": sigmoid(o) * memory / norm}


LOOPS = {
    "rnn": step_rnn,
    "elman": make_output_layer_step("h"),
    "jordan": make_output_layer_step("y"),
    "lstm": make_lstm_step(),
    **{f"lstm-{variant}": make_lstm_step(variant) for variant in ("1997", "lee", "coupled", "projected")},
    "lstm-peephole": make_greff_step(),
    "gru": make_gru_step("pytorch"),
    "gru-cho": make_gru_step("cho"),
    "gru-olah": make_gru_step("olah"),
    "mingru": step_mingru,
    "minlstm": step_minlstm,
    "slstm": step_slstm,
}


def assert_matches_loop(subject, step):
    model, x = load(subject, input_size=3, hidden_size=4, seed=1), sample_normal(70, 3)
    trace, now = model.run(x), dict.fromkeys(["h", "c", "y", "i", "f", "o", "memory", "norm"], np.zeros(4))
    for t, row in enumerate(x):
        now = step(get_first_direction(model).weights, row, SimpleNamespace(**now))
        for name in now.keys() - {"memory", "norm"}:
            assert_allclose(trace[name][t], now[name], atol=1e-10, err_msg=f"{name} at step {t}")


@pytest.mark.parametrize("name", [name for name in CLASSIC_CELLS if name != "adder"])
def test_catalogue_cell_matches_its_published_equations(name):
    assert_matches_loop(name, LOOPS[name])


@pytest.mark.parametrize("variant", GREFF_EDITS)
def test_greff_variant_matches_reference_loop(variant, tmp_path):
    text = list_built_in_cells()["lstm-peephole"].read_text(encoding="utf-8")
    for old, new in GREFF_EDITS[variant].items():
        text = text.replace(old, new)
    (tmp_path / "variant.toml").write_text(text, encoding="utf-8")
    assert_matches_loop(tmp_path / "variant.toml", make_greff_step(variant))


def test_adder_matches_the_published_tables():
    trace = load("adder").run()
    assert_allclose(trace["c"][:, 0], [3, 7, 6.999773, 6.999501, 0], atol=1e-6)
    assert_allclose(trace["h"][:, 0], [0.000136, 0.000318, 0.000318, 6.999501, 0], atol=1e-6)
    assert [trace[gate][:, 0].round().tolist() for gate in "ifo"] == [[1, 1, 0, 0, 0], [1, 1, 1, 1, 0], [0, 0, 0, 1, 0]]
    x = [[1, 3, 2, 4, 2, 1, 3, 6, 1], [0, 1, 0, 1, 0, 0, -1, 1, 0], [0, 0, 0, 0, 0, 1, 0, 0, 1]]
    longer = load("adder").run(np.transpose(x))
    assert longer["h"][:, 0].round().tolist() == [0, 0, 0, 0, 0, 7, 0, 0, 6]
    assert longer["c[t-1]"][:, 0].round().tolist() == [0, 0, 3, 3, 7, 7, 7, 0, 6]


def assert_matches_interpreter(equations, model, x):
    trace = model.run(x)
    steps = interpret_equations(equations, get_first_direction(trace.model), x)
    for signal in trace:  # an unnamed signal's name is its expression
        code = compile(convert_to_python(signal), signal, "eval")
        expected = [np.broadcast_to(eval(code, now), trace[signal].shape[1]) for now in steps]
        assert_allclose(trace[signal], expected, rtol=1e-7, atol=1e-9, err_msg=f"{signal} in\n{equations}")
    return trace


@pytest.mark.parametrize("seed", range(60))
def test_random_cell_matches_the_interpreter_under_any_names(seed):
    equations, x = generate_random_equations(seed), sample_normal(8, 1 + seed % 4, seed=seed)
    options = {"hidden_size": 1 + seed % 3, "seed": seed}
    trace = assert_matches_interpreter(equations, load_equations(equations, **options), x)
    renamed, output, names = shuffle_and_rename(equations, seed)
    other = load_equations(renamed, output, **options).run(x)
    for old, new in names.items():
        assert_allclose(other[new], trace[old], rtol=1e-7, atol=1e-9)


EDGE_CASE_CELLS = [
    "h = W @ x",
    "h = x - x[t-1]",
    "h = h[t-1] + 1 - x",
    "h = -h[t-1] - x",
    "a = h[t-1]\nh = a * a * 0.1 + x",
    "h = tanh(x + b) / (2 + sigmoid(-h[t-1]))",
    "h = sigmoid(-(W @ x) - U @ h[t-1] - b - p * h[t-1])",
    "h = sigmoid(W @ x - h[t-1])",
    "a = W @ x + U @ h[t-1]\nh = sigmoid(a) * tanh(a)",
    "a = W @ x + U @ h[t-1] + V @ a[t-1] * 0.1\nh = sigmoid(a)",
    "a = W @ x + U @ h[t-1]\nh = sigmoid(a)\ny = a * 2",
    "h = sigmoid(W @ x + U @ h[t-1]) * tanh(W @ x + U @ h[t-1])",
    "h = sigmoid(clip(W @ x + U @ h[t-1], -0.5, 0.5))",
    "a = softmax(W @ x + U @ h[t-1])\nk = softmax(V @ x + R @ h[t-1])\nh = a * k",
    "k = 0.5\nh = k * h[t-1] + k[t-1] * x",
    "h = min(max(h[t-1], x), 1) * p + b",
    "u = h[t-1]\nh = tanh(W @ x + U @ u[t-1])",
    "f = sigmoid(W @ x + U @ h[t-1])\nh = log(f) * f",
    "h = tanh(W @ x + U @ (U @ h[t-1]))",
]


@pytest.mark.parametrize("equations", EDGE_CASE_CELLS)
def test_edge_case_cell_matches_the_interpreter(equations, monkeypatch):
    monkeypatch.setattr(activation_cache, "_MAX_BLOCK_STEPS", 37)
    assert_matches_interpreter(equations, load_equations(equations, input_size=3), sample_normal(45, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["lstm", "rnn", "gru", "slstm"])
def test_large_inputs_cause_no_overflow_or_warning(name, dtype):
    weights = {key: array.astype(dtype) for key, array in get_first_direction(load(name)).weights.items()}
    trace = load(name, weights=weights).run(1e4 * np.sign(sample_normal(40, 3)))
    assert trace["h"].dtype == dtype
    assert np.abs(trace["h"]).max() <= 1 + 1e-6
    assert all(np.isfinite(trace[signal][1:]).all() for signal in trace)
    assert np.isfinite(trace.gradients()["x"]).all()


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ("a = log(x)\nh = h[t-1] + a", "a becomes NaN at step 5000, unit 0, from x = -1"),
        ("h = h[t-1] + x\ny = sqrt(x) * 2", r"sqrt\(x\) becomes NaN at step 5000"),
        ("h = relu(h[t-1] + (x + 1) / (x + 1))", r"\(x \+ 1\) / \(x \+ 1\) becomes NaN at step 5000"),
    ],
)
def test_nan_raises_one_error_with_the_signal_and_step(equations, message):
    x = np.ones((5010, 1))
    x[5000] = -1
    model = load_equations(equations, input_size=1)
    backward = Model((Layer((get_first_direction(model)._replace(is_backward=True),)),), "cell")
    for directed_model in (model, backward):
        with pytest.raises(Error, match=message):
            directed_model.run(x)


@pytest.mark.parametrize("backward", [False, True])
def test_steps_and_windows_match_the_full_trace_for_any_cache_size(backward, monkeypatch):
    model = Model((Layer((get_first_direction(load("lstm"))._replace(is_backward=backward),)),), "lstm")
    full_trace = model.run(sample_normal(30, 3))
    monkeypatch.setattr(activation_cache, "_MAX_BLOCK_STEPS", 7)
    monkeypatch.setattr(activation_cache, "_MAX_CACHED_BYTES", 0)
    uncached_trace = model.run(sample_normal(30, 3)).select()
    for signal in full_trace:
        assert_allclose(uncached_trace[signal], full_trace[signal], atol=1e-12)
        assert_array_equal(uncached_trace.at(-9)[signal], uncached_trace[signal][21])
        assert_array_equal(uncached_trace.window(signal, slice(5, 23)), uncached_trace[signal][5:23])
    assert_allclose(uncached_trace.gradients(-1)["f"], full_trace.gradients()["f"], atol=1e-12)
