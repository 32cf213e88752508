"""Detect the format of a weights file from its header."""

import re
from pathlib import Path
from typing import Literal

from lstm_diagrams.common.errors import Error, format_option

ZIP_MAGIC = b"PK\x03\x04"
_MSGPACK_MAP = re.compile(rb"(?:[\x81-\x8f]|\xde..)[\xa0-\xbf\xd9]", re.DOTALL)  # whose first key is a string
_SAVED_MODEL_FILES = ("saved_model.pb", "keras_metadata.pb", "fingerprint.pb")
_MESSAGES_BY_MAGIC = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the weights. Fetch them with: git lfs pull",
    b"\x93NUMPY": "this is one NumPy array, not a model. Name the model first, and pass this as its input.",
    b"\x1f\x8b": "this is a gzip archive. Unpack it first.",
    b"BZh": "this is a bzip2 archive. Unpack it first.",
    b"\xfd7zXZ": "this is an xz archive. Unpack it first.",
    b"7z\xbc\xaf": "this is a 7-Zip archive. Unpack it first.",
    b"GGUF": "this is a GGUF file, which is not read. Give the PyTorch, Keras or ONNX model that it was made from.",
    b"%PDF": "this is a PDF document, not a model. Give the weights file.",
    b"<": "this is a web page or XML, not a model. Download the file itself.",
}


def read_header(path: Path) -> bytes:
    """Return the first 512 bytes of `path`, which suffice to detect its format."""
    if not path.is_file():
        raise Error(f"{path}: this is {'a directory, not' if path.is_dir() else 'not'} a file. Pass the weights file.")
    try:
        with path.open("rb") as file:
            return file.read(512)
    except OSError as error:
        raise Error(f"{path}: cannot read the file: {error.strerror}.") from None


def is_safetensors(header: bytes) -> bool:
    """Return whether `header` is an 8-byte length followed by a JSON object."""
    return header[4:9] == b"\0\0\0\0{"


def list_checkpoint_entry_points(directory: Path) -> list[Path]:
    """Return the shard indexes in `directory`, or else its weights files, preferring safetensors."""
    patterns = ("*.safetensors.index.json", "*.index.json", "*-00001-of-*", "model.safetensors", "pytorch_model.bin")
    return next(filter(None, (sorted(directory.glob(pattern)) for pattern in patterns)), [])


def detect_format(path: Path) -> Literal["pytorch", "keras", "onnx", "flax"]:
    """Return the name of the importer for `path`."""
    if path.name in _SAVED_MODEL_FILES or (path / "saved_model.pb").is_file():
        raise Error(
            f"{path}: this is a TensorFlow SavedModel, which is unsupported. Save the Keras model with "
            "model.save('model.keras'). To convert one that Keras 2 saved, run: "
            "tf_keras.models.load_model(DIRECTORY).save('model.keras')"
        )
    if path.name.endswith(".weights.json") or (path / "model.weights.h5").is_file():  # shards, or an unzipped .keras
        return "keras"
    if path.name.endswith(".index.json") or len(list_checkpoint_entry_points(path)) == 1:
        return "pytorch"
    header = read_header(path)
    if header.startswith(ZIP_MAGIC):
        return _detect_zip_format(path)
    if is_safetensors(header) or header.startswith(b"\x80"):
        return "pytorch"
    if header.startswith(b"\x89HDF"):
        return "keras"
    if _MSGPACK_MAP.match(header):
        return "flax"
    if header[4:8] == b"TFL3":
        raise Error(f"{path}: this is a TensorFlow Lite file. Provide the Keras model that it was converted from.")
    if header[:1] in (b"\x08", b"\x12", b"\x3a"):  # protobuf's tags for ir_version, producer_name and graph
        return "onnx"
    if header[257:262] == b"ustar":
        raise Error(f"{path}: this is a tar archive. Unpack it, or if it is a legacy PyTorch file, save it again.")
    if not header:
        raise Error(f"{path}: the file is empty. Save or download it again.")
    for magic, message in _MESSAGES_BY_MAGIC.items():
        if header.lstrip().startswith(magic):
            raise Error(f"{path}: {message}")
    raise Error(f"{path}: {_describe_by_suffix(path)}")


def _describe_by_suffix(path: Path) -> str:
    """Return the error message for a file whose header matches no known format."""
    import mimetypes

    media_type, file_type = mimetypes.guess_file_type(path)[0] or "", path.suffix[1:].upper()
    if (category := media_type.partition("/")[0]) in ("audio", "image", "video"):
        return (
            f"this is a {file_type} {category} file, not a model. Name the model first; to use this as its "
            f"{format_option('input')}, decode it and save the array with numpy.save."
        )
    if file_type in ("CSV", "TSV"):
        return f"this is a table, not a model. Name the model first, and give {format_option('input', path)}."
    return "this is not a PyTorch, safetensors, Keras, ONNX or Flax file. A cell file's name ends in .toml."


def _detect_zip_format(path: Path) -> Literal["pytorch", "keras"]:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile, OSError, ValueError, NotImplementedError:
        raise Error(f"{path}: the zip archive is truncated or corrupt. Save or download it again.") from None
    if "serialized_exported_program.json" in names:
        raise Error(
            f"{path}: this torch.export program has the format of PyTorch 2.7 or earlier. "
            "Export it again, or save the model's state_dict() with torch.save."
        )
    if names & {"data.pkl", "archive_format"} or any("weight_ih" in name and name.endswith(".npy") for name in names):
        return "pytorch"
    if any(name.startswith("model.weights") for name in names) or {"config.json", "metadata.json"} <= names:
        return "keras"
    if names and all(name.endswith(".npy") for name in names):
        raise Error(
            f"{path}: these are NumPy arrays without a cell. "
            f"Pass a cell such as lstm, with {format_option('weights', path)}."
        )
    raise Error(f"{path}: this zip archive is not a PyTorch or Keras file. Extract it, and pass the model file.")
