"""`capture` and a live model's `run` trace the user's own sample, however the code arranges its batch and calls."""

import functools

import numpy as np
import pytest
from pytorch_nets import Net, assert_close

import lstm_diagrams as ld

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def encode_sorted(net, ids, padding_id=0):
    lengths, order = (ids != padding_id).sum(1).sort(descending=True)
    return net.rnn(nn.utils.rnn.pack_padded_sequence(net.table(ids[order]), lengths, batch_first=True))


@pytest.mark.parametrize("padding_id", [0, 1])
@pytest.mark.parametrize("is_time_major", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_sample_is_located_in_a_batch_sorted_by_length(seed, is_time_major, padding_id):
    torch.manual_seed(seed)
    lengths, ids = torch.randint(1, 6, (3 + seed,)), torch.randint(2, 9, (3 + seed, 5))
    ids[torch.arange(5) >= lengths[:, None]] = padding_id
    net = Net(
        lambda net, ids: encode_sorted(net, ids.T if is_time_major else ids, padding_id),
        table=nn.Embedding(9, 3),
        rnn=nn.LSTM(3, 4, bidirectional=True),
    )
    for sample, length in enumerate(lengths):
        trace = ld.capture(net, ids.T if is_time_major else ids, sample=sample)
        assert_close(trace["h"], net.rnn(net.table(ids[sample, :length]))[0])


@pytest.mark.parametrize(
    ("make_input", "unwrap"),
    [(lambda x: x, lambda x: x), (lambda x: {"x": x}, lambda batch: batch["x"]), (list, torch.stack)],
)
def test_sample_is_located_in_a_permuted_batch(make_input, unwrap):
    net = Net(lambda net, batch: net.rnn(unwrap(batch).roll(1, 0).transpose(0, 1)), rnn=nn.GRU(2, 4))
    x = torch.randn(4, 4, 2)
    for sample in (0, 2, -1):
        assert_close(ld.capture(net, make_input(x), sample=sample)["h"], net.rnn(x[sample])[0])


def test_sample_is_located_after_batch_normalisation():
    net, x = (
        Net(lambda net, x: net.rnn((x - x.mean()).flip(0)), rnn=nn.GRU(2, 4, batch_first=True)),
        torch.randn(3, 6, 2),
    )
    assert_close(ld.capture(net, x)["h"], net.rnn(x[0] - x.mean())[0])


def test_batch_whose_rows_mix_all_samples_is_rejected():
    net = Net(lambda net, x: net.rnn(x.mean(0).expand_as(x)), rnn=nn.GRU(2, 4, batch_first=True))
    x = torch.randn(3, 6, 2)
    with pytest.raises(ld.Error, match="Pass a batch of that one sample"):
        ld.capture(net, x, sample=1)
    assert_close(ld.capture(net, x[1:2])["h"], net.rnn(x[1])[0])


def test_flattened_batch_trace_reports_the_sequence_index_in_the_sample():
    modules = {"table": nn.Embedding(20, 3), "rnn": nn.GRU(3, 4, batch_first=True)}
    net, ids = (
        Net(lambda net, ids: net.rnn(net.table(ids.flatten(0, 1).flip(0))), **modules),
        torch.randint(20, (2, 3, 5)),
    )
    for rnn, sentence in ((None, 0), ("rnn#2", 2)):
        trace = ld.capture(net, ids, sample=1, rnn=rnn)
        assert_close(trace["h"], net.rnn(net.table(ids[1, sentence]))[0])
        assert f"Sequence {sentence} (0–2) of sample 1." in map(str, trace.caveats)
    with pytest.raises(ld.Error, match="outside the batch of 2"):
        ld.capture(net, ids, sample=2)


def test_error_for_a_loop_over_samples_suggests_the_run_selector():
    net, x = Net(lambda net, x: [net.rnn(sequence) for sequence in x], rnn=nn.GRU(2, 4)), torch.randn(3, 5, 2)
    with pytest.raises(ld.Error, match="rnn='rnn#1'"):
        ld.capture(net, x, sample=1)
    assert_close(ld.capture(net, x, rnn="rnn#1")["h"], net.rnn(x[1])[0])


class Forecaster:
    def __init__(self):
        self.model = nn.ModuleDict({"rnn": nn.LSTM(1, 4), "head": nn.Linear(4, 1), "dropout": nn.Dropout()})
        self.call_count = 0

    def predict(self, series, horizon=3):
        self.call_count += 1
        hidden, state = self.model["rnn"](self.model["dropout"](torch.as_tensor(series)))
        for _ in range(horizon - 1):
            output, state = self.model["rnn"](self.model["head"](hidden[-1:]), state)
            hidden = torch.cat([hidden, output])
        return hidden


def test_any_callable_is_captured_and_its_objects_are_restored():
    forecaster, series = Forecaster(), torch.randn(6, 2, 1)
    registry = iter([forecaster] * 9)  # hides the model until the function runs
    functions = [
        forecaster.predict,
        functools.partial(forecaster.predict, horizon=3),
        lambda series: forecaster.predict(series),
    ]
    traces = [ld.capture(function, series.numpy(), sample=1) for function in functions]
    assert forecaster.call_count == 0
    traces.append(ld.capture(lambda series: next(registry).predict(series), series, sample=1))
    assert all(module.training and "forward" not in vars(module) for module in forecaster.model.modules())
    assert not torch.nn.modules.module._global_forward_pre_hooks
    forecaster.model.eval()
    for trace in traces:
        assert_close(trace["h"], forecaster.predict(series)[:, 1])


@pytest.mark.parametrize("sample", range(2))
def test_state_reset_does_not_split_the_trace(sample):
    def run(net, observations, starts):
        state, outputs = (torch.zeros(2, 2, 4),) * 2, []
        for observation, start in zip(observations, starts, strict=True):
            output, state = net.rnn(observation[None], tuple((1 - start[:, None]) * part for part in state))
            outputs.append(output)
        return torch.cat(outputs)

    net, observations, starts = Net(run, rnn=nn.LSTM(3, 4, 2)), torch.randn(8, 2, 3), torch.zeros(8, 2)
    starts[4, 0] = starts[5, 1] = 1
    trace = ld.capture(net, observations, starts, sample=sample)
    assert_close(trace["h"], net(observations, starts)[:, sample])
    assert f"The state is reset before step {4 + sample}." in map(str, trace.caveats)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_live_model_runs_its_input_through_forward(batch_first, is_transposed):
    def run(net, ids):
        x = net.table(ids).relu()
        return net.rnn(x.transpose(0, 1) if is_transposed else x)

    net = Net(run, table=nn.Embedding(5, 3), rnn=nn.GRU(3, 4, batch_first=batch_first))
    model, ids = ld.load(net, vocab=list("abcde")), np.array([1, 0, 3, 4])
    for trace in (model.run(text="bade"), model.run(ids)):
        assert_close(trace["h"], net.rnn(net.table(torch.tensor(ids)).relu())[0])
        assert trace.caveats == ()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection, self.rnn = nn.Linear(5, 3), nn.LSTM(3, 4, batch_first=True)

    def forward(self, x, lengths, hidden):
        return self.rnn(nn.utils.rnn.pack_padded_sequence(self.projection(x), lengths, batch_first=True), hidden)


def test_live_model_is_called_with_full_lengths_and_no_previous_state():
    net, x = Classifier(), torch.randn(2, 6, 5)
    expected = net.rnn(net.projection(x[1]))[0]
    assert_close(ld.load(net).run(x[1].numpy())["h"], expected)
    assert_close(ld.load(net).run(x.numpy(), sample=1)["h"], expected)
    assert_close(ld.load(net).run(net.projection(x[1]).detach().numpy())["h"], expected)


def test_live_model_requires_input_at_for_an_ambiguous_input():
    net, x = Net(lambda net, x: net.rnn(2 * x), rnn=nn.GRU(3, 4)), torch.randn(6, 3)
    with pytest.raises(ld.Error, match="input_at="):
        ld.load(net).run(x.numpy())
    assert_close(ld.load(net, input_at="model").run(x.numpy())["h"], net(x)[0])
    assert_close(ld.load(net, input_at="layer").run(x.numpy())["h"], net.rnn(x)[0])


def test_live_layer_supports_batch_first_false():
    layer, x = nn.LSTM(3, 4), torch.randn(6, 6, 3)
    for subject in (layer, Net(lambda net, x: net.rnn(x), rnn=layer)):
        assert_close(ld.load(subject).run(x.numpy(), sample=2)["h"], layer(x)[0][:, 2])


def test_live_adapter_on_the_embedding_is_applied():
    table = Net(lambda net, ids: net.base_layer(ids) + 2 * net.lora_A[ids], base_layer=nn.Embedding(5, 3))
    table.lora_A = nn.Parameter(torch.randn(5, 3))
    net = nn.Sequential(table, nn.GRU(3, 4))
    assert_close(ld.load(net, vocab=list("abcde")).run(text="bad")["h"], net(torch.tensor([1, 0, 3]))[0])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("normalise", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_of_a_square_matrix_matches_pytorch(normalise, dim):
    layer, x = normalise(nn.RNN(3, 4), "weight_hh_l0", dim=dim), torch.randn(6, 3)
    layer(x)  # one power iteration
    for subject in (layer.eval(), layer.state_dict()):
        assert_close(ld.load(subject, activation="tanh").run(x.numpy())["h"], layer(x)[0])


def test_sample_is_located_after_thresholding():
    net = Net(lambda net, x: net.rnn((x > 0).float().flip(0))[0].flip(0), rnn=nn.GRU(1, 4, batch_first=True))
    x = torch.randn(4, 9, 1)
    assert_close(ld.capture(net, x, sample=1)["h"], net(x)[1])


def test_sample_is_located_in_a_vector_of_token_ids():
    net = Net(
        lambda net, ids: net.cell(net.table(ids.flip(0))).flip(0), table=nn.Embedding(9, 2), cell=nn.GRUCell(2, 4)
    )
    assert_close(ld.capture(net, torch.tensor([1, 2, 3]))["h"], net(torch.tensor([1])))


@pytest.mark.parametrize("sample", range(3))
def test_sample_is_located_in_a_list_of_strings(sample):
    net, texts = nn.Sequential(nn.Embedding(128, 3), nn.GRU(3, 4, batch_first=True)), ["xyz", "abc", "pop"]

    def predict(texts):
        return net(torch.tensor([list(text.encode()) for text in sorted(texts)]))[0]

    assert_close(ld.capture(predict, texts, sample=sample)["h"], predict([texts[sample]])[0])


def test_live_model_that_shortens_the_sequence_has_no_step_labels():
    modules = {"table": nn.Embedding(5, 2), "convolution": nn.Conv1d(2, 3, 3), "rnn": nn.GRU(3, 4, batch_first=True)}
    net = Net(lambda net, ids: net.rnn(net.convolution(net.table(ids).mT).mT)[0], **modules)
    trace = ld.load(net, vocab=list("abcde")).run(text="bade")
    assert trace.tokens is None
    assert_close(trace["h"], net(torch.tensor([[1, 0, 3, 4]]))[0])
