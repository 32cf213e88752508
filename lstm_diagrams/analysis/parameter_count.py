"""Count a cell's parameters, as a number and as a formula."""

import math
import re
from collections import Counter
from collections.abc import Mapping

from lstm_diagrams.ir.axis_constraints import Axis
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.shape_inference import InferredSizes, find_units_signal, infer_sizes

_OTHER_LETTERS = "mkqrsuvw"  # for widths that are neither the units nor the inputs


def count_parameters(
    cell: Cell, units: int | None = None, inputs: int | None = None, sizes: Mapping[str, int] = {}
) -> int:
    """Return the number of scalar parameters of `cell`. `sizes` gives the widths of some or all signals."""
    stated = {**sizes, "x": inputs} if inputs else sizes
    return sum(map(math.prod, infer_sizes(cell, {}, stated, units).parameters.values()))


def assign_width_symbols(cell: Cell, sizes: Mapping[str, int] = {}) -> dict[str, str]:
    """Map each signal and parameter to the symbol of its width: n, d, 1, or another letter for another width."""
    inferred = infer_sizes(cell, {}, sizes)
    symbols = _assign_group_symbols(cell, inferred)
    return {name: symbols.get(inferred.axis_groups[name, 0], "n") for name in cell.ranks}


def get_extra_widths_by_symbol(cell: Cell, sizes: Mapping[str, int] = {}) -> dict[str, int]:
    """Map each letter of the parameter formula other than n and d to its width."""
    symbols, widths = assign_width_symbols(cell, sizes), infer_sizes(cell, {}, sizes).signals
    letters = set(format_parameter_formula(cell, sizes)).intersection(_OTHER_LETTERS)
    return {symbols[signal]: width for signal, width in widths.items() if symbols[signal] in letters}


def _assign_group_symbols(cell: Cell, inferred: InferredSizes) -> dict[Axis, str]:
    """Map the axis group of each signal's width to its symbol."""
    groups, units = inferred.axis_groups, find_units_signal(cell)
    symbols = {groups["x", 0]: "d", groups[units, 0]: "n"}
    for signal, width in inferred.signals.items():
        letter_count = len(set(symbols.values()) - {"n", "d", "1"})
        letter = _OTHER_LETTERS[letter_count] if letter_count < len(_OTHER_LETTERS) else f"({width})"
        symbols.setdefault(
            groups[signal, 0], "n" if width == inferred.signals[units] else "1" if width == 1 else letter
        )
    return symbols


def format_parameter_formula(cell: Cell, sizes: Mapping[str, int] = {}) -> str:
    """Format the count for n units and d inputs, as text that is also LaTeX: `4n(n + d + 1)`."""
    inferred = infer_sizes(cell, {}, sizes)
    symbols = _assign_group_symbols(cell, inferred)
    sources = {term.weight: term.sources for node in cell.nodes.values() for term in node.terms}
    columns: dict[str, Counter[str]] = {}  # for each number of rows, how often each number of columns occurs
    for name, shape in inferred.parameters.items():
        column_axes: list[Axis | None] = [None]
        if cell.parameter_kinds[name] == "matrix":
            column_axes = [(source, 0) for source in sources[name]] if name in sources else [(name, 1)]
        for column_axis in column_axes:
            count, letters = math.prod(shape[2 if column_axis else 1 :]), []  # spatial axes count as numbers
            for axis in filter(None, ((name, 0), column_axis)):
                if (symbol := symbols.get(inferred.axis_groups[axis], "1")) != "1":
                    letters.append(symbol)
                elif axis[0] == name:
                    count *= shape[axis[1]]
            row_symbol, column_symbol, *_ = *letters, "1", "1"
            columns.setdefault(row_symbol, Counter())[column_symbol] += count
    has_images = cell.ranks["x"] > 1
    terms = (_format_factored(rows, columns[rows], has_images) for rows in sorted(columns, key=_get_symbol_sort_key))
    return " + ".join(terms) or "0"


def substitute_widths(formula: str, widths: Mapping[str, int]) -> str:
    """Replace each symbol in `formula` by its width: `4 × 64 × (64 + 128 + 1)`."""
    spaced = re.sub(r"(?<=[\w)])(?=[a-z(])", " × ", formula)
    return re.sub("[a-z]", lambda letter: str(widths[letter[0]]), spaced)


def _get_symbol_sort_key(letter: str) -> tuple[bool, bool, bool, str]:
    return letter == "1", letter == "d", letter != "n", letter


def _format_multiple(count: int, letter: str) -> str:
    return str(count) if letter == "1" else letter if count == 1 else f"{count}{letter}"


def _format_factored(rows: str, columns: Counter[str], has_images: bool) -> str:
    """Format `rows` times the sum of `columns`, with the number of equal layers factored out."""
    layer_count = math.gcd(*(count for letter, count in columns.items() if letter != "1"))
    if layer_count and has_images:  # a kernel's area is a factor of the counts too, but not of the biases'
        layer_count = math.gcd(*columns.values())
    if not layer_count:
        return _format_multiple(columns["1"], rows)
    inner = [
        _format_multiple(columns[symbol] // layer_count, symbol)
        for symbol in sorted(columns, key=_get_symbol_sort_key)
        if columns[symbol] >= layer_count
    ]
    product = f"({' + '.join(inner)})" if len(inner) > 1 else "^2" if inner == [rows] else inner[0]
    remainder = columns["1"] % layer_count
    formula = _format_multiple(layer_count, rows) + product
    return f"{formula} + {_format_multiple(remainder, rows)}" if remainder else formula
