"""The input's tokens in a row, with the current one marked."""

from collections.abc import Callable, Sequence

from lstm_diagrams.scene.labels import create_label, draw_text
from lstm_diagrams.scene.page_layout import Block, stack_horizontally, stack_vertically
from lstm_diagrams.scene.shapes import Group, Paint, Rect
from lstm_diagrams.styling.date_format import create_date_formatter, parse_dates
from lstm_diagrams.styling.render_context import CAPTION_SIZE, RenderContext
from lstm_diagrams.typesetting.line_layout import Span

_MAX_TOKEN_LENGTH = 20  # characters, on an axis or under a network
_MAX_CHIP_LENGTH = 24  # characters
_MAX_NEIGHBOURS = 200  # on each side; more than fit any row
_HEIGHT, _GAP, _ELLIPSIS_WIDTH = 1.1, 0.1, 0.9


def format_token(context: RenderContext, token: str) -> str:
    """Return a printable form of `token`, truncated to _MAX_TOKEN_LENGTH."""
    text = context.typesetter.make_printable(token[: _MAX_TOKEN_LENGTH + 1])
    text = text.replace("␣", " ") if token == token.strip() else text
    return text if len(text) <= _MAX_TOKEN_LENGTH else text[: _MAX_TOKEN_LENGTH - 1] + "…"


def create_step_formatter(context: RenderContext, tokens: Sequence[str]) -> Callable[[int], str]:
    """Return a function that formats the token of a step, as a date if all `tokens` are dates."""
    if dates := parse_dates(tokens):
        return create_date_formatter(context, dates)
    return lambda step: format_token(context, tokens[step])


def draw_token_chip(context: RenderContext, text: str, colour: str, is_current: bool) -> Block:
    """Draw `text` in a rounded box: in `colour` on grey or, if `is_current`, in bold on the accent colour."""
    theme = context.theme
    line = context.typeset_line(
        [Span(text, theme.background, "bold") if is_current else Span(text, colour)], CAPTION_SIZE
    )
    width = max(0.85, context.typeset_line([Span(text, kind="bold")], CAPTION_SIZE).width + 0.36)
    background = Rect(
        0, 0, width, _HEIGHT, Paint(theme.accent if is_current else theme.tint_colour(theme.key, 0.09)), 0.16
    )
    return Block(width, _HEIGHT, [background, create_label(line, width / 2, _HEIGHT / 2, 0.5)])


def draw_step_caption(
    context: RenderContext, tokens: Sequence[str], step: int, is_current: bool, width: float
) -> Block:
    """Draw the number of `step` and its token, if any. They are stacked vertically if one row exceeds `width`."""
    theme = context.theme
    spans = context.format_message("only_step", theme.ink if is_current else None, is_current, step=step)
    line = context.typeset_line(spans, CAPTION_SIZE)
    number = Block(line.width, _HEIGHT, [create_label(line, 0, _HEIGHT / 2)])
    if not tokens:
        return number
    text = create_step_formatter(context, tokens)(step)
    while (chip := draw_token_chip(context, text, theme.ink, is_current)).width > width and len(text) > 2:
        text = text[:-2] + "…"
    row = stack_horizontally([chip, number], 0.3)
    return row if row.width <= width else stack_vertically([chip, number], 0, 0)


def draw_token_row(context: RenderContext, tokens: Sequence[str], current: range, width: float) -> Block:
    """Draw as many tokens around the `current` steps as fit `width`."""
    theme, dates = context.theme, parse_dates(tokens)

    def format_text(step: int) -> str:
        text = context.typesetter.make_printable(tokens[step][:_MAX_CHIP_LENGTH])
        return f"{text}…" if len(tokens[step]) > _MAX_CHIP_LENGTH else text

    format_chip = create_date_formatter(context, dates) if dates else format_text

    def draw_chip(step: int) -> Block:
        is_current = step in current
        chip = draw_token_chip(
            context, format_chip(step), theme.ink if step < current.start else theme.muted, is_current
        )
        return chip._replace(shapes=[Group("token", chip.shapes, {"aria-current": "step"} if is_current else {})])

    chips, available_width = dict[int, Block](), width - 2 * _ELLIPSIS_WIDTH
    nearby = range(max(0, current.start - _MAX_NEIGHBOURS), min(len(tokens), current.stop + _MAX_NEIGHBOURS))
    # The current values depend on the earlier tokens, so those get three quarters of the width.
    for step in sorted(nearby, key=lambda step: max(current.start - step, 3 * (step - current.stop + 1), 0)):
        block = draw_chip(step)
        if chips and block.width > available_width:
            break
        chips[step], available_width = block, available_width - block.width - _GAP
    ellipsis = Block(
        _ELLIPSIS_WIDTH - _GAP, _HEIGHT, [draw_text(context, [Span("…", theme.muted)], CAPTION_SIZE, 0.1, _HEIGHT / 2)]
    )
    blocks = [chips[step] for step in sorted(chips)]
    if min(chips) > 0:
        blocks.insert(0, ellipsis)
    if max(chips) < len(tokens) - 1:
        blocks.append(ellipsis)
    return stack_horizontally(blocks, _GAP)
