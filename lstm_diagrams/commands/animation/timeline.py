"""The whole input under an animated cell, with one unit's memory at every step. Only the mark moves."""

import math
from collections.abc import Sequence

from lstm_diagrams.charts.axes import format_tick
from lstm_diagrams.diagram import unit_bar_chart, value_labels
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.diagram.token_row import create_step_formatter
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.scene.labels import create_label, draw_text, position_text
from lstm_diagrams.scene.page_layout import Block, draw_paragraph
from lstm_diagrams.scene.shapes import Group, Paint, Rect, Shape
from lstm_diagrams.styling.render_context import CAPTION_SIZE, TEXT_SIZE, RenderContext, format_value
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span

_HEADER_HEIGHT, _CHIP_HEIGHT, _LINE, _BAR_HEIGHT, _GAP, _LEADING = 1.15, 1.1, 0.68, 1.3, 0.1, 0.35
_MIN_CHIP_WIDTH, _MAX_CHIP_WIDTH = 0.8, 7.0  # for short texts
_MAX_PRINTED_INPUTS = 60  # a larger input is labelled with step numbers
_MAX_ROWS_WITH_BARS = 4
_COUNTER_WIDTH = 4.5  # reserved for the step number


def _list_chip_texts(
    context: RenderContext,
    tokens: Sequence[str] | None,
    step_values: Sequence[StepValues],
    input_signals: Sequence[str],
) -> list[list[str]]:
    """Return the text lines of each step's chip: its token, else its input values, else its step number."""
    if tokens:
        format_step = create_step_formatter(context, tokens)
        return [[format_step(values.step)] for values in step_values]
    inputs = [[value for name in input_signals for value in values.by_signal.get(name, ())] for values in step_values]
    if 0 < len(inputs[0]) <= value_labels.MAX_PRINTED_UNITS and len(inputs[0]) * len(inputs) <= _MAX_PRINTED_INPUTS:
        return [list(map(format_value, numbers)) for numbers in inputs]
    return [[str(values.step)] for values in step_values]


def _read_unit_level(values: StepValues, signal: str) -> float:
    """Return the selected unit's value, or the root mean square of its row or channel."""
    entries = values.by_signal[signal]
    if signal not in values.shapes:
        return entries[values.unit]
    length = len(entries) // values.shapes[signal][0]
    return math.hypot(*entries[values.unit * length : (values.unit + 1) * length]) / math.sqrt(length)


def _wrap_chips(widths: Sequence[float], available_width: float) -> list[tuple[float, int]]:
    """Return the left edge and the row of each chip."""
    x, row, positions = 0.0, 0, []
    for width in widths:
        if x and x + width > available_width + 1e-6:
            x, row = 0.0, row + 1
        positions.append((x, row))
        x += width + _GAP
    return positions


class Timeline:
    """The step indicator of an animation, with one chip per step. `step_values` are in input order."""

    def __init__(self, formatter: SignalFormatter, step_values: Sequence[StepValues], width: float) -> None:
        assert formatter.subject.trace is not None
        context, tokens = formatter.context, formatter.subject.trace.tokens
        self._formatter, self._context, self._step_values, self._width = formatter, context, step_values, width
        self._memory = find_units_signal(formatter.cell)
        self._texts = _list_chip_texts(context, tokens, step_values, formatter.cell.inputs)
        self._size = CAPTION_SIZE if tokens else TEXT_SIZE
        widths = [
            max(
                _MIN_CHIP_WIDTH,
                *(context.typeset_line([Span(text, kind="bold")], self._size).width + 0.3 for text in lines),
            )
            for lines in self._texts
        ]
        # Chips that are all short share one width, and fill their rows.
        if max(widths) <= (1.5 * _MIN_CHIP_WIDTH if tokens else _MAX_CHIP_WIDTH):
            rows = -(-len(widths) // int((width + _GAP) / (max(widths) + _GAP)))
            justified_width = (width + _GAP) / -(-len(widths) // rows) - _GAP
            widths = [max(*widths, min(justified_width, _MAX_CHIP_WIDTH))] * len(widths)
        self._widths, self._positions = widths, _wrap_chips(widths, width)
        rows = self._positions[-1][1] + 1
        self._chip_height, self._has_bars = (
            _CHIP_HEIGHT + _LINE * (len(self._texts[0]) - 1),
            rows <= _MAX_ROWS_WITH_BARS,
        )
        self._pitch = self._chip_height + _GAP + (_BAR_HEIGHT + _LEADING if self._has_bars else 0)
        levels = [_read_unit_level(values, self._memory) for values in step_values]
        self._limit = unit_bar_chart.choose_bar_limit(levels, allow_small=self._memory in step_values[0].shapes)
        self._fractions = [min(1.0, max(-1.0, level / self._limit)) for level in levels]
        legend = self._draw_legend()
        self._top = legend.height
        self._height = self._top + rows * self._pitch - _GAP - (_LEADING - _GAP if self._has_bars else 0)
        self._static_shapes = Group("", [*map(self._draw_column, range(len(step_values))), *legend.shapes])

    def _get_origin(self, index: int) -> tuple[float, float]:
        x, row = self._positions[index]
        return x, self._top + row * self._pitch

    def _draw_chip(self, index: int, is_current: bool) -> list[Shape]:
        theme, (x, y), width = self._context.theme, self._get_origin(index), self._widths[index]
        fill, ink = (theme.accent, theme.background) if is_current else (theme.tint_colour(theme.key, 0.09), theme.ink)
        shapes: list[Shape] = [Rect(x, y, width, self._chip_height, Paint(fill), 0.16)]
        lines = [
            self._context.typeset_line([Span(t, ink, "bold" if is_current else "words")], self._size)
            for t in self._texts[index]
        ]
        right = x + (width + max(line.width for line in lines)) / 2
        # The mark covers a chip, whose label already says what it holds.
        write = position_text if is_current else create_label
        return shapes + [write(line, right, y + _CHIP_HEIGHT / 2 + _LINE * row, 1) for row, line in enumerate(lines)]

    def _create_bar_chart(self, index: int) -> unit_bar_chart.UnitBarChart:
        x, y = self._get_origin(index)
        box = (x, y + self._chip_height + _GAP, x + self._widths[index], y + self._chip_height + _GAP + _BAR_HEIGHT)
        return unit_bar_chart.UnitBarChart(box, False, 1, self._formatter.get_colours(self._memory))

    def _draw_column(self, index: int) -> Group:
        shapes, strip = self._draw_chip(index, False), self._create_bar_chart(index)
        if self._has_bars:
            (left, top, right, bottom), fraction = strip.box, self._fractions[index]
            margin, height = 0.12 * (right - left), abs(fraction) * _BAR_HEIGHT / 2
            paint, start = (
                Paint(strip.colours.line if fraction > 0 else strip.colours.text),
                (top + bottom) / 2 - (height if fraction > 0 else 0),
            )
            shapes += [
                *unit_bar_chart.draw_bar_background(self._context, strip),
                Rect(left + margin, start, right - left - 2 * margin, height, paint),
            ]
        return Group("token", shapes, {"data-step": str(self._step_values[index].step)})

    def _draw_legend(self) -> Block:
        context, first = self._context, self._step_values[0]
        symbol = self._formatter.format_symbol(self._memory) or (Span(self._memory, context.theme.muted),)
        if self._memory in first.shapes:
            symbol = (Span("RMS(", context.theme.muted), *symbol, Span(")", context.theme.muted))
        words = context.format_message(
            "timeline_unit" if first.unit_count > 1 else "timeline_state",
            signal=symbol,
            unit=first.unit,
            scale=f"±{format_tick(self._limit)}",
        )
        max_width = self._width - _COUNTER_WIDTH
        if self._has_bars and context.page_width and context.typeset_line(words, TEXT_SIZE).width > max_width:
            paragraph = draw_paragraph(context, words, TEXT_SIZE, max_width)
            return Block(self._width, paragraph.height + 0.25, [paragraph.move_to(self._width - paragraph.width, 0)])
        shapes = [draw_text(context, words, TEXT_SIZE, self._width, 0.44, 1)] if self._has_bars else []
        return Block(self._width, _HEADER_HEIGHT, shapes)

    def _draw_step_counter(self, step: int) -> list[Shape]:
        """Draw the number of `step`, padded to the last step's width so that adjacent text does not move."""
        context, accent = self._context, self._context.theme.accent
        digits = Span(context.format_step(self._step_values[-1].step), accent, "bold", "step")
        x, shapes = 0.0, list[Shape]()
        for span in context.format_message("step_number", accent, True, step=(digits,)):
            shapes.append(
                position_text(
                    context.typeset_line(
                        [span._replace(text=context.format_step(step), tag="") if span.tag else span], CAPTION_SIZE
                    ),
                    x,
                    0.4,
                )
            )
            x += context.typeset_line([span], CAPTION_SIZE).width
        return [Group("label", shapes, {"aria-label": context.messages("step_number", step=context.format_step(step))})]

    def draw_step(self, step: int) -> Block:
        """Draw the timeline with `step` highlighted."""
        index = step - self._step_values[0].step
        pin = (
            unit_bar_chart.draw_unit_marker(self._context, self._create_bar_chart(index), [self._fractions[index]], 0)
            if self._has_bars
            else []
        )
        mark = Group("token", [*self._draw_chip(index, True), *pin], {"aria-current": "step"})
        return Block(
            self._width, self._height, [Group("timeline", [self._static_shapes, mark, *self._draw_step_counter(step)])]
        )
