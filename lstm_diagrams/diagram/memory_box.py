"""Measure and draw the overview's collapsed node. Layout decides its final size."""

from collections.abc import Mapping

from lstm_diagrams.diagram.node_shapes import NodeShapes
from lstm_diagrams.diagram.overview import OverviewFormatter
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.layout.coordinate_assignment import Layout, NodeBounds
from lstm_diagrams.layout.grid import RIGHT, GridPlacement, format_input_port, format_title_name
from lstm_diagrams.scene import strokes
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.page_layout import join_messages
from lstm_diagrams.scene.shapes import Paint, Rect, Shape
from lstm_diagrams.styling.render_context import CAPTION_SIZE, TEXT_SIZE
from lstm_diagrams.typesetting.line_layout import Line

_MIN_WIDTH = 6.0
_LINE_HEIGHT = 0.9
_PORT_MARGIN = 0.9  # along an edge of the box, on each side of a port
_FUNCTION_HEIGHT = 0.7  # reserved for the gate functions along the bottom edge
_GATE_FUNCTIONS = ("forget", "input", "output")


def _typeset_title(formatter: OverviewFormatter) -> list[Line]:
    context = formatter.context
    if formatter.is_anonymous:
        return []
    lines = [
        context.typeset_line(
            context.format_message("memory_cell", formatter.get_colours(formatter.parts.box_states[0]).text, True),
            CAPTION_SIZE + 0.1,
        )
    ]
    if formatter.roles.gates and not formatter.gates:
        lines.append(context.typeset_line(context.format_message("overview_gates_inside"), TEXT_SIZE))
    return lines


def _typeset_port_labels(formatter: OverviewFormatter) -> dict[str, Line]:
    """Typeset the label of each gate's input port on the box: "keep", "write" or "read"."""
    context, labels = formatter.context, {}
    for layer, gate in formatter.gates.items():
        functions = [name for name in _GATE_FUNCTIONS if name in formatter.roles.all_gate_roles[gate]]
        if functions and not formatter.is_anonymous and layer in formatter.box.inputs:
            names = [context.format_message(f"overview_{name}", formatter.get_colours(gate).text) for name in functions]
            labels[format_input_port(layer)] = context.typeset_line(join_messages(context, names), TEXT_SIZE)
    return labels


def measure_box(
    formatter: OverviewFormatter, placement: GridPlacement, node_shapes: Mapping[str, NodeShapes]
) -> dict[str, NodeBounds]:
    """Return the extent of each port along its edge, and the minimum size of the title area."""
    box, title, labels = (
        placement.boxes[formatter.parts.box_name],
        _typeset_title(formatter),
        _typeset_port_labels(formatter),
    )
    side_labels = sorted(line.width for port, line in labels.items() if placement.nodes[port].facing[0])
    width = max(_MIN_WIDTH, sum(side_labels[-2:]) + 1.6, *(line.width + 1.6 for line in title))
    height = _LINE_HEIGHT * max(1, len(title)) + 1.5 + (_FUNCTION_HEIGHT if labels else 0)
    half_widths = {
        format_input_port(layer): node.name_anchor[2] + 0.3
        for layer, node in node_shapes.items()
        if placement.is_wide_layer(layer)
    }
    column_count = len({placement.nodes[port].column for port in box.ports if placement.nodes[port].facing[1]})
    node_bounds = {format_title_name(formatter.parts.box_name): NodeBounds((0, 0, width, height))}
    for port in box.ports:
        if placement.nodes[port].facing[0]:
            node_bounds[port] = NodeBounds((0, -_PORT_MARGIN, 0, _PORT_MARGIN))
        else:
            label_width = labels[port].width if port in labels else 0
            half_width = max(half_widths.get(port, 0.6), label_width / 2 + 0.3, width / 2 if column_count == 1 else 0)
            node_bounds[port] = NodeBounds((-half_width, 0, half_width, 0))
    return node_bounds


def draw_box(formatter: OverviewFormatter, layout: Layout) -> NodeShapes:
    """Draw the box relative to the port of the hidden signal, with its title, port labels and rails."""
    parts, theme, grid_nodes = formatter.parts, formatter.context.theme, layout.placement.nodes
    origin_x, origin_y = layout.points[parts.box_name]
    points = {name: (x - origin_x, y - origin_y) for name, (x, y) in layout.points.items()}
    (left, top, right, bottom), (title_top, title_bottom) = layout.boxes[parts.box_name]
    left, top, right, bottom = bounds = left - origin_x, top - origin_y, right - origin_x, bottom - origin_y
    paint = Paint(
        theme.card if formatter.is_anonymous else theme.lane, formatter.get_colours(parts.box_states[0]).line, 0.1
    )
    shapes: list[Shape] = [Rect(left, top, right - left, bottom - top, paint, 0.45)]
    title, labels = _typeset_title(formatter), _typeset_port_labels(formatter)
    if any(grid_nodes[port].facing[1] for port in labels):
        title_bottom -= _FUNCTION_HEIGHT
    for index, line in enumerate(title):
        y = (title_top + title_bottom) / 2 - origin_y + _LINE_HEIGHT * (index - (len(title) - 1) / 2)
        shapes.append(position_text(line, (left + right) / 2, y, 0.5))
    for port, line in labels.items():
        (x, y), (dx, dy) = points[port], grid_nodes[port].facing
        shapes.append(position_text(line, x + 0.35 * dx, y + 0.62 * dy, (1 - dx) / 2))
    for state in parts.box_states:
        input_port = format_input_port(get_delayed_name(state))
        if input_port in grid_nodes and grid_nodes[input_port].facing == RIGHT:
            is_thick = formatter.is_memory(state) and not formatter.is_anonymous
            style = strokes.StrokeStyle(theme.tint_colour(formatter.get_colours(state).line, 0.55), is_thick)
            shapes += strokes.draw_wire([points[input_port], points[state]], style, has_arrowhead=False)
    return NodeShapes(shapes, NodeBounds(bounds), bounds)
