"""The columns that both parts of the statistics page share: one for each gate, and one for the memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lstm_diagrams.charts.axes import format_tick
from lstm_diagrams.charts.colour_scales import round_up
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.statistics import DirectionStatistics

PAGE_WIDTH, GUTTER, COLUMN_GAP = 31.2, 1.8, 0.8
_MIN_GATE_WIDTH, _MAX_GATE_WIDTH, _MEMORY_WIDTH, _NOTES_WIDTH = 4.9, 8.0, 6.2, 5.8
# With the option width, text has a larger minimum size and cannot shrink to fit.
_MIN_SET_GATE_WIDTH, _MIN_NARROW_GATE_WIDTH = 5.7, 5.1
_MIN_HALF_LIFE = 0.1


class Columns(NamedTuple):
    gate_width: float
    memory_left: float
    memory_width: float
    width: float
    has_gates: bool = True
    has_memory: bool = True

    def get_gate_left(self, index: int) -> float:
        """Return the left edge of the column of gate `index`."""
        return GUTTER + index * (self.gate_width + COLUMN_GAP)


def arrange_columns(gate_count: int, available_width: float) -> list[Columns]:
    """Return the column layout for `available_width`, or separate gate and memory layouts if it is too narrow."""
    full_width = GUTTER + gate_count * (_MIN_SET_GATE_WIDTH + COLUMN_GAP) + 0.3 + _MEMORY_WIDTH + _NOTES_WIDTH
    if available_width < full_width:
        gate_width = (available_width - GUTTER + COLUMN_GAP - 0.2) / max(gate_count, 1) - COLUMN_GAP
        gate_width = max(gate_width, _MIN_NARROW_GATE_WIDTH)
        width = max(available_width, GUTTER + gate_count * (gate_width + COLUMN_GAP) - COLUMN_GAP)
        left = GUTTER + 0.6
        columns = Columns(gate_width, left, max(width - left - _NOTES_WIDTH, _MEMORY_WIDTH), width)
        columns = columns._replace(width=max(width, left + _MEMORY_WIDTH + _NOTES_WIDTH))
        return [columns._replace(has_memory=False), columns._replace(has_gates=False)][0 if gate_count else 1 :]
    page_width = PAGE_WIDTH if math.isinf(available_width) else available_width
    gates_width = page_width - GUTTER - 0.3 - _MEMORY_WIDTH - _NOTES_WIDTH
    gate_width = min(max(gates_width / max(gate_count, 1) - COLUMN_GAP, _MIN_GATE_WIDTH), _MAX_GATE_WIDTH)
    left = GUTTER + gate_count * (gate_width + COLUMN_GAP) + 0.3
    width = page_width if math.isfinite(available_width) else max(page_width, left + _MEMORY_WIDTH + _NOTES_WIDTH)
    return [Columns(gate_width, left, width - left - _NOTES_WIDTH, width)]


def get_half_lives_or_deviations(direction: DirectionStatistics) -> Array:
    """Return the half-life percentiles of `direction` as 3 × units, or its state's deviations if it has none."""
    return (
        np.tile(np.nan_to_num(direction.deviations), (3, 1)) if direction.half_lives is None else direction.half_lives
    )


class MemoryScale(NamedTuple):
    """The axis of `get_half_lives_or_deviations`: logarithmic for half-lives, and else linear."""

    is_half_life: bool
    top: float

    def compute_positions(self, values: Array | float) -> Array:
        """Return the position of `values` on the axis, from 0 to 1."""
        if self.is_half_life:
            values = np.log(np.maximum(values, _MIN_HALF_LIFE) / _MIN_HALF_LIFE) / math.log(self.top / _MIN_HALF_LIFE)
            return np.asarray(np.minimum(values, 1))
        return np.asarray(np.minimum(np.divide(values, self.top), 1))

    def list_ticks(self) -> list[tuple[float, str]]:
        """List the position and the text of each tick."""
        ticks = [0, self.top / 2]
        if self.is_half_life:
            powers = range(-1, math.ceil(math.log10(self.top)), 1 if self.top <= 1000 else 2)
            ticks = [10.0**power for power in powers if self.compute_positions(10.0**power) < 0.84]
        return [(float(self.compute_positions(tick)), format_tick(tick)) for tick in (*ticks, self.top)]

    def format_value(self, value: float) -> str:
        """Format `value`, a half-life or a standard deviation, as a label."""
        return f"{value:.2f}" if not self.is_half_life else f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}"


def create_memory_scale(directions: Sequence[DirectionStatistics], max_length: int) -> MemoryScale:
    """Return a scale shared by `directions`: for half-lives, capped at `max_length`, or else for deviations."""
    maximum = max(float(get_half_lives_or_deviations(direction).max()) for direction in directions)
    if directions[0].half_lives is None:
        return MemoryScale(False, round_up(maximum))
    return MemoryScale(True, min(max_length, 10 ** math.ceil(math.log10(max(maximum, 10)))))


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage that rounds to 0% or 100% only if it is exactly 0 or 1."""
    return "<1%" if 0 < fraction < 0.005 else ">99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"
