"""Read a safetensors file: the length of a JSON header, the header, then the raw tensor data."""

import json
import math
from pathlib import Path

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.contents import CheckpointContents, LazyTensor, TensorContainer, collect_tensors
from lstm_diagrams.importers.pytorch.storage import (
    CORRUPT_FILE_MESSAGE,
    TensorStorage,
    is_size_list,
    make_file_reader,
    make_tensor_view,
    restrict_reader,
)

_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "U8": "uint8", "BOOL": "bool"}
_ITEM_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}


def read_safetensors(path: Path) -> CheckpointContents:
    """List the tensors of the file. The safetensors library is avoided because it needs a framework for bfloat16."""
    read_range, file_size = make_file_reader(path), path.stat().st_size
    header_size = int.from_bytes(read_range(0, 8), "little")
    if header_size > limits.PICKLE_BYTES:
        raise Error(CORRUPT_FILE_MESSAGE)
    tensors = {}
    try:
        header = json.loads(read_range(8, header_size))
        metadata = dict(header.pop("__metadata__", None) or {})
        for name, entry in header.items():
            dtype, shape, (start, end) = str(entry["dtype"]), entry["shape"], entry["data_offsets"]
            if not (is_size_list(shape) and is_size_list([start, end]) and start <= end <= file_size - 8 - header_size):
                raise Error(CORRUPT_FILE_MESSAGE)
            if dtype in _ITEM_BYTES and math.prod(shape) * _ITEM_BYTES[dtype] != end - start:
                raise Error(
                    f"'{name}' declares the shape {tuple(shape)} but has {end - start:,} bytes: {CORRUPT_FILE_MESSAGE}"
                )
            storage = TensorStorage(
                start, _DTYPES.get(dtype, dtype), restrict_reader(read_range, 8 + header_size + start, end - start)
            )
            tensors[name] = make_tensor_view(
                storage, 0, shape, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            )
    except Error:
        raise
    except ValueError, TypeError, KeyError, RecursionError:
        raise Error(CORRUPT_FILE_MESSAGE) from None
    # safetensors.torch.save_model stores tied tensors once, and maps each omitted key to the stored one.
    tensors |= {
        alias: tensors[key]
        for alias, key in metadata.items()
        if isinstance(key, str) and key in tensors and alias not in tensors
    }
    contents = collect_tensors(
        tensors, lambda value: value if isinstance(value, LazyTensor) else TensorContainer(value.items())
    )
    return contents._replace(metadata=metadata, key_order=())
