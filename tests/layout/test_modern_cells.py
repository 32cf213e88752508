"""Collapsed nodes, rings and searched placements, as read back from the SVG."""

import tomllib

import numpy as np
import pytest
from catalogue_names import MODERN_CELLS
from figure_cases import STYLES, read_node_centres
from readback import list_faults, read_figure
from readback_wires import list_crossings, list_members

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import read_built_in_cell

_PROJECTIONS = "q = W_q @ x\nk = W_k @ x\nv = W_v @ x\n"
UNCATALOGUED_CELLS = {
    "retnet": _PROJECTIONS + "S = 0.97 * S[t-1] + outer(v, k)\ny = W_o @ (silu(W_g @ x) * layer_norm(S @ q))",
    "rwkv7": _PROJECTIONS
    + "w = exp(-0.6 * sigmoid(W_w @ x))\na = sigmoid(W_a @ x)\nn = l2_norm(W_n @ x)\n"
    + "S = S[t-1] * w.T - outer(S[t-1] @ n, a * n) + outer(v, k)\ny = S @ q",
    "titans": _PROJECTIONS
    + "S = sigmoid(W_e @ x) * S[t-1] - outer(M[t-1] @ k - v, k)\nM = sigmoid(W_a @ x) * M[t-1] + S\ny = M @ q",
    "highway": "a = sigmoid(W_a @ x + U_a @ h[t-1])\ns = a * tanh(W_g @ x) + h[t-1] * (1 - a)\n"
    + "d = sigmoid(U_d @ s)\nh = tanh(U_k @ s) * d + s * (1 - d)",
    "long delays": "u = W_u @ x\nh = tanh(W @ u + V @ u[t-2] + U @ h[t-3] + V_x @ x[t-2] + b)",
    "mask": "h = (1 - mask) * h[t-1] + mask * tanh(W @ x + U @ h[t-1])",
}


def load_cell(name):
    if name not in UNCATALOGUED_CELLS:
        return read_built_in_cell(name).cell
    return ld.Cell.from_equations(UNCATALOGUED_CELLS[name], inputs=["x", "mask"] if name == "mask" else ["x"])


def read_panel(subject, **options):
    return read_figure(ld.draw(subject, **options).to_svg()).panels[0]


def list_signals(panel, op):
    return sorted(node.signal for node in panel.nodes if node.attributes["data-op"] == op)


@pytest.mark.parametrize("style", [*STYLES, "graph"])
@pytest.mark.parametrize("name", [*MODERN_CELLS, *UNCATALOGUED_CELLS])
def test_modern_cells_render_without_faults(name, style):
    cell = load_cell(name)
    assert list_faults(ld.draw(cell, style=style).to_svg(), cell) == []


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["gated-deltanet", "rwkv4", "long delays", "mask"])
def test_value_labels_and_unrolled_cells_render_without_faults(name, style):
    cell = load_cell(name)
    model = ld.load(cell, hidden_size=3)
    trace = model.run(np.random.default_rng(1).normal(size=(3, model.input_size or 2)))
    assert list_faults(ld.draw(trace, style=style).to_svg(), cell) == []
    assert list_faults(ld.draw(cell, style=style, unroll=2).to_svg(), cell) == []


@pytest.mark.parametrize("style", [*STYLES, "graph"])
def test_block_renders_as_one_node_unless_expanded(style):
    closed = read_panel("rwkv4", style=style)
    assert list_signals(closed, "block") == ["shift(mu_k)", "shift(mu_r)", "shift(mu_v)"]
    assert "x[t-1]" not in {wire.signal for wire in closed.wires}
    cell = ld.Cell.from_equations("shift(p) = p * x + (1 - p) * x[t-1]\nh = tanh(W @ shift(p_k) + U @ h[t-1])")
    svg = ld.draw(cell, style=style, expand="shift").to_svg()
    assert list_faults(svg, cell) == []
    assert list_signals(read_figure(svg).panels[0], "block") == []


def test_expand_rejects_an_unknown_block():
    with pytest.raises(ld.Error, match=r"no block 'shfit'\. Did you mean 'shift'"):
        ld.draw("rwkv4", expand="shfit")


def test_chains_and_constants_are_single_nodes():
    nodes = {node.attributes["data-op"]: node for node in read_panel("rg-lru").nodes}
    assert list_members(nodes["formula"])[-1].startswith("sqrt(") and len(list_members(nodes["formula"])) == 3
    assert list_members(nodes["constant"]) == ["Lambda", "sigmoid(Lambda)", "log(sigmoid(Lambda))"]


def test_constant_factor_in_two_signal_product_renders_as_wire_gain():
    panel = read_panel(ld.Cell.from_equations("h = 2 * sigmoid(U @ h[t-1]) * x"))
    assert [node.text for node in panel.nodes if node.signal == "h"] == [""]
    assert "×2" in [label.text.replace(" ", "") for label in panel.labels]


@pytest.mark.parametrize(("name", "ring_count"), [("deltanet", 1), ("rwkv7", 1), ("highway", 1), ("titans", 2)])
def test_paper_style_has_a_ring_for_each_memory(name, ring_count):
    backdrop = read_figure(ld.draw(load_cell(name), style="paper", legend=False).to_svg()).backdrop
    assert sum(shape.form == "circle" for shape in backdrop) == ring_count


@pytest.mark.full_search
def test_gated_deltanet_has_one_row_of_layers_and_tiles_under_its_rail():
    svg = ld.draw("gated-deltanet").to_svg()
    panel, centres = read_figure(svg).panels[0], read_node_centres(svg)
    assert len({round(centres[layer][1], 1) for layer in list_signals(panel, "layer")}) == 1
    assert centres[list_signals(panel, "outer")[0]][0] == pytest.approx(centres["S"][0], abs=0.1)
    assert len(list_crossings(panel)) <= 4  # the output crosses the three strands of the rail


@pytest.mark.parametrize("style", STYLES)
def test_edited_layout_file_overrides_searched_placement(style, tmp_path):
    path = tmp_path / "layout.toml"
    svg = ld.draw("gated-deltanet", style=style, save_layout=path).to_svg()
    assert ld.draw("gated-deltanet", style=style, layout=path).to_svg() == svg
    x, y = tomllib.loads(path.read_text("utf-8"))["positions"]["o"]
    path.write_text(path.read_text("utf-8").replace(f"\no = [{x}, {y}]", f"\no = [{x + 1}, {y}]"), "utf-8")
    edited = ld.draw("gated-deltanet", style=style, layout=path).to_svg()
    assert edited != svg and list_faults(edited, load_cell("gated-deltanet")) == []


def test_format_1_layout_file_preserves_positioned_nodes(tmp_path):
    path, cell = tmp_path / "layout.toml", ld.Cell.from_equations("h = sqrt(1 + exp(h[t-1])) * x")
    path.write_text('format = 1\nstyle = "olah"\n[positions]\n"exp(h[t-1])" = [3.0, 3.1]\n', "utf-8")
    assert "exp(h[t-1])" not in [node.signal for node in read_panel(cell).nodes]
    assert "exp(h[t-1])" in [node.signal for node in read_panel(cell, layout=path).nodes]
