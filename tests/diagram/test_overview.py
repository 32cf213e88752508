"""--overview: the wires read back from the SVG equal the edges of the collapsed graph."""

from pathlib import Path

import numpy as np
import pytest
from readback import list_faults, read_figure
from readback_wires import read_wire_edges

import lstm_diagrams as ld
from lstm_diagrams.ir.collapse import collapse_subgraphs

STYLES = ("olah", "paper")
X = [[0.5, -1.0], [2.0, 0.25], [-1.5, 1.0]]
OTHER_LETTERS = """
keep = sigmoid(W_1 @ x + b_1)
put = sigmoid(U_2 @ out[t-1] + b_2)
new = relu(W_3 @ [out[t-1], x])
store = put * new + store[t-1] * keep
out = tanh(store)
y = softmax(W_y @ out)
"""
PLAIN = "f = sigmoid(W_f @ x + U_f @ h[t-1])\ng = tanh(W_g @ x + U_g @ h[t-1])\nc = f * c[t-1] + g\n"


def write_cell_file(directory, equations, output="h"):
    (path := directory / "cell.toml").write_text(
        f'name = "Own"\noutput = "{output}"\nequations = """\n{equations}\n"""'
    )
    return path


def read_overview(subject, **options):
    svg = ld.draw(subject, overview=True, **options).to_svg()
    assert list_faults(svg) == []
    return read_figure(svg)


def build_expected_edges(cell, layers, box, memories):
    into_layers = {(source, layer) for layer in layers for source in cell.nodes[layer].inputs}
    return into_layers | {(signal, box) for signal in (*layers, *(f"{memory}[t-1]" for memory in memories))}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("name", "gates"),
    [
        ("lstm", ""),
        ("lstm", "fio"),
        ("lstm-peephole", "fio"),
        ("lstm-lee", ""),
        ("lstm-lee", "fio"),
        ("lstm-coupled", "fo"),
        ("lstm-1997", "io"),
        ("lstm-projected", "fio"),
    ],
)
def test_edges_and_values_match_the_cell(name, gates, style):
    trace = ld.load(name, hidden_size=2).run(X)
    (panel,) = read_overview(trace, style=style, step=1, focus="gates" if gates else None).panels
    assert sorted(node.signal for node in panel.nodes) == sorted("gh" + gates)
    assert read_wire_edges(panel) == build_expected_edges(trace.select().cell, "g" + gates, "h", "c")
    assert {value.signal for value in panel.values} == {*"xghc", *gates, "h[t-1]", "c[t-1]"}
    for value in panel.values:
        np.testing.assert_allclose(value.numbers, trace[value.signal][1])


@pytest.mark.parametrize("style", STYLES)
def test_renamed_cell_with_single_input_gates_and_output_layer_renders_without_faults(tmp_path, style):
    path = write_cell_file(tmp_path, OTHER_LETTERS, "y")
    (panel,) = read_overview(path, style=style, focus="gates").panels
    cell = ld.load(path).layers[0].directions[0].cell
    assert read_wire_edges(panel) == build_expected_edges(cell, ("keep", "put", "new"), "out", ["store"]) | {
        ("out", "y")
    }


@pytest.mark.parametrize("style", STYLES)
def test_collapsed_node_receives_every_state_except_h(style):
    (panel,) = read_overview("slstm", style=style, focus="gates", input=X, hidden_size=6).panels
    assert {("c[t-1]", "h"), ("n[t-1]", "h"), ("m[t-1]", "h")} < read_wire_edges(panel)
    assert all(item.opacity == 1 for item in panel.nodes)
    assert all(f"{role} gate" in " ".join(i.text for i in panel.nodes + panel.labels) for role in ("forget", "input"))


@pytest.mark.parametrize("style", STYLES)
def test_only_the_paper_style_has_feedback_loops(style):
    (panel,) = read_overview("lstm", style=style).panels
    dashed = {wire.signal for wire in panel.wires if any(shape.dashed for shape in wire.shapes)}
    assert dashed == ({"h[t-1]", "c[t-1]"} if style == "paper" else set())


@pytest.mark.parametrize(
    ("focus", "highlighted", "faded"),
    [("gates", "fiogh", ""), ("forget", "fh", "iog"), ("rnn", "g", "h"), ("memory", "h", "g")],
)
def test_focus_fades_the_other_nodes(focus, highlighted, faded):
    (panel,) = read_overview("lstm", focus=focus).panels
    assert {node.signal: node.opacity == 1 for node in panel.nodes} == {
        s: s in highlighted for s in highlighted + faded
    }


def test_legend_and_alt_text_list_only_visible_elements():
    plain, gated = read_overview("lstm", legend=True), read_overview("lstm", legend=True, style="paper", focus="gates")
    assert [label.text for label in plain.outside.labels] == ["learned weighted sum", "copy", "concatenate"]
    assert {"one step late", "copy"} < {label.text for label in gated.outside.labels}
    for focus in (None, "gates"):
        key = read_overview("lstm", input=X, hidden_size=8, focus=focus).outside.labels
        assert any("gates" in label.text for label in key) == bool(focus)
    assert "simple RNN" in plain.description and "gate" not in plain.description
    assert all(f"{role} gate" in gated.description for role in ("forget", "input", "output"))


@pytest.mark.parametrize("style", STYLES)
def test_anonymous_overview_has_no_names(style):
    figure = read_overview("lstm", style=style, anonymous=True, focus="gates")
    assert not figure.panels[0].labels and "LSTM" not in figure.description + figure.title
    assert {node.text for node in figure.panels[0].nodes} == {"", "σ", "tanh"}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    "options",
    [
        {"lang": "ja", "notation": "greff", "theme": "dark", "focus": "gates"},
        {"lang": "zh-Hans", "notation": "lee", "theme": "print", "focus": "gates", "input": X, "hidden_size": 4},
        {"lang": "zh-Hant", "notation": "olah", "theme": "classic", "input": X, "hidden_size": 40},
        {"lang": "ko", "focus": "output", "input": X, "gradients": True},
    ],
)
def test_translated_and_themed_overviews_render_without_faults(style, options):
    assert "simple RNN" not in read_overview("lstm-peephole", style=style, **options).description


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("gates", ["", "fio"])
def test_cell_without_recurrent_weights_has_no_hidden_feedback(style, gates):
    trace, figure = (
        ld.load("adder").run(),
        read_overview("adder", style=style, step=3, focus="gates" if gates else None),
    )
    (panel,) = figure.panels
    assert read_wire_edges(panel) == build_expected_edges(trace.select().cell, "g" + gates, "h", "c")
    assert {value.signal: value.numbers for value in panel.values} == {
        signal: list(trace[signal][3]) for signal in (*"xghc", *gates, "c[t-1]")
    }
    text = " ".join([figure.description, *(item.text for item in figure.items)])
    assert text.count("candidate") == 2 and "RNN" not in text


@pytest.mark.parametrize("name", ["gru", "rnn"])
def test_cell_without_a_memory_is_rejected(name):
    with pytest.raises(ld.Error, match="no memory cell"):
        ld.draw(name, overview=True)


@pytest.mark.parametrize("style", STYLES)
def test_edge_that_bypasses_the_rnn_ends_at_the_collapsed_node(tmp_path, style):
    (panel,) = read_overview(write_cell_file(tmp_path, PLAIN + "h = tanh(c) + x"), style=style).panels
    assert read_wire_edges(panel) == {("x", "g"), ("h[t-1]", "g"), ("g", "h"), ("c[t-1]", "h"), ("x", "h")}


@pytest.mark.parametrize("style", STYLES)
def test_unrolled_overview_renders_the_values_of_each_step(style):
    trace = ld.load("lstm", hidden_size=2).run(X)
    panels = read_overview(trace, style=style, unroll=3).panels
    assert len(panels) == 3
    for step, panel in enumerate(panels):
        assert read_wire_edges(panel) == build_expected_edges(trace.select().cell, "g", "h", "c")
        assert {value.signal for value in panel.values} >= set("xghc")
        for value in panel.values:
            np.testing.assert_allclose(value.numbers, trace[value.signal][step])


def test_collapsed_node_lists_the_signals_that_cross_its_boundary():
    cell = ld.load("lstm-peephole").layers[0].directions[0].cell
    members = set(cell.nodes) - {*"xfigo", "h[t-1]", "c[t-1]"}
    graph = collapse_subgraphs(cell, {"h": members})
    assert set(graph.collapsed_nodes["h"].inputs) == {*"figo", "c[t-1]"}
    assert set(graph.collapsed_nodes["h"].outputs) == {"c", "h"}
    assert (graph.consumers["c"], graph.consumers["o"]) == (("o",), ("h",))
    with pytest.raises(ValueError, match="disjoint"):
        collapse_subgraphs(cell, {"h": members, "c": {"c"}})


@pytest.mark.parametrize("options", [{"style": "graph"}, {"show_weights": True}, {"layout": "a.toml"}])
def test_options_that_require_the_full_graph_are_rejected(options):
    with pytest.raises(ld.Error, match="cannot be used with"):
        ld.draw("lstm", overview=True, **options)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["sru", "qrnn", "scrn", "lem", "multiplicative-lstm"])
def test_published_cell_overviews_preserve_every_visible_layer_input(name, style):
    path = Path(__file__).parents[1] / "cells" / f"{name}.toml"
    cell = ld.load(path).layers[0].directions[0].cell
    (panel,) = read_overview(path, style=style, focus=None if name == "scrn" else "gates").panels
    layers = {node.signal for node in panel.nodes if node.attributes["data-op"] == "layer"}
    expected_edges = {(source, layer) for layer in layers for source in cell.nodes[layer].inputs}
    assert layers and {edge for edge in read_wire_edges(panel) if edge[1] in layers} == expected_edges
