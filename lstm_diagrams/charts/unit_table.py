"""A row for each unit: how often each gate is closed and open, its half-life, and whether it is dead or stuck."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lstm_diagrams.charts.axes import format_signal
from lstm_diagrams.charts.canvas import Canvas
from lstm_diagrams.charts.colour_scales import choose_text_colour
from lstm_diagrams.charts.statistics_columns import GUTTER, Columns, MemoryScale, get_half_lives_or_deviations
from lstm_diagrams.runtime.statistics import DirectionStatistics
from lstm_diagrams.scene.page_layout import Block, join_messages
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter

_TOP, _PITCH, _BAR_HEIGHT, _VALUE_WIDTH = 0.85, 0.72, 0.58, 1.5
_MAX_ROWS, _LEADING_COUNT, _MAX_FLAGGED, _BAND_COUNT = 32, 12, 8, 8


class UnitRow(NamedTuple):
    units: list[int]
    is_band: bool = False  # it pools its units


def list_unit_rows(direction: DirectionStatistics) -> list[UnitRow]:
    """Return the table rows of `direction`, by descending half-life or deviation.

    Above `_MAX_ROWS` units, only the top-ranked and some dead or stuck units get a row; the rest are aggregated.
    """
    order = [int(unit) for unit in np.argsort(-get_half_lives_or_deviations(direction)[1], kind="stable")]
    if len(order) <= _MAX_ROWS:
        return [UnitRow([unit]) for unit in order]
    is_stuck, others = direction.is_stuck, order[_LEADING_COUNT:]
    flagged = [unit for mask in (direction.is_dead, is_stuck) for unit in others if mask[unit]][:_MAX_FLAGGED]
    single_units = [*order[:_LEADING_COUNT], *(unit for unit in others if unit in flagged)]
    bands = np.array_split([unit for unit in others if unit not in flagged], _BAND_COUNT)
    return [*(UnitRow([unit]) for unit in single_units), *(UnitRow(band.tolist(), True) for band in bands)]


class UnitTable:
    """Draws the last of `versions` as bars and dots, and an earlier one as lines and rings."""

    def __init__(
        self, formatter: SignalFormatter, columns: Columns, scale: MemoryScale, versions: Sequence[DirectionStatistics]
    ) -> None:
        self._formatter, self._columns, self._scale, self._versions = formatter, columns, scale, versions
        self._context, self._canvas, self._current = formatter.context, Canvas(formatter.context), versions[-1]
        self._gates = list(self._current.gates) if columns.has_gates else []
        self._hue = formatter.get_colours(self._current.state)

    def draw(self) -> Block:
        """Draw the header, the rows and the axis."""
        canvas, columns, rows = self._canvas, self._columns, list_unit_rows(self._current)
        centres = [_TOP + (index + 0.5) * _PITCH + (0.3 if row.is_band else 0) for index, row in enumerate(rows)]
        bottom, flags = centres[-1] + _PITCH / 2, list(map(self._format_flag, rows))
        self._draw_header()
        for row, y, flag in zip(rows, centres, flags, strict=True):
            if flag and not row.is_band and columns.has_memory:
                left, fill = columns.memory_left - 0.5, canvas.tint_colour(canvas.theme.muted, 0.11)
                canvas.add_rect(0.1, y - _BAR_HEIGHT / 2, GUTTER - 0.25, _BAR_HEIGHT, fill, 0.1)
                canvas.add_rect(left, y - _BAR_HEIGHT / 2, columns.width - left, _BAR_HEIGHT, fill, 0.1)
        for position, text in self._scale.list_ticks() if columns.has_memory else ():
            x = columns.memory_left + position * columns.memory_width
            canvas.add_line([(x, _TOP), (x, bottom + 0.1)], canvas.theme.border)
            canvas.add_text(text, x, bottom + 0.55, 0.5)
        for row, y, flag in zip(rows, centres, flags, strict=True):
            with canvas.open_group("unit-row", unit=" ".join(map(str, row.units))):
                self._draw_row(row, y, flag)
        if self._gates:
            note_width = (columns.memory_left - 0.7 if columns.has_memory else columns.width) - GUTTER
            canvas.add_text(self._context.format_message("stats_full_bar"), GUTTER, bottom + 0.55, max_width=note_width)
        return canvas.to_block(columns.width, bottom + 0.9)

    def _draw_header(self) -> None:
        canvas, columns, message, y = self._canvas, self._columns, self._context.format_message, 0.35
        canvas.add_text(message("explorer_unit"), GUTTER - 0.35, y, 1, max_width=GUTTER - 0.2)
        for index, gate in enumerate(self._gates):
            left, width, hue = columns.get_gate_left(index), columns.gate_width, self._formatter.get_colours(gate)
            canvas.add_text(message("stats_closed", None, True), left, y, max_width=0.38 * width)
            canvas.add_text(format_signal(self._formatter, gate), left + width / 2, y - 0.04, 0.5, 0.66, 0.2 * width)
            canvas.add_text(message("stats_open", hue.text, True), left + width, y, 1, max_width=0.38 * width)
        if not (self._scale.is_half_life and columns.has_memory):
            return
        x, right = columns.memory_left, columns.memory_left + columns.memory_width + _VALUE_WIDTH
        canvas.add_text(message("stats_steps"), right, y, 1, max_width=_VALUE_WIDTH + 0.3)
        canvas.add_dot(x + 0.16, y, self._hue.line)
        x += 0.9 + canvas.add_text(message("stats_median"), x + 0.5, y)
        if len(self._versions) == 1:
            canvas.add_rect(x, y - 0.07, 0.6, 0.14, canvas.tint_colour(self._hue.line, 0.5), 0.07)
            canvas.add_text("10–90%", x + 0.75, y)

    def _draw_row(self, row: UnitRow, y: float, flag: Spans) -> None:
        canvas, columns, is_flagged = self._canvas, self._columns, bool(flag) and not row.is_band
        name = f"×{len(row.units)}" if row.is_band else str(row.units[0])
        spans = canvas.create_spans(name, canvas.theme.ink if is_flagged else None, is_flagged)
        canvas.add_text(spans, GUTTER - 0.35, y, 1, max_width=GUTTER - 0.35)
        for index, gate in enumerate(self._gates):
            self._draw_gate(gate, row, columns.get_gate_left(index), y)
        if not columns.has_memory:
            return
        measures = [
            np.median(get_half_lives_or_deviations(version)[:, row.units], axis=1) for version in self._versions
        ]
        positions = [
            (columns.memory_left + self._scale.compute_positions(m) * columns.memory_width).tolist() for m in measures
        ]
        start, end = positions[0][::2] if len(positions) == 1 else sorted(position[1] for position in positions)
        canvas.add_rect(
            start, y - 0.06, end - start, 0.12, canvas.tint_colour(self._hue.line, 0.5), min(0.06, (end - start) / 2)
        )
        for position in positions[:-1]:
            canvas.add_dot(position[1], y, canvas.theme.ink, is_ring=True)
        canvas.add_dot(positions[-1][1], y, self._hue.line)
        right = columns.memory_left + columns.memory_width + _VALUE_WIDTH
        value = canvas.create_spans(self._scale.format_value(measures[-1][1]), self._hue.text)
        canvas.add_text(value, right, y, 1, max_width=_VALUE_WIDTH - 0.2)
        canvas.add_text(flag, right + 0.3, y, max_width=columns.width - right - 0.4)

    def _draw_gate(self, gate: str, row: UnitRow, left: float, y: float) -> None:
        canvas, width, top = self._canvas, self._columns.gate_width, y - _BAR_HEIGHT / 2
        colour, gates = self._formatter.get_colours(gate).line, [version.gates[gate] for version in self._versions]
        if np.isnan(gates[-1].closed_fractions[0]):
            canvas.add_text("–", left + width / 2, y, 0.5)
            return
        canvas.add_rect(left, top, width, _BAR_HEIGHT, canvas.tint_colour(colour, 0.12))
        for side, fill in enumerate((canvas.neutral, colour)):
            by_unit = [item.open_fractions if side else item.closed_fractions for item in gates]
            *earlier, fraction = (float(fractions[row.units].mean()) for fractions in by_unit)
            with canvas.open_group("open" if side else "closed", signal=gate, value=fraction):
                canvas.add_rect(left + side * width * (1 - fraction), top, width * fraction, _BAR_HEIGHT, fill)
            number = canvas.create_spans(f"{100 * fraction:.0f}", choose_text_colour(canvas.theme, fill), bool(side))
            if canvas.measure_text(number) + 0.24 <= width * fraction:
                canvas.add_text(number, left + (width - 0.12 if side else 0.12), y, side)
            for value in earlier:
                canvas.add_rect(left + side * width * (1 - value), top - 0.09, width * value, 0.09, canvas.theme.ink)

    def _format_flag(self, row: UnitRow) -> Spans:
        context, ink, current = self._context, self._canvas.theme.ink, self._current
        if row.is_band:
            counts = {"dead": current.is_dead[row.units].sum(), "stuck": current.is_stuck[row.units].sum()}
            parts = [context.format_message(f"stats_{key}_count", count=n) for key, n in counts.items() if n]
            return join_messages(context, parts)
        unit = row.units[0]
        *earlier, state = (
            "dead" if version.is_dead[unit] else "stuck" if version.find_stuck_gate(unit) else ""
            for version in self._versions
        )
        if earlier and (state or earlier[0]):
            tense = "still" if earlier[0] == state else "now" if state else "was"
            word = context.format_message(f"stats_{state or earlier[0]}", ink)
            return context.format_message(f"stats_{tense}", ink, state=word)
        if stuck := current.find_stuck_gate(unit):
            key = "stats_stuck_open" if stuck[1] else "stats_stuck_closed"
            return context.format_message(key, ink, gate=format_signal(self._formatter, stuck[0]))
        return context.format_message("stats_dead", ink, True) if state else ()
