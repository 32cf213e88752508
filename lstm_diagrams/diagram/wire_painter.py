"""Add the wires of a cell's geometry to its diagram."""

import math
from collections.abc import Sequence, Set
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.diagram import ring
from lstm_diagrams.diagram.builder import DiagramBuilder
from lstm_diagrams.diagram.cell_geometry import CellGeometry
from lstm_diagrams.diagram.diagram import Marker, Wire
from lstm_diagrams.diagram.signal_kinds import create_stroke_style
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.coordinate_assignment import PlacedWire
from lstm_diagrams.layout.grid import (
    DOWN,
    JOIN,
    RingStop,
    format_input_terminal,
    format_ring_tap,
    format_state_terminal,
)
from lstm_diagrams.scene.strokes import BEND_RADIUS, Arc, Point, StrokeStyle, move_point_towards

LONG_SEGMENT_LENGTH = 9.0  # a longer dashed segment gets an additional arrowhead
_RING_ARROWHEAD_ANGLE = -26  # degrees; the arc of the new value ends at no node, so its arrowhead is on the way


class ChainPosition(NamedTuple):
    """A cell's position in a chain. `start_x` is where its previous states start; None for the first cell."""

    start_x: float | None = None
    has_successor: bool = False


def _get_stroke_style(
    geometry: CellGeometry, signal: str, is_delayed: bool = False, consumers: frozenset[str] = frozenset()
) -> StrokeStyle:
    """Return the style of the wire from `signal` to `consumers`.

    A memory's wire is thick only along its update path and to its read-out.
    """
    formatter, nodes, signal = geometry.formatter, geometry.cell.nodes, geometry.cell.get_signal(signal)

    def is_on_memory_path(memory: str, path: Set[str]) -> bool:
        if signal not in path and signal != get_delayed_name(memory):
            return False
        is_read_out = signal == memory and any(target in nodes and not nodes[target].terms for target in consumers)
        return not consumers or is_read_out or not consumers.isdisjoint({*path, format_state_terminal(memory)})

    is_thick = not formatter.is_anonymous and any(is_on_memory_path(*item) for item in formatter.roles.memories.items())
    return create_stroke_style(formatter, signal, is_thick, is_delayed)


def _create_join_arrowheads(tail: Point, end: Point, style: StrokeStyle) -> list[Marker]:
    """Return the arrowhead before the bend of the segment from `tail` to `end`, which merges into the bus.

    Return [] if the segment is too short.
    """
    length = math.dist(tail, end)
    if length <= 1.6:
        return []
    setback = 0.1 if tail[1] == end[1] else min(1.3, length - 0.8)
    return [Marker(move_point_towards(end, tail, setback), style, tail)]


def _add_endpoint(builder: DiagramBuilder, geometry: CellGeometry, name: str, position: Point) -> str:
    """Return the identifier of the node or anchor at which a wire ends. `name` is its grid node; empty at a fork."""
    placement = geometry.layout.placement
    for box_name, box in placement.boxes.items():
        if name in box.ports:
            return box_name
    if name in geometry.node_shapes:
        return name
    if name == JOIN:
        return builder.add_anchor("join", position, name)
    if placement.has_node(name, "end"):
        return builder.add_anchor("terminal", position, name)
    return builder.add_anchor("junction", position)


def _create_routed_wire(
    builder: DiagramBuilder, geometry: CellGeometry, placed: PlacedWire, position: ChainPosition
) -> Wire:
    formatter, placement, path = geometry.formatter, geometry.layout.placement, placed.path
    if path.signal == JOIN:
        signals, style = placement.bus, StrokeStyle(formatter.context.theme.hues["bus"].line)
    else:
        signals, style = (path.signal,), _get_stroke_style(geometry, path.signal, path.is_delayed, path.consumers)
    points, markers = list(placed.points), list[Marker]()
    is_entering = path.source == format_input_terminal(path.signal)
    if position.start_x is not None and is_entering and formatter.cell.nodes[path.signal].state:
        points[0] = (position.start_x, points[0][1])
    if path.source == JOIN:
        points[0] = (points[0][0] + BEND_RADIUS, points[0][1])
    if path.target == JOIN:
        markers += _create_join_arrowheads(points[-2], points[-1], style)
        points.append((points[-1][0] + BEND_RADIUS, points[-1][1]))
    if path.is_delayed:
        long_segments = ((a, b) for a, b in pairwise(points) if math.dist(a, b) > LONG_SEGMENT_LENGTH)
        markers += [Marker(move_point_towards(a, b, 0.72 * math.dist(a, b)), style, a) for a, b in long_segments]
    is_tap = placement.has_node(path.target, "tap")
    if is_tap:
        markers.append(Marker(move_point_towards(points[-1], points[-2], 0.2), style, points[-2]))
    ends_at_fork = is_tap or not path.target
    if ends_at_fork:
        markers.append(Marker(points[-1], style))
    starts_on_ring = any(path.source == stop.name for stops in placement.rings.values() for stop in stops)
    if starts_on_ring:
        markers.append(
            Marker(
                points[0], _get_stroke_style(geometry, path.source if path.source in placement.rings else path.signal)
            )
        )
    source = _add_endpoint(builder, geometry, "" if starts_on_ring else path.source, points[0])
    target = _add_endpoint(builder, geometry, path.target, points[-1])
    has_arrowhead = not ends_at_fork and path.target != JOIN
    return Wire(signals, source, target, tuple(points), style, has_arrowhead, path.consumers, placed.gaps, (*markers,))


def _add_ring_wires(builder: DiagramBuilder, geometry: CellGeometry, memory: str, stops: Sequence[RingStop]) -> None:
    """Add the arcs of the new value of `memory`, of its previous value and of each signal between them."""
    layout, previous = geometry.layout, get_delayed_name(memory)
    arcs = {
        signal: Arc(layout.points[memory], ring.get_radius(stops[-1]), *angles)
        for signal, angles in ring.get_arc_angles(stops, geometry.node_shapes).items()
    }
    delay = builder.add_anchor("delay", arcs[memory].get_point(arcs[memory].end_angle))
    memory_consumers = {name for wire in layout.wires if wire.path.signal == memory for name in wire.path.consumers}
    endpoints = dict(zip(arcs, pairwise([memory, delay, *(s.name for s in stops if not s.is_tap)]), strict=True))
    for signal, arc in arcs.items():
        style = _get_stroke_style(geometry, signal, signal == previous)
        source, target = endpoints[signal]
        taps = tuple(
            builder.add_anchor("junction", wire.points[0])
            for wire in layout.wires
            if wire.path.source in (memory, format_ring_tap(signal)) and wire.path.signal == signal
        )
        wire = Wire(
            (signal,), source, target, arc.sample_points(), style, True, frozenset([target]), arc=arc, taps=taps
        )
        if signal == memory:
            tail, tip = arc._replace(
                end_angle=_RING_ARROWHEAD_ANGLE if stops[-1].direction == DOWN else 70
            ).get_arrowhead_points(style)
            consumers = frozenset({*memory_consumers, format_state_terminal(memory)})
            # A ribbon is as wide as most of an arrowhead, so it would hide one on the way.
            markers = () if style.ribbon_fill else (Marker(tip, style, tail),)
            wire = wire._replace(has_arrowhead=False, consumers=consumers, markers=markers)
        builder.add_wire(wire)


def add_wires(builder: DiagramBuilder, geometry: CellGeometry, position: ChainPosition) -> None:
    """Add the routed wires, the arcs of the rings and the stubs."""
    layout = geometry.layout
    for placed in layout.wires:
        builder.add_wire(_create_routed_wire(builder, geometry, placed, position))
    for memory, stops in layout.placement.rings.items():
        _add_ring_wires(builder, geometry, memory, stops)
    for layer, offsets in geometry.stubs.items():
        x, y = layout.points[layer]
        points = tuple((x + dx, y + dy) for dx, dy in offsets)
        terminal, style = builder.add_anchor("terminal", points[0]), _get_stroke_style(geometry, "x")
        builder.add_wire(Wire(("x",), terminal, layer, points, style, consumers=frozenset([layer])))
