"""Run a Keras model and record the inputs and outputs of each recurrent layer and cell, for one sample."""

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.keras.layer_config import CONV_LSTM_CLASSES
from lstm_diagrams.importers.keras.live_config import (
    RECURRENT_CLASSES,
    convert_to_numpy,
    find_base_class,
    get_child_layers,
)
from lstm_diagrams.importers.sample_output import find_first_array
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Array

_SEQUENCE_CLASSES = ("RNN", *CONV_LSTM_CLASSES)


class RecordedKerasCall(NamedTuple):
    """One call, without its masked steps. States are in Keras's order: by direction, by cell, then h and c."""

    name: str
    layer: Any
    x: Array = np.zeros((0, 0))  # steps × features
    output: Array = np.zeros((0, 0))  # a row for each step, in the order that Keras returns them
    has_all_steps: bool = True  # if False, `output` is one row with each direction's last step
    initial: tuple[Array, ...] = ()  # empty for zeros
    final: tuple[Array, ...] = ()  # empty if the layer does not return its states
    kept: tuple[bool, ...] = (True,)  # for each step, whether it is unmasked
    failure: str = ""  # raised only if this layer is selected


class KerasModelCall(NamedTuple):
    """`invoke(inputs)` runs `net`. `calls` and `prediction` are the recurrent calls and the result for `sample`."""

    net: Any
    invoke: Callable[[Any], Any]
    inputs: Any
    sample: int
    calls: Sequence[RecordedKerasCall]
    caveats: tuple[Caveat, ...]
    prediction: Array | None


def record_model_call(net: Any, invoke: Callable[[Any], Any], inputs: Any, sample: int) -> KerasModelCall:
    """Record `invoke(inputs)`. `inputs` is one batch, or any structure of them."""
    outputs: list[Array] = []

    def record_output(batch: Any) -> None:
        output = find_first_array(invoke(batch))
        outputs[:] = [] if output is None else [convert_to_numpy(output)]

    if hasattr(inputs, "shape"):
        calls, caveats = record_windows(net, record_output, inputs, sample)
        batch_size = get_stateful_batch_size(net) or len(inputs)
        row = sample % len(inputs) % batch_size
    else:
        calls, caveats = record_calls(net, partial(record_output, inputs), sample), ()
        batch_size, row = getattr(find_first_array(inputs), "shape", (0,))[0], sample
    has_sample = outputs and outputs[0].shape[:1] == (batch_size,) and -batch_size <= row < batch_size
    return KerasModelCall(
        net, invoke, inputs, sample, calls, caveats, np.array(outputs[0][row]) if has_sample else None
    )


def record_windows(
    net: Any, invoke: Callable[[Any], Any], batch: Any, sample: int
) -> tuple[list[RecordedKerasCall], tuple[Caveat, ...]]:
    """Record the calls of `invoke(batch)`. A stateful model reads `batch` in chunks of its own batch size."""
    batch_size = get_stateful_batch_size(net)
    if batch_size is None or len(batch) == batch_size:
        return record_calls(net, partial(invoke, batch), sample), ()
    _check_sample(sample, len(batch))
    sample %= len(batch)
    chunk_count, row = divmod(sample, batch_size)

    def invoke_chunk(index: int) -> Any:
        return invoke(_select_chunk(batch, index, batch_size))

    with preserve_variables(net):
        for index in range(chunk_count):
            invoke_chunk(index)
        calls = record_calls(net, partial(invoke_chunk, chunk_count), row)
    return calls, (Caveat("caveat_carried_state", {"sample": sample}),) if chunk_count else ()


def record_all_windows(net: Any, invoke: Callable[[Any], Any], batch: Any) -> list[list[RecordedKerasCall]]:
    """Return the recorded calls of `invoke(batch)` for every sample, chunked as in `record_windows`."""
    batch_size = get_stateful_batch_size(net)
    if batch_size is None or len(batch) == batch_size:
        return split_samples(record_batch_calls(net, partial(invoke, batch)))
    samples = []
    with preserve_variables(net):
        for index in range(math.ceil(len(batch) / batch_size)):
            invoke_chunk = partial(invoke, _select_chunk(batch, index, batch_size))
            samples += split_samples(record_batch_calls(net, invoke_chunk))
            invoke_chunk()  # recording restores the states
    return samples[: len(batch)]


def _select_chunk(batch: Any, index: int, batch_size: int) -> Any:
    # Rows are independent, so a short last chunk is filled with copies of the last window.
    return batch[np.minimum(np.arange(batch_size) + index * batch_size, len(batch) - 1)]


def split_samples(calls: list[KerasBatchCall]) -> list[list[RecordedKerasCall]]:
    """Split the batched `calls` into one list of calls per sample."""
    sample_count = min((len(call.arrays[0]) for call in calls if call.arrays), default=1)
    return [[call.select_sample(sample) for call in calls] for sample in range(sample_count)]


def record_calls(net: Any, invoke: Callable[[], Any], sample: int) -> list[RecordedKerasCall]:
    """Run `net` through `invoke` and return its recurrent calls in order, excluding a layer's own cell calls."""
    return [call.select_sample(sample) for call in record_batch_calls(net, invoke)]


class KerasBatchCall(NamedTuple):
    """One call of a layer, with the batch axis first in every array."""

    name: str
    layer: Any
    arrays: tuple[Array, ...] = ()  # the input, then the results; empty if they could not be read
    initial: tuple[Array, ...] = ()
    final: tuple[Array, ...] = ()  # of a stateful layer
    mask: Array | None = None

    def select_sample(self, sample: int) -> RecordedKerasCall:
        """Return the call of one sample."""
        try:
            return _extract_sample_call(self, sample)
        except Error as error:
            return RecordedKerasCall(self.name, self.layer, failure=str(error))
        except AttributeError, IndexError, TypeError, ValueError:
            failure = "its arguments or outputs differ from the built-in layer's. Define it in a cell file (.toml)."
            return RecordedKerasCall(self.name, self.layer, failure=failure)


def record_batch_calls(net: Any, invoke: Callable[[], Any]) -> list[KerasBatchCall]:
    """Run `net` through `invoke`, and return its recurrent calls in order, with the values of the whole batch."""
    calls: list[KerasBatchCall] = []
    active_layers: list[Any] = []

    def wrap_call(name: str, layer: Any, original_call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original_call)
        def record_call(*arguments: Any, **keywords: Any) -> Any:
            if active_layers:
                return original_call(*arguments, **keywords)
            stateful_states = [convert_to_numpy(state) for state in _get_layer_states(layer)]
            active_layers.append(layer)
            try:
                result = original_call(*arguments, **keywords)
            finally:
                active_layers.pop()
            named_arguments = dict(zip(inspect.signature(original_call).parameters, arguments, strict=False)) | keywords
            x = arguments[0] if arguments else named_arguments.get("sequences", named_arguments.get("inputs"))
            try:
                calls.append(_copy_batch_call(name, layer, x, named_arguments, stateful_states, result))
            except Error, AttributeError, IndexError, TypeError, ValueError:
                calls.append(KerasBatchCall(name, layer))
            return result

        return record_call

    if not net.built:  # its first call may create the layers
        with preserve_variables(net):
            invoke()
    layers = {id(layer): (name, layer) for name, layer in reversed(list(_find_recurrent_layers(net, "")))}.values()
    original_calls = [(layer, vars(layer).get("call")) for _, layer in layers]
    try:
        for name, layer in layers:
            vars(layer)["call"] = wrap_call(name, layer, layer.call)
        with preserve_variables(net):
            invoke()
    finally:
        for layer, original_call in original_calls:
            vars(layer).pop("call", None)
            vars(layer).update({"call": original_call} if original_call else {})
    return calls


def _find_recurrent_layers(layer: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each recurrent layer, direction and cell, under the name that it has in a saved file."""
    if find_base_class(layer, *RECURRENT_CLASSES):
        yield name or layer.name, layer
    for key, child in get_child_layers(layer).items():
        is_wrapper = find_base_class(layer, "TimeDistributed")
        yield from _find_recurrent_layers(child, name if is_wrapper else f"{name}/{key}".lstrip("/"))


def _flatten_tensors(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [member for part in value for member in _flatten_tensors(part)]
    return [] if value is None else [value]


def _get_layer_states(layer: Any) -> list[Any]:
    if find_base_class(layer, "Bidirectional"):
        return _get_layer_states(layer.forward_layer) + _get_layer_states(layer.backward_layer)
    return _flatten_tensors(layer.states) if find_base_class(layer, *_SEQUENCE_CLASSES) and layer.stateful else []


def _list_states(net: Any) -> list[Any]:
    return [state for layer in net._flatten_layers() for state in _get_layer_states(layer)]


def get_stateful_batch_size(net: Any) -> int | None:
    """Return the number of rows of a stateful model's states, or None for any other model."""
    return next((int(state.shape[0]) for state in _list_states(net)), None)


def reset_states(net: Any) -> None:
    """Set the states of every stateful layer to zero."""
    for state in _list_states(net):
        state.assign(np.zeros_like(state.numpy()))


def _check_sample(sample: int, batch_size: int) -> None:
    if not -batch_size <= sample < batch_size:
        raise Error(
            f"{format_option('sample', sample)} is outside the batch of {batch_size}. Use 0 to {batch_size - 1}.",
            "sample",
        )


@contextmanager
def preserve_variables(net: Any) -> Iterator[None]:
    """Restore the states, seeds and moving averages of `net` on exit. States created in the context are zeroed."""
    mutable_variables = [*net.non_trainable_variables, *_list_states(net)]
    saved_values = {id(variable): (variable, np.array(variable.numpy())) for variable in mutable_variables}
    try:
        with sys.modules["torch"].no_grad() if is_instance(net, "torch.nn", "Module") else nullcontext():
            yield
    finally:
        zero_states = {id(state): (state, np.zeros_like(state.numpy())) for state in _list_states(net)}
        for variable, value in (zero_states | saved_values).values():
            if not np.array_equal(variable.numpy(), value):
                variable.assign(value)


def _copy_batch_call(
    name: str, layer: Any, x: Any, named_arguments: dict[str, Any], stateful_states: list[Array], result: Any
) -> KerasBatchCall:
    x, *listed_states = _flatten_tensors(x)  # Keras 2 may pass the states in one list with the input
    batches = [convert_to_numpy(value) for value in (x, *_flatten_tensors(result))]
    mask = next(map(convert_to_numpy, _flatten_tensors(named_arguments.get("mask"))), None)
    if getattr(getattr(layer, "forward_layer", layer), "time_major", False):
        batches = [batch.swapaxes(0, 1) if batch.ndim == 3 else batch for batch in batches]
        mask = None if mask is None else mask.T
    provided_states = listed_states or _flatten_tensors(
        named_arguments.get("initial_state", named_arguments.get("states"))
    )
    initial = tuple(map(convert_to_numpy, provided_states)) or tuple(stateful_states)
    return KerasBatchCall(
        name, layer, tuple(batches), initial, tuple(map(convert_to_numpy, _get_layer_states(layer))), mask
    )


def _extract_sample_call(call: KerasBatchCall, sample: int) -> RecordedKerasCall:
    name, layer, forward_layer = call.name, call.layer, getattr(call.layer, "forward_layer", call.layer)
    _check_sample(sample, len(call.arrays[0]))
    x, *results = (batch[sample] for batch in call.arrays)
    initial = tuple(state[sample if len(state) > 1 else 0] for state in call.initial)
    if not find_base_class(forward_layer, *_SEQUENCE_CLASSES):
        return RecordedKerasCall(name, layer, x[None], results[0][None], True, initial, tuple(results[1:]))
    output_count = 2 if getattr(layer, "merge_mode", "") is None else 1
    output = np.concatenate(results[:output_count], axis=-1)
    final = tuple(results[output_count:] or (state[sample] for state in call.final))
    kept = np.ones(len(x), bool) if call.mask is None else call.mask[sample].reshape(len(x)) != 0
    if not kept.any():
        raise Error(f"every step of sample {sample} is masked. Choose another sample.", "sample")
    output = (
        output[kept[::-1] if forward_layer.go_backwards else kept] if forward_layer.return_sequences else output[None]
    )
    return RecordedKerasCall(
        name, layer, x[kept], output, forward_layer.return_sequences, initial, final, tuple(kept.tolist())
    )
