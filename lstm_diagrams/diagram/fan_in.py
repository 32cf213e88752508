"""A layer with its weights: a frame in which one edge for each weight leads to the Σ, followed by the sum's value."""

from collections.abc import Iterator, Sequence

from lstm_diagrams.diagram import node_shapes, unit_bar_chart, value_labels
from lstm_diagrams.diagram.node_shapes import SUM_SQUARE_HALF_SIDE, NodeShapes
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.diagram.unit_weights import (
    UnitTerm,
    check_weights_can_be_shown,
    count_sum_digits,
    format_component_symbol,
    format_short_number,
    get_unit_count,
    get_unit_weight,
    get_weight_formatter,
    list_unit_terms,
    select_unit,
)
from lstm_diagrams.ir.node import Node
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.printer import get_sum_identifier
from lstm_diagrams.layout.compaction import NODE, Box
from lstm_diagrams.layout.coordinate_assignment import NodeBounds
from lstm_diagrams.layout.grid import RIGHT, UP, GridPlacement
from lstm_diagrams.scene import strokes
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, PathCommand, Rect, Shape, Text
from lstm_diagrams.scene.strokes import Point, StrokeStyle
from lstm_diagrams.styling.notation import TimeIndex
from lstm_diagrams.styling.render_context import TEXT_SIZE, Spans, count_exact_digits
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span

_SYMBOL_SIZE, _NUMBER_SIZE, _WORD_SIZE = 0.68, 0.56, 0.5
_PADDING, _ROW_HEIGHT, _COLUMN_WIDTH = 0.3, 1.02, 1.6
_VALUE_WIDTH, _WEIGHT_WIDTH = 1.5, 1.8  # a longer number is scaled down
_WEIGHT_GAP = 1.15  # added to a weight's width between two edges, so that it is nearer to its own
_CONVERGENCE_LENGTH = 1.25  # the distance over which the edges converge on the Σ
_MAX_COLUMNS = 4  # an upright diagram with more terms uses rows, which are narrower
_SUM_LABEL_GAP = 0.07  # between the sum's value label and its edge


def _create_centred_box(position: Point, width: float, height: float) -> Box:
    return position[0] - width / 2, position[1] - height / 2, position[0] + width / 2, position[1] + height / 2


class FanInDiagram:
    """One layer with its weights. The origin is the centre of its frame; sizes do not depend on the step or unit."""

    def __init__(
        self,
        formatter: SignalFormatter,
        placement: GridPlacement,
        node: Node,
        values: StepValues | None,
        times: Sequence[TimeIndex],
    ) -> None:
        self.formatter, self.context, self.node, self.values, self.times = (
            formatter,
            formatter.context,
            node,
            values,
            times,
        )
        self.colours, self.unit = formatter.get_node_colours(node.signal), select_unit(formatter, values, node.signal)
        self.terms, self.has_values = (
            list_unit_terms(formatter, node.signal, self.unit),
            bool(values and not values.is_gradient),
        )
        self.format_weight = get_weight_formatter(formatter)
        self.has_free_ports = placement.nodes[node.signal].kind != "layer"  # edges may attach on any side
        self.facing = RIGHT if self.has_free_ports else placement.nodes[node.signal].facing
        self.is_upright = self.facing == UP
        self.axis = 1 if self.is_upright else 0  # the axis of `facing`
        self.is_boxed = placement.is_wide_layer(node.signal)
        peers = (
            [s for s, grid_node in placement.nodes.items() if grid_node.kind == "layer"]
            if self.is_boxed
            else [node.signal]
        )
        self.peers = [formatter.cell.nodes[signal] for signal in peers]  # the layers that share one size
        row_peers = [s for s in peers if placement.nodes[s].row == placement.nodes[node.signal].row]
        term_count = max(len(list_unit_terms(formatter, signal, 0)) for signal in row_peers)
        symbols = (
            format_component_symbol(formatter, term.source, get_unit_count(formatter, term.source) - 1, time)
            for term in self.terms
            for time in times
            if term.source
        )
        self.bias = formatter.format_message("weights_bias")
        self.symbol_width = max(
            [0.4, *(self.context.typeset_line(spans, _SYMBOL_SIZE).width for spans in symbols if spans)]
        )
        self.label_width = self.symbol_width + (0.72 + _VALUE_WIDTH if self.has_values else 0)
        self.has_columns = self.is_upright and term_count <= _MAX_COLUMNS and self.symbol_width < _WEIGHT_WIDTH + 0.5
        if self.has_columns:
            widest = max(self._measure_weights(signal) for signal in row_peers)
            self.pitch = max(_COLUMN_WIDTH, self.symbol_width + 0.3, widest + _WEIGHT_GAP)
            self.column_shift = max(0.0, widest - self.symbol_width / 2) / 2  # weights are to the right of their edges
        size = self._measure_frame(term_count)
        self.frame = _create_centred_box((0, 0), *size)
        self.front_offset = size[self.axis] / 2  # from the origin to the front of the frame
        inset = 0.75 if self.has_free_ports or (self.is_upright and not self.has_columns) else 0.0
        self.sigma_offset = self.front_offset - inset  # from the origin to the Σ

    def _measure_frame(self, term_count: int) -> Point:
        """Return the width and height of a frame for `term_count` terms."""
        if self.has_columns:
            width = (
                (term_count - 1) * self.pitch + max(self.symbol_width, 1.2) + 2 * self.column_shift + 2 * _PADDING + 0.3
            )
            return width, 2.15 + (0.7 if self.has_values else 0) + _CONVERGENCE_LENGTH + SUM_SQUARE_HALF_SIDE
        if self.is_upright:
            return self.label_width + _WEIGHT_WIDTH + 1.4, term_count * _ROW_HEIGHT + 1.85
        width = (
            self.label_width
            + _WEIGHT_WIDTH
            + 0.6
            + _CONVERGENCE_LENGTH
            + SUM_SQUARE_HALF_SIDE
            + (0.75 if self.has_free_ports else 0)
        )
        return width, max(2, term_count) * _ROW_HEIGHT + 0.4

    def _measure_weights(self, layer: str) -> float:
        """Estimate the maximum text width of the weights of `layer`, so that the layout is the same for every unit."""
        all_terms = (
            term
            for unit in range(get_unit_count(self.formatter, layer))
            for term in list_unit_terms(self.formatter, layer, unit)
        )
        text = max((self.format_weight(term.weight, 0) for term in all_terms), key=len)
        return min(_WEIGHT_WIDTH - 0.2, 0.33 * len(text))

    def _get_forward_point(self, distance: float) -> Point:
        return self.facing[0] * distance, self.facing[1] * distance

    def _draw_text(self, spans: Spans, size: float, max_width: float, position: Point, anchor: float) -> Iterator[Text]:
        """Typeset `spans` at `size`, scaled down to `max_width` if they are wider."""
        if spans:
            width = self.context.typeset_line(spans, size).width
            yield position_text(
                self.context.typeset_line(spans, size * min(1.0, max_width / (width or 1))), *position, anchor
            )

    def _draw_weight(self, term: UnitTerm, extra_digits: int, position: Point, anchor: float) -> Iterator[Text]:
        theme, weight = self.context.theme, term.weight
        if not term.is_learned:
            span = Span("+" if weight > 0 else "−", theme.muted)
        elif weight:
            colour = theme.positive if weight > 0 else theme.negative
            span = Span(self.format_weight(weight, extra_digits), colour, "bold")
        else:
            span = Span("0", theme.muted)
        return self._draw_text((span,), _NUMBER_SIZE, _WEIGHT_WIDTH - 0.2, position, anchor)

    def _format_input(
        self, term: UnitTerm, values: StepValues | None, time: TimeIndex, extra_digits: int
    ) -> tuple[Spans, Spans]:
        """Return the symbol and the value of the input of `term`."""
        ink = self.context.theme.ink
        if not term.source:
            return self.bias if self.has_values else (), (Span("1", ink),)
        symbol = format_component_symbol(self.formatter, term.source, term.component, time)
        if not (values and self.has_values):
            return symbol, ()
        return symbol, (Span(format_short_number(values.by_signal[term.source][term.component], extra_digits), ink),)

    def _draw_column_term(
        self, term: UnitTerm, offset: float, extra_digits: int, symbol: Spans, value: Spans
    ) -> tuple[list[Text], list[PathCommand]]:
        """Return the texts and the path of a vertical term, `offset` columns from the centre."""
        x, y = offset * self.pitch - self.column_shift, self.frame[3] - 0.62
        size, baseline = (_SYMBOL_SIZE, y - 0.05) if term.source else (_WORD_SIZE, y)
        texts = [
            *self._draw_text(symbol, size, self.pitch, (x, baseline), 0.5),
            *self._draw_text(value, _NUMBER_SIZE, _VALUE_WIDTH, (x, y - 0.78 if self.has_values else y), 0.5),
        ]
        start, end = y - 0.55 - (0.7 if self.has_values else 0), -self.sigma_offset + SUM_SQUARE_HALF_SIDE
        bend, end_offset = end + _CONVERGENCE_LENGTH, 0.1 * offset
        curve: PathCommand = ("C", x, bend - 0.75, end_offset, end + 0.7, end_offset, end)
        texts += self._draw_weight(term, extra_digits, (x + 0.16, (start + bend) / 2 + 0.02), 0)
        return texts, [("M", x, start), ("L", x, bend), curve]

    def _draw_row_term(
        self, term: UnitTerm, offset: float, extra_digits: int, symbol: Spans, value: Spans
    ) -> tuple[list[Text], list[PathCommand]]:
        """Return the texts and the path of a horizontal term, `offset` rows from the centre."""
        direction, y = self.facing[0] or 1, offset * _ROW_HEIGHT + (0.14 if self.facing[0] else 0.82)
        start = direction * (self.frame[0] + _PADDING + self.label_width + 0.25)
        left = self.frame[0] + _PADDING if direction > 0 else start + 0.25
        equals = (Span("=", self.context.theme.muted, "maths"),) if term.source and symbol and value else ()
        number = (
            left + self.symbol_width + 0.72 + _VALUE_WIDTH / 2 if self.has_values else left + self.symbol_width - 0.2
        )
        if term.source:
            name = self._draw_text(symbol, _SYMBOL_SIZE, self.symbol_width, (left + self.symbol_width, y - 0.06), 1)
        else:
            name = self._draw_text(symbol, _WORD_SIZE, self.symbol_width + 1.0, (left, y), 0)
        texts = [
            *name,
            *self._draw_text(equals, _NUMBER_SIZE, 1, (left + self.symbol_width + 0.37, y - 0.03), 0.5),
            *self._draw_text(value, _NUMBER_SIZE, _VALUE_WIDTH, (number, y), 0.5),
            *self._draw_weight(term, extra_digits, (start + direction * (_WEIGHT_WIDTH / 2 + 0.08), y - 0.3), 0.5),
        ]
        if self.is_upright:
            trunk = self.frame[2] - _PADDING
            points = [
                (start, y),
                (trunk, y),
                (trunk, -self.sigma_offset),
                (SUM_SQUARE_HALF_SIDE + 0.3, -self.sigma_offset),
            ]
            return texts, strokes.round_corners(points, 0.45)
        bend, end = start + direction * _WEIGHT_WIDTH, direction * (self.sigma_offset - SUM_SQUARE_HALF_SIDE)
        end_offset = offset * min(0.1, 0.7 / len(self.terms))
        curve: PathCommand = ("C", bend + direction * 0.75, y, end - direction * 0.7, end_offset, end, end_offset)
        return texts, [("M", start, y), ("L", bend, y), curve]

    def _draw_terms(self, values: StepValues | None, time: TimeIndex) -> list[Shape]:
        """Draw the frame and the edge, input and weight of every term."""
        theme, (left, top, right, bottom) = self.context.theme, self.frame
        frame_paint = Paint(theme.card, theme.tint_colour(self.colours.line, 0.65), 0.045)
        texts: list[Shape] = []
        wires: tuple[list[Shape], list[Shape]] = ([], [])  # edges of zero weight are painted first
        extra_digits = 0
        if values and self.has_values:
            total = values.by_signal[get_sum_identifier(self.formatter.cell, self.node.signal)][self.unit]
            extra_digits = count_sum_digits(self.terms, values, total, self.format_weight)
        for index, term in enumerate(self.terms):
            draw_term = self._draw_column_term if self.has_columns else self._draw_row_term
            names = self._format_input(term, values, time, extra_digits)
            term_texts, path = draw_term(term, index - (len(self.terms) - 1) / 2, extra_digits, *names)
            colour = self.colours.line if term.weight else theme.tint_colour(theme.muted, 0.45)
            x, y = path[0][1:][:2]
            line = Path(path, Paint(None, colour, 0.06 if term.weight else 0.04))
            wires[bool(term.weight)].extend([line, Circle(x, y, 0.09, Paint(colour))])
            texts += term_texts
        if self.is_upright and not self.has_columns:
            wires[1].append(
                strokes.draw_arrowhead(
                    (right, -self.sigma_offset),
                    (SUM_SQUARE_HALF_SIDE, -self.sigma_offset),
                    StrokeStyle(self.colours.line),
                )
            )
        return [Rect(left, top, right - left, bottom - top, frame_paint, 0.2), *wires[0], *wires[1], *texts]

    def _create_sum_label(self, time: TimeIndex) -> value_labels.ValueLabel | None:
        """Return the value label of the weighted sum, or None without values or if the sum is the layer's output."""
        if self.values is None or self.has_free_ports or not (self.node.function or self.node.clip):
            return None
        formatter, signal, is_gradient = (
            self.formatter,
            get_sum_identifier(self.formatter.cell, self.node.signal),
            self.values.is_gradient,
        )

        def format_sum_symbol(time: TimeIndex) -> Spans:
            spans = formatter.format_symbol(signal, time)
            letter = spans if len(spans) == 1 else ()
            return (Span(r"\delta ", self.context.theme.ink, "maths"), *letter) if is_gradient else letter

        width = max(
            self.context.typeset_line(format_sum_symbol(other), value_labels.SYMBOL_SIZE).width for other in self.times
        )
        return value_labels.ValueLabel(
            signal,
            format_sum_symbol(time),
            max(width, 0.8),
            self.colours,
            get_unit_count(formatter, self.node.signal),
            keeps_small_digits=is_gradient,
        )

    def _get_sum_label_box(self, label: value_labels.ValueLabel) -> Box:
        start = max(self.sigma_offset + SUM_SQUARE_HALF_SIDE, self.front_offset) + 0.35
        return _create_centred_box(self._get_forward_point(start + label.size[self.axis] / 2), *label.size)

    def _draw_activation(self, start: float) -> NodeShapes:
        """Draw the activation node, with its nearest edge at the distance `start` from the origin."""
        formatter, theme = self.formatter, self.context.theme
        fill = theme.layer_fill or theme.tint_colour(self.colours.line)
        paint = Paint(fill, self.colours.line, node_shapes.OUTLINE_WIDTH)
        if not self.is_boxed:
            return node_shapes.draw_activation(formatter, self.node, paint, start, self.facing)
        name, width = (
            formatter.format_layer_name(self.node.signal),
            max(node_shapes.measure_layer_box(formatter, peer) for peer in self.peers),
        )
        height = 1.85 if name else 1.2
        box = (-width / 2, -start - height, width / 2, -start)
        line = node_shapes.typeset_box_activation(formatter, self.node)
        shapes: list[Shape] = [Rect(*box[:2], width, height, paint, 0.16)]
        shapes += self._draw_text(name, TEXT_SIZE, width, (0, box[1] + 0.52), 0.5)
        return NodeShapes([*shapes, position_text(line, 0, -start - 0.62, 0.5)], NodeBounds(box, 0.16), box)

    def draw_shapes(self, values: StepValues | None, time: TimeIndex) -> NodeShapes:
        """Draw the node with the `values` of one step."""
        square, stroke = (
            _create_centred_box(
                self._get_forward_point(self.sigma_offset), 2 * SUM_SQUARE_HALF_SIDE, 2 * SUM_SQUARE_HALF_SIDE
            ),
            StrokeStyle(self.colours.line),
        )
        term_shapes, sigma = (
            self._draw_terms(values, time),
            node_shapes.draw_sum_block(self.context, self.colours, square),
        )
        if self.has_free_ports:
            return NodeShapes([*term_shapes, *sigma], NodeBounds(self.frame, 0.2), self.frame)
        start = self.sigma_offset + SUM_SQUARE_HALF_SIDE
        if not (self.node.function or self.node.clip or self.is_boxed):
            extent = max(start, self.front_offset)
            link = strokes.draw_wire(
                [self._get_forward_point(self.sigma_offset), self._get_forward_point(extent)], stroke, False
            )
            return NodeShapes(
                [*term_shapes, *link, *sigma], NodeBounds(self.frame, 0.2, extent, ((NODE, square),)), self.frame
            )
        # An arm's name is wider than its circle, and must not overlap the frame.
        overhang = (
            0
            if self.is_upright
            else self.context.typeset_line(self.formatter.format_layer_name(self.node.signal), TEXT_SIZE).width / 2
            - 0.7
        )
        extras, link = [square], []
        end = max(start + 0.72, self.front_offset + max(0.72, overhang))
        if label := self._create_sum_label(time):
            extras.append(box := self._get_sum_label_box(label))
            near, far = sorted((abs(box[self.axis]), abs(box[2 + self.axis])))
            link = strokes.draw_wire(
                [self._get_forward_point(start), self._get_forward_point(near - _SUM_LABEL_GAP)], stroke, False
            )
            start, end = far + _SUM_LABEL_GAP, far + max(0.75, overhang if label.unit_count > 1 else 0)
        link += strokes.draw_wire([self._get_forward_point(start), self._get_forward_point(end)], stroke)
        activation = self._draw_activation(end)
        extras.append(
            _create_centred_box(
                self._get_forward_point((self.sigma_offset + end) / 2),
                *(abs(component) for component in self._get_forward_point(end - self.sigma_offset)),
            )
        )
        obstacles = tuple((NODE, box) for box in (*extras, activation.name_anchor))
        bounds = NodeBounds(self.frame, 0.2, activation.bounds.get_extent(self.facing, False), obstacles)
        return NodeShapes([*term_shapes, *link, *sigma, *activation.shapes], bounds, activation.name_anchor)

    def draw_sum_label(self, values: StepValues | None, time: TimeIndex, position: Point) -> list[Shape]:
        """Draw the value label of the weighted sum for a node at `position`, and highlight the selected unit's row."""
        label = self._create_sum_label(time)
        if not (label and values):
            return []
        box, numbers = self._get_sum_label_box(label), values.by_signal[label.signal]
        label, limit = (
            label._replace(extra_digits=count_exact_digits(numbers)),
            unit_bar_chart.choose_bar_limit(numbers, label.keeps_small_digits),
        )
        group = value_labels.draw_value_label(self.context, label, box, None, numbers, self.unit, limit)
        children = list(group.children)
        if 1 < label.unit_count <= value_labels.MAX_PRINTED_UNITS:
            slot, highlight = label.get_number_slots(box)[self.unit], Paint(None, self.colours.text, 0.05)
            children.append(Rect(slot.right - slot.width - 0.04, slot.y - 0.3, slot.width + 0.13, 0.6, highlight, 0.14))
        return [Group(group.kind, children, group.attributes, *position)]


def create_fan_ins(
    formatter: SignalFormatter, placement: GridPlacement, values: StepValues | None, times: Sequence[TimeIndex]
) -> dict[str, FanInDiagram]:
    """Create the `FanInDiagram` of every layer, by signal."""
    check_weights_can_be_shown(formatter)
    layers = (node for node in formatter.cell.nodes.values() if node.op == Op.LAYER)
    return {node.signal: FanInDiagram(formatter, placement, node, values, times) for node in layers}


def draw_parameter_weights(formatter: SignalFormatter, values: StepValues | None) -> dict[str, NodeShapes]:
    """Draw each parameter node with the selected unit's weight, by signal."""
    context, theme, shapes_by_signal = formatter.context, formatter.context.theme, {}
    colour = theme.ink if theme.layer_fill else theme.card
    for signal in (signal for signal, node in formatter.cell.nodes.items() if node.op == Op.PARAMETER):
        symbol = [span._replace(colour=colour) for span in formatter.format_symbol(signal)]
        if symbol:
            symbol.append(Span("{}={}", colour, "maths"))
        weight = get_unit_weight(formatter, signal, select_unit(formatter, values, signal))
        number = Span(get_weight_formatter(formatter)(weight, 0), colour, "bold")
        line = context.typeset_line((*symbol, number), 0.6)
        box = _create_centred_box(
            (0, 0), max(line.width, context.typeset_line(symbol, 0.6).width + _WEIGHT_WIDTH + 0.3) + 0.4, 1.1
        )
        shapes = [
            node_shapes.draw_sum_block(context, formatter.get_node_colours(signal), box)[0],
            position_text(line, 0, -0.04, 0.5),
        ]
        shapes_by_signal[signal] = NodeShapes(shapes, NodeBounds(box, 0.13), box)
    return shapes_by_signal
