"""Write a scene as SVG, in the subset that browsers, librsvg, Inkscape and resvg draw alike. One user unit is one u."""

import binascii
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from lstm_diagrams.exporters.colour_schemes import format_colour, render_dark_style
from lstm_diagrams.exporters.raster import enlarge_pixels
from lstm_diagrams.scene.shapes import (
    PIXELS_PER_U,
    Circle,
    Group,
    Image,
    Paint,
    Path,
    PathCommand,
    Rect,
    Scene,
    Shape,
    Text,
)
from lstm_diagrams.typesetting.fonts import EM, Glyph
from lstm_diagrams.typesetting.line_layout import Line

_PREFIX_PLACEHOLDER = (
    "\0"  # replaced by the ids' prefix once the whole document is known; escaping removes it from user text
)
# Pasted into a page, a figure shrinks to its column and does not inherit the page's stroke for icons.
_ROOT_STYLE = "max-width:100%;height:auto;stroke:none"
_SPECIAL = re.compile('[&<>"\0-\x1f\ud800-\udfff\ufffe\uffff]')
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\n": "&#10;", "\t": "&#9;", "\r": "&#13;"}


def escape_xml(text: str) -> str:
    """Escape `text` for XML content or an attribute value, replacing the characters that XML forbids."""
    return _SPECIAL.sub(lambda match: _ENTITIES.get(match[0], "\ufffd"), text)


@lru_cache(maxsize=16384)
def format_coordinate(value: float, decimals: int = 3) -> str:
    """Format `value` with at most `decimals` decimal places and no trailing zeros."""
    text = f"{value:.{decimals}f}".rstrip("0").rstrip(".")
    return "0" if text == "-0" else text


def _format_lengths(**lengths: float) -> str:
    return " ".join([f'{name}="{format_coordinate(length)}"' for name, length in lengths.items()])


def format_path_data(commands: Iterable[PathCommand]) -> str:
    """Return the `d` attribute of a path."""
    return "".join([command[0] + " ".join(map(format_coordinate, command[1:])) for command in commands])


@lru_cache(maxsize=1024)
def _format_paint(paint: Paint) -> str:
    text = format_colour("fill", paint.fill or "none")
    if paint.stroke:
        text += f'{format_colour("stroke", paint.stroke)} stroke-width="{format_coordinate(paint.width)}"'
        if paint.dash:
            text += f' stroke-dasharray="{" ".join(map(format_coordinate, paint.dash))}"'
    return text


@lru_cache(maxsize=4096)
def _format_glyph_path(glyph: Glyph) -> str:
    """Return the outline of `glyph` as relative path commands, which are shorter."""
    commands = []
    x = y = 0
    for letter, points in glyph.outline:
        if letter == "M":
            commands.append(f"M{points[0]} {points[1]}")
        elif letter == "L" and (points[0] == x or points[1] == y):
            commands.append(f"v{points[1] - y}" if points[0] == x else f"h{points[0] - x}")
        else:
            offsets = [str(value - (y if index & 1 else x)) for index, value in enumerate(points)]
            commands.append(letter.lower() + " ".join(offsets))
        x, y = points[-2:] or (x, y)
    return "".join(commands).replace(" -", "-")


def _format_root_size(scene: Scene) -> str:
    """Return the root's `width` and `height`: in the unit of a print width, and else in pixels."""
    zoom, unit, page_width = PIXELS_PER_U * scene.scale, "", scene.page_width
    if page_width and page_width.is_print:
        zoom, unit = zoom * page_width.length / page_width.pixels, page_width.unit
    width, height = (format_coordinate(side * zoom, 4 if unit else 2) for side in (scene.width, scene.height))
    return f'width="{width}{unit}" height="{height}{unit}"'


class SvgWriter:
    """Renders shapes as SVG fragments that share one set of glyph definitions.

    Without a `prefix`, `render_document` derives the glyph ids from the content, so that no two figures share an id.
    With one, fragments are final at once and are used with `render_definitions`.
    """

    def __init__(self, prefix: str = _PREFIX_PLACEHOLDER) -> None:
        self._prefix = prefix
        self._ids: dict[Glyph, str] = {}
        self._lines: dict[object, str] = {}

    def register_glyph(self, glyph: Glyph) -> str:
        """Add `glyph` to the definitions and return its id. It has 1000 units to the em, with y growing upward."""
        return self._ids.get(glyph) or self._ids.setdefault(glyph, f"{self._prefix}{len(self._ids):x}")

    def render_definitions(self) -> str:
        """Return the `<defs>` of all glyphs used so far."""
        paths = "".join([f'<path id="{name}" d="{_format_glyph_path(glyph)}"/>\n' for glyph, name in self._ids.items()])
        return paths and f"<defs>\n{paths}</defs>\n"

    def render_fragment(self, shapes: Sequence[Shape]) -> str:
        """Return the SVG elements of `shapes`, without a root element."""
        return "".join([self._render_shape(shape) for shape in shapes])

    def render_document(self, scene: Scene, content: str) -> str:
        """Return an SVG document with the size, title, description and background of `scene` around `content`."""
        width, height = format_coordinate(scene.width), format_coordinate(scene.height)
        background = (
            f'<rect width="{width}" height="{height}"{format_colour("fill", scene.background)}/>\n'
            if scene.background
            else ""
        )
        text = (
            '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
            f" {_format_root_size(scene)}"
            f' viewBox="0 0 {width} {height}" role="img" stroke-linejoin="round" style="{_ROOT_STYLE}">\n'
            f"<title>{escape_xml(scene.title)}</title>\n<desc>{escape_xml(scene.description)}</desc>\n"
            f"{render_dark_style(background + content)}{self.render_definitions()}{background}{content}</svg>\n"
        )
        return text.replace(_PREFIX_PLACEHOLDER, f"g{zlib.crc32(text.encode()):08x}")

    def render_scene(self, scene: Scene) -> str:
        """Return `scene` as an SVG document."""
        return self.render_document(scene, self.render_fragment(scene.shapes))

    def _render_shape(self, shape: Shape) -> str:
        if isinstance(shape, Group):
            return self._render_group(shape)
        if isinstance(shape, Path):
            return (
                f'<path d="{format_path_data(shape.commands)}"{_format_paint(shape.paint)}/>' if shape.commands else ""
            )
        if isinstance(shape, Text):
            return self.render_text(shape)
        if isinstance(shape, Circle):
            x, y, radius, paint = shape
            return f"<circle {_format_lengths(cx=x, cy=y, r=radius)}{_format_paint(paint)}/>"
        geometry = _format_lengths(x=shape.x, y=shape.y, width=shape.width, height=shape.height)
        if isinstance(shape, Rect):
            # SVG clamps rx and ry apart, which would make the corners of a thin bar elliptical.
            radius = min(shape.radius, shape.width / 2, shape.height / 2)
            corner = f' rx="{format_coordinate(radius)}"' if radius > 0 else ""
            return f"<rect {geometry}{corner}{_format_paint(shape.paint)}/>"
        if shape.dark_png is None:
            return _render_image(shape, geometry)
        light = _render_image(shape, f'{geometry} data-dark-display="none"')
        dark_attributes = f'{geometry} display="none" data-dark-display="inline"'
        return light + _render_image(shape._replace(png=shape.dark_png), dark_attributes)

    def render_text(self, text: Text) -> str:
        """Return a line of text as glyph outlines."""
        if not text.line.glyphs:
            return ""
        scale = format_coordinate(text.line.size / EM, 7)
        matrix = f"matrix({scale} 0 0 -{scale} {format_coordinate(text.x)} {format_coordinate(text.y)})"
        key = (text.line.spans, text.line.glyphs)
        tag_remainder = self._lines.get(key) or self._lines.setdefault(key, self._render_line(text.line))
        return f'<g transform="{matrix}"{tag_remainder}</g>'

    def _render_group(self, group: Group) -> str:
        content = self.render_fragment(group.children)
        if not content:
            return ""
        attributes = f' class="{escape_xml(group.kind)}"' if group.kind else ""
        for name, value in group.attributes.items():
            attributes += f' {name}="{escape_xml(value)}"'
        transforms = (
            [f"translate({format_coordinate(group.x)} {format_coordinate(group.y)})"] if group.x or group.y else []
        )
        if group.scale != 1:
            transforms.append(f"scale({format_coordinate(group.scale, 5)})")
        if transforms:
            attributes += f' transform="{" ".join(transforms)}"'
        if group.opacity != 1:
            attributes += f' opacity="{format_coordinate(group.opacity)}"'
        return f"<g{attributes}>{content}</g>\n"

    def _render_line(self, line: Line) -> str:
        """Return the remainder of a text group's opening tag, followed by its glyphs."""
        colour = line.spans[line.glyphs[0].span].colour
        text = format_colour("fill", colour) + ">"
        for span_index, glyphs in groupby(line.glyphs, lambda positioned: positioned.span):
            uses = ""
            for glyph, x, y, scale, _ in glyphs:
                if scale != 1:
                    position = f' transform="translate({x:.0f} {y:.0f}) scale({format_coordinate(scale)})"'
                else:
                    position = (f' x="{x:.0f}"' if x else "") + (f' y="{y:.0f}"' if y else "")
                uses += f'<use xlink:href="#{self.register_glyph(glyph)}"{position}/>'
            span = line.spans[span_index]
            attributes = f' data-term="{escape_xml(span.tag)}"' if span.tag else ""
            if span.colour != colour:
                attributes += format_colour("fill", span.colour)
            text += f"<g{attributes}>{uses}</g>" if attributes else uses
        return text


def _render_image(image: Image, geometry: str) -> str:
    data = binascii.b2a_base64(enlarge_pixels(image), newline=False).decode()
    # resvg reads the attribute, browsers the style.
    crisp = 'image-rendering="optimizeSpeed" style="image-rendering:pixelated"'
    return f'<image {geometry} preserveAspectRatio="none" {crisp} xlink:href="data:image/png;base64,{data}"/>'


def to_svg(scene: Scene) -> str:
    """Return a scene as SVG."""
    return SvgWriter().render_scene(scene)
