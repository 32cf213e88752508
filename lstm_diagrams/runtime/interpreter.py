"""Evaluate primitives on arrays that have any batch axes, such as steps and samples, before the signal's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lstm_diagrams.ir.node import Operand
from lstm_diagrams.runtime.dataflow import Primitive
from lstm_diagrams.runtime.layers import Array, LayerDirection


class BoundGraph:
    """A cell's dataflow with its shapes, and with its weights and all that depends only on them in `dtype`."""

    def __init__(self, direction: LayerDirection, dtype: Any) -> None:
        self.cell, self.flow, self.dtype = direction.cell, direction.dataflow, dtype
        self.shapes = {signal: self.flow.shapes[signal] for signal in self.flow.origins}
        self.sizes = {signal: shape[0] for signal, shape in self.shapes.items()}
        self.constants = {name: np.asarray(direction.weights[name], dtype) for name in self.cell.parameters}
        for name, (matrix, sources, index) in self.flow.column_blocks.items():
            start = sum(self.sizes[source] for source in sources[:index])
            columns = self.constants[matrix][:, start : start + self.sizes[sources[index]]]
            self.constants[name] = np.ascontiguousarray(columns)
        constant_values = ValueCache(self, {}, batch_shape=())
        for signal in self.flow.primitives:
            if signal not in self.flow.varying:
                self.constants[signal] = constant_values[signal]


class ValueCache(dict[str, Array]):
    """Maps each signal to an array of shape `batch_shape + shape`, which is computed on first access."""

    def __init__(self, graph: BoundGraph, known_values: Mapping[str, Array], batch_shape: tuple[int, ...]) -> None:
        super().__init__(known_values)
        self.graph, self.batch_shape = graph, batch_shape

    def __missing__(self, signal: str) -> Array:
        constants, primitives = self.graph.constants, self.graph.flow.primitives
        if signal in constants:
            return self._broadcast_value(constants[signal], signal)
        stack = [signal]  # a long cell would be too deep for recursion
        with np.errstate(all="ignore"):
            while stack:
                primitive = primitives[stack[-1]]
                if missing := [source for source in primitive.inputs if source not in self and source not in constants]:
                    stack.append(missing[0])
                else:
                    self[stack.pop()] = self._evaluate_primitive(primitive)
        return self[signal]

    def get_operand(self, operand: Operand) -> Any:
        """Return the value of `operand`. A number or a constant has no batch axes."""
        if not isinstance(operand, str):
            return operand
        return self.graph.constants[operand] if operand in self.graph.constants else self[operand]

    def _evaluate_primitive(self, primitive: Primitive) -> Array:
        operands = [self.get_operand(operand) for operand in primitive.operands]
        # Allocating a large array costs more than adding to it.
        if reusable := [self.pop(source) for source in primitive.inputs if source in self.graph.flow.partial_sums]:
            total: Array = getattr(np, primitive.operation.kernels[0][0])(*operands, out=reusable[0])
            return total
        value = primitive.operation.compute(np, *operands, *primitive.settings)
        return self._broadcast_value(value, primitive.signal)

    def _broadcast_value(self, value: Any, signal: str) -> Array:
        array, shape = np.asarray(value, self.graph.dtype), self.batch_shape + self.graph.shapes[signal]
        return array if array.shape == shape else np.broadcast_to(array, shape)
