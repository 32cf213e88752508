"""Anchor the minus sign of a wire that enters an adder diagonally, and so has no straight segment at its arrowhead."""

from collections.abc import Mapping

from lstm_diagrams.diagram.annotations import Annotation
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.coordinate_assignment import NodeBounds
from lstm_diagrams.layout.grid import GridVector
from lstm_diagrams.layout.routing.grid_router import Routes

# The sign's centre, relative to the adder's, for the direction (1, 1): on either side of the arrowhead.
_HORIZONTAL_SIDE_OFFSET, _VERTICAL_SIDE_OFFSET = (1.2, 0.6), (0.5, 1.2)
_HALF_WIDTH, _HALF_HEIGHT = 0.25, 0.1


def _get_direction(start: GridVector, end: GridVector) -> GridVector:
    return (end[0] > start[0]) - (end[0] < start[0]), (end[1] > start[1]) - (end[1] < start[1])


def anchor_diagonal_sign(
    annotation: Annotation, cell: Cell, routes: Routes, node_bounds: Mapping[str, NodeBounds]
) -> Annotation:
    """Return `annotation`, with a fixed box if it is the minus sign of a diagonal wire."""
    request, adder = annotation.request, annotation.node
    if not request.is_at_arrowhead or cell.nodes[adder].op != Op.ADD:
        return annotation
    entries = {b.signal: _get_direction(b.points[-1], b.points[-2]) for b in routes.branches if b.target == adder}
    dx, dy = entries.get(request.signal, (0, 0))
    if not (dx and dy):
        return annotation
    ring_stop = node_bounds[adder].ring_stop
    centre_x, centre_y = ring_stop[0] if ring_stop else (0.0, 0.0)  # a ring's nodes are relative to the ring's centre
    if min(dx * centre_x, dy * centre_y) > 0.01:  # a wire into a ring's corner is drawn straight
        return annotation
    used_ports = {*entries.values(), *(_get_direction(*b.points[:2]) for b in routes.branches if b.source == adder)}
    if (dx, 0) in used_ports and (0, dy) not in used_ports:
        x, y = _VERTICAL_SIDE_OFFSET[0], _VERTICAL_SIDE_OFFSET[1] + 2 * request.extra_gap
    else:
        x, y = _HORIZONTAL_SIDE_OFFSET[0] + 2 * request.extra_gap, _HORIZONTAL_SIDE_OFFSET[1]
    x, y = centre_x + dx * x, centre_y + dy * y
    box = x - _HALF_WIDTH, y - _HALF_HEIGHT, x + _HALF_WIDTH, y + _HALF_HEIGHT
    return annotation._replace(request=request._replace(signal=adder, boxes=(box,)))
