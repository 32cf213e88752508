"""Lay out a parsed formula by TeX's rules, with the metrics of the font's OpenType MATH table."""

from functools import cache, lru_cache
from typing import NamedTuple

import uharfbuzz as hb

from lstm_diagrams.typesetting.fonts import EM, MATHS_FONT, Glyph, GlyphBox, Outline, PositionedGlyph, is_wide
from lstm_diagrams.typesetting.latex_parser import Atom, AtomList
from lstm_diagrams.typesetting.latex_symbols import ACCENTS, BRACKET_HEIGHTS, SPACES, apply_alphabet
from lstm_diagrams.typesetting.shaping import FontStack

_SCALES = (1.0, 0.7, 0.55)  # text, script, and script of a script
_TEX_CLASSES = ("ord", "op", "bin", "rel", "open", "close", "punct", "inner")
# The space between two atom classes in eighteenths of an em (The TeXbook, chapter 18). Scripts keep those marked +.
_GAPS = (
    "0 +3 4 5 0 0 0 3",
    "+3 +3 0 5 0 0 0 3",
    "4 4 0 0 4 0 0 4",
    "5 5 0 0 5 0 0 5",
    "0 0 0 0 0 0 0 0",
    "0 +3 4 5 0 0 0 3",
    "3 3 0 3 3 3 3 3",
    "3 +3 4 5 3 0 3 3",
)
_ACCENT_GAP = 62


class _Nucleus(NamedTuple):
    """A box, and the index of the glyph whose italic correction and kerning position its scripts (0 for none)."""

    box: GlyphBox
    glyph_index: int = 0


@cache
def _get_math_constant(name: str) -> int:
    return int(MATHS_FONT.harfbuzz.get_math_constant(hb.OTMathConstant[name]))


@cache
def _get_atom_spacing(left: str, right: str, in_script: bool) -> float:
    entry = _GAPS[_TEX_CLASSES.index(left)].split()[_TEX_CLASSES.index(right)]
    return 0.0 if in_script and entry[0] != "+" else int(entry) * EM / 18


@cache
def _find_glyph_index(character: str, alphabet: str | None) -> int:
    """Return the glyph index of `character` in the maths font, or 0 if a text font should draw it."""
    form = apply_alphabet(character, alphabet)
    if is_wide(form) or not MATHS_FONT.has_character(form):
        return 0
    if form == "′":  # only its script form is made to be raised
        return MATHS_FONT.shape_text(form, {"ssty": 1}, script="Zmth")[0][0]
    return int(MATHS_FONT.harfbuzz.get_nominal_glyph(ord(form)))


@lru_cache(maxsize=256)
def _create_rule_glyph(width: int, height: int) -> Glyph:
    outline: Outline = [("M", (0, 0)), ("L", (width, 0)), ("L", (width, height)), ("L", (0, height)), ("Z", ())]
    return Glyph(width, (0, 0, width, height), lambda: outline)


def _create_bar(x: float, y: float, width: float, scale: float, span: int) -> PositionedGlyph:
    return PositionedGlyph(
        _create_rule_glyph(round(width), round(_get_math_constant("FRACTION_RULE_THICKNESS") * scale * 0.8)),
        x,
        y,
        1.0,
        span,
    )


def _lay_out_glyph(index: int, scale: float, span: int) -> GlyphBox:
    glyph = MATHS_FONT.get_glyph(index)
    return GlyphBox(glyph.advance * scale, () if glyph.is_blank else (PositionedGlyph(glyph, 0.0, 0.0, scale, span),))


def _lay_out_delimiter(character: str, height: float, scale: float, span: int) -> GlyphBox:
    """Return the smallest variant of a bracket or radical that is at least `height` tall, centred on the maths axis."""
    if not character:
        return GlyphBox(0.0)
    index = _find_glyph_index(character, None)
    for variant in MATHS_FONT.harfbuzz.get_math_glyph_variants(index, "TTB"):
        index = variant.glyph
        if variant.advance * scale >= height:
            break
    glyph = MATHS_FONT.get_glyph(index)
    box = _lay_out_glyph(index, max(scale, height / (glyph.top - glyph.bottom)), span)
    return GlyphBox(box.width, box.translate(0, _get_math_constant("AXIS_HEIGHT") * scale - (box.top + box.bottom) / 2))


def _get_italic_correction(index: int, scale: float) -> float:
    return float(MATHS_FONT.harfbuzz.get_math_glyph_italics_correction(index) * scale) if index else 0.0


def _resolve_tex_classes(atoms: AtomList) -> list[str]:
    """Return the TeX class of each atom except spaces. A binary operator without two operands becomes ordinary."""
    classes = ["open", *(atom.tex_class for atom in atoms if atom.kind != "space"), "close"]
    for index in range(1, len(classes) - 1):
        is_unary = classes[index - 1] not in ("ord", "close", "inner") or classes[index + 1] in (
            "rel",
            "close",
            "punct",
        )
        if classes[index] == "bin" and is_unary:
            classes[index] = "ord"
    return classes


class MathsLayout:
    """Lays out formulas. `level` is 0 in text, 1 in a script and 2 in a nested script."""

    def __init__(self, font_stack: FontStack) -> None:
        self._font_stack = font_stack

    def lay_out_atoms(self, atoms: AtomList, level: int = 0) -> GlyphBox:
        """Lay out `atoms` from left to right."""
        return self._join_boxes(atoms, [self._lay_out_atom(atom, level) for atom in atoms], level)

    def _join_boxes(self, atoms: AtomList, boxes: list[GlyphBox], level: int) -> GlyphBox:
        classes = _resolve_tex_classes(atoms)
        glyphs: list[PositionedGlyph] = []
        cursor_x, index = 0.0, 0
        for atom, box in zip(atoms, boxes, strict=True):
            if atom.kind != "space":
                cursor_x += _get_atom_spacing(classes[index], classes[index + 1], level > 0) * _SCALES[level]
                index += 1
            glyphs += box.translate(cursor_x)
            cursor_x += box.width
        return GlyphBox(cursor_x, tuple(glyphs))

    def _lay_out_atom(self, atom: Atom, level: int) -> GlyphBox:
        base = self._lay_out_base(atom, level)
        if atom.sub or atom.sup:
            return self._lay_out_scripts(atom, base, level)
        return GlyphBox(base.box.width + _get_italic_correction(base.glyph_index, _SCALES[level]), base.box.glyphs)

    def _lay_out_base(self, atom: Atom, level: int) -> _Nucleus:
        scale = _SCALES[level]
        if atom.size_command:
            return _Nucleus(_lay_out_delimiter(atom.text, BRACKET_HEIGHTS[atom.size_command] * scale, scale, atom.span))
        if atom.kind == "symbol" and (index := _find_glyph_index(atom.text, atom.alphabet)):
            return _Nucleus(_lay_out_glyph(index, scale, atom.span), index)
        match atom.kind:
            case "symbol" | "text":
                return _Nucleus(self._font_stack.shape_text(atom.text, "serif", atom.span, scale))
            case "space":
                return _Nucleus(GlyphBox(SPACES[atom.text] * EM / 18 * scale))
            case "accent":
                return self._lay_out_accent(atom, level)
            case "fraction":
                return _Nucleus(self._lay_out_fraction(atom, level))
            case "root":
                return _Nucleus(self._lay_out_root(atom, level))
            case "fence":
                return _Nucleus(self._lay_out_fence(atom.parts[0], level))
        return self._lay_out_nucleus(atom.parts[0], level)

    def _lay_out_nucleus(self, atoms: AtomList, level: int) -> _Nucleus:
        """Lay out `atoms`, keeping the glyph index if they are a single symbol."""
        if len(atoms) == 1 and not (atoms[0].sub or atoms[0].sup):
            return self._lay_out_base(atoms[0], level)
        return _Nucleus(self.lay_out_atoms(atoms, level))

    def _lay_out_scripts(self, atom: Atom, base: _Nucleus, level: int) -> GlyphBox:
        scale, box = _SCALES[level], base.box
        sub, sup = (self.lay_out_atoms(script or (), min(level + 1, 2)) for script in (atom.sub, atom.sup))
        shift_down = max(
            _get_math_constant("SUBSCRIPT_SHIFT_DOWN") * scale,
            sub.top - _get_math_constant("SUBSCRIPT_TOP_MAX") * scale,
        )
        shift_up = max(
            _get_math_constant("SUPERSCRIPT_SHIFT_UP") * scale,
            _get_math_constant("SUPERSCRIPT_BOTTOM_MIN") * scale - sup.bottom,
        )
        if not base.glyph_index and atom.kind != "text":
            shift_down = max(shift_down, -box.bottom)
            shift_up = max(shift_up, box.top - 1.6 * _get_math_constant("SUPERSCRIPT_BASELINE_DROP_MAX") * scale)
        if sub.glyphs and sup.glyphs:
            missing_gap = max(
                0,
                _get_math_constant("SUB_SUPERSCRIPT_GAP_MIN") * scale
                - (shift_up + sup.bottom)
                + (sub.top - shift_down),
            )
            shift_down, shift_up = shift_down + missing_gap / 2, shift_up + missing_gap / 2
        sub_x, sup_x = box.width, box.width + _get_italic_correction(base.glyph_index, scale)
        if base.glyph_index:
            sub_x += (
                MATHS_FONT.harfbuzz.get_math_glyph_kerning(base.glyph_index, hb.OTMathKern.BOTTOM_RIGHT, 0)
                * scale
                * 0.85
            )
        if atom.kind == "accent":
            sup_x = max(sup_x, box.right)
        ends = [x + script.width for x, script in ((sub_x, sub), (sup_x, sup)) if script.glyphs]
        width = max([box.width, *ends]) + _get_math_constant("SPACE_AFTER_SCRIPT") * scale
        return GlyphBox(width, box.glyphs + sub.translate(sub_x, -shift_down) + sup.translate(sup_x, shift_up))

    def _lay_out_accent(self, atom: Atom, level: int) -> _Nucleus:
        scale = _SCALES[level]
        box, index = self._lay_out_nucleus(atom.parts[0], level)
        height = max(box.top, _get_math_constant("ACCENT_BASE_HEIGHT") * scale) + _ACCENT_GAP * scale
        if atom.text == "\\overline":
            bar = _create_bar(box.left, height + _ACCENT_GAP * scale, box.right - box.left, scale, atom.span)
            return _Nucleus(GlyphBox(box.width, (*box.glyphs, bar)), index)
        mark = MATHS_FONT.harfbuzz.get_nominal_glyph(ord(ACCENTS[atom.text]))
        if not index and atom.text.startswith(("\\wide", "\\over")):
            forms = MATHS_FONT.harfbuzz.get_math_glyph_variants(mark, "LTR")
            mark = [mark, *(form.glyph for form in forms if form.advance * scale <= box.width)][-1]
        centre = MATHS_FONT.harfbuzz.get_math_glyph_top_accent_attachment(index) * scale if index else box.width / 2
        glyph = MATHS_FONT.get_glyph(mark)
        x, y = centre - (glyph.left + glyph.right) / 2 * scale, height - glyph.bottom * scale
        return _Nucleus(GlyphBox(box.width, (*box.glyphs, PositionedGlyph(glyph, x, y, scale, atom.span))), index)

    def _lay_out_fraction(self, atom: Atom, level: int) -> GlyphBox:
        scale = _SCALES[level]
        numerator, denominator = (self.lay_out_atoms(part, min(level + 1, 2)) for part in atom.parts)
        axis, thickness = (
            _get_math_constant("AXIS_HEIGHT") * scale,
            _get_math_constant("FRACTION_RULE_THICKNESS") * scale,
        )
        clearance, margin = 2 * thickness, 70 * scale
        shift_up = max(_get_math_constant("STACK_TOP_SHIFT_UP") * scale, axis + clearance - numerator.bottom)
        shift_down = max(_get_math_constant("STACK_BOTTOM_SHIFT_DOWN") * scale, denominator.top + clearance - axis)
        width = max(numerator.width, denominator.width, 0) + 4 * margin
        bar = _create_bar(margin, axis - 0.4 * thickness, width - 2 * margin, scale, atom.span)
        return GlyphBox(
            width,
            (
                *numerator.translate((width - numerator.width) / 2, shift_up),
                bar,
                *denominator.translate((width - denominator.width) / 2, -shift_down),
            ),
        )

    def _lay_out_root(self, atom: Atom, level: int) -> GlyphBox:
        scale = _SCALES[level]
        inner, degree = self.lay_out_atoms(atom.parts[0], level), self.lay_out_atoms(atom.parts[1], 2)
        thickness = _get_math_constant("RADICAL_RULE_THICKNESS") * scale
        top = max(inner.top, 700 * scale) + _get_math_constant("RADICAL_VERTICAL_GAP") * scale + thickness
        sign = _lay_out_delimiter("√", top - inner.bottom, scale, atom.span)
        x = max(0.0, degree.width - sign.width / 2)
        start = x + sign.width
        bar = PositionedGlyph(
            _create_rule_glyph(round(max(inner.width, 0) + thickness), round(thickness)),
            start,
            top - thickness,
            1,
            atom.span,
        )
        degree_y = top - 0.4 * (sign.top - sign.bottom)
        glyphs = (*degree.translate(0, degree_y), *sign.translate(x, top - sign.top), bar, *inner.translate(start))
        return GlyphBox(start + bar.glyph.advance + thickness, glyphs)

    def _lay_out_fence(self, atoms: AtomList, level: int) -> GlyphBox:
        scale = _SCALES[level]
        boxes = [self._lay_out_atom(atom, level) for atom in atoms[1:-1]]
        axis = _get_math_constant("AXIS_HEIGHT") * scale
        half_height = max((max(box.top - axis, axis - box.bottom) for box in boxes if box.glyphs), default=0.0)
        # As in TeX, a bracket may fall a little short, so that a subscript alone does not enlarge it.
        opening, closing = (
            _lay_out_delimiter(atom.text, 1.7 * half_height - 150 * scale, scale, atom.span)
            for atom in (atoms[0], atoms[-1])
        )
        return self._join_boxes(atoms, [opening, *boxes, closing], level)
