"""Time whole processes: one cell beside TikZ and matplotlib, and a checkpoint's values beside a PyTorch loop."""

import sys

import samples
from timing import BASELINES, COMMAND, format_cost, format_duration, format_target, measure_best_processes, print_table

from lstm_diagrams.common.file_io import list_templates

ROUNDS, SEARCH_ROUNDS = 11, 5
TARGETS = {"TikZ": 4, "matplotlib": 6, "torch_gates.py": 4}  # times faster
MEGABYTES = 100


def build_draw_command(line):
    return [*COMMAND, "draw", *line.split(), "-o", "cell.svg"]


def find_slowest(lines):
    costs = measure_best_processes({line: build_draw_command(line) for line in lines}, SEARCH_ROUNDS)
    return max(costs, key=costs.get)


def print_comparison(lines, baselines, rounds):
    costs = measure_best_processes({line: build_draw_command(line) for line in lines} | baselines, rounds)
    rows = []
    for line, remark in lines.items():
        our_cost = costs[line]
        ratios = {name: costs[name].seconds / our_cost.seconds for name in baselines}
        memory = format_target(f"{our_cost.megabytes:.0f} MB", our_cost.megabytes < MEGABYTES)
        faster = (format_target(f"{ratio:.1f}×", ratio >= TARGETS[name]) for name, ratio in ratios.items())
        rows.append([f"`draw {line}`{remark}", format_duration(our_cost.seconds), memory, *faster])
    against = (f"Against {name} ({format_cost(costs[name])}), target {TARGETS[name]}×" for name in baselines)
    print_table(["Command", "Time", f"Peak, under {MEGABYTES} MB", *against], rows)


def main():
    cell = find_slowest(f"{cell} --style {style}" for cell in samples.CATALOGUE for style in samples.STYLES)
    language = find_slowest(f"{cell} --lang {language}" for language in list_templates("languages") if language != "en")
    baselines = {
        "TikZ": ["sh", BASELINES / "tikz_cell.sh", "tikz.svg"],
        "matplotlib": [sys.executable, BASELINES / "matplotlib_cell.py", "matplotlib.svg"],
    }
    print_comparison({"lstm": "", cell: ", the slowest cell", language: ", its slowest language"}, baselines, ROUNDS)
    print()
    weights, x = samples.write_checkpoint("LSTM", 128, 128), samples.write_series(1000, 128)
    loop = {"torch_gates.py": [sys.executable, BASELINES / "torch_gates.py", weights, x, "gates.npz"]}
    print_comparison({f"{weights} --input {x}": ": 128 units, 1,000 steps"}, loop, SEARCH_ROUNDS)
