"""Describe a graph's inputs, and build onnxruntime's feeds from the user's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator
from lstm_diagrams.importers.onnx.graph import OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.shapes import SymbolicShape
from lstm_diagrams.importers.onnx.tensors import OnnxArray
from lstm_diagrams.importers.onnx.traversal import find_origins, find_sources

_REARRANGING = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


class GraphInput(NamedTuple):
    """An input of the top-level graph that has no default value."""

    name: str
    value: ValueRef
    dtype: np.dtype[Any]
    shape: SymbolicShape | None

    def is_compatible_shape(self, shape: Sequence[int]) -> bool:
        """Return whether `shape` agrees with the declared one."""
        if self.shape is None:
            return True
        sizes = zip(self.shape, shape, strict=False)
        return len(self.shape) == len(shape) and all(isinstance(a, str) or a == b for a, b in sizes)

    def format_shape(self) -> str:
        """Return the declared shape, with ? for a dynamic axis."""
        return f"({', '.join('?' if isinstance(size, str) else str(size) for size in self.shape or ())})"

    def convert_array(self, data: Any) -> OnnxArray:
        """Cast `data` to the declared type. Only floating-point precision may be lost."""
        try:
            array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
            with np.errstate(all="ignore"):
                converted = array.astype(self.dtype)
        except TypeError, ValueError:
            raise Error(f"the input '{self.name}' must be an array of {self.dtype}. Pass a NumPy array.") from None
        if self.dtype.kind in "iub" and not np.array_equal(array, converted):
            raise Error(
                f"the input '{self.name}' has type {self.dtype}, but the provided {array.dtype} values cannot be cast "
                "to it exactly. Pass integers."
            )
        if not self.is_compatible_shape(array.shape):
            raise Error(
                f"the input '{self.name}' has shape {self.format_shape()}, but got {array.shape}. "
                "Pass an array of that shape."
            )
        return converted


def list_graph_inputs(evaluator: ConstantEvaluator) -> list[GraphInput]:
    """Return the required inputs, in the file's order."""
    from onnx import helper

    graph, inputs = evaluator.graph, []
    for proto in graph.model.graph.input:
        if (value := graph.scopes[()][proto.name]) and graph[value].op == "Input":
            try:
                dtype = np.dtype(helper.tensor_dtype_to_np_dtype(proto.type.tensor_type.elem_type))
            except KeyError:  # a sequence or a map
                dtype = np.dtype(object)
            inputs.append(GraphInput(str(proto.name), value, dtype, evaluator.shapes.get(value)))
    return inputs


def bind_arguments(
    inputs: Sequence[GraphInput], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, OnnxArray]:
    """Match the arguments of `capture` with `inputs`, by position or by name."""
    names = [graph_input.name for graph_input in inputs]
    signature = ", ".join(f"'{graph_input.name}' {graph_input.format_shape()}" for graph_input in inputs)
    if len(args) == 1 and isinstance(feeds := args[0], Mapping):  # onnxruntime's own convention
        args, kwargs = (), {**feeds, **kwargs}
    if len(args) > len(names):
        raise Error(f"got {len(args)} inputs, but the graph has {len(names)}. Pass only {signature}.")
    provided = dict(zip(names, args, strict=False))
    for name in kwargs:
        if name not in names:
            raise Error(f"the graph has no input '{name}'. {suggest_name(name, names)}")
        if name in provided:
            raise Error(f"the input '{name}' is passed both by position and by name. Pass it once.")
    provided |= kwargs
    if missing := [name for name in names if name not in provided]:
        raise Error(f"the input '{missing[0]}' is missing. Pass all of {signature}.")
    return {graph_input.name: graph_input.convert_array(provided[graph_input.name]) for graph_input in inputs}


def find_sequence_input(graph: OnnxGraph, inputs: Sequence[GraphInput], site: CallSite) -> GraphInput | None:
    """Return the input of the highest rank among those that affect `site.x`."""
    affecting = find_sources(graph, site.x)
    candidates = [graph_input for graph_input in inputs if graph_input.value in affecting]
    return max(candidates, key=lambda graph_input: len(graph_input.shape or ()), default=None)


def infer_batch_axis(evaluator: ConstantEvaluator, sequence: GraphInput, site: CallSite) -> int | None:
    """Return which axis of `sequence` is the batch of `site`, or None if it is one sequence without such an axis."""
    steps, batch = site.get_declared_sizes(evaluator.shapes)
    if sequence.shape is not None and len(sequence.shape) < 2:
        return None
    first, second = (sequence.shape or (None, None))[:2]
    if first != second:
        if first == batch or (second == steps and not site.is_step):
            return 0
        if second == batch:
            return 1
        if first == steps and len(sequence.shape or ()) == 2 and sequence.dtype.kind == "f" and batch == 1:
            return None
    # If no node rearranges the axes, the input has the layout of the recurrent node.
    graph = evaluator.graph
    dependents = graph.find_dependents({sequence.value[0]})
    rearranging = {(index, 0) for index in dependents if graph.nodes[index].op in _REARRANGING}
    is_rearranged = not rearranging.isdisjoint(find_sources(graph, site.x, rearranging))
    return 0 if is_rearranged or site.is_batch_first or site.is_step else 1


def classify_other_inputs(
    graph: OnnxGraph, inputs: Sequence[GraphInput], sites: Sequence[CallSite]
) -> dict[str, str | None]:
    """Map the name of each of `inputs` to its use in `sites`: "state", "lengths" or None."""
    states = {
        origin for site in sites for value in site.states.values() if value for origin in find_origins(graph, value)
    }
    lengths = {origin for site in sites if site.lengths for origin in find_sources(graph, site.lengths)}
    roles: dict[str, str | None] = {}
    for name, value, dtype, shape in inputs:
        is_lengths = value in lengths and dtype.kind == "i" and len(shape or ()) == 1
        roles[name] = "state" if value in states and shape else "lengths" if is_lengths else None
    return roles
