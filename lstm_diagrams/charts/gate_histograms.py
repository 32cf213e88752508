"""The histograms of one direction's gates and half-lives, over all its units."""

import math
from collections.abc import Sequence

import numpy as np

from lstm_diagrams.charts.axes import format_signal
from lstm_diagrams.charts.canvas import Canvas
from lstm_diagrams.charts.statistics_columns import (
    GUTTER,
    Columns,
    MemoryScale,
    format_percent,
    get_half_lives_or_deviations,
)
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.statistics import BIN_COUNT, CLOSED_BELOW, OPEN_ABOVE, DirectionStatistics, GateStatistics
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_TOP, _BOTTOM, _TABLE_TOP, _ROW_PITCH = 1.15, 4.0, 5.45, 0.74
_MEMORY_BIN_COUNT = 9


def draw_histograms(
    formatter: SignalFormatter, columns: Columns, scale: MemoryScale, versions: Sequence[DirectionStatistics]
) -> Block:
    """Draw the gate and memory histograms: the last of `versions` as bars, and earlier versions as outlines."""
    canvas, current = Canvas(formatter.context), versions[-1]
    if current.gates and columns.has_gates:
        peak = max(gate.histogram.max() for version in versions for gate in version.gates.values())
        top = math.ceil(10 * peak - 1e-9) / 10
        canvas.add_text(f"{top:.0%}", GUTTER - 0.2, _TOP, 1)
        canvas.add_text("0%", GUTTER - 0.2, _BOTTOM, 1)
        for index, name in enumerate(current.gates):
            with canvas.open_group("histogram", signal=name):
                gates = [version.gates[name] for version in versions]
                _draw_gate(canvas, formatter, name, gates, columns.get_gate_left(index), columns.gate_width, top)
    if columns.has_memory:
        with canvas.open_group("histogram", signal=current.state):
            _draw_memory(canvas, formatter, columns, scale, versions)
    return canvas.to_block(columns.width, _TABLE_TOP + _ROW_PITCH + 0.4)


def _draw_gate(
    canvas: Canvas,
    formatter: SignalFormatter,
    name: str,
    versions: Sequence[GateStatistics],
    left: float,
    width: float,
    top: float,
) -> None:
    context, hue = canvas.context, formatter.get_colours(name)
    _draw_title(canvas, formatter, name, (), left, width)
    centres = (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT
    partly_open = canvas.tint_colour(hue.line, 0.3)
    colours = [canvas.neutral if x < CLOSED_BELOW else hue.line if x > OPEN_ABOVE else partly_open for x in centres]
    _draw_bars(canvas, [gate.histogram / top for gate in versions], colours, left, width)
    _draw_axis(canvas, [(0, "0"), (0.5, "0.5"), (1, "1")], left, width)
    rows = (
        ("stats_closed", f" < {CLOSED_BELOW}", canvas.neutral, context.theme.ink, [g.closed_total for g in versions]),
        ("stats_open", f" > {OPEN_ABOVE}", hue.line, hue.text, [gate.open_total for gate in versions]),
    )
    for index, (key, bound, fill, colour, fractions) in enumerate(rows):
        y, label = _TABLE_TOP + index * _ROW_PITCH, context.messages(key) + (bound if len(versions) == 1 else "")
        value_width = _draw_change(canvas, list(map(format_percent, fractions)), colour, left + width, y)
        if context.page_width and canvas.measure_text(label) > width - value_width - 0.65:
            label = context.messages(key) if len(versions) == 1 else ""  # the swatch and the notes still explain it
        canvas.add_rect(left, y - 0.18, 0.36, 0.36, fill)
        canvas.add_text(label, left + 0.5, y, max_width=width - value_width - 0.65)


def _draw_memory(
    canvas: Canvas,
    formatter: SignalFormatter,
    columns: Columns,
    scale: MemoryScale,
    versions: Sequence[DirectionStatistics],
) -> None:
    context, state, left, width = canvas.context, versions[-1].state, columns.memory_left, columns.memory_width
    hue, medians = formatter.get_colours(state), [get_half_lives_or_deviations(version)[1] for version in versions]
    remark = context.format_message("stats_half_life_axis" if scale.is_half_life else "stats_deviation_axis")
    _draw_title(canvas, formatter, state, remark, left, columns.width - left)
    counts = [np.histogram(scale.compute_positions(values), _MEMORY_BIN_COUNT, (0, 1))[0] for values in medians]
    top = 2 * (max(map(max, counts)) // 2 + 1)
    _draw_bars(
        canvas, [count / top for count in counts], [canvas.tint_colour(hue.line, 0.55)] * _MEMORY_BIN_COUNT, left, width
    )
    canvas.add_text(context.format_message("unit_count", units=top), left + width + 0.25, _TOP)
    _draw_axis(canvas, scale.list_ticks(), left, width)
    rows = ("stats_median", 50), ("stats_longest" if scale.is_half_life else "stats_largest", 100)
    for index, (key, percentile) in enumerate(rows):
        y, texts = (
            _TABLE_TOP + index * _ROW_PITCH,
            [scale.format_value(float(np.percentile(item, percentile))) for item in medians],
        )
        value_width = _draw_change(canvas, texts, hue.text, left + width, y)
        canvas.add_text(context.format_message(key), left, y, max_width=width - value_width - 0.15)


def _draw_title(
    canvas: Canvas, formatter: SignalFormatter, signal: str, remark: Spans, left: float, width: float
) -> None:
    offset = canvas.add_text(format_signal(formatter, signal), left, 0.4, size=0.68, max_width=width / 2) + 0.3
    words = formatter.format_role_name(signal, bold=True) + (canvas.create_spans(" ") + remark if remark else ())
    canvas.add_text(words, left + offset, 0.45, size=0.56, max_width=width - offset)


def _draw_bars(canvas: Canvas, versions: Sequence[Array], colours: Sequence[str], left: float, width: float) -> None:
    """Draw the last of `versions` as bars and earlier versions as outlines. Values are heights in [0, 1]."""
    pitch, height = width / len(colours), _BOTTOM - _TOP
    canvas.add_line([(left, _TOP), (left + width, _TOP)], canvas.theme.rule)
    for index, (value, colour) in enumerate(zip(map(float, versions[-1]), colours, strict=True)):
        canvas.add_rect(left + index * pitch + 0.015, _BOTTOM - value * height, pitch - 0.03, value * height, colour)
    for earlier in versions[:-1]:
        steps = [
            (left + (index + side) * pitch, _BOTTOM - float(value) * height)
            for index, value in enumerate(earlier)
            for side in (0, 1)
        ]
        canvas.add_line([(left, _BOTTOM), *steps, (left + width, _BOTTOM)], canvas.theme.ink, 0.05)


def _draw_axis(canvas: Canvas, ticks: Sequence[tuple[float, str]], left: float, width: float) -> None:
    canvas.add_line([(left, _BOTTOM), (left + width, _BOTTOM)], canvas.theme.muted)
    for position, text in ticks:
        x = left + position * width
        canvas.add_line([(x, _BOTTOM), (x, _BOTTOM + 0.15)], canvas.theme.muted)
        canvas.add_text(text, x, _BOTTOM + 0.55, 0.5)


def _draw_change(canvas: Canvas, texts: Sequence[str], colour: str, right: float, y: float) -> float:
    """Draw `texts` as "old → new", or as one value, right-aligned at `right`. Return the text width."""
    earlier = canvas.create_spans(f"{texts[0]} → ") if len(texts) > 1 else ()
    return canvas.add_text(earlier + canvas.create_spans(texts[-1], colour, True), right, y, 1)
