"""Find the rows of each recurrent module's batch that belong to one sample of the model's input.

A model may sort, transpose or reshape its batch. So it is run again with that sample perturbed, and the rows whose
input changes are the sample's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.importers.pytorch.call_recording import BatchCall, ModuleRecording
from lstm_diagrams.importers.pytorch.perturbation import BatchCandidate
from lstm_diagrams.runtime.layers import Array

type Rerun = Callable[[Any], list[ModuleRecording]]

_MAX_CANDIDATES = 12
_MAX_ORDERED_ROWS = 64  # each costs one run
_MIN_DOMINANCE = 1.9  # where samples interact, as in x - x.mean(0): a row's change relative to any other row's
_TOLERANCE = 1e-5


class SampleRows(NamedTuple):
    """For each call of a module, the sample's rows, or why they are unknown."""

    rows_by_call: list[list[int]]
    failure: str = ""


class _PerturbationEffect(NamedTuple):
    """What one perturbation changed in one module."""

    rows_by_call: list[list[int]]
    mean_changed_steps: float
    is_first_step_changed: bool
    is_isolated: bool = True  # the other rows did not change at all

    @property
    def row_count(self) -> int:
        return max(map(len, self.rows_by_call), default=0)


def locate_sample(
    recordings: Sequence[ModuleRecording], candidates: Sequence[BatchCandidate], sample: int, rerun: Rerun
) -> dict[ModuleRecording, SampleRows]:
    """Return the rows of `sample` in each recording. `rerun` runs the model on other arguments."""
    located: dict[ModuleRecording, SampleRows] = {}
    dependent: set[ModuleRecording] = set()
    for candidate in sorted(candidates, key=lambda candidate: candidate.is_vector)[:_MAX_CANDIDATES]:
        pending = [recording for recording in recordings if recording.batch_size > 1 and recording not in located]
        if not pending:
            break
        probes: list[dict[ModuleRecording, _PerturbationEffect]] = []
        for axis, size in enumerate(candidate.shape[:2]):
            index: tuple[int | slice, ...] = (*[slice(None)] * axis, min(max(sample, -size), size - 1) % max(size, 1))
            probes.append(_measure_perturbation(pending, rerun, candidate.perturb(index), size) if size else {})
            for recording in pending:
                is_affected = recording not in probes[-1] or probes[-1][recording].row_count > 0
                if is_affected and size > 0 and recording.batch_size % size == 0:
                    dependent.add(recording)
            first_effect = probes[-1].get(pending[0])
            if first_effect and _is_conclusive(first_effect, pending[0], size):
                break
        if (batch_axis := _choose_batch_axis(pending, probes, candidate.shape)) is None:
            continue
        size = candidate.shape[batch_axis]
        for recording, effect in probes[batch_axis].items():
            if not -size <= sample < size:
                located[recording] = _reject_sample(sample, size)
            elif _is_plausible(effect, recording, size, batch_axis):
                rows_by_call = effect.rows_by_call
                if batch_axis == 0 and len(rows_by_call) == 1 and len(candidate.shape) > 2:
                    rows_by_call = [_sort_rows(rows_by_call[0], recording, candidate, sample, rerun)]
                located[recording] = SampleRows(_fill_unchanged_calls(rows_by_call, recording))
    return {
        recording: located.get(recording) or _select_row_by_index(recording, sample, recording in dependent)
        for recording in recordings
    }


def _reject_sample(sample: int, batch_size: int) -> SampleRows:
    return SampleRows([], f"sample={sample} is outside the batch of {batch_size}. Samples count from 0.")


def _select_row_by_index(recording: ModuleRecording, sample: int, depends_on_arguments: bool) -> SampleRows:
    """Return `sample` as the row index in `recording`, whose batch axis corresponds to no axis of the arguments."""
    if not -recording.batch_size <= sample < recording.batch_size:
        return _reject_sample(sample, recording.batch_size)
    if depends_on_arguments:
        return SampleRows([], f"no rows of its batch depend on sample={sample} alone. Pass a batch of that one sample.")
    row = sample % recording.batch_size
    return SampleRows([[row] if row < len(call.lengths) else [] for call in recording.calls])


def _is_conclusive(effect: _PerturbationEffect, recording: ModuleRecording, size: int) -> bool:
    is_complete = size == 1 or effect.row_count * size == recording.batch_size
    return effect.is_isolated and effect.mean_changed_steps > 1 and is_complete


def _is_plausible(effect: _PerturbationEffect, recording: ModuleRecording, size: int, axis: int) -> bool:
    """Return whether `effect` is consistent with `axis` being a batch axis of `size` samples.

    Only on axis 0 may the samples have unequal row counts.
    """
    if effect.row_count * size == recording.batch_size:
        return True
    return (
        axis == 0
        and size <= recording.batch_size
        and effect.is_isolated
        and 0 < effect.row_count < recording.batch_size
    )


def _choose_batch_axis(
    recordings: Sequence[ModuleRecording],
    probes: Sequence[dict[ModuleRecording, _PerturbationEffect]],
    shape: Sequence[int],
) -> int | None:
    """Return the most likely batch axis of `shape` according to `probes`, or None if no axis is plausible.

    Perturbing the batch axis changes entire sequences, whereas perturbing the time axis changes a single step.
    """
    for recording in recordings:
        scores = {
            axis: (
                effect.is_isolated,
                effect.mean_changed_steps > 1,
                effect.row_count == 1 and shape[axis] == recording.batch_size,
                effect.is_first_step_changed,
                -axis,
            )
            for axis, probe in enumerate(probes)
            if (effect := probe.get(recording)) and _is_plausible(effect, recording, shape[axis], axis)
        }
        if scores:
            return max(scores, key=scores.__getitem__)
    return None


def _measure_perturbation(
    recordings: Sequence[ModuleRecording], rerun: Rerun, arguments: Any, sample_count: int
) -> dict[ModuleRecording, _PerturbationEffect]:
    try:
        perturbed = {id(recording.module): recording for recording in rerun(arguments)}
    except Exception:  # the user's code may reject the perturbed input in any way
        return {}
    return {
        recording: _measure_effect(recording.calls, other.calls, sample_count > 1)
        for recording in recordings
        if (other := perturbed.get(id(recording.module))) and other.calls
    }


def _measure_effect(
    calls: Sequence[BatchCall], perturbed_calls: Sequence[BatchCall], has_other_samples: bool
) -> _PerturbationEffect:
    pairs = list(zip(calls, perturbed_calls, strict=False))
    rows_by_call = [_find_changed_rows(*pair) for pair in pairs]
    batch_size = len(calls[0].lengths)
    changes = [
        np.abs(call.x[: len(other.x)] - other.x[: len(call.x)]).max(axis=2)
        for call, other in pairs
        if call.x.shape[1] == other.x.shape[1] == batch_size
    ]
    step_changes = np.nan_to_num(np.concatenate(changes)) if changes else np.ones((2, batch_size))  # steps × rows
    changed_steps = (step_changes > _TOLERANCE).sum(axis=0)
    mean_changed_steps = int(changed_steps.sum()) / max(int(np.count_nonzero(changed_steps)), 1)
    effect = _PerturbationEffect(rows_by_call, mean_changed_steps, bool((step_changes[0] > _TOLERANCE).any()))
    if has_other_samples and effect.row_count == batch_size > 1:
        medians = np.median(step_changes, axis=0)
        if medians.max() > _MIN_DOMINANCE * np.sort(medians)[-2]:
            return effect._replace(rows_by_call=[[int(medians.argmax())]], is_isolated=False)
    return effect


def _find_changed_rows(call: BatchCall, perturbed: BatchCall) -> list[int]:
    """Return the rows of `call` that occur nowhere in `perturbed`, whose rows may be in another order."""
    step_count = min(len(call.x), len(perturbed.x))
    rows, other_rows = _flatten_rows(call, step_count), _flatten_rows(perturbed, step_count)
    if rows.shape[1] != other_rows.shape[1]:
        return list(range(len(rows)))

    def is_equal(row: int, other: int) -> bool:
        return other < len(other_rows) and np.allclose(rows[row], other_rows[other], _TOLERANCE, _TOLERANCE / 100)

    unmoved = {row for row in range(len(rows)) if is_equal(row, row)}
    projection = np.cos(np.arange(rows.shape[1]))  # reduces a row to one number, so that only one pair is compared
    unmatched = {other: other_rows[other] @ projection for other in range(len(other_rows)) if other not in unmoved}
    changed_rows = []
    for row in sorted(set(range(len(rows))) - unmoved):
        fingerprint = rows[row] @ projection
        distances = {other: abs(value - fingerprint) for other, value in unmatched.items()}
        if distances and is_equal(row, nearest := min(distances, key=distances.__getitem__)):
            del unmatched[nearest]
        else:
            changed_rows.append(row)
    return changed_rows


def _flatten_rows(call: BatchCall, step_count: int) -> Array:
    parts = [part.swapaxes(0, 1).reshape(len(call.lengths), -1) for part in (call.x[:step_count], *call.initial)]
    rows: Array = np.nan_to_num(np.concatenate(parts, axis=1))
    return rows


def _sort_rows(
    rows: list[int], recording: ModuleRecording, candidate: BatchCandidate, sample: int, rerun: Rerun
) -> list[int]:
    """Return `rows`, the sequences of `sample` (such as a document's sentences), in the order of input axis 1."""
    if not 1 < len(rows) <= candidate.shape[1] <= _MAX_ORDERED_ROWS:
        return rows
    probes = (
        _measure_perturbation([recording], rerun, candidate.perturb((sample, index)), 1)
        for index in range(candidate.shape[1])
    )
    ordered_rows = [row for probe in probes for effect in probe.values() for row in effect.rows_by_call[0]]
    return ordered_rows if sorted(ordered_rows) == rows else rows


def _fill_unchanged_calls(rows_by_call: list[list[int]], recording: ModuleRecording) -> list[list[int]]:
    """Return `rows_by_call` with incomplete entries copied from a complete call, or [] if the batch sizes differ."""
    row_count = max(map(len, rows_by_call))
    complete = {index: rows for index, rows in enumerate(rows_by_call) if len(rows) == row_count}
    reference = min(complete)
    result = []
    for index, call in enumerate(recording.calls):
        reference = index if index in complete else reference
        has_same_batch = len(call.lengths) == len(recording.calls[reference].lengths)
        result.append(complete[reference] if has_same_batch else [])
    return result
