"""Run sequences of different lengths together, in chunks of a bounded size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.runtime.activation_cache import ActivationCache
from lstm_diagrams.runtime.layers import Array, Layer, LayerDirection, LayerStack
from lstm_diagrams.runtime.stack import merge_outputs

_CHUNK_ENTRIES = 1 << 20  # of one signal in a chunk

type Position = tuple[int, int]  # the index of a layer, and of a direction in it


class Sample(NamedTuple):
    """One sequence of a batch, as it enters the first recurrent layer."""

    x: Array  # steps × features, without padding; images have their channels first
    layers: tuple[Layer, ...] | None = None  # the model's layers with this sample's initial states and resets
    tokens: Sequence[object] | None = None
    kept: Sequence[bool] | None = None  # for each step of the padded input, whether it is in `x`
    prediction: Array | None = None


class Chunk(NamedTuple):
    """Consecutive rows of consecutive samples in one direction. A row is a step in the order of evaluation."""

    position: Position
    is_backward: bool
    samples: range
    lengths: NDArray[np.intp]  # of the whole samples
    rows: range  # fewer than all only if the chunk has one sample
    cache: ActivationCache

    def get_signal(self, signal: str) -> Array:
        """Return `signal` as rows × samples × its shape. The rows past a sample's length are meaningless."""
        return self.cache.get_signal(signal, range(len(self.rows)))

    @property
    def is_valid(self) -> NDArray[np.bool_]:
        """A mask of rows × samples that is False for padding."""
        return np.arange(self.rows.start, self.rows.stop)[:, None] < self.lengths

    @property
    def steps(self) -> NDArray[np.intp]:
        """The input step of each row of each sample. Padding keeps its row index."""
        rows = np.arange(self.rows.start, self.rows.stop)[:, None]
        return np.where(self.is_valid & self.is_backward, self.lengths - 1 - rows, rows)


def iterate_chunks(
    model: LayerStack, samples: Sequence[Sample], max_entries: float = _CHUNK_ENTRIES
) -> Iterator[Chunk]:
    """Run `model` on `samples` and yield chunks, each with at most about `max_entries` entries per signal."""
    directions = [direction for layer in model.layers for direction in layer.directions]
    max_steps = max_entries / max(math.prod(shape) for direction in directions for shape in direction.shapes.values())
    for indices in _group_samples(samples, max_steps):
        group = samples[indices.start : indices.stop]
        segment_length = int(max(1, min(max_steps, len(group[0].x)))) if len(group) == 1 else None
        yield from _GroupRun(model, group, indices, segment_length).iterate_chunks()


def _group_samples(samples: Sequence[Sample], max_steps: float) -> Iterator[range]:
    """Split `samples` into groups of at most `max_steps` padded steps. A sample with resets runs alone."""
    start, max_length = 0, 0.0
    for index, sample in enumerate(samples):
        has_resets = any(direction.resets for layer in sample.layers or () for direction in layer.directions)
        length = math.inf if has_resets else len(sample.x)
        max_length = max(max_length, length)
        if index > start and max_length * (index + 1 - start) >= max_steps:
            yield range(start, index)
            start, max_length = index, length
    yield range(start, len(samples))


class _GroupRun:
    """The run of samples that are padded to one length."""

    def __init__(
        self, model: LayerStack, samples: Sequence[Sample], indices: range, segment_length: int | None
    ) -> None:
        self._model, self._samples, self._indices = model, samples, indices
        self._lengths = np.array([len(sample.x) for sample in samples])
        self._step_count = int(self._lengths.max())
        self._segment_length = segment_length or self._step_count

    def iterate_chunks(self) -> Iterator[Chunk]:
        layers, x = self._model.layers, self._pad_inputs()
        stages = self._list_stages()
        for stage in stages:
            outputs = []
            for index, direction in enumerate(layers[stage[0]].directions):
                segments = []
                rows = self._reverse_samples(x) if direction.is_backward else x
                for chunk in self._run_segments([(layer, index) for layer in stage], rows):
                    yield chunk
                    if stage is not stages[-1] and chunk.position[0] == stage[-1]:
                        segments.append(_get_output(chunk))
                if segments:
                    output = np.concatenate(segments)
                    outputs.append(self._reverse_samples(output) if direction.is_backward else output)
            if outputs:
                x = merge_outputs(outputs, layers[stage[-1]].merge)

    def _list_stages(self) -> list[list[int]]:
        """Return the layer indices by stage: consecutive forward layers, or one layer with a backward direction."""

        def get_stage_key(index: int) -> int:
            return index if any(direction.is_backward for direction in self._model.layers[index].directions) else -1

        return [list(stage) for _, stage in groupby(range(len(self._model.layers)), get_stage_key)]

    def _pad_inputs(self) -> Array:
        first = self._samples[0].x
        if len(self._samples) == 1:
            return first[:, None]
        x = np.empty((self._step_count, len(self._samples), first.shape[1]), first.dtype)
        for index, sample in enumerate(self._samples):
            x[: len(sample.x), index] = sample.x
            if len(sample.x) < self._step_count:
                x[len(sample.x) :, index] = sample.x[-1]  # zeros may lie outside the domain of a function
        return x

    def _reverse_samples(self, x: Array) -> Array:
        """Return `x` with the valid steps of each sample reversed and its padding still at the end."""
        if self._lengths.min() == self._step_count:
            return x[::-1]
        rows = np.arange(self._step_count)[:, None]
        return x[np.where(rows < self._lengths, self._lengths - 1 - rows, rows), np.arange(len(self._lengths))]

    def _run_segments(self, positions: Sequence[Position], x: Array) -> Iterator[Chunk]:
        directions = [self._stack_directions(position) for position in positions]
        for start in range(0, self._step_count, self._segment_length):
            rows = range(start, min(start + self._segment_length, self._step_count))
            segment = x[rows.start : rows.stop]
            for index, (position, direction) in enumerate(zip(positions, directions, strict=True)):
                resets = {
                    (self._step_count - 1 - step if direction.is_backward else step) - start: states
                    for step, states in direction.resets.items()
                }
                cache = ActivationCache(
                    direction._replace(is_backward=False, resets=resets),
                    segment,
                    self._format_location(position, start),
                )
                chunk = Chunk(position, direction.is_backward, self._indices, self._lengths, rows, cache)
                yield chunk
                directions[index], segment = direction._replace(initial=cache.get_final_states()), _get_output(chunk)

    def _format_location(self, position: Position, first_row: int) -> str:
        layer = f", layer {position[0]}" if len(self._model.layers) > 1 else ""
        is_offset = self._indices.start or first_row
        offset = f", counting from sample {self._indices.start}, step {first_row}" if is_offset else ""
        return f"{self._model.name}{layer}{offset}"

    def _stack_directions(self, position: Position) -> LayerDirection:
        """Return the direction at `position`, with a row of initial states for each sample."""
        layers = ((sample.layers or self._model.layers)[position[0]] for sample in self._samples)
        directions = [layer.directions[position[1]] for layer in layers]
        first = directions[0]
        shapes = first.shapes
        initial: Mapping[str, Array] = {
            state: np.stack([np.broadcast_to(other.initial.get(state, 0.0), shapes[state]) for other in directions])
            for state in {state for direction in directions for state in direction.initial}
        }
        return first._replace(initial=initial)


def _get_output(chunk: Chunk) -> Array:
    return chunk.get_signal(chunk.cache.cell.output).reshape(len(chunk.rows), len(chunk.samples), -1)
