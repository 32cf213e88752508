"""Weights, sizes, states, inputs and limits, as users give them."""

import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain_cells import get_first_direction, load_equations, sample_normal, sigmoid

from lstm_diagrams import Error, load
from lstm_diagrams.common import limits, progress

RNN = {"W": [[1.0, 2.0]], "U": [[0.5]], "b": [-1.0]}


@pytest.mark.parametrize("name", ["plain.npz", "packed.npz", "plain.json", "windows.JSON"])
def test_weights_are_loaded_from_npz_and_json(name, tmp_path):
    np.savez(tmp_path / "plain.npz", **RNN)
    np.savez_compressed(tmp_path / "packed.npz", **{key: np.array(v, ">f2") for key, v in RNN.items()})
    (tmp_path / "plain.json").write_text(json.dumps(RNN))
    (tmp_path / "windows.JSON").write_text(json.dumps(RNN, indent=1), encoding="utf-8-sig", newline="\r\n")
    model = load("rnn", weights=tmp_path / name)
    assert model.seed is None
    assert_allclose(model.run([[1, 1], [0, 0]])["h"][:, 0], [np.tanh(2), np.tanh(np.tanh(2) / 2 - 1)], rtol=1e-6)


def create_npz_header(shape):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, archive.open("W.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("w.json", b"{", "not valid JSON"),
        ("w.json", b"[1]", "must map names to numbers"),
        ("w.json", b'{"W": 1, "U": 1, "b": null}', "finite number"),
        ("w.json", b'{"W": 1, "U": 1, "b": {}}', "real numbers only"),
        ("w.json", b'{"W": 1, "U": 1, "b": 0, "b": 2}', "'b' occurs twice"),
        ("w.npz", b"PK", "not a complete .npz"),
        ("w.npz", create_npz_header((10**6, 10**6)), "not a complete .npz"),
        ("w.npz", create_npz_header((10**30,)), "not a complete .npz"),
        ("w.keras", b"", "pass it as the subject"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_weights_file_error_names_the_file_and_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Error, match=f"{name}.*{message}"):
        load("rnn", weights=tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rnn", {"weights": "absent.npz"}, "absent.npz: cannot read"),
        ("rnn", {"weights": {"W": 1, "U": 1}}, "also needs b"),
        ("rnn", {"weights": RNN | {"w": 1}}, "Did you mean 'W'"),
        ("rnn", {"weights": RNN | {"W": [[1], [2]]}}, "W has 2 rows"),
        ("rnn", {"weights": RNN | {"U": [[1, 2]]}}, "U has 2 columns"),
        ("rnn", {"weights": RNN | {"W": [1, 2]}}, "W must be a matrix"),
        ("rnn", {"weights": RNN | {"W": [[1, 2], [3]]}}, "row 1 has 1 numbers"),
        ("rnn", {"weights": RNN | {"b": [np.nan]}}, r"b\[0\] is nan"),
        ("rnn", {"weights": RNN, "seed": 1}, "seed= is for random weights"),
        ("adder", {"hidden_size": 2}, "hidden_size=2: the weights .* make it 1"),
        ("adder", {"input_size": 2}, "input_size=2: the weights .* make it 3"),
        ("rnn", {"forget_bias": 1}, "no gate with a bias that keeps a memory"),
        ("lstm-1997", {"forget_bias": 1}, "no gate with a bias that keeps a memory"),
        ("lstm", {"initial": "f=1"}, "has no state 'f'"),
        ("lstm", {"initial": "c=1,2"}, "2 numbers, but c has 3 units"),
        ("lstm", {"initial": "c="}, "0 numbers"),
        ("lstm", {"initial": "c=nan"}, "NaN"),
        ("lstm", {"initial": "c=one"}, "real numbers only"),
        ("lstm", {"hidden_size": 100_000}, "the limits are"),
    ],
)
def test_invalid_model_option_is_rejected(name, options, message):
    with pytest.raises(Error, match=message):
        load(name, **options)


def test_seed_determines_the_weights():
    first, again, other = (load("lstm", seed=seed).run(sample_normal(4, 5)) for seed in (7, 7, 8))
    assert_array_equal(first["h"], again["h"])
    assert not np.allclose(first["h"], other["h"])
    assert (first.model.seed, load("lstm").seed) == (7, 0)


def test_sizes_are_inferred_from_options_cell_file_and_input(tmp_path):
    assert load("gru", hidden_size=6).run(sample_normal(4, 9))["h"].shape == (4, 6)
    assert load("gru").run([1, 2, 3, 4])["x"].shape == (4, 1)
    assert load("gru", input_size=4).run([1, 2, 3, 4])["x"].shape == (1, 4)
    assert load_equations("h = h[t-1] + x", initial="h=2").run(np.ones((2, 5)))["h"].tolist() == [[3] * 5, [4] * 5]
    path = tmp_path / "narrow.toml"
    path.write_text('equations = """\nc = c[t-1] + W @ [x, h[t-1]]\nh = tanh(V @ c)"""\n[sizes]\nh = 2')
    weights = get_first_direction(load(path, input_size=3, hidden_size=7)).weights
    assert (weights["W"].shape, weights["V"].shape) == ((7, 5), (2, 7))
    assert get_first_direction(load(path, weights=weights)).sizes["x"] == 3


@pytest.mark.parametrize("initial", ["c=1,2,-3", "c[t-1]=[1 2 −3]", "ｃ＝１、２、－３", {"c": np.array([1, 2, -3])}])
def test_initial_state_is_used_at_the_first_step(initial):
    trace = load("lstm", initial=initial).run(sample_normal(2, 4))
    assert_allclose(trace["c"][0], trace["f"][0] * [1, 2, -3] + trace["i"][0] * trace["g"][0])
    assert not trace["h[t-1]"][0].any()


def test_run_resumes_from_the_final_states_of_a_previous_run():
    model, x = load("slstm", input_size=2), sample_normal(9, 2)
    start = model.run(x[:4])
    rest = model.run(x[4:], initial={state: start[state][-1] for state in "hcnm"})
    assert_allclose(rest["h"], model.run(x)["h"][4:])


@pytest.mark.parametrize(
    "name", ["lstm", "lstm-coupled", "lstm-peephole", "gru", "gru-cho", "gru-olah", "mingru", "minlstm", "slstm"]
)
def test_larger_forget_bias_increases_the_state_gradient(name):
    old = "c[t-1]" if "c" in get_first_direction(load(name)).cell.states else "h[t-1]"
    low, high = (
        load(name, forget_bias=bias).run(sample_normal(20, 3)).select().gradient_log_norms(old)[1] for bias in (-2, 4)
    )
    assert high > low + 1


def test_forget_bias_changes_no_other_parameter():
    plain, biased = (
        get_first_direction(load("lstm")).weights,
        get_first_direction(load("lstm", forget_bias=2.5)).weights,
    )
    assert [name for name in plain if (plain[name] != biased[name]).any()] == ["b_f"]
    assert_allclose(load("lstm", forget_bias=2.5).run([[0]])["f"], sigmoid(2.5))


def test_activation_options_override_built_in_cell_activations():
    assert load("rnn", weights=RNN, activation="relu").run([[3, 1], [-9, 0]])["h"].tolist() == [[4], [0]]
    trace = load("lstm", activation="relu", gate_activation="hard_sigmoid(0.2)", forget_bias=1).run([[0], [2], [-2]])
    assert_allclose(trace["f"][0], 0.7)
    assert_allclose(trace["h"], trace["o"] * np.maximum(trace["c"], 0))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (None, "no example input"),
        ([], "empty"),
        ([[1, 2], [3, np.nan]], "step 1, feature 1 is NaN"),
        (np.zeros((2, 5)), "Transpose it"),
        (np.zeros((3, 4, 2)), "Select one sequence"),
        ([[1j, 2]], "real numbers only"),
    ],
)
def test_invalid_input_is_rejected(x, message):
    with pytest.raises(Error, match=message):
        load("rnn", weights=RNN).run(x)


def test_trace_is_a_read_only_mapping_with_a_copy_of_its_input():
    x = sample_normal(5, 3)
    trace = load("lstm").run(x)
    x[:] = 0
    assert_array_equal(trace["x"], sample_normal(5, 3))
    assert trace["f⊙c[t-1]"] is trace["f * c[t-1]"]
    assert trace.get("z") is None
    with pytest.raises(ValueError, match="read-only"):
        trace["h"][0] = 1
    for invalid_call, message in {
        lambda: trace["H"]: "Did you mean 'h'",
        lambda: trace.select(1): "layer=1 is out of range",
        lambda: trace.select(0, "backward"): "forward only",
        lambda: trace.select().at(5): "Choose from 0 to 4",
        lambda: trace.select().window("h", slice(7, 9)): "selects no step",
    }.items():
        with pytest.raises(Error, match=message):
            invalid_call()


def measure_peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_reading_one_step_has_bounded_allocation_beyond_the_states():
    model, x = load("lstm", hidden_size=16), sample_normal(200_000, 1)  # all signals would exceed the cache limit
    one_signal = len(x) * 16 * 8
    assert measure_peak_bytes(lambda: dict(model.run(x).select().at(54_321))) < 3.5 * one_signal


def test_limits_are_checked_before_allocation(tmp_path):
    path = tmp_path / "wide.toml"
    path.write_text(
        'equations = """\nh = W @ x\ns = s[t-1] + 1"""\nweights.W = 1\nsizes.s = 10_000_000_000\ninitial.s = 1'
    )
    wide = load_equations("h = h[t-1] + W @ x", hidden_size=limits.WIDTH, input_size=1)

    def assert_limit_errors():
        for job in (lambda: load(path), lambda: load("lstm", hidden_size=9000), lambda: wide.run(np.ones(20_000))):
            with pytest.raises(Error, match="limit"):
                job()

    assert measure_peak_bytes(assert_limit_errors) < 5_000_000


@pytest.mark.parametrize(("terminal", "seconds", "shown"), [(True, 0, True), (True, 99, False), (False, 0, False)])
def test_progress_bar_appears_only_for_a_long_run_on_a_terminal(terminal, seconds, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", seconds)
    load("rnn").run(np.zeros(8000))
    drawn = stream.getvalue()
    assert ("Running RNN:   0%" in drawn and drawn.endswith(" \r")) if shown else not drawn
