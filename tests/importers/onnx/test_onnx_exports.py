"""Models from both of PyTorch's exporters match onnxruntime."""

import pytest
from onnx_graphs import X, assert_close, assert_matches_onnxruntime, list_module_names, load_onnx, run_onnxruntime

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")


def export_module(tmp_path, module, *inputs, dynamo=False, **options):
    if dynamo:
        pytest.importorskip("onnxscript")
    inputs, path = inputs or (torch.from_numpy(X[:, None]),), tmp_path / "model.onnx"
    names = ["X", "second", "third"][: len(inputs)]
    torch.onnx.export(module.eval(), inputs, path, input_names=names, dynamo=dynamo, verbose=False, **options)
    return path


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


class UnrolledCells(nn.Module):
    """Cells that are called in a loop."""

    def __init__(self, *cells, between=lambda x: x, transform_state=lambda state: state):
        super().__init__()
        self.cells, self.between, self.transform_state = nn.ModuleList(cells), between, transform_state

    def forward(self, sequence):
        states, outputs = [None] * len(self.cells), []
        for x in sequence:
            for index, cell in enumerate(self.cells):
                state = cell(self.between(x) if index else x, states[index])
                x, states[index] = state[0] if isinstance(state, tuple) else state, self.transform_state(state)
            outputs.append(x)
        return torch.stack(outputs)


class HandwrittenCell(nn.LSTMCell):
    def __init__(self, forget_bias):
        super().__init__(3, 4)
        self.forget_bias = forget_bias

    def forward(self, x, state):
        h, c = state or (torch.zeros(1, 4), torch.ones(1, 4))
        sums = nn.functional.linear(x, self.weight_ih, self.bias_ih) + nn.functional.linear(
            h, self.weight_hh, self.bias_hh
        )
        i, f, g, o = sums.chunk(4, 1)
        c = torch.sigmoid(f + self.forget_bias if self.forget_bias else f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_torchscript_exporter_stacks_match_onnxruntime(tmp_path, kind, fold):
    module = getattr(nn, kind)(3, 4, 3, bidirectional=fold, dropout=0.5, bias=kind != "GRU")
    path = export_module(tmp_path, module, do_constant_folding=fold, dynamic_axes={"X": {0: "T", 1: "B"}})
    assert len(assert_matches_onnxruntime(path).layers) == 3


def test_dynamo_exporter_stack_with_a_fixed_batch_matches_onnxruntime(tmp_path):
    batch = torch.from_numpy(X).repeat(2, 1, 1)
    path = export_module(tmp_path, nn.LSTM(3, 48, 2, bidirectional=True, batch_first=True), batch, dynamo=True)
    assert_close(load_onnx(path).run(X)["h"], run_onnxruntime(path, X=batch.numpy())[1])


def test_export_with_an_omitted_projection_is_rejected(tmp_path):
    with pytest.raises(Error, match="drops a projection"):
        load_onnx(export_module(tmp_path, nn.LSTM(3, 4, proj_size=2), dynamo=True))


def test_packed_token_ids_with_a_learned_state_match_onnxruntime(tmp_path):
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.start = nn.Embedding(3, 5), nn.Parameter(torch.randn(2, 1, 4))
            self.rnn = nn.GRU(5, 4, 2, batch_first=True)

        def forward(self, ids, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(self.table(ids), lengths, True, enforce_sorted=False)
            start = self.start.expand(-1, ids.shape[0], -1)
            return nn.utils.rnn.pad_packed_sequence(self.rnn(packed, start)[0])[0]

    ids, lengths = torch.tensor([[2, 0, 1]]), torch.tensor([3])
    path = export_module(tmp_path, Packed(), ids, lengths, dynamic_axes={"X": {0: "B", 1: "T"}, "second": {0: "B"}})
    (tmp_path / "vocab.json").write_text('["a", "b", "c"]')
    ours = load_onnx(path, vocab=tmp_path / "vocab.json").run(text="cab")["h"]
    assert_close(ours, run_onnxruntime(path, X=ids.numpy(), second=lengths.numpy()))
    assert load_onnx(path).whole_model.upstream == ()
    ids, lengths = torch.tensor([[1, 2, 0], [2, 1, 1], [1, 0, 0]]), torch.tensor([2, 3, 1])
    expected = run_onnxruntime(path, X=ids.numpy(), second=lengths.numpy())
    for sample, length in enumerate(lengths):
        assert_close(ld.capture(path, ids, lengths, sample=sample)["h"], expected[:length, sample])


@pytest.mark.parametrize("dynamo", [False, True])
def test_decomposed_cells_of_every_kind_form_one_stack(tmp_path, dynamo):
    cells = nn.LSTMCell(3, 4), nn.GRUCell(4, 4), nn.RNNCell(4, 5, nonlinearity="relu"), nn.RNNCell(5, 2)
    path = export_module(tmp_path, UnrolledCells(*cells), torch.from_numpy(X[:3, None]), dynamo=dynamo)
    model = load_onnx(path)
    assert [layer.name for layer in model.layers] == ["cells.0", "cells.1", "cells.2", "cells.3"]
    assert_close(model.run(X[:3])["h"], run_onnxruntime(path, X=X[:3, None]))
    assert_close(ld.capture(path, X[:3, None])["h"], run_onnxruntime(path, X=X[:3, None]))


@pytest.mark.parametrize("select", [lambda x: x.flip(0), lambda x: x[..., [2, 0, 1]], lambda x: x[1:]])
def test_indexing_before_a_decomposed_cell_is_detected_and_run(tmp_path, select):
    class Selecting(UnrolledCells):
        def forward(self, sequence):
            return super().forward(select(sequence))

    path = export_module(tmp_path, Selecting(nn.GRUCell(3, 4)))
    with pytest.raises(Error, match="input_at="):
        load_onnx(path).run(X)
    expected = run_onnxruntime(path)
    assert_close(load_onnx(path, input_at="model").run(X)["h"], expected)


def test_a_single_step_export_with_a_state_input_runs_over_a_sequence(tmp_path):
    cell = nn.GRUCell(3, 4)
    path = export_module(tmp_path, cell, torch.zeros(1, 3), torch.zeros(1, 4))
    assert_close(load_onnx(path).run(X)["h"], UnrolledCells(cell)(torch.from_numpy(X[:, None])).detach().numpy())


def test_an_activation_between_cells_yields_separate_modules(tmp_path):
    path = export_module(tmp_path, UnrolledCells(nn.LSTMCell(3, 4), nn.LSTMCell(4, 4), between=torch.relu))
    assert list_module_names(path) == ["cells.0", "cells.1"]


def test_a_modified_cell_with_pytorch_weight_names_is_rejected(tmp_path):
    assert_matches_onnxruntime(export_module(tmp_path, UnrolledCells(HandwrittenCell(0))))
    with pytest.raises(Error, match=r"cells\.0: .* computes another cell"):
        load_onnx(export_module(tmp_path, UnrolledCells(HandwrittenCell(1))))
    with pytest.raises(Error, match="changes h between one step and the next"):
        load_onnx(
            export_module(tmp_path, UnrolledCells(nn.GRUCell(3, 4), transform_state=lambda h: 0.9 * h)),
            initial={"h": 0},
        )
