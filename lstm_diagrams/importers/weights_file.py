"""Read the weights that the option `weights` names: .npz, .json, a state dict file, or in Python a mapping."""

import json
import os
import zipfile
from collections import Counter
from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import check_keys, read_text

_STATE_DICT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".tar", ".safetensors")


def read_weights(source: Any, names: Collection[str]) -> tuple[Mapping[str, Any], str]:
    """Return the unvalidated arrays of `source`, and its location for error messages."""
    if isinstance(source, Mapping):
        return {str(name): value for name, value in source.items()}, "weights"
    suffix = Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""
    if suffix in _STATE_DICT_SUFFIXES:
        reader = import_module("lstm_diagrams.importers.pytorch.cell_weights")
        return reader.read_state_dict(Path(source).expanduser(), names), str(source)
    if suffix not in (".npz", ".json"):
        raise Error(
            f"{format_option('weights', str(source)[:200])}: "
            "expected a .npz, .json, .pt or .safetensors file that maps each parameter's name to its numbers. "
            "A framework's model file needs no cell: pass it as the subject."
        )
    return _read_npz(str(source), names) if suffix == ".npz" else _read_json(str(source)), str(source)


def _read_json(path: str) -> Mapping[str, Any]:
    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if duplicates := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise Error(f"{path}: the JSON key '{duplicates[0]}' occurs twice. Remove or rename the duplicate.")
        return dict(pairs)

    try:
        table = json.loads(read_text(path, limits.WEIGHTS_BYTES), object_pairs_hook=reject_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: this is not valid JSON: {error}.") from None
    if not isinstance(table, dict):
        raise Error(
            f'{path}: the file must map names to numbers, as in {{"W": [[1, 0]], "b": [0]}}, but its top-level value '
            f"has type {type(table).__name__}."
        )
    return table


def _read_npz(path: str, names: Collection[str]) -> Mapping[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            check_keys(members, names, path)
            if sum(member.file_size for member in members.values()) > limits.WEIGHTS_BYTES:
                raise Error(f"{path}: the arrays exceed the limit of {limits.WEIGHTS_BYTES:,} bytes.")
            return {name: np.lib.format.read_array(archive.open(member)) for name, member in members.items()}
    except OSError as error:
        raise Error(f"{path}: cannot read the file: {error.strerror or error}.") from None
    except Error:
        raise
    except Exception:  # zipfile, zlib, tokenize and NumPy each raise their own types for a corrupt file
        raise Error(
            f"{path}: the file is not a complete .npz of numeric arrays. Save it again with numpy.savez."
        ) from None
