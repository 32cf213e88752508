"""Open the subject of a command: its cell and, if there is an input, its trace."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from lstm_diagrams.common.errors import Error, InapplicableOptionError, attribute_errors, format_option
from lstm_diagrams.common.option_skipping import allow_skipping, list_skipped_options, skip_or_reject
from lstm_diagrams.common.option_specs import (
    COMMAND_OPTIONS,
    INPUT_FILE_OPTIONS,
    OPTION_SPECS,
    CommandOptions,
    InputOptions,
    ModelOptions,
    Selection,
)
from lstm_diagrams.equations.cell_file import (
    CellFile,
    list_built_in_cells,
    read_built_in_cell,
    read_cell_file,
    wrap_cell,
)
from lstm_diagrams.ir.cell import Cell

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model
    from lstm_diagrams.runtime.trace import DirectionTrace, Trace

SIZE_OPTIONS = ("weights", "input_size", "hidden_size")
_WEIGHT_OPTIONS = (*SIZE_OPTIONS, "seed", "forget_bias")
_TABLE_OPTIONS = tuple(name for name in InputOptions._fields if name not in ("input", "text"))
_VALUE_OPTIONS = (  # which have no effect without an input
    *("step", "unit", "gradients", "output_index", *_TABLE_OPTIONS),
    *("initial", "vocab", "embedding", "input_at", *_WEIGHT_OPTIONS),
)
_MODEL_OPTIONS = (  # which a cell without weights cannot honour
    *(name for name in COMMAND_OPTIONS["load"] if name not in ("activation", "gate_activation")),
    *("layer", "direction", "show_weights"),
)
_MAX_STEM_LENGTH = 60

type StepValidator = Callable[[Subject, int], None]


class Subject(NamedTuple):
    """An opened subject. `cell` belongs to the selected layer and direction; `model` is optional for a bare cell."""

    name: str
    cell: Cell
    labels: dict[str, str]
    model: Model | None = None
    layer: int = 0
    is_backward: bool = False
    trace: Trace | None = None
    stem: str = ""  # for file names
    source: str = ""  # the built-in name or the path; empty for a Python object
    input_paths: tuple[str, ...] = ()  # of all files that the command reads
    # The options that apply to this subject: those that it skipped have their defaults.
    input_options: InputOptions = InputOptions()
    model_options: ModelOptions = ModelOptions()
    selection: Selection = Selection()

    @property
    def selected_trace(self) -> DirectionTrace:
        """The trace of the selected layer and direction."""
        assert self.trace is not None
        return self.trace.select(self.layer, "backward" if self.is_backward else "forward")

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes on input rows and columns that were omitted."""
        return () if self.trace is None else self.trace.notes

    @property
    def applied_options(self) -> CommandOptions:
        """The input, model and selection options that apply to this subject."""
        return CommandOptions(self.input_options, self.model_options, self.selection)


def find_cell_file(subject: Any) -> CellFile | None:
    """Return the cell file of `subject` if it is a built-in cell, a .toml path or a `Cell`."""
    if isinstance(subject, CellFile):
        return subject
    if isinstance(subject, Cell):
        return wrap_cell(subject)
    if isinstance(subject, str) and subject.strip().lower() in list_built_in_cells():
        return read_built_in_cell(subject.strip().lower())
    path = os.path.expanduser(_get_source(subject))
    with attribute_errors("subject"):
        return read_cell_file(path) if path.lower().endswith(".toml") and os.path.isfile(path) else None


def open_subject(
    subject: Any,
    options: CommandOptions,
    *,
    run: bool = False,
    weights: bool = False,
    uses: Collection[str] = (),
    validate: StepValidator | None = None,
) -> Subject:
    """Open `subject`, and run it on the input or else on its example. `run` requires a trace, and `weights` a model.

    Without an input, an option that only changes values is inapplicable, unless the caller `uses` it otherwise.
    `validate` receives the subject and the step count before the model runs, to reject what would fail afterwards.
    """
    subject, options = _select_sample(subject, options)
    file, input_paths = find_cell_file(subject), _list_input_paths(subject, options)
    used_names = {*uses, *(COMMAND_OPTIONS["load"] if weights else ())}
    if options.view.show_weights:
        used_names |= {*_WEIGHT_OPTIONS, "unit"}
    value_names = [name for name in _VALUE_OPTIONS if name not in used_names]
    is_bare_cell = file and file.input is None and not (run or options.list_explicit(("input", "text")))
    if is_bare_cell:
        options = _skip_value_options(options, value_names)
    if file and is_bare_cell and not (weights or options.list_explicit(_MODEL_OPTIONS)):
        opened = _open_cell(file, options.model)
    else:
        from lstm_diagrams.importers.loader import load_model

        with attribute_errors("subject"):
            model = load_model(file or subject, options.model)
        options = _consume_layer_option(model, options)
        if options.data.input is None:
            for name in options.list_explicit(_TABLE_OPTIONS):
                cause = f"{format_option(name)} applies to the table or array of {format_option('input')}"
                skip_or_reject(f"{cause}. Provide one, or omit the option.", name)
        opened = _run_subject(subject, model, options.remove(list_skipped_options()), run, validate)
    options = options.remove(list_skipped_options())
    if opened.trace is None:
        options = _skip_value_options(options, value_names)
    return _record_source(opened, subject, options, input_paths)


def _open_model(subject: Any, options: CommandOptions) -> Subject:
    """Return the model of `subject`, for a caller that evaluates it."""
    from lstm_diagrams.importers.loader import load_model

    with attribute_errors("subject"):
        model = load_model(subject, options.model)
    options = _consume_layer_option(model, options).remove(list_skipped_options())
    return _record_source(
        _select_direction(model, options.selection), subject, options, _list_input_paths(subject, options)
    )


def _record_source(opened: Subject, subject: Any, options: CommandOptions, input_paths: tuple[str, ...]) -> Subject:
    return opened._replace(
        stem=_make_file_stem(subject, opened.name),
        source=_get_source(subject),
        input_paths=input_paths,
        input_options=options.data,
        model_options=options.model,
        selection=options.selection,
    )


def open_subjects(
    subjects: Sequence[Any],
    options: CommandOptions,
    *,
    weights: bool = False,
    uses: Collection[str] = (),
    can_run: bool = True,
) -> list[Subject]:
    """Open `subjects`, each with the options that apply to it. An option that applies to none is inapplicable.

    `seed` is exempt if the caller `uses` it. Unless `can_run`, each has a model and no trace.
    """
    steps = options.selection.steps
    subject_options = options.replace(steps=None) if len(subjects) > 1 else options  # one run may end before `steps`
    opened_subjects, skipped_by_subject = [], []
    for subject, title in zip_longest(subjects, options.view.subject_names):
        with prefix_subject_errors(subject, len(subjects)), allow_skipping(OPTION_SPECS) as skipped:
            if can_run:
                opened = open_subject(subject, subject_options, weights=weights, uses=uses)
            else:
                opened = _open_model(subject, subject_options)
        if title is not None:
            opened = opened._replace(name=title, stem=_make_file_stem(None, title))
        opened_subjects.append(opened._replace(selection=opened.selection._replace(steps=steps)))
        skipped_by_subject.append(skipped)
    for name in skipped_by_subject[0]:
        if all(name in skipped for skipped in skipped_by_subject) and not (name == "seed" and name in uses):
            skip_or_reject(" ".join(dict.fromkeys(skipped[name] for skipped in skipped_by_subject)), name)
    return opened_subjects


@contextmanager
def prefix_subject_errors(subject: Any, subject_count: int) -> Iterator[None]:
    """Prefix error messages with the name of `subject`, if it is one of several."""
    try:
        yield
    except Error as error:
        name = _get_source(subject) or getattr(getattr(subject, "model", subject), "name", type(subject).__name__)
        is_named = isinstance(error, InapplicableOptionError) or str(error).lstrip("'").startswith(name)
        if subject_count > 1 and not is_named:
            error.args = (f"{name}: {error}",)
        raise


def _select_sample(subject: Any, options: CommandOptions) -> tuple[Any, CommandOptions]:
    """Replace a `BatchTrace` by the trace of the sample that `options` selects."""
    sample = options.data.sample
    is_batch = hasattr(subject, "create_trace") and options.data.input is None
    if sample == "all" or (is_batch and sample is None):
        raise Error(
            f"this command shows one sequence. Choose it with {format_option('sample', 0)}, or use stats for all.",
            "sample",
        )
    if not is_batch:
        return subject, options
    from lstm_diagrams.runtime.validation import resolve_index

    return subject.create_trace(resolve_index(sample, len(subject.lengths), "sample")), options.remove(["sample"])


def _consume_layer_option(model: Model, options: CommandOptions) -> CommandOptions:
    """Return `options` without `layer` if `model` was extracted from that layer; raise if from another layer."""
    if model.source_layer is None or (layer := options.selection.layer) is None:
        return options
    index, layer_count = model.source_layer
    if layer not in (index, index - layer_count):
        raise Error(
            f"{model.name} contains only layer {index}. For another layer, call ld.capture(..., layer={layer}).",
            "layer",
        )
    return options.replace(layer=None)


def _get_source(subject: Any) -> str:
    return os.fsdecode(subject) if isinstance(subject, str | os.PathLike) else ""


def _make_file_stem(subject: Any, name: str) -> str:
    text = (os.path.basename(_get_source(subject)) or name).strip().lower().split(".")[0]
    stem = "".join(character if character.isalnum() or character == "_" else "-" for character in text)
    return stem[:_MAX_STEM_LENGTH] or "model"


def _list_input_paths(subject: Any, options: CommandOptions) -> tuple[str, ...]:
    values = [subject, *options.appearance.font, *map(options.get_value, INPUT_FILE_OPTIONS)]
    values += options.selection.extra_series.values()
    return tuple(filter(os.path.isfile, (os.path.expanduser(_get_source(value)) for value in values)))


def _skip_value_options(options: CommandOptions, names: Iterable[str]) -> CommandOptions:
    """Return `options` without the options in `names`, which are inapplicable because there is no input."""
    hint = f"Provide one, such as {format_option('input', '1,0,0; 0,1,0')}, or {format_option('text')}."
    explicit_names = options.list_explicit(names)
    return options.remove(
        skip_or_reject(f"{format_option(name)} needs an input. {hint}", name) for name in explicit_names
    )


def _open_cell(file: CellFile, options: ModelOptions) -> Subject:
    cell = file.cell
    if options.activation is not None or options.gate_activation is not None:
        from lstm_diagrams.equations.activations import replace_activations

        cell = replace_activations(cell, options.activation, options.gate_activation)
    return Subject(cell.name, cell, dict(file.labels))


def _run_subject(
    subject: Any, model: Model, options: CommandOptions, is_required: bool, validate: StepValidator | None
) -> Subject:
    """Run `model` if there is an input or an example, or if a trace `is_required`. A `Trace` is not run again."""
    from lstm_diagrams.runtime.run import run_model
    from lstm_diagrams.runtime.selection import validate_selection
    from lstm_diagrams.runtime.trace import Trace

    data, selection = options.data, options.selection
    has_input = data.input is not None or data.text is not None
    has_example = model.example_input is not None or model.example_text is not None
    if not (is_required or has_input or has_example or isinstance(subject, Trace)):
        return _select_direction(model, selection)

    def validate_run(sized_model: Model, step_count: int) -> None:
        selected = _select_direction(sized_model, selection)
        validate_selection(sized_model, selection, step_count)
        if validate:
            validate(selected, step_count)

    if selection.output_index is not None and model.input_at is None and model.whole_model and model.whole_model.run:
        model = model.replace(input_at="model")  # only the whole model has a prediction
    if model.resample_weights is None:  # random weights get their sizes from the input
        _select_direction(model, selection)
        validate_selection(model, selection)
    if isinstance(subject, Trace) and not has_input:
        trace = subject
        if options.model.initial:
            trace = Trace(model, subject.layer_input, subject.tokens, subject.notes)
            trace.bypassed_layers, trace.input_names = subject.bypassed_layers, subject.input_names
    else:
        model, x = _remove_sample_state(model) if isinstance(subject, Trace) else model, None
        with attribute_errors("text" if data.input is None and has_input else "input"):
            if data.input is not None:
                from lstm_diagrams.runtime.input_routing import route_input

                x = route_input(data, model)
            trace = run_model(model, x, data.text, validate=validate_run)
    if selection.output_index is not None:
        trace = trace.select_output(selection.output_index)
    opened = _select_direction(trace.model, selection)._replace(trace=trace)
    if validate:  # a trace from the caller or from a framework has not been through `validate_run`
        validate(opened, trace.steps)
    return opened


def _remove_sample_state(model: Model) -> Model:
    """Return `model` without the state resets and caveats that are specific to the traced sample."""
    layers = (
        layer._replace(directions=tuple(direction._replace(resets={}) for direction in layer.directions))
        for layer in model.layers
    )
    caveats = (caveat for caveat in model.caveats if "sample" not in caveat.slots)
    return model.replace(layers=tuple(layers), caveats=tuple(caveats))


def _select_direction(model: Model, selection: Selection) -> Subject:
    """Return the subject for the layer and direction of `selection`, without a trace."""
    from lstm_diagrams.runtime.selection import select_direction

    layer, direction = select_direction(model, selection.layer, selection.direction)
    names = {*direction.cell.nodes, *direction.cell.parameters}
    labels = {name: text for name, text in model.labels.items() if name in names}
    return Subject(model.name, direction.cell, labels, model, layer, direction.is_backward)
