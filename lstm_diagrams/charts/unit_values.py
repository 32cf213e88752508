"""Reduce a matrix or an image to one value for each unit. The units of a signal are its first axis."""

import numpy as np

from lstm_diagrams.charts.colour_scales import ColourScale, create_colour_scale, is_unit_interval
from lstm_diagrams.charts.downsampling import clip_infinities
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter


def reduce_to_units(cell: Cell, signal: str, values: Array) -> Array:
    """Return `values` as steps × units: the mean of a gate's entries, or else their root mean square."""
    if values.ndim == 2:
        return values
    entries = clip_infinities(values).reshape(*values.shape[:2], -1)
    if is_unit_interval(cell, signal, values):
        return np.asarray(entries.mean(axis=2))
    return np.asarray(np.hypot.reduce(np.abs(entries) / np.sqrt(entries.shape[2]), axis=2))  # no square overflows


def create_unit_scale(formatter: SignalFormatter, signal: str, values: Array) -> ColourScale:
    """Return the colour scale of `reduce_to_units(values)`. That of a root mean square starts at 0."""
    theme, colours, cell = formatter.context.theme, formatter.get_colours(signal), formatter.cell
    is_gate, table = is_unit_interval(cell, signal, values), clip_infinities(reduce_to_units(cell, signal, values))
    may_clip = formatter.subject.selection.sort != "variance"  # clipping would hide the units that vary most
    scale = create_colour_scale(theme, colours, is_gate, table, may_clip=may_clip)
    if values.ndim == 2 or is_gate:
        return scale
    return create_colour_scale(theme, colours, True, table)._replace(high=scale.high, clipped=scale.clipped)


def describe_reduction(formatter: SignalFormatter, signal: str, values: Array) -> Spans:
    """Return the sentence that says how `reduce_to_units` reduced `values`; empty for a vector."""
    if values.ndim == 2:
        return ()
    key = "mean_of_entries" if is_unit_interval(formatter.cell, signal, values) else "rms_of_entries"
    return formatter.context.format_message(key, count=values[0, 0].size)
