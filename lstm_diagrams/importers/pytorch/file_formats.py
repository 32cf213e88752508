"""List the tensors of a PyTorch file in any container format, including a checkpoint split into shards."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.format_detection import (
    ZIP_MAGIC,
    is_safetensors,
    list_checkpoint_entry_points,
    read_header,
)
from lstm_diagrams.importers.pytorch.contents import CheckpointContents
from lstm_diagrams.importers.pytorch.storage import CORRUPT_FILE_MESSAGE

_SHARD_NAME = re.compile(r"(.*-)\d{5}-of-(\d{5})(\..*)")


def read_contents(path: Path) -> CheckpointContents:
    """List the tensors of a file, or of all shards if `path` is a shard, their index or their directory."""
    if path.is_dir():
        path = list_checkpoint_entry_points(path)[0]
    shard_paths = [path.parent / name for name in _list_shard_names(path)]
    if missing_names := [shard.name for shard in shard_paths if not shard.is_file()]:
        raise Error(f"{path}: the shard {missing_names[0]} is missing. Put all shards into one directory.")
    shards = [_read_file(shard) for shard in shard_paths]
    if len(shards) == 1:
        return shards[0]
    tensors = {
        key: tensor._replace(identity=tensor.identity and (index, tensor.identity))  # offsets repeat across shards
        for index, shard in enumerate(shards)
        for key, tensor in shard.tensors.items()
    }
    return CheckpointContents(tensors, metadata=shards[0].metadata)


def _list_shard_names(path: Path) -> list[str]:
    if path.name.endswith(".index.json"):
        return _read_index(path)
    for shard_names in _read_adjacent_indexes(path):
        if path.name in shard_names:
            return shard_names
    if (match := _SHARD_NAME.fullmatch(path.name)) and int(match[2]):
        return [f"{match[1]}{number:05}-of-{match[2]}{match[3]}" for number in range(1, int(match[2]) + 1)]
    return [path.name]


def _read_adjacent_indexes(path: Path) -> Iterator[list[str]]:
    for index_path in sorted(path.parent.glob("*.index.json")):
        with suppress(Error):  # an invalid index may belong to another model
            yield _read_index(index_path)


def _read_index(path: Path) -> list[str]:
    """Return the distinct file names in the index's `weight_map`, which must all be in the index's directory."""
    shard_names: list[str] = []
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        if path.is_file() and path.stat().st_size <= limits.PICKLE_BYTES:
            shard_names = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
    if not shard_names or not all(isinstance(name, str) and Path(name).name == name for name in shard_names):
        raise Error(
            f"{path}: expected a weight_map from tensor names to files in this directory. Save the model again."
        )
    return shard_names


def _read_file(path: Path) -> CheckpointContents:
    head = read_header(path)
    try:
        if is_safetensors(head):
            from lstm_diagrams.importers.pytorch.safetensors import read_safetensors

            return read_safetensors(path)
        if head.startswith(ZIP_MAGIC):
            return _read_archive(path)
        from lstm_diagrams.importers.pytorch.checkpoint import read_legacy

        return read_legacy(path)
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _read_archive(path: Path) -> CheckpointContents:
    from lstm_diagrams.importers.pytorch.checkpoint import read_zip
    from lstm_diagrams.importers.pytorch.exported_program import read_exported_program
    from lstm_diagrams.importers.pytorch.npz import read_npz

    try:
        with zipfile.ZipFile(path) as archive:
            member_names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile, OSError, ValueError, NotImplementedError:
        raise Error(CORRUPT_FILE_MESSAGE) from None
    if "archive_format" in member_names:
        return read_exported_program(path)
    return read_zip(path) if "data.pkl" in member_names else read_npz(path)
