"""Turn the recurrent calls of one run into the trace of one sample, checked against onnxruntime's h."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple, NoReturn

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.onnx.runtime import InstrumentedSession, OnnxCall, format_layer_hint
from lstm_diagrams.importers.onnx.stacks import OnnxLayer, OnnxStack
from lstm_diagrams.importers.onnx.tensors import OnnxArray
from lstm_diagrams.importers.recorded_calls import check_agreement
from lstm_diagrams.importers.sample_output import find_changed_entries, find_dependent_index, find_index_by_shape
from lstm_diagrams.runtime.batch_trace import SampleOutputs
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.validation import resolve_index

type StackInvocation = list[
    list[OnnxCall]
]  # per layer of a stack: the calls that together process one batch of sequences


def list_invocations(stack: OnnxStack, calls: Sequence[OnnxCall]) -> list[StackInvocation]:
    """Return each invocation of `stack` among `calls`. A branch may run only its first layers."""
    first, *others = (_group_calls(stack_layer, calls) for stack_layer in stack.layers)
    others = others[: next((index for index, groups in enumerate(others) if len(groups) != len(first)), None)]
    return [list(groups) for groups in zip(first, *others, strict=True)]


def _group_calls(stack_layer: OnnxLayer, calls: Sequence[OnnxCall]) -> list[list[OnnxCall]]:
    """Group the `calls` of `stack_layer`: a call joins the group whose final state is its initial state."""
    all_sites, start_sites = (
        {site.results["h"] for site in sites} for sites in (stack_layer.all_sites, stack_layer.start_sites)
    )
    groups: list[list[OnnxCall]] = []
    for call in (call for call in calls if call.site.results["h"] in all_sites):
        if group := next((group for group in reversed(groups) if _is_continuation(group[-1], call)), None):
            group.append(call)
        else:
            groups.append([call])
    return [group for group in groups if group[0].site.results["h"] in start_sites]


def _is_continuation(previous: OnnxCall, call: OnnxCall) -> bool:
    return (
        call.site.is_forward
        and call.initial.keys() == previous.final.keys()
        and all(np.array_equal(call.initial[name], state, equal_nan=True) for name, state in previous.final.items())
    )


class StackExecution(NamedTuple):
    """One invocation of a stack, and what is needed to repeat it with a perturbed input."""

    session: InstrumentedSession
    feeds: Mapping[str, OnnxArray]
    input_name: str | None  # of the feed that holds the sequences
    stack: OnnxStack
    invocation: StackInvocation
    invocation_index: int = 0

    @property
    def x(self) -> OnnxArray:
        """The first layer's input, as steps × batch × features."""
        return np.concatenate([call.x for call in self.invocation[0]])

    def find_dependents(self, index: tuple[int | slice | OnnxArray, ...]) -> OnnxArray:
        """Return a mask, steps × batch, of the rows of `x` that change with the input's elements at `index`."""
        x = self.x
        if self.input_name is not None:
            feeds = {**self.feeds, self.input_name: _perturb_array(self.feeds[self.input_name], index)}
            for invocation in list_invocations(self.stack, self.session.run(feeds))[self.invocation_index :][:1]:
                if (perturbed := self._replace(invocation=invocation).x).shape == x.shape:
                    return np.asarray(~np.isclose(perturbed, x, rtol=0, atol=0, equal_nan=True).all(axis=-1))
        return np.zeros(x.shape[:2], bool)


def _perturb_array(array: OnnxArray, index: tuple[int | slice | OnnxArray, ...]) -> OnnxArray:
    """Perturb the elements at `index`. Zeros may be padding, so they are kept unless all elements are zero."""
    original, perturbed = array[index], array.copy()
    if array.dtype.kind in "iu":  # token ids must stay in range
        low, high = array[array != 0].min(initial=array.max()), array.max()
        changed = np.where(original == high, low if low != high else max(high - 1, 0), high)
    else:
        changed = original + np.random.default_rng(0).uniform(0.5, 1, original.shape) * (1 + np.abs(original))
    perturbed[index] = np.where((original != 0) | (not original.any()), changed, original)
    return perturbed


def find_sample_row(execution: StackExecution, sample: int) -> tuple[int, int | None]:
    """Return the row of `sample` in the layer's batch, which a graph may sort, and the input's batch axis."""
    batch_size = execution.x.shape[1]
    sample = resolve_index(sample, batch_size, "sample")
    shape = execution.feeds[execution.input_name].shape if execution.input_name else ()
    axes = [axis for axis, size in enumerate(shape[:2]) if size == batch_size]
    if batch_size == 1:
        return 0, axes[0] if axes else None
    for axis in axes:
        rows = np.flatnonzero(execution.find_dependents((*[slice(None)] * axis, sample)).any(axis=0))
        if len(rows) == 1:
            return int(rows[0]), axis
    raise Error(
        f"the graph reshapes or combines the input of shape {shape} into {batch_size} sequences, and none of them "
        f"depends only on sample {sample}. Pass an input that yields one sequence. {format_layer_hint()}"
    )


def align_tokens(
    execution: StackExecution, row: int, batch_axis: int | None, sample: int, tokens: Sequence[object]
) -> Sequence[object] | None:
    """Reorder `tokens` from the input's steps to the layer's steps, or return None if they do not correspond."""
    first_step = {None: (0,), 0: (sample, 0), 1: (0, sample)}[batch_axis]
    shape = execution.feeds[execution.input_name].shape if execution.input_name else ()
    if len(shape) < len(first_step) or len(tokens) != len(execution.x):
        return None
    is_changed = execution.find_dependents(first_step)[:, row]
    if is_changed[0] or not is_changed.any():
        return tokens
    return list(tokens)[::-1] if is_changed[-1] and not is_changed[:-1].any() else None


def create_trace(model: Model, execution: StackExecution, row: int, tokens: Sequence[object] | None) -> Trace:
    """Run the cells of `model` on one `row` of the layer's batch, from the states that the graph computed."""
    model, x, kept = select_row(model, execution, row)
    if tokens is not None and len(tokens) == len(kept):  # they also cover the padding
        tokens = list(compress(tokens, kept))
    trace = model.run(x, tokens=tokens)
    trace.kept_steps = kept
    check_outputs(model, [[direction["h"] for direction in layer.directions] for layer in trace.layers], execution, row)
    return trace


def select_row(model: Model, execution: StackExecution, row: int) -> tuple[Model, OnnxArray, list[bool]]:
    """Return `model` with the initial states of `row`, the row's input, and its steps within the padded input."""
    invocation = execution.invocation
    x = np.concatenate([call.x[: call.lengths[row], row] for call in invocation[0]])
    if not len(x):
        raise Error("the sample's sequence_lens is 0, so the cell never runs. Choose a sample that has steps.")
    kept = np.concatenate([np.arange(len(call.x)) < call.lengths[row] for call in invocation[0]])
    layers = []
    for stack_layer, (first, *_) in zip(execution.stack.layers, invocation, strict=False):
        states = {name: state[:, row] for name, state in first.initial.items() if state[:, row].any()}
        layers.append(Layer(first.site.create_directions(states), stack_layer.merge, first.site.name))
    model = model.replace(
        layers=tuple(layers), whole_model=None, input_at=None, unknown_initial={}, validate_input=None
    )
    return model, x, kept.tolist()


def check_outputs(model: Model, outputs: SampleOutputs, execution: StackExecution, row: int) -> None:
    """Check the recomputed h in `outputs` against onnxruntime's output for `row`, for each layer and direction."""
    for layer, layer_outputs, calls in zip(model.layers, outputs, execution.invocation, strict=True):
        if calls[0].site.is_quantized:  # its kernel also quantizes x and h, so no tolerance separates right from wrong
            break
        expected = np.concatenate([call.h[: call.lengths[row], :, row] for call in calls])
        for index, h in enumerate(layer_outputs):
            _check_hidden_state(h, expected[:, index], layer.name, model.is_approximate)


def attach_prediction(trace: Trace, execution: StackExecution, batch_axis: int | None, sample: int) -> Trace:
    """Set `trace.prediction` to the part of the graph's first output that depends on `sample`."""
    trace.differentiate_prediction = _reject_differentiation
    session, feeds, name = execution.session, execution.feeds, execution.input_name
    if (output := session.compute_output(feeds)) is None:
        return trace
    batch_size = execution.x.shape[1]
    index = find_index_by_shape(output.shape, batch_size, sample)
    if batch_size == 1 and batch_axis is None and name and feeds[name].ndim < 3:
        index = ()
    elif batch_size > 1 and name and batch_axis is not None:
        perturbed = _perturb_array(feeds[name], (*[slice(None)] * batch_axis, sample))
        is_dependent = find_changed_entries(output, session.compute_output({**feeds, name: perturbed}))
        index = find_dependent_index(is_dependent, batch_size) or index
    trace.prediction = None if index is None else np.array(output[index])
    return trace


def _reject_differentiation(_: int) -> NoReturn:
    raise Error(
        "an ONNX graph has no gradients, so its prediction cannot be differentiated. Capture the PyTorch or Keras "
        "model that it was exported from, or omit the output index to differentiate the cell's own output.",
        "output_index",
    )


def _check_hidden_state(actual: OnnxArray, expected: OnnxArray, layer_name: str, is_approximate: bool) -> None:
    try:
        check_agreement(actual, expected, layer_name, "float16" if is_approximate else "float32")
    except Error:
        if not np.isfinite(expected).all():
            raise
        raise Error(
            f"{layer_name}: recomputed h differs from onnxruntime's by up to {np.abs(actual - expected).max():.2g}, "
            "so the gates would be wrong. If rounding errors accumulate over many steps, provide a shorter input."
        ) from None
