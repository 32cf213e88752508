"""sample="all" traces every sample of a Keras model's batch, without its masked steps."""

import numpy as np
from keras_nets import IGNORE_WARNINGS, RETURN_SEQUENCES, L, build_sequential, keras, to_numpy

import lstm_diagrams as ld

pytestmark = IGNORE_WARNINGS
RNG = np.random.default_rng(0)


def test_masked_steps_are_omitted(tmp_path):
    layers = L.Embedding(5, 3, mask_zero=True), L.Bidirectional(L.LSTM(2, **RETURN_SEQUENCES))
    net, ids = build_sequential(*layers, shape=(None,)), np.array([[1, 2, 3, 4], [0, 0, 2, 3], [4, 0, 1, 0]])
    net.save(path := tmp_path / "net.keras")
    captured = ld.capture(net, ids, sample="all", tokens=[list("abcd")] * 3)
    assert captured.samples[2].tokens == ("a", "c")
    for traces in (captured, ld.capture(path, ids, sample="all"), ld.load(path).run(ids, sample="all")):
        assert traces.lengths.tolist() == [4, 2, 2]
        np.testing.assert_allclose(traces["h"].compressed(), to_numpy(net(ids))[ids > 0].ravel(), atol=1e-5)


def test_stateful_windows_propagate_the_state():
    net = keras.Sequential([keras.Input(batch_shape=(1, 3, 2)), L.GRU(2, stateful=True, **RETURN_SEQUENCES)])
    windows = RNG.normal(size=(3, 3, 2)).astype(np.float32)
    all_traces = ld.capture(net, windows, sample="all"), ld.load(net).run(windows, sample="all")
    expected = np.concatenate([to_numpy(net(window[None])) for window in windows])
    for traces in all_traces:
        np.testing.assert_allclose(traces["h"], expected, atol=1e-5)


def test_channels_last_images_match_keras():
    net = build_sequential(L.ConvLSTM2D(2, 3, padding="same", **RETURN_SEQUENCES), shape=(None, 4, 5, 3))
    x = RNG.normal(size=(3, 2, 4, 5, 3)).astype(np.float32)
    for traces in (ld.capture(net, x, sample="all"), ld.load(net).run(x, sample="all")):
        np.testing.assert_allclose(np.moveaxis(traces["h"].data, 2, -1), to_numpy(net(x)), atol=1e-5)
