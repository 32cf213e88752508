"""Turn SVG into PNG and vector PDF."""

import io
import math
import re
from collections.abc import Sequence
from functools import cache

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.exporters.svg import to_svg
from lstm_diagrams.scene.shapes import PIXELS_PER_U, Scene

_PNG_DENSITY = 2  # pixels for each pixel of the SVG, without a page width
_PRINT_DPI, _CSS_DPI, _RENDERER_DPI = 300, 96, 72


def svg_to_png(svg: str, scale: float, dpi: int = _RENDERER_DPI) -> bytes:
    """Return `svg` rasterised to PNG at `scale` times its size. It must come from this package, sized in pixels."""
    size = re.search(r'<svg[^>]* width="([\d.]+)" height="([\d.]+)"', svg)
    width, height = (float(side) * scale for side in size.groups()) if size else (0.0, 0.0)
    if width * height > limits.PNG_PIXELS:
        raise Error(
            f"The PNG would be {width:,.0f} × {height:,.0f} pixels, more than the limit of {limits.PNG_PIXELS:,}."
            f" Lower {format_option('scale')}, or save SVG or PDF.",
            "scale",
        )
    if not min(width, height) >= 1:
        raise Error(
            f"The PNG would be {width:.3g} × {height:.3g} pixels, less than one pixel on one axis."
            f" Increase {format_option('scale')}.",
            "scale",
        )
    import vl_convert

    return vl_convert.svg_to_png(svg, scale=scale * _RENDERER_DPI / dpi, ppi=dpi)


def _render_transparent_png(scene: Scene, dpi: int) -> bytes:
    """Derive colour and alpha from one rendering on black and one on white.

    The renderer's own transparency clamps each channel to the alpha, which turns faded shapes and soft edges grey.
    """
    import PIL.Image
    import PIL.ImageChops

    black, white = (
        PIL.Image.open(io.BytesIO(svg_to_png(to_svg(scene._replace(background=background)), 1.0))).split()
        for background in ("#000000", "#ffffff")
    )
    # The backgrounds may cover the last row of pixels only in part.
    alpha, file = PIL.ImageChops.subtract(black[3], PIL.ImageChops.subtract(white[1], black[1])), io.BytesIO()
    PIL.Image.merge("RGBa", (*black[:3], alpha)).convert("RGBA").save(file, "PNG", dpi=(dpi, dpi))
    return file.getvalue()


def to_png(scene: Scene) -> bytes:
    """Return `scene` as PNG, transparent if it has no background. With a print width, the resolution is 300 dpi."""
    width, dpi = scene.width * PIXELS_PER_U, _RENDERER_DPI
    if scene.page_width is None:
        # Only --scale may take a picture past the limit; by default a very large one gets fewer pixels per u.
        width = min(_PNG_DENSITY * width, math.sqrt(0.95 * limits.PNG_PIXELS * scene.width / scene.height))
    elif scene.page_width.is_print:
        width, dpi = width * _PRINT_DPI / _CSS_DPI, _PRINT_DPI
    # The half pixel keeps the renderer from rounding the width down.
    pixels = round(width * scene.scale) + 0.5
    sized = scene._replace(scale=pixels / (scene.width * PIXELS_PER_U), page_width=None)
    return svg_to_png(to_svg(sized), 1.0, dpi) if scene.background else _render_transparent_png(sized, dpi)


def to_pdf(scene: Scene) -> bytes:
    """Return a scene as a one-page vector PDF, with text that can be selected and searched."""
    import vl_convert

    from lstm_diagrams.exporters.svg_text import SearchableSvgWriter

    _register_fonts()
    if scene.page_width:  # the renderer takes a pixel for a point
        scene = scene._replace(scale=scene.scale * _RENDERER_DPI / _CSS_DPI, page_width=None)
    return vl_convert.svg_to_pdf(SearchableSvgWriter().render_scene(scene))


def to_multipage_pdf(scenes: Sequence[Scene]) -> bytes:
    """Return a PDF with one page for each of `scenes`."""
    import pypdf

    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for scene in scenes:
        writer.append(io.BytesIO(to_pdf(scene)))
    writer.write(file)
    return file.getvalue()


@cache
def _register_fonts() -> None:
    import vl_convert

    vl_convert.register_font_directory(str(TEMPLATE_DIRECTORY / "fonts"))
