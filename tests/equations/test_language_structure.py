"""Shapes, blocks, constants, typeset equations and error messages of the equation language."""

import random
import re

import pytest

import lstm_diagrams as ld
from lstm_diagrams.equations.activations import replace_activations
from lstm_diagrams.ir.shape_inference import infer_sizes
from lstm_diagrams.styling.notation import Notation

parse = ld.Cell.from_equations


@pytest.mark.parametrize(
    ("equations", "sizes", "expected_shape"),
    [
        ("a = W_a @ x; h = a * (W @ x)", {"a": 1}, (1,)),
        ("a = W_a @ x; v = W @ x; h = a * v", {"a": 1, "v": 4}, (4,)),
        ("a = W_a @ x; h = a * h[t-1] + outer(W @ x, V @ x)", {"a": 1}, (7, 7)),
        ("v = W @ x; h = v / sum(v)", {}, (7,)),
        ("h = p * (W @ x)", {"p": 1}, (7,)),
        ("h = outer(x * (W @ x), V @ x)", {"x": 1}, (1, 7)),
        ("h = h[t-1] + W @ x", {"h": [2, 5]}, (2, 5)),
        ("z = W @ x; h = chunk(z, 3, 0)", {"z": 12}, (4,)),
    ],
)
def test_width_of_one_propagates_only_to_an_unset_width(equations, sizes, expected_shape):
    assert infer_sizes(parse(equations, sizes=sizes), {}, {}, 7).shapes["h"] == expected_shape


def test_shape_mismatch_reports_the_line_and_both_shapes():
    cell = parse("k = W_k @ x\nq = W_q @ x\nS = outer(W @ x, k)\nh = tanh(S @ q)", sizes={"k": 4, "q": 5})
    with pytest.raises(ld.Error, match="line 4, where S is 3 × 4, q is 5"):
        ld.load(cell)


@pytest.mark.parametrize(
    ("equations", "tables", "message"),
    [
        ("S = outer(x, x)\nh = outer(S, x)", {}, "line 2: outer takes a vector, but S is a matrix"),
        ("h = softmax(outer(x, x))", {}, "softmax takes a vector"),
        ("h = x @ x", {}, r"dot\(a, b\) or outer\(a, b\)"),
        ("h = chunk(x, 2, 2)", {}, "0 ≤ j < n"),
        ("h = chunk(x, 2, 0)", {"sizes": {"x": 5}}, "no multiple of 2"),
        ("h = conv(W, x)", {}, r"x = \[3, 16, 16\]"),
        ("h = conv(W, x, 0)", {"sizes": {"x": [1, 4]}}, "stride, dilation"),
        ("h = conv_valid(W, x)", {"sizes": {"x": [1, 2, 2]}}, "W is larger than x"),
        ("f(v) = f(v) + 1\nh = f(x)", {}, "calls itself"),
        ("f(v) = 2 * v\nh = f(x, x)", {}, r"line 2: f\(v\) takes 1 arguments, got 2"),
        ("f(v) = v[t-1]\nh = f(2 * x)", {}, "pass the name of a signal"),
        ("f(v) = 2 * x\nh = f(x)", {}, "be used"),
        ("f(v) = 2 * v\nh = x", {}, "no equation calls the block f"),
        ("h = A * x", {}, r"declare 'A' under \[parameters\]"),
        ("h = x", {"parameters": {"A": "matrix"}}, "no equation reads 'A'"),
        ("h = A * x", {"parameters": {"A": "vector"}}, "has the kind 'vector'"),
        ("h = x / log(d)", {"constants": {"d": -1}}, "undefined"),
        ("h = x / d", {"constants": {"d": 10**400}}, "finite number"),
        ("d = x; h = d", {"constants": {"d": 2}}, "'d' is a constant"),
        ("h = x", {"sizes": {"h": "d"}}, "name of such a constant"),
        ("h = u", {"inputs": ["u"]}, "must be called x"),
        ("h = x", {"inputs": ["x", "mask"]}, "no equation reads the input 'mask'"),
        ("h = x", {"display_names": {"g": "gate"}}, "unknown key 'g'"),
        ("f0(v) = v + v\n" + "".join(f"f{n + 1}(v) = f{n}(f{n}(v))\n" for n in range(30)) + "h = f30(x)", {}, "limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_invalid_cell_is_rejected_with_its_cause(equations, tables, message):
    with pytest.raises(ld.Error, match=message):
        ld.load(parse(equations, **tables))


def test_block_contains_only_the_nodes_of_its_call():
    cell = parse("mix(s, v) = s * v + (1 - s) * v[t-1]\nh = tanh(W @ mix(sigmoid(x), x))")
    result = "mix(sigmoid(x), x)"
    assert cell.blocks == {result: {result, "sigmoid(x) * x", "1 - sigmoid(x)", "(1 - sigmoid(x)) * x[t-1]"}}


def test_replacing_an_activation_inlines_only_the_block_that_contains_it():
    cell = parse("f(v) = tanh(W @ v)\ng(v) = 2 * v\nh = f(g(x)) + h[t-1]")
    assert str(replace_activations(cell, "relu", None)) == "g(v) = 2 * v\nh = relu(W @ g(x)) + h[t-1]"


def test_constant_expression_folds_to_one_number_and_preserves_source_text():
    cell = parse("h = x / sqrt(d)", constants={"d": 64})
    assert (list(cell.nodes), cell.nodes["h"].operands) == (["x", "h"], ("x", 8))
    assert str(cell) == "h = x / sqrt(d)\n# constants = { d = 64 }"


@pytest.mark.parametrize(
    ("expression", "latex"),
    [
        ("sqrt(1 - x^2)", r"\sqrt{1 - x_t^2}"),
        ("(x + 1)^(1 / 2) * abs(x)", r"(x_t + 1)^{0.5} \odot |x_t|"),
        ("outer(x, 2 * x[t-2])", r"x_t\,(2 \odot x_{t-2})^{\top}"),
        ("dot(x, x)^2", r"(x_t^{\top}x_t)^2"),
    ],
)
def test_equations_are_typeset_in_mathematical_notation(expression, latex):
    assert (
        Notation(parse(f"h = {expression}"), product_symbol=r"\odot").format_latex_equations().splitlines()[1]
        == f"  h_t &= {latex}"
    )


def test_random_expressions_run_and_round_trip_or_raise_error():
    rng, run_count = random.Random(0), 0
    leaves = ["x", "x", "v", "v", "h[t-1]", "h[t-2]", "S", "S[t-1]", "d", "2", "p", "b", "A", "m"]
    forms = ["(# + #)", "(# * #)", "(# - #)", "(# @ #)", "#.T", "outer(#, #)", "dot(#, #)", "#^2", "W @ (#)", "f(#)"]
    forms += ["tanh(#)", "LN(#)", "sum(#)", "chunk(#, 2, 1)", "max(#, #)", "(-#)", "tanh(U @ (#) + #)"]

    def generate_expression(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(leaves)
        return re.sub("#", lambda _: generate_expression(depth - 1), rng.choice(forms))

    for _ in range(400):
        equations = f"f(a) = a * a + d; v = V @ f(x) * m; S = A * S[t-1] + outer(v, x); h = {generate_expression(3)}"
        try:
            cell = parse(equations, inputs=["x", "m"], parameters={"A": "matrix"}, constants={"d": 3})
            trace = ld.load(cell).run([[0.1, 0.2, 1], [0.3, -0.1, 0.5], [0.2, 0.1, 1]])
            gradients = trace.gradients()
            assert all(gradients[signal].shape == trace[signal].shape for signal in trace), equations
        except ld.Error:
            continue
        run_count += 1
        assert str(parse(str(parse(str(cell))))) == str(parse(str(cell))), equations
        assert ld.load(parse(str(cell))).run(trace.layer_input)["h"] == pytest.approx(trace["h"]), equations
        assert Notation(cell).format_latex_equations().count("&=") == 4
    assert run_count > 100
