"""`capture` of hand-written recurrences: its options, its errors, and what it leaves behind."""

import cProfile
import inspect
import tracemalloc

import numpy as np
import pytest

import lstm_diagrams as ld

torch = pytest.importorskip("torch")

from handwritten_cells import CASES, D, H, LanguageModel, LerpGruCell, MguCell, Unroll, create_ids  # noqa: E402

nn = torch.nn


@pytest.fixture(autouse=True)
def seed_random_state():
    torch.manual_seed(0)


class Recurrent(nn.Module):
    """h = step(self, t, x[:, t], h)"""

    def __init__(self, step):
        super().__init__()
        self.step, self.W, self.U, self.V = step, nn.Linear(D, H), nn.Linear(H, H), nn.Linear(D, H)

    def forward(self, x):
        h, outputs = torch.zeros(len(x), H), []
        for t in range(x.shape[1]):
            h = self.step(self, t, x[:, t], h)
            outputs.append(h)
        return torch.stack(outputs, 1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("step", "operation"),
    [
        (lambda net, t, x, h: torch.erf(net.W(x) + net.U(h)), "erf"),
        (lambda net, t, x, h: torch.tanh(net.W(x) + net.U(h)) * torch.atan(net.V(x)), "atan"),
        (lambda net, t, x, h: torch.tanh(net.W(x) + net.U(h)).sort().values, "sort"),
    ],
)
def test_unsupported_operation_is_reported_with_its_file_and_line(step, operation):
    location = f"test_tracer_capture.py, line {inspect.getsourcelines(step)[1]}"
    with pytest.raises(ld.Error, match=f"{location}: the cell uses '{operation}'"):
        ld.capture(Recurrent(step), torch.randn(2, 6, D))


@pytest.mark.parametrize(
    "step",
    [
        lambda net, t, x, h: torch.tanh(net.W(x) + net.U(torch.zeros_like(h) if t == 3 else h)),
        lambda net, t, x, h: torch.tanh(net.W(x) + net.U(h) / (t + 1)),
    ],
)
def test_irregular_step_is_rejected(step):
    with pytest.raises(ld.Error, match=r"step \d does not compute"):
        ld.capture(Recurrent(step), torch.randn(2, 8, D))


def test_untracked_mutation_fails_the_hidden_state_check():
    def step(net, t, x, h):
        h = torch.tanh(net.W(x) + net.U(h))
        h.numpy()[:] *= 0.5
        return h

    with pytest.raises(ld.Error, match="the recomputed h differs from the model's"):
        ld.capture(Recurrent(step), torch.randn(2, 6, D))


def test_residual_blocks_are_not_detected_as_a_recurrence():
    blocks = nn.ModuleList(nn.Linear(D, D) for _ in range(5))

    def run_blocks(x):
        for block in blocks:
            x = x + block(x).relu()
        return x

    with pytest.raises(ld.Error, match="no loop of at least 3 steps"):
        ld.capture(run_blocks, torch.randn(2, 6, D))


@pytest.mark.parametrize("shape", [(1, 3, D), (H, H, D), (D, D, D), (2, 40, D)])
def test_sample_is_located_when_axis_sizes_are_equal(shape):
    net, batch = Unroll(MguCell()).eval(), torch.randn(shape)
    trace = ld.capture(net, batch, sample=-1)
    assert_close(trace["x"], batch[-1])
    assert_close(trace["h"], net(batch)[-1])


def test_sample_outside_the_batch_is_rejected():
    with pytest.raises(ld.Error, match="sample=2 is outside the batch of 2"):
        ld.capture(Unroll(MguCell()), torch.randn(2, 5, D), sample=2)


def test_callable_with_float64_numpy_input_is_traced():
    net, batch = Unroll(LerpGruCell()).double(), torch.randn(3, 5, D).double()
    for trace in (ld.capture(lambda: net(batch), sample=1), ld.capture(net, batch.numpy(), sample=1)):
        assert trace.cell.name == "GRU"
        np.testing.assert_allclose(trace["h"], net(batch)[1].detach(), atol=1e-12)


def test_rnn_selects_a_layer_and_tokens_label_the_steps():
    net, ids = LanguageModel(), create_ids()
    trace = ld.capture(net, ids, rnn="cells.0", tokens=list("abcdefg"))
    assert len(trace.layers) == 1
    assert list(trace.tokens) == list("abcdefg")
    assert_close(trace["x"], net.embedding(ids[0]))


def test_unconnected_layers_require_rnn():
    net = nn.Sequential(Unroll(LerpGruCell()), nn.LayerNorm(H), Unroll(LerpGruCell(H)))
    batch = torch.randn(2, 5, D)
    with pytest.raises(ld.Error, match=r"(?s)0\.cell.*2\.cell"):
        ld.capture(net, batch)
    assert_close(ld.capture(net, batch, rnn="2.cell")["h"], net(batch)[0])


def test_capture_does_not_modify_the_model():
    net, ids = LanguageModel().train(), create_ids()
    state = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    attributes, random_state = [set(vars(module)) for module in net.modules()], torch.get_rng_state()
    ld.capture(net, ids)
    assert all(module.training for module in net.modules())
    assert [set(vars(module)) for module in net.modules()] == attributes
    assert all(torch.equal(tensor, state[name]) for name, tensor in net.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("name", ["sliced_lstm", "sru"])
def test_tracing_cost_and_memory_are_linear_in_the_step_count(name):
    def measure_capture(step_count):
        net, batch = CASES[name][0](), torch.randn(2, step_count, D)
        tracemalloc.start()
        with cProfile.Profile() as profile:
            ld.capture(net, batch)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([sum(entry.callcount for entry in profile.getstats()), peak_bytes])

    measure_capture(3)  # imports and caches
    assert (measure_capture(90) < 3.3 * measure_capture(30)).all()


def test_random_noise_is_traced_as_a_second_input():
    net = Recurrent(lambda net, t, x, h: torch.tanh(net.W(x) + net.U(h)) + 0.1 * torch.randn_like(h))
    batch = torch.randn(2, 6, D)
    trace = ld.capture(net, batch)
    assert trace.cell.inputs == ("x", "x_2")
    assert_close(trace["x"], batch[0])


def test_model_on_the_meta_device_is_rejected():
    with pytest.raises(ld.Error, match="meta device"):
        ld.capture(Unroll(MguCell()).to("meta"), torch.randn(2, 6, D, device="meta"))
