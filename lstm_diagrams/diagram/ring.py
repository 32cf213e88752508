"""The geometry specific to the paper style: a memory's ring, and the short labelled stubs by which x enters."""

import math
from collections.abc import Mapping, Sequence

from lstm_diagrams.diagram.node_shapes import SUM_SQUARE_HALF_SIDE, NodeShapes
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.compaction import Box, compute_bounding_box
from lstm_diagrams.layout.coordinate_assignment import NodeBounds
from lstm_diagrams.layout.grid import GridVector, RingStop
from lstm_diagrams.scene.strokes import Point

_VECTOR_RADIUS, _MATRIX_RADIUS = 2.5, 3.0
_NODE_RADIUS = 0.5
_TAIL_OFFSET = 1.75  # horizontal, from the ring's centre to the tail of a value label above or below it


def get_radius(stop: RingStop) -> float:
    """Return the radius of the ring that `stop` is on."""
    return _MATRIX_RADIUS if stop.is_matrix else _VECTOR_RADIUS


def get_stop_offset(stop: RingStop) -> Point:
    """Return the offset of a node or tap from the ring's centre."""
    scale = get_radius(stop) / math.hypot(*stop.direction)
    return scale * stop.direction[0], scale * stop.direction[1]


def compute_ring_bounds(stops: Sequence[RingStop], node_shapes: Mapping[str, NodeShapes]) -> dict[str, NodeBounds]:
    """Return the bounds of each stop, whose `core` is the box of the whole ring."""
    cores = {stop: (0, 0, 0, 0) if stop.is_tap else node_shapes[stop.name].bounds.core for stop in stops}
    radius = get_radius(stops[-1])
    boxes = [(-radius, -radius, radius, radius + _NODE_RADIUS)]
    for stop, (left, top, right, bottom) in cores.items():
        x, y = get_stop_offset(stop)
        boxes.append((x + left, y + top, x + right, y + bottom))
    return {
        stop.name: NodeBounds(
            compute_bounding_box(boxes),
            exit_distance=radius if stop == stops[-1] else 0.0,
            ring_stop=(get_stop_offset(stop), core),
        )
        for stop, core in cores.items()
    }


def get_arc_angles(stops: Sequence[RingStop], node_shapes: Mapping[str, NodeShapes]) -> dict[str, tuple[float, float]]:
    """Map each signal on the ring to the start and end angles of its arc, in degrees. The delay is at 90."""
    memory, angles = stops[-1].name, {}
    signal, start = get_delayed_name(memory), 90.0
    for stop in (stop for stop in stops if not stop.is_tap):
        angle = 90 + (math.degrees(math.atan2(-stop.direction[1], stop.direction[0])) - 90) % 360
        half_length = node_shapes[stop.name].bounds.core[2] if stop.direction[1] else _NODE_RADIUS
        margin = math.degrees(half_length / get_radius(stop))
        angles[signal] = start, angle - margin
        signal, start = stop.signal, angle + margin
    return {memory: (start - 360, 90.0), **angles}


def compute_corner_box(
    radius: float, size: Point, corner: GridVector, is_value_label: bool, extra_gap: float
) -> tuple[Box, Point]:
    """Return the box of a label outside a ring of `radius` in the direction `corner`, and the tip of its tail."""
    (width, height), (dx, dy) = size, corner
    if not dy:
        x = dx * (radius + (0.5 if is_value_label else 0.35) + extra_gap)
        return (min(x, x + dx * width), -height / 2, max(x, x + dx * width), height / 2), (dx * radius, 0)
    x, y = (
        (dx * 1.3, dy * (radius - 0.1))
        if is_value_label
        else (dx * (0.72 * radius + 0.05), dy * (0.72 * radius + 0.05))
    )
    x, y = x + dx * extra_gap, y + dy * extra_gap
    (left, right), (top, bottom) = sorted((x, x + dx * width)), sorted((y, y + dy * height))
    return (left, top, right, bottom), (dx * _TAIL_OFFSET, dy * math.sqrt(radius**2 - _TAIL_OFFSET**2))


def compute_stub_points(port: GridVector, bounds: NodeBounds, is_long: bool) -> list[Point]:
    """Return a stub's polyline, from its free end to `port`. With `is_long`, it has a bend to fit a value label."""
    (dx, dy), inset = port, 0.3 * bounds.radius
    left, top, right, bottom = bounds.core
    x, y = {-1: left, 0: 0.0, 1: right}[dx], {-1: top, 0: 0.0, 1: bottom}[dy]
    if not (dx and dy):
        return [(x + 1.2 * dx, y + 1.2 * dy), (x, y)]
    x, y = x - inset * dx, y - inset * dy
    diagonal = [(x + 0.72 * dx, y + 0.72 * dy), (x, y)]
    return [(x + (1.15 + SUM_SQUARE_HALF_SIDE) * dx, y + 0.72 * dy), *diagonal] if is_long else diagonal


def compute_stub_label_box(points: list[Point], size: Point, gap: float) -> Box:
    """Return the box of a label of `size` beyond the free end of the stub `points`."""
    (x, y), (next_x, next_y) = points[:2]
    width, height = size
    if y == next_y:
        left = x - gap - width if x < next_x else x + gap
        top = y - (0.5 if points[2:] else height / 2)
    elif x == next_x:
        left, top = x - width / 2, y + gap
    else:
        left = x - width + 0.3 if x < next_x else x - 0.3
        top = y + 0.12
    return left, top, left + width, top + height
