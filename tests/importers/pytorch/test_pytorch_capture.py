"""A captured trace equals what the running PyTorch model computed, and the model is not modified."""

import numpy as np
import pytest
from pytorch_nets import Net, assert_close

from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.capture import capture

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(5, 3, 2)  # steps × batch × features


@pytest.mark.parametrize("sample", [None, 1, -1])
@pytest.mark.parametrize("batch_first", [False, True])
def test_sample_starts_from_its_initial_state(x, batch_first, sample):
    layer = nn.LSTM(2, 4, 2, batch_first=batch_first, bidirectional=True, proj_size=3)
    state = torch.randn(4, 3, 3), torch.randn(4, 3, 4)
    x = x.transpose(0, 1) if batch_first else x
    trace = capture(layer, x, hx=state, sample=sample)
    output, (_, c) = layer(x, state)
    assert_close(trace["h"], output.select(0 if batch_first else 1, sample or 0))
    assert_close(trace.select(0, "backward")["c"][0], c[1, sample or 0])


def test_numpy_arrays_are_converted_to_tensors(x):
    layer, state = nn.LSTM(2, 4), (torch.randn(1, 3, 4), torch.randn(1, 3, 4))
    trace = capture(layer, x.double().numpy(), hx=tuple(part.numpy() for part in state))
    assert_close(trace["h"], layer(x, state)[0][:, 0])
    net, ids = nn.Sequential(nn.Embedding(9, 2), layer), np.arange(9)[::-1]
    assert_close(capture(net, ids)["h"], net(torch.arange(8, -1, -1))[0])


def test_tokens_label_the_steps_unless_forward_has_that_parameter(x):
    class TokensGRU(nn.GRU):
        def forward(self, tokens):
            return super().forward(tokens)

    days = np.datetime64("2024-02-28T00:00:00") + np.arange(5) * np.timedelta64(1, "D")
    assert capture(nn.GRU(2, 4), x, tokens=days).tokens[:2] == ("2024-02-28", "2024-02-29")
    packed = nn.utils.rnn.pack_padded_sequence(x, [5, 2, 1])
    assert capture(nn.GRU(2, 4), packed, sample=1, tokens="abcde").tokens == ("a", "b")
    assert capture(TokensGRU(2, 4), tokens=x).tokens is None


def test_unbatched_input_is_traced(x):
    layer, state = nn.RNN(2, 4, nonlinearity="relu", batch_first=True), torch.randn(1, 4)
    assert_close(capture(layer, x[:, 0], state)["h"], layer(x[:, 0], state)[0])


def test_upstream_layers_are_run(x):
    def compute_features(net, ids):
        return net.convolution(net.table(ids).transpose(1, 2)).transpose(1, 2)

    modules = {"table": nn.Embedding(9, 4), "convolution": nn.Conv1d(4, 2, 3), "rnn": nn.GRU(2, 3, batch_first=True)}
    net, ids = Net(lambda net, ids: net.rnn(compute_features(net, ids))[0], **modules), torch.randint(9, (2, 7))
    trace = capture(net, ids, sample=1)
    assert_close(trace["x"], compute_features(net, ids)[1])
    assert_close(trace["h"], net(ids)[1])


@pytest.mark.parametrize("sample", range(3))
def test_packed_sequences_are_truncated_to_their_lengths(x, sample):
    layer, lengths, state = nn.GRU(2, 4, bidirectional=True, batch_first=True), [2, 5, 3], torch.randn(2, 3, 4)
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    expected = layer(x[: lengths[sample], sample], state[:, sample])[0]
    assert_close(capture(layer, packed, state, sample=sample)["h"], expected)


def test_cells_called_in_a_loop_form_a_stack(x):
    def run(net, x):
        lower, upper, outputs = (torch.ones(3, 4), torch.ones(3, 4)), None, []
        for step in x:
            lower = net.lower(step, lower)
            outputs.append(upper := net.upper(lower[0], upper))
        return torch.stack(outputs)

    net = Net(run, upper=nn.GRUCell(4, 3), lower=nn.LSTMCell(2, 4))
    trace = capture(net, x, sample=2)
    assert [layer.directions[0].cell.name for layer in trace.layers] == ["LSTM", "GRU"]
    assert_close(trace["h"], net(x)[:, 2])


def test_chunks_that_propagate_the_state_are_merged_into_one_run(x):
    net = Net(lambda net, x: net.rnn(x[2:], net.rnn(x[:2])[1]), rnn=nn.LSTM(2, 4))
    assert_close(capture(net, x)["h"], net.rnn(x)[0][:, 0])


def test_capture_of_independent_rnn_calls_requires_the_rnn_option(x):
    net = Net(lambda net, x: [net.b(2 * net.a(x)[0])[0], net.a(-x)[0]], a=nn.GRU(2, 4), b=nn.LSTM(4, 3))
    with pytest.raises(Error, match=r"rnn=.*a#0.*a#1.*'b'"):
        capture(net, x)
    for name, output in zip(["b", "a#1"], net(x), strict=True):
        assert_close(capture(net, x, rnn=name)["h"], output[:, 0])


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float64, 1e-12), (torch.bfloat16, 2e-2), (torch.float16, 2e-3)])
def test_trace_matches_the_model_in_each_dtype(x, dtype, atol):
    layer = nn.GRU(2, 4).to(dtype)
    assert_close(capture(layer, x.to(dtype))["h"], layer(x.to(dtype))[0][:, 0], atol)


def test_reparametrised_weights_are_read_at_call_time(x):
    layer = nn.utils.parametrizations.weight_norm(nn.LSTM(2, 4), "weight_hh_l0")
    pytest.importorskip("torch.nn.utils.prune").random_unstructured(layer, "weight_ih_l0", 0.5)
    layer.weight_ih_l0_orig.data.mul_(2)
    assert_close(capture(layer, x)["h"], layer(x)[0][:, 0])


class ShiftedLSTM(nn.LSTM):
    def forward(self, x):
        return super().forward(x + 0.01)


def run_with_damped_state(net, x):
    state = torch.zeros(3, 4)
    for step in x:
        state = 0.5 * net.cell(step, state)


@pytest.mark.parametrize(
    ("make_model", "keywords", "message"),
    [
        (lambda: ShiftedLSTM(2, 4), {}, "differs from the model's"),
        (lambda: Net(run_with_damped_state, cell=nn.GRUCell(2, 4)), {}, "changes or drops the state"),
        (lambda: nn.LSTM(2, 4), {"sample": 3}, "outside the batch of 3"),
        (lambda: nn.LSTM(2, 4), {"sample": -4}, "outside the batch of 3"),
        (lambda: nn.Linear(2, 4), {}, "called no nn.LSTM"),
        (lambda: nn.LSTM(2, 4).state_dict(), {}, "runs a PyTorch or Keras model"),
    ],
)
def test_untraceable_call_is_rejected(x, make_model, keywords, message):
    with pytest.raises(Error, match=message):
        capture(make_model(), x, **keywords)


@pytest.mark.parametrize("fails", [False, True])
def test_model_state_is_restored(x, fails):
    def run(net, x):
        net.state = net.rnn(net.dropout(net.norm(x)) + 0 * torch.rand(1), net.state)[1]
        net.count += 1
        net.log.append(1)
        if fails:
            raise KeyError("the model's own")

    def take_snapshot():
        attributes = [(module.training, sorted(vars(module)), len(module._forward_hooks)) for module in net.modules()]
        numbers = [tensor.tolist() for tensor in (*net.state_dict().values(), torch.get_rng_state())]
        return attributes, numbers, net.state, list(net.log), torch.is_grad_enabled()

    net = Net(
        run, norm=nn.BatchNorm1d(3), dropout=nn.Dropout(), rnn=nn.LSTM(2, 4, 2, dropout=0.5), idle=nn.ReLU().eval()
    )
    net.state, net.log = None, []
    net.register_buffer("count", torch.zeros(()))
    before = take_snapshot()
    if fails:
        with pytest.raises(KeyError):
            capture(net, x)
    else:
        assert_close(capture(net, x).layers[0]["x"], x[:, 0], 1e-4)  # dropout was off
    assert take_snapshot() == before
