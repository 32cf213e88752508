"""Run a step program over time, in a ring buffer that is small enough to stay in the processor's cache."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain, islice, pairwise, repeat, starmap
from operator import call
from typing import Any

import numpy as np

from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.shape_inference import Shape
from lstm_diagrams.runtime.compiler import BufferRange, Constant, StepProgram
from lstm_diagrams.runtime.interpreter import BoundGraph, ValueCache
from lstm_diagrams.runtime.layers import Array

_MAX_RING_STEPS = 32
_MAX_RING_ENTRIES = 1 << 19
_CACHE_LINE_BYTES = 64


def _allocate_aligned(shape: Shape, dtype: Any) -> Array:
    """Return an uninitialised array that starts on a cache line, where vector instructions read it fastest."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE_BYTES)


def _bind_constants(constants: list[Constant], graph: BoundGraph, sample_shape: Shape) -> Array:
    """Concatenate the values of `constants` along their first axis."""
    parts = []
    for operand, is_negated, expanded_shape in constants:
        value: Any = graph.constants[operand] if isinstance(operand, str) else operand
        value = -value if is_negated else value
        if expanded_shape:
            expanded = np.empty(expanded_shape + sample_shape, graph.dtype)
            expanded.T[...] = np.transpose(value)
            value = expanded.reshape(-1, *sample_shape)
        parts.append(value)
    return np.concatenate(parts, out=_allocate_aligned((sum(map(len, parts)), *parts[0].shape[1:]), graph.dtype))


class Executor:
    """The instructions of several steps, bound once to views of the ring. Row 0 holds the step before the first."""

    def __init__(self, program: StepProgram, graph: BoundGraph, step_count: int, sample_shape: Shape) -> None:
        self._program, self._sample_shape = program, sample_shape
        row_shape = (program.row_width, *sample_shape)
        self._capacity = max(1, min(step_count, _MAX_RING_STEPS, _MAX_RING_ENTRIES // max(1, math.prod(row_shape))))
        self._ring = _allocate_aligned((self._capacity + 1, *row_shape), graph.dtype)
        self._ring.fill(0)
        self._state_columns = [self._ring[:, r.start : r.stop] for r in program.ranges.values() if r.row == "previous"]
        list_views = cache(lambda buffer_range: list(self._view_range(buffer_range)))

        def bind_argument(argument: BufferRange | list[Constant]) -> Iterable[Any]:
            if not isinstance(argument, BufferRange):
                return repeat(_bind_constants(argument, graph, sample_shape), self._capacity)
            if argument.row == "scratch":  # row 0 has no other use for these columns
                return repeat(self._view_range(argument)[0], self._capacity)
            views: list[Array] = list_views(argument)
            return views

        streams = (zip(repeat(kernel), *map(bind_argument, arguments)) for kernel, arguments in program.instructions)
        self._bound_calls = list(chain.from_iterable(zip(*streams, strict=True)))

    def _view_range(self, buffer_range: BufferRange) -> Array:
        """Return a view of `buffer_range` with one entry for each step of the ring buffer."""
        rows = self._ring[1:] if buffer_range.row == "current" else self._ring[:-1]
        columns = rows[:, buffer_range.start : buffer_range.stop]
        if buffer_range.shape is None:
            return columns
        columns = columns.reshape(self._capacity, *buffer_range.shape, *self._sample_shape, copy=False)
        return np.moveaxis(columns, -1, 1) if self._sample_shape else columns

    def run_block(
        self, inputs: ValueCache, outputs: Mapping[str, Array], previous_states: Mapping[int, Mapping[str, Array]]
    ) -> None:
        """Run the next block of steps on `inputs`, and write the signals that `outputs` has arrays for.

        `previous_states` maps a row of the block to the states that it reads instead of those of the row before.
        """
        program, step_count = self._program, inputs.batch_shape[0]
        loads = [(self._view_range(r), inputs[signal], is_negated) for signal, is_negated, r in program.loads]
        stores = [(self._view_range(program.ranges[signal]), output) for signal, output in outputs.items()]
        for start, stop in pairwise(sorted({*range(0, step_count, self._capacity), *previous_states, step_count})):
            count = stop - start
            for state, value in previous_states.get(start, {}).items():
                self._view_range(program.ranges[get_delayed_name(state)])[0] = value
            for view, source, is_negated in loads:
                (np.negative if is_negated else np.positive)(source[start:stop], view[:count])
            # This makes all the calls with no Python bytecode between them.
            deque(starmap(call, islice(self._bound_calls, count * len(program.instructions))), maxlen=0)
            for view, output in stores:
                output[start:stop] = view[:count]
            for columns in self._state_columns:
                columns[0] = columns[count]
