"""The inputs that `Model.run` accepts, and the lookup of signals in a trace."""

import numpy as np
import pytest

import lstm_diagrams as ld

X = [[1.0, 0.0], [0.5, 2.0]]
DAYS = ("2024-01-01", "2024-01-02")


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "days.csv"
    path.write_text("date,a,b\n2024-01-01,1,0\n2024-01-02,0.5,2\n", encoding="utf-8")
    return path


def test_run_accepts_paths_columns_and_inline_numbers(table):
    model = ld.load("lstm", input_size=2)
    for value in table, str(table), {"date": list(DAYS), "a": [1, 0.5], "b": [0, 2]}:
        trace = model.run(value)
        assert (trace["x"].tolist(), trace.tokens) == (X, DAYS)
        assert "Left out column 1" in ld.draw(trace).notes[0]
    assert model.run(table, tokens="ab").tokens == ("a", "b")
    assert model.run("1,0; 0.5,2")["x"].tolist() == X
    with pytest.raises(ld.Error, match="no such file"):
        model.run("missing.csv")
    with pytest.raises(ld.Error, match="no vocabulary"):
        model.run("some words")


def test_run_accepts_data_frames(table):
    frame = pytest.importorskip("pandas").read_csv(table, parse_dates=["date"])
    for value in frame, frame.set_index("date"):
        trace = ld.load("lstm").run(value)
        assert (trace["x"].tolist(), trace.tokens) == (X, DAYS)


def test_run_rejects_a_string_that_is_both_text_and_a_table_path(table):
    model = ld.load("char-lstm")
    assert model.run("missing.csv").steps == 11
    with pytest.raises(ld.Error, match="a text or a file"):
        model.run(str(table))


def test_signals_can_be_looked_up_by_role(tmp_path):
    trace = ld.load("lstm").run(X)
    roles = {"forget": "f", "Input gate": "i", "candidate": "g", "cell state": "c", "memory": "c", "hidden": "h"}
    for signals in trace, trace.layers[0], trace.select().at(0), trace.gradients():
        assert all(role in signals and signals[role] is signals[name] for role, name in roles.items())
    assert set(np.load(trace.save(tmp_path / "t.npz", signals="forget"))) == {"f", "meta.json"}
    assert ld.heatmap(trace, signals="forget").to_svg() == ld.heatmap(trace, signals="f").to_svg()
    with pytest.raises(ld.Error, match="Did you mean 'forget'"):
        trace["forgte"]
    with pytest.raises(ld.Error, match="several signals"):
        ld.load("slstm").run(X)["memory"]


def test_partial_trace_is_rejected_as_a_subject():
    trace = ld.load("lstm").run(X)
    for part in trace.select(0), trace.layers[0], trace.gradients():
        with pytest.raises(ld.Error, match=r"whole trace.*layer="):
            ld.heatmap(part)


def test_model_exposes_read_only_weights_and_is_not_a_tuple():
    model = ld.load("lstm", input_size=2, hidden_size=5)
    assert not isinstance(model, tuple)
    weights = model.weights
    assert weights["W_f"].shape == (5, 2)
    expected = 1 / (1 + np.exp(-(weights["W_f"] @ [1, 2] + weights["b_f"])))
    np.testing.assert_allclose(model.run([[1, 2]])["f"][0], expected)
    with pytest.raises(ValueError, match="read-only"):
        weights["W_f"][0] = 0


def test_trace_exposes_its_cell_and_column_names():
    trace = ld.load("gru").run({"rain": [1, 2, 4], "temp": [0, 3, 1]})
    assert trace.input_names == ("rain", "temp")
    assert trace.cell.name == "GRU"
    assert ld.load("gru").run([[1, 2]]).input_names is None


def test_to_pandas_returns_one_row_per_step_and_signal_unit_columns():
    pytest.importorskip("pandas")
    trace = ld.load("lstm", hidden_size=4).run(np.ones((5, 2)))
    frame = trace.to_pandas()
    assert (frame.index.name, frame.columns.names) == ("step", ["signal", "unit"])
    for signal in trace:
        np.testing.assert_array_equal(frame[signal], trace[signal])
    assert list(trace.to_pandas("forget").columns) == [("f", unit) for unit in range(4)]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [("a.wav", b"RIFF\xff\0\0\0WAVE", "WAV audio"), ("a.pdf", b"%PDF-1.7", "PDF"), ("a.csv", b"a,b\n1,2", "a table")],
)
def test_unsupported_file_error_reports_the_file_type(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ld.Error, match=message):
        ld.load(tmp_path / name)
