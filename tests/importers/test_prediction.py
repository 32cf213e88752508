"""`trace.prediction` and its gradients, against the framework's own output and autograd."""

import os

import numpy as np
import pytest

import lstm_diagrams as ld

torch = pytest.importorskip("torch")
nn = torch.nn
BATCH_SIZE, STEP_COUNT, SAMPLE = 4, 4, 3  # equal sizes, so that no shape reveals the batch axis


class Network(nn.Module):
    """`compute(modules, x)` returns samples × outputs, which `arrange` puts into the model's layout."""

    def __init__(self, compute, arrange=lambda y: y, **modules):
        super().__init__()
        self.parts, self.compute, self.arrange = nn.ModuleDict(modules), compute, arrange
        self.double()

    def forward(self, x):
        return self.arrange(self.compute(self.parts, x))


def run_final_states(m, x):
    _, (h, c) = m.rnn(x)
    return m.head(torch.cat([*h, *c], -1))


def run_cell_loop(m, x):
    state, total = None, 0
    for step in x.unbind(1):
        state = m.rnn(step, state)
        total = total + m.head(state[0] + state[1])
    return total


def run_skip_connection(m, x):
    lower = m.lower(x)[0]
    return m.head(lower[:, 1] + m.upper(lower)[0][:, -1]) + x[:, 0, :2]


def run_packed(m, x):
    packed = nn.utils.rnn.pack_padded_sequence(x, [4, 2, 4, 3], batch_first=True, enforce_sorted=False)
    output, h = m.rnn(packed)
    return m.head(nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0].sum(1) + torch.cat([*h], -1))


def run_every_step(m, x):
    return m.head(m.rnn(x.transpose(0, 1))[0]).transpose(0, 1)


def run_handwritten_lstm(m, x, read_memory=False):
    h = c = x.new_zeros(len(x), 5)
    outputs = []
    for step in x.unbind(1):
        i, f, g, o = m.gates(torch.cat([h, step], -1)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    features = torch.stack(outputs, 1)
    pooled = (features.sum(-1, keepdim=True).softmax(1) * features).sum(1)
    return m.head(c + h if read_memory else nn.functional.layer_norm(pooled, [5]).relu())


def run_handwritten_stack(m, x):
    for layer, order in ((m.lower, reversed), (m.upper, iter)):
        h, outputs = x.new_zeros(len(x), 5), {}
        for step in order(range(x.shape[1])):
            outputs[step] = h = layer(torch.cat([x[:, step], h], -1)).tanh()
        x = torch.stack([outputs[step] for step in sorted(outputs)], 1)
    return m.head(x).log_softmax(-1)


def create_per_step_network(arrange):
    return Network(run_every_step, arrange, rnn=nn.GRU(3, 5), head=nn.Linear(5, 2))


NETWORKS = {
    "final states": lambda: Network(
        run_final_states, rnn=nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True), head=nn.Linear(40, 4)
    ),
    "cell loop": lambda: Network(run_cell_loop, rnn=nn.LSTMCell(3, 5), head=nn.Linear(5, 2)),
    "skip connection": lambda: Network(
        run_skip_connection,
        lower=nn.GRU(3, 5, batch_first=True),
        upper=nn.LSTM(5, 5, batch_first=True),
        head=nn.Linear(5, 2),
    ),
    "packed": lambda: Network(run_packed, rnn=nn.GRU(3, 5, bidirectional=True), head=nn.Linear(10, 2)),
    "hand-written": lambda: Network(run_handwritten_lstm, gates=nn.Linear(8, 20), head=nn.Linear(5, 2)),
    "hand-written stack": lambda: Network(
        run_handwritten_stack, lower=nn.Linear(8, 5), upper=nn.Linear(10, 5), head=nn.Linear(5, 2)
    ),
    "time-major": lambda: create_per_step_network(lambda y: (y.transpose(0, 1), None)),
    "flattened": lambda: create_per_step_network(lambda y: {"loss": y.sum(), "logits": y.flatten(0, 1)}),
    "flattened time-major": lambda: create_per_step_network(lambda y: y.transpose(0, 1).flatten(0, 1)),
}


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def create_batch():
    return torch.randn(BATCH_SIZE, STEP_COUNT, 3, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_pytorch_prediction_and_gradients_match_autograd(name):
    net, x = NETWORKS[name](), create_batch()
    expected = net.compute(net.parts, x)[SAMPLE]
    expected_gradient = torch.autograd.grad(expected.flatten()[-1], x)[0][SAMPLE].numpy()
    trace = ld.capture(net, x.detach(), sample=SAMPLE, output_index=-1)
    np.testing.assert_allclose(trace.prediction, expected.detach().numpy(), atol=1e-12)
    np.testing.assert_allclose(trace.gradients()["model_input"], expected_gradient, atol=1e-12)
    if name == "skip connection":
        expected_gradient[0, 1] -= 1  # the path that bypasses the cells
    np.testing.assert_allclose(trace.gradients()["x"], expected_gradient[: trace.steps], atol=1e-12)
    assert all(parameter.grad is None for parameter in net.parameters())
    assert not any("forward" in vars(module) for module in net.modules())


def test_gate_gradients_match_autograd_through_a_plain_loop():
    net, x = Network(run_final_states, rnn=nn.LSTM(3, 5, batch_first=True), head=nn.Linear(10, 2)), create_batch()
    w, u, b, recurrent_bias = net.parts.rnn.parameters()
    h, c, forget_gates = w.new_zeros(5), w.new_zeros(5), []
    for step in x[SAMPLE]:
        i, f, g, o = (w @ step + u @ h + b + recurrent_bias).chunk(4)
        forget_gates.append(f.sigmoid())
        c = forget_gates[-1] * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    expected = torch.stack(torch.autograd.grad(net.parts.head(torch.cat([h, c]))[1], forget_gates))
    actual = ld.capture(net, x.detach(), sample=SAMPLE, output_index=1).gradients()["f"]
    np.testing.assert_allclose(actual, expected.numpy(), atol=1e-12)


def test_custom_cell_whose_cell_state_is_consumed_has_only_the_input_gradient():
    net = Network(lambda m, x: run_handwritten_lstm(m, x, True), gates=nn.Linear(8, 20), head=nn.Linear(5, 2))
    x = create_batch()
    expected = torch.autograd.grad(net(x)[0, 0], x)[0][0]
    gradients = ld.capture(net, x.detach(), output_index=0).gradients()
    np.testing.assert_allclose(gradients["model_input"], expected.numpy(), atol=1e-12)
    with pytest.raises(ld.Error, match="known only for 'model_input'"):
        gradients["c"]


def test_token_ids_have_the_gradient_of_their_embedding():
    def classify(m, embedded):
        return m.head(m.rnn(2 * embedded)[0][:, -1])

    modules = {"embed": nn.Embedding(9, 3), "rnn": nn.GRU(3, 5, batch_first=True), "head": nn.Linear(5, 2)}
    net, ids = Network(lambda m, ids: classify(m, m.embed(ids)), **modules), torch.randint(1, 9, (4, 6))
    embedded = net.parts.embed(ids)
    expected = torch.autograd.grad(classify(net.parts, embedded)[2, 0], embedded)[0][2]
    actual = ld.capture(net, ids, sample=2, output_index=0).gradients()["model_input"]
    np.testing.assert_allclose(actual, expected.numpy(), atol=1e-12)


def test_figures_of_a_live_model_differentiate_its_prediction(tmp_path):
    def forecast(m, x):
        return m.head(m.rnn(m.convolution(x.transpose(1, 2)).transpose(1, 2))[0][:, -1])

    modules = {"convolution": nn.Conv1d(2, 3, 3), "rnn": nn.GRU(3, 5, batch_first=True), "head": nn.Linear(5, 1)}
    net, x = Network(forecast, **modules), torch.randn(1, 8, 2, dtype=torch.float64, requires_grad=True)
    magnitudes = torch.autograd.grad(net(x)[0, 0], x)[0][0].abs()
    np.savetxt(tmp_path / "x.csv", x[0].detach().numpy(), delimiter=",", header="load,wind", comments="")
    svg = ld.heatmap(net, input=tmp_path / "x.csv", gradients=True, output_index=0).to_svg()
    step, column = divmod(int(magnitudes.argmax()), 2)
    assert f"{('load', 'wind')[column]} at step {step}" in svg
    assert "is the prediction" in ld.gradients(net, input=tmp_path / "x.csv", output_index=0).to_svg()
    with pytest.raises(ld.Error, match="Add gradients"):
        ld.draw(net, input=tmp_path / "x.csv", output_index=0)


def test_output_index_is_forwarded_to_a_model_with_that_parameter():
    rnn = nn.GRU(3, 5, batch_first=True).double()
    x = create_batch().detach()
    trace = ld.capture(lambda x, output_index: rnn(x)[0][:, -1, output_index], x, output_index=2)
    assert trace.prediction == pytest.approx(trace["h"][-1, 2])
    assert "model_input" not in trace.gradients()


def test_differentiation_is_rejected_if_weights_changed_after_the_run():
    net = NETWORKS["final states"]()
    trace = ld.load(net).run(create_batch().detach()[0], input_at="model")
    net.parts.head.bias.data += 1
    with pytest.raises(ld.Error, match="weights have changed"):
        trace.select_output(0)


def test_invalid_output_index_is_rejected():
    x = create_batch().detach()
    with pytest.raises(ld.Error, match="Use 0 to 1"):
        ld.capture(NETWORKS["cell loop"](), x, output_index=2)
    with pytest.raises(ld.Error, match="argmax"):
        ld.capture(create_per_step_network(lambda y: y.argmax(-1)), x[:3], output_index=0)
    with pytest.raises(ld.Error, match="has no prediction"):
        ld.draw("lstm", input=[[1, 0]], gradients=True, output_index=0)


@pytest.mark.filterwarnings("ignore")
def test_onnx_has_a_prediction_but_no_gradients(tmp_path):
    pytest.importorskip("onnxruntime")
    net, x = NETWORKS["flattened time-major"]().float(), create_batch().detach().float()
    torch.onnx.export(net, (x,), tmp_path / "net.onnx", dynamo=False)
    trace = ld.capture(tmp_path / "net.onnx", x.numpy(), sample=SAMPLE)
    np.testing.assert_allclose(trace.prediction, net.compute(net.parts, x)[SAMPLE].detach().numpy(), atol=1e-6)
    with pytest.raises(ld.Error, match="ONNX graph has no gradients"):
        ld.capture(tmp_path / "net.onnx", x.numpy(), output_index=0)


KERAS_STACKS = {
    "last step": lambda layers: [layers.LSTM(5, return_sequences=True), layers.GRU(4)],
    "bidirectional": lambda layers: [
        layers.Bidirectional(layers.LSTM(5, return_sequences=True)),
        layers.Bidirectional(layers.GRU(4), merge_mode="mul"),
    ],
    "backward": lambda layers: [layers.GRU(5, return_sequences=True, go_backwards=True), layers.LSTM(4)],
    "masked": lambda layers: [layers.Masking(), layers.LSTM(5, return_sequences=True)],
    "stacked cells": lambda layers: [layers.RNN([layers.LSTMCell(5), layers.GRUCell(4)])],
}


@pytest.fixture
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    module = pytest.importorskip("keras")
    module.utils.set_random_seed(0)
    return module


@pytest.mark.parametrize("name", KERAS_STACKS)
def test_keras_prediction_and_gradients_match_autograd(keras, name):
    net = keras.Sequential([keras.Input((STEP_COUNT, 3)), *KERAS_STACKS[name](keras.layers), keras.layers.Dense(2)])
    x = create_batch().detach().float()
    x[SAMPLE, -1] *= name != "masked"
    expected = net(x.requires_grad_())[SAMPLE]
    expected_gradient = torch.autograd.grad(expected.flatten()[-1], x)[0][SAMPLE].numpy()
    trace = ld.capture(net, x.detach().numpy(), sample=SAMPLE, output_index=-1)
    assert np.abs(expected_gradient).max() > 1e-3
    np.testing.assert_allclose(trace.prediction, expected.detach().numpy(), atol=1e-6)
    np.testing.assert_allclose(trace.gradients()["model_input"], expected_gradient, atol=1e-6)
    np.testing.assert_allclose(trace.gradients()["x"], expected_gradient[: trace.steps], atol=1e-6)


def test_keras_file_differentiates_token_ids_and_returned_states(keras, tmp_path):
    layers = keras.layers
    ids, embed, lstm, head = (
        keras.Input((5,)),
        layers.Embedding(9, 3),
        layers.LSTM(4, return_state=True),
        layers.Dense(1),
    )
    keras.Model(ids, head(lstm(embed(ids))[2])).save(tmp_path / "net.keras")
    batch = np.array([[1, 2, 3, 4, 5], [8, 7, 6, 5, 4]])
    embedded = embed(batch)
    expected = torch.autograd.grad(head(lstm(embedded)[2])[1, 0], embedded)[0][1].numpy()
    gradients = ld.capture(tmp_path / "net.keras", batch, sample=1, output_index=0).gradients()
    np.testing.assert_allclose(gradients["model_input"], expected, atol=1e-6)
    np.testing.assert_allclose(gradients["x"], expected, atol=1e-6)
