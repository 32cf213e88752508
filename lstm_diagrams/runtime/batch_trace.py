"""The signals of a whole batch of sequences."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import compress, groupby
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.runtime.batch_run import Chunk, Position, Sample, iterate_chunks
from lstm_diagrams.runtime.caveats import Caveat
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.selection import select_direction
from lstm_diagrams.runtime.signals import Signals, get_signal_sizes
from lstm_diagrams.runtime.stack import concatenate_directions
from lstm_diagrams.runtime.trace import Trace

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model

type SampleOutputs = list[list[Array]]  # by layer and direction: steps × units, in input order

_CACHED_CHUNK_ENTRIES = 1 << 22  # a batch within one chunk needs no copy of its signals
# These describe one sample, and do not hold for a whole batch.
_SAMPLE_CAVEATS = (
    "caveat_sample",
    "caveat_carried_state",
    "caveat_state_reset",
    "caveat_saturated",
    "caveat_unknown_token",
)


class _LazyTraces(Sequence[Trace]):
    """Runs a sample when it is requested."""

    def __init__(self, count: int, create_trace: Callable[[int], Trace]) -> None:
        self._indices, self._create_trace = range(count), create_trace

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Trace: ...
    @overload
    def __getitem__(self, index: slice) -> list[Trace]: ...
    def __getitem__(self, index: int | slice) -> Trace | list[Trace]:
        if isinstance(index, slice):
            return list(map(self._create_trace, self._indices[index]))
        return self._create_trace(self._indices[index])


class BatchTrace(Signals):
    """The run of a batch. `traces[signal]` is samples × steps × units of the last layer, masked past `lengths`.

    Attributes:
        lengths: The number of steps of each sample, without padding.
        samples: The `Trace` of each sample.
    """

    def __init__(self, model: Model, inputs: Sequence[Sample], notes: tuple[str, ...] = ()) -> None:
        if not inputs:
            raise Error("the batch is empty. Provide at least one sample.")
        caveats = (caveat for caveat in model.caveats if caveat.key not in _SAMPLE_CAVEATS)
        self.model, self.inputs, self.notes = model.replace(caveats=tuple(caveats)), inputs, notes
        self.lengths = np.array([len(sample.x) for sample in inputs])
        self.input_names: tuple[str, ...] | None = None
        self.bypassed_layers: tuple[str, ...] = ()
        directions = model.layers[-1].directions
        names = [get_signal_sizes(direction) for direction in directions]
        shared_names = [name for name in names[0] if all(name in other for other in names)]
        super().__init__(model.name, shared_names, self._join_directions, [direction.cell for direction in directions])

    @classmethod
    def from_traces(cls, traces: Sequence[Trace]) -> Self:
        """Return a batch trace built from `traces`, which must be runs of the same model."""
        first = traces[0]
        samples = [Sample(trace.layer_input, trace.model.layers, trace.tokens, trace.kept_steps) for trace in traces]
        batch = cls(first.model, samples, first.notes)
        batch.input_names, batch.bypassed_layers = first.input_names, first.bypassed_layers
        return batch

    def with_inputs(self, inputs: Sequence[Sample], model: Model | None = None) -> Self:
        """Return a batch trace of `inputs` that keeps the notes and column names of this batch."""
        batch = type(self)(model or self.model, inputs, self.notes)
        batch.input_names, batch.bypassed_layers = self.input_names, self.bypassed_layers
        return batch

    def with_tokens(self, tokens: Sequence[Sequence[object]] | None) -> Self:
        """Return a copy whose steps are labelled by `tokens`: one sequence for each sample, with or without padding."""
        if tokens is None:
            return self
        if len(tokens) != len(self.inputs):
            raise Error(f"tokens has {len(tokens):,} entries for {len(self.inputs):,} samples. Provide one per sample.")
        inputs = [
            sample._replace(tokens=self.remove_padding(index, labels, "tokens"))
            for index, (sample, labels) in enumerate(zip(self.inputs, tokens, strict=True))
        ]
        return self.with_inputs(inputs)

    def remove_padding(self, index: int, values: Sequence[Any], name: str) -> Sequence[Any]:
        """Return `values` without the padded steps of sample `index`. `name` identifies them in error messages."""
        sample = self.inputs[index]
        if len(values) == len(sample.x):
            return values
        if sample.kept is not None and len(values) == len(sample.kept):
            return list(compress(values, sample.kept))
        if len(values) > len(sample.x) and len(values) >= self.lengths.max() > self.lengths.min():
            return values[: len(sample.x)]
        raise Error(
            f"{name}: sample {index} has {len(values):,} values. Provide one for each of its {len(sample.x):,} steps."
        )

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}; samples: {len(self.lengths):,}, steps: up to {self.lengths.max():,}>"

    @property
    def samples(self) -> Sequence[Trace]:
        """The trace of each sample."""
        return _LazyTraces(len(self.inputs), self.create_trace)

    def create_trace(self, index: int, max_steps: int | None = None) -> Trace:
        """Run sample `index` alone, or its first `max_steps` steps."""
        x, layers, tokens, _, prediction = self.inputs[index]
        labels = None if tokens is None else tuple(map(str, tokens[:max_steps]))
        trace = Trace(self.model.replace(layers=layers or self.model.layers), x[:max_steps], labels, self.notes)
        trace.input_names, trace.bypassed_layers = self.input_names, self.bypassed_layers
        if prediction is not None:
            trace.prediction = prediction
        return trace

    @property
    def cell(self) -> Cell:
        """The cell of the last layer; of its forward direction if it has two."""
        return select_direction(self.model, None, None)[1].cell

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        """The assumptions behind the values of every sample."""
        return tuple(caveat for caveat in self.create_trace(0, 1).caveats if caveat.key not in _SAMPLE_CAVEATS)

    def select(self, layer: int | None = None, direction: Literal["forward", "backward"] | None = None) -> Signals:
        """Return the signals of `layer` (by default the last) in `direction` (by default forward, or the only one)."""
        index, selected = select_direction(self.model, layer, direction)
        position = index, [other is selected for other in self.model.layers[index].directions].index(True)

        def compute_signal(signal: str) -> Array:
            return self._mask_padding(self._gather_signal(position, signal))

        return Signals(self._about, get_signal_sizes(selected), compute_signal, [selected.cell])

    def iterate_outputs(self) -> Iterator[SampleOutputs]:
        """Yield the outputs of each sample, without keeping the whole batch's outputs in memory."""
        for indices, chunks in groupby(iterate_chunks(self.model, self.inputs), lambda chunk: chunk.samples):
            segments: dict[Position, list[Array]] = {}
            for chunk in chunks:
                segments.setdefault(chunk.position, []).append(chunk.get_signal(chunk.cache.cell.output))
            rows = {position: np.concatenate(parts) for position, parts in segments.items()}
            for column, index in enumerate(indices):
                yield [
                    [
                        rows[layer_index, direction_index][: self.lengths[index], column][:: -1 if is_backward else 1]
                        for direction_index, is_backward in enumerate(item.is_backward for item in layer.directions)
                    ]
                    for layer_index, layer in enumerate(self.model.layers)
                ]

    @cached_property
    def _chunks(self) -> list[Chunk]:
        directions = [direction for layer in self.model.layers for direction in layer.directions]
        entries_per_step = sum(math.prod(item.shapes[state]) for item in directions for state in item.cell.states)
        if (count := len(self.lengths) * int(self.lengths.max()) * entries_per_step) > limits.RUN_NUMBERS:
            raise Error(
                f"{self.model.name}: the states of this batch total {count:,} numbers, over the limit of "
                f"{limits.RUN_NUMBERS:,}. Use ld.stats, which streams, or iterate over .samples."
            )
        return list(iterate_chunks(self.model, self.inputs, _CACHED_CHUNK_ENTRIES))

    def _gather_signal(self, position: Position, signal: str) -> Array:
        """Return `signal` as samples × steps × shape, with the sample axis innermost to match the evaluator."""
        chunks = [chunk for chunk in self._chunks if chunk.position == position]
        if len(chunks) == 1 and not chunks[0].is_backward and self.lengths.min() == self.lengths.max():
            return chunks[0].get_signal(signal).swapaxes(0, 1)
        graph = chunks[0].cache.graph
        values = np.zeros((self.lengths.max(), *graph.shapes[signal], len(self.lengths)), graph.dtype)
        by_step = np.moveaxis(values, -1, 1)
        for chunk in chunks:
            rows, is_valid = chunk.get_signal(signal), chunk.is_valid
            if is_valid.all() and not chunk.is_backward:
                by_step[chunk.rows.start : chunk.rows.stop, chunk.samples.start : chunk.samples.stop] = rows
            else:
                by_step[chunk.steps[is_valid], chunk.samples.start + is_valid.nonzero()[1]] = rows[is_valid]
        return np.moveaxis(values, -1, 0)

    def _join_directions(self, signal: str) -> Array:
        layer_index, first = len(self.model.layers) - 1, self.model.layers[-1].directions[0]
        count = 1 if signal in first.cell.inputs else len(self.model.layers[-1].directions)
        parts = list(map(partial(self._gather_signal, signal=signal), ((layer_index, index) for index in range(count))))
        return self._mask_padding(concatenate_directions(parts, parts[0].ndim - 2))

    def _mask_padding(self, values: Array) -> Array:
        is_padding = np.arange(values.shape[1]) >= self.lengths[:, None]
        mask = np.broadcast_to(is_padding.reshape(*is_padding.shape, *[1] * (values.ndim - 2)), values.shape)
        return np.ma.MaskedArray(values, mask)
