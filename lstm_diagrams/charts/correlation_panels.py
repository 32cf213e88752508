"""The units that correlate best with a label, and passages coloured by the best of them."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from lstm_diagrams.charts.axes import draw_colour_bar, format_signal, format_tick
from lstm_diagrams.charts.canvas import LABEL_SIZE, Canvas
from lstm_diagrams.charts.colour_scales import ColourScale, choose_text_colour, create_colour_scale, round_up
from lstm_diagrams.charts.statistics_columns import PAGE_WIDTH
from lstm_diagrams.charts.time_axis import has_word_tokens
from lstm_diagrams.diagram.token_row import format_token
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.unit_ranking import Passage, RankedUnit, UnitRanking
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.theme import mix_colours

_TOP, _PITCH, _BARS_RIGHT, _HISTOGRAM_LEFT, _HISTOGRAM_RIGHT, _BIN_COUNT = 2.1, 1.4, 17.0, 19.2, 29.7, 32
_CHIPS_LEFT, _CHIP_HEIGHT, _LINE_PITCH, _CHIP_SIZE, _MAX_TINT = 4.2, 0.92, 1.45, 0.56, 0.62
_MAX_MEAN_TOKEN_LENGTH = 9  # longer labels are dates, which a passage leaves out


def format_correlation(value: float) -> str:
    """Format Pearson's r with its sign."""
    return f"{value:+z.2f}".replace("-", "−")


def draw_ranking(
    formatter: SignalFormatter,
    ranking: UnitRanking,
    format_unit: Callable[..., Spans],
    legend: tuple[Spans, Spans],
    control: tuple[float, Spans] | None,
) -> Block:
    """Draw the top correlations of `ranking`, and those units' values at marked and unmarked steps.

    `legend` holds the labels of the two groups of steps.
    """
    canvas, message, state = (
        Canvas(formatter.context),
        formatter.context.format_message,
        ranking.units[0].direction.state,
    )
    theme, colour, letter = canvas.theme, formatter.get_colours(state).line, format_signal(formatter, state)
    best, others = ranking.units[: len(ranking.values)], ranking.units[len(ranking.values) :]
    canvas.add_heading(
        message("stats_best_units", theme.ink, True), message("stats_of", count=len(ranking.units)), 0.4, 20
    )
    left = min(8.5, 1.6 + max(3.0, *(canvas.measure_text(format_unit(ranked, True)) for ranked in best)))
    width, bottom = _BARS_RIGHT - left, _TOP + (len(best) + bool(others)) * _PITCH
    canvas.add_rect(0, _TOP, PAGE_WIDTH, _PITCH, canvas.tint_colour(colour, 0.1), 0.12)
    canvas.add_text(message("stats_correlation_axis", signal=letter), left, _TOP - 0.5, max_width=width)
    canvas.add_line([(left, bottom - 0.15), (left + width, bottom - 0.15)], theme.muted)
    for tick in (0, 0.5, 1):
        x = left + tick * width
        canvas.add_line([(x, bottom - 0.15 if tick else _TOP), (x, bottom)], theme.muted)  # a grid would cross values
        canvas.add_text(format_tick(tick), x, bottom + 0.45, 0.5)
    for index, ranked in enumerate(best):
        y, length, is_first = _TOP + (index + 0.5) * _PITCH, abs(ranked.correlation) * width, index == 0
        with canvas.open_group("unit-row", unit=ranked.unit, value=ranked.correlation):
            canvas.add_text(str(index + 1), 0.25, y)
            canvas.add_text(format_unit(ranked, is_first), 0.9, y, max_width=left - 1.2)
            canvas.add_rect(left, y - 0.28, length, 0.56, colour if is_first else canvas.tint_colour(colour, 0.5))
            value = canvas.create_spans(format_correlation(ranked.correlation), theme.ink, is_first)
            x = left + length + 0.25
            if control and 0 < (left + control[0] * width) - x + 0.15 < canvas.measure_text(value) + 0.3:
                x = left + control[0] * width + 0.2
            canvas.add_text(value, x, y)
    if others:
        canvas.add_text(message("stats_others", count=len(others)), 0.9, bottom - _PITCH / 2, max_width=left - 1.2)
        for size in sorted({round(abs(ranked.correlation), 3) for ranked in others}):
            canvas.add_line([(left + size * width, bottom - 1), (left + size * width, bottom - 0.4)], colour)
    if control:
        x, text = left + control[0] * width, canvas.create_spans(f"{control[0]:.2f} ", theme.ink, True) + control[1]
        canvas.add_line([(x, _TOP), (x, bottom)], theme.ink, 0.04, (0.14, 0.1))
        canvas.add_text(text, max(x - 0.5, 0), bottom + 1.15, max_width=PAGE_WIDTH - x)
    _draw_distributions(canvas, ranking, colour, letter, legend)
    return canvas.to_block(PAGE_WIDTH, bottom + (1.5 if control else 0.8))


def _draw_distributions(
    canvas: Canvas, ranking: UnitRanking, colour: str, letter: Spans, legend: Sequence[Spans]
) -> None:
    left, width, bottom = _HISTOGRAM_LEFT, _HISTOGRAM_RIGHT - _HISTOGRAM_LEFT, _TOP + len(ranking.values) * _PITCH
    magnitudes = np.nan_to_num(np.abs(ranking.values))
    limit, x = (
        round_up(float(np.quantile(magnitudes, 0.99))),
        left + 0.35 + canvas.add_text(letter, left, _TOP - 0.55, size=0.64),
    )
    for text, fill in zip(legend, (colour, canvas.neutral), strict=True):
        canvas.add_rect(x, _TOP - 0.68, 0.36, 0.36, fill)
        x += 1 + canvas.add_text(text, x + 0.5, _TOP - 0.5, max_width=4.2)
    signs = ("≤ ", "", "≥ ") if magnitudes.max() > limit else ("", "", "")
    for position, sign in zip((0, 0.5, 1), signs, strict=True):
        x = left + position * width
        canvas.add_line([(x, _TOP), (x, bottom)], canvas.theme.rule)
        canvas.add_text(
            sign + format_tick((2 * position - 1) * limit), x, bottom + 0.45, 0.75 if position == 1 else 0.5
        )
    for index, values in enumerate(np.clip(ranking.values, -limit, limit)):
        y, pitch = _TOP + (index + 0.5) * _PITCH, width / _BIN_COUNT
        for is_marked, fill in ((True, colour), (False, canvas.neutral)):
            counts = np.histogram(values[ranking.is_marked == is_marked], _BIN_COUNT, (-limit, limit))[0]
            for bin_index, height in enumerate((0.58 * counts / counts.max()).tolist()):
                canvas.add_rect(left + bin_index * pitch, y - height if is_marked else y, pitch + 0.01, height, fill)
        canvas.add_line([(left, y), (left + width, y)], canvas.neutral)


def draw_passages(formatter: SignalFormatter, ranking: UnitRanking, batch: BatchTrace, unit_name: Spans) -> Block:
    """Draw each passage of `ranking`, coloured by the top-ranked unit, with a bracket under the marked steps."""
    context, canvas, best = formatter.context, Canvas(formatter.context), ranking.units[0]
    theme, scale = canvas.theme, _create_tint_scale(formatter, ranking.passages, best)
    bar, letter = draw_colour_bar(context, scale), format_signal(formatter, best.direction.state)
    remark = context.format_message("stats_coloured_by", signal=letter, unit=unit_name)
    canvas.add_heading(
        context.format_message("stats_examples", theme.ink, True), remark, 0.5, PAGE_WIDTH - bar.width - 0.5
    )
    canvas.add_block(bar, PAGE_WIDTH - bar.width, 0)
    y = 1.2
    for kind, passages in groupby(ranking.passages, lambda passage: passage.kind):
        canvas.add_line([(0, y), (PAGE_WIDTH, y)], theme.rule)
        y += 0.4
        canvas.add_text(context.format_message(f"stats_{kind}"), 0, y + _CHIP_HEIGHT / 2, max_width=_CHIPS_LEFT - 0.3)
        for passage in passages:
            with canvas.open_group("passage", sample=passage.sample):
                y = _draw_passage(canvas, passage, batch, scale, y)
    return canvas.to_block(PAGE_WIDTH, y - 0.1)


def _create_tint_scale(formatter: SignalFormatter, passages: Sequence[Passage], best: RankedUnit) -> ColourScale:
    theme, values = formatter.context.theme, np.nan_to_num(np.concatenate([passage.values for passage in passages]))
    scale = create_colour_scale(theme, formatter.get_colours(best.direction.state), False, values)
    return scale._replace(colours=tuple(mix_colours(theme.card, colour, _MAX_TINT) for colour in scale.colours))


def _draw_passage(canvas: Canvas, passage: Passage, batch: BatchTrace, scale: ColourScale, y: float) -> float:
    """Draw the coloured tokens of `passage` starting at `y`, and return the y coordinate below them."""
    context, steps, sample = canvas.context, passage.steps, batch.inputs[passage.sample]
    tokens = [] if sample.tokens is None else list(map(str, sample.tokens[steps.start : steps.stop]))
    source = f"#{passage.sample}" + (f", {steps[0]}–{steps[-1]}" if len(steps) < len(sample.x) else "")
    right = PAGE_WIDTH - max(1.8, canvas.add_text(source, PAGE_WIDTH, y + _CHIP_HEIGHT / 2, 1, 0.96 * LABEL_SIZE) + 0.4)
    if tokens and sum(map(len, tokens)) <= _MAX_MEAN_TOKEN_LENGTH * len(tokens):
        texts = ["" if token == " " else format_token(context, token) for token in tokens]
        padding, gap = (0.42, 0.05) if has_word_tokens(tokens) else (0.06, 0.0)
        widths = [max(canvas.measure_text(text, _CHIP_SIZE) + padding, 0.3) for text in texts]
    else:
        pitch = (right - _CHIPS_LEFT - 0.01) / max(len(steps), min(int(batch.lengths.max()), 64), 16)
        texts, widths, gap = [""] * len(steps), [float(pitch)] * len(steps), 0.03
    x, boxes = _CHIPS_LEFT, []
    for step, text, width, value, level in zip(
        steps, texts, widths, passage.values, scale.compute_levels(passage.values), strict=True
    ):
        if x + width > right:
            x, y = _CHIPS_LEFT, y + _LINE_PITCH
        with canvas.open_group("token", step=step, value=float(value)):
            canvas.add_rect(x, y, width - gap, _CHIP_HEIGHT, scale.colours[level], 2 * gap)
            spans = canvas.create_spans(text, choose_text_colour(canvas.theme, scale.colours[level]))
            canvas.add_text(spans, x + (width - gap) / 2, y + _CHIP_HEIGHT / 2, 0.5, _CHIP_SIZE)
        boxes.append((x, x + width - gap, y + _CHIP_HEIGHT))
        x += width
    for (is_marked, top), run in groupby(
        zip(passage.is_marked, boxes, strict=True), lambda pair: (pair[0], pair[1][2])
    ):
        edges = [edge for _, box in run for edge in box[:2]]
        if is_marked:
            corners = [(edges[0], top + 0.06), (edges[0], top + 0.24), (edges[-1], top + 0.24), (edges[-1], top + 0.06)]
            canvas.add_line(corners, canvas.theme.ink, 0.06)
    return y + _LINE_PITCH
