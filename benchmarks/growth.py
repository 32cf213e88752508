"""Time each command, and its Python function, on a small input, a large one, and one ten times as large."""

from functools import partial

import numpy as np
import samples
import torch
from timing import COMMAND, format_cost, format_duration, measure_process, print_table, time_call

import lstm_diagrams as ld

FEATURES, UNITS = 12, 48
STILLS = ("draw", "compare", "walkthrough", "network", "heatmap", "gradients")
STEPS, EQUATIONS = (10, 10_000, 100_000), (4, 8, 80)


def prepare_steps(steps):
    return samples.write_checkpoint("GRU", FEATURES, UNITS), {"input": samples.write_series(steps, FEATURES)}


def prepare_equations(count):
    return samples.write_stacked_cell(count), {}


def prepare_figures(count):
    return samples.write_article(count), {}


# The command, the suffix of its output, what makes its subject and options, and the sizes.
JOBS = [
    *((name, ".svg", prepare_steps, STEPS) for name in STILLS),
    ("trace", ".npz", prepare_steps, STEPS),
    ("explore", ".html", prepare_steps, (10, 1_000, 10_000)),
    ("animate", ".gif", prepare_steps, (3, 10, 100)),
    ("draw", ".svg", prepare_equations, EQUATIONS),
    ("explain", "", prepare_equations, EQUATIONS),
    ("build", "", prepare_figures, (3, 30, 300)),
]


def run_in_python(name, suffix, subject, options):
    if name == "trace":
        result = ld.load(subject).run(np.load(options["input"]))
    else:
        result = getattr(ld, name)(subject, **options)
    if suffix:
        result.save("result" + suffix)


def measure_job(name, suffix, subject, options):
    flags = [f"--{key}={value}" for key, value in options.items()] + (["-o", "result" + suffix] if suffix else [])
    return measure_process(*COMMAND, name, subject, *flags), time_call(run_in_python, name, suffix, subject, options)


def format_sizes(sizes):
    return " / ".join(f"{size:,}" for size in sizes)


def format_python_columns(times):
    return " / ".join(map(format_duration, times)), f"{times[2] / times[1]:.1f}×"


def measure_python_row(job, calls):
    calls[0]()
    return [job, "", "", "", "", *format_python_columns([*map(time_call, calls)])]


def main():
    rows = []
    for name, suffix, prepare, sizes in JOBS:
        run_in_python(name, suffix, *prepare(sizes[0]))  # imports what it needs
        costs, times = zip(*(measure_job(name, suffix, *prepare(size)) for size in sizes), strict=True)
        growth = ", ".join(f"{after / before:.1f}×" for before, after in zip(*costs[1:], strict=True))
        job = f"`{name}`, {format_sizes(sizes)} {prepare.__name__.removeprefix('prepare_')}"
        rows.append([job, *map(format_cost, costs), growth, *format_python_columns(times)])
    rows.append(
        [
            "`list`",
            format_cost(measure_process(*COMMAND, "list")),
            "",
            "",
            "",
            format_duration(time_call(ld.catalogue)),
            "",
        ]
    )
    widths, gru = (12, 2_000, 20_000), torch.nn.GRU(FEATURES, UNITS)
    loads = [partial(ld.load, samples.write_checkpoint("GRU", width, UNITS)) for width in widths]
    rows.append(measure_python_row(f"`load`, {format_sizes(widths)} features", loads))
    steps = (10, 1_000, 10_000)
    captures = [partial(ld.capture, gru, torch.randn(count, 1, FEATURES)) for count in steps]
    rows.append(measure_python_row(f"`capture`, {format_sizes(steps)} steps", captures))
    print_table(["Job", "Small", "Large", "Ten times", "Growth", "In Python", "Growth"], rows)
