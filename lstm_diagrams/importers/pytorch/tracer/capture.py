"""Trace the hand-written recurrences of a PyTorch model."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count, pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.module_selection import find_module_index
from lstm_diagrams.importers.pytorch.call_recording import prepare_call
from lstm_diagrams.importers.pytorch.contents import join_key
from lstm_diagrams.importers.pytorch.model_call import ModelCall
from lstm_diagrams.importers.pytorch.prediction import attach_prediction
from lstm_diagrams.importers.pytorch.reachable_modules import find_reachable_objects
from lstm_diagrams.importers.pytorch.tracer.gradients import compute_seeds
from lstm_diagrams.importers.pytorch.tracer.layers import RecurrenceTracer, TracedDirection
from lstm_diagrams.importers.pytorch.tracer.recorder import Recorder
from lstm_diagrams.importers.pytorch.tracer.recurrences import Recurrence, StatementGraph, is_same_loop
from lstm_diagrams.importers.pytorch.tracer.signals import TracingError
from lstm_diagrams.importers.pytorch.tracer.tape import Tape
from lstm_diagrams.importers.recorded_calls import check_agreement
from lstm_diagrams.runtime.layers import Array, Layer, MergeMode
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.trace import Trace

_MISMATCH_HINT = "Check that the loop does the same at every step, with the same weights, and never resets a state."


class _TracedLayer(NamedTuple):
    name: str
    directions: tuple[TracedDirection, ...]  # empty if `failure` is set
    failure: str = ""

    @property
    def summary(self) -> str:
        return " + ".join(traced.direction.cell.name for traced in self.directions) or "cannot be traced"

    def find_merge_mode(self, next_x: Array) -> MergeMode | None:
        """Return how the outputs of the directions make `next_x`, or None if they do not."""
        outputs = [traced.output.reshape(len(traced.output), -1) for traced in self.directions]
        if np.array_equal(np.hstack(outputs), next_x):
            return "concat"
        is_sum = len(outputs) == 2 and outputs[0].shape == outputs[1].shape
        return "sum" if is_sum and np.array_equal(outputs[0] + outputs[1], next_x) else None


def capture_handwritten(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], sample: int, rnn: str | None, tokens: Any, source: str
) -> Trace | None:
    """Trace the layers that `rnn` names, or all if each feeds the next. Return None if the run has no recurrence."""
    modules = _name_modules(net, args)
    tape = _record_run(net, args, kwargs, modules)
    graph = StatementGraph(tape)
    if not (recurrences := graph.find_recurrences()):
        return None
    trace, layers = _trace_sample(RecurrenceTracer(tape, graph, recurrences, sample), modules, rnn, tokens, source)
    seed_function = partial(compute_seeds, tape, [layer.directions for layer in layers], trace)
    return attach_prediction(trace, ModelCall(net, args, kwargs, sample), compute_seeds=seed_function)


def iterate_handwritten_samples(
    net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], rnn: str | None, source: str
) -> Iterator[Trace]:
    """As `capture_handwritten`, for every sample of one recorded run. Yield nothing if that has no recurrence."""
    modules = _name_modules(net, args)
    tape = _record_run(net, args, kwargs, modules)
    graph = StatementGraph(tape)
    if not (recurrences := graph.find_recurrences()):
        return
    for sample in count():
        try:
            yield _trace_sample(RecurrenceTracer(tape, graph, recurrences, sample), modules, rnn, None, source)[0]
        except Error as error:
            if error.option != "sample":  # only the tracer knows which axis has the samples
                raise
            return


def _trace_sample(
    tracer: RecurrenceTracer, modules: dict[str, Any], rnn: str | None, tokens: Any, source: str
) -> tuple[Trace, list[_TracedLayer]]:
    layers = _trace_layers(tracer, modules, source, "#" in (rnn or ""))
    if rnn is not None or (_list_merge_modes(layers) is None and any(layer.directions for layer in layers)):
        choices = [(layer.name, layer.summary, ()) for layer in layers]
        layers = [layers[find_module_index(choices, part, source)] for part in (rnn.split("+") if rnn else [None])]
    if failure := next((layer.failure for layer in layers if layer.failure), None):
        raise Error(f"{source}: {failure}")
    if (merge_modes := _list_merge_modes(layers)) is None:
        names = ", ".join(f"'{layer.name}'" for layer in layers)
        raise Error(f"{source}: {names} do not feed one another directly. Choose one with ld.capture(..., rnn=NAME).")
    model_layers = (
        Layer(tuple(traced.direction for traced in layer.directions), merge_mode, layer.name)
        for layer, merge_mode in zip(layers, merge_modes, strict=True)
    )
    first = layers[0].directions[0]
    trace = Model(tuple(model_layers), source, caveats=first.caveats).run(first.x, tokens=tokens)
    for layer, layer_trace in zip(layers, trace.layers, strict=True):
        for traced, direction_trace in zip(layer.directions, layer_trace.directions, strict=True):
            h = direction_trace[traced.direction.cell.output]
            location = source if layer.name == source else f"{source}, {layer.name}"
            check_agreement(h, traced.output, location, traced.precision, _MISMATCH_HINT)
    return trace, layers


def _name_modules(net: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    roots = [(name, value) for name, value in find_reachable_objects(net, args) if isinstance(value, torch.nn.Module)]
    return {
        join_key(root_name, name) if name else root_name: module
        for root_name, root in roots
        for name, module in root.named_modules()
    }


def _list_model_tensors(modules: dict[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for module_name, module in modules.items():
        for name, value in chain(module._parameters.items(), module._buffers.items(), vars(module).items()):
            if isinstance(value, torch.Tensor):
                yield join_key(module_name, name), value


def _record_run(net: Any, args: tuple[Any, ...], kwargs: dict[str, Any], modules: dict[str, Any]) -> Tape:
    with prepare_call(net, args, kwargs) as (arguments, _):
        # A copy has a storage of its own, also if the argument is a window of a long series.
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), arguments)
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        recorder = Recorder(_list_model_tensors(modules), inputs)
        with recorder:
            result = net(*args, **kwargs)
        return recorder.build_tape(result)


def _find_module_name(recurrence: Recurrence, modules: dict[str, Any]) -> str:
    """Return the name of the innermost user-defined module that contains all weights of `recurrence`."""
    paths = [name.split(".")[:-1] for statement in recurrence.cycle for name in statement.parameter_names]
    path = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))]
    while path and type(modules.get(".".join(path))).__module__.startswith("torch.nn."):
        path.pop()
    return ".".join(path)


def _trace_layers(
    tracer: RecurrenceTracer, modules: dict[str, Any], source: str, splits_sequences: bool
) -> list[_TracedLayer]:
    """Trace every recurrence. With `splits_sequences`, each head or subsequence of the sample is a layer."""
    layers: list[_TracedLayer] = []
    previous: Recurrence | None = None
    for recurrence in tracer.recurrences:
        name = _find_module_name(recurrence, modules)
        cell_name, layer_name = type(modules[name]).__name__ if name in modules else source, name or source
        try:
            traced = tracer.trace_recurrence(recurrence, cell_name)
            if previous and layers[-1].name == layer_name and _is_second_half(traced, recurrence, previous):
                recurrence = recurrence._replace(
                    cycle=recurrence.cycle | previous.cycle, dependents=previous.dependents
                )
                traced = tracer.trace_recurrence(recurrence, cell_name)
                layers.pop()
            indices = range(1, traced.sequence_count if splits_sequences else 1)
            sequences = [traced, *(tracer.trace_recurrence(recurrence, cell_name, index) for index in indices)]
        except TracingError as error:
            layers.append(_TracedLayer(layer_name, (), str(error)))
            previous = None
            continue
        if layers and len(sequences) == 1 and _is_reverse_of(traced, layers[-1]):
            directions = sorted((*layers[-1].directions, traced), key=lambda other: other.direction.is_backward)
            layers[-1] = layers[-1]._replace(directions=tuple(directions))
        elif traced.direction.weights or not layers:  # a later loop without weights pools the outputs
            layers += [_TracedLayer(layer_name, (sequence,)) for sequence in sequences]
            previous = recurrence
    names = [layer.name for layer in layers]
    return [
        layer._replace(name=f"{layer.name}#{names[:index].count(layer.name)}") if names.count(layer.name) > 1 else layer
        for index, layer in enumerate(layers)
    ]


def _is_second_half(traced: TracedDirection, recurrence: Recurrence, previous: Recurrence) -> bool:
    """Return whether `recurrence` reads both x and the state of `previous`, in one loop, so the two are one cell."""
    has_two_inputs = len(set(traced.direction.cell.inputs) - {"mask"}) > 1
    return has_two_inputs and recurrence.cycle <= previous.dependents and is_same_loop(previous.cycle, recurrence.cycle)


def _is_reverse_of(traced: TracedDirection, layer: _TracedLayer) -> bool:
    if len(layer.directions) != 1:
        return False
    other = layer.directions[0]
    is_opposite = other.direction.is_backward != traced.direction.is_backward
    return is_opposite and str(other.direction.cell) == str(traced.direction.cell) and np.array_equal(other.x, traced.x)


def _list_merge_modes(layers: Sequence[_TracedLayer]) -> list[MergeMode] | None:
    """Return the merge mode of each layer, or None unless each layer's output is exactly the next one's input."""
    if any(layer.failure for layer in layers):
        return None
    modes = [layer.find_merge_mode(next_layer.directions[0].x) for layer, next_layer in pairwise(layers)]
    return None if None in modes else [*filter(None, modes), "concat"]
