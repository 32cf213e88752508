"""Lower one step of a recurrence to signals, backwards from the ids of its output.

Only the elements that a signal needs are followed, so each chunk of a fused product gets its own rows of the weights.
"""

from collections.abc import Callable, Sequence

import numpy as np

from lstm_diagrams.importers.pytorch.tracer.recurrences import Recurrence, StatementGraph
from lstm_diagrams.importers.pytorch.tracer.signals import (
    Signal,
    TracingError,
    create_number,
)
from lstm_diagrams.importers.pytorch.tracer.steps import (
    Selector,
    collapse_repeats,
    create_irregular_step_error,
    select_operand_ids,
)
from lstm_diagrams.importers.pytorch.tracer.tape import MISSING_ID, Ids, Tape, TapeEntry

type OperationLowering = Callable[[StepLowering, Ids, TapeEntry], Signal]


def create_unsupported_error(entry: TapeEntry, usage: str = "") -> TracingError:
    return TracingError(
        f"{entry.location}: the cell uses '{entry.name.strip('_')}'{usage}, which the equation language lacks. "
        "Express it with the operations of a cell file, or compute it before the loop if it reads no state."
    )


def get_ids_key(ids: Ids) -> object:
    return ids.shape, ids.tobytes()


class StepLowering:
    """Every `ids` argument is steps × shape. The last step decides the structure, and the others must agree."""

    def __init__(
        self,
        tape: Tape,
        graph: StatementGraph,
        recurrence: Recurrence,
        layers: Sequence[Recurrence],
        lower_operation: OperationLowering,
    ) -> None:
        self._lower_operation = lower_operation
        self.tape, self._graph, self._recurrence = tape, graph, recurrence
        earlier_layers = [layer for layer in layers if layer.cycle.isdisjoint(recurrence.dependents)]
        self._foreign = {statement for layer in earlier_layers for statement in (*layer.cycle, layer.outputs[0])}
        self.has_images = recurrence.has_images
        self._signals: dict[object, Signal] = {}
        self._unresolved_delays: list[tuple[Signal, Ids]] = []

    def lower_step(self, output_ids: Ids) -> Signal:
        """Return the output, with the definitions of all states that it depends on."""
        output = self.lower_ids(output_ids)
        while self._unresolved_delays:
            delay, state_ids = self._unresolved_delays.pop()
            delay.state = self.lower_ids(state_ids)
        return output

    def is_stateful(self, entry: TapeEntry) -> bool:
        return self._graph.statements_by_entry.get(entry) in self._recurrence.dependents

    def is_constant(self, ids: Ids) -> bool:
        """Return whether `ids` are independent of the input, and have the same values at every step."""
        if not all(entry.is_constant for entry in self.tape.list_entries(ids[-1])):
            return False
        ids = ids[1:] if MISSING_ID in ids[0] else ids
        if (ids == ids[-1]).all():
            return True
        values = self.tape.get_values(ids)
        return bool((values == values[-1]).all())

    def select_ids(self, ids: Ids, select: Selector) -> Ids:
        return select_operand_ids(self.tape, ids, select)

    def select_weights(self, ids: Ids, select: Selector) -> Ids:
        """Select at the last two steps only if that gives a constant, which may be large."""
        last_ids = select_operand_ids(self.tape, ids, select, len(ids) - 2)
        return last_ids if self.is_constant(last_ids) else self.select_ids(ids, select)

    def lower_ids(self, ids: Ids) -> Signal:
        if (key := get_ids_key(ids[-1])) in self._signals:
            return self._signals[key]
        if ids.ndim == 3 and (transposed := self._signals.get(get_ids_key(ids[-1].T))):
            return Signal("transpose", [transposed])
        entries = self.tape.list_entries(ids[-1])
        is_stateful = any(map(self.is_stateful, entries))
        if self.is_constant(ids):
            return self._signals.setdefault(key, self._lower_constant(ids[-1], entries))
        try:
            signal = self._lower_variable(ids, entries)
        except TracingError as error:
            if is_stateful:
                raise
            signal = Signal("input", failure=error if self._is_part_of_step(entries) else None)
        if signal.kind == "input":
            signal.is_mask = ids[-1].size == 1 and bool(np.isin(self.tape.get_values(ids), (0, 1)).all())
        if signal.ids is None:
            signal.ids, signal.is_stateful = ids, is_stateful
            signal.input_distance = min(entry.input_distance for entry in entries)
        return self._signals.setdefault(key, signal)

    def _is_part_of_step(self, entries: list[TapeEntry]) -> bool:
        """Return whether `entries` are a learned function that the loop computes, other than a lookup."""
        if len(entries) > 1 or not entries[0].has_parameters or entries[0].name in ("embedding", "index"):
            return False
        return len(self._graph.statements_by_entry[entries[0]].entries) >= self._recurrence.step_count - 1

    def _lower_constant(self, ids: Ids, entries: list[TapeEntry]) -> Signal:
        values = self.tape.get_values(ids)
        if any(entry.parameter_names for entry in entries) or (values != values.flat[0]).any():
            return Signal("parameter", array=values, array_key=get_ids_key(ids))
        single = np.float32(value := float(values.flat[0]))
        return create_number(float(str(single)) if single == value else value)  # 0.1, not 0.10000000149

    def lower_broadcast(self, ids: Ids) -> Signal:
        """Lower an operand of elementwise arithmetic, which may be one number, a column or a row."""
        if self.has_images:
            return self.lower_ids(ids)
        shape = collapse_repeats(ids[-1]).shape
        ids = ids[(slice(None), *map(slice, shape))]
        if len(shape) != 2 or 1 not in shape:
            return self.lower_ids(ids)
        vector = self.lower_ids(ids.reshape(len(ids), -1))
        return Signal("transpose", [vector]) if shape[1] > 1 and vector.kind != "number" else vector

    def _lower_variable(self, ids: Ids, entries: list[TapeEntry]) -> Signal:
        if len(entries) > 1 and (stateful := next(filter(self.is_stateful, entries), None)):
            raise create_unsupported_error(stateful, " in a concatenation that no weight matrix reads")
        entry = entries[0]
        statement = self._graph.statements_by_entry.get(entry)
        if len(entries) > 1 or not entry.operands or statement is None or statement in self._foreign:
            return Signal("input")
        lag = self._graph.ages[entry]
        step_entries = [self.tape.find_entry(first_id) for first_id in ids.reshape(len(ids), -1)[:, 0]]
        expected_entries = statement.entries[: len(statement.entries) - lag][::-1]
        irregular_steps = [
            step
            for step, expected in zip(range(len(ids) - 1, lag, -1), expected_entries, strict=False)
            if step_entries[step] is not expected
        ]
        if statement in self._recurrence.cycle and (irregular_steps or lag >= len(ids) - 1):
            raise create_irregular_step_error(entry, min(irregular_steps, default=0))
        if 0 < lag < len(ids) - 1 and not irregular_steps and len(expected_entries) > 1:
            delay = Signal("previous", lag=lag)
            latest_ids = [ids[-1] - entry.first_id + later.first_id for later in statement.entries[-lag:]]
            self._unresolved_delays.append((delay, np.concatenate([ids[lag:], latest_ids])))
            return delay
        if ids.ndim > 3 and not self.has_images:
            raise create_unsupported_error(entry, " on a signal with more than two axes")
        return self._lower_operation(self, ids, entry)
