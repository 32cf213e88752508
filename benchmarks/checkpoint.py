"""Open a small LSTM inside a 1 GB checkpoint, in a fresh process. Target: under 1 s and 200 MB."""

import subprocess
import sys
from pathlib import Path

from timing import format_cost, format_target, measure_best_processes, print_table

SECONDS, MEGABYTES, ROUNDS = 1, 200, 5

WRITE = """
import sys, torch
from safetensors.torch import save_file
torch.manual_seed(0)
state = {f"blocks.{k}.weight": torch.zeros(500, 1000) for k in range(500)}
state |= {f"rnn.{key}": value for key, value in torch.nn.LSTM(16, 32).state_dict().items()}
if sys.argv[2] == "safetensors":
    save_file(state, sys.argv[1])
else:
    torch.save({"model": state}, sys.argv[1], _use_new_zipfile_serialization=sys.argv[2] == "zip")
"""

OPEN = """
import sys
import lstm_diagrams as ld
assert ld.load(sys.argv[1]).run([[1.0] * 16] * 100)["f"].shape == (100, 32)
"""


def main():
    path, rows = Path("checkpoint"), []
    for form in ("zip", "legacy", "safetensors"):
        subprocess.run([sys.executable, "-c", WRITE, path, form], check=True)
        cost = measure_best_processes({form: [sys.executable, "-c", OPEN, path]}, ROUNDS)[form]
        target = format_target(f"{SECONDS} s, {MEGABYTES} MB", cost.seconds < SECONDS and cost.megabytes < MEGABYTES)
        rows.append([form, f"{path.stat().st_size / 1e9:.1f} GB", format_cost(cost), target])
        path.unlink()
    print_table(["Checkpoint", "Size", "Load and run 100 steps, whole process", "Target"], rows)
