"""Read the values of one tensor from a file, without reading the other tensors."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.contents import LazyTensor, make_unreadable_tensor

type RangeReader = Callable[[int, int], bytes]  # takes a start offset and a length

CORRUPT_FILE_MESSAGE = "the file is truncated or corrupt. Save or download it again."
_MAX_BROADCAST_ELEMENTS = 100_000  # for a view with zero strides, such as torch.zeros(1).expand(...)


class TensorStorage(NamedTuple):
    """A flat array in a file. `dtype` is a NumPy type name, or bfloat16."""

    key: object
    dtype: str
    read_range: RangeReader
    byte_order: str = "<"


def make_file_reader(path: Path) -> RangeReader:
    """Return a reader of byte ranges that reopens `path` on each call, and raises if the file has changed."""
    path, initial_stat = path.absolute(), path.stat()

    def read_range(start: int, length: int) -> bytes:
        if min(start, length) < 0 or start + length > initial_stat.st_size:
            raise Error(CORRUPT_FILE_MESSAGE)
        try:
            with path.open("rb") as file:
                current_stat = os.fstat(file.fileno())
                if (current_stat.st_size, current_stat.st_mtime_ns) != (initial_stat.st_size, initial_stat.st_mtime_ns):
                    raise Error("the file has changed since it was opened. Load it again.")
                file.seek(start)
                return file.read(length)
        except OSError as error:
            raise Error(f"cannot read the file: {error.strerror}.") from None

    return read_range


def restrict_reader(read_range: RangeReader, offset: int, size: int) -> RangeReader:
    """Return a reader of the `size` bytes that start at `offset`."""

    def read_restricted(start: int, length: int) -> bytes:
        if start + length > size:
            raise Error(
                f"a tensor requires {start + length:,} bytes, but its storage has {size:,}: {CORRUPT_FILE_MESSAGE}"
            )
        return read_range(offset + start, length)

    return read_restricted


def is_size_list(values: object) -> bool:
    """Return whether `values` is a list or tuple of at most 64 non-negative integers."""
    if not isinstance(values, list | tuple) or len(values) > 64:
        return False
    return all(type(value) is int and 0 <= value < 2**63 for value in values)


def make_tensor_view(storage: TensorStorage, offset: int, shape: Sequence[int], strides: Sequence[int]) -> LazyTensor:
    """Return a lazy view of `storage`. `offset` and `strides` count elements."""
    if not (is_size_list([offset]) and is_size_list(shape) and is_size_list(strides) and len(shape) == len(strides)):
        return make_unreadable_tensor(CORRUPT_FILE_MESSAGE)

    def read_view() -> NDArray[Any]:
        count = math.prod(shape)
        if not count:
            raise Error(f"a tensor of shape {tuple(shape)} is empty. Gather the sharded weights before saving.")
        storage_span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if count > max(storage_span, _MAX_BROADCAST_ELEMENTS):
            raise Error(
                f"a tensor declares {count:,} elements, but its storage has {storage_span:,}: {CORRUPT_FILE_MESSAGE}"
            )
        elements = _read_elements(storage, offset, storage_span)
        byte_strides = [
            stride * elements.itemsize if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)
        ]
        return np.ascontiguousarray(np.lib.stride_tricks.as_strided(elements, shape, byte_strides)).reshape(shape)

    return LazyTensor(tuple(shape), read_view, (storage.key, offset, tuple(shape), tuple(strides)))


def _read_elements(storage: TensorStorage, start: int, count: int) -> NDArray[Any]:
    if storage.dtype not in ("float64", "float32", "float16", "bfloat16", "uint8", "bool"):
        raise Error(
            f"unsupported tensor dtype {storage.dtype}. Save the model in float16, bfloat16, float32 or float64."
        )
    stored_dtype = np.dtype("uint16" if storage.dtype == "bfloat16" else storage.dtype)
    data = storage.read_range(start * stored_dtype.itemsize, count * stored_dtype.itemsize)
    elements = np.frombuffer(data, storage.byte_order + stored_dtype.str[1:])
    if storage.dtype == "bfloat16":  # the upper half of a float32
        return (elements.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return np.array(elements, np.float32 if storage.dtype == "float16" else stored_dtype)
