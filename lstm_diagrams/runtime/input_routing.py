"""Decide whether an input enters the whole model or its first recurrent layer."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import InputOptions
from lstm_diagrams.inputs.arrays import open_npy
from lstm_diagrams.inputs.reader import read_input
from lstm_diagrams.inputs.table import Input, TableOptions
from lstm_diagrams.ir.shape_inference import format_shape
from lstm_diagrams.runtime.caveats import format_list
from lstm_diagrams.runtime.framework_run import run_whole_model
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.validation import flatten_images, resolve_index
from lstm_diagrams.runtime.whole_model import ModelInput, WholeModel

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model

_TABLE_ONLY_OPTIONS = ("columns", "rows", "scaler")

type _TableReader = Callable[[int | None], Input]  # reads the input as steps × the given number of features


def route_input(options: InputOptions, model: Model) -> Input | Trace:
    """Return the first recurrent layer's input, or the trace of the whole model if `options.input` is its own input."""
    if options.window_size:
        return _route_window(options, model)
    value, whole_model = options.input, model.whole_model
    has_images = len(model.step_shape) > 1
    array = read_array(value) if whole_model or model.is_time_major or has_images else None
    table_options = TableOptions.from_options(options)

    @cache
    def read_table(width: int | None) -> Input:
        if model.is_time_major and array is not None and array.ndim == 3:
            return read_input(_transpose_to_batch_major(array, options.sample, model.name), table_options, width)
        if has_images and array is not None and array.ndim > 2:
            return read_input(flatten_images(array, model.step_shape), table_options, width)
        return read_input(value, table_options, width)

    def run_model() -> Trace:
        model_input, notes = _read_model_input(model, array, read_table, options)
        trace = run_whole_model(model, model_input, notes)
        trace.model_input_names = model_input.column_names
        return trace

    if whole_model is None:
        return read_table(model.input_size)
    if whole_model.is_stateful and options.sample and not model.requested_initial:
        if not whole_model.upstream:
            return run_model()
        if model.input_at == "layer":
            raise Error(
                f"{model.name} is stateful, so {format_option('sample', options.sample)} starts from the earlier "
                f"windows' state. Provide the model's own input with {format_option('input_at', 'model')}, "
                f"or that state with {format_option('initial')}.",
                "sample",
            )
    is_layer_first = not whole_model.upstream and whole_model.input_kind == "features" and not model.unknown_initial
    if model.input_at == "layer" or is_layer_first or not (whole_model.upstream or whole_model.run):
        return read_table(model.input_size)
    if model.input_at == "model":
        return run_model()
    try:
        layer_input = read_table(model.input_size)
    except Error as layer_error:
        if not _has_unknown_input(whole_model):
            if _is_model_input(model, array, read_table, options):
                return run_model()
            if whole_model.run is None or (whole_model.input_shape or (None,))[1:] == model.step_shape:
                raise
            raise Error(f"{layer_error} The whole model takes {_describe_input(whole_model)}.") from None
        try:
            return run_model()
        except Error as model_error:
            if whole_model.run is None or str(model_error) == str(layer_error):
                raise layer_error from None
            raise Error(f"{layer_error} It is also invalid as the whole model's input: {model_error}") from None
    if not (whole_model.upstream or whole_model.input_kind == "token_ids") or not _is_model_input(
        model, array, read_table, options
    ):
        return layer_input
    if (
        _has_unknown_input(whole_model) and whole_model.run
    ):  # only a run shows what the model takes, and what it does to it
        try:
            trace = run_model()
        except Error:
            return layer_input
        x = trace.layer_input
        if np.array_equal(x, layer_input.x.astype(x.dtype)):
            trace.input_names = layer_input.column_names
            return trace
    raise _make_ambiguity_error(model, whole_model)


def read_windows(options: InputOptions, model: Model) -> tuple[Input, NDArray[Any]]:
    """Return the table `options.input`, and a view of every run of `window_size` rows: windows × steps × features."""
    size, whole_model = options.window_size or 1, model.whole_model
    if options.input is None:
        raise Error(
            f"{format_option('window_size')} requires a table to split. Provide {format_option('input')}.",
            "window_size",
        )

    def read_table(width: int | None) -> Input:
        return read_input(options.input, TableOptions.from_options(options._replace(sample=None)), width)

    if whole_model is None or model.input_at == "layer":
        table = read_table(model.input_size)
    else:
        table = _read_model_table(model, whole_model.input_shape, read_table)
    if size > len(table.x):
        raise Error(
            f"{format_option('window_size', size)}: the input has only {len(table.x):,} rows. Choose a smaller size.",
            "window_size",
        )
    return table, np.lib.stride_tricks.sliding_window_view(table.x, size, axis=0).swapaxes(1, 2)


def _route_window(options: InputOptions, model: Model) -> Input | Trace:
    table, windows = read_windows(options, model)
    start = _choose_sample(options.sample, len(windows), windows.shape)
    labels = None if table.labels is None else table.labels[start : start + windows.shape[1]]
    routed = route_input(InputOptions(windows[start]), model)
    if isinstance(routed, Input):
        return table._replace(x=routed.x, labels=labels)
    routed.notes = (*table.notes, *routed.notes)
    if labels is not None and len(labels) == routed.steps:
        routed.tokens = tuple(labels)
    return routed


def read_model_batch(model: Model, array: NDArray[Any]) -> NDArray[Any]:
    """Return the batch `array` converted to the input format of the whole model."""

    def read_table(width: int | None) -> Input:
        return read_input(array, TableOptions(), width)

    return _read_model_input(model, array, read_table, InputOptions(array, sample=0))[0].data


def _has_unknown_input(whole_model: WholeModel) -> bool:
    return whole_model.input_kind == "unknown" and whole_model.input_shape is None


def _make_ambiguity_error(model: Model, whole_model: WholeModel) -> Error:
    names = format_list(whole_model.upstream or ("the embedding",))
    layer_hint = f"{format_option('input_at', 'layer')} if the values are the recurrent layer's own input"
    if whole_model.run is None:
        return Error(
            f"{model.name}: the input may have to pass through {names} before the recurrent layer, which cannot be "
            f"run: {whole_model.unrunnable_reason.rstrip('.')}. Use {layer_hint}, "
            "or pass the live model to ld.capture.",
            "input_at",
        )
    return Error(
        f"{model.name}: the input fits both the whole model and its first recurrent layer, and {names} would change "
        f"it in between. Use {format_option('input_at', 'model')} to run the whole model, or {layer_hint}.",
        "input_at",
    )


def _describe_input(whole_model: WholeModel) -> str:
    if whole_model.input_kind == "strings":
        return f"a string, from {format_option('text')}"
    shape = " × ".join(str(size or "any") for size in whole_model.input_shape or (None,))
    return f"{'token ids' if whole_model.input_kind == 'token_ids' else 'samples'} of shape {shape}"


def read_array(value: Any) -> NDArray[Any] | None:
    """Return a .npy file, an array, a tensor or nested lists as a numeric array of any rank. A table gives None."""
    if isinstance(value, str | os.PathLike):
        path = os.path.expanduser(value)
        is_npy = path.lower().endswith(".npy") and os.path.isfile(path)
        value = open_npy(path) if is_npy else None
    elif hasattr(value, "iloc"):
        return None
    elif hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    try:
        array = np.asarray(value)
    except TypeError, ValueError, RuntimeError:
        return None
    return array if array.dtype.kind in "biuf" and array.size else None


def _transpose_to_batch_major(array: NDArray[Any], sample: int | None, name: str) -> NDArray[Any]:
    """Return a steps × samples × features array as samples × steps × features, or as its only sample."""
    sample_count = array.shape[1]
    if sample is None and sample_count > 1:
        raise Error(
            f"{name} has batch_first=False, so the array of shape {array.shape} is steps × samples × features. "
            f"Choose one with {format_option('sample')}, from 0 to {sample_count - 1}, or pass steps × features.",
            "sample",
        )
    resolve_index(sample or 0, sample_count, "sample")
    return array[:, 0] if sample_count == 1 else array.swapaxes(0, 1)


def _is_model_input(model: Model, array: NDArray[Any] | None, read_table: _TableReader, options: InputOptions) -> bool:
    try:
        _read_model_input(model, array, read_table, options, check_sample=False)
    except Error:
        return False
    return True


def _read_model_input(
    model: Model, array: NDArray[Any] | None, read_table: _TableReader, options: InputOptions, check_sample: bool = True
) -> tuple[ModelInput, tuple[str, ...]]:
    """Return the input in the form that the whole model takes, and the notes from reading a table."""
    whole_model = model.whole_model
    assert whole_model is not None
    shape, labels, notes = whole_model.input_shape, None, tuple[str, ...]()
    column_names = None
    is_table = array is None or any(getattr(options, name) for name in _TABLE_ONLY_OPTIONS)
    if array is None or is_table or (array.ndim < 2 and shape is not None and len(shape) == 2):
        if whole_model.is_stateful and options.sample:
            raise Error(
                f"{model.name} is stateful, so {format_option('sample', options.sample)} needs the earlier windows. "
                "Provide an array of windows × steps × features, without "
                f"{', '.join(map(format_option, _TABLE_ONLY_OPTIONS))}.",
                "sample",
            )
        is_table = True
        table = _read_model_table(model, shape, read_table)
        array, labels, notes, column_names = table.x, table.labels, table.notes, table.column_names
    is_ids = whole_model.input_kind == "token_ids" or (_has_unknown_input(whole_model) and model.embedding is not None)
    is_integral = array.dtype.kind != "f" or bool((array == np.round(array)).all())
    is_ids = is_ids and is_integral and bool(array.min() >= 0)
    rank = len(shape) if shape is not None else 1 if is_ids else 2
    if rank == 1 and array.ndim == 2 and 1 in array.shape and (is_table or options.sample is None):
        array = array.ravel()
    is_batch = array.ndim > rank
    sample_axis = 1 if model.is_time_major else 0
    sample_shape = tuple(size for axis, size in enumerate(array.shape) if not is_batch or axis != sample_axis)
    has_kind = whole_model.input_kind != "strings" and (is_ids or whole_model.input_kind != "token_ids")
    if not has_kind or (shape is not None and not _is_compatible_shape(sample_shape, shape, is_ids)):
        raise Error(
            f"{model.name}: the whole model takes {_describe_input(whole_model)}, but the input has shape {array.shape}"
            f"{'' if has_kind else ' and an incompatible dtype'}. Provide such an input, or use "
            f"{format_option('input_at', 'layer')} for steps × {format_shape(model.step_shape)} features."
        )
    sample = 0
    if check_sample and is_batch and _has_unknown_input(whole_model):
        # A live model may transpose its input, so only the run finds the sample axis, and checks `sample` against it.
        if options.sample is None and min(array.shape[:2]) > 1:
            raise Error(
                f"the input of shape {array.shape} is a batch. Choose a sequence with {format_option('sample')}.",
                "sample",
            )
        sample = options.sample or 0
    elif check_sample and not is_table:
        sample = _choose_sample(options.sample, array.shape[sample_axis] if is_batch else 1, array.shape)
    if check_sample and not np.isfinite(array).all():
        raise Error("the input contains NaN or infinity. Replace each with a finite number.")
    return ModelInput(array.astype(np.int64) if is_ids else array, is_batch, sample, labels, column_names), notes


def _read_model_table(model: Model, shape: tuple[int | None, ...] | None, read_table: _TableReader) -> Input:
    if shape is not None:
        return read_table(shape[1] if len(shape) == 2 else None)
    try:
        return read_table(model.input_size)
    except Error:
        return read_table(None)


def _is_compatible_shape(actual: tuple[int, ...], expected: tuple[int | None, ...], is_ids: bool) -> bool:
    """Return whether `actual` matches `expected`, in which None matches any size.

    The step count is ignored, so that a sequence of another length does not silently bypass the upstream layers.
    """
    first_axis = 1 if is_ids or any(expected[1:]) else 0
    pairs = zip(actual[first_axis:], expected[first_axis:], strict=False)
    return len(actual) == len(expected) and all(size in (None, actual_size) for actual_size, size in pairs)


def _choose_sample(sample: int | None, sample_count: int, shape: tuple[int, ...]) -> int:
    if sample is None and sample_count > 1:
        raise Error(
            f"the input of shape {shape} is a batch. "
            f"Choose a sequence with {format_option('sample')}, from 0 to {sample_count - 1}.",
            "sample",
        )
    return resolve_index(sample or 0, sample_count, "sample")
