"""The values that a figure of one step shows, as Python floats."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lstm_diagrams.diagram.loss import get_loss_step, get_loss_trace
from lstm_diagrams.diagram.signal_kinds import find_column_signals, is_image_cell, is_matrix
from lstm_diagrams.diagram.unit_bar_chart import choose_bar_limit
from lstm_diagrams.diagram.value_labels import MAX_PRINTED_UNITS
from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.printer import get_sum_identifier
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.styling.render_context import format_value
from lstm_diagrams.styling.signal_formatter import SignalFormatter

if TYPE_CHECKING:
    from lstm_diagrams.runtime.layers import Array

_MAX_UNSCALED_MEDIAN = 2  # a signal with a larger median magnitude gets a bar limit above 1


class StepValues(NamedTuple):
    step: int
    by_signal: Mapping[str, list[float]]  # the values of every signal, and of every layer's weighted sum
    unit: int
    unit_count: int
    bar_limits: Mapping[str, float]  # the range of each signal's signed bar chart
    is_unit_automatic: bool  # `unit` was not given as an option
    is_gradient: bool = False
    shapes: Mapping[str, tuple[int, ...]] = {}  # of the matrices and images, which `by_signal` holds in row-major order


def append_value(text: str, signal: str, values: StepValues | None) -> str:
    """Append to the alt text `text` the numbers that the value label of `signal` prints."""
    if (
        not values
        or values.is_gradient
        or signal in values.shapes
        or len(values.by_signal[signal]) != values.unit_count
    ):
        return text
    numbers = (
        values.by_signal[signal] if values.unit_count <= MAX_PRINTED_UNITS else [values.by_signal[signal][values.unit]]
    )
    return f"{text} = {', '.join(map(format_value, numbers))}"


def has_unit_axis(cell: Cell, values: StepValues, signal: str) -> bool:
    """Return whether the first axis of `signal` indexes the units of `cell`. This is false for inputs and keys."""
    length = values.shapes[signal][0] if signal in values.shapes else len(values.by_signal[signal])
    is_input = signal in cell.nodes and cell.get_undelayed_name(signal) in cell.inputs
    return length == values.unit_count and not is_input and signal not in find_column_signals(cell)


def _is_unit_interval_gate(cell: Cell, signal: str) -> bool:
    """Return whether `signal` is a gate whose values are in [0, 1] for every input."""
    node = cell.nodes[signal]
    if signal not in find_roles(cell).factors or not node.inputs:
        return False
    if node.function:
        return node.function.endswith("sigmoid") and node.function != "log_sigmoid"
    if node.op == Op.DIVIDE:  # f / (f + i)
        numerator, denominator = (cell.nodes.get(str(operand)) for operand in node.operands)
        is_normalising = (
            denominator
            and denominator.signs == (1,) * len(denominator.inputs)
            and node.operands[0] in denominator.inputs
        )
        return bool(
            numerator
            and denominator
            and is_normalising
            and all(cell.nodes[source].function for source in denominator.inputs)
        )
    signs = node.signs or (1,) * len(node.operands)
    numbers = [
        (sign, operand) for sign, operand in zip(signs, node.operands, strict=True) if not isinstance(operand, str)
    ]
    is_complement = numbers == [(1, 1)] and sorted(node.signs) == [-1, 1]  # 1 - z
    return (is_complement or (node.op in (Op.MULTIPLY, Op.MAX, Op.MIN) and not numbers)) and all(
        _is_unit_interval_gate(cell, source) for source in node.inputs
    )


def has_gauge(formatter: SignalFormatter, values: StepValues, signal: str) -> bool:
    """Return whether `signal` is drawn on a 0 to 1 scale.

    Anonymous figures omit the scale, because it identifies gates.
    """
    if values.is_gradient or formatter.is_anonymous or signal in values.shapes:
        return False
    return _is_unit_interval_gate(formatter.cell, signal)


def _choose_matrix_limits(cell: Cell, magnitudes: Mapping[str, Array]) -> dict[str, float]:
    """Return each matrix's colour limit. States, outer products and their descendants share one limit."""
    import numpy as np

    matrices = [signal for signal in cell.nodes if is_matrix(cell, signal)]
    origins = {signal for signal in matrices if cell.nodes[signal].op in (Op.DELAY, Op.OUTER)}
    shared = [signal for signal in matrices if signal in origins or not origins.isdisjoint(cell.ancestors[signal])]
    limits: dict[str, float] = {}
    for group in (*([signal] for signal in matrices if signal not in shared), shared):
        quantiles = [float(np.quantile(magnitudes[signal], 0.99)) for signal in group]
        limits |= dict.fromkeys(group, choose_bar_limit(quantiles, allow_small=True))
    return limits


def _choose_bar_limits(cell: Cell, rows: Mapping[str, Array], is_gradient: bool) -> dict[str, float]:
    """Choose each signal's bar limit: 1, unless its median is much larger. Inputs and gradients get a fitted limit."""
    import numpy as np

    magnitudes = {signal: np.abs(np.nan_to_num(rows[signal], posinf=0, neginf=0)) for signal in cell.nodes}
    inputs = [signal for signal in cell.nodes if cell.get_undelayed_name(signal) in cell.inputs]
    limits = {signal: choose_bar_limit([float(magnitudes[signal].max())], allow_small=True) for signal in inputs}
    limits |= _choose_matrix_limits(cell, magnitudes)
    computed = [signal for signal in cell.nodes if signal not in limits]
    if is_gradient:
        # Use a quantile, so that one outlier does not flatten all other bars. A key's gradient is a sum over all units.
        column_signals = find_column_signals(cell)
        for signals in ({*computed} - column_signals, {*computed} & column_signals):
            quantiles = [float(np.quantile(magnitudes[signal], 0.9)) for signal in signals]
            candidates = quantiles if any(quantiles) else [float(magnitudes[signal].max()) for signal in signals]
            limits |= dict.fromkeys(signals, choose_bar_limit(candidates, allow_small=True))
        return limits
    median_indices = {signal: magnitudes[signal].size // 2 for signal in computed}
    medians = {
        signal: float(np.partition(magnitudes[signal], index, None)[index]) for signal, index in median_indices.items()
    }
    memories = find_roles(cell).memories
    groups = [
        {state, get_delayed_name(state), *memories.get(state, ())} & {*computed}
        for state in cell.states
        if state in computed
    ]
    for group in (*({signal} for signal in computed), *groups):
        limits |= dict.fromkeys(
            group, choose_bar_limit([medians[signal] for signal in group if medians[signal] > _MAX_UNSCALED_MEDIAN])
        )
    return limits


def read_values(subject: Subject, steps: Sequence[int]) -> list[StepValues]:
    """Read the values at consecutive `steps`, which share one selected unit and one set of bar limits."""
    import numpy as np

    from lstm_diagrams.runtime.validation import resolve_index

    cell, trace, first = subject.cell, subject.selected_trace, min(steps)
    window = slice(first, max(steps) + 1)
    sums = [get_sum_identifier(cell, signal) for signal, node in cell.nodes.items() if node.op == Op.LAYER]
    rows = {signal: trace.window(signal, window) for signal in (*cell.nodes, *sums)}
    state = find_units_signal(cell)
    unit_count = rows[state].shape[1]
    if subject.selection.unit is None:
        with np.errstate(invalid="ignore"):
            change = np.nan_to_num(abs(rows[state] - rows.get(get_delayed_name(state), 0)))
        unit = int(change.reshape(len(change), unit_count, -1).sum(axis=(0, 2)).argmax())
    else:
        unit = resolve_index(subject.selection.unit, unit_count, "unit")
    if subject.selection.gradients:
        gradient_trace = get_loss_trace(subject).gradients(get_loss_step(subject))
        rows = {signal: gradient_trace[signal][window] for signal in rows}
    row_vectors = {signal for signal in cell.nodes if not (is_matrix(cell, signal) or is_image_cell(cell))}
    shapes = {signal: row.shape[1:] for signal, row in rows.items() if row.ndim > 2 and signal not in row_vectors}
    shared_fields = (
        unit,
        unit_count,
        _choose_bar_limits(cell, rows, subject.selection.gradients),
        subject.selection.unit is None,
        subject.selection.gradients,
        shapes,
    )
    return [
        StepValues(step, {signal: rows[signal][step - first].ravel().tolist() for signal in rows}, *shared_fields)
        for step in steps
    ]


def read_selected_values(subject: Subject) -> StepValues | None:
    """Read the values at the selected step, or return None if `subject` has no trace."""
    if subject.trace is None:
        return None
    from lstm_diagrams.runtime.validation import resolve_index

    return read_values(subject, [resolve_index(subject.selection.step, subject.trace.steps, "step")])[0]
