"""One step of a traced cell as a graph of unnamed signals, which hold their weights."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lstm_diagrams.importers.pytorch.tracer.tape import Ids
from lstm_diagrams.runtime.layers import Array

type SignalKind = Literal[
    "input", "previous", "number", "parameter", "linear", "sum", "product", "quotient", "power", "transpose",
    "matmul", "call",
]  # fmt: skip


class TracingError(Exception):
    """The run cannot be expressed as a cell. The message has the location in the user's code, the cause and a hint."""


@dataclass(eq=False)
class Signal:
    """`kind` is that of the `Expression`, except "linear": the constant matrix or kernel `array` times the operand."""

    kind: SignalKind
    operands: list[Signal] = field(default_factory=list)
    signs: list[int] = field(default_factory=list)  # of a sum's operands
    function: str = ""
    settings: tuple[float, ...] = ()  # of a call; a number's value; a convolution's dilations
    array: Array = field(default_factory=lambda: np.zeros(0))
    array_key: object = None  # equal for tied weights
    state: Signal | None = None  # that a "previous" signal delays
    lag: int = 0
    ids: Ids | None = None  # steps × shape, if the run computed this very signal
    is_stateful: bool = False  # depends on a state of the layer
    input_distance: float = 0  # as for a `TapeEntry`; infinite for noise
    is_mask: bool = False  # an input that is 0 or 1
    failure: TracingError | None = None  # why an input could not be traced further

    @property
    def is_constant(self) -> bool:
        return self.kind in ("number", "parameter")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape at one step, or () for an intermediate result of one operation."""
        if self.kind == "parameter":
            return self.array.shape
        return () if self.ids is None else self.ids.shape[1:]

    def is_number(self, value: float) -> bool:
        return self.kind == "number" and self.settings == (value,)


def create_number(value: float) -> Signal:
    return Signal("number", settings=(float(value),))


def add_signals(*addends: Signal, signs: Iterable[int] = ()) -> Signal:
    """Return the sum of `addends`, without those that are 0."""
    pairs = [pair for pair in zip(addends, [*signs] or [1] * len(addends), strict=True) if not pair[0].is_number(0)]
    if all(addend.kind == "number" for addend, _ in pairs):
        return create_number(sum(sign * addend.settings[0] for addend, sign in pairs))
    if len(pairs) == 1 and pairs[0][1] == 1:
        return pairs[0][0]
    return Signal("sum", [addend for addend, _ in pairs], [sign for _, sign in pairs])


def subtract_signals(minuend: Signal, subtrahend: Signal) -> Signal:
    return add_signals(minuend, subtrahend, signs=(1, -1))


def multiply_signals(*factors: Signal) -> Signal:
    """Return the elementwise product of `factors`, without those that are 1."""
    if any(factor.is_number(0) for factor in factors):
        return create_number(0)
    remaining = [factor for factor in factors if not factor.is_number(1)] or [factors[0]]
    if len(remaining) == 2 and (negative := next((factor for factor in remaining if factor.is_number(-1)), None)):
        return add_signals(remaining[remaining[0] is negative], signs=[-1])
    return remaining[0] if len(remaining) == 1 else Signal("product", remaining)


def divide_signals(numerator: Signal, denominator: Signal) -> Signal:
    return numerator if denominator.is_number(1) else Signal("quotient", [numerator, denominator])


def call_function(function: str, *operands: Signal, settings: Iterable[float] = ()) -> Signal:
    return Signal("call", list(operands), function=function, settings=tuple(map(float, settings)))


def sort_signals(output: Signal, excluded: Signal | None = None) -> list[Signal]:
    """List what `output` depends on at any step, operands first. The search does not enter `excluded`."""
    ordered: dict[Signal, None] = {}
    roots = [output]

    def visit_signal(signal: Signal) -> None:
        if signal not in ordered and signal is not excluded:
            for operand in signal.operands:
                visit_signal(operand)
            ordered[signal] = None
            if signal.state:
                roots.append(signal.state)

    while roots:
        visit_signal(roots.pop())
    return list(ordered)


def map_consumers(signals: Iterable[Signal]) -> dict[Signal, list[Signal]]:
    """Map each signal to those that read it, delays included."""
    consumers = defaultdict(list)
    for signal in signals:
        for operand in [signal.state] if signal.state else signal.operands:
            consumers[operand].append(signal)
    return consumers
