"""Write a scene's text as `<text>` elements: editable in an SVG, or invisible over the outlines in a PDF."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

from lstm_diagrams.exporters.colour_schemes import format_colour
from lstm_diagrams.exporters.svg import SvgWriter, escape_xml, format_coordinate
from lstm_diagrams.scene.shapes import Text
from lstm_diagrams.typesetting.fonts import EM, load_bundled_font
from lstm_diagrams.typesetting.fragments import TextFragment, Typeface, split_line

_FONT_SIZE = 20  # before the element's transform; browsers round the metrics of tiny fonts
# The bundled font, then common ones that are no wider, so that text stays inside its box.
_FONT_FAMILIES: dict[Typeface, str] = {
    "sans": "Inter, 'Helvetica Neue', Arial, 'Liberation Sans', sans-serif",
    "serif": "'STIX Two Text', 'Times New Roman', 'Liberation Serif', serif",
    "symbol": "'STIX Two Math', 'Cambria Math', 'DejaVu Math TeX Gyre', 'Times New Roman', serif",
}
_BUNDLED_FONTS = {
    "Inter": "Inter-Regular.otf",
    "STIX Two Math": "STIXTwoMath-Regular.ttf",
    "Noto Sans CJK JP": "NotoSansCJK-ja.otf",
    "Noto Sans CJK SC": "NotoSansCJK-zh-Hans.otf",
    "Noto Sans CJK TC": "NotoSansCJK-zh-Hant.otf",
    "Noto Sans CJK KR": "NotoSansCJK-ko.otf",
}
_TEXT_ANCHORS = {0.5: "middle", 1.0: "end"}


class EditableSvgWriter(SvgWriter):
    """Writes each line as one `<text>`. Only fraction bars, radicals and enlarged brackets stay outlines."""

    def render_text(self, text: Text) -> str:
        """Return a line of text as a `<text>` element."""
        fragments, decorations = split_line(text.line)
        outlines = super().render_text(text._replace(line=text.line._replace(glyphs=decorations)))
        if not fragments or not text.line.glyphs:
            return outlines
        if decorations:  # which cannot reflow, so each fragment keeps its own position
            tspans = (_render_tspan(fragment, x=fragment.start, y=-fragment.y) for fragment in fragments)
            return outlines + _render_text_element(text, 0, 0, tspans)
        start, end = fragments[0].start, fragments[-1].end
        anchor = text.anchor if text.anchor in _TEXT_ANCHORS else 0.0
        return _render_text_element(text, start + anchor * (end - start), anchor, _render_flowing_tspans(fragments))


class SearchableSvgWriter(SvgWriter):
    """Overlays glyph outlines with invisible text, so that the PDF is searchable and matches the SVG visually."""

    def render_text(self, text: Text) -> str:
        """Return a line of text as outlines under a transparent `<text>` element."""
        tspans = map(_render_invisible_tspans, split_line(text.line)[0])
        return super().render_text(text) + _render_text_element(text, 0, 0, tspans)


def _format_length(length: float) -> str:
    return format_coordinate(length * _FONT_SIZE / EM, 2)


def _render_text_element(text: Text, anchor_x: float, anchor: float, tspans: Iterable[str]) -> str:
    scale = format_coordinate(text.line.size / _FONT_SIZE, 5)
    x, y = format_coordinate(text.x + anchor_x * text.line.size / EM), format_coordinate(text.y)
    attributes = f'transform="matrix({scale} 0 0 {scale} {x} {y})" font-size="{_FONT_SIZE}" xml:space="preserve"'
    if anchor:
        attributes += f' text-anchor="{_TEXT_ANCHORS[anchor]}"'
    return f"<text {attributes}>{''.join(tspans)}</text>"


def _render_flowing_tspans(fragments: Sequence[TextFragment]) -> Iterator[str]:
    """Return a relatively positioned `<tspan>` for each of `fragments`, so that the line reflows when edited."""
    yield _render_tspan(fragments[0], dy=-fragments[0].y)
    for previous, fragment in pairwise(fragments):
        dx = fragment.start - previous.end
        if previous.scale == 1:  # the maths font tucks a subscript under its letter; other fonts leave no room there
            dx = max(dx, 0)
        yield _render_tspan(fragment, dx=dx, dy=previous.y - fragment.y)


def _render_tspan(fragment: TextFragment, **position: float) -> str:
    attributes = {
        "font-family": _FONT_FAMILIES[fragment.typeface],
        "font-size": _format_length(EM * fragment.scale) if fragment.scale != 1 else "",
        "font-weight": "600" if fragment.is_bold else "",
        "font-style": "italic" if fragment.is_italic else "",
        "data-term": fragment.span.tag,
        **{name: _format_length(length) for name, length in position.items() if length or name in ("x", "y")},
    }
    formatted = "".join(f' {name}="{escape_xml(value)}"' for name, value in attributes.items() if value)
    return f"<tspan{format_colour('fill', fragment.span.colour)}{formatted}>{escape_xml(fragment.text)}</tspan>"


def _render_invisible_tspans(fragment: TextFragment) -> str:
    """Return transparent `<tspan>`s for `fragment` in bundled fonts, so that the PDF embeds no system font."""
    families = list(_BUNDLED_FONTS)[0 if fragment.typeface == "sans" else 1 :]

    def find_family(character: str) -> str:
        fonts = ((family, load_bundled_font(_BUNDLED_FONTS[family])) for family in families)
        return next((family for family, font in fonts if font.has_character(character)), "Inter")

    # The converter repeats the letter under a combining accent.
    characters = (character for character in fragment.text if not unicodedata.combining(character))
    parts = "".join(
        f'<tspan font-family="{family}">{escape_xml("".join(group))}</tspan>'
        for family, group in groupby(characters, find_family)
    )
    x, y, size = map(_format_length, (fragment.start, -fragment.y, EM * fragment.scale))
    return f'<tspan x="{x}" y="{y}" font-size="{size}" fill-opacity="0">{parts}</tspan>'
