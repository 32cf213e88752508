"""The data of `show_weights`: for one unit of a layer, each input component and its weight."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.styling.notation import TimeIndex
from lstm_diagrams.styling.render_context import Spans, format_value
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span

if TYPE_CHECKING:
    from lstm_diagrams.runtime.layers import Array, LayerDirection


class UnitTerm(NamedTuple):
    """One term of a unit's weighted sum: `weight` times a `component` of `source`. A bias has the source ""."""

    source: str
    component: int
    weight: float  # with the sign that the equation gives its term
    is_learned: bool = True


def _get_direction(formatter: SignalFormatter) -> LayerDirection:
    subject = formatter.subject
    assert subject.model is not None
    return next(
        direction
        for direction in subject.model.layers[subject.layer].directions
        if direction.is_backward == subject.is_backward
    )


def get_unit_count(formatter: SignalFormatter, signal: str) -> int:
    """Return the length of the first axis of `signal`."""
    return _get_direction(formatter).sizes[signal]


def select_unit(formatter: SignalFormatter, values: StepValues | None, signal: str) -> int:
    """Return the unit of `signal` whose weights are shown: the selected one, or the last if `signal` has fewer."""
    from lstm_diagrams.runtime.validation import resolve_index

    unit_count = get_unit_count(formatter, find_units_signal(formatter.cell))
    unit = values.unit if values else resolve_index(formatter.subject.selection.unit or 0, unit_count, "unit")
    return min(unit, get_unit_count(formatter, signal) - 1)


def get_unit_weight(formatter: SignalFormatter, parameter: str, unit: int) -> float:
    """Return the entry `unit` of the bias or factor `parameter`."""
    weights = _get_direction(formatter).weights[parameter]
    return float(weights[min(unit, len(weights) - 1)])  # one number is broadcast


def check_weights_can_be_shown(formatter: SignalFormatter) -> None:
    """Raise Error if the cell has a convolution kernel or a matrix parameter outside any layer."""
    cell = formatter.cell
    kernels = [term.weight for node in cell.nodes.values() for term in node.terms if term.convolution]
    matrices = [signal for signal, node in cell.nodes.items() if node.op == Op.PARAMETER and node.rank > 1]
    if kernels or matrices:
        reason = f"{kernels[0]} is a kernel" if kernels else f"{matrices[0]} is a matrix outside any layer"
        raise Error(
            f"{format_option('show_weights')} prints one weight beside each wire, but in {formatter.subject.name}, "
            f"{reason}. Omit the option.",
            "show_weights",
        )


def list_unit_terms(formatter: SignalFormatter, layer: str, unit: int) -> list[UnitTerm]:
    """List the terms of the weighted sum of `unit` in `layer`, with x first and the biases last."""
    direction, terms = _get_direction(formatter), list[UnitTerm]()
    for name, sources, sign, kind, *_ in formatter.cell.nodes[layer].terms:
        if name and kind == "matrix":
            columns = [(source, component) for source in sources for component in range(direction.sizes[source])]
            row = direction.weights[name][unit].tolist()
            terms += [UnitTerm(*column, sign * weight) for column, weight in zip(columns, row, strict=True)]
        else:
            weight = get_unit_weight(formatter, name, unit) if name else 1.0
            source = sources[0] if sources else ""
            component = min(unit, direction.sizes[source] - 1) if source else unit  # one number is broadcast
            terms.append(UnitTerm(source, component, sign * weight, bool(name)))
    if len(terms) > limits.SHOWN_WEIGHTS:
        raise Error(
            f"{format_option('show_weights')}: "
            f"each unit of {layer} in {formatter.subject.name} has {len(terms):,} weights, and the "
            f"limit is {limits.SHOWN_WEIGHTS}. Omit the option, or draw a small cell: "
            f"{format_option('input_size', 2)} {format_option('hidden_size', 2)}.",
            "show_weights",
        )
    return sorted(terms, key=lambda term: (not term.source, term.source not in formatter.cell.inputs))


def format_short_number(value: float, extra_digits: int = 0) -> str:
    """Format `value` without decimals if it is an integer. A nonzero `value` gets enough digits not to round to 0."""
    text = format_value(value, abs(value) < 0.005, extra_digits)
    return re.sub(r"\.0+$", "", text) if value.is_integer() else text


def _is_typed(formatter: SignalFormatter) -> bool:
    """Return whether every weight is a short decimal. Trained and random weights use all digits of their type."""
    import numpy as np

    return all(
        tensor.dtype.type(f"{value:.{_get_typed_digits(tensor)}g}") == value
        for tensor in _get_direction(formatter).weights.values()
        for value in np.ravel(tensor)
    )


def _get_typed_digits(tensor: Array) -> int:
    """Return the number of significant digits that the dtype of `tensor` preserves, less a safety margin."""
    return 6 if tensor.itemsize <= 4 else 12


def get_weight_formatter(formatter: SignalFormatter) -> Callable[[float, int], str]:
    """Return a `(weight, extra_digits)` formatter that prints short decimals exactly and rounds other weights."""
    if not _is_typed(formatter):
        return format_short_number
    digits = min(map(_get_typed_digits, _get_direction(formatter).weights.values()), default=1)
    return lambda weight, _: re.sub(r"e\+?(-?)0*", r"e\1", f"{weight:z.{digits}g}").replace("-", "−")


def count_sum_digits(
    terms: Sequence[UnitTerm], values: StepValues, total: float, format_weight: Callable[[float, int], str]
) -> int:
    """Return the extra digit count that the weights and inputs of `terms` need to reproduce the printed `total`."""
    import numpy as np

    from lstm_diagrams.diagram.precision import count_extra_digits, parse_number

    def recompute_sum(extra_digits: int, _: object) -> Array:
        inputs = (values.by_signal[term.source][term.component] if term.source else 1.0 for term in terms)
        products = (
            parse_number(format_weight(term.weight, extra_digits))
            * parse_number(format_short_number(value, extra_digits))
            for term, value in zip(terms, inputs, strict=True)
        )
        return np.array([sum(products)])

    return int(count_extra_digits(np.array([total]), recompute_sum)[0])


def format_component_symbol(formatter: SignalFormatter, signal: str, component: int, time: TimeIndex) -> Spans:
    """Format the symbol of `signal` with the 1-based subscript of the 0-based `component`."""
    spans, index = formatter.format_symbol(signal, time), component + 1
    if not spans or get_unit_count(formatter, signal) == 1:
        return spans
    first = spans[0]
    if len(spans) == 1 and first.kind == "maths" and not first.text.endswith(")"):
        # In a chain, x₂ is the input of step 2.
        is_plain = signal == "x" and not formatter.context.view.unroll and "x" not in formatter.cell.states
        text = re.sub(r"[_^]\{\(?t\)?\}$", "", first.text) if is_plain else first.text
        if "_" not in text:
            return (first._replace(text=f"{text}_{{{index}}}"),)
        if re.search(r"_\{[^{}]*\}$", text):
            return (first._replace(text=f"{text[:-1]},{index}}}"),)
    ink = formatter.context.theme.ink
    return (Span("(", ink, "maths"), *spans, Span(f")_{{{index}}}", ink, "maths"))


def format_weight_remarks(formatter: SignalFormatter, values: StepValues | None) -> list[Spans]:
    """Return the remarks that explain the printed weights and name their unit."""
    context, cell, state = formatter.context, formatter.cell, find_units_signal(formatter.cell)
    unit_count, unit = get_unit_count(formatter, state), select_unit(formatter, values, state)
    parts = [context.format_message("weights_beside")]
    if unit_count > 1:
        parts.append(context.format_message("weights_of_unit", unit=unit, top=unit_count - 1, subscript=unit + 1))
    for signal, node in cell.nodes.items():
        width, layer_unit = get_unit_count(formatter, signal), select_unit(formatter, values, signal)
        if node.op == Op.LAYER and width not in (1, unit_count) and (symbol := formatter.format_symbol(signal)):
            parts.append(context.format_message("weights_of_layer", signal=symbol, unit=layer_unit, top=width - 1))
    return parts
