"""A batch gives the values that each of its samples gives alone."""

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import list_built_in_cells
from lstm_diagrams.runtime.batch_run import iterate_chunks

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("name", list_built_in_cells())
def test_sequences_of_different_lengths_match_single_runs(name):
    model = ld.load(name)
    shape = model.step_shape
    sequences = [RNG.uniform(0, 1, (length, *shape)) for length in (4, 1, 6)]
    traces = model.run(sequences, sample="all")
    assert traces.lengths.tolist() == [4, 1, 6]
    for index, x in enumerate(sequences):
        expected = model.run(x)
        for signal in (*traces.cell.equations, "x"):
            np.testing.assert_allclose(traces[signal][index, : len(x)], expected[signal], rtol=1e-7, atol=1e-10)
            assert traces[signal].mask[index, len(x) :].all() and not traces[signal].mask[index, : len(x)].any()
        np.testing.assert_array_equal(traces.samples[index][traces.cell.output], expected[traces.cell.output])


def test_chunked_run_propagates_state_between_chunks():
    model = ld.load("lstm", hidden_size=4, input_size=2)
    x = RNG.normal(size=(50, 2))
    traces = model.run([x], sample="all", initial={"c": 0.5})
    chunks = list(iterate_chunks(traces.model, traces.inputs, max_entries=4 * 7))
    assert len(chunks) == 8
    h = np.concatenate([chunk.get_signal("h")[:, 0] for chunk in chunks])
    np.testing.assert_allclose(h, model.run(x, initial={"c": 0.5})["h"], atol=1e-12)


def test_lengths_option_removes_padding():
    model, batch = ld.load("gru", input_size=2), RNG.normal(size=(3, 5, 2))
    batch[1, 2:] = np.nan
    traces = model.run(batch, sample="all", lengths=[5, 2, 4], tokens=["abcde"] * 3)
    np.testing.assert_allclose(traces["h"][1, :2], model.run(batch[1, :2])["h"])
    assert traces.samples[1].tokens == ("a", "b")
    with pytest.raises(ld.Error, match="sample 1, step 2, feature 0"):
        model.run(batch, sample="all")
    with pytest.raises(ld.Error, match="3 integers from 1 to 5"):
        model.run(batch, sample="all", lengths=[5, 0, 4])


def test_window_size_splits_a_table_into_sequences(tmp_path):
    values = RNG.normal(size=(9, 2)).round(3)
    path = tmp_path / "load.csv"
    path.write_text("date,a,b\n" + "".join(f"2024-01-0{day + 1},{a},{b}\n" for day, (a, b) in enumerate(values)))
    model = ld.load("lstm", input_size=2)
    traces = model.run(path, window_size=4, sample="all")
    assert traces["f"].shape[:2] == (6, 4)
    for trace in (traces.samples[2], model.run(path, window_size=4, sample=2)):
        np.testing.assert_allclose(trace["h"], model.run(values[2:6])["h"])
        assert trace.tokens[0] == "2024-01-03" and trace.input_names == ("a", "b")
    with pytest.raises(ld.Error, match="only 9 rows"):
        model.run(path, window_size=10, sample="all")


def test_texts_and_iterables_are_accepted_as_batches():
    model = ld.load("char-lstm")
    traces = model.run(text=["f(a)", "ab"], sample="all")
    np.testing.assert_allclose(traces["c"][1, :2], model.run(text="ab")["c"], atol=1e-5)
    model, batch = ld.load("rnn", input_size=2), RNG.normal(size=(5, 3, 2))
    traces = model.run(((part, None) for part in (batch[:2], batch[2:])), sample="all")
    np.testing.assert_allclose(traces["h"], model.run(batch, sample="all")["h"])


def test_single_sequence_figure_requires_sample_option():
    model, batch = ld.load("lstm", input_size=2), RNG.normal(size=(3, 4, 2))
    traces = model.run(batch, sample="all")
    assert ld.draw(traces, sample=1).to_svg() == ld.draw(model.run(batch[1])).to_svg()
    with pytest.raises(ld.Error, match="sample=0"):
        ld.draw(traces)
