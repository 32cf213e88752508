"""Convert a finished diagram to the obstacles that callouts avoid, and the targets at which they point."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from lstm_diagrams.diagram.diagram import Decoration, Diagram, DiagramNode, Element, Label, PlacedValue, Wire
from lstm_diagrams.diagram.scene_builder import draw_wire_shapes
from lstm_diagrams.layout.callout_placement import Target
from lstm_diagrams.layout.compaction import compute_bounding_box
from lstm_diagrams.layout.obstacles import Obstacle, split_line
from lstm_diagrams.scene.shapes import Circle, Group, Image, Path, Rect, Shape, Text
from lstm_diagrams.scene.strokes import Point

_MARK_PADDING = 0.22  # the extent of a comparison's mark around a node or a wire
_MIN_TARGET_SIZE, _SAMPLE_PITCH, _OWN_PARTS_RADIUS = 0.6, 0.5, 0.6
_WIRE_COST, _BUS_COST = 4.0, 6.0  # a node identifies a signal best, and a bus worst


def _evaluate_bezier(controls: Sequence[Point], t: float) -> Point:
    weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3
    x, y = (math.sumprod(weights, coordinates) for coordinates in zip(*controls, strict=True))
    return x, y


def _flatten_path(path: Path) -> list[list[Point]]:
    """Return the subpaths of `path` as polylines. A Bézier curve is sampled."""
    polylines: list[list[Point]] = []
    for name, *numbers in path.commands:
        points = list(zip(numbers[::2], numbers[1::2], strict=True))
        if name == "M":
            polylines.append([])
        elif name == "C":
            controls = polylines[-1][-1], *points
            count = max(2, math.ceil(math.dist(controls[0], controls[-1]) / _SAMPLE_PITCH))
            polylines[-1] += [_evaluate_bezier(controls, index / count) for index in range(1, count)]
        polylines[-1] += points[-1:]
    return polylines


def _iterate_shape_obstacles(shapes: Sequence[Shape]) -> Iterator[Obstacle]:
    for shape in shapes:
        match shape:
            case Rect(x, y, width, height, _, radius):
                radius = min(radius, width / 2, height / 2)
                yield Obstacle((x + radius, y + radius, x + width - radius, y + height - radius), radius)
            case Image(x, y, width, height):
                yield Obstacle((x, y, x + width, y + height))
            case Circle(x, y, radius):
                yield Obstacle((x, y, x, y), radius)
            case Text(line, x, y) if line.glyphs:
                yield Obstacle((x, y - line.ascent, x + line.width, y + line.descent))
            case Path(_, paint):
                for points in _flatten_path(shape):
                    if paint.fill:
                        yield Obstacle(compute_bounding_box((*point, *point) for point in points))
                    else:
                        yield from (part for ends in pairwise(points) for part in split_line(*ends, paint.width / 2))
            case Group(x=x, y=y, scale=scale):
                for (left, top, right, bottom), radius, is_line in _iterate_shape_obstacles(shape.children):
                    core = scale * left, scale * top, scale * right, scale * bottom
                    yield Obstacle(core, scale * radius, is_line).translate(x, y)


def _remove_nested(obstacles: Sequence[Obstacle]) -> list[Obstacle]:
    """Return `obstacles` without those that lie inside another, such as the text of a node."""
    outer: list[Obstacle] = []
    for obstacle in obstacles:
        if not any(obstacle.is_inside(other) for other in outer):
            outer = [*(other for other in outer if not other.is_inside(obstacle)), obstacle]
    return outer


def list_obstacles(element: Element) -> list[Obstacle]:
    """List the obstacles of `element`, in diagram coordinates."""
    match element:
        case DiagramNode():
            parts = _remove_nested(list(_iterate_shape_obstacles(element.shapes)))
            return [part.translate(*element.origin) for part in parts]
        case Wire():
            band_radius = max(element.gradient_width / 2, _MARK_PADDING if element.is_marked else 0.0)
            parts = list(_iterate_shape_obstacles(draw_wire_shapes(element)))
            return [part._replace(radius=max(part.radius, band_radius)) if part.is_line else part for part in parts]
        case PlacedValue(box=box, tip=tip):
            return [Obstacle(box), *([Obstacle((*tip, *tip), 0.22)] if tip else [])]
        case Label():
            return list(_iterate_shape_obstacles([element.text]))
        case Decoration():
            return list(_iterate_shape_obstacles(element.shapes))


def _list_node_targets(node: DiagramNode) -> list[Target]:
    """List the outlines in `node`, the last-computed part first: an arm's activation comes after its Σ."""
    parts = (part for part in reversed(list_obstacles(node)) if not part.is_line)
    return [Target(part) for part in parts if min(_get_size(part)) >= _MIN_TARGET_SIZE]


def _get_size(obstacle: Obstacle) -> tuple[float, float]:
    left, top, right, bottom = obstacle.bounds
    return right - left, bottom - top


def _iterate_wire_targets(wire: Wire) -> Iterator[Target]:
    """Yield the axis-parallel parts of `wire`, and points on its slanted segments or its arc."""
    cost = _BUS_COST if len(wire.signals) > 1 else _WIRE_COST
    lines = [part for part in list_obstacles(wire) if part.is_line]
    for part in _remove_nested(lines):
        if min(_get_size(part)) < 2 * part.radius + 1e-6 and max(_get_size(part)) >= _MIN_TARGET_SIZE:
            yield Target(part, cost)
    for start, end in pairwise(wire.points):
        dx, dy, length = end[0] - start[0], end[1] - start[1], math.dist(start, end)
        if min(abs(dx), abs(dy)) < 1e-6:
            continue
        for fraction in (0.0,) if wire.arc else (0.3, 0.2, 0.45):
            x, y = start[0] + fraction * dx, start[1] + fraction * dy
            own_parts = frozenset(part for part in lines if part.measure_distance((x, y, x, y)) < _OWN_PARTS_RADIUS)
            yield Target(Obstacle((x, y, x, y), is_line=True), cost, (dx / length, dy / length), own_parts)


def list_targets(diagram: Diagram, signal: str) -> tuple[Target, ...]:
    """List the shapes that represent `signal`: its node and wires, or the collapsed node that contains it."""
    nodes = [node for node in diagram.nodes if node.signal == signal]
    wires = [wire for wire in diagram.wires if signal in wire.signals]
    if not nodes and not wires:
        nodes = [node for node in diagram.nodes if signal in node.attributes.get("data-holds", "").split("; ")]
        nodes = nodes or [node for node in diagram.nodes if node.op == "memory"]
    node_targets = (target for node in nodes for target in _list_node_targets(node))
    return (*node_targets, *(target for wire in wires for target in _iterate_wire_targets(wire)))
