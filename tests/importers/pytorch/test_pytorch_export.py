"""A .pt2 file from torch.export gives the exported model's own h."""

import json
import zipfile

import numpy as np
import pytest
from pytorch_nets import Net, assert_close

import lstm_diagrams as ld

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture
def export(tmp_path):
    torch.manual_seed(0)

    def save(net, example):
        torch.export.save(torch.export.export(net.eval(), (example,)), tmp_path / "model.pt2")
        return tmp_path / "model.pt2"

    return save


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_activation_and_batch_axis_are_inferred_from_the_exported_graph(export, batch_first, is_transposed):
    layer = nn.RNN(3, 4, 2, nonlinearity="relu", bidirectional=True, batch_first=batch_first)
    net, x = Net(lambda net, x: net.rnn(x.transpose(0, 1) if is_transposed else x)[0], rnn=layer), torch.randn(5, 5, 3)
    trace = ld.load(export(net, x)).run(x.numpy(), sample=2)
    assert_close(trace["h"], net(x).select(0 if batch_first else 1, 2))
    assert "caveat_weights_only" not in [caveat.key for caveat in trace.caveats]


def test_embedding_and_initial_state_are_read_from_the_exported_graph(export):
    def run(net, ids):
        return net.rnn(net.b(ids), (net.p.expand(1, 1, 4).contiguous(), net.q))[0]

    net = Net(run, a=nn.Embedding(5, 3), b=nn.Embedding(5, 3), rnn=nn.LSTM(3, 4, batch_first=True))
    net.p, ids = nn.Parameter(torch.randn(4)), torch.tensor([[1, 0, 3]])
    net.register_buffer("q", torch.randn(1, 1, 4), persistent=False)
    assert_close(ld.load(export(net, ids), vocab=list("abcde")).run(text="bad")["h"], net(ids)[0])


def test_cell_in_a_loop_matches_pytorch(export):
    def run(net, x):
        states = [None]
        for step in range(x.shape[1]):
            states.append(net.cell(x[:, step], states[-1]))
        return torch.stack(states[1:], 1)

    net, x = Net(run, cell=nn.GRUCell(3, 4)), torch.randn(2, 5, 3)
    assert_close(ld.load(export(net, x)).run(x.numpy(), sample=1)["h"], net(x)[1])


def test_operator_before_the_layer_requires_input_at(export):
    net, x = Net(lambda net, x: net.rnn(x.relu())[0], rnn=nn.GRU(3, 4)), torch.randn(5, 3)
    path = export(net, x)
    with pytest.raises(ld.Error, match=r'relu.*input_at="layer"'):
        ld.load(path).run(x.numpy())
    assert_close(ld.load(path, input_at="layer").run(x.relu().numpy())["h"], net(x))


def test_computed_initial_state_requires_initial(export):
    net, x = Net(lambda net, x: net.rnn(x, x[:1].tanh())[0], rnn=nn.GRU(3, 3)), torch.randn(5, 3)
    model = ld.load(export(net, x))
    with pytest.raises(ld.Error, match=r"initial=.'h'"):
        model.run(x.numpy())
    assert_close(model.run(x.numpy(), initial={"h": np.tanh(x[0].numpy())})["h"], net(x))


def test_corrupt_graph_raises_error(export, tmp_path):
    with zipfile.ZipFile(export(nn.GRU(3, 4), torch.randn(5, 3))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert ld.load(tmp_path / "model.pt2").input_size == 3
    for graph in ("{", "[]", json.dumps({"graph_module": {"graph": {"nodes": [{}]}}})):
        with zipfile.ZipFile(tmp_path / "corrupt.pt2", "w") as archive:
            for name, data in members.items():
                archive.writestr(name, graph if "/models/" in name else data)
        with pytest.raises(ld.Error, match="corrupt"):
            ld.load(tmp_path / "corrupt.pt2")
