"""An option reaches the subjects and figures that it fits, and is never ignored."""

import html
import re

import numpy as np
import pytest
from readback import read_figure
from safetensors.numpy import save_file

import lstm_diagrams as ld

X = "1,0; 0,1"


@pytest.fixture
def models(tmp_path, monkeypatch):
    """Write an LSTM and a simple RNN of 5 units, with PyTorch's names."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, rows in (("long", 20), ("simple", 5)):
        weights = {"weight_ih_l0": rng.normal(size=(rows, 2)), "weight_hh_l0": rng.normal(size=(rows, 5))}
        save_file(weights, f"{name}.safetensors")


def read_panel_values(figure, panel):
    return {value.signal: value.numbers for value in read_figure(figure.to_svg()).panels[panel].values}


@pytest.mark.usefixtures("models")
@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("long.safetensors", "simple.safetensors", {"activation": "relu"}),
        ("long.safetensors", "lstm", {"hidden_size": 4, "seed": 2, "forget_bias": 3}),
        ("rnn", "gru", {"gate_activation": "hard_sigmoid(0.2)"}),
        ("gru", "lstm", {"initial": {"c": 1}}),
    ],
)
def test_option_applies_only_to_subjects_that_support_it(first, second, options):
    both = ld.compare(first, second, input=X, **options)
    assert read_panel_values(both, 0) == read_panel_values(ld.draw(first, input=X), 0)
    assert read_panel_values(both, 1) == read_panel_values(ld.draw(second, input=X, **options), 0)
    alone = ld.gradients(first, input=X), ld.gradients(second, input=X, **options)
    ends = [re.search(r"\S+ at step 0, \S+ at step 1", figure.alt)[0] for figure in alone]
    assert all(words in ld.gradients(first, second, input=X, **options).alt for words in ends)


@pytest.mark.usefixtures("models")
@pytest.mark.parametrize("command", [ld.compare, ld.gradients])
@pytest.mark.parametrize(
    ("subjects", "options", "message"),
    [
        (("long.safetensors", "rnn"), {"forget_bias": 1, "input": X}, "its own weights.*RNN has no gate"),
        (("lstm", "gru"), {"initial": "q=1", "input": X}, "no state 'q'"),
        (("gru", "long.safetensors"), {"input": "1,2,3"}, "^long.safetensors: "),
        (("gru", "lstm"), {"layer": 1}, "^gru: layer=1"),
        (("lstm", "char-lstm"), {"text": "abc"}, "LSTM has no vocabulary"),
    ],
)
def test_option_that_no_subject_supports_is_reported_by_name(command, subjects, options, message):
    with pytest.raises(ld.Error, match=message):
        command(*subjects, **options)


def test_out_of_range_unit_error_names_its_subject():
    with pytest.raises(ld.Error, match=r"^adder: unit=2"):
        ld.compare("char-lstm", "adder", unit=2)


@pytest.mark.parametrize("command", [ld.draw, ld.compare, ld.walkthrough, ld.network])
@pytest.mark.parametrize("options", [{"seed": 1}, {"forget_bias": 1}, {"initial": "c=1"}])
def test_value_option_requires_an_input(command, options):
    with pytest.raises(ld.Error, match="needs an input"):
        command("lstm", **options)


def test_size_options_require_input_unless_figure_renders_sizes():
    with pytest.raises(ld.Error, match="hidden_size= needs an input"):
        ld.draw("lstm", hidden_size=2)
    for sizes, words in (({"input_size": 3}, "= 48 (n = 2, d = 3)"), ({}, "(n = 2)")):
        labels = read_figure(ld.compare("lstm", "gru", hidden_size=2, **sizes).to_svg()).outside.labels
        assert words.replace(" ", "") in "".join(label.text for label in labels).replace(" ", "")
    assert "seed 1" in ld.draw("rnn", show_weights=True, hidden_size=2, seed=1).alt


@pytest.mark.parametrize(
    ("default", "entry", "expected"),
    [
        ('style = "paper"', 'command = "compare"', lambda: ld.compare("adder")),
        ('equations = true\nnotation = "olah"', "anonymous = true", lambda: ld.draw("adder", anonymous=True)),
        ("hidden_size = 8\nseed = 1\nstep = 2", "", lambda: ld.draw("adder", step=2)),
        ("hidden_size = 8\nstep = 2", 'subject = "gru"', lambda: ld.draw("gru")),
        ('style = "graph"', "unroll = 2", lambda: ld.draw("adder", unroll=2)),
    ],
)
def test_build_default_applies_only_where_supported(tmp_path, default, entry, expected):
    text = f'index = "i.html"\n[defaults]\nsubject = "adder"\n{default}\n[[figure]]\n{entry}\noutput = "a.svg"'
    (tmp_path / "b.toml").write_text(text)
    ld.build(tmp_path / "b.toml")
    page = (tmp_path / "i.html").read_text(encoding="utf-8")
    assert (tmp_path / "a.svg").read_bytes() == expected().to_bytes(".svg")
    assert "--" + default.split()[0].replace("_", "-") not in page
    assert f'alt="{html.escape(read_figure(expected().to_svg()).description)}"' in page


@pytest.mark.parametrize(
    ("default", "entry", "message"),
    [
        ("step = 9", "", "write step = false"),
        ('text = "a"', "", "write text = false"),
        ("", "hidden_size = 8", "key 'hidden_size'"),
        ("anonymous = true\nequations = true", "", r"\[defaults\]: 'anonymous' cannot"),
    ],
)
def test_build_reports_invalid_options_instead_of_dropping_them(tmp_path, default, entry, message):
    (tmp_path / "b.toml").write_text(f'[defaults]\nsubject = "adder"\n{default}\n[[figure]]\n{entry}')
    with pytest.raises(ld.Error, match=message):
        ld.build(tmp_path / "b.toml")
