"""Build and draw the diagram of the graph style: a cell as its plain dataflow graph."""

import math
from collections.abc import Container, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from lstm_diagrams.diagram.annotations import SIGN_SIZE, TEXT_HEIGHT, Annotation, AnnotationBuilder
from lstm_diagrams.diagram.builder import DiagramBuilder
from lstm_diagrams.diagram.collapsing import draw_visible_node, select_collapsed_cell
from lstm_diagrams.diagram.diagram import Label, Marker, PlacedValue, Wire
from lstm_diagrams.diagram.emphasis import Emphasis
from lstm_diagrams.diagram.node_shapes import NodeShapes, draw_layer_box, measure_layer_box
from lstm_diagrams.diagram.scene_builder import draw_cell_diagram
from lstm_diagrams.diagram.signal_kinds import create_stroke_style, get_extra_gap
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.diagram.value_labels import ValueLabel
from lstm_diagrams.diagram.wire_painter import LONG_SEGMENT_LENGTH
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import Node, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.coordinate_assignment import NodeBounds
from lstm_diagrams.layout.grid import GridNode, format_input_terminal, format_output_terminal
from lstm_diagrams.layout.routing.graph_router import GraphEdgePath, NodeSize, compute_graph_layout, get_port_pitch
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Circle, Paint, Rect
from lstm_diagrams.scene.strokes import Point, StrokeStyle, move_point_towards
from lstm_diagrams.styling.render_context import TEXT_SIZE, WIRE_SYMBOL_SIZE, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Line

_VALUE_LABEL_GAP = 0.35  # from a node up to its value label
_LABEL_GAP = 0.3  # from a wire to its label
_ARROWHEAD_OFFSET = 1.3  # from the top of a long dashed segment to its additional arrowhead


class WireCaption(NamedTuple):
    """The annotations on a signal's wire: its value label or else its symbol, and its role name."""

    value_label: ValueLabel | None
    symbol: Line | None
    role_name: Line | None
    size: Point
    gap: float = _LABEL_GAP  # from the wire's centre line to the texts


def _create_caption(annotation_builder: AnnotationBuilder, signal: str) -> WireCaption:
    formatter, context, node = (
        annotation_builder.formatter,
        annotation_builder.context,
        annotation_builder.cell.nodes[signal],
    )
    if node.op in (Op.CONSTANT, Op.PARAMETER) and not annotation_builder.has_chip_value(signal):
        return WireCaption(None, None, None, (0.0, 0.0))
    key = formatter.get_role_key(signal) or ""
    is_named = (
        not node.state
        and key not in ("", "state", "output")
        and not (node.terms and formatter.format_layer_name(signal))
    )
    role_name = context.typeset_line(formatter.format_role_name(signal), TEXT_SIZE) if is_named else None
    gap = _LABEL_GAP + get_extra_gap(formatter.cell, signal)
    half_width = role_name.width + gap if role_name else 0.0
    if value_label := annotation_builder.create_value_label(signal):
        width, height = value_label.size
        return WireCaption(
            value_label,
            None,
            role_name,
            (max(width, 2 * half_width), _VALUE_LABEL_GAP + height + (0.9 if role_name else 0)),
            gap,
        )
    if not (spans := formatter.format_symbol(signal)):
        return WireCaption(None, None, role_name, (2 * half_width, 1.0 if role_name else 0.0), gap)
    symbol = context.typeset_line(spans, WIRE_SYMBOL_SIZE)
    half_width = max(half_width, annotation_builder.measure_symbol(signal, WIRE_SYMBOL_SIZE, False) + gap)
    # Only a tall label takes more height, so that a signal's letter moves nothing.
    symbol_height = 2 * max(symbol.ascent - 0.2, symbol.descent + 0.2)
    return WireCaption(
        None, symbol, role_name, (2 * half_width, 1.1 if symbol_height < 1.3 else symbol_height + 0.2), gap
    )


def _is_wide(node: Node) -> bool:
    """Return whether all wires enter `node` from below."""
    return node.op == Op.LAYER or len(node.inputs) > 3


def _draw_nodes(formatter: SignalFormatter, cell: CollapsedCell, signed_nodes: set[str]) -> dict[str, NodeShapes]:
    """Draw each node of `cell` wide enough for its wires. The wire spacing is larger for `signed_nodes`."""
    layers = [node for node in cell.nodes.values() if node.op == Op.LAYER]
    width = max((measure_layer_box(formatter, node, cell.get_members(node.signal)) for node in layers), default=0.0)
    has_names, node_shapes = any(formatter.format_layer_name(node.signal) for node in layers), {}
    for signal in cell.sort_by_rank(cell.nodes):
        node = cell.nodes[signal]
        min_width = get_port_pitch(signal in signed_nodes) * (len(node.inputs) + 0.5)
        if node.op == Op.LAYER:
            node_shapes[signal] = draw_layer_box(
                formatter, node, max(width, min_width), has_names, cell.get_members(signal)
            )
        elif not node.is_source:
            node_shapes[signal] = round_node = draw_visible_node(formatter, cell, signal, GridNode(0, 0))
            if _is_wide(node):
                (outline, *sign), half_width = round_node.shapes, max(min_width / 2 + 0.3, round_node.bounds.core[2])
                paint = outline.paint if isinstance(outline, Rect | Circle) else Paint()
                pill = Rect(-half_width, -0.5, 2 * half_width, 1, paint, 0.5)
                node_shapes[signal] = NodeShapes([pill, *sign], NodeBounds((-half_width, -0.5, half_width, 0.5), 0.5))
    return node_shapes


def _format_output_name(formatter: SignalFormatter, signal: str) -> Spans:
    return formatter.format_message("output") if signal in formatter.cell.results else ()


def _iterate_node_sizes(
    formatter: SignalFormatter,
    cell: CollapsedCell,
    node_shapes: Mapping[str, NodeShapes],
    captions: Mapping[str, WireCaption],
    signed_nodes: set[str],
) -> Iterator[tuple[str, NodeSize]]:
    for signal, caption in captions.items():
        left, top, right, bottom = node_shapes[signal].bounds.core if signal in node_shapes else (0, 0, 0, 0)
        size = (right - left, bottom - top)
        is_right_aligned = not (caption.value_label or caption.role_name)
        yield (
            signal,
            NodeSize(size, caption.size, _is_wide(cell.nodes[signal]), signal in signed_nodes, is_right_aligned),
        )
        role_name = _format_output_name(formatter, signal)
        yield (
            format_output_terminal(signal),
            NodeSize((formatter.context.typeset_line(role_name, TEXT_SIZE).width, TEXT_HEIGHT + 0.2))
            if role_name
            else NodeSize(),
        )


def _get_stroke_style(formatter: SignalFormatter, edge_path: GraphEdgePath, is_first: bool) -> StrokeStyle:
    """Return the style of `edge_path`. A memory's wire is thick along its loop."""
    loops = ((path, get_delayed_name(memory)) for memory, path in formatter.roles.memories.items())
    is_thick = any(
        (edge_path.signal in path or edge_path.signal == previous) and not edge_path.consumers.isdisjoint(path)
        for path, previous in loops
    )
    is_thick |= is_first and edge_path.signal in formatter.roles.memories
    return create_stroke_style(
        formatter,
        edge_path.signal,
        is_thick and not formatter.is_anonymous,
        bool(formatter.cell.nodes[edge_path.signal].state),
    )


def _create_wire(
    builder: DiagramBuilder, formatter: SignalFormatter, path: GraphEdgePath, is_first: bool, nodes: Container[str]
) -> Wire:
    """Return the wire of `path`, which starts at its signal's source if `is_first`, and otherwise at a fork."""
    style, points, markers = _get_stroke_style(formatter, path, is_first), path.points, list[Marker]()
    is_feedback = is_first and style.is_dashed
    if is_feedback:
        markers.append(Marker(points[0], style))
    if not path.target:
        markers.append(Marker(points[-1], style))
    if is_feedback:
        long_drops = ((a, b) for a, b in pairwise(points) if b[1] - a[1] > LONG_SEGMENT_LENGTH)
        markers += [Marker(move_point_towards(a, b, _ARROWHEAD_OFFSET), style, a) for a, b in long_drops]
    if not is_first or is_feedback:
        source = builder.add_anchor("junction", points[0])
    elif path.signal in nodes:
        source = path.signal
    else:
        source = builder.add_anchor("terminal", points[0], format_input_terminal(path.signal))
    if path.target in nodes:
        target = path.target
    elif path.target and path.target not in formatter.cell.nodes:
        target = builder.add_anchor("terminal", points[-1], path.target)
    else:
        target = builder.add_anchor("junction", points[-1])
    return Wire(
        (path.signal,), source, target, points, style, bool(path.target), path.consumers, path.gaps, (*markers,)
    )


def _iterate_caption_elements(
    signal: str, caption: WireCaption, anchor: Point, values: StepValues | None
) -> Iterator[Label | PlacedValue]:
    (x, y), value_label = anchor, caption.value_label
    text_y = y - caption.size[1] / 2 - 0.1
    if value_label and values:
        width, height = value_label.size
        box, text_y = (
            (x - width / 2, y - _VALUE_LABEL_GAP - height, x + width / 2, y - _VALUE_LABEL_GAP),
            y - _VALUE_LABEL_GAP - height - 0.5,
        )
        yield PlacedValue(value_label, box, None, values.by_signal[signal], values.unit, values.bar_limits[signal])
    if caption.symbol:
        yield Label(position_text(caption.symbol, x + caption.gap, text_y - 0.08), signal)
    if caption.role_name:
        yield Label(position_text(caption.role_name, x - caption.gap, text_y, 1), signal)


def _create_sign_label(formatter: SignalFormatter, sign: Annotation, path: GraphEdgePath) -> Label:
    """Return the label of `sign`, beside the arrowhead of `path`."""
    (previous_x, _), (x, y) = path.points[-2:]
    position = (x + 0.47, y + 0.78) if previous_x == x else (x + math.copysign(0.72, previous_x - x), y + 0.52)
    return Label(position_text(formatter.context.typeset_line(sign.text, SIGN_SIZE), *position, 0.5), sign.signal)


def draw_graph_style(formatter: SignalFormatter, values: StepValues | None, emphasis: Emphasis) -> Block:
    """Draw a cell's dataflow graph from the bottom up. Each previous state returns downward as a dashed wire."""
    cell = select_collapsed_cell(formatter, repeats_constants=False)
    builder, annotation_builder = DiagramBuilder(cell, emphasis), AnnotationBuilder(formatter, cell, values)
    captions = {signal: _create_caption(annotation_builder, signal) for signal in cell.sort_by_rank(cell.nodes)}
    signs = list(annotation_builder.annotate_signs())
    signed_nodes = {sign.node for sign in signs}
    node_shapes = _draw_nodes(formatter, cell, signed_nodes)
    layout = compute_graph_layout(
        cell, tuple(_iterate_node_sizes(formatter, cell, node_shapes, captions, signed_nodes))
    )
    first_paths = {path.signal: path for path in reversed(layout.paths)}
    for path in layout.paths:
        builder.add_wire(_create_wire(builder, formatter, path, path is first_paths[path.signal], node_shapes))
    for signal, node in node_shapes.items():
        (x, y), core = layout.points[signal], node.bounds.core
        builder.add_node(signal, node, (x, y - (core[1] + core[3]) / 2))
    for signal, caption in captions.items():
        elements = _iterate_caption_elements(signal, caption, layout.label_anchors[signal], values)
        builder.add_annotations(elements, builder.is_wire_highlighted(signal))
        if name := _format_output_name(formatter, signal):
            terminal = format_output_terminal(signal)
            text = position_text(formatter.context.typeset_line(name, TEXT_SIZE), *layout.points[terminal], 0.5)
            builder.add_annotations([Label(text, signal)], builder.is_wire_highlighted(signal, [terminal]))
    paths_by_edge = {(path.signal, path.target): path for path in layout.paths}
    for sign in signs:
        label = _create_sign_label(formatter, sign, paths_by_edge[sign.signal, sign.node])
        builder.add_annotations([label], builder.is_wire_highlighted(sign.signal, [sign.node]))
    return draw_cell_diagram(formatter, builder.build(), emphasis, (layout.left, layout.top, layout.right, 0), 0.3)
