"""The statistics equal those of a plain loop over single runs, and the pages say what the numbers say."""

import csv
import io
import math
import re

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import list_built_in_cells
from lstm_diagrams.runtime import statistics
from lstm_diagrams.runtime.batch_run import iterate_chunks

RNG = np.random.default_rng(0)
SEQUENCES = [3 * RNG.normal(size=(length, 2)) for length in RNG.integers(1, 30, 40)]


def create_lstm(**biases):
    weights = {name: np.array(value) for name, value in ld.load("lstm", input_size=2, hidden_size=5).weights.items()}
    for name, (unit, value) in biases.items():
        weights[name][unit] = value
    return ld.load("lstm", weights=weights)


def measure_half_life(factors):
    total = 0.0
    for count, factor in enumerate(factors[::-1]):
        if total + math.log(factor) <= math.log(0.5):
            return count + (math.log(0.5) - total) / math.log(factor)
        total += math.log(factor)
    return len(factors)


def test_statistics_table_matches_reference_loop():
    model = create_lstm(b_f=(0, 6), b_o=(1, -30), b_i=(2, 30))
    figure = ld.stats(model, input=SEQUENCES)
    table, traces = figure.unit_statistics, [model.run(x) for x in SEQUENCES]
    for gate in "fio":
        values = np.concatenate([trace[gate] for trace in traces])
        np.testing.assert_allclose(table[f"{gate}_closed_fraction"], (values < 0.1).mean(axis=0))
        np.testing.assert_allclose(table[f"{gate}_open_fraction"], (values > 0.9).mean(axis=0))
    half_lives = [[measure_half_life(column) for column in trace["f"].T] for trace in traces]
    for name, percentile in (("half_life_p10", 10), ("half_life", 50), ("half_life_p90", 90)):
        np.testing.assert_allclose(table[name], np.percentile(half_lives, percentile, axis=0), rtol=1e-5)
    assert np.flatnonzero(table["is_dead"]).tolist() == [1] and table["is_stuck"][2] and not table["is_stuck"][1]
    assert "Unit 1 is dead" in figure.alt
    rows = list(csv.DictReader(io.StringIO(figure.to_bytes(".csv").decode())))
    assert [float(row["half_life"]) for row in rows] == table["half_life"].tolist()
    drawn = re.findall(r'class="open"[^>]*data-signal="i"[^>]*data-value="([^"]+)"', figure.to_svg())
    np.testing.assert_allclose(sorted(map(float, drawn)), sorted(table["i_open_fraction"]))


def test_long_sequence_streams_in_segments(monkeypatch):
    monkeypatch.setattr(statistics, "iterate_chunks", lambda *args: iterate_chunks(*args, max_entries=5 * 700))
    gains = np.array([0.008, 0.0105, 0.011, 0.02, 1])
    weights = {"W": gains[:, None], "a": 0.5 ** (1 / np.array([0.5, 30, 3000, 11000, 1e9])), "U": np.ones((5, 1))}
    cell = ld.Cell.from_equations("c = a * c[t-1] + U @ x\nh = W @ x + 0 * c", parameters={"a": "factor"})
    x = RNG.normal(size=(15000, 1))
    table = ld.stats(ld.load(cell, weights=weights), input=x).unit_statistics
    np.testing.assert_allclose(table["half_life"], [0.5, 30, 3000, 11000, 15000], rtol=1e-4)
    low, high = np.percentile(x * gains, [1, 99], axis=0)
    assert table["is_dead"].tolist() == (high - low < 0.05).tolist()


def test_gru_half_life_uses_hidden_state_retention_factor():
    cell = ld.Cell.from_equations("z = sigmoid(W @ x + b)\nh = h[t-1] + z * (tanh(V @ x) - h[t-1])")
    model = ld.load(cell, input_size=2)
    expected = [measure_half_life(1 - column) for column in model.run(SEQUENCES[0])["z"].T]
    np.testing.assert_allclose(ld.stats(model.run(SEQUENCES[0])).unit_statistics["half_life"], expected, rtol=1e-5)


@pytest.mark.parametrize("name", list_built_in_cells())
def test_every_built_in_cell_has_statistics(name):
    model = ld.load(name)
    batch = RNG.uniform(0, 1, (4, 6, *model.step_shape))
    table = ld.stats(model, input=batch).unit_statistics
    assert len({len(column) for column in table.values()}) == 1
    assert not (table["half_life"] > 6).any()
    assert np.abs(ld.stats(model, input=batch, correlate_with=[0, 1, 1, 0]).unit_statistics["correlation"]).max() <= 1


def test_correlation_is_computed_for_step_and_sample_labels():
    traces = create_lstm().run(SEQUENCES, sample="all")
    c = traces["c"].compressed().reshape(-1, 5)
    padded = np.ma.filled(traces["c"][:, :, 3] > 0.2, True)
    labels = c[:, 3] > 0.2
    for value in (padded, labels, [row[:length] for row, length in zip(padded, traces.lengths, strict=True)]):
        figure = ld.stats(traces, correlate_with=value)
        np.testing.assert_allclose(figure.unit_statistics["correlation"], np.corrcoef(c.T, labels)[-1, :-1])
    assert "best match is unit 3" in figure.alt
    last, noise = np.array([trace["c"][-1] for trace in traces.samples]), RNG.normal(size=40)
    figure = ld.stats(traces, correlate_with=noise)
    np.testing.assert_allclose(figure.unit_statistics["correlation"], np.corrcoef(last.T, noise)[-1, :-1])
    assert "only in part" in figure.alt
    assert "only in part" not in ld.stats(traces, correlate_with=last[:, 0]).alt
    for invalid, message in (([0, 1], "each of the 40 samples"), ([1] * 40, "not all equal"), (["a"] * 40, "classes")):
        with pytest.raises(ld.Error, match=message):
            ld.stats(traces, correlate_with=invalid)


def test_dict_keys_are_used_as_subject_names():
    subjects = {"epoch 1": create_lstm(), "epoch 20": create_lstm(b_f=(0, 6))}
    figure = ld.stats(subjects, input=SEQUENCES)
    assert figure.unit_statistics["subject"].tolist() == ["epoch 1"] * 5 + ["epoch 20"] * 5
    assert "epoch 1 against epoch 20" in figure.alt
    for other in (ld.gradients(subjects), ld.compare({"epoch 1": "lstm", "epoch 20": "gru"})):
        assert other.is_text_visible("epoch 1") and "epoch 20" in other.to_svg()


@pytest.mark.parametrize("lang", ["ja", "zh-Hans", "zh-Hant", "ko"])
def test_pages_are_translated(lang):
    model = create_lstm(b_o=(1, -30), b_i=(2, 30))
    for keywords in ({}, {"correlate_with": np.arange(40) % 2}):
        assert "unit" not in ld.stats(model, input=SEQUENCES, lang=lang, **keywords).alt


def test_out_of_vocabulary_word_maps_to_unknown_token():
    model = ld.load("lstm", vocab=["good", "film", "<unk>"])
    trace = model.run(text="good zebra film")
    np.testing.assert_array_equal(trace["h"], model.run(text="good <unk> film")["h"])
    assert "is read as <unk>, at step 1" in ld.heatmap(trace).alt
    with pytest.raises(ld.Error, match="not in the vocabulary"):
        ld.load("lstm", vocab=["good", "film"]).run(text="good zebra")


@pytest.mark.parametrize("width", ["85mm", "136mm", "700px"])
def test_gate_page_renders_every_unit_at_explicit_width(width):
    svg = ld.stats(create_lstm(), input=SEQUENCES, width=width).to_svg()
    assert f'width="{width.removesuffix("px")}' in svg.partition(">")[0]
    assert svg.count('class="closed"') == 3 * 5 and 'aria-label="median"' in svg
