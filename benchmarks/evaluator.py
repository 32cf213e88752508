"""Time all gates of an LSTM beside a PyTorch loop, and beside nn.LSTM and onnxruntime, which give no gates."""

import io
import time
import warnings

import numpy as np
import onnxruntime
import torch
from baselines.torch_gates import compute_gates
from timing import format_duration, format_target, measure_best, print_table, time_call

from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.loader import load_model

STEPS = 1000
TARGETS = {8: 7, 128: 5, 512: 3}  # units, and how many times faster than the loop
ROUNDS, REPEATS = 10, 5


def create_contenders(units):
    """Make four ways to run one LSTM with as many inputs as units. Each gives h, and the first two all gates."""
    torch.manual_seed(units)
    lstm = torch.nn.LSTM(units, units).requires_grad_(False)
    batch = torch.randn(STEPS, 1, units)
    x, weights, model = batch[:, 0].numpy(), lstm.state_dict(), load_model(lstm, ModelOptions())
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(lstm, (batch,), exported, input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession(exported.getvalue(), providers=["CPUExecutionProvider"])

    def run_lstm_diagrams():
        trace = model.run(x)
        return {name: trace[name] for name in "ifgoch"}

    return {
        "ours": run_lstm_diagrams,
        "loop": lambda: compute_gates(weights, x),
        "nn.LSTM": lambda: {"h": lstm(batch)[0][:, 0].numpy()},
        "onnxruntime": lambda: {"h": session.run(None, {"x": batch.numpy()})[0][:, 0]},
    }


def time_after_idle(run):
    time.sleep(0.2)  # the last contender's threads spin for a while before they sleep
    return min(time_call(run) for _ in range(REPEATS))


def main():
    rows = []
    for units, target in TARGETS.items():
        runs = create_contenders(units)
        our_signals = runs["ours"]()
        for run in runs.values():
            for name, values in run().items():
                np.testing.assert_allclose(our_signals[name], values, atol=2e-5)
        times = measure_best(time_after_idle, runs, ROUNDS)
        ratio, durations = times["loop"] / times["ours"], [*map(format_duration, times.values())]
        rows.append(
            [units, *durations[:2], f"{ratio:.1f}×", format_target(f"{target}×", ratio >= target), *durations[2:]]
        )
    headings = ["Ours, all gates", "PyTorch loop", "Faster by", "Target", "nn.LSTM", "onnxruntime"]
    print_table([f"Units, {STEPS:,} steps", *headings], rows)
