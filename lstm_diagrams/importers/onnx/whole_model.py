"""Run the whole graph on a table, an array or token ids."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx.batch_tracing import trace_samples
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator
from lstm_diagrams.importers.onnx.feeds import (
    GraphInput,
    classify_other_inputs,
    find_sequence_input,
    infer_batch_axis,
    list_graph_inputs,
)
from lstm_diagrams.importers.onnx.runtime import InstrumentedSession, format_layer_hint
from lstm_diagrams.importers.onnx.stacks import OnnxStack
from lstm_diagrams.importers.onnx.tensors import OnnxArray
from lstm_diagrams.importers.onnx.tracing import (
    StackExecution,
    align_tokens,
    attach_prediction,
    create_trace,
    find_sample_row,
    list_invocations,
)
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.whole_model import ModelInput, WholeModel

if TYPE_CHECKING:
    from lstm_diagrams.runtime.batch_trace import BatchTrace
    from lstm_diagrams.runtime.trace import Trace


class _GraphRunner(NamedTuple):
    model: Model
    stack: OnnxStack
    sequence: GraphInput
    batch_axis: int | None
    other_inputs: Sequence[GraphInput]
    roles: Mapping[str, str | None]  # of `other_inputs`
    get_session: Callable[[], InstrumentedSession]


def attach_whole_model(
    model: Model, evaluator: ConstantEvaluator, stack: OnnxStack, sites: Sequence[CallSite], upstream: tuple[str, ...]
) -> Model:
    """Return `model` with the description of the graph around `stack`. `sites` are all its call sites."""
    graph, first_site, inputs = evaluator.graph, stack.layers[0].start_sites[0], list_graph_inputs(evaluator)
    if (sequence := find_sequence_input(graph, inputs, first_site)) is None:
        return model
    batch_axis = infer_batch_axis(evaluator, sequence, first_site)
    other_inputs = [graph_input for graph_input in inputs if graph_input is not sequence]
    roles = classify_other_inputs(graph, other_inputs, sites)
    get_session = cache(
        partial(InstrumentedSession, graph, [site for stack_layer in stack.layers for site in stack_layer.all_sites])
    )
    runner = _GraphRunner(model, stack, sequence, batch_axis, other_inputs, roles, get_session)
    run, run_batch = partial(_run_graph, runner, graph.path), partial(_run_all_samples, runner, graph.path)
    kind: Literal["features", "token_ids", "strings"]
    kind = "token_ids" if sequence.dtype.kind in "iu" else "strings" if sequence.dtype.kind == "O" else "features"
    whole_model = WholeModel(kind, _get_sample_shape(sequence, batch_axis), upstream, run, run_batch=run_batch)
    if required := [name for name, role in roles.items() if role is None]:
        arguments = ", ".join(name for name, *_ in inputs)
        reason = (
            f"the graph also needs the input '{required[0]}', which only "
            f"ld.capture({str(graph.path)!r}, {arguments}) can pass"
        )
        whole_model = whole_model._replace(run=None, run_batch=None, unrunnable_reason=reason)
    return model.replace(whole_model=whole_model, is_time_major=batch_axis == 1)


def _get_sample_shape(sequence: GraphInput, batch_axis: int | None) -> tuple[int | None, ...] | None:
    if sequence.shape is None:
        return None
    sizes = [size if isinstance(size, int) else None for axis, size in enumerate(sequence.shape) if axis != batch_axis]
    # An export usually fixes its example's length. A table of another length must not bypass the graph because of that.
    has_fixed_length = len(sizes) > 1 and None not in sizes
    return (None, *sizes[1:]) if has_fixed_length else tuple(sizes)


def _run_graph(runner: _GraphRunner, path: object, model_input: ModelInput) -> Trace:
    try:
        execution, row, batch_axis = _execute_input(runner, model_input)
        tokens, sample = model_input.tokens, model_input.sample if model_input.is_batch else 0
        if tokens is not None:
            tokens = align_tokens(execution, row, batch_axis, sample, tokens)
        return attach_prediction(create_trace(runner.model, execution, row, tokens), execution, batch_axis, sample)
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _run_all_samples(runner: _GraphRunner, path: object, batch: OnnxArray) -> BatchTrace:
    try:
        return trace_samples(runner.model, _run_batch(runner, batch, runner.batch_axis))
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _execute_input(runner: _GraphRunner, model_input: ModelInput) -> tuple[StackExecution, int, int | None]:
    """Run `model_input`. Return the execution, the sample's row in the layer's batch, and the input's batch axis."""
    sequence, data = runner.sequence, model_input.data
    if model_input.is_batch:
        execution = _run_batch(runner, data, runner.batch_axis)
        return execution, *find_sample_row(execution, model_input.sample)
    if not (layouts := list(_list_layouts(sequence, data, runner.batch_axis))):
        raise Error(
            f"the graph's input '{sequence.name}' has shape {sequence.format_shape()}, which is incompatible with "
            f"samples of shape {data.shape}. Provide an input of that shape, or export the model with dynamic axes. "
            f"{format_layer_hint()}"
        )
    errors = []
    for batch, axis in layouts:
        try:
            execution = _run_batch(runner, batch, axis)
        except Error as error:
            errors.append(error)
            continue
        if execution.x.shape[1] == (1 if axis is None else batch.shape[axis]):
            return execution, 0, axis
        errors.append(
            Error(f"the graph splits the sample into {execution.x.shape[1]} sequences. {format_layer_hint()}")
        )
    raise errors[0]


def _list_layouts(
    sequence: GraphInput, data: OnnxArray, batch_axis: int | None
) -> Iterator[tuple[OnnxArray, int | None]]:
    """Yield each batch layout of `data` that `sequence` accepts, inferred first. A fixed batch size repeats `data`."""
    for axis in dict.fromkeys((batch_axis, 0, 1, None)):
        batch = data
        if axis is not None:
            if axis > data.ndim:
                continue
            sizes = (sequence.shape or ())[axis : axis + 1]
            is_fixed = axis == batch_axis and sizes and isinstance(sizes[0], int)
            batch_size = int(sizes[0]) if is_fixed else 1
            _check_feed_size(sequence.name, (batch_size - 1) * data.size)
            batch = np.repeat(np.expand_dims(data, axis), batch_size, axis)
        if sequence.is_compatible_shape(batch.shape):
            yield batch, axis


def _check_feed_size(name: str, element_count: int) -> None:
    if element_count > limits.ONNX_COMPUTED:
        raise Error(
            f"filling the fixed shape of the input '{name}' takes {element_count:,} elements, over the limit of "
            f"{limits.ONNX_COMPUTED:,}. Export the model with a dynamic batch axis. {format_layer_hint()}"
        )


def _run_batch(runner: _GraphRunner, batch: OnnxArray, batch_axis: int | None) -> StackExecution:
    """Return the execution of the graph on `batch`, with zero initial states and full sequence lengths."""
    feeds = {runner.sequence.name: runner.sequence.convert_array(batch)}
    batch_size = 1 if batch_axis is None else batch.shape[batch_axis]
    for name, _, dtype, shape in runner.other_inputs:
        sizes = [batch_size if isinstance(size, str) else size for size in shape or ()]
        _check_feed_size(name, math.prod(sizes))
        feeds[name] = np.full(sizes, batch.shape[batch_axis == 0] if runner.roles[name] == "lengths" else 0, dtype)
    session = runner.get_session()
    invocations = list_invocations(runner.stack, session.run(feeds))
    if len(invocations) != 1:
        raise Error(
            f"the graph runs '{runner.model.name}' {len(invocations)} times for this input. "
            "Call ld.capture with the file and the input to list the executed modules, then select one."
        )
    return StackExecution(session, feeds, runner.sequence.name, runner.stack, invocations[0])
