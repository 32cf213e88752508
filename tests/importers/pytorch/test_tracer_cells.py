"""Hand-written cells in many coding habits give the right cell, weights and values."""

from functools import cache

import numpy as np
import pytest
import readback

import lstm_diagrams as ld

torch = pytest.importorskip("torch")

from handwritten_cells import BATCH_SIZE, CASES, HIDDEN_SIZE, hidden_log  # noqa: E402
from handwritten_holdout import HOLDOUT_CASES  # noqa: E402

ALL_CASES = CASES | HOLDOUT_CASES
CATALOGUE_CELLS = {
    **{f"{habit}_lstm": "lstm" for habit in ("fused", "concatenated", "textbook", "sliced", "in_place", "viewed")},
    "precomputed_lstm": "lstm",
    "packed_state_lstm": "lstm",
    "language_model": "lstm",
    "bidirectional_lstm": "lstm",
    "peephole": "lstm-peephole",
    "chunked_weights_gru": "gru-olah",
    "lerp_gru": "gru",
    "stacked_gru": "gru",
    "column_vector_rnn": "rnn",
    "functional_stack": "rnn",
}


@cache
def capture_case(name):
    """Return the model, the trace of its last sample, and that sample's h as the model logged it."""
    torch.manual_seed(0)
    create_model, create_input = ALL_CASES[name]
    net, batch = create_model().eval(), create_input()
    hidden_log.clear()
    with torch.no_grad():
        net(batch)
    expected = torch.stack(hidden_log).numpy()
    if expected.ndim == 2:
        return net, ld.capture(net, batch), expected
    return net, ld.capture(net.train(), batch, sample=BATCH_SIZE - 1), expected[:, -1]


@pytest.mark.parametrize("name", ALL_CASES)
def test_traced_hidden_state_matches_the_model_output(name):
    _, trace, expected = capture_case(name)
    np.testing.assert_allclose(trace["h"], expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ALL_CASES)
def test_equations_parse_to_the_same_cell_and_have_no_transpose(name):
    cell = capture_case(name)[1].cell
    assert str(ld.Cell.from_equations(str(cell))) == str(cell)
    assert ".T" not in str(cell)


@pytest.mark.parametrize("name", CATALOGUE_CELLS)
def test_standard_cell_matches_the_catalogue(name):
    assert capture_case(name)[1].cell is ld.load(CATALOGUE_CELLS[name]).layers[0].directions[0].cell


@pytest.mark.parametrize(("name", "count"), [("language_model", 2), ("stacked_gru", 3), ("functional_stack", 2)])
def test_stacked_cells_are_traced_as_separate_layers(name, count):
    assert len(capture_case(name)[1].layers) == count


def test_fused_matrix_is_sliced_into_per_gate_weights():
    net, trace, _ = capture_case("concatenated_lstm")
    weights, linear = trace.layers[0].directions[0].weights, net.cell.linear
    for letter, matrix, bias in zip(
        "ogfi", linear.weight.detach().chunk(4), linear.bias.detach().chunk(4), strict=True
    ):
        np.testing.assert_array_equal(weights[f"U_{letter}"], matrix[:, :HIDDEN_SIZE])
        np.testing.assert_array_equal(weights[f"W_{letter}"], matrix[:, HIDDEN_SIZE:])
        np.testing.assert_allclose(weights[f"b_{letter}"], bias + (letter == "f"), atol=1e-6)


@pytest.mark.parametrize("name", ["mgu", "sru", "fastgrnn", "mogrifier"])
def test_graph_parsed_from_the_figure_matches_the_traced_cell(name):
    trace = capture_case(name)[1]
    assert readback.list_faults(ld.draw(trace).to_svg(), trace.cell) == []


@pytest.mark.parametrize(
    ("name", "equation"),
    [
        ("mgu", "g = tanh(W_g @ x + U_g @ (z * h[t-1]) + b_g)"),
        ("sru", "f = sigmoid(W_f @ x + b_f)"),
        ("layer_norm_lstm", "c = p_c * layer_norm(f * c[t-1] + i * g) + b_c"),
        ("conv_lstm", "f = sigmoid(conv(W_f, x) + conv(U_f, h[t-1]) + b_f)"),
        ("matrix_lstm", "k = (W_k @ x + b_k) / sqrt(d)"),
        ("matrix_lstm", "S = f * S[t-1] + i * outer(v, k)"),
        ("linear_attention", "n = n[t-1] + k"),
        ("delta_net", "k = l2_norm(W_k @ x, 1e-24)"),
        ("delta_net", "v = W_v @ x"),
        ("rwkv_time_mix", "k = W_k @ (p_k * x + p_k2 * x[t-1])"),
        ("masked_gru", '# inputs = ["x", "mask"]'),
    ],
)
def test_traced_equation_matches_its_published_form(name, equation):
    assert equation in str(capture_case(name)[1].cell).splitlines()
