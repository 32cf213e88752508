"""Run one layer direction, and cache enough activations to give any signal at any step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.ir.node import get_delayed_name, split_delay
from lstm_diagrams.runtime.blas_threads import limit_blas_threads
from lstm_diagrams.runtime.compiler import StepProgram, compile_step
from lstm_diagrams.runtime.executor import Executor
from lstm_diagrams.runtime.interpreter import BoundGraph, ValueCache
from lstm_diagrams.runtime.layers import Array, LayerDirection
from lstm_diagrams.runtime.nan_diagnosis import find_first_nan

_MAX_BLOCK_ENTRIES = 1 << 16  # of one signal in a block of steps
_MAX_BLOCK_STEPS = 4096
_MAX_CACHED_BYTES = 128 << 20  # above this only the states are cached, and the gates are recomputed on demand


class ActivationCache:
    """The activations of one direction on `x`, which is steps × features or steps × samples × features.

    The features are the entries of all the cell's inputs, flattened and concatenated.
    A row is a step in the order of evaluation, which for a backward direction starts at the end of the input.
    """

    def __init__(self, direction: LayerDirection, x: Array, location: str) -> None:
        self.cell, self.is_backward = direction.cell, direction.is_backward
        self.location, self.step_count = location, len(x)
        self.graph = BoundGraph(direction, x.dtype)
        self.x = self.reverse_if_backward(x)
        self.sample_shape = x.shape[1:-1]
        self._inputs = self._split_inputs()
        self.resets_by_row = {
            self.convert_index(step): states for step, states in direction.resets.items() if 0 <= step < self.step_count
        }
        max_entry_count = math.prod(self.sample_shape) * max(map(math.prod, self.graph.shapes.values()))
        length = max(1, min(_MAX_BLOCK_STEPS, _MAX_BLOCK_ENTRIES // max_entry_count))
        self.blocks = [
            slice(start, min(start + length, self.step_count)) for start in range(0, self.step_count, length)
        ]
        self._cached_signals: dict[str, Array] = {}
        self._last_block: tuple[slice, ValueCache] | None = None
        with np.errstate(all="ignore"), limit_blas_threads():
            self._run_blocks(direction)

    def _split_inputs(self) -> dict[str, Array]:
        inputs, start = {}, 0
        for name in self.cell.inputs:
            shape = self.graph.shapes[name]
            inputs[name] = self.x[..., start : start + math.prod(shape)].reshape(self.x.shape[:-1] + shape)
            start += math.prod(shape)
        return inputs

    def get_step_shape(self, signal: str) -> tuple[int, ...]:
        """Return the shape of `signal` at one step, after the sample axis if there is one."""
        return self.sample_shape + self.graph.shapes[signal]

    def _allocate_rows(self, signal: str, row_count: int) -> Array:
        rows = np.empty((row_count, *self.graph.shapes[signal], *self.sample_shape), self.x.dtype)
        return np.moveaxis(rows, -1, 1) if self.sample_shape else rows  # samples last in memory, as in the executor

    def _allocate_outputs(self, program: StepProgram) -> list[str]:
        """Allocate the cached signals, and return those that the executor must write."""
        states = self.cell.states
        named = [signal for signal in self.cell.equations if signal in program.ranges]
        entry_count = self.step_count * sum(math.prod(self.get_step_shape(signal)) for signal in named)
        outputs = [s for s in named if s not in states] if entry_count * self.x.itemsize <= _MAX_CACHED_BYTES else []
        if self.resets_by_row:  # a delayed state is then no shifted view of the state
            outputs += map(get_delayed_name, states)
        self._cached_signals = {signal: self._allocate_rows(signal, self.step_count) for signal in outputs}
        for state, carrier in self.graph.flow.carriers.items():
            history = self._allocate_rows(state, self.step_count + 1)
            self._cached_signals[carrier] = history[1:]
            self._cached_signals.setdefault(get_delayed_name(state), history[:-1])
        return [*outputs, *self.graph.flow.carriers.values()]

    def _run_blocks(self, direction: LayerDirection) -> None:
        program = compile_step(self.cell, direction.shape_items)
        output_signals = self._allocate_outputs(program)
        initial_states: dict[str, Array] = {}
        for state in self.cell.states:
            previous = self._cached_signals[get_delayed_name(state)]
            initial = direction.initial.get(state, direction.initial.get(split_delay(state)[0], 0))
            previous[0] = self.resets_by_row.get(0, {}).get(state, initial)
            initial_states[state] = previous[0]
        previous_states = self.resets_by_row | {0: initial_states}
        executor = Executor(program, self.graph, self.step_count, self.sample_shape)
        for block in track_progress(self.blocks, f"Running {self.location}"):
            executor.run_block(
                self._create_value_cache(block, {}),
                {signal: self._cached_signals[signal][block] for signal in output_signals},
                {row - block.start: previous_states[row] for row in previous_states if block.start <= row < block.stop},
            )
            self._reject_nan(block)

    def _reject_nan(self, block: slice) -> None:
        # Every operation propagates NaN, so any NaN reaches a state or a result.
        values = self.get_block_values(block)
        if any(np.isnan(values[signal].min()) for signal in {*self.cell.states, *self.cell.results}):
            signal, index, explanation = find_first_nan(values)
            sample = f", sample {index[1]}" if self.sample_shape else ""
            position = (
                f"step {self.convert_index(block.start + index[0])}{sample}, unit {index[len(values.batch_shape)]}"
            )
            raise Error(
                f"{self.location}: {signal} becomes NaN at {position}{explanation}. Change the equation, the input or "
                "the initial state so that each operand is within its function's domain."
            )

    def _create_value_cache(self, block: slice, known_signals: dict[str, Array]) -> ValueCache:
        known_values = {signal: rows[block] for signal, rows in known_signals.items()}
        known_values |= {name: np.ascontiguousarray(rows[block]) for name, rows in self._inputs.items()}
        return ValueCache(self.graph, known_values, (block.stop - block.start, *self.sample_shape))

    def reverse_if_backward(self, rows: Any) -> Any:
        """Convert `rows` from input order to the order of evaluation, or back."""
        return rows[::-1] if self.is_backward else rows

    def convert_index(self, index: int) -> int:
        """Convert a row index to its input step, or back."""
        return self.step_count - 1 - index if self.is_backward else index

    def get_final_states(self) -> dict[str, Array]:
        """Return the states after the last row, which are the initial states for a continuation of the run."""
        return {state: self._cached_signals[carrier][-1].copy() for state, carrier in self.graph.flow.carriers.items()}

    def get_block_values(self, block: slice) -> ValueCache:
        """Return the signals of `block`, one of `blocks`. Fixed block boundaries keep rounding reproducible."""
        last_block = self._last_block
        if last_block is None or last_block[0] != block:
            last_block = self._last_block = block, self._create_value_cache(block, self._cached_signals)
        return last_block[1]

    def get_signal(self, signal: str, steps: range) -> Array:
        """Return `signal` at `steps`, in input order."""
        if (rows := self._inputs.get(signal, self._cached_signals.get(signal))) is not None:
            all_steps: Array = self.reverse_if_backward(rows)
            return all_steps[steps.start : steps.stop]
        return self._gather_blocks(lambda block: self.get_block_values(block)[signal], steps)

    def _gather_blocks(self, compute_block: Callable[[slice], Array], steps: range) -> Array:
        """Concatenate the parts of `compute_block(block)` that lie within `steps`, in input order."""
        first_row, last_row = sorted((self.convert_index(steps[0]), self.convert_index(steps[-1])))
        length, gathered = self.blocks[0].stop, np.empty(0)
        for block in track_progress(
            self.blocks[first_row // length : last_row // length + 1], f"Reading {self.location}"
        ):
            start, stop = max(block.start, first_row), min(block.stop, last_row + 1)
            part = compute_block(block)[start - block.start : stop - block.start]
            if start == first_row:
                gathered = np.empty((len(steps), *part.shape[1:]), part.dtype)
            self.reverse_if_backward(gathered)[start - first_row : stop - first_row] = part
        return gathered
