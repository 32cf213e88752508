"""Downsampling, gradient scales and printed arithmetic, read back from the SVG."""

import math
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from chart_reading import find_svg_groups, list_label_texts, read_curve_points, read_value_scale
from heatmap_reading import decode_colours, find_panels, read_colour_bar, read_pixels
from readback import list_faults, read_figure
from svg_ink import parse_numbers

import lstm_diagrams as ld
from lstm_diagrams.diagram import fan_in
from lstm_diagrams.equations.cell_file import list_built_in_cells

WORKSHEET = Path(__file__).parents[1] / "models" / "worksheet.json"


def parse_svg(figure):
    return ET.fromstring(figure.to_svg())


def run_with_input(x):
    return ld.load("rnn", hidden_size=2, input_size=x.shape[1]).run(x)


def decode_input_heatmap(x):
    panel = find_panels(ld.heatmap(run_with_input(x), signals="x").to_svg())["x"]
    (band,) = find_svg_groups(panel, "rows")
    column_count = math.ceil(x.shape[0] / int(band.get("data-steps-per-column")))
    row_count, image = math.ceil(x.shape[1] / int(band.get("data-units-per-row"))), read_pixels(band)
    return decode_colours(panel, image[:: image.shape[0] // row_count, :: image.shape[1] // column_count])


def read_bar_heights(root, signal):
    """Return the signed heights of a strip's bars, as shares of the longest."""
    card = next(card for card in find_svg_groups(root, "value") if card.get("data-signal") == signal)
    paths = [path.get("d") for path in card.findall("{*}path")]
    segments = [
        parse_numbers(segment)
        for path in paths
        if path.count("M") > 1 or "C" not in path
        for segment in path.split("M")
    ]
    heights = {bar[0]: bar[1] - bar[3] for bar in reversed(segments) if len(bar) == 4 and bar[0] == bar[2]}
    return np.array(list(heights.values())) / max(map(abs, heights.values()))


@pytest.mark.parametrize("command", [ld.draw, ld.network])
def test_wide_bar_chart_preserves_proportions_and_a_single_outlier(command):
    x = np.where(np.random.default_rng(0).permutation(1024) < 287, 1.0, 0.1)
    x[500] = -1
    figure = command(run_with_input(x[None]))
    heights = read_bar_heights(parse_svg(figure), "x")
    assert len(heights) == 128
    assert (heights > 0.9).mean() == pytest.approx(0.28, abs=0.01)
    assert (heights < -0.9).sum() == 1
    assert any("a bar is 1/128" in text for text in list_label_texts(parse_svg(figure)))


@pytest.mark.parametrize(("unit_count", "has_bar_per_unit"), [(128, True), (129, False)])
def test_legend_describes_what_each_bar_represents(unit_count, has_bar_per_unit):
    texts = " ".join(list_label_texts(parse_svg(ld.draw("gru", hidden_size=unit_count, input=[[1.0]]))))
    assert ("one bar per unit" in texts) == has_bar_per_unit
    assert ("sorted by value" in texts) != has_bar_per_unit


@pytest.mark.parametrize("shape", [(1000, 1), (3000, 1), (4001, 3), (4, 3000)])
def test_heatmap_preserves_alternating_signs(shape):
    cells = decode_input_heatmap(3.0 * (-1) ** np.indices(shape).sum(axis=0))
    assert (abs(cells) == 3).all()
    assert (cells > 0).mean() == pytest.approx(0.5, abs=0.03)
    signs = "".join("+" if cell > 0 else "-" for cell in (cells[0] if shape[0] > shape[1] else cells[:, 0]))
    assert "+++++" not in signs and "-----" not in signs


@pytest.mark.parametrize("shape", [(5000, 8), (8, 5000), (1500, 1500)])
def test_heatmap_preserves_proportions(shape):
    cells = decode_input_heatmap((np.random.default_rng(0).random(shape) < 0.28).astype(float))
    assert (cells > 0.5).mean() == pytest.approx(0.28, abs=0.025)


@pytest.mark.parametrize("shape", [(10_000, 1), (1, 4000), (1500, 1500)])
def test_heatmap_preserves_every_spike(shape):
    x = np.random.default_rng(0).normal(0, 0.05, shape)
    x.flat[np.arange(20) * (x.size // 21) + 7] = [1, -1] * 10
    cells = decode_input_heatmap(x)
    assert (cells > 0.9).sum() == (cells < -0.9).sum() == 10


def test_line_plot_renders_mean_between_minimum_and_maximum():
    x = (np.arange(5000) % 10 < 3).astype(float)[:, None]
    (plot,) = find_svg_groups(parse_svg(ld.heatmap(run_with_input(x), signals="x", unit=0)), "plot")
    np.testing.assert_allclose(
        read_value_scale(plot)(read_curve_points(find_svg_groups(plot, "mean")[0])[1]), 0.3, atol=0.01
    )


def test_sort_by_variance_clips_no_unit():
    panel = find_panels(ld.heatmap("char-lstm", sort="variance").to_svg())["c"]
    assert read_colour_bar(panel)[1] >= abs(ld.load("char-lstm").run()["c"]).max()


def test_suggested_step_range_resolves_token_limit_warning():
    text = "say(x) " * 40
    steps = re.search(r'steps="(\d+:\d+)"', ld.heatmap("char-lstm", text=text, signals="c").notes[0])[1]
    assert not ld.heatmap("char-lstm", text=text, signals="c", steps=steps).notes


def list_bands(panel):
    return [path for group in find_svg_groups(panel, "gradient") for path in group.findall("{*}path")]


def test_chain_has_one_gradient_scale():
    weights = {"W": [[1.0]], "U": [[0.5]], "b": [0.0]}
    figure = ld.draw("rnn", weights=weights, input=np.zeros((5, 1)), unroll=5, gradients=True)
    widths = [
        max((float(path.get("stroke-width")) for path in list_bands(panel)), default=0)
        for panel in find_svg_groups(parse_svg(figure), "panel")
    ]
    np.testing.assert_allclose(np.divide(widths, widths[-1]), [0, 0, 0.25, 0.5, 1], atol=0.01)


def test_gradient_band_differs_from_diff_highlight():
    root = parse_svg(ld.compare("lstm", "lstm-peephole", input=[[1.0], [2.0]], gradients=True))
    gradient_colours = {path.get("stroke") for path in list_bands(root)}
    mark_colours = {path.get("stroke") for mark in find_svg_groups(root, "mark") for path in mark.findall("{*}path")}
    assert gradient_colours and mark_colours and not gradient_colours & mark_colours
    assert {"only in this cell", "wider band: larger gradient"} <= set(list_label_texts(root))


def assert_equation_holds(text):
    result, _, expression = text.replace("−", "-").replace("⊗", "*").replace("σ", "sigmoid").partition("=")
    functions = {"sigmoid": lambda v: 1 / (1 + math.exp(-v)), "tanh": math.tanh, "exp": math.exp, "abs": abs}
    functions |= {"ReLU": lambda v: max(v, 0), "log": math.log}
    tolerance = 0.50001 * 10.0 ** -len(result.strip().partition(".")[2])
    assert not expression or abs(eval(expression, functions) - float(result)) <= tolerance, text


@pytest.mark.parametrize("cell", sorted({"lstm", "gru", "rnn", "lstm-peephole", "mgu"} & set(list_built_in_cells())))
def test_printed_arithmetic_is_numerically_correct(cell):
    trace = ld.load(cell, hidden_size=3).run(np.random.default_rng(0).normal(0, 3, (12, 2)))
    rows = find_svg_groups(ET.fromstring(ld.animate(trace, equations=True).to_svg()), "arithmetic")
    texts = [text for row in rows for text in list_label_texts(row)]
    assert len(texts) >= 12
    for text in texts:
        assert_equation_holds(text)


def test_large_state_increases_printed_gate_precision():
    figure = ld.draw("lstm", weights=str(WORKSHEET), input=[6.034], initial={"c": 100}, equations=True)
    texts = [list_label_texts(row)[0] for row in find_svg_groups(parse_svg(figure), "arithmetic")]
    assert any(re.search(r"0\.982\d+ ⊗ 100\.0", text) for text in texts)
    for text in texts:
        assert_equation_holds(text)


@pytest.fixture
def fan_texts(monkeypatch):
    """Record the texts of each drawn layer's weights, which the SVG holds only as outlines."""
    recorded, draw_fan = {}, fan_in.FanInDiagram._draw_terms

    def record_fan(fan, *arguments):
        shapes = draw_fan(fan, *arguments)
        texts = (shape.line.plain.replace("−", "-") for shape in shapes if hasattr(shape, "line"))
        recorded[fan.node.signal] = [text for text in texts if re.fullmatch(r"-?[\d.]+", text)]
        return shapes

    monkeypatch.setattr(fan_in.FanInDiagram, "_draw_terms", record_fan)
    return recorded


def test_explicit_weights_are_printed_verbatim(fan_texts):
    svg = ld.draw("lstm", weights=str(WORKSHEET), input=[2], show_weights=True).to_svg()
    assert list_faults(svg) == []
    assert "3.005" in [item.text for item in read_figure(svg).items]
    assert fan_texts["o"] == ["2", "1.5", "0", "0", "1", "0.005"]
    assert fan_texts["g"] == ["2", "2", "0", "0.125", "1", "-1"]


@pytest.mark.parametrize("seed", range(4))
def test_printed_weighted_terms_equal_printed_sum(fan_texts, seed):
    trace = ld.load("rnn", hidden_size=2, seed=seed).run(np.random.default_rng(seed).normal(0, 5, (3, 2)))
    ld.draw(trace, show_weights=True, unit=0)
    inputs, weights = np.array(fan_texts["h"], float).reshape(-1, 2).T
    total = next(trace[signal][-1, 0] for signal in trace if "@" in signal and "+" in signal)
    assert abs(inputs @ weights - round(total, 2)) <= 0.005001


def test_lee_notation_prints_the_sum_in_its_row():
    figure = ld.draw("lstm", weights=str(WORKSHEET), input=[2], equations=True, notation="lee")
    rows = {
        row.get("data-signal"): list_label_texts(row)[0] for row in find_svg_groups(parse_svg(figure), "arithmetic")
    }
    assert rows["f"] == "2.00"
    assert "b_f = 2.00" in read_figure(figure.to_svg()).description


@pytest.mark.parametrize("command", [ld.gradients, ld.heatmap, ld.animate, ld.network, ld.explore])
def test_output_does_not_depend_on_text_after_the_steps(command):
    """The gradient flows back from the last step, so for `gradients` only the words are compared."""
    results = [command("char-lstm", text=f"hello {secret}", steps="0:5") for secret in ("secret", "hidden")]
    if command is ld.gradients:
        assert "“hello…”" in results[0].to_svg() and "secret" not in results[0].to_svg()
    else:
        first, second = (result.to_bytes(".html" if command is ld.explore else ".svg") for result in results)
        assert first == second


def test_stored_language_file_cannot_label_a_sampled_value_as_a_mean(tmp_path):
    path = tmp_path / "language.toml"
    path.write_text('pooled_steps = "Mean of {count}."\npooled_unevenly = "Mean of {count}."')
    assert (
        "one of its 2 steps" in read_figure(ld.heatmap("rnn", input=np.ones((600, 1)), lang=path).to_svg()).description
    )
