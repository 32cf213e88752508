"""sample="all" traces every sample of a PyTorch model's batch, in the order of the input."""

import numpy as np
import pytest

import lstm_diagrams as ld

torch = pytest.importorskip("torch")
nn, rnn_utils = torch.nn, torch.nn.utils.rnn
LENGTHS = torch.tensor([3, 6, 1, 5, 6])


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


class SortingTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 3)
        self.lstm = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, ids, lengths):
        lengths, order = lengths.sort(descending=True, stable=True)
        packed = rnn_utils.pack_padded_sequence(self.embedding(ids[order]), lengths, batch_first=True)
        return rnn_utils.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0][order.argsort()]


class Transposing(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection, self.gru = nn.Linear(2, 3), nn.GRU(3, 4)

    def forward(self, x):
        return self.gru(self.projection(x).transpose(0, 1))[0].transpose(0, 1)


def create_ids():
    return torch.randint(1, 9, (5, 6)) * (torch.arange(6) < LENGTHS[:, None])


def assert_h_matches(traces, expected):
    np.testing.assert_allclose(traces["h"].filled(0), expected.detach().numpy(), atol=1e-5)


def test_sorted_packed_bidirectional_stack_matches_pytorch():
    net, ids = SortingTagger(), create_ids()
    traces = ld.capture(net, ids, LENGTHS, sample="all", tokens=[list("abcdef")] * 5)
    assert traces.lengths.tolist() == LENGTHS.tolist()
    assert_h_matches(traces, net(ids, LENGTHS))
    expected = ld.capture(net, ids, LENGTHS, sample=3).select(0, "backward")["f"]
    np.testing.assert_allclose(traces.select(0, "backward")["f"][3, :5], expected, atol=1e-6)
    assert traces.samples[0].tokens == ("a", "b", "c")


def test_data_loader_passes_inputs_but_not_targets():
    net, ids = SortingTagger(), create_ids()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ids, LENGTHS, torch.zeros(5)), batch_size=2)
    for batches in (loader, list(loader)):
        assert_h_matches(ld.capture(net, batches, sample="all"), net(ids, LENGTHS))


def test_initial_states_are_assigned_per_sample():
    net, x, h0 = nn.GRU(2, 3, num_layers=2), torch.randn(4, 4, 2), torch.randn(2, 4, 3)
    assert_h_matches(ld.capture(net, x, h0, sample="all"), net(x, h0)[0].transpose(0, 1))


def test_cell_loop_with_resets_matches_pytorch():
    cell, x = nn.GRUCell(2, 3), torch.randn(3, 5, 2)
    is_kept = torch.ones(3, 5, 1)
    is_kept[1, 2] = 0

    def run(x):
        h, outputs = torch.zeros(3, 3), []
        for step in range(5):
            outputs.append(h := cell(x[:, step], h * is_kept[:, step]))
        return torch.stack(outputs, 1)

    assert_h_matches(ld.capture(run, x, sample="all"), run(x))


@pytest.mark.parametrize("shape", [(7, 3, 2), (3, 3, 2)])
def test_samples_are_located_in_a_transposed_batch(shape):
    net, x = Transposing(), torch.randn(shape)
    model, last = ld.load(net), shape[0] - 1
    assert_h_matches(model.run(x, sample="all"), net(x))
    np.testing.assert_allclose(model.run(x, sample=last)["h"], net(x)[last].detach(), atol=1e-5)
    with pytest.raises(ld.Error, match=f"outside the batch of {shape[0]}"):
        model.run(x, sample=shape[0])


def test_windows_are_passed_to_the_model_input():
    net, table = Transposing(), torch.randn(7, 2)
    assert_h_matches(ld.load(net).run(table, window_size=4, sample="all"), net(table.unfold(0, 4, 1).transpose(1, 2)))


def test_batch_is_captured_from_an_onnx_file(tmp_path):
    pytest.importorskip("onnxruntime")
    net, x, path = Transposing(), torch.randn(5, 3, 2), tmp_path / "net.onnx"
    with pytest.warns(Warning):
        torch.onnx.export(net, (x,), path, dynamo=False)
    assert_h_matches(ld.capture(path, x.numpy(), sample="all"), net(x))
    assert_h_matches(ld.load(path).run(x.numpy(), sample="all"), net(x))


def test_predictions_are_recorded_per_sample():
    net, x = Transposing(), torch.randn(5, 3, 2)
    np.testing.assert_allclose(ld.capture(net, x, sample="all").samples[3].prediction, net(x)[3].detach(), atol=1e-6)


class MaskedLoop(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2 + 3, 2 * 3)

    def forward(self, x, lengths=None):
        h, outputs = x.new_zeros(len(x), 3), []
        for step in range(x.shape[1]):
            z, g = self.linear(torch.cat([x[:, step], h], 1)).chunk(2, 1)
            new_h = z.sigmoid() * h + (1 - z.sigmoid()) * g.tanh()
            mask = None if lengths is None else (step < lengths).float()[:, None]
            h = new_h if mask is None else mask * new_h + (1 - mask) * h
            outputs.append(h)
        return torch.stack(outputs, 1)


def test_batch_is_captured_from_a_handwritten_cell():
    net, x = MaskedLoop(), torch.randn(5, 6, 2)
    assert_h_matches(ld.capture(net, x, sample="all"), net(x))
    traces = ld.capture(net, x, LENGTHS, sample="all")
    assert traces.lengths.tolist() == LENGTHS.tolist()
    assert_h_matches(traces, net(x, LENGTHS) * (torch.arange(6) < LENGTHS[:, None])[..., None])
