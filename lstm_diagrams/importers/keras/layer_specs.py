"""Describe the cells, recurrent layers and stacks of a Keras model, without reading their weights."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lstm_diagrams.runtime.layers import Array, MergeMode

type KerasConfig = Mapping[str, Any]


class KerasWeight(NamedTuple):
    """A weight array that is read on demand."""

    shape: tuple[int, ...]
    read: Callable[[], Array]


class LayerPathSegment(NamedTuple):
    """The path from a layer to a child layer: `getattr(layer, attribute)`, then its member `key`."""

    attribute: str
    key: str | int | None = None
    slot: str = ""  # the member's group name in a weights file: its class and a counter
    is_frozen: bool = False
    member_index: int = 0


type LayerPath = tuple[LayerPathSegment, ...]


class KerasCell(NamedTuple):
    """A recurrent cell or an embedding. `layer_path` locates its arrays in a weights file."""

    config: KerasConfig | None  # None for weights without a config
    kind: str = ""  # lstm, gru, rnn, conv_lstm or embedding; inferred from the shapes if there is no config
    layer_path: LayerPath = ()
    arrays: tuple[KerasWeight, ...] = ()


class RecurrentLayerSpec(NamedTuple):
    """A recurrent layer with one direction, or two for a Bidirectional. Each is one cell or stacked cells."""

    name: str
    directions: tuple[tuple[KerasCell, ...], ...] = ()
    go_backwards: bool = False
    merge: MergeMode | None = "concat"
    rejection_reason: str = ""  # the cause and the hint, if the layer cannot be evaluated
    notes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    is_stateful: bool = False
    has_computed_state: bool = False  # other layers compute its initial state


class KerasStack(NamedTuple):
    """Recurrent layers that feed one another, and the origin of the first layer's input."""

    layers: tuple[RecurrentLayerSpec, ...]
    has_unknown_source: bool = True  # no config records which layer feeds it
    tables: tuple[str, ...] = ()  # the names of the embeddings that feed it
    has_computed_input: bool = False  # upstream layers transform its input
    mask_value: float | None = None
    notes: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()  # the names of those layers
    input_names: frozenset[str] = frozenset()  # the model's inputs that it depends on; empty if unknown
    has_stateful_upstream: bool = False

    @property
    def has_config(self) -> bool:
        return self.layers[0].directions[0][0].config is not None

    @property
    def joined_name(self) -> str:
        """The layer names joined by "+", as the option `rnn` accepts them."""
        return "+".join(layer.name for layer in self.layers)


def read_tuple(value: Any) -> tuple[Any, ...]:
    """Deserialize the config `value` as a tuple, from any file format. Return () if it is not a tuple."""
    if isinstance(value, dict):
        value = value["items"] if "items" in value else value["config"]["value"]
    return tuple(value) if isinstance(value, list | tuple) else ()


def format_weights_path(layer_path: LayerPath) -> str:
    """Return the HDF5 group path of `layer_path` in a .weights.h5 file."""
    return "/".join(part for segment in layer_path for part in (segment.attribute, segment.slot) if part)


def get_input_width(layer: RecurrentLayerSpec) -> int | None:
    """Return the number of input features or channels of `layer`, or None if it is rejected."""
    return None if layer.rejection_reason else layer.directions[0][0].arrays[0].shape[-2]


def get_output_width(layer: RecurrentLayerSpec) -> int | None:
    """Return the number of output features or channels of `layer`, or None if it is rejected."""
    if layer.rejection_reason:
        return None
    units = [direction[-1].arrays[1].shape[-2] for direction in layer.directions]
    return sum(units) if layer.merge in ("concat", None) else units[0]


def has_matching_widths(first: RecurrentLayerSpec, second: RecurrentLayerSpec) -> bool:
    """Return whether the output width of `first` equals the input width of `second`."""
    return get_output_width(first) == get_input_width(second) is not None
