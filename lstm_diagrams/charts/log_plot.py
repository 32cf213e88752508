"""Curves on one logarithmic axis, told apart by hue and by marker."""

import cmath
import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lstm_diagrams.charts.axes import (
    TICK_LENGTH,
    build_polyline,
    draw_hairlines,
    draw_left_tick_label,
    draw_rotated_label,
    round_up_stride,
    typeset_tick_label,
)
from lstm_diagrams.charts.downsampling import select_extrema
from lstm_diagrams.charts.time_axis import TimeAxis
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.labels import draw_text
from lstm_diagrams.scene.page_layout import Block, draw_paragraph, stack_horizontally, stack_vertically, wrap_blocks
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, Shape, Text
from lstm_diagrams.styling.render_context import CAPTION_SIZE, MIDLINE_RATIO, TEXT_SIZE, RenderContext, Spans
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import Span

_HEIGHT, _TOP, _PADDING = 14.0, 0.9, 0.5
_OFF_SCALE = 1.3  # from the logarithmic range to the rows for 0 and ∞
_MARKER_GAP = 3.6
_HUES = ("forget", "candidate", "input", "output", "memory", "extra1", "extra2", "extra3")
# A marker's corners, the first one's angle from the top, its radius, and that of every second corner. 0 is a circle.
_MARKERS = (
    (0, 0, 0.19, 0.19),
    (4, 45, 0.24, 0.24),
    (3, 0, 0.27, 0.27),
    (4, 0, 0.26, 0.26),
    (3, 180, 0.27, 0.27),
    (10, 0, 0.3, 0.14),
    (8, 45, 0.31, 0.12),
    (3, 90, 0.27, 0.27),
)


class Curve(NamedTuple):
    """The log10 of a norm at every step from 0. A dashed curve is the baseline of the solid one with its `style`."""

    log_norms: Array
    output_step: int
    name: str
    signal: str
    description: Spans  # after the name, in the key
    hue: SignalColours
    style: int
    is_dashed: bool = False


def get_style_colours(context: RenderContext, style: int) -> SignalColours:
    """Return the colours of the curve style index `style`, offset by one for each full cycle of the markers."""
    return context.theme.hues[_HUES[(style + style // len(_MARKERS)) % len(_HUES)]]


def _get_stroke(curve: Curve) -> Paint:
    colour = curve.hue.line
    return Paint(None, colour, 0.06, (0.24, 0.16)) if curve.is_dashed else Paint(None, colour, 0.095)


def _draw_marker(context: RenderContext, curve: Curve, x: float, y: float) -> Shape:
    corners, angle, *radii = _MARKERS[curve.style % len(_MARKERS)]
    colour = curve.hue.line
    is_hollow = curve.is_dashed or curve.style >= len(_MARKERS)
    paint = Paint(context.theme.card if is_hollow else colour, colour, 0.06)
    if not corners:
        return Circle(x, y, radii[0], paint)
    angles = [math.radians(angle - 90 + 360 * corner / corners) for corner in range(corners)]
    points = [complex(x, y) + cmath.rect(radii[corner % 2], turn) for corner, turn in enumerate(angles)]
    return Path([*build_polyline((point.real, point.imag) for point in points), ("Z",)], paint)


def draw_curve_legend(context: RenderContext, curves: Sequence[Curve], width: float) -> Block:
    """Draw the legend, with each baseline beside its curve: in one row if it fits `width`, else in columns."""
    styles = [
        [_draw_legend_entry(context, curve, width) for curve in entries]
        for _, entries in groupby(curves, lambda curve: curve.style)
    ]
    max_width = max(entries[0].width for entries in styles)
    if len(styles) < len(curves):
        rows = [[entries[0]._replace(width=max_width), *entries[1:]] for entries in styles]
        fits = all(sum(entry.width + 1.2 for entry in entries) - 1.2 <= width for entries in rows)
        block = stack_vertically(
            [stack_horizontally(entries, 1.2, 0) if fits else stack_vertically(entries, 0.1, 0) for entries in rows],
            0.1,
            0,
        )
    else:
        fits = sum(entries[0].width + 1.2 for entries in styles) - 1.2 <= width
        block = wrap_blocks(
            [entries[0] if fits else entries[0]._replace(width=max_width) for entries in styles], width, 1.2, 0.1, 0
        )
    return block._replace(shapes=[Group("key", block.shapes)])


def _draw_legend_entry(context: RenderContext, curve: Curve, width: float) -> Block:
    name = () if curve.is_dashed else (Span(curve.name + "  ", curve.hue.text, "bold"),)
    words = draw_paragraph(context, (*name, *curve.description), 0.6, width - 2.1)
    sample = [
        Path(build_polyline([(0, 0.42), (1.7, 0.42)]), _get_stroke(curve)),
        _draw_marker(context, curve, 0.85, 0.42),
    ]
    return Block(words.width + 2.1, words.height, [*sample, words.move_to(2.1, 0)])


def draw_log_plot(context: RenderContext, axis: TimeAxis, curves: Sequence[Curve], title: Spans) -> Block:
    """Draw `curves` on a log scale, with zeros on a separate row below it and infinities on a row above it."""
    theme, visible_logs = context.theme, [curve.log_norms[axis.steps.start : axis.steps.stop] for curve in curves]
    logs = np.concatenate(visible_logs)
    low, high, powers = _choose_log_range(logs[np.isfinite(logs)])
    top = _TOP + _PADDING + _OFF_SCALE * (math.inf in logs)
    rows = {-math.inf: top + _HEIGHT + _OFF_SCALE, math.inf: _TOP + _PADDING}

    def compute_y(log: float) -> float:
        return rows.get(log) or top + _HEIGHT * (high - log) / (high - low)

    ticks = {compute_y(power): _draw_power_tick(context, power, compute_y(power)) for power in powers}
    for log, text in ((-math.inf, "0"), (math.inf, "∞")):
        if log in logs:
            ticks[compute_y(log)] = draw_left_tick_label(typeset_tick_label(context, text), compute_y(log))
    bottom = max(compute_y(low), *ticks) + _PADDING
    left = min(text.x for tick in ticks.values() for text in tick.children if isinstance(text, Text))
    shapes: list[Shape] = [
        draw_rotated_label(context.typeset_line(title, 0.6), left - 0.7, (_TOP + bottom) / 2, 90, 0.5),
        draw_hairlines([(axis.compute_x(step), _TOP, axis.compute_x(step), bottom) for step in axis.ticks], theme.rule),
        draw_hairlines([(0, level, axis.width, level) for level in ticks], theme.rule),
        draw_hairlines([(0, bottom, axis.width, bottom)], theme.key),
        Group("value-axis", list(ticks.values())),
        *_draw_loss_markers(context, axis, curves, bottom),
    ]
    for index, (curve, curve_logs) in enumerate(zip(curves, visible_logs, strict=True)):
        if len(curve_logs):
            shapes.append(_draw_curve(context, axis, curve, curve_logs, compute_y, (index + 0.5) / len(curves)))
    return Block(axis.width, bottom, shapes)


def _choose_log_range(logs: Array) -> tuple[float, float, range]:
    """Return the ends of a scale that spans at least two powers of ten, and the exponents of its ticks."""
    low, high = (float(logs.min()), float(logs.max())) if len(logs) else (0.0, 0.0)
    if high - low < 4:
        low, high = min(math.floor(low), math.ceil(high) - 1), math.ceil(high)
    stride = round_up_stride((high - low) / 8)
    return low, high, range(math.ceil(low / stride) * stride, math.floor(high) + 1, stride)


def _draw_power_tick(context: RenderContext, power: int, y: float) -> Group:
    ten, exponent = (
        typeset_tick_label(context, "10"),
        context.typeset_line([Span(str(power).replace("-", "−"), context.theme.muted)], 0.8 * TEXT_SIZE),
    )
    x, baseline = -TICK_LENGTH - 0.14 - exponent.width, y + MIDLINE_RATIO * TEXT_SIZE
    texts = [Text(ten, x - 0.04 - ten.width, baseline), Text(exponent, x, baseline - 0.24)]
    return Group("label", texts, {"aria-label": f"10^{exponent.plain}"})


def _draw_loss_markers(context: RenderContext, axis: TimeAxis, curves: Sequence[Curve], bottom: float) -> list[Shape]:
    """Draw a vertical line labelled L at each step where a loss is defined."""
    positions = sorted({axis.compute_x(curve.output_step) for curve in curves if curve.output_step in axis.steps})
    labelled_positions = [
        x for x, following in zip(positions, [*positions[1:], math.inf], strict=False) if following - x > 0.6
    ]
    letters = [
        draw_text(context, [Span("L", context.theme.ink, "maths")], CAPTION_SIZE, x, 0.42, 0.5)
        for x in labelled_positions
    ]
    return [draw_hairlines([(x, _TOP, x, bottom) for x in positions], context.theme.key), *letters]


def _draw_curve(
    context: RenderContext, axis: TimeAxis, curve: Curve, logs: Array, y: Callable[[float], float], phase: float
) -> Group:
    """Draw a line that breaks at zeros and infinities. `phase` offsets its markers from those of other curves."""
    stride = max(1, round(_MARKER_GAP / axis.pitch))
    marker_indices = set(range(int(phase * stride), len(logs), stride)) or {0}
    points = {
        index: (axis.compute_x(axis.steps[index]), y(float(logs[index])))
        for index in sorted({*select_extrema(logs, axis.group_size), *marker_indices})
    }
    runs = [list(run) for _, run in groupby(points, lambda index: logs[index] if np.isinf(logs[index]) else 0)]
    line = Path([part for run in runs for part in build_polyline(points[index] for index in run)], _get_stroke(curve))
    dots = [Circle(*points[run[0]], 0.09, Paint(line.paint.stroke)) for run in runs if len(run) == 1]
    markers = [_draw_marker(context, curve, *points[index]) for index in sorted(marker_indices)]
    return Group("curve", [line, *dots, *markers], {"data-name": curve.name, "data-signal": curve.signal})
