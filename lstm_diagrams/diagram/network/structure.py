"""What a network figure shows: its layers, the rails and output layer of each cell, and the steps."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.roles import find_roles, has_candidate_input
from lstm_diagrams.runtime.architecture import OuterLayer, Readout

if TYPE_CHECKING:
    from lstm_diagrams.runtime.layers import MergeMode


class DirectionRow(NamedTuple):
    """One layer in one direction: a row of boxes, with a row of output layers above it if the cell has a `head`."""

    cell: Cell
    layer: int
    is_backward: bool
    sizes: Mapping[str, int] | None
    head: str | None
    is_head_omitted: bool = False  # the network's output layer replaces `head`, which is then None

    @property
    def core(self) -> str:
        """The signal that leaves the top of the cell's box."""
        head = self.cell.output if self.is_head_omitted else self.head
        return self.cell.nodes[head].inputs[0] if head else self.cell.output

    @property
    def result(self) -> str:
        """The signal that leaves the row upward."""
        return self.head or self.core

    @property
    def is_two_layers(self) -> bool:
        """Whether the cell is only a hidden layer and an output layer, as Elman's and Jordan's are."""
        return len(self.cell.equations) == 2 and bool(self.head) and self.cell.nodes[self.core].op == Op.LAYER

    @property
    def rails(self) -> list[str]:
        """The states from top to bottom: a fed-back output layer, the memories, then h."""
        roles, cell = find_roles(self.cell), self.cell

        def compute_sort_key(state: str) -> tuple[bool, ...]:
            has_candidate = has_candidate_input(cell, state)
            return state != self.head, state == roles.hidden, state not in roles.memories, not has_candidate

        return sorted(sort_by_rank(cell, cell.states), key=compute_sort_key)

    def list_wire_signals(self, signal: str) -> Sequence[str]:
        """List the signals on the wire of `signal`. The wire of x carries all inputs, unless x is a state."""
        return self.cell.inputs if signal == "x" and signal not in self.cell.states else [signal]


class NetworkLayer(NamedTuple):
    """One layer, with its forward row first. The results of two rows are combined by `merge`."""

    rows: tuple[DirectionRow, ...]
    merge: MergeMode


class Network(NamedTuple):
    """`step_count` is the length of the input or text. Without either it is 0, and `steps` are offsets from t."""

    subject: Subject
    layers: tuple[NetworkLayer, ...]
    tokens: tuple[str, ...] | None
    step_count: int
    steps: tuple[int, ...] = ()  # ascending, with a gap wherever an ellipsis stands
    step: int = 0  # the selected step
    before: tuple[OuterLayer, ...] = ()
    readout: Readout | None = None  # None if it is unknown, or if this is an encoder
    after: tuple[OuterLayer, ...] = ()
    declared_step_count: int = 0  # the length that the model was built for, if it records one
    has_feedback: bool = False  # each prediction is the next input
    role: Literal["encoder", "decoder"] | None = None

    @property
    def is_imported(self) -> bool:
        """Whether the subject is a framework's model or weights, and not a cell."""
        model = self.subject.model
        return model is not None and (model.source is not None or model.architecture is not None)

    @property
    def predicts_each_step(self) -> bool:
        """Whether each step has an output of its own."""
        return self.readout in ("sequence", None) and not any(layer.mixes_steps for layer in self.after)

    @property
    def has_significant_ends(self) -> bool:
        """Whether the network's connections depend on the first and last steps of the sequence."""
        return not self.predicts_each_step or self.has_feedback or self.role is not None

    @property
    def rows(self) -> list[DirectionRow]:
        """The rows of all layers, from the input upward."""
        return [row for layer in self.layers for row in layer.rows]
