"""The gallery is what its build file makes today."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
from readback import list_faults

from lstm_diagrams.commands.build.builder import IncrementalBuilder

GALLERY = Path(__file__).parents[2] / "output" / "gallery"
HINT = "The gallery is stale. Run: lstm-diagrams build output/gallery/gallery.toml"


@pytest.fixture(scope="module")
def built_files():
    return IncrementalBuilder(GALLERY / "gallery.toml").render_files()


def decode_frames(data):
    return np.array(
        [frame.convert("RGB").reduce(8) for frame in PIL.ImageSequence.Iterator(PIL.Image.open(io.BytesIO(data)))],
        float,
    )


def is_close(first, second, tolerance):
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-4, atol=tolerance)


def is_equivalent_text(stored, fresh):
    """Allow for the last digits of float32, which differ between processors, and for what is derived from them."""
    parts = []
    for text in (stored, fresh):
        rasters = [decode_frames(base64.b64decode(png)) for png in re.findall(r"image/png;base64,([\w+/=]+)", text)]
        text = re.sub(r"[\w+/=]{200,}|g[0-9a-f]{8}", "", text)
        pieces = re.split(r"(-?\d+\.?\d*(?:e[-+]\d+)?)", text)
        parts.append((pieces[::2], [float(number) for number in pieces[1::2]], rasters))
    (words, numbers, rasters), (new_words, new_numbers, new_rasters) = parts
    return (
        words == new_words
        and is_close(numbers, new_numbers, 0.011)
        and all(map(is_close, rasters, new_rasters, [4] * 99))
    )


def test_gallery_is_up_to_date_and_valid(built_files):
    stored = {path for path in GALLERY.rglob("*.*") if path.name != "gallery.toml"}
    assert stored == set(built_files), HINT
    for path, data in built_files.items():
        if path.suffix == ".gif":
            assert is_close(decode_frames(path.read_bytes()), decode_frames(data), 8), f"{path.name}: {HINT}"
        else:
            assert is_equivalent_text(path.read_text(encoding="utf-8"), data.decode()), f"{path.name}: {HINT}"
        if path.suffix == ".svg":
            assert list_faults(data.decode()) == [], path
