"""Rank units by their correlation with labels, and choose the passages that show the best one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.labels import StepTargets
from lstm_diagrams.runtime.layers import Array, LayerDirection
from lstm_diagrams.runtime.statistics import DirectionStatistics, compute_correlations, get_unit_values, track_chunks
from lstm_diagrams.runtime.weights import sample_weight

_BEST_COUNT = 5
_PASSAGE_STEPS = 64


class RankedUnit(NamedTuple):
    direction: DirectionStatistics
    unit: int
    correlation: float


class Passage(NamedTuple):
    """Consecutive steps of one sample, with the best unit's values."""

    kind: str  # best, typical, worst or false_alarm
    sample: int
    steps: range
    values: Array
    is_marked: NDArray[np.bool_]


class UnitRanking(NamedTuple):
    units: list[RankedUnit]  # all, by descending |r|
    values: Array  # of the best few, at the steps that have a label: units × labels
    is_marked: NDArray[np.bool_]  # for each label: whether it is above the mean
    passages: list[Passage]


def rank_by_correlation(
    batch: BatchTrace, directions: Sequence[DirectionStatistics], targets: StepTargets
) -> UnitRanking:
    """Rank the units of `directions` by correlation with `targets`, and rerun `batch` for the top units' values."""
    units = [
        RankedUnit(direction, unit, float(correlation))
        for direction in directions
        if direction.correlations is not None
        for unit, correlation in enumerate(direction.correlations)
    ]
    units.sort(key=lambda ranked: -abs(ranked.correlation))
    best, ends = units[:_BEST_COUNT], batch.lengths.cumsum()
    starts, values = ends - batch.lengths, np.empty((len(best), ends[-1]))
    for chunk in track_chunks(batch, "Reading the best units"):
        indices = (starts[chunk.samples.start : chunk.samples.stop] + chunk.steps)[chunk.is_valid]
        for row, (direction, unit, _) in zip(values, best, strict=True):
            if direction.position == chunk.position:
                row[indices] = get_unit_values(chunk, direction.state)[:, :, unit][chunk.is_valid]
    is_marked = targets.values > targets.values.mean()
    if targets.starts is not None:
        return UnitRanking(units, values, is_marked, _choose_step_passages(batch, best[0], values[0], targets))
    last_values = np.array(
        [row[starts if ranked.direction.is_backward else ends - 1] for row, ranked in zip(values, best, strict=True)]
    )
    passages = []
    for kind, sample in _choose_examples(last_values[0] * np.sign(best[0].correlation), is_marked):
        steps, is_backward = range(batch.lengths[sample]), best[0].direction.is_backward
        steps = steps[:_PASSAGE_STEPS] if is_backward else steps[-_PASSAGE_STEPS:]
        marks = (np.array(steps) == steps[0 if is_backward else -1]) & is_marked[sample]
        passages.append(Passage(kind, sample, steps, values[0, starts[sample] + np.array(steps)], marks))
    return UnitRanking(units, last_values, is_marked, passages)


def _choose_step_passages(batch: BatchTrace, best: RankedUnit, values: Array, targets: StepTargets) -> list[Passage]:
    """Return example passages for the unit `best`.

    A passage is scored by the correlation of `values` with `targets`, or by its peak value if no step is marked.
    """
    is_marked, signed = targets.values > targets.values.mean(), values * np.sign(best.correlation)
    spans = [
        (sample, range(start, min(start + _PASSAGE_STEPS, length)))
        for sample, length in enumerate(map(int, batch.lengths))
        for start in range(0, length, _PASSAGE_STEPS)
    ]
    counts = np.array([len(steps) for _, steps in spans])
    starts = counts.cumsum() - counts
    x, y = (series - np.repeat(np.add.reduceat(series, starts) / counts, counts) for series in (signed, targets.values))
    xy, xx, yy = (np.add.reduceat(product, starts) for product in (x * y, x * x, y * y))
    has_mark = np.logical_or.reduceat(is_marked, starts)
    scores = np.where(has_mark, xy / np.sqrt(np.maximum(xx * yy, 1e-300)), np.maximum.reduceat(signed, starts))
    scores[has_mark & np.logical_and.reduceat(is_marked, starts)] = np.nan  # no correlation within such a passage
    passages = []
    for kind, index in _choose_examples(scores, has_mark):
        part = slice(starts[index], starts[index] + counts[index])
        passages.append(Passage(kind, *spans[index], values[part], is_marked[part]))
    return passages


def _choose_examples(scores: Array, is_marked: NDArray[np.bool_]) -> list[tuple[str, int]]:
    """Return (kind, index) for the two best, median and worst marked `scores`, and for the highest unmarked score."""
    order = [int(index) for index in np.argsort(-scores, kind="stable") if not np.isnan(scores[index])]
    marked = [index for index in order if is_marked[index]]
    middle = marked[2:-2]
    groups = {
        "best": marked[:2],
        "typical": middle[max(0, len(middle) // 2 - 1) :][:2],
        "worst": marked[2:][-2:],
        "false_alarm": [index for index in order if not is_marked[index]][:1],
    }
    return [(kind, index) for kind, indices in groups.items() for index in indices]


def measure_random_control(
    batch: BatchTrace, directions: Sequence[DirectionStatistics], targets: StepTargets
) -> float | None:
    """Return the largest |r| in `directions` with random recurrent weights, or None if the cell is then undefined."""

    def randomize_direction(direction: LayerDirection) -> LayerDirection:
        kinds = direction.cell.parameter_kinds
        weights = {name: sample_weight(name, kinds[name], direction.weights[name].shape, 0) for name in kinds}
        return direction._replace(weights=weights, initial={}, resets={})

    layers = (
        layer._replace(directions=tuple(map(randomize_direction, layer.directions))) for layer in batch.model.layers
    )
    inputs = [sample._replace(layers=None) for sample in batch.inputs]
    try:
        correlations = compute_correlations(
            batch.with_inputs(inputs, batch.model.replace(layers=tuple(layers))), targets
        )
    except Error:
        return None
    return max(float(np.abs(correlations[direction.position]).max()) for direction in directions)
