"""What the tracer takes for a layer, a head, an input and an output."""

import numpy as np
import pytest

import lstm_diagrams as ld

torch = pytest.importorskip("torch")

from handwritten_cells import D, H, LerpGruCell, create_parameter  # noqa: E402

nn = torch.nn


class Net(nn.Module):
    """`run(self, x)` yields h at each step."""

    def __init__(self, run, **members):
        super().__init__()
        self.run = run
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return torch.stack(list(self.run(self, x)), 1)


def capture_checked(net, batch_shape=(3, 7, D), select=lambda h: h[1].flatten(1), **options):
    """Capture sample 1, and compare its h with the part of the model's result that `select` returns."""
    batch = torch.randn(batch_shape, generator=torch.Generator().manual_seed(0))
    trace = ld.capture(net, batch, sample=1, **options)
    np.testing.assert_allclose(trace["h"], select(net.eval()(batch)).detach(), atol=1e-5)
    return trace


def test_two_cycles_that_consume_x_are_traced_as_one_cell():
    def run(net, x):
        context, h = torch.zeros(len(x), 3), torch.zeros(len(x), H)
        for x_t in x.unbind(1):
            context = 0.05 * net.B(x_t) + 0.95 * context
            yield (h := torch.sigmoid(net.P(context) + net.A(x_t) + net.R(h)))

    trace = capture_checked(Net(run, B=nn.Linear(D, 3), P=nn.Linear(3, H), A=nn.Linear(D, H), R=nn.Linear(H, H)))
    assert (len(trace.layers), len(trace.cell.states), trace.cell.inputs) == (1, 2, ("x",))


@pytest.mark.parametrize("is_flattened", [False, True])
@pytest.mark.parametrize("head", [0, 1])
def test_one_head_of_a_matrix_memory_is_traced(head, is_flattened):
    def run(net, x):
        memory = torch.zeros(len(x), 2, 3, 3)
        for x_t in x.unbind(1):
            q, k, v, gate = net.linear(x_t).view(len(x), 4, 2, 3).unbind(1)
            memory = torch.tensor([0.9, 0.5])[:, None, None] * memory + k[..., None] * v[:, :, None]
            y = torch.einsum("bhk,bhkv->bhv", q, memory)
            yield (y.flatten(1) * gate.flatten(1).sigmoid()).view(-1, 2, 3) if is_flattened else y

    net = Net(run, linear=nn.Linear(D, 24))
    trace = capture_checked(net, select=lambda h: h[1, :, head], rnn="Net#1" if head else None)
    assert f"S = {[0.9, 0.5][head]} * S[t-1] + outer(v, k)" in str(trace.cell)
    assert f"Head {head}" in ld.draw(trace).to_svg()


def test_state_with_a_leading_axis_of_length_one_is_traced():
    def run(net, x):
        h = torch.zeros(1, len(x), H)
        for x_t in x.unbind(1):
            yield (h := net.cell(x_t[None], h))[0]

    assert capture_checked(Net(run, cell=LerpGruCell())).cell.name == "GRU"


def test_block_diagonal_recurrence_is_one_matrix():
    def run(net, x):
        h = torch.zeros(len(x), 2, 3)
        for x_t in x.unbind(1):
            yield (h := torch.tanh(net.W(x_t).view(-1, 2, 3) + torch.einsum("bhi,hij->bhj", h, net.R)))

    net = Net(run, W=nn.Linear(D, 6), R=create_parameter(2, 3, 3))
    weights = capture_checked(net).layers[0].directions[0].weights
    np.testing.assert_array_equal(weights["U"], torch.block_diag(*net.R.detach()).T)


def test_multi_step_delay_has_a_separate_initial_state():
    def run(net, x):
        history = [torch.full((len(x), H), 0.3), torch.full((len(x), H), -0.2)]
        for x_t in x.unbind(1):
            history.append(torch.tanh(net.W(x_t) + net.U(history[-1]) + net.V(history[-2])))
        return history[2:]

    assert "h[t-2]" in str(capture_checked(Net(run, W=nn.Linear(D, H), U=nn.Linear(H, H), V=nn.Linear(H, H))).cell)


def test_batch_norm_and_rms_norm_are_traced():
    def run(net, x):
        h = torch.zeros(len(x), H)
        for x_t in x.unbind(1):
            yield (h := torch.tanh(net.batch_norm(net.W(x_t)) + net.rms_norm(net.U(h))))

    net = Net(run, W=nn.Linear(D, H), U=nn.Linear(H, H), batch_norm=nn.BatchNorm1d(H), rms_norm=nn.RMSNorm(H, 1e-5))
    net.batch_norm(torch.randn(9, H) * 3 + 1)
    trace = capture_checked(net)
    assert "rms_norm(U" in str(trace.cell)
    assert trace["x"].shape == (7, D)


def test_several_operations_at_one_call_site_are_traced():
    def run(net, x):
        state = (torch.zeros(len(x), H),) * 2
        for x_t in x.unbind(1):
            yield (state := torch.lstm_cell(x_t, state, *net.cell.parameters()))[0]

    assert capture_checked(Net(run, cell=nn.LSTMCell(D, H))).cell.name == "LSTM"


def test_multi_sequence_sample_is_indexed_in_the_model_input_batch():
    def run(net, x):
        h = torch.zeros(len(x) * 2, H)
        for x_t in x.flatten(0, 1).unbind(1):
            yield (h := net.cell(x_t, h))

    trace = capture_checked(Net(run, cell=LerpGruCell()), (3, 2, 6, D), select=lambda h: h[2])
    assert [caveat.key for caveat in trace.caveats] == ["caveat_subsequence"]
