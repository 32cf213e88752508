"""The Python signatures, the command line, build files and the docs agree with one another."""

import inspect
import runpy
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import lstm_diagrams as ld
from lstm_diagrams.cli.argument_parser import create_root_command
from lstm_diagrams.commands.build.build_file import read_build_file
from lstm_diagrams.commands.registry import run_specification
from lstm_diagrams.common.option_specs import FIGURE_COMMANDS, OPTION_SPECS

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "scripts/generate_interfaces.py"))
FUNCTION_NAMES = [name for name in ld.__all__ if name.islower()]


def list_keywords(name):
    parameters = inspect.signature(getattr(ld, name)).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("path", GENERATOR["RENDERERS"])
def test_generated_file_is_up_to_date(path):
    expected = GENERATOR["RENDERERS"][path]()
    assert (ROOT / path).read_text(encoding="utf-8") == expected, "run scripts/generate_interfaces.py"


@pytest.mark.parametrize("command", [*FIGURE_COMMANDS, "explain"])
def test_cli_options_match_function_keywords(command):
    parameters = create_root_command().get_command(None, command).params
    assert {parameter.name for parameter in parameters} - {"subject", "other", "output"} == list_keywords(command)


@pytest.mark.parametrize("command", FIGURE_COMMANDS)
def test_build_file_accepts_exactly_the_keywords_of_the_function(command, tmp_path):
    def is_accepted(name):
        (tmp_path / "b.toml").write_text(f'[[figure]]\ncommand = "{command}"\nsubject = "lstm"\n{name} = false')
        try:
            return bool(read_build_file(tmp_path / "b.toml"))
        except ld.Error:
            return False

    assert set(filter(is_accepted, OPTION_SPECS)) == list_keywords(command)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_documents_and_annotates_every_parameter(name):
    function = getattr(ld, name)
    parameters = inspect.signature(function).parameters
    assert set(typing.get_type_hints(function)) == {*parameters, "return"}
    assert [parameter for parameter in parameters if f"{parameter}: " not in function.__doc__] == []
    assert f"ld.{name}(" in function.__doc__.partition("Example:")[2]


def test_choices_are_literal_types():
    assert typing.get_type_hints(ld.draw)["style"] == typing.Literal["olah", "paper", "graph"] | None


@pytest.mark.parametrize(
    ("keyword", "message"), [("singals", "Did you mean 'signals'"), ("depth", "It belongs to: network")]
)
def test_unknown_keyword_raises_an_error_with_a_hint(keyword, message):
    with pytest.raises(ld.Error, match=message) as caught:
        ld.heatmap("adder", **{keyword: 3})
    assert caught.value.option == keyword


def test_mypy_rejects_a_misspelt_keyword_and_an_invalid_choice(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "import lstm_diagrams as ld",
        'ld.heatmap("adder", singals=3)',
        'ld.draw("lstm", style="papre")',
        'ld.heatmap(ld.load("lstm").run([[1]]), signals=["f"], steps="0:1").to_image().size',
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "program.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [number for number in range(1, 5) if f"program.py:{number}: error" in output] == [2, 3], output


def test_subject_is_accepted_as_cell_object_or_keyword_argument():
    cell = ld.Cell.from_equations("h = tanh(W @ x + U @ h[t-1] + b)")
    assert ld.draw(subject=cell).to_svg() == ld.draw(cell).to_svg()


def test_to_image_matches_png_pixels(tmp_path):
    from PIL import Image

    figure = ld.draw("rnn")
    with Image.open(figure.save(tmp_path / "a.png")) as saved:
        assert figure.to_image().tobytes() == saved.tobytes()


def test_figure_is_reproducible_from_its_specification():
    specification = ld.draw("adder", step=2).specification
    changed = specification._replace(options=specification.options.replace(style="paper"))
    assert run_specification(changed).to_svg() == ld.draw("adder", step=2, style="paper").to_svg()
