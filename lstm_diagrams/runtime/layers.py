"""The data that the evaluator runs: cells with their weights, stacked in layers."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.shape_inference import InferredSizes, Shape, infer_sizes
from lstm_diagrams.runtime.dataflow import Dataflow, build_dataflow

type Array = NDArray[np.floating[Any]]
type MergeMode = Literal["concat", "sum", "ave", "mul"]


class LayerDirection(NamedTuple):
    """One cell run over the sequence in one direction. Matrices are outputs × inputs."""

    cell: Cell
    weights: Mapping[str, Array]
    initial: Mapping[str, Array] = {}
    is_backward: bool = False
    stated_sizes: Mapping[str, int | Shape] = {}  # widths or shapes that the weights may not determine
    resets: Mapping[int, Mapping[str, Array]] = {}  # by input step: the states that it reads instead of the previous

    @property
    def sizes(self) -> Mapping[str, int]:
        """The width of each signal: the length of its first axis."""
        return self._inferred_sizes.signals

    @property
    def shapes(self) -> Mapping[str, Shape]:
        """The shape of each signal at one step."""
        return self._inferred_sizes.shapes

    @property
    def input_size(self) -> int:
        """The number of features of one step: the entries of all inputs."""
        return sum(math.prod(self.shapes[name]) for name in self.cell.inputs)

    @property
    def dataflow(self) -> Dataflow:
        """The cell lowered for these shapes."""
        return build_dataflow(self.cell, self.shape_items)

    @property
    def shape_items(self) -> tuple[tuple[str, Shape], ...]:
        """The shape of each signal and parameter, as a cache key."""
        sizes = self._inferred_sizes
        return (*sizes.shapes.items(), *sizes.parameters.items())

    @property
    def _inferred_sizes(self) -> InferredSizes:
        weight_shapes = tuple(self.weights[name].shape for name in self.cell.parameters)
        return _infer_sizes(self.cell, weight_shapes, tuple(self.stated_sizes.items()))


@lru_cache(maxsize=256)
def _infer_sizes(
    cell: Cell, weight_shapes: tuple[Shape, ...], stated_sizes: tuple[tuple[str, int | Shape], ...]
) -> InferredSizes:
    return infer_sizes(cell, dict(zip(cell.parameters, weight_shapes, strict=True)), dict(stated_sizes))


class Layer(NamedTuple):
    """One direction, or a forward and a backward one whose outputs are merged for the next layer."""

    directions: tuple[LayerDirection, ...]
    merge: MergeMode = "concat"
    name: str = ""


class LayerStack(Protocol):
    """The part of a model that the evaluator reads."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The recurrent layers, first to last."""

    @property
    def name(self) -> str:
        """The prefix of error messages."""
