"""Panels for values that are no signal of the cell: a named line, a named map, and bars."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from lstm_diagrams.charts.axes import (
    HEADING_HEIGHT,
    build_polyline,
    draw_colour_bar,
    draw_hairlines,
    draw_left_tick_label,
    typeset_tick_label,
)
from lstm_diagrams.charts.colour_scales import ColourScale, create_colour_scale
from lstm_diagrams.charts.downsampling import select_extrema
from lstm_diagrams.charts.heatmap_panel import RowBand, draw_band
from lstm_diagrams.charts.time_axis import TimeAxis
from lstm_diagrams.diagram.input_names import format_column_name
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.labels import create_label, draw_text
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, Rect, Shape
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans, format_value
from lstm_diagrams.styling.theme import SignalColours

_LINE_HEIGHT, _BARS_HEIGHT = 1.9, 2.6
_LINE_PADDING = 0.25  # separates the range labels of adjacent panels


def draw_series_line(
    context: RenderContext, axis: TimeAxis, name: str, values: Array, marked: Sequence[int] = ()
) -> Block:
    """Draw `values` between their extremes, with `name` on the left. The line has a gap at each NaN.

    The values at the indices `marked` get a dot.
    """
    theme, is_finite = context.theme, np.isfinite(values)
    low, high = (float(f(values[is_finite])) if is_finite.any() else 0.0 for f in (np.min, np.max))
    top, bottom = _LINE_PADDING, _LINE_PADDING + _LINE_HEIGHT

    def compute_y(value: float) -> float:
        return bottom - ((value - low) / (high - low) if high > low else 0.5) * _LINE_HEIGHT

    curves: list[Shape] = []
    indices = select_extrema(np.where(is_finite, values, (low + high) / 2), axis.group_size)
    for is_drawn, group in groupby(indices, lambda index: is_finite[index]):
        if is_drawn:
            points = [(axis.compute_x(axis.steps[index]), compute_y(float(values[index]))) for index in group]
            line = Path(build_polyline(points), Paint(None, theme.ink, 0.06 if axis.pitch > 0.15 else 0.04))
            curves.append(line if len(points) > 1 else Circle(*points[0], 0.12, Paint(theme.ink)))
    shapes: list[Shape] = [
        draw_hairlines([(axis.compute_x(step), top, axis.compute_x(step), bottom) for step in axis.ticks], theme.rule),
        draw_hairlines([(0, y, axis.width, y) for y in (top, bottom)], theme.rule),
        draw_left_tick_label(typeset_tick_label(context, name, theme.ink), (top + bottom) / 2),
        *(
            create_label(
                typeset_tick_label(context, format_value(level, small=True)), axis.width + 0.3, compute_y(level)
            )
            for level in sorted({low, high})
        ),
        Group("curve", curves),
        *(Circle(axis.compute_x(axis.steps[i]), compute_y(float(values[i])), 0.16, Paint(theme.ink)) for i in marked),
    ]
    return Block(axis.width, bottom + _LINE_PADDING, [Group("plot", shapes, {"data-series": name})])


def create_signed_scale(context: RenderContext, values: Array) -> ColourScale:
    """Return a scale centred on zero that covers all of `values`."""
    colours = SignalColours(context.theme.ink, context.theme.ink)
    return create_colour_scale(context.theme, colours, False, values, may_clip=False)


def draw_series_map(
    context: RenderContext, axis: TimeAxis, title: Spans, values: Array, scale: ColourScale, rows: RowBand
) -> Block:
    """Draw `values`, which is steps × columns, under `title` and a colour bar. Its top is at HEADING_HEIGHT."""
    bar, band = draw_colour_bar(context, scale), draw_band(context, axis, values.T, scale, rows, has_values=False)
    shapes = [_draw_title(context, title), bar.move_to(axis.width - bar.width, 0), band.move_to(0, HEADING_HEIGHT)]
    return Block(axis.width, HEADING_HEIGHT + band.height, [Group("heatmap", shapes)])


def draw_series_bars(context: RenderContext, axis: TimeAxis, title: Spans, values: Array) -> Block:
    """Draw the non-negative `values` as bars under `title`. A bar that spans several steps shows their maximum."""
    theme, peak, bottom = context.theme, float(values.max()), HEADING_HEIGHT + _BARS_HEIGHT
    width, bars = axis.pitch * axis.group_size, list[Shape]()
    for index, value in enumerate(np.maximum.reduceat(values, range(0, len(values), axis.group_size)).tolist()):
        if height := value / (peak or 1) * _BARS_HEIGHT:
            bars.append(Rect((index + 0.1) * width, bottom - height, 0.8 * width, height, Paint(theme.key)))
    shapes: list[Shape] = [
        _draw_title(context, title),
        draw_hairlines([(0, HEADING_HEIGHT, axis.width, HEADING_HEIGHT)], theme.rule),
        Group("bars", bars),
        draw_hairlines([(0, bottom, axis.width, bottom)], theme.key),
        draw_left_tick_label(typeset_tick_label(context, "0"), bottom),
        draw_left_tick_label(typeset_tick_label(context, format_value(peak, small=True)), HEADING_HEIGHT),
    ]
    return Block(axis.width, bottom, [Group("plot", shapes)])


def format_row_names(context: RenderContext, names: Sequence[object]) -> tuple[str, ...]:
    """Return `names` as printable labels."""
    return tuple(format_column_name(context, str(name)) for name in names)


def _draw_title(context: RenderContext, title: Spans) -> Shape:
    return draw_text(context, title, TEXT_SIZE, 0, 0.51)
