"""Group a file's datasets into cells, embeddings and other layers, for the .weights.h5 and legacy .h5 layouts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby, takewhile
from typing import Any, NamedTuple

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.keras.hdf5 import Hdf5Listing
from lstm_diagrams.importers.keras.layer_config import format_custom_cell_error
from lstm_diagrams.importers.keras.layer_specs import KerasCell, KerasWeight, LayerPath, format_weights_path

_CELL_NAME = re.compile(r".*cells?(_\d+)*")
_BUILTIN_CELL_NAME = re.compile(r"((lstm|gru|simple_rnn)_cell|stacked_rnn_cells)(_\d+)*")
_BUILTIN_LAYER_NAME = re.compile(
    rf"(lstm|gru|simple_rnn|rnn|bidirectional|time_distributed|cu_dnn\w+|{_BUILTIN_CELL_NAME.pattern})(_\d+)?"
)
_SEQUENTIAL_NAME = re.compile(r"(sequential|pipeline)(_\d+)*")
_DIRECTION_INDICES = {"forward_layer": 0, "backward_layer": 1}


class LayerWeights(NamedTuple):
    """The arrays of one cell, embedding or other layer, and the path of the layer that owns them."""

    role: str  # cell, embedding or other
    layer: str
    arrays: tuple[KerasWeight, ...]
    names: tuple[str, ...]  # of the layer; messages use the first
    direction_index: int = 0
    rejection_reason: str = ""
    member: str = ""  # for stacked cells with no recorded order: the class and a counter
    is_in_sequential: bool = False  # the file shows that a Sequential model holds this cell's layer


class WeightLayout(NamedTuple):
    """All weights of a file, by path. Only the legacy .h5 layout records the order of its layers."""

    weights_by_path: Mapping[str, LayerWeights]
    is_ordered: bool


def read_layout(listing: Hdf5Listing, source: object) -> WeightLayout:
    """Group the datasets of `listing` by layer, excluding the optimizer's variables."""
    for root in ("model_weights/", ""):
        if layers := _read_name_list(listing.groups.get(root.rstrip("/"), {}), "layer_names"):
            return WeightLayout(dict(_group_by_layer_names(listing, root, layers)), is_ordered=True)
    if not any(path.rpartition("/")[2] == "vars" for path in listing.groups):
        raise Error(f"{source}: the HDF5 file has no Keras weights. Save the model with model.save('model.keras').")
    return WeightLayout(dict(_group_by_path(listing)), is_ordered=False)


def locate_weights(layout: WeightLayout, cells: Sequence[KerasCell]) -> dict[LayerPath, str]:
    """Map the layer path of each of `cells` to its key in `layout.weights_by_path`."""
    if not layout.is_ordered:
        weight_paths = {
            cell.layer_path: path
            for cell in cells
            if (path := format_weights_path(cell.layer_path)) in layout.weights_by_path
        }
        # A layer that two nested models share is saved only in the first.
        paths_by_segments = {_get_innermost_segments(layer_path): path for layer_path, path in weight_paths.items()}
        return {
            cell.layer_path: paths_by_segments[segments]
            for cell in cells
            if (segments := _get_innermost_segments(cell.layer_path)) in paths_by_segments
        } | weight_paths
    requested_paths: defaultdict[tuple[str, str], list[LayerPath]] = defaultdict(list)
    for layer_path, kind in {cell.layer_path: cell.kind for cell in cells if cell.layer_path}.items():
        requested_paths[str(layer_path[0].key), "embedding" if kind == "embedding" else "cell"].append(layer_path)
    paths = defaultdict(list)
    for path, layer_weights in layout.weights_by_path.items():
        paths[path.rpartition("#")[0], layer_weights.role].append(path)
    # Within a layer, Keras saves weights by index, with frozen weights last.
    return {
        layer_path: path
        for key, layer_paths in requested_paths.items()
        if len(layer_paths) == len(paths[key])
        for layer_path, path in zip(sorted(layer_paths, key=_get_save_order_key), paths[key], strict=True)
    }


def _get_innermost_segments(layer_path: LayerPath) -> tuple[object, ...]:
    start = max((index for index, segment in enumerate(layer_path) if segment.attribute == "layers"), default=0)
    return tuple((segment.attribute, segment.key) for segment in layer_path[start:])


def _get_save_order_key(layer_path: LayerPath) -> tuple[bool, list[int]]:
    return any(segment.is_frozen for segment in layer_path), [segment.member_index for segment in layer_path]


def _group_by_path(listing: Hdf5Listing) -> Iterator[tuple[str, LayerWeights]]:
    def get_saved_name(path: str) -> Any:
        return listing.groups.get(f"{path}/vars".lstrip("/"), {}).get("name")

    for group in listing.groups:
        *parts, last = group.split("/")
        if last != "vars" or "optimizer" in parts:
            continue
        keys = takewhile(listing.datasets.__contains__, (f"{group}/{index}" for index in count()))
        path, arrays = "/".join(parts), tuple(listing.datasets[key] for key in keys)
        slot, saved_name = "".join(parts[-1:]), get_saved_name(path) or ""
        is_cell = _CELL_NAME.fullmatch(slot) or _BUILTIN_CELL_NAME.fullmatch(saved_name) or slot.startswith("cu_dnn")
        if (is_cell or slot in _DIRECTION_INDICES) and len(arrays) > 1:  # a CuDNN layer is its own cell
            member = slot if parts[-2:-1] == ["cells"] else ""
            if member:
                del parts[-2:]
            del parts[len(parts) - (parts[-1:] == ["cell"]) :]
            direction_index = _DIRECTION_INDICES[parts.pop()] if parts and parts[-1] in _DIRECTION_INDICES else 0
            layer, rejection_reason = "/".join(parts), ""
            if parts[-2:-1] == ["layers"] and not _BUILTIN_LAYER_NAME.fullmatch(parts[-1]):
                rejection_reason = format_custom_cell_error(f"the class of '{parts[-1]}'")
            elif saved_name and not _BUILTIN_CELL_NAME.fullmatch(saved_name) and not _is_builtin_cell_slot(slot):
                rejection_reason = format_custom_cell_error(f"its cell, '{saved_name}',")
            parent_names = ("".join(parts[-3:-2]), get_saved_name("/".join(parts[:-2])) or "")
            is_in_sequential = parts[-2:-1] == ["layers"] and any(map(_SEQUENTIAL_NAME.fullmatch, parent_names))
            short_path = "/".join(part for part in parts if part != "layers")
            names = tuple(dict.fromkeys(filter(None, (get_saved_name(layer), short_path)))) or (slot,)
            yield (
                path,
                LayerWeights("cell", layer, arrays, names, direction_index, rejection_reason, member, is_in_sequential),
            )
        elif parts and not (is_cell or _DIRECTION_INDICES.keys() & parts):
            is_table = "emb" in f"{slot} {saved_name}".lower() and [len(array.shape) for array in arrays] == [2]
            # Under `layers` the slot is the class name, which is more informative than the layer's name.
            names = (slot,) if parts[-2:-1] == ["layers"] and not is_table else (saved_name or slot, slot)
            yield path, LayerWeights("embedding" if is_table else "other", path, arrays, names)


def _is_builtin_cell_slot(slot: str) -> bool:
    return bool(_BUILTIN_CELL_NAME.fullmatch(slot)) or slot.startswith("cu_dnn")


def _read_name_list(attributes: Mapping[str, Any], key: str) -> list[str]:
    """Return the list `key` of `attributes`. Keras splits a long list into numbered attributes."""
    keys = [key] if key in attributes else takewhile(attributes.__contains__, (f"{key}{index}" for index in count()))
    return [name for chunk_key in keys for name in attributes[chunk_key]]


def _group_by_layer_names(listing: Hdf5Listing, root: str, layers: Sequence[str]) -> Iterator[tuple[str, LayerWeights]]:
    # A Functional model lists an InputLayer first, and a subclassed one puts its own name before each weight's.
    is_functional = not _read_name_list(listing.groups[root + layers[0]], "weight_names") and "masking" not in layers[0]
    for outer_name in layers:
        names = _read_name_list(listing.groups[root + outer_name], "weight_names")
        if not names:
            yield f"{outer_name}#", LayerWeights("other", outer_name, (), (outer_name,))
        bidirectional_scope = None
        for index, (owner, weights) in enumerate(_split_weights_by_owner(names)):
            arrays = tuple(listing.datasets[f"{root}{outer_name}/{weight}"] for weight in weights)
            kinds, parts = [_get_weight_kind(weight) for weight in weights], owner.split("/")
            if "recurrent_kernel" in kinds:
                classes = list(takewhile(_CELL_NAME.fullmatch, reversed(parts)))
                parts = parts[: len(parts) - len(classes)] or [outer_name]
                custom_classes = [
                    name for name in classes if not _BUILTIN_CELL_NAME.fullmatch(name) and name != outer_name
                ]
                direction_index = 0
                if parts[-1].startswith("forward_") and parts[-1] != outer_name:
                    parts = bidirectional_scope = parts[:-1]
                elif parts[:-1] == bidirectional_scope:
                    parts, direction_index = parts[:-1], 1
                # TensorFlow 1 added a suffix each time a scope was entered: 'lstm_1' becomes 'lstm_1_2'.
                inner_name = "".join(parts[-1:])
                name = (
                    outer_name
                    if re.fullmatch(rf"({re.escape(outer_name)}(_\d+)?)?", inner_name)
                    else f"{outer_name}/{inner_name}"
                )
                rejection_reason = (
                    format_custom_cell_error(f"its cell, '{custom_classes[0]}',") if custom_classes else ""
                )
                scope = owner.partition("/")[0]
                is_in_sequential = bool(_SEQUENTIAL_NAME.fullmatch(scope)) or (
                    not is_functional and name == outer_name and scope.startswith(outer_name)
                )
                yield (
                    f"{outer_name}#{index}",
                    LayerWeights(
                        "cell", name, arrays, (name,), direction_index, rejection_reason, "", is_in_sequential
                    ),
                )
            else:
                name = outer_name if len(weights) == len(names) else f"{outer_name}/{parts[-1]}"
                yield (
                    f"{outer_name}#{index}",
                    LayerWeights("embedding" if "embeddings" in kinds else "other", name, arrays, (name,)),
                )


def _get_weight_kind(weight: str) -> str:
    return re.sub(r"(_\d+)?(:\d+)?$", "", weight.rpartition("/")[2])


def _split_weights_by_owner(weights: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Split the names of `weights` into groups wherever the owning layer changes or a new kernel begins."""
    for owner, owner_weights in groupby(weights, lambda weight: weight.rpartition("/")[0]):
        group: list[str] = []
        for weight in owner_weights:
            if group and _get_weight_kind(weight) == "kernel":
                yield owner, group
                group = []
            group.append(weight)
        yield owner, group
