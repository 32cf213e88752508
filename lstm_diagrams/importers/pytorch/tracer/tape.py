"""The record of one run. Every element that an operation computes has an id, and operands are arrays of ids.

Views, reshapes, slices and concatenations only rearrange ids, so they leave no operation on the tape.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.importers.pytorch.live_tensors import copy_to_numpy
from lstm_diagrams.runtime.layers import Array

type Ids = NDArray[np.int64]

ZERO_ID = 0  # the constant 0, which pads tensors
MISSING_ID = -1  # an element of a step that ran other operations than the last step

# The two factors of each operation that sums products.
CONTRACTIONS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "dot": ("self", "tensor"),
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "baddbmm": ("batch1", "batch2"),
    "convolution": ("input", "weight"),
}


@dataclass(eq=False, slots=True)
class Operand:
    """The ids of a tensor's elements: `first_id` with `strides`, or else the array `explicit_ids`."""

    shape: tuple[int, ...]
    producers: tuple[TapeEntry, ...]
    first_id: int = 0
    strides: tuple[int, ...] = ()
    explicit_ids: Ids | None = None

    @property
    def is_constant(self) -> bool:
        return all(producer.is_constant for producer in self.producers)

    @property
    def key(self) -> object:
        """A hashable value that is equal for operands with the same ids."""
        return (
            self.shape,
            self.first_id,
            self.strides,
            None if self.explicit_ids is None else self.explicit_ids.tobytes(),
        )

    def get_ids(self, *index: Any) -> Ids:
        """Return the ids at `index`: integer arrays for the last axes. As in broadcasting, extra ones are ignored."""
        shape = np.broadcast_shapes(*map(np.shape, index))
        used_index = index[len(index) - len(self.shape) :]
        index = tuple(part if size > 1 else 0 for part, size in zip(used_index, self.shape, strict=True))
        if self.explicit_ids is not None:
            return np.broadcast_to(self.explicit_ids[index], shape)
        offsets = sum(part * stride for part, stride in zip(index, self.strides, strict=True))
        return np.broadcast_to(self.first_id + offsets, shape)

    def get_all_ids(self) -> Ids:
        return self.get_ids(*np.indices(self.shape, sparse=True))


@dataclass(eq=False, slots=True)
class TapeEntry:
    """One result of an ATen operation, or a tensor that existed before the run."""

    name: str  # without the underscore of an in-place variant; "input" or "tensor" if there is no operation
    values: Any  # a contiguous copy of the result
    is_constant: bool  # independent of the model's input
    operands: dict[str, Operand] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # the arguments that are not tensors
    result_index: int = 0
    call_site: int = 0  # equal for equal Python call stacks
    location: str = ""  # the user's file and line
    parameter_names: frozenset[str] = frozenset()  # the parameters that a constant is computed from
    has_parameters: bool = False  # depends on any parameter
    input_distance: float = math.inf  # the number of operations on the shortest path from an input
    first_id: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def is_weight_product(self) -> bool:
        """Whether the entry multiplies by a constant matrix or kernel."""
        return any(self.operands[name].is_constant for name in CONTRACTIONS.get(self.name, ()))

    def list_variable_producers(self) -> list[TapeEntry]:
        return [entry for operand in self.operands.values() for entry in operand.producers if not entry.is_constant]

    def has_same_operation(self, other: TapeEntry) -> bool:
        return (self.name, self.result_index, self.settings) == (other.name, other.result_index, other.settings)

    def unravel_ids(self, ids: Ids) -> tuple[Any, ...]:
        """Return the index of each of `ids` in the result, as one array for each axis."""
        return np.unravel_index(ids - self.first_id, self.shape or (1,))


class Tape:
    """The entries of a finished run, in the order of execution."""

    def __init__(self, entries: list[TapeEntry], results: list[Operand], prediction: Operand | None = None) -> None:
        self.entries, self.results = entries, results
        self.prediction = prediction  # the first array among `results`

    @cached_property
    def _first_ids(self) -> Ids:
        return np.array([entry.first_id for entry in self.entries])

    def find_entry_indices(self, ids: Any) -> Any:
        """Return the index of the entry that computed each of `ids`, or -1 for `MISSING_ID`."""
        return np.searchsorted(self._first_ids, ids, side="right") - 1

    def find_entry(self, element_id: Any) -> TapeEntry:
        return self.entries[int(self.find_entry_indices(element_id))]

    def list_entries(self, ids: Ids) -> list[TapeEntry]:
        return [self.entries[index] for index in np.unique(self.find_entry_indices(ids)) if index >= 0]

    def get_values(self, ids: Ids) -> Array:
        """Return the value of each of `ids` as float64, and 0 for `MISSING_ID`."""
        flat_ids, values = ids.ravel(), np.zeros(ids.size)
        for entry, positions in self._group_by_entry(flat_ids):
            selected = entry.values.reshape(-1)[flat_ids[positions] - entry.first_id]
            values[positions] = copy_to_numpy(selected)
        return values.reshape(ids.shape)

    def _group_by_entry(self, flat_ids: Ids) -> Iterator[tuple[TapeEntry, Ids]]:
        indices = self.find_entry_indices(flat_ids)
        order = np.argsort(indices, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(indices[order])) + 1):
            if (index := indices[positions[0]]) >= 0:
                yield self.entries[index], positions
