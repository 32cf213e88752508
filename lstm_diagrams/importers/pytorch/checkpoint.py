"""Read the files of torch.save and torch.jit.save: a zip archive, or the legacy sequence of pickles."""

import io
import re
import struct
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.contents import CheckpointContents
from lstm_diagrams.importers.pytorch.pickled_objects import list_pickled_contents
from lstm_diagrams.importers.pytorch.storage import (
    CORRUPT_FILE_MESSAGE,
    RangeReader,
    TensorStorage,
    is_size_list,
    make_file_reader,
    restrict_reader,
)
from lstm_diagrams.importers.pytorch.unpickler import PickleStub, get_global_name, read_pickle

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# The dtype and the element size in bytes of each storage class.
_STORAGE_DTYPES = {
    "Double": ("float64", 8),
    "Float": ("float32", 4),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Long": ("int64", 8),
    "Int": ("int32", 4),
    "Short": ("int16", 2),
    "Char": ("int8", 1),
    "Byte": ("uint8", 1),
    "Untyped": ("uint8", 1),
    "Bool": ("bool", 1),
    "ComplexDouble": ("complex128", 16),
    "ComplexFloat": ("complex64", 8),
    "QInt32": ("qint32", 4),
}


def _parse_storage_reference(reference: PickleStub) -> tuple[str, str, int]:
    """Return a storage's key, dtype and byte size from its persistent id: (class, key, device, count, ...)."""
    fields = reference.arguments
    if len(fields) < 4 or not isinstance(fields[1], str) or not is_size_list([fields[3]]):
        raise Error(CORRUPT_FILE_MESSAGE)
    storage_class = get_global_name(fields[0]).rpartition(".")[2].removesuffix("Storage")
    dtype, item_bytes = _STORAGE_DTYPES.get(storage_class, (storage_class or "unknown", 1))
    return fields[1], dtype, fields[3] * item_bytes


class TorchArchive:
    """A zip file that supports reading byte ranges of its members."""

    def __init__(self, path: Path, root_member: str) -> None:
        self.path, self.read_range, self.size = path.absolute(), make_file_reader(path), path.stat().st_size
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        root_paths = [member.filename for member in members if member.filename.rpartition("/")[2] == root_member]
        root = min(root_paths, key=len).removesuffix(root_member)
        self.members = {
            member.filename.removeprefix(root): member for member in members if member.filename.startswith(root)
        }

    def make_member_reader(self, name: str) -> RangeReader:
        def read_range(start: int, length: int) -> bytes:
            if (member := self.members.get(name)) is None:
                raise Error(CORRUPT_FILE_MESSAGE)
            if member.compress_type != zipfile.ZIP_STORED:
                return restrict_reader(lambda *span: self._inflate_range(member, *span), 0, member.file_size)(
                    start, length
                )
            variable_header_size = sum(struct.unpack("<HH", self.read_range(member.header_offset + 26, 4)))
            data = restrict_reader(self.read_range, member.header_offset + 30 + variable_header_size, member.file_size)(
                start, length
            )
            # With checksums disabled, PyTorch writes a CRC of zero.
            if length == member.file_size and member.CRC not in (0, zlib.crc32(data)):
                raise Error(CORRUPT_FILE_MESSAGE)
            return data

        return read_range

    def _inflate_range(self, member: zipfile.ZipInfo, start: int, length: int) -> bytes:
        if start + length > max(1_000_000, limits.PYTORCH_INFLATION * self.size):
            raise Error(
                f"'{member.filename}' decompresses to more than the limit of {limits.PYTORCH_INFLATION} times "
                "the file's size. Save the model again with torch.save, which does not compress."
            )
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(member) as file:
                file.seek(start)
                data = file.read(length) if member.compress_type == zipfile.ZIP_DEFLATED else b""
        except zipfile.BadZipFile, zlib.error, OSError, ValueError, EOFError, RuntimeError:
            raise Error(CORRUPT_FILE_MESSAGE) from None
        if len(data) != length:
            raise Error(CORRUPT_FILE_MESSAGE)
        return data

    def read_member(self, name: str) -> bytes:
        size = self.members[name].file_size if name in self.members else 0
        if size > limits.PICKLE_BYTES:
            raise Error(f"'{name}' exceeds the limit of {limits.PICKLE_BYTES:,} bytes. Save only the state_dict().")
        return self.make_member_reader(name)(0, size) if size else b""

    def read_byte_order(self) -> str:
        if (byte_order := {b"": "<", b"little": "<", b"big": ">"}.get(self.read_member("byteorder"))) is None:
            raise Error(CORRUPT_FILE_MESSAGE)
        return byte_order

    def read_class_source(self, class_name: str) -> str:
        module, _, name = class_name.rpartition(".")
        source = self.read_member(f"code/{module.replace('.', '/')}.py").decode(errors="replace")
        return next((part for part in re.split(r"(?m)^class ", source) if part.startswith(f"{name}(")), "")


def open_archive(path: Path, root_member: str) -> TorchArchive:
    """Open a zip file whose member names are relative to the directory that contains `root_member`."""
    try:
        return TorchArchive(path, root_member)
    except Error:
        raise
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        raise Error(CORRUPT_FILE_MESSAGE) from None


def read_zip(path: Path) -> CheckpointContents:
    """List the tensors of a zip checkpoint or a TorchScript archive."""
    archive = open_archive(path, "data.pkl")
    byte_order = archive.read_byte_order()

    def load_storage(reference: PickleStub) -> TensorStorage:
        key, dtype, _ = _parse_storage_reference(reference)
        return TensorStorage(key, dtype, archive.make_member_reader(f"data/{key}"), byte_order)

    contents = list_pickled_contents(
        read_pickle(io.BytesIO(archive.read_member("data.pkl")))[0], load_storage, archive.read_class_source
    )
    if not contents.tensors and any(name.startswith("constants/") for name in archive.members):
        raise Error(
            "this TorchScript module is frozen, so its weights have no names. Save the original model's state_dict()."
        )
    return contents


def read_legacy(path: Path) -> CheckpointContents:
    """List the tensors of a file in the format before PyTorch 1.6: five pickles, then length-prefixed storages."""
    read_range = make_file_reader(path)
    with path.open("rb") as file:
        if _LEGACY_MAGIC.to_bytes(10, "little") not in file.read(32):
            raise Error(
                "expected a PyTorch file, got a plain pickle or a corrupt file. Save the model with torch.save."
            )
        file.seek(0)
        *_, (root, references), (keys, _) = (read_pickle(file) for _ in range(5))
        position = file.tell()
    sizes = {key: size for key, _, size in map(_parse_storage_reference, references)}
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys) or set(keys) != set(sizes):
        raise Error(CORRUPT_FILE_MESSAGE)
    data_offsets = {}
    for key in keys:
        data_offsets[key] = position + 8
        position += 8 + sizes[key]
    read_range(position, 0)  # raises if the file is truncated

    @cache
    def load_storage(reference: PickleStub) -> TensorStorage:
        key, dtype, size = _parse_storage_reference(reference)
        element_count: int = reference.arguments[3]
        storage_view: Any = reference.arguments[4] if len(reference.arguments) > 4 else None  # (key, offset, count)
        if storage_view is not None and not (
            isinstance(storage_view, tuple) and len(storage_view) == 3 and is_size_list(storage_view[1:])
        ):
            raise Error(CORRUPT_FILE_MESSAGE)
        if read_range(data_offsets[key] - 8, 8) != element_count.to_bytes(8, "little"):
            raise Error(CORRUPT_FILE_MESSAGE)
        byte_offset = storage_view[1] * size // max(element_count, 1) if storage_view else 0
        return TensorStorage(
            (key, byte_offset), dtype, restrict_reader(read_range, data_offsets[key] + byte_offset, size - byte_offset)
        )

    return list_pickled_contents(root, load_storage, lambda _: "")
