"""Differences, stages and explanations of the modern catalogue cells."""

import json
import re

import pytest
from catalogue_names import MODERN_CELLS

import lstm_diagrams as ld
from lstm_diagrams.analysis.cell_diff import count_gates, diff_cells
from lstm_diagrams.analysis.stages import group_stages
from lstm_diagrams.equations.cell_file import read_built_in_cell


def read_cell(name):
    return read_built_in_cell(name).cell


@pytest.mark.parametrize(
    ("first", "second", "only_first", "only_second"),
    [
        ("mlstm", "slstm", {"q", "k", "v"}, {"z"}),
        ("mamba2", "gla", {"delta", "A", "a", "y"}, {"s", "alpha"}),
        ("deltanet", "gated-deltanet", set(), {"delta", "A", "alpha", "P"}),
    ],
)
def test_diff_marks_only_the_named_signals_that_differ(first, second, only_first, only_second):
    cells = read_cell(first), read_cell(second)
    marked = [diff.nodes.intersection(cell.equations) for cell, diff in zip(cells, diff_cells(*cells), strict=True)]
    assert marked == [only_first, only_second]


def test_diff_marks_no_edge_that_the_other_cell_only_scales():
    diff, _ = diff_cells(read_cell("deltanet"), read_cell("gated-deltanet"))
    assert (diff.nodes, diff.edges, diff.states) == (set(), set(), set())


def test_diff_marks_the_recurrent_weights_that_only_slstm_has():
    _, diff = diff_cells(read_cell("mlstm"), read_cell("slstm"))
    assert {("h[t-1]", "a"), ("h[t-1]", "o")} <= diff.edges


@pytest.mark.parametrize("name", MODERN_CELLS)
def test_cell_does_not_differ_from_itself(name):
    assert not any(diff.nodes or diff.edges for diff in diff_cells(read_cell(name), read_cell(name)))


def test_gate_count_excludes_decays_and_combinations():
    counts = {name: count_gates(read_cell(name)) for name in ("mamba2", "gla", "rg-lru", "mlstm", "lstm-coupled")}
    assert counts == {"mamba2": 0, "gla": 1, "rg-lru": 2, "mlstm": 3, "lstm-coupled": 2}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear-attention", ["key", "write", "read"]),
        ("gla", ["forget", "key", "write", "read"]),
        ("mamba2", ["decay", "key", "write", "read"]),
        ("rg-lru", ["decay", "input_gate", "update"]),
        ("convlstm", ["forget", "input", "update", "output"]),
    ],
)
def test_stages_are_derived_from_signal_roles(name, expected):
    assert [kind for kind, _ in group_stages(read_cell(name))] == expected


def test_explanation_has_the_roles_and_shapes_of_a_matrix_memory():
    answer = ld.explain("mamba2", hidden_size=64, input_size=10)
    data = json.loads(ld.explain("mamba2", hidden_size=64, input_size=10, json=True))
    assert data == answer.data
    assert (data["matrix_memories"], data["signal_shapes"]["h"], data["roles"]["a"]) == (["h"], [64, 4], "decay")
    assert data["parameters"] == (10 + 1) + 2 * 4 * 10 + 64 * 10 + 2
    assert "h is 64 × 4" in answer
    assert data["changes"] == []


def test_explanation_lists_every_input():
    cell = ld.Cell.from_equations("h = tanh(W @ x + V @ gap + U @ h[t-1])", inputs=["x", "gap"], sizes={"gap": 2})
    answer = ld.explain(cell, hidden_size=5, input_size=3)
    assert (answer.inputs, answer.sizes["gap"]) == (["x", "gap"], 2)
    assert answer.parameters == 5 * (answer.sizes["x"] + 2 + 5)


def test_xlstm_suggests_both_of_its_cells():
    with pytest.raises(ld.Error, match="'slstm' or 'mlstm'"):
        ld.draw("xlstm")


def test_comparison_lists_differences_by_name_and_defines_every_width():
    figure = ld.compare("mamba2", "gla")
    assert re.findall(r"Only here: ([^.]*?)(?= A diagram|$)", figure.alt) == [
        "step size Δ_t, decay a_t",
        "forget gate α_t",
    ]
    assert "m=4" in figure.to_svg().replace(" ", "")


@pytest.mark.parametrize("notation", ["olah", "greff", "lee", "pytorch"])
def test_notation_preserves_matrix_memory_and_query_symbols(notation):
    latex = ld.explain("mamba2", notation=notation, latex=True)
    left_sides = re.findall(r"(?m)^ +(\\?[A-Za-z]+).* &=", latex)
    assert left_sides == ["\\Delta", "B", "C", "v", "A", "a", "h", "y"]
