"""The shapes that a cell's signals have without weights, and which signals are one number."""

from collections.abc import Mapping
from functools import lru_cache

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.shape_inference import find_units_signal, infer_sizes

_PROBE_HIDDEN_SIZE = 24  # any size above 1, so that only the cell itself gives an axis the length 1


@lru_cache(maxsize=256)
def infer_probe_shapes(cell: Cell) -> Mapping[str, tuple[int, ...]]:
    """Infer the shape of each signal, with an arbitrary length for each undetermined axis."""
    return infer_sizes(cell, {}, {}, _PROBE_HIDDEN_SIZE).shapes


def is_scalar(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is a computed signal of shape (1,), and the units signal of `cell` is wider."""
    shapes = infer_probe_shapes(cell)
    is_computed = not cell.nodes[signal].is_source or cell.get_undelayed_name(signal) not in cell.inputs
    return is_computed and shapes[signal] == (1,) and shapes[find_units_signal(cell)] != (1,)
