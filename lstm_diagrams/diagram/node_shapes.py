"""The shapes of each kind of node, relative to its position.

A filled shape is learned. A round outline works entry by entry, and a square one mixes entries.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

from lstm_diagrams.diagram import node_icons
from lstm_diagrams.diagram.node_text import format_activation, format_formula, format_short_arithmetic, recolour_spans
from lstm_diagrams.diagram.signal_kinds import is_learned_constant, is_norm
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.node import Node, Operand
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.compaction import NODE, Box
from lstm_diagrams.layout.coordinate_assignment import NodeBounds
from lstm_diagrams.layout.grid import GridNode, GridVector
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.shapes import Circle, Paint, Path, PathCommand, Rect, Shape, Text
from lstm_diagrams.scene.strokes import Point, StrokeStyle, draw_wire
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import Line, Span
from lstm_diagrams.typesetting.name_wrapping import wrap_name

OUTLINE_WIDTH = 0.07
SUM_SQUARE_HALF_SIDE = 0.48
SUM_BAND_HALF_HEIGHT = 0.33
PRODUCT_OPS = (Op.OUTER, Op.MATVEC, Op.DOT, Op.MATMUL)
_ACTIVATION_RADIUS = 0.92
_ARM_LENGTH = 0.72  # from a Σ square to its activation
_TILE_HALF_SIDE, _TILE_RADIUS = 0.8, 0.2
_BLOCK_BAR_INSET = 0.26
_NAME_PITCH = 0.74  # between the lines of a layer's name


class NodeShapes(NamedTuple):
    """A node's shapes and bounds, relative to its position. Its name is placed next to `name_anchor`."""

    shapes: list[Shape]
    bounds: NodeBounds
    name_anchor: Box = (0, 0, 0, 0)
    op: str = ""  # the data-op of a collapsed node: "formula", "constant" or "block"

    @property
    def plain_text(self) -> str:
        """The node's text, without formatting."""
        return " ".join(shape.line.plain for shape in self.shapes if isinstance(shape, Text))


def _draw_outline(position: Point, half_width: float, half_height: float, radius: float, paint: Paint) -> NodeShapes:
    """Draw a rectangle around `position` whose corners have `radius`: a pill or a circle if that is large enough."""
    x, y = position
    box = (x - half_width, y - half_height, x + half_width, y + half_height)
    rectangle = Rect(*box[:2], 2 * half_width, 2 * half_height, paint, radius)
    outline = Circle(x, y, radius, paint) if half_width == half_height == radius else rectangle
    return NodeShapes([outline], NodeBounds(box, radius), box)


def _add_shapes(node_shapes: NodeShapes, *shapes: Shape) -> NodeShapes:
    return node_shapes._replace(shapes=[*node_shapes.shapes, *shapes])


def get_operation_paint(context: RenderContext, colour: str) -> Paint:
    """Return the paint of a node that has no weights."""
    return Paint(context.theme.operation_fill or context.theme.card, colour, OUTLINE_WIDTH)


def get_learned_paint(context: RenderContext, colours: SignalColours) -> tuple[Paint, str]:
    """Return the paint of a learned shape, and the colour of the text on it."""
    theme = context.theme
    if theme.layer_fill:
        return Paint(theme.layer_fill, colours.line, OUTLINE_WIDTH), theme.ink
    return Paint(colours.text, colours.text, OUTLINE_WIDTH), theme.card


def draw_sum_block(
    context: RenderContext, colours: SignalColours, box: Box, is_convolution: bool = False
) -> list[Shape]:
    """Draw the filled rectangle of a learned weighted sum, with a Σ or, if `is_convolution`, a ∗."""
    (left, top, right, bottom), (paint, text_colour) = box, get_learned_paint(context, colours)
    draw_glyph = node_icons.draw_asterisk if is_convolution else node_icons.draw_sigma
    glyph = draw_glyph(((left + right) / 2, (top + bottom) / 2), min(0.25, 0.29 * (bottom - top)), text_colour)
    return [Rect(left, top, right - left, bottom - top, paint, 0.13), glyph]


def draw_operator(
    context: RenderContext, op: str, colour: str, radius: float = 0.5, ink: str | None = None
) -> list[Shape]:
    """Draw the circle and sign of `op`, which is an addition, a multiplication or a division."""
    outline = Circle(0, 0, radius, get_operation_paint(context, colour)._replace(width=0.14 * radius))
    return [outline, *node_icons.draw_sign(op, context.node_product_symbol, radius, ink or context.theme.ink)]


def typeset_function_name(formatter: SignalFormatter, node: Node, size: float) -> Line:
    """Typeset the name of the activation of `node`, or the word "linear". σ is set 20% larger than `size`."""
    context, spans = formatter.context, format_activation(formatter, node)
    if not spans:
        return context.typeset_line(context.format_message("linear", context.theme.ink), size)
    return context.typeset_line(spans, 1.2 * size if spans[0].text == r"\sigma" else size)


def draw_text_node(line: Line, paint: Paint, is_round: bool, position: Point = (0, 0)) -> NodeShapes:
    """Draw `line` in a pill or, unless `is_round`, in a rectangle."""
    half_height = max(0.58, (line.ascent + line.descent) / 2 + 0.2)
    half_width = max(half_height, line.width / 2 + (0.38 if is_round else 0.27))
    outline = _draw_outline(position, half_width, half_height, half_height if is_round else _TILE_RADIUS, paint)
    baseline = position[1] + (max(line.ascent, 0.5 * line.size) - line.descent) / 2
    return _add_shapes(outline, Text(line, position[0] - line.width / 2, baseline))


def draw_activation(
    formatter: SignalFormatter, node: Node, paint: Paint, start: float = 0, facing: GridVector = (0, 0)
) -> NodeShapes:
    """Draw a circle with the curve and name of the activation of `node`.

    Its nearest edge is at the distance `start` from the origin, in the direction `facing`.
    """
    line = typeset_function_name(formatter, node, 0.6)
    zoom = max(1.0, formatter.context.min_font_size / 0.6)
    radius = zoom * _ACTIVATION_RADIUS
    half_width = radius if line.width < 1.25 * zoom else line.width / 2 + 0.42 * zoom
    x, y = facing[0] * (start + half_width), facing[1] * (start + radius)
    function, settings = (node.function, node.settings) if node.function else ("clip", node.clip or ())
    curve = node_icons.draw_function_curve(function, settings, (x, y - 0.35), 0.42, paint.stroke or "")
    name = Text(line, x - line.width / 2, y + 0.56 - min(line.descent, 0.16) * 0.6)
    return _add_shapes(_draw_outline((x, y), half_width, radius, radius, paint), *curve, name)


def _has_convolution(node: Node) -> bool:
    return any(term.convolution for term in node.terms)


def _has_unit_mixing(formatter: SignalFormatter, members: Set[str]) -> bool:
    return any(node.operands and node.operation.mixes_units for node in map(formatter.cell.nodes.__getitem__, members))


def _draw_arm(formatter: SignalFormatter, node: Node, facing: GridVector, members: Set[str]) -> NodeShapes:
    """Draw a layer as a Σ square, followed by its activation in the direction `facing`."""
    context, theme, colours = formatter.context, formatter.context.theme, formatter.get_node_colours(node.signal)
    square = (-SUM_SQUARE_HALF_SIDE, -SUM_SQUARE_HALF_SIDE, SUM_SQUARE_HALF_SIDE, SUM_SQUARE_HALF_SIDE)
    shapes = draw_sum_block(context, colours, square, _has_convolution(node))
    if not (node.function or node.clip or len(members) > 1):
        return NodeShapes(shapes, NodeBounds(square, 0.13), square)
    paint = Paint(theme.layer_fill or theme.tint_colour(colours.line), colours.line, OUTLINE_WIDTH)
    start = SUM_SQUARE_HALF_SIDE + _ARM_LENGTH
    if len(members) > 1:
        line, is_round = typeset_box_activation(formatter, node, members), not _has_unit_mixing(formatter, members)
        *_, half_width, half_height = draw_text_node(line, paint, is_round).name_anchor
        centre = facing[0] * (start + half_width), facing[1] * (start + half_height)
        activation = draw_text_node(line, paint, is_round, centre)
    else:
        activation = draw_activation(formatter, node, paint, start, facing)
    points = [(facing[0] * distance, facing[1] * distance) for distance in (SUM_SQUARE_HALF_SIDE, start)]
    bounds = NodeBounds(square, 0.13, activation.bounds.get_extent(facing, False), ((NODE, activation.name_anchor),))
    link = draw_wire(points, StrokeStyle(colours.line))
    return NodeShapes([*link, *shapes, *activation.shapes], bounds, activation.name_anchor)


def typeset_layer_name(formatter: SignalFormatter, signal: str) -> list[Line]:
    """Typeset the name in the box of the layer `signal`, wrapped as the context's reductions require."""
    context, name = formatter.context, formatter.format_layer_name(signal)
    if not name or "hide_layer_names" in context.reductions:
        return []
    rows = wrap_name(context.typesetter, name) if "wrap_layer_names" in context.reductions else [name]
    return [context.typeset_line(row, TEXT_SIZE) for row in rows]


def measure_layer_box(formatter: SignalFormatter, node: Node, members: Set[str] = frozenset()) -> float:
    """Return the minimum width of the box that `draw_layer_box` draws for `node`."""
    min_width, padding = (2.45, 0.32) if "tighten_gaps" in formatter.context.reductions else (2.6, 0.6)
    name_width = max((line.width for line in typeset_layer_name(formatter, node.signal)), default=0.0)
    return max(min_width, name_width + padding, typeset_box_activation(formatter, node, members).width + padding + 0.1)


def typeset_box_activation(formatter: SignalFormatter, node: Node, members: Set[str] = frozenset()) -> Line:
    """Typeset the activation text of a layer box: the activation name of `node`, or the formula of `members`."""
    if len(members) > 1:
        return formatter.context.typeset_line(format_formula(formatter, node.signal, members), 0.62)
    return typeset_function_name(formatter, node, 0.72 if node.function or node.clip else TEXT_SIZE)


def draw_layer_box(
    formatter: SignalFormatter, node: Node, width: float, name_row_count: int, members: Set[str] = frozenset()
) -> NodeShapes:
    """Draw a layer as a box: a Σ band at the origin, the activation above it, and `name_row_count` rows of name."""
    context, theme, colours = formatter.context, formatter.context.theme, formatter.get_node_colours(node.signal)
    name_height = context.text_size + 0.09 + (name_row_count - 1) * _NAME_PITCH if name_row_count else 0.0
    top = -1.5 - name_height
    box = (-width / 2, top, width / 2, SUM_BAND_HALF_HEIGHT)
    paint = Paint(theme.layer_fill or theme.tint_colour(colours.line), colours.line, OUTLINE_WIDTH)
    shapes = [
        Rect(box[0], top, width, box[3] - top, paint, 0.16),
        *draw_sum_block(context, colours, (box[0], -SUM_BAND_HALF_HEIGHT, *box[2:]), _has_convolution(node)),
    ]
    name, line = typeset_layer_name(formatter, node.signal), typeset_box_activation(formatter, node, members)
    baseline = (-0.64 if name else (top - SUM_BAND_HALF_HEIGHT) / 2 + 0.24) - 0.4 * min(line.descent, 0.2)
    first_y = top + 0.24 + context.text_size / 2 + (name_row_count - len(name)) * _NAME_PITCH / 2
    shapes += [position_text(row, 0, first_y + index * _NAME_PITCH, 0.5) for index, row in enumerate(name)]
    return NodeShapes([*shapes, Text(line, -line.width / 2, baseline)], NodeBounds(box, 0.16), box)


def draw_product_tile(
    context: RenderContext, op: str, colour: str, operand_colours: tuple[str, str], is_transposed: bool = False
) -> NodeShapes:
    """Draw the square tile of `op`, one of `PRODUCT_OPS`. Each operand's icon has the colour of its wire."""
    paint = get_operation_paint(context, colour)
    if is_transposed:
        icon = node_icons.draw_transposed_read_icon(*operand_colours, context.theme.ink)
    else:
        icon = node_icons.draw_product_icon(op, *operand_colours, context.theme.tint_colour(colour, 0.42))
    return _add_shapes(_draw_outline((0, 0), _TILE_HALF_SIDE, _TILE_HALF_SIDE, _TILE_RADIUS, paint), *icon)


def _draw_function_tile(formatter: SignalFormatter, node: Node, paint: Paint) -> NodeShapes:
    """Draw a norm or a chunk as an icon over its name, and any other function that mixes entries as its formula."""
    context, colour = formatter.context, paint.stroke or ""
    spans = format_formula(formatter, node.signal, {node.signal})
    if node.operation.length_divisor:
        count, index = map(int, node.settings)
        icon = node_icons.draw_chunk_icon(count, index, -0.34, colour, context.theme.tint_colour(colour, 0.25))
        spans = (Span(rf"{node.operation.latex}\,{index}", context.theme.ink, "maths"),)
    elif is_norm(node):
        draw_icon = node_icons.draw_bell_curve if node.function == "layer_norm" else node_icons.draw_norm_icon
        icon, spans = draw_icon(-0.33, colour), format_activation(formatter, node)
    else:
        return draw_text_node(context.typeset_line(spans, 0.64), paint, is_round=False)
    line = context.typeset_line(spans, 0.58)
    outline = _draw_outline((0, 0), max(_TILE_HALF_SIDE, line.width / 2 + 0.22), _TILE_HALF_SIDE, _TILE_RADIUS, paint)
    return _add_shapes(outline, *icon, Text(line, -line.width / 2, 0.53))


def draw_chip(context: RenderContext, colours: SignalColours, spans: Spans, size: float = 0.7) -> NodeShapes:
    """Draw `spans` on the filled chip of a learned constant."""
    paint, text_colour = get_learned_paint(context, colours)
    line = context.typeset_line(recolour_spans(spans, text_colour), size)
    return draw_text_node(line, paint, is_round=False)


def draw_block_box(context: RenderContext, colour: str, spans: Spans, half_height: float = 0.6) -> NodeShapes:
    """Draw `spans` in a box with a bar near each side, the flowchart symbol of a subroutine."""
    line, paint = context.typeset_line(spans, 0.62), get_operation_paint(context, colour)
    inner_half_width = max(0.5, line.width / 2 + 0.22)
    outline = _draw_outline((0, 0), inner_half_width + _BLOCK_BAR_INSET, half_height, 0.13, paint)
    bars: list[PathCommand] = []
    for x in (-inner_half_width, inner_half_width):
        bars += [("M", x, -half_height), ("L", x, half_height)]
    text = position_text(line, 0, -0.03, 0.5)
    return _add_shapes(outline, Path(bars, Paint(None, colour, 0.04)), text)


def _draw_formula_node(formatter: SignalFormatter, signal: str, members: Set[str]) -> NodeShapes:
    context, spans = formatter.context, format_formula(formatter, signal, members)
    paint = get_operation_paint(context, formatter.get_node_colours(signal).line)
    return draw_text_node(context.typeset_line(spans, 0.66), paint, not _has_unit_mixing(formatter, members))


def draw_constant(formatter: SignalFormatter, signal: str, gains: Sequence[Operand] = ()) -> NodeShapes:
    """Draw the product of the numbers `gains` and the constant `signal`, as a chip if that is learned."""
    context, colours = formatter.context, formatter.get_node_colours(signal)
    spans = () if formatter.is_anonymous else formatter.notation.format_product([*gains, signal])
    if is_learned_constant(formatter.cell, signal):
        return draw_chip(context, colours, spans)._replace(op="constant")
    line = context.typeset_line(recolour_spans(spans, context.theme.ink), 0.66)
    return draw_text_node(line, get_operation_paint(context, colours.line), is_round=True)._replace(op="constant")


def draw_collapsed_node(formatter: SignalFormatter, signal: str, members: Set[str]) -> NodeShapes:
    """Draw `members`, whose result is `signal`, as one node: a block's box, a constant's chip or a formula."""
    context, cell, colours = formatter.context, formatter.cell, formatter.get_node_colours(signal)
    if signal in cell.constant_signals:
        return draw_constant(formatter, signal)
    if (call := cell.nodes[signal].block_call) and members >= cell.blocks[signal]:
        name = formatter.format_block_name(call.name)
        arguments = formatter.notation.format_block_arguments(signal) if name else ()
        spans = (*name, Span(r"\;", "", "maths"), *arguments) if arguments else name
        return draw_block_box(context, colours.line, recolour_spans(spans, context.theme.ink))._replace(op="block")
    return _draw_formula_node(formatter, signal, members)._replace(op="formula")


def _draw_arithmetic_node(formatter: SignalFormatter, node: Node, paint: Paint) -> NodeShapes:
    """Draw a sum, a product or a quotient of distinct signals, with any numbers in it."""
    context = formatter.context
    if len(node.operands) == len(node.inputs) > 1:
        return NodeShapes(draw_operator(context, node.op, paint.stroke or ""), NodeBounds((-0.5, -0.5, 0.5, 0.5), 0.5))
    line = context.typeset_line(format_short_arithmetic(formatter, node), 0.66)
    outline = _draw_outline((0, 0), max(0.5, line.width / 2 + 0.27), 0.5, 0.5, paint)
    return _add_shapes(outline, position_text(line, 0, 0, 0.5))


def draw_node(
    formatter: SignalFormatter, node: Node, grid_node: GridNode, members: Set[str] = frozenset()
) -> NodeShapes:
    """Draw any `node` other than a layer box. `members` are the nodes collapsed into a layer or an Sᵀ q product."""
    context, colours = formatter.context, formatter.get_node_colours(node.signal)
    paint = get_operation_paint(context, colours.line)
    if node.op == Op.LAYER and grid_node.kind == "layer":
        return _draw_arm(formatter, node, grid_node.facing, members)
    if node.op == Op.LAYER:
        return _draw_arm(formatter, node._replace(clip=None), (0, 0), members)
    if node.op == Op.PARAMETER:
        return draw_chip(context, colours, formatter.format_symbol(node.signal))
    if node.op in PRODUCT_OPS:
        first, second = (formatter.get_colours(str(operand)).line for operand in node.operands)
        return draw_product_tile(context, node.op, colours.line, (first, second), is_transposed=bool(members))
    if node.op == Op.FUNCTION:
        return (
            draw_activation(formatter, node, paint)
            if node.function in FUNCTIONS
            else _draw_function_tile(formatter, node, paint)
        )
    signal_count = sum(isinstance(operand, str) for operand in node.operands)
    hides_product = node.op == Op.MULTIPLY and 1 < signal_count < len(node.operands)
    if node.operation.syntax in ("call", "power") or signal_count > len(node.inputs) or hides_product:
        return _draw_formula_node(formatter, node.signal, {node.signal})
    return _draw_arithmetic_node(formatter, node, paint)
