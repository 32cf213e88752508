"""One node of a cell's graph."""

from typing import NamedTuple

from lstm_diagrams.ir.convolution import Convolution
from lstm_diagrams.ir.declarations import ParameterKind as ParameterKind
from lstm_diagrams.ir.expression import Expression
from lstm_diagrams.ir.operation_spec import Operation
from lstm_diagrams.ir.operations import OPERATIONS, Op

type Operand = str | float  # a signal or a number


def split_delay(signal: str) -> tuple[str, int]:
    """Return the undelayed name and lag of `signal`: ("u", 2) for u[t-2], and ("u", 0) for u."""
    name, bracket, lag = signal.partition("[t-")
    is_delay = bracket and lag[:-1].isdigit() and lag[-1] == "]" and not set(name) & set(" ([^.-")
    return (name, int(lag[:-1])) if is_delay else (signal, 0)


def get_delayed_name(name: str) -> str:
    """Return the identifier of the signal that holds the value of `name` one step earlier: u[t-2] for u[t-1]."""
    state, lag = split_delay(name)
    return f"{state}[t-{lag + 1}]"


class BlockCall(NamedTuple):
    name: str
    arguments: tuple[Expression, ...]  # as written
    computed_arguments: frozenset[Operand]  # the signals of those that are expressions, which lie outside the block


class Term(NamedTuple):
    """One term of a layer's sum: `W @ [sources]`, `p * source`, a bias, or a signal that has no weight."""

    weight: str | None
    sources: tuple[str, ...]
    sign: int = 1
    kind: ParameterKind | None = None  # of `weight`
    convolution: Convolution | None = None  # set if `weight` is a kernel, whose kind is "matrix"


class Node(NamedTuple):
    """An operation and the signal that it produces. An unnamed signal's identifier is its expression.

    `op` is one of:
    - `Op.INPUT`, or `Op.PARAMETER` (a parameter outside a layer; the signal is its name);
    - `Op.DELAY`: the value of `state` at step t-1; the `state` of u[t-2] is u[t-1];
    - `Op.LAYER`: `function(clip(sum of terms))`, where `function` is "" for a linear layer;
    - `Op.FUNCTION`: `function(operands[0], *settings)`;
    - `Op.ADD`: the sum of `operands`, each times its entry in `signs`; with one operand, a copy or a negation;
    - any other key of `OPERATIONS`, applied to `operands` and `settings`.
    """

    signal: str
    op: str
    operands: tuple[Operand, ...] = ()
    signs: tuple[int, ...] = ()
    terms: tuple[Term, ...] = ()
    function: str = ""
    settings: tuple[float, ...] = ()
    clip: tuple[float, float] | None = None
    state: str = ""
    is_named: bool = False
    parameter_kind: ParameterKind | None = None  # of an `Op.PARAMETER` node
    rank: int = 1  # the number of axes: 1 for a vector, 2 for a matrix; an image has channels and spatial axes
    block_call: BlockCall | None = None  # set on the result of a block

    @property
    def is_source(self) -> bool:
        """Whether the node is a source: the input or a delay."""
        return self.op in (Op.INPUT, Op.DELAY)

    @property
    def is_leaf(self) -> bool:
        """Whether the node is the input, a delay or a parameter, none of which is computed."""
        return self.op in (Op.INPUT, Op.DELAY, Op.PARAMETER)

    @property
    def operation(self) -> Operation:
        """The node's entry in `OPERATIONS`; for a layer, its activation's entry. Leaves and linear layers have none."""
        return OPERATIONS[self.function or self.op]

    @property
    def inputs(self) -> tuple[str, ...]:
        """The distinct signals that the node reads within the step."""
        if self.op == Op.LAYER:
            return tuple(dict.fromkeys(source for term in self.terms for source in term.sources))
        return tuple(dict.fromkeys(operand for operand in self.operands if isinstance(operand, str)))
