"""Turn one recurrence into a cell with its weights, and the input and output of one sample."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.tracer.catalogue_match import find_catalogue_cell
from lstm_diagrams.importers.pytorch.tracer.emission import CellEmitter
from lstm_diagrams.importers.pytorch.tracer.lowering import StepLowering
from lstm_diagrams.importers.pytorch.tracer.naming import name_signals
from lstm_diagrams.importers.pytorch.tracer.operations import MultiHeadError, lower_operation
from lstm_diagrams.importers.pytorch.tracer.recurrences import Recurrence, Statement, StatementGraph
from lstm_diagrams.importers.pytorch.tracer.signals import Signal, TracingError, sort_signals
from lstm_diagrams.importers.pytorch.tracer.simplification import simplify_step
from lstm_diagrams.importers.pytorch.tracer.steps import create_irregular_step_error, find_input_index
from lstm_diagrams.importers.pytorch.tracer.tape import MISSING_ID, Ids, Tape, TapeEntry
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Array, LayerDirection


class TracedDirection(NamedTuple):
    """`x` and `output` are in the order of the model's input, also if the loop runs backwards."""

    direction: LayerDirection
    x: Array  # steps × features
    output: Array  # the model's own h
    precision: str
    sequence_count: int  # the sample's heads or subsequences, of which this is one
    caveats: tuple[Caveat, ...]
    output_ids: Ids  # this and `state_ids` are in the order of computation
    state_ids: dict[str, Ids]  # after every step but the last


class _LoweredOutput(NamedTuple):
    signal: Signal
    ids: Ids
    sequence_count: int
    has_heads: bool


def _get_result_ids(entry: TapeEntry) -> Ids:
    return np.arange(entry.first_id, entry.first_id + entry.values.numel()).reshape(entry.shape)


class RecurrenceTracer:
    """Traces any recurrence of `recurrences` for the sample with the index `sample`."""

    def __init__(self, tape: Tape, graph: StatementGraph, recurrences: Sequence[Recurrence], sample: int) -> None:
        self._tape, self._graph, self.recurrences, self._sample = tape, graph, recurrences, sample

    def trace_recurrence(self, recurrence: Recurrence, cell_name: str, index: int = 0) -> TracedDirection:
        """Trace `recurrence`. If the sample has several heads or subsequences, `index` selects one."""
        output, output_ids, sequence_count, has_heads = self._lower_output(recurrence, index)
        simplify_step(output)
        inputs = [signal for signal in sort_signals(output) if signal.kind == "input"]
        location = recurrence.outputs[-1].last_entry.location
        if not inputs:
            raise TracingError(f"{location}: the loop reads no input, but a cell needs one at each step.")
        if failure := next((signal.failure for signal in inputs if signal.failure), None):
            raise failure
        names = name_signals(output, recurrence.has_images)
        emitter = CellEmitter(cell_name, names, recurrence.has_images)
        cell = emitter.build_cell(output)
        cell, renamed = find_catalogue_cell(cell) or (cell, {})
        precision = str(self._tape.find_entry(output_ids[-1].flat[0]).values.dtype).removeprefix("torch.")
        dtype: type[np.floating[Any]] = np.float64 if precision == "float64" else np.float32
        weights = {renamed.get(name, name): array.astype(dtype) for name, array in emitter.weights.items()}
        initial = {renamed.get(name, name): array.astype(dtype) for name, array in self._read_initial(output, names)}
        input_ids = np.hstack([self._complete_input_ids(signal) for signal in names if signal.kind == "input"])
        first, last = (find_input_index(self._tape, input_ids[step, 0]) for step in (1, -1))
        is_backward = bool(first and last and first[0] is last[0] and first[1] > last[1])
        x, h = (
            self._tape.get_values(ids[:: -1 if is_backward else 1]).astype(dtype) for ids in (input_ids, output_ids)
        )
        stated_sizes = {"x": x.shape[1]} if len(cell.inputs) == 1 and not recurrence.has_images else {}
        slots = {"sample": self._sample, "index": index, "top": sequence_count - 1}
        caveats = (Caveat("caveat_head" if has_heads else "caveat_subsequence", slots),) if sequence_count > 1 else ()
        direction = LayerDirection(cell, weights, initial, is_backward, stated_sizes)
        state_ids = {
            renamed.get(names[delay.state], names[delay.state]): delay.ids[1:]
            for delay in sort_signals(output)
            if delay.state and delay.ids is not None and delay.lag == 1
        }
        return TracedDirection(direction, x, h, precision, sequence_count, caveats, output_ids, state_ids)

    def _read_initial(self, output: Signal, names: dict[Signal, str]) -> Iterator[tuple[str, Array]]:
        """Yield the non-zero initial states: the values that the first steps read through their delays."""
        for delay in sort_signals(output):
            if delay.state and delay.ids is not None:
                name = names[delay.state]
                for values in self._tape.get_values(delay.ids[: delay.lag])[::-1]:
                    if values.any():
                        yield name, values
                    name = get_delayed_name(name)

    def _complete_input_ids(self, signal: Signal) -> Ids:
        """Return steps × features. If the first step ran other operations, its input is found by extrapolation."""
        assert signal.ids is not None
        ids = signal.ids.reshape(len(signal.ids), -1).copy()
        if MISSING_ID in ids[0]:
            entry = self._tape.find_entry(ids[1, 0])
            entries = self._graph.statements_by_entry[entry].entries
            if (index := entries.index(entry)) and entry is not self._tape.find_entry(ids[2, 0]):
                ids[0] = ids[1] - entry.first_id + entries[index - 1].first_id
            else:
                ids[0] = 2 * ids[1] - ids[2]
        return ids

    def _lower_output(self, recurrence: Recurrence, index: int) -> _LoweredOutput:
        """Lower the first candidate output that has a batch axis. A candidate outside the loop may be skipped."""
        for statement in recurrence.outputs:
            errors = []
            for batch_ids in self._list_layouts(statement, recurrence):
                try:
                    return self._lower_sample(recurrence, batch_ids, index)
                except TracingError as error:
                    errors.append(error)
            if len(statement.entries) > 1:
                raise errors[0]
        raise AssertionError("the last output is a statement of the loop")

    def _lower_sample(self, recurrence: Recurrence, batch_ids: Sequence[Ids], index: int) -> _LoweredOutput:
        def lower_ids(ids: Ids) -> Signal:
            return StepLowering(self._tape, self._graph, recurrence, self.recurrences, lower_operation).lower_step(ids)

        samples, has_heads = self._locate_samples(batch_ids[-1]) or (list(range(len(batch_ids[-1]))), False)
        batch_size = max(samples) + 1
        rows = [row for row, sample in enumerate(samples) if sample == self._sample % batch_size]
        ids = np.stack([step_ids[rows[index % len(rows)]] for step_ids in batch_ids])
        ids = ids if recurrence.has_images else ids.reshape(len(ids), -1)
        try:
            output = _LoweredOutput(lower_ids(ids), ids, len(rows), has_heads)
        except MultiHeadError as error:
            if len(rows) > 1 or ids.shape[1] % error.head_count:
                raise
            ids = np.split(ids, error.head_count, axis=1)[index % error.head_count]
            output = _LoweredOutput(lower_ids(ids), ids, error.head_count, True)
        if not -batch_size <= self._sample < batch_size:  # only now is the axis known to be the batch axis
            raise Error(f"sample={self._sample} is outside the batch of {batch_size}. Samples count from 0.", "sample")
        return output

    def _list_layouts(self, statement: Statement, recurrence: Recurrence) -> Iterator[Sequence[Ids]]:
        """Yield each possible layout of the results of `statement` as steps × samples × remaining axes."""
        entry = statement.last_entry
        rank, step_rank = len(entry.shape), recurrence.image_rank or 1
        if len(statement.entries) == 1:
            ids = _get_result_ids(entry)
            ids = ids[None] if rank == step_rank + 1 else ids
            for time_axis, batch_axis in permutations(range(ids.ndim), 2):
                if ids.shape[time_axis] == recurrence.step_count:
                    steps = list(np.moveaxis(ids, (time_axis, batch_axis), (0, 1)))
                    yield from (steps, steps[::-1])
            return
        if irregular := [step for step, other in enumerate(statement.entries) if other.shape != entry.shape]:
            raise create_irregular_step_error(entry, irregular[-1])
        steps = [_get_result_ids(step_entry) for step_entry in statement.entries]
        if rank <= step_rank:
            yield [ids.reshape(1, *ids.shape or (1,)) for ids in steps]
            return
        if rank > 2 and entry.shape[0] == 1 and not recurrence.has_images:
            location = self._locate_samples(steps[-1][0])
            if location and len(set(location[0])) > 1:  # 1 × samples × units, as nn.GRU shapes its state
                steps, rank = [ids[0] for ids in steps], rank - 1
        for axis in range(rank):
            yield [np.moveaxis(ids, axis, 0) for ids in steps]

    def _locate_samples(self, batch_ids: Ids) -> tuple[list[int], bool] | None:
        """Return the sample that each row of `batch_ids` is computed from, and whether rows share their input."""
        origins = [find_input_index(self._tape, row_ids.flat[0]) for row_ids in batch_ids]
        indices = [origin[1] for origin in origins if origin and origins[0] and origin[0] is origins[0][0]]
        if not origins[0] or len(indices) < len(origins):
            return None
        if len(set(indices)) == 1:
            return [0] * len(indices), True
        for size, coordinates in zip(origins[0][0].shape[:2], zip(*indices, strict=True), strict=False):
            if len(set(coordinates)) == size > 1:
                return list(coordinates), len(set(indices)) == size
        return None
