"""List an HDF5 file's datasets without reading them, and read each on demand."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.keras.layer_specs import KerasWeight
from lstm_diagrams.runtime.layers import Array

type StreamOpener = Callable[[], AbstractContextManager[IO[bytes]]]

_ATTRIBUTE_NAMES = ("keras_version", "model_config", "name", "layer_names", "weight_names")
_MIN_DECOMPRESSION_LIMIT_BYTES = 20_000_000  # a small HDF5 file is mostly zeros, so it compresses well


class Hdf5Listing(NamedTuple):
    """The datasets and the groups' Keras attributes, by path."""

    datasets: Mapping[str, KerasWeight]
    groups: Mapping[str, Mapping[str, Any]]


@contextmanager
def translate_read_errors(source: object) -> Iterator[None]:
    """Convert the exceptions that zipfile, json and h5py raise for a corrupt file into `Error`."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise Error(
            f"{source}: this Keras file is truncated or corrupt ({cause}). Download or save it again."
        ) from error


def import_h5py(source: object) -> Any:
    """Return the h5py module, or raise `Error` with an installation hint. h5py has no build for Python 3.15."""
    try:
        import h5py
    except ImportError:
        hint = "Run: pip install h5py"
        if sys.version_info >= (3, 15):
            hint = "It has no build for this Python yet, so install lstm-diagrams under Python 3.14."
        raise Error(f"{source}: reading a Keras file needs h5py, which is not installed. {hint}") from None
    return h5py


def get_max_decompressed_bytes(compressed_bytes: int) -> int:
    """Return the maximum decompressed size that is accepted for `compressed_bytes`."""
    return max(_MIN_DECOMPRESSION_LIMIT_BYTES, compressed_bytes * limits.KERAS_INFLATION)


def list_hdf5_file(source: Path, opener: StreamOpener) -> Hdf5Listing:
    """List the datasets and groups of an HDF5 file. Reject links and datasets that refer to other files."""
    h5py = import_h5py(source)
    datasets, links = {}, []

    def collect_link(name: bytes, info: Any) -> bool | None:
        links.append((name, info.type))
        return len(links) > limits.HDF5_ENTRIES or None

    with translate_read_errors(source), opener() as stream, h5py.File(stream, "r") as file:
        if file.id.links.visit(collect_link, info=True):
            raise Error(f"{source}: the number of groups and datasets exceeds the limit of {limits.HDF5_ENTRIES:,}.")
        groups = {"": _read_attributes(file)}
        for name, link_type in links:
            path = name.decode()
            if link_type != h5py.h5l.TYPE_HARD:
                raise Error(f"{source}: '{path}' is a link, which may point to another file. Save the model again.")
            # Some Keras versions wrote Windows separators, or another name for `layers`.
            key = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
            entry = h5py.h5o.open(file.id, name)
            if isinstance(entry, h5py.h5d.DatasetID):
                # Even the shape of a virtual dataset may be looked up in other files.
                storage = entry.get_create_plist()
                if storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count():
                    raise Error(
                        f"{source}: '{path}' stores its data in another file, which is not opened. "
                        "Save the model again."
                    )
                datasets[key] = KerasWeight(entry.shape or (), partial(_read_dataset, source, opener, path))
            elif isinstance(entry, h5py.h5g.GroupID):
                groups[key] = _read_attributes(h5py.Group(entry))
    return Hdf5Listing(datasets, groups)


def _read_attributes(group: Any) -> dict[str, Any]:
    return {
        name: _decode_attribute(group.attrs[name])
        for name in group.attrs
        if name.rstrip("0123456789") in _ATTRIBUTE_NAMES
    }


def _decode_attribute(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_decode_attribute(member) for member in value.ravel()]
    return value.decode() if isinstance(value, bytes) else str(value)


def _read_dataset(source: Path, opener: StreamOpener, path: str) -> Array:
    h5py = import_h5py(source)
    with translate_read_errors(source), opener() as stream, h5py.File(stream, "r") as file:
        dataset, location = file[path], f"{source}: '{path}'"
        element_count, stored_bytes = (
            math.prod(dataset.shape),
            min(dataset.id.get_storage_size(), file.id.get_filesize()),
        )
        if element_count > limits.KERAS_NUMBERS:
            raise Error(f"{location} declares {element_count:,} elements, above the limit of {limits.KERAS_NUMBERS:,}.")
        storage = dataset.id.get_create_plist()
        filters = {storage.get_filter(index)[0] for index in range(storage.get_nfilters())}
        # For any other filter, HDF5 would search for a plugin and load it.
        h5z = h5py.h5z
        if not filters <= {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF}:
            raise Error(f"{location} needs an HDF5 filter plugin, which is not loaded. Save the model again.")
        element_count = max(element_count, math.prod(dataset.chunks or ())) if filters else element_count
        if element_count * dataset.dtype.itemsize > (
            get_max_decompressed_bytes(stored_bytes) if filters else stored_bytes
        ):
            raise Error(
                f"{location} declares {element_count:,} elements, but stores {stored_bytes:,} bytes. "
                "Save the model again."
            )
        if dataset.dtype == np.dtype("V2"):  # bfloat16: the upper half of a float32
            return (np.asarray(dataset[()]).view("<u2").astype(np.uint32) << 16).view(np.float32)
        if dataset.dtype.kind != "f":
            raise Error(f"{location} has the dtype {dataset.dtype}. Save the model with floating-point weights.")
        return np.asarray(dataset[()], np.float64 if dataset.dtype.itemsize > 4 else np.float32)
