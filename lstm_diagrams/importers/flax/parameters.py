"""List the arrays of a Flax parameter tree, in memory or as `flax.serialization.to_bytes` wrote it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.contents import LazyTensor, TensorContainer, collect_tensors
from lstm_diagrams.importers.pytorch.storage import CORRUPT_FILE_MESSAGE, TensorStorage, make_tensor_view

_ARRAY_EXTENSION_CODE = 1


def collect_parameters(tree: object) -> dict[str, LazyTensor]:
    """Map the dotted key of each array in `tree` to the array. An optimiser's copies of the tree are omitted."""
    tensors = collect_tensors(tree, _classify_value).tensors
    renamed = ((key.replace("/", ".").removesuffix(".value"), tensor) for key, tensor in tensors.items())
    return {key: tensor for key, tensor in renamed if "opt_state" not in key.split(".")}


def read_parameters(path: Path) -> dict[str, LazyTensor]:
    """Return `collect_parameters` of the tree in a .msgpack file."""
    import msgpack

    if path.stat().st_size > limits.WEIGHTS_BYTES:
        raise Error(
            f"{path}: the file exceeds the limit of {limits.WEIGHTS_BYTES:,} bytes. Save only the cell's parameters."
        )
    try:
        return collect_parameters(msgpack.unpackb(path.read_bytes(), ext_hook=_decode_array, strict_map_key=False))
    except ValueError, TypeError, msgpack.UnpackException:
        raise Error(f"{path}: {CORRUPT_FILE_MESSAGE}") from None


def _decode_array(code: int, data: bytes) -> LazyTensor | None:
    import msgpack

    if code != _ARRAY_EXTENSION_CODE:
        return None
    shape, dtype, buffer = msgpack.unpackb(data)
    storage = TensorStorage(None, dtype, lambda start, length: buffer[start : start + length])
    flat_view = make_tensor_view(storage, 0, [int(np.prod(shape))], [1])

    def read_array() -> NDArray[Any]:
        try:
            return flat_view.read().reshape(shape)
        except ValueError, TypeError:
            raise Error(CORRUPT_FILE_MESSAGE) from None

    return LazyTensor(tuple(shape), read_array)


def _classify_value(value: Any) -> LazyTensor | TensorContainer | None:
    if isinstance(value, LazyTensor):
        return value
    if isinstance(value, Mapping):
        return TensorContainer(value.items())
    if isinstance(value, list | tuple):
        return TensorContainer(enumerate(value))
    if isinstance(value, np.ndarray) or type(value).__module__.startswith(("jax", "flax")):
        return LazyTensor(tuple(value.shape), partial(_copy_array, value)) if hasattr(value, "shape") else None
    return None


def _copy_array(value: Any) -> NDArray[Any]:
    return np.array(value[...])  # indexing unwraps an nnx.Param
