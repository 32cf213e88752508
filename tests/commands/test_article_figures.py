"""Focus, quizzes, chains, walkthroughs, comparisons and layout files."""

import re
import tomllib
from itertools import pairwise

import numpy as np
import pytest
from figure_cases import CATALOGUE, STYLES, read_node_centres, run_random_input
from readback import list_faults, read_figure
from readback_wires import list_members
from svg_ink import find_contact

import lstm_diagrams as ld
from lstm_diagrams.analysis.cell_diff import diff_cells
from lstm_diagrams.equations.cell_file import read_built_in_cell


def list_highlighted_nodes(svg, panel=0):
    return {node.signal for node in read_figure(svg).panels[panel].nodes if node.opacity == 1}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("focus", "nodes"),
    [
        ("f", {"f"}),
        ("i,g", {"i", "g"}),
        ("c", {"c", "f * c[t-1]", "i * g"}),
        ("rnn", {"g"}),
        ("memory", {"c", "f * c[t-1]"}),
        ("forget", {"f", "f * c[t-1]"}),
        ("gates", {"f", "i", "o", "f * c[t-1]", "i * g", "h"}),
    ],
)
def test_focus_highlights_only_the_selected_nodes(focus, nodes, style):
    svg = ld.draw("lstm", style=style, focus=focus).to_svg()
    assert list_highlighted_nodes(svg) == nodes
    assert list_faults(svg, read_built_in_cell("lstm").cell) == []


@pytest.mark.parametrize("style", (*STYLES, "graph"))
def test_anonymous_figure_has_no_names_or_role_colours(style):
    figure = ld.draw("lstm", style=style, anonymous=True)
    svg = figure.to_svg()
    page = read_figure(svg)
    assert list_faults(svg, read_built_in_cell("lstm").cell) == []
    assert not re.search("lstm|gate|memory", f"{figure.name} {page.title} {page.description}", re.IGNORECASE)
    assert {item.text for item in page.items} <= {"", "σ", "tanh"}
    wires = "".join(re.findall(r'<g class="wire".*', svg))
    assert len(set(re.findall("#[0-9a-f]{6}", wires))) == 1


@pytest.mark.parametrize("units", [2, 9])
def test_anonymous_figure_with_values_has_no_role_names(units):
    page = read_figure(ld.compare(run_random_input("lstm", units), anonymous=True).to_svg())
    words = " ".join([page.title, page.description, *(item.text for item in page.items)])
    assert not re.search("lstm|gate|memory", words, re.IGNORECASE)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", CATALOGUE)
def test_chain_connects_states_and_renders_values_of_each_step(name, style):
    trace = run_random_input(name, 2, 5)
    direction_trace = trace.select()
    svg = ld.draw(trace, style=style, unroll=3, step=3).to_svg()
    panels = read_figure(svg).panels
    found = list_faults(svg, direction_trace.cell, [direction_trace.at(step) for step in (1, 2, 3)])
    # Between two steps, only the earlier cell has a value label for the state.
    assert found == [f"panel {n}: '{s}[t-1]' has no value" for n in (1, 2) for s in sorted(direction_trace.cell.states)]
    for before, after in pairwise(panels):
        for state in direction_trace.cell.states:
            leaving = [shape for wire in before.wires if wire.signal == state for shape in wire.shapes]
            entering = [shape for wire in after.wires if wire.signal == f"{state}[t-1]" for shape in wire.shapes]
            assert find_contact(leaving, entering, 0.05) is not None
    assert list_faults(ld.draw(name, style=style, unroll=2).to_svg(), direction_trace.cell) == []


def test_the_lstm_walkthrough_has_four_stages(tmp_path):
    sheet = ld.walkthrough("lstm")
    stages = [{"f"}, {"i", "g"}, {"f * c[t-1]", "i * g", "c"}, {"o", "tanh(c)", "h"}]
    assert [list_highlighted_nodes(sheet.to_svg(), panel_index) for panel_index in range(4)] == stages
    assert sheet.save(f"{tmp_path}/frames/") == tmp_path / "frames"
    frames = [path.read_text(encoding="utf-8") for path in sorted((tmp_path / "frames").iterdir())]
    assert [list_highlighted_nodes(frame) for frame in frames] == stages
    assert len({read_figure(frame).box for frame in frames}) == 1
    assert all(read_node_centres(frame) == read_node_centres(frames[0]) for frame in frames)


@pytest.mark.parametrize("name", CATALOGUE)
def test_walkthrough_highlights_each_node_after_its_inputs(name):
    trace = run_random_input(name)
    cell, svg = trace.select().cell, ld.walkthrough(trace, style="paper", lang="ko").to_svg()
    assert list_faults(svg, cell, trace.select().at()) == []
    visited = {signal for signal, node in cell.nodes.items() if node.op in ("input", "delay")}
    for panel_index in range(len(read_figure(svg).panels)):
        nodes = [
            node
            for node in read_figure(svg).panels[panel_index].nodes
            if node.signal in list_highlighted_nodes(svg, panel_index)
        ]
        visited |= list_highlighted_nodes(svg, panel_index).union(*map(list_members, nodes))
        assert all(cell.ancestors[signal] <= visited for signal in visited)
    assert visited == set(cell.nodes)


def diff_built_in_cells(first, second):
    return diff_cells(read_built_in_cell(first).cell, read_built_in_cell(second).cell)


def test_diff_of_built_in_cells_has_the_expected_nodes_and_edges():
    lstm, gru = diff_built_in_cells("lstm", "gru")
    assert lstm.nodes == {"i", "o", "tanh(c)", "h"}
    assert ("h[t-1]", "g") not in lstm.edges
    assert gru.nodes == {"r", "1 - z", "U_n @ h[t-1] + b_hn", "r * (U_n @ h[t-1] + b_hn)"}
    elman, jordan = diff_built_in_cells("elman", "jordan")
    assert (elman[:3], jordan[:3]) == ((set(), {("h[t-1]", "h")}, {"h"}), (set(), {("y[t-1]", "h")}, {"y"}))
    plain, peephole = diff_built_in_cells("lstm", "lstm-peephole")
    assert not plain.nodes | plain.edges | peephole.nodes
    assert peephole.edges == {("c[t-1]", "f"), ("c[t-1]", "i"), ("c", "o")}
    assert [side.nodes for side in diff_built_in_cells("gru", "gru-cho")] == [{"U_n @ h[t-1] + b_hn"}, set()]


@pytest.mark.parametrize("name", CATALOGUE)
def test_diff_of_identical_cells_is_empty(name):
    assert not any(side.nodes | side.edges | side.states for side in diff_built_in_cells(name, name))


@pytest.mark.parametrize("style", (*STYLES, "graph"))
@pytest.mark.parametrize("pair", ["lstm gru", "elman jordan", "lstm lstm-peephole", "gru gru-cho", "rnn slstm"])
def test_comparison_svg_has_no_faults_for_each_pair_and_style(pair, style):
    traces = [run_random_input(name, 6) for name in pair.split()]
    cells = [trace.select().cell for trace in traces]
    assert list_faults(ld.compare(*pair.split(), style=style).to_svg(), cells) == []
    svg = ld.compare(*traces, style=style, stack=True).to_svg()
    assert list_faults(svg, cells, [trace.select().at() for trace in traces]) == []


def test_comparison_reports_gate_and_parameter_counts():
    labels = " ".join(
        item.text for item in read_figure(ld.compare("lstm", "gru-cho", input_size=128, hidden_size=64).to_svg()).items
    )
    assert re.search("gates: 3.*49,408.*gates: 2.*37,056", labels)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", CATALOGUE)
def test_saved_layout_reproduces_figure(name, style, tmp_path):
    path = tmp_path / "layout.toml"
    assert ld.draw(name, style=style, save_layout=path).to_svg() == ld.draw(name, style=style, layout=path).to_svg()
    trace = run_random_input(name)
    assert (
        list_faults(ld.draw(trace, style=style, layout=path).to_svg(), trace.select().cell, trace.select().at()) == []
    )


def move_node_in_layout(path, name, dx, dy):
    text = path.read_text(encoding="utf-8")
    x, y = tomllib.loads(text)["positions"][name]
    path.write_text(re.sub(rf'(?m)^("?{re.escape(name)}"? = ).*', rf"\1[{x + dx}, {y + dy}]", text), encoding="utf-8")


def test_edited_position_moves_the_node_and_preserves_its_wires(tmp_path):
    path = tmp_path / "layout.toml"
    before = read_node_centres(ld.draw("lstm", save_layout=path).to_svg())
    move_node_in_layout(path, "i * g", 0, -1)
    svg = ld.draw("lstm", layout=path).to_svg()
    after = read_node_centres(svg)
    assert np.subtract(after["i * g"], after["c"]) == pytest.approx(
        np.subtract(before["i * g"], before["c"]) - (0, 1), abs=0.05
    )
    assert list_faults(svg, read_built_in_cell("lstm").cell) == []


@pytest.mark.parametrize("seed", range(30))
def test_random_layout_edit_preserves_the_wiring(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "layout.toml"
    name, style = ("lstm", "gru", "lstm-peephole")[seed % 3], STYLES[seed % 2]
    ld.draw(name, style=style, save_layout=path)
    names = [
        key
        for key in tomllib.loads(path.read_text(encoding="utf-8"))["positions"]
        if key in read_built_in_cell(name).cell.nodes
    ]
    move_node_in_layout(path, rng.choice(names), *rng.uniform(-3, 3, 2).round(1))
    assert list_faults(ld.draw(name, style=style, layout=path).to_svg(), read_built_in_cell(name).cell) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[positions]\nff = [1, 2]", "Did you mean 'f'"),
        ("[positions]\nf = [1, nan]", "f must be 2 numbers"),
        ("[positions]\nf = [1, 2]\ni = [1, 2]", "both at"),
        ('style = "paper"', 'is for style="paper"'),
        ("[wires]\nf = 'c'", "unknown key 'wires'"),
        ("format = 3", "up to format 2"),
    ],
)
def test_invalid_layout_file_is_rejected(text, message, tmp_path):
    (tmp_path / "layout.toml").write_text(text)
    with pytest.raises(ld.Error, match=message):
        ld.draw("lstm", layout=tmp_path / "layout.toml")
