"""The language of equations: what it accepts, and what it says about the rest."""

import random
import re

import pytest
from cell_text import format_cell_equations
from random_cells import generate_random_equations

from lstm_diagrams import Error, explain
from lstm_diagrams.analysis.summary import SizedCell, summarise_cell
from lstm_diagrams.common import limits
from lstm_diagrams.equations.cell_file import list_built_in_cells, read_built_in_cell, read_cell_file
from lstm_diagrams.equations.lowering import parse_cell
from lstm_diagrams.styling.notation import Notation

LSTM_FILE = list_built_in_cells()["lstm"].read_text()


def write_cell_file(tmp_path, content):
    path = tmp_path / "cell.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_sum_of_learned_terms_with_activation_parses_to_one_layer():
    cell = parse_cell("h = tanh(clip(W @ [h[t-1], x] + p * h[t-1] + b, -3, 3))")
    assert set(cell.nodes) == {"x", "h[t-1]", "h"}
    node = cell.nodes["h"]
    assert (node.op, node.function, node.clip, node.inputs) == ("layer", "tanh", (-3, 3), ("h[t-1]", "x"))
    assert cell.parameters == ("W", "p", "b")


def test_unnamed_signal_is_identified_by_its_expression():
    nodes = read_built_in_cell("lstm").cell.nodes
    assert set(nodes) == {*"xfigoch", "c[t-1]", "h[t-1]", "f * c[t-1]", "i * g", "tanh(c)"}


@pytest.mark.parametrize(
    "typed",
    [
        "h = σ(W @ x) ⊙ (1 - h[t-1])",
        "h[t] = Sigmoid(W @ x[t]) * (1 - h[ t - 1 ])  # a comment",
        "ｈ ＝ σ（Ｗ ＠ ｘ）＊（１ − ｈ［ｔ－１］）",
        "h = sigmoid(W @ x) *\n    (1 - h[t-1])",
        "h = sigmoid(\n W @ x\n) × (1 – h[t–1]);",
    ],
)
def test_equivalent_syntax_parses_to_the_same_graph(typed):
    assert format_cell_equations(parse_cell(typed)) == "h = sigmoid(W @ x) * (1 - h[t-1])"


@pytest.mark.parametrize("seed", range(30))
def test_printed_equations_parse_to_the_same_graph(seed):
    cell = parse_cell(generate_random_equations(seed))
    assert parse_cell(format_cell_equations(cell)).nodes == cell.nodes


@pytest.mark.parametrize(
    ("equation", "cause", "suggestion"),
    [
        ("h = tanh(W @ x + forgte)", "unknown name 'forgte'", "Did you mean 'forget'?"),
        ("h = tanh(Wh @ x)", "left of '@' must be a matrix", "'W_h'"),
        ("h = tanh(W @ x + bh)", "unknown name 'bh'", "'b_h'"),
        ("h = tanh(W @ x + U @ h_prev)", "'h_prev' is a paper's", "h[t-1]"),
        ("h = sigmod(W @ x)", "unknown function 'sigmod'", "Did you mean 'sigmoid'?"),
        ("h = tanh(W x)", "operator is missing before 'x'", "W @ x"),
        ("h = tanh(W * x)", "'W' is a matrix", "W @ x"),
        ("h = tanh(W @ x", "')' is missing", "Close"),
        ("h = tanh(W @ x))", "has no matching opening bracket", "Balance the brackets"),
        ("h = W @ x + h[t-17]", "h[t-17] exceeds the delay limit", "limit of 16 steps"),
        ("h = W @ x + h[t+1]", "is not a time", "h[t-1]"),
        ("h = W @ x + h_{t-1}", "'h_{t-1}' is a paper's", "h[t-1]"),
        ("h = W @ x + h(t-1)", "'h(t-1)' is a paper's", "h[t-1]"),
        ("h = x.t()", "unexpected '.'", "S.T"),
        ("h = x / (1 - 1) + 1 / 0", "divided by zero", "finite"),
        ("h = leaky_relu(W @ x)", "write it as", "leaky_relu(v, alpha)"),
        ("h = clip(x, 1, 0)", "clip(v, lo, hi)", "lower bound first"),
        ("h[t-1] = x", "cannot be set", "Define h"),
        ("forget = x", "already defined on line 3", "another name"),
        ("x = forget", "is the input", "another name"),
        ("tanh(x)", "has no '='", "name = expression"),
        ("h = __import__('os')", "unexpected", "name or a number"),
    ],
)
def test_equation_error_has_the_line_cause_and_suggestion(tmp_path, equation, cause, suggestion):
    path = write_cell_file(tmp_path, f'name = "Mine"\nequations = """\nforget = sigmoid(W_f @ x)\n\n{equation}\n"""\n')
    with pytest.raises(Error) as caught:
        read_cell_file(path)
    message = str(caught.value)
    assert message.startswith(f"{path}, line 5: ")
    assert cause in message
    assert suggestion in message


@pytest.mark.parametrize("old", ["_{t-1}", "_t-1", "_(t-1)", "(t-1)", "_prev", "^{(t-1)}", "ₜ₋₁", "_t[t-1]", "[t-1]"])
@pytest.mark.parametrize("now", ["_t", "_{t}", "(t)", "ₜ"])
def test_subscript_notation_error_has_one_hint_with_all_rewrites(now, old):
    lines = "z{0} = sigmoid(W_t @ x{0} + b_t)\nh{0} = (z{0} - 1) * h{1} + z{0} * tanh(U @ [h{1}, x{0}])".format
    with pytest.raises(Error, match="line 1") as caught:
        parse_cell(lines(now, old))
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == lines("", "[t-1]").splitlines()


def test_names_that_resemble_subscript_notation_are_not_rewritten():
    assert parse_cell("z_t = sigmoid(W @ x)\nh = z_t-1").states == ()
    with pytest.raises(Error, match=r"Write:\n  c = c_t \+ c\[t-1\]$"):
        parse_cell("c_t = tanh(W @ x)\nc = c_t + c_{t-1}\nh = c")
    with pytest.raises(Error, match=r"^equations, line 1: unknown function"):
        parse_cell("z_t = sigmod(W @ x)\nh = z_t")
    with pytest.raises(Error, match=r"(?s)= U @ h\[t-1\] \+ W x.*operator is missing"):
        parse_cell("h[t] = U @ h_{t-1} + W x^{(t)}")


def test_cycle_error_lists_its_signals():
    with pytest.raises(Error, match=r"cycle within one step.*\[t-1\]") as caught:
        parse_cell("a = tanh(W @ x + U @ h)\nfree = x\nc = a * x\nh = tanh(c)")
    cycle = re.search(r"step: (.*)\. ", str(caught.value))[1].split(" -> ")
    assert cycle[0] == cycle[-1]
    assert "".join(cycle[1:]) in "achach"
    assert len(cycle) == 4


@pytest.mark.parametrize(
    ("equations", "limit"),
    [
        ("".join(f"a{n} = x\n" for n in range(limits.EQUATIONS)) + "h = x", limits.EQUATIONS),
        ("h = " + "(" * 5000 + "x" + ")" * 5000, limits.NESTING),
        ("h = " + "-" * 5000 + "x", limits.NESTING),
        ("h = x" + " / x" * 5000, limits.NESTING),
        ("h = " + " + ".join(f"tanh({n} * x)" for n in range(1000)), limits.CELL_NODES),
        ("h = " + "y" * 1000, limits.NAME_LENGTH),
        ("h = x" + " + x" * 100_000, limits.EQUATIONS_LENGTH),
    ],
    ids=["equations", "brackets", "signs", "quotients", "nodes", "name", "length"],
)
def test_cell_above_a_limit_is_rejected(equations, limit):
    with pytest.raises(Error, match=f"(limit of|at most) {limit:,}"):
        parse_cell(equations)


@pytest.mark.parametrize(
    "content",
    [
        LSTM_FILE.replace("\n", "\r\n"),
        "\ufeff" + LSTM_FILE.replace("\n", "\r\n"),
        LSTM_FILE.replace("\n", "\r"),
        LSTM_FILE.replace("\n", "  \n\n").rstrip(),
        LSTM_FILE.replace(" + ", "\u3000＋\u00a0").replace("[t-1]", "［ｔ－１］").replace("(", "（").replace(")", "）"),
        LSTM_FILE.replace("[t-1]", "[tー1]").replace(" * ", "・"),
        LSTM_FILE.replace(" @ ", " @\u200b ").replace("\nc =", "\n\t\ufeffc ="),
        LSTM_FILE.replace('"""', "'''"),
    ],
    ids=["crlf", "notepad", "cr", "spaced", "full-width", "kana-keys", "pasted", "single-quotes"],
)
def test_cell_file_variants_parse_to_the_same_cell(tmp_path, content):
    assert read_cell_file(write_cell_file(tmp_path, content)).cell.nodes == read_built_in_cell("lstm").cell.nodes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LSTM_FILE.encode("utf-16"), "not UTF-8"),
        (LSTM_FILE.replace('"LSTM"', '"記憶"').encode("shift_jis"), "not UTF-8"),
        (LSTM_FILE.replace('"LSTM"', "“LSTM”"), "line 1.*“"),
        (LSTM_FILE.replace("name = ", "name\u3000= "), "line 1.*IDEOGRAPHIC SPACE"),
        (LSTM_FILE + '[labels]\ng = "$\\sigma$"', "line 13.*single quotes"),
        (LSTM_FILE + '[labels]\ng = "$\\tilde{c}$"', "lost a backslash"),
        (LSTM_FILE.replace("equations", "equation"), "Did you mean 'equations'"),
        (LSTM_FILE + "[sizes]\nh = 0", "positive integer"),
        (LSTM_FILE + "[initial]\nf = 0", r"\[initial\]: unknown key 'f'"),
        (LSTM_FILE + "[weights]\nW_ff = [[1]]", "Did you mean 'W_f'"),
        (LSTM_FILE.replace("h = o", "y = o").replace("h[t-1]", "y[t-1]"), 'output = "y"'),
        ("", "no equations"),
    ],
    ids=range(12),
)
def test_invalid_cell_file_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(Error, match=rf"cell\.toml.*{message}"):
        read_cell_file(write_cell_file(tmp_path, content))


def test_shape_mismatch_is_reported(tmp_path):
    with pytest.raises(Error, match=r"size of h is given as 2.*size of c is given as 3"):
        explain(write_cell_file(tmp_path, LSTM_FILE + "[sizes]\nc = 3\nh = 2"))


def test_corrupt_equations_parse_or_raise_error():
    rng = random.Random(0)
    pieces = [*"()[],+-*/@=;.'\n σ١²", "[t-1]", "1e999", "0", "x", "h", "W", "p", "b", "max(", "clip(", "exp(", "\0"]
    parsed = 0
    for seed in range(600):
        tokens = re.findall(r"\w+|\W", generate_random_equations(seed % 50, max_equations=6))
        for _ in range(rng.randint(1, 2)):
            place = rng.randrange(len(tokens))
            tokens[place : place + rng.randint(0, 3)] = [rng.choice(rng.choice([pieces, tokens]))]
        try:
            cell = parse_cell("".join(tokens))
        except Error as error:
            assert str(error).startswith("equations")
            continue
        parsed += 1
        assert parse_cell(format_cell_equations(cell)).parameters
        sized = SizedCell(cell, dict.fromkeys(cell.nodes, 2))
        assert summarise_cell("fuzzed", [sized], sized)["parameters"] > 0
        assert Notation(cell, "olah").format_latex_equations().count("&=") == len(cell.equations)
    assert parsed > 20
