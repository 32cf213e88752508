"""List what a cell's nodes require of the lengths of their axes."""

from functools import lru_cache
from typing import NamedTuple

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.convolution import Convolution
from lstm_diagrams.ir.node import Node, Term
from lstm_diagrams.ir.operations import Op

type Axis = tuple[str, int]  # a signal or parameter, and the index of one of its axes


class AxisPair(NamedTuple):
    """Two axes that the node `signal` relates."""

    operand: Axis
    result: Axis
    signal: str


class Division(NamedTuple):
    """The operand is `divisor` times as long as the result."""

    axes: AxisPair
    divisor: int


class Sliding(NamedTuple):
    """A spatial axis whose length a convolution changes."""

    axes: AxisPair
    kernel_axis: Axis
    convolution: Convolution


class AxisConstraints:
    """The constraints of one cell, by kind."""

    def __init__(self, cell: Cell) -> None:
        self.equal: list[AxisPair] = []
        self.broadcastable: list[AxisPair] = []  # equal, unless the operand has length 1
        self.unit_axes: list[tuple[Axis, str]] = []  # of length 1, with the node that makes it so
        self.divisions: list[Division] = []
        self.slidings: list[Sliding] = []
        self.concatenations: list[tuple[str, tuple[str, ...]]] = []  # a matrix, and the sources that share its columns
        self.kernels: set[str] = set()
        self._cell = cell
        for signal, node in cell.nodes.items():
            if node.op == Op.LAYER:
                for term in node.terms:
                    self._add_term(signal, term)
            elif node.operands and node.operation.signature:
                self._add_signature(node)
            else:
                for source in (node.state,) if node.state else node.inputs:
                    self._align_axes(source, signal, self.broadcastable if len(node.inputs) > 1 else self.equal)

    def _align_axes(self, operand: str, signal: str, pairs: list[AxisPair]) -> None:
        pairs += (AxisPair((operand, index), (signal, index), signal) for index in range(self._cell.ranks[operand]))

    def _add_signature(self, node: Node) -> None:
        operation, signal = node.operation, node.signal
        first_axes: dict[str | int, Axis] = {}
        names = (*map(str, node.operands), signal)
        for name, letters in zip(names, (*operation.operand_axes, operation.result_axes), strict=True):
            letters = letters.removesuffix("...")
            for index in range(self._cell.ranks[name]):
                letter = letters[index] if index < len(letters) else index
                if letter == "1":
                    self.unit_axes.append(((name, index), signal))
                elif first_axes.setdefault(letter, (name, index)) != (name, index):
                    self.equal.append(AxisPair(first_axes[letter], (name, index), signal))
        if operation.length_divisor:
            axes = AxisPair((names[0], 0), (signal, 0), signal)
            self.divisions.append(Division(axes, operation.length_divisor(*node.settings)))

    def _add_term(self, layer: str, term: Term) -> None:
        if term.weight is None or term.kind != "matrix":
            is_fixed_bias = term.kind == "bias" and term.weight not in self._cell.declarations.shapes
            for operand in (term.weight, *term.sources) if term.weight else term.sources:
                self._align_axes(operand, layer, self.equal if is_fixed_bias else self.broadcastable)
            return
        self.equal.append(AxisPair((term.weight, 0), (layer, 0), layer))
        if len(term.sources) == 1:
            self.equal.append(AxisPair((term.sources[0], 0), (term.weight, 1), layer))
        else:
            self.concatenations.append((term.weight, term.sources))
        if convolution := term.convolution:
            self.kernels.add(term.weight)
            for source in term.sources:
                for index, stride in enumerate(convolution.strides, 1):
                    axes = AxisPair((source, index), (layer, index), layer)
                    if stride == 1 and convolution.keeps_size:
                        self.equal.append(axes)
                    else:
                        self.slidings.append(Sliding(axes, (term.weight, index + 1), convolution))


@lru_cache(maxsize=256)
def list_axis_constraints(cell: Cell) -> AxisConstraints:
    """Return the constraints of `cell`."""
    return AxisConstraints(cell)
