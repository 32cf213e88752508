"""Measure after how many steps a memory keeps half of a value."""

import math
from collections.abc import Callable

import numpy as np

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Operand, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_main_memory, find_roles
from lstm_diagrams.runtime.batch_run import Chunk
from lstm_diagrams.runtime.layers import Array

_EXACT_ROWS = 4096  # the last rows of a sequence that are kept one by one
_BLOCK_ROWS = 64  # earlier rows are summed in blocks, so a longer half-life is accurate to this many steps
_MIN_RETENTION = 1e-30


def _list_carriers(cell: Cell, memory: str) -> dict[str, list[int]]:
    """Map each node on the path of `memory` to the indices of its operands that carry the previous value."""
    path = find_roles(cell).memories[memory]
    carriers = {*path, get_delayed_name(memory)}
    return {
        signal: [index for index, operand in enumerate(node.operands) if operand in carriers]
        for signal, node in cell.nodes.items()
        if signal in path
    }


def find_decaying_memory(cell: Cell) -> str | None:
    """Return the main memory if its update scales each entry of the previous value by a factor."""
    if (memory := find_main_memory(cell)) is None:
        return None
    is_linear = all(
        (op := cell.nodes[signal].op) == Op.ADD
        or (op == Op.MULTIPLY and len(indices) == 1)
        or (op == Op.DIVIDE and indices == [0])
        for signal, indices in _list_carriers(cell, memory).items()
    )
    return memory if is_linear else None


def _compute_retention(cell: Cell, memory: str, get_value: Callable[[Operand], Array | float]) -> Array | float:
    """Return the factor by which one step scales the previous value of `memory`: f in an LSTM."""
    factors: dict[Operand, Array | float] = {get_delayed_name(memory): 1.0}
    for signal, indices in _list_carriers(cell, memory).items():
        node = cell.nodes[signal]
        if node.op == Op.ADD:
            factors[signal] = sum(node.signs[index] * factors[node.operands[index]] for index in indices)
            continue
        scale = math.prod(get_value(operand) for index, operand in enumerate(node.operands) if index not in indices)
        carried = factors[node.operands[indices[0]]]
        factors[signal] = carried / scale if node.op == Op.DIVIDE else carried * scale
    return factors[memory]


class HalfLives:
    """Collects the half-life of each unit in each sequence, from the chunks of one direction."""

    def __init__(self, memory: str, unit_count: int) -> None:
        self._memory, self._unit_count = memory, unit_count
        self._results: list[Array] = []
        self._block_logs: list[Array] = []
        self._recent_logs: list[Array] = []

    def add(self, chunk: Chunk) -> None:
        """Accumulate the retention factors of `chunk`."""

        def get_value(operand: Operand) -> Array | float:
            if not isinstance(operand, str):
                return float(operand)
            values = chunk.get_signal(operand)
            return values.mean(axis=tuple(range(3, values.ndim))) if values.ndim > 3 else values

        with np.errstate(all="ignore"):
            retention = np.abs(_compute_retention(chunk.cache.cell, self._memory, get_value))
            logs = np.log(np.clip(retention, _MIN_RETENTION, 1 / _MIN_RETENTION))
        logs = np.broadcast_to(logs, (*chunk.is_valid.shape, self._unit_count))
        self._recent_logs.append(np.where(chunk.is_valid[:, :, None], logs, 0))
        if chunk.rows.stop >= chunk.lengths.max():
            self._finish_sequences(chunk)
        elif sum(map(len, self._recent_logs)) >= 2 * _EXACT_ROWS:
            recent = np.concatenate(self._recent_logs)
            self._block_logs.append(recent[:_EXACT_ROWS].reshape(-1, _BLOCK_ROWS, *recent.shape[1:]).sum(axis=1))
            self._recent_logs = [recent[_EXACT_ROWS:]]

    def _finish_sequences(self, chunk: Chunk) -> None:
        logs = np.concatenate(self._block_logs + self._recent_logs)[::-1]
        widths = np.where(np.arange(len(logs)) < sum(map(len, self._recent_logs)), 1, _BLOCK_ROWS)
        self._block_logs, self._recent_logs = [], []
        totals = np.cumsum(logs, axis=0, dtype=np.float64)
        is_halved = totals <= math.log(0.5)
        row = is_halved.argmax(axis=0)
        total, log = (np.take_along_axis(values, row[None], 0)[0] for values in (totals, logs))
        lengths = chunk.lengths[:, None]
        with np.errstate(all="ignore"):
            steps = widths.cumsum()[row] - widths[row] * (total - math.log(0.5)) / log - (lengths.max() - lengths)
        self._results.append(np.where(is_halved.any(axis=0), steps, lengths).astype(np.float32))

    def compute_percentiles(self) -> Array:
        """Return the 10th, 50th and 90th percentile over the sequences, as 3 × units."""
        return np.percentile(np.concatenate(self._results), [10, 50, 90], axis=0).astype(np.float64)
