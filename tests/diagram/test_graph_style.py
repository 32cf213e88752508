"""--style graph, read back from its SVG, and DOT, read back by Graphviz."""

import random
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pygraphviz
import pytest
from catalogue_names import CLASSIC_CELLS
from random_cells import generate_random_equations, shuffle_and_rename
from readback import list_faults, read_figure
from readback_wires import list_crossings

import lstm_diagrams as ld
from lstm_diagrams.common import limits
from lstm_diagrams.layout.routing.channel import CLEARANCE, Track, assign_track_levels
from lstm_diagrams.layout.routing.graph_router import compute_graph_layout
from lstm_diagrams.styling.theme import load_theme

X = np.random.default_rng(0).normal(size=(3, 5))
DEGENERATE_CELLS = {
    "no state": "h = tanh(W @ x)",
    "a copy": "h = x",
    "old input": "h = tanh(W @ x + V @ x[t-1])",
    "only the old input": "h = tanh(V @ x[t-1])",
    "a state read late": "a = tanh(W @ x)\ng = tanh(U @ a)\nh = g * tanh(g) + a[t-1]",
    "a state read just above": "a = tanh(W @ x)\nh = a * a[t-1]",
    "a state that is only kept": "a = tanh(W @ x)\nh = tanh(U @ a[t-1])",
    "parameters and numbers": "k = 0.5\nh = p * h[t-1] + k * tanh(W @ x) - b",
    "many terms": "a = W @ x\nf = tanh(a)\ng = exp(a)\nh = a - f - g + relu(a) - h[t-1]",
    "parts that share no wire": "a = tanh(U @ a[t-1] + b)\ny = exp(tanh(a))\nh = tanh(W @ x)",
    "signs on every side": "a = W @ x\nf = sigmoid(a)\ng = a / f\nh = -a - f - g\ny = tanh(U @ h - g + f)",
}


def generate_dense_equations(seed, count):
    """Return equations that each read random earlier signals and a random previous state."""
    rng, lines = random.Random(seed), ["s0 = tanh(W @ x)"]
    for n in range(1, count):
        a, b = (f"s{rng.randrange(n)}" for _ in "ab")
        previous = f"s{rng.randrange(count - 1)}[t-1]"
        forms = [f"tanh(W_{n} @ x + U_{n} @ {previous} + V_{n} @ {a})", f"{a} * tanh({b})", f"{a} - {b} * {previous}"]
        lines.append(f"{'h' if n == count - 1 else f's{n}'} = {rng.choice(forms)}")
    return "\n".join(lines)


@pytest.fixture
def cell_file(tmp_path):
    def write(equations, output="h"):
        path = tmp_path / "cell.toml"
        path.write_text(f'output = "{output}"\nequations = """\n{equations}\n"""\n')
        return path

    return write


def list_graph_faults(subject, units, **options):
    trace = ld.load(subject, input_size=X.shape[1], hidden_size=units or 5).run(X)
    svg = ld.draw(trace if units else subject, style="graph", **options).to_svg()
    return list_faults(svg, trace.select().cell, trace.select().at(2) if units else None)


def read_panel(subject, **options):
    return read_figure(ld.draw(subject, style="graph", **options).to_svg()).panels[0]


@pytest.mark.parametrize("units", [0, 1, 3, 64])
@pytest.mark.parametrize("name", [name for name in CLASSIC_CELLS if name != "adder"])
def test_graph_style_has_no_faults_for_catalogue_cells(name, units):
    assert list_graph_faults(name, units) == []


@pytest.mark.parametrize("seed", range(24))
def test_graph_style_has_no_faults_for_random_cells(cell_file, seed):
    assert list_graph_faults(cell_file(generate_random_equations(seed)), (0, 1, 3, 64)[seed % 4]) == []


@pytest.mark.parametrize("units", [0, 5])
@pytest.mark.parametrize("kind", DEGENERATE_CELLS)
def test_graph_style_has_no_faults_for_degenerate_cells(cell_file, kind, units):
    assert list_graph_faults(cell_file(DEGENERATE_CELLS[kind]), units) == []


@pytest.mark.parametrize("seed", range(4))
def test_graph_style_has_no_faults_for_densely_connected_cells(cell_file, seed):
    assert list_graph_faults(cell_file(generate_dense_equations(seed, 12)), seed % 2) == []


@pytest.mark.parametrize(
    "options",
    [{"lang": "ja"}, {"anonymous": True}, {"focus": "forget"}, {"label": {"c": r"$\frac{a^2}{b_j}$", "f": "keep it"}}],
)
@pytest.mark.parametrize("units", [0, 3])
def test_graph_style_has_no_faults_for_each_option_set(options, units):
    assert list_graph_faults("lstm", units, **options) == []


@pytest.mark.parametrize("seed", range(8))
def test_geometry_is_independent_of_names_and_order(cell_file, seed):
    def read_geometry(equations, output):
        panel = read_panel(cell_file(equations, output))
        return sorted((item.kind, np.round(item.box, 2).tolist()) for item in panel.nodes + panel.wires)

    # Both have single letters: a longer name needs more room.
    first, second = (shuffle_and_rename(generate_random_equations(seed), disguise)[:2] for disguise in (1, 2))
    assert first != second
    assert read_geometry(*first) == read_geometry(*second)


def test_svg_is_independent_of_the_layout_cache():
    first = ld.draw("slstm", style="graph").to_svg()
    compute_graph_layout.cache_clear()
    assert ld.draw("slstm", style="graph").to_svg() == first


def test_lstm_has_role_names_dashed_recurrences_and_aligned_layers():
    panel = read_panel("lstm")
    dashed = {wire.signal for wire in panel.wires if any(shape.dashed for shape in wire.shapes)}
    assert dashed == {"h[t-1]", "c[t-1]"}
    text = " | ".join(item.text for item in panel.labels + panel.nodes)
    for name in ("forget gate", "input gate", "output gate", "candidate", "cell state", "hidden state", "c_t−1"):
        assert name in text
    assert len(list_crossings(panel)) <= 4  # where the two buses reach four layers
    assert len({round(node.box[1], 2) for node in panel.nodes if node.signal in "figo"}) == 1


@pytest.mark.parametrize(("expression", "sign"), [("f - g", "−"), ("f / g", "÷")])
def test_sign_is_nearest_to_the_second_operand(cell_file, expression, sign):
    panel = read_panel(cell_file(f"f = tanh(W @ x)\ng = exp(U @ x)\nh = {expression}"))
    (sign_position,) = (label.shapes[0].points.mean(keepdims=True) for label in panel.labels if label.text == sign)
    assert min(panel.wires, key=lambda wire: min(s.from_line(sign_position)[0] for s in wire.shapes)).signal == "g"


def test_focus_fades_other_elements_and_preserves_geometry():
    plain, focused = read_panel("lstm"), read_panel("lstm", focus="forget")
    assert {node.signal for node in focused.nodes if node.opacity == 1} == {"f", "f * c[t-1]"}
    assert {wire.signal for wire in focused.wires if wire.opacity == 1} >= {"f", "x", "h[t-1]"}
    assert all(wire.opacity < 1 for wire in focused.wires if wire.signal in "igo")
    assert {node.signal: node.box for node in plain.nodes} == {node.signal: node.box for node in focused.nodes}


def test_anonymous_figure_has_no_labels():
    assert read_panel("lstm", anonymous=True).labels == []
    source = ld.draw("lstm", anonymous=True).to_graphviz().source
    assert "gate" not in source
    assert "LSTM" not in source


def test_differences_and_gradients_are_marked():
    def count_marks(figure):
        return [
            len(group) for group in ET.fromstring(figure.to_svg()).iterfind(".//*[@class='panel']/*[@class='mark']")
        ]

    assert count_marks(ld.draw("lstm", style="graph", input=X)) == []
    assert count_marks(ld.draw("lstm", style="graph", input=X, gradients=True))
    compared = ld.compare("lstm", "lstm-peephole", style="graph")
    assert len(count_marks(compared)) == 1  # only the second cell has wires of its own
    assert list_faults(compared.to_svg()) == []


def test_wires_that_swap_columns_use_a_third_track():
    levels = assign_track_levels([Track("a", False, (0,), (3,)), Track("b", False, (3,), (0,))], {})
    low, middle, high = sorted(levels, key=levels.get)
    assert low.signal == high.signal != middle.signal
    assert (bool(low.below), bool(high.above), low.jog) == (True, True, high.jog)
    assert min(abs(low.jog[0] - x) for x in (0, 3)) >= CLEARANCE


def test_graph_above_the_limit_is_rejected(cell_file):
    count = limits.EQUATIONS
    lines = [f"s{n} = tanh(exp(s{n - 1}) + s{count - 1 - n}[t-1])" for n in range(1, count)]
    with pytest.raises(ld.Error, match="more than the limit"):
        ld.draw(cell_file("\n".join(["s0 = W @ x", *lines]), f"s{count - 1}"), style="graph")


def test_missing_pygraphviz_is_named_in_the_error(monkeypatch):
    compute_graph_layout.cache_clear()
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ld.Error, match=r"needs pygraphviz.*other styles"):
        ld.draw("lstm", style="graph")
    assert "digraph" in ld.draw("lstm").to_graphviz().source


@pytest.mark.parametrize("name", [name for name in CLASSIC_CELLS if name != "adder"])
def test_dot_has_each_edge_once(name):
    cell = ld.load(name, input_size=2).run([[1, 2]]).select().cell
    graph = pygraphviz.AGraph(string=ld.draw(name).to_graphviz().source)
    edges = [(source, signal, False) for signal, node in cell.nodes.items() for source in node.inputs]
    edges += [(state, f"{state}[t-1]", True) for state in cell.states]
    assert sorted(graph.nodes()) == sorted(cell.nodes)
    assert sorted((*edge, edge.attr["style"] == "dashed") for edge in graph.edges()) == sorted(edges)


@pytest.mark.parametrize("units", [3, 64])
def test_dot_contains_trace_values_and_theme_colours(tmp_path, units):
    trace = ld.load("lstm", input_size=5, hidden_size=units).run(X)
    graph = pygraphviz.AGraph(ld.draw(trace, theme="dark", unit=1).save(tmp_path / "cell.dot"))
    for signal in "figoch":
        assert f"{trace[signal][-1, 1]:z.2f}".replace("-", "−") in graph.get_node(signal).attr["label"]
    assert graph.graph_attr["bgcolor"] == load_theme("dark").background
    assert graph.get_node("f").attr["color"] == load_theme("dark").hues["forget"].line


def test_dot_escapes_user_text():
    text = r'<b>a_b</b> > "q" &amp; \N \G ]; y -> z'
    graph = pygraphviz.AGraph(string=ld.draw("rnn", title=text, label={"h": text}).to_graphviz().source)
    assert sorted(graph.nodes()) == ["h", "h[t-1]", "x"]
    drawn = ET.fromstring(graph.draw(format="svg", prog="dot"))
    assert [element.text for element in drawn.iterfind(".//{*}text")].count(text) >= 2
