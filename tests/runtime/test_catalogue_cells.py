"""Each modern catalogue cell equals a plain loop in its paper's own form, which differs from the cell file's."""

import numpy as np
import pytest
from catalogue_names import MODERN_CELLS
from plain_cells import sigmoid

import lstm_diagrams as ld

STEP_COUNT = 6


def softplus(v):
    return np.log1p(np.exp(v))


def normalise_length(v):
    return v / np.sqrt(v @ v + 1e-6)


def normalise_layer(v):
    return (v - v.mean()) / np.sqrt(v.var() + 1e-5)


def run_mlstm(w, inputs):
    """Equations 19 to 27, without the stabiliser."""
    memory = normaliser = 0
    for x in inputs:
        q, v = w["W_q"] @ x + w["b_q"], w["W_v"] @ x + w["b_v"]
        k = w["W_k"] @ x / np.sqrt(len(q)) + w["b_k"]
        i, f = np.exp(w["W_i"] @ x + w["b_i"]).item(), sigmoid(w["W_f"] @ x + w["b_f"]).item()
        memory, normaliser = f * memory + i * np.outer(v, k), f * normaliser + i * k
        yield sigmoid(w["W_o"] @ x + w["b_o"]) * (memory @ q) / max(abs(normaliser @ q), 1)


def run_mamba(w, inputs):
    """One state space model for each channel."""
    rates = -np.exp(w["A_log"])
    state = np.zeros_like(rates)
    for x in inputs:
        delta = softplus(w["W_delta"] @ w["W_s"] @ x + w["b_delta"])
        for channel in range(len(x)):
            decayed = np.exp(delta[channel] * rates[channel]) * state[channel]
            state[channel] = decayed + delta[channel] * (w["W_B"] @ x) * x[channel]
        yield state @ (w["W_C"] @ x) + w["D"] * x


def run_mamba2(w, inputs):
    """The dual form: masked attention."""
    delta = softplus(inputs @ w["W_delta"].T + w["b_delta"])[:, 0]
    queries, keys, values = (inputs @ w[name].T for name in ("W_C", "W_B", "W_v"))
    for t in range(len(inputs)):
        mask = [np.exp(-np.exp(w["A_log"]) * delta[s + 1 : t + 1].sum()) for s in range(t + 1)]
        yield sum(mask[s] * (queries[t] @ keys[s]) * delta[s] * values[s] for s in range(t + 1)) + w["D"] * values[t]


def run_linear_attention(w, inputs):
    """Causal attention with the kernel φ(q) · φ(k)."""
    queries, keys = (np.where(z > 0, z + 1, np.exp(z)) for z in (inputs @ w["W_q"].T, inputs @ w["W_k"].T))
    for t in range(len(inputs)):
        yield np.average(inputs[: t + 1] @ w["W_v"].T, axis=0, weights=keys[: t + 1] @ queries[t])


def run_gla(w, inputs):
    """The state is keys × values, as in the paper."""
    state = np.zeros((len(w["W_k"]), len(w["W_v"])))
    for x in inputs:
        alpha = sigmoid(w["W_alpha"] @ w["W_s"] @ x + w["b_alpha"]) ** (1 / 16)
        state = np.diag(alpha) @ state + np.outer(w["W_k"] @ x, w["W_v"] @ x)
        yield (w["W_q"] @ x) @ state


def run_deltanet(w, inputs):
    """S α (I - β k kᵀ) + β v kᵀ, with α = 1 for the cell without a decay."""
    state = np.zeros((len(w["W_v"]), len(w["W_k"])))
    for x in inputs:
        q, k, beta = normalise_length(w["W_q"] @ x), normalise_length(w["W_k"] @ x), sigmoid(w["W_beta"] @ x)
        alpha = np.exp(-np.exp(w["A_log"]) * softplus(w["W_delta"] @ x + w["b_delta"])) if "A_log" in w else 1
        state = state @ (alpha * (np.eye(len(k)) - beta * np.outer(k, k))) + beta * np.outer(w["W_v"] @ x, k)
        yield state @ q


def run_rg_lru(w, inputs):
    h = 0
    for x in inputs:
        a = sigmoid(w["Lambda"]) ** (8 * sigmoid(w["W_a"] @ x + w["b_a"]))
        h = a * h + np.sqrt(1 - a * a) * sigmoid(w["W_x"] @ x + w["b_x"]) * x
        yield h


def run_rwkv4(w, inputs):
    """The WKV operator as a sum over all earlier steps."""
    previous_inputs = np.vstack([np.zeros_like(inputs[0]), inputs[:-1]])
    r, k, v = ((w[f"mu_{n}"] * inputs + (1 - w[f"mu_{n}"]) * previous_inputs) @ w[f"W_{n}"].T for n in "rkv")
    for t in range(len(inputs)):
        weights = np.exp([*(k[s] - (t - 1 - s) * np.exp(w["p_w"]) for s in range(t)), w["u"] + k[t]])
        yield w["W_o"] @ (sigmoid(r[t]) * np.average(v[: t + 1], axis=0, weights=weights))


def run_lstm_layernorm(w, inputs):
    h = c = np.zeros(w["U"].shape[1])
    for x in inputs:
        sums = w["p_h"] * normalise_layer(w["U"] @ h) + w["p_x"] * normalise_layer(w["W"] @ x) + w["b"]
        f, i, o, g = np.split(sums, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(w["p_c"] * normalise_layer(c) + w["b_c"])
        yield h


def convolve(kernel, image):
    padded, (height, width) = np.pad(image, ((0, 0), (1, 1), (1, 1))), image.shape[1:]
    return sum(
        np.tensordot(kernel[:, :, row, column], padded[:, row : row + height, column : column + width], 1)
        for row in range(3)
        for column in range(3)
    )


def run_convlstm(w, inputs):
    h = c = np.zeros_like(w["p_i"])
    for x in inputs:
        i, f, g, o = (convolve(w[f"W_{n}"], x) + convolve(w[f"U_{n}"], h) + w[f"b_{n}"][:, None, None] for n in "ifgo")
        c = sigmoid(f + w["p_f"] * c) * c + sigmoid(i + w["p_i"] * c) * np.tanh(g)
        h = sigmoid(o + w["p_o"] * c) * np.tanh(c)
        yield h


PLAIN_LOOPS = {
    "mlstm": run_mlstm,
    "mamba": run_mamba,
    "mamba2": run_mamba2,
    "linear-attention": run_linear_attention,
    "gla": run_gla,
    "deltanet": run_deltanet,
    "gated-deltanet": run_deltanet,
    "rg-lru": run_rg_lru,
    "rwkv4": run_rwkv4,
    "lstm-layernorm": run_lstm_layernorm,
    "convlstm": run_convlstm,
}


@pytest.mark.parametrize("name", MODERN_CELLS)
def test_catalogue_cell_matches_reference_loop(name):
    model = ld.load(name, hidden_size=5, seed=1)
    direction = model.layers[0].directions[0]
    inputs = np.random.default_rng(0).normal(size=(STEP_COUNT, *direction.shapes["x"]))
    expected = np.array(list(PLAIN_LOOPS[name](direction.weights, inputs)))
    assert expected.std() > 0.01
    np.testing.assert_allclose(model.run(inputs)[direction.cell.output], expected, rtol=1e-9, atol=1e-12)
