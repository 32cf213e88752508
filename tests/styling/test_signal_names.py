"""Display names, renamed activations, and the words and hues of the modern roles."""

import re
import xml.etree.ElementTree as ET

import pytest
from catalogue_names import MODERN_CELLS

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import read_built_in_cell
from lstm_diagrams.styling.hue_assignment import assign_hues
from lstm_diagrams.styling.signal_names import merge_display_names

LEE_LABELS = {"sigmoid": "$f$", "tanh in g": "$g$", "tanh in h": "$h$"}


def list_texts(figure):
    return re.findall(r'aria-label="([^"]*)"', figure.to_svg())


def count_occurrences(figure, text):
    return sum(text in label for label in list_texts(figure))


def test_display_name_replaces_the_role_name_everywhere():
    figure = ld.draw("gru", display_name={"z": "carry <gate>", "r": ""}, equations=True)
    assert count_occurrences(figure, "carry &lt;gate&gt;") >= 2
    assert count_occurrences(figure, "update gate") == count_occurrences(figure, "reset gate") == 0


def test_display_name_that_is_a_role_sets_translation_and_hue():
    assert count_occurrences(ld.draw("gru", display_name={"r": "key"}, lang="ja"), "キー")
    assert assign_hues(read_built_in_cell("gru").cell, (("r", "key"),))["r"] == "extra1"


def test_option_overrides_the_display_name_of_the_file():
    assert count_occurrences(ld.draw("rg-lru"), "recurrence gate")
    assert not count_occurrences(ld.draw("rg-lru", display_name={"r": "rate"}), "recurrence gate")


def test_display_name_of_an_unknown_signal_is_rejected():
    with pytest.raises(ld.Error, match=r"no signal or block 'betta'\. Did you mean 'beta'") as error:
        ld.draw("deltanet", display_name={"betta": "rate"})
    assert error.value.option == "display_name"


def test_comparison_applies_a_display_name_to_the_cell_that_has_the_signal():
    assert count_occurrences(ld.compare("lstm", "gru", display_name={"z": "carry"}), "carry")


@pytest.mark.parametrize("name", [*MODERN_CELLS, "slstm"])
def test_every_display_name_of_a_built_in_cell_is_translated(name):
    assert all(parsed.key for parsed in merge_display_names(read_built_in_cell(name).cell, {}).values())


def test_anonymous_figure_has_no_display_names():
    assert not count_occurrences(ld.draw("rwkv4", anonymous=True), "receptance")


def test_matrix_roles_have_distinct_hues():
    hues = assign_hues(read_built_in_cell("gated-deltanet").cell)
    expected = {"alpha": "forget", "beta": "input", "v": "candidate", "k": "extra1", "q": "extra2", "delta": "extra3"}
    assert {signal: hues[signal] for signal in expected} == expected
    assert (hues["P @ k"], hues["outer(e, beta * k)"], hues["W_k @ x"]) == ("memory", "candidate", "extra1")


def test_longer_delay_has_the_hue_of_its_signal():
    hues = assign_hues(ld.Cell.from_equations("u = W @ x\nh = tanh(u + V @ u[t-3] + U @ h[t-1])"))
    assert hues["u[t-3]"] == hues["u"]


def test_label_renames_activations_in_equations():
    rows = ld.explain("lstm", label=LEE_LABELS, latex=True).splitlines()[1:-1]
    assert [re.findall(r"(\\?\w+)\(", row) for row in rows] == [["f"], ["f"], ["g"], ["f"], [], ["h"]]


@pytest.mark.parametrize("style", ["olah", "paper"])
def test_label_renames_activations_on_nodes(style):
    assert count_occurrences(ld.draw("lstm", style=style), "tanh")
    figure = ld.draw("lstm", style=style, notation="lee", label=LEE_LABELS)
    assert count_occurrences(figure, "tanh") == count_occurrences(figure, "σ") == 0


BLOCK_GATE_EQUATIONS = """
cumax(v) = cumsum(softmax(v))
f = cumax(W_f @ x + U_f @ h[t-1])
c = f * c[t-1] + tanh(W_c @ x + U_c @ h[t-1])
h = tanh(c)
"""


def list_node_texts(figure, signal):
    (node,) = (e for e in ET.fromstring(figure.to_svg()).iter() if e.get("data-signal") == signal and e.get("data-op"))
    return [label for element in node.iter() if (label := element.get("aria-label"))]


@pytest.mark.parametrize(("cell", "layer"), [("slstm", "a"), (BLOCK_GATE_EQUATIONS, "W_f @ x + U_f @ h[t-1]")])
def test_linear_layer_is_not_titled_as_a_gate(cell, layer):
    figure = ld.draw(ld.Cell.from_equations(cell) if "=" in cell else cell)
    texts = list_node_texts(figure, layer)
    assert "linear" in texts
    assert not any("gate" in text for text in texts)
    assert list_texts(figure).count("forget gate") == 1


@pytest.mark.parametrize("style", ["olah", "paper"])
@pytest.mark.parametrize("name", ["slstm", "mlstm", "lstm-layernorm"])
def test_gate_computed_after_its_layer_is_named_once(name, style):
    texts = list_texts(ld.draw(name, style=style))
    assert (texts.count("input gate"), texts.count("forget gate")) == (1, 1)


@pytest.mark.parametrize(("feedback", "expected"), [("U @ h[t-1]", "hidden state"), ("p * h[t-1]", "cell state")])
def test_sole_state_is_hidden_if_a_weight_matrix_reads_it(feedback, expected):
    equations = f"""
    g = sigmoid(W_g @ x + {feedback})
    r = sigmoid(W_r @ x + {feedback.replace("U", "V")})
    h = g * h[t-1] + (1 - g) * tanh(W_h @ x)
    y = r * x + (1 - r) * relu(W_y @ x)
    """
    texts = list_texts(ld.draw(ld.Cell.from_equations(equations, output="y")))
    assert {"hidden state", "cell state"}.intersection(texts) == {expected}
    assert ("memory cell" in texts) == (expected == "cell state")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("x, p", "p"), ("W @ x, p", "p"), ("x, h[t-1]", ""), ("x, sigmoid(p)", ""), ("x, -2", "−2")],
)
def test_block_prints_only_arguments_without_a_wire(arguments, expected):
    cell = ld.Cell.from_equations(f"mix(a, b) = tanh(a * b)\nu = mix({arguments})\nh = tanh(V @ u + U @ h[t-1])")
    (text,) = list_node_texts(ld.draw(cell), "u")
    assert text.removeprefix("mix").replace(" ", "") == expected


def test_quotient_has_the_hue_of_its_numerator():
    equations = """
    k = W_k @ x
    beta = sigmoid(W_beta @ x)
    rate = beta / (1 + beta * dot(k, k))
    S = (1 - outer(rate, k^2)) * S[t-1] + outer(rate * x, k)
    y = S @ (W_q @ x)
    """
    hues = assign_hues(ld.Cell.from_equations(equations, output="y"))
    assert hues["rate"] == hues["rate * x"] == hues["beta"] != hues["k"] == hues["k^2"]
