"""A heatmap's input gradient, extra series, dates and prediction, read back from the SVG."""

import hashlib
import html
import re
from datetime import datetime, timedelta

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.importers.pytorch.safetensors import read_safetensors

X = np.random.default_rng(0).normal(size=(48, 3))
COLUMNS = ("load", "wind", "price")


def list_labels(figure):
    return [html.unescape(label) for label in re.findall(r'aria-label="([^"]*)"', figure.to_svg())]


def read_text(figure):
    return " ".join(list_labels(figure))


def test_char_lstm_weights_match_released_weights():
    tensors = read_safetensors(TEMPLATE_DIRECTORY / "examples" / "char-lstm.safetensors").tensors
    data = b"".join(tensors[name].read().tobytes() for name in sorted(tensors) if not name.startswith("head."))
    assert hashlib.sha256(data).hexdigest() == "33579d779516722739e1c1d0741e38da5a233f7bfa8cd93e890716b44425455e"


def test_char_lstm_predicts_the_next_character():
    trace = ld.load("char-lstm").run(text="the quic")
    np.testing.assert_allclose(trace.prediction.sum(axis=1), 1, atol=1e-5)
    expected = f"next token: k ({trace.prediction[-1, trace.model.vocabulary['k']]:.0%})"
    assert expected in read_text(ld.heatmap(trace))
    assert expected in read_text(ld.draw(trace))
    assert expected not in read_text(ld.draw(trace, step=2))
    assert "next token" not in read_text(ld.draw(trace, anonymous=True))


def test_char_lstm_gradient_matches_finite_differences():
    model = ld.load("char-lstm")
    trace = model.run(text="whil")
    index = 3 * len(model.vocabulary) + model.vocabulary["e"]
    gradient = trace.select_output(index).gradients()["model_input"]
    offset = 0.01 * gradient / np.linalg.norm(gradient)
    high, low = (model.run(trace.layer_input + sign * offset).prediction.flat[index] for sign in (1, -1))
    assert (high - low) / 2 == pytest.approx((gradient * offset).sum(), rel=0.01)
    assert "model_input" not in trace.gradients()
    assert "embedded token" in read_text(ld.heatmap(trace, gradients=True, output_index=index))


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ([0.42], "prediction 0.42"),
        ([0.1, 0.7, 0.2], "likeliest classes: 1 (70%), 2 (20%), 0 (10%)"),
        (np.log([0.25, 0.75]), "likeliest classes: 1 (75%), 0 (25%)"),
        ([0.1, 0.7, 0.9], "prediction 0.10, 0.70, 0.90"),
        ([0.5, 3, -1, 2, 0], "largest outputs: 1 (3.00), 3 (2.00), 0 (0.50)"),
    ],
)
def test_only_a_distribution_is_printed_as_probabilities(prediction, expected):
    trace = ld.load("gru", hidden_size=6).run(X[:4])
    trace.prediction = np.array(prediction)
    assert expected in read_text(ld.heatmap(trace))


def test_gradient_map_names_the_largest_entry_and_column_shares():
    trace = ld.load("gru", hidden_size=4).run(dict(zip(COLUMNS, X.T, strict=True)))
    magnitudes = np.abs(trace.gradients()["x"])
    step, column = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
    figure = ld.heatmap(trace, gradients=True)
    assert f"① {COLUMNS[column]} at step {step}" in read_text(figure).replace("\xa0", " ")
    assert {f"{share:.0%}" for share in magnitudes.sum(axis=0) / magnitudes.sum()} <= set(list_labels(figure))


def test_extra_series_accepts_vectors_matrices_and_csv_files(tmp_path):
    (tmp_path / "truth.csv").write_text("y\n" + "\n".join(map(str, range(100, 148))))
    series = {"truth": tmp_path / "truth.csv", "gaps": np.where(X[:, 0] > 0, X[:, 0], np.nan), "<map>": X[None]}
    labels = list_labels(ld.heatmap("gru", input=X, extra_series=series, steps="10:20"))
    assert {"truth", "gaps", "<map>", "110.0", "119.0"} <= set(labels)
    with pytest.raises(ld.Error, match="expected 48 values"):
        ld.heatmap("gru", input=X, extra_series={"truth": X[1:]})


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        ([datetime(2024, 8, 19, 17) + timedelta(hours=n) for n in range(48)], {"18:00", "00:00", "20 Aug 2024"}),
        ([datetime(2024, 12, 10) + timedelta(days=n) for n in range(48)], {"16 Dec", "6 Jan", "2024", "2025"}),
        ([f"{2001 + n // 12}-{n % 12 + 1:02}" for n in range(48)], {"Jan", "Jul", "2001", "2004"}),
    ],
)
def test_date_ticks_align_with_calendar_boundaries(dates, expected):
    assert expected <= set(list_labels(ld.heatmap(ld.load("gru").run(X, tokens=dates))))


def test_default_gradients_of_a_build_do_not_apply_to_a_heatmap(tmp_path):
    figure = '[[figure]]\ncommand = "heatmap"\nsubject = "adder"\n'
    (tmp_path / "figures.toml").write_text(
        f'[defaults]\ngradients = true\n{figure}output = "a.svg"\n{figure}output = "b.svg"\ngradients = true\n'
    )
    ld.build(tmp_path / "figures.toml")
    assert ["input-gradient" in next(tmp_path.rglob(name)).read_text() for name in ("a.svg", "b.svg")] == [False, True]
