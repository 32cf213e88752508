"""The page of gate statistics: of one subject, of two versions of a model, or of several models."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.charts.axes import format_signal
from lstm_diagrams.charts.canvas import LABEL_SIZE, Canvas
from lstm_diagrams.charts.gate_histograms import draw_histograms
from lstm_diagrams.charts.statistics_columns import (
    MemoryScale,
    arrange_columns,
    create_memory_scale,
    format_percent,
)
from lstm_diagrams.charts.unit_table import UnitTable, list_unit_rows
from lstm_diagrams.commands.statistics.page import PageContent, describe_batch, format_bold, format_names
from lstm_diagrams.commands.statistics.runs import MeasuredSubject
from lstm_diagrams.runtime.statistics import DirectionStatistics
from lstm_diagrams.scene.page_layout import Block, describe_model, draw_paragraph, join_messages, stack_vertically
from lstm_diagrams.styling.render_context import RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_MAX_NAMED_UNITS = 6


def is_same_architecture(first: MeasuredSubject, second: MeasuredSubject) -> bool:
    """Return whether the units of the two subjects correspond."""
    layouts = (
        [(item.position, item.is_backward, str(item.cell), len(item.is_dead)) for item in measured.directions]
        for measured in (first, second)
    )
    return next(layouts) == next(layouts)


def build_gate_page(context: RenderContext, subjects: Sequence[MeasuredSubject]) -> PageContent:
    """Draw the histograms of every direction and, for one subject or two versions of it, the rows of its units."""
    ink, names, last = context.theme.ink, format_names(context, subjects), subjects[-1]
    is_pair = len(subjects) == 2 and is_same_architecture(*subjects)
    groups = [subjects] if is_pair else [[measured] for measured in subjects]
    gate_count = max(len(item.gates) for measured in subjects for item in measured.directions)
    parts = arrange_columns(gate_count, context.available_width)
    width = parts[0].width
    blocks = [_draw_heading(context, "stats_all_units", "stats_all_remark", names if is_pair else (), width)]
    for name, group in zip(names, groups, strict=False):
        for versions in zip(*(measured.directions for measured in group), strict=True):
            subject = group[-1].select_direction(versions[-1])
            phrases = [name if len(groups) > 1 else (), *describe_model(context, subject)[1:]]
            if len(groups) > 1 or len(last.directions) > 1:
                blocks.append(draw_paragraph(context, join_messages(context, phrases), LABEL_SIZE, width))
            scale = _create_scale(subjects, versions[-1])
            blocks += [draw_histograms(SignalFormatter(context, subject), part, scale, versions) for part in parts]
    formatter, main = SignalFormatter(context, last.subject), last.main_direction
    data = join_messages(
        context, list(dict.fromkeys(describe_batch(context, item.batch) for item in subjects)), "space"
    )
    if len(groups) > 1:
        findings = [
            context.format_message("said_of", ink, names=name, words=_describe_subject(context, measured))
            for name, measured in zip(names, subjects, strict=True)
        ]
        caption, finding = join_messages(context, names), join_messages(context, findings, "space")
    else:
        versions = tuple(measured.main_direction for measured in subjects)
        remark = "stats_each_remark" if main.gates and main.half_lives is not None else "stats_each_order"
        blocks += [Block(0, 0.1, []), _draw_heading(context, "stats_each_unit", remark, (), width)]
        blocks += [UnitTable(formatter, part, _create_scale(subjects, main), versions).draw() for part in parts]
        unit_count = len(main.is_dead)
        title = context.format_message("stats_against", ink, first=names[0], second=names[-1]) if is_pair else names[0]
        size = context.format_message("one_unit" if unit_count == 1 else "unit_count", ink, units=unit_count)
        caption = join_messages(context, [title, *describe_model(context, last.subject)[1:], size])
        finding = _describe_change(context, *versions) if is_pair else _describe_subject(context, last)
    notes = _list_definitions(formatter, subjects, len(groups) == 1)
    return PageContent(caption, data, finding, stack_vertically(blocks, 0.35, 0), notes)


def _create_scale(subjects: Sequence[MeasuredSubject], direction: DirectionStatistics) -> MemoryScale:
    """Return one scale for all directions on the page that have the measure of `direction`."""
    directions = [item for measured in subjects for item in measured.directions]
    alike = [item for item in directions if (item.half_lives is None) == (direction.half_lives is None)]
    return create_memory_scale(alike, max(int(measured.batch.lengths.max()) for measured in subjects))


def _draw_heading(context: RenderContext, key: str, remark_key: str, names: Sequence[Spans], width: float) -> Block:
    """Draw a section's heading and, for two `names`, the legend that distinguishes them."""
    canvas, x, y = Canvas(context), width, 0.4
    if names and context.appearance.legend is not False:
        earlier, later = (canvas.create_spans("".join(span.text for span in name)) for name in names)
        x -= canvas.add_text(later, x, y, 1, max_width=5) + 1.4
        canvas.add_rect(x + 0.1, y - 0.2, 0.6, 0.4, canvas.neutral)
        canvas.add_dot(x + 1.0, y, canvas.neutral)
        x -= canvas.add_text(earlier, x - 0.6, y, 1, max_width=5) + 2.0
        canvas.add_line([(x + 0.1, y), (x + 0.7, y)], canvas.theme.ink, 0.07)
        canvas.add_dot(x + 1.0, y, canvas.theme.ink, is_ring=True)
    title = context.format_message(key, context.theme.ink, True)
    canvas.add_heading(title, context.format_message(remark_key), y, x - 0.3)
    return canvas.to_block(width, 0.8)


def _format_longest(context: RenderContext, half_lives: NDArray[np.floating]) -> Spans:
    return format_bold(context, MemoryScale(True, 1).format_value(float(half_lives[1].max())))


def _describe_subject(context: RenderContext, measured: MeasuredSubject) -> Spans:
    direction, ink, sentences = measured.main_direction, context.theme.ink, []
    if (half_lives := direction.half_lives) is not None:
        is_capped = half_lives[1].max() >= np.median(measured.batch.lengths)
        key = "stats_outlasts" if is_capped else "stats_halves"
        sentences.append(context.format_message(key, ink, steps=_format_longest(context, half_lives)))
    for state, mask in (("dead", direction.is_dead), ("stuck", direction.is_stuck)):
        if count := int(mask.sum()):
            is_listed = count <= _MAX_NAMED_UNITS
            units = context.messages("comma").join(map(str, np.flatnonzero(mask))) if is_listed else f"{count:,}"
            key = "stats_unit_is" if count == 1 else "stats_units_are" if is_listed else "stats_count_are"
            word = context.format_message(f"stats_{state}", ink, True)
            sentences.append(context.format_message(key, ink, units=format_bold(context, units), state=word))
    if not (direction.is_dead | direction.is_stuck).any():
        sentences.append(context.format_message("stats_none_flagged", ink))
    return join_messages(context, sentences, "space")


def _describe_change(context: RenderContext, earlier: DirectionStatistics, later: DirectionStatistics) -> Spans:
    def format_change(key: str, texts: Sequence[Spans]) -> Spans:
        return context.format_message(key, context.theme.ink, first=texts[0], second=texts[1])

    versions, sentences = (earlier, later), []
    if half_lives := [version.half_lives for version in versions if version.half_lives is not None]:
        sentences.append(
            format_change("stats_half_life_change", [_format_longest(context, item) for item in half_lives])
        )
    if later.gates:
        totals = [np.mean([gate.closed_total + gate.open_total for gate in item.gates.values()]) for item in versions]
        sentences.append(
            format_change("stats_gate_change", [format_bold(context, format_percent(float(t))) for t in totals])
        )
    if earlier.is_dead.any() or later.is_dead.any() or not sentences:
        sentences.append(
            format_change("stats_dead_change", [format_bold(context, str(v.is_dead.sum())) for v in versions])
        )
    return join_messages(context, sentences, "space")


def _list_definitions(formatter: SignalFormatter, subjects: Sequence[MeasuredSubject], has_rows: bool) -> list[Spans]:
    context, main = formatter.context, subjects[-1].main_direction
    directions = [item for measured in subjects for item in measured.directions]
    is_needed = {
        "half_life": any(item.half_lives is not None for item in directions),
        "dead": True,
        "stuck": any(item.gates for item in directions),
        "band": has_rows and list_unit_rows(main)[-1].is_band,
    }
    signal = format_signal(formatter, main.output)
    return [
        context.format_message(
            f"stats_define_{key}",
            term=context.format_message(f"stats_term_{key}", context.theme.ink, True),
            signal=signal,
        )
        for key in filter(is_needed.get, is_needed)
    ]
