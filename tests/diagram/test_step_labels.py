"""What a figure prints for a step: its date and its prediction."""

import numpy as np
import pytest

import lstm_diagrams as ld

X = np.random.default_rng(0).normal(size=(1, 5, 2)).astype(np.float32)


@pytest.mark.parametrize("command", [ld.draw, ld.network])
def test_iso_tokens_are_drawn_as_dates(command):
    tokens = [f"2026-03-01 {hour}:00:00" for hour in range(10, 15)]
    svg = command(ld.load("gru", input_size=2).run(X[0], tokens=tokens)).to_svg()
    assert "1 Mar 14:00" in svg
    assert "14:00:00" not in svg


def test_reversed_keras_prediction_is_not_printed_at_another_step(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    for go_backwards in (False, True):
        rnn = keras.layers.GRU(3, go_backwards=go_backwards, return_sequences=True)
        trace = ld.capture(keras.Sequential([keras.Input((5, 2)), rnn, keras.layers.Dense(1)]), X)
        assert ("prediction" in ld.draw(trace, step=0).to_svg()) != go_backwards


def capture_forecaster(width, compute_output):
    torch = pytest.importorskip("torch")

    class Forecaster(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.head = torch.nn.GRU(2, 3, batch_first=True), torch.nn.Linear(3, width)

        def forward(self, x):
            return compute_output(self.head, self.rnn(x)[0])

    torch.manual_seed(0)
    return ld.capture(Forecaster(), torch.from_numpy(X))


def test_forecast_with_window_length_is_not_indexed_by_step():
    trace = capture_forecaster(5, lambda head, h: head(h[:, -1]).unsqueeze(-1))
    assert "prediction" not in ld.draw(trace, step=1).to_svg()


def test_squeezed_prediction_is_indexed_by_step():
    trace = capture_forecaster(1, lambda head, h: head(h).squeeze(-1).sigmoid())
    text = f"{trace.prediction[3]:.2f}"
    assert f"prediction {text}" in ld.draw(trace, step=3).to_svg()
    assert text in ld.network(trace).to_svg()
