"""Time the heatmap and the gradient plot, from a loaded model and its input to SVG."""

import numpy as np
from timing import format_duration, format_target, measure_best, print_table, time_call

import lstm_diagrams as ld

UNITS, STEPS, FEATURES = 512, 5000, 64
SECONDS, MEGABYTES, ROUNDS = 2, 3, 2


def main():
    model = ld.load("lstm", hidden_size=UNITS, input_size=FEATURES)
    x = np.random.default_rng(0).normal(size=(STEPS, FEATURES))
    size, target = f"{UNITS} units × {STEPS:,} steps", f"{SECONDS} s, {MEGABYTES} MB"
    cases = [
        (f"`heatmap`, {size}", target, lambda: ld.heatmap(model, input=x)),
        (f"`heatmap --sort memory`, {size}", target, lambda: ld.heatmap(model, input=x, sort="memory")),
        (f"`heatmap --unit 0`, {size}", target, lambda: ld.heatmap(model, input=x, unit=0)),
        ("`gradients rnn lstm gru`", "", lambda: ld.gradients("rnn", "lstm", "gru")),
        (f"`gradients`, {size}", "", lambda: ld.gradients(model, input=x)),
    ]
    times = measure_best(
        lambda make: time_call(lambda: make().to_svg()), {name: make for name, _, make in cases}, ROUNDS
    )
    rows = []
    for name, goal, make in cases:
        megabytes = len(make().to_bytes(".svg")) / 1e6
        met = times[name] < SECONDS and megabytes < MEGABYTES
        rows.append([name, format_duration(times[name]), f"{megabytes:.2f} MB", goal and format_target(goal, met)])
    print_table(["Figure, with the model's run", "Time", "SVG", "Target"], rows)
