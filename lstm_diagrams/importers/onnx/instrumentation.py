"""Add an output to an ONNX model that logs the inputs and results of each recurrent call.

A runtime returns only top-level outputs, so every branch, loop body and function on the way to a recurrent node gets
one more output: its log, a vector of doubles. A log entry is the index of a call site, then the rank, shape and
elements of each of its tensors.
"""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.graph import BodyPath, OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.tensors import OnnxArray

_DOUBLE = 11  # TensorProto.DOUBLE
_MIN_SEQUENCE_OPSET = 13  # from which a Loop can carry a sequence


def instrument_model(graph: OnnxGraph, sites: Sequence[CallSite]) -> Any:
    """Return a copy of `graph.model` whose last output is the log of `sites`."""
    instrumenter = _Instrumenter(graph, sites)
    instrumenter.add_log_output(instrumenter.model.graph, ())
    return instrumenter.model


def parse_log(log: OnnxArray, sites: Sequence[CallSite]) -> Iterator[tuple[CallSite, dict[str, OnnxArray]]]:
    """Yield each call's site and tensors, in the order of execution."""
    offset = 0
    while offset < len(log):
        site, tensors = sites[int(log[offset])], {}
        offset += 1
        for key in _list_logged_values(site):
            start = offset + 1 + int(log[offset])
            shape = tuple(map(int, log[offset + 1 : start]))
            offset = start + math.prod(shape)
            tensors[key] = log[start:offset].reshape(shape)
        yield site, tensors


def _list_logged_values(site: CallSite) -> dict[str, ValueRef]:
    values = {"x": site.x, "lengths": site.lengths, **site.results}
    values |= {f"initial_{name}": value for name, value in site.states.items()}
    return {key: value for key, value in values.items() if value}


class _Instrumenter:
    def __init__(self, graph: OnnxGraph, sites: Sequence[CallSite]) -> None:
        self.model, self._graph, self._uses = deepcopy(graph.model), graph, sites
        self._functions = {(proto.domain, proto.name, proto.overload): proto for proto in graph.model.functions}
        self._names = (f"lstm_diagrams_log_{number}" for number in count())
        self._site_indices: dict[BodyPath, dict[int, int]] = {}  # by body and node index
        for site_index, site in enumerate(sites):
            path, node_index = graph.locations[site.results["h"][0]]
            self._site_indices.setdefault(path, {})[node_index] = site_index
        # The nodes that contain a call site, each as its body and index.
        self._parents = {(path[:depth], path[depth][0]) for path in self._site_indices for depth in range(len(path))}

    def add_log_output(self, body: Any, path: BodyPath) -> None:
        from onnx import helper

        log = self._add_log(body, path)
        body.output.append(helper.make_tensor_value_info(log, _DOUBLE, [None]))

    def _add_node(self, body: Any, op: str, *inputs: str, **attributes: Any) -> str:
        from onnx import helper

        body.node.append(helper.make_node(op, inputs, [output := next(self._names)], **attributes))
        return output

    def _add_constant(self, body: Any, values: Sequence[int], dtype: type = np.float64) -> str:
        from onnx import numpy_helper

        return self._add_node(body, "Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    def _add_flattened(self, body: Any, name: str) -> str:
        doubles = self._add_node(body, "Cast", name, to=_DOUBLE)
        return self._add_node(body, "Reshape", doubles, self._add_constant(body, [-1], np.int64))

    def _add_log(self, body: Any, path: BodyPath) -> str:
        parts = [self._add_constant(body, [])]
        site_indices = self._site_indices.get(path, {})
        names = {value: name for name, value in self._graph.scopes[path].items()}
        for index, node in enumerate(body.node[:]):
            if index in site_indices:
                parts += self._add_entry(body, node, site_indices[index], names)
            elif (path, index) in self._parents:
                parts.append(self._add_nested_log(body, node, path, index))
        return self._add_node(body, "Concat", *parts, axis=0)

    def _add_entry(self, body: Any, node: Any, site_index: int, names: dict[ValueRef | None, str]) -> list[str]:
        site = self._uses[site_index]
        if not site.is_step:  # each output of a recurrent node is optional
            node.output.extend([""] * (len(site.results) - len(node.output)))
            for value in site.results.values():
                names[value] = node.output[value[1]] = node.output[value[1]] or next(self._names)
            if site.is_batch_first:
                names = names | self._convert_to_time_major(body, node, site)
        parts = [self._add_constant(body, [site_index])]
        for value in _list_logged_values(site).values():
            if value not in names:
                raise Error(f"the cell '{site.name}' spans several subgraphs, so its calls cannot be logged.")
            shape = self._add_node(body, "Shape", names[value])
            rank = self._add_node(body, "Shape", shape)
            parts += [self._add_flattened(body, name) for name in (rank, shape, names[value])]
        return parts

    def _convert_to_time_major(self, body: Any, node: Any, site: CallSite) -> dict[ValueRef | None, str]:
        """Replace `layout=1`, which onnxruntime rejects, with Transposes. Return the time-major tensors' names."""
        next(attribute for attribute in node.attribute if attribute.name == "layout").i = 0
        names: dict[ValueRef | None, str] = {}
        for index, value in ((0, site.x), (5, site.states.get("h")), (6, site.states.get("c"))):
            if value:
                names[value] = node.input[index] = self._add_node(body, "Transpose", node.input[index], perm=[1, 0, 2])
        for value in site.results.values():
            names[value] = next(self._names)
            self._add_node(body, "Transpose", names[value], perm=[1, 0, 2] if value[1] else [2, 0, 1, 3])
            body.node[-1].output[0], node.output[value[1]] = node.output[value[1]], names[value]
        return names

    def _add_nested_log(self, body: Any, node: Any, path: BodyPath, index: int) -> str:
        log = next(self._names)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            function = deepcopy(function)  # each call site logs its own CallSite indices
            node.op_type = function.name = next(self._names)
            node.output.extend([""] * (len(function.output) - len(node.output)) + [log])
            function.output.append(self._add_log(function, (*path, (index, ""))))
            if not any(opset.domain == "" for opset in function.opset_import):
                function.opset_import.add(domain="", version=self._graph.opset)
            self.model.functions.append(function)
            return log
        if node.op_type == "Loop" and self._graph.opset >= _MIN_SEQUENCE_OPSET:
            return self._add_loop_log(body, node, (*path, (index, "body")))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                self.add_log_output(attribute.g, (*path, (index, attribute.name)))
            elif attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.append(0)
        node.output.append(log)
        return self._add_flattened(body, log)

    def _add_loop_log(self, body: Any, loop: Any, path: BodyPath) -> str:
        """Add a loop-carried log to `loop`, as a sequence: unlike a scan output, its entries may differ in size."""
        from onnx import helper

        loop_body = next(attribute.g for attribute in loop.attribute if attribute.name == "body")
        previous, final, carried_count = next(self._names), next(self._names), len(loop_body.input) - 2
        updated = self._add_node(loop_body, "SequenceInsert", previous, self._add_log(loop_body, path))
        loop_body.input.append(helper.make_tensor_sequence_value_info(previous, _DOUBLE, None))
        loop_body.output.insert(1 + carried_count, helper.make_tensor_sequence_value_info(updated, _DOUBLE, None))
        loop.input.append(self._add_node(body, "SequenceConstruct", self._add_constant(body, [])))
        loop.output.insert(carried_count, final)
        return self._add_node(body, "ConcatFromSequence", final, axis=0)
