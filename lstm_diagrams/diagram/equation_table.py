"""A cell's equations as a table. Each row has a role name, a formula and, with values, one unit's arithmetic."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from lstm_diagrams.diagram.arithmetic import count_numbers, format_arithmetic_spans
from lstm_diagrams.diagram.emphasis import FADED_OPACITY, Subgraph, collect_equation_nodes
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.scene.labels import create_label, draw_text
from lstm_diagrams.scene.page_layout import Block, draw_paragraph, stack_horizontally, stack_vertically
from lstm_diagrams.scene.shapes import Group, Paint, Rect, Shape
from lstm_diagrams.styling.render_context import (
    EQUATION_SIZE,
    MIDLINE_RATIO,
    TEXT_SIZE,
    RenderContext,
    Spans,
)
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.fonts import EM
from lstm_diagrams.typesetting.formula_wrapping import wrap_formula
from lstm_diagrams.typesetting.line_layout import Line, Span, to_plain_text

_ARITHMETIC_SIZE = 0.6
_ROW_HEIGHT = 1.2
_COLUMN_GAP = 2.2
_ARITHMETIC_GAP = 1.2  # between the formulas and the arithmetic
_NUMBER_WIDTH = 3.1 * _ARITHMETIC_SIZE
_CONTINUATION_INDENT = 1.0  # of a wrapped line, from the equals sign


class _EquationRow(NamedTuple):
    signal: str
    name: Line
    formula: Line
    left_width: float  # the width of the formula's left side
    numbers: Line
    result_width: float
    reserved_width: float  # for `numbers`; the same at every step


def _pad_marked_spans(spans: Spans, marked: Collection[int]) -> Spans:
    """Add space around each run of `spans` whose indices are in `marked`, for its highlight box."""

    def get_space(index: int, neighbour: int) -> str:
        if index not in marked or neighbour in marked or not 0 <= neighbour < len(spans):
            return ""
        # An operator already has space around it.
        return r"\, " if spans[neighbour].text.startswith(" ") else r"\; "

    return tuple(
        span._replace(text=get_space(index, index - 1) + span.text + get_space(index, index + 1))
        for index, span in enumerate(spans)
    )


def _measure_terms(context: RenderContext, terms: Sequence[Span]) -> float:
    """Return the width to reserve for the arithmetic `terms`, whatever their numbers are."""
    return sum(
        _NUMBER_WIDTH * count_numbers(span) + 0.4
        if span.kind != "maths"
        else context.typeset_line([span], _ARITHMETIC_SIZE).width + 0.2
        for span in terms
    )


def _typeset_row(
    formatter: SignalFormatter, signal: str, values: StepValues | None, marked: Collection[int]
) -> _EquationRow:
    context = formatter.context
    left, right = formatter.notation.format_equation(signal)
    formula = context.typeset_line(
        formatter.colour_terms(_pad_marked_spans((*left, Span(" = ", "", "maths"), *right), marked)), EQUATION_SIZE
    )
    result, terms = format_arithmetic_spans(formatter, signal, values)
    numbers = context.typeset_line((*result, *terms), _ARITHMETIC_SIZE)
    reserved_width = _measure_terms(context, terms)
    if result:
        reserved_width += _NUMBER_WIDTH * count_numbers(result[0]) + (0.4 if count_numbers(result[0]) > 1 else 0)
    name, left_width = (
        context.typeset_line(formatter.format_role_name(signal), TEXT_SIZE),
        context.typeset_line(left, EQUATION_SIZE).width,
    )
    return _EquationRow(
        signal, name, formula, left_width, numbers, context.typeset_line(result, _ARITHMETIC_SIZE).width, reserved_width
    )


def _typeset_block_row(formatter: SignalFormatter, call: str) -> _EquationRow:
    """Typeset the definition of the block whose result, in one of its calls, is the signal `call`."""
    context, block_call = formatter.context, formatter.cell.nodes[call].block_call
    assert block_call is not None
    left, right = formatter.notation.format_block(block_call.name)
    formula = context.typeset_line(formatter.colour_terms((*left, Span(" = ", "", "maths"), *right)), EQUATION_SIZE)
    name = formatter.format_block_name(block_call.name)
    name = (
        ()
        if to_plain_text(name) == block_call.name
        else tuple(span._replace(kind="words") if span.kind == "bold" else span for span in name)
    )
    name_line, no_numbers = context.typeset_line(name, TEXT_SIZE), context.typeset_line((), _ARITHMETIC_SIZE)
    return _EquationRow(call, name_line, formula, context.typeset_line(left, EQUATION_SIZE).width, no_numbers, 0, 0)


def _draw_highlights(
    formatter: SignalFormatter, line: Line, marked: Collection[int], x: float, y: float
) -> list[Shape]:
    """Draw a box behind each run of spans of `line` whose indices are in `marked`."""
    theme, boxes = formatter.context.theme, list[list[float]]()
    is_previous_marked = False
    for glyph in sorted(line.glyphs, key=lambda glyph: (glyph.span, glyph.x)):
        start, end = (
            x + line.size * offset / EM
            for offset in (glyph.x + edge * glyph.scale for edge in (glyph.glyph.left, glyph.glyph.right))
        )
        if glyph.span in marked and is_previous_marked:
            boxes[-1][1] = max(boxes[-1][1], end)
        elif glyph.span in marked:
            boxes.append([start, end])
        is_previous_marked = glyph.span in marked
    paint = Paint(theme.tint_colour(theme.accent, 0.12), theme.accent, 0.035, (0.1, 0.1))
    return [Rect(start - 0.1, y - 0.45, end - start + 0.2, 1.04, paint, 0.2) for start, end in boxes]


def _draw_column(
    formatter: SignalFormatter,
    rows: Sequence[_EquationRow],
    heading: Spans,
    highlighted: Subgraph | None,
    marks: Mapping[str, Collection[int]],
) -> Block:
    """Draw `rows` as one column, aligned at their equals signs."""
    name_width = max(row.name.width for row in rows)
    equals_x = (name_width + 0.8 if name_width else 0) + max(row.left_width for row in rows)
    formula_end = equals_x + max(row.formula.width - row.left_width for row in rows)
    reserved_width = max(row.reserved_width for row in rows)
    y, shapes = 0.0, list[Shape]()
    if heading:
        if reserved_width:
            shapes.append(draw_text(formatter.context, heading, TEXT_SIZE, formula_end + _ARITHMETIC_GAP, 0.3))
        y = 0.8
    for row in rows:
        pitch = max(_ROW_HEIGHT, row.formula.ascent + row.formula.descent + 0.15)
        middle, x = y + pitch / 2 - 0.08, equals_x - row.left_width
        parts: list[Shape] = [
            Group("mark", _draw_highlights(formatter, row.formula, marks.get(row.signal, ()), x, middle))
        ]
        baseline = middle + MIDLINE_RATIO * EQUATION_SIZE
        parts += [create_label(row.name, 0, baseline - MIDLINE_RATIO * TEXT_SIZE), create_label(row.formula, x, middle)]
        # Scale long arithmetic down, so that the table's size is the same at every step.
        start = max(0.0, _NUMBER_WIDTH - row.result_width)
        size = _ARITHMETIC_SIZE * min(1, (reserved_width - start) / (row.numbers.width or 1))
        numbers = create_label(
            formatter.context.typeset_line(row.numbers.spans, size),
            formula_end + _ARITHMETIC_GAP + start,
            baseline - MIDLINE_RATIO * size,
        )
        parts.append(Group("arithmetic", [numbers], {"data-signal": row.signal}))
        shapes.append(
            Group(
                "equation",
                parts,
                opacity=1.0 if highlighted is None or row.signal in highlighted.nodes else FADED_OPACITY,
            )
        )
        y += pitch
    return Block(formula_end + (_ARITHMETIC_GAP + reserved_width if reserved_width else 0), y, shapes)


def _draw_wrapped_row(
    formatter: SignalFormatter, row: _EquationRow, equals_x: float, width: float, marked: Collection[int]
) -> Block:
    """Draw the formula of `row` with its arithmetic under it. Both have "=" at `equals_x`, and wrap at `width`."""
    context, indent, shapes, y = formatter.context, equals_x + _CONTINUATION_INDENT, list[Shape](), 0.0
    x, right, spans = equals_x - row.left_width, 0.0, row.formula.spans
    lines = wrap_formula(spans, lambda part: context.typeset_line(part, EQUATION_SIZE).width, width - x, width - indent)
    for start, part in lines.items():
        line = context.typeset_line(part, EQUATION_SIZE)
        pitch = max(1.05, line.ascent + line.descent + 0.15)
        middle, indices = y + pitch / 2 - 0.08, {index - start for index in marked}
        shapes += [Group("mark", _draw_highlights(formatter, line, indices, x, middle)), create_label(line, x, middle)]
        right, x, y = max(right, x + line.width), indent, y + pitch
    x, spans, labels = max(0.0, equals_x - row.result_width), row.numbers.spans, list[Shape]()
    first_width = width - max(0.0, equals_x - _NUMBER_WIDTH)
    lines = wrap_formula(spans, partial(_measure_terms, context), first_width, width - indent) if spans else {}
    for part in lines.values():
        line = context.typeset_line(part, _ARITHMETIC_SIZE)
        labels.append(create_label(line, x, y + 0.42))
        right, x, y = max(right, x + line.width), indent, y + 0.95
    return Block(right, y, [*shapes, Group("arithmetic", labels, {"data-signal": row.signal})])


def _draw_wrapped_column(
    formatter: SignalFormatter,
    rows: Sequence[_EquationRow],
    highlighted: Subgraph | None,
    marks: Mapping[str, Collection[int]],
    width: float,
    has_names_above: bool,
) -> Block:
    """Draw `rows` within `width`. The names are above the formulas if `has_names_above` or if a formula must wrap."""
    has_numbers = any(row.numbers.glyphs for row in rows)
    left_width = max(_NUMBER_WIDTH + 0.15 if has_numbers else 0.0, *(row.left_width for row in rows))
    name_width = max(row.name.width for row in rows) + 0.6
    right_width = max(row.formula.width - row.left_width for row in rows)
    has_name_column = not has_names_above and name_width + left_width + right_width <= width
    equals_x, blocks = left_width + (name_width if has_name_column else 0.0), []
    for row in rows:
        block = _draw_wrapped_row(formatter, row, equals_x, width, marks.get(row.signal, ()))
        top = 0.8 if row.name.glyphs and not has_name_column else 0.0
        shapes = [create_label(row.name, 0, 0.35 if top else 0.47), block.move_to(0, top)]
        equation = Group(
            "equation", shapes, opacity=1.0 if highlighted is None or row.signal in highlighted.nodes else FADED_OPACITY
        )
        block_width = width if has_numbers else 0.0  # the same at every step
        blocks.append(Block(max(block.width, row.name.width, block_width), top + block.height, [equation]))
    return stack_vertically(blocks, 0.5 if has_names_above else 0.2, 0)


def draw_equation_table(
    formatter: SignalFormatter,
    width: float,
    values: StepValues | None = None,
    signals: Sequence[str] | None = None,
    highlighted: Subgraph | None = None,
    marks: Mapping[str, Collection[int]] = {},
    has_names_above: bool = False,
) -> Block:
    """Lay out the equations in as many columns as fit `width`. `marks` gives the span indices to highlight in each.

    With `has_names_above` and a page width, there is one column, with each name above its formula.
    """
    cell, signals = formatter.cell, signals or formatter.cell.equations
    printed = {name for signal in signals for name in collect_equation_nodes(cell, signal)}
    calls = {
        node.block_call.name: node.signal for node in cell.nodes.values() if node.block_call and node.signal in printed
    }
    rows = [_typeset_block_row(formatter, call) for call in calls.values()]
    rows += [_typeset_row(formatter, signal, values, marks.get(signal, ())) for signal in signals]
    shows_unit = values is not None and values.unit_count > 1 and any(row.reserved_width for row in rows)
    heading = (
        formatter.context.format_message("unit_of", unit=values.unit, top=values.unit_count - 1)
        if values and shows_unit
        else ()
    )
    for column_count in range(min(3, math.ceil(len(rows) / 3)), 0, -1):
        row_count = math.ceil(len(rows) / column_count)
        columns = [
            _draw_column(formatter, rows[index : index + row_count], heading, highlighted, marks)
            for index in range(0, len(rows), row_count)
        ]
        table = stack_horizontally(columns, _COLUMN_GAP, 0)
        if table.width <= width and not has_names_above:
            return table
    context = formatter.context
    max_width = min(width or math.inf, math.inf if context.is_slide else context.available_width)
    if context.page_width is None or (table.width <= max_width and not has_names_above):
        return table
    column = _draw_wrapped_column(formatter, rows, highlighted, marks, max_width, has_names_above)
    return stack_vertically([draw_paragraph(context, heading, TEXT_SIZE), column], 0.1, 0)
