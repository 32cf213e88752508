"""A drawn graph with its meaning: nodes, wires with their endpoints, labels and values, at final coordinates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from lstm_diagrams.diagram.value_labels import ValueLabel
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene.shapes import Group, Shape, Text
from lstm_diagrams.scene.strokes import Arc, Point, StrokeStyle


class Anchor(NamedTuple):
    """A wire's endpoint that is not a node.

    `kind` is "terminal" (a free end), "junction" (a fork), "join" (where signals merge into a bus) or "delay" (where a
    state becomes its previous value).
    """

    kind: Literal["terminal", "junction", "join", "delay"]
    position: Point


class DiagramNode(NamedTuple):
    identifier: str  # unique among the nodes, values and anchors of its diagram; in a cell, the signal
    signal: str
    op: str  # the SVG's data-op
    box: Box  # the bounding box of `shapes`, in diagram coordinates
    corner_radius: float
    shapes: Sequence[Shape]  # relative to `origin`
    origin: Point
    text: str
    attributes: Mapping[str, str] = {}  # additional SVG attributes
    is_faded: bool = False
    is_marked: bool = False


class Marker(NamedTuple):
    """A junction dot on a wire or, if it has a `tail` from which it arrives, an additional arrowhead."""

    position: Point
    style: StrokeStyle
    tail: Point | None = None


class Wire(NamedTuple):
    """An unbranched part of a net. `source` and `target` are identifiers of nodes, values or anchors."""

    signals: tuple[str, ...]  # several on a bus
    source: str
    target: str
    points: tuple[Point, ...]  # the start, the waypoints and the end; samples of `arc` if there is one
    style: StrokeStyle
    has_arrowhead: bool = True
    consumers: frozenset[str] = frozenset()  # the graph nodes and terminals downstream of it
    gaps: tuple[int, ...] = ()  # the indices of the `points` at which it passes under another wire
    markers: tuple[Marker, ...] = ()
    arc: Arc | None = None
    taps: tuple[str, ...] = ()  # the junctions on `arc` at which other wires start or end
    attributes: Mapping[str, str] = {}  # additional SVG attributes
    faded_signals: frozenset[str] = frozenset()  # it is faded if these are all of `signals`
    is_marked: bool = False
    gradient_width: float = 0.0  # of the band under it
    ribbon_gaps: tuple[int, ...] = ()  # those of `gaps` at which the other wire carries a matrix


class Label(NamedTuple):
    text: Text
    signal: str  # the signal that it names or annotates
    is_faded: bool = False


class PlacedValue(NamedTuple):
    """A value label with its position and numbers. `limit` is the end of a signed bar chart's scale."""

    label: ValueLabel
    box: Box
    tip: Point | None  # of its tail
    values: Sequence[float]
    unit: int
    limit: float
    identifier: str = ""  # set if it replaces a node, as the input and the output of a network do
    attributes: Mapping[str, str] = {}  # additional SVG attributes
    is_faded: bool = False


class Decoration(NamedTuple):
    """Shapes that belong to the node `signal` but lie outside its group, such as a layer's sum under --show-weights."""

    shapes: Sequence[Shape]
    signal: str
    is_faded: bool = False


type Element = DiagramNode | Wire | Label | PlacedValue | Decoration


class Diagram(NamedTuple):
    """One cell at one step, or one view of a network. `elements` are in painting order."""

    elements: Sequence[Element]
    anchors: Mapping[str, Anchor]
    body: Box | None = None  # the cell's border
    background: Sequence[Shape] = ()  # the body, with the tinted area of each memory

    @property
    def nodes(self) -> list[DiagramNode]:
        return [element for element in self.elements if isinstance(element, DiagramNode)]

    @property
    def wires(self) -> list[Wire]:
        return [element for element in self.elements if isinstance(element, Wire)]

    @property
    def labels(self) -> list[Label]:
        return [element for element in self.elements if isinstance(element, Label)]

    @property
    def values(self) -> list[PlacedValue]:
        return [element for element in self.elements if isinstance(element, PlacedValue)]


class PlacedDiagram(NamedTuple):
    """A diagram, with the page position of its origin and its scale."""

    diagram: Diagram
    origin: Point
    scale: float

    def to_page(self, point: Point) -> Point:
        """Convert `point` from diagram coordinates to page coordinates."""
        return self.origin[0] + self.scale * point[0], self.origin[1] + self.scale * point[1]


def iterate_diagrams(shapes: Sequence[Shape], origin: Point = (0, 0), scale: float = 1.0) -> Iterator[PlacedDiagram]:
    """Yield the diagrams from which groups in `shapes` were drawn, in painting order."""
    for group in (shape for shape in shapes if isinstance(shape, Group)):
        group_origin = origin[0] + scale * group.x, origin[1] + scale * group.y
        if isinstance(group.source, Diagram):
            yield PlacedDiagram(group.source, group_origin, scale * group.scale)
        else:
            yield from iterate_diagrams(group.children, group_origin, scale * group.scale)
