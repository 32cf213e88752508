"""Build small Keras models, save them, and compare a trace with their output."""

import os
import warnings

import numpy as np
import pytest

from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.loader import load_model
from lstm_diagrams.runtime.stack import merge_outputs

os.environ.setdefault("KERAS_BACKEND", "torch")
pytest.importorskip("h5py")
keras = pytest.importorskip("keras")
L = keras.layers
IGNORE_WARNINGS = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

X = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")
RETURN_SEQUENCES = {"return_sequences": True}


def load_subject(subject, **options):
    return load_model(subject, validate_options("load", options).model)


def to_numpy(tensor):
    return np.asarray(tensor.detach().float() if hasattr(tensor, "detach") else tensor)


def randomize_weights(net):
    """Assign a distinct random value to every weight, including the biases."""
    rng = np.random.default_rng(1)
    net.set_weights([rng.uniform(-0.7, 0.7, weight.shape) for weight in net.get_weights()])
    return net


def build_sequential(*layers, shape=(5, 3)):
    return randomize_weights(keras.Sequential([keras.Input(shape), *layers]))


def build_functional(body, shape=(5, 3)):
    x = keras.Input(shape)
    return randomize_weights(keras.Model(x, body(x)))


def save_model(net, directory, suffix):
    path = directory / f"model{suffix}"
    with warnings.catch_warnings(action="ignore"):
        (net.save_weights if "weights" in suffix else net.save)(str(path))
    return path


def list_live_and_saved(net, directory):
    return [net, save_model(net, directory, ".keras"), save_model(net, directory, ".h5")]


def assert_h_matches(trace, expected):
    """Compare h with Keras's output sequence, which is in the order of the last layer's first direction."""
    passes = trace.layers[-1].directions
    actual = merge_outputs([layer_direction["h"] for layer_direction in passes], trace.model.layers[-1].merge)
    np.testing.assert_allclose(actual[::-1] if passes[0].is_backward else actual, to_numpy(expected), rtol=0, atol=2e-5)
