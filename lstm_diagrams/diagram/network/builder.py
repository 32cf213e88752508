"""Build and draw the diagram of one view of a network."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.diagram.builder import AnchorTable
from lstm_diagrams.diagram.diagram import Diagram, DiagramNode, Element, Marker, PlacedValue, Wire
from lstm_diagrams.diagram.emphasis import FADED_OPACITY
from lstm_diagrams.diagram.network.focus import apply_focus
from lstm_diagrams.diagram.network.outer_layers import OuterLayerPainter
from lstm_diagrams.diagram.network.painter import NetworkPainter
from lstm_diagrams.diagram.scene_builder import draw_element, draw_wire_shapes
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.layout.placement.network_elements import NetworkLayout, NetworkView, NetworkWire
from lstm_diagrams.scene.shapes import Group, Shape
from lstm_diagrams.scene.strokes import Point
from lstm_diagrams.styling.render_context import RenderContext

_TOLERANCE = 1e-6


class PlacedNetwork(NamedTuple):
    """One view of a network, or of an encoder or a decoder."""

    outer_painter: OuterLayerPainter
    view: NetworkView
    layout: NetworkLayout


class _WireFactory(AnchorTable):
    def __init__(self, elements: Sequence[Element], layouts: Sequence[NetworkLayout]) -> None:
        super().__init__()
        self._boxes: dict[str, Box] = {
            element.identifier: element.box
            for element in elements
            if isinstance(element, DiagramNode | PlacedValue) and element.identifier
        }
        paths: list[Sequence[Point]] = [
            branch for layout in layouts for wire in layout.wires for branch in wire.branches
        ]
        paths += [element.points for element in elements if isinstance(element, Wire)]
        self._vertical_segments = [(a, b) for path in paths for a, b in pairwise(path) if a[0] == b[0]]

    def add_endpoint(self, point: Point) -> str:
        """Return the identifier of the node whose border contains `point`, or else of a terminal at `point`."""
        for identifier, (left, top, right, bottom) in self._boxes.items():
            if max(left - point[0], point[0] - right, top - point[1], point[1] - bottom) < _TOLERANCE:
                return identifier
        return self.add_anchor("terminal", point)

    def _insert_gaps(self, bends: Sequence[Point]) -> tuple[tuple[Point, ...], tuple[int, ...]]:
        """Return `bends` with a point wherever they cross a vertical segment, and the indices of those points."""
        points, gaps = [bends[0]], []
        for (start_x, y), end in pairwise(bends):
            left, right = sorted((start_x, end[0]))
            crossings = {
                a[0]
                for a, b in self._vertical_segments
                if left < a[0] < right and min(a[1], b[1]) < y < max(a[1], b[1])
            }
            for x in sorted(crossings, reverse=start_x > left):
                gaps.append(len(points))
                points.append((x, y))
            points.append(end)
        return tuple(points), tuple(gaps)

    def iterate_wires(self, painter: NetworkPainter, net: NetworkWire, previous: Wire | None) -> Iterator[Wire]:
        """Yield the trunk, if any, and the branches of `net`. A delayed `net` starts at the target of `previous`."""
        style = painter.get_stroke_style(net.reference)._replace(is_dashed=net.is_delayed)
        template = Wire((net.reference.signal,), "", "", (), style, attributes=painter.get_attributes(net.reference))
        branches = net.branches
        source = previous.target if net.is_delayed and previous else self.add_endpoint(branches[0][0])
        if len(branches) > 1:
            start, fork = branches[0][:2]
            junction, markers = self.add_anchor("junction", fork), (Marker(fork, style),)
            yield template._replace(
                source=source, target=junction, points=(start, fork), has_arrowhead=False, markers=markers
            )
            source, branches = junction, [branch[1:] for branch in branches]
        for branch in branches:
            target = self.add_endpoint(branch[-1]) if net.has_arrowhead else self.add_anchor("delay", branch[-1])
            points, gaps = self._insert_gaps(branch)
            yield template._replace(
                source=source, target=target, points=points, has_arrowhead=net.has_arrowhead, gaps=gaps
            )


def build_network_diagram(parts: Sequence[PlacedNetwork]) -> Diagram:
    """Build the diagram of one view from `parts`. An encoder and its decoder are separate parts."""
    elements = list[Element]()
    for outer_painter, view, layout in parts:
        painter, start = outer_painter.painter, len(elements)
        elements += [painter.create_node(box, f"{box.kind} {index}") for index, box in enumerate(layout.boxes, start)]
        elements += filter(None, map(painter.create_label, layout.labels))
        elements += outer_painter.create_elements(view, layout)
    factory, wires = _WireFactory(elements, [part.layout for part in parts]), list[Wire]()
    for outer_painter, _, layout in parts:
        for net in layout.wires:
            wires += factory.iterate_wires(outer_painter.painter, net, wires[-1] if wires else None)
    wires += [
        wire._replace(source=factory.add_endpoint(wire.points[0]), target=factory.add_endpoint(wire.points[-1]))
        for wire in elements
        if isinstance(wire, Wire)
    ]
    elements = [*wires, *(element for element in elements if not isinstance(element, Wire))]
    return Diagram(apply_focus(parts[0].outer_painter.painter, elements), factory.anchors)


def draw_network_diagram(context: RenderContext, diagram: Diagram) -> list[Shape]:
    """Draw `diagram`. The faded elements share one opacity group."""
    faded, highlighted = list[Element](), list[Element]()
    for element in diagram.elements:
        is_faded = element.faded_signals if isinstance(element, Wire) else element.is_faded
        (faded if is_faded else highlighted).append(element)
    shapes = _draw_elements(context, diagram._replace(elements=highlighted))
    if faded:
        shapes.insert(
            0, Group("faded", _draw_elements(context, diagram._replace(elements=faded)), opacity=FADED_OPACITY)
        )
    return shapes


def _draw_elements(context: RenderContext, diagram: Diagram) -> list[Shape]:
    """Draw each element as a group. The branches of a fork share the group of their trunk."""
    junctions = {identifier for identifier, anchor in diagram.anchors.items() if anchor.kind == "junction"}
    shapes: list[Shape] = []
    for element in diagram.elements:
        if isinstance(element, Wire) and element.target in junctions:
            wires = (element, *(wire for wire in diagram.wires if wire.source == element.target))
            children = [shape for wire in wires for shape in draw_wire_shapes(wire)]
            attributes = {"data-signal": element.signals[0], **element.attributes}
            shapes.append(Group("wire", children, attributes, source=wires))
        elif not (isinstance(element, Wire) and element.source in junctions):
            shapes += draw_element(context, element)
    return shapes
