"""Read back printed LaTeX, and check the names, errors and rewrites of pasted LaTeX."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest
from random_cells import generate_random_equations

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import list_templates
from lstm_diagrams.equations.cell_file import read_built_in_cell, read_cell_file
from lstm_diagrams.equations.lowering import parse_cell
from lstm_diagrams.ir.declarations import infer_parameter_kind
from lstm_diagrams.styling.notation import Notation

CATALOGUE = sorted(list_templates("cells"))
GATE = "r_t = \\sigma(W_r x_t) \\\\\n"
MEMORY = "k_t = W_k x_t, \\quad v_t = W_v x_t, \\quad \\beta_t = \\sigma(W_b x_t) \\\\\n"


def describe_wiring(cell):
    """Describe the graph without its names: each is numbered by its first occurrence in the plain equations."""
    names, numbers = {*cell.equations, *cell.parameters}, {}
    return re.sub(
        r"\w+'*",
        lambda match: f"n{numbers.setdefault(match[0], len(numbers))}" if match[0] in names else match[0],
        "\n".join(cell.format_equations()),
    )


def list_node_signatures(cell):
    """List each node's operation with those of its inputs, which joining a layer's matrices keeps."""
    kinds = {signal: (node.op, node.function or "") for signal, node in cell.nodes.items()}
    return sorted((kinds[signal], sorted(kinds[s] for s in node.inputs)) for signal, node in cell.nodes.items())


def read_back(cell, latex):
    kinds = {name: kind for name, kind in cell.parameter_kinds.items() if kind != infer_parameter_kind(name)}
    declarations = cell.declarations._replace(parameter_kinds=kinds, display_names={})
    return parse_cell(latex, output=None, declarations=declarations)


def get_message(equations, **tables):
    with pytest.raises(Error) as caught:
        ld.Cell.from_equations(equations, **tables)
    return str(caught.value)


def list_rewritten_lines(message):
    return [line.strip() for line in message.splitlines() if line.startswith("  ")]


@pytest.mark.parametrize("name", CATALOGUE)
def test_explain_latex_round_trips_to_the_same_graph(name):
    cell = read_built_in_cell(name).cell
    latex = re.search(r"(?s)\\begin\{align.*\\end\{align\*?\}", str(ld.explain(name, latex=True)))[0]
    assert describe_wiring(read_back(cell, latex)) == describe_wiring(cell)


@pytest.mark.parametrize("name", CATALOGUE)
def test_named_notations_round_trip_to_the_same_graph(name):
    cell = read_built_in_cell(name).cell
    for notation in ("greff", "pytorch"):
        assert describe_wiring(read_back(cell, Notation(cell, notation).format_latex_equations())) == describe_wiring(
            cell
        )
    assert list_node_signatures(
        read_back(cell, Notation(cell, "olah").format_latex_equations())
    ) == list_node_signatures(cell)


@pytest.mark.parametrize("name", ["lstm", "lstm-peephole", "gru", "mingru"])
def test_lee_prime_notation_hint_has_a_rewrite_with_the_same_states(name):
    cell = read_built_in_cell(name).cell
    rewritten = ld.Cell.from_equations(
        "\n".join(list_rewritten_lines(get_message(Notation(cell, "lee").format_latex_equations())))
    )
    assert len(rewritten.states) == len(cell.states)


@pytest.mark.parametrize("seed", range(40))
def test_random_cell_round_trips_through_latex_to_the_same_graph(seed):
    cell = parse_cell(generate_random_equations(seed))
    assert describe_wiring(read_back(cell, Notation(cell).format_latex_equations())) == describe_wiring(cell)


def test_cell_file_accepts_latex_and_reports_file_line_numbers(tmp_path):
    path = tmp_path / "cell.toml"
    rows = (
        "f_t = \\sigma(W_f \\mathbf{x}_t + U_f \\mathbf{h}_{t-1} + b_f) \\\\\n"
        "\\mathbf{h}_t = f_t \\odot \\mathbf{h}_{t-1}\n  + (1 - f_t) \\odot \\tanh(W_n \\mathbf{x}_t)\n"
    )
    path.write_text(f"name = 'pasted'\nequations = '''\n{rows}'''\n")
    assert read_cell_file(path).cell.format_equations() == [
        "f = sigmoid(W_f @ x + U_f @ h[t-1] + b_f)",
        "h = f * h[t-1] + (1 - f) * tanh(W_n @ x)",
    ]
    path.write_text(path.read_text().replace("(1 - f_t)", "(1 - g_t)"))
    with pytest.raises(Error, match="line 5: no equation defines 'g_t'"):
        read_cell_file(path)


def test_unicode_letters_and_conjunctions_are_parsed():
    cell = ld.Cell.from_equations("h_{t} = σ(W x_t) ⊙ h̃_t, \\text{ where } h̃_t = tanh(U h_{t−1})", output="h")
    assert cell.format_equations() == ["h = sigmoid(W @ x) * h_tilde", "h_tilde = tanh(U @ h[t-1])"]


def test_constant_and_signal_may_share_a_letter():
    rows = r"a = \sigma(p) \\ a_t = a^{w^\top x_t} \\ h_t = a_t \odot h_{t-1} + x_t"
    assert r"a_t &= a^{w^{\top}\,x_t}" in Notation(ld.Cell.from_equations(rows)).format_latex_equations()


def test_printed_names_preserve_source_spelling():
    cell = ld.Cell.from_equations(
        r"\tilde{\mathbf{c}}_t = \tanh(W^a \mathcal{X}_t + W_{xi} h^{(1)}_{t-1} + b_t)"
        r"\\ h^{(1)}_t = \tilde{\mathbf{c}}_t"
    )
    for printed in (cell, ld.load(cell, activation="relu").layers[0].directions[0].cell):
        latex = Notation(printed).format_latex_equations()
        for symbol in (r"\tilde{\mathbf{c}}_t", "W^a", r"\mathcal{X}_t", "W_{xi}", "h_{t-1}^{(1)}", "b_t"):
            assert symbol in latex
    assert "<svg" in ld.draw(cell)._repr_svg_()


@pytest.mark.parametrize(
    ("rows", "last_row", "expected_equations"),
    [
        (GATE, r"h_t = U r_t \odot h_{t-1}", ["h = U @ (r * h[t-1])", "h = U @ r * h[t-1]"]),
        (GATE, r"h_t = U r_t h_{t-1}", ["h = U @ (r * h[t-1])", "h = U @ r * h[t-1]"]),
        (GATE, r"h_t = h_{t-1} / 2 r_t", ["h = h[t-1] / (2 * r)", "h = h[t-1] / 2 * r"]),
        (GATE, r"h_t = r_t + U * h_{t-1}", ["h = r + U @ h[t-1]"]),
        (GATE, r"h_t = r_t + U \otimes h_{t-1}", ["h = r + U @ h[t-1]", "h = r + U * h[t-1]"]),
        (
            GATE,
            r"h_t = r_t \odot h_{t-1} + r_t \otimes x_t",
            ["h = r * h[t-1] + outer(r, x)", "h = r * h[t-1] + r * x"],
        ),
        (GATE, r"h_t = U [r_t \ h_{t-1}]", ["h = U @ [r, h[t-1]]", "h = U @ (r * h[t-1])"]),
        (GATE, r"h_t = U (r_t \oplus h_{t-1})", ["h = U @ [r, h[t-1]]", "h = U @ (r + h[t-1])"]),
        (
            MEMORY,
            r"S_t = \beta_t S_{t-1} + v_t k_t^\top",
            ["S = beta * S[t-1] + outer(v, k)"],
        ),
        (
            MEMORY + "S_t = S_{t-1} + v_t k_t^T\n",
            r"h_t = k_t \cdot \left(S_t v_t\right)",
            ["h = k * S @ v", "h = dot(k, S @ v)"],
        ),
    ],
)
def test_ambiguous_row_error_suggests_a_rewrite_for_each_interpretation(rows, last_row, expected_equations):
    message = get_message(rows + last_row)
    assert re.match(rf"equations, line {rows.count('\n') + 1}: '.*' is ambiguous", message)
    rewritten = [ld.Cell.from_equations(rows + line).format_equations()[-1] for line in list_rewritten_lines(message)]
    assert [re.sub("[()]", "", line) for line in rewritten] == [re.sub("[()]", "", e) for e in expected_equations]
    assert len(set(rewritten)) == len(rewritten)


@pytest.mark.parametrize(
    "equations",
    [
        r"h(t) = \tanh(W x(t) + U h(t-1))",
        r"h' = \tanh(W x + U h)",
        r"h_{t+1} = \tanh(W x_t + U h_t)",
        r"h_{t+1} = \tanh(W x_{t+1} + U h_t)",
        r"\mathbf{h}_t = \tanh(\mathbf{x}_t \mathbf{W} + \mathbf{h}_{t-1} \mathbf{U})",
        "h' = tanh(W @ x + U @ h)",
        "h(t) = tanh(W @ x(t) + U @ h(t-1))",
    ],
)
def test_unsupported_notation_error_suggests_a_valid_rewrite(equations):
    message = get_message(equations)
    assert message.startswith("equations, line 1: ")
    assert str(ld.Cell.from_equations("\n".join(list_rewritten_lines(message)))) == "h = tanh(W @ x + U @ h[t-1])"


@pytest.mark.parametrize("projections", ["k_t = x_t W_k, v_t = x_t W_v", "k_t = W_k x_t, v_t = W_v x_t"])
def test_row_vectors_are_not_parsed_as_a_dot_product(projections):
    message = get_message(projections + r"\\ S_t = S_{t-1} + k_t^\top v_t \\ h_t = k_t S_t")
    assert "row vectors" in message
    cell = ld.Cell.from_equations("\n".join(list_rewritten_lines(message)))
    assert cell.format_equations()[2:] == ["S = S[t-1] + outer(v, k)", "h = S @ k"]


def test_unknown_function_error_suggests_a_valid_definition():
    equations = r"h_t = \sigma_h(W x_t + U h_{t-1})"
    (definition,) = list_rewritten_lines(get_message(equations))
    trace = ld.load(ld.Cell.from_equations(f"{definition}\n{equations}")).run([[1.0, 2.0]])
    np.testing.assert_allclose(trace["h"][0], np.tanh(trace.model.weights["W"] @ [1, 2]))


@pytest.mark.parametrize(
    ("equations", "cause"),
    [
        (r"h_t = \alpha h_{t-1} + W x_t", r"no equation defines '\alpha'"),
        (r"c_t = W x_t \\ h_t = c \odot x_t", "'c' has no time index"),
        (r"h_t = F(x_t) + h_{t-1}", "'F' is not a known function"),
        (r"h_t = \mathrm{Linear}(x_t) + h_{t-1}", "Write the layer out"),
        (r"h_t = W x_t + U^{-1} h_{t-1}", "an inverse"),
        (r"h_t = W x_t + W^2 h_{t-1}", "a power"),
        (r"h_t = \sigma(W x_t + R)", "needs a vector"),
        (r"h_t = W x_t \\ y_t = R_t \odot h_t", "no equation defines 'R_t'"),
        (r"h_t = \sum_i x_{t,i}", r"\mathrm{sum}(v)"),
        (r"h_t = \mathrm{MLP}\, x_t + h_{t-1}", "no equation defines"),
        (r"h^l_t = \tanh(W h^{l-1}_t + U x_t)", "no equation defines"),
        (r"h_t = W x_t + h_{t+1}", "a later step"),
        (r"h_0 = 0, \quad h_t = W x_t + h_{t-1}", "[initial]"),
        (r"h_t = \mW \vx_t", r"'\mW' is not supported"),
        (r"h_t = \tanh W x_t", "Put it in parentheses"),
        (r"h_t = \begin{cases} x_t \end{cases}", "'cases' is not supported"),
        (r"h_t = W x_t = U h_{t-1}", "second '='"),
        (r"h_t = W x_t \\ U h_{t-1}", "no '='"),
        (r"(i_t, o_t) = W x_{t}", "one name"),
        (r"h_t = \sigma(W x_t", "')' is missing"),
        (r"S_t = S_{t-1} + x_t \otimes x_t \\ h_t = S_t x_t", "outer products"),
        (r"c_t = c_{t-1} + W x_t \\ h_t = x_t \odot c_t-1", "ambiguous"),
        (r"h_t = \mathbf{w} \odot x_t + w \odot h_{t-1}", "two fonts"),
        ("h_t = \tanh(W x_t + U h_{t-1})", "lost its backslash"),
        ("h_{t} = " + "{" * 500 + "x" + "}" * 500, "limit"),
        ("h_{t} = " + r"\tilde{" * 300 + "x" + "}" * 300, "limit"),
        ("h_{t} = " + "(I + W)" * 20 + "x_t", "terms"),
    ],
)
def test_invalid_latex_is_rejected_with_its_cause(equations, cause):
    message = get_message(equations)
    assert message.startswith("equations, line 1: ")
    assert cause in message


def test_corrupt_latex_parses_or_raises_error():
    generator, parsed_count = random.Random(0), 0
    sources = [
        re.findall(r"\\[a-z]+|.", Notation(read_built_in_cell(name).cell).format_latex_equations())
        for name in CATALOGUE
    ]
    for _ in range(300):
        tokens = list(generator.choice(sources))
        tokens[generator.randrange(len(tokens))] = generator.choice(["", "I", "^T", *generator.choice(sources)])
        with suppress(Error):
            parsed_count += bool(ld.Cell.from_equations("".join(tokens)))
    assert 0 < parsed_count < 300
