"""Differentiate a Keras model's prediction by its input and by the results of its recurrent layers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.framework_types import is_instance
from lstm_diagrams.importers.keras.call_recorder import (
    KerasModelCall,
    RecordedKerasCall,
    get_stateful_batch_size,
    preserve_variables,
)
from lstm_diagrams.importers.keras.live_config import convert_to_numpy
from lstm_diagrams.importers.sample_output import find_first_array
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.prediction import DirectionSeed, PredictionGradient
from lstm_diagrams.runtime.trace import Trace


class TracedRun(NamedTuple):
    """The calls of one Keras layer, and the number of the trace's layers that it makes."""

    calls: Sequence[RecordedKerasCall]
    layer_count: int
    is_channels_last: bool


def differentiate_prediction(
    call: KerasModelCall, runs: Sequence[TracedRun], trace: Trace, output_index: int
) -> PredictionGradient:
    """Add a zero tensor (a probe) to each traced value, and differentiate the prediction with respect to the probes."""
    if not is_instance(call.net, "keras.layers", "Layer") or get_stateful_batch_size(call.net) is not None:
        raise Error("the prediction's gradient needs a Keras 3 model that is not stateful. Omit it.", "output_index")
    import keras

    leaves = keras.tree.flatten(call.inputs)
    input_index = next(index for index, leaf in enumerate(leaves) if hasattr(leaf, "shape"))
    x = leaves[input_index]
    embeddings = [layer for layer in call.net._flatten_layers() if isinstance(layer, keras.layers.Embedding)]
    layers = [layer for run in runs for layer in _list_direction_layers(run.calls[0].layer)]
    templates: list[Any] = []
    probe_indices: dict[int, list[range]] = defaultdict(list)  # by layer id, for each of its calls

    def compute_entry(probes: Sequence[Any] | None) -> Any:
        templates.clear()
        probe_indices.clear()

        def add_probes(layer: Any, result: Any) -> Any:
            start, tensors = len(templates), keras.tree.flatten(result)
            templates.extend(tensors)
            probe_indices[id(layer)].append(range(start, len(templates)))
            sums = [tensor + probe for tensor, probe in zip(tensors, (probes or ())[start:], strict=False)]
            return keras.tree.pack_sequence_as(result, sums) if probes else result

        if is_float_input:
            leaves[input_index] = add_probes(None, keras.ops.convert_to_tensor(x, call.net.variable_dtype))
        with _transform_results([*layers, *embeddings], add_probes):
            output = find_first_array(call.invoke(keras.tree.pack_sequence_as(call.inputs, leaves)))
        return keras.ops.reshape(output[call.sample], [-1])[output_index]

    is_float_input = "float" in str(x.dtype)
    with preserve_variables(call.net):  # also its seeds, so that both runs drop the same units
        value = float(convert_to_numpy(compute_entry(None)))
    with preserve_variables(call.net):
        gradients = _compute_gradients(
            keras.backend.backend(), compute_entry, list(map(keras.ops.zeros_like, templates))
        )
    gradients = [convert_to_numpy(gradient)[call.sample] for gradient in gradients]
    embedded_indices = [indices[0][0] for layer in embeddings if (indices := probe_indices[id(layer)])]
    # Token ids may be floats, as Keras's default input type is.
    is_embedded = bool(embedded_indices) and not (is_float_input and gradients[0].any())
    model_input = gradients[min(embedded_indices)] if is_embedded else gradients[0] if is_float_input else None
    seeds, layer_index = {}, 0
    for run in runs:
        layer_calls = [id(other) for other in call.calls if other.layer is run.calls[0].layer]
        for index, layer in enumerate(_list_direction_layers(run.calls[0].layer)):
            call_indices = (probe_indices[id(layer)][layer_calls.index(id(other))] for other in run.calls)
            results = [[gradients[probe_index] for probe_index in indices] for indices in call_indices]
            directions = [trace.layers[layer_index + offset].directions[index] for offset in range(run.layer_count)]
            for offset, seed in enumerate(_list_seeds(run, layer, results, directions)):
                seeds[layer_index + offset, index] = seed
        layer_index += run.layer_count
    input_values = convert_to_numpy(x)[call.sample] if is_float_input and not is_embedded else None
    return PredictionGradient(output_index, value, seeds, model_input, input_values)


def _list_direction_layers(layer: Any) -> list[Any]:
    return [layer.forward_layer, layer.backward_layer] if hasattr(layer, "forward_layer") else [layer]


@contextmanager
def _transform_results(layers: Sequence[Any], transform: Callable[[Any, Any], Any]) -> Iterator[None]:
    def wrap_call(layer: Any, original_call: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(original_call)(lambda *args, **kwargs: transform(layer, original_call(*args, **kwargs)))

    original_calls = {id(layer): (layer, vars(layer).get("call")) for layer in layers}.values()
    try:
        for layer, _ in original_calls:
            vars(layer)["call"] = wrap_call(layer, layer.call)
        yield
    finally:
        for layer, original_call in original_calls:
            vars(layer).pop("call", None)
            vars(layer).update({"call": original_call} if original_call else {})


def _compute_gradients(backend: str, function: Callable[[Sequence[Any]], Any], probes: list[Any]) -> Any:
    if backend not in ("jax", "tensorflow", "torch"):
        raise Error(f"Keras's {backend} backend has no gradients. Use torch, tensorflow or jax.", "output_index")
    library = import_module(backend)
    if backend == "jax":
        return library.grad(function)(probes)
    if backend == "tensorflow":
        with library.GradientTape() as tape:
            tape.watch(probes)
            entry = function(probes)
        return tape.gradient(entry, probes, unconnected_gradients="zero")
    with library.enable_grad():
        entry = function([probe.requires_grad_() for probe in probes])
        if not entry.requires_grad:
            raise Error("the model's output has no gradient. Capture a model that returns scores.", "output_index")
        return library.autograd.grad(entry, probes, materialize_grads=True)


def _list_seeds(
    run: TracedRun, layer: Any, results: Sequence[Sequence[Array]], directions: Sequence[Any]
) -> Iterator[DirectionSeed]:
    """Yield one direction's seed for each cell of `layer`. `results` has the gradients of each call's results."""
    if run.is_channels_last:
        results = [[np.moveaxis(gradient, -1, -3) for gradient in gradients] for gradients in results]
    output = np.concatenate([_spread_output(layer, call, r[0]) for call, r in zip(run.calls, results, strict=True)])
    last_steps = np.cumsum([len(call.x) for call in run.calls]) - 1
    state_gradients = [iter(gradients[1:]) for gradients in results]
    for direction in directions:
        names = [name for name in "hc" if name in direction.cell.states]
        states = {
            0 if direction.is_backward else int(step): {name: next(gradients, np.zeros(())) for name in names}
            for step, gradients in zip(last_steps, state_gradients, strict=True)
        }
        yield DirectionSeed(
            output[:: -1 if direction.is_backward else 1] if direction is directions[-1] else None, states
        )


def _spread_output(layer: Any, call: RecordedKerasCall, gradient: Array) -> Array:
    """Return the output `gradient` of `call` at each unmasked step, in the order of computation."""
    has_all_steps = getattr(layer, "return_sequences", False)
    steps = np.zeros((len(call.x), *gradient.shape[has_all_steps:]))
    if not has_all_steps:
        steps[-1] = gradient
        return steps
    kept = np.array(call.kept[:: -1 if layer.go_backwards else 1])
    sources = np.cumsum(kept) - 1  # a masked step repeats the previous output, or returns zeros
    is_used = kept if layer.zero_output_for_mask else sources >= 0
    np.add.at(steps, sources[is_used], gradient[is_used])
    return steps
