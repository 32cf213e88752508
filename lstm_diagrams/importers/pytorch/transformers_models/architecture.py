"""What each architecture provides, and how it derives its cell from the catalogue's."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.equations.cell_file import read_built_in_cell
from lstm_diagrams.importers.pytorch.live_tensors import copy_to_numpy
from lstm_diagrams.ir.declarations import infer_parameter_kind
from lstm_diagrams.ir.expression import Expression, make_sum
from lstm_diagrams.ir.rebuild import build_from_expressions, convert_to_expressions
from lstm_diagrams.runtime.layers import Array, LayerDirection

type Activations = Mapping[str, Any]  # one sample's tensors, steps first, by the keys of `Architecture`


class Observation(NamedTuple):
    """One head of one sample in the real run."""

    inputs: Mapping[str, Array]  # by input of the cell
    output_factor: Array | float = 1.0  # turns the cell's output into the tensor at `Architecture.output_key`


class Architecture(NamedTuple):
    model_type: str  # as in config.json; also the name of the package in transformers.models
    class_name: str  # of the recurrent module
    cell_name: str  # in the catalogue
    # A key is an argument of the module's forward, "output", "<child>.input" or "<child>.output".
    input_keys: tuple[str, ...]  # the tensors that `observe` reads
    output_key: str  # "output" or "<child>.input": the module's own value of the cell's output, for all heads
    count_heads: Callable[[Any], int]
    read_direction: Callable[[Any, int], LayerDirection]  # takes the module and the head
    observe: Callable[[Any, int, Activations], Observation]


class CellVariant:
    """A catalogue cell, with the edits that make it compute what a module does."""

    def __init__(self, cell_name: str) -> None:
        self._cell = read_built_in_cell(cell_name).cell
        self.equations = convert_to_expressions(self._cell)
        self.inputs = list(self._cell.inputs)
        self.constants = dict(self._cell.declarations.constants)
        self.display_names = dict(self._cell.display_names)
        self.blocks: dict[str, tuple[tuple[str, ...], Expression]] = {}

    def replace_with_input(self, signal: str, role: str) -> None:
        """Make `signal` an input. Its `role` is declared, since only a computed signal's is inferred."""
        del self.equations[signal]
        self.display_names[signal] = role
        self.inputs.append(signal)

    def substitute_expression(self, signal: str, old: Expression, new: Expression) -> None:
        """Replace each occurrence of `old` in the equation of `signal`."""

        def visit(part: Expression) -> Expression:
            return new if part == old else part._replace(operands=tuple(map(visit, part.operands)))

        self.equations[signal] = visit(self.equations[signal])

    def bind_weights(self, weights: Mapping[str, Any], sizes: Mapping[str, int] = {}) -> LayerDirection:
        """Return the cell with `weights`, in float64. A bias that is None is removed from the equations."""
        absent = {name for name, tensor in weights.items() if tensor is None}
        declared_kinds = self._cell.declarations.parameter_kinds
        kinds = {name: declared_kinds.get(name) or infer_parameter_kind(name) for name in weights}
        declarations = self._cell.declarations._replace(
            inputs=tuple(self.inputs),
            parameter_kinds={name: kind for name, kind in kinds.items() if kind and name not in absent},
            constants=self.constants,
            display_names=self.display_names,
            shapes={**self._cell.declarations.shapes, **{name: (size,) for name, size in sizes.items()}},
        )
        equations = {name: _remove_addends(expression, absent) for name, expression in self.equations.items()}
        cell = build_from_expressions(self._cell, equations, declarations, self._cell.gates, self.blocks)
        return LayerDirection(cell, {name: convert_tensor(weights[name]) for name in cell.parameters})


def _remove_addends(expression: Expression, names: set[str]) -> Expression:
    operands = tuple(_remove_addends(operand, names) for operand in expression.operands)
    if expression.kind != "sum":
        return expression._replace(operands=operands)
    kept = [
        (sign, operand)
        for sign, operand in zip(expression.signs, operands, strict=True)
        if operand.kind != "name" or operand.name not in names
    ]
    return make_sum(*(operand for _, operand in kept), signs=[sign for sign, _ in kept])


def convert_tensor(tensor: Any) -> Array:
    """Copy `tensor` to float64, in which the catalogue's equations need none of the kernels' stabilisers."""
    return copy_to_numpy(tensor).astype(np.float64)


def select_head(tensor: Any, head: int, head_count: int, axis: int = 0) -> Any:
    """Return block `head` of `head_count` equal blocks along `axis`, or None for an absent `tensor`."""
    return None if tensor is None else tensor.chunk(head_count, axis)[head]
