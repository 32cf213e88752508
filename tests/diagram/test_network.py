"""Network figures, read back from their SVG: the wiring from geometry, and the numbers against PyTorch."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from catalogue_names import CLASSIC_CELLS
from network_reading import get_coordinates, list_all_faults, list_nodes, read_edges
from readback import read_figure

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import list_built_in_cells, read_built_in_cell
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model

MODELS = Path(__file__).parents[1] / "models"
X = np.random.default_rng(0).normal(size=(6, 2)).round(2)


def test_hidden_state_feeds_next_layer_and_cell_state_only_next_step():
    figure = read_figure(ld.network("lstm", depth=2, unroll=3).to_svg())

    def cell(layer, step):
        return ("cell", layer, "forward", step) if step < 2 else None

    expected = set()
    for t in (-1, 0, 1):
        expected |= {(("input", None, None, t), "x", cell(0, t)), (cell(0, t), "h", cell(1, t))}
        expected |= {(cell(1, t), "h", ("output", 1, "forward", t))}
        expected |= {(cell(n, t), state, cell(n, t + 1)) for n in (0, 1) for state in "ch"}
    expected |= {(None, f"{state}[t-1]", cell(n, -1)) for n in (0, 1) for state in "ch"}
    assert read_edges(figure) == expected


def test_directions_share_their_input_and_connect_only_at_the_merge():
    figure = read_figure(ld.network("gru", depth=2, bidirectional=True, unroll=2, text="a b").to_svg())
    expected = set()
    for n in (0, 1):
        for direction, first, last in (("forward", 0, 1), ("backward", 1, 0)):
            first_cell, last_cell = ("cell", n, direction, first), ("cell", n, direction, last)
            expected |= {(None, "h[t-1]", first_cell), (first_cell, "h", last_cell), (last_cell, "h", None)}
            for t in (0, 1):
                source = (("concat", 0, "both", t), "h") if n else (("input", None, None, t), "x")
                expected |= {
                    (*source, ("cell", n, direction, t)),
                    (("cell", n, direction, t), "h", ("concat", n, "both", t)),
                }
    expected |= {(("concat", 1, "both", t), "h", ("output", 1, "both", t)) for t in (0, 1)}
    assert read_edges(figure) == expected
    for direction in ("forward", "backward"):
        boxes = sorted(
            (n for n in list_nodes(figure, "cell") if get_coordinates(n)[:2] == (0, direction)), key=lambda n: n.box[0]
        )
        assert [get_coordinates(box)[2] for box in boxes] == [0, 1]


@pytest.mark.parametrize(("name", "source", "state"), [("elman", "cell", "h"), ("jordan", "layer", "y")])
def test_elman_feeds_back_its_hidden_layer_and_jordan_its_output(name, source, state):
    edges = read_edges(read_figure(ld.network(name, unroll=2).to_svg()))
    recurrent_edges = {(a[0], signal, b[0]) for a, signal, b in edges if a and b and a[3] != b[3]}
    assert recurrent_edges == {(source, state, "cell")}
    assert (("cell", 0, "forward", 0), "h", ("layer", 0, "forward", 0)) in edges
    folded = read_edges(read_figure(ld.network(name, folded=True).to_svg()))
    assert {(a[0], signal) for a, signal, b in folded if b is None} == {(source, state)}


@pytest.mark.parametrize("name", list_built_in_cells())
def test_every_state_has_a_feedback_loop(name):
    figure = read_figure(ld.network(name, folded=True).to_svg())
    loop_starts = {w.signal: w.shapes[0].points[0] for w in figure.outside.wires if w.shapes[0].dashed}
    assert set(loop_starts) == {f"{state}[t-1]" for state in read_built_in_cell(name).cell.states}
    for previous, start in loop_starts.items():
        assert [target[0] for _, signal, target in read_edges(figure) if signal == previous] == ["cell"]
        ends = [w.shapes[-1].points[-1] for w in figure.outside.wires if f"{w.signal}[t-1]" == previous]
        assert any(abs(end - start) < 0.7 and abs((end - start).imag) < 1e-3 for end in ends)


def test_default_view_contains_folded_and_unrolled_networks():
    figure = read_figure(ld.network("rnn").to_svg())
    folded, *unrolled = sorted(list_nodes(figure, "cell"), key=lambda node: node.box[0])
    equals = next(label for label in figure.outside.labels if label.text == "=")
    assert [get_coordinates(node)[2] for node in (folded, *unrolled)] == [None, -1, 0, 1]
    assert folded.box[2] < equals.box[0] < unrolled[0].box[0]
    assert len({round(node.box[1], 2) for node in (folded, *unrolled)}) == 1


@pytest.mark.parametrize("hidden", [2, 7])
def test_network_values_match_pytorch(hidden):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net, x = torch.nn.LSTM(2, hidden, 2, bidirectional=True), torch.tensor(X, dtype=torch.float32)
    with torch.no_grad():
        output, (h, c) = net(x)
    figure = read_figure(ld.network(net, input=X, unroll=6, unit=1).to_svg())
    actual = {(value.signal, *get_coordinates(value)): value.numbers for value in figure.outside.values}
    assert len(actual) == len(figure.outside.values) == 6 + 4 * 2 * 7 + 2 * 6
    printed_units = slice(None) if hidden <= 4 else slice(1, 2)
    for side, (direction, last) in enumerate((("forward", 5), ("backward", 0))):
        for layer in (0, 1):
            assert actual["c", layer, direction, last] == pytest.approx(c[2 * layer + side, printed_units], abs=1e-5)
            assert actual["h", layer, direction, last] == pytest.approx(h[2 * layer + side, printed_units], abs=1e-5)
            assert not any(actual["c[t-1]", layer, direction, 5 - last])
        for t in range(6):
            assert actual["h", 1, direction, t] == pytest.approx(
                output[t, side * hidden :][:hidden][printed_units], abs=1e-5
            )
    for t in range(6):
        assert actual["x", None, None, t] == pytest.approx(X[t], abs=1e-6)
        assert actual["h", 1, "both", t] == pytest.approx(output[t] if hidden == 2 else [], abs=1e-5)


def test_stored_merge_mode_is_rendered_and_evaluated():
    pytest.importorskip("h5py")
    case = MODELS / "keras2_bigru_sum"
    figure = read_figure(ld.network(case / "model.h5", input=case / "x.npy", steps="1:4").to_svg())
    assert [node.text for node in list_nodes(figure, "sum")] == ["add"] * 3
    merged = [value.numbers for value in figure.outside.values if get_coordinates(value)[1] == "both"]
    np.testing.assert_allclose(merged, np.load(case / "expected.npz")["merged"][1:4], atol=1e-5)


def test_heterogeneous_stack_renders_without_faults():
    def load_direction(name, inputs, units, backward=False):
        return (
            ld.load(name, input_size=inputs, hidden_size=units).layers[0].directions[0]._replace(is_backward=backward)
        )

    layers = [
        (load_direction("lstm", 2, 6), load_direction("lstm", 2, 6, True)),
        (load_direction("gru", 6, 5, True),),
        (load_direction("rnn", 5, 1),),
    ]
    model = Model(tuple(Layer(directions, "mul") for directions in layers), "mixed")
    svg = ld.network(model, input=X, unroll=2, unit=5, label={"c": "$s_t$"}).to_svg()
    figure = read_figure(svg)
    column = sorted(
        (n for n in list_nodes(figure, "cell") if get_coordinates(n)[2] == 5), key=lambda node: -node.box[1]
    )
    assert [node.text for node in column] == ["LSTM 6 units", "LSTM 6 units", "GRU 5 units", "RNN 1 unit"]
    assert (("cell", 1, "backward", 5), "h", ("cell", 1, "backward", 4)) in read_edges(figure)
    assert (("mul", 0, "both", 5), "h", ("cell", 1, "backward", 5)) in read_edges(figure)
    assert list_all_faults(svg) == []


def test_unit_count_includes_the_projection_size():
    figure = read_figure(ld.network(MODELS / "torch_lstm_proj_2layer/model.pt", folded=True).to_svg())
    assert [node.text for node in list_nodes(figure, "cell")] == ["LSTM 6 → 2 units"] * 2


def test_stacked_cell_uses_consecutive_seeds():
    figure = read_figure(
        ld.network("rnn", input=X, depth=2, bidirectional=True, unroll=1, step=0, initial="h=0.5").to_svg()
    )
    actual = {(value.signal, *get_coordinates(value)[:2]): value.numbers for value in figure.outside.values}
    assert actual["h", 0, "forward"] == pytest.approx(ld.load("rnn").run(X, initial={"h": 0.5})["h"][0])
    backward = ld.load("rnn", seed=1).run(X[::-1], initial={"h": 0.5})["h"][-1]
    assert actual["h", 0, "backward"] == pytest.approx(backward)
    assert actual["h[t-1]", 1, "forward"] == [0.5] * 3
    assert "random" in figure.description


@pytest.mark.parametrize(
    ("subject", "text", "tokens"),
    [("lstm", "I love <R&D>", ["I", "love", "<R&D>"]), ("adder", "我爱你", "我爱你"), ("char-lstm", "a b", "a␣b")],
)
def test_tokens_are_centred_below_their_inputs(subject, text, tokens):
    figure = read_figure(ld.network(subject, text=text, unroll=3).to_svg())
    for token, cell in zip(tokens, list_nodes(figure, "cell"), strict=True):
        (box,) = (label.box for label in figure.outside.labels if label.text == token)
        assert box[0] + box[2] == pytest.approx(cell.box[0] + cell.box[2], abs=0.3)
        assert box[1] > max(node.box[3] for node in figure.outside.nodes)
        assert token in figure.description
    assert bool(figure.outside.values) == bool(list_nodes(figure, "embedding")) == (subject == "char-lstm")


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, [3, 4, 5]),
        ({"step": 3, "unroll": 2}, [2, 3]),
        ({"step": 0}, [0, 1, 2]),
        ({"steps": "-4:-2"}, [2, 3]),
        ({"folded": True, "step": -2}, [4]),
    ],
)
def test_options_select_the_displayed_steps(options, steps):
    figure = read_figure(ld.network("gru", input=X, **options).to_svg())
    actual = {get_coordinates(value)[2]: value.numbers for value in figure.outside.values if value.signal == "h"}
    assert list(actual) == steps
    np.testing.assert_allclose(list(actual.values()), ld.load("gru").run(X)["h"][steps])


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (MODELS / "keras3_lstm_stack/model.keras", {"depth": 3}, "depth=3: model.keras has 2 layers"),
        ("char-lstm", {"bidirectional": True}, "bidirectional=True: layer 0 .* one direction"),
        ("adder", {"depth": 2}, "has 1 layer"),
        ("lstm", {"folded": True, "unroll": 3}, "Provide one of them"),
        ("lstm", {"steps": "0:2"}, "steps= needs an input"),
        ("lstm", {"step": 0}, "step= needs an input"),
        ("lstm", {"text": "a b", "unit": 0}, "unit= needs an input"),
        ("lstm", {"text": " "}, "empty"),
        ("lstm", {"text": "a b", "input": X}, "2 tokens, but input= has 6 steps"),
        ("lstm", {"input": X, "unroll": 7}, "only 6 steps"),
        ("lstm", {"input": X, "steps": "0:2", "step": 4}, "outside steps="),
        ("lstm", {"input": X, "unit": 3}, "unit=3 is out of range"),
        ("char-lstm", {"steps": ":"}, "limit of 24"),
        ("lstm", {"label": {"q": "Q"}}, "no signal or parameter 'q'"),
    ],
)
def test_invalid_options_raise_error(subject, options, message):
    if str(subject).endswith(".keras"):
        pytest.importorskip("h5py")
    with pytest.raises(ld.Error, match=message):
        ld.network(subject, **options)


@pytest.mark.parametrize(
    ("equations", "rails", "heads"),
    [
        ("h = tanh(W @ x)", set(), 0),
        ("h = tanh(W @ x + U @ x[t-1])", {"x"}, 0),
        ("h = tanh(W @ x + U @ h[t-1])\\ny = V @ h", {"h"}, 2),
        ("s = tanh(W @ x + U @ s[t-1] + R @ h[t-1])\\nh = relu(V @ s)", {"s", "h"}, 2),
    ],
)
def test_custom_cell_has_the_expected_rails_and_output_layers(tmp_path, equations, rails, heads):
    (path := tmp_path / "mine.toml").write_text(f'name = "Mine & <yours>"\nequations = "{equations}"')
    figure = read_figure(ld.network(path, unroll=2).to_svg())
    assert {signal for a, signal, b in read_edges(figure) if a and b and a[3] != b[3]} == rails
    assert len(list_nodes(figure, "layer")) == heads
    assert list_all_faults(ld.network(path, input=X[:2]).to_svg()) == []


def choose_random_options(seed):
    choose = random.Random(seed).choice
    options = choose([{}, {"folded": True}, {"unroll": 1}, {"unroll": 2}])
    options |= choose([{}, {"text": "注意 extraordinarily"}, {"input": X[:2], "hidden_size": choose([1, 3, 9])}])
    options |= {"depth": choose([1, 1, 2]), "bidirectional": choose([False, True]), "legend": choose([None, True])}
    options |= {"lang": choose(["en", "ja", "zh-Hans", "zh-Hant", "ko"]), "title": choose([None, "On $h_t$"])}
    options |= {"theme": choose(["light", "dark", "print", "classic"])}
    options |= {"label": choose([{}, {}, {"h": ""}, {"h": "what it shows", "x": r"$\mathbf{u}^{(t)}$"}])}
    return options | {"notation": choose([None, "olah", "greff", "lee", "pytorch"])}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(2 * [name for name in CLASSIC_CELLS if name != "adder"])))
def test_random_options_cause_no_overlaps(seed, name):
    assert list_all_faults(ld.network(name, **choose_random_options(seed)).to_svg()) == []


@pytest.mark.parametrize("lang", ["ja", "zh-Hans", "zh-Hant", "ko"])
def test_translated_figure_has_no_english_text(lang):
    figure = read_figure(ld.network("lstm", depth=2, bidirectional=True, lang=lang, legend=True).to_svg())
    text = " ".join([figure.title, figure.description, *(item.text for item in figure.items)])
    assert not any(word in text for word in ("layer", "network", "folded", "concatenate", "passes", "weights"))


def test_figure_without_values_does_not_import_numpy():
    code = "import sys, lstm_diagrams as ld; ld.network('lstm', depth=2).to_svg(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
