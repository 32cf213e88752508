"""Prepare a scene's raster images for viewers that always smooth them."""

import io

from lstm_diagrams.scene.shapes import PIXELS_PER_U, Image

_MAX_BLOCK_SIZE = 32


def enlarge_pixels(image: Image) -> bytes:
    """Return `image` as a PNG with nearest-neighbour upscaling, so that interpolation blurs only pixel edges."""
    import PIL.Image

    pixels, file = PIL.Image.open(io.BytesIO(image.png)), io.BytesIO()
    columns, rows = (
        count * min(_MAX_BLOCK_SIZE, max(1, round(PIXELS_PER_U * side / count)))
        for count, side in zip(pixels.size, (image.width, image.height), strict=True)
    )
    pixels.resize((columns, rows), PIL.Image.Resampling.NEAREST).save(file, "PNG")
    return file.getvalue()
