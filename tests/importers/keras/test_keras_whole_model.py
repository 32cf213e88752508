"""Keras runs the layers before the recurrent ones, and never any code that a file carries."""

import json
import zipfile

import numpy as np
import pytest
from keras_nets import (
    IGNORE_WARNINGS,
    RETURN_SEQUENCES,
    L,
    X,
    assert_h_matches,
    build_functional,
    build_sequential,
    keras,
    list_live_and_saved,
    load_subject,
    randomize_weights,
    save_model,
    to_numpy,
)

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.keras.allowlist import sanitize_config

pytestmark = IGNORE_WARNINGS


def build_masked(x):
    return L.GRU(2, **RETURN_SEQUENCES)(x, mask=x[:, :, 0] > -9)


MODELS = {
    "convolution": lambda: build_sequential(
        L.Conv1D(3, 2, activation="relu", kernel_regularizer="l2", kernel_constraint="non_neg"),
        L.MaxPooling1D(2),
        L.LayerNormalization(),
        L.Bidirectional(L.LSTM(2, **RETURN_SEQUENCES)),
        L.Dropout(0.5),
        L.GRU(2, go_backwards=True, **RETURN_SEQUENCES),
    ),
    "operators": lambda: build_functional(
        lambda x: L.LSTM(2, **RETURN_SEQUENCES)(keras.ops.cast(x * 2 - 1, "float32")[:, 1:])
    ),
    "transposition": lambda: build_sequential(L.Permute((2, 1)), L.GRU(2, **RETURN_SEQUENCES), shape=(3, 3)),
    "pipeline": lambda: build_functional(L.Pipeline([L.Dropout(0.5), L.Dense(3), L.GRU(2, **RETURN_SEQUENCES)])),
    "mask argument": lambda: build_functional(build_masked),
    "nested": lambda: build_functional(
        lambda x: build_sequential(L.Dense(3), L.RNN([L.GRUCell(2), L.LSTMCell(2)], **RETURN_SEQUENCES))(x)
    ),
    "manual merge": lambda: build_functional(
        lambda x: L.LSTM(2, **RETURN_SEQUENCES)(
            L.Add()(list(L.Bidirectional(L.GRU(4, **RETURN_SEQUENCES), merge_mode=None)(L.Dense(3)(x))))
        )
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_whole_model_matches_keras(name, tmp_path):
    net = MODELS[name]()
    x = X[:, : net.inputs[0].shape[1]]
    subjects = [net, save_model(net, tmp_path, ".keras")]
    if name in ("convolution", "transposition"):  # Keras cannot load operators from its own .h5 files
        subjects.append(save_model(net, tmp_path, ".h5"))
    for subject in subjects:
        with pytest.raises(Error, match=r"input.at"):
            load_subject(subject).run(x[1])
        assert_h_matches(load_subject(subject, input_at="model").run(x[1]), net(x, training=False)[1])
        assert_h_matches(load_subject(subject, input_at="model").run(x, sample=1), net(x, training=False)[1])


def test_sequence_of_another_length_does_not_bypass_a_layer(tmp_path):
    scale, layer = L.Rescaling(3.0), L.GRU(2, **RETURN_SEQUENCES)
    for net in build_sequential(scale, layer), build_functional(lambda x: layer(scale(x))):
        net.save(str(tmp_path / net.name), zipped=False)
        for subject in net, tmp_path / net.name:
            with pytest.raises(Error, match=r"input.at"):
                load_subject(subject).run(X[0, :3])
            assert_h_matches(load_subject(subject, input_at="model").run(X[0, :3]), layer(3 * X[:, :3])[0])
    with pytest.raises(ValueError, match="incompatible"):  # the live model has its input spec back
        net(X[:, :3])


def test_input_matching_only_the_model_requires_no_option(tmp_path):
    net = build_sequential(L.Dense(4), L.GRU(2, **RETURN_SEQUENCES))
    net.compile("adam", lambda expected, actual: actual)  # the loss is code, and is never loaded
    for subject in net, save_model(net, tmp_path, ".keras"):
        assert_h_matches(load_subject(subject).run(X[0]), net(X)[0])


def test_text_and_token_ids_pass_through_all_upstream_layers(tmp_path):
    net = build_sequential(L.Embedding(4, 3), L.Conv1D(3, 2), L.LSTM(2, **RETURN_SEQUENCES), shape=(None,))
    expected = net(np.array([[1, 2, 3, 1]]))[0]
    for subject in list_live_and_saved(net, tmp_path):
        assert_h_matches(load_subject(subject, vocab=["_", "a", "b", "c"]).run(text="abca"), expected)
        assert_h_matches(load_subject(subject).run([1, 2, 3, 1]), expected)


def test_keras_skips_masked_steps(tmp_path):
    net = build_sequential(L.Embedding(4, 3, mask_zero=True), L.LSTM(2, **RETURN_SEQUENCES), shape=(None,))
    for subject in net, save_model(net, tmp_path, ".keras"):
        with pytest.raises(Error, match='input_at="model"'):
            load_subject(subject, vocab=["_", "a", "b"]).run(text="a_b")
        trace = load_subject(subject, vocab=["_", "a", "b"], input_at="model").run(text="a_b")
        assert trace.tokens == ("a", "b")
        assert_h_matches(trace, to_numpy(net(np.array([[1, 0, 2]])))[0, [0, 2]])


def test_masking_hint_resolves_the_error_and_a_reshape_requires_no_option(tmp_path):
    net, x = build_sequential(L.Masking(), L.GRU(2, **RETURN_SEQUENCES)), X[:1] * np.float32([1, 0, 1, 1, 0])[:, None]
    with pytest.raises(Error, match='input_at="model"'):
        load_subject(net).run(x[0])
    assert_h_matches(load_subject(net, input_at="model").run(x[0]), to_numpy(net(x))[0, [0, 2, 3]])
    net = build_sequential(L.Reshape((3, 5)), L.GRU(2, **RETURN_SEQUENCES))
    assert_h_matches(load_subject(save_model(net, tmp_path, ".keras")).run(X[0]), net(X)[0])


def test_untied_reversible_embedding_requires_no_framework(tmp_path):
    net = build_sequential(L.ReversibleEmbedding(4, 3, tie_weights=False), L.GRU(2, **RETURN_SEQUENCES), shape=(None,))
    for subject in net, save_model(net, tmp_path, ".keras"):
        model = load_subject(subject, vocab=["_", "a", "b"], input_at="layer")
        assert_h_matches(model.run(text="ab"), net(np.array([[1, 2]]))[0])


def test_second_input_is_required_only_if_the_layer_depends_on_it(tmp_path):
    series, static = keras.Input((5, 3), name="series"), keras.Input((2,), name="static")
    first = L.GRU(2, name="first", **RETURN_SEQUENCES)(L.Dense(3)(series))
    second = L.GRU(2, name="second", **RETURN_SEQUENCES)(L.Concatenate()([series, L.RepeatVector(5)(static)]))
    net = randomize_weights(keras.Model({"series": series, "static": static}, [first, second]))
    inputs, path = {"series": X, "static": X[:, 0, :2]}, save_model(net, tmp_path, ".keras")
    for subject in net, path:
        assert_h_matches(load_subject(subject, rnn="first", input_at="model").run(X[0]), net(inputs)[0][0])
        with pytest.raises(Error, match=r"2 inputs.*ld\.capture"):
            load_subject(subject, rnn="second", input_at="model").run(X[0])
    assert_h_matches(ld.capture(path, **inputs, rnn="second"), net(inputs)[1][0])
    assert_h_matches(ld.capture(path, inputs, rnn="second"), net(inputs)[1][0])


def test_stateful_model_propagates_the_state_of_each_batch_row(tmp_path):
    net = randomize_weights(
        keras.Sequential([keras.Input((5, 3), batch_size=2), L.GRU(2, stateful=True, **RETURN_SEQUENCES)])
    )
    windows = np.random.default_rng(3).normal(size=(6, 5, 3)).astype("float32")
    expected = np.concatenate([to_numpy(net(windows[start : start + 2])) for start in (0, 2, 4)])
    state = to_numpy(net.layers[0].states[0].value).copy()
    for subject in net, save_model(net, tmp_path, ".keras"):
        for sample in 1, 3, 4:
            assert_h_matches(load_subject(subject).run(windows[:5], sample=sample), expected[sample])
    np.testing.assert_array_equal(to_numpy(net.layers[0].states[0].value), state)


class Amplifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = L.GRU(2, **RETURN_SEQUENCES)

    def call(self, x):
        return self.body(x * 2)


def test_live_subclassed_model_runs_its_call_method():
    net = Amplifier()
    expected = net(X)[0]
    with pytest.raises(Error, match=r"input.at"):
        load_subject(net).run(X[0])
    assert_h_matches(load_subject(net, input_at="model").run(X[0]), expected)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_file_with_a_lambda_layer_is_never_passed_to_keras(suffix, tmp_path, monkeypatch):
    net = build_sequential(L.Lambda(lambda x: x * 2), L.GRU(2, **RETURN_SEQUENCES))
    path = save_model(net, tmp_path, suffix)
    monkeypatch.setattr(keras.saving, "load_model", lambda *args, **kwargs: pytest.fail("Keras loaded the file"))
    with pytest.raises(Error, match=r"Lambda.*input.at.{1,2}layer"):
        load_subject(path, input_at="model").run(X[0])
    with pytest.raises(Error, match="Lambda"):
        ld.capture(path, X)
    assert_h_matches(load_subject(path, input_at="layer").run(2 * X[0]), net(X)[0])
    assert_h_matches(load_subject(net, input_at="model").run(X[0]), net(X)[0])


@pytest.mark.parametrize(
    "entry",
    [
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {}},
        {"class_name": "TorchModuleWrapper", "config": {}},
        {"module": "mine", "class_name": "Dense", "config": {}},
        {"module": None, "class_name": "Dense", "config": {}},
        {"module": "keras.layers", "class_name": "Dense", "config": {}, "registered_name": "mine>Dense"},
        {"module": "keras.utils", "class_name": "function", "config": "get_file", "registered_name": "get_file"},
        {"class_name": "__lambda__", "config": {}},
        {"module": "keras.layers", "class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
        {"module": "keras.layers", "class_name": "Dense", "config": {"activation": "mine"}},
    ],
)
def test_allowlist_rejects_an_entry_at_any_depth(entry):
    with pytest.raises(Error):
        sanitize_config({"module": "keras", "class_name": "Sequential", "config": {"layers": [{"kwargs": [entry]}]}})


def test_allowlist_removes_the_compile_config_of_a_nested_model():
    inner = {"module": "keras", "class_name": "Sequential", "config": {}}
    assert sanitize_config([inner | {"compile_config": {"loss": {"class_name": "__lambda__"}}}]) == [inner]


@pytest.mark.parametrize(
    ("layer_config", "cause"), [({"recurrent_activation": "hard_sigmoid"}, "slope"), ({"time_major": False}, "Keras 2")]
)
def test_keras_2_file_that_keras_3_cannot_run_accepts_only_the_layer_input(layer_config, cause, tmp_path):
    original, path = (
        save_model(build_sequential(L.Rescaling(2.0), L.GRU(2, **RETURN_SEQUENCES)), tmp_path, ".keras"),
        tmp_path / "old.keras",
    )
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as target:
        config = json.loads(source.read("config.json"))
        config["config"]["layers"][2]["config"] |= layer_config
        target.writestr("config.json", json.dumps(config))
        target.writestr("metadata.json", '{"keras_version": "2.15.0"}')
        target.writestr("model.weights.h5", source.read("model.weights.h5"))
    with pytest.raises(Error, match=rf"{cause}.*input.at.{{1,2}}layer"):
        load_subject(path, input_at="model").run(X[0])
    with pytest.raises(Error, match=r"ld\.load\(path, input_at="):
        ld.capture(path, X)
    assert ld.load(path, input_at="layer").run(X[0]).steps == 5
