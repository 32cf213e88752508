"""Find the layers around a hand-written cell. Its loop is no operation of the graph, so its values locate it."""

from collections.abc import Callable

import numpy as np

from lstm_diagrams.importers.architecture.layer_graph import UNKNOWN_LAYERS, LayerGraph, follow_chain, group_layers
from lstm_diagrams.runtime.architecture import ModelArchitecture, OuterLayer, Readout
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.trace import Trace

_TOLERANCE = 1e-4  # relative to the largest expected value


def describe_handwritten_architecture(
    graph: LayerGraph, read_values: Callable[[int], Array], trace: Trace
) -> ModelArchitecture:
    """Describe the chains of layers that produce the input of `trace` and that read its output."""
    readout, after = _describe_outputs(graph, read_values, trace)
    return ModelArchitecture(_describe_inputs(graph, read_values, trace.layer_input), readout, after)


def _describe_inputs(graph: LayerGraph, read_values: Callable[[int], Array], x: Array) -> tuple[OuterLayer, ...]:
    """Describe the layers before the first tensor that has all rows of `x`. Layers inside the loop are omitted."""
    index = next((index for index in range(len(graph.operations)) if _has_all_rows(read_values(index), x)), None)
    if index is None:
        return ()
    chain, start = follow_chain(graph, index, ())
    layers = group_layers(chain, is_before=True)
    return layers if graph.operations[start].kind == "input" else (UNKNOWN_LAYERS, *layers)


def _describe_outputs(
    graph: LayerGraph, read_values: Callable[[int], Array], trace: Trace
) -> tuple[Readout | None, tuple[OuterLayer, ...]]:
    directions = [direction[trace.cell.output].reshape(trace.steps, -1) for direction in trace.layers[-1].directions]
    sequence = np.hstack(directions)
    is_backward = [direction.is_backward for direction in trace.model.layers[-1].directions]
    final = np.hstack([h[:1] if flag else h[-1:] for h, flag in zip(directions, is_backward, strict=True)])
    candidates: dict[Readout, Array] = {"sequence": sequence, "last": sequence[-1:], "final": final}

    def match_readout(index: int) -> Readout | None:
        values = read_values(index)
        return next((readout for readout, rows in candidates.items() if _has_all_rows(values, rows)), None)

    def has_other_steps(index: int, readout: Readout) -> bool:
        values = read_values(index)
        return any(_has_all_rows(values, h) and not _has_all_rows(candidates[readout], h) for h in sequence[:, None])

    if not graph.outputs:
        return None, ()
    end, *other_outputs = graph.outputs
    # Further outputs must be states for the next call, since any other might read more steps.
    if any(
        read_values(index).shape[-1:] != directions[0].shape[-1:] or _has_all_rows(read_values(index), sequence)
        for index in other_outputs
    ):
        return None, ()
    chain, start = follow_chain(graph, end, ())
    indices = [*(operation.inputs[0] for operation in chain), end]
    for position in reversed(range(len(indices))):
        if readout := match_readout(indices[position]):
            if readout != "sequence" and has_other_steps(indices[position], readout):
                return None, ()
            # An activation after the cell may leave this sample's values unchanged.
            while position and match_readout(indices[position - 1]) == readout:
                position -= 1
            return readout, group_layers(chain[position:], is_before=False)
    return _describe_stepwise_outputs(graph, read_values, sequence, start, group_layers(chain, is_before=False))


def _describe_stepwise_outputs(
    graph: LayerGraph, read_values: Callable[[int], Array], sequence: Array, index: int, after: tuple[OuterLayer, ...]
) -> tuple[Readout | None, tuple[OuterLayer, ...]]:
    """Describe an output layer inside the loop, if the operation `index` stacks its result of each step."""
    stack = graph.operations[index]
    if stack.kind != "select" or len(stack.inputs) != len(sequence):
        return None, ()
    heads = set()
    for end, h in zip(stack.inputs, sequence, strict=True):
        chain, _ = follow_chain(graph, end, ())
        positions = [
            position
            for position, operation in enumerate(chain)
            if _has_all_rows(read_values(operation.inputs[0]), h[None])
        ]
        if not positions:
            return None, ()
        heads.add(group_layers(chain[positions[-1] :], is_before=False))
    return ("sequence", (*heads.pop(), *after)) if len(heads) == 1 else (None, ())


def _has_all_rows(tensor: Array, expected: Array) -> bool:
    """Return whether each row of `expected` lies along the last axis of `tensor`, up to rounding."""
    if tensor.shape[-1:] != expected.shape[-1:] or tensor.size < expected.size or not expected.any():
        return False
    rows, tolerance = tensor.reshape(-1, tensor.shape[-1]), _TOLERANCE * np.abs(expected).max()
    return all(
        (np.abs(rows[np.abs(rows[:, 0] - row[0]) <= tolerance] - row) <= tolerance).all(1).any() for row in expected
    )
