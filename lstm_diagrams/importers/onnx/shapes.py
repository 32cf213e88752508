"""Infer the shapes of values that exist only at run time.

ONNX's shape rules are applied node by node. Whole-graph inference is unbounded: each Gather may double the rank.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.importers.onnx.graph import OnnxGraph, OnnxNode, ValueRef

type SymbolicShape = tuple[int | str, ...]  # a string names a dynamic size

_MAX_SHAPE_LIST_BYTES = 1000  # of a constant that may hold sizes or axes


class _TensorType(NamedTuple):
    element_type: int
    shape: SymbolicShape


class ShapeInferrer:
    """Infers shapes lazily: a node is visited when its output, or a dependent value, is first requested."""

    def __init__(self, graph: OnnxGraph) -> None:
        self._graph, self._visited = graph, set[int]()
        self._types: dict[ValueRef | None, _TensorType] = {}

    def get(self, value: ValueRef) -> SymbolicShape | None:
        """Return the shape of `value`, or None if its rank is unknown."""
        graph, required_indices = self._graph, set()

        def get_inputs(current: ValueRef) -> tuple[ValueRef | None, ...]:
            if current[0] in self._visited:
                return ()
            required_indices.add(current[0])
            return graph[current].inputs

        list(graph.traverse_backward(value, get_inputs))
        self._visited |= required_indices
        for node_index in sorted(required_indices, key=graph.order.__getitem__):
            inferred = self._infer_node_types(graph.nodes[node_index])
            for index in range(graph.nodes[node_index].output_count):
                candidates = [_parse_tensor_type(graph.declared_types.get((node_index, index))), inferred.get(index)]
                if most_specific := max(filter(None, candidates), key=_count_fixed_sizes, default=None):
                    shape = tuple(
                        f"{node_index}.{index}.{axis}" if size == "" else size
                        for axis, size in enumerate(most_specific.shape)
                    )
                    self._types[node_index, index] = most_specific._replace(shape=shape)
        return self._types[value].shape if value in self._types else None

    def _infer_node_types(self, node: OnnxNode) -> Mapping[int, _TensorType | None]:
        from onnx import helper

        tensor_proto: Any = node.attributes.get("value")
        if node.op == "Constant" and hasattr(tensor_proto, "dims"):
            return {
                0: _TensorType(tensor_proto.data_type, tuple(tensor_proto.dims))
                if len(tensor_proto.dims) <= limits.ONNX_AXES
                else None
            }
        if node.op == "IfOutput":
            first, second = map(self._types.get, node.inputs[1:])
            if not first or not second or len(first.shape) != len(second.shape):
                return {}
            sizes = zip(first.shape, second.shape, strict=True)
            return {0: first._replace(shape=tuple(a if a == b else "" for a, b in sizes))}
        has_body = any(hasattr(attribute, "node") for attribute in node.attributes.values())
        if has_body or not all(value in self._types for value in node.inputs if value):
            return {}
        inputs = {str(value): value for value in node.inputs if value}
        outputs = list(map(str, range(node.output_count)))
        try:
            return infer_output_types(
                helper.make_node(node.op, [str(value or "") for value in node.inputs], outputs, **node.attributes),
                self._graph.opset,
                {name: self._types[value] for name, value in inputs.items()},
                {
                    name: tensor_proto
                    for name, value in inputs.items()
                    if (tensor_proto := self._get_small_constant(value))
                },
            )
        except ValueError, TypeError, RuntimeError, IndexError:  # what a corrupt node raises
            return {}

    def _get_small_constant(self, value: ValueRef) -> Any:
        node = self._graph[value]
        tensor_proto = node.attributes.get("value") if node.op == "Constant" else None
        return (
            tensor_proto
            if tensor_proto and hasattr(tensor_proto, "dims") and tensor_proto.ByteSize() <= _MAX_SHAPE_LIST_BYTES
            else None
        )


def infer_output_types(
    node: Any, opset: int, input_types: Mapping[str, tuple[int, SymbolicShape]], input_data: Mapping[str, Any]
) -> dict[int, _TensorType | None]:
    """Apply ONNX's shape rule to a NodeProto whose outputs are named "0", "1", ... An invalid node yields nothing."""
    from onnx import checker, defs, helper, shape_inference

    try:
        results = shape_inference.infer_node_outputs(
            defs.get_schema(node.op_type, opset),
            node,
            {name: helper.make_tensor_type_proto(*input_type) for name, input_type in input_types.items()},
            dict(input_data),
        )
    except shape_inference.InferenceError, checker.ValidationError, defs.SchemaError:
        return {}
    return {int(name): _parse_tensor_type(result, minimum_size=0) for name, result in results.items()}


def _parse_tensor_type(type_proto: Any, minimum_size: int = 1) -> _TensorType | None:
    if type_proto is None or not type_proto.tensor_type.HasField("shape"):
        return None
    if len(sizes := type_proto.tensor_type.shape.dim) > limits.ONNX_AXES:
        return None
    shape = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= minimum_size else str(size.dim_param)
        for size in sizes
    )
    return _TensorType(type_proto.tensor_type.elem_type, shape)


def _count_fixed_sizes(tensor_type: _TensorType) -> int:
    return sum(isinstance(size, int) for size in tensor_type.shape)
