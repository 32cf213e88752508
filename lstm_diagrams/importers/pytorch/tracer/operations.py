"""Lower one ATen operation to signals: products with weights, reductions, norms and convolutions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lstm_diagrams.importers.pytorch.tracer.elementwise import lower_elementwise
from lstm_diagrams.importers.pytorch.tracer.lowering import StepLowering, create_unsupported_error, get_ids_key
from lstm_diagrams.importers.pytorch.tracer.signals import (
    Signal,
    TracingError,
    add_signals,
    call_function,
    create_number,
    divide_signals,
    multiply_signals,
    subtract_signals,
)
from lstm_diagrams.importers.pytorch.tracer.steps import (
    collapse_repeats,
    select_broadcast,
    select_factor,
    select_reduced_elements,
)
from lstm_diagrams.importers.pytorch.tracer.tape import CONTRACTIONS, Ids, TapeEntry

_ROW_FUNCTIONS = {"_softmax": "softmax", "_log_softmax": "log_softmax", "cumsum": "cumsum"}
_NORMS = {"native_layer_norm": "layer_norm", "_fused_rms_norm": "rms_norm"}
_REDUCTIONS = ("sum", "mean", "var", "std", "linalg_vector_norm")


class MultiHeadError(TracingError):
    """The output is several heads side by side, each with a matrix memory of its own."""

    def __init__(self, cause: TracingError, head_count: int) -> None:
        super().__init__(str(cause))
        self.head_count = head_count


def lower_operation(step: StepLowering, ids: Ids, entry: TapeEntry) -> Signal:
    """Return the signal of the elements `ids` of the result of `entry`."""

    def get_argument(name: str) -> Signal | None:
        if name in entry.operands:
            return step.lower_broadcast(step.select_ids(ids, select_broadcast(name)))
        return None if entry.settings.get(name) is None else create_number(entry.settings[name])

    if entry.result_index or entry.values.is_complex():
        raise create_unsupported_error(entry, " on complex numbers" if entry.values.is_complex() else "")
    if entry.name == "convolution":
        return _lower_convolution(step, ids, entry)
    if entry.name in CONTRACTIONS:
        left, right = (step.select_weights(ids, select_factor(side)) for side in (0, 1))
        product = _lower_contraction(step, left, right, entry)
        if "alpha" not in entry.settings:
            return product
        alpha, beta = (create_number(entry.settings[name]) for name in ("alpha", "beta"))
        addend = step.lower_broadcast(step.select_ids(ids, select_broadcast("self")))
        return add_signals(multiply_signals(alpha, product), multiply_signals(beta, addend))
    if entry.name in _REDUCTIONS:
        return _lower_reduction(step, ids, entry)
    if entry.name in _ROW_FUNCTIONS:
        return _lower_row_function(step, ids, entry, _ROW_FUNCTIONS[entry.name], "self", [entry.settings["dim"]])
    if entry.name in _NORMS:
        axes, epsilon = range(-len(entry.settings["normalized_shape"]), 0), entry.settings["eps"]
        settings = [np.finfo(np.float32).eps if epsilon is None else epsilon]
        normalised = _lower_row_function(step, ids, entry, _NORMS[entry.name], "input", axes, settings)
        scaled = multiply_signals(get_argument("weight") or create_number(1), normalised)
        return add_signals(scaled, get_argument("bias") or create_number(0))
    if "native_batch_norm" in entry.name and not entry.settings.get("training"):
        return _lower_batch_norm(step, ids, entry)
    if signal := lower_elementwise(entry.name, entry.settings, get_argument):
        return signal
    raise create_unsupported_error(entry)


def _lower_row_function(
    step: StepLowering,
    ids: Ids,
    entry: TapeEntry,
    function: str,
    name: str,
    axes: Sequence[int],
    settings: Sequence[Any] = (),
) -> Signal:
    """Lower a function of a whole vector, of whose result `ids` may be one chunk."""
    row_ids = step.select_ids(ids, select_reduced_elements(name, axes))
    index = entry.unravel_ids(ids[-1])
    positions = np.ravel_multi_index([index[axis] for axis in axes], [entry.shape[axis] for axis in axes])
    chunk_count, remainder = divmod(row_ids.shape[-1], positions.size)
    chunk_index = positions.flat[0] // positions.size
    is_chunk = np.array_equal(positions, np.arange(positions.size) + chunk_index * positions.size)
    if row_ids.shape[1:-1] != (1,) or remainder or not is_chunk:
        raise create_unsupported_error(entry, " on other than one whole vector")
    result = call_function(function, step.lower_ids(row_ids[:, 0]), settings=settings)
    return result if chunk_count == 1 else call_function("chunk", result, settings=(chunk_count, chunk_index))


def _lower_batch_norm(step: StepLowering, ids: Ids, entry: TapeEntry) -> Signal:
    """Lower an eval-mode batch norm to a factor and a bias for each channel."""
    channels = entry.unravel_ids(ids[-1])[1]
    mean, variance, gain, bias = (
        step.tape.get_values(entry.operands[name].get_ids(channels)) if name in entry.operands else default
        for name, default in (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0))
    )
    factor = gain / np.sqrt(variance + entry.settings["eps"])
    scaled = multiply_signals(
        Signal("parameter", array=factor), step.lower_ids(step.select_ids(ids, select_broadcast("input")))
    )
    return add_signals(scaled, Signal("parameter", array=bias - factor * mean))


def _lower_reduction(step: StepLowering, ids: Ids, entry: TapeEntry) -> Signal:
    row_ids = step.select_ids(ids, select_reduced_elements("self", entry.settings.get("dim") or ()))
    source, *others = step.tape.list_entries(row_ids[-1])
    if entry.name == "sum" and source.name == "mul" and len(source.operands) == 2 and not others:
        left, right = (step.select_weights(row_ids, select_broadcast(name)) for name in source.operands)
        left, right = (
            factor[(slice(None), *map(slice, collapse_repeats(factor[-1]).shape[:-1]))] for factor in (left, right)
        )
        return _lower_contraction(step, left, right, entry)
    if row_ids.shape[1:-1] != (1,) or entry.settings.get("ord", 2) != 2:
        raise create_unsupported_error(entry, " on other than one whole vector")
    vector, size = step.lower_ids(row_ids[:, 0]), row_ids.shape[-1]
    if entry.name in ("sum", "mean"):
        return call_function(entry.name, vector)
    if entry.name != "linalg_vector_norm":
        vector = subtract_signals(vector, call_function("mean", vector))
    total = call_function("sum", Signal("power", [vector, create_number(2)]))
    if entry.name != "linalg_vector_norm":
        correction = entry.settings.get("correction")
        total = divide_signals(total, create_number(size - (1 if correction is None else correction)))
    return total if entry.name == "var" else call_function("sqrt", total)


def _lower_contraction(step: StepLowering, left: Ids, right: Ids, entry: TapeEntry) -> Signal:
    """Lower the sum of `left` × `right` over their last axis. Their other axes are the result's, or of length 1."""
    if step.has_images:
        raise create_unsupported_error(entry, " on images")
    if left.ndim == 3 and step.is_constant(left) != step.is_constant(right):
        weights, vectors = (left, right) if step.is_constant(left) else (right, left)
        return _lower_linear(step, weights[-1], vectors, entry)
    if left.shape[-1] == 1:
        return multiply_signals(step.lower_broadcast(left[..., 0]), step.lower_broadcast(right[..., 0]))
    if step.is_constant(left) or step.is_constant(right):
        raise create_unsupported_error(entry, " of a weight matrix and a matrix signal")
    left, right = sorted((left, right), key=lambda factor: factor.shape[1] == 1)
    if left.ndim == 3 and right.shape[1] == 1:
        if left.shape[1] == 1:
            return call_function("dot", step.lower_ids(left[:, 0]), step.lower_ids(right[:, 0]))
        return Signal("matmul", [step.lower_ids(left), step.lower_ids(right[:, 0])])
    if left.ndim == 4 and left.shape[2] == right.shape[1] == 1:
        return Signal("matmul", [step.lower_ids(left[:, :, 0]), step.lower_ids(right[:, 0].swapaxes(1, 2))])
    head_count = min(len(np.unique(factor[-1], axis=0)) for factor in (left, right))
    raise MultiHeadError(create_unsupported_error(entry, " on several heads at once"), head_count)


def _lower_linear(step: StepLowering, weight_ids: Ids, vectors: Ids, entry: TapeEntry) -> Signal:
    if vectors.shape[1] == 1:
        return _split_sources(step, weight_ids, vectors[:, 0])
    # Each block of results reads its own block of the vector: the matrix is block-diagonal.
    _, first_rows, blocks = np.unique(vectors[-1], axis=0, return_index=True, return_inverse=True)
    if len(first_rows) == vectors.shape[1] or len(weight_ids) == 1:
        raise create_unsupported_error(entry, " of a weight matrix and a matrix signal")
    dense_ids = np.zeros((len(blocks), len(first_rows), vectors.shape[2]), np.int64)
    dense_ids[np.arange(len(blocks)), blocks.ravel()] = weight_ids
    return _split_sources(step, dense_ids.reshape(len(blocks), -1), vectors[:, first_rows].reshape(len(vectors), -1))


def _split_sources(step: StepLowering, weight_ids: Ids, source_ids: Ids, dilations: Sequence[int] = ()) -> Signal:
    """Return W @ [a, b] as W_a @ a + W_b @ b. Everything that reads no state stays one vector."""
    entry_indices = step.tape.find_entry_indices(source_ids[-1].reshape(source_ids.shape[1], -1)[:, 0]).tolist()
    parts = np.array([index if step.is_stateful(step.tape.entries[index]) else -1 for index in entry_indices])
    terms = []
    for part in np.unique(parts):
        columns = np.flatnonzero(parts == part)
        source, part_ids = step.lower_ids(source_ids[:, columns]), weight_ids[:, columns]
        array = step.tape.get_values(part_ids)
        terms.append(Signal("linear", [source], settings=(*dilations,), array=array, array_key=get_ids_key(part_ids)))
    return add_signals(*terms)


def _lower_convolution(step: StepLowering, ids: Ids, entry: TapeEntry) -> Signal:
    settings, image, kernel = entry.settings, entry.operands["input"], entry.operands["weight"]
    keeps_size = ids.shape[2:] == entry.shape[2:] == image.shape[2:] and set(settings["stride"]) == {1}
    if not (keeps_size and kernel.is_constant) or settings["groups"] != 1 or settings["transposed"]:
        raise create_unsupported_error(
            entry, " with groups, a stride, transposition, a non-constant kernel, or unequal input and output sizes"
        )

    def select_image(step_entry: TapeEntry, index: Any) -> Ids:
        operand = step_entry.operands["input"]
        return operand.get_ids(index[0].flat[0], *np.indices(operand.shape[1:], sparse=True))

    channels = entry.unravel_ids(ids[-1])[1]
    kernel_ids = kernel.get_all_ids()[channels.reshape(len(channels), -1)[:, 0]]
    dilations = np.broadcast_to(settings["dilation"], ids.ndim - 2).tolist()
    product = _split_sources(step, kernel_ids, step.select_ids(ids, select_image), dilations)
    if "bias" not in entry.operands:
        return product
    bias_ids = step.select_ids(ids, lambda step_entry, index: step_entry.operands["bias"].get_ids(index[1]))
    return add_signals(product, step.lower_ids(bias_ids))
