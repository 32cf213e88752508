"""Classify the operators that exporters place around a recurrent node, and evaluate them with `onnx.reference`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lstm_diagrams.importers.onnx.graph import OnnxNode, ValueRef
from lstm_diagrams.importers.onnx.shapes import infer_output_types
from lstm_diagrams.importers.onnx.tensors import OnnxArray

RESHAPING = frozenset({"Identity", "Dropout", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
PICKING = frozenset({"Slice", "Split", "Gather"})
QUANTIZING = frozenset({"QuantizeLinear", "DequantizeLinear"})
_MOVING = RESHAPING | PICKING | {"Transpose", "Expand", "Tile"}
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "Pow", "MatMul", "Gemm"})
_COMPARISONS = frozenset({"Equal", "Less", "Greater"})
_REDUCTIONS = frozenset({"ReduceSum", "ReduceMean", "ReduceProd", "ReduceL2"})
_OTHERS = frozenset({"Concat", "ConstantOfShape", "Shape", "Size", "Not", "Where"})
# Clip, Relu and the like are excluded: they can be the identity on a test sample but not on other values.
OPERATORS = _MOVING | QUANTIZING | _ARITHMETIC | _COMPARISONS | _REDUCTIONS | _OTHERS

_MIN_QUANTIZING_OPSET = 19  # the first that onnx.reference implements; it extends the earlier ones
_MAX_SHAPE_LIST_SIZE = 10_000  # elements of an integer input that shape inference may need, such as a Split's sizes


def get_moved_inputs(node: OnnxNode) -> Sequence[ValueRef | None] | None:
    """Return the inputs whose elements `node` only moves or copies, or None if it computes new values."""
    if node.op in _MOVING:
        return node.inputs[:1] if node.get_input(0) else None
    return {"Concat": node.inputs, "IfOutput": node.inputs[1:], "Where": node.inputs[1:]}.get(node.op) or None


def evaluate_operator(
    node: OnnxNode, inputs: Sequence[Any], opset: int, check_size: Callable[[int], None]
) -> list[OnnxArray]:
    """Compute the outputs of `node`. `check_size` receives their element count before anything is allocated."""
    from onnx import helper, numpy_helper
    from onnx.reference.ops import load_op

    if node.op in _COMPARISONS and inputs[0].dtype.kind not in "iub":
        raise ValueError("it compares floating-point values")  # a test sample cannot cover a threshold
    if node.op in _ARITHMETIC - {"Pow"} or node.op == "Concat":  # a test sample may have another precision
        dtype = np.result_type(*(array for array in inputs if array is not None))
        inputs = [None if array is None else array.astype(dtype, copy=False) for array in inputs]
    if node.op in QUANTIZING:
        opset = max(opset, _MIN_QUANTIZING_OPSET)
    names = ["" if array is None else f"input{index}" for index, array in enumerate(inputs)]
    arrays = {name: array for name, array in zip(names, inputs, strict=True) if name}
    proto = helper.make_node(node.op, names, list(map(str, range(node.output_count))), **node.attributes)
    types = infer_output_types(
        proto,
        opset,
        {name: (helper.np_dtype_to_tensor_dtype(array.dtype), array.shape) for name, array in arrays.items()},
        {
            name: numpy_helper.from_array(array)
            for name, array in arrays.items()
            if array.dtype.kind == "i" and array.size <= _MAX_SHAPE_LIST_SIZE
        },
    )
    shapes: list[Any] = [output_type.shape for output_type in types.values() if output_type]
    if len(shapes) != node.output_count or any(isinstance(size, str) for shape in shapes for size in shape):
        raise ValueError("its inputs or attributes are invalid")
    # A matrix product also takes time in proportion to its inner dimension.
    cost = 1 + max(inputs[1].shape, default=0) // 1000 if node.op in ("MatMul", "Gemm") else 1
    check_size(cost * sum(map(math.prod, shapes)))
    operator = load_op("", node.op, opset)(proto, {"log": lambda *_: None, "opsets": {"": opset}, "new_ops": None})
    return [np.asarray(output) for output in operator.run(*inputs)]
