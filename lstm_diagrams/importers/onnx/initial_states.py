"""Determine a call site's initial states: zeros, stored tensors, or its own results from earlier steps."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.importers.onnx.call_sites import CallSite
from lstm_diagrams.importers.onnx.constant_folding import ConstantEvaluator, NotConstantError, ProbeEvaluator
from lstm_diagrams.importers.onnx.graph import OnnxGraph, ValueRef
from lstm_diagrams.importers.onnx.operators import get_moved_inputs
from lstm_diagrams.importers.onnx.traversal import find_origins, find_sources
from lstm_diagrams.runtime.layers import Array


def is_continuation(graph: OnnxGraph, site: CallSite, results: Collection[ValueRef]) -> bool:
    """Return whether an initial state of `site` is copied from one of `results`."""
    return any(
        origin in results for state in site.states.values() if state for origin in find_origins(graph, state, results)
    )


def check_state_passing(graph: OnnxGraph, all_sites: Sequence[CallSite]) -> None:
    """Raise an Error if the graph transforms a state of `all_sites` between consecutive steps."""
    results = {value: name.replace("all", "h") for site in all_sites for name, value in site.results.items()}
    for site in all_sites:
        for name, state in site.states.items():
            origins = find_origins(graph, state, results) if state else []
            loop_updates = [
                update
                for origin in origins
                if graph[origin].op == "Carried" and (update := graph[origin].attributes["next"])
            ]
            origins += [origin for update in loop_updates for origin in find_origins(graph, update, results)]
            # Between two sequences, as from an encoder to a decoder, a transformed state is a valid initial state.
            changed = (origin for origin in origins if origin not in results and (site.is_step or loop_updates))
            if any(results.get(origin, name) != name for origin in origins) or any(
                source in results for origin in changed for source in find_sources(graph, origin, results)
            ):
                raise Error(
                    f"the graph changes {name} between one step and the next, unlike a standard {site.kind.upper()}. "
                    f"Write the cell as a cell file (.toml), and pass its weights with {format_option('weights')}."
                )


def read_initial_state(evaluator: ConstantEvaluator, site: CallSite, name: str) -> Array | None:
    """Return the initial state `name` as directions × units, or None for zeros. Raises NotConstantError."""
    graph = evaluator.graph
    if name not in site.states:
        return None
    if (value := site.states[name]) is None:
        raise NotConstantError("was removed by the exporter's constant folding")
    while graph[value].op == "Carried" and (initial := graph[value].inputs[0]):
        value = initial
    # PyTorch's dynamo exporter silently drops a projection. Only the width of c reveals it.
    shape = evaluator.shapes.get(value) or (() if evaluator.get(value) is None else evaluator.get_shape(value))
    if shape and isinstance(shape[-1], int) and shape[-1] != site.hidden_size:
        raise Error(
            f"the initial {name} has {shape[-1]} units, but the weights have {site.hidden_size}, "
            "as when an exporter drops a projection. Provide the original PyTorch or Keras file."
        )
    if _is_zero_state(evaluator, site, value):
        return None
    array = ProbeEvaluator(evaluator, {})[value]
    if site.is_step and array.ndim in (1, 2):
        array = array.reshape(1, -1, array.shape[-1])
    elif site.is_batch_first and array.ndim == 3:
        array = array.transpose(1, 0, 2)
    if array.ndim != 3 or array.shape[::2] != (site.direction_count, site.hidden_size) or not array.size:
        raise NotConstantError(f"has the shape {array.shape}, which does not match the weights")
    if not np.array_equal(array, np.broadcast_to(array[:, :1], array.shape), equal_nan=True):
        raise NotConstantError("differs between the samples of a batch")
    return array[:, 0] if array.any() else None


def _is_zero_state(evaluator: ConstantEvaluator, site: CallSite, value: ValueRef) -> bool:
    """Return whether `value` consists only of stored zeros and graph inputs, which default to zero."""
    graph = evaluator.graph

    def is_stored_zero(candidate: ValueRef) -> bool:
        node = graph[candidate]
        if node.op not in ("Constant", "ConstantOfShape"):
            return False
        return not (evaluator[candidate] if node.op == "Constant" else evaluator.read_fill_value(node)).any()

    def get_inputs(candidate: ValueRef) -> Any:
        node = graph[candidate]
        if node.op == "Mul" and any(
            operand and all(map(is_stored_zero, find_origins(graph, operand))) for operand in node.inputs
        ):
            return ()
        return node.inputs if node.op == "Carried" else get_moved_inputs(node)

    for origin in graph.traverse_backward(value, get_inputs):
        if graph[origin].op != "Input":
            if not is_stored_zero(origin):
                return False
        elif [candidate for candidate in find_sources(graph, site.x) if graph[candidate].op == "Input"] == [origin]:
            raise NotConstantError(f"is taken from the graph's input '{graph[origin].name}', as the sequence is")
    return True


def read_stored_length(evaluator: ConstantEvaluator, site: CallSite) -> int | None:
    """Return the minimum of a constant sequence_lens, or None if there is none or it is the full length."""
    if not site.lengths:
        return None
    graph = evaluator.graph
    # One length may be broadcast over a dynamic batch.
    is_constant = all(graph[origin].op == "Constant" for origin in find_origins(graph, site.lengths))
    lengths = (ProbeEvaluator(evaluator, {}) if is_constant else evaluator).get(site.lengths)
    if lengths is None or not lengths.size or lengths.dtype.kind not in "iu":
        return None
    return None if (min_length := int(lengths.min())) == site.get_declared_sizes(evaluator.shapes)[0] else min_length
