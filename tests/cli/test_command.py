"""The command line, mostly in this process."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.cli import main
from lstm_diagrams.commands.registry import SHELL_COMMANDS
from lstm_diagrams.common.option_specs import COMMAND_OPTIONS, format_flag
from lstm_diagrams.ir.functions import FUNCTIONS

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "lstm_diagrams"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(ld.__file__).parent.parent)}


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, check its status, and return standard output and error."""
    monkeypatch.chdir(tmp_path)

    def run_cli(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        captured = capsys.readouterr()
        assert stop.value.code == status, captured.err
        return captured

    return run_cli


@pytest.mark.parametrize("command", SHELL_COMMANDS)
def test_help_lists_every_option_and_an_example(run_cli, command):
    text = run_cli(f"{command} --help").out
    assert f"Examples:\n    lstm-diagrams {command}" in text
    assert all(f"  {format_flag(name)} " in text for name in COMMAND_OPTIONS.get(command, ()))
    assert f"  {command} " in run_cli("-h").out


@pytest.mark.parametrize(
    "line", [f"{name} {example}" for name, entry in SHELL_COMMANDS.items() for example in entry.examples]
)
def test_help_examples_succeed(run_cli, line):
    Path("article.toml").write_text('[[figure]]\nsubject = "rnn"')
    out, err = run_cli(line.removesuffix(" --watch"))
    assert out or Path(err.splitlines()[-1]).exists()


def test_version_option_prints_the_version(run_cli):
    assert run_cli("--version").out == f"lstm-diagrams {ld.__version__}\n"


def test_command_output_equals_python_output(run_cli):
    typed = (
        "--input '-1,2; 3,-4' --step -2 --focus f --focus i,g --label g=a,b --label 'c=$s_t$' --no-equations --legend"
    )
    labels = {"g": "a,b", "c": "$s_t$"}
    options = {"step": -2, "focus": ["f", "i", "g"], "label": labels, "equations": False, "legend": True}
    assert run_cli(f"draw lstm {typed} -o -").out == ld.draw("lstm", input=[[-1, 2], [3, -4]], **options).to_svg()
    assert os.listdir() == []


def test_default_output_directory_is_output(run_cli):
    out, err = run_cli("draw gru")
    (path,) = Path("output").iterdir()
    assert (out, err.strip(), path.read_bytes()) == ("", str(path), ld.draw("gru").to_svg().encode())
    assert "gru" in path.name


def test_trailing_slash_creates_a_directory_of_frames(run_cli):
    run_cli("walkthrough lstm -o stages/")
    assert len(list(Path("stages").glob("*.svg"))) == 4


def test_explore_writes_html_to_standard_output(run_cli):
    assert run_cli("explore adder -o -").out.lower().startswith("<!doctype html")


def test_trace_accepts_negative_numbers_and_writes_csv_to_standard_output(run_cli):
    rows = [line.split(",") for line in run_cli("trace adder --signals c --steps -2: -o -").out.splitlines()[1:]]
    assert [(row[0], round(float(row[1]))) for row in rows] == [("3", 7), ("4", 0)]
    path = run_cli("trace lstm --input -1,2 --initial c=-0.5").err.strip()
    assert Path(path).full_match("output/lstm-trace-input-????????.npz")
    with np.load(path) as saved:
        assert (saved["x"].tolist(), set(saved["c[t-1]"].flat)) == ([[-1, 2]], {-0.5})


def test_notes_print_to_standard_error_and_input_is_never_overwritten(run_cli):
    Path("x.csv").write_text(table := "city,a,b\nOslo,1,2\nLima,3,4\n")
    out, err = run_cli("trace lstm --input x.csv --columns a -o -")
    assert "city" in err
    assert len(out.splitlines()) == 3
    assert "also an input" in run_cli("trace lstm --input x.csv --columns a -o ./x.csv", 1).err
    assert Path("x.csv").read_text() == table


def test_explain_and_list_print_to_standard_output(run_cli):
    assert json.loads(run_cli("explain gru --json").out)["gates"] == {"r": "reset", "z": "update"}
    assert run_cli("list").out == f"{ld.catalogue()}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("draw lsmt", "Did you mean 'lstm'?"),
        ("draw adder --step 5", "--step 5 is out of range"),
        ("draw adder --step five", "an integer"),
        ("draw adder --input 1,2", "3"),
        ("draw lstm --input 1,nan", "nan"),
        ("draw lstm --style papre", "Did you mean 'paper'?"),
        ("draw lstm --scale 1e9", "limit"),
        ("draw lstm --label g", "NAME=TEXT"),
        ("draw lstm -o cell.jpg", ".png"),
        ("draw lstm -o old.svg/cell.svg", "not a directory"),
        ("draw lstm -o ''", "-o needs a path"),
        ("trace adder", ".npz"),
    ],
)
def test_invalid_input_prints_one_error_and_preserves_existing_file(run_cli, line, words):
    Path("old.svg").write_text("old")
    out, err = run_cli(line if " -o " in line else f"{line} -o old.svg", 1)
    assert (out, len(err.splitlines()), os.listdir(), Path("old.svg").read_text()) == ("", 1, ["old.svg"], "old")
    assert words.lower() in err.lower()


def test_misspelt_command_or_option_error_includes_suggestion(run_cli):
    assert "'draw'" in run_cli("drwa lstm", 2).err
    assert "--style" in run_cli("draw lstm --styel paper", 2).err


def test_unencodable_characters_are_transliterated(tmp_path):
    (tmp_path / "cell.toml").write_text('name = "σ 門"\nequations = "h = W @ x"', encoding="utf-8")
    environment = ENVIRONMENT | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "explain", tmp_path / "cell.toml"], capture_output=True, env=environment)
    assert (done.returncode, done.stderr, done.stdout.splitlines()[0]) == (0, b"", rb"sigma \u9580")


@pytest.mark.skipif(os.name == "nt", reason="POSIX pipes and signals")
def test_closed_pipe_prints_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "explain", "lstm"], stdout=writing, stderr=subprocess.PIPE, env=ENVIRONMENT)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(os.name == "nt", reason="POSIX pipes and signals")
def test_keyboard_interrupt_prints_no_traceback(tmp_path):
    (tmp_path / "a.toml").write_text("")
    with subprocess.Popen(
        [*COMMAND, "build", tmp_path / "a.toml", "--watch"],
        stderr=subprocess.PIPE,
        env=ENVIRONMENT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        lines = [process.stderr.readline() for _ in range(2)]
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read().strip()) == (130, b"")
    assert b"lists no figures" in lines[1]


@pytest.mark.parametrize("line", ["draw lstm -o -", "explain lstm", "draw --help"])
def test_a_command_without_values_never_imports_numpy(line):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()], capture_output=True, env=ENVIRONMENT
    )
    assert (done.returncode, b"click" in done.stderr, b"numpy" in done.stderr) == (0, True, False)


def test_cell_documentation_lists_every_equation_function():
    cells = (ROOT / "docs/cells.md").read_text(encoding="utf-8")
    assert [name for name in FUNCTIONS if f"`{name}`" not in cells and f"`{name}(" not in cells] == []
