"""Choose how many digits the operands of printed arithmetic need, so that they give the printed result."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node, Operand
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.printer import get_sum_identifier
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.styling.render_context import format_value

MAX_EXTRA_DIGITS = 8

type Indices = NDArray[np.intp]


def parse_number(text: str) -> float:
    """Return the value of `text`, as printed by `format_value`."""
    return float(text.replace("−", "-").replace("∞", "inf"))


def tabulate_texts[T](values: Array, format_value: Callable[[float], T]) -> tuple[list[T], Indices]:
    """Return the distinct texts of `values` in ascending order, and the index of each value's text.

    Rounding is monotonic, so a search for the end of each run replaces formatting every value.
    """
    distinct, starts, texts = np.unique(values), list[int](), list[T]()
    start = 0
    while start < len(distinct):
        text, stride = format_value(float(distinct[start])), 1
        starts.append(start)
        texts.append(text)

        def is_different(value: Any, text: T = text) -> bool:
            return format_value(float(value)) != text

        while start + stride < len(distinct) and not is_different(distinct[start + stride]):
            stride *= 2
        stop = min(start + stride, len(distinct))
        start = bisect_left(distinct, True, start + stride // 2 + 1, stop, key=is_different)
    return texts, np.searchsorted(distinct[starts], values, "right") - 1


def _get_tolerance(text: str) -> float:
    """Return half a unit in the last place of `text`, plus a margin for exact ties."""
    if not math.isfinite(parse_number(text)):
        return math.inf
    return 0.5000001 * 10.0 ** int(Decimal(text.replace("−", "-")).as_tuple().exponent)


def count_extra_digits(results: Array, recompute_result: Callable[[int, Indices], Array]) -> Indices:
    """Return the fewest extra digits with which the operands of each of `results` reproduce its printed value.

    `recompute_result(extra_digits, indices)` computes the results at `indices` from rounded operands.
    """
    texts, codes = tabulate_texts(results, format_value)
    printed, tolerances = (np.array([*map(convert, texts)])[codes] for convert in (parse_number, _get_tolerance))
    counts, pending = np.zeros(len(results), np.intp), np.flatnonzero(np.isfinite(results))
    while len(pending) and (extra_digits := int(counts[pending[0]])) < MAX_EXTRA_DIGITS:
        with np.errstate(all="ignore"):
            pending = pending[~(abs(recompute_result(extra_digits, pending) - printed[pending]) <= tolerances[pending])]
        counts[pending] += 1
    return counts


def _evaluate_node(cell: Cell, signal: str, operands: Mapping[str, Array], row_nodes: Mapping[str, Node] = {}) -> Any:
    """Evaluate the printed expression of `signal`, substituting `operands` and expanding all other signals."""
    node = row_nodes.get(signal, cell.nodes[signal])

    def evaluate_operand(operand: Operand) -> Any:
        if not isinstance(operand, str):
            return operand
        return operands[operand] if operand in operands else _evaluate_node(cell, operand, operands, row_nodes)

    inputs = (
        [operands[get_sum_identifier(cell, node.signal)]]
        if node.op == Op.LAYER
        else [*map(evaluate_operand, node.operands)]
    )
    if node.op == Op.ADD:
        return sum(sign * value for sign, value in zip(node.signs, inputs, strict=True))
    if node.clip:
        inputs = [np.clip(inputs[0], *node.clip)]
    if node.op == Op.LAYER and not node.function:
        return inputs[0]
    compute = partial(node.operation.compute, np)
    return reduce(compute, inputs) if node.operation.is_variadic else compute(*inputs, *node.settings)


def _round_values(values: Array, extra_digits: int) -> Array:
    """Return `values` as `format_value` prints them with `extra_digits`."""
    texts, codes = tabulate_texts(values, partial(format_value, extra_digits=extra_digits))
    return np.asarray(np.array([*map(parse_number, texts)])[codes])


def count_equation_digits(cell: Cell, signal: str, results: Array, operands: Mapping[str, Array]) -> Indices:
    """Apply `count_extra_digits` to the equation of `signal`. All arrays are flat and of one length."""

    def recompute_result(extra_digits: int, indices: Indices) -> Array:
        rounded = {name: _round_values(values[indices], extra_digits) for name, values in operands.items()}
        return np.asarray(_evaluate_node(cell, signal, rounded))

    return count_extra_digits(results, recompute_result)


def count_unit_digits(
    cell: Cell, row_nodes: Mapping[str, Node], signal: str, result: list[float], operands: Mapping[str, list[float]]
) -> int:
    """Return the number of extra digits that one unit's `operands` need to reproduce the printed `result`."""

    def recompute_result(extra_digits: int, indices: Indices) -> Array:
        rounded = {name: _round_values(np.array(values), extra_digits) for name, values in operands.items()}
        return np.asarray(np.broadcast_to(_evaluate_node(cell, signal, rounded, row_nodes), len(result))[indices])

    return int(count_extra_digits(np.array(result), recompute_result).max())
