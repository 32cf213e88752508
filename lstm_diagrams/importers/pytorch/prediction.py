"""Read what a PyTorch model returns for one sample of its batch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.importers.pytorch.call_recording import prepare_call
from lstm_diagrams.importers.pytorch.live_tensors import copy_to_numpy
from lstm_diagrams.importers.pytorch.model_call import ModelCall, SampleLocation, SeedFunction, find_first_tensor
from lstm_diagrams.importers.pytorch.perturbation import list_batch_candidates
from lstm_diagrams.importers.sample_output import (
    SampleIndex,
    find_changed_entries,
    find_dependent_index,
    find_index_by_shape,
)
from lstm_diagrams.runtime.trace import Trace


def attach_prediction(
    trace: Trace, call: ModelCall, runs: Sequence[Any] = (), compute_seeds: SeedFunction | None = None
) -> Trace:
    """Set `trace.prediction`, unless the model returns no array or no slice of it depends only on the sample.

    The gradient is seeded from `runs`, the traced built-in modules, or else by `compute_seeds`.
    """
    output = read_output(runs[0].recording.model_result) if runs else _run_model(call.net, (call.args, call.kwargs))
    location = None if output is None else _locate_sample(trace, call, output)
    if output is not None and location is not None:
        trace.prediction = np.array(output[location.output_index])
        from lstm_diagrams.importers.pytorch.gradients import differentiate_prediction  # imports torch

        trace.differentiate_prediction = partial(
            differentiate_prediction, call, location, [(run.recording, run.calls) for run in runs], compute_seeds
        )
    return trace


def _run_model(net: Any, arguments: Any) -> NDArray[Any] | None:
    with prepare_call(net, *arguments) as ((args, kwargs), _):
        return read_output(net(*args, **kwargs))


def read_output(result: Any) -> NDArray[Any] | None:
    """Return the first array of a model's `result`, if it has one."""
    output = find_first_tensor(result)
    return output if output is None or isinstance(output, np.ndarray) else copy_to_numpy(output)


def _locate_sample(trace: Trace, call: ModelCall, output: NDArray[Any]) -> SampleLocation | None:
    """Return the sample's input and `output` indices, found by perturbing each candidate batch axis, or None."""
    candidates = list_batch_candidates((call.args, call.kwargs))
    candidate = min(candidates, key=lambda candidate: candidate.is_vector, default=None)
    if candidate is None:
        return SampleLocation((), (), 1) if output.size == 1 else None
    shape, step_count = candidate.shape, len(trace.kept_steps)
    if shape == trace.layer_input.shape or (candidate.is_vector and shape == (step_count,)):
        return SampleLocation((), (), 1)  # there is no batch axis

    def find_dependents(axis: int, sample: int) -> SampleIndex | None:
        try:
            perturbed = _run_model(call.net, candidate.perturb((*[slice(None)] * axis, sample)))
        except Exception:  # the user's code may reject the perturbed input in any way
            return None
        return find_dependent_index(find_changed_entries(output, perturbed), shape[axis])

    def create_location(axis: int, output_index: SampleIndex) -> SampleLocation:
        return SampleLocation((*[slice(None)] * axis, call.sample), output_index, shape[axis])

    axes = [axis for axis, size in enumerate(shape[:2]) if -size <= call.sample < size]
    axes.sort(key=lambda axis: (shape[axis] == step_count, shape[axis] > 1))
    for axis in axes:
        if shape[axis] == 1:
            break
        index = find_dependents(axis, call.sample % shape[axis])
        # An end of the time axis also changes the output of only one step, but then the other end changes more.
        is_end_isolated = map(partial(find_dependents, axis), (0, shape[axis] - 1) if shape[axis] == step_count else ())
        if index is not None and all(is_end_isolated):
            return create_location(axis, index)
    for axis in axes[:1]:
        if (index := find_index_by_shape(output.shape, shape[axis], call.sample)) is not None:
            return create_location(axis, index)
    return None
