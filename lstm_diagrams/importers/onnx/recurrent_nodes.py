"""Read the LSTM, GRU and RNN operators, and onnxruntime's quantized LSTM."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.equations.activations import Activation
from lstm_diagrams.importers.onnx.call_sites import CallSite, UnreadableModule
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator, NotConstantError
from lstm_diagrams.importers.onnx.graph import OnnxNode
from lstm_diagrams.importers.onnx.tensors import OnnxArray
from lstm_diagrams.importers.standard_cells import CellKind, build_standard_direction
from lstm_diagrams.runtime.layers import Array, LayerDirection

_QUANTIZED_LSTM = "com.microsoft.DynamicQuantizeLSTM"
_CELL_KINDS: dict[str, CellKind] = {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn", _QUANTIZED_LSTM: "lstm"}
_GATE_ORDERS = {"lstm": "iofg", "gru": "zrn", "rnn": "h"}
_WEIGHT_INPUT_INDICES = {
    "W": 1,
    "R": 2,
    "B": 3,
    "P": 7,
    "W_scale": 8,
    "W_zero_point": 9,
    "R_scale": 10,
    "R_zero_point": 11,
}
_BACKWARD_FLAGS = {b"forward": (False,), b"reverse": (True,), b"bidirectional": (False, True)}
_DEFAULT_ACTIVATIONS = {
    "lstm": {"gate": b"Sigmoid", "candidate": b"Tanh", "output": b"Tanh"},
    "gru": {"gate": b"Sigmoid", "candidate": b"Tanh"},
    "rnn": {"candidate": b"Tanh"},
}
# For each ONNX activation: our name, and the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[str, tuple[float | None, ...]]] = {
    **{name: (name, ()) for name in ("relu", "tanh", "sigmoid", "softsign", "softplus")},
    "affine": ("affine", (None, None)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "scaledtanh": ("scaled_tanh", (None, None)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "elu": ("elu", (1.0,)),
}
# The type of each attribute; a list type is written [element type].
_ATTRIBUTE_TYPES: dict[str, Any] = {"direction": bytes, "clip": float, "activations": [bytes]}
_ATTRIBUTE_TYPES |= {"activation_alpha": [float], "activation_beta": [float]}
_ATTRIBUTE_TYPES |= dict.fromkeys(("hidden_size", "layout", "output_sequence"), int)
_KIND_ATTRIBUTE_TYPES = {"lstm": {"input_forget": int}, "gru": {"linear_before_reset": int}, "rnn": {}}
_EXPORT_HINT = "Export the model again."


class _NodeConfig(NamedTuple):
    kind: CellKind
    backward: tuple[bool, ...]
    activations: tuple[Activation, ...]  # concatenated over the directions
    clip: float | None
    coupled: bool
    reset_after: bool


def find_recurrent_nodes(evaluator: ConstantEvaluator) -> Iterator[CallSite | UnreadableModule]:
    """Yield a CallSite for each recurrent node, or an UnreadableModule if the node is invalid."""
    for node_index, node in enumerate(evaluator.graph.nodes):
        if node.op in _CELL_KINDS:
            try:
                yield _create_call_site(evaluator, node_index, node)
            except Error as error:
                yield UnreadableModule(node.name, str(error))
        elif node.op.upper().endswith(("LSTM", "GRU", "RNN")):
            yield UnreadableModule(
                node.name, f"{node.op} is not a standard ONNX operator. Export with LSTM, GRU or RNN nodes."
            )


def _create_call_site(evaluator: ConstantEvaluator, node_index: int, node: OnnxNode) -> CallSite:
    kind, is_quantized = _CELL_KINDS[node.op], node.op == _QUANTIZED_LSTM
    config = _parse_config(kind, node.attributes)
    x, max_input_count = node.get_input(0), 12 if is_quantized else 8 if kind == "lstm" else 6
    if x is None or len(node.inputs) > max_input_count:
        raise Error(f"expected X and at most {max_input_count} inputs, got {len(node.inputs)} inputs. {_EXPORT_HINT}")
    shapes = {}
    for name in "WR":
        try:
            shapes[name] = evaluator.get_shape(node.get_input(_WEIGHT_INPUT_INDICES[name]))
        except NotConstantError as error:
            raise _create_weight_error(name, error) from None
        if len(shapes[name]) != 3 or min(shapes[name]) < 1:
            raise Error(f"expected a non-empty {name} of rank 3, got shape {shapes[name]}. {_EXPORT_HINT}")
    input_size, hidden_size = (shapes[name][1 if is_quantized else 2] for name in "WR")
    if node.attributes.get("hidden_size", hidden_size) != hidden_size:
        raise Error(f"hidden_size is {node.attributes['hidden_size']}, but R has {hidden_size} units. {_EXPORT_HINT}")
    if max(input_size, hidden_size) > limits.WIDTH:
        raise Error(f"input size {input_size:,} or hidden size {hidden_size:,} exceeds the limit of {limits.WIDTH:,}.")
    states = {name: value for name, index in (("h", 5), ("c", 6)) if (value := node.get_input(index))}
    return CallSite(
        node.name,
        kind,
        x,
        states,
        {name: (node_index, index) for index, name in enumerate(("all", "h", "c") if kind == "lstm" else ("all", "h"))},
        tuple(map(node.get_input, _WEIGHT_INPUT_INDICES.values())),
        config,
        input_size,
        hidden_size,
        partial(_create_directions, evaluator, node, config, input_size, hidden_size),
        direction_count=len(config.backward),
        is_batch_first=node.attributes.get("layout") == 1,
        lengths=node.get_input(4),
        is_quantized=is_quantized,
        is_forward=not any(config.backward),
    )


def _create_weight_error(name: str, error: NotConstantError) -> Error:
    return Error(f"the weight {name} {error}. Export the model with stored weights and constant folding.")


def _parse_config(kind: CellKind, attributes: Mapping[str, Any]) -> _NodeConfig:
    for name, value in attributes.items():
        if (expected_type := (_ATTRIBUTE_TYPES | _KIND_ATTRIBUTE_TYPES[kind]).get(name)) is None:
            raise Error(f"the attribute '{name}' is not defined for ONNX's {kind.upper()}. {_EXPORT_HINT}")
        if expected_type != (
            [*{type(item) for item in value}] or expected_type if isinstance(value, list) else type(value)
        ):
            raise Error(f"the attribute '{name}' has the wrong type ({type(value).__name__}). {_EXPORT_HINT}")
    backward, clip = _BACKWARD_FLAGS.get(attributes.get("direction", b"forward")), attributes.get("clip", math.inf)
    if backward is None:
        raise Error(
            "direction must be forward, reverse or bidirectional, got "
            f"{attributes['direction'][:60].decode(errors='replace')!r}. {_EXPORT_HINT}"
        )
    for name in ("layout", "input_forget"):
        if attributes.get(name, 0) not in (0, 1):
            raise Error(f"{name} must be 0 or 1, got {attributes[name]}. {_EXPORT_HINT}")
    if not clip > 0:
        raise Error(f"clip must be positive, got {clip:g}. {_EXPORT_HINT}")
    return _NodeConfig(
        kind,
        backward,
        _parse_activations(kind, len(backward), attributes),
        _round_to_shortest_decimal(clip) if clip < np.finfo(np.float32).max else None,
        bool(attributes.get("input_forget")),
        bool(attributes.get("linear_before_reset")),
    )


def _round_to_shortest_decimal(number: float) -> float:
    """Return the shortest decimal that rounds to the float32 `number`: 0.2, not 0.20000000298."""
    return float(str(np.float32(number)))


def _parse_activations(kind: CellKind, direction_count: int, attributes: Mapping[str, Any]) -> tuple[Activation, ...]:
    defaults = list(_DEFAULT_ACTIVATIONS[kind].values()) * direction_count
    names = attributes.get("activations") or defaults
    if kind == "rnn" and len(names) == 2:  # the operator's own default has two, whatever the direction
        names = names[:direction_count]
    if len(names) != len(defaults):
        raise Error(f"expected {len(defaults)} activations, got {len(names)}. {_EXPORT_HINT}")
    # An alpha or beta is consumed only by an activation that has that parameter.
    parameter_iterators = [
        iter(attributes.get(f"activation_{parameter_name}", ())) for parameter_name in ("alpha", "beta")
    ]
    activations = []
    for name in (name.decode(errors="replace") for name in names):
        if name.lower() not in _ACTIVATIONS:
            raise Error(f"the activation '{name}' is not defined by ONNX. {_EXPORT_HINT}")
        function, default_parameters = _ACTIVATIONS[name.lower()]
        parameters: list[Any] = [
            next(iterator, default) for iterator, default in zip(parameter_iterators, default_parameters, strict=False)
        ]
        if not all(parameter is not None and math.isfinite(parameter) for parameter in parameters):
            raise Error(
                f"the activation {name} needs a finite value in activation_alpha or activation_beta. {_EXPORT_HINT}"
            )
        activations.append(Activation(function, tuple(map(_round_to_shortest_decimal, parameters))))
    return tuple(activations)


def _create_directions(
    evaluator: ConstantEvaluator,
    node: OnnxNode,
    config: _NodeConfig,
    input_size: int,
    hidden_size: int,
    states: Mapping[str, Array],
) -> tuple[LayerDirection, ...]:
    arrays = {}
    for name, index in _WEIGHT_INPUT_INDICES.items():
        try:
            if value := node.get_input(index):
                arrays[name] = evaluator[value]
        except NotConstantError as error:
            raise _create_weight_error(name, error) from None
    if node.op == _QUANTIZED_LSTM:
        arrays |= {name: _dequantize_weight(name, arrays) for name in "WR"}
    order, roles, direction_count = _GATE_ORDERS[config.kind], _DEFAULT_ACTIVATIONS[config.kind], len(config.backward)
    row_count = len(order) * hidden_size
    for name, shape in {
        "W": (row_count, input_size),
        "R": (row_count, hidden_size),
        "B": (2 * row_count,),
        "P": (3 * hidden_size,),
    }.items():
        if name in arrays and arrays[name].shape != (direction_count, *shape):
            raise Error(
                f"expected {name} of shape {(direction_count, *shape)}, got {arrays[name].shape}. {_EXPORT_HINT}"
            )
    directions = []
    for direction_index, backward in enumerate(config.backward):
        functions: dict[str, Any] = dict(zip(roles, config.activations[direction_index * len(roles) :], strict=False))
        biases = np.split(arrays["B"][direction_index], 2) if "B" in arrays else []
        has_peepholes = "P" in arrays and arrays["P"].any()  # some exporters write zeros for a cell that has none
        directions.append(
            build_standard_direction(
                config.kind,
                order,
                arrays["W"][direction_index],
                arrays["R"][direction_index],
                *biases,
                **functions,
                reset_after=config.reset_after,
                peepholes=dict(zip("iof", np.split(arrays["P"][direction_index], 3), strict=True))
                if has_peepholes
                else None,
                coupled=config.coupled,
                clip=config.clip,
                initial={name: state[direction_index] for name, state in states.items()},
                backward=backward,
            )
        )
    return tuple(directions)


def _dequantize_weight(name: str, arrays: Mapping[str, OnnxArray]) -> OnnxArray:
    """Dequantize the weight `name`, which is stored transposed, with a scale per direction or per row."""
    matrix = arrays[name].transpose(0, 2, 1).astype(np.float32)
    parts = []
    for key in (f"{name}_zero_point", f"{name}_scale"):
        if key not in arrays or arrays[key].shape not in (matrix.shape[:1], matrix.shape[:2]):
            raise Error(f"{key} is missing or does not match the shape of {name}. Quantize the model again.")
        parts.append(arrays[key].astype(np.float32).reshape(len(matrix), -1, 1))
    with np.errstate(all="ignore"):
        return np.asarray((matrix - parts[0]) * parts[1])
