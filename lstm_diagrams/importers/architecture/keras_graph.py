"""Convert a Keras config to a `LayerGraph`."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

from lstm_diagrams.importers.architecture.layer_graph import LayerGraph, LayerOperation, OperationKind, ReadoutMatch
from lstm_diagrams.importers.keras.input_spec import read_input_spec
from lstm_diagrams.importers.keras.layer_config import get_builtin_class_name, is_embedding, is_recurrent
from lstm_diagrams.importers.keras.layer_specs import KerasConfig
from lstm_diagrams.importers.keras.topology import (
    RESHAPE_CLASSES,
    find_tensor_references,
    has_layer_graph,
    is_value_preserving,
    resolve_reference,
    split_node_arguments,
)

_ACTIVATION_CLASSES = ("Softmax", "ReLU", "LeakyReLU", "ELU", "PReLU")
_STEPWISE_CLASSES = ("BatchNormalization", "LayerNormalization", "Normalization", "Rescaling", "RMSNormalization")


def build_keras_graph(entry: KerasConfig) -> LayerGraph:
    """Return the graph of the model or layer `entry`. A user-defined layer is one opaque operation."""
    builder = _GraphBuilder()
    outputs = builder.add_layer(entry, (), None)
    return LayerGraph(builder.operations, outputs, builder.match_readout)


class _GraphBuilder:
    def __init__(self) -> None:
        self.operations: list[LayerOperation] = []
        self._matches: dict[int, ReadoutMatch] = {}

    def match_readout(self, calls: Sequence[int], index: int) -> ReadoutMatch | None:
        return self._matches.get(index) if len(calls) == 1 else None

    def _append_operation(self, operation: LayerOperation, match: ReadoutMatch | None = None) -> int:
        self.operations.append(operation)
        if match:
            self._matches[len(self.operations) - 1] = match
        return len(self.operations) - 1

    def add_layer(self, entry: KerasConfig, path: tuple[str, ...], inputs: Sequence[int] | None) -> list[int]:
        """Add one call of the layer `entry`, and return its output indices. `inputs` is None for model inputs."""
        config, class_name = entry["config"], get_builtin_class_name(entry)
        if has_layer_graph(entry) and class_name != "Sequential":
            return self._add_functional(config, path, inputs)
        is_sequential = class_name in ("Sequential", "Pipeline")
        children = (config if isinstance(config, list) else config["layers"]) if is_sequential else []
        outputs = [self._add_input(children[0] if children else entry)] if inputs is None else list(inputs)
        if is_sequential:
            for child in children:
                outputs = self.add_layer(child, (*path, str(child["config"].get("name"))), outputs)
            return outputs
        if is_recurrent(entry):
            return self._add_recurrent(entry, "/".join(path) or config.get("name", class_name), outputs)
        operation = _classify_layer(entry)._replace(inputs=tuple(outputs))
        match = self._matches.get(outputs[0]) if len(outputs) == 1 else None
        if match and operation.kind == "reshape":
            if match.readout == "sequence":
                return [self._append_operation(operation._replace(kind="mixing"))]
            match = match._replace(has_feature_axis=False)
        return [self._append_operation(operation, match if operation.kind in ("identity", "reshape") else None)]

    def _add_input(self, entry: KerasConfig) -> int:
        shape = read_input_spec(entry).batch_shape or ()
        return self._append_operation(LayerOperation("input", step_count=shape[1] if shape[1:] else None))

    def _add_recurrent(self, entry: KerasConfig, name: str, inputs: Sequence[int]) -> list[int]:
        is_bidirectional = get_builtin_class_name(entry) == "Bidirectional"
        config = entry["config"]["layer"]["config"] if is_bidirectional else entry["config"]
        class_name = entry["class_name"]
        call = self._append_operation(LayerOperation("recurrent", tuple(inputs), class_name, layer_name=name))
        if is_bidirectional and entry["config"].get("merge_mode", "concat") is None:
            return [self._append_operation(LayerOperation("output", (call,))) for _ in range(2)]
        match = ReadoutMatch("sequence" if config.get("return_sequences") else "final")
        outputs = [self._append_operation(LayerOperation("output", (call,)), match)]
        if not is_bidirectional:
            cell_class = config["cell"]["class_name"] if "cell" in config else class_name
            outputs.append(self._append_operation(LayerOperation("state", (call,)), ReadoutMatch("final")))
            if "LSTM" in cell_class:
                outputs.append(self._append_operation(LayerOperation("state", (call,))))
        return outputs if config.get("return_state") else outputs[:1]

    def _add_functional(self, config: KerasConfig, path: tuple[str, ...], inputs: Sequence[int] | None) -> list[int]:
        entries = {entry["name"]: entry for entry in config["layers"]}

        def resolve_nodes(value: Any) -> list[tuple[str, int]]:
            return [resolve_reference(entries, reference) for reference in find_tensor_references(value)]

        def resolve_tensors(value: Any) -> list[int]:
            indices = []
            for reference in find_tensor_references(value):
                outputs = results.get(resolve_reference(entries, reference), [])
                if reference.tensor < len(outputs):
                    indices.append(outputs[reference.tensor])
                else:  # a further output of an opaque layer, or a state of a Bidirectional
                    indices.append(self._append_operation(LayerOperation("select", self.operations[outputs[0]].inputs)))
            return indices

        input_nodes = resolve_nodes(config["input_layers"])
        if inputs is None:
            inputs = [self._add_input(entries[name]) for name, _ in input_nodes]
        elif len(input_nodes) > 1:  # the order of a nested model's inputs is not always recorded
            inputs = [self._append_operation(LayerOperation("mixing", tuple(inputs)))] * len(input_nodes)
        results = {node: [index] for node, index in zip(input_nodes, inputs, strict=False)}
        nodes = {(name, index): node for name in entries for index, node in enumerate(entries[name]["inbound_nodes"])}
        for key in TopologicalSorter({key: resolve_nodes(node) for key, node in nodes.items()}).static_order():
            if key in nodes:
                arguments, keywords = split_node_arguments(nodes[key])
                data_keywords = [value for name, value in keywords.items() if "mask" not in name]
                tensors = resolve_tensors([arguments, data_keywords])
                results[key] = self.add_layer(entries[key[0]], (*path, key[0]), tensors)
        return resolve_tensors(config["output_layers"])


def _classify_layer(entry: KerasConfig) -> LayerOperation:
    config, class_name = entry["config"], get_builtin_class_name(entry)
    if class_name == "TimeDistributed":
        inner = _classify_layer(config["layer"])
        return inner._replace(kind="stepwise") if inner.kind in ("mixing", "reshape") else inner
    activation = config.get("activation") if class_name else None
    activation = activation if isinstance(activation, str) and activation != "linear" else ""
    kind: OperationKind = "mixing"
    if class_name in RESHAPE_CLASSES:
        kind = "reshape"
    elif class_name == "Masking" or is_value_preserving(entry, training=False):
        kind = "identity"
    elif class_name in ("Activation", *_ACTIVATION_CLASSES) and config.get("axis", -1) in (-1, [-1]):
        return LayerOperation("activation", activation=activation or class_name.lower())
    elif is_embedding(entry):
        kind = "embedding"
    elif class_name == "Dense":
        kind = "dense"
    elif class_name in _STEPWISE_CLASSES and config.get("axis", -1) in (-1, [-1], [2], None):
        kind = "stepwise"
    width = config.get("units") if kind == "dense" else None
    return LayerOperation(kind, name=str(entry["class_name"]), activation=activation, width=width)
