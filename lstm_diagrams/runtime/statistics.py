"""Statistics of each unit over a batch, computed from one chunk at a time. Padding never counts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.roles import GATE_ROLES, find_roles
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.runtime.batch_run import Chunk, Position, iterate_chunks
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.half_life import HalfLives, find_decaying_memory
from lstm_diagrams.runtime.labels import StepTargets
from lstm_diagrams.runtime.layers import Array, LayerDirection

CLOSED_BELOW, OPEN_ABOVE, STUCK_FRACTION, DEAD_RANGE, BIN_COUNT = 0.1, 0.9, 0.98, 0.05, 20
_TAIL_FRACTION = 0.01


class GateStatistics(NamedTuple):
    """Fractions of a gate's values. Those by unit are NaN if the gate does not act on the cell's units."""

    histogram: Array
    closed_total: float
    open_total: float
    closed_fractions: Array
    open_fractions: Array


class DirectionStatistics(NamedTuple):
    """The statistics of one layer in one direction. Arrays have one entry for each unit."""

    position: Position
    is_backward: bool
    cell: Cell
    state: str  # the signal that has the units: the memory, or else the hidden state
    output: str  # the signal whose range decides whether a unit is dead
    gates: Mapping[str, GateStatistics]
    half_lives: Array | None  # the 10th, 50th and 90th percentile; None if no factor scales a memory
    deviations: Array  # the standard deviation of `state`
    is_dead: NDArray[np.bool_]
    correlations: Array | None  # of `state` with the labels

    def find_stuck_gate(self, unit: int) -> tuple[str, bool] | None:
        """Return the first gate that is stuck in `unit`, and whether it is open. A dead unit has none."""
        stuck = (
            (name, is_open)
            for name, gate in self.gates.items()
            for is_open, fractions in ((False, gate.closed_fractions), (True, gate.open_fractions))
            if fractions[unit] >= STUCK_FRACTION
        )
        return None if self.is_dead[unit] else next(stuck, None)

    @property
    def is_stuck(self) -> NDArray[np.bool_]:
        """Whether each unit has a stuck gate."""
        return np.array([self.find_stuck_gate(unit) is not None for unit in range(len(self.is_dead))])


def list_gates(cell: Cell) -> list[str]:
    """Return the gates and variable decay factors of `cell`, with the forget gates first."""
    roles = find_roles(cell)
    decays = [signal for signal, role in roles.signal_roles.items() if role == "decay" and signal in roles.factors]
    return [*decays, *sorted(roles.gates, key=lambda gate: GATE_ROLES.index(roles.gates[gate]))]


def get_unit_values(chunk: Chunk, signal: str) -> Array:
    """Return `signal` as rows × samples × units, reducing each matrix row or image channel to its root mean square."""
    values = chunk.get_signal(signal)
    if values.ndim == 3:
        return values
    return np.asarray(np.sqrt(np.square(values, dtype=np.float64).mean(axis=tuple(range(3, values.ndim)))))


def track_chunks(batch: BatchTrace, label: str) -> Iterator[Chunk]:
    """Run `batch` in chunks, with a progress bar that counts steps."""
    total = int(batch.lengths.sum()) * sum(len(layer.directions) for layer in batch.model.layers)
    ticks, step_count, tick_count = iter(track_progress(range(100), label)), 0, 0
    for chunk in iterate_chunks(batch.model, batch.inputs):
        yield chunk
        step_count += int(chunk.is_valid.sum())
        while tick_count <= 100 * step_count // total:
            tick_count += 1
            next(ticks, None)


def compute_statistics(batch: BatchTrace, targets: StepTargets | None = None) -> list[DirectionStatistics]:
    """Return the statistics of every layer and direction of `batch`."""
    collectors = {
        (layer_index, index): _DirectionCollector(direction, int(batch.lengths.sum()), targets)
        for layer_index, layer in enumerate(batch.model.layers)
        for index, direction in enumerate(layer.directions)
    }
    with np.errstate(all="ignore"):
        for chunk in track_chunks(batch, f"Statistics of {batch.model.name}"):
            collectors[chunk.position].add(chunk)
        return [collector.summarize(position) for position, collector in collectors.items()]


def compute_correlations(batch: BatchTrace, targets: StepTargets) -> dict[Position, Array]:
    """Return only the correlations of `compute_statistics`."""
    moments: dict[Position, _Moments] = {}
    with np.errstate(all="ignore"):
        for chunk in track_chunks(batch, f"Correlations of {batch.model.name}"):
            values = get_unit_values(chunk, find_units_signal(chunk.cache.cell))
            moments.setdefault(chunk.position, _Moments()).add_labelled(values, targets.select(chunk))
        return {position: item.compute_correlations() for position, item in moments.items()}


class _DirectionCollector:
    def __init__(self, direction: LayerDirection, step_count: int, targets: StepTargets | None) -> None:
        cell, sizes = direction.cell, direction.sizes
        self._direction, self._targets, self._state = direction, targets, find_units_signal(cell)
        self._unit_count, hidden = sizes[self._state], find_roles(cell).hidden
        self._output = hidden if sizes[hidden] == self._unit_count else self._state  # a projection has other units
        self._gates = {gate: _GateCounts(sizes[gate]) for gate in list_gates(cell)}
        memory = find_decaying_memory(cell)
        self._half_lives = HalfLives(memory, self._unit_count) if memory else None
        self._tails, self._moments, self._labelled = _Tails(step_count, self._unit_count), _Moments(), _Moments()

    def add(self, chunk: Chunk) -> None:
        is_valid, state = chunk.is_valid, get_unit_values(chunk, self._state)
        for gate, counts in self._gates.items():
            counts.add(chunk.get_signal(gate)[is_valid])
        if self._half_lives:
            self._half_lives.add(chunk)
        if self._tails.has_candidates:
            self._tails.add(get_unit_values(chunk, self._output)[is_valid])
        self._moments.add(state[is_valid])
        if self._targets:
            self._labelled.add_labelled(state, self._targets.select(chunk))

    def summarize(self, position: Position) -> DirectionStatistics:
        return DirectionStatistics(
            position,
            self._direction.is_backward,
            self._direction.cell,
            self._state,
            self._output,
            {gate: counts.summarize(self._unit_count) for gate, counts in self._gates.items()},
            self._half_lives.compute_percentiles() if self._half_lives else None,
            self._moments.compute_deviations(),
            self._tails.find_dead_units(),
            self._labelled.compute_correlations() if self._targets else None,
        )


class _GateCounts:
    def __init__(self, width: int) -> None:
        self._bins, self._closed, self._open = np.zeros(BIN_COUNT), np.zeros(width), np.zeros(width)

    def add(self, values: Array) -> None:
        bins = np.clip(values * BIN_COUNT, 0, BIN_COUNT - 1).astype(np.intp)  # an exponential gate may exceed 1
        self._bins += np.bincount(bins.ravel(), minlength=BIN_COUNT)
        axes = (0, *range(2, values.ndim))
        self._closed += (values < CLOSED_BELOW).sum(axis=axes, dtype=np.int32)
        self._open += (values > OPEN_ABOVE).sum(axis=axes, dtype=np.int32)

    def summarize(self, unit_count: int) -> GateStatistics:
        total, width = self._bins.sum(), len(self._closed)
        closed, opened = (counts * width / total for counts in (self._closed, self._open))
        by_unit = (np.resize(values if width in (1, unit_count) else np.nan, unit_count) for values in (closed, opened))
        return GateStatistics(self._bins / total, float(closed.mean()), float(opened.mean()), *by_unit)


class _Tails:
    """The lowest and highest values of each unit that may be dead, which determine its percentiles exactly."""

    def __init__(self, step_count: int, unit_count: int) -> None:
        self._rank, self._unit_count = _TAIL_FRACTION * (step_count - 1), unit_count
        self._size = math.floor(self._rank) + 2
        self._units, self._values = np.arange(unit_count), np.zeros((unit_count, 0), np.float32)

    @property
    def has_candidates(self) -> bool:
        return len(self._units) > 0

    def add(self, values: Array) -> None:
        self._values, size = np.hstack([self._values, values[:, self._units].T]), self._size
        if (count := self._values.shape[1]) > 2 * size:
            self._values.partition([size - 1, count - size], axis=1)
            is_candidate = self._values[:, count - size] - self._values[:, size - 1] < DEAD_RANGE  # it can only grow
            self._units = self._units[is_candidate]
            self._values = np.hstack([self._values[is_candidate, :size], self._values[is_candidate, -size:]])

    def find_dead_units(self) -> NDArray[np.bool_]:
        is_dead, values = np.zeros(self._unit_count, bool), np.sort(self._values, axis=1)
        ranges = (values[:, ::-1] - values)[:, math.floor(self._rank) :][:, :2]
        fraction = self._rank % 1
        is_dead[self._units] = (1 - fraction) * ranges[:, 0] + fraction * ranges[:, -1] < DEAD_RANGE
        return is_dead


class _Moments:
    """Sums of values and labels. Each is shifted by its first value, so that a constant sums to exactly zero."""

    def __init__(self) -> None:
        self._count, self._shifts = 0, list[Array]()
        self._sums: Sequence[Array] = [np.zeros(())] * 5

    def add(self, values: Array, labels: Array | None = None) -> None:
        if not len(values):
            return
        labels = np.zeros(len(values)) if labels is None else labels
        self._shifts = self._shifts or [values[0].astype(np.float64), labels[:1]]
        x, y = values - self._shifts[0], labels - self._shifts[1]
        sums = x.sum(axis=0), y.sum(), np.einsum("ij,ij->j", x, x), np.square(y).sum(), np.einsum("i,ij->j", y, x)
        self._sums = [total + term for total, term in zip(self._sums, sums, strict=True)]
        self._count += len(values)

    def add_labelled(self, values: Array, labels: Array) -> None:
        """Accumulate `values` and `labels` at the steps whose label is not NaN."""
        has_label = ~np.isnan(labels)
        self.add(values[has_label], labels[has_label])

    def compute_deviations(self) -> Array:
        x, _, xx, _, _ = (total / self._count for total in self._sums)
        return np.asarray(np.sqrt(np.maximum(xx - x * x, 0)))

    def compute_correlations(self) -> Array:
        """Return Pearson's r for each unit, or 0 for a unit whose value is constant."""
        x, y, xx, yy, xy = (total / self._count for total in self._sums)
        scale = np.sqrt((xx - x * x) * (yy - y * y))
        return np.asarray(np.clip(np.nan_to_num(np.where(scale > 0, (xy - x * y) / scale, 0.0)), -1, 1))
