"""Reverse-mode differentiation through time, layers and directions, in float64."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.runtime.activation_cache import ActivationCache
from lstm_diagrams.runtime.blas_threads import limit_blas_threads
from lstm_diagrams.runtime.extended_float import ZERO_EXPONENT, ExtendedFloat, concatenate_features, create_zeros
from lstm_diagrams.runtime.layers import Array, LayerStack, MergeMode
from lstm_diagrams.runtime.prediction import GradientSeeds
from lstm_diagrams.runtime.stack import concatenate_directions, list_outputs, run_layers
from lstm_diagrams.runtime.validation import find_first_index
from lstm_diagrams.runtime.vjp import backpropagate_edges, create_scaling_vjp, list_edges

_ALL_ROWS = slice(None)


class _DirectionGradients:
    """Stores only the gradient that each state receives from the next step. Any other is recomputed by block."""

    def __init__(
        self, record: ActivationCache, output_gradient: ExtendedFloat, state_seeds: Mapping[int, Mapping[str, Array]]
    ) -> None:
        self._record = record
        self._output_gradient = ExtendedFloat(*map(record.reverse_if_backward, output_gradient.normalise()))
        self._state_gradients = {
            s: create_zeros(record.step_count, record.get_step_shape(s)) for s in record.cell.states
        }
        self._state_seeds = {record.convert_index(step): states for step, states in state_seeds.items()}  # by row
        for row, states in self._state_seeds.items():
            for state, seed in states.items():
                mantissas, exponents = self._state_gradients[state]
                mantissas[row], exponents[row] = ExtendedFloat(seed.astype(np.float64), 0).normalise()
        self._last_block: tuple[slice, dict[str, ExtendedFloat]] | None = None
        with limit_blas_threads():
            for block in track_progress(record.blocks[::-1], f"Differentiating {record.location}"):
                self._backpropagate_through_time(block)

    def _backpropagate_through_time(self, block: slice) -> None:
        record = self._record
        edges = list_edges(record.get_block_values(block), record.graph.flow.recurrent)
        carriers = record.graph.flow.carriers
        seeds = [
            *((carriers[state], gradient) for state, gradient in self._state_gradients.items()),
            (record.cell.output, self._output_gradient),
        ]
        for row in range(block.stop - 1, max(block.start, 1) - 1, -1):
            gradients: dict[str, ExtendedFloat] = {}
            for signal, (mantissas, exponents) in seeds:
                if (exponent := exponents.item(row)) != ZERO_EXPONENT:
                    seed = ExtendedFloat(mantissas[row], exponent)
                    gradients[signal] = gradients[signal].add(seed) if signal in gradients else seed
            backpropagate_edges(edges, gradients, row - block.start)
            disconnected_states = (*record.resets_by_row.get(row, ()), *self._state_seeds.get(row - 1, ()))
            for state, (mantissas, exponents) in self._state_gradients.items():
                if state not in disconnected_states and (gradient := gradients.get(get_delayed_name(state))):
                    mantissas[row - 1], exponents[row - 1] = gradient.normalise_if_needed()

    def _compute_block_gradient(self, signal: str, block: slice) -> ExtendedFloat:
        record, last_block = self._record, self._last_block
        if last_block is None or last_block[0] != block:
            carriers = record.graph.flow.carriers
            gradients = {
                carriers[state]: gradient.slice_rows(block) for state, gradient in self._state_gradients.items()
            }
            output, seed = record.cell.output, self._output_gradient.slice_rows(block)
            gradients[output] = gradients[output].add(seed) if output in gradients else seed
            backpropagate_edges(
                list_edges(record.get_block_values(block), record.graph.flow.origins), gradients, _ALL_ROWS
            )
            last_block = self._last_block = block, gradients
        return last_block[1].get(signal) or create_zeros(block.stop - block.start, record.get_step_shape(signal))

    def compute_gradient(self, signal: str) -> ExtendedFloat:
        """Return the gradient of `signal` at every step, in input order."""
        record = self._record
        gradient = create_zeros(record.step_count, record.get_step_shape(signal))
        for block in track_progress(record.blocks, f"Differentiating {record.location}"):
            gradient.mantissa[block], gradient.exponent[block] = self._compute_block_gradient(signal, block)
        if (is_undefined := np.isnan(gradient.mantissa[::-1])).any():
            step = record.convert_index(record.step_count - 1 - find_first_index(is_undefined)[0])
            raise Error(
                f"{record.location}: the gradient of {signal} is undefined at step {step}, because a value or a "
                "derivative on its path is infinite, as that of sqrt is at 0. Change the equation or the input."
            )
        return ExtendedFloat(*map(record.reverse_if_backward, gradient))


class Backpropagation:
    """The gradients of the sum of a model's output at one step, or of its prediction. Each is computed on request."""

    def __init__(self, model: LayerStack, records: list[list[ActivationCache]]) -> None:
        self._model, self._records = model, records
        self.seeds: GradientSeeds | None = {}  # those of a prediction replace the sum; None if they are unknown
        self._gradients_by_layer_and_step: dict[tuple[int, int], list[_DirectionGradients]] = {}

    @np.errstate(all="ignore")
    def compute_direction_gradient(self, position: tuple[int, int], signal: str, step: int) -> Array:
        """Return the gradient of `signal` at `position` (layer index, direction index), for the output at `step`."""
        return self._differentiate_layer(position[0], step)[position[1]].compute_gradient(signal).to_float()

    @np.errstate(all="ignore")
    def compute_layer_gradient(self, layer_index: int, signal: str) -> Array:
        """Return the gradient of `signal` with the layer's directions concatenated, or summed for a shared input."""
        cell = self._records[layer_index][0].cell
        if signal in cell.inputs:
            return self._sum_direction_gradients(layer_index, signal, -1).to_float()
        directions = self._differentiate_layer(layer_index, -1)
        gradients = [direction.compute_gradient(signal).to_float() for direction in directions]
        return concatenate_directions(gradients, len(self._records[layer_index][0].graph.shapes[signal]))

    @np.errstate(all="ignore")
    def compute_log_norms(self, position: tuple[int, int], signal: str, step: int) -> Array:
        """Return log10 of the norm of the gradient of `signal` at each step, for the output at `step`."""
        return self._differentiate_layer(position[0], step)[position[1]].compute_gradient(signal).compute_log_norms()

    def _sum_direction_gradients(self, layer_index: int, signal: str, step: int) -> ExtendedFloat:
        directions = self._differentiate_layer(layer_index, step)
        return reduce(ExtendedFloat.add, (direction.compute_gradient(signal) for direction in directions))

    def _compute_input_gradient(self, layer_index: int, step: int) -> ExtendedFloat:
        """Return the gradient of the layer's features: all its inputs, flattened and concatenated."""
        record = self._records[layer_index][0]
        parts = (self._sum_direction_gradients(layer_index, name, step) for name in record.cell.inputs)
        return concatenate_features([part.reshape_steps((*record.sample_shape, -1)) for part in parts])

    def _differentiate_layer(self, layer_index: int, step: int) -> list[_DirectionGradients]:
        if self.seeds is None:
            raise Error(
                f"{self._records[0][0].location}: the prediction's gradient is known only for 'model_input', as when "
                "the model reads a non-output state of a hand-written cell. Omit output_index to differentiate the "
                "cell's own output.",
                "output_index",
            )
        first = self._records[0][0]
        if first.x.dtype != np.float64:
            self._records = run_layers(self._model, first.reverse_if_backward(first.x).astype(np.float64))
        for index in range(len(self._records) - 1, layer_index - 1, -1):
            if (index, step) not in self._gradients_by_layer_and_step:
                records = self._records[index]
                seeds = [self.seeds.get((index, direction_index)) for direction_index in range(len(records))]
                if outputs := [seed.output for seed in seeds if seed and seed.output is not None]:
                    output_gradients = list(map(_convert_seed, records, outputs))
                elif index == len(self._records) - 1:
                    output_gradients = [_create_seed_gradient(record, step) for record in records]
                else:
                    merged_gradient = self._compute_input_gradient(index + 1, step)
                    output_gradients = _split_merged_gradient(merged_gradient, records, self._model.layers[index].merge)
                self._gradients_by_layer_and_step[index, step] = list(
                    map(_DirectionGradients, records, output_gradients, (seed.states if seed else {} for seed in seeds))
                )
        return self._gradients_by_layer_and_step[layer_index, step]


def _create_seed_gradient(record: ActivationCache, step: int) -> ExtendedFloat:
    seed = create_zeros(record.step_count, record.get_step_shape(record.cell.output))
    seed.mantissa[step], seed.exponent[step] = 1, 0
    return seed


def _convert_seed(record: ActivationCache, gradient: Array) -> ExtendedFloat:
    seed = ExtendedFloat(gradient.astype(np.float64), np.zeros(record.step_count, np.int64))
    return seed.reshape_steps(record.get_step_shape(record.cell.output))


def _split_merged_gradient(
    merged: ExtendedFloat, records: Sequence[ActivationCache], merge: MergeMode
) -> list[ExtendedFloat]:
    """Return the gradient of each direction's output, given that of the layer's `merged` output."""
    if merge == "concat" or len(records) == 1:
        parts = np.split(merged.mantissa, [math.prod(records[0].graph.shapes[records[0].cell.output])], axis=-1)[
            : len(records)
        ]
    elif merge == "mul":
        parts = [create_scaling_vjp(other)(merged.mantissa, _ALL_ROWS) for other in list_outputs(records)[::-1]]
    else:
        parts = [merged.mantissa / (len(records) if merge == "ave" else 1)] * len(records)
    shapes = (record.get_step_shape(record.cell.output) for record in records)
    return [
        ExtendedFloat(part, merged.exponent).reshape_steps(shape) for part, shape in zip(parts, shapes, strict=True)
    ]
