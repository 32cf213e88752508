"""Downsample steps or units to the available pixels."""

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.runtime.layers import Array

MAX_COLUMNS = 500  # so that each is more than a pixel wide, even in a narrow article
_MAX_MAGNITUDE = 1e300  # replaces infinity, so that sums and differences stay finite
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SPIKE_LEVELS = 8  # the least distance, in colour levels, from a spike to the common values
_SPIKE_SPACING = 4  # values are common, and not spikes, once there is one for every so many groups

type Levels = NDArray[np.uint8]


def compute_group_size(count: int, max_groups: int = MAX_COLUMNS) -> int:
    """Return the smallest group size that divides `count` items into at most `max_groups` groups."""
    return -(-count // max_groups)


def clip_infinities(values: Array) -> Array:
    """Return `values` as float64, with infinities clipped to ±_MAX_MAGNITUDE."""
    return np.clip(values.astype(np.float64), -_MAX_MAGNITUDE, _MAX_MAGNITUDE)


def compute_group_means(values: Array, size: int) -> Array:
    """Return the mean of each group of `size` consecutive `values`. The last group may be shorter."""
    return np.array([values[start : start + size].mean() for start in range(0, len(values), size)])


def _sample_indices(levels: Levels, size: int) -> NDArray[np.intp]:
    """Pick one column of `levels` in each group of `size`.

    Each group is ranked by the row that fluctuates most, and the ranks follow a low-discrepancy sequence. Fixed offsets
    would alias a periodic signal, and random ones would show runs that it does not have.
    """
    count = levels.shape[1]
    reference = levels[abs(np.diff(levels.astype(np.int8))).sum(axis=1).argmax()]
    starts, order = np.arange(0, count, size), np.lexsort((reference, np.arange(count) // size))
    ranks = np.arange(len(starts)) * _GOLDEN_RATIO % 1 * np.minimum(size, count - starts)
    return np.asarray(order[starts + ranks.astype(np.intp)])


def _downsample_series(levels: Levels, size: int) -> Levels:
    """Reduce each `size` neighbours in every row of `levels` to their strongest spike, or else to a sample."""
    if size == 1:
        return levels
    count, ascending = levels.shape[1], np.sort(levels, kind="stable")
    rare_count = count // (_SPIKE_SPACING * size)
    low, high = ascending[:, [rare_count]], ascending[:, [-1 - rare_count]]
    distances = (np.maximum(levels, high) - high) + (low - np.minimum(levels, low))
    # With the distance in the high byte, a group's maximum carries the level of its strongest spike in the low byte.
    keys = np.maximum.reduceat(distances.astype(np.uint16) << 8 | levels, np.arange(0, count, size), axis=1)
    return np.where(keys >> 8 >= _SPIKE_LEVELS, keys.astype(np.uint8), levels[:, _sample_indices(levels, size)])


def downsample_levels(levels: Levels, row_size: int, column_size: int) -> Levels:
    """Reduce each block of `row_size` × `column_size` colour levels to one of them.

    A mean would cancel alternating signs and dilute a spike, and a maximum would inflate the share of high values.
    """
    return _downsample_series(_downsample_series(levels, column_size).T, row_size).T


def select_extrema(values: Array, size: int) -> NDArray[np.intp]:
    """Return the indices of both ends of `values`, and of the minimum and maximum of each group of `size`."""
    groups = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    starts = np.arange(0, len(values), size)
    return np.unique([0, *(starts + groups.argmin(axis=1)), *(starts + groups.argmax(axis=1)), len(values) - 1])
