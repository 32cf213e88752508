"""Trace every sample of a batch through hand-written recurrences."""

import math
from typing import Any

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.importers.pytorch.tracer.capture import iterate_handwritten_samples
from lstm_diagrams.importers.recorded_calls import check_agreement
from lstm_diagrams.runtime.batch_run import Sample
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace

_HINT = "Capture the samples one by one with sample=N, or pass a batch without padding."


def capture_handwritten_batch(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], rnn: str | None, source: str
) -> BatchTrace | None:
    """Return the run of every sample, or None if `net` has no recurrence."""
    traces = list(track_progress(iterate_handwritten_samples(net, args, kwargs, rnn, source), "Tracing samples"))
    if not traces:
        return None
    # The cell of a sample without padding has no mask, and stands for all.
    model = min(traces, key=lambda trace: len(trace.model.layers[0].directions[0].cell.inputs)).model
    batch = BatchTrace(model, [_create_sample(model, trace) for trace in traces])
    for index, (outputs, trace) in enumerate(zip(batch.iterate_outputs(), traces, strict=True)):
        is_kept = np.array(batch.inputs[index].kept)
        for h, expected in zip(outputs[-1], trace.layers[-1].directions, strict=True):
            check_agreement(h, expected[expected.cell.output][is_kept], f"{source}, sample {index}", hint=_HINT)
    return batch


def _create_sample(model: Model, trace: Trace) -> Sample:
    """Return the input of `trace` for the cells of `model`, without the steps that a mask marks as padding."""
    first, traced = model.layers[0].directions[0], trace.layers[0].directions[0]
    extra_inputs = set(traced.cell.inputs) - set(first.cell.inputs)
    is_kept = traced["mask"].any(axis=1) if "mask" in traced.cell.inputs else np.ones(trace.steps, bool)
    if extra_inputs - {"mask"} or _list_widths(model) != _list_widths(trace.model) or not is_kept.any():
        raise Error(f"{model.name}: the samples of the batch run different cells. {_HINT}")
    x = np.hstack([traced[name].reshape(trace.steps, math.prod(first.shapes[name])) for name in first.cell.inputs])
    layers = tuple(map(_copy_initial_states, model.layers, trace.model.layers))
    return Sample(x[is_kept], layers, kept=is_kept.tolist())


def _list_widths(model: Model) -> list[list[int]]:
    return [[direction.sizes[direction.cell.output] for direction in layer.directions] for layer in model.layers]


def _copy_initial_states(layer: Layer, traced: Layer) -> Layer:
    directions = (
        direction._replace(initial={name: value for name, value in other.initial.items() if name in direction.shapes})
        for direction, other in zip(layer.directions, traced.directions, strict=True)
    )
    return layer._replace(directions=tuple(directions))
