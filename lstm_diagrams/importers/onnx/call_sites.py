"""A call site of recurrent weights: an LSTM, GRU or RNN node, or one step of a decomposed cell."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from lstm_diagrams.importers.onnx.graph import ValueRef
from lstm_diagrams.importers.onnx.shapes import ShapeInferrer
from lstm_diagrams.runtime.layers import Array, LayerDirection


class CallSite(NamedTuple):
    """The inputs, initial states and results of one application of recurrent weights."""

    name: str
    kind: str
    x: ValueRef
    states: Mapping[str, ValueRef | None]  # initial states; an absent one is zero, and None was folded away
    results: Mapping[str, ValueRef]  # "all": h at every step; "h" and "c": the final states
    weights: tuple[ValueRef | None, ...]
    config: Hashable  # the attributes that affect the result
    input_size: int
    hidden_size: int
    create_directions: Callable[
        [Mapping[str, Array]], tuple[LayerDirection, ...]
    ]  # takes initial states of shape directions × units
    direction_count: int = 1
    is_batch_first: bool = False
    lengths: ValueRef | None = None
    is_quantized: bool = False
    is_forward: bool = True  # it has no reverse direction

    @property
    def is_step(self) -> bool:
        return "all" not in self.results

    def get_declared_sizes(self, shapes: ShapeInferrer) -> tuple[int | str, int | str]:
        """Return the declared step count and batch size of `x`. A dynamic size is a string."""
        shape = shapes.get(self.x) or ()
        if self.is_step:
            return 1, shape[0] if len(shape) == 2 else ""
        first, second = shape[:2] if len(shape) == 3 else ("", "")
        return (second, first) if self.is_batch_first else (first, second)

    def format_summary(self) -> str:
        """Return the cell type and sizes, as in "LSTM, 3 → 4"."""
        suffix = ", bidirectional" if self.direction_count > 1 else ""
        return f"{self.kind.upper()}, {self.input_size} → {self.hidden_size}{suffix}"


class UnreadableModule(NamedTuple):
    """Recurrent weights that cannot be imported. `cause` is raised only if they are selected."""

    name: str
    cause: str
