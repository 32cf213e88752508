"""One unit's arithmetic for an equation. The unit's part of a matrix is its row, and a key takes part as a whole."""

from collections.abc import Mapping

from lstm_diagrams.diagram.signal_kinds import find_column_signals
from lstm_diagrams.diagram.step_values import StepValues, has_unit_axis
from lstm_diagrams.diagram.value_labels import MAX_PRINTED_UNITS
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Node
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.styling.render_context import Spans, count_exact_digits, format_value
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span

# With one row in place of each matrix, an outer product is an elementwise one, and the others are dot products.
_ROW_OPS = {Op.OUTER: Op.MULTIPLY, Op.MATVEC: Op.MATVEC, Op.DOT: Op.MATVEC}
_ENTRY_SEPARATOR = "\u2002"  # an en space


def _select_entries(cell: Cell, values: StepValues, signal: str) -> list[float]:
    """Return the entries of `signal` for the selected unit, or [] if there are too many to print."""
    entries, shape = values.by_signal[signal], values.shapes.get(signal)
    if shape:
        is_row = len(shape) == 2 and has_unit_axis(cell, values, signal)
        entries = entries[values.unit * shape[1] : (values.unit + 1) * shape[1]] if is_row else []
    elif signal not in find_column_signals(cell) and len(entries) > 1:
        entries = [entries[values.unit]] if len(entries) == values.unit_count else []
    return entries if len(entries) <= MAX_PRINTED_UNITS else []


def _find_row_nodes(cell: Cell, values: StepValues) -> dict[str, Node]:
    """Return the printable products with a key vector, rewritten as operations on the selected unit's entries."""
    row_nodes = {}
    for signal, node in cell.nodes.items():
        if node.op not in _ROW_OPS or node.operands[1] not in find_column_signals(cell):
            continue
        if all(_select_entries(cell, values, name) for name in (signal, *node.inputs)):
            row_nodes[signal] = node._replace(op=_ROW_OPS[node.op])
    return row_nodes


def list_operands(formatter: SignalFormatter, signal: str, row_nodes: Mapping[str, Node] = {}) -> list[str]:
    """List the signals whose numbers are on the right side of the arithmetic of `signal`."""
    _, right = formatter.notation.format_arithmetic(signal, lambda _: "0", row_nodes)
    return list(dict.fromkeys(span.tag for span in right if span.tag))


def _format_entries(entries: list[float], extra_digits: int = 0) -> str:
    text = _ENTRY_SEPARATOR.join(format_value(entry, False, extra_digits) for entry in entries)
    return f"[{text}]" if len(entries) > 1 else text


def count_numbers(span: Span) -> int:
    """Return how many numbers `span`, an operand or a result of `format_arithmetic_spans`, contains."""
    return span.text.count(_ENTRY_SEPARATOR) + 1


def format_arithmetic_spans(formatter: SignalFormatter, signal: str, values: StepValues | None) -> tuple[Spans, Spans]:
    """Format both sides of the equation of `signal` with the selected unit's `values`; () if not applicable."""
    cell, notation = formatter.cell, formatter.notation
    if values is None or values.is_gradient or not (result := _select_entries(cell, values, signal)):
        return (), ()
    from lstm_diagrams.diagram.precision import count_unit_digits

    row_nodes, left_signal = _find_row_nodes(cell, values), notation.get_left_signal(signal)
    names = list_operands(formatter, signal, row_nodes)
    operands = {name: _select_entries(cell, values, name) for name in names}
    left_entries = _select_entries(cell, values, left_signal)
    right: Spans = ()
    if operands and all(operands.values()):
        extra_digits = count_unit_digits(cell, row_nodes, signal, result, operands)
        entries = {left_signal: left_entries, **operands}
        _, right = notation.format_arithmetic(
            signal, lambda name: _format_entries(entries[name], extra_digits), row_nodes
        )
        right = (Span(" = ", "", "maths"), *right)
    # The value label of a weighted sum has the same digits.
    is_exact = not right and formatter.context.view.show_weights
    text = _format_entries(left_entries, count_exact_digits(values.by_signal[left_signal]) if is_exact else 0)
    return formatter.colour_terms((Span(text, "", "bold", left_signal),)), formatter.colour_terms(right)
