"""Words and maths, checked on the positions of their glyphs."""

import random
import struct
import unicodedata

import pytest
from PIL import ImageFont

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.typesetting import latex_symbols
from lstm_diagrams.typesetting.fonts import MATHS_FONT, GlyphBox
from lstm_diagrams.typesetting.line_layout import Span, Typesetter, get_typesetter, parse_markup

INK = "#000000"


def typeset_maths(*sources):
    return get_typesetter().typeset_line([Span(source, INK, "maths") for source in sources], 1)


def typeset_text(text, lang="en", kind="words"):
    return get_typesetter(lang).typeset_line([Span(text, INK, kind)], 1)


def get_glyph_bounds(source):
    return [GlyphBox(0, (placed,)) for placed in typeset_maths(source).glyphs]


def get_glyph_outlines(line):
    return [placed[:4] for placed in line.glyphs]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("memory $c_t$!", ["memory ", "$c_t", "!"]),
        ("$5 and $6", None),
        ("from $5 to 6$7", None),
        ("a lone $", None),
        ("$ x $", None),
        ("R&D <b> 5%", None),
        (r"\$x\$ is $\$$", ["$x$ is ", r"$\$"]),
        ("$a$$b$", ["$a", "$b"]),
        ("$$a$$", ["$a"]),
        ("$5 buys $x$", ["$5 buys ", "$x"]),
    ],
)
def test_markup_splits_text_and_maths(text, expected):
    spans = parse_markup(text, INK)
    assert ["$" * (span.kind == "maths") + span.text for span in spans] == (expected or [text])
    assert expected or spans[0].kind == "words"


@pytest.mark.parametrize(("kind", "file"), [("words", "Inter-Regular.otf"), ("bold", "Inter-SemiBold.otf")])
def test_text_width_matches_freetype(kind, file):
    font = ImageFont.truetype(TEMPLATE_DIRECTORY / "fonts" / file, 1000)
    _, top, _, bottom = font.getbbox("hidden gulp", anchor="ls")
    line = typeset_text("hidden gulp", kind=kind)
    assert line.width == pytest.approx(font.getlength("hidden gulp") / 1000, rel=0.005)
    assert (line.ascent, line.descent) == pytest.approx((-top / 1000, bottom / 1000), abs=0.003)


def test_digits_have_equal_advance_widths():
    for kind in ("words", "bold"):
        assert len({typeset_text(f"−{n / 100:.2f}", kind=kind).width for n in range(1000)}) == 1


def test_shaping_result_is_shared_across_sizes_and_colours():
    small, large = (
        get_typesetter().typeset_line([Span("gate", colour)], size) for colour, size in ((INK, 1), ("#ff0000", 2))
    )
    assert small.glyphs is large.glyphs
    assert large[:3] == tuple(2 * length for length in small[:3])


def test_each_language_prefers_its_font_and_falls_back_to_the_others():
    assert typeset_text("骨", "ja").glyphs[0].glyph.outline != typeset_text("骨", "zh-Hans").glyphs[0].glyph.outline
    for lang in ("en", "ja", "zh-Hans", "zh-Hant", "ko", "fr"):
        assert len(typeset_text("忘却ゲート遗忘门遺忘門망각（σ）ж⊗", lang, "bold").glyphs) == 18
    assert get_glyph_outlines(typeset_text("遗忘门")) == get_glyph_outlines(typeset_text("遗忘门", "zh-Hans"))


def test_nfd_text_has_the_same_glyphs_as_nfc():
    assert get_glyph_outlines(typeset_text(unicodedata.normalize("NFD", "ゲート 망각 é"))) == get_glyph_outlines(
        typeset_text("ゲート 망각 é")
    )


def test_missing_character_error_names_the_code_point():
    for line in (typeset_text, typeset_maths):
        with pytest.raises(Error, match=r"U\+0E01 THAI CHARACTER KO KAI.*font="):
            line("aก")


def test_whitespace_and_unsupported_characters_are_made_printable():
    shown = get_typesetter().make_printable("a b\n\tก門\0\u200d\ud800")
    assert shown == "a␣b↵⇥U+0E01門U+0000U+200DU+D800"
    assert len(typeset_text(shown).glyphs) == len(shown)


def test_user_font_adds_characters_and_shapes_right_to_left(tmp_path):
    # Renumber the bundled font's characters, so that its Latin letters stand for Hebrew ones.
    font = bytearray((TEMPLATE_DIRECTORY / "fonts" / "Inter-Regular.otf").read_bytes())
    start = struct.unpack_from(">I", font, font.index(b"cmap") + 8)[0]
    table = struct.pack(">HHHHI", 0, 1, 3, 10, 12) + struct.pack(">HHIIIIII", 12, 0, 28, 0, 1, 0x5D0, 0x5D2, 5)
    font[start : start + len(table)] = table
    (tmp_path / "mine.otf").write_bytes(font)
    setter = Typesetter("en", [str(tmp_path / "mine.otf")])

    def get_glyphs(text):
        return [placed.glyph for placed in setter.typeset_line([Span(text)], 1).glyphs]

    assert len(set(get_glyphs("אבג"))) == 3
    assert get_glyphs("x אב 12 ג y") == [get_glyphs(character)[0] for character in "xג12באy"]
    assert get_glyphs("אב x 1.5 ג!") == [get_glyphs(character)[0] for character in "!גx1.5בא"]
    line = setter.typeset_line([Span("א "), Span("h", kind="maths"), Span(" ב")], 1)
    assert [glyph.span for glyph in sorted(line.glyphs, key=lambda glyph: glyph.x)] == [2, 1, 0]
    with pytest.raises(Error, match="HEBREW"):
        typeset_text("א")


def test_invalid_font_file_is_rejected(tmp_path):
    (tmp_path / "text.ttf").write_text("no font")
    for name, message in (("text.ttf", "not a font"), ("absent.ttf", "cannot read"), ("", "cannot read")):
        with pytest.raises(Error, match=message):
            get_typesetter("en", (str(tmp_path / name),))


def test_maths_spacing_matches_tex_rules():
    def measure_extra_width(source):
        return 18 * (
            typeset_maths(source).width - typeset_maths("".join(f"{{{character}}}" for character in source)).width
        )

    sources = ("a+b", "a=b", "a,b", "-a", "a=-b", "(-a)", "a⊗b", "a+")
    assert [measure_extra_width(source) for source in sources] == pytest.approx([8, 10, 3, 0, 10, 0, 8, 0])
    assert typeset_maths("h_{t-1}").width == pytest.approx(typeset_maths("h_{t{-}1}").width)


def test_consecutive_maths_spans_form_one_formula():
    line = typeset_maths(r"c_t", "=", r"\left(f", r"\otimes", r"c\right)")
    assert get_glyph_outlines(line) == get_glyph_outlines(typeset_maths(r"c_t=\left(f\otimes c\right)"))
    assert [placed.span for placed in line.glyphs] == [0, 0, 1, 2, 2, 3, 4, 4]


def test_number_in_a_text_span_is_spaced_as_an_operand():
    line = get_typesetter().typeset_line([Span("1"), Span("+", INK, "maths"), Span("2")], 1)
    assert line.width == pytest.approx(typeset_text("12").width + typeset_maths("+").width + 8 / 18)


@pytest.mark.parametrize(
    ("source", "drawn"),
    [
        (r"xh1\sigma\Sigma\phi\partial", "𝑥ℎ1𝜎Σ𝜙𝜕"),
        (r"\mathrm{x}\mathbf{W1}\boldsymbol{x\sigma}\mathcal{LA}\mathbb{RE}\mathit{x}", "x𝐖𝟏𝒙𝝈ℒ𝒜ℝ𝔼𝑥"),
        (r"\tanh-*\%\{", "tanh−∗%{"),
    ],
)
def test_alphabet_commands_select_unicode_variants(source, drawn):
    expected = [MATHS_FONT.get_glyph(MATHS_FONT.harfbuzz.get_nominal_glyph(ord(character))) for character in drawn]
    assert [placed.glyph for placed in typeset_maths(source).glyphs] == expected


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ("σ⊙x≤1", r"\sigma\odot x\le1"),
        ("c̃_t", r"\tilde{c}_t"),
        ("ĥ", r"\hat h"),
        ("c′", r"c^\prime"),
        ("門", r"\text{門}"),
    ],
)
def test_maths_accepts_literal_unicode_characters(typed, command):
    assert get_glyph_outlines(typeset_maths(typed)) == get_glyph_outlines(typeset_maths(command))


def test_scripts_are_scaled_and_shifted():
    assert [placed.scale for placed in typeset_maths("x_{i_j}").glyphs] == [1, 0.7, 0.55]
    base, sub, sup = get_glyph_bounds("W_f^l")
    assert sub.left < base.right - 100 and sup.left > base.right - 20
    assert sub.bottom < 0 and sub.top + 100 < sup.bottom


@pytest.mark.parametrize("accent", latex_symbols.ACCENTS)
@pytest.mark.parametrize("letter", "chC")
def test_accent_is_positioned_above_its_base(accent, letter):
    base, mark = get_glyph_bounds(f"{accent} {letter}")
    assert 30 < mark.bottom - base.top < 150
    assert base.left < (mark.left + mark.right) / 2 < base.right


def test_fractions_roots_and_brackets_fit_their_content():
    opening, over, bar, under, _ = get_glyph_bounds(r"\left(\frac{h}{g}\right)")
    assert over.bottom > bar.top > bar.bottom > under.top
    assert bar.left < over.left and over.right < bar.right
    assert opening.top > get_glyph_bounds("(")[0].top
    sign, bar, letter = get_glyph_bounds(r"\sqrt{h}")
    assert bar.top == pytest.approx(sign.top) and bar.bottom > letter.top and bar.right > letter.right


def test_formula_converts_to_plain_text():
    assert typeset_maths(r"c_t=\tanh(W c_{t-1})+\frac{1}{a+b}").plain == "c_t = tanh(Wc_t−1) + 1/(a + b)"
    assert typeset_text(" a  <b> ").plain == " a  <b> "


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (r"\sigam", r"Did you mean '\\sigma'"),
        (r"\softmax", "operatorname"),
        ("h_{t", "closing } is missing"),
        ("h}", "is unmatched"),
        (r"\left(x", r"closing \\right"),
        ("x_a_b", "two subscripts"),
        ("x^", "needs an argument"),
        ("\tilde{c}", "backslash was lost"),
        ("\nabla", "backslash was lost"),
        pytest.param("{" * 500, "nested deeper", id="deep"),
        pytest.param("x" * (limits.LINE_LENGTH + 1), "limit", id="long"),
    ],
)
def test_invalid_latex_error_names_the_cause(source, message):
    with pytest.raises(Error, match=message):
        typeset_maths(source)


def test_random_maths_is_rejected_or_fits_its_bounding_box():
    chance = random.Random(1)
    common = [*"{}{}__^^'xW1+-=()[]. 門\u0303\0\\", r"\frac", r"\sqrt", r"\left(", r"\right)", r"\text", r"\!"]
    rare = [
        *latex_symbols.SYMBOLS,
        *latex_symbols.ACCENTS,
        *latex_symbols.ALPHABETS,
        *latex_symbols.BRACKET_HEIGHTS,
        *latex_symbols.SPACES,
    ]
    drawn = 0
    for _ in range(4000):
        source = " ".join(chance.choice(chance.choice([common, common, rare])) for _ in range(chance.randint(0, 8)))
        try:
            line = typeset_maths(source)
        except Error:
            continue
        drawn += 1
        assert min(line[:3]) >= 0
        for glyph, x, y, scale, _ in line.glyphs:
            for _, points in glyph.outline:
                if points:
                    assert -2 <= x + points[-2] * scale <= line.width * 1000 + 2, source
                    assert -line.descent * 1000 - 2 <= y + points[-1] * scale <= line.ascent * 1000 + 2, source
    assert drawn > 1000


def test_wrapping_preserves_text_and_breaks_only_at_allowed_positions():
    text = "The gate $f_t + g$ forgets. 重みは乱数（シード8）。値は、ステップの最後。 망각 게이트 입니다"
    spans = parse_markup(text, INK)
    for tenths in range(45, 200, 4):
        lines = get_typesetter("ja").wrap_lines(spans, 1, tenths / 10)
        plains = [line.plain for line in lines]
        assert all(line.width <= tenths / 10 for line in lines)
        assert "".join(plains).replace(" ", "") == get_typesetter().typeset_line(spans, 1).plain.replace(" ", "")
        assert not any(plain[0] in " 。、）ーッ" or plain[-1] in " （" for plain in plains)
        for whole in ("f_t + g", "forgets.", "게이트"):
            assert any(whole in plain for plain in plains)


def test_wrapping_handles_newlines_long_words_and_empty_text():
    def wrap_text(text, width):
        return [line.plain for line in get_typesetter().wrap_lines(parse_markup(text, INK), 1, width)]

    assert wrap_text("a\nb c", 99) == ["a", "b c"]
    assert wrap_text("00000", 1.5) == ["00", "00", "0"]
    assert wrap_text("$a+b$ c", 0.1) == ["a + b", "c"]
    assert wrap_text("", 1) == [""]
