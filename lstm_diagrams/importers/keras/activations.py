"""Resolve a Keras cell's activation functions from its config or from the options."""

import math
from typing import Any

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.equations.activations import Activation, parse_activation
from lstm_diagrams.importers.keras.layer_config import get_builtin_class_name
from lstm_diagrams.importers.keras.layer_specs import KerasConfig
from lstm_diagrams.importers.standard_cells import SIGMOID, CellKind
from lstm_diagrams.ir.operations import find_function_name

_HARD_SIGMOID_SLOPES = {"2": 0.2, "3": 1 / 6}  # by Keras major version
_CONFIG_KEYS = {"activation": "activation", "gate_activation": "recurrent_activation"}
# Any other name refers to a user-defined function.
_BUILTIN_NAMES = (
    "celu elu exponential gelu hard_shrink hard_silu hard_swish hard_tanh linear log_sigmoid log_softmax mish relu "
    "relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus sparse_sigmoid sparsemax squareplus "
    "swish tanh tanh_shrink"
)
_EXPRESSIONS_BY_NAME = {name: name for name in _BUILTIN_NAMES.split()} | {"leaky_relu": "leaky_relu(0.2)"}
ACTIVATION_NAMES = frozenset({*_EXPRESSIONS_BY_NAME, "hard_sigmoid", "glu"})


def read_option_activations(
    kind: CellKind, options: ModelOptions, version: str | None
) -> tuple[Activation, Activation]:
    """Return the candidate and gate activations from `options`, for weights that have no config."""
    candidate, gate = (_parse_option(name, options, version) for name in _CONFIG_KEYS)
    is_gate_ambiguous = gate is None and kind != "rnn" and str(version).startswith("2.")
    if candidate is None or is_gate_ambiguous:
        missing = {}
        if candidate is None:
            missing["activation"] = "Keras's default is tanh"
        if is_gate_ambiguous:
            missing["gate_activation"] = "Keras 2 had both sigmoid and hard_sigmoid as defaults"
        hint = " and ".join(f"{format_option(name)} ({default})" for name, default in missing.items())
        raise Error(f"the file does not record its activations. Set {hint}.", next(iter(missing)))
    return candidate, gate or SIGMOID


def read_config_activation(config: KerasConfig, name: str, options: ModelOptions, version: str | None) -> Activation:
    """Return the activation in `config` for the option `name`. Raise an error if the option contradicts it."""
    serialized, requested = _unwrap_builtin_function(config[_CONFIG_KEYS[name]]), _parse_option(name, options, version)
    if serialized == "hard_sigmoid":
        if requested and requested.function == serialized and _get_hard_sigmoid_slope(version) is None:
            return requested
        activation: Activation | None = _create_hard_sigmoid(name, version)
    else:
        activation = (
            _parse_activation_layer(serialized)
            if isinstance(serialized, dict)
            else _parse_activation_name(serialized or "linear")
        )
    if activation is None:
        if isinstance(serialized, dict):
            serialized = (
                serialized["config"] if isinstance(serialized.get("config"), str) else serialized.get("class_name")
            )
        raise Error(
            f"its {_CONFIG_KEYS[name]} '{str(serialized)[:60]}' is not a supported function. "
            f"Define the cell in a cell file (.toml), and pass its weights with {format_option('weights')}."
        )
    if requested and not _is_same_activation(requested, activation):
        skip_or_reject(
            f"{format_option(name, getattr(options, name))} contradicts the model's config, which has "
            f"{activation.format_call('v')}. Omit the option.",
            name,
        )
    return activation


def _is_same_activation(first: Activation, second: Activation) -> bool:
    return first.function == second.function and all(map(math.isclose, first.settings, second.settings))


def _parse_option(name: str, options: ModelOptions, version: str | None) -> Activation | None:
    text = getattr(options, name)
    if text is None:
        return None
    has_no_slope = find_function_name(text.strip()) == "hard_sigmoid"
    return (
        _create_hard_sigmoid(name, version)
        if has_no_slope
        else parse_activation(_EXPRESSIONS_BY_NAME.get(text, text), name)
    )


def _get_hard_sigmoid_slope(version: str | None) -> float | None:
    return _HARD_SIGMOID_SLOPES.get(str(version).partition(".")[0])


def _create_hard_sigmoid(name: str, version: str | None) -> Activation:
    if (slope := _get_hard_sigmoid_slope(version)) is None:
        raise Error(
            "the file has no keras_version, which determines the slope of hard_sigmoid. "
            f"Use {format_option(name, 'hard_sigmoid(0.2)')} for Keras 2, "
            f"or {format_option(name, 'hard_sigmoid(1/6)')} for Keras 3.",
            name,
        )
    return Activation("hard_sigmoid", (slope, 0.5))


def _unwrap_builtin_function(serialized: Any) -> Any:
    """Return the name of a serialized Keras or TensorFlow function, except gelu, which differs between them."""
    is_function = (
        isinstance(serialized, dict)
        and serialized.get("class_name") == "function"
        and get_builtin_class_name(serialized)
    )
    return serialized["config"] if is_function and serialized["config"] != "gelu" else serialized


def _parse_activation_name(name: Any) -> Activation | None:
    return parse_activation(_EXPRESSIONS_BY_NAME[name]) if name in _EXPRESSIONS_BY_NAME else None


def _parse_activation_layer(entry: KerasConfig) -> Activation | None:
    """Parse an activation that is serialized as a layer, such as LeakyReLU(0.1)."""
    class_name, config = get_builtin_class_name(entry), entry["config"]
    if class_name == "LeakyReLU":
        return Activation("leaky_relu", (float(config.get("negative_slope", config.get("alpha"))),))
    if class_name == "ELU":
        return Activation("elu", (float(config["alpha"]),))
    if class_name == "Activation" and isinstance(config["activation"], str):
        return _parse_activation_name(config["activation"])
    if class_name == "ReLU" and not config.get("threshold"):
        slope, max_value = config.get("negative_slope"), config.get("max_value")
        if max_value is None:
            return Activation("leaky_relu", (float(slope),)) if slope else Activation("relu")
        return None if slope else Activation("clip", (0, float(max_value)))
    return None
