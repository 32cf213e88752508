"""Flatten a scene into the objects of a drawing editor: groups, attached connectors, text boxes and plain shapes.

Coordinates are those of the page, in scene units. Nodes, wires and values come from the scene's diagrams.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.diagram.diagram import Anchor, Diagram, DiagramNode, PlacedValue, Wire
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene import strokes
from lstm_diagrams.scene.shapes import Circle, Group, Image, Paint, Path, PathCommand, Rect, Scene, Shape, Text
from lstm_diagrams.scene.strokes import Point, StrokeStyle
from lstm_diagrams.typesetting.fonts import EM
from lstm_diagrams.typesetting.fragments import TextFragment, split_line

_ANCHOR_HALF_SIZE = 0.1
_RIBBON_LINE_WIDTH = 0.26  # a connector has one stroke, so a matrix's three strands become one wide line
_MIN_SPACE = 100  # thousandths of an em between two fragments, from which a space stands between them


class TextBox(NamedTuple):
    """One line of text. `anchor` is the position, as a fraction of its width, that stays fixed when it is edited."""

    fragments: Sequence[TextFragment]
    left: float
    baseline: float
    width: float
    size: float
    anchor: float


type Primitive = Rect | Circle | Path | Image | TextBox


class Component(NamedTuple):
    """Primitives that move together. Connectors attach to one that has a `key`."""

    name: str
    primitives: Sequence[Primitive]
    opacity: float
    key: str = ""
    box: Box = (0, 0, 0, 0)


class Connector(NamedTuple):
    """A wire between the components with the keys `source` and `target`."""

    name: str
    source: str
    target: str
    points: Sequence[Point]
    style: StrokeStyle
    scale: float  # of the stroke
    has_arrowhead: bool
    is_arc: bool
    opacity: float

    @property
    def paint(self) -> Paint:
        """The paint of the wire's stroke, at the page's scale."""
        paint = self.style.paint
        return _scale_paint(paint._replace(width=_RIBBON_LINE_WIDTH) if self.style.ribbon_fill else paint, self.scale)


class _Placement(NamedTuple):
    """The state inherited from enclosing groups. `prefix` makes a diagram's identifiers unique on the page."""

    x: float = 0.0
    y: float = 0.0
    scale: float = 1.0
    opacity: float = 1.0
    prefix: str = ""

    def to_page(self, x: float, y: float) -> Point:
        return self.x + x * self.scale, self.y + y * self.scale

    def to_page_box(self, box: Box) -> Box:
        return (*self.to_page(*box[:2]), *self.to_page(*box[2:]))

    def enter_group(self, group: Group) -> _Placement:
        x, y = self.to_page(group.x, group.y)
        return _Placement(x, y, self.scale * group.scale, self.opacity * group.opacity, self.prefix)


def list_editable_objects(scene: Scene) -> list[Component | Connector]:
    """Return the objects of `scene` in painting order, without its background."""
    return list(_Flattener().flatten_shapes(scene.shapes, _Placement()))


def measure_primitive(primitive: Primitive) -> Box:
    """Return the bounding box of `primitive`, without its stroke."""
    match primitive:
        case Rect(x, y, width, height) | Image(x, y, width, height):
            return x, y, x + width, y + height
        case Circle(x, y, radius):
            return x - radius, y - radius, x + radius, y + radius
        case TextBox(_, left, baseline, width, size):  # centred on the line box of Arial and Times
            return left, baseline - 1.1 * size, left + width, baseline + 0.3 * size
        case Path(commands):
            xs, ys = ([number for _, *numbers in commands for number in numbers[axis::2]] for axis in (0, 1))
            return min(xs), min(ys), max(xs), max(ys)


class _Flattener:
    def __init__(self) -> None:
        self._diagram_count = 0
        self._anchors: Mapping[str, Anchor] = {}  # of the current diagram
        self._seen_wires: set[tuple[str, int]] = set()  # a bus is in the group of each of its signals

    def flatten_shapes(self, shapes: Sequence[Shape], placement: _Placement) -> Iterator[Component | Connector]:
        for shape in shapes:
            if isinstance(shape, Group):
                yield from self._flatten_group(shape, placement)
            else:
                yield from (Component("", [part], placement.opacity) for part in _place_shapes([shape], placement))

    def _flatten_group(self, group: Group, outer: _Placement) -> Iterator[Component | Connector]:
        inner = outer.enter_group(group)
        match group.source:
            case Diagram() as diagram:
                self._diagram_count += 1
                self._anchors = diagram.anchors
                inner = inner._replace(prefix=f"{self._diagram_count}:")
                yield from self.flatten_shapes(group.children, inner)
                yield from _create_anchors(diagram, inner)
            case DiagramNode(identifier, signal, _, box):
                primitives = list(_place_shapes(group.children, inner))
                yield Component(signal, primitives, inner.opacity, inner.prefix + identifier, outer.to_page_box(box))
            case PlacedValue(label=label, box=box, identifier=identifier):
                primitives, key = list(_place_shapes(group.children, inner)), identifier and inner.prefix + identifier
                yield Component(f"value of {label.signal}", primitives, inner.opacity, key, outer.to_page_box(box))
            case tuple() as wires if group.kind == "wire":
                for wire in wires:
                    if (inner.prefix, id(wire)) not in self._seen_wires:
                        self._seen_wires.add((inner.prefix, id(wire)))
                        yield from _flatten_wire(wire, self._anchors, inner)
            case _:
                yield from self.flatten_shapes(group.children, inner)


def _find_nearest_index(points: Sequence[Point], position: Point) -> int:
    return min(range(len(points)), key=lambda index: math.dist(points[index], position))


def _split_at_taps(wire: Wire, anchors: Mapping[str, Anchor]) -> Iterator[Wire]:
    """Yield the sections of `wire` between its taps, so that branching wires have endpoints to attach to."""
    positions = {tap: anchors[tap].position for tap in wire.taps}
    while positions:
        index, tap = min((_find_nearest_index(wire.points, position), tap) for tap, position in positions.items())
        position = positions.pop(tap)
        yield wire._replace(target=tap, points=(*wire.points[: max(index, 1)], position), has_arrowhead=False)
        wire = wire._replace(source=tap, points=(position, *(wire.points[index + 1 :] or wire.points[-1:])))
    yield wire


def _flatten_wire(wire: Wire, anchors: Mapping[str, Anchor], placement: _Placement) -> Iterator[Component | Connector]:
    opacity = placement.opacity
    for part in _split_at_taps(wire, anchors):
        # An editor draws its own crossings, so the points that only mark one are no waypoints.
        points = [placement.to_page(*point) for index, point in enumerate(part.points) if index not in part.gaps]
        ends = placement.prefix + part.source, placement.prefix + part.target
        name, is_arc = ", ".join(wire.signals), bool(wire.arc)
        yield Connector(name, *ends, points, wire.style, placement.scale, part.has_arrowhead, is_arc, opacity)
    for marker in wire.markers:
        if marker.tail is not None:
            head = strokes.draw_arrowhead(marker.tail, marker.position, marker.style)
            yield Component("arrowhead", list(_place_shapes([head], placement)), opacity)


def _create_anchors(diagram: Diagram, placement: _Placement) -> Iterator[Component]:
    """Yield a component for each unattached wire endpoint and each junction of `diagram`, with its marker if any."""
    dots = {marker.position: marker for wire in diagram.wires for marker in wire.markers if marker.tail is None}
    keys = {placement.prefix + identifier: anchor.position for identifier, anchor in diagram.anchors.items()}
    for key, (x, y) in keys.items():
        markers = [dots.pop(position) for position in list(dots) if math.dist(position, (x, y)) < 1e-6]
        shapes = [strokes.draw_junction(marker.position, marker.style) for marker in markers]
        box = x - _ANCHOR_HALF_SIZE, y - _ANCHOR_HALF_SIZE, x + _ANCHOR_HALF_SIZE, y + _ANCHOR_HALF_SIZE
        name = key.removeprefix(placement.prefix)
        yield Component(name, list(_place_shapes(shapes, placement)), 1.0, key, placement.to_page_box(box))
    for marker in dots.values():
        yield Component("junction", list(_place_shapes([strokes.draw_junction(*marker[:2])], placement)), 1.0)


def _place_shapes(shapes: Sequence[Shape], placement: _Placement) -> Iterator[Primitive]:
    scale = placement.scale
    for shape in shapes:
        match shape:
            case Group():
                yield from _place_shapes(shape.children, placement.enter_group(shape))
            case Rect(x, y, width, height, paint, radius):
                radius = min(radius, width / 2, height / 2) * scale
                yield Rect(*placement.to_page(x, y), width * scale, height * scale, _scale_paint(paint, scale), radius)
            case Circle(x, y, radius, paint):
                yield Circle(*placement.to_page(x, y), radius * scale, _scale_paint(paint, scale))
            case Image(x, y, width, height, png):
                yield Image(*placement.to_page(x, y), width * scale, height * scale, png)
            case Path(commands, paint) if commands:
                placed_commands = [
                    _create_command(letter, map(placement.to_page, coordinates[::2], coordinates[1::2]))
                    for letter, *coordinates in commands
                ]
                yield Path(placed_commands, _scale_paint(paint, scale))
            case Text() if shape.line.glyphs:
                yield from _place_text(shape, placement)


def _create_command(letter: str, points: Iterable[Point]) -> PathCommand:
    numbers: list[float] = [value for point in points for value in point]
    return (letter, *numbers)


def _scale_paint(paint: Paint, scale: float) -> Paint:
    return paint._replace(width=paint.width * scale, dash=tuple(length * scale for length in paint.dash))


def _place_text(text: Text, placement: _Placement) -> Iterator[Primitive]:
    """Yield one text box for `text` or, if it has fraction bars or radicals, their paths and one box per fragment."""
    fragments, decorations = split_line(text.line)
    (x, baseline), size = placement.to_page(text.x, text.y), text.line.size * placement.scale
    unit = size / EM
    if not decorations:
        start, end = fragments[0].start, fragments[-1].end
        yield TextBox(_insert_spaces(fragments), x + start * unit, baseline, (end - start) * unit, size, text.anchor)
        return
    for fragment in fragments:
        left, width = x + fragment.start * unit, (fragment.end - fragment.start) * unit
        upright = fragment._replace(y=0.0, scale=1.0)
        yield TextBox([upright], left, baseline - fragment.y * unit, width, size * fragment.scale, 0.5)
    for positioned in decorations:
        commands = [
            _create_command(letter, ((x + a * unit, baseline - b * unit) for a, b in points))
            for letter, points in positioned.list_cubic_commands()
        ]
        yield Path(commands, Paint(text.line.spans[positioned.span].colour))


def _insert_spaces(fragments: Sequence[TextFragment]) -> list[TextFragment]:
    """Replace operator spacing in `fragments` with space characters, since editable text has no other spacing."""
    spaced = list(fragments[:1])
    for previous, fragment in pairwise(fragments):
        has_gap = fragment.start - previous.end >= _MIN_SPACE
        if has_gap and fragment.scale == 1:
            spaced.append(fragment._replace(text=" ", typeface="serif", is_italic=False))
        spaced.append(fragment)
    return spaced
