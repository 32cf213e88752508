"""Saved Keras models that release 0.1.0 traced wrongly or rejected. The expected h is Keras's own."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.inputs.vocabulary import read_vocabulary

FAULTS = Path(__file__).parents[2] / "keras_faults"
X = np.load(FAULTS / "x.npy")
needs_h5py = pytest.mark.skipif(not find_spec("h5py"), reason="needs h5py")
needs_keras = pytest.mark.skipif(not (find_spec("keras") and find_spec("torch")), reason="needs Keras and torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def assert_expected_h(h, name):
    np.testing.assert_allclose(h, np.load(FAULTS / f"{name}.expected.npy"), rtol=0, atol=2e-5)


def run_command(*arguments, setup="", environment=None):
    script = f"import runpy, sys\n{setup}\nrunpy.run_module('lstm_diagrams', run_name='__main__')"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=FAULTS.parent.parent, env=environment)


@needs_h5py
def test_input_matching_both_model_and_layer_requires_input_at():
    with pytest.raises(ld.Error, match=r"(?s)(?=.*Normalization).*input.at"):
        ld.load(FAULTS / "norm.keras").run(X)
    assert "Normalization" in ld.draw(FAULTS / "norm.keras", input=X, input_at="layer").alt


@needs_keras
def test_command_selects_an_installed_backend_and_runs_the_normalization(tmp_path):
    (tmp_path / "keras.json").write_text('{"backend": "openvino"}')
    environment = {key: value for key, value in os.environ.items() if key != "KERAS_BACKEND"}
    arguments = ["trace", FAULTS / "norm.keras", "--input", FAULTS / "x.npy", "--input-at", "model"]
    result = run_command(*arguments, "-o", tmp_path / "t.npz", environment=environment | {"KERAS_HOME": str(tmp_path)})
    assert result.returncode == 0 and "leaked" not in result.stderr, result.stderr
    assert_expected_h(np.load(tmp_path / "t.npz")["h"], "norm")


@pytest.mark.parametrize(
    ("setup", "hint"),
    [
        pytest.param("sys.modules['keras'] = None", "pip install keras", marks=needs_h5py),
        ("sys.modules['h5py'] = None", "Python 3.14" if sys.version_info >= (3, 15) else "pip install h5py"),
    ],
)
def test_missing_library_error_reports_the_package_to_install(setup, hint):
    arguments = ["trace", FAULTS / "norm.keras", "--input", FAULTS / "x.npy", "--input-at", "model", "-o", "-"]
    result = run_command(*arguments, setup=setup)
    assert result.returncode != 0 and hint in result.stderr and "Traceback" not in result.stderr


@needs_keras
def test_capture_accepts_a_file_path():
    assert_expected_h(ld.capture(FAULTS / "norm.keras", X[None])["h"], "norm")
    assert_expected_h(ld.capture(str(FAULTS / "norm.keras"), input_layer_5=X[None])["h"], "norm")
    with pytest.raises(ld.Error, match="input_layer_5"):
        ld.capture(FAULTS / "norm.keras", series=X[None])
    with pytest.raises(ld.Error, match=r"shape \(None, None, 3\)"):
        ld.capture(FAULTS / "norm.keras", X[None, :, :2])
    with pytest.raises(ld.Error, match="without a config"):
        ld.capture(FAULTS / "parallel.weights.h5", X[None])


@needs_h5py
def test_parallel_weights_are_not_stacked():
    path = FAULTS / "parallel.weights.h5"
    with pytest.raises(ld.Error, match=r'rnn="a\+b"'):
        ld.load(path, activation="tanh")
    assert_expected_h(ld.load(path, activation="tanh", rnn="b").run(X)["h"], "parallel")
    assert len(ld.load(path, activation="tanh", rnn="a+b").layers) == 2


@needs_h5py
def test_direction_without_a_config_is_required_or_reported_on_the_figure(tmp_path):
    path = FAULTS / "backwards.weights.h5"
    alt_text = ld.draw(path, activation="tanh", input=X).alt
    assert "Weights only: lstm" in alt_text and "run forward" in alt_text
    assert "run forward" not in ld.draw(path, activation="tanh", input=X, direction="backward").alt
    options = ["--activation", "tanh", "--input", FAULTS / "x.npy", "--direction", "backward"]
    assert run_command("trace", path, *options, "-o", tmp_path / "t.npz").returncode == 0
    assert_expected_h(np.load(tmp_path / "t.npz")["h"], "backwards")


@needs_h5py
def test_tokenizer_file_is_loaded_as_a_vocabulary():
    model = ld.load(FAULTS / "txt.keras", vocab=FAULTS / "tokenizer.json")
    trace = model.run(text="The film was superb")
    assert trace.tokens == ("the", "film", "was", "<OOV>")
    np.testing.assert_array_equal(trace["x"], model.embedding.table[[2, 3, 4, 1]])


@needs_keras
@pytest.mark.parametrize("oov_token", [None, "<OOV>"])
@pytest.mark.parametrize(
    "settings", [{}, {"num_words": 5}, {"lower": False, "filters": ","}, {"char_level": True}, {"split": ","}]
)
def test_tokenizer_ids_match_keras(settings, oov_token, tmp_path):
    from keras.src.legacy.preprocessing.text import Tokenizer

    tokenizer, text = Tokenizer(oov_token=oov_token, **settings), "The film,was  not-bad;\tisn't it? Zebra,the end"
    tokenizer.fit_on_texts(["The film was good, the film isn't bad!", "was it not,the end"])
    for content in tokenizer.to_json(), json.dumps(tokenizer.to_json()):
        (tmp_path / "tokenizer.json").write_text(content)
        vocabulary = read_vocabulary(tmp_path / "tokenizer.json")
        assert [vocabulary[token] for token in vocabulary.split_text(text)] == tokenizer.texts_to_sequences([text])[0]


@needs_h5py
def test_decoder_requires_its_initial_state_only_to_run():
    path, x = FAULTS / "s2s.keras", np.ones((3, 4))
    assert ld.explain(path, rnn="dec").parameters == 264
    assert "<svg" in ld.draw(path, rnn="dec").to_svg()
    with pytest.raises(ld.Error, match=r"ld\.capture.*initial=\{'h': 0, 'c': 0\}"):
        ld.load(path, rnn="dec").run(x)
    assert ld.load(path, rnn="dec", initial={"h": 0, "c": 0}).run(x).steps == 3


@needs_keras
def test_stateful_layer_propagates_its_state_between_windows():
    path, windows = FAULTS / "stateful.keras", np.load(FAULTS / "windows.npy")
    for trace in ld.load(path).run(windows, sample=2), ld.capture(path, windows, sample=2):
        assert_expected_h(trace["h"], "stateful")
        assert [caveat.key for caveat in trace.caveats] == ["caveat_carried_state"]


@needs_h5py
def test_reversible_embedding_and_pipeline_match_keras():
    model = ld.load(FAULTS / "reversible_embedding.keras", vocab=FAULTS / "vocab.json")
    expected = np.load(FAULTS / "reversible_embedding.expected.npy")[:5]  # it has a sixth step
    np.testing.assert_allclose(model.run(text="badge")["h"], expected, rtol=0, atol=2e-5)
    assert_expected_h(ld.load(FAULTS / "pipeline.keras").run(X)["h"], "pipeline")


def test_saved_model_error_reports_the_format_and_a_conversion_hint():
    for path in FAULTS / "saved_model.pb", FAULTS:
        with pytest.raises(ld.Error, match=r"TensorFlow SavedModel.*model\.keras"):
            ld.load(path)
