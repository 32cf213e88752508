"""The placement search: its stored results, and the geometry of what it finds, as read back from the SVG."""

import re
import runpy
import tomllib
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from figure_cases import STYLES
from readback import list_faults, read_figure

import lstm_diagrams as ld
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.equations.cell_file import read_built_in_cell
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.layout.diagonals import extend_diagonal
from lstm_diagrams.layout.search import selection
from lstm_diagrams.layout.search.solution_cache import load_solutions

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "scripts/generate_placements.py"))
HINT = "run scripts/generate_placements.py"
PROJECTIONS = "q = W_q @ x\nk = W_k @ x\nv = W_v @ x\n"
DELTA_RULE = PROJECTIONS + "S = sigmoid(W_a @ x) * S[t-1] + outer(v - S[t-1] @ k, k)\ny = S @ q"


@pytest.fixture
def searched_cells(monkeypatch):
    """The cells for which a search ran."""
    cells, search_solution = [], selection.search_solution
    monkeypatch.setattr(selection, "search_solution", lambda cell, p: cells.append(cell) or search_solution(cell, p))
    return cells


def list_steps(panel, signal):
    """Return the vectors between consecutive points of the strokes of `signal`, as complex numbers in u."""
    strokes = [shape for wire in panel.wires if wire.signal == signal for shape in wire.shapes if not shape.filled]
    return np.concatenate([np.diff(shape.points) for shape in strokes]) / panel.u


@pytest.mark.full_search
def test_stored_solutions_are_up_to_date():
    problems, solutions = GENERATOR["collect_problems"](), load_solutions()
    assert solutions.keys() == problems.keys(), HINT
    # To repeat every search would take minutes. A changed cost or move changes these too.
    for style in STYLES:
        keys = [key for key in sorted(problems) if problems[key][1].style == style]
        key = min(keys, key=lambda key: len(problems[key][0].nodes))
        assert GENERATOR["solve_problem"](key) == solutions[key], HINT


@pytest.mark.parametrize("style", STYLES)
def test_stored_solutions_are_looked_up_by_graph_structure(style, searched_cells):
    equations = tomllib.loads((TEMPLATE_DIRECTORY / "cells/deltanet.toml").read_text("utf-8"))["equations"]
    ld.draw(ld.Cell.from_equations(re.sub(r"\bS\b", "M", equations)), style=style).to_svg()
    ld.draw("mlstm", style=style).to_svg()
    ld.draw("rwkv4", style=style, unroll=2).to_svg()
    assert searched_cells == []
    ld.draw(ld.Cell.from_equations(equations.replace("S[t-1]", "(0.5 * S[t-1])")), style=style).to_svg()
    assert len(searched_cells) == 1


@pytest.mark.parametrize("name", ["deltanet", "gated-deltanet", "gla", "mamba2", "mlstm", "rwkv4"])
def test_olah_output_wire_has_no_leftward_segment(name):
    panel = read_figure(ld.draw(name).to_svg()).panels[0]
    assert list_steps(panel, read_built_in_cell(name).cell.output).real.min() > -0.01


@pytest.mark.parametrize("name", ["gated-deltanet", "mamba2", "mlstm", "rwkv4"])
def test_nodes_have_minimum_clearance_from_unconnected_rails(name):
    figure = read_figure(ld.draw(name, legend=False).to_svg())
    panel, memories = figure.panels[0], find_roles(read_built_in_cell(name).cell).memories
    extents = {node.signal: node.box[1::2] for node in panel.nodes}
    for rail_y in (sum(extents[memory]) / 2 for memory in memories):
        for top, bottom in extents.values():
            assert top < rail_y < bottom or min(abs(top - rail_y), abs(bottom - rail_y)) > 1.3 * panel.u


@pytest.mark.full_search
def test_wire_from_ring_corner_has_no_diagonal_segment():
    panel = read_figure(ld.draw(ld.Cell.from_equations(DELTA_RULE), style="paper").to_svg()).panels[0]
    steps = list_steps(panel, "S[t-1]")
    straight_steps = steps[np.abs(steps) > 0.5]
    assert len(straight_steps) and np.minimum(abs(straight_steps.real), abs(straight_steps.imag)).max() < 0.02


@pytest.mark.parametrize(
    ("points", "approach", "expected"),
    [
        ([(-3, 9), (-3, 2)], [(-2, 2), (-1, 1)], [(-3, 9), (-3, 3), (-1, 1)]),
        ([(-9, 3.5), (-3, 3.5), (-3, 2)], [(-2, 2), (-1, 1)], [(-9, 3.5), (-3.5, 3.5), (-1, 1)]),
        ([(-3, 2.5), (-3, 2)], [(-2, 2), (-1, 1)], [(-3, 2.5), (-3, 2), (-2, 2), (-1, 1)]),
    ],
    ids=["long segment", "jog", "segment too short"],
)
def test_diagonal_segment_replaces_adjacent_bends(points, approach, expected):
    assert extend_diagonal(points, approach) == expected


@pytest.mark.parametrize("addends", list(permutations(["+ 0.9 * S[t-1]", "- outer(S[t-1] @ k, k)", "+ outer(v, k)"])))
def test_erase_and_write_have_one_adder_each(addends):
    cell = ld.Cell.from_equations(f"{PROJECTIONS}S = {' '.join(addends).removeprefix('+ ')}\ny = S @ q")
    adders = {signal: set(node.inputs) for signal, node in cell.nodes.items() if node.op == "add"}
    erased = "0.9 * S[t-1] - outer(S[t-1] @ k, k)"
    assert adders == {erased: {"0.9 * S[t-1]", "outer(S[t-1] @ k, k)"}, "S": {erased, "outer(v, k)"}}
    assert list_faults(ld.draw(cell).to_svg(), cell) == []


@pytest.mark.full_search
def test_layers_that_read_an_inner_state_are_on_the_border():
    cell = ld.Cell.from_equations(
        "g = sigmoid(W_g @ x + U_g @ s[t-1])\ns = g * s[t-1] + (1 - g) * tanh(W_c @ x + U_c @ s[t-1])\n"
        "a = sigmoid(W_a @ x + U_a @ s[t-1])\ny = a * x + (1 - a) * relu(W_r @ x + U_r @ s[t-1])",
        output="y",
    )
    figure = read_figure(ld.draw(cell, style="paper", legend=False).to_svg())
    body = max((shape for shape in figure.backdrop if not shape.filled), key=lambda shape: np.ptp(shape.points.imag))
    layers = [node for node in figure.panels[0].nodes if node.attributes["data-op"] == "layer"]
    assert len(layers) == 4
    for left, top, right, bottom in (layer.box for layer in layers):
        assert left < body.box[0] or top < body.box[1] or right > body.box[2] or bottom > body.box[3]
