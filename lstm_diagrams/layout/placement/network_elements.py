"""The input and the result of a network's placement."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

type Point = tuple[float, float]


class RowStructure(Protocol):
    """One layer in one direction: a row of cells, with a row of output layers above it if it has a `head`."""

    @property
    def is_backward(self) -> bool: ...
    @property
    def head(self) -> str | None: ...
    @property
    def core(self) -> str: ...
    @property
    def result(self) -> str: ...
    @property
    def rails(self) -> Sequence[str]: ...


class SignalReference(NamedTuple):
    """A signal of one direction row at one step, or of both directions if `is_merged`. No step means no value."""

    row_index: int
    signal: str
    step: int | None
    is_merged: bool = False


class NetworkNode(NamedTuple):
    """`kind` is cell, head, merge, input or output, and (x, y) the centre."""

    kind: str
    reference: SignalReference
    x: float
    y: float
    width: float
    height: float


class NetworkWire(NamedTuple):
    """A wire whose branches diverge at their second point. A loop is two wires, with a gap at the column."""

    reference: SignalReference
    branches: Sequence[Sequence[Point]]
    is_delayed: bool = False
    has_arrowhead: bool = True


class NetworkLabel(NamedTuple):
    """A symbol or value label, offset towards `side` from a point on its wire."""

    reference: SignalReference
    x: float
    y: float
    side: tuple[int, int]


class NetworkView(NamedTuple):
    """The folded or unrolled view. A folded view that is not standalone has no labels for previous states."""

    steps: Sequence[int | None]
    folded: bool = False
    is_standalone: bool = True


class NetworkBoundary(NamedTuple):
    """How the rows of cells connect to what surrounds them."""

    readout: Literal["sequence", "last", "final"] | None = "sequence"  # None: no output of the last layer is used
    has_output_nodes: bool = True  # else the used outputs end at the layout's `exits`
    has_initial_states: bool = True
    has_final_states: bool = True
    has_feedback: bool = False  # a wire descends between each two columns
    min_column_width: float = 0.0


class NetworkLayout(NamedTuple):
    """`exits` are the top ends of the wires that leave the last layer, and `ellipses` the centres of omitted steps."""

    boxes: list[NetworkNode]
    wires: list[NetworkWire]
    labels: list[NetworkLabel]
    columns: list[float]
    exits: list[tuple[int | None, Point]]  # with their steps
    ellipses: list[Point]


# Returns the size of a kind of node, or of a label "over" or "beside" a wire, including its gap.
type MeasureFunction = Callable[[str, SignalReference], tuple[float, float]]
