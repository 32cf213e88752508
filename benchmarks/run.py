"""Run the benchmarks, and print their tables. With --write, put the tables in benchmarks/README.md too.

It needs Linux or macOS, the extras `benchmarks` and `test`, latex with TikZ, dvisvgm and Chromium.
"""

import argparse
import compileall
import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
PAGE = BENCHMARK_DIRECTORY / "README.md"
PARTS = ("whole_process", "in_process", "evaluator", "batches", "checkpoint", "tables", "charts", "animation", "growth")


def run_part(part):
    """Run a part in a fresh process and an empty directory."""
    # These would time the compiler, or a BLAS that is not tuned to the processor.
    excluded_variables = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_variables}
    environment["PYTHONPATH"] = str(BENCHMARK_DIRECTORY.parent)
    code = f"import sys; sys.path.insert(0, {str(BENCHMARK_DIRECTORY)!r}); import {part}; {part}.main()"
    with tempfile.TemporaryDirectory() as directory:
        return subprocess.check_output([sys.executable, "-c", code], cwd=directory, env=environment, text=True)


def describe_machine():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    versions = ", ".join(f"{package} {version(package)}" for package in ("numpy", "torch", "matplotlib"))
    return (
        f"Measured on {os.cpu_count()} cores of {name[1] if name else platform.machine()}, {platform.system()},\n"
        f"with Python {platform.python_version()}, {versions}.\n"
    )


def write_section(name, text):
    """Replace what stands between a part's two comments on the page."""
    before, start, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
    PAGE.write_text(f"{before}{start}\n{text}\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--write", action="store_true", help="refresh the tables of benchmarks/README.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}'. Choose from: {', '.join(PARTS)}.")
    compileall.compile_dir(BENCHMARK_DIRECTORY.parent / "lstm_diagrams", quiet=1)  # as an installer does
    for part in ("machine", *(arguments.parts or PARTS)):
        text = describe_machine() if part == "machine" else run_part(part)
        print(f"## {part}\n\n{text}", flush=True)
        if arguments.write:
            write_section(part, text)


if __name__ == "__main__":
    main()
