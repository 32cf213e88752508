"""The user's own series and maps on a run's time axis."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from lstm_diagrams.charts.heatmap_panel import allocate_row_bands
from lstm_diagrams.charts.series_panels import create_signed_scale, draw_series_line, draw_series_map, format_row_names
from lstm_diagrams.charts.time_axis import TimeAxis
from lstm_diagrams.common.errors import Error, attribute_errors, format_option
from lstm_diagrams.inputs.reader import read_input
from lstm_diagrams.inputs.table import TableOptions
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.styling.render_context import RenderContext
from lstm_diagrams.typesetting.line_layout import Span


def draw_extra_series(
    context: RenderContext,
    axis: TimeAxis,
    name: str,
    value: Any,
    kept_steps: Sequence[bool],
    input_names: Sequence[str],
) -> Block:
    """Draw `value` as a line plot or a heatmap. Unnamed columns use `input_names` if the counts match."""
    location = f"{format_option('extra_series')}, '{name}'"
    values, names = _read_series(value, location)
    values = _align_steps(values, kept_steps, location)[axis.steps.start : axis.steps.stop]
    (title,) = format_row_names(context, [name])
    if values.shape[1] == 1:
        return draw_series_line(context, axis, title, values[:, 0])
    if not np.isfinite(values).all():
        raise Error(f"{location}: a heatmap must not contain NaN or infinity. Provide finite values.", "extra_series")
    names = next((names for names in (names, input_names) if len(names) == values.shape[1]), ())
    (rows,) = allocate_row_bands(range(values.shape[1]), 3, names=format_row_names(context, names))
    spans = (Span(title, context.theme.ink, "bold"),)
    return draw_series_map(context, axis, spans, values, create_signed_scale(context, values), rows)


def _read_series(value: Any, location: str) -> tuple[Array, Sequence[str]]:
    if isinstance(value, str | os.PathLike):
        with attribute_errors("extra_series"):
            table = read_input(value, TableOptions(), None)
        return table.x, table.column_names or ()
    try:
        values = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value, np.float64)
    except TypeError, ValueError:
        raise Error(f"{location}: expected an array of numbers, or the path of a table.", "extra_series") from None
    return values, list(getattr(value, "columns", ()))


def _align_steps(values: Array, kept_steps: Sequence[bool], location: str) -> Array:
    """Return `values` as steps × columns, without a batch axis of length 1 and without padded steps."""
    table, step_count = np.atleast_2d(values.squeeze().T).T, sum(kept_steps)
    for candidate in (table, table.T) if table.ndim == 2 and table.size else ():
        if len(candidate) == step_count:
            return candidate
        if len(candidate) == len(kept_steps):
            return candidate[np.array(kept_steps)]
    raise Error(
        f"{location}: expected {step_count:,} values, or {step_count:,} rows, one for each step; got shape "
        f"{values.shape}. Pass one sample's values, with NaN where a series has none.",
        "extra_series",
    )
