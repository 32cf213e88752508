"""Trace every sample of a running Keras model's batch."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.batch_capture import CaptureBatch, attach_predictions
from lstm_diagrams.importers.keras.call_recorder import (
    RecordedKerasCall,
    get_stateful_batch_size,
    record_all_windows,
    record_batch_calls,
    split_samples,
)
from lstm_diagrams.importers.keras.capture import (
    KerasLayerRun,
    bind_file_inputs,
    check_outputs,
    load_runnable_model,
    select_runs,
    set_recorded_states,
)
from lstm_diagrams.importers.keras.live_config import convert_to_numpy
from lstm_diagrams.importers.recorded_calls import create_sample, list_kept_steps
from lstm_diagrams.importers.sample_output import find_first_array
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.model import Model


def open_batch_capture(net: Any, rnn: str | None) -> CaptureBatch:
    """Return a function that captures the layer `rnn` of `net`, a live model or a path, on one batch."""
    if not isinstance(net, Path):
        return partial(_capture_batch, net, rnn, type(net).__name__)
    loaded = load_runnable_model(net)

    def capture_file(args: tuple[Any, ...], kwargs: dict[str, Any]) -> BatchTrace:
        with bind_file_inputs(loaded, net, args, kwargs) as (inputs, call_kwargs):
            return _capture_batch(loaded, rnn, net.name, (inputs,), call_kwargs)

    return capture_file


def _capture_batch(net: Any, rnn: str | None, source: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BatchTrace:
    results = []

    def invoke_model(*arguments: Any) -> None:
        results.append(net(*arguments, **kwargs))

    if len(args) == 1 and hasattr(args[0], "shape") and kwargs.keys() <= {"training"}:
        calls_by_sample = record_all_windows(net, invoke_model, args[0])
    else:
        calls_by_sample = split_samples(record_batch_calls(net, partial(invoke_model, *args)))
    batch = trace_samples(*select_runs(net, calls_by_sample[0], rnn, source), calls_by_sample)
    output = None if get_stateful_batch_size(net) else find_first_array(results[-1])  # that runs a part at a time
    return attach_predictions(batch, None if output is None else convert_to_numpy(output))


def trace_samples(
    model: Model, first_runs: Sequence[KerasLayerRun], calls_by_sample: Sequence[Sequence[RecordedKerasCall]]
) -> BatchTrace:
    """Trace each sample's calls that correspond to `first_runs` of sample 0, and check h against Keras's output."""
    indices = {id(call): index for index, call in enumerate(calls_by_sample[0])}
    stacks = [
        [run._replace(calls=[calls[indices[id(call)]] for call in run.calls]) for run in first_runs]
        for calls in calls_by_sample
    ]
    if failed := next((call for stack in stacks for run in stack for call in run.calls if call.failure), None):
        raise Error(f"{model.name}: layer '{failed.name}': {failed.failure.replace('Choose another', 'Remove that')}")
    models = [set_recorded_states(model, stack) for stack in stacks]
    samples = [
        create_sample(sample_model, first.x, list_kept_steps(first.calls))
        for sample_model, (first, *_) in zip(models, stacks, strict=True)
    ]
    batch = BatchTrace(models[0], samples)
    for sample, (outputs, stack) in enumerate(zip(batch.iterate_outputs(), stacks, strict=True)):
        check_outputs(model, outputs, stack, f"{model.name}, sample {sample}")
    return batch
