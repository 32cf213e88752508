"""A collapsed cell of a chain: the wiring and rows of the full cell, with small nodes and no text inside."""

from collections.abc import Iterator
from typing import Literal

from lstm_diagrams.diagram import node_icons, ring
from lstm_diagrams.diagram.annotations import Annotation, AnnotationBuilder
from lstm_diagrams.diagram.cell_geometry import CellGeometry, add_stubs
from lstm_diagrams.diagram.node_shapes import NodeShapes, draw_operator, get_learned_paint, get_operation_paint
from lstm_diagrams.diagram.signal_kinds import get_extra_gap
from lstm_diagrams.diagram.value_labels import ValueLabel
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.compaction import LABEL, VALUE_LABEL
from lstm_diagrams.layout.coordinate_assignment import NodeBounds, assign_coordinates
from lstm_diagrams.layout.grid import format_input_terminal, format_output_terminal, format_state_terminal
from lstm_diagrams.layout.label_placement import LabelRequest
from lstm_diagrams.layout.spacing import THUMBNAIL_SPACING
from lstm_diagrams.scene.shapes import Circle, Paint, Rect, Shape
from lstm_diagrams.styling.render_context import WIRE_SYMBOL_SIZE

_RADIUS, _ACTIVATION_RADIUS = 0.3, 0.4
_BOX = (-0.4, -1.1, 0.4, 0.33)  # of a layer; its origin is in the Σ band, as in the full cell
_LABEL_GAP, _LABEL_HEIGHT = 0.32, 0.9


def _draw_small_node(geometry: CellGeometry, signal: str) -> NodeShapes:
    context, node = geometry.formatter.context, geometry.cell.nodes[signal]
    colours = geometry.formatter.get_node_colours(signal)
    paint, (learned_paint, _) = get_operation_paint(context, colours.line), get_learned_paint(context, colours)
    shapes: list[Shape]
    if geometry.layout.placement.is_wide_layer(signal):
        (left, top, right, bottom), fill = _BOX, context.theme.layer_fill or context.theme.tint_colour(colours.line)
        box = Rect(left, top, right - left, bottom - top, Paint(fill, colours.line, paint.width), 0.12)
        return NodeShapes(
            [box, box._replace(y=-0.15, height=bottom + 0.15, paint=learned_paint)], NodeBounds(_BOX, 0.12)
        )
    radius = _RADIUS
    if node.op in (Op.ADD, Op.MULTIPLY, Op.DIVIDE) and len(node.inputs) > 1:
        shapes = draw_operator(context, node.op, colours.line, radius)
    elif node.op == Op.FUNCTION and node.function in FUNCTIONS:
        radius = _ACTIVATION_RADIUS
        curve = node_icons.draw_function_curve(node.function, node.settings, (0, 0), 0.24, colours.line)
        shapes = [Circle(0, 0, radius, paint), *curve]
    else:
        if node.op in (Op.LAYER, Op.PARAMETER):  # pale in itself, because it may straddle the faded body's border
            paint = Paint(context.theme.tint_colour(colours.line, 0.45))
        shapes = [Rect(-radius, -radius, 2 * radius, 2 * radius, paint, 0.12)]
    return NodeShapes(shapes, NodeBounds((-radius, -radius, radius, radius), radius))


def _annotate_terminal(
    builder: AnnotationBuilder, signal: str, terminal: str, is_vertical: bool, value_label: ValueLabel | None
) -> Annotation:
    """Return the label of `signal` at the free end of its wire: above it, or to the right if `is_vertical`."""
    width, height = (
        value_label.size if value_label else (builder.measure_symbol(signal, WIRE_SYMBOL_SIZE, False), _LABEL_HEIGHT)
    )
    is_entry, gap = terminal == format_input_terminal(signal), _LABEL_GAP + get_extra_gap(builder.cell.source, signal)
    if is_vertical:
        left, top = gap, -height if is_entry else 0.0
    else:
        left, top = 0.0 if is_entry else -width, -gap - height
    kind, box = VALUE_LABEL if value_label else LABEL, (left, top, left + width, top + height)
    request = LabelRequest(terminal, terminal, kind, (width, height), terminal, boxes=(box,))
    return Annotation(request, signal, tips=((left + width / 2, _LABEL_GAP - gap - 0.06),))


def _annotate_terminals(geometry: CellGeometry, labelled_side: Literal["left", "right"]) -> Iterator[Annotation]:
    """Yield the symbols of the inputs and results, and the labels of the states on `labelled_side`."""
    builder, cell, nodes = geometry.annotation_builder, geometry.cell, geometry.layout.placement.nodes
    for state in cell.states:
        signal = get_delayed_name(state) if labelled_side == "left" else state
        terminal = format_input_terminal(signal) if labelled_side == "left" else format_state_terminal(state)
        yield _annotate_terminal(builder, signal, terminal, False, builder.create_value_label(signal, builder.times[0]))
    for signal in cell.sort_by_rank(cell.nodes):
        terminal = format_input_terminal(signal) if signal in cell.inputs else format_output_terminal(signal)
        if terminal in nodes:
            yield _annotate_terminal(builder, signal, terminal, not nodes[terminal].facing[0], None)


def compute_thumbnail_geometry(geometry: CellGeometry, labelled_side: Literal["left", "right"]) -> CellGeometry:
    """Return the geometry of a collapsed cell, with state labels on `labelled_side` only."""
    layout = geometry.layout
    node_shapes = {signal: _draw_small_node(geometry, signal) for signal in geometry.node_shapes}
    node_bounds = {signal: node.bounds for signal, node in node_shapes.items()}
    stubs = add_stubs(layout.placement, layout.routes, node_bounds, has_long_stub=False)
    annotations = list(_annotate_terminals(geometry, labelled_side))
    if stubs and format_input_terminal("x") not in layout.placement.nodes:
        layer = layout.placement.stubs[0]
        size = geometry.annotation_builder.measure_symbol("x", WIRE_SYMBOL_SIZE, False), _LABEL_HEIGHT
        box = ring.compute_stub_label_box(stubs[layer], size, 0.2)
        annotations.append(Annotation(LabelRequest("x", layer, LABEL, size, boxes=(box,)), "x", node=layer))
    requests = [annotation.request for annotation in annotations]
    narrow_layout = assign_coordinates(
        layout.placement, layout.routes, node_bounds, requests, None, THUMBNAIL_SPACING, 0, layout.row_positions
    )
    return geometry._replace(layout=narrow_layout, node_shapes=node_shapes, stubs=stubs, annotations=annotations)
