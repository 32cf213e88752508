"""Read one TensorProto, from the graph or from an external data file."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option

type OnnxArray = NDArray[Any]


def get_numeric_dtype(element_type: int) -> np.dtype[Any]:
    """Return the NumPy dtype of an ONNX `element_type`. Raises ValueError for strings and complex numbers."""
    from onnx.helper import tensor_dtype_to_np_dtype

    dtype: np.dtype[Any] = np.dtype(tensor_dtype_to_np_dtype(element_type))
    if dtype.kind in "OSUc":
        raise ValueError("its element type is not a real number")
    return dtype


def read_tensor(proto: Any, name: str, model_path: Path) -> OnnxArray:
    """Convert `proto` to an array. Its declared shape is checked against its data before any allocation."""
    from onnx import TensorProto, numpy_helper

    try:
        element_count, dtype = math.prod(proto.dims), get_numeric_dtype(proto.data_type)
        if min(proto.dims, default=0) < 0:
            raise ValueError
        if proto.data_location == TensorProto.EXTERNAL:
            data = _read_external_bytes(proto, name, element_count * dtype.itemsize, model_path)
            proto = TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=data)
        if element_count > 8 * proto.ByteSize():
            raise ValueError
        return np.asarray(numpy_helper.to_array(proto))
    except Error:
        raise
    except ValueError, TypeError, KeyError, OverflowError:
        raise Error(
            f"the tensor '{name}' declares the shape {tuple(proto.dims[:8])}, but its data does not match. "
            "The file is corrupt: export or download it again."
        ) from None


def read_external_data(proto: Any, model_path: Path, max_bytes: int) -> bytes:
    """Return the bytes of an external TensorProto, whose file must be in the directory of `model_path`."""
    from onnx.helper import tensor_dtype_to_np_dtype

    try:
        byte_count = math.prod(proto.dims) * np.dtype(tensor_dtype_to_np_dtype(proto.data_type)).itemsize
        if byte_count > max_bytes:
            option = format_option("input_at", "layer")
            raise Error(f"the model exceeds 2 GiB, the limit for running the whole graph. Use {option}.", "input_at")
        return _read_external_bytes(proto, proto.name, byte_count, model_path)
    except Error:
        raise
    except ValueError, TypeError, KeyError:
        raise Error(f"the tensor '{proto.name}' is corrupt. Export or download the model again.") from None


def _read_external_bytes(proto: Any, name: str, max_bytes: int, model_path: Path) -> bytes:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location: str = entries["location"]
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", max_bytes))
    if offset < 0 or not 0 <= length <= max_bytes:
        raise ValueError
    message_prefix = f"the tensor '{name}' is stored in '{location}'"
    try:
        path = (model_path.parent / location).resolve()
        # Download caches symlink the model and its data into another directory.
        if not any(
            path.is_relative_to(directory) for directory in (model_path.parent.resolve(), model_path.resolve().parent)
        ):
            raise Error(
                f"{message_prefix}, outside the model's directory. Save the model again with its data beside it."
            )
        if not path.is_file():
            raise Error(f"{message_prefix}, which is missing. Copy that file into the model's directory.")
        if offset + length > path.stat().st_size:
            raise Error(f"{message_prefix}, which is truncated. Copy or download that file again.")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, RuntimeError) as error:
        raise Error(f"{message_prefix}, which cannot be read: {getattr(error, 'strerror', error)}.") from None
