"""Every command, declared once, and the function that runs one. Its module is imported only then.

After a change here, run `python scripts/generate_interfaces.py`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from lstm_diagrams.commands.named_subjects import expand_subjects
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.common.option_validation import validate_options


class CommandSpec(NamedTuple):
    """A command's help, and the function that implements it."""

    summary: str
    arguments: str  # as in a usage line
    examples: tuple[str, ...]  # the arguments of each; empty if it is not on the command line
    formats: str = ""  # that -o can write, the default first
    function: str = ""  # "module:name" in this package; it takes the subjects and `options`, and writes nothing
    result_type: str = ""  # the public name of the class that the Python function returns
    python_example: str = ""

    @property
    def max_subjects(self) -> float:
        """The number of subjects that the command takes at most."""
        return math.inf if self.arguments.endswith("...") else len(self.arguments.split())


class Specification(NamedTuple):
    """All that determines a result, so that it can be made again with other options."""

    command: str
    subjects: tuple[Any, ...]
    options: CommandOptions


_PICTURE_FORMATS = ".svg, .png, .pdf, .tex, .pptx or .drawio"

COMMANDS = {
    "draw": CommandSpec(
        "Draw one cell, or a chain of them. With an input, every wire gets its value.",
        "SUBJECT",
        ("lstm --style paper --lang ja -o cell.png", "char-lstm --text \"say('hi')\" --step 5"),
        ".svg, .png, .pdf, .tex, .pptx, .drawio or .dot",
        "draw:draw",
        "Figure",
        'ld.draw("lstm", style="paper", input=[[1, 0], [0, 1]]).save("cell.svg")',
    ),
    "compare": CommandSpec(
        "Draw one cell in both styles, or two cells with their differences.",
        "SUBJECT [OTHER]",
        ("adder --step 3", "lstm gru -o lstm-gru.svg"),
        _PICTURE_FORMATS,
        "compare:compare",
        "Figure",
        'ld.compare("lstm", "gru").save("lstm-gru.svg")',
    ),
    "walkthrough": CommandSpec(
        "Draw one frame for each stage of a cell, with its equation.",
        "SUBJECT",
        ("lstm -o stages/", 'gru -o "stages/{}.png"'),
        f"{_PICTURE_FORMATS} for one file; DIR/ for one SVG a frame, or 'DIR/{{}}.png' for another format",
        "walkthrough:walkthrough",
        "Walkthrough",
        'ld.walkthrough("gru").frames[0].save("first-stage.svg")',
    ),
    "network": CommandSpec(
        "Draw cells as boxes: folded, unrolled, stacked, bidirectional.",
        "SUBJECT",
        ("lstm --unroll 4 --depth 2 --bidirectional",),
        _PICTURE_FORMATS,
        "network:network",
        "Figure",
        'ld.network("lstm", unroll=4, depth=2, bidirectional=True).save("network.svg")',
    ),
    "heatmap": CommandSpec(
        "Draw signals over time and units, or colour a text by one unit.",
        "SUBJECT",
        ('char-lstm --text "f(a, (b + c))" --signals f,c --sort memory', "char-lstm --unit 1"),
        _PICTURE_FORMATS,
        "heatmap:heatmap",
        "Figure",
        'ld.heatmap("char-lstm", text="f(a, (b + c))", signals=["f", "c"]).save("heatmap.svg")',
    ),
    "gradients": CommandSpec(
        "Plot how much gradient reaches each earlier step.",
        "SUBJECT...",
        ("rnn lstm gru", "lstm --forget-bias 3"),
        _PICTURE_FORMATS,
        "gradients:gradients",
        "Figure",
        'ld.gradients("rnn", "lstm", "gru").save("gradients.svg")',
    ),
    "stats": CommandSpec(
        "Show how often gates are closed and open over a data set, and how long each unit remembers.",
        "SUBJECT...",
        ("char-lstm", "char-lstm -o units.csv"),
        f"{_PICTURE_FORMATS}, or .csv for the table",
        "statistics.stats:stats",
        "StatisticsFigure",
        'half_lives = ld.stats("char-lstm").unit_statistics["half_life"]',
    ),
    "animate": CommandSpec(
        "Show a cell with its values, step by step.",
        "SUBJECT",
        ("adder -o adder.svg",),
        ".gif or .svg",
        "animation.animate:animate",
        "Animation",
        'ld.animate("adder").save("adder.svg")',
    ),
    "explore": CommandSpec(
        "Write one self-contained page on which to explore a run.",
        "SUBJECT",
        ("adder -o adder.html",),
        ".html",
        "explorer.explore:explore",
        "Explorer",
        'ld.explore("adder").save("adder.html")',
    ),
    "trace": CommandSpec(
        "Save every signal at every step.",
        "SUBJECT",
        ('lstm --input "1,0; -1,2" -o run.npz', "adder --signals c,h -o -"),
        ".npz, .csv or .json",
    ),
    "explain": CommandSpec(
        "Describe a cell's equations, gates, sizes and parameter count.",
        "SUBJECT",
        ("lstm --hidden-size 64 --input-size 128", "gru --latex --notation olah"),
        function="explain:explain",
        result_type="Explanation",
        python_example='parameter_count = ld.explain("lstm", hidden_size=64, input_size=128).parameters',
    ),
    "load": CommandSpec(
        "Load a model, to run it on inputs of your own.",
        "SUBJECT",
        (),
        function="load:load",
        result_type="Model",
        python_example='trace = ld.load("lstm", hidden_size=8).run([[1, 0], [0, 1]])',
    ),
    "build": CommandSpec(
        "Make all the figures that a TOML file lists.", "FILE", ("article.toml", "article.toml --watch")
    ),
    "list": CommandSpec("List the built-in cells, examples, styles, themes and languages.", "", ("",)),
}
SHELL_COMMANDS = {name: spec for name, spec in COMMANDS.items() if spec.examples}


def run_command(command: str, subjects: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Validate `keywords`, and return the result of `command`. Nothing is written."""
    options, max_subjects = validate_options(command, keywords), COMMANDS[command].max_subjects
    if max_subjects > 1:
        subjects, names = expand_subjects(subjects, options.model.rnn is not None)
        if len(subjects) > max_subjects or (not subjects and max_subjects < math.inf):
            raise Error(f"{command} takes 1 or {max_subjects} subjects, but got {len(subjects)}.")
        options = options.replace(subject_names=names)
    return run_specification(Specification(command, tuple(subjects), options))


def run_specification(specification: Specification) -> Any:
    """Return the result of `specification`. A result that can be saved keeps it."""
    result = _import_function(specification.command)(*specification.subjects, options=specification.options)
    if COMMANDS[specification.command].formats:
        from lstm_diagrams.commands.font_hint import list_font_hints

        result.specification = specification
        result.notes = (*result.notes, *list_font_hints(result.subjects, specification.options))
    return result


def get_output_suffixes(command: str) -> tuple[str, ...]:
    """Return the suffixes of the formats in which the result of `command` can be saved."""
    suffixes: tuple[str, ...] = _import_function(command).__annotations__["return"].suffixes
    return suffixes


def _import_function(command: str) -> Callable[..., Any]:
    module, _, name = COMMANDS[command].function.partition(":")
    function: Callable[..., Any] = getattr(import_module(f"{__package__}.{module}"), name)
    return function
