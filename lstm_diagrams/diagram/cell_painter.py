"""Build the diagram of one step on a cell's geometry."""

from collections.abc import Iterator, Sequence

from lstm_diagrams.diagram import ring
from lstm_diagrams.diagram.annotations import LINE_PITCH, SIGN_SIZE, TEXT_GAP, Annotation
from lstm_diagrams.diagram.builder import DiagramBuilder
from lstm_diagrams.diagram.cell_geometry import CellGeometry
from lstm_diagrams.diagram.diagram import Decoration, Diagram, Label, PlacedValue
from lstm_diagrams.diagram.emphasis import Emphasis
from lstm_diagrams.diagram.scene_builder import draw_cell_diagram
from lstm_diagrams.diagram.signal_kinds import get_extra_gap
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.diagram.wire_painter import ChainPosition, add_wires
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.layout.compaction import VALUE_LABEL, Box
from lstm_diagrams.layout.coordinate_assignment import PlacedLabel
from lstm_diagrams.layout.grid import LEFT, RIGHT, format_input_terminal, format_output_terminal, format_state_terminal
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, PathCommand, Rect, Shape
from lstm_diagrams.scene.strokes import Point, round_corners
from lstm_diagrams.styling.notation import TimeIndex
from lstm_diagrams.styling.render_context import TEXT_SIZE, WIRE_SYMBOL_SIZE
from lstm_diagrams.typesetting.line_layout import Line

PANEL_MARGIN = 0.15
_BODY_RADIUS = 0.9
_TAP_RADIUS = 0.35  # of the dot at which a wire leaves a ring
_LANE_ABOVE, _LANE_BELOW = 1.0, 0.74  # the extent of the tinted lane around a rail, which no value label overlaps


def _get_node_origins(geometry: CellGeometry) -> dict[str, Point]:
    origins = {signal: geometry.layout.points[signal] for signal in geometry.node_shapes}
    for memory, stops in geometry.layout.placement.rings.items():
        x, y = geometry.layout.points[memory]
        offsets = {stop.name: ring.get_stop_offset(stop) for stop in stops if not stop.is_tap}
        origins |= {name: (x + dx, y + dy) for name, (dx, dy) in offsets.items()}
    return origins


def _draw_memory_areas(geometry: CellGeometry) -> list[Shape]:
    """Draw the tinted area of each memory: the disc inside its ring, or the lane around its rail."""
    layout, formatter = geometry.layout, geometry.formatter
    (left, top, right, bottom), paint = layout.body, Paint(formatter.context.theme.lane)
    shapes: list[Shape] = [
        Circle(*layout.points[memory], ring.get_radius(stops[-1]), paint)
        for memory, stops in layout.placement.rings.items()
    ]
    rails = (memory for memory in formatter.roles.memories if memory in layout.placement.rails)
    for y, memory in sorted((layout.points[memory][1], memory) for memory in rails):
        extra = 1.5 * get_extra_gap(formatter.cell, memory)
        start, end = y - _LANE_ABOVE - extra, min(y + _LANE_BELOW + extra, bottom - _BODY_RADIUS)
        outline: list[PathCommand] = [("M", left, end), ("L", left, start), ("L", right, start), ("L", right, end)]
        if all(layout.points[signal][1] > y - 0.01 for signal in geometry.node_shapes) or start < top + _BODY_RADIUS:
            # The top lane fills the body's corners.
            outline = round_corners([(left, end + 9), (left, top), (right, top), (right, end + 9)], _BODY_RADIUS)
            outline = [("M", left, end), *outline[1:-1], ("L", right, end)]
        shapes.append(Path([*outline, ("Z",)], paint))
    return shapes


def _draw_background(geometry: CellGeometry) -> list[Shape]:
    formatter, (left, top, right, bottom) = geometry.formatter, geometry.layout.body
    theme = formatter.context.theme
    body = Rect(left, top, right - left, bottom - top, Paint(theme.body), _BODY_RADIUS)
    memory_areas = Group("memory", [] if formatter.is_anonymous else _draw_memory_areas(geometry))
    return [body, memory_areas, body._replace(paint=Paint(None, theme.border, 0.05))]


def _locate_value_label(annotation: Annotation, placed: PlacedLabel, width: float) -> tuple[Box, Point]:
    """Return the box of a value label of `width`, and the tip of its tail."""
    left, top, right, bottom = placed.box
    if annotation.text_side < 0:
        left = right - width
    (x, y), direction = placed.anchor, placed.direction
    gap = 0.06 + annotation.request.extra_gap
    dx, dy = annotation.tips[placed.box_index] if annotation.tips else (gap * direction[0], gap * direction[1])
    return (left, top, left + width, bottom), (x + dx, y + dy)


def _get_alignment(placed: PlacedLabel) -> float:
    """Return the alignment (0 left, 1 right) that keeps the label `placed` nearest to its anchor."""
    if placed.direction != (0, 0):
        return (1 - placed.direction[0]) / 2
    if placed.box[0] > placed.anchor[0]:
        return 0.0
    return 1.0 if placed.box[2] < placed.anchor[0] else 0.5


def _position_lines(lines: Sequence[Line], x: float, y: float, anchor: float, signal: str) -> list[Label]:
    """Return `lines` as labels, one below the other, centred vertically on `y`."""
    top = y - (len(lines) - 1) * LINE_PITCH / 2
    return [Label(position_text(line, x, top + row * LINE_PITCH, anchor), signal) for row, line in enumerate(lines)]


def _iterate_annotation_elements(
    geometry: CellGeometry, annotation: Annotation, values: StepValues | None, time: TimeIndex, has_text: bool
) -> Iterator[Label | PlacedValue]:
    """Yield the value label or symbol of `annotation` and, if `has_text`, its text."""
    context, builder, signal = geometry.formatter.context, geometry.annotation_builder, annotation.signal
    placed = geometry.layout.labels[annotation.request.name]
    left, top, right, bottom = placed.box
    middle, alignment, lines = (top + bottom) / 2, _get_alignment(placed), []
    if annotation.text and has_text:
        size = SIGN_SIZE if annotation.text[0].kind == "maths" else TEXT_SIZE
        lines = [context.typeset_line(row, size) for row in builder.split_text(annotation.text, annotation.wraps_text)]
    if not annotation.has_symbol:
        yield from _position_lines(lines, left + alignment * (right - left), middle, alignment, signal)
        return
    if box := placed.opposite:
        yield from _position_lines(lines, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, 0.5, signal)
    text_width = max(line.width for line in lines) + TEXT_GAP if lines and annotation.text_side else 0.0
    value_label = builder.create_value_label(signal, time) if annotation.request.kind == VALUE_LABEL else None
    if value_label and values:
        box, tip = _locate_value_label(annotation, placed, value_label.size[0])
        start, end = box[0], box[2]
        yield PlacedValue(value_label, box, tip, values.by_signal[signal], values.unit, values.bar_limits[signal])
    else:
        symbol = context.typeset_line(builder.format_symbol(signal, time, False), WIRE_SYMBOL_SIZE)
        start = left + alignment * (right - left - symbol.width - text_width)
        if annotation.text_side < 0:
            start += text_width
        end = start + symbol.width
        if symbol.glyphs and not value_label:
            yield Label(position_text(symbol, start, middle - 0.1), signal)
    if annotation.text_side:
        x = start - text_width if annotation.text_side < 0 else end + TEXT_GAP
        yield from _position_lines(lines, x, middle if value_label else middle - 0.02, 0, signal)


def _is_highlighted(builder: DiagramBuilder, cell: Cell, annotation: Annotation) -> bool:
    """Return whether the node or terminal of `annotation` is in focus, or else its wire and an attached node."""
    signal, node = annotation.signal, annotation.node
    if node:
        return builder.is_node_highlighted(node) if signal == node else builder.is_wire_highlighted(signal, [node])
    if _is_at_exit(annotation):
        return builder.is_wire_highlighted(signal, [annotation.request.near_node])
    has_highlighted_node = any(map(builder.is_node_highlighted, (signal, *cell.consumers[signal])))
    return builder.is_wire_highlighted(signal) and (not cell.nodes[signal].inputs or has_highlighted_node)


def _is_at_exit(annotation: Annotation) -> bool:
    signal = annotation.signal
    return annotation.request.near_node in (format_state_terminal(signal), format_output_terminal(signal))


def _add_ring_titles(builder: DiagramBuilder, geometry: CellGeometry) -> None:
    """Add each memory's name inside its ring, scaled down or wrapped to clear the ⊗."""
    formatter, context = geometry.formatter, geometry.formatter.context
    for memory, stops in geometry.layout.placement.rings.items():
        title = formatter.format_memory_name(memory) or formatter.format_role_name(memory, bold=True)
        if title:
            x, y = geometry.layout.points[memory]
            insets = {
                stop.direction: _TAP_RADIUS if stop.is_tap else geometry.node_shapes[stop.name].bounds.core[2]
                for stop in stops
            }
            if any(wire.path.source == memory and wire.points[0][0] > x + 1 for wire in geometry.layout.wires):
                insets[RIGHT] = _TAP_RADIUS
            inset, right_inset = insets.get(LEFT, 0), insets.get(RIGHT, 0)
            width = 2 * ring.get_radius(stops[-1]) - inset - right_inset - (1.1 if stops[-1].is_matrix else 0.7)
            size = min(TEXT_SIZE, width / context.typeset_line(title, 1).width)
            rows = geometry.annotation_builder.split_text(title, context.typeset_line(title, size).width > width + 0.2)
            lines = [context.typeset_line(row, size) for row in rows]
            if max(line.width for line in lines) <= width + 0.2:
                labels = _position_lines(lines, x + (inset - right_inset) / 2, y, 0.5, memory)
                builder.add_annotations(labels, builder.is_node_highlighted(memory))


def list_visible_annotations(geometry: CellGeometry, position: ChainPosition) -> list[Annotation]:
    """List the annotations of `geometry`, omitting previous-state labels if `position` has a preceding cell."""
    return [
        annotation
        for annotation in geometry.annotations
        if position.start_x is None
        or annotation.request.near_node != format_input_terminal(annotation.signal)
        or not geometry.cell.nodes[annotation.signal].state
    ]


def build_cell_diagram(
    geometry: CellGeometry, values: StepValues | None, emphasis: Emphasis, time: TimeIndex, position: ChainPosition
) -> Diagram:
    """Build the diagram of a cell at `time`. Without `values`, the boxes reserved for value labels stay empty."""
    cell, overview = geometry.cell, geometry.overview
    builder = DiagramBuilder(cell, overview.collapse_emphasis(emphasis) if overview else emphasis)
    add_wires(builder, geometry, position)
    for signal, origin in _get_node_origins(geometry).items():
        if fan_in := geometry.fans.get(signal):
            layer_sum = Decoration(fan_in.draw_sum_label(values, time, origin), signal)
            builder.add_annotations([layer_sum], builder.is_node_highlighted(signal))
            builder.add_node(signal, fan_in.draw_shapes(values, time), origin)
        elif overview and signal in geometry.layout.boxes:
            builder.add_node(signal, geometry.node_shapes[signal], origin, overview.box_attributes)
        else:
            builder.add_node(signal, geometry.node_shapes[signal], origin)
    for annotation in list_visible_annotations(geometry, position):
        # A chain names its inputs only at its first cell, and its outputs only at its last.
        is_repeated = position.has_successor if _is_at_exit(annotation) else position.start_x is not None
        has_text = not (annotation.has_symbol and is_repeated)
        elements = _iterate_annotation_elements(geometry, annotation, values, time, has_text)
        builder.add_annotations(elements, _is_highlighted(builder, cell, annotation))
    _add_ring_titles(builder, geometry)
    return builder.build(geometry.layout.body, _draw_background(geometry))


def paint_cell(
    geometry: CellGeometry,
    values: StepValues | None = None,
    emphasis: Emphasis = Emphasis(),
    time: TimeIndex = "t",
    position: ChainPosition = ChainPosition(),
) -> Block:
    """Build the diagram of a cell at `time`, and draw it."""
    diagram = build_cell_diagram(geometry, values, emphasis, time, position)
    return draw_cell_diagram(geometry.formatter, diagram, emphasis, geometry.layout.bounds, PANEL_MARGIN)
