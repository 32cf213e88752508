"""The axis that all panels of a chart share: step numbers and tokens where they fit, or dates."""

from collections.abc import Sequence
from itertools import groupby

from lstm_diagrams.charts.axes import (
    TICK_LENGTH,
    draw_hairlines,
    draw_rotated_label,
    round_up_stride,
    select_multiples,
    typeset_tick_label,
)
from lstm_diagrams.charts.date_ticks import list_date_ticks
from lstm_diagrams.charts.downsampling import compute_group_size
from lstm_diagrams.diagram.token_row import format_token
from lstm_diagrams.scene.labels import create_label, draw_text
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Group, Paint, Shape
from lstm_diagrams.styling.date_format import create_date_formatter, parse_dates
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext
from lstm_diagrams.typesetting.line_layout import Line, Span

_MIN_WIDTH, _DEFAULT_WIDTH, _MAX_WIDTH = 22.0, 29.0, 33.0  # plot widths; only tokens exceed the default
_MAX_STRETCHED_WIDTH = 60.0
MIN_ROTATED_PITCH = 0.66  # between two vertical tokens
_MIN_FONT_SCALE = 0.85  # of horizontal tokens


def has_word_tokens(tokens: Sequence[str]) -> bool:
    """Return whether most `tokens` are words. Character tokens may include a few markers, such as <s>."""
    return 2 * sum(len(token) > 1 for token in tokens) > len(tokens)


class TimeAxis:
    """Maps steps to columns. Long runs have several steps in each column."""

    def __init__(
        self,
        context: RenderContext,
        steps: range,
        tokens: Sequence[str] | None,
        stretch: bool = False,
        resets: Sequence[float] = (),
    ) -> None:
        """`tokens` are those of the whole input. With `stretch`, they may make the plot twice as wide as usual.

        `resets` are the boundaries between steps, such as 3.5, at which the state is reset.
        """
        self._dates = parse_dates(tokens or ())
        tokens = None if self._dates else tokens
        self._context, self.steps, self._tokens = context, steps, tokens
        self.group_size = compute_group_size(len(steps))
        self.width = min(_DEFAULT_WIDTH, max(_MIN_WIDTH, 3.0 * len(steps)))
        self._lines = (
            [self._typeset_token(step) for step in steps] if tokens and len(steps) < 3 * _MAX_STRETCHED_WIDTH else []
        )
        horizontal_pitch = self._compute_horizontal_pitch()
        preferred_width, min_width = (
            len(steps) * min(pitch, MIN_ROTATED_PITCH)
            for pitch in (horizontal_pitch, _MIN_FONT_SCALE * horizontal_pitch)
        )
        if context.plot_width:
            self.width = context.plot_width
            self._lines = self._lines if len(steps) * min(horizontal_pitch, MIN_ROTATED_PITCH) <= self.width else []
        elif min_width > (_MAX_STRETCHED_WIDTH if stretch else _MAX_WIDTH):
            self._lines = []
        else:
            self.width = max(self.width, min(preferred_width, _MAX_WIDTH), min_width)
        self.pitch = self.width / (len(steps) + -len(steps) % self.group_size)
        self.has_hidden_tokens = bool(tokens) and not self._lines
        # The largest font size at which horizontal tokens fit their columns.
        self.horizontal_font_size = TEXT_SIZE * (self.pitch + 1e-9) / horizontal_pitch if self._lines else 0.0
        tick_spacing = max(typeset_tick_label(context, context.format_step(steps[-1])).width + 1.2, 1.9)
        self._tick_stride = round_up_stride(tick_spacing / self.pitch)
        self._date_ticks = list_date_ticks(context, self._dates, steps, self.pitch) if self._dates else []
        self.ticks = [tick.step for tick in self._date_ticks] or list(
            select_multiples(self._tick_stride, steps, context.appearance.step_base)
        )
        self.reset_positions = [self.compute_x(reset) for reset in resets if steps[0] < reset < steps[-1]]

    def compute_x(self, step: float) -> float:
        """Return the x coordinate of the centre of `step`."""
        return (step - self.steps.start + 0.5) * self.pitch

    def format_step(self, step: int) -> str:
        """Return the date of `step`, or else its number."""
        if self._dates:
            return create_date_formatter(self._context, self._dates)(step)
        return self._context.messages("numbered_step", step=self._context.format_step(step))

    def draw_resets(self, top: float, bottom: float) -> Group:
        """Draw a dashed line from `top` to `bottom` at each reset, over a light line for contrast with dark cells."""
        theme, lines = self._context.theme, draw_hairlines([(x, top, x, bottom) for x in self.reset_positions], "")
        paints = (Paint(None, theme.background, 0.14), Paint(None, theme.ink, 0.06, (0.2, 0.12)))
        return Group("reset", [lines._replace(paint=paint) for paint in paints] if self.reset_positions else [])

    def _typeset_token(self, step: int) -> Line:
        token, theme = self._tokens[step] if self._tokens else "", self._context.theme
        return self._context.typeset_line(
            [Span(format_token(self._context, token), theme.ink if token.strip() else theme.muted)], TEXT_SIZE
        )

    def _compute_horizontal_pitch(self) -> float:
        """Return the minimum column width for horizontal tokens. Words need more padding than characters."""
        widths = [line.width for line in self._lines]
        padding = 0.25 if any(len(line.plain) > 1 for line in self._lines) else 0.02
        return max(((a + b) / 2 + padding for a, b in zip(widths, widths[1:] or widths, strict=False)), default=0.0)

    def _draw_tokens(self) -> tuple[list[Shape], float]:
        """Return the token labels, rotated if needed, and their height. If words do not fit, label only the ticks."""
        lines, pitch, size = dict(zip(self.steps, self._lines, strict=False)), self.pitch, self.horizontal_font_size
        has_words = has_word_tokens(self._tokens or ())
        if self.has_hidden_tokens and has_words:
            lines, pitch = {step: self._typeset_token(step) for step in self.ticks}, pitch * self._tick_stride
            size = TEXT_SIZE * pitch / (max(line.width for line in lines.values()) + 0.3)
        degrees, rise = (45, 0.71) if pitch >= 1 and has_words else (90, 1.0)
        shapes: list[Shape] = []
        height = 0.0
        for step, line in lines.items():
            if size >= max(_MIN_FONT_SCALE * TEXT_SIZE, self._context.min_font_size):
                token_label, token_height = (
                    create_label(
                        self._context.typeset_line(line.spans, min(size, TEXT_SIZE)), self.compute_x(step), 0.42, 0.5
                    ),
                    0.9,
                )
            elif degrees == 90 and len(line.plain) == 1 and line.width < pitch - 0.05:
                token_label, token_height = create_label(line, self.compute_x(step), 0.42, 0.5), 0.9
            else:
                token_label, token_height = (
                    draw_rotated_label(line, self.compute_x(step), 0.25 / rise, degrees),
                    rise * line.width + 0.55 / rise,
                )
            if line.glyphs:
                shapes.append(Group("token", [token_label], {"data-step": str(step)}))
                height = max(height, token_height)
        return shapes, height

    def _draw_dates(self) -> Block:
        """Draw the date ticks, and a second row with the day or year wherever it changes and the label fits."""
        context, ticks = self._context, self._date_ticks
        shapes: list[Shape] = [
            draw_hairlines(
                [(self.compute_x(s), 0, self.compute_x(s), TICK_LENGTH) for s in self.ticks], context.theme.muted
            )
        ]
        shapes += [
            create_label(typeset_tick_label(context, tick.label), self.compute_x(tick.step), 0.6, 0.5) for tick in ticks
        ]
        changes = [next(group) for period, group in groupby(ticks, lambda tick: tick.period) if period]
        available_right = float("inf")
        for tick in reversed(changes):  # the first label is the one that may mark no boundary
            line, x = typeset_tick_label(context, tick.period, context.theme.ink), self.compute_x(tick.step)
            if x + line.width / 2 + 0.4 <= available_right:
                shapes.append(create_label(line, x, 1.35, 0.5))
                available_right = x - line.width / 2
        return Block(self.width, 1.75 if changes else 1.0, [Group("date-axis", shapes), self.draw_resets(0, 0.3)])

    def draw_axis(self) -> Block:
        """Draw the tokens, ticks and title below the last panel."""
        if self._dates:
            return self._draw_dates()
        context, (tokens, y) = self._context, self._draw_tokens()
        top = y if self._lines else 0.0
        shapes = [
            draw_hairlines(
                [(self.compute_x(step), top, self.compute_x(step), top + TICK_LENGTH) for step in self.ticks],
                context.theme.muted,
            )
        ]
        numbers = [
            create_label(typeset_tick_label(context, context.format_step(step)), self.compute_x(step), top + 0.6, 0.5)
            for step in self.ticks
        ]
        if tokens and not self._lines:
            tokens = [Group("", tokens, y=0.9)]
        title = draw_text(context, context.format_message("step_axis"), TEXT_SIZE, self.width / 2, y + 1.4, 0.5)
        return Block(
            self.width, y + 1.75, [*tokens, Group("step-axis", [*shapes, *numbers]), self.draw_resets(0, 0.3), title]
        )
