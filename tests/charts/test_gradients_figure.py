"""The gradient plot, read off its own axes and compared with PyTorch and with closed forms."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest
from catalogue_names import CLASSIC_CELLS
from chart_reading import (
    find_svg_groups,
    list_label_texts,
    read_curve_points,
    read_step_scale,
    read_tick_positions,
    read_value_scale,
)
from readback import list_faults, read_figure

import lstm_diagrams as ld
from lstm_diagrams.common import limits


def read_curves(svg):
    """List each curve's name, signal, steps and powers of ten."""
    assert list_faults(svg) == []
    root, result = ET.fromstring(svg), []
    for curve in find_svg_groups(root, "curve"):
        x, y = read_curve_points(curve)
        steps = np.rint(read_step_scale(svg, in_plot=True)(x)).astype(int)
        result.append((curve.get("data-name"), curve.get("data-signal"), steps, read_value_scale(root)(y)))
    return result


def test_lstm_gradients_match_pytorch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net, x = torch.nn.LSTMCell(3, 6).double(), torch.randn(40, 3).double()
    h = c = torch.zeros(6).double()
    states = {"c": [], "h": []}
    for row in x:
        i, f, g, o = (net.weight_ih @ row + net.bias_ih + net.weight_hh @ h + net.bias_hh).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states["c"].append(c)
        states["h"].append(h)
    svg = ld.gradients(net, input=x, steps="5:").to_svg()
    assert [curve[1] for curve in read_curves(svg)] == ["c", "h"]
    for _, signal, steps, logs in read_curves(svg):
        expected = torch.stack(torch.autograd.grad(h.sum(), states[signal], retain_graph=True)).norm(dim=1).log10()
        assert list(steps) == list(range(5, 40))
        np.testing.assert_allclose(logs, expected[5:], atol=0.01)
    assert all(words in read_figure(svg).description for words in ("step 39", "model’s own", "40 × 3"))


def test_caption_contains_parameters_that_reproduce_the_plot():
    svg = ld.gradients("rnn", "lstm", "gru", seed=7).to_svg()
    assert "The weights are random (seed 7)" in read_figure(svg).description
    assert "100 × 3 standard normal numbers (seed 7)" in read_figure(svg).description
    assert [curve[:2] for curve in read_curves(svg)] == [("RNN", "h"), ("LSTM", "c"), ("GRU", "h")]
    x = np.random.default_rng(7).standard_normal((100, 3))
    for name, signal, _, logs in read_curves(svg):
        norms = np.linalg.norm(ld.load(name, seed=7).run(x).gradients()[signal], axis=1)
        np.testing.assert_allclose(logs, np.log10(norms), atol=0.02)
    assert svg == ld.gradients(["rnn", "lstm", "gru"], seed=7).to_svg()


def test_forget_bias_is_plotted_with_its_baseline():
    svg = ld.gradients("rnn", "lstm", "gru", forget_bias=5).to_svg()
    plain = {name: logs for name, _, _, logs in read_curves(ld.gradients("rnn", "lstm", "gru").to_svg())}
    rnn, lstm, lstm_baseline, gru, gru_baseline = (curve[3] for curve in read_curves(svg))
    np.testing.assert_allclose([rnn, lstm_baseline, gru_baseline], list(plain.values()), atol=0.03)
    assert lstm[0] > lstm_baseline[0] + 10 and gru[0] > gru_baseline[0] + 10
    assert sum("forget bias 5" in text for text in list_label_texts(ET.fromstring(svg))) == 2


@pytest.mark.parametrize("factor", [10.0, 0.1])
def test_gradients_beyond_float64_are_drawn(factor):
    weights = {"W": [[1.0]], "U": [[factor]], "b": [0.0]}
    svg = ld.gradients("rnn", weights=weights, input=np.zeros((1500, 1))).to_svg()
    ((_, _, steps, logs),) = read_curves(svg)
    np.testing.assert_allclose(logs, (1499 - steps) * np.log10(factor), atol=0.5)
    assert f"1.0e{'−' * (factor < 1)}1499 at step 0" in read_figure(svg).description


def test_zero_gradients_are_plotted_in_separate_row():
    weights = {"W": [[1.0]], "U": [[0.5]], "b": [0.0]}
    svg = ld.gradients("rnn", weights=weights, activation="relu", input="1; 1; -9; 1; 1").to_svg()
    root = ET.fromstring(svg)
    _, y = read_curve_points(find_svg_groups(root, "curve")[0])
    np.testing.assert_allclose(y[:2], read_tick_positions(root)["0"], atol=0.01)
    np.testing.assert_allclose(10 ** read_value_scale(root)(y[2:]), [0.25, 0.5, 1], atol=0.01)
    assert list_faults(svg) == [] and "Exact zeros" in read_figure(svg).description


def test_a_backward_direction_starts_at_step_0():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net = torch.nn.GRU(3, 4, 2, bidirectional=True)
    svg = ld.gradients(net, layer=0, direction="backward", steps=":30").to_svg()
    ((_, _, steps, logs),) = read_curves(svg)
    assert len(steps) == 30 and logs[0] > logs[-1] + 3
    assert all(words in read_figure(svg).description for words in ("layer 0", "backward", "output at step 0"))


def test_every_cell_has_a_gradient_and_a_distinct_marker_in_print():
    cells = [cell for cell in CLASSIC_CELLS if cell != "adder"]
    svg = ld.gradients(*cells, steps=":20", theme="print").to_svg()
    assert (
        all(np.ptp(logs) > 0.5 for *_, logs in read_curves(svg)) and "Exact zeros" not in read_figure(svg).description
    )
    assert "Elman, Jordan: L is the sum of the hidden state" in read_figure(svg).description
    marker_styles = set()
    for curve in find_svg_groups(ET.fromstring(svg), "curve"):
        marker = ET.Element("g")
        marker.append(curve[-1])
        outline = tuple(np.diff(read_curve_points(marker)).round(1).ravel()) if curve[-1].get("d") else ()
        marker_styles.add((outline, curve[-1].get("fill")))
    assert len(marker_styles) == len(cells)


def test_trained_and_random_subjects_share_one_plot():
    svg = ld.gradients("char-lstm", "lstm", hidden_size=24, seed=1).to_svg()
    assert [len(curve[2]) for curve in read_curves(svg)] == [48, 48]
    for words in ("char-lstm: The weights are the model’s own", "LSTM: The weights are random (seed 1)", "own example"):
        assert words in read_figure(svg).description


def test_caption_names_the_input(tmp_path):
    np.save(tmp_path / "walk.npy", np.ones((5, 2)))
    assert (
        "The input is walk.npy." in read_figure(ld.gradients("gru", input=tmp_path / "walk.npy").to_svg()).description
    )
    svg = ld.gradients("char-lstm", text="f($x$)").to_svg()
    assert "the text “f($x$)”" in read_figure(svg).description
    assert [list_label_texts(token)[0] for token in find_svg_groups(ET.fromstring(svg), "token")] == list("f($x$)")


def test_duplicate_subject_names_are_numbered():
    models = [ld.load("gru", seed=seed) for seed in (0, 1)]
    assert [curve[0] for curve in read_curves(ld.gradients(*models).to_svg())] == ["GRU (1)", "GRU (2)"]
    assert [curve[0] for curve in read_curves(ld.gradients(models[0]).to_svg())] == ["GRU"]


@pytest.mark.parametrize("lang", ["ja", "zh-Hans", "zh-Hant", "ko"])
def test_figure_is_translated(lang):
    svg = ld.gradients("elman", "lstm", forget_bias=2, steps=":1", lang=lang, theme="dark").to_svg()
    assert list_faults(svg) == [] and "gradient" not in read_figure(svg).description


@pytest.mark.parametrize(
    ("subjects", "options", "message"),
    [
        ((), {}, "rnn lstm gru"),
        (("rnn",) * 17, {}, "limit of 16"),
        (("rnn",), {"forget_bias": 1}, "no gate"),
        (("char-lstm",), {"forget_bias": 1}, "its own weights"),
        (("char-lstm",), {"seed": 1}, "seed="),
        (("rnn",), {"steps": ":1000000000"}, "limit"),
    ],
)
def test_invalid_options_are_rejected(subjects, options, message):
    with pytest.raises(ld.Error, match=message):
        ld.gradients(*subjects, **options)


def test_hint_resolves_random_input_length_error(monkeypatch):
    monkeypatch.setattr(limits, "INPUT_VALUES", 60)
    with pytest.raises(ld.Error, match='steps="0:20"'):
        ld.gradients("rnn")
    assert ld.gradients("rnn", steps="0:20").to_svg()


def test_diagram_gradients_match_finite_differences():
    """Compare with finite differences where the last output tells nothing: backward, and behind a softmax."""
    x, forward = np.random.default_rng(0).normal(size=(4, 2)), ld.load("lstm", input_size=2)
    (layer,) = forward.layers
    backward = forward.replace(layers=(layer._replace(directions=(layer.directions[0]._replace(is_backward=True),)),))
    for model, step, words in ((backward, 0, "output"), (ld.load("elman", input_size=2), 3, "hidden state")):
        figure = read_figure(ld.draw(model, input=x, step=1, gradients=True).to_svg())
        perturbations = 1e-6 * np.eye(8)[2:4].reshape(2, 4, 2)
        slopes = [(model.run(x + d)["h"][step] - model.run(x - d)["h"][step]).sum() / 2e-6 for d in perturbations]
        (card,) = (value for value in figure.panels[0].values if value.signal == "x")
        assert card.numbers == pytest.approx(slopes, rel=1e-4) and all(slopes)
        assert f"L is the sum of the {words} at step {step}" in figure.description
