"""Matrices, images, several inputs, input names and resets in heatmaps, networks, animations and the explorer."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest
from catalogue_names import MODERN_CELLS
from chart_reading import find_svg_groups, list_label_texts, read_step_scale
from heatmap_reading import decode_colours, find_panels, read_colour_bar, read_pixels
from readback import list_faults, read_figure

import lstm_diagrams as ld

MATRIX_CELL = ld.Cell.from_equations(
    "k = W_k @ x\nv = W_v @ x\nq = W_q @ x\na = sigmoid(W_a @ x)\nS = a * S[t-1] + outer(v, k)\nh = S @ q",
    sizes={"k": 3, "v": 6, "a": 1},
)
IMAGE_CELL = ld.Cell.from_equations(
    "f = sigmoid(conv(W_f, x))\nh = f * h[t-1] + tanh(conv(W, x))", sizes={"x": [2, 3, 3], "h": 5}
)
TWO_INPUT_CELL = ld.Cell.from_equations("h = tanh(W @ x + V @ gap + U @ h[t-1])", inputs=["x", "gap"], sizes={"x": 2})


def run_cell(cell, step_count=7):
    model = ld.load(cell)
    return model.run(np.random.default_rng(0).normal(size=(step_count, model.input_size or 3)))


def assert_panel_shows(panel, expected):
    """Assert that the pixels of `panel` decode to `expected`, which is steps × rows."""
    (band,), (low, high, _) = find_svg_groups(panel, "rows"), read_colour_bar(panel)
    image, (step_count, row_count) = read_pixels(band), expected.shape
    actual = decode_colours(panel, image[:: image.shape[0] // row_count, :: image.shape[1] // step_count])
    np.testing.assert_allclose(actual.T, expected.clip(low, high), atol=(high - low) / 127)


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "weather.csv").write_text("rain,wind <m/s>,hours\n1,2,3\n0,1,2\n2,0,1\n")
    return path


def test_heatmap_renders_root_mean_square_of_each_matrix_row():
    trace = run_cell(MATRIX_CELL)
    svg = ld.heatmap(trace).to_svg()
    assert list_faults(svg) == [] and "root mean square of each unit's 3 entries" in read_figure(svg).description
    assert_panel_shows(find_panels(svg)["S"], np.sqrt((trace["S"] ** 2).mean(axis=2)))
    assert read_colour_bar(find_panels(svg)["S"])[0] == 0


def test_heatmap_renders_mean_of_each_gate_channel():
    trace = run_cell(IMAGE_CELL)
    assert_panel_shows(find_panels(ld.heatmap(trace).to_svg())["f"], trace["f"].mean(axis=(2, 3)))


@pytest.mark.parametrize(("cell", "signal"), [(MATRIX_CELL, "S"), (IMAGE_CELL, "h")])
def test_unit_selects_a_row_or_a_channel(cell, signal):
    trace = run_cell(cell)
    svg = ld.heatmap(trace, unit=4).to_svg()
    assert list_faults(svg) == []
    assert_panel_shows(find_panels(svg)[signal], trace[signal][:, 4].reshape(7, -1))


@pytest.mark.parametrize("name", MODERN_CELLS)
def test_charts_and_networks_of_modern_cells_have_no_overlaps(name):
    trace = run_cell(name)
    figures = [ld.heatmap(trace), ld.heatmap(trace, unit=1), ld.heatmap(trace, sort="memory"), ld.gradients(trace)]
    for figure in (*figures, ld.network(trace), ld.network(name, depth=2, bidirectional=True)):
        assert list_faults(figure.to_svg()) == []


def test_sort_ranks_matrix_rows_by_their_root_mean_square():
    trace = run_cell(MATRIX_CELL)
    (band,) = find_svg_groups(find_panels(ld.heatmap(trace, sort="variance").to_svg())["S"], "rows")
    expected = np.argsort(-np.sqrt((trace["S"] ** 2).mean(axis=2)).var(axis=0))
    assert band.get("data-units").split() == list(map(str, expected))


def test_heatmap_input_rows_are_labelled_with_column_names(table):
    panels = find_panels(ld.heatmap(TWO_INPUT_CELL, input=table, signals="x,gap,h").to_svg())
    assert list_label_texts(find_svg_groups(panels["x"], "rows")[0])[:2] == ["rain", "wind <m/s>"]
    assert list_label_texts(find_svg_groups(panels["gap"], "rows")[0])[0] == "hours"
    assert list_label_texts(find_svg_groups(panels["h"], "rows")[0])[0] == "0"


@pytest.mark.parametrize("command", [ld.draw, ld.network])
def test_input_value_label_contains_column_names(command, table):
    figure = command("gru", input=table)
    assert list_faults(figure.to_svg()) == []
    values = [value for placed in figure.diagrams for value in placed.diagram.values if value.label.names]
    assert {value.label.signal for value in values} == {"x"}
    assert [line.plain for line in values[0].label.names] == ["rain", "wind <m/s>", "hours"]


def test_network_input_label_contains_values_of_all_inputs(table):
    values = read_figure(ld.network(TWO_INPUT_CELL, input=table, unroll=3).to_svg()).outside.values
    assert [value.numbers for value in values if value.signal == "x"] == [[1, 2, 3], [0, 1, 2], [2, 0, 1]]


@pytest.mark.parametrize(("is_backward", "boundary"), [(False, 3.5), (True, 4.5)])
def test_reset_is_marked_before_its_step(is_backward, boundary):
    model = ld.load("gru", input_size=1)
    direction = model.layers[0].directions[0]._replace(is_backward=is_backward, resets={4: {"h": np.zeros(3)}})
    trace = model.replace(layers=(model.layers[0]._replace(directions=(direction,)),)).run(np.ones((8, 1)))
    svg = ld.heatmap(trace, signals="h").to_svg()
    root = ET.fromstring(svg)
    positions = [float(group[0].get("d")[1:].split()[0]) for group in find_svg_groups(root, "reset")]
    assert read_step_scale(svg, in_plot=True)(np.array(positions)) == pytest.approx([boundary] * 2, abs=0.02)
    assert not find_svg_groups(ET.fromstring(ld.heatmap(trace, steps="5:").to_svg()), "reset")


def test_network_rail_renders_selected_matrix_row():
    trace = run_cell(MATRIX_CELL)
    figure = read_figure(ld.network(trace, unroll=2, unit=4).to_svg())
    rows = [value.numbers for value in figure.outside.values if value.signal == "S"]
    np.testing.assert_allclose(rows, trace["S"][-2:, 4])
    assert any("row 4" in label.text for label in figure.outside.labels)


def test_timeline_bars_are_the_root_mean_square_of_the_selected_row():
    trace = run_cell(MATRIX_CELL)
    root = ET.fromstring(ld.animate(trace, unit=4).to_svg())
    columns = [group for group in find_svg_groups(root, "token") if group.get("data-step")]
    heights = np.array([float(column.findall("{*}rect")[-1].get("height")) for column in columns])
    expected = np.sqrt((trace["S"][:, 4] ** 2).mean(axis=1))
    np.testing.assert_allclose(heights / heights.max(), expected / expected.max(), atol=0.02)


def test_explorer_matrix_row_fills_match_static_figure(visit, tmp_path):
    trace = run_cell(MATRIX_CELL)
    page = visit(ld.explore(trace, unit=4).save(tmp_path / "page.html"))
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowUp")
    card, expected = page.locator('#panels .value[data-signal="S"]').first, trace["S"][5, 3]
    assert list(map(float, card.get_attribute("data-value").split())) == pytest.approx(expected, abs=0.0051)
    outlines = card.locator(".tiles path").evaluate_all("paths => paths.map((path) => path.getAttribute('d'))")
    assert sum(outline.count("M") for outline in outlines) == 6 * 3
    row_text = "\u2002".join(f"{value:z.2f}".replace("-", "−") for value in expected)
    arithmetic = page.locator('#equations .arithmetic[data-signal="S"] .label').first.get_attribute("aria-label")
    assert arithmetic.startswith(f"[{row_text}]")


def test_explorer_redraws_an_image_for_each_channel(visit, tmp_path):
    page = visit(ld.explore(run_cell(IMAGE_CELL), unit=4).save(tmp_path / "page.html"))
    tiles = page.locator('#panels .value[data-signal="h"] .tiles').first
    before = tiles.inner_html()
    page.keyboard.press("ArrowUp")
    assert tiles.inner_html() != before and tiles.inner_html().count("M") == 3 * 3
