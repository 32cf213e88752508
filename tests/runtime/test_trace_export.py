"""Saved traces, read back with NumPy and the standard library."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plain_cells import get_first_direction, load_equations, sample_normal

from lstm_diagrams import Error, load
from lstm_diagrams.common import limits
from lstm_diagrams.runtime import trace_export
from lstm_diagrams.runtime.layers import Layer
from lstm_diagrams.runtime.model import Model

SUFFIXES = [".npz", ".csv", ".json"]


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_saved_trace(path):
    """Give a file's signals and what else it says."""
    if path.suffix == ".npz":
        with np.load(path) as file:
            signals = dict(file)
        return signals, json.loads(signals.pop("meta.json").item())
    if path.suffix == ".json":
        meta = json.loads(path.read_text(), parse_constant=pytest.fail)
        return meta.pop("signals"), meta
    rows, columns = read_csv(path), {}
    for column in (column for column in rows[0] if column.endswith("]")):
        name = column.rpartition("[")[0]
        columns.setdefault(name[1:-1] if " " in name else name, []).append([float(row[column]) for row in rows])
    meta = {"format_version": int(rows[0]["format_version"]), "first_step": int(rows[0]["step"])}
    return {name: np.transpose(values) for name, values in columns.items()}, meta


def assert_saved_signals_equal(path, expected):
    signals, meta = read_saved_trace(path)
    assert meta["format_version"] == 1
    assert list(signals) == list(expected)
    for name, values in expected.items():
        assert_array_equal(np.array(signals[name], values.dtype), values, name, strict=True)
    return meta


@pytest.fixture
def stack():
    def create_bidirectional_layer(name, inputs):
        directions = [get_first_direction(load(name, input_size=inputs, hidden_size=2, seed=seed)) for seed in (0, 1)]
        return Layer((directions[0], directions[1]._replace(is_backward=True)))

    return Model((create_bidirectional_layer("lstm", 3), create_bidirectional_layer("gru", 4)), "stack").run(
        sample_normal(6, 3), tokens=list("abcdef")
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_all_signals_round_trip_exactly_including_infinity(suffix, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_export, "_CSV_BLOCK_NUMBERS", 200)
    weights = {name: array.astype(dtype) for name, array in get_first_direction(load("slstm")).weights.items()}
    trace = load("slstm", weights=weights).run(sample_normal(5, 3))
    assert np.isneginf(trace["m[t-1]"][0]).all()
    assert_saved_signals_equal(trace.save(tmp_path / f"trace{suffix}"), trace)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_selects_signals_steps_layer_and_direction(stack, suffix, tmp_path):
    path, first = tmp_path / f"trace{suffix}", stack.layers[0]
    assert_saved_signals_equal(stack.save(path), {f"layer0/{name}": first[name] for name in first} | dict(stack))
    expected = {"layer0/h": first["h"][2:5], "layer0/f * c[t-1]": first["f * c[t-1]"][2:5], "h": stack["h"][2:5]}
    assert (
        assert_saved_signals_equal(stack.save(path, signals="h, f*c[t-1]", steps="2:-1"), expected)["first_step"] == 2
    )
    assert_saved_signals_equal(
        stack.save(path, signals=["c"], layer=-2, direction="backward"), {"c": first["c"][:, 2:]}
    )


@pytest.mark.parametrize("suffix", [".npz", ".json"])
def test_metadata_describes_the_saved_selection(stack, suffix, tmp_path):
    meta = read_saved_trace(stack.save(tmp_path / f"trace{suffix}", steps=slice(4, None), layer=1))[1]
    assert (meta["model"], meta["tokens"]) == ("stack", ["e", "f"])
    assert meta["layers"] == [{"layer": 1, "directions": ["forward", "backward"]}]
    assert read_saved_trace(load("rnn", seed=4).run([1]).save(tmp_path / f"random{suffix}"))[1]["seed"] == 4


def test_signal_of_one_direction_has_a_direction_prefix(tmp_path):
    directions = (
        get_first_direction(load("lstm")),
        get_first_direction(load("lstm", activation="relu"))._replace(is_backward=True),
    )
    trace = Model((Layer(directions),), "mixed").run(sample_normal(2, 3))
    expected = {"backward/relu(c)": np.maximum(trace["c"][:, 3:], 0)}
    assert_saved_signals_equal(trace.save(tmp_path / "trace.npz", signals="relu(c)"), expected)


def test_csv_escapes_formulas_and_quotes_in_tokens(tmp_path):
    formulas = ["=1+1", "+1", "-", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1", "'quoted"]
    plain = ["a,b", 'say "hi"', "line\nbreak", "", " ", "語"]
    trace = load_equations("h = tanh(-x)").run(np.ones(15), tokens=formulas + plain)
    path = trace.save(tmp_path / "trace.csv")
    rows = read_csv(path)
    assert [row["token"] for row in rows] == [f"'{token}" for token in formulas] + plain
    assert rows[0]["'-x[0]"] == "-1.0"
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert trace.save(path, steps=":2").read_bytes().startswith(b"step,token,")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("trace.txt", {}, ".npz, .csv or .json"),
        ("trace.csv", {"signals": "H"}, "Did you mean 'h'"),
        ("trace.csv", {"steps": "9:"}, "selects no step"),
        ("trace.csv", {"layer": 1}, "layer=1 is out of range"),
        ("trace.csv", {"direction": "backward"}, "forward only"),
        ("trace.json", {"signals": "h,c"}, 'limit of 7 .* steps="0:3"'),
    ],
)
def test_failed_save_preserves_the_existing_file(name, options, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SAVED_TEXT_NUMBERS", 7)
    (tmp_path / name).write_text("old")
    with pytest.raises(Error, match=message):
        load("adder").run().save(tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
