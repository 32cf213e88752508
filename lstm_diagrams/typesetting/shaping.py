"""Shape text in any script, with font fallback for each character."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.typesetting.bidi import list_visual_order, resolve_levels
from lstm_diagrams.typesetting.fonts import MATHS_FONT, Font, GlyphBox, PositionedGlyph, is_wide, load_bundled_font

_CJK = ("ja", "zh-Hans", "zh-Hant", "ko")
_SYNTHETIC_BOLD_STRENGTH = 0.032  # brings Noto Sans CJK Regular to the weight of Inter SemiBold


class _ShapingKey(NamedTuple):
    font: Font
    embedding_level: int
    is_digit: bool


def is_invisible(character: str) -> bool:
    """Return whether `character` is a format character or a variation selector."""
    return unicodedata.category(character) == "Cf" or unicodedata.name(character, "").startswith("VARIATION SELECTOR")


class FontStack:
    """The bundled fonts in the order of one language, with the user's fonts at `paths`."""

    def __init__(self, lang: str, paths: Sequence[str]) -> None:
        self._lang = lang
        self._user_fonts = [Font(path) for path in paths]
        for font in self._user_fonts:
            _ = font.harfbuzz  # an invalid file is rejected even if no character needs it

    def _list_fallback_fonts(self, text: str, style: str) -> list[Font]:
        bold = style == "bold"
        cjk = {
            lang: load_bundled_font(f"NotoSansCJK-{lang}.otf", _SYNTHETIC_BOLD_STRENGTH if bold else 0.0)
            for lang in _CJK
        }
        wide = {character for character in text if is_wide(character)}
        # The same character is drawn differently in each language, so one font should set as much as it can.
        order = sorted(cjk, key=lambda lang: (lang != self._lang, sum(not cjk[lang].has_character(c) for c in wide)))
        sans = load_bundled_font("Inter-SemiBold.otf" if bold else "Inter-Regular.otf")
        first = [MATHS_FONT, sans] if style == "serif" else [sans]
        return [*first, *self._user_fonts, *(cjk[lang] for lang in order), MATHS_FONT]

    def has_character(self, character: str) -> bool:
        """Return whether any font of the stack has `character`."""
        return any(font.has_character(character) for font in self._list_fallback_fonts("", "words"))

    def _select_fonts(self, text: str, style: str) -> list[Font]:
        """Return the font for each character of `text`."""
        fonts = self._list_fallback_fonts(text, style)
        selected_fonts: list[Font] = []
        for character in text:
            base_font = selected_fonts[-1:] if unicodedata.category(character)[0] == "M" else []
            # The maths font has a stray kana and a few CJK brackets.
            order = fonts[1:] if style == "serif" and is_wide(character) else fonts
            font = next((font for font in (*base_font, *order) if font.has_character(character)), None)
            if is_invisible(character):
                font = selected_fonts[-1] if selected_fonts else fonts[0]
            elif font is None and character.isspace():
                font = fonts[0]  # HarfBuzz makes any space from the plain one
            if font is None:
                name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
                description = f"{character!r} ({name})" if character.isprintable() else name
                raise Error(
                    f"No font has the character {description} in {text[:60]!r}. "
                    f"Add one that has it with {format_option('font', 'FILE')}."
                )
            selected_fonts.append(font)
        return selected_fonts

    def shape_text(self, text: str, style: str, span: int, scale: float = 1.0, base_level: int = 0) -> GlyphBox:
        """Shape `text` in the style 'words', 'bold' or 'serif'. `base_level` is 1 in a right-to-left line."""
        text = unicodedata.normalize("NFC", "".join(" " if c.isspace() and c < "\xa0" else c for c in text))
        # Digits are shaped apart, because Inter's tabular forms also widen hyphens, colons and brackets.
        keys = map(
            _ShapingKey, self._select_fonts(text, style), resolve_levels(text, base_level), map(str.isdecimal, text)
        )
        runs = [(key, "".join(c for _, c in run)) for key, run in groupby(zip(keys, text, strict=True), lambda p: p[0])]
        glyphs = []
        cursor_x = 0.0
        for run_index in list_visual_order([key.embedding_level for key, _ in runs]):
            (font, level, is_digit), part = runs[run_index]
            features = {"tnum": 1, "kern": 0} if is_digit else {}
            # Inter's tabular digits differ by a rounding error, which would misalign a column of numbers.
            digit_advance = font.shape_text("0", features)[0][1].x_advance if is_digit and part.isascii() else 0
            for index, position in font.shape_text(part, features, level % 2 == 1):
                glyph, x = font.get_glyph(index), cursor_x + position.x_offset * scale
                if not glyph.is_blank:
                    glyphs.append(PositionedGlyph(glyph, x, position.y_offset * scale, scale, span))
                cursor_x += (digit_advance or position.x_advance) * scale
        return GlyphBox(cursor_x, tuple(glyphs))
