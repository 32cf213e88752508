"""Evaluate the values of a graph that depend only on its constants, or on injected probe values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx.graph import OnnxGraph, OnnxNode, ValueRef
from lstm_diagrams.importers.onnx.operators import OPERATORS, evaluate_operator
from lstm_diagrams.importers.onnx.shapes import ShapeInferrer
from lstm_diagrams.importers.onnx.tensors import OnnxArray, read_tensor

_OPEN_SLICE_END = 2**31 - 1  # exporters write an open end of a slice as this number, or a larger one


class NotConstantError(Exception):
    """A value cannot be evaluated statically. The message is a predicate that follows the value's name."""


class ElementBudget:
    """Counts computed elements, so that a small file cannot consume much memory or time."""

    def __init__(self) -> None:
        self.remaining = limits.ONNX_COMPUTED

    def check_available(self, count: int) -> None:
        """Raise an Error if `count` elements exceed the remaining budget."""
        if count > self.remaining:
            raise Error(
                f"constant folding would allocate a tensor of {count:,} elements, which exceeds the limit of "
                f"{limits.ONNX_COMPUTED:,} in total. Export with constant folding, or with a smaller example input."
            )

    def consume_elements(self, count: int) -> None:
        """Subtract `count` elements from the budget, or raise an Error if too few remain."""
        self.check_available(count)
        self.remaining -= count


class ConstantEvaluator:
    """Evaluates, lazily and with caching, the values that no graph input affects."""

    def __init__(self, graph: OnnxGraph) -> None:
        self.graph, self.shapes = graph, ShapeInferrer(graph)
        self.budget, self.probe_budget = ElementBudget(), ElementBudget()
        self._cache: dict[ValueRef, OnnxArray | NotConstantError] = {}
        self._depth = 0

    def __getitem__(self, value: ValueRef | None) -> OnnxArray:
        if value is None:
            raise NotConstantError("is omitted")
        if value not in self._cache:
            if self._depth >= limits.ONNX_DEPTH:
                raise NotConstantError(f"depends on a chain of more than {limits.ONNX_DEPTH} operations")
            self._depth += 1
            try:
                results = self._evaluate_value(value)
                self._cache.update({(value[0], index): result for index, result in enumerate(results)})
            except NotConstantError as error:
                self._cache[value] = error
            finally:
                self._depth -= 1
        result = self._cache.get(value)
        if result is None or isinstance(result, NotConstantError):
            raise NotConstantError(str(result or f"is an unsupported secondary output of {self.graph[value].op}"))
        return result

    def get(self, value: ValueRef | None) -> OnnxArray | None:
        """Return the array of `value`, or None if it is not constant."""
        try:
            return self[value]
        except NotConstantError:
            return None

    def get_shape(self, value: ValueRef | None) -> tuple[int, ...]:
        """Return the shape of `value`. A stored tensor's data is not read."""
        if (
            value
            and self.graph[value].op == "Constant"
            and hasattr(attribute := self._get_constant_attribute(value), "dims")
        ):
            return tuple(attribute.dims)
        return self[value].shape

    def _get_constant_attribute(self, value: ValueRef) -> Any:
        return next(iter(self.graph[value].attributes.values()), None)

    def _evaluate_value(self, value: ValueRef) -> list[OnnxArray]:
        node = self.graph[value]
        if node.op == "Input":
            raise NotConstantError(f"comes from the graph's input '{node.name}'")
        if node.op not in (*OPERATORS, "Constant", "IfOutput"):
            raise NotConstantError(f"comes from the {node.op} node '{node.name}'")
        try:
            with np.errstate(all="ignore"):
                return self._evaluate_node(node)
        except Error:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError) as error:
            raise NotConstantError(f"comes from the {node.op} node '{node.name}', which fails ({error})") from None

    def _evaluate_node(self, node: OnnxNode) -> list[OnnxArray]:
        if node.op == "Constant":
            return [self._read_constant(node)]
        if node.op == "IfOutput":
            if (condition := self.get(node.inputs[0])) is not None:
                return [self[node.inputs[1 if condition.item() else 2]]]
            if not np.array_equal(self[node.inputs[1]], self[node.inputs[2]]):
                raise NotConstantError(f"depends on the If branch that outputs '{node.name}'")
            return [self[node.inputs[1]]]
        if node.op in ("Identity", "Dropout"):  # as at inference
            return [self[node.get_input(0)]]
        inputs = self._get_inputs(node)
        if node.op == "ConstantOfShape":  # a view, and its value may be external data
            return [self._broadcast_array(self.read_fill_value(node).reshape(()), inputs[0])]
        if node.op == "Expand":  # a view, where onnx.reference would allocate
            return [self._broadcast_array(inputs[0], inputs[1])]
        outputs = evaluate_operator(node, inputs, self.graph.opset, self.budget.check_available)
        for array in outputs:
            if node.op.startswith("Reduce"):
                self.budget.consume_elements(inputs[0].size)
            elif not np.may_share_memory(array, inputs[0]):  # a view allocates nothing
                self.budget.consume_elements(array.size)
        return outputs

    def _broadcast_array(self, array: OnnxArray, shape: OnnxArray) -> OnnxArray:
        if shape.size > limits.ONNX_AXES:
            raise ValueError(f"its shape has too many axes: {shape.size:,}, above the limit of {limits.ONNX_AXES}")
        result = np.broadcast_to(array, np.broadcast_shapes(array.shape, tuple(shape)))
        self.budget.consume_elements(result.size)
        return result

    def _get_inputs(self, node: OnnxNode) -> list[Any]:
        # In reverse order, so that a Gather's table is never read if its indices are not constant.
        return [value and self[value] for value in reversed(node.inputs)][::-1]

    def read_fill_value(self, node: OnnxNode) -> OnnxArray:
        """Return the fill value of a ConstantOfShape `node`."""
        return self._read_constant(node) if "value" in node.attributes else np.zeros(1, np.float32)

    def _read_constant(self, node: OnnxNode) -> OnnxArray:
        key, attribute = next(iter(node.attributes.items()), ("", None))
        if hasattr(attribute, "raw_data"):
            array = read_tensor(attribute, node.name, self.graph.path)
        elif key.startswith(("value_float", "value_int")):
            array = np.array(attribute, np.float32 if "float" in key else np.int64)
        else:
            raise NotConstantError(f"comes from '{node.name}', which is not a dense numeric tensor")
        for budget in (self.budget, self.probe_budget):
            budget.remaining += limits.ONNX_GROWTH * array.size
        return array


class ProbeEvaluator(ConstantEvaluator):
    """Evaluates a graph with `probe_values` injected. A dynamic size that is not in `sizes` is 1."""

    def __init__(
        self, evaluator: ConstantEvaluator, probe_values: Mapping[ValueRef, OnnxArray], sizes: Mapping[str, int] = {}
    ) -> None:
        super().__init__(evaluator.graph)
        self._evaluator, self._sizes, self.budget = evaluator, sizes, evaluator.probe_budget
        self._cache.update(probe_values)

    def _evaluate_value(self, value: ValueRef) -> list[OnnxArray]:
        if self.graph[value].op == "Constant":
            return [self._evaluator[value]]
        return super()._evaluate_value(value)

    def _evaluate_node(self, node: OnnxNode) -> list[OnnxArray]:
        if node.op == "Gather" and self.get(node.inputs[1]) is None and self._is_batch_permutation(node):
            return [self[node.inputs[0]]]
        return super()._evaluate_node(node)

    def _is_batch_permutation(self, gather: OnnxNode) -> bool:
        """Return whether `gather` may sort a batch of identical samples, which leaves the data unchanged."""
        if len(self.get_shape(gather.inputs[0])) != 3:
            return False
        data = self[gather.inputs[0]]
        return bool((data == np.take(data, [0], gather.attributes.get("axis", 0))).all())

    def _get_inputs(self, node: OnnxNode) -> list[Any]:
        source = node.get_input(0)
        if node.op in ("Shape", "Size") and source and self.get(source) is None:
            if (shape := self._evaluator.shapes.get(source)) is None:
                raise NotConstantError(f"needs the shape of '{self.graph[source].name}'")
            sizes = [self._sizes.get(size, 1) if isinstance(size, str) else size for size in shape]
            return [np.broadcast_to(False, sizes)]
        inputs = super()._get_inputs(node)
        if node.op == "Slice" and inputs[0].dtype.kind == "f":
            for axis, start, end, _ in list_slices(node, inputs):
                if any(inputs[0].shape[axis] < abs(bound) < _OPEN_SLICE_END for bound in (start, end)):
                    raise NotConstantError(f"comes from the Slice node '{node.name}', which truncates long sequences")
        return inputs


def list_slices(node: OnnxNode, inputs: Sequence[Any]) -> list[tuple[int, int, int, int]]:
    """Return the axis, start, end and step for each axis of a Slice. They are attributes before opset 10."""
    arguments = dict(zip(("starts", "ends", "axes", "steps"), inputs[1:], strict=False)) | dict(node.attributes)
    count = len(arguments["starts"])
    if count > limits.ONNX_AXES:
        raise ValueError(f"it has too many axes: {count:,}, above the limit of {limits.ONNX_AXES}")
    defaults = {"axes": range(count), "starts": (), "ends": (), "steps": [1] * count}
    columns = [default if arguments.get(name) is None else arguments[name] for name, default in defaults.items()]
    return [(int(axis), int(start), int(end), int(step)) for axis, start, end, step in zip(*columns, strict=True)]
