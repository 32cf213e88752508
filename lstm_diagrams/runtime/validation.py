"""Validate user-provided arrays, inputs and indices."""

import math
import operator
import unicodedata
from typing import Any

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.ir.shape_inference import format_shape
from lstm_diagrams.runtime.layers import Array


def resolve_index(value: Any, count: int, option: str) -> int:
    """Return `value` as an index in range(count). A negative value counts from the end, and None is the last.

    `option` is the name of the option that provided it, such as "step".
    """
    try:
        index = -1 if value is None else operator.index(value)
    except TypeError:
        raise Error(f"{format_option(option, value)}: expected an integer.", option) from None
    if not -count <= index < count:
        hint = f"are {count:,} {option}s. Choose from 0 to {count - 1}" if count > 1 else f"is one {option}. Choose 0"
        raise Error(f"{format_option(option, index)} is out of range: there {hint}, or count back from -1.", option)
    return index % count


def resolve_steps(steps: slice | None, count: int) -> range:
    """Return the non-empty range that `steps` selects from `count` steps, clamped as a Python slice is."""
    if steps is not None and (not isinstance(steps, slice) or steps.step not in (None, 1)):
        raise Error(f"steps={steps!r}: expected a slice of consecutive steps, such as slice(10, 50).", "steps")
    selected = range(count)[steps or slice(None)]
    if steps and not selected:
        raise Error(
            f"{format_option('steps', steps)} selects no step: the input has {count:,}. Use a range within 0:{count}.",
            "steps",
        )
    return selected


def convert_to_array(value: Any, location: str) -> Array:
    """Convert nested lists, an array or a tensor to float32 if it holds floats of at most 32 bits, else to float64."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.element_size() < 4 else value
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM":
            raise TypeError
        fits_float32 = array.dtype.kind in "fV" and array.itemsize <= 4
        return array.astype(np.float32 if fits_float32 else np.float64, copy=False)
    except TypeError, ValueError, OverflowError, RuntimeError:
        raise Error(f"{location}: {_describe_conversion_failure(value)}") from None


def _describe_conversion_failure(value: Any) -> str:
    rows = value if isinstance(value, list | tuple) else []
    lengths = [len(row) if isinstance(row, list | tuple | np.ndarray) else 1 for row in rows]
    for row_index, length in enumerate(lengths):
        if length != lengths[0]:
            return f"row {row_index} has {length} numbers, but row 0 has {lengths[0]}. Make all rows equally long."
    return "expected real numbers only, as a list, a list of rows or an array."


def split_numbers(text: str) -> list[str]:
    """Split `text` at commas and spaces into number strings, normalising full-width and typographic characters."""
    normalized = unicodedata.normalize("NFKC", text).replace("−", "-").replace("、", ",")
    return normalized.strip("[] ").replace(",", " ").split()


def find_first_index(mask: Any) -> tuple[int, ...]:
    """Return the index of the first true element of `mask`."""
    return tuple(int(index) for index in np.unravel_index(np.argmax(mask), mask.shape))


def convert_to_input(value: Any, width: int | None, dtype: Any) -> Array:
    """Copy `value` to a finite steps × features array. A flat list is a series if `width` is None or 1, else a step."""
    x = convert_to_array(value, "the input")
    shape = format_shape(x.shape)
    if x.size == 0:
        raise Error("the input is empty. Provide at least one step.")
    if x.ndim == 3 and 1 in x.shape[:2]:
        x = x.reshape(-1, x.shape[2])
    elif x.ndim < 2:
        x = x.reshape(-1, 1) if width in (None, 1) else x.reshape(1, -1)
    if x.ndim > 2:
        raise Error(f"the input's shape is {shape}, but it must be steps × features. Select one sequence with sample=.")
    if width is not None and x.shape[1] != width:
        hint = "Transpose it." if len(x) == width else f"Provide {width} in each row."
        raise Error(f"the input's shape is {shape}, but the model takes steps × {width} features. {hint}")
    with np.errstate(over="ignore"):
        copy = np.array(x, dtype, order="C")
    if not np.isfinite(copy).all():
        step, feature = find_first_index(~np.isfinite(copy))
        number = x[step, feature]
        cause = f"{number:g}, too large for {copy.dtype}" if np.isfinite(number) else str(number).replace("nan", "NaN")
        raise Error(f"the input at step {step}, feature {feature} is {cause}. Replace it with a finite number.")
    return copy


def flatten_images(value: Any, shape: tuple[int, ...]) -> Any:
    """Merge the last axes of `value` into features, if `shape`, that of one step, is an image's."""
    if len(shape) == 1:
        return value
    array = convert_to_array(value, "the input")
    if array.shape[-len(shape) :] == shape:
        batch = array.reshape(-1, *array.shape[-len(shape) - 1 : -len(shape)] or (1,), math.prod(shape))
        return batch[0] if len(batch) == 1 else batch
    if array.ndim > 2:
        raise Error(
            f"the input's shape is {format_shape(array.shape)}, but the model takes steps × {format_shape(shape)}."
        )
    return array


def move_channels_first(x: Array, shape: tuple[int, ...]) -> Array:
    """Reorder the features of `x`, which are flattened images of `shape` with the channels last."""
    return x.reshape(*x.shape[:-1], -1, shape[-1]).swapaxes(-1, -2).reshape(x.shape)
