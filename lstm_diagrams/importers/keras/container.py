"""Open a saved Keras model: a .keras archive, its unzipped directory, an .h5 or .weights.h5 file, or shards."""

import io
import json
import re
import struct
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import read_text
from lstm_diagrams.importers.keras.hdf5 import (
    Hdf5Listing,
    get_max_decompressed_bytes,
    list_hdf5_file,
    translate_read_errors,
)
from lstm_diagrams.importers.keras.layer_specs import KerasConfig

WEIGHTS_MEMBER = "model.weights.h5"
_SHARD_NAME = re.compile(r"(.*)_(\d{5})\.weights\.h5")
_ZIP_MEMBER_HEADER_BYTES = 30  # the last 4 bytes are the lengths of the name and the extra field


class SavedKerasModel(NamedTuple):
    """The weight listing, Keras version and config of a saved model."""

    listing: Hdf5Listing
    version: str | None = None
    config: KerasConfig | None = None


def open_saved_model(path: Path) -> SavedKerasModel:
    """Read the version and config of the model in `path`, and list its weights."""
    with translate_read_errors(path):
        if path.is_dir():
            return SavedKerasModel(
                _list_weights_file(path / WEIGHTS_MEMBER),
                _read_json(path / "metadata.json").get("keras_version"),
                _read_json(path / "config.json"),
            )
        with path.open("rb") as stream:
            magic_bytes = stream.read(2)
        if magic_bytes == b"PK":
            return _open_zip(path)
        if magic_bytes.startswith(b"{"):
            return _open_shards(path)
        shard = _SHARD_NAME.fullmatch(path.name)
        if shard and (index_path := path.with_name(f"{shard[1]}.weights.json")).is_file():
            return _open_shards(index_path)
        listing = _list_weights_file(path)
        # A checkpoint's name may match too. Only shard 0 has the model's root `vars` group.
        if shard and "keras_version" not in listing.groups[""] and (not int(shard[2]) or "vars" not in listing.groups):
            raise Error(
                f"{path}: the file is named as one shard of a model's weights, but the index '{index_path.name}' is "
                "missing. Copy the index into the same directory, or rename the file if it contains all the weights."
            )
        root_attributes = {**listing.groups.get("model_weights", {}), **listing.groups[""]}
        return SavedKerasModel(
            listing, root_attributes.get("keras_version"), json.loads(root_attributes.get("model_config", "null"))
        )


def _list_weights_file(path: Path) -> Hdf5Listing:
    return list_hdf5_file(path, lambda: path.open("rb"))


def _read_json(path: Path) -> Any:
    return json.loads(read_text(path, limits.KERAS_CONFIG_BYTES))


def _open_shards(index_path: Path) -> SavedKerasModel:
    names = _read_json(index_path)["weight_map"].values()
    listings = []
    for name in sorted({name for entry in names for name in (entry if isinstance(entry, list) else [entry])}):
        if Path(name).name != name or not (index_path.parent / name).is_file():
            raise Error(f"{index_path}: the shard '{name}' is missing. Put all shards in the directory of the index.")
        listings.append(_list_weights_file(index_path.parent / name))
    return SavedKerasModel(
        Hdf5Listing(
            {path: dataset for listing in listings for path, dataset in listing.datasets.items()},
            # A layer that spans two shards has its name attribute in the first.
            {path: group for listing in reversed(listings) for path, group in listing.groups.items()},
        )
    )


def _open_zip(path: Path) -> SavedKerasModel:
    with zipfile.ZipFile(path) as archive:
        if WEIGHTS_MEMBER not in archive.namelist():
            raise Error(
                f"{path}: the archive has no '{WEIGHTS_MEMBER}'. Save the model with model.save('model.keras')."
            )

        def read_json_member(name: str) -> Any:
            max_bytes = min(limits.KERAS_CONFIG_BYTES, get_max_decompressed_bytes(path.stat().st_size))
            if archive.getinfo(name).file_size > max_bytes:
                raise Error(f"{path}: {name} exceeds the limit of {max_bytes:,} bytes. Use model.save_weights().")
            with archive.open(name) as member:
                return json.loads(member.read(max_bytes))

        version, config, weights = (
            read_json_member("metadata.json").get("keras_version"),
            read_json_member("config.json"),
            archive.getinfo(WEIGHTS_MEMBER),
        )
        if weights.compress_type == zipfile.ZIP_STORED:
            return SavedKerasModel(list_hdf5_file(path, partial(_open_stored_member, path, weights)), version, config)
        if weights.file_size > (max_bytes := get_max_decompressed_bytes(path.stat().st_size)):
            raise Error(
                f"{path}: the decompressed size of {WEIGHTS_MEMBER} exceeds the limit of {max_bytes:,} bytes. "
                "Save the model again with Keras, which does not compress them."
            )
        with archive.open(weights) as member:
            return SavedKerasModel(
                list_hdf5_file(path, partial(io.BytesIO, member.read(weights.file_size))), version, config
            )


class _OffsetFile(io.FileIO):
    """A file whose offsets are relative to `start`, for random access to an uncompressed zip member."""

    start = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(offset + self.start * (whence == io.SEEK_SET), whence) - self.start

    def tell(self) -> int:
        return super().tell() - self.start


def _open_stored_member(path: Path, member: zipfile.ZipInfo) -> IO[bytes]:
    with path.open("rb") as stream:
        stream.seek(member.header_offset + _ZIP_MEMBER_HEADER_BYTES - 4)
        start = member.header_offset + _ZIP_MEMBER_HEADER_BYTES + sum(struct.unpack("<HH", stream.read(4)))
    offset_file = _OffsetFile(path)
    offset_file.start = start
    return io.BufferedReader(offset_file)
