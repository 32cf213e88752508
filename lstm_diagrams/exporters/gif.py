"""Write frames as a GIF. They share one palette, so that no colour flickers and only changes are stored."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from lstm_diagrams.common.progress import track_progress
from lstm_diagrams.exporters.png_pdf import svg_to_png
from lstm_diagrams.exporters.svg import to_svg
from lstm_diagrams.scene.shapes import Scene

_PALETTE_SIZE = 255  # index 255 is reserved for unchanged pixels


def _rasterise_scene(scene: Scene) -> NDArray[np.uint32]:
    """Rasterise `scene` to one packed integer per pixel, with red in the least significant byte."""
    image = PIL.Image.open(io.BytesIO(svg_to_png(to_svg(scene._replace(page_width=None)), 1.0)))
    pixels: NDArray[np.uint32] = np.asarray(image).view("<u4")
    return pixels[..., 0] & np.uint32(0xFFFFFF)


def _split_channels(colours: NDArray[np.uint32]) -> NDArray[np.float32]:
    return colours.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].astype(np.float32)


class _Palette:
    """A nearest-colour quantiser. Pillow's mapping rounds colours first, which would tint a white background."""

    def __init__(self, samples: Sequence[NDArray[np.uint32]]) -> None:
        colours, counts = np.unique(np.stack(samples), return_counts=True)
        channels, error, entries = _split_channels(colours), np.full(len(colours), 1e9), []
        weights = np.sqrt(counts)
        # Greedily add the colour with the largest weighted error, so that flat areas keep their exact colours.
        for _ in range(min(_PALETTE_SIZE, len(colours))):
            entries.append(channels[np.argmax(weights * error)])
            error = np.minimum(error, np.square(channels - entries[-1]).sum(axis=1))
        self._entries = np.array(entries)
        self._nearest = np.full(1 << 24, _PALETTE_SIZE, np.uint8)

    def quantize(self, pixels: NDArray[np.uint32]) -> PIL.Image.Image:
        """Map each pixel to its nearest palette entry."""
        indices = self._nearest.take(pixels)
        is_unmapped = indices == _PALETTE_SIZE
        new_colours = np.unique(pixels[is_unmapped])
        distances = np.square(self._entries).sum(axis=1) - 2 * _split_channels(new_colours) @ self._entries.T
        self._nearest[new_colours] = distances.argmin(axis=1)
        indices[is_unmapped] = self._nearest[pixels[is_unmapped]]
        image = PIL.Image.fromarray(indices)
        image.putpalette(self._entries.astype(np.uint8).tobytes())
        return image


def render_gif(scenes: Mapping[int, Scene], durations: Sequence[int]) -> bytes:
    """Return `scenes` encoded as a looping GIF. `durations` are in milliseconds."""
    frames = list(scenes.values())
    samples = {index: _rasterise_scene(frames[index]) for index in {0, len(frames) // 2, len(frames) - 1}}
    palette = _Palette(list(samples.values()))
    indices = track_progress(range(len(frames)), "Writing the GIF")
    images = (
        palette.quantize(samples[index] if index in samples else _rasterise_scene(frames[index])) for index in indices
    )
    file = io.BytesIO()
    next(images).save(file, "GIF", save_all=True, append_images=images, duration=list(durations), loop=0)
    return file.getvalue()
