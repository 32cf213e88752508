"""Rewrite a lowered step, in place, into the form in which a person would write it."""

import numpy as np

from lstm_diagrams.importers.pytorch.tracer.signals import (
    Signal,
    call_function,
    divide_signals,
    map_consumers,
    multiply_signals,
    sort_signals,
)
from lstm_diagrams.ir.operations import OPERATIONS

_MAX_NORM_EPSILON = 1e-8
_MAX_INPUT_LAG = 7


def simplify_step(output: Signal) -> None:
    """Choose the inputs of the cell that computes `output`, and normalise its sums and products."""
    _cut_inputs(output)
    _find_delayed_inputs(output)
    _share_equal_signals(output)
    signals = sort_signals(output)
    consumers = map_consumers(signals)
    for signal in signals:
        if norm := _match_l2_norm(signal):
            _replace_signal(signal, norm)
        elif signal.kind in ("sum", "product"):
            pairs = []
            for operand, sign in zip(signal.operands, signal.signs or [1] * len(signal.operands), strict=True):
                if operand.kind == signal.kind and len(consumers[operand]) == 1 and operand is not output:
                    signs = operand.signs or [1] * len(operand.operands)
                    pairs += [(part, sign * inner) for part, inner in zip(operand.operands, signs, strict=True)]
                else:
                    pairs.append((operand, sign))
            if signal.kind == "sum":
                _normalise_sum(signal, pairs)
            else:
                _normalise_product(signal, [factor for factor, _ in pairs])


def _cut_inputs(output: Signal) -> None:
    """Replace with an input the last signal that a weight matrix reads and through which all its sources pass."""
    signals = sort_signals(output)
    consumers = map_consumers(signals)
    projected: set[Signal] = set()
    for signal in reversed(signals):
        if not any(
            consumer.kind == "linear"
            or (consumer in projected and (consumer.kind == "product" or not consumer.is_stateful))
            for consumer in consumers[signal]
        ):
            continue
        projected.add(signal)
        signal.failure = None  # an earlier layer may use any operation
        if signal.ids is not None and not signal.is_stateful and signal.operands:
            sources = {source for source in sort_signals(signal) if not source.is_constant}
            if sources.isdisjoint(sort_signals(output, excluded=signal)):
                signal.kind, signal.operands, signal.signs = "input", [], []


def _find_delayed_inputs(output: Signal) -> None:
    """Replace an input that is another one shifted in time, as in a token shift, with that one's delay."""
    inputs = [(s, s.ids) for s in sort_signals(output) if s.kind == "input" and s.ids is not None]
    for signal, ids in sorted(inputs, key=lambda pair: -pair[1][-1].flat[0]):
        for other, other_ids in inputs:
            lags = (
                lag
                for lag in range(1, min(len(ids) - 1, _MAX_INPUT_LAG + 1))
                if np.array_equal(ids[lag + 1 :], other_ids[1:-lag])
            )
            if other is not signal and other.kind == signal.kind == "input" and (lag := next(lags, 0)):
                signal.kind, signal.state, signal.lag = "previous", other, lag


def _share_equal_signals(output: Signal) -> None:
    """Eliminate common subexpressions."""
    originals: dict[object, Signal] = {}
    replacements: dict[Signal, Signal] = {}
    signals = sort_signals(output)
    states = {signal.state for signal in signals}
    for signal in signals:
        signal.operands = [replacements.get(operand, operand) for operand in signal.operands]
        if signal.kind == "number" or (signal.operands and signal not in states and signal is not output):
            key = (signal.kind, signal.function, signal.settings, signal.array_key, *signal.operands, *signal.signs)
            replacements[signal] = originals.setdefault(key, signal)


def _normalise_sum(signal: Signal, pairs: list[tuple[Signal, int]]) -> None:
    """Merge the constants into one bias, and order a layer's terms as W @ x, U @ h, p * c, b, then the rest."""
    constants = [(addend, sign) for addend, sign in pairs if addend.is_constant]
    has_matrix = any(addend.kind == "linear" for addend, _ in pairs)
    if any(addend.kind == "parameter" for addend, _ in constants) and (has_matrix or len(constants) > 1):
        arrays = [
            sign * (addend.array if addend.kind == "parameter" else addend.settings[0]) for addend, sign in constants
        ]
        bias = np.transpose(sum(np.transpose(array) for array in arrays))  # a vector acts on a matrix's rows
        if linear := next((addend for addend, _ in pairs if addend.kind == "linear"), None):
            pixels = bias.reshape(len(bias), -1)
            if (pixels == pixels[:, :1]).all():
                bias = np.broadcast_to(pixels[:, 0], max(len(bias), len(linear.array)))
        pairs = [*(pair for pair in pairs if pair not in constants), (Signal("parameter", array=bias), 1)]

    def rank_term(pair: tuple[Signal, int]) -> int:
        addend = pair[0]
        if addend.kind == "linear":
            return {"input": 0, "previous": 2}.get(addend.operands[0].kind, 1 + 2 * addend.operands[0].is_stateful)
        if addend.kind == "product" and len(addend.operands) == 2 and addend.operands[0].kind == "parameter":
            return 4
        return 5 if addend.kind == "parameter" else 6

    if has_matrix:
        pairs.sort(key=rank_term)
    else:
        pairs.sort(key=lambda pair: pair[0].kind == "parameter")
    if first_positive := next((pair for pair in pairs if pair[1] > 0), None):
        pairs.remove(first_positive)
        pairs.insert(0, first_positive)
    signal.operands, signal.signs = [addend for addend, _ in pairs], [sign for _, sign in pairs]


def is_gate(signal: Signal) -> bool:
    """Return whether `signal` is a gating function, or a gate's complement."""
    if signal.kind == "sum":
        return all(operand.kind == "number" or is_gate(operand) for operand in signal.operands)
    return signal.kind == "call" and OPERATIONS[signal.function].can_gate


def _is_row(signal: Signal) -> bool:
    return signal.kind == "transpose" and len(signal.operands[0].shape) == 1


def _normalise_product(signal: Signal, factors: list[Signal]) -> None:
    """Order the factors as numbers, parameters, gates, then the rest, and write column × row as an outer product."""
    factors.sort(key=lambda factor: (factor.kind != "number", factor.kind != "parameter", not is_gate(factor)))
    for factor in factors:
        if (norm := _match_rms_factor(factor)) and norm.operands[0] in factors:
            remaining = [norm if other is norm.operands[0] else other for other in factors if other is not factor]
            _replace_signal(signal, multiply_signals(*remaining))
            return
        if factor.kind == "quotient" and factor.operands[0].is_number(1):
            numerator = multiply_signals(*(other for other in factors if other is not factor))
            _replace_signal(signal, divide_signals(numerator, factor.operands[1]))
            return
    rows = [factor for factor in factors if _is_row(factor)]
    columns = [factor for factor in factors if len(factor.shape) == 1 and factor.shape != (1,)]
    scalars = [factor for factor in factors if factor not in rows + columns]
    if rows and columns and all(factor.kind == "number" or factor.shape == (1,) for factor in scalars):
        outer = call_function("outer", multiply_signals(*columns), multiply_signals(*(r.operands[0] for r in rows)))
        _replace_signal(signal, multiply_signals(*scalars, outer))
    else:
        signal.operands = factors


def _match_rms_factor(factor: Signal) -> Signal | None:
    """Return rms_norm(v) if `factor` is 1 / sqrt(mean(v^2) + epsilon), which is how PyTorch computes it."""
    match factor:
        case Signal(
            "quotient",
            [
                Signal("number", settings=(1,)),
                Signal(function="sqrt", operands=[Signal("sum", [mean, Signal("number") as epsilon], [1, 1])]),
            ],
        ):
            match mean:
                case Signal(function="mean", operands=[Signal("power", [vector, Signal("number", settings=(2,))])]):
                    return call_function("rms_norm", vector, settings=epsilon.settings)
    return None


def _match_l2_norm(signal: Signal) -> Signal | None:
    """Return l2_norm(v) for `F.normalize(v)`, v / max(|v|, epsilon). The two differ only where |v| is near epsilon."""
    match signal:
        case Signal(
            "quotient", [vector, Signal(function="max", operands=[norm, Signal("number", settings=(epsilon,))])]
        ):
            match norm:
                case Signal(
                    function="sqrt", operands=[Signal(function="sum", operands=[Signal("power", [base, power])])]
                ):
                    if base is vector and power.is_number(2) and epsilon <= _MAX_NORM_EPSILON:
                        return call_function("l2_norm", vector, settings=[float(f"{epsilon**2:.6g}")])
    return None


def _replace_signal(signal: Signal, replacement: Signal) -> None:
    signal.kind, signal.operands = replacement.kind, replacement.operands
    signal.function, signal.settings, signal.signs = replacement.function, replacement.settings, replacement.signs
