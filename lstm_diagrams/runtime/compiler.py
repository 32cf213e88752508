"""Compile the recurrent part of one step to a short list of NumPy calls on one row of a buffer.

A call on a small vector costs the same whatever its length, so the compiler minimises their number. Non-recurrent
values are left to the interpreter, which computes many steps at once. Results of the same kernel get adjacent ranges
of the row, and calls on adjacent ranges are fused: an LSTM's four recurrent matrices become one product, and its three
gates one sigmoid. In a batch, the samples are the last axis of the row.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.node import Operand, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.shape_inference import Shape
from lstm_diagrams.runtime.dataflow import Dataflow, Primitive, build_dataflow

_MATRIX_PRODUCT = np.ndarray.dot  # the method skips the dispatch of np.dot


class BufferRange(NamedTuple):
    """Columns of the buffer, in this step's row, in the previous step's, or in a scratch row that all steps share."""

    start: int
    stop: int
    row: Literal["current", "previous", "scratch"]
    shape: Shape | None = None  # if set, the kernel receives batch axes + `shape`, not the flat columns


class Constant(NamedTuple):
    """A number, or the name of a value that depends only on the weights. The executor binds it."""

    operand: Operand
    is_negated: bool = False
    expanded_shape: Shape | None = None  # if set, it is repeated to the flat layout of a range of this shape


class Instruction(NamedTuple):
    """`kernel(*arguments)`, which writes to its last argument. A list of constants is concatenated."""

    kernel: Callable[..., Any]
    arguments: tuple[BufferRange | list[Constant], ...]


class StepProgram(NamedTuple):
    instructions: list[Instruction]
    row_width: int
    ranges: Mapping[str, BufferRange]  # the signals that can be read from the buffer after a step
    loads: list[tuple[str, bool, BufferRange]]  # the non-recurrent values to write first, and whether to negate each


class _Slot(NamedTuple):
    """A value that needs a range: a signal, its negation, or the result of one of its kernels before the last."""

    signal: str
    is_negated: bool = False
    stage: int = 0


class _KernelCall(NamedTuple):
    """An instruction before ranges are allocated."""

    level: int  # the earliest position in the schedule; calls of one level are independent
    fusion_key: str  # equal for calls that may be fused
    kernel: Callable[..., Any]
    inputs: tuple[_Slot | Constant, ...]
    output: _Slot
    needs_shapes: bool


@lru_cache(maxsize=256)
def compile_step(cell: Cell, shapes: tuple[tuple[str, Shape], ...]) -> StepProgram:
    """Compile the primitives that the next step needs, for any weights of these `shapes` and any sample count."""
    flow = build_dataflow(cell, shapes)
    calls = _KernelSelector(flow).calls
    ranges = _allocate_ranges(cell, flow, calls)
    row_width = max((buffer_range.stop for buffer_range in ranges.values()), default=0)
    for state, carrier in flow.carriers.items():
        ranges[_Slot(get_delayed_name(state))] = ranges[_Slot(carrier)]._replace(row="previous")

    def resolve_call(call: _KernelCall) -> Instruction:
        slot_ranges = ranges if call.needs_shapes else flat_ranges
        arguments = (*call.inputs, call.output)
        return Instruction(call.kernel, tuple(slot_ranges[a] if isinstance(a, _Slot) else [a] for a in arguments))

    flat_ranges = {slot: buffer_range._replace(shape=None) for slot, buffer_range in ranges.items()}
    calls.sort(key=lambda call: (call.level, call.fusion_key, ranges[call.output].start))
    groups = groupby(calls, key=lambda call: (call.level, call.fusion_key))
    return StepProgram(
        [fused for _, group in groups for fused in _fuse_instructions(list(map(resolve_call, group)))],
        row_width,
        {slot.signal: r for slot, r in ranges.items() if slot == _Slot(slot.signal) and r.row != "scratch"},
        [(slot.signal, slot.is_negated, r) for slot, r in ranges.items() if slot.signal not in flow.recurrent],
    )


class _KernelSelector:
    """Translates each looped primitive to the kernels that its row of the table names, or else to its `compute`."""

    def __init__(self, flow: Dataflow) -> None:
        self.calls: list[_KernelCall] = []
        self._flow = flow
        self._levels: dict[_Slot, int] = {}
        primitives = [flow.primitives[signal] for signal in flow.looped]
        self._negated_signals = _find_negated_signals(flow, primitives)
        for primitive in primitives:
            self._select_kernels(primitive)

    def _select_kernels(self, primitive: Primitive) -> None:
        operation, signal = primitive.operation, primitive.signal
        output = _Slot(signal, signal in self._negated_signals)
        inputs = [
            self._resolve_operand(operand, output.is_negated and index in operation.negating_operands)
            for index, operand in enumerate(primitive.operands)
        ]
        if primitive.op == Op.MATVEC and not isinstance(inputs[0], _Slot):
            self._emit_call(f"{primitive.op} {inputs[1]}", _MATRIX_PRODUCT, inputs, output)
        elif operation.mixes_units:
            self._emit_call(signal, _wrap_compute(primitive), inputs, output, needs_shapes=True)
        elif not operation.kernels:
            inputs = [self._expand_constant(value, signal) for value in inputs]
            self._emit_call(f"{primitive.op} {primitive.settings}", _wrap_compute(primitive), inputs, output)
        else:
            is_negation_folded = not output.is_negated and primitive.operands[0] in self._negated_signals
            kernels = operation.kernels[1:] if is_negation_folded else operation.kernels
            for stage, (name, *numbers) in enumerate(kernels, 1):
                inputs = [self._expand_constant(value, signal) for value in (*inputs, *map(Constant, numbers))]
                result = output if stage == len(kernels) else _Slot(signal, stage=stage)
                self._emit_call(name, getattr(np, name), inputs, result)
                inputs = [result]

    def _resolve_operand(self, operand: Operand, is_negated: bool) -> _Slot | Constant:
        if isinstance(operand, str) and operand in self._flow.varying:
            return _Slot(operand, is_negated or operand in self._negated_signals)
        return Constant(operand, is_negated)

    def _expand_constant(self, value: _Slot | Constant, signal: str) -> _Slot | Constant:
        """Give a constant operand of an elementwise kernel the layout of the range of `signal`."""
        return value._replace(expanded_shape=self._flow.shapes[signal]) if isinstance(value, Constant) else value

    def _emit_call(
        self,
        fusion_key: str,
        kernel: Callable[..., Any],
        inputs: Sequence[_Slot | Constant],
        output: _Slot,
        needs_shapes: bool = False,
    ) -> None:
        level = self._levels[output] = 1 + max(self._levels.get(slot, 0) for slot in inputs if isinstance(slot, _Slot))
        self.calls.append(_KernelCall(level, fusion_key, kernel, tuple(inputs), output, needs_shapes))


def _wrap_compute(primitive: Primitive) -> Callable[..., Any]:
    """Return a kernel that calls the `compute` function of `primitive` and writes the result to its last argument."""
    compute, settings = primitive.operation.compute, primitive.settings
    return lambda *arguments: np.copyto(arguments[-1], compute(np, *arguments[:-1], *settings))


def _find_negated_signals(flow: Dataflow, primitives: Sequence[Primitive]) -> set[str]:
    """Return the signals to compute with negated weights, so that a consumer such as sigmoid can skip its negation."""
    use_counts = Counter(
        [*flow.carriers.values(), *(source for primitive in primitives for source in primitive.inputs)]
    )
    negatable: dict[Operand, set[str]] = {}  # each signal that can be, with all the signals that must then be too
    negated: set[str] = set()
    for primitive in primitives:
        operation = primitive.operation
        operands = (primitive.operands[index] for index in operation.negating_operands)
        recurrent_operands = [operand for operand in operands if operand in flow.recurrent]
        if (
            operation.negating_operands
            and use_counts[primitive.signal] == 1
            and negatable.keys() >= {*recurrent_operands}
        ):
            negatable[primitive.signal] = {primitive.signal}.union(*(negatable[o] for o in recurrent_operands))
        elif len(operation.kernels) > 1 and operation.kernels[0] == ("negative",):
            negated |= negatable.get(primitive.operands[0], set())
    return negated


def _allocate_ranges(cell: Cell, flow: Dataflow, calls: Sequence[_KernelCall]) -> dict[_Slot, BufferRange]:
    """Assign buffer ranges so that fusible `calls` have adjacent outputs, and inputs in the same order."""
    carriers = flow.carriers.values()
    producers = {call.output: call for call in calls}
    first_uses: dict[_Slot, tuple[_KernelCall, int]] = {}
    for call in sorted(calls, key=lambda call: call.level):
        for index, slot in enumerate(call.inputs):
            if isinstance(slot, _Slot):
                first_uses.setdefault(slot, (call, index))
    slots = {*producers, *first_uses, *map(_Slot, carriers)} - {_Slot(get_delayed_name(state)) for state in cell.states}
    persistent_slots = set(map(_Slot, (*cell.equations, *carriers)))
    ranges: dict[_Slot, BufferRange] = {}

    def get_level(slot: _Slot) -> int:
        return producers[slot].level if slot in producers else 0

    def is_scratch(slot: _Slot) -> bool:
        return slot in producers and slot not in persistent_slots

    def get_sort_key(slot: _Slot) -> tuple[Any, ...]:
        consumer, index = first_uses.get(slot, (None, 0))
        use = (consumer.level, consumer.fusion_key, index, ranges[consumer.output].start) if consumer else ()
        return producers[slot].fusion_key if slot in producers else "", is_scratch(slot), use, slot

    start = 0
    for _, level_slots in groupby(sorted(slots, key=get_level, reverse=True), key=get_level):  # consumers first
        for slot in sorted(level_slots, key=get_sort_key):
            shape = flow.shapes[slot.signal]
            ranges[slot] = BufferRange(
                start, start + math.prod(shape), "scratch" if is_scratch(slot) else "current", shape
            )
            start = ranges[slot].stop
    return ranges


def _fuse_instructions(instructions: list[Instruction]) -> list[Instruction]:
    """Fuse consecutive `instructions` with adjacent buffer ranges. All must be independent and share a kernel."""
    runs: list[list[Instruction]] = []
    for instruction in instructions:
        if runs and _is_adjacent(runs[-1][-1], instruction):
            runs[-1].append(instruction)
        else:
            runs.append([instruction])
    return [
        run[0] if isinstance(last := run[0].arguments[-1], BufferRange) and last.shape else _fuse_run(run)
        for run in runs
    ]


def _is_adjacent(first: Instruction, second: Instruction) -> bool:
    for index, (left, right) in enumerate(zip(first.arguments, second.arguments, strict=True)):
        if isinstance(left, BufferRange) and isinstance(right, BufferRange):
            is_shared = first.kernel is _MATRIX_PRODUCT and index == 1  # stacked matrices multiply the same vector
            if not is_shared and (left.stop, left.row) != (right.start, right.row):
                return False
        elif isinstance(left, BufferRange) or isinstance(right, BufferRange):
            return False
    return True


def _fuse_run(run: list[Instruction]) -> Instruction:
    arguments = zip(*(instruction.arguments for instruction in run), strict=True)
    return Instruction(run[0].kernel, tuple(map(_concatenate_arguments, arguments)))


def _concatenate_arguments(parts: tuple[Any, ...]) -> BufferRange | list[Constant]:
    if isinstance(parts[0], BufferRange):
        return parts[0]._replace(stop=parts[-1].stop)
    return [constant for constants in parts for constant in constants]
