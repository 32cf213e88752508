"""The page of the units that correlate best with a label."""

from collections.abc import Sequence

import numpy as np

from lstm_diagrams.charts.axes import format_signal
from lstm_diagrams.charts.correlation_panels import draw_passages, draw_ranking, format_correlation
from lstm_diagrams.commands.statistics.page import PageContent, describe_batch, format_bold, format_names
from lstm_diagrams.commands.statistics.runs import MeasuredSubject
from lstm_diagrams.runtime.unit_ranking import RankedUnit, measure_random_control, rank_by_correlation
from lstm_diagrams.scene.page_layout import join_messages, stack_vertically
from lstm_diagrams.styling.render_context import RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_STRONG_CORRELATION, _WEAK_CORRELATION = 0.8, 0.3


def build_correlation_page(context: RenderContext, subjects: Sequence[MeasuredSubject]) -> PageContent:
    """Rank the units of the last subject. The control is the first of two subjects, or else random weights."""
    ink, names, (_, batch, directions, targets) = context.theme.ink, format_names(context, subjects), subjects[-1]
    assert targets is not None

    def format_unit(ranked: RankedUnit, is_bold: bool = False) -> Spans:
        direction, parts = ranked.direction, []
        if len({item.position[0] for item in directions}) > 1:
            parts.append(context.format_message("stats_layer", ink, is_bold, layer=direction.position[0]))
        if any(item.is_backward for item in directions):
            parts.append(context.format_message("backward" if direction.is_backward else "forward", ink, is_bold))
        return join_messages(context, [*parts, context.format_message("unit", ink, is_bold, unit=ranked.unit)], "space")

    ranking = rank_by_correlation(batch, directions, targets)
    best, control = ranking.units[0], _measure_control(context, subjects, names)
    formatter = SignalFormatter(context, subjects[-1].select_direction(best.direction))
    size, letter = abs(best.correlation), format_signal(formatter, best.direction.state)
    strength = "strong" if size >= _STRONG_CORRELATION else "partial" if size >= _WEAK_CORRELATION else "weak"
    value = format_bold(context, format_correlation(best.correlation))
    sentences = [
        context.format_message(f"stats_match_{strength}", ink, unit=format_unit(best, True), signal=letter, value=value)
    ]
    if control:
        key = "stats_control" if round(size, 2) > round(control[0], 2) else "stats_control_equal"
        sentences.append(context.format_message(key, ink, value=f"{control[0]:.2f}", source=control[1]))
    is_binary = targets.is_binary
    legend_keys = ("stats_marked", "stats_unmarked") if is_binary else ("stats_above_mean", "stats_unmarked")
    legend = context.format_message(legend_keys[0]), context.format_message(legend_keys[1])
    blocks = [draw_ranking(formatter, ranking, format_unit, legend, control)]
    if ranking.passages:
        blocks.append(draw_passages(formatter, ranking, batch, format_unit(best)))
    label = context.typesetter.make_printable(targets.name[:80]).replace("␣", " ")
    title = context.format_message("stats_match_named" if label else "stats_match_title", ink, name=label)
    count = context.format_message(
        "stats_label_count", count=f"{ranking.is_marked.sum():,}", total=f"{len(targets.values):,}"
    )
    notes = [
        context.format_message("stats_bracket" if is_binary else "stats_bracket_mean"),
        context.format_message("stats_by_sample" if targets.starts is None else "stats_by_step"),
        context.format_message("stats_match_note"),
    ]
    return PageContent(
        join_messages(context, [names[-1], title]),
        join_messages(context, [describe_batch(context, batch), count if is_binary else ()], "space"),
        join_messages(context, sentences, "space"),
        stack_vertically(blocks, 0.5, 0),
        [join_messages(context, notes, "space")],
    )


def _measure_control(
    context: RenderContext, subjects: Sequence[MeasuredSubject], names: Sequence[Spans]
) -> tuple[float, Spans] | None:
    """Return the control's largest |r|, and the phrase that names it."""
    _, batch, directions, targets = subjects[0]
    assert targets is not None
    if len(subjects) > 1:
        size = max(float(np.abs(item.correlations).max()) for item in directions if item.correlations is not None)
        return size, context.format_message("stats_control_subject", context.theme.ink, name=names[0][0].text)
    if batch.model.seed is not None or (random_size := measure_random_control(batch, directions, targets)) is None:
        return None
    return random_size, context.format_message("stats_control_random", context.theme.ink)
