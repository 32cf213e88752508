"""Turn a batch, a list of sequences or texts, a data loader or the windows of a table into a `BatchTrace`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import InputOptions
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.runtime.batch_run import Sample
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.framework_run import adopt_traced_model
from lstm_diagrams.runtime.initial_states import set_initial_states
from lstm_diagrams.runtime.input_routing import read_array, read_model_batch, read_windows, route_input
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.run import PreparedRun, prepare_run, select_dtype
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.validation import find_first_index, flatten_images, move_channels_first

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model

_FRAMEWORK_BATCH_SIZE = 1024


def is_batch_iterable(value: Any) -> bool:
    """Return whether `value` yields batches, as a data loader or a generator does."""
    is_one_batch = isinstance(value, str | bytes | os.PathLike | list | tuple | range | Mapping)
    return not is_one_batch and not hasattr(value, "shape") and (isinstance(value, Iterable) or _is_indexed(value))


def _is_indexed(value: Any) -> bool:
    return hasattr(value, "__getitem__") and hasattr(value, "__len__")


def concatenate_batches(batches: Iterable[BatchTrace]) -> BatchTrace:
    """Concatenate the batch traces of one model along the sample axis."""
    parts = list(batches)
    if not parts:
        raise Error("the iterable yielded no batch. A generator is empty after its first use: create it again.")
    return parts[0].with_inputs([sample for part in parts for sample in part.inputs])


def run_batch(model: Model, options: InputOptions, lengths: Any = None) -> BatchTrace:
    """Run `model` on every sample of `options.input`, or of `options.text`. `lengths` removes the padding."""
    value, options = options.input, options._replace(sample=None)
    if is_batch_iterable(value):
        if lengths is not None:
            raise Error("lengths applies to one padded array. For a data loader, use ld.capture with the live model.")
        inputs = (item[0] if isinstance(item, tuple | list) else item for item in value)
        return concatenate_batches(run_batch(model, options._replace(input=x)) for x in inputs)
    if options.window_size:
        return _run_windows(model, options)
    if value is None and isinstance(options.text, list | tuple):
        return _collect_runs([prepare_run(model, None, text) for text in options.text])
    if isinstance(value, list | tuple) and value and all(isinstance(text, str) for text in value):
        return _collect_runs([prepare_run(model, None, text) for text in value])
    array = read_array(value)
    if array is not None and _is_batch(model, array):
        if lengths is None and not (options.columns or options.rows or options.scaler):
            return _run_array(model, array)
        value = list(array.swapaxes(0, 1) if model.is_time_major and array.ndim > 2 else array)
        value = value if lengths is None else _cut_sequences(value, lengths)
    elif array is not None or not (isinstance(value, list | tuple) and value and all(map(_is_sequence, value))):
        value = [value]
    sequences = track_progress(value, "Reading samples")
    routed = (None if x is None else route_input(options._replace(input=x), model) for x in sequences)
    return _collect_runs([prepare_run(model, x, options.text) for x in routed])


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "iloc") or ((array := read_array(value)) is not None and array.ndim > 0)


def _is_batch(model: Model, array: NDArray[Any]) -> bool:
    """Return whether `array` has a sample axis. A matrix has one if its rows are series or token ids."""
    if array.ndim != 2:
        return array.ndim > len(model.step_shape) + 1
    has_ids = model.embedding is not None and array.dtype.kind in "iu" and model.input_at != "layer"
    return array.shape[1] > 1 and (model.input_size == 1 or has_ids)


def _cut_sequences(sequences: Sequence[Any], lengths: Any) -> list[Any]:
    counts, step_count = read_array(lengths), len(sequences[0])
    if counts is None or counts.shape != (len(sequences),) or not np.isin(counts, np.arange(step_count) + 1).all():
        raise Error(f"lengths: expected {len(sequences):,} integers from 1 to {step_count:,}, one for each sample.")
    return [sequence[: int(count)] for sequence, count in zip(sequences, counts, strict=True)]


def _collect_runs(runs: Sequence[PreparedRun | Trace]) -> BatchTrace:
    if not runs:
        raise Error("the batch is empty. Provide at least one sample.")
    samples = [Sample(run.layer_input, run.model.layers, run.tokens) for run in runs]
    if len(widths := {sample.x.shape[1] for sample in samples}) > 1:
        raise Error(f"expected the same number of features per step in all samples, got {sorted(widths)}.")
    batch = BatchTrace(runs[0].model, samples, runs[0].notes)
    batch.input_names, batch.bypassed_layers = runs[0].input_names, runs[0].bypassed_layers
    return batch


def _run_windows(model: Model, options: InputOptions) -> BatchTrace:
    table, windows = read_windows(options, model)
    first = route_input(InputOptions(windows[0]), model)
    if isinstance(first, Trace):
        parts = track_progress(range(0, len(windows), _FRAMEWORK_BATCH_SIZE), "Running the whole model")
        batch = concatenate_batches(_run_model_windows(model, windows[i : i + _FRAMEWORK_BATCH_SIZE]) for i in parts)
    else:  # the windows stay views of one converted table
        x = _convert_sequences(model, table.x[None])[0]
        views = np.lib.stride_tricks.sliding_window_view(x, windows.shape[1], axis=0).swapaxes(1, 2)
        batch = _collect_runs([prepare_run(model, first)]).with_inputs(list(map(Sample, views)))
    if table.labels is not None and (batch.lengths == options.window_size).all():
        batch = batch.with_tokens(
            [table.labels[start : start + length] for start, length in enumerate(map(int, batch.lengths))]
        )
    batch.notes, batch.input_names = (*table.notes, *batch.notes), table.column_names
    return batch


def _run_model_windows(model: Model, windows: NDArray[Any]) -> BatchTrace:
    """Run the whole model on `windows`, in the axis order that makes batched and unbatched results agree."""

    def run_window(window: NDArray[Any]) -> PreparedRun | Trace:
        return prepare_run(model, route_input(InputOptions(window), model))

    expected = run_window(windows[-1]).layer_input
    is_stateful = model.whole_model is not None and model.whole_model.is_stateful
    for layout in () if is_stateful else (windows, windows.swapaxes(0, 1))[:: -1 if model.is_time_major else 1]:
        with suppress(Error):
            batch = _run_whole_model(model, layout)
            x = batch.inputs[-1].x
            if len(batch.inputs) == len(windows) and x.shape == expected.shape and np.allclose(x, expected, atol=1e-4):
                return batch
    return _collect_runs(list(map(run_window, windows)))  # the model has a fixed batch size


def _run_array(model: Model, array: NDArray[Any]) -> BatchTrace:
    sequences = array.swapaxes(0, 1) if model.is_time_major and array.ndim > 2 else array
    whole_model = model.whole_model
    if whole_model is None and array.ndim == 2 and model.embedding and model.input_size != 1:
        raise Error(f"{model.name} has no whole model that takes token ids. Provide texts, or use ld.capture.")
    first = sequences[0] if whole_model is None else route_input(InputOptions(array, sample=0), model)
    if whole_model and (isinstance(first, Trace) or (whole_model.is_stateful and not model.requested_initial)):
        return _run_whole_model(model, array)
    batch = _collect_runs([prepare_run(model, first)])
    return batch.with_inputs(list(map(Sample, _convert_sequences(model, sequences))))


def _convert_sequences(model: Model, sequences: NDArray[Any]) -> Array:
    """Return a validated copy of `sequences` in the evaluator's layout: samples × steps × step shape."""
    with np.errstate(over="ignore"):
        x: Array = np.array(flatten_images(sequences, model.step_shape), select_dtype(model))
    x = x.reshape(*sequences.shape[:2], -1)
    if not np.isfinite(x).all():
        sample, step, feature = find_first_index(~np.isfinite(x))
        raise Error(
            f"the input at sample {sample}, step {step}, feature {feature} is not a finite {x.dtype}. Replace it, "
            "or pass lengths if it is padding."
        )
    if model.validate_input:
        for sequence in x:
            model.validate_input(sequence, None, model)
    return move_channels_first(x, model.step_shape) if model.is_channels_last else x


def _run_whole_model(model: Model, array: NDArray[Any]) -> BatchTrace:
    whole_model = model.whole_model
    assert whole_model is not None
    if whole_model.run_batch is None or (whole_model.upstream and model.input_at == "layer"):
        raise Error(
            f"{model.name}: {format_option('sample', 'all')} needs a forward pass of the whole model. Provide the "
            f"model's input with {format_option('input_at', 'model')}, or pass the live model to ld.capture.",
            "sample",
        )
    batch = whole_model.run_batch(read_model_batch(model, array))
    traced_model = adopt_traced_model(model, batch.model)
    if not model.requested_initial:
        return batch.with_inputs(batch.inputs, traced_model)
    models = (traced_model.replace(layers=sample.layers or traced_model.layers) for sample in batch.inputs)
    layers = (set_initial_states(sample_model, model.requested_initial).layers for sample_model in models)
    inputs = [sample._replace(layers=item, prediction=None) for sample, item in zip(batch.inputs, layers, strict=True)]
    return batch.with_inputs(inputs, traced_model)
