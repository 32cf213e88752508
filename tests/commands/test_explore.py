"""The explorer, used in real Chromium."""

import base64
import io
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from catalogue_names import CLASSIC_CELLS
from chart_reading import find_svg_groups, list_label_texts
from readback import list_faults, read_figure

import lstm_diagrams as ld
from lstm_diagrams.common import limits
from lstm_diagrams.diagram.precision import tabulate_texts
from lstm_diagrams.exporters.png_pdf import svg_to_png
from lstm_diagrams.styling.render_context import format_value

GRU = Path(__file__).parents[1] / "models" / "torch_gru_2layer_bidir"
TEXT = 'say("hi") + f(x)'


@pytest.fixture
def explorer(visit, tmp_path):
    def open_page(subject, address="", browser=None, **options):
        return visit(ld.explore(subject, **options).save(tmp_path / "page.html"), address, **browser or {})

    return open_page


@pytest.fixture(scope="module")
def text():
    return ld.load("char-lstm").run(text=TEXT)


def run_cell(subject="lstm", units=8, steps=12, features=6):
    model = ld.load(subject, hidden_size=units, input_size=features)
    return model.run(np.random.default_rng(1).normal(size=(steps, features)))


def round_as_printed(values):
    return [float(format_value(value).replace("−", "-").replace("∞", "inf")) for value in values]


def assert_displayed_values(page, direction_trace, step, unit):
    """Both panels must hold the trace's numbers, at the printed precision."""
    cards = page.locator("#panels .value").evaluate_all(
        "cards => cards.map(({dataset, ariaLabel}) => [dataset.signal, dataset.value, ariaLabel])"
    )
    hidden_signals = page.locator("#panels .node[data-holds]").evaluate_all(
        "nodes => nodes.flatMap(({dataset}) => dataset.holds.split('; ').filter(signal => signal != dataset.signal))"
    )
    visible_signals = direction_trace.cell.nodes.keys() - set(hidden_signals)
    assert sorted(signal for signal, _, _ in cards) == sorted([*visible_signals] * 2)
    for signal, actual, words in cards:
        expected = direction_trace[signal][step].tolist()
        expected = expected if len(expected) <= 4 else [] if signal == "x" else [expected[unit]]
        assert [float(number) for number in actual.split()] == round_as_printed(expected), signal
        assert words.endswith(", ".join(map(format_value, expected)))


def list_highlighted(page):
    return set(
        page.locator(".lit").evaluate_all(
            "parts => parts.map((p) => `${p.closest('[id]').id} ${p.classList[0]} ${p.dataset.signal}`)"
        )
    )


def click_map(page, x_fraction, y_fraction, tap=False):
    box = page.locator("#heatmap").bounding_box()
    (page.touchscreen.tap if tap else page.mouse.click)(
        box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]
    )


def save_svg(page):
    with page.expect_download() as download:
        page.click("#save")
    return Path(download.value.path()).read_text("utf-8")


def test_controls_change_the_displayed_step(explorer, text):
    page, direction_trace = explorer(text, unit=1), text.select()
    assert_displayed_values(page, direction_trace, 15, 1)
    page.click("#previous")
    assert_displayed_values(page, direction_trace, 14, 1)
    page.fill("#step", "3")
    page.click("#next")
    page.fill("#unit", "23")
    assert_displayed_values(page, direction_trace, 4, 23)
    page.click("#tokens span >> nth=6")
    assert_displayed_values(page, direction_trace, 6, 23)
    assert page.inner_text("#tokens [aria-current]") == "i"
    click_map(page, 9.5 / 16, 5.5 / 24)
    assert_displayed_values(page, direction_trace, 9, 5)
    assert page.inner_text("#counter").startswith("step 9 ")
    page.reload()
    assert_displayed_values(page, direction_trace, 9, 5)


def test_all_controls_are_keyboard_accessible(explorer, text):
    page = explorer(text, step=5, unit=0)
    for keys, step, unit in [
        ("ArrowRight ArrowUp", 6, 0),
        ("ArrowDown ArrowDown ArrowLeft", 5, 2),
        ("Home ArrowLeft Shift+ArrowRight", 10, 2),
        ("End ArrowRight", 15, 2),
        ("Tab ArrowUp", 15, 3),  # in the field of the unit
        ("Tab Tab Tab Enter", 14, 3),  # on the button for the previous step
        ("Tab Tab ArrowLeft", 13, 3),  # on the slider
    ]:
        for key in keys.split():
            page.keyboard.press(key)
        assert_displayed_values(page, text.select(), step, unit)
        assert f"#step={step}&unit={unit}&" in page.url
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    signal = page.evaluate("document.activeElement.dataset.signal")
    assert f"paper value {signal}" in list_highlighted(page)
    page.keyboard.press("Escape")
    assert list_highlighted(page) == set()


def test_playback_restarts_and_stops_at_the_last_step(visit, tmp_path):
    trace = run_cell(steps=3)
    page = visit(ld.explore(trace, unit=0).save(tmp_path / "page.html"))
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    page.keyboard.press("Space")
    for step, label in [(0, "Pause"), (1, "Pause"), (2, "Play"), (2, "Play")]:
        assert_displayed_values(page, trace.select(), step, 0)
        assert page.get_attribute("#play", "aria-label") == label
        page.clock.run_for(1250)
    assert "#step=2&" in page.url


def test_url_hash_stores_the_layer_and_direction(explorer):
    trace = ld.load(GRU / "model.pth").run(np.load(GRU / "x.npy"))
    page = explorer(trace, "#step=3&unit=4&layer=0&direction=backward&signal=z", steps="2:7")
    assert_displayed_values(page, trace.select(0, "backward"), 3, 4)
    assert page.input_value("#signal") == "z"
    page.select_option("#layer", "1")
    assert_displayed_values(page, trace.select(1, "backward"), 3, 4)
    page.select_option("#direction", "forward")
    click_map(page, 0.1, 0.1)
    assert_displayed_values(page, trace.select(1, "forward"), 2, 0)
    assert page.url.endswith("#step=2&unit=0&layer=1&direction=forward&signal=z")
    page.evaluate(
        """() => new Promise((done) => {
            addEventListener("hashchange", done);
            location.hash = "step=900&unit=77&layer=8&direction=up&signal=constructor";
        })"""
    )
    assert_displayed_values(page, trace.select(1, "forward"), 6, 4)


def test_sorted_heatmap_preserves_original_unit_indices(explorer, text):
    page, cell = explorer(text, sort="variance"), text["c"]
    order = np.argsort(-cell.var(axis=0))
    assert_displayed_values(page, text.select(), 15, order[0])
    click_map(page, 0.01, 2.5 / 24)
    assert_displayed_values(page, text.select(), 0, order[2])
    png = base64.b64decode(page.get_attribute("#heatmap img", "src").partition(",")[2])
    colours = np.asarray(PIL.Image.open(io.BytesIO(png)).convert("RGB")).astype(int)
    clear = np.abs(cell.T[order]) > 0.2
    assert (np.sign(colours[..., 0] - colours[..., 2]) == np.sign(cell.T[order]))[clear].all()


def test_hover_highlights_a_signal_in_both_styles_and_the_equations(explorer, text):
    page = explorer(text, step=6, unit=0)
    for selector, signal in [
        ('#olah .wire[data-signal="f"]', "f"),
        ('#paper .node[data-signal="i * g"]', "i * g"),
        ('#olah .node[data-signal="o"]', "o"),
        ('#equations .term[data-signal="f * c[t-1]"]', "f * c[t-1]"),
        ('#equations .term[data-signal="g"]:not(.whole)', "g"),
    ]:
        box = page.locator(selector).first.bounding_box()
        page.mouse.move(box["x"] + box["width"] * (0.36 if "[t-1]" in signal else 0.5), box["y"] + box["height"] / 2)
        parts = [f"{style} {kind}" for style in ("olah", "paper") for kind in ("wire", "node", "value")]
        parts += ["paper name"] if signal in ("f", "g", "o") else []
        assert list_highlighted(page) == {f"{part} {signal}" for part in (*parts, "equations term")}
        assert page.inner_text("#tip b") == f"= {format_value(text[signal][6, 0])}"
    page.mouse.down()
    page.mouse.up()
    page.mouse.move(1, 1)
    assert "olah wire g" in list_highlighted(page)
    assert page.input_value("#signal") == "g"


@pytest.mark.parametrize(
    ("subject", "units", "options"),
    [("lstm", 3, {}), ("gru", 9, {"lang": "ja", "theme": "dark"}), ("lstm-peephole", 200, {"notation": "greff"})],
)
def test_saved_view_matches_static_figure(explorer, subject, units, options):
    trace = run_cell(subject, units)
    page = explorer(trace, steps="4:5", unit=1, **options)  # one step, so that the strips have the still's scales
    page.keyboard.press("ArrowDown")
    svg, still = save_svg(page), ld.compare(trace, step=4, unit=2, **options).to_svg()
    rounded = {signal: np.array(round_as_printed(values.tolist())) for signal, values in trace.select().at(4).items()}
    assert list_faults(svg, trace.select().cell, rounded, 2) == []
    assert [item.text for item in read_figure(svg).items] == [item.text for item in read_figure(still).items]
    actual_pixels, expected_pixels = (
        np.asarray(PIL.Image.open(io.BytesIO(svg_to_png(one, 1))), int) for one in (svg, still)
    )
    rows = slice(60, -60) if units > 10 else slice(None)  # the caption and the key keep room for more digits
    assert np.abs(actual_pixels - expected_pixels)[rows].max() < 100


def test_rounding_ties_and_extreme_values_match_static_figure(explorer, tmp_path):
    cell = tmp_path / "square.toml"
    cell.write_text('name = "Square"\nequations = "h = x * x - h[t-1] * 0"')
    x = [[0.125, -0.375, -0.001, 99.995], [999.95, -99999.5, 1e-9, -1e120], [2.5e5, 0.005, 1.005, -0.0]]
    trace = ld.load(cell, hidden_size=4).run(x)
    page = explorer(trace, unit=3)
    for step in range(3):
        page.fill("#step", str(step))
        texts = [
            [item.text for item in read_figure(svg).items]
            for svg in (save_svg(page), ld.compare(trace, step=step, unit=3).to_svg())
        ]
        assert texts[0] == texts[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tabulate_texts_matches_format_value_for_every_value(dtype):
    random = np.random.default_rng(0)
    spread = random.normal(size=3000) * 10.0 ** random.integers(-3, 8, 3000)
    values = np.array([*spread, *np.arange(-400, 400) / 200, np.inf, -np.inf, np.nan], dtype)
    texts, codes = tabulate_texts(values, format_value)
    assert [texts[code] for code in codes] == [format_value(float(value)) for value in values]


def test_arithmetic_precision_matches_static_figure(explorer):
    trace = run_cell(units=5, steps=6)
    page, refined_count = explorer(trace, unit=3), 0
    for step in range(6):
        page.fill("#step", str(step))
        texts = page.locator("#equations .arithmetic .label").evaluate_all("rows => rows.map((row) => row.ariaLabel)")
        still = ET.fromstring(ld.compare(trace, step=step, unit=3).to_svg())
        assert texts == [list_label_texts(row)[0] for row in find_svg_groups(still, "arithmetic")]
        refined_count += len(re.findall(r"\.\d{3}", " ".join(texts)))
    assert refined_count


def test_page_stores_nothing_beyond_the_printed_precision():
    x = np.random.default_rng(0).normal(size=(10, 6))
    model = ld.load("lstm", hidden_size=8, input_size=6)
    assert ld.explore(model.run(x)).to_html() == ld.explore(model.run(x + 1e-10)).to_html()


def test_page_of_128_units_and_1000_steps_is_under_6_megabytes():
    assert len(ld.explore(run_cell(units=128, steps=1000)).to_html().encode()) < 6e6


@pytest.mark.parametrize("width", [360, 700, 1400])
def test_heatmap_preserves_every_spike_at_any_width(explorer, width):
    x = np.zeros((1000, 1))
    x[np.arange(20) * 48 + 40] = 3
    page = explorer(ld.load("rnn", hidden_size=2, input_size=1).run(x), "#signal=x&step=0", browser={"width": width})
    image = np.asarray(PIL.Image.open(io.BytesIO(page.locator("#heatmap").screenshot())).convert("RGB"), int)
    row = image[len(image) // 2, 4:]
    is_spike = (row[:, 0] - row[:, 2] > 40).astype(int)
    assert (np.diff(is_spike) == 1).sum() == 20


def test_user_text_is_escaped(explorer):
    tokens = ["</script>", "<!--<script>", "<img/src=x>", "{{script}}", "__proto__", "&amp;\"'"]
    trace = ld.load("rnn", input_size=1).run(np.ones((6, 1)), tokens=tokens)
    title = "</title></h1><b>{{data}}"
    page = explorer(trace, title=title, label={"h": "</svg><i>"})
    assert page.locator("#tokens span").all_inner_texts() == tokens
    assert page.title() == title
    page.hover("#olah .value[data-signal='h']")
    assert page.locator("main b, main i, #tip i").count() == 0
    assert "".join(tokens) in [item.text for item in read_figure(save_svg(page)).items]


def test_page_runs_in_a_sandboxed_notebook_frame(visit, tmp_path, text):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<meta charset=utf-8>{ld.explore(text, unit=0)._repr_html_()}", "utf-8")
    page = visit(notebook)
    frame = page.frame_locator("iframe")
    frame.locator("#previous").click()
    page.keyboard.press("ArrowLeft")
    assert_displayed_values(frame, text.select(), 13, 0)
    assert "allow-same-origin" not in page.get_attribute("iframe", "sandbox")


def test_page_fits_a_mobile_viewport(explorer, text):
    page = explorer(text, browser={"width": 360, "has_touch": True}, lang="ja")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    olah, paper = (page.locator(f"#{style} svg").bounding_box() for style in ("olah", "paper"))
    assert olah["y"] + olah["height"] < paper["y"]
    assert min(olah["width"], paper["width"]) > 320
    click_map(page, 2.5 / 16, 7.5 / 24, tap=True)
    assert_displayed_values(page, text.select(), 2, 7)
    page.tap("#olah .value[data-signal='h']")
    tip = page.locator("#tip").bounding_box()
    assert 0 <= tip["x"] <= 360 - tip["width"]


def test_page_of_every_catalogue_cell_displays_its_values(visit, tmp_path):
    page = None
    for name in sorted(set(CLASSIC_CELLS) - {"adder"}):
        trace = run_cell(name, units=5, steps=2)
        path = ld.explore(trace, unit=4).save(tmp_path / "page.html")
        page = page or visit(path)
        page.reload()
        assert_displayed_values(page, trace.select(), 1, 4)


def test_oversized_trace_error_suggests_valid_step_range(monkeypatch):
    trace = run_cell(steps=500)
    monkeypatch.setattr(limits, "EXPLORER_NUMBERS", 10_000)
    with pytest.raises(ld.Error, match="limit of 10,000") as error:
        ld.explore(trace, steps="100:")
    stop = int(re.search(r'steps="100:(\d+)', str(error.value))[1])
    assert ld.explore(trace, steps=f"100:{stop}").to_html().startswith("<!doctype html>")
    with pytest.raises(ld.Error, match="limit"):
        ld.explore(trace, steps=f"100:{stop + 1}")


def test_invalid_option_error_contains_option_name(tmp_path):
    with pytest.raises(ld.Error, match="Choose from 0 to 1"):
        ld.explore("adder", steps=":2", step=3)
    with pytest.raises(ld.Error, match="unit=5"):
        ld.explore("adder", unit=5)
    with pytest.raises(ld.Error, match=r"\.html"):
        ld.explore("adder").save(tmp_path / "page.svg")


def test_output_is_deterministic():
    assert ld.explore("adder").to_html() == ld.explore("adder").to_html()


def test_saved_svg_preserves_pinned_highlight(explorer, text):
    page = explorer(text, "#pin=f")
    root = ET.fromstring(save_svg(page))
    for kind in ("wire", "node", "value"):
        assert {group.get("data-signal") for group in find_svg_groups(root, kind) if not group.get("opacity")} == {"f"}
    assert len(find_svg_groups(root, "halo")) == 2


def test_saved_svg_does_not_print_the_prediction_of_another_step(explorer, text):
    def get_caption(svg):
        return next(item.text for item in read_figure(svg).items if "step 4" in item.text)

    assert get_caption(ld.compare(text, step=4, unit=0).to_svg()).startswith(
        get_caption(save_svg(explorer(text, step=4, unit=0)))
    )


def test_saved_svg_contains_css_rule_for_each_dark_colour(explorer, text):
    svg = save_svg(explorer(text, theme="auto"))
    attributes = set(re.findall(r' (data-dark-\w+="#\w+")', svg))
    assert attributes
    assert all(f"[{attribute}]" in svg for attribute in attributes)
    assert not re.search("#[0-9a-f]{12}", svg)


def test_heatmap_swipe_scrolls_and_preserves_selection(explorer, text):
    page = explorer(text, step=3, unit=2, browser={"width": 390, "has_touch": True, "is_mobile": True})
    box, session = page.locator("#heatmap").bounding_box(), page.context.new_cdp_session(page)
    for index in range(12):
        point = {"x": box["x"] + 200 + index, "y": box["y"] + 120 - 10 * index}
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if index else "touchStart", "touchPoints": [point]}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("scrollY > 0")
    assert_displayed_values(page, text.select(), 3, 2)
    for control in page.locator("button:visible, select:visible, input:visible").all():
        assert min(control.bounding_box()[side] for side in ("width", "height")) >= 44


def test_heatmap_rows_are_labelled_with_unit_indices(explorer, text):
    page, order = explorer(text, sort="variance", unit=7), np.argsort(-text["c"].var(axis=0))
    heatmap, spans = page.locator("#heatmap").bounding_box(), page.locator("#units span").all()
    assert len(spans) > 3
    assert page.inner_text("#units .selected") == "7"
    for span in spans:
        box = span.bounding_box()
        row = int((box["y"] + box["height"] / 2 - heatmap["y"]) / heatmap["height"] * 24)
        assert span.inner_text() == str(order[row])


def test_backward_view_omits_left_to_right_time_description(explorer):
    page = explorer(ld.load(GRU / "model.pth").run(np.load(GRU / "x.npy")), layer=0, direction="forward")
    assert "left to right" in page.inner_text("main")
    page.select_option("#direction", "backward")
    assert "right to left" in page.inner_text("main")
    assert "left to right" not in page.inner_text("main") + save_svg(page)


def test_player_is_opaque_on_a_transparent_page(explorer):
    page = explorer("adder", transparent=True)
    script = "element => getComputedStyle(element).backgroundColor"
    assert page.locator("body").evaluate(script) == "rgba(0, 0, 0, 0)"
    assert page.locator("#player").evaluate(script) == "rgb(255, 255, 255)"
