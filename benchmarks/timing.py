"""How every benchmark measures and reports."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

BASELINES = Path(__file__).parent / "baselines"
COMMAND = [sys.executable, "-c", "from lstm_diagrams.cli import main; main()"]  # as the installed script

# A process's peak memory includes what its parent held, so a parent that holds nothing starts it.
_LAUNCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure_process(*arguments):
    """Run a program, and return its time and peak memory."""
    result = subprocess.run([sys.executable, "-S", "-c", _LAUNCH, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, arguments))}\n{result.stderr}")
    return Cost(*map(float, result.stdout.split()[-2:]))


def time_call(function, *arguments, **keywords):
    """Time one call."""
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def measure_best(measure, subjects, rounds):
    """Measure each of a dict's values in turn, so that a busy moment hits all alike, and keep the least of each."""
    results = [{name: measure(subject) for name, subject in subjects.items()} for _ in range(rounds)]
    return {name: min(result[name] for result in results) for name in subjects}


def measure_best_processes(programs, rounds):
    """Find the cost of each program, given as a list of words."""
    return measure_best(lambda arguments: measure_process(*arguments), programs, rounds)


def format_duration(time):
    """Print seconds briefly."""
    return f"{time:.2f} s" if time >= 1 else f"{1000 * time:.{int(time < 0.01)}f} ms"


def format_cost(cost):
    return f"{format_duration(cost.seconds)}, {cost.megabytes:.0f} MB"


def format_target(target, is_met):
    return target if is_met else f"{target}: **missed**"


def print_table(headings, rows):
    """Print a Markdown table whose first column names the row."""
    for row in (headings, ["---", *["---:"] * (len(headings) - 1)], *rows):
        print("| " + " | ".join(map(str, row)) + " |")
