"""The order of mixed text. As in UAX #9, capitals stand for right-to-left letters; "LSTM" is written "lstm"."""

import pytest

import lstm_diagrams as ld
from lstm_diagrams.typesetting.bidi import is_right_to_left, list_visual_order, resolve_levels

TO_HEBREW = str.maketrans("ABCDEFG", "אבגדהוז")


@pytest.mark.parametrize(
    ("logical", "expected"),
    [
        ("AB lstm CD", "DC lstm BA"),
        ("lstm AB CD!", "!DC BA lstm"),
        ("AB 0.25 CD 10%", "10% DC 0.25 BA"),
        ("AB CD lstm (v2)", "lstm (v2) DC BA"),
        ("AB (lstm) CD", "DC )lstm( BA"),  # shaping mirrors the brackets
        ("AB, step 4 of 9", "BA, step 4 of 9"),
        ("one two three AB 1.5 CD.", "one two three DC 1.5 BA."),
    ],
)
def test_mixed_direction_text_has_the_expected_visual_order(logical, expected):
    text = logical.translate(TO_HEBREW)
    order = list_visual_order(resolve_levels(text, int(is_right_to_left(text))))
    assert "".join(logical[index] for index in order) == expected


@pytest.mark.parametrize("token", ["สวัสดี", "مرحبا", "नमस्ते"])
def test_token_without_font_coverage_produces_a_hint(token):
    (note,) = ld.draw(ld.load("rnn", input_size=1).run([[1], [0]], tokens=["門", token])).notes
    assert f"U+{ord(token[0]):04X}" in note
    assert "font=" in note


def test_tokens_with_font_coverage_produce_no_hint():
    assert ld.draw(ld.load("rnn", input_size=1).run([[1], [0]], tokens=["門", "é\n"])).notes == ()
