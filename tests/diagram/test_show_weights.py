"""--show-weights: every printed weight, input and sum is read back from the SVG, and compared with the model."""

import re
from pathlib import Path

import numpy as np
import pytest
from random_cells import generate_random_equations
from readback import list_faults, read_figure

import lstm_diagrams as ld
from lstm_diagrams.common import limits
from lstm_diagrams.ir.printer import get_sum_identifier

STYLES = ("olah", "paper")
X = [[0.5, -1.0], [2.0, 0.25], [-1.5, 1.0]]
NUMBER = r"−?\d+(?:\.\d+)?(?:e−?\d+)?"
IRREGULAR_CELL = '''
name = "Odd"
equations = """
z = sigmoid(W_z @ [h[t-1], x] - p_z * h[t-1] + b_1 - b_2)
n = tanh(W_n @ x - U_n @ h[t-1])
h = z * h[t-1] + p_n * n
"""
[weights]
W_z = [[1, 2, 3, 4], [5, 6, 7, 0.0004]]
p_z = [9, 10]
b_1 = [11, 12]
b_2 = [13, 14]
W_n = [[15, 16], [17, 18]]
U_n = [[19, 20], [21, 0]]
p_n = [0.25, 0.75]
'''


def parse_number(text):
    return float(text.replace("−", "-"))


def read_terms(panel, layer):
    """Return the printed (input, weight) pairs of `layer`. A bias has the input 1; an unweighted term has weight ±1."""
    text = next(node.text for node in panel.nodes if node.signal == layer)
    words = [word + "1" * (word in "+−") for word in text.replace(" + b_", "+b_").split()]
    numbers = [parse_number(word) for word in words if re.fullmatch(rf"\+?{NUMBER}", word)]
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def list_expected_terms(direction_trace, step, layer, unit):
    step_values, weighted_inputs, biases = direction_trace.at(step), [], []
    for name, sources, sign, *_ in direction_trace.cell.nodes[layer].terms:
        weights = sign * np.atleast_1d(direction_trace.weights[name][unit] if name else 1)
        if not sources:
            biases.append((1, weights[0]))
        elif name and direction_trace.weights[name].ndim == 2:
            weighted_inputs += zip(np.concatenate([step_values[source] for source in sources]), weights, strict=True)
        else:
            weighted_inputs.append((step_values[sources[0]][unit], weights[0]))
    return weighted_inputs + biases


def assert_panel_matches_trace(panel, direction_trace, step, unit):
    for layer in (signal for signal, node in direction_trace.cell.nodes.items() if node.op == "layer"):
        printed, total = (
            read_terms(panel, layer),
            direction_trace.at(step)[get_sum_identifier(direction_trace.cell, layer)],
        )
        row = min(unit, len(total) - 1)
        expected = list_expected_terms(direction_trace, step, layer, row)
        assert len(printed) == len(expected)
        for pair in expected:
            assert any(np.allclose(pair, actual, atol=0.0051) for actual in printed), (layer, pair, printed)
        assert sum(value * weight for value, weight in printed) == pytest.approx(total[row], abs=0.06)
        if direction_trace.cell.nodes[layer].function:
            (label,) = (
                value for value in panel.values if value.signal == get_sum_identifier(direction_trace.cell, layer)
            )
            assert label.numbers == pytest.approx(list(total) if len(total) <= 4 else [total[row]])


@pytest.mark.parametrize("style", STYLES)
def test_adder_renders_the_published_weights_and_sums(style):
    svg = ld.draw("adder", style=style, show_weights=True, step=3).to_svg()
    direction_trace, (panel,) = ld.load("adder").run().select(), read_figure(svg).panels
    assert list_faults(svg, direction_trace.cell, direction_trace.at(3)) == []
    published_weights = {"g": [1, 0, 0, 0], "i": [0, 100, 0, -10], "f": [0, 100, 0, 10], "o": [0, 0, 100, -10]}
    sums = {value.signal: value.numbers for value in panel.values}
    for (layer, weights), total in zip(published_weights.items(), (1, -10, 10, 90), strict=True):
        assert read_terms(panel, layer) == list(zip([1, 0, 1, 1], weights, strict=True))
        assert sums[get_sum_identifier(direction_trace.cell, layer)] == [total]
        assert "bias" in next(node.text for node in panel.nodes if node.signal == layer)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["lstm-peephole", "gru", "elman", "lstm-projected"])
def test_printed_weights_inputs_and_sums_match_the_model(name, style):
    trace = ld.load(name, hidden_size=2, seed=3).run(X)
    svg, direction_trace = ld.draw(trace, style=style, show_weights=True, step=1, unit=1).to_svg(), trace.select()
    assert list_faults(svg, direction_trace.cell, direction_trace.at(1), 1) == []
    assert_panel_matches_trace(read_figure(svg).panels[0], direction_trace, 1, 1)
    assert "unit 1 (0–1)" in read_figure(svg).description


def test_concatenated_inputs_factors_negated_terms_and_two_biases_are_printed(tmp_path):
    (path := tmp_path / "odd.toml").write_text(IRREGULAR_CELL)
    svg = ld.draw(path, show_weights=True, input=X, step=0, unit=1, initial={"h": [3, 4]}).to_svg()
    (panel,) = read_figure(svg).panels
    assert read_terms(panel, "z") == [(0.5, 7), (-1, 0.0004), (3, 5), (4, 6), (4, -10), (1, 12), (1, -14)]
    assert read_terms(panel, "n") == [(0.5, 17), (-1, 18), (3, -21), (4, 0)]
    assert next(node.text for node in panel.nodes if node.signal == "p_n").endswith("0.75")
    assert list_faults(svg, ld.load(path).layers[0].directions[0].cell) == []


def test_unit_option_selects_weights_without_an_input(tmp_path):
    (path := tmp_path / "odd.toml").write_text(IRREGULAR_CELL)
    for unit, weights in ((None, "15 16 −19 −20"), (-1, "17 18 −21 0")):
        (panel,) = read_figure(ld.draw(path, show_weights=True, unit=unit).to_svg()).panels
        words = next(node.text for node in panel.nodes if node.signal == "n").split()
        assert [word for word in words if re.fullmatch(NUMBER, word)] == weights.split()
    with pytest.raises(ld.Error, match="unit="):
        ld.draw(path, show_weights=True, unit=2)


def test_description_names_the_unit_of_a_narrower_layer(tmp_path):
    source = Path(ld.__file__).parents[1] / "templates/cells/lstm-projected.toml"
    (path := tmp_path / "narrow.toml").write_text(source.read_text() + "[sizes]\nh = 2\n")
    trace = ld.load(path, hidden_size=5).run(X)
    figure = read_figure(ld.draw(trace, show_weights=True, unit=4).to_svg())
    assert_panel_matches_trace(figure.panels[0], trace.select(), 2, 4)
    assert "unit 4 (0–4)" in figure.description and "unit 1 (0–1)" in figure.description


@pytest.mark.parametrize("style", STYLES)
def test_each_unrolled_cell_renders_the_values_of_its_step(style):
    svg, direction_trace = (
        ld.draw("adder", style=style, show_weights=True, unroll=2, step=3).to_svg(),
        ld.load("adder").run().select(),
    )
    assert list_faults(svg, direction_trace.cell) == []
    for panel, step in zip(read_figure(svg).panels, (2, 3), strict=True):
        assert_panel_matches_trace(panel, direction_trace, step, 0)


def test_compare_and_walkthrough_support_show_weights():
    direction_trace = ld.load("adder").run().select()
    for figure in (ld.compare("adder", show_weights=True), ld.walkthrough("adder", show_weights=True).frames[0]):
        svg = figure.to_svg()
        assert list_faults(svg, direction_trace.cell, direction_trace.at(4)) == []
        for panel in read_figure(svg).panels:
            assert_panel_matches_trace(panel, direction_trace, 4, 0)


@pytest.mark.parametrize("style", STYLES)
def test_node_positions_do_not_depend_on_step_or_unit(style):
    trace = ld.load("lstm", hidden_size=2).run([[0, 1], [-12345.678, 0.001]])
    panels = [
        read_figure(ld.draw(trace, style=style, show_weights=True, step=n, unit=n).to_svg()).panels[0] for n in (0, 1)
    ]
    assert [node.box for node in panels[0].nodes] == [node.box for node in panels[1].nodes]


@pytest.mark.parametrize(
    "options",
    [
        {"notation": "lee", "lang": "zh-Hans", "style": "paper"},
        {"notation": "olah", "theme": "classic", "focus": "forget"},
        {"notation": "greff", "gradients": True, "style": "paper", "lang": "ja"},
        {"anonymous": True, "theme": "print"},
    ],
)
def test_styling_options_cause_no_overlaps(options):
    assert list_faults(ld.draw("lstm", input=X, hidden_size=2, show_weights=True, **options).to_svg()) == []


@pytest.mark.parametrize("seed", [5, 10, 14, 19])
def test_random_cells_with_weights_render_without_faults(tmp_path, seed):
    (path := tmp_path / "random.toml").write_text(
        f'name = "R"\nequations = """\n{generate_random_equations(seed, 8)}\n"""'
    )
    trace = ld.load(path, hidden_size=2).run(X)
    for style in STYLES:
        svg = ld.draw(trace, style=style, show_weights=True).to_svg()
        assert list_faults(svg, trace.select().cell, trace.select().at(2)) == []


def test_weight_count_above_the_limit_is_rejected():
    max_weights = limits.SHOWN_WEIGHTS
    assert list_faults(ld.draw("rnn", show_weights=True, hidden_size=max_weights - 3, input_size=2).to_svg()) == []
    with pytest.raises(ld.Error, match=f"has {max_weights + 1} weights, and the limit is {max_weights}"):
        ld.draw("rnn", show_weights=True, hidden_size=max_weights - 2, input_size=2)
