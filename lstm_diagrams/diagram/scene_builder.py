"""Convert a diagram to shapes. Each group keeps what it was drawn from as its `source`."""

from collections.abc import Sequence

from lstm_diagrams.diagram.diagram import Decoration, Diagram, DiagramNode, Element, Label, Marker, PlacedValue, Wire
from lstm_diagrams.diagram.emphasis import FADED_OPACITY, Emphasis
from lstm_diagrams.diagram.legend import get_gradient_colour
from lstm_diagrams.diagram.value_labels import draw_value_label
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene import strokes
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Group, Paint, Path, Rect, Shape
from lstm_diagrams.styling.render_context import RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_NODE_MARK_PADDING = 0.22
_WIRE_MARK_WIDTH = 0.44
_SLIDE_HIGHLIGHT_FACTOR = 1.45  # of the line width of a highlighted wire
_OUTLINED_MARK_WIDTH, _MARK_OUTLINE_WIDTH = 0.66, 0.035  # with gradients, a mark is wider than their bands


def _draw_marker(marker: Marker) -> Shape:
    if marker.tail is None:
        return strokes.draw_junction(marker.position, marker.style)
    return strokes.draw_arrowhead(marker.tail, marker.position, marker.style)


def draw_wire_shapes(wire: Wire) -> list[Shape]:
    """Draw `wire` with its arrowheads and junction dots."""
    if wire.arc:
        shapes = strokes.draw_arc(wire.arc, wire.style, wire.has_arrowhead)
    else:
        shapes = strokes.draw_wire(wire.points, wire.style, wire.has_arrowhead, wire.gaps, wire.ribbon_gaps)
    return [*shapes, *map(_draw_marker, wire.markers)]


def draw_element(context: RenderContext, element: Element) -> Sequence[Shape]:
    """Draw `element` without its emphasis."""
    match element:
        case DiagramNode():
            attributes = {"data-signal": element.signal, **element.attributes, "data-op": element.op}
            if element.text:
                attributes["aria-label"] = element.text
            return [Group("node", element.shapes, attributes, *element.origin, source=element)]
        case Wire():
            attributes = {"data-signal": element.signals[0], **element.attributes}
            return [Group("wire", draw_wire_shapes(element), attributes, source=(element,))]
        case Label():
            return [Group("label", [element.text], {"aria-label": element.text.line.plain}, source=element)]
        case PlacedValue(label, box, tip, values, unit, limit):
            group = draw_value_label(context, label, box, tip, values, unit, limit)
            return [group._replace(attributes={**group.attributes, **element.attributes}, source=element)]
        case Decoration():
            return element.shapes


def _draw_band(wire: Wire, colour: str, width: float) -> list[Shape]:
    if wire.style.ribbon_fill:
        wire, width = wire._replace(style=wire.style._replace(ribbon_fill="")), width + strokes.RIBBON_WIDTH - 0.08
    lines = (shape for shape in draw_wire_shapes(wire) if isinstance(shape, Path) and shape.paint.stroke)
    return [line._replace(paint=Paint(None, colour, width)) for line in lines]


def _draw_marks(context: RenderContext, diagram: Diagram, has_gradients: bool) -> Group:
    """Draw the comparison marks and the gradient bands, which lie under all wires and nodes."""
    accent, gradient_colour = context.theme.accent, get_gradient_colour(context)
    tint = context.theme.tint_colour(accent, 0.2)
    outlines, marks, bands = list[Shape](), list[Shape](), list[Shape]()
    for wire in diagram.wires:
        if wire.is_marked:
            marks += _draw_band(wire, tint, _OUTLINED_MARK_WIDTH if has_gradients else _WIRE_MARK_WIDTH)
            if has_gradients:
                outlines += _draw_band(wire, accent, _OUTLINED_MARK_WIDTH + 2 * _MARK_OUTLINE_WIDTH)
        if wire.gradient_width:
            bands += _draw_band(wire, gradient_colour, wire.gradient_width)
    for node in (node for node in diagram.nodes if node.is_marked):
        (left, top, right, bottom), padding = node.box, _NODE_MARK_PADDING
        size = right - left + 2 * padding, bottom - top + 2 * padding
        paint = Paint(tint, accent, 0.04, (0.1, 0.1))
        marks.append(Rect(left - padding, top - padding, *size, paint, node.corner_radius + padding))
    return Group("mark", [*outlines, *marks, Group("gradient", bands)])


def _draw_layer(formatter: SignalFormatter, diagram: Diagram, is_faded: bool) -> list[Shape]:
    """Draw the elements whose fading matches `is_faded`. Wires are grouped by signal, with delayed signals first."""
    wires_by_signal: dict[str, list[Wire]] = {}
    for wire in diagram.wires:
        for signal in (signal for signal in wire.signals if (signal in wire.faded_signals) == is_faded):
            wires_by_signal.setdefault(signal, []).append(wire)
    shapes: list[Shape] = []
    for signal, wires in sorted(wires_by_signal.items(), key=lambda item: not formatter.cell.nodes[item[0]].state):
        children = [shape for wire in wires for shape in draw_wire_shapes(wire)]
        if wires[0].style.ribbon_fill:  # the fill of a branch must not cover its junction dot
            # The wire of the previous value is painted earlier, so its first dot is repeated.
            delayed = wires_by_signal.get(get_delayed_name(signal), ())
            ring_taps = {tap for wire in delayed for tap in wire.taps}
            forks = (wire for wire in delayed if wire.source not in ring_taps)
            children += [_draw_marker(m) for wire in forks for m in wire.markers if m.position == wire.points[0]]
            children.sort(key=lambda shape: not (isinstance(shape, Path) and shape.paint.stroke))
        shapes.append(Group("wire", children, {"data-signal": signal}, source=tuple(wires)))
    for element in diagram.elements:
        if not isinstance(element, Wire) and element.is_faded == is_faded:
            shapes += draw_element(formatter.context, element)
    return shapes


def _widen_highlighted_wire(element: Element) -> Element:
    if not isinstance(element, Wire) or element.faded_signals.issuperset(element.signals):
        return element
    return element._replace(style=element.style._replace(width_factor=_SLIDE_HIGHLIGHT_FACTOR))


def draw_cell_diagram(
    formatter: SignalFormatter, diagram: Diagram, emphasis: Emphasis, bounds: Box, margin: float
) -> Block:
    """Draw a cell's diagram. The faded elements share one opacity group, so that their overlaps are not darker."""
    if formatter.context.is_slide and emphasis.highlighted is not None:
        diagram = diagram._replace(elements=tuple(map(_widen_highlighted_wire, diagram.elements)))
    content = [
        Group("body", diagram.background),
        _draw_marks(formatter.context, diagram, bool(emphasis.gradient_levels)),
        Group("faded", _draw_layer(formatter, diagram, is_faded=True), opacity=FADED_OPACITY),
        *_draw_layer(formatter, diagram, is_faded=False),
    ]
    left, top, right, bottom = bounds
    panel = Group("panel", content, x=margin - left, y=margin - top, source=diagram)
    return Block(right - left + 2 * margin, bottom - top + 2 * margin, [panel])
