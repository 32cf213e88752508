"""Run the whole Keras model on its own input, and trace one stack of recurrent layers inside it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.keras.batch import trace_samples
from lstm_diagrams.importers.keras.call_recorder import (
    preserve_variables,
    record_all_windows,
    record_model_call,
    reset_states,
)
from lstm_diagrams.importers.keras.capture import find_stack_runs, trace_stack
from lstm_diagrams.importers.keras.input_spec import InputSpec
from lstm_diagrams.importers.keras.layer_specs import KerasStack
from lstm_diagrams.importers.keras.runtime import format_layer_input_hint, summarize_exception
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.whole_model import ModelInput, WholeModel


class ModelHost(NamedTuple):
    """The Keras model that contains the stacks."""

    source: object  # for messages
    version: str | None
    input_specs: Mapping[str, InputSpec]
    load: Callable[[], Any]
    unrunnable_reason: str = ""


def describe_whole_model(host: ModelHost, stack: KerasStack, model: Model) -> WholeModel:
    """Describe the input that reaches `stack`, whose weights `model` holds, and how to run the model on it."""
    specs = [spec for name, spec in host.input_specs.items() if name in stack.input_names or not stack.input_names]
    spec = specs[0] if specs else InputSpec("", None, "")
    reason = host.unrunnable_reason
    if len(specs) > 1 and not reason:
        reason = f"'{stack.layers[0].name}' depends on {len(specs)} inputs of the model, which only ld.capture takes"
    upstream = stack.upstream
    if stack.has_unknown_source and not reason:
        upstream = (*upstream, "call")  # a user-defined `call` method may transform the input
    run = None if reason else partial(_run_model, host, spec, stack, model)
    run_batch = None if reason else partial(_run_batch, host, spec, stack, model)
    is_stateful = any(layer.is_stateful for layer in stack.layers) or stack.has_stateful_upstream
    kind = spec.kind
    changes_steps = stack.mask_value is not None or (spec.sample_shape or ())[1:] != model.step_shape
    if kind == "features" and changes_steps and not upstream:
        kind = "unknown"  # values pass a mask or a reshape unchanged, yet are not simply the layer's own input
    return WholeModel(kind, spec.sample_shape, upstream, run, reason, is_stateful, run_batch=run_batch)


def _run_model(host: ModelHost, spec: InputSpec, stack: KerasStack, model: Model, model_input: ModelInput) -> Trace:
    batch = model_input.data if model_input.is_batch else model_input.data[None]
    call = _record_run(host, spec, batch, partial(record_model_call, sample=model_input.sample))
    return trace_stack(model.replace(caveats=call.caveats), stack.layers, call, model_input.tokens)


def _run_batch(host: ModelHost, spec: InputSpec, stack: KerasStack, model: Model, batch: Any) -> BatchTrace:
    calls_by_sample = _record_run(host, spec, batch, record_all_windows)
    return trace_samples(model, find_stack_runs(model, stack.layers, calls_by_sample[0]), calls_by_sample)


def _record_run[Calls](host: ModelHost, spec: InputSpec, batch: Any, record: Callable[[Any, Any, Any], Calls]) -> Calls:
    net = host.load()
    if spec.kind == "strings":
        batch = batch.reshape(len(batch), *[1] * len(spec.sample_shape or ())).astype(object)
    elif batch.dtype.kind == "f":
        batch = batch.astype(net.variable_dtype)
    try:
        with preserve_variables(net):
            reset_states(net)
            return record(net, partial(_call_model, net, spec.name), batch)
    except Error:
        raise
    except Exception as error:  # the type depends on the backend
        expected = f" It was built for the shape {spec.batch_shape}." if spec.batch_shape else ""
        raise Error(
            f"{host.source}: Keras cannot run the model on an input of shape {batch.shape} "
            f"({summarize_exception(error)}).{expected} {format_layer_input_hint()}, or correct the input."
        ) from error


def _call_model(net: Any, input_name: str, batch: Any) -> Any:
    if not hasattr(net, "_inputs_struct"):  # not a Functional model of Keras 3
        return net(batch, training=False)
    import keras

    def select_value(tensor: Any) -> Any:
        is_provided = len(net.inputs) == 1 or tensor.name == input_name
        return batch if is_provided else _create_placeholder(tensor.shape, tensor.dtype, batch.shape)

    # Without its input spec, the model accepts another number of steps than it was built for.
    input_spec, net.input_spec = net.input_spec, None
    try:
        return net(keras.tree.map_structure(select_value, net._inputs_struct), training=False)
    finally:
        net.input_spec = input_spec


def _create_placeholder(shape: Sequence[int | None], dtype: str, batch_shape: Sequence[int]) -> Any:
    """Return zeros for a model input that is an initial state or does not affect the traced layers."""
    sizes = [size or (batch_shape[axis] if axis < min(2, len(batch_shape)) else 1) for axis, size in enumerate(shape)]
    return np.full([batch_shape[0], *sizes[1:]], "" if dtype == "string" else 0, object if dtype == "string" else dtype)
