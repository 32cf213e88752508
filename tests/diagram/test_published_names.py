"""The names and labels in the figures of published cells that are not in the catalogue, read back from the SVG."""

from pathlib import Path

import pytest
from readback import read_figure

import lstm_diagrams as ld
from lstm_diagrams.diagram.signal_kinds import get_access_key
from lstm_diagrams.equations.cell_file import read_cell_file
from lstm_diagrams.ir.roles import find_roles

CELL_DIRECTORY = Path(__file__).parents[1] / "cells"
DELTA_ROLES = {"q": "query", "k": "key", "v": "value", "alpha": "decay", "beta": "write_strength"}
EXPECTED_ROLES = {
    "atr": {"q": "candidate", "i": "input", "f": "forget"},
    "comba": DELTA_ROLES,
    "gsa": {"q": "query", "k": "key", "v": "value", "alpha": "forget"},
    "janet": {"c_tilde": "candidate"},
    "kda": DELTA_ROLES,
    "metala": {"q": "query", "v": "value", "alpha": "forget", "g": "output"},
    "nbrc": {"c": "update"},
    "unicornn": {},
}


def read_panel(name):
    return read_figure(ld.draw(CELL_DIRECTORY / f"{name}.toml", style="olah").to_svg()).panels[0]


@pytest.mark.parametrize("name", EXPECTED_ROLES)
def test_named_signals_have_the_roles_of_their_paper(name):
    cell = read_cell_file(CELL_DIRECTORY / f"{name}.toml").cell
    roles = {signal: find_roles(cell).get_role(signal) for signal in cell.equations}
    assert {s: role for s, role in roles.items() if role not in (None, "memory", "hidden")} == EXPECTED_ROLES[name]


def test_decay_is_named_after_the_exponential_and_transposes_have_no_node():
    panel = read_panel("kda")
    labels = [label.text for label in panel.labels]
    (softplus,) = (node for node in panel.nodes if "softplus" in node.text)
    assert "step size" in softplus.text
    assert [labels.count(word) for word in ("decay", "erase", "write", "read")] == [1, 1, 1, 2]
    assert not any("softplus" in label for label in labels)
    assert not any(node.signal.endswith(".T") for node in panel.nodes)


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ("S[t-1] + outer(v - S[t-1] @ k, k)", "memory_write"),
        ("S[t-1] - 2 * outer(S[t-1] @ k, v)", "memory_erase"),
        ("S[t-1] + outer(S[t-1] @ k, v)", None),
        ("(1 - outer(v, k)) * S[t-1] + v", None),
    ],
)
def test_outer_product_is_a_write_only_if_it_adds_a_value(update, expected):
    cell = ld.Cell.from_equations(f"k = W_k @ x\nv = W_v @ x\nS = {update}\nh = S @ k")
    assert [get_access_key(cell, signal) for signal, node in cell.nodes.items() if node.op == "outer"] == [expected]


def test_gate_inside_a_formula_is_named():
    assert {"forget gate", "input gate"} <= {label.text for label in read_panel("janet").labels}


def test_gain_is_merged_into_the_parameter_node_that_it_scales():
    panel = read_panel("unicornn")
    assert ["".join(node.text.split()) for node in panel.nodes if node.signal == "sigmoid(c)"] == ["dtσ(c)"] * 2
    assert not any(label.text.startswith("×dt") for label in panel.labels)


def test_scalar_factor_has_no_product_sign():
    assert not any("⊗" in label.text for label in read_panel("comba").labels)


def test_second_state_without_output_gate_is_not_labelled_cell_state():
    assert {"cell state", "memory cell"}.isdisjoint(label.text for label in read_panel("lem").labels)


def test_input_name_below_a_layer_does_not_displace_its_symbol():
    svg = ld.draw(CELL_DIRECTORY / "comba.toml", style="paper").to_svg()
    assert {"input", "q_t", "k_t", "v_t"} <= {label.text for label in read_figure(svg).panels[0].labels}
