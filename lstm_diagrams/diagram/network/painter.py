"""The content, style and size of a network's nodes and labels."""

import re
from collections.abc import Sequence
from functools import cache

from lstm_diagrams.diagram.diagram import DiagramNode, Label, PlacedValue
from lstm_diagrams.diagram.input_names import list_input_names
from lstm_diagrams.diagram.network.structure import Network
from lstm_diagrams.diagram.network.wire_values import WireValues
from lstm_diagrams.diagram.node_shapes import OUTLINE_WIDTH, typeset_function_name
from lstm_diagrams.diagram.signal_kinds import create_stroke_style
from lstm_diagrams.diagram.token_row import create_step_formatter
from lstm_diagrams.diagram.value_labels import SYMBOL_SIZE, ValueLabel
from lstm_diagrams.ir.activation_keys import list_label_targets
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.layout.placement.network_elements import NetworkLabel, NetworkNode, SignalReference
from lstm_diagrams.scene import strokes
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.page_layout import join_messages
from lstm_diagrams.scene.shapes import Paint, Rect, Shape
from lstm_diagrams.scene.strokes import Point
from lstm_diagrams.styling.notation import TimeIndex
from lstm_diagrams.styling.render_context import MIDLINE_RATIO, WIRE_SYMBOL_SIZE, RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import Line, Span

ANNOTATION_SIZE, _NAME_SIZE, _TOKEN_SIZE = 0.62, 0.72, 0.8  # font sizes
_VALUE_LABEL_GAP = 0.36  # from a wire to its value label
_SYMBOL_GAP, _RIBBON_SYMBOL_GAP = 0.26, 0.52  # from a wire's centre line to its symbol
_DEFAULT_ASCENT = 0.5  # of a symbol in a value label
_TERMINAL_HEIGHT = 2.0  # the height of an input or output
_MIN_BOX_SIZES = {"cell": (2.8, 2.2), "head": (2.8, 1.2), "merge": (0.0, 1.2)}
_LETTER_PATTERN = re.compile(
    r"((?:[^_^'{}]|\{(?:[^{}]|\{[^{}]*\})*\})+)(.*)"
)  # a letter, and its subscripts and superscripts


class NetworkPainter:
    """Measures and creates the nodes and labels of one network figure."""

    def __init__(self, context: RenderContext, network: Network, values: WireValues | None) -> None:
        self.context, self.network, self.values, self._rows = context, network, values, network.rows
        self.formatters = [self._create_formatter(index) for index in range(len(self._rows))]
        self.measure_label, self.format_symbol = cache(self._measure_label), cache(self._format_symbol)
        self._format_token = create_step_formatter(context, network.tokens or ())

    def _create_formatter(self, index: int) -> SignalFormatter:
        """Return the formatter of row `index`, without the labels that apply only to other rows."""
        row, subject, context = self._rows[index], self.network.subject, self.context
        other_signals = {name for other in self._rows for name in list_label_targets(other.cell)}
        other_signals -= set(list_label_targets(row.cell))
        appearance = context.appearance
        if other_signals.intersection((*appearance.label, *appearance.display_name)):
            label, display_name = (
                {name: text for name, text in texts.items() if name not in other_signals}
                for texts in (appearance.label, appearance.display_name)
            )
            context = RenderContext(appearance._replace(label=label, display_name=display_name), context.view)
        labels = {name: text for name, text in subject.labels.items() if name in list_label_targets(row.cell)}
        return SignalFormatter(
            context, subject._replace(cell=row.cell, is_backward=row.is_backward, labels=labels), chain=True
        )

    def get_time_index(self, step: int | None) -> TimeIndex:
        """Return the subscript of `step`: its index in a sequence of known length, and else its offset from t."""
        return "t" if step is None else step if self.network.step_count else f"t{step:+}" if step else "t"

    def _format_symbol(self, reference: SignalReference) -> Spans:
        """Format a signal with its step, its layer if there are several, and its direction if there are two."""
        row, layers, step = self._rows[reference.row_index], self.network.layers, reference.step
        time = self.get_time_index(step)
        formatter = self.formatters[reference.row_index]
        symbols = [formatter.format_symbol(signal, time) for signal in row.list_wire_signals(reference.signal)]
        spans = join_messages(self.context, symbols)
        parts = _LETTER_PATTERN.fullmatch(spans[0].text) if len(spans) == 1 and spans[0].kind == "maths" else None
        if not parts or reference.signal == "x":
            return spans
        letter, scripts = parts.groups()
        if len(layers[row.layer].rows) > 1 and not reference.is_merged:
            letter = rf"\over{'left' if row.is_backward else 'right'}arrow{{{letter}}}"
        text, free_scripts = letter + scripts, [sign for sign in "^_" if sign not in scripts]
        if len(layers) > 1:
            text = f"{text}{free_scripts[0]}{{({row.layer})}}" if free_scripts else f"{{{text}}}^{{({row.layer})}}"
        return (spans[0]._replace(text=text),)

    def get_stroke_style(self, reference: SignalReference) -> strokes.StrokeStyle:
        """Return the style of a signal's wire. A memory that does not leave its layer is thick."""
        formatter = self.formatters[reference.row_index]
        state = formatter.cell.get_undelayed_name(reference.signal)
        is_thick = state in formatter.roles.memories and state != formatter.roles.hidden
        return create_stroke_style(formatter, reference.signal, is_thick, is_dashed=False)

    def _get_symbol_gap(self, reference: SignalReference) -> float:
        return _RIBBON_SYMBOL_GAP if self.get_stroke_style(reference).ribbon_fill else _SYMBOL_GAP

    def get_cell_paint(self) -> Paint:
        """Return the paint of a cell's box."""
        theme = self.context.theme
        return Paint(theme.body, theme.border if theme.layer_fill else theme.hues["bus"].line, OUTLINE_WIDTH)

    def typeset_token(self, step: int | None) -> Line:
        """Typeset the token of `step`. Without tokens, the layers before the cells get a placeholder."""
        context, tokens = self.context, self.network.tokens
        if step is None or not tokens:
            before = self.network.before
            key = "network_token" if before and before[0].kind == "embedding" else "network_input"
            return context.typeset_line(context.format_message(key) if before else (), ANNOTATION_SIZE)
        colour = context.theme.accent if self._is_selected(step) else context.theme.ink
        return context.typeset_line((Span(self._format_token(step), colour, "bold"),), _TOKEN_SIZE)

    def _is_selected(self, step: int | None) -> bool:
        return (
            step == self.network.step
            and self.network.subject.selection.step is not None
            and not self.context.view.folded
        )

    def _create_value_label(self, reference: SignalReference, kind: str) -> ValueLabel | None:
        """Return the value label of `reference`, or None if it has no value or its rail already shows the value."""
        row = self._rows[reference.row_index]
        is_on_rail = reference.signal in row.rails and not reference.is_merged
        if not self.values or reference.step is None or (kind == "output" and is_on_rail):
            return None
        symbols = [self.format_symbol(reference._replace(step=step)) for step in (reference.step, *self.network.steps)]
        lines = [self.context.typeset_line(symbol, SYMBOL_SIZE) for symbol in symbols]
        width, ascent = (
            max(line.width for line in lines),
            self._measure_symbol_extent(reference)[0] * SYMBOL_SIZE / WIRE_SYMBOL_SIZE,
        )
        colours, units = (
            self.formatters[reference.row_index].get_colours(reference.signal),
            len(self.values.get_values(reference)),
        )
        value_label = ValueLabel(
            reference.signal, symbols[0], width, colours, units, has_unit_number=self.values.has_unit(reference)
        ).apply_reductions(self.context)
        if reference.signal == "x":
            subject, signals = self.network.subject._replace(layer=0, cell=row.cell), row.list_wire_signals("x")
            names = [name for signal in signals for name in list_input_names(self.context, subject, signal)]
            value_label = value_label.attach_names(self.context, names)
        headroom = 2 * max(0.0, ascent - _DEFAULT_ASCENT)
        return value_label._replace(headroom=headroom, shape=self.values.get_shape(reference))

    def _typeset_box_text(self, kind: str, reference: SignalReference) -> list[Line]:
        """Typeset the lines of text inside a box."""
        context, row, ink = self.context, self._rows[reference.row_index], self.context.theme.ink
        if kind in ("input", "output"):
            return [context.typeset_line(self.format_symbol(reference), WIRE_SYMBOL_SIZE)]
        if kind == "merge":
            return [
                context.typeset_line(
                    context.format_message(f"network_{self.network.layers[row.layer].merge}", ink), ANNOTATION_SIZE
                )
            ]
        function = typeset_function_name(self.formatters[reference.row_index], row.cell.nodes[reference.signal], 0.66)
        if kind == "head":
            name = context.format_message(
                "output_layer", self.formatters[reference.row_index].get_colours(reference.signal).text, True
            )
            return [context.typeset_line(name, ANNOTATION_SIZE), function]
        if row.is_two_layers:
            lines = [context.typeset_line(context.format_message("hidden_layer", ink, True), ANNOTATION_SIZE), function]
        else:
            lines = context.typesetter.wrap_lines(
                (Span(self.format_cell_name(reference.row_index), ink, "bold"),), _NAME_SIZE, 3.9
            )[:3]
        return (
            [*lines, context.typeset_line(self.format_unit_count(reference.row_index), ANNOTATION_SIZE)]
            if row.sizes
            else lines
        )

    def format_cell_name(self, index: int) -> str:
        """Return the name of the cell in row `index`, restricted to characters that the fonts support."""
        return self.context.typesetter.make_printable(self._rows[index].cell.name).replace("␣", " ")

    def format_unit_count(self, index: int) -> Spans:
        """Format the unit count of row `index` and the size of its projection; empty if they are unknown."""
        row = self._rows[index]
        if not row.sizes:
            return ()
        counts = " → ".join(dict.fromkeys(str(row.sizes[s]) for s in (find_units_signal(row.cell), row.core)))
        return self.context.format_message("one_unit" if counts == "1" else "unit_count", units=counts)

    def _measure_label(self, kind: str, reference: SignalReference) -> tuple[float, float]:
        value_label = None if kind in _MIN_BOX_SIZES else self._create_value_label(reference, kind)
        if kind in ("over", "beside"):
            line = self.context.typeset_line(self.format_symbol(reference), WIRE_SYMBOL_SIZE)
            padding = 0.4 if kind == "over" else 0.0
            width, height = (
                value_label.size if value_label else (line.width + padding, sum(self._measure_symbol_extent(reference)))
            )
            gap = _VALUE_LABEL_GAP if value_label else self._get_symbol_gap(reference)
            return (width, height + gap) if kind == "over" else (width + gap, height)
        if value_label:
            return value_label.size
        if kind not in _MIN_BOX_SIZES:
            steps = [None] if reference.step is None else self.network.steps
            widest = max(self._typeset_box_text(kind, reference._replace(step=step))[0].width for step in steps)
            return max(_TERMINAL_HEIGHT, widest + 0.5), _TERMINAL_HEIGHT
        lines, (width, height) = self._typeset_box_text(kind, reference), _MIN_BOX_SIZES[kind]
        return max(width, *(line.width + 0.6 for line in lines)), max(height, measure_text_height(lines) + 0.35)

    def _measure_symbol_extent(self, reference: SignalReference) -> tuple[float, float]:
        """Return a symbol's ascent and descent, maximised over the steps so that a row stays aligned."""
        state = self._rows[reference.row_index].cell.get_undelayed_name(reference.signal)
        signals = [state, get_delayed_name(state)] if state in self._rows[reference.row_index].rails else [state]
        references = [
            reference._replace(signal=signal, step=step) for signal in signals for step in (None, self.network.step)
        ]
        lines = [self.context.typeset_line(self.format_symbol(other), WIRE_SYMBOL_SIZE) for other in references]
        return max(line.ascent for line in lines), max(line.descent for line in lines)

    def get_attributes(self, reference: SignalReference) -> dict[str, str]:
        """Return the SVG attributes that give a signal's layer, direction and step."""
        row = self._rows[reference.row_index]
        attributes: dict[str, str] = {}
        if reference.signal != "x" or "x" in row.rails:
            direction = "both" if reference.is_merged else "backward" if row.is_backward else "forward"
            attributes |= {"data-layer": str(row.layer), "data-direction": direction}
        return attributes if reference.step is None else attributes | {"data-step": str(reference.step)}

    def _place_value(
        self, value_label: ValueLabel, reference: SignalReference, centre: Point, tip: Point | None
    ) -> PlacedValue:
        assert self.values
        (x, y), (width, height), values = centre, value_label.size, self.values
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        attributes = self.get_attributes(reference)
        if not (value_label.symbol or value_label.has_unit_number):
            attributes["aria-label"] = reference.signal
        return PlacedValue(
            value_label,
            box,
            tip,
            values.get_values(reference),
            values.unit,
            values.get_limit(reference.signal),
            "",
            attributes,
        )

    def create_node(self, box: NetworkNode, identifier: str) -> DiagramNode | PlacedValue:
        """Return the node of `box`, or the value label that replaces an input or output."""
        kind, reference, x, y, width, height = box
        if kind not in _MIN_BOX_SIZES and (value_label := self._create_value_label(reference, kind)):
            return self._place_value(value_label, reference, (x, y), None)._replace(identifier=identifier)
        lines = self._typeset_box_text(kind, reference)
        radius = {"cell": 0.42, "head": 0.16}.get(kind, height / 2)
        left, top = x - width / 2, y - height / 2
        shapes: list[Shape] = [Rect(left, top, width, height, self._get_box_paint(kind, reference), radius)]
        shapes += draw_lines(lines, x, y - (0.0 if kind in _MIN_BOX_SIZES else 0.04))
        op = {"head": "layer", "merge": self.network.layers[self._rows[reference.row_index].layer].merge}.get(
            kind, kind
        )
        text, bounds = " ".join(line.plain for line in lines), (left, top, left + width, top + height)
        return DiagramNode(
            identifier, reference.signal, op, bounds, radius, shapes, (0, 0), text, self.get_attributes(reference)
        )

    def _get_box_paint(self, kind: str, reference: SignalReference) -> Paint:
        theme, colours = self.context.theme, self.formatters[reference.row_index].get_colours(reference.signal)
        if kind == "cell":
            paint = self.get_cell_paint()
            return (
                paint._replace(stroke=theme.accent, width=2 * paint.width)
                if self._is_selected(reference.step)
                else paint
            )
        if kind == "head":
            return create_tinted_paint(self.context, colours, theme.layer_fill)
        if kind == "merge":
            return create_tinted_paint(self.context, theme.hues["bus"], theme.operation_fill or theme.card)
        return create_tinted_paint(self.context, colours, theme.tint_colour(colours.line, 0.07))

    def create_label(self, label: NetworkLabel) -> Label | PlacedValue | None:
        """Return a signal's value label or symbol beside its wire; None if the symbol is hidden."""
        reference, x, y, (dx, dy) = label
        if value_label := self._create_value_label(reference, "label"):
            centre = (
                x + dx * (_VALUE_LABEL_GAP + value_label.size[0] / 2),
                y + dy * (_VALUE_LABEL_GAP + value_label.size[1] / 2),
            )
            return self._place_value(value_label, reference, centre, (x + dx * 0.04, y + dy * 0.04))
        line, (ascent, descent) = (
            self.context.typeset_line(self.format_symbol(reference), WIRE_SYMBOL_SIZE),
            self._measure_symbol_extent(reference),
        )
        gap = self._get_symbol_gap(reference)
        baseline = y + {-1: -gap - descent, 0: (ascent - descent) / 2, 1: gap + ascent}[dy]
        text = position_text(line, x + dx * gap, baseline - MIDLINE_RATIO * WIRE_SYMBOL_SIZE, (1 - dx) / 2)
        return Label(text, reference.signal) if line.glyphs else None


def create_tinted_paint(context: RenderContext, colours: SignalColours, fill: str | None) -> Paint:
    """Return the paint of a box in `colours`. Without `fill`, it is filled with their tint."""
    return Paint(fill or context.theme.tint_colour(colours.line), colours.line, OUTLINE_WIDTH)


def draw_lines(lines: Sequence[Line], x: float, y: float) -> list[Shape]:
    """Draw `lines` below one another, centred on (`x`, `y`)."""
    shapes, line_top = list[Shape](), y - measure_text_height(lines) / 2
    for line in lines:
        if line.glyphs:
            shapes.append(position_text(line, x, line_top + _get_line_height(line) / 2, 0.5))
        line_top += _get_line_height(line)
    return shapes


def _get_line_height(line: Line) -> float:
    return max(1.25 * line.size, line.ascent + line.descent + 0.1)


def measure_text_height(lines: Sequence[Line]) -> float:
    """Return the height of `lines` as `draw_lines` draws them."""
    return sum(map(_get_line_height, lines))
