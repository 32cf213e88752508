"""Rank units by variance or by memory retention."""

from typing import NamedTuple

import numpy as np

from lstm_diagrams.charts.downsampling import clip_infinities
from lstm_diagrams.charts.unit_values import reduce_to_units
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.printer import get_sum_identifier
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.ir.shape_inference import find_units_signal, group_by_width
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.trace import DirectionTrace


class UnitOrder(NamedTuple):
    """The unit indices in descending rank, and the signal and forget gate by which they were ranked."""

    units: list[int]
    signal: str
    gate: str | None = None


def has_same_units(trace: DirectionTrace, signal: str, other: str) -> bool:
    """Return whether `signal` and `other` index the same units. Projections and output layers have separate units."""
    cell, groups = trace.cell, group_by_width(trace.cell)
    layers = {get_sum_identifier(cell, name): name for name, node in cell.nodes.items() if node.terms}
    return groups[layers.get(signal, signal)] == groups[layers.get(other, other)]


def rank_units(trace: DirectionTrace, signal: str, sort: str, steps: slice | None = None) -> UnitOrder:
    """Rank the units of `signal` over `steps` by `sort`, "variance" or "memory". The sort is stable.

    Memory is the fraction retained per step: the forget gate's mean, or the state's autocorrelation if that is
    higher, since a unit can also retain information through the recurrent connection from h.
    """
    memory = find_units_signal(trace.cell)
    ranked_signal = memory if sort == "memory" and has_same_units(trace, signal, memory) else signal
    values = clip_infinities(reduce_to_units(trace.cell, ranked_signal, trace.window(ranked_signal, steps)))
    magnitudes = np.maximum(np.abs(values).max(axis=0), 1e-300)
    values /= magnitudes  # so that no square overflows
    values -= values.mean(axis=0)
    squared_deviation = (values**2).sum(axis=0)
    if sort == "variance":
        return UnitOrder(_sort_descending(np.sqrt(squared_deviation / len(values)) * magnitudes), ranked_signal)
    retention = (values[1:] * values[:-1]).sum(axis=0) / np.maximum(squared_deviation, 1e-300)
    if gate := _find_retention_factor(trace, ranked_signal):
        retention = np.maximum(
            retention, clip_infinities(reduce_to_units(trace.cell, gate, trace.window(gate, steps))).mean(axis=0)
        )
    # A constant unit ranks last.
    return UnitOrder(_sort_descending(np.where(squared_deviation > 0, retention, -1.0)), ranked_signal, gate)


def _sort_descending(scores: Array) -> list[int]:
    return [int(unit) for unit in np.argsort(-scores, kind="stable")]


def _find_retention_factor(trace: DirectionTrace, signal: str) -> str | None:
    """Return the single factor that scales the previous value of the memory `signal` (f, z or 1 - z), if any."""
    nodes, roles = trace.cell.nodes, find_roles(trace.cell)
    products = [nodes[name] for name in roles.memories.get(signal, ()) if nodes[name].op == Op.MULTIPLY]
    factors = [source for product in products for source in product.inputs if source in roles.factors]
    factors = [factor for factor in factors if has_same_units(trace, factor, signal)]
    return factors[0] if len(factors) == 1 else None
