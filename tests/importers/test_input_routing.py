"""The routing of an input to the whole model or to its first recurrent layer."""

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.runtime.model import Embedding
from lstm_diagrams.runtime.whole_model import WholeModel

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 3))
BATCH = RNG.normal(size=(4, 6, 3))
TABLE = RNG.normal(size=(5, 3))
LAYER = ld.load("gru", input_size=3, hidden_size=4)


def wrap_in_mock_model(function, kind="features", shape=(None, 3), upstream=("'scale'",), **fields):
    """Return LAYER inside a mock model that applies `function` to one sample first."""

    def run(model_input):
        sample = model_input.data[model_input.sample] if model_input.is_batch else model_input.data
        return LAYER.run(function(sample), tokens=model_input.tokens)

    return LAYER.replace(whole_model=WholeModel(kind, shape, upstream, run), **fields)


def raise_if_called(_):
    raise AssertionError("the framework must not run")


def assert_ran_on(trace, x):
    np.testing.assert_array_equal(trace["h"], LAYER.run(x)["h"])


def test_ambiguous_input_is_rejected_and_each_hint_resolves_it():
    model = wrap_in_mock_model(lambda x: 2 * x)
    for call in (lambda: model.run(X), lambda: ld.draw(model, input=X)):
        with pytest.raises(ld.Error, match=r'scale.*input_at="model".*input_at="layer"'):
            call()
    assert_ran_on(model.run(X, input_at="model"), 2 * X)
    assert_ran_on(ld.load(model, input_at="model").run(X), 2 * X)
    assert_ran_on(model.run(X, input_at="layer"), X)
    assert "without 'scale'" in ld.draw(model, input=X, input_at="layer").alt
    assert "scale" not in ld.draw(model, input=X, input_at="model").alt


def test_sequence_length_is_ignored_when_matching_the_model_input_shape():
    with pytest.raises(ld.Error, match="input_at="):
        wrap_in_mock_model(raise_if_called, shape=(10, 3)).run(X)


def test_unambiguous_input_is_routed_to_the_model_or_layer_by_shape(tmp_path):
    assert_ran_on(wrap_in_mock_model(raise_if_called, shape=(None, 5)).run(X), X)
    wide = RNG.normal(size=(6, 5)).round(3)
    model = wrap_in_mock_model(lambda x: x[:, :3], shape=(None, 5))
    np.savetxt(tmp_path / "wide.csv", wide, delimiter=",", fmt="%.3f")
    np.save(tmp_path / "wide.npy", wide)
    for value in (wide, wide.tolist(), wide[None], tmp_path / "wide.csv", str(tmp_path / "wide.npy")):
        assert_ran_on(model.run(value), wide[:, :3])
    with pytest.raises(ld.Error, match=r"takes 3 features.*whole model takes samples of shape any × 5"):
        model.run(np.ones((6, 7)))


@pytest.mark.parametrize("input_at", [None, "model", "layer"])
def test_no_framework_runs_without_upstream_layers(input_at):
    assert_ran_on(wrap_in_mock_model(raise_if_called, upstream=()).run(X, input_at=input_at), X)


def test_batch_input_requires_the_sample_option():
    model = wrap_in_mock_model(lambda x: 2 * x, input_at="model")
    with pytest.raises(ld.Error, match="sample=, from 0 to 3"):
        model.run(BATCH)
    with pytest.raises(ld.Error, match="sample=4 is out of range"):
        model.run(BATCH, sample=4)
    assert_ran_on(model.run(BATCH, sample=-2), 2 * BATCH[2])


def test_time_major_batch_is_supported():
    model = LAYER.replace(is_time_major=True)
    assert_ran_on(model.run(BATCH, sample=2), BATCH[:, 2])
    assert_ran_on(model.run(X[:, None]), X)
    with pytest.raises(ld.Error, match=r"batch_first=False.*sample="):
        model.run(X[None])


def test_text_and_token_ids_pass_through_upstream_layers():
    fields = {"embedding": Embedding("table", TABLE), "vocabulary": dict(zip("abcde", range(5), strict=True))}
    assert_ran_on(
        wrap_in_mock_model(raise_if_called, "token_ids", (None,), (), **fields).run(text="bad"), TABLE[[1, 0, 3]]
    )
    model = wrap_in_mock_model(lambda ids: np.maximum(TABLE[ids], 0), "token_ids", (None,), ("'relu'",), **fields)
    trace = model.run(text="bade")
    assert trace.tokens == tuple("bade")
    assert "embedding" not in ld.network(trace).alt
    for result in (trace, model.run([1, 0, 3, 4]), model.run(np.array([[2] * 4, [1, 0, 3, 4]]), sample=1)):
        assert_ran_on(result, np.maximum(TABLE[[1, 0, 3, 4]], 0))
    assert_ran_on(model.run(text="bade", input_at="layer"), TABLE[[1, 0, 3, 4]])
    assert_ran_on(model.run(X), X)


def test_model_of_unknown_shape_is_probed():
    def raise_model_error(_):
        raise ld.Error("the model failed.")

    assert_ran_on(wrap_in_mock_model(raise_model_error, "unknown", None).run(X), X)
    assert wrap_in_mock_model(lambda x: x, "unknown", None).run(X).caveats == ()
    with pytest.raises(ld.Error, match="input_at="):
        wrap_in_mock_model(lambda x: 2 * x, "unknown", None).run(X)


def test_non_executable_model_accepts_only_the_layer_input():
    model = LAYER.replace(whole_model=WholeModel("unknown", None, ("'fc'",), None, "it holds only weights"))
    for input_at in (None, "model"):
        with pytest.raises(ld.Error, match=r'fc.*it holds only weights.*input_at="layer"'):
            model.run(X, input_at=input_at)
    assert_ran_on(model.run(X, input_at="layer"), X)


def test_requested_initial_state_applies_to_a_run_of_the_whole_model():
    trace = wrap_in_mock_model(lambda x: 2 * x).run(X, input_at="model", initial={"h": 0.5})
    np.testing.assert_array_equal(trace["h"], LAYER.run(2 * X, initial={"h": 0.5})["h"])


def test_unknown_initial_state_raises_only_on_run():
    model = LAYER.replace(unknown_initial={"h": "give --initial h=h0."}, stored_tensors={"h0": lambda: X[0, :1]})
    assert ld.draw(model).alt
    with pytest.raises(ld.Error, match="--initial h=h0"):
        model.run(X)
    assert (model.run(X, initial={"h": "h0"})["h[t-1]"][0] == X[0, 0]).all()


def test_non_string_text_is_rejected():
    with pytest.raises(ld.Error, match=r"one string, not a list.*join"):
        ld.load("char-lstm").run(text=["a", "b"])


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (ld.draw, {"unit": 4}, "unit=4 is out of range"),
        (ld.draw, {"step": 400}, "step=400 is out of range"),
        (ld.network, {"step": 400}, "step=400 is out of range"),
        (ld.draw, {"layer": 1}, "layer=1 is out of range"),
        (ld.heatmap, {"signals": "nothing"}, "no signal 'nothing'"),
        (ld.heatmap, {"steps": "500:600"}, "selects no step"),
        (ld.animate, {}, "animation's limit"),
        (ld.explore, {"hidden_size": 2048}, "explorer's limit"),
    ],
)
def test_selection_and_limits_are_checked_before_the_run(monkeypatch, command, options, message):
    monkeypatch.setattr("lstm_diagrams.runtime.trace.Trace.__init__", lambda *_: raise_if_called(None))
    with pytest.raises(ld.Error, match=message):
        command("lstm", input=np.zeros((400, 2)), **options)
