"""Compare ConvLSTM models, live and saved, with Keras's own output."""

import numpy as np
import pytest
from keras_nets import IGNORE_WARNINGS, RETURN_SEQUENCES, L, build_sequential, list_live_and_saved, save_model, to_numpy

import lstm_diagrams as ld
from lstm_diagrams.cli import main
from lstm_diagrams.common.errors import Error

pytestmark = IGNORE_WARNINGS

CHANNELS_FIRST = {"data_format": "channels_first", **RETURN_SEQUENCES}
STACKS = {
    "valid": (lambda: [L.ConvLSTM2D(3, (2, 3), **RETURN_SEQUENCES)], (5, 6, 2)),
    "same with strides": (lambda: [L.ConvLSTM2D(2, (3, 2), (2, 3), "same", **RETURN_SEQUENCES)], (6, 7, 2)),
    "dilation": (lambda: [L.ConvLSTM2D(2, 2, dilation_rate=(2, 1), use_bias=False, **RETURN_SEQUENCES)], (5, 5, 3)),
    "channels first": (
        lambda: [L.ConvLSTM2D(3, 3, 2, **CHANNELS_FIRST), L.ConvLSTM2D(1, 1, **CHANNELS_FIRST)],
        (2, 7, 5),
    ),
    "all sides equal": (lambda: [L.ConvLSTM2D(3, 3, padding="same", activation="relu", **RETURN_SEQUENCES)], (3, 3, 3)),
    "1D": (
        lambda: [L.ConvLSTM1D(3, 2, 2, **RETURN_SEQUENCES), L.ConvLSTM1D(2, 2, 1, "same", **RETURN_SEQUENCES)],
        (7, 2),
    ),
    "1D channels first": (lambda: [L.ConvLSTM1D(2, 3, padding="same", dilation_rate=2, **CHANNELS_FIRST)], (3, 6)),
    "3D": (lambda: [L.ConvLSTM3D(2, 2, **RETURN_SEQUENCES)], (3, 4, 3, 2)),
    "bidirectional": (
        lambda: [L.Bidirectional(L.ConvLSTM1D(2, 2, **RETURN_SEQUENCES)), L.ConvLSTM1D(3, 2, **RETURN_SEQUENCES)],
        (5, 2),
    ),
}


def sample_batch(image_shape):
    return np.random.default_rng(0).normal(size=(2, 4, *image_shape)).astype("float32")


def assert_matches_keras(trace, net, batch, sample):
    expected = to_numpy(net(batch))[sample]
    if net.layers[-1].data_format == "channels_last":
        expected = np.moveaxis(expected, -1, 1)
    np.testing.assert_allclose(trace["h"], expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", STACKS)
def test_hidden_state_matches_keras(tmp_path, name):
    build_layers, image_shape = STACKS[name]
    net, batch = build_sequential(*build_layers(), shape=(4, *image_shape)), sample_batch(image_shape)
    for subject in list_live_and_saved(net, tmp_path):
        model = ld.load(subject)
        assert_matches_keras(model.run(batch[0]), net, batch, 0)
        assert_matches_keras(model.run(batch, sample=1), net, batch, 1)
        assert_matches_keras(model.run(batch[0].reshape(4, -1)), net, batch, 0)
    assert_matches_keras(ld.capture(net, batch, sample=1), net, batch, 1)


def test_upstream_layers_run_in_keras(tmp_path):
    layers = [L.TimeDistributed(L.Conv2D(3, 2)), L.ConvLSTM2D(2, 2, **RETURN_SEQUENCES)]
    net, batch = build_sequential(*layers, shape=(4, 5, 6, 2)), sample_batch((5, 6, 2))
    for subject in net, save_model(net, tmp_path, ".keras"):
        assert_matches_keras(ld.load(subject).run(batch[1]), net, batch, 1)


def test_capture_starts_from_the_provided_states():
    layer, batch = L.ConvLSTM2D(3, 2, **RETURN_SEQUENCES), sample_batch((4, 4, 2))
    states = list(np.random.default_rng(1).normal(size=(2, 2, 3, 3, 3)).astype("float32"))
    expected = to_numpy(layer(batch, initial_state=states))[0]
    trace = ld.capture(layer, batch, initial_state=states)
    np.testing.assert_allclose(trace["h"], np.moveaxis(expected, -1, 1), rtol=0, atol=2e-5)


def test_images_in_another_axis_order_are_rejected():
    model = ld.load(build_sequential(L.ConvLSTM2D(2, 2), shape=(4, 5, 6, 2)))
    with pytest.raises(Error, match="takes steps × 5 × 6 × 2"):
        model.run(sample_batch((2, 5, 6))[0])


def test_layers_with_a_reshape_between_them_are_not_one_stack(tmp_path):
    layers = [L.ConvLSTM2D(2, 1, name="a", **RETURN_SEQUENCES), L.Reshape((4, 3, 2, 2)), L.ConvLSTM2D(2, 2, name="b")]
    for subject in list_live_and_saved(build_sequential(*layers, shape=(4, 2, 3, 1)), tmp_path):
        with pytest.raises(Error, match="rnn"):
            ld.load(subject)
        assert ld.load(subject, rnn="b").step_shape == (3, 2, 2)


def test_command_draws_a_saved_model_with_values(tmp_path):
    net = build_sequential(L.ConvLSTM2D(2, 3, padding="same"), shape=(4, 5, 6, 1))
    np.save(tmp_path / "frames.npy", sample_batch((5, 6, 1)))
    arguments = [save_model(net, tmp_path, ".keras"), "--input", tmp_path / "frames.npy", "--sample", 1]
    with pytest.raises(SystemExit, match="0"):
        main(["draw", *map(str, arguments), "-o", str(tmp_path / "cell.svg")])
    assert "ConvLSTM" in (tmp_path / "cell.svg").read_text()
