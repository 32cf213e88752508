"""Convert an ONNX graph to a `LayerGraph`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lstm_diagrams.importers.architecture.layer_graph import LayerGraph, LayerOperation, OperationKind, ReadoutMatch
from lstm_diagrams.importers.architecture.readout_matching import match_outputs
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import ProbeEvaluator
from lstm_diagrams.importers.onnx.embeddings import get_lookup_table
from lstm_diagrams.importers.onnx.graph import ValueRef
from lstm_diagrams.importers.onnx.layer_connections import list_probe_sizes
from lstm_diagrams.importers.onnx.modules import OnnxFile, open_file
from lstm_diagrams.importers.onnx.operators import QUANTIZING, RESHAPING, get_moved_inputs
from lstm_diagrams.importers.onnx.tensors import OnnxArray

_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Softmax", "LogSoftmax", "LeakyRelu", "Elu", "Gelu", "Selu", "Softplus")
_STEPWISE = ("Add", "Sub", "Mul", "Div", "Clip", "Exp", "Log", "LayerNormalization", "BatchNormalization")


def build_onnx_graph(path: Path) -> LayerGraph:
    """Return the graph of the file at `path`. It has a recurrent operation for each LSTM, GRU and RNN node."""
    builder = _GraphBuilder(open_file(path))
    return LayerGraph(builder.operations, builder.list_outputs(), builder.match_readout)


class _GraphBuilder:
    def __init__(self, file: OnnxFile) -> None:
        self._evaluator, self._graph = file.evaluator, file.evaluator.graph
        self.operations: list[LayerOperation] = []
        self._indices: dict[ValueRef | None, int] = {}  # of the values that depend on an input's elements
        self._values: dict[int, ValueRef] = {}
        self._sites: dict[int, CallSite] = {}
        sites = {site.results["h"][0]: site for site in file.sites if not site.is_step}
        for node_index in self._graph.order:
            if site := sites.get(node_index):
                self._add_recurrent(site)
            else:
                self._add_node(node_index)

    def list_outputs(self) -> list[int]:
        scope = self._graph.scopes[()]
        return list(self._resolve_values([scope.get(proto.name) for proto in self._graph.model.graph.output]))

    def _resolve_values(self, values: Sequence[ValueRef | None]) -> tuple[int, ...]:
        return tuple(self._indices[value] for value in values if value in self._indices)

    def _append_operation(self, operation: LayerOperation, value: ValueRef) -> None:
        self._indices[value], self._values[len(self.operations)] = len(self.operations), value
        self.operations.append(operation)

    def _add_recurrent(self, site: CallSite) -> None:
        call, inputs = len(self.operations), self._resolve_values([site.x, *site.states.values()])
        step_count, _ = site.get_declared_sizes(self._evaluator.shapes)
        operation = LayerOperation("recurrent", inputs, site.kind.upper(), layer_name=site.name)
        self.operations.append(operation._replace(step_count=step_count if isinstance(step_count, int) else None))
        self._sites[call] = site
        for name, value in site.results.items():
            self._append_operation(LayerOperation("output" if name == "all" else "state", (call,)), value)

    def _add_node(self, node_index: int) -> None:
        node = self._graph.nodes[node_index]
        inputs = self._resolve_values(get_moved_inputs(node) or node.inputs)
        if node.op == "Input":
            self._append_operation(LayerOperation("input"), (node_index, 0))
        elif node.op == "Gather" and get_lookup_table(self._graph, (node_index, 0)):
            if ids := self._resolve_values(node.inputs[1:]):
                self._append_operation(LayerOperation("embedding", ids), (node_index, 0))
        elif inputs and node.op not in ("Shape", "Size"):
            for value in ((node_index, output_index) for output_index in range(node.output_count)):
                self._append_operation(self._classify_value(value, inputs)._replace(inputs=inputs), value)

    def _classify_value(self, value: ValueRef, inputs: Sequence[int]) -> LayerOperation:
        node, shapes = self._graph[value], self._evaluator.shapes
        shape, input_shape = shapes.get(value) or (), shapes.get(self._values[inputs[0]]) or ()
        kind: OperationKind = "mixing"
        if node.op in ("MatMul", "Gemm") and self._resolve_values(node.inputs[:1]) and len(inputs) == 1:
            weight_shape = shapes.get(node.inputs[1]) if node.inputs[1] else None
            width = weight_shape[0 if node.attributes.get("transB") else -1] if weight_shape else None
            return LayerOperation("dense", name="Linear", width=width if isinstance(width, int) else None)
        if node.op in _ACTIVATIONS and node.attributes.get("axis", -1) in (-1, len(input_shape) - 1):
            return LayerOperation(
                "activation", activation="log_softmax" if node.op == "LogSoftmax" else node.op.lower()
            )
        is_bias = node.op == "Add" and len(inputs) == 1 and self.operations[inputs[0]].kind == "dense"
        if is_bias or node.op in ("Identity", "Dropout", "Cast", "CastLike", *QUANTIZING):
            kind = "identity"
        elif node.op == "Transpose":
            permutation = node.attributes.get("perm", ())
            kind = "identity" if permutation and permutation[-1] == len(permutation) - 1 else "reshape"
        elif node.op in RESHAPING:
            kind = "identity" if shape and shape[-1:] == input_shape[-1:] and shape[-1] else "reshape"
        elif get_moved_inputs(node):
            kind = "select"
        elif node.op in _STEPWISE:
            kind = "stepwise"
        return LayerOperation(kind, name=node.op)

    def match_readout(self, calls: Sequence[int], index: int) -> ReadoutMatch | None:
        """Evaluate the operation `index` on random results of every recurrent node."""
        rng = np.random.default_rng(0)
        for step_count, batch_size, sizes in list_probe_sizes(self._evaluator, self._sites[calls[0]]):
            outputs, results = {}, dict[ValueRef, OnnxArray]()
            for call, site in self._sites.items():
                shape = (step_count, site.direction_count, batch_size, site.hidden_size)
                self._evaluator.probe_budget.consume_elements(math.prod(shape))
                outputs[call] = rng.standard_normal(shape, np.float32)
                results |= _create_results(site, outputs[call])
            if (tensor := ProbeEvaluator(self._evaluator, results, sizes).get(self._values[index])) is not None:
                return match_outputs(outputs[calls[0]], tensor)
        return None


def _create_results(site: CallSite, output: OnnxArray) -> dict[ValueRef, OnnxArray]:
    """Convert `output` (steps × directions × batch × units) to the sequence and the final h that `site` returns."""
    is_reversed = not site.is_forward and site.direction_count == 1
    final = output[0] if is_reversed else np.concatenate([output[-1, :1], output[0, 1:]])
    if site.is_batch_first:
        output, final = output.transpose(2, 0, 1, 3), final.swapaxes(0, 1)
    return {site.results["all"]: output, site.results["h"]: final}
