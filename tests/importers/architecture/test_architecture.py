"""The layers around a model's cells, read back from its network figure and compared with how the model is written."""

import numpy as np
import pytest
from network_reading import get_coordinates, list_all_faults, list_nodes, list_texts, list_used_outputs, read_edges
from readback import read_figure

import lstm_diagrams as ld

torch = pytest.importorskip("torch")
nn = torch.nn

ALL_STEPS = {(direction, step) for direction in ("forward", "backward") for step in range(3)}
LAST_STEP, FINAL_STATES = {("forward", 2), ("backward", 2)}, {("forward", 2), ("backward", 0)}
# By name: the function of the output and the final h that the head reads, and the cells that it then depends on.
READOUTS = {
    "sequence": (lambda output, h: output, ALL_STEPS),
    "last": (lambda output, h: output[:, -1], LAST_STEP),
    "final": (lambda output, h: torch.cat([h[-2], h[-1]], 1), FINAL_STATES),
    "final_permuted": (lambda output, h: h[-2:].transpose(0, 1).flatten(1), FINAL_STATES),
    "final_sliced": (lambda output, h: torch.cat([output[:, -1, :3], output[:, 0, 3:]], -1), FINAL_STATES),
    "mean": (lambda output, h: output.mean(1), ALL_STEPS),
    "attention": (lambda output, h: (output.softmax(1) * output).sum(1), ALL_STEPS),
    "first": (lambda output, h: output[:, 0], None),
    "lower_layer": (lambda output, h: torch.cat([h[0], h[1]], 1), None),
}


class Classifier(nn.Module):
    def __init__(self, select):
        super().__init__()
        self.select, self.projection, self.head = select, nn.Linear(2, 4), nn.Linear(6, 5)
        self.rnn = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        output, (h, _) = self.rnn(self.projection(x).relu())
        return self.head(self.select(output, h)).softmax(-1)


class Translator(nn.Module):
    def __init__(self, transform):
        super().__init__()
        self.transform, self.table, self.head = transform, nn.Embedding(9, 4), nn.Linear(3, 9)
        self.decoder, self.encoder = nn.LSTM(4, 3), nn.LSTM(4, 3)

    def forward(self, source, target):
        _, states = self.encoder(self.table(source))
        return self.head(self.decoder(self.table(target), self.transform(states))[0])


def read_network(subject, **options):
    svg = ld.network(subject, **options).to_svg()
    assert list_all_faults(svg) == []
    return read_figure(svg)


def list_state_transfers(figure):
    return {signal for a, signal, b in read_edges(figure) if a and b and (a[3], b[3]) == (2, 3)}


def export_onnx(net, args, path):
    pytest.importorskip("onnx")
    torch.onnx.export(net, args, path, dynamo=False)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["live", "captured", "onnx"])
@pytest.mark.parametrize("name", READOUTS)
def test_pytorch_model_has_only_the_outputs_that_its_head_reads(name, form, tmp_path):
    torch.manual_seed(0)
    (select, expected), x = READOUTS[name], torch.randn(1, 3, 2)
    subject = Classifier(select)
    if form != "live":
        subject = ld.capture(subject, x) if form == "captured" else export_onnx(subject, (x,), tmp_path / "m.onnx")
    figure = read_network(subject, unroll=3)
    assert list_texts(figure, "upstream") == ["Linear (4) relu"]
    if expected is None:
        assert not list_nodes(figure, "downstream")
        assert "not known" in figure.description
    else:
        steps = sorted({get_coordinates(node)[2] for node in list_nodes(figure, "cell")})
        assert {(direction, steps.index(step)) for direction, step in list_used_outputs(figure)} == expected
        assert list_texts(figure, "downstream")[-1] == "Linear (5) softmax"
        assert len(list_nodes(figure, "output")) == (3 if name == "sequence" else 1)


def test_output_label_contains_the_model_prediction():
    torch.manual_seed(0)
    net, x = Classifier(READOUTS["final"][0]), torch.randn(2, 30, 2)
    figure, probabilities = read_network(ld.capture(net, x, sample=1)), net(x)[1].detach()
    assert f"{probabilities.argmax()} {probabilities.max():.0%}" in list_texts(figure, "output")[0]
    assert list_used_outputs(figure) == {("forward", 29), ("backward", 0)}


def test_packed_sequence_is_traced_to_its_final_state():
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.rnn, self.head = nn.Embedding(9, 4), nn.GRU(4, 3, batch_first=True), nn.Linear(3, 2)

        def forward(self, ids, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(self.table(ids), lengths, batch_first=True, enforce_sorted=False)
            return self.head(self.rnn(packed)[1][-1])

    figure = read_network(ld.capture(Packed(), torch.tensor([[1, 2, 3, 0], [4, 5, 6, 7]]), torch.tensor([3, 4])))
    assert list_used_outputs(figure) == {("forward", 2)}
    assert len(list_nodes(figure, "embedding")) == 3


def test_state_dict_has_no_outer_layers_unless_a_task_is_provided():
    weights = Classifier(READOUTS["last"][0]).state_dict()
    figure = read_network(weights, unroll=3)
    assert not list_nodes(figure, "upstream") + list_nodes(figure, "downstream")
    assert "not known" in figure.description
    assert list_used_outputs(read_network(weights, unroll=3, task="many-to-one")) == FINAL_STATES


def test_task_that_conflicts_with_the_model_is_rejected():
    with pytest.raises(ld.Error, match="determines its own wiring"):
        ld.network(Classifier(READOUTS["last"][0]), task="many-to-many")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["live", "onnx"])
def test_encoder_is_drawn_with_its_decoder(form, tmp_path):
    net, ids = Translator(lambda states: states), torch.ones(5, 1, dtype=torch.long)
    figure = read_network(net if form == "live" else export_onnx(net, (ids, ids + 1), tmp_path / "m.onnx"), unroll=3)
    steps = sorted(get_coordinates(node)[2] for node in list_nodes(figure, "cell"))
    transfers = {signal for a, signal, b in read_edges(figure) if a and b and [a[3], b[3]] == steps[2:4]}
    assert transfers == {"c", "h"}
    assert list_used_outputs(figure) == {("forward", step) for step in steps[3:]}


@pytest.mark.parametrize("transform", [lambda states: states[::-1], lambda states: (states[0].tanh(), states[1])])
def test_transformed_states_are_not_drawn_as_a_direct_transfer(transform):
    with pytest.raises(ld.Error, match="2 recurrent modules"):
        ld.network(Translator(transform))


@pytest.fixture
def keras():
    from keras_nets import keras

    return keras


@pytest.fixture(params=["live", "model.keras", "model.h5"])
def provide_keras_model(request, tmp_path):
    def provide(net):
        if request.param != "live":
            net.save(tmp_path / request.param)
        return net if request.param == "live" else tmp_path / request.param

    return provide


def test_keras_classifier_reads_each_directions_final_state(keras, provide_keras_model):
    layers = keras.layers
    net = keras.Sequential(
        [keras.Input((3, 2)), layers.Bidirectional(layers.LSTM(2)), layers.Dropout(0.1), layers.Dense(1, "sigmoid")]
    )
    figure = read_network(provide_keras_model(net), unroll=3)
    assert list_used_outputs(figure) == FINAL_STATES
    assert [node.text for node in list_nodes(figure, "downstream")] == ["Dense (1) sigmoid"]


def test_keras_layers_that_mix_steps_span_all_columns(keras, provide_keras_model):
    layers = keras.layers
    body = [layers.Conv1D(4, 3), layers.GRU(2, return_sequences=True), layers.GlobalMaxPooling1D(), layers.Dense(1)]
    figure = read_network(provide_keras_model(keras.Sequential([keras.Input((9, 2)), *body])), unroll=3)
    assert [node.text for node in list_nodes(figure, "upstream")] == ["Conv1D"]
    assert [node.text for node in list_nodes(figure, "downstream")] == ["GlobalMaxPooling1D", "Dense (1)"]
    assert list_used_outputs(figure) == {("forward", step) for step in range(3)}


def test_keras_backward_layer_ends_at_the_first_step(keras):
    net = keras.Sequential([keras.Input((48, 2)), keras.layers.GRU(2, go_backwards=True), keras.layers.Dense(1)])
    figure = read_network(net)
    assert list_used_outputs(figure) == {("backward", 0)}
    assert sorted(get_coordinates(node)[2] for node in list_nodes(figure, "cell")) == [0, 1, 2, 46, 47]


def test_keras_encoder_is_drawn_with_its_decoder(keras, provide_keras_model):
    source, target = keras.Input((None, 4)), keras.Input((None, 4))
    _, *states = keras.layers.LSTM(6, return_state=True)(source)
    output = keras.layers.Dense(4)(keras.layers.LSTM(6, return_sequences=True)(target, initial_state=states))
    figure = read_network(provide_keras_model(keras.Model([source, target], output)))
    assert list_state_transfers(figure) == {"c", "h"}
    assert list_used_outputs(figure) == {("forward", step) for step in (3, 4, 5)}


def test_keras_prediction_is_rendered_for_an_input(keras):
    net = keras.Sequential([keras.Input((5, 2)), keras.layers.LSTM(2), keras.layers.Dense(1, bias_initializer="ones")])
    x = np.ones((1, 5, 2), np.float32)
    assert f"{net.predict(x, verbose=0)[0, 0]:.2f}" in list_texts(read_network(net, input=x[0]), "output")[0]
