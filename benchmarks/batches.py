"""Time all gates of a batch beside a batched PyTorch loop, and measure `stats` on one very long sequence."""

import sys
import time

import numpy as np
import torch
from timing import format_cost, format_duration, format_target, measure_best, measure_process, print_table, time_call
from torch.nn.functional import linear

import lstm_diagrams as ld

WINDOWS, STEPS, FEATURES, UNITS, TARGET = 1000, 48, 8, 64, 2
LONG_STEPS, LONG_UNITS, MAX_MEGABYTES = 1_000_000, 256, 500
ROUNDS = 10


@torch.no_grad()
def compute_loop_gates(lstm, batch):
    """Compute the gates as people do today: one loop over the steps, for the whole batch."""
    h = c = torch.zeros(len(batch), lstm.hidden_size)
    steps = []
    for x_t in batch.unbind(1):
        total = linear(x_t, lstm.weight_ih_l0, lstm.bias_ih_l0) + linear(h, lstm.weight_hh_l0, lstm.bias_hh_l0)
        i, f, g, o = total.chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        c = f * c + i * g
        h = o * c.tanh()
        steps.append((i, f, g, o, c, h))
    return {name: torch.stack(rows, 1).numpy() for name, rows in zip("ifgoch", zip(*steps, strict=True), strict=True)}


def create_contenders():
    torch.manual_seed(0)
    lstm, batch = torch.nn.LSTM(FEATURES, UNITS, batch_first=True), torch.randn(WINDOWS, STEPS, FEATURES)
    model = ld.load(lstm)

    def run_lstm_diagrams():
        traces = model.run(batch, sample="all")
        return {name: traces[name] for name in "ifgoch"}

    return {"ours": run_lstm_diagrams, "loop": lambda: compute_loop_gates(lstm, batch)}


def time_after_idle(run):
    time.sleep(0.2)  # the last contender's threads spin for a while before they sleep
    return time_call(run)


def measure_long_sequence():
    rng = np.random.default_rng(0)
    np.save("long.npy", rng.standard_normal((LONG_STEPS, FEATURES), np.float32))
    weights = ld.load("lstm", input_size=FEATURES, hidden_size=LONG_UNITS).weights
    np.savez("weights.npz", **{name: array.astype(np.float32) for name, array in weights.items()})
    options = ("--weights", "weights.npz", "--input", "long.npy", "-o", "long.svg")
    return measure_process(sys.executable, "-m", "lstm_diagrams", "stats", "lstm", *options)


def main():
    runs = create_contenders()
    our_signals = runs["ours"]()
    for name, values in runs["loop"]().items():
        np.testing.assert_allclose(our_signals[name], values, atol=2e-5)
    times = measure_best(time_after_idle, runs, ROUNDS)
    ratio, cost = times["loop"] / times["ours"], measure_long_sequence()
    rows = [
        [
            f"All gates of {WINDOWS:,} windows × {STEPS} steps × {UNITS} units",
            *map(format_duration, times.values()),
            format_target(f"{ratio:.1f}× as fast, target {TARGET}×", ratio >= TARGET),
        ],
        [
            f"`stats` of {LONG_STEPS:,} steps × {LONG_UNITS} units",
            format_cost(cost),
            "",
            format_target(f"under {MAX_MEGABYTES} MB", cost.megabytes < MAX_MEGABYTES),
        ],
    ]
    print_table(["Job", "Ours", "PyTorch loop", "Target"], rows)
