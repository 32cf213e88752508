"""Choose which signals of a traced step get an equation, and name each after its role."""

import math
from collections.abc import Mapping
from itertools import count

from lstm_diagrams.importers.pytorch.tracer.emission import CellEmitter
from lstm_diagrams.importers.pytorch.tracer.signals import Signal, map_consumers, sort_signals
from lstm_diagrams.importers.pytorch.tracer.simplification import is_gate
from lstm_diagrams.ir.expression import Expression
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.roles import find_main_memory, find_roles

# In the order in which papers list the equations.
_LETTERS_BY_ROLE = {
    "query": "q",
    "key": "k",
    "value": "v",
    "step_size": "delta",
    "decay": "a",
    "write_strength": "beta",
    "reset": "r",
    "update": "z",
    "forget": "f",
    "input": "i",
    "candidate": "g",
    "output": "o",
    "stabiliser": "m",
    "memory": "c",
    "normaliser": "n",
}
_SPARE_LETTERS = "usweyj"


class _NormFreeEmitter(CellEmitter):
    """Omits norms, so that a memory which is normalised at each step is still found to be one."""

    def emit_operation(self, signal: Signal) -> Expression:
        is_norm = signal.function in ("layer_norm", "rms_norm")
        return self.emit_operand(signal.operands[0]) if is_norm else super().emit_operation(signal)


def _find_gated_source(signal: Signal) -> Signal:
    """Return x for 2 * r * x, also through several gatings, and any other `signal` itself."""
    contents = [factor for factor in signal.operands if factor.kind != "number" and not is_gate(factor)]
    return _find_gated_source(contents[0]) if signal.kind == "product" and len(contents) == 1 else signal


def _is_affine(signal: Signal) -> bool:
    terms = signal.operands if signal.kind == "sum" else [signal]
    return any(term.kind == "linear" for term in terms)


def _is_equation_required(signal: Signal, consumers: list[Signal], states: set[Signal | None]) -> bool:
    if not signal.operands or signal.kind == "transpose":
        return False
    is_activation = signal.function in FUNCTIONS
    argument = signal.operands[0]
    has_bias = argument.kind == "sum" and any(addend.kind == "parameter" for addend in argument.operands)
    is_layer = is_gate(signal) or (argument not in states and (has_bias or _is_affine(argument)))
    is_layer = is_layer and is_activation
    if len(consumers) > 1:
        is_complement = signal.kind == "sum" and is_gate(signal)
        return is_layer or not (is_complement or (is_activation and not signal.operands[0].operands))
    consumer = consumers[0]
    if consumer.kind == "matmul" or consumer.function in ("outer", "dot") or consumer.kind == "transpose":
        return signal.kind != "product" or is_layer or not all(map(_is_affine_or_gate, signal.operands))
    if consumer.function == "chunk":
        return True
    if all(operand is signal or operand.kind == "number" for operand in consumer.operands):
        return is_layer and (consumer.kind == "linear" or is_gate(consumer))
    is_content = consumer.kind == "product" or any(operand.kind == "matmul" for operand in consumer.operands)
    return is_layer or (_is_affine(signal) and not signal.is_stateful and is_content)


def _is_affine_or_gate(signal: Signal) -> bool:
    return _is_affine(signal) or is_gate(signal)


def _select_letters(
    output: Signal, inputs: Mapping[Signal, str], signals: list[Signal], has_images: bool
) -> dict[Signal, tuple[int, str]]:
    """Return the rank and letter of the role of each of `signals` that has one."""
    provisional_names = {signal: f"s{index}" for index, signal in enumerate(signals)}
    cell = _NormFreeEmitter("cell", {**inputs, **provisional_names}, has_images).build_cell(output)
    roles, letters = find_roles(cell), {}
    for signal, name in provisional_names.items():
        if (role := roles.get_role(name)) in _LETTERS_BY_ROLE:
            letter = _LETTERS_BY_ROLE[role]
            if role == "memory" and len(signal.shape) == 2 and not has_images:
                letter = "S"
            elif role == "memory" and name != find_main_memory(cell):
                letter = "s"
            letters[signal] = list(_LETTERS_BY_ROLE).index(role), letter
    return letters | {output: (len(_LETTERS_BY_ROLE) + 1, "h")}


def name_signals(output: Signal, has_images: bool) -> dict[Signal, str]:
    """Name the inputs, x first, and then the signals that get an equation, in the order of the equations."""
    signals = sort_signals(output)
    consumers = map_consumers(signals)
    states = {signal.state for signal in signals}
    inputs = [signal for signal in signals if signal.kind == "input"]
    inputs.sort(key=lambda signal: (signal.input_distance == math.inf, signal.is_mask, -math.prod(signal.shape)))
    names = {signal: f"x_{index + 1}" if index else "x" for index, signal in enumerate(inputs)}
    if mask := next((signal for signal in inputs[1:] if signal.is_mask), None):
        names[mask] = "mask"
    pending = [
        signal
        for signal in signals
        if signal is output
        or (signal not in names and (signal in states or _is_equation_required(signal, consumers[signal], states)))
    ]
    letters = _select_letters(output, names, pending, has_images)
    reserved = {letter for _, letter in letters.values()}
    spare_letters = [letter for letter in _SPARE_LETTERS if letter not in reserved]
    visited: set[Signal] = set()

    def define_signal(signal: Signal) -> None:
        if signal in visited:
            return
        visited.add(signal)
        for operand in sorted(signal.operands, key=get_rank):
            define_signal(operand)
        if signal in pending:
            source = _find_gated_source(signal)
            if signal in letters:
                stems, first_index = [letters[signal][1]], 1
            elif source is not signal and (source.state is output or names.get(source) == "x"):
                stems, first_index = ["h" if source.state else "x"], 2
            else:
                stems, first_index = spare_letters, 1
            candidates = (stem if index == 1 else f"{stem}_{index}" for index in count(first_index) for stem in stems)
            names[signal] = next(name for name in candidates if name not in names.values())

    def get_rank(signal: Signal) -> int:
        return letters[signal][0] if signal in letters else len(_LETTERS_BY_ROLE)

    for signal in sorted(pending, key=get_rank):
        define_signal(signal)
    return names
