"""Convert live Keras layers to config entries that also hold their weights."""

import sys
import warnings
from collections import Counter
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.keras.layer_config import CONV_LSTM_CLASSES, KINDS_BY_CELL_CLASS
from lstm_diagrams.importers.keras.layer_specs import KerasCell, KerasConfig, KerasWeight
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.validation import convert_to_array

_PACKAGES = ("keras", "tf_keras")
RECURRENT_CLASSES = (*CONV_LSTM_CLASSES, "RNN", "Bidirectional", "StackedRNNCells", *KINDS_BY_CELL_CLASS)
_ALLOWED_OVERRIDES = ("__init__", "get_config", "from_config")


def find_base_class(layer: Any, *names: str) -> str:
    """Return the first of the Keras class `names` that `layer` is an instance of, or ""."""
    return next((name for name in names for package in _PACKAGES if is_instance(layer, f"{package}.layers", name)), "")


def _get_package_name(definition: type | FunctionType) -> str:
    return definition.__module__.partition(".")[0]


def _get_keras_module(layer: Any) -> Any:
    return sys.modules[
        next(
            _get_package_name(definition)
            for definition in type(layer).__mro__
            if _get_package_name(definition) in _PACKAGES
        )
    ]


def get_keras_version(layer: Any) -> str:
    """Return the version of the Keras package that defines `layer`."""
    return getattr(_get_keras_module(layer), "__version__", "2.x")


def convert_to_numpy(value: Any) -> Array:
    """Copy a tensor or variable of any backend to an array. Half precision is converted to float32."""
    return np.array(convert_to_array(value, "a tensor of the model"))


def get_child_layers(layer: Any) -> dict[str, Any]:
    """Map unique names to the direct children of `layer`, excluding cells that a recurrent child owns."""
    child_layers = getattr(layer, "layers", None) if _is_model(layer) or find_base_class(layer, "Pipeline") else None
    child_layers = child_layers or list(layer._flatten_layers(include_self=False, recursive=False))
    owned_cell_ids = {
        id(cell)
        for child in child_layers
        if find_base_class(child, *RECURRENT_CLASSES)
        for cell in child._flatten_layers(include_self=False)
    }
    children_by_name, name_counts = {}, Counter[str]()
    for child in (child for child in child_layers if id(child) not in owned_cell_ids):
        children_by_name[f"{child.name}#{name_counts[child.name]}" if name_counts[child.name] else child.name] = child
        name_counts[child.name] += 1
    return children_by_name


def _is_model(layer: Any, name: str = "Model") -> bool:
    return any(is_instance(layer, package, name) for package in _PACKAGES)


def get_live_weights(cell: KerasCell) -> tuple[KerasWeight, ...]:
    """Return the arrays that `describe_live_layer` stored in the config of `cell`."""
    return tuple((cell.config or {}).get("arrays", ()))


def describe_live_layer(layer: Any, name: str, trust_subclass: bool = False) -> KerasConfig:
    """Return the config entry of `layer`. Set `trust_subclass` only if the result is checked against Keras."""
    user_classes = [
        definition
        for definition in type(layer).__mro__
        if _get_package_name(definition) not in _PACKAGES and _is_layer_class(definition)
    ]
    methods = (
        key
        for definition in user_classes
        for key, value in vars(definition).items()
        if isinstance(value, FunctionType | property)
    )
    is_standard = trust_subclass or all(method in _ALLOWED_OVERRIDES for method in methods)
    base = find_base_class(layer, *RECURRENT_CLASSES, "Embedding", "TimeDistributed")
    if is_standard and base:
        return _create_entry(base, name, _read_layer_config(layer, base, trust_subclass))
    if base in RECURRENT_CLASSES:
        return {**_create_entry(type(layer).__name__, name, {"go_backwards": False}), "module": "user"}
    child_entries = [describe_live_layer(child, key) for key, child in get_child_layers(layer).items()]
    if is_standard and (_is_model(layer, "Sequential") or find_base_class(layer, "Pipeline")):
        inputs = [
            _create_entry("InputLayer", tensor.name, {"batch_shape": tuple(tensor.shape), "dtype": tensor.dtype})
            for tensor in getattr(layer, "inputs", None) or ()
        ]
        return _create_entry("Sequential", name, {"layers": [*inputs[:1], *child_entries]})
    config = _get_config_or_none(layer) if is_standard and (not child_entries or _is_model(layer)) else None
    if config is not None and "output_layers" in config:
        entries_by_name = {child_entry["config"]["name"]: child_entry for child_entry in child_entries}
        return _create_entry(
            "Functional",
            name,
            config | {"layers": [_merge_graph_entry(entry, entries_by_name) for entry in config["layers"]]},
        )
    if config is not None and not user_classes and not child_entries:
        return _create_entry(type(layer).__name__, name, config)
    return {**_create_entry(type(layer).__name__, name, {}), "module": "user", "parts": child_entries}


def _is_layer_class(definition: type) -> bool:
    return any(_get_package_name(base) in _PACKAGES for base in definition.__mro__)


def _create_entry(class_name: str, name: str, config: KerasConfig) -> KerasConfig:
    return {"class_name": class_name, "config": {**config, "name": name}}


def _merge_graph_entry(entry: KerasConfig, child_entries: KerasConfig) -> KerasConfig:
    """Combine the name and inbound nodes of `entry` with the live layer's entry. An operation has no live entry."""
    return {**child_entries.get(entry["name"], entry), "name": entry["name"], "inbound_nodes": entry["inbound_nodes"]}


def _get_config_or_none(layer: Any) -> dict[str, Any] | None:
    with warnings.catch_warnings(action="ignore"):  # Keras warns about lambdas, which are not deserialized here
        try:
            return dict(layer.get_config())
        except NotImplementedError, TypeError, ValueError:  # a nested user-defined layer has no get_config
            return None


def _read_layer_config(layer: Any, base: str, trust_subclass: bool) -> KerasConfig:
    def describe_child(child: Any) -> KerasConfig:
        if not find_base_class(child, "Layer"):  # a cell may be any object
            return {**_create_entry(type(child).__name__, "", {}), "module": "user"}
        return describe_live_layer(child, child.name, trust_subclass)

    if base == "Bidirectional":
        direction_entries = {
            "layer": describe_child(layer.forward_layer),
            "backward_layer": describe_child(layer.backward_layer),
        }
        return {**direction_entries, "merge_mode": layer.merge_mode}
    if base == "RNN":
        flags = ("go_backwards", "return_sequences", "return_state", "stateful", "time_major")
        return {"cell": describe_child(layer.cell), **{flag: getattr(layer, flag, False) for flag in flags}}
    if base == "StackedRNNCells":
        return {"cells": [describe_child(cell) for cell in layer.cells]}
    if base == "TimeDistributed":
        return {"layer": describe_child(layer.layer)}
    if base == "Embedding":
        is_readable = layer.built and not getattr(layer, "quantization_mode", None)
        return {"mask_zero": layer.mask_zero, "arrays": _wrap_weights([layer.embeddings] if is_readable else [])}
    with warnings.catch_warnings(action="ignore"):
        config = getattr(_get_keras_module(layer).layers, base).get_config(layer)
    cell = layer.cell if base in CONV_LSTM_CLASSES else layer
    if base in CONV_LSTM_CLASSES and layer.built:
        build_config = layer.get_build_config() or {}
        config["batch_shape"] = build_config.get("input_shape") or build_config.get("shapes_dict", {}).get(
            "sequences_shape"
        )
    for key in config.keys() & {"activation", "recurrent_activation"}:
        function = getattr(layer, key)
        if isinstance(function, FunctionType) and _get_package_name(function) not in (*_PACKAGES, "tensorflow"):
            config[key] = {"class_name": "function", "module": "user", "config": function.__name__}  # even 'tanh'
    return {
        **config,
        "arrays": _wrap_weights([getattr(cell, key, None) for key in ("kernel", "recurrent_kernel", "bias")]),
    }


def _wrap_weights(weights: list[Any]) -> list[KerasWeight]:
    return [
        KerasWeight(tuple(weight.shape), partial(convert_to_numpy, weight)) for weight in weights if weight is not None
    ]
