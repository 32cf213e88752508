"""Themes: contrast by WCAG 2, and hues under the colour blindness of Machado, Oliveira and Fernandes (2009)."""

from itertools import combinations

import numpy as np
import pytest

from lstm_diagrams.common.errors import Error
from lstm_diagrams.styling.theme import SignalColours, load_theme, mix_colours

THEMES = ["light", "dark", "print", "classic"]
ROLE_HUES = ["forget", "input", "candidate", "output", "memory", "hidden"]
EXTRA_HUES = ["extra1", "extra2", "extra3", "extra4"]
VISION_MATRICES = {
    "normal": np.eye(3),
    "protanopia": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deuteranopia": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.01182, 0.04294, 0.968881]],
    "tritanopia": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.3039]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def convert_to_linear_rgb(colour):
    channels = np.array(list(bytes.fromhex(colour[1:]))) / 255
    return np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)


def compute_contrast(a, b):
    darker, lighter = sorted(TO_XYZ[1] @ convert_to_linear_rgb(colour) + 0.05 for colour in (a, b))
    return lighter / darker


def convert_to_lab(colour, vision):
    xyz = TO_XYZ @ np.clip(np.array(VISION_MATRICES[vision]) @ convert_to_linear_rgb(colour), 0, 1) / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def compute_distance(a, b, vision):
    return np.linalg.norm(convert_to_lab(a, vision) - convert_to_lab(b, vision))


def test_contrast_and_distance_match_reference_values():
    assert compute_contrast("#000000", "#ffffff") == pytest.approx(21)
    assert compute_contrast("#767676", "#ffffff") == pytest.approx(4.54, abs=0.01)
    assert convert_to_lab("#ff0000", "normal") == pytest.approx([53.24, 80.09, 67.2], abs=0.1)
    assert (
        compute_distance("#c93a28", "#5f8a20", "deuteranopia")
        < 10
        < 80
        < compute_distance("#c93a28", "#5f8a20", "normal")
    )


@pytest.mark.parametrize("name", THEMES)
def test_text_has_sufficient_contrast_on_every_background(name):
    theme = load_theme(name)
    backgrounds = [theme.background, theme.body, theme.lane, theme.card]
    plain_colours = [theme.ink, theme.muted, theme.key, theme.accent, theme.negative, theme.positive]
    for line, text in [*theme.hues.values(), *zip(plain_colours, plain_colours, strict=True)]:
        for background in [*backgrounds, theme.tint_colour(line), theme.tint_colour(text)]:
            assert compute_contrast(text, background) >= 4.5, (text, background)
        assert compute_contrast(line, theme.background) >= 3, line
    for fill in filter(None, (theme.layer_fill, theme.operation_fill)):
        assert all(
            compute_contrast(text, fill) >= 4.5 for text in [theme.ink, *(hue.text for hue in theme.hues.values())]
        )


@pytest.mark.parametrize("name", ["light", "dark"])
@pytest.mark.parametrize("vision", VISION_MATRICES)
def test_hues_are_distinguishable_under_each_colour_vision(name, vision):
    theme = load_theme(name)
    for a, b in combinations(ROLE_HUES + EXTRA_HUES, 2):
        assert compute_distance(theme.hues[a].line, theme.hues[b].line, vision) >= (12 if b in EXTRA_HUES else 20), (
            a,
            b,
        )
    assert compute_distance(theme.negative, theme.positive, vision) >= 40


def test_print_theme_is_greyscale_and_only_classic_theme_fills_by_kind():
    theme = load_theme("print")
    colours = [*filter(None, theme[1:-1]), *(colour for hue in theme.hues.values() for colour in hue)]
    assert all(colour[1:3] == colour[3:5] == colour[5:] for colour in colours)
    assert [name for name in THEMES if load_theme(name).layer_fill] == ["classic"]


def test_mix_colours_interpolates_and_clamps():
    assert [mix_colours("#000000", "#ff8040", t) for t in (-1, 0, 0.25, 1, 2)] == [
        "#000000",
        "#000000",
        "#402010",
        "#ff8040",
        "#ff8040",
    ]


def test_theme_file_overrides_only_specified_keys(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('base = "dark"\nink = "#FA0"\n[hues]\nforget = "#AABBCC"\ninput.line = "#123"\n')
    dark = load_theme("dark")
    hues = {
        **dark.hues,
        "forget": SignalColours("#aabbcc", "#aabbcc"),
        "input": SignalColours("#112233", dark.hues["input"].text),
    }
    assert load_theme(str(path)) == dark._replace(name="mine", ink="#ffaa00", hues=hues)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('backgrund = "#fff"', "Did you mean 'background'"),
        ('ink = "red"', "ink: 'red' is not a colour"),
        ("ink = 3", "not a colour"),
        ("ink = '#fff\" onload=\"x'", "not a colour"),
        ('base = "drak"', "Did you mean 'dark'"),
        ("hues = 1", "must be a table"),
        ('hues.forgot = "#fff"', "Did you mean 'forget'"),
        ('hues.forget.lines = "#fff"', "Did you mean 'line'"),
        ("ink = #fff", "not valid TOML"),
    ],
)
def test_invalid_theme_file_is_rejected_with_the_cause(tmp_path, text, message):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(Error, match=f"mine.toml.*{message}"):
        load_theme(str(path))


def test_unknown_theme_error_includes_a_suggestion():
    with pytest.raises(Error, match="Did you mean 'classic'"):
        load_theme("clasic")
