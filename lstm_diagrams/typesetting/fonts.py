"""Font files and their glyphs. Lengths are in thousandths of an em, and y grows upward as it does in a font."""

import os
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import uharfbuzz as hb

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY

EM = 1000
# Each command is "M", "L", "Q", "C" or "Z" with the coordinates of its points.
type Outline = list[tuple[str, tuple[int, ...]]]


class Glyph:
    """A glyph's advance width and bounding box. Its outline is loaded only if it is drawn."""

    def __init__(
        self,
        advance: float,
        bounds: tuple[float, float, float, float],
        load_outline: Callable[[], Outline],
        find_character: Callable[[], str] = str,
    ) -> None:
        self.advance = advance
        self.left, self.bottom, self.right, self.top = bounds
        self.is_blank = self.left == self.right
        self._load_outline = load_outline
        self.find_character = find_character  # returns "" for a rule, a ligature or an enlarged bracket

    @cached_property
    def outline(self) -> Outline:
        """The contours, as drawing commands."""
        return self._load_outline()


class PositionedGlyph(NamedTuple):
    """A glyph that is scaled and then translated by (x, y). `span` is the index of its span in the line."""

    glyph: Glyph
    x: float
    y: float
    scale: float
    span: int

    def list_cubic_commands(self) -> list[tuple[str, list[tuple[float, float]]]]:
        """Return the outline's commands with their points in the line's coordinates, and with cubic curves only."""
        commands, current_point = [], (0.0, 0.0)
        for letter, numbers in self.glyph.outline:
            pairs = zip(numbers[::2], numbers[1::2], strict=True)
            points = [(self.x + x * self.scale, self.y + y * self.scale) for x, y in pairs]
            if letter == "Q":
                (control_x, control_y), end = points
                controls = [((x + 2 * control_x) / 3, (y + 2 * control_y) / 3) for x, y in (current_point, end)]
                letter, points = "C", [*controls, end]
            commands.append((letter, points))
            current_point = points[-1] if points else current_point
        return commands


class GlyphBox(NamedTuple):
    """Glyphs positioned on a baseline that starts at (0, 0)."""

    width: float
    glyphs: tuple[PositionedGlyph, ...] = ()

    @property
    def top(self) -> float:
        """The top edge of the glyphs' bounding box."""
        return max((y + glyph.top * scale for glyph, _, y, scale, _ in self.glyphs), default=0.0)

    @property
    def bottom(self) -> float:
        """The bottom edge of the glyphs' bounding box."""
        return min((y + glyph.bottom * scale for glyph, _, y, scale, _ in self.glyphs), default=0.0)

    @property
    def left(self) -> float:
        """The left edge of the glyphs' bounding box."""
        return min((x + glyph.left * scale for glyph, x, _, scale, _ in self.glyphs), default=0.0)

    @property
    def right(self) -> float:
        """The right edge of the glyphs' bounding box."""
        return max((x + glyph.right * scale for glyph, x, _, scale, _ in self.glyphs), default=0.0)

    def translate(self, dx: float, dy: float = 0.0) -> tuple[PositionedGlyph, ...]:
        """Return the glyphs translated by (`dx`, `dy`)."""
        return tuple([PositionedGlyph(glyph, x + dx, y + dy, scale, span) for glyph, x, y, scale, span in self.glyphs])


def _create_draw_functions() -> Any:
    """Create the HarfBuzz callbacks that append drawing commands to an outline."""
    functions = hb.DrawFuncs()
    functions.set_move_to_func(lambda x, y, commands: commands.append(("M", (round(x), round(y)))))
    functions.set_line_to_func(lambda x, y, commands: commands.append(("L", (round(x), round(y)))))
    functions.set_quadratic_to_func(lambda *arguments: arguments[4].append(("Q", tuple(map(round, arguments[:4])))))
    functions.set_cubic_to_func(lambda *arguments: arguments[6].append(("C", tuple(map(round, arguments[:6])))))
    functions.set_close_path_func(lambda commands: commands.append(("Z", ())))
    return functions


_DRAW_FUNCTIONS = _create_draw_functions()


class Font:
    """A font file, memory-mapped on first use. `embolden` is the strength of synthetic bold, in ems."""

    def __init__(self, path: str, embolden: float = 0.0) -> None:
        self.path = path
        self._embolden = embolden
        self.get_glyph = cache(self._load_glyph)
        self.has_character = cache(self._has_character)

    @cached_property
    def harfbuzz(self) -> Any:
        """The HarfBuzz font, scaled to `EM` units."""
        if not (os.path.isfile(self.path) and os.access(self.path, os.R_OK)):
            raise Error(
                f"{self.path}: cannot read this font file. Set {format_option('font')} to the path of a .ttf, "
                ".otf or .ttc file."
            )
        face = hb.Face(hb.Blob.from_file_path(self.path))
        if not {"glyf", "CFF ", "CFF2"} & set(face.table_tags):
            raise Error(
                f"{self.path}: not a font file with glyph outlines. Set {format_option('font')} to a .ttf, "
                ".otf or .ttc file."
            )
        font = hb.Font(face)
        font.scale = (EM, EM)
        if self._embolden:
            font.synthetic_bold = (self._embolden, self._embolden * 0.8, True)
        return font

    def _has_character(self, character: str) -> bool:
        index = self.harfbuzz.get_nominal_glyph(ord(character))
        # A colour font maps its characters to glyphs without outlines.
        return bool(index) and (character.isspace() or bool(self.get_glyph(index).outline))

    def _load_glyph(self, index: int) -> Glyph:
        def load_outline() -> Outline:
            commands: Outline = []
            self.harfbuzz.draw_glyph(index, _DRAW_FUNCTIONS, commands)
            return commands

        left, top, width, height = self.harfbuzz.get_glyph_extents(index) or (0, 0, 0, 0)
        return Glyph(
            self.harfbuzz.get_glyph_h_advance(index),
            (left, top + height, left + width, top),
            load_outline,
            partial(self._find_character, index),
        )

    @cached_property
    def _characters_by_glyph_index(self) -> dict[int, str]:
        code_points = sorted(self.harfbuzz.face.unicodes, reverse=True)
        return {self.harfbuzz.get_nominal_glyph(code_point): chr(code_point) for code_point in code_points}

    def _find_character(self, index: int) -> str:
        base_name, _, variant = (self.harfbuzz.get_glyph_name(index) or "").partition(".")
        if variant == "ssty":  # the script form of a prime
            index = self.harfbuzz.get_glyph_from_name(base_name)
        return self._characters_by_glyph_index.get(index, "")

    def shape_text(
        self, text: str, features: Mapping[str, int], is_right_to_left: bool = False, script: str = ""
    ) -> list[tuple[int, Any]]:
        """Return the glyph index and position of each glyph of `text`, in visual order. `text` is in one script."""
        buffer = hb.Buffer()
        buffer.add_str(text)
        buffer.direction = "rtl" if is_right_to_left else "ltr"
        buffer.language = "und"  # the machine's locale must not change a figure
        if script:
            buffer.script = script
        buffer.guess_segment_properties()
        hb.shape(self.harfbuzz, buffer, dict(features))
        return [
            (info.codepoint, position)
            for info, position in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True)
        ]


@cache
def load_bundled_font(name: str, embolden: float = 0.0) -> Font:
    """Return the font file `name` from templates/fonts."""
    return Font(str(TEMPLATE_DIRECTORY / "fonts" / name), embolden)


def is_wide(character: str) -> bool:
    """Return whether `character` is a full-width CJK character."""
    return unicodedata.east_asian_width(character) in "WF"


MATHS_FONT = load_bundled_font("STIXTwoMath-Regular.ttf")
