"""Find the part of a batch's output that belongs to one sample, whatever its layout."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type SampleIndex = tuple[Any, ...]  # indexes a NumPy array or a tensor


def find_first_array(value: Any) -> Any:
    """Return the first array, tensor or packed sequence in `value`. A scalar, such as a loss, is only a fallback."""
    if isinstance(value, int | float | np.number):
        return np.array(value)
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "biuf" else None
    if hasattr(value, "dtype") or hasattr(value, "batch_sizes"):
        return value
    value = vars(value) if is_dataclass(value) and not isinstance(value, Mapping) else value
    children = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    arrays = [array for array in map(find_first_array, children) if array is not None]
    return min(arrays, key=lambda array: getattr(array, "ndim", 1) == 0, default=None)


def find_changed_entries(output: NDArray[Any], other: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Return a mask of the entries of `output` that differ in `other` by more than rounding."""
    if other is None or other.shape != output.shape:
        return np.zeros(output.shape, bool)
    return np.asarray(~np.isclose(output, other, rtol=1e-6, atol=1e-7, equal_nan=True))


def find_dependent_index(is_dependent: NDArray[np.bool_], batch_size: int) -> SampleIndex | None:
    """Return the index of the sample that contains all true entries of `is_dependent`, or None if there is none.

    The batch axis is axis 0 or 1, or is flattened with the time axis into axis 0, in either order.
    """
    positions = np.nonzero(np.atleast_1d(is_dependent))
    for axis, size in enumerate(is_dependent.shape[:2]):
        if size == batch_size and len(rows := np.unique(positions[axis])) == 1:
            return (*[slice(None)] * axis, int(rows[0]))
    if is_dependent.ndim and len(is_dependent) > batch_size and len(is_dependent) % batch_size == 0:
        step_count = len(is_dependent) // batch_size
        if len(rows := np.unique(positions[0] // step_count)) == 1:
            return (slice(int(rows[0]) * step_count, (int(rows[0]) + 1) * step_count),)
        if len(rows := np.unique(positions[0] % batch_size)) == 1:
            return (slice(int(rows[0]), None, batch_size),)
    return None


def find_index_by_shape(shape: tuple[int, ...], batch_size: int, sample: int) -> SampleIndex | None:
    """Return the index of `sample` if only one leading axis has `batch_size` entries, or the batch has one sample."""
    axes = [axis for axis, size in enumerate(shape[:2]) if size == batch_size]
    if batch_size == 1:
        return (*[slice(None)] * axes[0], 0) if axes else ()
    return (*[slice(None)] * axes[0], sample) if len(axes) == 1 else None
