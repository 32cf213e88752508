"""Trace every sample of a running PyTorch model's batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.batch_capture import CaptureBatch, attach_predictions
from lstm_diagrams.importers.pytorch.batch_rows import locate_all_samples
from lstm_diagrams.importers.pytorch.call_recording import record_calls
from lstm_diagrams.importers.pytorch.capture import (
    ModuleRun,
    build_model,
    get_source_name,
    list_module_runs,
    record_batch,
    select_runs,
)
from lstm_diagrams.importers.pytorch.prediction import read_output
from lstm_diagrams.importers.pytorch.sample_rows import locate_sample
from lstm_diagrams.importers.recorded_calls import check_agreement, create_sample, list_kept_steps
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.stack import concatenate_directions


def open_batch_capture(net: Any, rnn: str | None) -> CaptureBatch:
    """Return a function that captures the module `rnn` of `net` on one batch."""
    source = get_source_name(net)

    def capture_batch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> BatchTrace:
        if not record_calls(net, args, kwargs):
            from lstm_diagrams.importers.pytorch.tracer.batch import capture_handwritten_batch  # imports PyTorch

            if (batch := capture_handwritten_batch(net, args, kwargs, rnn, source)) is not None:
                return batch
        return capture_stack(net, args, kwargs, partial(select_runs, rnn=rnn, source=source), "#" in (rnn or ""))

    return capture_batch


def capture_stack(
    net: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    select_stack: Callable[[list[ModuleRun]], list[ModuleRun]],
    split_runs: bool = False,
) -> BatchTrace:
    """Return the `BatchTrace` of the runs that `select_stack` chooses, validated against each module's recorded h."""

    def rerun_model(arguments: Any) -> Any:
        return record_calls(net, *arguments)

    def select_sample_stack(sample: int, located: Any) -> list[ModuleRun]:
        runs = (run for module, rows in located.items() for run in list_module_runs(module, rows, sample, split_runs))
        return select_stack(list(runs))

    source, (recordings, candidates) = get_source_name(net), record_batch(net, args, kwargs)
    if len(recordings) != 1:  # the others' rows need not be found
        first_stack = select_sample_stack(0, locate_sample(recordings, candidates, 0, rerun_model))
        recordings = list(dict.fromkeys(run.recording for run in first_stack))
    if not recordings:
        raise Error(f"{source}: forward did not call the recurrent module on this batch.")
    locations = locate_all_samples(recordings, candidates, rerun_model)
    stacks = [select_sample_stack(*item) for item in enumerate(locations)]
    models = [build_model(stack, source) for stack in stacks]
    samples = [
        create_sample(model, first.x, list_kept_steps(first.calls))
        for model, (first, *_) in zip(models, stacks, strict=True)
    ]
    batch = BatchTrace(models[0], samples)
    for sample, (outputs, stack) in enumerate(zip(batch.iterate_outputs(), stacks, strict=True)):
        layer_index = -1
        for run in stack:
            layer_index += len(run.recording.layers)
            h, location = concatenate_directions(outputs[layer_index]), f"{source}, {run.name}, sample {sample}"
            check_agreement(h, run.output, location, run.calls[0].precision)
    rows = [located[recordings[0]].rows_by_call[0] for located in locations]
    is_in_order = rows == [[row] for row in range(len(rows))]  # a model that sorts may also return its rows sorted
    return attach_predictions(batch, read_output(recordings[0].model_result)) if is_in_order else batch
