"""Parse one layer's config into its cells, its directions and the paths of their weights."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from lstm_diagrams.common.errors import format_option
from lstm_diagrams.importers.keras.layer_specs import (
    KerasCell,
    KerasConfig,
    LayerPath,
    LayerPathSegment,
    RecurrentLayerSpec,
)

CONV_LSTM_CLASSES = ("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
_KINDS_BY_LAYER_CLASS = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "rnn", "CuDNNLSTM": "lstm", "CuDNNGRU": "gru"}
KINDS_BY_CELL_CLASS = {"LSTMCell": "lstm", "GRUCell": "gru", "SimpleRNNCell": "rnn"}
_CELL_CLASSES = ("StackedRNNCells", *KINDS_BY_CELL_CLASS)
_CUDNN_CONFIG = {"activation": "tanh", "recurrent_activation": "sigmoid", "reset_after": True}


def format_custom_cell_error(description: str) -> str:
    """Return the error message for a user-defined cell class."""
    return (
        f"{description} is not a standard LSTM, GRU, SimpleRNN or ConvLSTM. Define the cell in a cell file (.toml), "
        f"and pass its weights with {format_option('weights')}."
    )


def get_builtin_class_name(entry: KerasConfig) -> str:
    """Return the class name of `entry` if it is built into Keras, and "" for a user-defined class."""
    package = (entry.get("module") or "").partition(".")[0]
    is_builtin = package in ("keras", "tf_keras", "keras_core", "tensorflow") or not (
        package or entry.get("registered_name")
    )
    return entry["class_name"] if is_builtin else ""


def is_embedding(entry: KerasConfig) -> bool:
    """Return whether `entry` is a built-in layer that looks up token ids in a table."""
    return get_builtin_class_name(entry) in ("Embedding", "ReversibleEmbedding")


def list_member_segments(attribute: str, entries: Sequence[KerasConfig]) -> Iterator[LayerPathSegment]:
    """Yield a path segment for each of `entries`, with its group name in a weights file: lstm, dense, lstm_1."""
    slot_counts: Counter[str] = Counter()
    for index, entry in enumerate(entries):
        slot = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", entry["class_name"]))
        slot = re.sub("([a-z])([A-Z])", r"\1_\2", slot).lower()
        key = entry["config"].get("name", entry.get("name", index)) if attribute == "layers" else index
        yield LayerPathSegment(
            attribute, key, f"{slot}_{slot_counts[slot]}" if slot_counts[slot] else slot, _is_frozen(entry), index
        )
        slot_counts[slot] += 1


def _is_frozen(entry: KerasConfig) -> bool:
    return entry["config"].get("trainable") is False


def is_recurrent(entry: KerasConfig) -> bool:
    """Return whether `entry` is a built-in or user-defined recurrent layer or cell."""
    config = entry["config"]
    return (
        "go_backwards" in config
        or {"layer", "merge_mode"} <= config.keys()
        or get_builtin_class_name(entry) in _CELL_CLASSES
    )


def parse_recurrent_layer(
    entry: KerasConfig, layer_path: LayerPath, name: str, batch_shape: object = None
) -> RecurrentLayerSpec:
    """Parse the config entry of a recurrent layer. `batch_shape` is its input's, for an entry that lacks it."""
    config, direction_entries = entry["config"], [(entry, layer_path)]
    if get_builtin_class_name(entry) == "Bidirectional":
        entries_by_attribute = {
            "forward_layer": config["layer"],
            "backward_layer": config.get("backward_layer") or config["layer"],
        }
        direction_entries = [
            (
                direction_entry,
                (*layer_path, LayerPathSegment(direction, is_frozen=_is_frozen(direction_entry), member_index=index)),
            )
            for index, (direction, direction_entry) in enumerate(entries_by_attribute.items())
        ]
    batch_shape = (entry.get("build_config") or {}).get("input_shape") or batch_shape
    directions = tuple(tuple(_parse_cells(*direction_entry, batch_shape)) for direction_entry in direction_entries)
    custom_classes = [cell.kind for direction in directions for cell in direction if cell.config is None]
    merge = config.get("merge_mode", "concat")
    if merge not in ("concat", "sum", "ave", "mul", None):
        raise ValueError(f"unknown merge_mode {merge}")
    forward_config = direction_entries[0][0]["config"]
    return RecurrentLayerSpec(
        name,
        directions,
        bool(forward_config.get("go_backwards")),
        merge,
        format_custom_cell_error(f"the class {custom_classes[0]}") if custom_classes else "",
        (f"'{name}' is stateful: its first window starts from zero.",) if forward_config.get("stateful") else (),
        tuple(
            direction_entry["config"]["name"].removeprefix("forward_")
            for direction_entry, _ in direction_entries[:1]
            if direction_entry is not entry
        ),
        bool(forward_config.get("stateful")),
    )


def _parse_cells(entry: KerasConfig, layer_path: LayerPath, batch_shape: object = None) -> Iterator[KerasCell]:
    config, class_name = entry["config"], get_builtin_class_name(entry)
    if class_name == "RNN":
        yield from _parse_cells(config["cell"], (*layer_path, LayerPathSegment("cell")))
    elif class_name == "StackedRNNCells":
        for cell, segment in zip(config["cells"], list_member_segments("cells", config["cells"]), strict=True):
            yield from _parse_cells(cell, (*layer_path, segment))
    elif class_name in KINDS_BY_CELL_CLASS:
        yield KerasCell(config, KINDS_BY_CELL_CLASS[class_name], layer_path)
    elif class_name in ("CuDNNLSTM", "CuDNNGRU"):
        yield KerasCell({**config, **_CUDNN_CONFIG}, _KINDS_BY_LAYER_CLASS[class_name], layer_path)
    elif class_name in CONV_LSTM_CLASSES:
        yield KerasCell({"batch_shape": batch_shape, **config}, "conv_lstm", (*layer_path, LayerPathSegment("cell")))
    elif class_name in _KINDS_BY_LAYER_CLASS:
        yield KerasCell(config, _KINDS_BY_LAYER_CLASS[class_name], (*layer_path, LayerPathSegment("cell")))
    else:
        yield KerasCell(None, entry["class_name"], layer_path)
