"""The position of a subtrahend's minus sign, read back from the SVG."""

import math

import pytest
from readback import list_faults, read_figure
from readback_wires import select_arrowheads

import lstm_diagrams as ld

LAYERS = "a = tanh(W_a @ x)\nb = relu(W_b @ x)\nd = tanh(W_d @ x)\ne = relu(W_e @ x)\n"
MAX_SIGN_DISTANCE = 0.8  # from the arrowhead's centre, in adder diameters


def get_centre(item):
    left, top, right, bottom = item.box
    return (left + right) / 2, (top + bottom) / 2


@pytest.mark.full_search  # both subtrahends then enter diagonally
@pytest.mark.parametrize("style", ["olah", "paper"])
def test_minus_sign_of_a_diagonal_wire_is_at_its_arrowhead(style):
    cell = ld.Cell.from_equations(LAYERS + "c = c[t-1] + a - b - d * e\nh = tanh(c)")
    svg = ld.draw(cell, style=style).to_svg()
    panel = read_figure(svg).panels[0]
    signs = [label for label in panel.labels if label.text in ("-", "−")]
    assert len(signs) == 2
    for subtrahend in ("b", "d * e"):
        shapes = [shape for wire in panel.wires if wire.signal == subtrahend for shape in wire.shapes]
        (arrowhead,) = select_arrowheads(shapes)
        assert min(math.dist(get_centre(sign), get_centre(arrowhead)) for sign in signs) < MAX_SIGN_DISTANCE * panel.u
    assert not list_faults(svg)
