"""The layers around a hand-written cell, compared with how the model is written."""

import pytest

import lstm_diagrams as ld

torch = pytest.importorskip("torch")
nn = torch.nn

# By name: the function of the head and the list of h, the expected readout, and the layers after the cell.
HEADS = {
    "last": (lambda head, states: head(states[-1]), "last", ["Linear"]),
    "sliced": (lambda head, states: head(torch.stack(states, 1)[:, -1]), "last", ["Linear"]),
    "sequence": (lambda head, states: head(torch.stack(states, 1)), "sequence", ["Linear"]),
    "inside_loop": (lambda head, states: torch.stack([head(h) for h in states], 1), "sequence", ["Linear"]),
    "mean": (lambda head, states: head(torch.stack(states, 1).mean(1)), "sequence", ["mean", "Linear"]),
    "no_head": (lambda head, states: torch.stack(states, 1), "sequence", []),
    "first": (lambda head, states: head(states[0]) + head(states[-1]), None, []),
    "last_two": (lambda head, states: head(torch.stack(states[-2:], 1).mean(1)), None, []),
    "two_outputs": (lambda head, states: (head(states[-1]), head(states[1])), None, []),
}


class Network(nn.Module):
    def __init__(self, compute_output):
        super().__init__()
        self.compute_output = compute_output
        self.table, self.step, self.head = nn.Embedding(9, 3), nn.Linear(7, 4), nn.Linear(4, 2)

    def forward(self, ids):
        states = [torch.zeros(len(ids), 4)]
        for x in self.table(ids).unbind(1):
            states.append(self.step(torch.cat([x, states[-1]], 1)).tanh())
        return self.compute_output(self.head, states[1:])


@pytest.mark.parametrize("name", HEADS)
def test_embedding_readout_and_head_layers_are_detected(name):
    torch.manual_seed(0)
    compute_output, readout, layer_names = HEADS[name]
    trace = ld.capture(Network(compute_output), torch.randint(9, (3, 5)), sample=1)
    architecture = trace.model.architecture
    assert [layer.kind for layer in architecture.before] == ["embedding"]
    assert (architecture.readout, [layer.name for layer in architecture.after]) == (readout, layer_names)
    assert ("Linear" in ld.network(trace).alt) == bool(layer_names)
