"""Follow the ids of a signal, at all steps at once, to the ids of its operands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lstm_diagrams.importers.pytorch.tracer.signals import TracingError
from lstm_diagrams.importers.pytorch.tracer.tape import CONTRACTIONS, MISSING_ID, Ids, Tape, TapeEntry

type Index = tuple[Any, ...]  # an integer array for each axis of an entry's result
type Selector = Callable[[TapeEntry, Index], Ids]


def create_irregular_step_error(entry: TapeEntry, step: int) -> TracingError:
    return TracingError(
        f"{entry.location}: step {step} does not compute '{entry.name}' as the last step does, so the steps are not "
        "one run of one cell. If the loop runs over the samples or drops finished ones, pass a batch of one sample."
    )


def select_operand_ids(tape: Tape, ids: Ids, select: Selector, first_step: int = 0) -> Ids:
    """Apply `select` to the entry of each step of `ids` from `first_step` on. Only step 0 may run other operations."""
    reference = tape.find_entry(ids[-1].flat[0])
    last_ids = select(reference, reference.unravel_ids(ids[-1]))
    selected = np.full((len(ids) - first_step, *last_ids.shape), MISSING_ID)
    for step in range(first_step, len(ids)):
        entry = tape.find_entry(ids[step].min())
        is_complete = ids[step].min() != MISSING_ID and ids[step].max() < entry.first_id + entry.values.numel()
        step_ids = None
        if is_complete and entry.has_same_operation(reference):
            step_ids = select(entry, entry.unravel_ids(ids[step]))
        if step_ids is not None and step_ids.shape == last_ids.shape:
            selected[step - first_step] = step_ids
        elif step:
            raise create_irregular_step_error(reference, step)
    return selected


def collapse_repeats(array: Ids) -> Ids:
    """Shorten each axis along which `array` is constant to length 1."""
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array


def select_broadcast(name: str) -> Selector:
    """Select the elements of the operand `name` that are broadcast to each element of the result."""
    return lambda entry, index: entry.operands[name].get_ids(*index)


def _gather_axis_ids(entry: TapeEntry, name: str, index: Sequence[Any]) -> Ids:
    """Return ids of the operand `name`, with a new last axis that runs over each axis whose `index` is None."""
    operand = entry.operands[name]
    lengths = [length for length, part in zip(operand.shape, index, strict=True) if part is None]
    positions = iter(np.indices(lengths).reshape(len(lengths), -1))
    return operand.get_ids(*(next(positions) if part is None else collapse_repeats(part)[..., None] for part in index))


def select_factor(side: int) -> Selector:
    """Select the row (`side` 0) or column (`side` 1) that a matrix product sums over for each result."""

    def select_ids(entry: TapeEntry, index: Index) -> Ids:
        name = CONTRACTIONS[entry.name][side]
        if len(entry.operands[name].shape) == 1:
            return entry.operands[name].get_all_ids().reshape(*[1] * index[0].ndim, -1)
        if len(index) == 1:
            return _gather_axis_ids(entry, name, (index[0], None))
        *batch, row, column = index
        return _gather_axis_ids(entry, name, (*batch, None, column) if side else (*batch, row, None))

    return select_ids


def select_reduced_elements(name: str, axes: Sequence[int]) -> Selector:
    """Select the elements of the operand `name` along `axes` that each result is computed from."""

    def select_ids(entry: TapeEntry, index: Index) -> Ids:
        rank = len(entry.operands[name].shape)
        reduced_axes = sorted(axis % rank for axis in axes) or range(rank)
        parts = list(index[: len(entry.shape)])
        for axis in reduced_axes:
            parts[axis : axis + (len(entry.shape) == rank)] = [None]
        ids = _gather_axis_ids(entry, name, parts)
        return ids.reshape(*[1] * (index[0].ndim + 1 - ids.ndim), *ids.shape)

    return select_ids


def find_input_index(tape: Tape, element_id: int) -> tuple[TapeEntry, tuple[int, ...]] | None:
    """Return the model's input and the index in it of the nearest element that `element_id` is computed from."""
    while (entry := tape.find_entry(element_id)).name != "input":
        if entry.input_distance == np.inf:
            return None
        source_ids = np.concatenate([_list_source_ids(entry, name, element_id) for name in entry.operands])
        indices, positions = np.unique(tape.find_entry_indices(source_ids), return_index=True)
        element_id = source_ids[positions[np.argmin([tape.entries[index].input_distance for index in indices])]]
    return entry, tuple(map(int, entry.unravel_ids(np.asarray(element_id))))


def _list_source_ids(entry: TapeEntry, name: str, element_id: int) -> Ids:
    operand, index = entry.operands[name], entry.unravel_ids(np.array([element_id]))
    if entry.name != "convolution" and name in CONTRACTIONS.get(entry.name, ()):
        return select_factor(CONTRACTIONS[entry.name].index(name))(entry, index).ravel()
    if 0 in operand.shape:
        return np.zeros(0, np.int64)
    if len(operand.shape) == len(entry.shape) and all(
        a in (1, b) for a, b in zip(operand.shape, entry.shape, strict=True)
    ):
        return operand.get_ids(*index)
    # Other operations keep their leading axes, so the same fraction of the operand is in the same sample.
    offset = (element_id - entry.first_id) * int(np.prod(operand.shape)) // entry.values.numel()
    return operand.get_ids(*np.unravel_index([offset], operand.shape or (1,)))
