"""Assign a cell's signals to rows from the bottom up, and use Graphviz to order and space each row."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.grid import format_output_terminal

type RowVertex = tuple[str, int]  # a node or terminal in its row, or a wire in a row that it crosses
type RowEdge = tuple[RowVertex, RowVertex, int]  # between adjacent rows, with the weight of keeping it straight
type RowPlacement = list[dict[str, float]]  # for each row, the centre of each vertex, from left to right
NODE_GAP = 0.9  # between neighbours in a row
_TURN = "(turn)"  # keeps the two legs of a U-turn together, and is not drawn
_INCHES_PER_UNIT = 20 / 72  # Graphviz rounds to whole points
_MAX_KINK_WIDTH = 1.6
_MAX_VERTICES_FOR_FULL_SEARCH = 300  # above this, Graphviz's iterations are limited


class LayeredGraph(NamedTuple):
    """A layered graph in structural order. A signal has one vertex in each row that it crosses."""

    first_rows: Mapping[str, int]  # of each node and terminal; for a previous state, its wire's lowest row
    targets: Mapping[str, tuple[str, ...]]
    vertices: tuple[RowVertex, ...]
    row_edges: tuple[RowEdge, ...]


def _assign_rows(cell: CollapsedCell, targets: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    """Assign each node its lowest possible row, and each source the row below its first consumer."""
    rows: dict[str, int] = {}
    for signal, node in cell.nodes.items():
        rows[signal] = 1 + max((rows[source] for source in node.inputs), default=-1)
    for signal, node in cell.nodes.items():
        if not node.inputs:
            rows[signal] = min((rows[consumer] for consumer in cell.consumers[signal]), default=1) - 1
    rows |= {
        format_output_terminal(signal): rows[signal] + 1
        for signal in targets
        if format_output_terminal(signal) in targets[signal]
    }
    for state in cell.sort_by_rank(cell.states):
        # A previous state must cross a row, which holds its label.
        if {rows[consumer] for consumer in cell.consumers[get_delayed_name(state)]} == {rows[state] + 1}:
            rows = {name: row + 1 if row > rows[state] else row for name, row in rows.items()}
    return rows


def _is_main_input(cell: CollapsedCell, signal: str, target: str) -> bool:
    """Return whether `signal` is the main input of `target`. Always False for a previous state."""
    if target not in cell.nodes:
        return True
    return signal == cell.select_main_input(target, (s for s in cell.nodes[target].inputs if not cell.nodes[s].state))


def build_layered_graph(cell: CollapsedCell) -> LayeredGraph:
    """Assign each node its row, and add a vertex for each row that a wire crosses."""
    signals = cell.sort_by_rank(cell.nodes)
    targets = {
        signal: (
            *cell.sort_by_rank(consumers),
            *([format_output_terminal(signal)] if signal in cell.results or not consumers else []),
        )
        for signal in signals
        for consumers in [cell.consumers[signal]]
    }
    first_rows = _assign_rows(cell, targets)
    row_edges: list[RowEdge] = []
    for signal in signals:
        state = cell.nodes[signal].state
        origin, target_rows = first_rows[state or signal], [first_rows[target] for target in targets[signal]]
        first, last = (
            (min(origin + 1, *target_rows), max(origin + 1, *target_rows) - 1)
            if state
            else (origin, max(target_rows) - 1)
        )
        first_rows[signal] = first
        row_edges += [(low, high, 30) for low, high in pairwise((signal, row) for row in range(first, last + 1))]
        for target, row in zip(targets[signal], target_rows, strict=True):
            weight = 20 if _is_main_input(cell, signal, target) else 2
            if state or target_rows.count(row) > 2:
                weight = 1
            row_edges.append(((signal if row > first else signal + _TURN, row - 1), (target, row), weight))
        if first in target_rows:
            row_edges.append(((signal + _TURN, first - 1), (signal, first), 1))
        if state:
            fork = (signal if last > origin else signal + _TURN, origin + 1)
            row_edges.append(((state, origin), fork, 1))
            if last == origin:
                row_edges.append(((signal, origin), fork, 1))
    vertices = tuple(dict.fromkeys(vertex for row_edge in row_edges for vertex in row_edge[:2]))
    if len(vertices) > limits.GRAPH_STOPS:
        raise Error(
            f"{format_option('style', 'graph')}: "
            f"the nodes and long wires of {cell.name} need {len(vertices):,} vertices, more than the "
            f"limit of {limits.GRAPH_STOPS:,}. "
            "Save it as .dot in another style, or draw a smaller cell."
        )
    return LayeredGraph(first_rows, targets, vertices, tuple(row_edges))


def _run_dot(widths: Mapping[RowVertex, float], row_edges: Iterable[RowEdge]) -> dict[RowVertex, float]:
    """Return the x coordinate that Graphviz gives each vertex. The order of `widths` is its initial order."""
    try:
        import pygraphviz
    except (ImportError, OSError) as error:
        raise Error(
            f"{format_option('style', 'graph')} needs pygraphviz, which cannot load ({error}). "
            "Reinstall it; on Linux it also needs "
            "the system's glib and X11 libraries. The other styles and .dot files work without it."
        ) from error
    vertex_ids = {vertex: index for index, vertex in enumerate(widths)}
    edges = sorted((vertex_ids[low], vertex_ids[high], weight) for low, high, weight in row_edges)
    lines = [
        f"splines=none nodesep={NODE_GAP * _INCHES_PER_UNIT}",
        f"mclimit=0.1 nslimit={_MAX_VERTICES_FOR_FULL_SEARCH / len(widths):.3f}"
        if len(widths) > _MAX_VERTICES_FOR_FULL_SEARCH
        else "",
        'node [label="" shape=box fixedsize=true]',  # real labels would start a scan of the system's fonts
        *(
            f"{vertex_ids[vertex]} [width={max(0.01, width * _INCHES_PER_UNIT):.3f}]"
            for vertex, width in widths.items()
        ),
        *(f"{low} -> {high} [weight={weight}]" for low, high, weight in edges),
    ]
    graph = pygraphviz.AGraph(string="digraph {\n" + "\n".join(lines) + "\n}")
    graph.layout("dot")
    return {
        vertex: float(graph.get_node(n).attr["pos"].split(",")[0]) / 72 / _INCHES_PER_UNIT
        for vertex, n in vertex_ids.items()
    }


def _group_by_row(
    rows: LayeredGraph, widths: Mapping[RowVertex, float], centres: Mapping[RowVertex, float]
) -> RowPlacement:
    placement: RowPlacement = [{} for _ in range(max(rows.first_rows.values()) + 1)]
    right_edges = [-math.inf] * len(placement)
    for name, row in sorted(rows.vertices, key=centres.__getitem__):
        if not name.endswith(_TURN):
            # Graphviz may have put parts of a cell that share no wire in other rows than ours.
            half = widths[name, row] / 2
            placement[row][name] = round(max(centres[name, row], right_edges[row] + half + NODE_GAP - 0.1), 2)
            right_edges[row] = placement[row][name] + half
    return placement


def generate_placements(rows: LayeredGraph, get_width: Callable[[RowVertex], float]) -> Iterator[RowPlacement]:
    """Yield candidate placements of the vertices in `rows`. Smaller graphs get more candidates."""
    count = len(rows.vertices)
    for attempt in range(max(1, min(8, 2 * _MAX_VERTICES_FOR_FULL_SEARCH // count))):
        order = sorted(range(count), key=lambda n: (n * (1 + attempt // 2 * 37) % 307) * (-1) ** attempt)
        widths = {rows.vertices[n]: get_width(rows.vertices[n]) for n in (order if attempt else range(count))}
        centres = _run_dot(widths, rows.row_edges)
        yield _group_by_row(rows, widths, centres)
        # Remove small kinks: raise the weight of nearly straight edges, and lower all others.
        offsets = [
            abs(centres[low] - centres[high]) if weight > 1 else math.inf for low, high, weight in rows.row_edges
        ]
        if count <= _MAX_VERTICES_FOR_FULL_SEARCH and any(0.01 < offset < _MAX_KINK_WIDTH for offset in offsets):
            row_edges = [
                (a, b, 50 if offset < _MAX_KINK_WIDTH else 1)
                for (a, b, _), offset in zip(rows.row_edges, offsets, strict=True)
            ]
            yield _group_by_row(rows, widths, _run_dot(widths, row_edges))
