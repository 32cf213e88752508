"""The formulas of nodes that stand for several operations."""

import pytest

import lstm_diagrams as ld
from lstm_diagrams.styling.notation import Notation
from lstm_diagrams.typesetting.line_layout import to_plain_text


def format_compact(spans):
    return to_plain_text(spans).replace(" ", "")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sqrt(1 - a^2)", "√(1−(⋅)^2)"),
        ("exp(-a)", "exp(−⋅)"),
        ("a * a", "(⋅)^2"),
        ("max(abs(a), 1)", "max(|⋅|,1)"),
        ("max(a, g)", "max"),
        ("a^g", "a_t^g_t"),
        ("elu(W @ x) + 1", "ELU(⋅)+1"),
        ("l2_norm(W @ x)", "L2Norm"),
        ("W @ x / sqrt(d)", "(⋅)/√d"),
    ],
)
def test_formula_has_a_dot_for_an_unambiguous_input(expression, expected):
    equations = f"a = sigmoid(W_a @ x)\ng = sigmoid(W_g @ x)\ny = {expression}\nh = a * g * h[t-1] + y"
    cell = ld.Cell.from_equations(equations, constants={"d": 4} if "d" in expression else None)
    members = {"y"} | {signal for signal in cell.ancestors["y"] if signal not in ("x", "a", "g")}
    assert format_compact(Notation(cell).format_formula("y", members)) == expected


def test_constant_signal_has_no_step_and_a_scaled_layer_no_parentheses():
    equations = "A = exp(p)\nk = W @ x / sqrt(d)\nh = A * h[t-1] + k"
    notation = Notation(ld.Cell.from_equations(equations, constants={"d": 4}))
    assert [format_compact(side) for side in notation.format_equation("A")] == ["A", "exp(p)"]
    assert format_compact(notation.format_equation("k")[1]) == "Wx_t/√d"


def test_convolution_differs_from_an_asterisk_product():
    cell = ld.Cell.from_equations("h = sigmoid(conv(W, x)) * h[t-1]", sizes={"x": [1, 4, 4]})
    assert format_compact(Notation(cell, product_symbol="*").format_equation("h")[1]) == "σ(W⋆x_t)∗h_t−1"
