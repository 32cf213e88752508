"""Build the layers of one nn.LSTM, nn.GRU, nn.RNN or cell from its tensors."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.equations.activations import Activation
from lstm_diagrams.importers.pytorch.contents import LazyTensor
from lstm_diagrams.importers.pytorch.reparametrization import describe_parametrization, find_effective_weight
from lstm_diagrams.importers.standard_cells import CellKind, build_standard_direction
from lstm_diagrams.runtime.layers import Layer

_KINDS_BY_GATE_COUNT: dict[float, tuple[CellKind, str]] = {4: ("lstm", "ifgo"), 3: ("gru", "rzn"), 1: ("rnn", "h")}
_WEIGHT_KEY = re.compile(r"(?:parametrizations\.)?(?:weight|bias)_(?:ih|hh|hr)(?:_l(\d{1,9})(_reverse)?)?(?:$|[_.])")
CUSTOM_CELL_HINT = "For a custom cell, write its equations as a cell file (.toml) and set the option 'weights'."


class RecurrentWeights(NamedTuple):
    """A module's lazy tensors for each layer and direction, by name without the suffix, such as weight_ih."""

    kind: CellKind
    gate_order: str
    layers: list[list[dict[str, LazyTensor]]]
    unused_keys: list[str]  # keys that the built-in recurrence does not read

    @property
    def input_size(self) -> int:
        return self.layers[0][0]["weight_ih"].shape[1]

    @property
    def hidden_size(self) -> int:
        return self.layers[0][0]["weight_hh"].shape[0] // len(self.gate_order)

    @property
    def output_size(self) -> int:
        return self.layers[0][0]["weight_hh"].shape[1]

    @property
    def output_width(self) -> int:
        return self.output_size * len(self.layers[-1])

    def format_summary(self) -> str:
        """Return the module's kind and sizes, such as "LSTM, 3 → 4, 2 layers"."""
        words = [self.kind.upper(), f"{self.input_size} → {self.hidden_size}"]
        if "weight_hr" in self.layers[0][0]:
            words.append(f"projected to {self.output_size}")
        if len(self.layers) > 1:
            words.append(f"{len(self.layers)} layers")
        if len(self.layers[0]) > 1:
            words.append("bidirectional")
        return ", ".join(words)

    def read_layers(self, name: str, activation: Activation) -> tuple[Layer, ...]:
        """Read the tensors of the module `name`, and return its layers."""
        layers = []
        for directions in self.layers:
            passes = []
            for direction_index, tensors in enumerate(directions):
                arrays = {stem: tensor.read() for stem, tensor in tensors.items()}
                packed_weights = map(arrays.get, ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
                passes.append(
                    build_standard_direction(
                        self.kind,
                        self.gate_order,
                        *packed_weights,
                        candidate=activation,
                        projection=arrays.get("weight_hr"),
                        backward=bool(direction_index),
                    )
                )
            layers.append(Layer(tuple(passes), name=name))
        return tuple(layers)


def parse_recurrent_weights(module_tensors: Mapping[str, LazyTensor]) -> RecurrentWeights:
    """Group a module's tensors by layer and direction, and infer the cell kind from their shapes."""
    matches = [match for key in module_tensors if (match := _WEIGHT_KEY.match(key))]
    layer_count = max((int(match[1]) + 1 for match in matches if match[1]), default=0)
    if layer_count > limits.PYTORCH_LAYERS:
        raise Error(f"the layer count {layer_count:,} exceeds the limit of {limits.PYTORCH_LAYERS}.")
    directions = ("", "_reverse") if any(match[2] for match in matches) else ("",)
    suffixes = [[f"_l{layer_index}{direction}" for direction in directions] for layer_index in range(layer_count)] or [
        [""]
    ]
    stems = ["weight_ih", "weight_hh"]
    if any("bias_" in match[0] for match in matches):
        stems += ["bias_ih", "bias_hh"]
    if any("weight_hr" in match[0] for match in matches):
        stems.append("weight_hr")
    used_keys: set[str] = set()

    def get_weight(name: str) -> LazyTensor:
        if (result := find_effective_weight(name, module_tensors)) is None:
            if any(key.startswith((f"parametrizations.{name}.", f"{name}_orig")) for key in module_tensors):
                raise Error(describe_parametrization(name))
            raise Error(f"{name} is missing. Provide a file with all of the module's weights. {CUSTOM_CELL_HINT}")
        tensor, keys = result
        used_keys.update(keys)
        rank = 1 if name.startswith("bias") else 2
        if len(tensor.shape) != rank or 0 in tensor.shape:
            tensor.read()  # an unreadable tensor has an empty shape, and raises its cause
            raise Error(
                f"{name}: expected a non-empty tensor of rank {rank}, got shape {tensor.shape}. {CUSTOM_CELL_HINT}"
            )
        return tensor

    layers = [
        [{stem: get_weight(stem + suffix) for stem in stems} for suffix in layer_entries] for layer_entries in suffixes
    ]
    first_tensors = layers[0][0]
    row_count, unit_count = (
        first_tensors["weight_hh"].shape[0],
        first_tensors.get("weight_hr", first_tensors["weight_hh"]).shape[1],
    )
    if row_count / unit_count not in ((4,) if "weight_hr" in stems else _KINDS_BY_GATE_COUNT):
        raise Error(
            f"{row_count} weight rows for {unit_count} units match no LSTM, GRU or simple RNN. {CUSTOM_CELL_HINT}"
        )
    module = RecurrentWeights(
        *_KINDS_BY_GATE_COUNT[row_count / unit_count], layers, [key for key in module_tensors if key not in used_keys]
    )
    for layer_index, layer_entries in enumerate(layers):
        input_size = len(directions) * module.output_size if layer_index else module.input_size
        for tensors, suffix in zip(layer_entries, suffixes[layer_index], strict=True):
            for stem, expected_shape in (
                ("weight_ih", (row_count, input_size)),
                ("weight_hh", (row_count, module.output_size)),
            ):
                if tensors[stem].shape != expected_shape:
                    raise Error(
                        f"{stem}{suffix}: expected {expected_shape}, got {tensors[stem].shape}. {CUSTOM_CELL_HINT}"
                    )
    return module
