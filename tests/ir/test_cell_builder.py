"""The cell builder, and `Cell` as a public type."""

import pytest
from random_cells import generate_random_equations

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import list_built_in_cells, read_built_in_cell
from lstm_diagrams.ir.builder import CellBuilder
from lstm_diagrams.ir.expression import make_call, make_matmul, make_previous, make_reference, make_sum
from lstm_diagrams.ir.rebuild import rebuild_cell
from lstm_diagrams.ir.roles import find_main_memory


@pytest.mark.parametrize("name", list_built_in_cells())
def test_str_of_a_built_in_cell_parses_to_the_same_cell(name):
    cell = read_built_in_cell(name).cell
    parsed = ld.Cell.from_equations(str(cell))
    assert (parsed.nodes, parsed.equations, parsed.output) == (cell.nodes, cell.equations, cell.output)


@pytest.mark.parametrize("seed", range(30))
def test_rebuilding_an_unedited_cell_preserves_its_nodes(seed):
    cell = ld.Cell.from_equations(generate_random_equations(seed))
    assert list(rebuild_cell(cell, cell.nodes, None).nodes.items()) == list(cell.nodes.items())


def test_default_output_is_h_or_else_the_last_equation():
    assert ld.Cell.from_equations("h = x\ny = 2 * h").output == "h"
    assert ld.Cell.from_equations("s = x\ny = 2 * s").output == "y"
    assert ld.Cell.from_equations("h = x\ny = 2 * h", output="y").output == "y"


def test_parameter_kind_depends_on_declaration_instead_of_name():
    builder = CellBuilder("cell")
    product = make_matmul(builder.declare_parameter("b", "matrix"), make_reference("x"), make_previous("h"))
    builder.define_signal("h", make_call("tanh", make_sum(product, builder.declare_parameter("W", "bias"))))
    cell = builder.build()
    assert str(cell) == 'h = tanh(b @ [x, h[t-1]] + W)\n# parameters = { b = "matrix", W = "bias" }'
    weights = ld.load(cell, input_size=2, hidden_size=4).layers[0].directions[0].weights
    assert {name: array.shape for name, array in weights.items()} == {"b": (4, 6), "W": (4,)}


def test_draw_load_and_explain_accept_a_cell_object():
    cell = ld.Cell.from_equations(str(read_built_in_cell("lstm").cell), name="LSTM")
    assert ld.draw(cell).to_svg() == ld.draw("lstm").to_svg()
    assert (ld.load(cell).run([[1, 2]])["h"] == ld.load("lstm").run([[1, 2]])["h"]).all()
    assert "forget" in str(ld.explain(cell))


@pytest.mark.parametrize("spelling", ["Ln", "L_N", "l_n"])
def test_only_lower_case_ln_parses_as_logarithm(spelling):
    assert str(ld.Cell.from_equations("h = ln(x)")) == "h = log(x)"
    assert str(ld.Cell.from_equations("h = LN(x)")) == "h = layer_norm(x)"
    with pytest.raises(ld.Error, match=f"unknown function '{spelling}'"):
        ld.Cell.from_equations(f"h = {spelling}(x)")


def test_main_memory_is_the_state_that_a_candidate_feeds():
    assert [find_main_memory(read_built_in_cell(name).cell) for name in ("lstm", "slstm", "gru", "rnn")] == [
        "c",
        "c",
        "h",
        None,
    ]
