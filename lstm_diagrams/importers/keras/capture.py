"""Trace the recurrent layers of a running Keras model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.keras.call_recorder import (
    KerasModelCall,
    RecordedKerasCall,
    record_model_call,
    reset_states,
)
from lstm_diagrams.importers.keras.conv_lstm import is_channels_last
from lstm_diagrams.importers.keras.gradients import TracedRun, differentiate_prediction
from lstm_diagrams.importers.keras.layer_builder import attach_weights, build_layers, is_half_precision, summarize_layer
from lstm_diagrams.importers.keras.layer_config import parse_recurrent_layer
from lstm_diagrams.importers.keras.layer_specs import RecurrentLayerSpec
from lstm_diagrams.importers.keras.live_config import describe_live_layer, get_keras_version, get_live_weights
from lstm_diagrams.importers.keras.runtime import import_keras, load_keras_model, summarize_exception
from lstm_diagrams.importers.module_selection import find_module_index
from lstm_diagrams.importers.recorded_calls import check_agreement, group_calls, is_continuation, run_calls
from lstm_diagrams.runtime.batch_trace import SampleOutputs
from lstm_diagrams.runtime.layers import Array, Layer
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.stack import merge_outputs
from lstm_diagrams.runtime.trace import Trace


class KerasLayerRun(NamedTuple):
    """One sequence through one layer: a single call, or a loop of calls that pass the state on."""

    layer: RecurrentLayerSpec
    calls: list[RecordedKerasCall]

    @property
    def x(self) -> Array:
        return np.concatenate([call.x for call in self.calls])

    @property
    def is_channels_last(self) -> bool:
        return is_channels_last(self.layer.directions[0][0])

    @property
    def initial_states(self) -> list[Array]:
        """The states before the first call, with an image's channels first."""
        return [np.moveaxis(state, -1, 0) if self.is_channels_last else state for state in self.calls[0].initial]

    @property
    def masked_step_count(self) -> int:
        return sum(call.kept.count(False) for call in self.calls)

    @property
    def description(self) -> str:
        text = summarize_layer(self.layer)
        return f"{text}, skips {self.masked_step_count:,} masked steps" if self.masked_step_count else text


def capture_file(
    path: Path, args: tuple[Any, ...], kwargs: dict[str, Any], sample: int, rnn: str | None, tokens: Any
) -> Trace:
    """Load a Keras file and capture it in inference mode. Its inputs are positional, or keywords by their names."""
    net = load_runnable_model(path)
    with bind_file_inputs(net, path, args, kwargs) as (inputs, call_kwargs):
        return capture(net, (inputs,), call_kwargs, sample, rnn, tokens, path.name)


def load_runnable_model(path: Path) -> Any:
    """Load the Keras file at `path` for a capture."""
    return load_keras_model(path, 'Run the recurrent layers alone with ld.load(path, input_at="layer").run(x)')


@contextmanager
def bind_file_inputs(
    net: Any, path: Path, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the inputs and keyword arguments for a call of `net`, and convert a failure of that call to `Error`."""
    input_names = [tensor.name for tensor in net.inputs]
    call_kwargs = {"training": False} | {key: value for key, value in kwargs.items() if key in ("training", "mask")}
    named_inputs = {key: value for key, value in kwargs.items() if key not in call_kwargs}
    if len(args) == 1 and not named_inputs:
        inputs = args[0] if len(input_names) > 1 or isinstance(args[0], dict) else np.asarray(args[0])
    elif len(args) <= len(input_names) and named_inputs.keys() == set(input_names[len(args) :]):
        values = [*args, *(named_inputs[name] for name in input_names[len(args) :])]
        inputs = import_keras(path).tree.pack_sequence_as(net._inputs_struct, values) if values[1:] else values[0]
    else:
        raise Error(f"{path}: pass one batch for each input of the model, by position or by name: {input_names}.")
    reset_states(net)
    try:
        yield inputs, call_kwargs
    except Error:
        raise
    except Exception as error:  # the type depends on the backend
        shapes = ", ".join(str(tensor.shape) for tensor in net.inputs)
        raise Error(
            f"{path}: Keras cannot run the model on this input ({summarize_exception(error)}). "
            f"Pass a batch of shape {shapes}."
        ) from error


def capture(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], sample: int, rnn: str | None, tokens: Any, source: str = ""
) -> Trace:
    """Trace the layer that `rnn` names, or all recurrent layers if each feeds the next."""
    source = source or type(net).__name__
    if len(args) == 1 and hasattr(args[0], "shape") and kwargs.keys() <= {"training"}:
        call = record_model_call(net, partial(net, **kwargs), args[0], sample)
    else:
        call = record_model_call(net, lambda inputs: net(*inputs[0], **inputs[1]), (args, kwargs), sample)
    model, runs = select_runs(net, call.calls, rnn, source)
    return _trace_runs(model.replace(caveats=call.caveats), runs, tokens, call)


def select_runs(
    net: Any, calls: Sequence[RecordedKerasCall], rnn: str | None, source: str
) -> tuple[Model, list[KerasLayerRun]]:
    """Return the model and the runs of the layer `rnn`, or of all recurrent layers if they form one stack."""
    runs = _group_calls_into_runs(calls)
    if not runs:
        raise Error(
            f"{source}: the model called no LSTM, GRU, SimpleRNN or ConvLSTM layer or cell in eager mode. "
            'Use ld.load(model, input_at="layer").run(x) with the recurrent layer\'s input.'
        )
    failures = {run.calls[0].failure for run in runs}
    if rnn is not None or not (all(map(_is_direct_input, runs, runs[1:])) or (len(failures) == 1 and all(failures))):
        runs = [
            runs[find_module_index([(run.layer.name, run.description, run.layer.aliases) for run in runs], rnn, source)]
        ]
    stack = [run.layer._replace(rejection_reason=run.calls[0].failure or run.layer.rejection_reason) for run in runs]
    layers = build_layers(stack, ModelOptions(), get_keras_version(net), source)
    return Model(layers, source, is_approximate=any(map(is_half_precision, stack))), runs


def trace_stack(
    model: Model,
    stack: Sequence[RecurrentLayerSpec],
    call: KerasModelCall,
    tokens: Sequence[object] | None,
) -> Trace:
    """Trace `model`, which has the weights of `stack`, on those layers' inputs in the recorded `call`."""
    runs = find_stack_runs(model, stack, call.calls)
    if tokens is not None and len(tokens) != sum(len(layer_call.kept) for layer_call in runs[0].calls):
        tokens = None  # a convolution or a pooling layer has changed the number of steps
    return _trace_runs(model, runs, tokens, call)


def find_stack_runs(
    model: Model, stack: Sequence[RecurrentLayerSpec], calls: Sequence[RecordedKerasCall]
) -> list[KerasLayerRun]:
    """Return the run of each layer of `stack` among `calls`."""
    names = [layer.name for layer in stack]
    runs = [run for run in _group_calls_into_runs(calls) if run.calls[0].name in names]
    if [run.calls[0].name for run in runs] != names:
        raise Error(
            f"{model.name}: expected one run of {'+'.join(names)}, got {[run.layer.name for run in runs]}. "
            "Select one with ld.capture(model, batch, rnn=NAME), "
            f"or provide the layer's input with {format_option('input_at', 'layer')}."
        )
    if failed := next((run for run in runs if run.calls[0].failure), None):
        raise Error(f"{model.name}: layer '{failed.layer.name}': {failed.calls[0].failure}")
    return runs


def _trace_runs(
    model: Model, runs: Sequence[KerasLayerRun], tokens: Sequence[object] | None, call: KerasModelCall
) -> Trace:
    """Return the trace of `model` from the initial states in `runs`, with h checked against Keras's output."""
    masked_step_count = runs[0].masked_step_count
    notes = (
        (f"The sample's {masked_step_count:,} masked steps are left out, as Keras skips them.",)
        if masked_step_count
        else ()
    )
    model = set_recorded_states(model, runs).replace(notes=(*model.notes, *notes))
    trace = run_calls(model, runs[0].calls, tokens)
    outputs = [[direction["h"] for direction in layer.directions] for layer in trace.layers]
    check_outputs(model, outputs, runs, model.name)
    traced_runs = [TracedRun(run.calls, len(run.layer.directions[0]), run.is_channels_last) for run in runs]
    trace.prediction = call.prediction
    trace.differentiate_prediction = partial(differentiate_prediction, call, traced_runs, trace)
    return trace


def set_recorded_states(model: Model, runs: Sequence[KerasLayerRun]) -> Model:
    """Return `model` with the initial states and the order of image axes that `runs` have."""
    remaining = iter(model.layers)
    groups = (
        _assign_initial_states([next(remaining) for _ in run.layer.directions[0]], run.initial_states) for run in runs
    )
    layers = tuple(layer for group in groups for layer in group)
    return model.replace(layers=layers, is_channels_last=runs[0].is_channels_last)


def check_outputs(model: Model, outputs: SampleOutputs, runs: Sequence[KerasLayerRun], location: str) -> None:
    """Check the recomputed h of each Keras layer against Keras's output."""
    index = -1
    for run in runs:
        index += len(run.layer.directions[0])
        _check_hidden_state(model.layers[index], outputs[index], run, f"{location}, {run.layer.name}")


def _group_calls_into_runs(calls: Sequence[RecordedKerasCall]) -> list[KerasLayerRun]:
    """Group `calls` into runs, sorted by their first call."""
    calls_by_cell: dict[int, list[RecordedKerasCall]] = {}
    for call in calls:
        calls_by_cell.setdefault(id(getattr(call.layer, "cell", call.layer)), []).append(call)
    runs = []
    for cell_calls in calls_by_cell.values():
        for name, group, failure in group_calls(cell_calls[0].name, cell_calls, _is_continuation):
            entry = describe_live_layer(group[0].layer, cell_calls[0].name, trust_subclass=True)
            layer = attach_weights(parse_recurrent_layer(entry, (), name), get_live_weights)
            runs.append(KerasLayerRun(layer, [group[0]._replace(failure=failure)] if failure else group))
    call_indices = {id(call): index for index, call in enumerate(calls)}
    return sorted(runs, key=lambda run: call_indices.get(id(run.calls[0]), 0))


def _is_continuation(previous: RecordedKerasCall, current: RecordedKerasCall) -> bool:
    is_forward = not any(
        hasattr(call.layer, "merge_mode") or getattr(call.layer, "go_backwards", 0) for call in (previous, current)
    )
    return previous.failure == current.failure if current.failure else is_forward and is_continuation(previous, current)


def _is_direct_input(first: KerasLayerRun, second: KerasLayerRun) -> bool:
    if not all(call.has_all_steps and not call.failure for call in first.calls) or second.calls[0].failure:
        return False
    return np.array_equal(np.concatenate([call.output for call in first.calls]), second.x)


def _assign_initial_states(layers: Sequence[Layer], initial: Sequence[Array]) -> list[Layer]:
    """Distribute a Keras layer's `initial` states over the directions of `layers`."""
    if not initial:
        return list(layers)
    states = iter(initial)
    return [
        layer._replace(
            directions=tuple(
                layer_direction._replace(
                    initial=dict(
                        zip([name for name in "hc" if name in layer_direction.cell.states], states, strict=False)
                    )
                )
                for layer_direction in layer.directions
            )
        )
        for layer in layers
    ]


def _check_hidden_state(layer: Layer, outputs: Sequence[Array], run: KerasLayerRun, location: str) -> None:
    """Compare h with the output of each call in `run`: every step, or only the last."""
    call_ranges = pairwise(np.cumsum([0, *(len(call.x) for call in run.calls)]))
    rows = [
        row
        for call, (start, end) in zip(run.calls, call_ranges, strict=True)
        for row in range(start if call.has_all_steps else end - 1, end)
    ]
    # Keras returns a sequence in its first direction's order, or else each direction's last step.
    reversal_flags = [
        (layer.directions[0] if run.calls[0].has_all_steps else layer_direction).is_backward
        for layer_direction in layer.directions
    ]
    direction_outputs = [h[:: -1 if backward else 1][rows] for h, backward in zip(outputs, reversal_flags, strict=True)]
    if run.is_channels_last:
        direction_outputs = [np.moveaxis(output, 1, -1) for output in direction_outputs]
    expected = np.concatenate([call.output for call in run.calls])
    check_agreement(
        merge_outputs(direction_outputs, run.layer.merge or "concat"),
        expected,
        location,
        run.calls[0].layer.compute_dtype,
    )
