"""Read a .pt2 archive from torch.export.save: raw tensors, and a graph in JSON that is inspected but never run."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.checkpoint import open_archive
from lstm_diagrams.importers.pytorch.contents import (
    CheckpointContents,
    LazyTensor,
    ModuleInfo,
    ModuleInputs,
    make_unreadable_tensor,
)
from lstm_diagrams.importers.pytorch.storage import CORRUPT_FILE_MESSAGE, TensorStorage, make_tensor_view

type ExportedNode = dict[str, Any]

# The values of ScalarType in torch._export.serde.schema.
_DTYPES = {1: "uint8", 2: "int8", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64", 12: "bool"}
_DTYPES[13] = "bfloat16"
_RECURRENT_OPERATORS = {kind + suffix for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for suffix in ("", "_cell")}
# These return their first argument's values, at most with axes of length 1 added or removed.
_IDENTITY_OPERATORS = {"contiguous", "clone", "detach", "alias", "dropout", "unsqueeze", "squeeze"}
_ZERO_OPERATORS = {"zeros", "new_zeros", "zeros_like"}


def read_exported_program(path: Path) -> CheckpointContents:
    """Return the tensors of the torch.export program at `path`, and each recurrent module's input connections."""
    archive = open_archive(path, "archive_format")
    model_names = [name[7:-5] for name in archive.members if name.startswith("models/") and name.endswith(".json")]
    if len(model_names) != 1 or f"data/weights/{model_names[0]}_weights_config.json" not in archive.members:
        raise Error(
            "expected one torch.export program with its weights, as PyTorch 2.9 and later write it. "
            "Save the model's state_dict() with torch.save instead."
        )
    byte_order = archive.read_byte_order()
    tensors: dict[str, LazyTensor] = {}
    try:
        for kind in ("weights", "constants"):
            config = json.loads(
                archive.read_member(f"data/{kind}/{model_names[0]}_{kind}_config.json") or '{"config": {}}'
            )
            for key, entry in config["config"].items():
                if entry["use_pickle"]:
                    tensors[key] = make_unreadable_tensor(
                        f"{key} is not a plain tensor. Export a model with dense tensors."
                    )
                    continue
                member, layout = f"data/{kind}/{entry['path_name']}", entry["tensor_meta"]
                storage = TensorStorage(
                    member, _DTYPES.get(layout["dtype"], "unknown"), archive.make_member_reader(member), byte_order
                )
                shape, strides = ([size["as_int"] for size in layout[field]] for field in ("sizes", "strides"))
                tensors[key] = make_tensor_view(storage, layout["storage_offset"]["as_int"], shape, strides)
        graph = _ExportedGraph(json.loads(archive.read_member(f"models/{model_names[0]}.json"))["graph_module"])
        modules, module_names = graph.describe_modules(), graph.list_module_names()
        return CheckpointContents(tensors, modules, key_order=list(tensors), module_names=module_names)
    except Error:
        raise
    except ValueError, TypeError, LookupError, AttributeError, RecursionError, StopIteration:
        raise Error(CORRUPT_FILE_MESSAGE) from None


def _get_operator(node: ExportedNode) -> str:
    return str(node["target"].removeprefix("torch.ops.aten.").partition(".")[0])


def _get_arguments(node: ExportedNode) -> dict[str, Any]:
    """Map each argument's name to its value, without the tag of the value's type."""
    return {entry["name"]: next(iter(entry["arg"].values())) for entry in node["inputs"]}


def _list_tensor_names(value: Any) -> list[str]:
    return [part["name"] for part in (value if isinstance(value, list) else [value]) if _is_tensor(part)]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value


def _list_scopes(node: ExportedNode) -> list[tuple[str, str]]:
    """Return the name and class of each module whose forward contains the node, outermost first."""
    entries = (entry.split(",") for entry in node["metadata"].get("nn_module_stack", "").split(";"))
    return [(fields[-2], fields[-1]) for fields in entries if len(fields) >= 3] or [("", "")]


class _ExportedGraph:
    """The dataflow graph of an exported program."""

    def __init__(self, graph_module: dict[str, Any]) -> None:
        self.nodes: list[ExportedNode] = graph_module["graph"]["nodes"]
        self.tensor_layouts = graph_module["graph"]["tensor_values"]
        self.producers = {
            name: node
            for node in self.nodes
            for output in node["outputs"]
            for name in _list_tensor_names(*output.values())
        }
        self.stored_keys: dict[str, str] = {
            spec["arg"]["name"]: spec[f"{kind}_name"]
            for entry in graph_module["signature"]["input_specs"]
            for kind, spec in entry.items()
            if kind in ("parameter", "buffer", "tensor_constant")
        }

    def list_module_names(self) -> frozenset[str]:
        return frozenset(name for node in self.nodes for name, _ in _list_scopes(node))

    def describe_modules(self) -> dict[str, ModuleInfo]:
        """Return the `ModuleInfo` of each module with a recurrent operator, by name, derived from its first call."""
        modules: dict[str, ModuleInfo] = {}
        for node in self.nodes:
            name, class_name = _list_scopes(node)[-1]
            if _get_operator(node) in _RECURRENT_OPERATORS and name not in modules:
                modules[name] = self._describe_module(node, class_name)
        return modules

    def _describe_module(self, node: ExportedNode, class_name: str) -> ModuleInfo:
        arguments = _get_arguments(node)
        weight_names = _list_tensor_names(arguments.get("params") or [arguments["w_ih"], arguments["w_hh"]])
        is_standard = class_name.startswith("torch.nn.") or all(name in self.stored_keys for name in weight_names)
        activation = "relu" if "relu" in _get_operator(node) else "tanh"
        input_name = _list_tensor_names(arguments.get("input") or arguments["data"])[0]
        upstream_layers, table_key, batch_first = self._trace_input(input_name, arguments.get("batch_first"))
        states = zip("hc", _list_tensor_names(arguments["hx"]), strict=False)
        initial_keys = {state: key for state, name in states if (key := self._trace_state(name)) != ""}
        wiring = ModuleInputs(upstream_layers, table_key, initial_keys)
        short_name = class_name.rpartition(".")[2]
        return ModuleInfo(short_name, is_standard, lambda: activation, batch_first=batch_first, wiring=wiring)

    def _walk_upstream(self, name: str) -> Iterator[tuple[str, ExportedNode | None]]:
        """Yield (name, producer) from `name` upstream via first tensor arguments. Inputs have no producer."""
        for _ in range(len(self.nodes) + 1):  # bounds a cycle in a corrupt graph
            yield name, (node := self.producers.get(name))
            names = (
                [name for value in _get_arguments(node).values() for name in _list_tensor_names(value)] if node else []
            )
            if not names:
                return
            name = names[0]

    def _trace_input(
        self, input_name: str, batch_first: bool | None
    ) -> tuple[tuple[str, ...], str | None, bool | None]:
        """Return the layers upstream of `input_name`, the embedding that feeds them, and the input's axis order."""
        layer_names: list[str] = []
        table_key = None
        for _, node in self._walk_upstream(input_name):
            if node is None:
                break
            operator, arguments = _get_operator(node), _get_arguments(node)
            if operator == "embedding":
                # A computed table, such as a pruned one, is resolved from its module's tensors.
                table_key = self.stored_keys.get(arguments["weight"]["name"], f"{_list_scopes(node)[-1][0]}.weight")
                if self.producers.get(arguments["indices"]["name"]) or self._is_renormalised(node):
                    layer_names.append("the operators before the embedding")
                break
            if self._is_batch_transpose(operator, arguments):
                batch_first = None if batch_first is None else not batch_first
            elif operator in ("select", "unbind") and batch_first is None and arguments.get("dim", 0) in (0, 1):
                batch_first = arguments.get("dim", 0) == 1  # a loop takes one step from this axis
            elif operator not in _IDENTITY_OPERATORS and not self._is_float_cast(operator, node):
                scope_name, class_name = _list_scopes(node)[-1]
                is_layer = scope_name and class_name.startswith("torch.nn.")
                layer_names.append(f"'{scope_name}' ({class_name.rpartition('.')[2]})" if is_layer else operator)
        return tuple(dict.fromkeys(reversed(layer_names))), table_key, batch_first

    def _is_renormalised(self, embedding: ExportedNode) -> bool:
        scopes = _list_scopes(embedding)
        return any("renorm" in node["target"] and _list_scopes(node) == scopes for node in self.nodes)

    def _is_batch_transpose(self, operator: str, arguments: dict[str, Any]) -> bool:
        if operator == "transpose" and len(self.tensor_layouts[arguments["self"]["name"]]["sizes"]) == 3:
            return {arguments["dim0"], arguments["dim1"]} == {0, 1}
        return operator == "permute" and arguments["dims"] == [1, 0, 2]

    def _is_float_cast(self, operator: str, node: ExportedNode) -> bool:
        return operator == "to" and _get_arguments(node).get("dtype", 7) in (7, 8)

    def _trace_state(self, state_name: str) -> str | None:
        """Return the key of the stored tensor that an initial state copies, "" for zeros, or None if it is computed."""
        for name, node in self._walk_upstream(state_name):
            if node is None:
                return self.stored_keys.get(name, "")  # a state that the caller passes defaults to zeros
            if _get_operator(node) in _ZERO_OPERATORS:
                return ""
            if _get_operator(node) not in _IDENTITY_OPERATORS | {"expand", "repeat", "to"}:
                break
        return None
