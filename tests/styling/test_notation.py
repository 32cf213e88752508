"""Equations in a cell's own letters and in four authors'."""

import pytest
from cell_text import rename_cell_randomly

from lstm_diagrams import Error, explain
from lstm_diagrams.equations.cell_file import list_built_in_cells, read_built_in_cell
from lstm_diagrams.equations.lowering import parse_cell
from lstm_diagrams.styling.notation import Notation
from lstm_diagrams.styling.symbol_assignment import load_conventions
from lstm_diagrams.typesetting.line_layout import get_typesetter

LSTM = read_built_in_cell("lstm").cell


def join_span_texts(spans):
    return "".join(span.text for span in spans).replace(" ", "")


@pytest.mark.parametrize(
    ("notation", "rows"),
    [
        (None, [r"f_t&=\sigma(W_f\,x_t+U_f\,h_{t-1}+b_f)", r"c_t&=f_t\otimesc_{t-1}+i_t\otimesg_t"]),
        ("olah", [r"f_t&=\sigma(W_f\cdot[h_{t-1},x_t]+b_f)", r"C_t&=f_t\astC_{t-1}+i_t\ast\tilde{C}_t"]),
        ("greff", [r"z^t&=\tanh(W_z\,x^t+R_z\,y^{t-1}+b_z)", r"y^t&=o^t\odot\tanh(c^t)"]),
        ("lee", [r"c'&=\sigma(z_f)\cdotc+\sigma(z_i)\cdot\tanh(z)", r"a&=\sigma(z_o)\cdot\tanh(c')"]),
        ("pytorch", [r"i_t&=\sigma(W_{ii}\,x_t+W_{hi}\,h_{t-1}+b_i)", r"h_t&=o_t\odot\tanh(c_t)"]),
    ],
)
def test_lstm_equations_match_each_named_notation(notation, rows):
    lines = explain("lstm", latex=True, notation=notation).replace(" ", "").splitlines()
    assert (lines[0], lines[-1], len(lines)) == (r"\begin{align*}", r"\end{align*}", 8)
    assert set(rows) <= {line.removesuffix(r"\\") for line in lines}


@pytest.mark.parametrize("notation", load_conventions())
def test_notation_symbols_are_assigned_by_role(notation):
    other, renaming = rename_cell_randomly(LSTM, 1)
    for signal, new in renaming.items():
        assert join_span_texts(Notation(other, notation).format_symbol(new)) == join_span_texts(
            Notation(LSTM, notation).format_symbol(signal)
        )


@pytest.mark.parametrize("notation", [None, *load_conventions()])
def test_every_signal_has_a_unique_symbol_that_can_be_typeset(notation):
    for name in list_built_in_cells():
        cell = read_built_in_cell(name).cell
        writer = Notation(cell, notation)
        symbols = [join_span_texts(writer.format_symbol(one)) for one in dict.fromkeys((*cell.nodes, *cell.parameters))]
        assert len(set(symbols)) == len(symbols), name
        for signal in cell.equations:
            assert get_typesetter().typeset_line(writer.format_equation(signal)[1], 1).width > 0


def test_label_applies_to_the_delayed_signal():
    writer = Notation(LSTM, labels={"c": "$s_t$"})
    assert join_span_texts(writer.format_symbol("c[t-1]")) == "s_{t-1}"
    assert join_span_texts(writer.format_symbol("c[t-1]", 4)) == "s_{3}"
    assert join_span_texts(Notation(LSTM, backward=True).format_symbol("c[t-1]")) == "c_{t+1}"


def test_words_in_a_label_use_text_mode_in_latex():
    assert r"\text{50\% \& more}" in explain("lstm", latex=True, label={"g": "50% & more"})


def test_names_are_typeset_as_mathematical_symbols():
    writer = Notation(parse_cell("c_tilde = W @ x; alpha = c_tilde * x; h = alpha"))
    assert [join_span_texts(writer.format_symbol(name)) for name in ("c_tilde", "alpha")] == [
        r"\tilde{c}_{t}",
        r"\alpha_{t}",
    ]


def test_arithmetic_substitutes_values_for_signals():
    numbers = {"c": "0.10", "f": "0.50", "c[t-1]": "−0.20", "i": "0.40", "g": "0.50"}
    left, right = Notation(LSTM).format_arithmetic("c", numbers.get)
    assert (join_span_texts(left), join_span_texts(right)) == ("0.10", r"0.50\otimes(−0.20)+0.40\otimes0.50")


def test_unknown_name_error_includes_a_suggestion():
    with pytest.raises(Error, match="Did you mean 'greff'"):
        explain("lstm", notation="gref")
    with pytest.raises(Error, match="no signal or parameter 'q'"):
        explain("lstm", label={"q": "x"})
