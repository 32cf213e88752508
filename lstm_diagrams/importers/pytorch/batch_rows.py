"""Find the sample of every row of a recurrent module's batch."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.importers.batch_capture import decode_row_order
from lstm_diagrams.importers.pytorch.call_recording import ModuleRecording
from lstm_diagrams.importers.pytorch.perturbation import BatchCandidate
from lstm_diagrams.importers.pytorch.sample_rows import Rerun, SampleRows, locate_sample

_MAX_CANDIDATES = 6


def locate_all_samples(
    recordings: Sequence[ModuleRecording], candidates: Sequence[BatchCandidate], rerun: Rerun
) -> list[dict[ModuleRecording, SampleRows]]:
    """Return, for each sample, its rows in each of `recordings`."""
    orders = [_find_row_order(recording, candidates, rerun) for recording in recordings]
    if all(orders) and len({len(order) for order in orders}) == 1:
        return [
            {
                recording: SampleRows([[row] if row < len(call.lengths) else [] for call in recording.calls])
                for recording, row in zip(recordings, rows, strict=True)
            }
            for rows in zip(*orders, strict=True)
        ]
    # A sample has several rows, or samples affect one another.
    batch_size = recordings[0].batch_size
    sizes = [size for candidate in candidates for size in candidate.shape[:2]]
    indices = range(batch_size if batch_size in sizes or not sizes else sizes[0])
    return [locate_sample(recordings, candidates, index, rerun) for index in track_progress(indices, "Finding samples")]


def _find_row_order(recording: ModuleRecording, candidates: Sequence[BatchCandidate], rerun: Rerun) -> list[int]:
    """Return the row of each sample, or [] unless each sample has exactly one."""
    batch_size = recording.batch_size
    if batch_size == 1 or not candidates:
        return list(range(batch_size))
    for candidate in sorted(candidates, key=lambda candidate: candidate.is_vector)[:_MAX_CANDIDATES]:
        for axis, size in enumerate(candidate.shape[:2]):
            find_changed_rows = partial(_find_changed_rows, recording, rerun, candidate, axis)
            if size == batch_size and (order := decode_row_order(batch_size, find_changed_rows)):
                return order
    return []


def _find_changed_rows(
    recording: ModuleRecording, rerun: Rerun, candidate: BatchCandidate, axis: int, samples: NDArray[np.intp]
) -> NDArray[np.bool_] | None:
    """Return which rows change with the `samples` along `axis` of `candidate`, or None if the calls differ."""
    index: tuple[slice | NDArray[np.intp], ...] = (*[slice(None)] * axis, samples)
    try:
        calls = next(other.calls for other in rerun(candidate.perturb(index)) if other.module is recording.module)
    except Exception:  # the user's code may reject the perturbed input in any way
        return None
    if [call.x.shape for call in calls] != [call.x.shape for call in recording.calls]:
        return None
    is_changed = np.zeros(recording.batch_size, bool)
    for call, other in zip(recording.calls, calls, strict=True):
        for before, after in zip((call.x, *call.initial), (other.x, *other.initial), strict=False):
            is_changed[: before.shape[1]] |= ~np.isclose(before, after, 1e-5, 1e-7, equal_nan=True).all(axis=(0, 2))
    return is_changed
