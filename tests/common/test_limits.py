"""The documented limits are correct, and input past a limit is rejected in little time and memory."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.common import limits

ROOT = Path(__file__).parents[2]
HUGE = 10**12

# Each command line, and the limit that it must name.
REJECTED_COMMANDS = {
    **{f"{name} adder --scale {HUGE}": "SCALE" for name in ("draw", "network", "heatmap", "animate", "explore")},
    "draw lstm --scale 20 -o out.png": "PNG_PIXELS",
    "network lstm --unroll 24 --depth 4 --scale 20 -o out.png": "PNG_PIXELS",
    f"draw lstm --unroll {HUGE}": "UNROLL",
    f"network lstm --unroll {HUGE}": "UNROLL",
    "network lstm --input long.npy --steps :": "UNROLL",
    f"network lstm --depth {HUGE}": "DEPTH",
    f"explain lstm --hidden-size {HUGE}": "WIDTH",
    "draw lstm --input 1 --hidden-size 100000": "RANDOM_PARAMETERS",
    f"draw lstm --title {'a' * 100_000}": "LINE_LENGTH",
    f"draw lstm --label f={'a' * 100_000}": "LINE_LENGTH",
    f"draw lstm --label f=${'{' * 5000}f{'}' * 5000}$": "MATHS_NESTING",
    "draw lstm --lang wordy.toml": "LINE_LENGTH",
    **{f"draw lstm --{option} huge.toml": "SETTINGS_BYTES" for option in ("theme", "lang", "layout")},
    "build huge.toml": "SETTINGS_BYTES",
    "build many.toml": "BUILD_FIGURES",
    "build scaled.toml": "SCALE",
    "draw lstm --layout far.toml": "POSITION",
    "draw huge.toml": "CELL_FILE_BYTES",
    **{f"{name} knot.toml --style {style}": "WIRES" for name in ("draw", "walkthrough") for style in ("olah", "paper")},
    "draw lstm --input huge.csv": "TABLE_BYTES",
    "draw lstm --input rows.csv": "TABLE_CELLS",
    "draw char-lstm --text a --vocab huge.txt": "VOCABULARY_BYTES",
    "draw lstm --input 1 --weights huge.json": "WEIGHTS_BYTES",
    "draw lstm --input 1 --weights claims.npz": "WEIGHTS_BYTES",
    "draw wide.toml --input long.npy": "RUN_NUMBERS",
    "trace echo.toml --input long.npy -o out.npz": "SAVED_NUMBERS",
    "trace echo.toml --input long.npy -o out.csv": "SAVED_TEXT_NUMBERS",
    f"gradients lstm --steps :{HUGE}": "SEEDED_STEPS",
    "gradients" + " rnn" * 1000: "CURVES",
    "animate lstm --input long.npy": "ANIMATION_STEPS",
    "explore echo.toml --input long.npy": "EXPLORER_NUMBERS",
}

# Runs them all in one process of at most 1 GB, and gives each 5 s of processor time.
RESOURCE_LIMITED_PROGRAM = """
import contextlib, io, json, resource, signal, sys
from lstm_diagrams.cli import main
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
for line in json.load(sys.stdin):
    signal.setitimer(signal.ITIMER_PROF, 5)
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main(line.split())
        except SystemExit as stop:
            print(json.dumps([line, [stop.code, said.getvalue()]]), flush=True)
"""


def write_cell(path, equations, extra_toml=""):
    path.write_text('equations = """\n' + "\n".join(equations) + '\n"""\n' + extra_toml)


def write_inputs(directory):
    for suffix in (".toml", ".csv", ".txt", ".json"):
        with (directory / f"huge{suffix}").open("wb") as sparse:
            sparse.truncate(2**31)
    np.save(directory / "long.npy", np.zeros((20_000, 1)))
    (directory / "rows.csv").write_text("1\n" * (limits.TABLE_CELLS + 1))
    (directory / "wordy.toml").write_text(f'forget_gate = "{"a" * 900_000}"')
    (directory / "many.toml").write_text('[[figure]]\nsubject = "lstm"\n' * 20_000)
    (directory / "scaled.toml").write_text('[[figure]]\nsubject = "lstm"\nscale = 1e300')
    (directory / "far.toml").write_text("[positions]\nf = [1e300, 0]")
    with zipfile.ZipFile(directory / "claims.npz", "w") as archive:
        archive.writestr("W_f.npy", b"")
        archive.filelist[0].file_size = HUGE
    dense_equations = [f"s{n} = s{n - 1} * s{n * 7 % 90}[t-1] + tanh(s{n // 2})" for n in range(1, 90)]
    write_cell(directory / "knot.toml", ["s0 = W @ x", *dense_equations, "h = tanh(s89)"])
    write_cell(directory / "wide.toml", ["h = h[t-1] + W @ x"], f"[sizes]\nh = {limits.WIDTH}")
    echoes = [f"s{n} = tanh(s{n - 1})" for n in range(1, 90)]
    write_cell(directory / "echo.toml", ["s0 = s0[t-1] + W @ x", *echoes, "h = tanh(s89)"], "[sizes]\nh = 150")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    write_inputs(directory)
    inputs = set(directory.iterdir())
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(Path(ld.__file__).parent.parent)}
    lines = json.dumps(list(REJECTED_COMMANDS))
    result = subprocess.run(
        [sys.executable, "-c", RESOURCE_LIMITED_PROGRAM],
        input=lines,
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    written = set(directory.iterdir()) - inputs
    for path in inputs:
        path.unlink()
    outcome_by_line = dict(map(json.loads, result.stdout.splitlines()))
    assert (result.returncode, result.stderr, written) == (0, "", set()), f"after {len(outcome_by_line)} lines"
    return outcome_by_line


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize("line", REJECTED_COMMANDS, ids=lambda line: line[:60])
def test_limit_error_is_raised_within_memory_and_time_bounds(outcomes, line):
    status, message = outcomes[line]
    assert (status, len(message.splitlines())) == (1, 1)
    assert len(message) < 400
    assert re.search(rf"[ ±]{getattr(limits, REJECTED_COMMANDS[line]):,}(?!,?\d)", message), message


def test_router_raises_at_the_grid_point_limit(tmp_path, monkeypatch):
    write_cell(tmp_path / "cell.toml", ["h = softsign(W @ x + U @ h[t-1]) * exp(V @ x)"])
    monkeypatch.setattr(limits, "GRID_POINTS", 100)
    with pytest.raises(ld.Error, match=r'limit of 100 grid points.*style="graph"'):
        ld.draw(tmp_path / "cell.toml")


@pytest.mark.parametrize("option", ["theme", "lang", "layout"])
@pytest.mark.parametrize("text", ["a = " + "[" * 100_000, "a = " + "9" * 100_000], ids=["deep", "long"])
def test_toml_exceeding_parser_limits_is_rejected(tmp_path, option, text):
    (tmp_path / "file.toml").write_text(text)
    with pytest.raises(ld.Error, match="not valid TOML"):
        ld.draw("lstm", **{option: tmp_path / "file.toml"})


def test_documented_limits_match_the_code():
    rows = re.findall(r"\| ([\d,]+) \| `(\w+)` \|$", (ROOT / "docs/limits.md").read_text(encoding="utf-8"), re.M)
    documented = {name: int(value.replace(",", "")) for value, name in rows}
    assert len(documented) == 10
    assert documented == {name: getattr(limits, name) for name in documented}
