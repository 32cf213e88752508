"""One signal as a raster of units × steps."""

from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.charts.axes import (
    HEADING_HEIGHT,
    TICK_LENGTH,
    draw_hairlines,
    draw_left_tick_label,
    draw_raster_border,
    draw_signal_heading,
    round_up_stride,
    select_multiples,
    typeset_tick_label,
)
from lstm_diagrams.charts.colour_scales import ColourScale, choose_text_colour
from lstm_diagrams.charts.downsampling import clip_infinities, compute_group_size, downsample_levels
from lstm_diagrams.charts.time_axis import TimeAxis
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.labels import create_label
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import PIXELS_PER_U, Group, Shape
from lstm_diagrams.styling.render_context import RenderContext, format_value
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_LABELLED_ROW_HEIGHT, _MAX_ROW_HEIGHT = 0.64, 1.0
_DEFAULT_TOTAL_HEIGHT, _MAX_TOTAL_HEIGHT = 26.0, 64.0  # of all rasters; the default grows to give each unit a pixel
_MAX_ROWS, _MAX_NAMED_ROWS = 1024, 48
_GAP = 0.16


class RowBand(NamedTuple):
    """Rows of equal height, each for a group of units. `ticks` are the indices in `units` that get a label."""

    units: Sequence[int]
    row_height: float
    group_size: int
    ticks: Sequence[int]
    names: Sequence[str] = ()  # by unit index; they replace the numbers at the ticks


def allocate_row_bands(
    units: Sequence[int], panel_count: int, is_ranked: bool = False, names: Sequence[str] = ()
) -> list[RowBand]:
    """Divide a panel's height into bands. With `is_ranked`, the first units get rows high enough for labels."""
    unit_count, height = len(units), min(max(_DEFAULT_TOTAL_HEIGHT / panel_count, 3.0), 16.0)
    labelled_count = max(8, int(height / _LABELLED_ROW_HEIGHT))
    if unit_count <= labelled_count * (1.5 if is_ranked else 1) or 0 < len(names) <= _MAX_NAMED_ROWS:
        return [
            RowBand(
                units, min(max(height / unit_count, _LABELLED_ROW_HEIGHT), _MAX_ROW_HEIGHT), 1, range(unit_count), names
            )
        ]
    if is_ranked:
        rest = _create_thin_band(
            units[labelled_count:],
            min(height, (unit_count - labelled_count) * _LABELLED_ROW_HEIGHT) / 2,
            0.6 * _DEFAULT_TOTAL_HEIGHT / panel_count,
        )
        return [
            RowBand(units[:labelled_count], _LABELLED_ROW_HEIGHT, 1, range(labelled_count)),
            rest._replace(ticks=()),
        ]
    return [_create_thin_band(units, height, _MAX_TOTAL_HEIGHT / panel_count)]


def _create_thin_band(units: Sequence[int], default_height: float, max_height: float) -> RowBand:
    """Create a band with an integer row height in pixels, since renderers skip or distort fractional rows."""
    group_size = compute_group_size(len(units), min(max(round(max_height * PIXELS_PER_U), 64), _MAX_ROWS))
    row_count = compute_group_size(len(units), group_size)
    row_height = min(max(1, round(default_height * PIXELS_PER_U / row_count)) / PIXELS_PER_U, _LABELLED_ROW_HEIGHT)
    return RowBand(
        units,
        row_height,
        group_size,
        select_multiples(round_up_stride(0.95 * group_size / row_height), range(len(units))),
    )


def draw_heatmap_panel(
    formatter: SignalFormatter,
    axis: TimeAxis,
    signal: str,
    values: Array,
    scale: ColourScale,
    bar: Block,
    rows: Sequence[RowBand],
) -> Block:
    """Draw a signal's heading, colour bar and bands. `values` is steps × units."""
    shapes = [
        *draw_signal_heading(formatter, signal, axis.width - bar.width - 0.5),
        bar.move_to(axis.width - bar.width, 0),
    ]
    y = HEADING_HEIGHT - _GAP
    for band in rows:
        block = draw_band(formatter.context, axis, clip_infinities(values.T[list(band.units)]), scale, band)
        shapes.append(block.move_to(0, y + _GAP))
        y += _GAP + block.height
    return Block(axis.width, y, [Group("heatmap", shapes, {"data-signal": signal})])


def draw_band(
    context: RenderContext, axis: TimeAxis, table: Array, scale: ColourScale, band: RowBand, has_values: bool = True
) -> Block:
    """Draw `table`, which is rows × steps. With `has_values`, cells that are large enough show their numbers."""
    levels = downsample_levels(scale.compute_levels(table), band.group_size, axis.group_size)
    height = len(levels) * band.row_height
    attributes = {
        "data-units": " ".join(map(str, band.units)),
        "data-units-per-row": str(band.group_size),
        "data-first-step": str(axis.steps.start),
        "data-steps-per-column": str(axis.group_size),
    }
    tick_positions = {band.units[index]: (index + 0.5) * band.row_height / band.group_size for index in band.ticks}
    shapes: list[Shape] = [
        scale.create_image(levels, 0, 0, axis.width, height),
        draw_raster_border(context, 0, 0, axis.width, height),
        axis.draw_resets(0, height),
        draw_hairlines([(-TICK_LENGTH, y, 0, y) for y in tick_positions.values()], context.theme.muted),
        *(
            draw_left_tick_label(typeset_tick_label(context, band.names[unit] if band.names else str(unit)), y)
            for unit, y in tick_positions.items()
        ),
    ]
    if not tick_positions:
        shapes.append(draw_left_tick_label(typeset_tick_label(context, "⋮"), height / 2))
    if has_values and band.row_height >= 0.8 and axis.pitch >= 1.8:
        shapes += _draw_cell_values(context, axis, table, scale, band.row_height)
    return Block(axis.width, height, [Group("rows", shapes, attributes)])


def _draw_cell_values(
    context: RenderContext, axis: TimeAxis, table: Array, scale: ColourScale, row_height: float
) -> list[Group]:
    """Return a label for every value in `table`, or none if any does not fit its cell."""
    cell_labels = [
        (
            typeset_tick_label(context, format_value(value), choose_text_colour(context.theme, scale.colours[level])),
            axis.compute_x(step),
            row,
        )
        for row, (values, levels) in enumerate(zip(table.tolist(), scale.compute_levels(table).tolist(), strict=True))
        for step, value, level in zip(axis.steps, values, levels, strict=True)
    ]
    fits = abs(table).max() < 1e99 and all(line.width + 0.2 <= axis.pitch for line, _, _ in cell_labels)
    return [create_label(line, x, (row + 0.5) * row_height, 0.5) for line, x, row in cell_labels] if fits else []
