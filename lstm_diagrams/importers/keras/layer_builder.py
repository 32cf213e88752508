"""Validate the weights of Keras layers, and convert them to the layers of a `Model`."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.keras.activations import read_config_activation, read_option_activations
from lstm_diagrams.importers.keras.conv_lstm import (
    build_conv_lstm_direction,
    has_conv_lstm_shapes,
    is_image_layout_changed,
)
from lstm_diagrams.importers.keras.layer_config import format_custom_cell_error
from lstm_diagrams.importers.keras.layer_specs import KerasCell, KerasConfig, KerasWeight, RecurrentLayerSpec
from lstm_diagrams.importers.standard_cells import SIGMOID, TANH, CellKind, build_standard_direction
from lstm_diagrams.runtime.layers import Array, Layer, LayerDirection

_KINDS_BY_BLOCK_COUNT: dict[int, CellKind] = {4: "lstm", 3: "gru", 1: "rnn"}
_GATE_ORDERS = {"lstm": "ifgo", "gru": "zrn", "rnn": "h"}


def count_gate_blocks(cell: KerasCell) -> int | None:
    """Return the number of gate blocks, or None unless `cell` has two kernels and an optional bias."""
    shapes = [array.shape for array in cell.arrays]
    if len(shapes) not in (2, 3) or any(len(shape) != 2 or 0 in shape for shape in shapes[:2]):
        return None
    (_, columns), (units, recurrent_columns) = shapes[:2]
    block_count = columns // units
    bias_shapes: dict[int, list[tuple[int, ...]]] = {
        4: [(columns,), (2 * columns,)],
        3: [(columns,), (2 * columns,), (2, columns)],
        1: [(columns,)],
    }
    is_standard = block_count in _KINDS_BY_BLOCK_COUNT and columns == recurrent_columns == block_count * units
    return block_count if is_standard and all(shape in bias_shapes[block_count] for shape in shapes[2:]) else None


def attach_weights(
    layer: RecurrentLayerSpec, get_arrays: Callable[[KerasCell], tuple[KerasWeight, ...]]
) -> RecurrentLayerSpec:
    """Return `layer` with the arrays of each cell attached and validated."""
    directions = tuple(
        tuple(cell._replace(arrays=get_arrays(cell)) for cell in direction) for direction in layer.directions
    )
    return validate_layer(layer._replace(directions=directions))


def validate_layer(layer: RecurrentLayerSpec) -> RecurrentLayerSpec:
    """Set `rejection_reason` if the arrays of `layer` are not a standard cell's, or do not match its config."""
    for cell in (cell for direction in layer.directions for cell in direction if not layer.rejection_reason):
        block_count, config, shapes = count_gate_blocks(cell), cell.config, [array.shape for array in cell.arrays]
        if config is None and block_count is None:
            return layer._replace(
                rejection_reason=format_custom_cell_error(
                    f"a cell with weights of the shapes {str(shapes)[1:-1][:200]}"
                )
            )
        if not shapes:
            return layer._replace(
                rejection_reason="it has no weights. Build the model by calling it once, then save it."
            )
        if config is not None and not _is_consistent_with_config(cell, config):
            rejection_reason = f"the weight shapes {str(shapes)[1:-1][:200]} do not match its config. Save it again."
            return layer._replace(rejection_reason=rejection_reason)
    if not layer.rejection_reason and not _has_consistent_widths(layer):
        return layer._replace(rejection_reason="the input and output sizes of its cells do not match. Save it again.")
    return layer


def _is_consistent_with_config(cell: KerasCell, config: KerasConfig) -> bool:
    if cell.kind == "conv_lstm":
        return has_conv_lstm_shapes(cell)
    block_count, shapes = count_gate_blocks(cell), [array.shape for array in cell.arrays]
    has_bias = len(shapes) == 3
    return (
        block_count is not None
        and (_KINDS_BY_BLOCK_COUNT[block_count], shapes[1][0]) == (cell.kind, config.get("units"))
        and has_bias == bool(config.get("use_bias", True))
        and not (block_count == 3 and has_bias and (shapes[2] != shapes[1][1:]) != bool(config.get("reset_after")))
    )


def _has_consistent_widths(layer: RecurrentLayerSpec) -> bool:
    directions = [
        [(cell.arrays[0].shape[-2], cell.arrays[1].shape[-2]) for cell in direction] for direction in layer.directions
    ]
    input_widths, output_widths = (
        {direction[0][0] for direction in directions},
        {direction[-1][1] for direction in directions},
    )
    is_chained = all(first[1] == second[0] for direction in directions for first, second in pairwise(direction))
    return is_chained and len(input_widths) == 1 and (len(output_widths) == 1 or layer.merge in ("concat", None))


def summarize_layer(layer: RecurrentLayerSpec) -> str:
    """Return a short description of `layer`, such as "bidirectional LSTM 3 → 4"."""
    if not layer.directions[0][0].arrays and layer.directions[0][0].config:
        return "not built"
    if any(count_gate_blocks(cell) is None and not _is_conv_lstm(cell) for cell in layer.directions[0]):
        return "a non-standard cell"
    description = ", ".join(map(_summarize_cell, layer.directions[0]))
    if len(layer.directions) == 2:
        return f"bidirectional {description}"
    return f"backward {description}" if layer.go_backwards else description


def _is_conv_lstm(cell: KerasCell) -> bool:
    return cell.kind == "conv_lstm" and has_conv_lstm_shapes(cell)


def _summarize_cell(cell: KerasCell) -> str:
    name = "ConvLSTM" if _is_conv_lstm(cell) else _KINDS_BY_BLOCK_COUNT[count_gate_blocks(cell) or 1].upper()
    return f"{name} {cell.arrays[0].shape[-2]} → {cell.arrays[1].shape[-2]}"


def is_half_precision(layer: RecurrentLayerSpec) -> bool:
    """Return whether Keras computes `layer` in float16 or bfloat16."""
    policies = [cell.config.get("dtype") for direction in layer.directions for cell in direction if cell.config]
    return any("float16" in str(policy) for policy in policies)


def build_layers(
    layers: Sequence[RecurrentLayerSpec], options: ModelOptions, version: str | None, source: object
) -> tuple[Layer, ...]:
    """Read the weights of a stack.

    A go_backwards layer outputs its sequence reversed. Traces stay in input order, so later layers change direction.
    """
    model_layers, backward = list[Layer](), False
    for index, layer in enumerate(layers):
        backward ^= layer.go_backwards
        try:
            if layer.rejection_reason:
                raise Error(layer.rejection_reason)
            if index and is_image_layout_changed(layers[index - 1], layer, is_reshaped=False):
                raise Error(
                    "its image axis order (data_format) differs from the preceding layer's. Select only this layer.",
                    "rnn",
                )
            if len(layer.directions) == 2 and max(map(len, layer.directions)) > 1:
                raise Error(
                    "a Bidirectional over stacked cells is not supported. Load one direction in Python, "
                    "as in ld.load(layer.forward_layer)."
                )
            for cells in zip(*layer.directions, strict=True):
                previous = model_layers[-1] if model_layers else None
                directions = tuple(
                    _build_direction(cell, previous, backward != bool(direction_index), options, version)
                    for direction_index, cell in enumerate(cells)
                )
                model_layers.append(Layer(directions, layer.merge or "concat", layer.name))
        except Error as error:
            message = str(error).removeprefix(f"{source}: ")
            error.args = (f"{source}: layer '{layer.name}': {message}",)  # preserves the exception's type and option
            raise
    return tuple(model_layers)


def _build_direction(
    cell: KerasCell, previous: Layer | None, backward: bool, options: ModelOptions, version: str | None
) -> LayerDirection:
    block_count = count_gate_blocks(cell) or 4
    kind, config, has_bias = _KINDS_BY_BLOCK_COUNT[block_count], cell.config, len(cell.arrays) == 3
    is_cudnn = has_bias and cell.arrays[2].shape == (2 * cell.arrays[1].shape[1],)
    if kind == "gru" and config is None and not has_bias:
        raise Error(
            "the weights of a GRU without bias do not determine reset_after. "
            "Save the whole model, with model.save('model.keras')."
        )
    if config is not None:
        candidate = read_config_activation(config, "activation", options, version)
        gate = SIGMOID if kind == "rnn" else read_config_activation(config, "gate_activation", options, version)
    else:
        candidate, gate = (TANH, SIGMOID) if is_cudnn else read_option_activations(kind, options, version)
    if cell.kind == "conv_lstm":
        return build_conv_lstm_direction(cell, previous, gate, candidate, backward)
    kernel, recurrent_kernel, *bias = (array.read() for array in cell.arrays)
    biases = list(bias[0].reshape(-1, kernel.shape[1])) if bias else []
    W, U = _convert_cudnn_kernels(kernel, recurrent_kernel, block_count) if is_cudnn else (kernel.T, recurrent_kernel.T)
    reset_after = len(biases) == 2 if biases else bool(config and config.get("reset_after"))
    return build_standard_direction(
        kind, _GATE_ORDERS[kind], W, U, *biases,
        gate=gate, candidate=candidate, output=candidate, reset_after=reset_after, backward=backward,
    )  # fmt: skip


def _convert_cudnn_kernels(kernel: Array, recurrent_kernel: Array, block_count: int) -> tuple[Array, Array]:
    """Convert CuDNN kernels, in which each gate's block is an outputs × inputs matrix in row-major order."""
    W, U = (
        np.concatenate([block.reshape(len(recurrent_kernel), -1) for block in np.split(matrix, block_count, axis=1)])
        for matrix in (kernel, recurrent_kernel)
    )
    return W, U
