"""The drawings, values and heatmaps that the explorer shows for one layer and direction."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from lstm_diagrams.charts.axes import describe_unit_order, draw_colour_bar, format_signal, format_signal_role
from lstm_diagrams.charts.downsampling import clip_infinities, compute_group_size, downsample_levels
from lstm_diagrams.charts.unit_order import has_same_units, rank_units
from lstm_diagrams.charts.unit_values import create_unit_scale, describe_reduction, reduce_to_units
from lstm_diagrams.commands.explorer.drawings import ViewDrawings
from lstm_diagrams.commands.explorer.markup import (
    draw_text_line,
    format_css_colour,
    format_plain_text,
    render_inline_svg,
)
from lstm_diagrams.commands.explorer.slots import PLACEHOLDER_VALUE, SlotRenderContext, Slots
from lstm_diagrams.commands.explorer.value_packing import pack_operands, pack_signal
from lstm_diagrams.diagram.arithmetic import list_operands
from lstm_diagrams.diagram.captions import format_remarks
from lstm_diagrams.diagram.precision import count_equation_digits
from lstm_diagrams.diagram.signal_kinds import find_column_signals
from lstm_diagrams.diagram.step_values import StepValues, has_unit_axis, read_values
from lstm_diagrams.diagram.value_labels import MAX_PRINTED_UNITS
from lstm_diagrams.exporters.svg import SvgWriter
from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.scene.page_layout import (
    join_messages,
)
from lstm_diagrams.styling.render_context import WIRE_SYMBOL_SIZE
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.theme import split_colour

_MAX_COLUMNS = (1000, 500, 250)  # of a heatmap's images; the page shows the widest that has a pixel for each column
_MAX_ROWS = 256


def _format_png_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


class ExplorerView:
    """The view of the layer and direction that `subject` selects. All views of a page share one `writer`."""

    def __init__(self, subject: Subject, context: SlotRenderContext, steps: range, writer: SvgWriter) -> None:
        self._subject, self._steps, self._writer = subject, steps, writer
        self._context = context
        self._formatter, self._trace, self._memory = (
            SignalFormatter(self._context, subject),
            subject.selected_trace,
            find_units_signal(subject.cell),
        )
        last = read_values(subject, [steps[0], steps[-1]])[-1]
        # Only the equations print the layers' sums.
        signals = subject.cell.nodes if context.view.equations is False else last.by_signal
        self._rows = {signal: self._trace.window(signal, subject.selection.steps) for signal in signals}
        vectors = [signal for signal in signals if signal not in last.shapes]
        self._rows |= {signal: self._rows[signal].reshape(len(steps), -1) for signal in vectors}
        self.units = last.unit_count
        ranked = (
            rank_units(self._trace, self._memory, subject.selection.sort, subject.selection.steps)
            if subject.selection.sort
            else None
        )
        self._ranked, self.order = ranked, ranked.units if ranked else list(range(last.unit_count))
        self.unit = self.order[0] if ranked and subject.selection.unit is None else last.unit
        # The last step and the last unit have the most digits, so whatever fits them fits all.
        at = {signal: [PLACEHOLDER_VALUE] * len(values) for signal, values in last.by_signal.items()}
        self._placeholder_values: StepValues = last._replace(
            by_signal=at, unit=last.unit_count - 1, is_unit_automatic=False
        )

    def serialize(self) -> dict[str, Any]:
        """Return the JSON data for the page's script."""
        context, slots = self._context, Slots(self._writer)
        drawings = ViewDrawings(self._formatter, self._placeholder_values, slots, self._writer)
        direction_remarks = [context.format_message("runs_leftward")] if self._subject.is_backward else []
        return {
            "layer": self._subject.layer,
            "direction": self._trace.direction,
            "order": self.order,
            "memory": self._memory,
            "remarks": format_plain_text(
                join_messages(
                    context, [*direction_remarks, format_remarks(self._formatter, [self._placeholder_values])], "space"
                )
            ),
            "full": drawings.render_full_layout(),
            "compact": drawings.render_compact_layout(),
            "figure": drawings.render_figure(),
            "lines": slots.lines,
            "cards": slots.cards,
            "arithmetic": self._pack_arithmetic(),
            "signals": [self._serialize_signal(signal, values) for signal, values in self._rows.items()],
        }

    def _is_unit_vector(self, signal: str) -> bool:
        return self._rows[signal].shape[1:] == (self.units,) and signal not in find_column_signals(self._formatter.cell)

    def _pack_arithmetic(self) -> list[dict[str, Any]]:
        """Encode the operands that the equations print with more digits than the value labels."""
        cell, tables = self._formatter.cell, list[dict[str, Any]]()
        for signal in cell.equations if self._context.view.equations is not False else ():
            results, names = self._rows[signal], list_operands(self._formatter, signal)
            is_elementwise = all(self._is_unit_vector(name) or self._rows[name].shape[1:] == (1,) for name in names)
            if names and is_elementwise and self._is_unit_vector(signal):
                operands = {name: np.broadcast_to(self._rows[name], results.shape).ravel() for name in names}
                extra_digits = count_equation_digits(cell, signal, results.ravel(), operands)
                tables.append({"signal": signal, **pack_operands(extra_digits, operands)})
        return tables

    def _serialize_signal(self, signal: str, values: Array) -> dict[str, Any]:
        formatter, node = self._formatter, self._formatter.cell.nodes.get(signal)
        entry_count = values[0].size
        is_scaled = entry_count > MAX_PRINTED_UNITS or values.ndim > 2
        limit = self._placeholder_values.bar_limits.get(signal, 1.0) if is_scaled else 1.0
        signal_data = {"signal": signal, "width": entry_count, "rank": values.ndim - 1, **pack_signal(values, limit)}
        if node is None:  # a layer's sum, which only the arithmetic shows
            return signal_data
        symbol, has_memory_units = format_signal(formatter, signal), has_same_units(self._trace, signal, self._memory)
        signal_data |= {
            "role": format_plain_text(format_signal_role(formatter, signal)),
            "plain": format_plain_text(symbol),
            "symbol": render_inline_svg(self._writer, draw_text_line(self._context, symbol, WIRE_SYMBOL_SIZE)),
            "colour": format_css_colour(formatter.get_colours(signal).text),
            "byUnit": has_memory_units or has_unit_axis(formatter.cell, self._placeholder_values, signal),
        }
        if node.op in (Op.DELAY, Op.CONSTANT, Op.PARAMETER):
            return signal_data
        return signal_data | {
            "map": self._serialize_heatmap(
                signal, values, self.order if signal_data["byUnit"] else range(values.shape[1])
            )
        }

    def _serialize_heatmap(self, signal: str, values: Array, order: Sequence[int]) -> dict[str, Any]:
        context, formatter = self._context, self._formatter
        table = clip_infinities(reduce_to_units(formatter.cell, signal, values).T[list(order)])
        scale = create_unit_scale(formatter, signal, values)
        levels, row_size = scale.compute_levels(table), compute_group_size(len(order), _MAX_ROWS)
        scheme_count = len(split_colour(context.theme.ink))
        by_unit, images = order is self.order and self.units > 1, []
        for column_size in dict.fromkeys(compute_group_size(len(values), count) for count in _MAX_COLUMNS):
            notes = [describe_reduction(formatter, signal, values)]
            if by_unit:
                notes += [
                    context.format_message("rows_are_units"),
                    describe_unit_order(formatter, self._ranked) if self._ranked else (),
                ]
            sizes = {"sampled_steps": column_size, "sampled_units": row_size}
            notes += [context.format_message(key, count=size) for key, size in sizes.items() if size > 1]
            notes.append(context.format_message("explorer_map_hint") if by_unit else ())
            pixels = downsample_levels(levels, row_size, column_size)
            images.append(
                {
                    "sources": [_format_png_url(scale.render_png(pixels, index)) for index in range(scheme_count)],
                    "rows": pixels.shape[0],
                    "columns": pixels.shape[1],
                    "notes": format_plain_text(join_messages(context, notes, "space")),
                }
            )
        return {
            "images": images,
            "rowCount": len(order),
            "bar": render_inline_svg(self._writer, draw_colour_bar(context, scale)),
        }
