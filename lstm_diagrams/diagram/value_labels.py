"""A signal's value label: its symbol with all its numbers, or with one unit's number above a bar chart of all units.

A matrix or an image has a heat map instead. A label's size does not depend on its values, so an animation or the
explorer can refill its slots.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lstm_diagrams.diagram.label_heatmap import LabelHeatmap, draw_row_frame, draw_tiles, get_number_colour
from lstm_diagrams.diagram.unit_bar_chart import UnitBarChart, draw_bar_background, draw_bars, draw_unit_marker
from lstm_diagrams.ir.shape_inference import format_shape
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.shapes import Group, Paint, Path, PathCommand, Rect, Shape, Text
from lstm_diagrams.scene.strokes import Point
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans, format_value
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import Line, Span, to_plain_text

MAX_PRINTED_UNITS = 4  # a label with more units has a bar chart
SYMBOL_SIZE, NUMBER_SIZE = 0.68, 0.58
_RANGE_SIZE = 0.5
TRACK_TINT = 0.2
_PADDING, _CHART_HEIGHT, _EQUALS_WIDTH = 0.22, 0.9, 0.68
_NAME_GAP = 0.22  # between a column of numbers and their names
_HEADER_HEIGHT, _SHAPE_SIZE = 1.02, 0.48  # of a label with a heat map
_TILE_WIDTH, _TILE_HEIGHT, _TILE_NUMBER_SIZE = 1.56, 0.66, 0.5  # where tiles carry numbers
_HEATMAP_WIDTH, _HEATMAP_HEIGHT, _IMAGE_HEIGHT = 3.6, 2.64, 3.0


class NumberSlot(NamedTuple):
    """The right end and vertical centre of a number, and the `width` to which a longer one is scaled down."""

    right: float
    y: float
    width: float
    anchor: float = 1.0  # 1 aligns the number at the right, and 0.5 centres it


class ValueLabel(NamedTuple):
    signal: str
    symbol: Spans
    symbol_width: float
    colours: SignalColours
    unit_count: int
    is_gate: bool = False  # the values are in [0, 1]
    has_unit_number: bool = (
        True  # False if the entries are not the cell's units: a bar chart then has its range instead
    )
    keeps_small_digits: bool = False  # values near zero are printed with more digits
    headroom: float = 0.0  # extra height, for a tall symbol
    extra_digits: int = 0
    shape: tuple[int, ...] = ()  # of a matrix or an image, whose `unit_count` counts all entries
    names: tuple[Line, ...] = ()  # of the entries, each printed to the right of its number
    min_font_size: float = 0.0
    hides_bar_chart: bool = False
    is_stacked: bool = False  # without a bar chart, the symbol is above the numbers

    def apply_reductions(self, context: RenderContext) -> ValueLabel:
        """Return the label in the form and at the minimum font size that the page width of `context` requires."""
        return self._replace(
            min_font_size=context.min_font_size,
            hides_bar_chart="hide_bar_charts" in context.reductions,
            is_stacked="stack_value_labels" in context.reductions,
        )

    def attach_names(self, context: RenderContext, names: Sequence[str]) -> ValueLabel:
        """Return the label with one of `names` beside each number, if it prints all of its entries."""
        if len(names) != self.unit_count or self.is_summary or self.shape:
            return self
        lines = (context.typeset_line((Span(name, context.theme.muted),), TEXT_SIZE) for name in names)
        return self._replace(names=tuple(lines))

    @property
    def _names_width(self) -> float:
        return max((line.width + _NAME_GAP for line in self.names), default=0.0)

    @property
    def is_summary(self) -> bool:
        """Whether the label prints one unit's number or a range, because `unit_count` exceeds `MAX_PRINTED_UNITS`."""
        return self.unit_count > MAX_PRINTED_UNITS and not self.shape

    @property
    def has_strip(self) -> bool:
        """Whether the label has a bar chart."""
        return self.is_summary and not self.hides_bar_chart

    @property
    def row_count(self) -> int:
        """The number of rows of numbers."""
        return 1 if self.is_summary else self.unit_count

    @property
    def has_brackets(self) -> bool:
        return self.row_count > 1 and not self.is_stacked

    def _scale_length(self, length: float, font_size: float) -> float:
        """Return `length` scaled for text whose `font_size` is clamped to at least `min_font_size`."""
        return length * max(1.0, self.min_font_size / font_size)

    @property
    def padding(self) -> float:
        return 0.15 if self.is_stacked and not self.has_strip else _PADDING

    @property
    def _stacked_symbol_height(self) -> float:
        return 0.76 + self.headroom if self.is_stacked and self.symbol else 0.0

    @property
    def has_selected_row(self) -> bool:
        """Whether the label has a heat map whose rows are the cell's units."""
        return len(self.shape) == 2 and self.has_unit_number

    @property
    def prints_row(self) -> bool:
        """Whether the label prints the numbers of the selected row."""
        return self.has_selected_row and self.shape[1] <= MAX_PRINTED_UNITS

    @property
    def _footer_height(self) -> float:
        """The height of an image's shape, or of the selected row's numbers if the rows are too thin for them."""
        if len(self.shape) > 2:
            return 0.56
        return _TILE_HEIGHT if self.prints_row and self.shape[0] > MAX_PRINTED_UNITS else 0.0

    @property
    def _heatmap_size(self) -> tuple[float, float]:
        *_, row_count, column_count = self.shape
        if len(self.shape) > 2:  # an image has square pixels, within limits
            pixel_size = min(_HEATMAP_WIDTH / column_count, _IMAGE_HEIGHT / row_count)
            return max(0.5, pixel_size * column_count), max(0.5, pixel_size * row_count)
        tile_width = self._scale_length(_TILE_WIDTH + (0.5 if self.keeps_small_digits else 0.0), _TILE_NUMBER_SIZE)
        width = tile_width * column_count if self.prints_row else _HEATMAP_WIDTH
        return max(width, self._header_width), min(_HEATMAP_HEIGHT, _TILE_HEIGHT * row_count)

    @property
    def _header_width(self) -> float:
        shape_width = self._scale_length(0.25 * len(format_shape(self.shape)), _SHAPE_SIZE)
        return max(self.symbol_width, shape_width) if len(self.shape) > 2 else self.symbol_width + 0.25 + shape_width

    def create_heatmap(self, box: Box, limit: float) -> LabelHeatmap:
        """Return the heat map of a label at `box`. That of an image shows one channel."""
        (width, height), top = self._heatmap_size, box[1] + _HEADER_HEIGHT + self.headroom
        left = (box[0] + box[2] - width) / 2
        return LabelHeatmap((left, top, left + width, top + height), self.shape[-2], self.shape[-1], limit)

    def get_row_slots(self, box: Box, unit: int) -> list[NumberSlot]:
        """Return the slots of the numbers of row `unit`, from left to right: on the row, or else under the heat map."""
        heatmap = self.create_heatmap(box, 1)
        left, top, right, bottom = heatmap.get_row_box(unit)
        y = heatmap.box[3] + 0.42 if self._footer_height else (top + bottom) / 2
        pitch, columns = (right - left) / self.shape[1], range(self.shape[1] if self.prints_row else 0)
        return [NumberSlot(left + (column + 1) * pitch - 0.1, y, pitch - 0.18) for column in columns]

    @property
    def _number_width(self) -> float:
        if self.is_summary and not self.has_unit_number:
            return max(3.3, 7.5 * self.min_font_size)
        if self.keeps_small_digits:
            return self._scale_length(2.45, NUMBER_SIZE)
        return self._scale_length(1.35 if self.is_gate and (self.has_strip or self.is_stacked) else 1.72, NUMBER_SIZE)

    @property
    def _row_height(self) -> float:
        return self._scale_length(0.84 if self.is_gate else 0.7, NUMBER_SIZE)  # a gauge is nearest to its own number

    @property
    def size(self) -> tuple[float, float]:
        """The label's width and height."""
        if self.shape:
            width, height = self._heatmap_size
            height += _HEADER_HEIGHT + self.headroom + self._footer_height + _PADDING
            return max(width, self._header_width) + 2 * _PADDING, height
        if self.has_strip:
            return max(
                3.75, self.symbol_width + 0.15 + self._number_width + 2 * _PADDING
            ), 1.27 + self.headroom + _CHART_HEIGHT
        if self.is_stacked:
            width = max(self.symbol_width, self._number_width + self._names_width) + 2 * self.padding
            return width, self._stacked_symbol_height + self.row_count * self._row_height + 0.2
        symbol_width = self.symbol_width + _EQUALS_WIDTH if self.symbol else 0.0
        brackets = 0.5 if self.has_brackets else 0.0
        height = max(1.1 + self.headroom, self.row_count * self._row_height + 0.36)
        return symbol_width + brackets + self._number_width + self._names_width + 2 * _PADDING, height

    def get_number_slots(self, box: Box) -> list[NumberSlot]:
        """Return the slots of the printed numbers in a label at `box`, from top to bottom."""
        right = box[2] - _PADDING - self._names_width
        if self.has_strip:
            return [NumberSlot(right, box[1] + 0.5 + 0.75 * self.headroom, self._number_width)]
        middle = (box[1] + self._stacked_symbol_height + box[3]) / 2 - (0.05 if self.is_gate else 0.0)
        top, anchor = middle - (self.row_count - 1) * self._row_height / 2, 1.0
        if self.is_stacked:
            right = (box[0] + box[2] + self._number_width - self._names_width) / 2
            anchor = 0.5 if self.row_count == 1 else 1.0
        elif self.has_brackets:
            right -= 0.2
        return [
            NumberSlot(right, top + self._row_height * row, self._number_width, anchor) for row in range(self.row_count)
        ]

    def get_gauge_boxes(self, box: Box) -> list[Box]:
        """Return the gauge box under each number of a gate label at `box`, if the label has no bar chart."""
        slots = self.get_number_slots(box) if self.is_gate and not (self.has_strip or self.shape) else ()
        drop = self._scale_length(0.27, NUMBER_SIZE)
        return [(right - width + 0.1 * anchor, y + drop, right, y + drop + 0.11) for right, y, width, anchor in slots]

    def create_bar_chart(self, box: Box, limit: float) -> UnitBarChart:
        """Return the bar chart of a label at `box`, with the range ±`limit` unless the signal is a gate."""
        return UnitBarChart(
            (box[0] + _PADDING, box[3] - _PADDING - _CHART_HEIGHT, box[2] - _PADDING, box[3] - _PADDING),
            self.is_gate,
            limit,
            self.colours,
        )


def _trace_outline(box: Box, tip: Point | None) -> list[PathCommand]:
    """Return the path of `box` with rounded corners and, if `tip` is given, a tail that ends there."""
    left, top, right, bottom = box
    radius, tail_half_width = 0.2, 0.22
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    x, y = tip or (left + 1, top + 0.5)
    beyond = {0: y < top, 2: y > bottom, 1: x > right, 3: x < left}  # sides count clockwise from the top
    side = next((side for side, is_beyond in beyond.items() if is_beyond), None)
    x = min(max(x, left + radius + tail_half_width), right - radius - tail_half_width)
    y = min(max(y, top + radius + tail_half_width), bottom - radius - tail_half_width)
    commands: list[PathCommand] = [("M", left + radius, top)]
    for index, (dx, dy) in enumerate(((1, 0), (0, 1), (-1, 0), (0, -1))):
        end_x, end_y = corners[(index + 1) % 4]
        if tip and index == side:
            base_x, base_y = (x, end_y) if dx else (end_x, y)
            commands += [("L", base_x - dx * tail_half_width, base_y - dy * tail_half_width), ("L", *tip)]
            commands.append(("L", base_x + dx * tail_half_width, base_y + dy * tail_half_width))
        handle_offset = 0.45 * radius
        commands.append(("L", end_x - dx * radius, end_y - dy * radius))
        handles = (
            end_x - dx * handle_offset,
            end_y - dy * handle_offset,
            end_x - dy * handle_offset,
            end_y + dx * handle_offset,
        )
        commands.append(("C", *handles, end_x - dy * radius, end_y + dx * radius))
    return [*commands, ("Z",)]


def _draw_brackets(label: ValueLabel, slots: Sequence[NumberSlot]) -> Iterator[Path]:
    """Draw square brackets around the column of `slots`."""
    top, bottom, right = slots[0].y - 0.38, slots[-1].y + 0.38 + (0.08 if label.is_gate else 0.0), slots[0].right + 0.2
    for x, serif_length in ((right - slots[0].width - 0.36, 0.13), (right, -0.13)):
        bracket: list[PathCommand] = [
            ("M", x + serif_length, top),
            ("L", x, top),
            ("L", x, bottom),
            ("L", x + serif_length, bottom),
        ]
        yield Path(bracket, Paint(None, label.colours.text, 0.035))


def draw_label_frame(context: RenderContext, label: ValueLabel, box: Box, tip: Point | None) -> list[Shape]:
    """Draw the shapes of `label` that do not depend on its values."""
    theme = context.theme
    shapes: list[Shape] = [
        Path(_trace_outline(box, tip), Paint(theme.card, theme.tint_colour(label.colours.line, 0.65), 0.035))
    ]
    if label.shape:
        y = box[1] + 0.52 + 0.75 * label.headroom
        if label.symbol:
            shapes.append(position_text(context.typeset_line(label.symbol, SYMBOL_SIZE), box[0] + _PADDING, y - 0.06))
        line = context.typeset_line((Span(format_shape(label.shape), theme.muted),), _SHAPE_SIZE)
        if len(label.shape) > 2:
            return [*shapes, position_text(line, (box[0] + box[2]) / 2, box[3] - 0.4, 0.5)]
        return [*shapes, position_text(line, box[2] - _PADDING, y, 1)]
    slots = label.get_number_slots(box)
    if label.has_strip:
        shapes += draw_bar_background(context, label.create_bar_chart(box, 1))
        if label.symbol:
            shapes.append(
                position_text(context.typeset_line(label.symbol, SYMBOL_SIZE), box[0] + _PADDING, slots[0].y - 0.06)
            )
        return shapes
    middle = (slots[0].y + slots[-1].y) / 2
    if label.symbol and label.is_stacked:
        line = context.typeset_line(label.symbol, SYMBOL_SIZE)
        shapes.append(position_text(line, (box[0] + box[2]) / 2, box[1] + 0.44 + 0.75 * label.headroom, 0.5))
    elif label.symbol:
        line = context.typeset_line((*label.symbol, Span("{}=", theme.ink, "maths")), SYMBOL_SIZE)
        shapes.append(
            position_text(line, box[0] + _PADDING + label.symbol_width + _EQUALS_WIDTH - 0.08, middle - 0.03, 1)
        )
    if label.has_brackets:
        shapes += _draw_brackets(label, slots)
    names_x = box[2] - label.padding - max((line.width for line in label.names), default=0.0)
    shapes += [position_text(line, names_x, slot.y) for line, slot in zip(label.names, slots, strict=False)]
    background = Paint(theme.tint_colour(label.colours.line, TRACK_TINT))
    return shapes + [
        Rect(left, top, right - left, bottom - top, background)
        for left, top, right, bottom in label.get_gauge_boxes(box)
    ]


def _draw_slot_text(context: RenderContext, slot: NumberSlot, spans: Spans, size: float = NUMBER_SIZE) -> Text:
    """Typeset `spans` right-aligned in `slot`, scaled down if they are wider than it."""
    line = context.typeset_line(spans, size)
    line = context.typeset_line(spans, size * slot.width / line.width) if line.width > slot.width else line
    return position_text(line, slot.right - (1 - slot.anchor) * slot.width, slot.y, slot.anchor)


def _format_slot_value(context: RenderContext, label: ValueLabel, width: float, value: float) -> str:
    """Format `value` for a slot of `width`. At the minimum font size, digits are dropped until the text fits."""
    text = format_value(value, label.keeps_small_digits, label.extra_digits)
    if not context.min_font_size or not math.isfinite(value):
        return text
    mantissa, _, exponent = f"{value:.0e}".partition("e")
    decimals = len(text.partition(".")[2]) if "e" not in text else 0
    candidates = [text, *(f"{value:z.{count}f}".replace("-", "−") for count in reversed(range(decimals)))]
    for candidate in candidates:
        if context.typeset_line((Span(candidate, kind="bold"),), 0).width <= width + 0.15:
            return candidate
    return f"{mantissa}e{int(exponent)}".replace("-", "−")


def _select_slice(label: ValueLabel, values: Sequence[float], unit: int) -> list[float]:
    """Return the matrix row or image channel of `values` at index `unit`, or at 0 if the first axis is not units."""
    length, index = len(values) // label.shape[0], unit if label.has_unit_number else 0
    return list(values[index * length : (index + 1) * length])


def _draw_heatmap_content(
    context: RenderContext, label: ValueLabel, box: Box, values: Sequence[float], unit: int, limit: float
) -> list[Shape]:
    """Draw the heat map of `label`, with the frame and the numbers of the row `unit`."""
    theme, heatmap, selected = context.theme, label.create_heatmap(box, limit), _select_slice(label, values, unit)
    shapes = draw_tiles(theme, heatmap, values if len(label.shape) == 2 else selected)
    if not label.has_selected_row:
        return shapes
    shapes += draw_row_frame(theme, heatmap, unit)
    for slot, value in zip(label.get_row_slots(box, unit), selected, strict=False):
        colour = get_number_colour(theme, value / limit) if slot.y < heatmap.box[3] else theme.ink
        span = Span(_format_slot_value(context, label, slot.width, value), colour, "bold")
        shapes.append(_draw_slot_text(context, slot, (span,), _TILE_NUMBER_SIZE))
    return shapes


def select_printed_values(label: ValueLabel, values: Sequence[float], unit: int) -> list[float]:
    """Return the entries of `values` that `label` prints as numbers when `unit` is selected."""
    if label.shape:
        return _select_slice(label, values, unit) if label.prints_row else []
    if not label.is_summary:
        return list(values)
    return [values[unit]] if label.has_unit_number else []


def draw_label_content(
    context: RenderContext, label: ValueLabel, box: Box, values: Sequence[float], unit: int, limit: float
) -> list[Shape]:
    """Draw the shapes of `label` that depend on `values` and `unit`."""
    if label.shape:
        return _draw_heatmap_content(context, label, box, values, unit, limit)
    ink, slots, shapes = context.theme.ink, label.get_number_slots(box), list[Shape]()
    printed_values = select_printed_values(label, values, unit)
    for (left, top, right, bottom), value in zip(label.get_gauge_boxes(box), printed_values, strict=False):
        if value > 0.002:
            shapes.append(Rect(left, top, (right - left) * min(1.0, value), bottom - top, Paint(label.colours.line)))
    for slot, value in zip(slots, printed_values, strict=False):
        shapes.append(
            _draw_slot_text(context, slot, (Span(_format_slot_value(context, label, slot.width, value), ink, "bold"),))
        )
    if label.has_strip:
        chart = label.create_bar_chart(box, limit)
        shapes += draw_bars(chart, values)
        if label.has_unit_number:
            shapes += draw_unit_marker(context, chart, values, unit)
    if label.is_summary and not label.has_unit_number:
        low, high = (_format_slot_value(context, label, 0.38 * slots[0].width, f(values)) for f in (min, max))
        shapes.append(
            _draw_slot_text(context, slots[0], context.format_message("range", low=low, high=high), _RANGE_SIZE)
        )
    return shapes


def draw_value_label(
    context: RenderContext,
    label: ValueLabel,
    box: Box,
    tip: Point | None,
    values: Sequence[float],
    unit: int,
    limit: float,
) -> Group:
    """Draw `label` in `box`, with a tail to `tip`. `limit` is the range of a signed bar chart."""
    numbers = select_printed_values(label, values, unit)
    name = to_plain_text(label.symbol)
    texts = ", ".join(format_value(number, label.keeps_small_digits, label.extra_digits) for number in numbers)
    attributes = {
        "data-signal": label.signal,
        "data-value": " ".join(map(repr, _select_slice(label, values, unit) if label.has_selected_row else numbers)),
        "aria-label": " = ".join(filter(None, (name, texts))) or context.messages("input"),
    }
    return Group(
        "value",
        [*draw_label_frame(context, label, box, tip), *draw_label_content(context, label, box, values, unit, limit)],
        attributes,
    )
