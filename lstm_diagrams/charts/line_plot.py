"""One unit of one signal as a line over time."""

import numpy as np

from lstm_diagrams.charts.axes import (
    HEADING_HEIGHT,
    build_polyline,
    draw_hairlines,
    draw_left_tick_label,
    draw_signal_heading,
    format_tick,
    typeset_tick_label,
)
from lstm_diagrams.charts.colour_scales import is_unit_interval, round_up
from lstm_diagrams.charts.downsampling import compute_group_means, select_extrema
from lstm_diagrams.charts.time_axis import TimeAxis
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, Shape
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_PADDING = 0.14  # above and below the range, for overshoot
_MAX_OVERSHOOT = 0.03  # as a fraction of the range


def draw_line_panel(formatter: SignalFormatter, axis: TimeAxis, signal: str, values: Array, panel_count: int) -> Block:
    """Draw a signal's heading and its finite values at the axis's steps."""
    context, theme, hue = formatter.context, formatter.context.theme, formatter.get_colours(signal)
    height = min(max(11.4 / panel_count, 1.9), 4.5)
    low, high = (0.0, 1.0) if is_unit_interval(formatter.cell, signal, values) else _choose_range(values)
    top, bottom = HEADING_HEIGHT + _PADDING, HEADING_HEIGHT + _PADDING + height

    def compute_y(value: float) -> float:
        return bottom - (value - low) / (high - low) * height

    points = [
        (axis.compute_x(axis.steps[index]), compute_y(float(values[index])))
        for index in select_extrema(values, axis.group_size)
    ]
    outline, colour, mean_line = points, hue.line, list[Shape]()
    if axis.group_size > 2:
        # The extremes keep every peak, but only the mean shows how often the signal is high.
        centres = compute_group_means(np.array(axis.steps, float), axis.group_size).tolist()
        means = compute_group_means(values, axis.group_size).tolist()
        outline = [(axis.compute_x(step), compute_y(mean)) for step, mean in zip(centres, means, strict=True)]
        colour, mean_line = (
            theme.tint_colour(hue.line, 0.5),
            [Path(build_polyline(outline), Paint(None, hue.text, 0.04))],
        )
    area = [*build_polyline([(outline[0][0], compute_y(0)), *outline, (outline[-1][0], compute_y(0))]), ("Z",)]
    levels = sorted({low, 0.0, high})
    shapes: list[Shape] = [
        *draw_signal_heading(formatter, signal, axis.width),
        Path(area, Paint(theme.tint_colour(hue.line, 0.14))),
        draw_hairlines([(axis.compute_x(step), top, axis.compute_x(step), bottom) for step in axis.ticks], theme.rule),
        draw_hairlines([(0, compute_y(level), axis.width, compute_y(level)) for level in levels if level], theme.rule),
        draw_hairlines([(0, compute_y(0), axis.width, compute_y(0))], theme.key),
        Group(
            "value-axis",
            [
                draw_left_tick_label(typeset_tick_label(context, format_tick(level)), compute_y(level))
                for level in levels
            ],
        ),
        Group("curve", [Path(build_polyline(points), Paint(None, colour, 0.075 if axis.pitch > 0.15 else 0.04))]),
        Group("mean", mean_line),
        axis.draw_resets(top, bottom + _PADDING),
    ]
    if axis.pitch >= 0.4:
        shapes += [Circle(*point, 0.14 if axis.pitch > 1 else 0.09, Paint(hue.line)) for point in points]
    return Block(axis.width, bottom + _PADDING, [Group("plot", shapes, {"data-signal": signal})])


def _choose_range(values: Array) -> tuple[float, float]:
    """Return a range centred on zero. A half is omitted if `values` extend into it by at most _MAX_OVERSHOOT."""
    limit = round_up(float(abs(values).max()) * (1 - _MAX_OVERSHOOT))
    if values.min() >= -_MAX_OVERSHOOT * limit:
        return 0.0, limit
    return -limit, limit if values.max() > _MAX_OVERSHOOT * limit else 0.0
