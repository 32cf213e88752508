"""Flatten an ONNX model into one list of nodes, with names resolved and subgraphs and functions inlined."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx.protobuf_reader import CORRUPT_FILE_MESSAGE

type ValueRef = tuple[int, int]  # a node's index in `OnnxGraph.nodes`, and the index of one of its outputs
type BodyPath = tuple[tuple[int, str], ...]  # per nesting level: node index, attribute name ("" for a function)
type _NameScope = ChainMap[str, ValueRef | None]

_STANDARD_DOMAINS = ("", "ai.onnx")  # the two spellings of the standard operators' domain
_INTERNAL_OPERATORS = ("Input", "IfOutput", "Carried", "Scanned", "BodyInput")


class OnnxNode(NamedTuple):
    """An operator. Beside ONNX's own there are Input, IfOutput (one output of an If), and the inputs of a loop's body:
    Carried (a state variable), Scanned (one slice of a sequence) and BodyInput (any other).

    An initializer is a Constant. An operator from another domain is written `domain.Name`. The inputs of a Loop or
    Scan are followed by the outputs of its body.
    """

    op: str
    name: str
    inputs: tuple[ValueRef | None, ...] = ()
    attributes: Mapping[str, Any] = {}
    output_count: int = 1

    def get_input(self, index: int) -> ValueRef | None:
        """Return the input at `index`, or None if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else None


class OnnxGraph:
    """All nodes of a model, including those of subgraphs and functions."""

    def __init__(self, model: Any, path: Path) -> None:
        self.model, self.path, self.nodes = model, path, list[OnnxNode]()
        self.locations: dict[int, tuple[BodyPath, int]] = {}  # each operator's body in `model`, and its index there
        self.scopes: dict[BodyPath, _NameScope] = {}  # the names that are visible in each body
        self.declared_types: dict[ValueRef, Any] = {}  # the TypeProtos that the file declares
        self.opset = next((opset.version for opset in model.opset_import if opset.domain in _STANDARD_DOMAINS), 1)
        self._functions = {(proto.domain, proto.name, proto.overload): proto for proto in model.functions}
        inputs = [self._append_node(OnnxNode("Input", str(proto.name))) for proto in model.graph.input]
        self._add_graph(model.graph, inputs, ChainMap({"": None}), {}, ())
        try:
            predecessors = {
                node_index: [value[0] for value in node.inputs if value] for node_index, node in enumerate(self.nodes)
            }
            self.order = {
                node_index: rank for rank, node_index in enumerate(TopologicalSorter(predecessors).static_order())
            }
        except CycleError:
            raise Error(CORRUPT_FILE_MESSAGE) from None

    def __getitem__(self, value: ValueRef) -> OnnxNode:
        return self.nodes[value[0]]

    def traverse_backward(
        self, start: ValueRef, get_inputs: Callable[[ValueRef], Iterable[ValueRef | None] | None]
    ) -> Iterator[ValueRef]:
        """Follow `get_inputs` backward from `start`, and yield each value for which it returns None."""
        pending, visited = [start], {start}
        while pending:
            if (inputs := get_inputs(value := pending.pop())) is None:
                yield value
            unvisited = [
                predecessor for predecessor in dict.fromkeys(inputs or ()) if predecessor and predecessor not in visited
            ]
            visited.update(unvisited)
            pending += unvisited

    def find_dependents(self, indices: Iterable[int]) -> set[int]:
        """Return `indices` and those of the nodes that their elements, not only their shapes, affect."""
        dependents = set(indices)
        for index in self.order:
            node = self.nodes[index]
            if node.op not in ("Shape", "Size") and any(value[0] in dependents for value in node.inputs if value):
                dependents.add(index)
        return dependents

    def _append_node(self, node: OnnxNode) -> ValueRef:
        if len(self.nodes) >= limits.ONNX_NODES:
            raise Error(
                f"the graph has more nodes than the limit of {limits.ONNX_NODES:,}. Export only the recurrent layers."
            )
        self.nodes.append(node)
        return len(self.nodes) - 1, 0

    def _add_graph(
        self,
        graph: Any,
        inputs: Sequence[ValueRef | None],
        outer_scope: _NameScope,
        bound_attributes: Mapping[str, Any],
        path: BodyPath,
    ) -> list[ValueRef | None]:
        scope = outer_scope.new_child(dict(zip((proto.name for proto in graph.input), inputs, strict=False)))
        for tensor in graph.initializer:  # an initializer with an input's name is that input's default
            scope[tensor.name] = self._append_node(OnnxNode("Constant", str(tensor.name), (), {"value": tensor}))
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = self._append_node(OnnxNode("SparseConstant", str(sparse.values.name)))
        self._add_nodes(graph.node, scope, bound_attributes, path)
        for info in (*graph.value_info, *graph.output, *graph.input):
            if value := scope.get(info.name):
                self.declared_types[value] = info.type
        return [_resolve_name(scope, proto.name) for proto in graph.output]

    def _add_nodes(
        self, nodes: Sequence[Any], scope: _NameScope, bound_attributes: Mapping[str, Any], path: BodyPath
    ) -> None:
        if len(path) > limits.ONNX_DEPTH:
            raise Error(
                f"functions and branches nest deeper than the limit of {limits.ONNX_DEPTH}. Inline the functions."
            )
        # Outputs are registered first, since runtimes also accept nodes that are not topologically sorted.
        node_indices, self.scopes[path] = [], scope
        for node in nodes:
            node_indices.append(self._append_node(OnnxNode("", ""))[0])
            if node.op_type == "If" or (node.domain, node.op_type, node.overload) in self._functions:
                scope.update({name: self._append_node(OnnxNode("Identity", str(name))) for name in node.output if name})
            else:
                scope.update({name: (node_indices[-1], index) for index, name in enumerate(node.output) if name})
        for index, (node_index, node) in enumerate(zip(node_indices, nodes, strict=True)):
            self.locations[node_index] = path, index
            self._resolve_node(node_index, node, scope, bound_attributes)

    def _resolve_node(self, node_index: int, node: Any, scope: _NameScope, bound_attributes: Mapping[str, Any]) -> None:
        path, index = self.locations[node_index]
        is_standard = node.domain in _STANDARD_DOMAINS and node.op_type not in _INTERNAL_OPERATORS
        op = str(node.op_type) if is_standard else f"{node.domain}.{node.op_type}"
        inputs = tuple(_resolve_name(scope, name) for name in node.input)
        attributes = _read_attributes(node.attribute, bound_attributes)
        bodies = {proto.name: proto.g for proto in node.attribute if proto.HasField("g")}
        results: list[OnnxNode] = []
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            function_scope: _NameScope = ChainMap(
                dict(zip(function.input, inputs, strict=False)), dict.fromkeys(function.input)
            )
            arguments = _read_attributes(function.attribute_proto, {}) | attributes
            self._add_nodes(function.node, function_scope, arguments, (*path, (index, "")))
            results = [OnnxNode("Identity", "", (_resolve_name(function_scope, name),)) for name in function.output]
        elif op == "If":
            if set(bodies) != {"then_branch", "else_branch"} or len(inputs) != 1:
                raise Error(CORRUPT_FILE_MESSAGE)
            branch_outputs = [
                self._add_graph(bodies[branch], (), scope, bound_attributes, (*path, (index, branch)))
                for branch in ("then_branch", "else_branch")
            ]
            results = [OnnxNode("IfOutput", "", (*inputs, *pair)) for pair in zip(*branch_outputs, strict=False)]
        else:
            first_output = next(filter(None, node.output), op)
            name = first_output if op in ("Constant", "Identity") else node.name or first_output
            self.nodes[node_index] = OnnxNode(op, str(name), inputs, attributes, len(node.output))
            for key, body in bodies.items():
                inputs += self._add_loop_body(
                    body, self.nodes[node_index], scope, bound_attributes, (*path, (index, key))
                )
            self.nodes[node_index] = self.nodes[node_index]._replace(inputs=inputs)
        for name, result in zip(node.output, results, strict=False):
            if value := scope.get(name):
                self.nodes[value[0]] = result._replace(name=str(name))

    def _add_loop_body(
        self, body: Any, loop: OnnxNode, scope: _NameScope, bound_attributes: Mapping[str, Any], path: BodyPath
    ) -> tuple[ValueRef | None, ...]:
        """Add a loop's body and return its outputs. A Carried node reads its initial value; `next` is its update."""
        inputs = [self._append_node(OnnxNode("BodyInput", str(proto.name), loop.inputs)) for proto in body.input]
        outputs = self._add_graph(body, inputs, scope, bound_attributes, path)
        carried = []
        if loop.op == "Loop":
            carried = list(zip(inputs[2:], loop.inputs[2:], outputs[1:], strict=False))
        elif loop.op == "Scan" and isinstance(scan_input_count := loop.attributes.get("num_scan_inputs"), int):
            carried = list(zip(inputs[:-scan_input_count], loop.inputs[-len(inputs) :], outputs, strict=False))
            for value, sequence in zip(inputs[-scan_input_count:], loop.inputs[-scan_input_count:], strict=False):
                self.nodes[value[0]] = OnnxNode("Scanned", loop.name, (sequence,), loop.attributes)
        for value, initial, update in carried:
            self.nodes[value[0]] = OnnxNode("Carried", self[value].name, (initial,), {"next": update})
        return tuple(outputs)


def _resolve_name(scope: _NameScope, name: str) -> ValueRef | None:
    if name and name not in scope:
        raise Error(f"the value '{name}' is undefined in the graph. The file is corrupt: export or download it again.")
    return scope.get(name)


def _read_attributes(attributes: Iterable[Any], bound_attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Convert AttributeProtos to values. In a function, a reference attribute is looked up in `bound_attributes`."""
    from onnx.helper import get_attribute_value

    values = {}
    for proto in attributes:
        try:
            value = bound_attributes.get(proto.ref_attr_name) if proto.ref_attr_name else get_attribute_value(proto)
        except ValueError:
            raise Error(CORRUPT_FILE_MESSAGE) from None
        if value is None and not proto.ref_attr_name:
            raise Error(CORRUPT_FILE_MESSAGE)
        if value is not None:
            values[str(proto.name)] = value
    return values
