"""Parse an ONNX file without reading its large tensors into memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lstm_diagrams.common.errors import Error

CORRUPT_FILE_MESSAGE = "the file is truncated or corrupt, or it is not ONNX. Export or download it again."
_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_DATA_FIELD = 7, 5, 9  # field numbers in onnx.proto
_MAX_INLINE_BYTES = 65_536  # a tensor up to this size is parsed with the graph


def read_model(path: Path) -> Any:
    """Return the ModelProto in `path`. Large initializers become external data that points into that file."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise Error("reading ONNX files needs the onnx package. Install it: pip install onnx") from None

    model = onnx.ModelProto()
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for graph_span in _merge_other_fields(model, _GRAPH_FIELD, data, range(len(data))):
                for initializer_span in _merge_other_fields(model.graph, _INITIALIZER_FIELD, data, graph_span):
                    tensor = model.graph.initializer.add()
                    for raw_span in _merge_other_fields(tensor, _RAW_DATA_FIELD, data, initializer_span):
                        if len(raw_span) <= _MAX_INLINE_BYTES:
                            tensor.raw_data = data[raw_span.start : raw_span.stop]
                        elif tensor.data_location != tensor.EXTERNAL:
                            tensor.data_location = tensor.EXTERNAL
                            for key, value in (
                                ("location", path.name),
                                ("offset", raw_span.start),
                                ("length", len(raw_span)),
                            ):
                                tensor.external_data.add(key=key, value=str(value))
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}.") from None
    except DecodeError, IndexError, ValueError:
        raise Error(CORRUPT_FILE_MESSAGE) from None
    if not model.graph.node or (model.ir_version >= 3 and not model.opset_import):
        raise Error(CORRUPT_FILE_MESSAGE)
    return model


def _merge_other_fields(message: Any, skipped_field: int, data: mmap.mmap, span: range) -> list[range]:
    """Merge the bytes in `span` into `message`, except `skipped_field`, and return that field's payload spans."""
    skipped_spans, start = [], span.start
    for field_number, field_start, payload_span in _iterate_delimited_fields(data, span):
        if field_number == skipped_field:
            message.MergeFromString(data[start:field_start])
            skipped_spans.append(payload_span)
            start = payload_span.stop
    message.MergeFromString(data[start : span.stop])
    return skipped_spans


def _iterate_delimited_fields(data: mmap.mmap, span: range) -> Iterator[tuple[int, int, range]]:
    """Yield the field number, start offset and payload span of each length-delimited protobuf field in `span`."""
    offset = span.start
    while offset < span.stop:
        tag, payload_start = _read_varint(data, offset)
        if tag & 7 == 2:
            length, payload_start = _read_varint(data, payload_start)
            end = payload_start + length
        elif tag & 7 in (1, 5):
            end = payload_start + (8 if tag & 7 == 1 else 4)
        else:
            end = _read_varint(data, payload_start)[1]
        if end > span.stop or tag < 8 or tag & 7 not in (0, 1, 2, 5):
            raise ValueError
        if tag & 7 == 2:
            yield tag >> 3, offset, range(payload_start, end)
        offset = end


def _read_varint(data: mmap.mmap, offset: int) -> tuple[int, int]:
    value = 0
    for byte_index in range(10):
        value |= (data[offset + byte_index] & 127) << 7 * byte_index
        if data[offset + byte_index] < 128:
            return value, offset + byte_index + 1
    raise ValueError
