"""Convert an array to steps × features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.table import Source, format_exclusion_hint, slice_rows

_BLOCK_VALUES = 1 << 20  # validated at a time, so that a memory-mapped file is never copied in full


def open_npy(path: str) -> NDArray[Any]:
    """Memory-map a .npy file, without unpickling anything."""
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise Error(f"{path}: cannot read the file: {error.strerror}.") from None
    except Exception:  # NumPy evaluates the header as a literal, which fails in many ways
        raise Error(
            f"{path}: this is not a valid .npy file of numbers: it is truncated, has another format, or contains "
            "pickled objects. Save it again with numpy.save(path, numpy.asarray(x, dtype=float))."
        ) from None
    return np.array(mapped) if mapped.size <= _BLOCK_VALUES else np.asarray(mapped)


def select_sequence(array: NDArray[Any], source: Source, sample: int | None, width: int | None) -> NDArray[Any]:
    """Return `array` as steps × features: select `sample` from a batch, or add the feature axis to a series."""
    shape = " × ".join(map(str, array.shape))
    if array.dtype.kind not in "biuf":
        raise Error(f"{source}: the array has dtype {array.dtype}. Provide real numbers.")
    if array.size == 0:
        raise Error(f"{source}: found no numbers. Provide one row for each step.")
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim > 3:
        raise Error(
            f"{source}: the array is {shape}, of rank {array.ndim}. "
            "Provide steps × features, or batch × steps × features."
        )
    if array.ndim == 2 and width == 1 and array.shape[1] > 1 and (sample is not None or len(array) == 1):
        array = array[:, :, None]
    if array.ndim < 2:
        array = array.reshape(1, -1) if array.size == width else array.reshape(-1, 1)
    if array.ndim == 2:
        reject_sample_option(source, sample)
        return array
    if array.shape[1] == 1 and sample in (None, 0):  # PyTorch's default order: steps × batch × features
        return array[:, 0]
    if sample is None and len(array) > 1:
        raise Error(
            f"{source}: the array is {shape}, read as batch × steps × features. "
            f"Choose a sequence with {format_option('sample')}, from 0 to {len(array) - 1}.",
            option="sample",
        )
    if not -len(array) <= (sample or 0) < len(array):
        raise Error(
            f"{format_option('sample', sample)}: {source} is {shape}, batch first. Choose from 0 to {len(array) - 1}.",
            option="sample",
        )
    return np.asarray(array[sample or 0])


def reject_sample_option(source: Source, sample: int | None) -> None:
    """Reject `sample` for an input that is a single sequence."""
    if sample not in (None, 0, -1):
        raise Error(
            f"{format_option('sample', sample)}: {source} is one sequence, not a batch. Omit it.", option="sample"
        )


def validate_sequence(
    x: NDArray[Any], source: Source, rows: slice | None, width: int | None
) -> NDArray[np.floating[Any]]:
    """Apply `rows` to steps × features, then validate the width and every remaining value."""
    row_indices = slice_rows(source, len(x), rows)
    x = x[rows] if rows else x
    step_count, feature_count = x.shape
    if width is not None and feature_count != width:
        hint = "Provide one row for each step, and one column for each feature."
        if step_count == width:
            hint += " If each column is a step, transpose the array."
        if width == 1:
            hint += f" If each row is a sequence, choose one with {format_option('sample')}."
        raise Error(
            f"{source}, row 1, column {min(feature_count, width) + 1}: the model takes {width} "
            f"feature{'' if width == 1 else 's'} per step, but the row has {feature_count}. {hint}"
        )
    if feature_count > limits.WIDTH or x.size > limits.INPUT_VALUES:
        raise Error(
            f"{source}: {step_count:,} steps × {feature_count:,} features exceeds the limit of {limits.WIDTH:,} "
            f"features and {limits.INPUT_VALUES:,} values. Select fewer steps with {format_option('rows')}."
        )
    block_rows = _BLOCK_VALUES // feature_count + 1
    for start in range(0, step_count, block_rows):
        for row, column in np.argwhere(~np.isfinite(x[start : start + block_rows]))[:1]:
            value = x[start + row, column]
            cause = "a value is missing (NaN)" if np.isnan(value) else f"{value} is not a finite number"
            raise Error(
                f"{source}, row {row_indices[start + row] + 1}, column {column + 1}: {cause}. "
                f"Replace it, {format_exclusion_hint()}"
            )
    return x if x.dtype in (np.float32, np.float64) else x.astype(np.float64)
