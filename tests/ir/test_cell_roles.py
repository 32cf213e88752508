"""Roles depend on the structure alone: renaming, reordering and other activations do not change them."""

import pytest
from catalogue_names import CLASSIC_CELLS
from cell_text import format_cell_equations, rename_cell_randomly
from random_cells import generate_random_equations

from lstm_diagrams import Error
from lstm_diagrams.analysis.lstm_criteria import evaluate_lstm_criteria
from lstm_diagrams.analysis.variants import describe_lstm_variant, find_catalogue_cell
from lstm_diagrams.equations.activations import replace_activations
from lstm_diagrams.equations.cell_file import read_built_in_cell
from lstm_diagrams.equations.lowering import parse_cell
from lstm_diagrams.ir.roles import find_roles

LSTM = {"f": "forget", "i": "input", "o": "output", "g": "candidate", "c": "memory", "h": "hidden"}
GRU = {"r": "reset", "z": "update", "n": "candidate", "h": "hidden"}
ROLES = {
    **dict.fromkeys(["lstm", "lstm-lee", "lstm-peephole", "lstm-projected", "adder"], LSTM),
    **dict.fromkeys(["gru", "gru-cho", "gru-olah"], GRU),
    **{name: {"h": "hidden"} for name in ("rnn", "elman", "jordan")},
    "lstm-1997": {signal: role for signal, role in LSTM.items() if signal != "f"},
    "lstm-coupled": {signal: role for signal, role in LSTM.items() if signal != "i"},
    "mingru": {"z": "update", "n": "candidate", "h": "hidden"},
    "minlstm": {"f": "forget", "i": "input", "n": "candidate", "h": "hidden"},
    "slstm": {signal: role for signal, role in LSTM.items() if signal != "g"}
    | {"z": "candidate", "n": "normaliser", "m": "stabiliser"},
}


def list_named_roles(cell):
    return {name: role for name in cell.equations if (role := find_roles(cell).get_role(name))}


@pytest.mark.parametrize("name", CLASSIC_CELLS)
def test_catalogue_roles_are_invariant_under_renaming_and_reordering(name):
    cell = read_built_in_cell(name).cell
    assert list_named_roles(cell) == ROLES[name]
    for seed in range(3):
        renamed_cell, renaming = rename_cell_randomly(cell, seed)
        assert list_named_roles(renamed_cell) == {renaming[signal]: role for signal, role in ROLES[name].items()}
        assert name == "adder" or find_catalogue_cell(renamed_cell).path == name


@pytest.mark.parametrize("seed", range(60))
def test_random_cell_roles_and_criteria_are_invariant_under_renaming(seed):
    cell = parse_cell(generate_random_equations(seed))
    renamed_cell, renaming = rename_cell_randomly(cell, seed)
    assert list_named_roles(renamed_cell) == {renaming[signal]: role for signal, role in list_named_roles(cell).items()}
    assert [bool(criterion.missing_parts) for criterion in evaluate_lstm_criteria(renamed_cell)] == [
        bool(criterion.missing_parts) for criterion in evaluate_lstm_criteria(cell)
    ]
    assert len(describe_lstm_variant(renamed_cell)) == len(
        describe_lstm_variant(cell)
    )  # the texts differ, since they name the signals


@pytest.mark.parametrize(
    ("equation", "is_memory"),
    [
        ("h = 0.9 * h[t-1] + W @ x", True),
        ("h = p * h[t-1] + W @ x", True),
        ("h = (h[t-1] + W @ x) / 2", True),
        ("h = U @ h[t-1] + W @ x", False),
        ("h = tanh(h[t-1]) + W @ x", False),
        ("h = x / h[t-1]", False),
    ],
)
def test_state_is_a_memory_only_if_its_path_has_no_matrix_or_activation(equation, is_memory):
    assert ("h" in find_roles(parse_cell(equation)).memories) == is_memory


@pytest.mark.parametrize("name", ["lstm", "gru", "lstm-coupled", "minlstm"])
def test_gate_activation_option_preserves_the_roles(name):
    cell = replace_activations(read_built_in_cell(name).cell, None, "relu")
    assert list_named_roles(cell) == ROLES[name]
    assert {cell.nodes[gate].function for gate in find_roles(cell).gates} == {"relu"}


def test_activation_option_skips_gates_and_output_layers():
    assert (
        format_cell_equations(replace_activations(read_built_in_cell("elman").cell, "relu", None)).count("softmax") == 1
    )
    lstm = format_cell_equations(replace_activations(read_built_in_cell("lstm").cell, "leaky_relu(0.1)", None))
    assert (lstm.count("sigmoid"), lstm.count("leaky_relu"), lstm.count("tanh")) == (3, 2, 0)
    with pytest.raises(Error, match="RNN has no gates"):
        replace_activations(read_built_in_cell("rnn").cell, None, "relu")
