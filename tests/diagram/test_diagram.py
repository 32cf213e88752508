"""The `Diagram` of a finished figure, checked against the cell's graph and against the SVG's geometry."""

import math
from itertools import pairwise

import numpy as np
import pytest
from random_cells import generate_random_equations
from readback import read_figure

import lstm_diagrams as ld

STYLES = ("olah", "paper", "graph")
X = np.random.default_rng(0).normal(size=(3, 2))


def trace_edges(diagram):
    """Follow the wires from endpoint to endpoint, and return each (signal, node that it reaches)."""
    node_identifiers, edges = {node.identifier for node in diagram.nodes}, set()
    for signal in {signal for wire in diagram.wires for signal in wire.signals}:
        wires = [wire for wire in diagram.wires if signal in wire.signals]
        queue = [signal] if signal in node_identifiers else []
        if not queue:  # an input or a previous state starts at an anchor
            inner_ends = {end for wire in wires for end in (wire.target, *wire.taps) if end != wire.source}
            queue = [wire.source for wire in wires if wire.source not in inner_ends]
        for endpoint in queue:
            for wire in (wire for wire in wires if wire.source == endpoint):
                if wire.target in node_identifiers:
                    edges.add((signal, wire.target))
                queue += [end for end in (wire.target, *wire.taps) if end not in (*queue, *node_identifiers)]
    return edges


def assert_attached(diagram):
    """Assert that both ends of every wire lie on the node, value or anchor that it names."""
    boxes = {element.identifier: element.box for element in (*diagram.nodes, *diagram.values)}
    for wire in diagram.wires:
        for identifier, (x, y) in ((wire.source, wire.points[0]), (wire.target, wire.points[-1])):
            if identifier in boxes:
                left, top, right, bottom = boxes[identifier]
                assert left - 0.06 <= x <= right + 0.06 and top - 0.06 <= y <= bottom + 0.06, wire[:4]
            else:
                anchor = diagram.anchors[identifier]
                max_distance = 0.7 if anchor.kind == "delay" else 1e-3  # a network's loop has a gap there
                assert math.dist(anchor.position, (x, y)) <= max_distance, wire[:4]


def assert_matches_graph(diagram, cell):
    """Assert that `diagram` has the edges of `cell`. A one-input node may absorb its unnamed input node."""
    assert_attached(diagram)
    drawn = [node.signal for node in diagram.nodes]
    absorbed = {signal for signal, node in cell.nodes.items() if not node.is_source} - {*drawn}
    assert len(drawn) == len({*drawn})
    for signal in absorbed:
        (consumer,) = cell.consumers[signal]
        assert not cell.nodes[signal].is_named and cell.nodes[consumer].inputs == (signal,)

    def list_sources(signal):
        return [s for name in cell.nodes[signal].inputs for s in (list_sources(name) if name in absorbed else [name])]

    assert trace_edges(diagram) == {(source, signal) for signal in drawn for source in list_sources(signal)}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["lstm", "gru", "lstm-peephole", "lstm-1997", "slstm", "jordan"])
def test_diagram_has_the_nodes_edges_and_values_of_the_cell(name, style):
    trace = ld.load(name, hidden_size=2).run(X)
    ((diagram, _, _),) = ld.draw(trace, style=style).diagrams
    assert_matches_graph(diagram, trace.cell)
    assert {value.label.signal for value in diagram.values} == {
        signal for wire in diagram.wires for signal in wire.signals
    }
    for value in diagram.values:
        np.testing.assert_allclose(value.values, trace[value.label.signal][-1])


@pytest.mark.parametrize("seed", range(8))
def test_random_cells_have_attached_wires(seed):
    cell = ld.Cell.from_equations(generate_random_equations(seed))
    for style in STYLES:
        assert_attached(ld.draw(cell, style=style).diagrams[0].diagram)


@pytest.mark.parametrize("style", STYLES[:2])
def test_state_terminals_of_a_chain_coincide_on_the_page(style):
    trace = ld.load("lstm", hidden_size=2).run(X)
    cells = ld.draw(trace, style=style, unroll=3).diagrams
    assert len(cells) == 3
    for placed in cells:
        assert_matches_graph(placed.diagram, trace.cell)
    for first, second in pairwise(cells):
        for state in "ch":
            exit_point = first.to_page(first.diagram.anchors[f"{state} (next)"].position)
            assert second.to_page(second.diagram.anchors[f"{state}[t-1] (in)"].position) == pytest.approx(exit_point)


@pytest.mark.parametrize("style", STYLES[:2])
def test_overview_wires_end_at_the_collapsed_node(style):
    ((diagram, _, _),) = ld.draw("lstm", style=style, overview=True).diagrams
    assert_attached(diagram)
    assert {node.signal: node.op for node in diagram.nodes} == {"g": "layer", "h": "memory"}
    assert trace_edges(diagram) >= {("x", "g"), ("h[t-1]", "g"), ("g", "h")}
    assert any(wire.signals == ("c[t-1]",) and wire.target == "h" for wire in diagram.wires)


@pytest.mark.parametrize("options", [{"depth": 2, "bidirectional": True}, {"input": X}, {"folded": True}])
def test_every_network_cell_has_its_input_and_state_wires(options):
    for diagram, _, _ in ld.network("lstm", **options).diagrams:
        assert_attached(diagram)
        cells = [node.identifier for node in diagram.nodes if node.op == "cell"]
        assert cells
        for identifier in cells:
            assert sum(wire.target == identifier for wire in diagram.wires) == 3  # the input, c and h
            assert sum(wire.source == identifier for wire in diagram.wires) == 3  # the output, c and h


def test_page_positions_match_the_svg():
    figure = ld.compare("lstm", "gru", title="Two cells")
    for placed, panel in zip(figure.diagrams, read_figure(figure.to_svg()).panels, strict=True):
        svg_boxes = {node.signal: node.box for node in panel.nodes}
        for node in placed.diagram.nodes:
            page_box = (*placed.to_page(node.box[:2]), *placed.to_page(node.box[2:]))
            assert page_box == pytest.approx(svg_boxes[node.signal], abs=0.1)


def test_focus_sets_the_faded_flags():
    ((diagram, _, _),) = ld.draw("lstm", focus="forget").diagrams
    assert {node.signal for node in diagram.nodes if not node.is_faded} == {"f", "f * c[t-1]"}
    assert all(wire.faded_signals == {"g"} for wire in diagram.wires if wire.signals == ("g",))
