"""Detect a run whose gates are nearly all saturated, which is the usual sign of an unscaled input."""

from typing import TYPE_CHECKING

import numpy as np

from lstm_diagrams.ir.roles import find_roles

if TYPE_CHECKING:
    from lstm_diagrams.runtime.trace import DirectionTrace

_MARGIN = 0.02  # a gate value this close to 0 or 1 is saturated
_MIN_FRACTION = 0.9
_BLOCK_STEPS = 256


def measure_saturation(trace: DirectionTrace) -> float | None:
    """Return the fraction of saturated gate values if it is at least `_MIN_FRACTION`, else None."""
    cell = trace.cell
    gates = [gate for gate in find_roles(cell).gates if cell.nodes[gate].function in ("sigmoid", "hard_sigmoid")]
    if not gates:
        return None
    saturated_count = total_count = 0
    for start in range(0, trace.steps, _BLOCK_STEPS):
        for gate in gates:
            values = trace.window(gate, slice(start, start + _BLOCK_STEPS))
            saturated_count += int(np.count_nonzero(np.abs(values - 0.5) >= 0.5 - _MARGIN))
            total_count += values.size
        if saturated_count < total_count / 2:  # an ordinary run costs one block, however long it is
            return None
    fraction = saturated_count / total_count
    return fraction if fraction >= _MIN_FRACTION else None
