"""`capture` traces the steps, states and h of a running Keras model without modifying it."""

import numpy as np
import pytest
from keras_nets import IGNORE_WARNINGS, RETURN_SEQUENCES, L, X, assert_h_matches, build_sequential, keras, to_numpy

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.capture import capture

pytestmark = IGNORE_WARNINGS


def test_capture_omits_masked_steps():
    net = build_sequential(
        L.Embedding(5, 3, mask_zero=True), L.Bidirectional(L.LSTM(2, **RETURN_SEQUENCES)), shape=(None,)
    )
    ids = np.array([[1, 2, 3, 4, 1], [0, 2, 0, 3, 0], [0] * 5])
    assert_h_matches(capture(net, ids, sample=1), to_numpy(net(ids))[1, [1, 3]])
    assert capture(net, ids, sample=1, tokens=list("abcde")).tokens == ("b", "d")
    with pytest.raises(Error, match="every step"):
        capture(net, ids, sample=-1)
    with pytest.raises(Error, match="outside the batch of 3"):
        capture(net, ids, sample=3)
    mask, layer = np.array([[True, True, False, True, False]] * 2), L.GRU(2, go_backwards=True, **RETURN_SEQUENCES)
    assert_h_matches(capture(layer, X, mask=mask), to_numpy(layer(X, mask=mask))[0, [1, 3, 4]])


def test_capture_runs_upstream_layers_and_preserves_variables():
    net = build_sequential(L.Conv1D(4, 2), L.BatchNormalization(), L.Dropout(0.5), L.Bidirectional(L.LSTM(2)))
    net.layers[1].moving_variance.assign(np.ones(4))
    before = [np.array(variable.numpy()) for variable in net.variables]
    h = capture(net, X)["h"]
    np.testing.assert_allclose([*h[-1, :2], *h[0, 2:]], to_numpy(net(X))[0], atol=2e-5)
    capture(net, X, training=True)
    with pytest.raises(Exception, match=r"(?i)incompatible|shape"):
        capture(net, X[..., :2])
    assert all(
        np.array_equal(previous, current.numpy()) for previous, current in zip(before, net.variables, strict=True)
    )
    assert not any("call" in vars(layer) for layer in net._flatten_layers())


def test_capture_assigns_initial_states_per_direction_and_cell():
    states = list(np.random.default_rng(2).normal(size=(4, 2, 2)).astype("float32"))
    both, cells = (
        L.Bidirectional(L.LSTM(2, **RETURN_SEQUENCES)),
        L.RNN([L.GRUCell(2), L.LSTMCell(2)], **RETURN_SEQUENCES),
    )
    for layer, initial in (both, states), (cells, [states[0], states[1:3]]):
        assert_h_matches(capture(layer, X, initial_state=initial, sample=1), layer(X, initial_state=initial)[1])


class Forecaster(keras.Model):
    """Warms up on the input, then feeds its cell its own output."""

    def __init__(self, decay=1.0):
        super().__init__()
        self.cell, self.decay = L.LSTMCell(3), decay
        self.warm_up = L.RNN(self.cell, return_state=True)

    def call(self, x):
        y, *states = self.warm_up(x)
        for _ in range(3):
            y, states = self.cell(y, [state * self.decay for state in states])
        return y


class CellLoop(keras.Model):
    def __init__(self):
        super().__init__()
        self.low, self.high = L.GRUCell(2), L.SimpleRNNCell(2)

    def call(self, x):
        low = high = [x[:, 0, :2]]
        for step in range(x.shape[1]):
            y, low = self.low(x[:, step], low)
            y, high = self.high(y, high)
        return y


@pytest.mark.parametrize(("model_class", "steps", "layers"), [(Forecaster, 8, 1), (CellLoop, 5, 2)])
def test_capture_concatenates_the_calls_of_a_loop(model_class, steps, layers):
    net = model_class()
    trace = capture(net, X, sample=1)
    assert (trace.steps, len(trace.layers)) == (steps, layers)
    np.testing.assert_allclose(trace["h"][-1], to_numpy(net(X))[1], atol=2e-5)


def test_capture_rejects_modified_states_dropout_and_non_recurrent_models():
    with pytest.raises(Error, match="changes or drops the state"):
        capture(Forecaster(decay=0.5), X)
    with pytest.raises(Error, match="differs from the model's"):
        capture(build_sequential(L.LSTM(8, dropout=0.9)), X, training=True)
    with pytest.raises(Error, match="called no LSTM"):
        capture(build_sequential(L.Dense(2)), X)


def test_capture_does_not_stack_layers_that_skip_different_steps():
    mask = np.array([[True, False, True, True, False]] * 2)
    first, second = L.LSTM(2, name="first", **RETURN_SEQUENCES), L.GRU(2, name="second", **RETURN_SEQUENCES)

    class MaskDropper(keras.Model):
        def __init__(self):
            super().__init__()
            self.both = [first, second]

        def call(self, x):
            return second(first(x, mask=keras.ops.convert_to_tensor(mask)) + 0)

    net = MaskDropper()
    with pytest.raises(Error, match=r"'first' \(LSTM 3 → 2, skips 2 masked steps\)"):
        capture(net, X)
    assert_h_matches(capture(net, X, rnn="second"), net(X)[0])
