"""Differentiate a prediction by the outputs of hand-written cells, in a reverse pass over the tape."""

from collections.abc import Sequence

import numpy as np
import torch

from lstm_diagrams.importers.pytorch.model_call import SampleLocation
from lstm_diagrams.importers.pytorch.tracer.layers import TracedDirection
from lstm_diagrams.importers.pytorch.tracer.tape import MISSING_ID, ZERO_ID, Operand, Tape, TapeEntry
from lstm_diagrams.runtime.autodiff import Backpropagation
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.prediction import DirectionSeed, GradientSeeds
from lstm_diagrams.runtime.stack import run_layers
from lstm_diagrams.runtime.trace import Trace

_TOLERANCE = 1e-3  # relative to a state's largest gradient


def compute_seeds(
    tape: Tape,
    layers: Sequence[Sequence[TracedDirection]],
    trace: Trace,
    location: SampleLocation,
    output_index: int,
) -> GradientSeeds | None:
    """Return the gradient of each cell's output, or None if it does not explain the gradients of the cell's states.

    That is so if the model also reads another state than the output, such as the last c.
    """
    if tape.prediction is None:
        return None
    directions = {(index, side): traced for index, layer in enumerate(layers) for side, traced in enumerate(layer)}
    entry_id = int(np.ravel(tape.prediction.get_all_ids()[location.output_index])[output_index])
    all_ids = (ids for traced in directions.values() for ids in (traced.output_ids, *traced.state_ids.values()))
    first_id = min(int(ids[ids > ZERO_ID].min(initial=entry_id)) for ids in all_ids)
    try:
        gradient = _backpropagate_tape(tape, entry_id, first_id)
    except RuntimeError, TypeError:  # an operation cannot be run again on its own
        return None
    seeds = {}
    for position, traced in directions.items():
        cell, output = traced.direction.cell, gradient[traced.output_ids]
        # `output` includes the paths through later steps, so they must not be added again.
        zeros = {cell.output: np.zeros(())} if cell.output in cell.states else {}
        steps = slice(None, None, -1 if traced.direction.is_backward else 1)
        seeds[position] = DirectionSeed(output[steps], dict.fromkeys(range(len(output)), zeros))
    backpropagation = Backpropagation(trace.model, run_layers(trace.model, trace.layer_input))
    backpropagation.seeds = seeds
    for position, traced in directions.items():
        for state, ids in traced.state_ids.items():
            actual = backpropagation.compute_direction_gradient(position, state, -1)
            actual = actual[:: -1 if traced.direction.is_backward else 1][:-1].reshape(ids.shape)
            if np.abs(actual - gradient[ids])[ids > ZERO_ID].max(initial=0) > _TOLERANCE * np.abs(gradient[ids]).max():
                return None
    return seeds


def _backpropagate_tape(tape: Tape, entry_id: int, first_id: int) -> Array:
    """Return the gradient of the element `entry_id` by the elements from `first_id` on, indexed by id."""
    last = tape.entries[-1]
    gradient = np.zeros(last.first_id + last.values.numel() - MISSING_ID)  # the last element stays 0, for MISSING_ID
    gradient[entry_id] = 1
    for entry in reversed(tape.entries):
        if entry.first_id <= first_id:
            break
        result_gradient = gradient[entry.first_id : entry.first_id + entry.values.numel()]
        if entry.is_constant or not entry.values.is_floating_point() or not result_gradient.any():
            continue
        for operand, operand_gradient in _differentiate_entry(tape, entry, result_gradient):
            np.add.at(gradient, operand.get_all_ids(), operand_gradient)
    return gradient


def _differentiate_entry(tape: Tape, entry: TapeEntry, result_gradient: Array) -> list[tuple[Operand, Array]]:
    """Run the operation of `entry` again with autograd, and return the gradient of each variable operand."""
    tensors = {key: _read_tensor(tape, operand) for key, operand in entry.operands.items()}
    keys = [key for key, tensor in tensors.items() if tensor.requires_grad]
    if not keys:
        return []
    with torch.enable_grad():
        result = getattr(torch.ops.aten, entry.name)(**tensors, **entry.settings)
        result = result[entry.result_index] if isinstance(result, list | tuple) else result
        product = (result.flatten() * torch.from_numpy(result_gradient.copy())).sum()
        gradients = torch.autograd.grad(product, [tensors[key] for key in keys], materialize_grads=True)
    return [(entry.operands[key], value.numpy()) for key, value in zip(keys, gradients, strict=True)]


def _read_tensor(tape: Tape, operand: Operand) -> torch.Tensor:
    """Return the values of `operand`, floats as float64."""
    tensor, dtype = (
        torch.from_numpy(tape.get_values(np.asarray(operand.get_all_ids()))),
        operand.producers[-1].values.dtype,
    )
    return tensor.requires_grad_(not operand.is_constant) if dtype.is_floating_point else tensor.to(dtype)
