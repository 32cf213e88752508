"""Caveats appear on every kind of figure, in alt text and in saved traces."""

import json
import typing

import numpy as np
import pytest
from readback import read_figure

import lstm_diagrams as ld
from lstm_diagrams.runtime.caveats import Caveat, CaveatKey

X = np.random.default_rng(0).normal(size=(4, 2))
CAVEAT = Caveat("caveat_weights_only", {"name": "'rnn'", "kind": "GRU"})
SENTENCE = "Weights only: 'rnn' was read as a standard GRU and run alone."
MODEL = ld.load("gru", input_size=2).replace(caveats=(CAVEAT,))


@pytest.mark.parametrize(
    "command",
    [
        *(ld.draw, ld.compare, ld.walkthrough, ld.network, ld.heatmap, ld.gradients),
        lambda model, **options: ld.compare(model, "lstm", **options),
        lambda model, **options: ld.draw(model, style="paper", **options),
        lambda model, **options: ld.draw(model, unroll=2, **options),
    ],
)
def test_figure_and_alt_text_contain_the_caveat(command):
    figure = command(MODEL, input=X)
    assert SENTENCE in figure.alt
    assert SENTENCE in " ".join(item.text for item in read_figure(figure.to_svg()).items)


def test_animation_explorer_and_saved_traces_contain_the_caveat(tmp_path):
    trace = MODEL.run(X)
    assert b"was read as a standard GRU" in ld.animate(trace).to_bytes(".svg")
    assert "was read as a standard GRU" in ld.explore(trace).to_html()
    assert json.loads(trace.save(tmp_path / "t.json").read_text())["caveats"] == [SENTENCE]
    assert json.loads(np.load(trace.save(tmp_path / "t.npz"))["meta.json"].item())["caveats"] == [SENTENCE]


def test_network_without_an_input_reports_downstream_layers():
    model = MODEL.replace(caveats=(Caveat("caveat_downstream", {"names": ("'loop'",)}),))
    assert "Later layers are not shown: 'loop'." in ld.network(model).alt


def test_anonymous_figure_preserves_the_caveat_without_the_cell_kind():
    alt = ld.draw(MODEL, input=X, anonymous=True).alt
    assert "Weights only" in alt
    assert "GRU" not in alt


@pytest.mark.parametrize("language", ["en", "ja", "ko", "zh-Hans", "zh-Hant"])
def test_every_caveat_can_be_typeset_with_any_layer_name(language):
    name = "ชั้น$<" + "x" * 30_000
    slots = {"name": name, "kind": "GRU", "token": "<unk>", "names": (name,) * 9, "steps": (3,)}
    slots |= dict.fromkeys(("sample", "index", "top", "percent"), 1)
    caveats = tuple(Caveat(key, slots) for key in typing.get_args(CaveatKey.__value__))
    assert "{" not in ld.heatmap(MODEL.replace(caveats=caveats), input=X, lang=language).alt


def test_saturated_gates_are_reported_with_a_valid_hint():
    prices = 3000 + 100 * X
    assert "% of the gate values are saturated" in ld.heatmap("lstm", input=prices).alt
    assert "saturated" not in ld.heatmap("lstm", input=prices, scaler="minmax").alt
    for name in ("adder", "char-lstm"):
        assert ld.load(name).run().caveats == ()


def test_saved_step_range_excludes_other_tokens_and_directory_paths(tmp_path):
    trace = ld.load("char-lstm").run(text="ab~~")
    text = trace.save(tmp_path / "t.json", steps="0:2").read_text()
    assert json.loads(text)["tokens"] == ["a", "b"]
    assert "~" not in text
    assert "/" not in text


def test_backward_direction_differentiates_its_last_processed_step():
    (layer,) = MODEL.layers
    layer = layer._replace(directions=(layer.directions[0], layer.directions[0]._replace(is_backward=True)))
    gradients = MODEL.replace(layers=(layer,)).run(X).select(direction="backward").gradients()["h"]
    np.testing.assert_allclose(gradients, MODEL.run(X[::-1]).gradients()["h"][::-1])
    assert np.abs(gradients).min() > 0
