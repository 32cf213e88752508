"""The theme `auto` is the light or the dark figure, by the reader's scheme, and an inline SVG fits its page."""

import io

import numpy as np
import PIL.Image
import pytest

import lstm_diagrams as ld

X = [[1, 0], [0, 1]]
FIGURES = {
    "draw": lambda theme: ld.draw("gru", input=X, equations=True, theme=theme),
    "heatmap": lambda theme: ld.heatmap("gru", input=X, theme=theme),
    "matrix": lambda theme: ld.draw("gla", input=X, theme=theme, editable_text=True),
}


@pytest.fixture
def take_screenshot(chromium, tmp_path):
    def take(figure, scheme, markup):
        figure.save(tmp_path / "figure.svg")
        (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{markup.format(svg=figure.to_svg())}", "utf-8")
        with chromium.new_page(viewport={"width": 400, "height": 300}, color_scheme=scheme) as page:
            page.goto((tmp_path / "page.html").as_uri())
            return np.asarray(PIL.Image.open(io.BytesIO(page.screenshot(full_page=True))))

    return take


@pytest.mark.parametrize("kind", FIGURES)
@pytest.mark.parametrize(
    ("markup", "scheme", "expected_theme"),
    [
        ("<img src=figure.svg width=380>", "dark", "dark"),
        ("{svg}", "dark", "dark"),
        ("{svg}", "light", "light"),
        ("<body data-md-color-scheme=slate>{svg}", "light", "dark"),
        ("<body data-md-color-scheme=default>{svg}", "dark", "light"),
    ],
)
def test_auto_theme_applies_preferred_colour_scheme(take_screenshot, kind, markup, scheme, expected_theme):
    actual, expected = (take_screenshot(FIGURES[kind](theme), scheme, markup) for theme in ("auto", expected_theme))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("kind", "suffix"), [("draw", ".png"), ("heatmap", ".png"), ("draw", ".dot"), ("matrix", ".tex")]
)
def test_auto_theme_is_light_in_other_formats(kind, suffix):
    assert FIGURES[kind]("auto").to_bytes(suffix) == FIGURES[kind]("light").to_bytes(suffix)


def test_inline_svg_shrinks_to_its_column_and_ignores_the_pages_stroke(take_screenshot):
    plain = take_screenshot(ld.draw("lstm"), "light", "{svg}")
    styled = take_screenshot(ld.draw("lstm"), "light", "<style>svg {{ stroke: red }}</style>{svg}")
    assert plain.shape[:2] == (300, 400)
    np.testing.assert_array_equal(styled, plain)
