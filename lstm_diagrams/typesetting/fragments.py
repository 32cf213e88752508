"""Split a typeset line into plain strings with simple styles, for formats whose text stays editable."""

import unicodedata
from typing import Literal, NamedTuple

from lstm_diagrams.typesetting.fonts import PositionedGlyph
from lstm_diagrams.typesetting.line_layout import Line, Span

type Typeface = Literal["sans", "serif", "symbol"]

_MAX_JOINED_GAP = 60  # thousandths of an em; a wider gap between two glyphs starts a new fragment


class TextFragment(NamedTuple):
    """A string in one style. Lengths are in thousandths of the line's font size, and `y` grows upward."""

    text: str
    span: Span
    typeface: Typeface
    start: float
    end: float
    y: float = 0.0
    scale: float = 1.0
    is_bold: bool = False
    is_italic: bool = False


def split_line(line: Line) -> tuple[list[TextFragment], tuple[PositionedGlyph, ...]]:
    """Return the text fragments of `line`, and the glyphs that have no character, such as fraction bars."""
    fragments: list[TextFragment] = []
    decorations: list[PositionedGlyph] = []
    for run in line.runs:
        span = line.spans[run.spans.start]
        if span.kind != "maths":
            fragments.append(TextFragment(span.text, span, "sans", run.start, run.end, is_bold=span.kind == "bold"))
            continue
        for positioned in (positioned for positioned in line.glyphs if positioned.span in run.spans):
            character = positioned.glyph.find_character()
            if character in ("", "√"):  # a radical must meet its bar
                decorations.append(positioned)
            elif unicodedata.combining(character) and fragments:
                fragments[-1] = fragments[-1]._replace(text=fragments[-1].text + character)
            else:
                _append_fragment(fragments, _create_fragment(character, positioned, line.spans[positioned.span]))
    return fragments, tuple(decorations)


def _create_fragment(character: str, positioned: PositionedGlyph, span: Span) -> TextFragment:
    """Convert a letter of Unicode's maths alphabets, which few fonts have, to a plain letter with a style."""
    name = unicodedata.name(character, "").replace("PLANCK CONSTANT", "ITALIC")
    is_bold, is_italic = "BOLD" in name, "ITALIC" in name
    if is_bold or is_italic:
        character = chr(int(unicodedata.decomposition(character).split()[-1], 16))
    typeface: Typeface = "serif" if character.isascii() or character.isalpha() or character in "−′" else "symbol"
    end = positioned.x + positioned.glyph.advance * positioned.scale
    return TextFragment(
        character, span, typeface, positioned.x, end, positioned.y, positioned.scale, is_bold, is_italic
    )


def _append_fragment(fragments: list[TextFragment], fragment: TextFragment) -> None:
    """Append `fragment` to `fragments`, merging it with the last fragment if contiguous and of the same style."""
    if fragments and abs(fragment.start - (last := fragments[-1]).end) <= _MAX_JOINED_GAP:
        joined = last._replace(text=last.text + fragment.text, end=fragment.end)
        if joined == fragment._replace(text=joined.text, start=joined.start):
            fragments[-1] = joined
            return
    fragments.append(fragment)
