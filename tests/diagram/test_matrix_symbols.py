"""The symbols, value labels and arithmetic of cells with matrices, read back from the SVG."""

import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from readback import read_figure

import lstm_diagrams as ld
from lstm_diagrams.styling.translations import load_message_catalogue

STYLES = ("olah", "paper", "graph")
X = np.random.default_rng(0).normal(0, 1.5, (4, 3))
DELTA_RULE = """
q = W_q @ x
k = l2_norm(W_k @ x)
v = W_v @ x
beta = sigmoid(W_beta @ x)
e = v - S[t-1] @ k
S = S[t-1] + outer(e, beta * k)
o = S @ q
"""
CONVOLUTIONAL = "f = sigmoid(conv(W_f, x) + b_f)\nh = f * h[t-1] + tanh(conv(W_g, x))"


def create_delta_rule(column_count=3):
    return ld.Cell.from_equations(DELTA_RULE, sizes={"beta": 1, "k": column_count})


def run_delta_rule(row_count=4, column_count=3):
    return ld.load(create_delta_rule(column_count), hidden_size=row_count, input_size=3, seed=1).run(X)


def run_convolutional():
    cell = ld.Cell.from_equations(CONVOLUTIONAL, sizes={"x": [2, 5, 6]})
    return ld.load(cell, hidden_size=3).run(np.random.default_rng(1).normal(size=(3, 2, 5, 6)))


def find_groups(svg, kind):
    return {group.get("data-signal"): group for group in ET.fromstring(svg).iter() if group.get("class") == kind}


def get_stroke_widths(group):
    return {float(element.get("stroke-width")) for element in group.iter() if element.get("stroke-width")}


def read_value_labels(figure):
    return {value.signal: value for value in read_figure(figure.to_svg()).panels[0].values}


def read_tile_signs(group, shape):
    """Return red minus blue for each tile of the heat map in `group`, in row-major order."""
    tiles = []
    for path in group.iterfind("{*}path"):
        if not path.get("stroke"):
            red, _, blue = bytes.fromhex(path.get("fill")[1:])
            corners = re.findall(r"M(-?[\d.]+)[ ,]?(-?[\d.]+)", path.get("d"))
            tiles += [(float(y), float(x), red - blue) for x, y in corners]
    return np.array([balance for *_, balance in sorted(tiles)]).reshape(shape)


def assert_tiles_show(group, values):
    balances = read_tile_signs(group, values.shape).ravel()[np.argsort(values, axis=None)]
    assert (np.diff(balances) >= 0).all() and balances[0] < balances[-1]


@pytest.mark.parametrize("style", STYLES)
def test_wire_widths_distinguish_matrices_vectors_and_scalars(style):
    wires = find_groups(ld.draw(create_delta_rule(), style=style).to_svg(), "wire")
    matrix, vector, number = (get_stroke_widths(wires[signal]) for signal in ("S[t-1]", "v", "beta"))
    assert len(matrix) == 3 and max(matrix) > 4 * max(vector) and max(vector) > max(number)


@pytest.mark.parametrize("style", STYLES)
def test_matrix_products_are_tiles_without_a_circle(style):
    nodes = find_groups(ld.draw(create_delta_rule(), style=style).to_svg(), "node").values()
    tiles = [node for node in nodes if node.get("data-op") in ("outer", "matvec")]
    assert sorted(tile.get("data-op") for tile in tiles) == ["matvec", "matvec", "outer"]
    assert all(tile.find("{*}circle") is None and len(tile) > 9 for tile in tiles)


def test_single_unit_cell_has_no_thin_wires():
    wires = find_groups(ld.draw("adder").to_svg(), "wire")
    assert get_stroke_widths(wires["i"]) == get_stroke_widths(find_groups(ld.draw("lstm").to_svg(), "wire")["i"])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("row_count", "column_count"), [(4, 3), (7, 2), (6, 6)])
def test_matrix_label_has_the_selected_row_and_a_heatmap_of_the_values(style, row_count, column_count):
    trace = run_delta_rule(row_count, column_count)
    figure = ld.draw(trace, style=style, step=2, unit=1)
    labels = read_value_labels(figure)
    assert labels["S"].numbers == pytest.approx(trace["S"][2, 1])
    assert labels["S[t-1]"].numbers == pytest.approx(trace["S"][1, 1])
    assert_tiles_show(find_groups(figure.to_svg(), "value")["S"], trace["S"][2])


def test_key_and_query_labels_have_a_range_even_if_width_equals_unit_count():
    trace = run_delta_rule(6, 6)
    labels = read_value_labels(ld.draw(trace, unit=2))
    assert labels["k"].numbers == labels["q"].numbers == []
    assert labels["v"].numbers == pytest.approx([trace["v"][-1, 2]])


def test_gradient_label_of_a_matrix_has_the_selected_row():
    trace = run_delta_rule()
    labels = read_value_labels(ld.draw(trace, gradients=True, unit=3))
    assert labels["S"].numbers == pytest.approx(trace.select().gradients(3)["S"][3, 3])


def test_large_matrix_is_drawn_in_a_bounded_number_of_tiles():
    svg = ld.draw(run_delta_rule(70, 50)).to_svg()
    assert read_tile_signs(find_groups(svg, "value")["S"], (32, 32)).any()
    assert "largest magnitude of its block" in svg


def test_image_label_renders_the_selected_channel():
    trace = run_convolutional()
    labels = find_groups(ld.draw(trace, unit=2).to_svg(), "value")
    assert_tiles_show(labels["h"], trace["h"][-1, 2])
    assert_tiles_show(labels["x"], trace["x"][-1, 0])


def test_printed_row_arithmetic_evaluates_to_the_printed_result():
    rows = find_groups(ld.draw(run_delta_rule(), equations=True, unit=1).to_svg(), "arithmetic")
    for signal in ("e", "S", "o"):
        text = next(group.get("aria-label") for group in rows[signal] if group.get("aria-label"))
        text = re.sub(r"\[(.*?)\]", lambda match: f"array([{','.join(match[1].split())}])", text)
        result, expression = text.translate(str.maketrans("−⊗⋅", "-*@")).split("=")
        expected = eval(result, {"array": np.array})
        assert eval(expression, {"array": np.array}) == pytest.approx(expected, abs=0.00501)


@pytest.mark.parametrize("lang", ["en", "ja", "ko", "zh-Hans", "zh-Hant"])
def test_legend_explains_matrix_symbols_by_default(lang):
    texts = {item.text for item in read_figure(ld.draw(create_delta_rule(), lang=lang).to_svg()).outside.labels}
    assert texts >= {load_message_catalogue(lang)(f"key_{key}") for key in ("matrix", "outer", "matvec", "scalar")}


def test_show_weights_rejects_kernels_and_matrix_parameters():
    with pytest.raises(ld.Error, match=r"W_. is a kernel"):
        ld.draw(run_convolutional(), show_weights=True)
    cell = ld.Cell.from_equations("S = A * S[t-1] + outer(x, W @ x)\nh = S @ (U @ x)", parameters={"A": "matrix"})
    with pytest.raises(ld.Error, match="A is a matrix"):
        ld.draw(cell, show_weights=True)


def test_show_weights_prints_the_layers_of_a_matrix_cell():
    trace = run_delta_rule(2, 2)
    nodes = {
        node.signal: node.text
        for node in read_figure(ld.draw(trace, show_weights=True, unit=1).to_svg()).panels[0].nodes
    }
    for weight in trace.select().weights["W_v"][1]:
        assert f"{weight:.2f}".replace("-", "−")[:-1] in nodes["v"]


@pytest.mark.parametrize(("symbol", "printed"), [("⊙", "⊙"), ("⊗", "⊗"), ("∘", "∘"), ("*", "∗")])
@pytest.mark.parametrize(("notation", "default"), [(None, "⊗"), ("greff", "⊙")])
def test_product_symbol_option_changes_only_the_product_sign(symbol, printed, notation, default):
    def read_texts(**options):
        figure = read_figure(ld.draw("lstm", equations=True, notation=notation, **options).to_svg())
        return [item.text.replace(" ", "") for item in figure.items]  # each sign has its own spacing

    before, after = read_texts(), read_texts(product_symbol=symbol)
    assert any(default in text for text in before)
    assert sorted(after) == sorted(text.replace(default, printed) for text in before)


@pytest.mark.parametrize("style", STYLES)
def test_computed_parameter_has_value_label_and_legend_omits_hidden_signals(style):
    trace = ld.load("mamba", hidden_size=3, input_size=3).run(X)
    figure = ld.draw(trace, style=style, unit=1)
    assert read_value_labels(figure)["A"].numbers == pytest.approx(-np.exp(trace.select().weights["A_log"][1]))
    assert not any("log" in label.text for label in read_figure(figure.to_svg()).outside.labels)
