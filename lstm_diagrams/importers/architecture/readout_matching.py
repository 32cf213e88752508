"""Identify, from its values, which outputs of a recurrent layer a tensor holds."""

import numpy as np

from lstm_diagrams.importers.architecture.layer_graph import ReadoutMatch
from lstm_diagrams.runtime.architecture import Readout
from lstm_diagrams.runtime.layers import Array


def match_outputs(output: Array, tensor: Array) -> ReadoutMatch | None:
    """Match `tensor`, in any layout, with a part of `output` (steps × directions × batch × units).

    Zeros are ignored, since they pad sequences. The result is None unless exactly one readout matches.
    """
    merged = np.concatenate(output.swapaxes(0, 1), axis=-1)
    last_steps = len(merged) - 1 - np.argmax(merged.any(axis=-1)[::-1], axis=0)
    last = merged[last_steps, np.arange(len(last_steps))]
    candidates: dict[Readout, Array] = {"sequence": merged, "last": last}
    if output.shape[1] == 2:
        candidates["final"] = np.concatenate([last[:, : output.shape[-1]], output[0, 1]], axis=-1)
    elements = _sort_nonzero(tensor)
    matches = [readout for readout, array in candidates.items() if np.array_equal(_sort_nonzero(array), elements)]
    if len(matches) != 1:
        return None
    has_feature_axis = tensor.shape[-1:] == merged.shape[-1:] and np.array_equal(
        _sort_rows(tensor), _sort_rows(candidates[matches[0]])
    )
    return ReadoutMatch(matches[0], has_feature_axis)


def _sort_nonzero(array: Array) -> Array:
    return np.sort(array[array != 0])


def _sort_rows(array: Array) -> Array:
    rows = array.reshape(-1, array.shape[-1])
    return np.unique(rows[rows.any(axis=-1)], axis=0)
