"""No result replaces other data, and no index page publishes more than its figures show."""

import html
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lstm_diagrams as ld
from lstm_diagrams.cli import main
from lstm_diagrams.common.file_io import write_file_atomically

CELL = 'equations = "h = tanh(W @ x + U @ h[t-1])"\n'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(line):
    with pytest.raises(SystemExit) as exit_info:
        main(shlex.split(line))
    return exit_info.value.code


def build_index_commands(text):
    Path("build.toml").write_text(f'index = "index.html"\n{text}', encoding="utf-8")
    paths = ld.build("build.toml")
    page = paths[-1].read_text(encoding="utf-8")
    return paths[:-1], [html.unescape(command) for command in re.findall("<code>lstm-diagrams (.*)</code>", page)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("trace char-lstm --text hello", "trace char-lstm --text world"),
        ("draw a/cell.toml", "draw b/cell.toml"),
        ("draw a/cell.toml --input 1", "draw b/cell.toml --input 1"),
        ("draw lstm", "draw lstm.toml"),
        ("heatmap gru --input weather.csv --columns rain", "heatmap gru --input weather.csv --columns temp"),
        ("draw adder --initial c=1", "draw adder --initial c=2"),
    ],
)
def test_default_name_depends_on_the_data_but_not_on_appearance(first, second):
    for directory, weight in (("a", 1), ("b", 2)):
        os.mkdir(directory)
        Path(directory, "cell.toml").write_text(f"{CELL}[weights]\nW = [[{weight}]]\nU = [[1]]")
    Path("lstm.toml").write_text(CELL)
    Path("weather.csv").write_text("rain,temp\n1,2\n3,4\n")
    retouched = first if first.startswith("trace") else f"{first} --title Retouched"
    assert [run_command(line) for line in (first, second, retouched)] == [0, 0, 0]
    assert len(os.listdir("output")) == 2


def test_a_local_cell_file_without_values_has_no_checksum():
    Path("mine.toml").write_text(CELL)
    assert ld.draw("mine.toml").name == "mine-olah"


def test_save_layout_replaces_only_an_unedited_layout():
    path = Path("layout.toml")
    ld.draw("gru", save_layout=path)
    ld.draw("lstm", save_layout=path)
    for content in (path.read_text(encoding="utf-8").replace("body = [0.0", "body = [0.1"), CELL):
        path.write_text(content, encoding="utf-8")
        assert run_command("draw lstm --save-layout layout.toml") == 1
        assert path.read_text(encoding="utf-8") == content


def test_build_preserves_edited_layout_in_build_file_directory():
    os.mkdir("post")
    Path("post/layout.toml").write_text(CELL)
    Path("post/build.toml").write_text('[[figure]]\nsubject = "rnn"\nsave_layout = "layout.toml"')
    with pytest.raises(ld.Error, match="not an unedited layout"):
        ld.build("post/build.toml")


def test_concurrent_writes_to_same_path_produce_one_complete_file():
    contents = [bytes([index]) * (200_000 + index) for index in range(8)] * 8
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_file_atomically("shared.bin", content), contents))
    assert os.listdir() == ["shared.bin"]
    assert Path("shared.bin").read_bytes() in contents


@pytest.mark.parametrize("command", ["draw lstm -o -", "explain lstm --json"])
def test_a_partial_write_to_unbuffered_standard_output_is_an_error(command):
    resource = pytest.importorskip("resource")
    with open("output.txt", "wb") as file:
        process = subprocess.run(
            [sys.executable, "-Bum", "lstm_diagrams", *command.split()],
            stdout=file,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
    assert process.returncode == 1
    assert b"standard output" in process.stderr


@pytest.mark.parametrize("command", ["draw", "heatmap", "animate", "explore", "trace"])
def test_output_suffix_is_validated_before_subject_is_loaded(command, capsys):
    assert run_command(f"{command} missing.pt -o result.jpg") == 1
    assert "the suffix selects the format" in capsys.readouterr().err


def test_default_initial_state_applies_only_to_declared_states():
    text = '[defaults]\ninitial = {c = 1, h = 0.5}\ninput = "1,2"\n[[figure]]\nsubject = "gru"'
    (path,), (command,) = build_index_commands(text)
    assert path.read_bytes() == ld.draw("gru", input="1,2", initial={"h": 0.5}).to_bytes(".svg")
    assert "--initial h=0.5 " in command


@pytest.mark.parametrize("options", ["", "input_size = 2"])
def test_index_commands_reproduce_their_files(options):
    text = f'folder = "img"\n[defaults]\nsubject = "rnn"\ninput = [0.1, 0.5]\n{options}\n'
    text += '[[figure]]\n[[figure]]\ncommand = "walkthrough"\nsubject = "gru"\noutput = "stages/"'
    paths, commands = build_index_commands(text)
    expected = {path: path.read_bytes() for path in paths}
    for path in paths:
        path.unlink()
    assert [run_command(command) for command in commands] == [0, 0]
    assert {path: path.read_bytes() for path in paths} == expected


def test_index_contains_no_absolute_path(tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("private")
    (outside / "cell.toml").write_text(CELL)
    (tmp_path / "x.csv").write_text("1,2\n3,4\n")
    entry = f"subject = '{outside / 'cell.toml'}'\ninput = '{tmp_path / 'x.csv'}'\noutput = '{tmp_path / 'a/b.svg'}'"
    assert build_index_commands(f"[[figure]]\n{entry}")[1] == ["draw cell.toml --input x.csv -o a/b.svg"]


@pytest.mark.parametrize(
    "entry", ['command = "heatmap"\nsteps = "0:6"', 'command = "gradients"\nsteps = "0:6"', "step = 0"]
)
def test_index_omits_partially_rendered_input_text(entry):
    text = "public " + "filler " * 30 + "secret"
    _, (command,) = build_index_commands(f'[[figure]]\nsubject = "char-lstm"\ntext = "{text}"\n{entry}')
    assert '--text "…"' in command
