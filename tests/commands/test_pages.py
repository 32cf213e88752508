"""The explorer and the animated SVG as a reader sees them, in Chromium and in Firefox. Both prefer the dark scheme."""

import io
import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from firefox import wait_until

import lstm_diagrams as ld
from lstm_diagrams.styling.render_context import format_value

ROOT = Path(__file__).parents[2]
# The font size in pixels of each line with a slot. Its matrix scales glyphs of 1000 units.
FONT_SIZES = (
    """[...document.querySelectorAll("#drawing [data-line] > g")].map((line) => 1000 * line.getScreenCTM().a)"""
)


@pytest.fixture(scope="module")
def trace():
    return ld.load("char-lstm").run(text='say("hi") + f(x)')


@pytest.fixture(scope="module")
def explorer_path(trace, tmp_path_factory):
    return ld.explore(trace, step=6, unit=0).save(tmp_path_factory.mktemp("pages") / "explorer.html")


def get_box(page, selector):
    return page.evaluate(f"document.querySelector(`{selector}`).getBoundingClientRect().toJSON()")


def click_element(page, selector):
    page.evaluate(f"document.querySelector(`{selector}`).scrollIntoView({{block: 'center'}})")
    box = get_box(page, selector)
    page.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def list_highlighted_values(page):
    return page.evaluate("[...document.querySelectorAll('.value.lit')].map((card) => card.dataset.signal)")


def read_pixels(page):
    return np.asarray(PIL.Image.open(io.BytesIO(page.take_screenshot())).convert("RGB"), int)


def open_html(page, path, body):
    path.write_text(f"<!doctype html><meta charset=utf-8><body style='margin:0;background:#808080'>{body}", "utf-8")
    page.open(path.as_uri(), 900)


@pytest.mark.parametrize(("width", "is_stacked"), [(390, True), (600, True), (900, True), (1400, False)])
def test_numbers_are_correct_and_at_least_11_pixels(any_page, explorer_path, trace, width, is_stacked):
    any_page.open(explorer_path.as_uri(), width)
    any_page.press("ArrowLeft")
    any_page.press("ArrowDown")
    labels = any_page.evaluate("[...document.querySelectorAll('.value[data-signal=c]')].map((card) => card.ariaLabel)")
    assert [label.split(" = ")[1] for label in labels] == [format_value(trace["c"][5, 1])] * 2
    assert min(any_page.evaluate(FONT_SIZES)) >= 10.99
    assert (get_box(any_page, "#olah")["bottom"] < get_box(any_page, "#paper")["top"]) == is_stacked
    assert any_page.evaluate(
        "[...document.querySelectorAll('html, .viewport')].every((box) => box.scrollWidth <= box.clientWidth + 1)"
    )


@pytest.mark.parametrize("selector", ["#paper .name[data-signal=f]", "#equations .term[data-signal=f]"])
def test_clicking_a_gate_name_pins_it_across_a_reload(any_page, explorer_path, selector):
    any_page.open(explorer_path.as_uri(), 1400)
    next_label = f"document.querySelector('{selector}').nextElementSibling.ariaLabel"
    assert any_page.evaluate(next_label) == "forget gate"
    click_element(any_page, selector)
    any_page.click(1, 1)
    any_page.reload()
    assert list_highlighted_values(any_page) == ["f", "f"]
    any_page.press("Escape")
    assert list_highlighted_values(any_page) == []
    assert "pin" not in any_page.evaluate("location.hash")


def test_focus_is_not_covered_by_the_player(any_page, explorer_path):
    any_page.open(explorer_path.as_uri(), 900)
    any_page.evaluate("document.querySelectorAll('#olah .value')[1].focus()")
    any_page.evaluate(f"scrollBy(0, {get_box(any_page, '#olah .value')['top']})")
    any_page.press("Shift+Tab")
    assert any_page.evaluate("document.activeElement === document.querySelector('#olah .value')")
    assert get_box(any_page, "#olah .value")["top"] >= get_box(any_page, "#player")["bottom"]


def test_documented_and_notebook_iframes_resize_to_page_height(any_page, explorer_path, trace):
    any_page.open(explorer_path.as_uri(), 900)
    expected_height = get_box(any_page, "body")["height"]
    documented = re.search("<iframe.*</iframe>", (ROOT / "docs/live.md").read_text("utf-8"), re.DOTALL)[0]
    open_html(any_page, explorer_path.with_name("article.html"), documented + ld.explore(trace)._repr_html_())
    assert expected_height > 1500
    for selector in ("iframe", "iframe + iframe"):
        wait_until(lambda selector=selector: abs(get_box(any_page, selector)["height"] - expected_height) < 60)


def test_explorer_auto_theme_matches_dark_theme_in_dark_scheme(any_page, tmp_path):
    screenshots = []
    for theme in ("auto", "dark"):
        path = ld.explore("mlstm", input=np.eye(3), theme=theme).save(tmp_path / f"{theme}.html")
        any_page.open(path.as_uri() + "#pin=f", 1900)
        any_page.evaluate("document.getAnimations().forEach((animation) => animation.finish())")
        screenshots.append(read_pixels(any_page))
    assert np.abs(screenshots[0] - screenshots[1]).max() <= 8


def test_animated_svg_plays_in_img_element_and_applies_colour_scheme(any_page, tmp_path):
    ld.animate("adder", theme="auto").save(tmp_path / "adder.svg")
    open_html(any_page, tmp_path / "article.html", "<img src='adder.svg' width=600>")
    first_pixels = read_pixels(any_page)
    assert first_pixels[3, 3].max() < 40
    wait_until(lambda: (np.abs(read_pixels(any_page) - first_pixels) > 100).sum() > 300)
