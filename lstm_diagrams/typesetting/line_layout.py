"""Typeset text and maths as measured lines of glyphs."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.typesetting.bidi import is_right_to_left
from lstm_diagrams.typesetting.fonts import EM, GlyphBox, PositionedGlyph, is_wide
from lstm_diagrams.typesetting.latex_parser import AtomList, create_empty_group, format_as_unicode, parse_formula
from lstm_diagrams.typesetting.maths_layout import MathsLayout
from lstm_diagrams.typesetting.shaping import FontStack, is_invisible

# Pandoc's rule: no space just inside either dollar, and no digit after the closing one.
_MARKUP = re.compile(r"\\\$|\$\$((?:\\.|[^\\$])+)\$\$|\$(?![ \n])((?:\\.|[^\\$])+)(?<![ \n])\$(?!\d)", re.DOTALL)
_NO_BREAK_BEFORE = (
    "、。，．・：；？！）］｝〕〉》」』】〗”’ー〜～…々ゝゞヽヾぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮヵヶ％,.:;?!)]}%"
)
_NO_BREAK_AFTER = "（［｛〔〈《「『【〖“‘([{"
_WHITESPACE_SYMBOLS = {" ": "␣", "\n": "↵", "\t": "⇥"}


class Span(NamedTuple):
    """Text in one colour. Maths is LaTeX without dollars; consecutive maths spans are one formula."""

    text: str
    colour: str = "#000000"
    kind: Literal["words", "bold", "maths"] = "words"
    tag: str = ""  # becomes data-term in SVG


class TextRun(NamedTuple):
    """One text span or one formula: its span indices, and its x range in thousandths of the font size."""

    spans: range
    start: float
    end: float
    formula: AtomList


class Line(NamedTuple):
    """A typeset line. It extends from 0 to `width`, `ascent` above the baseline and `descent` below, in scene units.

    `glyphs` are in thousandths of `size`, with y growing upward.
    """

    width: float
    ascent: float
    descent: float
    size: float
    plain: str
    spans: tuple[Span, ...]
    glyphs: tuple[PositionedGlyph, ...]
    runs: tuple[TextRun, ...]


def _check_length(length: int) -> None:
    if length > limits.LINE_LENGTH:
        raise Error(f"The text has {length:,} characters, more than the limit of {limits.LINE_LENGTH:,}. Shorten it.")


def parse_markup(text: str, colour: str, bold: bool = False) -> tuple[Span, ...]:
    r"""Split `text` into text spans and `$maths$` spans. `\$` and an unpaired `$` are literal dollars."""
    _check_length(len(text))
    kind: Literal["words", "bold"] = "bold" if bold else "words"
    spans, text_run, end = [], "", 0
    for match in _MARKUP.finditer(text):
        text_run += text[end : match.start()]
        end = match.end()
        if formula := match[1] or match[2]:
            spans += [Span(text_run, colour, kind), Span(formula, colour, "maths")]
            text_run = ""
        else:
            text_run += "$"
    spans.append(Span(text_run + text[end:], colour, kind))
    return tuple(span for span in spans if span.text)


def _group_span_indices(kinds: Sequence[str]) -> Iterator[range]:
    """Yield the index range of each text span, and of each formula (consecutive maths spans)."""
    for _, group in groupby(range(len(kinds)), lambda index: -1 if kinds[index] == "maths" else index):
        indices = list(group)
        yield range(indices[0], indices[-1] + 1)


@lru_cache(maxsize=8192)
def _parse_spans(spans: tuple[tuple[str, str], ...]) -> tuple[list[tuple[range, AtomList]], str]:
    """Parse the formulas among `spans` (text, kind), and return the runs with the plain text of the line."""
    texts, kinds = [text for text, _ in spans], [kind for _, kind in spans]
    _check_length(sum(map(len, texts)))
    parts: list[tuple[range, AtomList]] = []
    plain = ""
    for run in _group_span_indices(kinds):
        atoms: AtomList = ()
        if kinds[run.start] == "maths":
            atoms = parse_formula(texts[run.start : run.stop], run.start)
            # Words next to a spaced sign are its operands, and so is a number: "0.76", "\otimes", "0.5".
            if re.search(r"\d\)?\Z", plain[-2:]) or (plain and texts[run.start].startswith(" ")):
                atoms = (create_empty_group(run.start), *atoms)
            if texts[run.stop :] and (re.match(r"\(?−?\d", texts[run.stop]) or texts[run.stop - 1].endswith(" ")):
                atoms = (*atoms, create_empty_group(run.stop - 1))
        plain += format_as_unicode(atoms) if kinds[run.start] == "maths" else texts[run.start]
        parts.append((run, atoms))
    return parts, plain


def to_plain_text(spans: Sequence[Span]) -> str:
    """Return `spans` as readable Unicode text, without shaping them."""
    return _parse_spans(tuple([(span.text, span.kind) for span in spans]))[1]


class Typesetter:
    """Typesets lines with the font stack of one language."""

    def __init__(self, lang: str = "en", fonts: Sequence[str] = ()) -> None:
        self._font_stack = FontStack(lang, fonts)
        self._maths = MathsLayout(self._font_stack)
        self._shape_line_cached = lru_cache(maxsize=8192)(self._shape_line)

    def typeset_line(self, spans: Sequence[Span], size: float) -> Line:
        """Typeset `spans` on one line. `size` is the font size in scene units."""
        shaped = self._shape_line_cached(tuple([(span.text, span.kind) for span in spans]))
        width, ascent, descent, _, plain, _, glyphs, text_runs = shaped
        return Line(width * size, ascent * size, descent * size, size, plain, tuple(spans), glyphs, text_runs)

    def _shape_line(self, spans: tuple[tuple[str, str], ...]) -> Line:
        """Shape a line at font size 1, without its colours."""
        glyphs: list[PositionedGlyph] = []
        text_runs, cursor_x = [], 0.0
        parts, plain = _parse_spans(spans)
        base_level = int(is_right_to_left(" ".join([text for text, kind in spans if kind != "maths"])))
        for run, atoms in reversed(parts) if base_level else parts:
            text, kind = spans[run.start]
            box = (
                self._maths.lay_out_atoms(atoms)
                if kind == "maths"
                else self._font_stack.shape_text(text, kind, run.start, base_level=base_level)
            )
            glyphs += box.translate(cursor_x) if cursor_x else box.glyphs
            text_runs.append(TextRun(run, cursor_x, cursor_x + box.width, atoms))
            cursor_x += box.width
        line_box = GlyphBox(cursor_x, tuple(glyphs))
        overhang = max(0.0, -line_box.left)
        width = (max(cursor_x, line_box.right, 0.0) + overhang) / EM
        ascent, descent = max(0.0, line_box.top / EM), max(0.0, -line_box.bottom / EM)
        shifted_runs = tuple(
            [TextRun(run, start + overhang, end + overhang, atoms) for run, start, end, atoms in text_runs]
        )
        return Line(
            width,
            ascent,
            descent,
            1.0,
            plain,
            (),
            line_box.translate(overhang) if overhang else line_box.glyphs,
            shifted_runs,
        )

    def wrap_lines(self, spans: Sequence[Span], size: float, width: float) -> list[Line]:
        """Wrap `spans` into lines no wider than `width`. Formulas are never broken, and can be wider."""
        single_line = self.typeset_line(spans, size)
        if (
            single_line.width <= width
            and "\n" not in single_line.plain
            and single_line.plain == single_line.plain.strip(" ")
        ):
            return [single_line]

        def typeset_units(units: Sequence[_BreakUnit]) -> Line:
            return self.typeset_line(_merge_units(units, spans), size)

        lines: list[list[_BreakUnit]] = [[]]
        for word in _split_at_breaks(spans):
            for part in [[unit] for unit in word] if typeset_units(word).width > width else [word]:
                if lines[-1] and typeset_units(lines[-1] + part).width > width and _merge_units(part, spans):
                    lines.append([])
                lines[-1] += part
            if word[-1].text == "\n":
                lines.append([])
        return [typeset_units(units) for units in lines if units] or [single_line]

    def make_printable(self, token: str) -> str:
        """Return `token` with whitespace made visible and characters missing from all fonts replaced by code points."""
        printable_text = ""
        for character in unicodedata.normalize("NFC", token):
            if character in _WHITESPACE_SYMBOLS:
                printable_text += _WHITESPACE_SYMBOLS[character]
            elif character.isprintable() and not is_invisible(character) and self._font_stack.has_character(character):
                printable_text += character
            else:
                printable_text += f"U+{ord(character):04X}"
        return printable_text


class _BreakUnit(NamedTuple):
    """One character of text, or a whole formula, whose `text` is empty."""

    spans: range
    text: str


def _is_break_allowed(left: str, right: str) -> bool:
    """Return whether a line may break between `left` and `right`. Korean breaks at spaces, as English does."""
    if left == "\n" or right in (" ", "\n"):
        return left == "\n"
    if left == " ":
        return True
    if (left and left in _NO_BREAK_AFTER) or (right and (right in _NO_BREAK_BEFORE or unicodedata.combining(right))):
        return False
    return any(is_wide(character) and not "가" <= character <= "힣" for character in left + right)


def _split_at_breaks(spans: Sequence[Span]) -> list[list[_BreakUnit]]:
    """Split `spans` at every line-break opportunity."""
    words: list[list[_BreakUnit]] = []
    for run in _group_span_indices([span.kind for span in spans]):
        for text in [""] if spans[run.start].kind == "maths" else spans[run.start].text:
            if not words or _is_break_allowed(words[-1][-1].text, text):
                words.append([])
            words[-1].append(_BreakUnit(run, text))
    return words


def _merge_units(units: Sequence[_BreakUnit], spans: Sequence[Span]) -> list[Span]:
    """Merge `units` back into spans, without leading and trailing whitespace."""
    visible_indices = [index for index, unit in enumerate(units) if unit.text not in (" ", "\n")]
    merged: list[Span] = []
    for run, group in groupby(
        units[visible_indices[0] : visible_indices[-1] + 1] if visible_indices else (), lambda unit: unit.spans
    ):
        text = "".join(unit.text for unit in group)
        merged += [spans[run.start]._replace(text=text)] if text else spans[run.start : run.stop]
    return merged


@lru_cache(maxsize=32)
def get_typesetter(lang: str = "en", fonts: tuple[str, ...] = ()) -> Typesetter:
    """Return the cached typesetter for the language `lang` and the user's font paths `fonts`."""
    return Typesetter(lang, fonts)
