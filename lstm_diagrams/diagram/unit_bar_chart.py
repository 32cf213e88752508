"""The bar chart in the value label of a wide vector: one bar for each unit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene.shapes import Circle, Paint, Path, PathCommand, Rect, Shape
from lstm_diagrams.styling.render_context import RenderContext, format_value
from lstm_diagrams.styling.theme import SignalColours

OVERFLOW = 0.2  # how far a bar may extend past the chart, as a fraction of its height
MAX_BARS = 128  # a chart of more units is sorted, and shows evenly spaced ranks


class UnitBarChart(NamedTuple):
    """A bar chart in `box`. Its range is [0, 1] if `is_gate`, and otherwise ±`limit`."""

    box: Box
    is_gate: bool
    limit: float
    colours: SignalColours


def choose_bar_limit(values: Sequence[float], allow_small: bool = False) -> float:
    """Return the largest finite magnitude in `values`, rounded up to one digit; at least 1 unless `allow_small`."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    if not largest or (largest <= 1 and not allow_small):
        return 1.0
    power = 10.0 ** max(-300, math.floor(math.log10(largest)))
    return min(1e308, math.ceil(largest / power) * power)


def _get_bar_end(chart: UnitBarChart, value: float) -> float:
    """Return the y coordinate at which the bar of `value` ends."""
    _, top, _, bottom = chart.box
    fraction = value if chart.is_gate else (value / chart.limit + 1) / 2
    clamped = min(1.0, max(0.0, fraction))
    # A bar beyond the limit extends past the chart, by an amount that grows with its value.
    return bottom - (bottom - top) * (clamped + OVERFLOW * math.tanh(fraction - clamped))


def list_bar_ranks(unit_count: int) -> list[int]:
    """Return `MAX_BARS` evenly spaced ranks among `unit_count` sorted values, including the minimum and maximum."""
    return [round(bar * (unit_count - 1) / (MAX_BARS - 1)) for bar in range(MAX_BARS)]


def draw_bars(chart: UnitBarChart, values: Sequence[float]) -> list[Shape]:
    """Draw one bar for each of `values`, or for each rank of `list_bar_ranks` if there are more than `MAX_BARS`."""
    if len(values) > MAX_BARS:
        ascending = sorted(values)
        values = [ascending[rank] for rank in list_bar_ranks(len(values))]
    count = len(values)
    left, pitch, zero = chart.box[0], (chart.box[2] - chart.box[0]) / count, _get_bar_end(chart, 0)
    shapes: list[Shape] = []
    for extreme, colour in ((max, chart.colours.line), (min, chart.colours.text)):
        commands: list[PathCommand] = []
        for bar, value in enumerate(values):
            x, end_y = left + (bar + 0.5) * pitch, round(_get_bar_end(chart, extreme(0, value)), 2)
            if abs(end_y - zero) > 0.006:
                commands += [("M", x, zero), ("L", x, end_y)]
        shapes.append(Path(commands, Paint(None, colour, pitch * (0.75 if count <= 40 else 1.0))))
    return shapes


def draw_unit_marker(context: RenderContext, chart: UnitBarChart, values: Sequence[float], unit: int) -> list[Shape]:
    """Draw the marker that identifies the bar of `unit` in `chart`."""
    position = float(unit)
    if len(values) > MAX_BARS:
        # Use the median rank of the units with equal text, which the explorer can compute from rounded values.
        text = format_value(values[unit], chart.limit < 1)
        ranks = [rank for rank, value in enumerate(sorted(values)) if format_value(value, chart.limit < 1) == text]
        position = (ranks[0] + ranks[-1]) / 2
    x = chart.box[0] + (position + 0.5) * (chart.box[2] - chart.box[0]) / len(values)
    end_y, theme = _get_bar_end(chart, values[unit]), context.theme
    stem: list[PathCommand] = [("M", x, _get_bar_end(chart, 0)), ("L", x, end_y)]
    lines = [Path(stem, Paint(None, colour, width)) for colour, width in ((theme.card, 0.14), (theme.ink, 0.06))]
    return [*lines, Circle(x, end_y, 0.11, Paint(theme.ink, theme.card, 0.04))]


def draw_bar_background(context: RenderContext, chart: UnitBarChart) -> list[Shape]:
    """Draw the background and the zero line of `chart`."""
    left, top, right, bottom = chart.box
    axis: list[PathCommand] = [("M", left, _get_bar_end(chart, 0)), ("L", right, _get_bar_end(chart, 0))]
    background = Rect(left, top, right - left, bottom - top, Paint(context.theme.tint_colour(chart.colours.line, 0.13)))
    return [background, Path(axis, Paint(None, chart.colours.line, 0.02))]
