"""A text whose tokens are coloured by one unit's value."""

from collections.abc import Sequence

from lstm_diagrams.charts.axes import HEADING_HEIGHT, draw_colour_bar, format_signal
from lstm_diagrams.charts.colour_scales import choose_text_colour, create_colour_scale, is_unit_interval
from lstm_diagrams.charts.time_axis import TimeAxis, has_word_tokens
from lstm_diagrams.diagram.token_row import format_token
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.labels import create_label, draw_text
from lstm_diagrams.scene.page_layout import Block, draw_paragraph
from lstm_diagrams.scene.shapes import Group, Paint, Rect, Shape
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span

_FONT_SIZE, _HEIGHT, _LEADING = 0.7, 1.1, 1.4
_MAX_ROWS = 24


def draw_coloured_text(
    formatter: SignalFormatter, signal: str, tokens: Sequence[str], axis: TimeAxis, values: Array
) -> tuple[Block, range]:
    """Return a block of `tokens` coloured by `values`, and the range of visible steps.

    Tokens align with the columns of `axis` if they all fit, and wrap otherwise.
    """
    context, theme, steps, width = formatter.context, formatter.context.theme, axis.steps, axis.width
    size = min(_FONT_SIZE, axis.horizontal_font_size)
    if size >= TEXT_SIZE:
        rows = [[(step, _format_chip(context, tokens[step]), axis.pitch) for step in steps]]
    else:
        rows, size = _wrap_tokens(context, tokens, steps, width), _FONT_SIZE
    visible_steps = steps[: sum(map(len, rows))]
    values = values[: len(visible_steps)]
    is_gate = is_unit_interval(formatter.cell, signal, values)
    scale = create_colour_scale(theme, formatter.get_colours(signal), is_gate, values, signs_marked=True)
    levels, bar = scale.compute_levels(values), draw_colour_bar(context, scale)
    title = context.format_message("text_coloured", theme.ink, True, signal=format_signal(formatter, signal))
    underlined = (levels < len(scale.colours) // 2 - 1) & (not is_gate)
    title += (Span(" "), *context.format_message("text_underlined")) if underlined.any() else ()
    title_size = TEXT_SIZE * min(1.15, (width - bar.width - 0.5) / context.typeset_line(title, TEXT_SIZE).width)
    shapes: list[Shape] = [draw_text(context, title, title_size, 0, 0.5), bar.move_to(width - bar.width, 0)]
    top = HEADING_HEIGHT
    if title_size < context.min_font_size:
        paragraph = draw_paragraph(context, title, TEXT_SIZE, width - bar.width - 0.5)
        shapes[0], top = paragraph.move_to(0, 0.1), max(HEADING_HEIGHT, paragraph.height + 0.2)
    for row_index, row in enumerate(rows):
        x, y = 0.0, top + 0.1 + row_index * _LEADING
        for step, text, chip_width in row:
            level = levels[step - steps.start]
            line = context.typeset_line([Span(text, choose_text_colour(theme, scale.colours[level]))], size)
            # Chips overlap, which hides antialiasing seams.
            fill_width = chip_width + 0.03 * (step != row[-1][0])
            parts: list[Shape] = [Rect(x, y, fill_width, _HEIGHT, Paint(scale.colours[level]))]
            if underlined[step - steps.start]:
                parts.append(Rect(x, y + _HEIGHT + 0.06, fill_width, 0.08, Paint(theme.negative)))
            if line.glyphs:
                parts.append(create_label(line, x + chip_width / 2, y + _HEIGHT / 2, 0.5))
            attributes = {"data-step": str(step), "data-value": repr(float(values[step - steps.start]))}
            shapes.append(Group("token", parts, attributes))
            x += chip_width
    text_group = Group("coloured-text", shapes, {"data-signal": signal})
    return Block(width, top + len(rows) * _LEADING, [text_group]), visible_steps


def _format_chip(context: RenderContext, token: str) -> str:
    return "" if token == " " else format_token(context, token)


def _wrap_tokens(
    context: RenderContext, tokens: Sequence[str], steps: range, width: float
) -> list[list[tuple[int, str, float]]]:
    """Wrap tokens into rows of (step, text, width): at a line feed, and preferably after a space."""
    rows: list[list[tuple[int, str, float]]] = [[]]
    padding = 0.4 if has_word_tokens(tokens) else 0.04
    for step in steps:
        text = _format_chip(context, tokens[step])
        chip_width = max(context.typeset_line([Span(text)], _FONT_SIZE).width + padding, 0.3)
        row = rows[-1]
        has_line_break = bool(row) and tokens[step - 1].endswith("\n")
        if has_line_break or sum(chip[2] for chip in row) + chip_width > width:
            if len(rows) == _MAX_ROWS:
                break
            spaces = [index + 1 for index, chip in enumerate(row) if not chip[1] and index > 0.7 * len(row)]
            break_index = spaces[-1] if spaces and not has_line_break else len(row)
            rows[-1:] = row[:break_index], row[break_index:]
        rows[-1].append((step, text, chip_width))
    return rows
