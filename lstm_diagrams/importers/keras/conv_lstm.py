"""Read the cell of Keras's ConvLSTM layers, whose matrices are convolution kernels."""

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.equations.activations import Activation
from lstm_diagrams.importers.keras.layer_specs import KerasCell, KerasConfig, RecurrentLayerSpec, read_tuple
from lstm_diagrams.importers.standard_cells import ImageGeometry, build_standard_direction
from lstm_diagrams.ir.convolution import Convolution
from lstm_diagrams.ir.declarations import Shape
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.runtime.layers import Layer, LayerDirection


def is_channels_last(cell: KerasCell) -> bool:
    """Return whether `cell` takes images whose last axis is the channel."""
    return cell.kind == "conv_lstm" and (cell.config or {}).get("data_format") != "channels_first"


def has_conv_lstm_shapes(cell: KerasCell) -> bool:
    """Return whether the arrays of `cell` are the two kernels and the bias that its config describes."""
    config, shapes = cell.config or {}, [array.shape for array in cell.arrays]
    filters, kernel_size = config.get("filters"), _read_lengths(config, "kernel_size")
    if not isinstance(filters, int) or len(shapes[0]) < 3 or 0 in shapes[0]:
        return False
    expected = [(*kernel_size, channels, 4 * filters) for channels in (shapes[0][-2], filters)]
    expected += [(4 * filters,)] if config.get("use_bias", True) else []
    has_settings = all(len(_read_lengths(config, key)) == len(kernel_size) for key in ("strides", "dilation_rate"))
    return shapes == expected and has_settings and config.get("padding") in ("same", "valid")


def build_conv_lstm_direction(
    cell: KerasCell, previous: Layer | None, gate: Activation, candidate: Activation, backward: bool
) -> LayerDirection:
    """Convert `cell` to a `LayerDirection`. `previous` is the layer that produces its input, if any."""
    config = cell.config or {}
    if not is_channels_last(cell) and any(FUNCTIONS[function].mixes_units for function, _ in (gate, candidate)):
        raise Error(
            "with channels_first, its activation is non-elementwise and would apply along a spatial axis (across "
            "pixels), which is not supported."
        )
    kernel, recurrent_kernel, *bias = (array.read() for array in cell.arrays)
    strides, dilations = _read_lengths(config, "strides"), _read_lengths(config, "dilation_rate")
    # Keras applies the strides, dilation and padding to the input alone.
    geometry = ImageGeometry(
        _find_image_shape(cell, previous),
        Convolution(strides, dilations, config["padding"] == "same"),
    )
    W, U = (np.moveaxis(array, (-1, -2), (0, 1)) for array in (kernel, recurrent_kernel))
    return build_standard_direction(
        "lstm", "ifgo", W, U, *bias, gate=gate, candidate=candidate, output=candidate, backward=backward, image=geometry
    )


def is_image_layout_changed(first: RecurrentLayerSpec, second: RecurrentLayerSpec, is_reshaped: bool) -> bool:
    """Return whether either layer is a ConvLSTM, and `second` reads the output of `first` with other axes."""
    first_cell, second_cell = first.directions[0][-1], second.directions[0][0]
    if "conv_lstm" not in (first_cell.kind, second_cell.kind):
        return False
    # A Bidirectional concatenates along the last axis, whatever that is.
    joins_pixels = len(first.directions) == 2 and first.merge == "concat" and not is_channels_last(first_cell)
    is_same_format = (first_cell.kind, is_channels_last(first_cell)) == (
        second_cell.kind,
        is_channels_last(second_cell),
    )
    return is_reshaped or joins_pixels or not is_same_format


def _find_image_shape(cell: KerasCell, previous: Layer | None) -> Shape:
    """Return the shape of one input image, channels first."""
    config, kernel_shape = cell.config or {}, cell.arrays[0].shape
    batch_shape = config.get("batch_shape")
    if batch_shape is None and previous is not None:
        return (kernel_shape[-2], *previous.directions[0].shapes["h"][1:])
    shape = read_tuple(batch_shape)[2:]
    if len(shape) != len(kernel_shape) - 1 or not all(isinstance(length, int) and length > 0 for length in shape):
        raise Error(
            "its config does not record the spatial dimensions of its input images. Load the model in Keras 3, and "
            "save it as .keras."
        )
    return (kernel_shape[-2], *(shape[:-1] if is_channels_last(cell) else shape[1:]))


def _read_lengths(config: KerasConfig, key: str) -> Shape:
    """Return the positive integers under `key`, or () if its value has another type."""
    value = read_tuple(config.get(key))
    return value if all(isinstance(length, int) and length > 0 for length in value) else ()
