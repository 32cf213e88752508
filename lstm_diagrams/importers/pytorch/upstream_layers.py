"""Determine which layers change values before a recurrent module, where the model's forward cannot be run."""

import re
from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import NamedTuple

from lstm_diagrams.importers.pytorch.contents import CheckpointContents, is_ancestor, join_key
from lstm_diagrams.importers.pytorch.recurrent import RecurrentWeights
from lstm_diagrams.importers.upstream_layers import (
    LayerWidths,
    find_reachable_widths,
    find_upstream_candidates,
    format_uncertain_layer,
)

_IDENTITY_CLASS = re.compile("Dropout|^(Identity|Flatten|Unflatten)$")
_INPUT_STATISTIC = re.compile(r"(?i)(?:^|_)(?:mean|std|mu|sigma|min|max|scale|pe|pos)(?:$|_)")


class UpstreamLayers(NamedTuple):
    """The layers between the model's input, or its embedding, and a recurrent module."""

    layer_names: tuple[str, ...]
    is_certain: bool  # recorded in the file, not inferred from sizes
    input_width: int | None = None  # of the whole model, if it differs from the module's
    recurrent_names: tuple[str, ...] = ()  # the recurrent modules among the layers


def find_upstream(
    contents: CheckpointContents, name: str, modules: Mapping[str, RecurrentWeights], excluded_keys: Collection[str]
) -> UpstreamLayers:
    """Find the layers that precede `modules[name]`. `excluded_keys` are embeddings and initial states."""
    description = contents.modules.get(name)
    wiring = description.wiring if description else None
    certain_names = wiring.upstream_layers if wiring else _list_sequential_predecessors(contents, name)
    widths = _measure_layers(contents, name, modules, excluded_keys)
    feeders = _infer_predecessors(contents, name, modules[name], widths)
    input_width = _infer_input_width(widths, feeders, modules[name].input_size)
    recurrent_names = tuple(feeder for feeder in feeders if feeder in modules)
    if wiring or certain_names:
        return UpstreamLayers(certain_names, True, input_width, recurrent_names)
    return UpstreamLayers(tuple(map(format_uncertain_layer, feeders)), False, input_width, recurrent_names)


def _list_sequential_predecessors(contents: CheckpointContents, name: str) -> tuple[str, ...]:
    """List the layers before the module `name` in each enclosing nn.Sequential, after the last embedding."""
    names: list[str] = []
    parent = ""
    for key in name.split(".") if name else ():
        child = join_key(parent, key)
        if parent in contents.modules and contents.modules[parent].class_name == "Sequential":
            siblings = (sibling for sibling in contents.modules if sibling and sibling.rpartition(".")[0] == parent)
            for sibling in takewhile(child.__ne__, siblings):
                class_name = contents.modules[sibling].class_name
                if class_name == "Embedding":
                    names = []
                elif not _IDENTITY_CLASS.search(class_name):
                    names.append(f"'{sibling}' ({class_name})")
        parent = child
    return tuple(names)


def _measure_layers(
    contents: CheckpointContents, name: str, modules: Mapping[str, RecurrentWeights], excluded_keys: Collection[str]
) -> dict[str, LayerWidths]:
    """Return the widths of each layer except `name`, and of each tensor that may normalise the input."""
    input_size = modules[name].input_size
    widths = {}
    for key, tensor in contents.tensors.items():
        owner, _, tensor_name = key.rpartition(".")
        if not tensor.shape or key in excluded_keys or (len(tensor.shape) == 2 and "emb" in owner.lower()):
            continue
        if tensor_name in ("weight", "running_mean") and owner:
            widths[owner] = LayerWidths(tensor.shape[:2][-1], tensor.shape[0], len(tensor.shape) == 2)
        elif input_size in tensor.shape and _INPUT_STATISTIC.search(tensor_name) and "exp_avg" not in tensor_name:
            widths[key] = LayerWidths(input_size, input_size, False)
    for other_name, module in modules.items():
        if other_name != name:
            widths[other_name] = LayerWidths(module.input_size, module.output_width, False)
    return widths


def _infer_predecessors(
    contents: CheckpointContents, name: str, module: RecurrentWeights, widths: Mapping[str, LayerWidths]
) -> list[str]:
    """List the layers whose output width is the module's input width, except those inferred to be downstream."""
    downstream_widths = {module.output_width, *find_reachable_widths(widths.values(), module.output_width)}
    earlier_keys = list(takewhile(lambda key: not is_ancestor(name, key), contents.key_order))

    def is_downstream(layer_name: str) -> bool:
        is_later = bool(contents.key_order) and not any(is_ancestor(layer_name, key) for key in earlier_keys)
        return is_later and layer_name not in contents.tensors and widths[layer_name].input_width in downstream_widths

    feeders = find_upstream_candidates(widths, module.input_size, module.output_width)
    return [feeder for feeder in feeders if not is_downstream(feeder)]


def _infer_input_width(widths: Mapping[str, LayerWidths], feeders: Collection[str], layer_width: int) -> int | None:
    """Return the input width of the first layer in the chain that ends in `feeders`, or None if it is undetermined."""
    reversed_layers = [LayerWidths(layer.output_width, layer.input_width, layer.is_dense) for layer in widths.values()]
    chain_widths = {widths[feeder].input_width for feeder in feeders}
    chain_widths = chain_widths.union(*(find_reachable_widths(reversed_layers, width) for width in chain_widths))
    produced_widths = {layer.output_width for layer in widths.values() if layer.output_width != layer.input_width}
    return min(chain_widths - produced_widths - {layer_width}, default=None)
