"""The gradient of the loss by the input, by step and column, under the input's own values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lstm_diagrams.charts.axes import HEADING_HEIGHT, typeset_tick_label
from lstm_diagrams.charts.colour_scales import ColourScale, choose_text_colour
from lstm_diagrams.charts.heatmap_panel import RowBand, allocate_row_bands
from lstm_diagrams.charts.series_panels import (
    create_signed_scale,
    draw_series_bars,
    draw_series_line,
    draw_series_map,
    format_row_names,
)
from lstm_diagrams.charts.time_axis import TimeAxis
from lstm_diagrams.common.errors import Error
from lstm_diagrams.diagram.loss import get_loss_run, get_loss_step
from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.scene.labels import create_label, draw_text
from lstm_diagrams.scene.page_layout import Block, join_messages
from lstm_diagrams.scene.shapes import Group, Paint, Rect, Shape
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans, format_value
from lstm_diagrams.typesetting.line_layout import Span

_MAX_LINES = 6  # of more columns, only those with the largest gradient get a line
_RANK_SIGNS = "①②③"
_SHARE_BAR_WIDTH = 2.6


class InputGradient(NamedTuple):
    """An input and its gradient, both steps × columns."""

    values: Array | None  # None for embedded tokens, whose columns have no meaning
    gradient: Array
    names: Sequence[str]  # empty if the columns have none


def compute_input_gradient(subject: Subject) -> InputGradient:
    """Return the gradient with respect to the model input if an output is selected, else the first layer's input."""
    trace = subject.trace
    assert trace is not None
    if (selected := trace.prediction_gradient) and selected.model_input is not None:
        values = None if selected.input_values is None else _arrange_by_step(trace, selected.input_values)
        gradient, names = _arrange_by_step(trace, selected.model_input), trace.model_input_names
    else:
        directions = get_loss_run(subject).layers[0].directions
        all_gradients = [direction.gradients(get_loss_step(subject)) for direction in directions]
        parts = (sum(gradients[name] for gradients in all_gradients) for name in directions[0].cell.inputs)
        gradient = np.hstack([np.reshape(part, (trace.steps, -1)) for part in parts])
        values, names = None if trace.model.embedding else trace.layer_input, trace.input_names
    if not np.isfinite(gradient).all():
        raise Error("the input gradient overflows. Use the gradients command, which has a log scale.", "gradients")
    return InputGradient(values, gradient, names if names and len(names) == gradient.shape[1] else ())


def _arrange_by_step(trace: Trace, array: Array) -> Array:
    """Return one sample of the model's input as steps × columns, without padding."""
    padded_count = len(trace.kept_steps)
    if (
        array.ndim == 2
        and len(array) != padded_count
        and (array.shape[1] == padded_count or len(array) < trace.steps <= array.shape[1])
    ):
        array = array.T  # the channels come first, as for a convolution
    array = array.reshape(len(array), -1)
    return array[np.array(trace.kept_steps)] if len(array) == padded_count else array


def draw_input_gradient(
    context: RenderContext, axis: TimeAxis, source: InputGradient
) -> tuple[list[Block], list[Spans]]:
    """Return the panels of `source` at the axis's steps, and the sentences that summarise them."""
    window, ink = slice(axis.steps.start, axis.steps.stop), context.theme.ink
    gradient = source.gradient[window].astype(np.float64)
    if source.values is None:
        title = context.format_message("embedded_gradient_norm", ink, True)
        return [draw_series_bars(context, axis, title, np.linalg.norm(gradient, axis=1))], []
    names = format_row_names(context, source.names)
    labels = names or [context.messages("numbered_column", column=index) for index in range(gradient.shape[1])]
    magnitudes = np.abs(gradient)
    shares = magnitudes.sum(axis=0) / (magnitudes.sum() or 1)
    ranked_columns = np.argsort(-shares, kind="stable").tolist()
    largest = [divmod(index, len(labels)) for index in np.argsort(-magnitudes, axis=None)[: len(_RANK_SIGNS)].tolist()]
    largest = [entry for entry in largest if gradient[entry]]
    panels = [
        draw_series_line(
            context,
            axis,
            labels[column],
            source.values[window, column],
            [row for row, other in largest if other == column],
        )
        for column in sorted(ranked_columns[:_MAX_LINES])
    ]
    scale = create_signed_scale(context, gradient)._replace(is_square_root=True)
    (rows,) = allocate_row_bands(range(len(labels)), 3, names=names)
    panel = draw_series_map(context, axis, context.format_message("input_gradient", ink, True), gradient, scale, rows)
    overlays = _draw_ranks(context, axis, rows, scale, gradient, largest)
    if len(rows.ticks) == len(labels) > 1:
        overlays += _draw_shares(context, axis, rows, shares.tolist())
    panels.append(panel._replace(shapes=[Group("input-gradient", [*panel.shapes, *overlays])]))
    if len(labels) > 1:
        title = context.format_message("input_gradient_norm", ink, True)
        panels.append(draw_series_bars(context, axis, title, np.linalg.norm(gradient, axis=1)))
    entries = [
        (
            Span(f"{rank}\N{NO-BREAK SPACE}", ink),
            *context.format_message(
                "gradient_entry",
                ink,
                column=labels[column],
                step=axis.format_step(axis.steps[row]),
                value=format_value(gradient[row, column], small=True),
            ),
        )
        for rank, (row, column) in zip(_RANK_SIGNS, largest, strict=False)
    ]
    top_column = ranked_columns[0]
    finding = context.format_message(
        "gradient_finding",
        ink,
        column=(Span(labels[top_column], ink, "bold"),),
        share=f"{shares[top_column]:.0%}",
        entries=join_messages(context, entries),
    )
    return panels, [finding if entries else (), context.format_message("square_root_scale")]


def _draw_ranks(
    context: RenderContext,
    axis: TimeAxis,
    rows: RowBand,
    scale: ColourScale,
    gradient: Array,
    entries: Sequence[tuple[int, int]],
) -> list[Shape]:
    """Return an outline and a rank label for each (step index, column) in `entries`; none if cells are too small."""
    shapes: list[Shape] = []
    for rank, (row, column) in enumerate(entries if min(axis.pitch, rows.row_height) >= 0.45 else (), 1):
        x, y = axis.compute_x(axis.steps[row]), HEADING_HEIGHT + column * rows.row_height
        colour = choose_text_colour(context.theme, scale.colours[int(scale.compute_levels(gradient[row, column]))])
        shapes += [
            Rect(x - axis.pitch / 2, y, axis.pitch, rows.row_height, Paint(None, context.theme.ink, 0.05)),
            create_label(typeset_tick_label(context, str(rank), colour), x, y + rows.row_height / 2, 0.5),
        ]
    return shapes


def _draw_shares(context: RenderContext, axis: TimeAxis, rows: RowBand, shares: Sequence[float]) -> list[Shape]:
    """Draw `shares`, each input column's fraction of the absolute gradient, to the right of the heatmap rows."""
    left = axis.width + 0.3
    shapes: list[Shape] = [draw_text(context, context.format_message("gradient_totals"), TEXT_SIZE, left, 0.51)]
    for column, share in enumerate(shares):
        y, width = HEADING_HEIGHT + (column + 0.5) * rows.row_height, _SHARE_BAR_WIDTH * share
        shapes += [
            Rect(left, y - 0.2, width, 0.4, Paint(context.theme.key)),
            create_label(typeset_tick_label(context, f"{share:.0%}", context.theme.ink), left + width + 0.2, y),
        ]
    return shapes
