"""Propagate tensors through a model's config, to find the origin of each recurrent layer's input."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.keras.conv_lstm import is_image_layout_changed
from lstm_diagrams.importers.keras.input_spec import InputSpec, read_input_spec
from lstm_diagrams.importers.keras.layer_config import (
    get_builtin_class_name,
    is_embedding,
    is_recurrent,
    list_member_segments,
    parse_recurrent_layer,
)
from lstm_diagrams.importers.keras.layer_specs import (
    KerasCell,
    KerasConfig,
    LayerPath,
    LayerPathSegment,
    RecurrentLayerSpec,
    read_tuple,
)
from lstm_diagrams.importers.upstream_layers import format_uncertain_layer
from lstm_diagrams.runtime.layers import MergeMode

_NOISE_CLASSES = ("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise")
_IDENTITY_CLASSES = (
    "InputLayer",
    "Layer",
    "Identity",
    "ActivityRegularization",
    "StopGradient",
    "identity",
    "stop_gradient",
)
# These preserve the order of elements, so a stack continues if the width is unchanged.
RESHAPE_CLASSES = ("Reshape", "Flatten", "ExpandDims", "Squeeze", "reshape", "expand_dims", "squeeze")
_MAX_UPSTREAM_NAMES = 100  # bounds the cost per layer
_MERGE_MODES_BY_CLASS: dict[str, MergeMode] = {
    "Concatenate": "concat",
    "Add": "sum",
    "Average": "ave",
    "Multiply": "mul",
}


class TensorOrigin(NamedTuple):
    """The origin of a tensor. If every field has its default, the tensor is an arbitrary computed value."""

    call_index: int | None = None  # the call that returned this sequence
    merge: MergeMode | None = None
    direction_index: int | None = None  # set for one unmerged direction of a Bidirectional
    is_transposed: bool = False  # the time and feature axes are swapped
    is_model_input: bool = False
    has_unknown_source: bool = False  # passed by user-defined code
    table: str | None = None  # the name of the embedding that produced it
    mask_value: float | None = None
    upstream: tuple[str, ...] = ()  # the layers that transformed its values
    input_name: str = ""  # set if `is_model_input`
    reshaped_to: tuple[Any, ...] | None = None  # the batch shape after a reshaping layer; () if it is not recorded


class KerasCallSite(NamedTuple):
    """One call of a recurrent layer in the model's graph."""

    layer: RecurrentLayerSpec
    origin: TensorOrigin
    time_major: bool = False
    outer_name: str = ""  # of the top-level layer that is or contains this one


class _TensorReference(NamedTuple):
    layer: str
    node: int
    tensor: int
    is_legacy_list: bool


def has_layer_graph(entry: KerasConfig) -> bool:
    """Return whether `entry` is a Sequential or Functional model, whose config records its connections."""
    config = entry["config"]
    return get_builtin_class_name(entry) == "Sequential" or ("layers" in config and "output_layers" in config)


class KerasTopology:
    """The inputs, recurrent call sites and embeddings of a model."""

    def __init__(self, entry: KerasConfig, source: object) -> None:
        self.calls: list[KerasCallSite] = []
        self.tables: dict[str, KerasCell] = {}
        self.input_specs: dict[str, InputSpec] = {}
        self.input_dependencies: dict[str, frozenset[str]] = {}  # by the name of a Functional model's layer
        self._source, self._visit_count = source, 0
        self._visit_layer(entry, (), None)

    def _visit_layer(
        self, entry: KerasConfig, layer_path: LayerPath, origins: Sequence[TensorOrigin] | None, training: bool = False
    ) -> list[TensorOrigin]:
        """Return the origins of the outputs of the layer `entry`. `origins` is None for model inputs."""
        self._visit_count += 1
        if self._visit_count > limits.KERAS_LAYERS or len(self.calls) > limits.KERAS_RECURRENT_LAYERS:
            raise Error(
                f"{self._source}: the model exceeds the limit of {limits.KERAS_LAYERS:,} layers or "
                f"{limits.KERAS_RECURRENT_LAYERS:,} recurrent layers. Save a submodel within these limits."
            )
        config, class_name = entry["config"], get_builtin_class_name(entry)
        if class_name in ("Sequential", "Pipeline"):
            entries = config if isinstance(config, list) else config["layers"]
            if origins is None and entries:
                spec = read_input_spec(entries[0])
                self.input_specs[spec.name] = spec
                origins = [TensorOrigin(is_model_input=True, input_name=spec.name)]
            for child_entry, segment in zip(entries, list_member_segments("layers", entries), strict=True):
                origins = self._visit_layer(child_entry, (*layer_path, segment), origins, training) or [TensorOrigin()]
            return list(origins or ())
        if has_layer_graph(entry):
            return self._visit_functional(config, layer_path, origins, training)
        origins = [TensorOrigin(is_model_input=True)] if origins is None else origins or [TensorOrigin()]
        name = "/".join(str(segment.key) for segment in layer_path if segment.attribute == "layers") or config.get(
            "name", class_name
        )
        transformed = TensorOrigin(upstream=(*_merge_upstream_names(origins), f"'{name}' ({entry['class_name']})"))
        if "parts" in entry:  # the children of a live user-defined layer, in creation order
            preceding_names = _merge_upstream_names(origins)
            for child_entry, segment in zip(
                entry["parts"], list_member_segments("layers", entry["parts"]), strict=True
            ):
                child_outputs = self._visit_layer(
                    child_entry,
                    (*layer_path, segment),
                    [TensorOrigin(has_unknown_source=True, upstream=preceding_names)],
                )
                if (
                    child_outputs
                    and child_outputs[0].upstream != preceding_names
                    and not (child_outputs[0].table or is_recurrent(child_entry))
                ):
                    preceding_names += (format_uncertain_layer(str(segment.key)),)
            return [transformed]
        if is_recurrent(entry):
            outer_name = str(layer_path[0].key) if layer_path else ""
            layer = parse_recurrent_layer(entry, layer_path, name, self._find_batch_shape(origins[0]))
            outputs = self._visit_recurrent(entry, layer, origins, training, outer_name)
            return [output._replace(upstream=transformed.upstream) for output in outputs] or [transformed]
        if is_embedding(entry):
            if origins[0].is_model_input and (embedded_spec := self.input_specs.get(origins[0].input_name)):
                self.input_specs[embedded_spec.name] = embedded_spec._replace(is_embedded=True)
            self.tables[name] = KerasCell(config, "embedding", layer_path)
            return [transformed._replace(table=name)]
        if class_name == "TimeDistributed":
            # Its recurrent layers run along another axis, so they stack with no outer layer.
            outputs = self._visit_layer(
                config["layer"], (*layer_path, LayerPathSegment("layer")), [TensorOrigin()], training
            )
            if is_embedding(config["layer"]):
                return outputs
            if not is_value_preserving(config["layer"], training):
                return [transformed]
            return [_record_reshape(config["layer"], origin, 2) for origin in origins]
        return [_record_reshape(entry, origin, 1) for origin in _propagate_origin(entry, origins, training)] or [
            transformed
        ]

    def _find_batch_shape(self, origin: TensorOrigin) -> tuple[Any, ...] | None:
        """Return the shape of `origin` if it is a model input or a reshaped tensor; .h5 files record no others."""
        spec = self.input_specs.get(origin.input_name) if origin.is_model_input else None
        return spec.batch_shape if spec and origin.reshaped_to is None else origin.reshaped_to

    def _visit_functional(
        self, config: KerasConfig, layer_path: LayerPath, origins: Sequence[TensorOrigin] | None, training: bool
    ) -> list[TensorOrigin]:
        entries = {entry["name"]: entry for entry in config["layers"]}
        segments = dict(zip(entries, list_member_segments("layers", list(entries.values())), strict=True))
        resolve_node = partial(resolve_reference, entries)
        inputs = [resolve_node(reference) for reference in find_tensor_references(config["input_layers"])]
        if origins is None:
            self.input_specs |= {name: read_input_spec(entries[name]) for name, _ in inputs}
            origins = [TensorOrigin(is_model_input=True, input_name=name) for name, _ in inputs]
        elif len(origins) != len(inputs) or (isinstance(config["input_layers"], dict) and len(inputs) > 1):
            origins = [
                TensorOrigin(
                    has_unknown_source=any(origin.has_unknown_source for origin in origins),
                    upstream=_merge_upstream_names(origins),
                )
            ] * len(inputs)
        dependencies = {node: frozenset(node[:1]) for node in inputs}
        results = {node: [origin] for node, origin in zip(inputs, origins, strict=True)}

        def resolve_origin(reference: _TensorReference) -> TensorOrigin:
            outputs = results.get(resolve_node(reference), [])
            return (
                outputs[reference.tensor]
                if reference.tensor < len(outputs)
                else TensorOrigin(upstream=_merge_upstream_names(outputs))
            )

        nodes = {(name, index): node for name in entries for index, node in enumerate(entries[name]["inbound_nodes"])}
        predecessors = {
            key: [resolve_node(reference) for reference in find_tensor_references(node)] for key, node in nodes.items()
        }
        for key in TopologicalSorter(predecessors).static_order():
            if key in nodes:
                arguments, keywords = split_node_arguments(nodes[key])
                entry, is_training = entries[key[0]], training or keywords.get("training") is True
                tensors = [
                    resolve_origin(reference)
                    for reference in find_tensor_references([arguments, keywords.get("initial_state")])
                ]
                if next(find_tensor_references(arguments), None) is None:
                    tensors = [*map(resolve_origin, find_tensor_references(keywords.get("sequences"))), *tensors] or [
                        TensorOrigin()
                    ]
                if keywords.get("initial_state") is not None and len(tensors) == 1:
                    tensors.append(TensorOrigin())  # a constant
                # An input that is only an initial state may stay zero.
                state_inputs = set(map(resolve_node, find_tensor_references(keywords.get("initial_state")))) & set(
                    inputs
                )
                required = (dependencies.get(node, ()) for node in predecessors[key] if node not in state_inputs)
                dependencies[key] = frozenset[str]().union(*required)
                if not layer_path:
                    self.input_dependencies[key[0]] = dependencies[key].union(self.input_dependencies.get(key[0], ()))
                if is_recurrent(entry) and any(find_tensor_references(keywords.get("mask"))):
                    tensors[0] = _apply_mask_argument(tensors[0], key[0])
                results[key] = self._visit_layer(entry, (*layer_path, segments[key[0]]), tensors, is_training)
        return [resolve_origin(reference) for reference in find_tensor_references(config["output_layers"])]

    def _visit_recurrent(
        self,
        entry: KerasConfig,
        layer: RecurrentLayerSpec,
        origins: Sequence[TensorOrigin],
        training: bool,
        outer_name: str,
    ) -> list[TensorOrigin]:
        origin, *states = origins
        config = entry["config"]["layer"]["config"] if len(layer.directions) == 2 else entry["config"]
        if not all(state.is_model_input or state.has_unknown_source for state in states):
            origin, layer = origin._replace(call_index=None), layer._replace(has_computed_state=True)
        elif states:
            note = f"The initial state of '{layer.name}' is an input of the model. It defaults to zero."
            layer = layer._replace(notes=(*layer.notes, note))
        cell_configs = [cell.config or {} for direction_cells in layer.directions for cell in direction_cells]
        if training and any(cell.get("dropout") or cell.get("recurrent_dropout") for cell in cell_configs):
            rejection_reason = (
                "it is called with training=True, so dropout makes its output random. Save it without that argument."
            )
            layer = layer._replace(rejection_reason=rejection_reason)
        time_major = bool(config.get("time_major"))
        if (
            origin.direction_index is not None
            or origin.is_transposed
            or (origin.call_index is not None and self.calls[origin.call_index].time_major != time_major)
        ):
            origin = TensorOrigin(
                upstream=(*origin.upstream, "a transposition") if origin.is_transposed else origin.upstream
            )
        if origin.call_index is not None and is_image_layout_changed(
            self.calls[origin.call_index].layer, layer, origin.reshaped_to is not None
        ):
            origin = TensorOrigin(upstream=origin.upstream)
        self.calls.append(KerasCallSite(layer, origin, time_major, outer_name))
        output = TensorOrigin(len(self.calls) - 1, layer.merge)
        if not config.get("return_sequences"):
            return []
        return [output] if layer.merge else [output._replace(direction_index=0), output._replace(direction_index=1)]


def resolve_reference(entries: Mapping[str, KerasConfig], reference: _TensorReference) -> tuple[str, int]:
    """Return the layer name and the index of the inbound node that `reference` names, among a model's `entries`."""
    # Legacy node lists count a nested model's construction as its first node.
    entry = entries[reference.layer]
    counts_construction = (
        reference.is_legacy_list
        and has_layer_graph(entry)
        and (
            get_builtin_class_name(entry) != "Sequential"
            or any(isinstance(node, list) for other in entries.values() for node in other["inbound_nodes"])
        )
    )
    return reference.layer, max(reference.node - counts_construction, 0)


def _record_reshape(entry: KerasConfig, origin: TensorOrigin, leading_axis_count: int) -> TensorOrigin:
    if get_builtin_class_name(entry) not in (*RESHAPE_CLASSES, "TFOpLambda"):
        return origin
    target_shape = read_tuple(entry["config"].get("target_shape"))
    return origin._replace(reshaped_to=target_shape and (*[None] * leading_axis_count, *target_shape))


def _merge_upstream_names(origins: Sequence[TensorOrigin]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for origin in origins for name in origin.upstream))[-_MAX_UPSTREAM_NAMES:]


def _apply_mask_argument(origin: TensorOrigin, layer_name: str) -> TensorOrigin:
    """Record a `mask=` argument as upstream, unless it is the implicit mask of a Masking or Embedding layer."""
    if origin.is_model_input and origin.mask_value is None:
        return origin._replace(upstream=(*origin.upstream, f"the mask of '{layer_name}'"))
    return origin


def is_value_preserving(entry: KerasConfig, training: bool) -> bool:
    """Return whether the layer `entry` returns the elements of its input unchanged, and in order."""
    config, class_name = entry["config"], get_builtin_class_name(entry)
    if class_name == "TFOpLambda":
        class_name = config["function"].rpartition(".")[2]
    linear = class_name == "Activation" and config.get("activation") == "linear"
    return (
        linear
        or class_name in _IDENTITY_CLASSES
        or class_name in RESHAPE_CLASSES
        or (class_name in _NOISE_CLASSES and not training)
    )


def _propagate_origin(entry: KerasConfig, origins: Sequence[TensorOrigin], training: bool) -> list[TensorOrigin]:
    """Return the output origins of a non-recurrent layer, or [] if it transforms its input."""
    config, class_name, origin = entry["config"], get_builtin_class_name(entry), origins[0]
    if is_value_preserving(entry, training):
        return [] if origin.is_transposed and class_name not in (*_NOISE_CLASSES, *_IDENTITY_CLASSES) else [origin]
    if class_name in ("Permute", "Transpose"):
        axes = [0, *config["dims"]] if class_name == "Permute" else list(read_tuple(config.get("axes"))) or [2, 1, 0]
        if axes == sorted(axes) or axes == [0, 2, 1]:
            return [origin._replace(is_transposed=origin.is_transposed != (axes != sorted(axes)))]
    if class_name == "Masking":
        masked_origin = TensorOrigin(upstream=origin.upstream) if origin.call_index is not None else origin
        return [masked_origin._replace(mask_value=float(config.get("mask_value", 0)))]
    if class_name == "OneHot" or (class_name == "CategoryEncoding" and config.get("output_mode") == "one_hot"):
        return [TensorOrigin(is_model_input=origin.is_model_input, upstream=origin.upstream)]
    has_both_directions = list(origins) == [
        origin._replace(direction_index=direction_index, is_transposed=False) for direction_index in (0, 1)
    ]
    if class_name in _MERGE_MODES_BY_CLASS and has_both_directions and config.get("axis", -1) in (-1, 2):
        return [TensorOrigin(origin.call_index, _MERGE_MODES_BY_CLASS[class_name], upstream=origin.upstream)]
    return []


def split_node_arguments(node: Any) -> tuple[Any, KerasConfig]:
    """Return the positional and keyword arguments of an inbound node, in the Keras 2 or Keras 3 format."""
    if isinstance(node, dict) and "args" in node:
        return node["args"], node["kwargs"]
    first = node if isinstance(node, list) and isinstance(node[0], str) else node[0] if isinstance(node, list) else ()
    return node, first[3] if isinstance(first, list) and len(first) == 4 and isinstance(first[3], dict) else {}


def find_tensor_references(value: Any) -> Iterator[_TensorReference]:
    """Yield the tensor references in a config fragment, in order."""
    if isinstance(value, dict):
        if "keras_history" in value:
            layer, node, tensor = value["keras_history"]
            yield _TensorReference(layer, node, tensor, False)
        else:
            yield from find_tensor_references(list(value.values()))
    elif isinstance(value, list | tuple):
        if [type(part) for part in value[:3]] == [str, int, int]:
            if value[0] != "_CONSTANT_VALUE":
                yield _TensorReference(value[0], value[1], value[2], True)
        else:
            for part in value:
                yield from find_tensor_references(part)
