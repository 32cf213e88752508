"""Find the values that a value is copied or computed from."""

from collections.abc import Collection, Iterable

from lstm_diagrams.importers.onnx.graph import OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.operators import get_moved_inputs


def find_origins(graph: OnnxGraph, value: ValueRef, stop_at: Collection[ValueRef] = ()) -> list[ValueRef]:
    """Return the values whose elements are copied unchanged into `value`. The traversal ends at `stop_at`."""

    def get_inputs(current: ValueRef) -> Iterable[ValueRef | None] | None:
        return None if current in stop_at else get_moved_inputs(graph[current])

    return list(graph.traverse_backward(value, get_inputs))


def find_sources(graph: OnnxGraph, value: ValueRef, stop_at: Collection[ValueRef] = ()) -> list[ValueRef]:
    """Return the graph inputs, constants and members of `stop_at` whose elements affect `value`."""

    def get_inputs(current: ValueRef) -> Iterable[ValueRef | None] | None:
        if graph[current].op in ("Shape", "Size"):
            return ()
        return None if current in stop_at else graph[current].inputs or None

    return list(graph.traverse_backward(value, get_inputs))
