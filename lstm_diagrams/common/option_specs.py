"""Every option, declared once. The Python API, the command line, build files and the docs are derived from it.

Options come in groups, and inner code receives only the group that it needs. A field without an `OptionSpec` repeats
the option of that name from another group. After a change here, run `python scripts/generate_interfaces.py`.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from lstm_diagrams.common import limits

type Direction = Literal["forward", "backward"]
type ValueType = Literal[
    "flag", "integer", "number", "text", "path", "data", "names", "paths", "pairs", "range", "slice", "width", "sample"
]

_ONE_DIRECTION = ("draw", "compare", "walkthrough", "heatmap", "animate", "explore")
FIGURE_COMMANDS = ("draw", "compare", "walkthrough", "network", "heatmap", "gradients", "stats", "animate", "explore")
_PAGE_COMMANDS = tuple(command for command in FIGURE_COMMANDS if command != "explore")
_RUN_COMMANDS = (*FIGURE_COMMANDS, "trace")
_MODEL_COMMANDS = (*_RUN_COMMANDS, "explain", "load")
_LAYER_COMMANDS = (*_ONE_DIRECTION, "gradients", "stats", "trace", "explain")
_CELL_COMMANDS = ("draw", "compare", "walkthrough")
_STYLES = ("olah", "paper", "graph")
_STILL_FIGURE_COMMANDS = tuple(name for name in FIGURE_COMMANDS if name not in ("animate", "explore"))


class OptionSpec(NamedTuple):
    """How an option is parsed and documented."""

    value_type: ValueType
    metavar: str
    help_text: str
    commands: tuple[str, ...] = ()  # that accept it; by default those of its group
    bounds: tuple[float, float] = (-math.inf, math.inf)
    choices: tuple[str, ...] = ()
    joins_repeats: bool = False  # the texts of pairs with one name become lines; otherwise the last one applies


def _define_flag(help_text: str, commands: tuple[str, ...] = ()) -> OptionSpec:
    return OptionSpec("flag", "", help_text, commands)


def _define_count(help_text: str, maximum: int, commands: tuple[str, ...] = (), minimum: int = 1) -> OptionSpec:
    return OptionSpec("integer", "N", help_text, commands, (minimum, maximum))


def _define_choice(help_text: str, choices: tuple[str, ...], commands: tuple[str, ...] = ()) -> OptionSpec:
    return OptionSpec("text", "|".join(choices), help_text, commands, choices=choices)


class InputOptions(NamedTuple):
    """The input sequence, and how its table is read."""

    input: Annotated[
        Any, OptionSpec("data", "FILE|NUMBERS", 'A table (.npy .csv .tsv .txt .json .xlsx), or "3,1,0; 4,1,0".')
    ] = None
    text: Annotated[str | None, OptionSpec("text", "TEXT", "Text as input, through the model's embedding.")] = None
    columns: Annotated[tuple[str, ...], OptionSpec("names", "A,B", "The input table's columns to use, by name.")] = ()
    # An index or None. Only the code that runs a whole batch receives "all".
    sample: Annotated[Any, OptionSpec("sample", "N|all", "Which sequence of a batch; stats takes all.")] = None
    window_size: Annotated[
        int | None, _define_count("Cut the table into every run of N rows: a batch.", limits.INPUT_VALUES)
    ] = None
    rows: Annotated[slice | None, OptionSpec("slice", "A:B", "The table's rows, as a Python slice; ::-1 reverses.")] = (
        None
    )
    decimal: Annotated[str | None, _define_choice("The table's decimal sign, where it is ambiguous.", (".", ","))] = (
        None
    )
    encoding: Annotated[str | None, OptionSpec("text", "NAME", "The encoding of a table that is not Unicode.")] = None
    scaler: Annotated[str | None, _define_choice("Scale each column of the input.", ("minmax", "standard"))] = None


class ModelOptions(NamedTuple):
    """Which model a subject stands for."""

    rnn: Annotated[str | None, OptionSpec("text", "NAME", "Which recurrent module, by any part of its name.")] = None
    head: Annotated[
        int | None, OptionSpec("integer", "N", "Which head of a multi-head layer, from 0.  [default: 0]")
    ] = None
    activation: Annotated[str | None, OptionSpec("text", "NAME", "The activation outside the gates, such as relu.")] = (
        None
    )
    gate_activation: Annotated[
        str | None, OptionSpec("text", "NAME", "The gates' activation: 'hard_sigmoid(0.2)'.")
    ] = None
    weights: Annotated[Any, OptionSpec("data", "FILE", "Weights (.npz .json .pt .safetensors) for a bare cell.")] = None
    seed: Annotated[int | None, _define_count("The seed of random weights.  [default: 0]", 2**63, minimum=0)] = None
    input_size: Annotated[int | None, _define_count("The width of x, for random weights.", limits.WIDTH)] = None
    hidden_size: Annotated[int | None, _define_count("The number of units, for random weights.", limits.WIDTH)] = None
    forget_bias: Annotated[float | None, OptionSpec("number", "B", "The forget gate's bias, for random weights.")] = (
        None
    )
    initial: Annotated[Mapping[str, Any], OptionSpec("pairs", "NAME=VALUES", "A state before the first step.")] = {}
    vocab: Annotated[Any, OptionSpec("data", "FILE", "The tokens of a text: a JSON map or list, or one a line.")] = None
    embedding: Annotated[str | None, OptionSpec("text", "NAME", "Which table embeds the text.")] = None
    input_at: Annotated[
        str | None,
        _define_choice("Whether the input enters the whole model or its first recurrent layer.", ("model", "layer")),
    ] = None
    text: str | None = None  # an importer looks for an embedding only if there is a text
    layer: int | None = None  # selects a transformers layer; with `direction`, completes a Keras file without config
    direction: str | None = None


class Selection(NamedTuple):
    """Which values of a run are shown."""

    step: Annotated[
        int | None,
        OptionSpec(
            "integer",
            "N",
            "The step to show, from 0; -1 is the last.  [default: -1]",
            (*_CELL_COMMANDS, "network", "explore"),
        ),
    ] = None
    steps: Annotated[
        slice | None,
        OptionSpec(
            "range",
            "A:B",
            "The steps from A up to, but not including, B.",
            ("network", "heatmap", "gradients", "animate", "explore", "trace"),
        ),
    ] = None
    unit: Annotated[
        int | None, OptionSpec("integer", "N", "The unit to show, from 0.", (*_ONE_DIRECTION, "network"))
    ] = None
    layer: Annotated[
        int | None, OptionSpec("integer", "N", "The layer to show, from 0.  [default: -1]", _LAYER_COMMANDS)
    ] = None
    direction: Annotated[
        Direction | None, _define_choice("The direction to show.", ("forward", "backward"), _LAYER_COMMANDS)
    ] = None
    signals: Annotated[tuple[str, ...], OptionSpec("names", "A,B", "The signals to show.", ("heatmap", "trace"))] = ()
    sort: Annotated[
        str | None,
        _define_choice(
            "Put first the units that remember or vary most.", ("memory", "variance"), ("heatmap", "explore")
        ),
    ] = None
    gradients: Annotated[
        bool, _define_flag("Show gradients: on the wires or, in a heatmap, by input.", ("draw", "compare", "heatmap"))
    ] = False
    output_index: Annotated[
        int | None,
        OptionSpec(
            "integer",
            "N",
            "Take gradients of this entry of the flattened prediction.",
            ("draw", "compare", "heatmap", "gradients"),
        ),
    ] = None
    correlate_with: Annotated[
        Any, OptionSpec("data", "FILE", "Rank units by a label for each step, or for each sample.", ("stats",))
    ] = None
    extra_series: Annotated[
        Mapping[str, Any],
        OptionSpec("pairs", "NAME=FILE", "A series or a map of your own, with one row for each step.", ("heatmap",)),
    ] = {}


class View(NamedTuple):
    """Which parts of a cell or network are drawn, and how they are arranged."""

    style: Annotated[
        str | None,
        OptionSpec(
            "text",
            "|".join(_STYLES),
            "How to draw the cell; A,B for compare of one.  [default: olah]",
            (*_CELL_COMMANDS, "animate"),
            choices=(*_STYLES, *(f"{a},{b}" for a in _STYLES for b in _STYLES if a != b)),
        ),
    ] = None
    stack: Annotated[
        bool, _define_flag("Put one panel above the other, for a narrow column.", ("compare", "walkthrough"))
    ] = False
    focus: Annotated[
        tuple[str, ...],
        OptionSpec(
            "names",
            "A,B",
            "Fade all but these signals, or rnn, memory, gates, forget, input, output.",
            ("draw", "compare", "animate", "network"),
        ),
    ] = ()
    callout: Annotated[
        Mapping[str, Any],
        OptionSpec(
            "pairs",
            "SIGNAL=TEXT",
            "A remark on a signal; it may hold $maths$.",
            (*_CELL_COMMANDS, "animate"),
            joins_repeats=True,
        ),
    ] = {}
    expand: Annotated[
        tuple[str, ...],
        OptionSpec("names", "BLOCK", "Draw the inside of a block, or of all.", (*_CELL_COMMANDS, "animate")),
    ] = ()
    overview: Annotated[bool, _define_flag("Draw a simple RNN that feeds one memory-cell box.", ("draw",))] = False
    show_weights: Annotated[bool, _define_flag("Write each weight beside its wire (small cells).", _CELL_COMMANDS)] = (
        False
    )
    unroll: Annotated[int | None, _define_count("Draw a chain of N steps.", limits.UNROLL, ("draw", "network"))] = None
    collapse_outer: Annotated[bool, _define_flag("In a chain, draw only the middle cell in full.", ("draw",))] = False
    layout: Annotated[
        str | None, OptionSpec("path", "FILE", "Take positions from this file.", ("draw", "walkthrough", "animate"))
    ] = None
    save_layout: Annotated[str | None, OptionSpec("path", "FILE", "Write the positions to this file.", ("draw",))] = (
        None
    )
    folded: Annotated[bool, _define_flag("Draw only the folded network, with its loop.", ("network",))] = False
    depth: Annotated[int | None, _define_count("Stack N layers.", limits.DEPTH, ("network",))] = None
    bidirectional: Annotated[bool, _define_flag("Run each layer in both directions.", ("network",))] = False
    task: Annotated[
        str | None,
        _define_choice(
            "Wire a cell for this task.", ("many-to-one", "many-to-many", "generate", "encoder-decoder"), ("network",)
        ),
    ] = None
    equations: Annotated[
        bool | None, _define_flag("Print the equations under the picture.", (*_CELL_COMMANDS, "animate", "explore"))
    ] = None
    subject_names: tuple[str, ...] = ()  # the keys of a dict of subjects


class Appearance(NamedTuple):
    """The words, colours and size of a figure."""

    legend: Annotated[bool | None, _define_flag("Print a key to the symbols.")] = None
    title: Annotated[str | None, OptionSpec("text", "TEXT", "A title; it may hold $maths$.")] = None
    label: Annotated[
        Mapping[str, Any],
        OptionSpec("pairs", "NAME=TEXT", "Call a signal something else.", (*FIGURE_COMMANDS, "explain")),
    ] = {}
    display_name: Annotated[
        Mapping[str, Any],
        OptionSpec("pairs", "SIGNAL=TEXT", "The words for a signal or a block: any text, or a role such as decay."),
    ] = {}
    notation: Annotated[
        str | None,
        OptionSpec("text", "NAME", "Whose letters: olah, greff, lee or pytorch.", (*FIGURE_COMMANDS, "explain")),
    ] = None
    product_symbol: Annotated[
        str | None,
        _define_choice("The sign of the elementwise product.", ("⊙", "⊗", "∘", "*"), (*FIGURE_COMMANDS, "explain")),
    ] = None
    step_base: Annotated[
        int, _define_count("The number printed for the first step. Options still count from 0.", 10**9, minimum=0)
    ] = 0
    anonymous: Annotated[
        bool, _define_flag("Leave out all names, letters and hues, for a quiz.", ("draw", "compare"))
    ] = False
    lang: Annotated[str, OptionSpec("path", "NAME|FILE", "The language: en, ja, zh-Hans, zh-Hant, ko, or a file.")] = (
        "en"
    )
    theme: Annotated[str, OptionSpec("path", "NAME|FILE", "Colours: light, dark, auto, print, classic or a file.")] = (
        "light"
    )
    transparent: Annotated[bool, _define_flag("Leave out the background.")] = False
    editable_text: Annotated[bool, _define_flag("In an SVG, write text as text.", _STILL_FIGURE_COMMANDS)] = False
    font: Annotated[
        tuple[str, ...], OptionSpec("paths", "FILE", "A font for characters that the built-in ones lack.")
    ] = ()
    width: Annotated[
        str | None,
        OptionSpec("width", "SIZE", "Lay the figure out for 85mm, 3.3in, 240pt, 700px or slide.", _PAGE_COMMANDS),
    ] = None
    scale: Annotated[
        float, OptionSpec("number", "K", "Make the picture K times as large.", bounds=(0.05, limits.SCALE))
    ] = 1.0


class AnswerFormat(NamedTuple):
    """The format of a text result."""

    json: Annotated[bool, _define_flag("Answer in JSON.")] = False
    latex: Annotated[bool, _define_flag("Print the equations as LaTeX.")] = False


class CommandOptions(NamedTuple):
    """The validated options of one call, by group. Only commands see all of them."""

    data: InputOptions = InputOptions()
    model: ModelOptions = ModelOptions()
    selection: Selection = Selection()
    view: View = View()
    appearance: Appearance = Appearance()
    answer: AnswerFormat = AnswerFormat()

    def get_value(self, name: str) -> Any:
        """Return the value of the option `name`."""
        return next(getattr(group, name) for group in self if name in group._fields)

    def replace(self, **values: Any) -> Self:
        """Return a copy with the options in `values` replaced, in every group that has them."""
        groups: list[Any] = list(self)
        changes = ({name: values[name] for name in group._fields if name in values} for group in groups)
        return type(self)(*(group._replace(**change) for group, change in zip(groups, changes, strict=True)))

    def list_explicit(self, names: Iterable[str]) -> list[str]:
        """Return the `names` whose value is neither False nor the option's default."""
        return [name for name in names if _is_explicit(self.get_value(name), OPTION_DEFAULTS[name])]

    def remove(self, names: Iterable[str]) -> Self:
        """Return a copy with the options in `names` at their defaults. "initial c" removes only that key."""
        options = self
        for name, _, key in (name.partition(" ") for name in names):
            pairs = options.get_value(name).items() if key else ()
            remaining = {other_key: value for other_key, value in pairs if str(other_key) != key}
            options = options.replace(**{name: remaining or OPTION_DEFAULTS[name]})
        return options


def _is_explicit(value: Any, default: Any) -> bool:
    return value is not None and value is not False and (default is None or value != default)


# Each group's heading in the help, and the commands that accept an option whose spec names none.
_GROUPS: dict[Any, tuple[str, tuple[str, ...]]] = {
    InputOptions: ("Input", _RUN_COMMANDS),
    ModelOptions: ("Model", _MODEL_COMMANDS),
    Selection: ("What to show", ()),
    View: ("Figure", ()),
    Appearance: ("Looks", FIGURE_COMMANDS),
    AnswerFormat: ("Answers", ("explain",)),
}
_DECLARATIONS = [
    (name, annotation.__metadata__[0], group)
    for group in _GROUPS
    for name, annotation in group.__annotations__.items()
    if hasattr(annotation, "__metadata__")
]
OPTION_SPECS: dict[str, OptionSpec] = {
    name: spec._replace(commands=spec.commands or _GROUPS[group][1]) for name, spec, group in _DECLARATIONS
}
OPTION_DEFAULTS: dict[str, Any] = {name: group._field_defaults[name] for name, _, group in _DECLARATIONS}
OPTION_HEADINGS = {name: _GROUPS[group][0] for name, _, group in _DECLARATIONS}
COMMAND_OPTIONS = {
    command: tuple(name for name, spec in OPTION_SPECS.items() if command in spec.commands)
    for command in _MODEL_COMMANDS
}
# The options whose value may be the path of a file that is read.
INPUT_FILE_OPTIONS = tuple(
    name
    for name, spec in OPTION_SPECS.items()
    if spec.value_type in ("data", "path", "paths") and name != "save_layout"
)
# Pairs of options that exclude each other. "style graph" is the option with that value.
CONFLICTS = [
    *(("style graph", other) for other in ("layout", "save_layout", "unroll", "show_weights", "overview")),
    *(("overview", other) for other in ("layout", "save_layout", "show_weights")),
    *(("collapse_outer", other) for other in ("layout", "save_layout", "show_weights", "overview")),
    *(("anonymous", other) for other in ("equations", "label", "display_name", "notation")),
]


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`. Messages use `format_option` instead."""
    return "--" + name.replace("_", "-")
