"""Compare live, saved and captured Keras models with Keras's own output."""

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
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.capture import capture
from lstm_diagrams.importers.loader import list_modules, load_model

pytestmark = IGNORE_WARNINGS


def build_nested_branches(x):
    def build_branches(y):
        left, right = L.GRU(3, name="left", **RETURN_SEQUENCES), L.GRU(3, name="right", **RETURN_SEQUENCES)
        return [L.GRU(2, name="deep", **RETURN_SEQUENCES)(left(y)), right(y)]

    return build_functional(build_branches)(x)


def build_manual_merge(x):
    return L.LSTM(2, **RETURN_SEQUENCES)(
        L.Multiply()(list(L.Bidirectional(L.GRU(4, **RETURN_SEQUENCES), merge_mode=None)(x)))
    )


STACKS = {
    "mixed kinds and merges": lambda: build_sequential(
        L.Bidirectional(L.LSTM(4, **RETURN_SEQUENCES), merge_mode="sum"),
        L.Dropout(0.5),
        L.Bidirectional(L.GRU(2, **RETURN_SEQUENCES), merge_mode="mul"),
        L.Bidirectional(L.SimpleRNN(3, **RETURN_SEQUENCES), merge_mode="ave"),
        L.Bidirectional(L.GRU(2, reset_after=False, **RETURN_SEQUENCES)),
        L.LSTM(2, **RETURN_SEQUENCES),
    ),
    "no bias": lambda: build_sequential(
        L.GRU(4, use_bias=False, **RETURN_SEQUENCES),
        L.GRU(4, use_bias=False, reset_after=False, **RETURN_SEQUENCES),
        L.LSTM(3, use_bias=False, **RETURN_SEQUENCES),
        L.SimpleRNN(2, use_bias=False, **RETURN_SEQUENCES),
    ),
    "backwards": lambda: build_sequential(
        L.LSTM(4, go_backwards=True, **RETURN_SEQUENCES),
        L.Bidirectional(L.GRU(2, **RETURN_SEQUENCES)),
        L.GRU(3, go_backwards=True, **RETURN_SEQUENCES),
        L.SimpleRNN(2, go_backwards=True, **RETURN_SEQUENCES),
    ),
    "two different sides": lambda: build_sequential(
        L.Bidirectional(
            L.LSTM(2, go_backwards=True, **RETURN_SEQUENCES),
            backward_layer=L.GRU(2, activation="relu", **RETURN_SEQUENCES),
        ),
        L.GRU(3, **RETURN_SEQUENCES),
    ),
    "activations": lambda: build_sequential(
        L.LSTM(4, activation="softsign", recurrent_activation="hard_sigmoid", **RETURN_SEQUENCES),
        L.GRU(2, activation=None, **RETURN_SEQUENCES),
    ),
    "cells": lambda: build_sequential(
        L.RNN([L.LSTMCell(4), L.GRUCell(4), L.LSTMCell(4)], **RETURN_SEQUENCES),
        L.RNN(L.SimpleRNNCell(2), **RETURN_SEQUENCES),
    ),
    "shapes": lambda: build_sequential(
        L.LSTM(4, **RETURN_SEQUENCES),
        L.Permute((2, 1)),
        L.Permute((2, 1)),
        L.Flatten(),
        L.Reshape((5, 4)),
        L.GRU(2, **RETURN_SEQUENCES),
    ),
    "nested": lambda: build_functional(
        lambda x: L.LSTM(3, **RETURN_SEQUENCES)(
            build_functional(L.LSTM(3, **RETURN_SEQUENCES))(
                build_sequential(L.LSTM(3, trainable=False, **RETURN_SEQUENCES), L.LSTM(3, **RETURN_SEQUENCES))(
                    L.LSTM(3, **RETURN_SEQUENCES)(x)
                )
            )
        )
    ),
    "manual merge": lambda: build_functional(build_manual_merge),
    "one layer twice": lambda: build_functional(
        lambda x: (layer := L.GRU(3, **RETURN_SEQUENCES))(L.LSTM(3, **RETURN_SEQUENCES)(layer(x)))
    ),
}


@pytest.mark.parametrize("name", STACKS)
def test_stack_matches_keras(name, tmp_path):
    net = STACKS[name]()
    expected = net(X)[1]
    for subject in list_live_and_saved(net, tmp_path):
        assert_h_matches(load_subject(subject).run(X[1]), expected)
    if name != "manual merge":
        assert_h_matches(capture(net, X, sample=1), expected)


def test_every_named_activation_matches_keras():
    names = [name for name in dir(keras.activations) if not name.startswith("_")]
    for name in set(names) - {"get", "serialize", "deserialize", "glu", "threshold"}:
        net = build_sequential(L.SimpleRNN(3, activation=name, **RETURN_SEQUENCES), shape=(2, 3))
        assert_h_matches(load_subject(net).run(X[0, :2]), net(X[:, :2])[0])


def test_activation_layers_are_read(tmp_path):
    net = build_sequential(
        L.GRU(3, activation=L.LeakyReLU(0.1), **RETURN_SEQUENCES),
        L.SimpleRNN(3, activation=L.ReLU(0.5), **RETURN_SEQUENCES),
    )
    for subject in net, save_model(net, tmp_path, ".keras"):
        assert_h_matches(load_subject(subject).run(X[0]), net(X)[0])


def test_branches_of_a_nested_model_load_separate_weights(tmp_path):
    net = build_functional(build_nested_branches)
    deep, right = net(X)
    for subject in list_live_and_saved(net, tmp_path):
        with pytest.raises(Error, match=r"2 recurrent modules.*rnn"):
            load_subject(subject)
        assert_h_matches(load_subject(subject, rnn="deep").run(X[0]), deep[0])
        assert_h_matches(load_subject(subject, rnn="right").run(X[0]), right[0])
    assert_h_matches(capture(net, X, rnn="right"), right[0])


@pytest.mark.parametrize(
    "intermediate_layer",
    [
        lambda y: L.Dense(3)(y),
        lambda y: L.LayerNormalization()(y),
        lambda y: L.Activation("relu")(y),
        lambda y: L.Dropout(0.5)(y, training=True),
        lambda y: y * 2,
    ],
)
def test_transforming_layer_splits_the_stack(intermediate_layer, tmp_path):
    net = build_functional(
        lambda x: L.GRU(2, name="second", **RETURN_SEQUENCES)(
            intermediate_layer(L.LSTM(3, name="first", **RETURN_SEQUENCES)(x))
        )
    )
    for subject in net, save_model(net, tmp_path, ".keras"):
        with pytest.raises(Error, match=r"rnn=?: 'first' \(LSTM 3 → 3\); 'second'"):
            load_subject(subject)
        with pytest.raises(Error):
            load_subject(subject, rnn="first+second")
        assert_h_matches(load_subject(subject, rnn="first").run(X[0]), net.get_layer("first")(X)[0])


def test_weights_without_a_config_require_an_activation_and_match_keras(tmp_path):
    net = build_sequential(
        L.Bidirectional(L.LSTM(2, **RETURN_SEQUENCES)),
        L.Dropout(0.1),
        L.GRU(5, **RETURN_SEQUENCES),
        L.SimpleRNN(2, **RETURN_SEQUENCES),
    )
    path = save_model(net, tmp_path, ".weights.h5")
    with pytest.raises(Error, match="Set activation="):
        load_subject(path)
    with pytest.raises(Error, match=r"hard_sigmoid\(0.2\)"):
        load_subject(path, activation="tanh", gate_activation="hard_sigmoid")
    model = load_subject(path, activation="tanh")
    assert_h_matches(model.run(X[0]), net(X)[0])
    assert all(word in " ".join(model.notes) for word in ("stack", "forward", "concatenate"))


def test_weights_with_ambiguous_order_are_stacked_by_name(tmp_path):
    net = build_sequential(L.LSTM(3, **RETURN_SEQUENCES), L.GRU(3, **RETURN_SEQUENCES))
    path = save_model(net, tmp_path, ".weights.h5")
    with pytest.raises(Error, match=r'rnn="\w+\+\w+"'):
        load_subject(path, activation="tanh")
    assert_h_matches(load_subject(path, activation="tanh", rnn="lstm+gru").run(X[0]), net(X)[0])


def test_order_of_eleven_layers_without_a_config_is_preserved(tmp_path):
    net = build_sequential(*(L.SimpleRNN(3, **RETURN_SEQUENCES) for _ in range(11)))
    assert_h_matches(load_subject(save_model(net, tmp_path, ".weights.h5"), activation="tanh").run(X[0]), net(X)[0])


def test_rnn_ends_a_stack_without_a_config_at_the_named_layer(tmp_path):
    net = build_sequential(
        L.LSTM(4, go_backwards=True, name="low", **RETURN_SEQUENCES), L.LSTM(2, name="top", **RETURN_SEQUENCES)
    )
    path = save_model(net, tmp_path, ".weights.h5")
    assert [layer.name for layer in load_subject(path, activation="tanh", rnn="top").layers] == ["low", "top"]
    with pytest.raises(Error, match='rnn="low"'):
        load_model(path, ModelOptions(activation="tanh", direction="backward"))
    model = load_model(path, ModelOptions(activation="tanh", direction="backward", rnn="low"))
    assert_h_matches(model.run(X[0]), net.layers[0](X)[0])


def test_stacked_cells_without_a_config_are_ordered_by_their_sizes(tmp_path):
    net = build_sequential(L.RNN([L.LSTMCell(4), L.GRUCell(5), L.LSTMCell(2)], **RETURN_SEQUENCES))
    assert_h_matches(load_subject(save_model(net, tmp_path, ".weights.h5"), activation="tanh").run(X[0]), net(X)[0])


def test_ambiguous_weights_without_a_config_are_rejected(tmp_path):
    with pytest.raises(Error, match="order of its cells"):
        load_subject(
            save_model(build_sequential(L.RNN([L.LSTMCell(3), L.GRUCell(3)])), tmp_path, ".weights.h5"),
            activation="tanh",
        )
    with pytest.raises(Error, match="padding"):
        load_subject(
            save_model(build_sequential(L.Masking(), L.GRU(2)), tmp_path, ".weights.h5"), activation="tanh"
        ).run(X[0] * 0)
    with pytest.raises(Error, match="reset_after"):
        load_subject(save_model(build_sequential(L.GRU(2, use_bias=False)), tmp_path, ".weights.h5"), activation="tanh")
    with pytest.raises(Error, match="2 recurrent modules"):
        load_subject(
            save_model(build_sequential(L.GRU(4, **RETURN_SEQUENCES), L.Dense(4), L.GRU(2)), tmp_path, ".weights.h5"),
            activation="tanh",
        )


def test_shards_and_unzipped_models_are_read(tmp_path):
    net = build_sequential(L.LSTM(4, **RETURN_SEQUENCES), L.LSTM(4, **RETURN_SEQUENCES))
    net.save_weights(tmp_path / "m.weights.json", max_shard_size=300 / 2**30)
    net.save_weights(tmp_path / "epoch_00010.weights.h5")
    net.save(str(tmp_path / "folder"), zipped=False)
    for name in "m.weights.json", "m_00001.weights.h5", "epoch_00010.weights.h5", "folder":
        assert_h_matches(load_subject(tmp_path / name, activation="tanh").run(X[0]), net(X)[0])
    (tmp_path / "m.weights.json").unlink()
    for name in "m_00000.weights.h5", "m_00001.weights.h5":
        with pytest.raises(Error, match="one shard"):
            load_subject(tmp_path / name, activation="tanh")


def test_text_is_embedded_and_masked_tokens_are_rejected(tmp_path):
    net = build_sequential(
        L.Embedding(4, 3, mask_zero=True), L.SpatialDropout1D(0.2), L.LSTM(2, **RETURN_SEQUENCES), shape=(None,)
    )
    table, *rest = net.get_weights()
    table[3] = table[0]  # as for a word that pretrained vectors lack
    net.set_weights([table, *rest])
    for subject in list_live_and_saved(net, tmp_path):
        model = load_subject(subject, vocab=["_", "a", "b", "c"])
        assert_h_matches(model.run(text="abca"), net(np.array([[1, 2, 3, 1]]))[0])
        with pytest.raises(Error, match=r"step 1 .* token 0"):
            model.run(text="a_b")
        with pytest.raises(Error, match=r"step 2 .* padding"):
            model.run(table[[1, 2, 0]])


def test_text_does_not_skip_a_layer_after_the_embedding(tmp_path):
    net = build_sequential(L.Embedding(3, 3, name="words"), L.Conv1D(3, 1), L.LSTM(2), shape=(None,))
    for subject in list_live_and_saved(net, tmp_path):
        assert load_subject(subject).embedding is None
        with pytest.raises(Error, match="text cannot reach"):
            load_subject(subject, vocab=["a", "b", "c"], embedding="words")
        with pytest.raises(Error, match=r"input.at.{1,2}model"):  # one-hot vectors would fit the layer
            load_subject(subject, vocab=["a", "b", "c"], input_at="layer")
        assert load_subject(subject, vocab=["a", "b", "c"], input_at="model").run(text="ab").tokens == ("a", "b")


def test_masking_layer_rejects_only_masked_steps(tmp_path):
    net = build_sequential(L.Masking(-1.1), L.GRU(2, **RETURN_SEQUENCES))
    for subject in list_live_and_saved(net, tmp_path):
        assert_h_matches(load_subject(subject).run(X[0]), net(X)[0])
        with pytest.raises(Error, match=r"step 1 of the input is all -1.1"):
            load_subject(subject).run([[0, 0, 0], [-1.1] * 3])


def test_computed_initial_state_requires_initial_or_the_whole_model(tmp_path):
    def build_encoder_decoder(x):
        _, *states = L.LSTM(2, return_state=True, name="encoder")(x)
        return [L.LSTM(2, name="decoder", **RETURN_SEQUENCES)(x, initial_state=states), *states]

    net = build_functional(build_encoder_decoder)
    expected, h, c = (to_numpy(output)[1] for output in net(X))
    for subject in list_live_and_saved(net, tmp_path):
        with pytest.raises(Error, match=r"initial state.*input_at=.model.*initial="):
            load_subject(subject, rnn="decoder").run(X[1])
        assert_h_matches(load_subject(subject, rnn="decoder", input_at="model").run(X[1]), expected)
        assert_h_matches(load_subject(subject, rnn="decoder", initial={"h": h, "c": c}).run(X[1]), expected)
    assert_h_matches(capture(net, X, rnn="decoder", sample=1), expected)


def test_stateful_layer_loads_with_zero_state_and_is_captured_with_its_current_state(tmp_path):
    stateful = [
        L.Bidirectional(L.LSTM(2, stateful=True, **RETURN_SEQUENCES)),
        L.GRU(2, stateful=True, **RETURN_SEQUENCES),
    ]
    net = randomize_weights(keras.Sequential([keras.Input((5, 3), batch_size=2), *stateful]))
    first = to_numpy(net(X))
    for subject in list_live_and_saved(net, tmp_path):
        assert_h_matches(load_subject(subject).run(X[0]), first[0])
    trace = capture(net, X, sample=1)
    second = to_numpy(net(X))  # would be the third if capture had moved the states on
    assert np.abs(first - second).max() > 0.01
    assert_h_matches(trace, second[1])


class DoubledInputLSTM(L.LSTM):
    def call(self, sequences, initial_state=None, mask=None, training=False):
        return super().call(sequences * 2, initial_state=initial_state, mask=mask, training=training)


class DoubledCell(L.GRUCell):
    def call(self, inputs, states, training=False):
        return super().call(inputs * 2, states, training=training)


def tanh(v):
    return v / 2


@pytest.mark.parametrize(
    "create_layer",
    [lambda: DoubledInputLSTM(2), lambda: L.RNN(DoubledCell(2)), lambda: L.Bidirectional(DoubledInputLSTM(2))],
)
def test_user_defined_cell_is_rejected(create_layer, tmp_path):
    with keras.utils.custom_object_scope({"DoubledInputLSTM": DoubledInputLSTM}):
        net = build_sequential(create_layer())
    for subject in list_live_and_saved(net, tmp_path):
        with pytest.raises(Error, match=r"Doubled.*cell file"):
            load_subject(subject)
    with pytest.raises(Error, match="differs from the model's"):
        capture(net, X)


def test_unsupported_activations_and_cells_are_rejected(tmp_path):
    for layer, shape, cause in [
        (L.LSTM(2, activation=tanh), (5, 3), "its activation"),
        (L.GRU(2, activation=lambda v: v), (5, 3), "its activation"),
        (L.ConvLSTM1D(2, 1, activation=tanh), (5, 3, 1), "its activation"),
    ]:
        net = build_sequential(layer, shape=shape)
        for subject in net, save_model(net, tmp_path, ".keras"):
            with pytest.raises(Error, match=cause):
                load_subject(subject)
    with pytest.raises(Error, match="contradicts"):
        load_subject(build_sequential(L.LSTM(2)), activation="relu")
    with pytest.raises(Error, match="no weights"):
        load_subject(L.LSTM(2))


class Tagger(keras.Model):
    def __init__(self, secret=None):
        super().__init__()
        self.embedding = L.Embedding(3, 4)
        self.body = L.GRU(3, name="body", **RETURN_SEQUENCES)
        self.top = L.LSTM(2, name="top", **RETURN_SEQUENCES)

    def call(self, ids):
        return self.top(self.body(self.embedding(ids)))


def test_subclassed_model_matches_keras(tmp_path):
    net, ids = Tagger(), np.array([[0, 2, 1]])
    net(ids)
    expected = randomize_weights(net)(ids)[0]
    assert [candidate.name for candidate in list_modules(net, validate_options("load", {}).model)] == ["body", "top"]
    assert_h_matches(load_subject(net, rnn="body+top", vocab=["a", "b", "c"]).run(text="acb"), expected)
    assert_h_matches(
        load_subject(save_model(net, tmp_path, ".keras"), activation="tanh", vocab=["a", "b", "c"]).run(text="acb"),
        expected,
    )
    assert_h_matches(capture(net, ids), expected)


def test_upstream_layers_are_listed(tmp_path):
    first = [L.Rescaling(2.0, name="scale"), L.Dropout(0.1), L.TimeDistributed(L.Dense(3), name="mix")]
    net = build_sequential(*first, L.LSTM(4, **RETURN_SEQUENCES), L.Dense(3, name="head"))
    for subject in list_live_and_saved(net, tmp_path):
        assert load_subject(subject).whole_model.upstream == ("'scale' (Rescaling)", "'mix' (TimeDistributed)")
    weights_only = load_subject(save_model(net, tmp_path, ".weights.h5"), activation="tanh")
    assert weights_only.whole_model.upstream == ("perhaps 'rescaling'", "perhaps 'time_distributed/layer'")
    assert "'scale' (Rescaling)" in " ".join(ld.explain(net).notes)
    assert "'scale'" in ld.draw(net, input=X[0], input_at="layer").alt
    with pytest.raises(Error, match=r"input.at.{1,2}layer"):
        weights_only.run(X[0])
    assert ld.draw(capture(net, X)).notes == ()
    for plain in list_live_and_saved(
        build_sequential(L.Embedding(4, 3), L.Dropout(0.1), L.GRU(2), L.Dense(3), shape=(None,)), tmp_path
    ):
        assert load_subject(plain).whole_model.upstream == ()


def test_text_does_not_bypass_a_possible_upstream_layer_without_a_config(tmp_path):
    path = save_model(
        build_sequential(L.Embedding(5, 3), L.Conv1D(3, 1), L.LSTM(3), shape=(None,)), tmp_path, ".weights.h5"
    )
    with pytest.raises(Error, match="embedding="):
        load_subject(path, activation="tanh", vocab=["a"])
    assert (
        load_subject(path, activation="tanh", vocab=["a"], embedding="embedding", input_at="layer").run(text="aa").steps
        == 2
    )


def test_half_precision_is_marked_approximate(tmp_path):
    net = build_sequential(L.LSTM(4, dtype="bfloat16", recurrent_initializer="ones", **RETURN_SEQUENCES))
    for model in load_subject(net), load_subject(save_model(net, tmp_path, ".keras")), capture(net, X).model:
        assert model.is_approximate
        np.testing.assert_allclose(model.run(X[0])["h"], to_numpy(net(X))[0], atol=0.03)
