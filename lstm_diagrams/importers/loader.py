"""Load a model from a built-in name, a cell file, a weights file or a live object."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.equations.activations import parse_activation
from lstm_diagrams.equations.cell_file import (
    CellFile,
    list_built_in_cells,
    read_built_in_cell,
    read_cell_file,
    wrap_cell,
)
from lstm_diagrams.importers.format_detection import detect_format
from lstm_diagrams.importers.framework_types import is_instance, is_keras
from lstm_diagrams.importers.module_selection import ModuleCandidate, select_module
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.operations import find_function_name
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.runtime.model import Model


class _OpenedSource(NamedTuple):
    source: str  # the location in error messages
    name: str | None  # the model's name; None keeps its own
    candidates: list[ModuleCandidate]
    has_weights: bool = True
    is_loaded: bool = False  # the subject is a `Model` or a trace already


_TRANSFORMERS = "pytorch.transformers_models.modules"
_CELL_FAMILIES = {"xlstm": ("slstm", "mlstm"), "griffin": ("rg-lru",), "hawk": ("rg-lru",)}


def list_trained_examples() -> dict[str, Path]:
    """Return the weights file of each trained built-in example, by name."""
    return {path.stem: path for path in sorted((TEMPLATE_DIRECTORY / "examples").glob("*.safetensors"))}


def list_modules(subject: Any, options: ModelOptions) -> list[ModuleCandidate]:
    """List a subject's recurrent modules without reading their weights."""
    return _open_source(subject, options).candidates


def load_model(subject: Any, options: ModelOptions) -> Model:
    """Load the model that `subject` and `options` specify."""
    opened = _open_source(subject, options)
    candidate = select_module(opened.candidates, options.rnn, opened.source)
    model = candidate.read()
    if opened.has_weights:
        _reject_inapplicable_options(model, options, opened.source)
        if options.initial:
            from lstm_diagrams.runtime.initial_states import request_initial

            model = request_initial(model, options.initial)
    if options.embedding is not None and options.embedding.casefold() not in _get_embedding_name(model).casefold():
        skip_or_reject(
            f"{opened.source}: {format_option('embedding', options.embedding)} fits no table. Omit it.", "embedding"
        )
        return load_model(subject, options._replace(embedding=None))  # the importer may then infer a table
    if options.head is not None and (model.source_layer is None or opened.is_loaded):
        skip_or_reject(
            f"{opened.source}: {format_option('head')} selects a head when a transformers model is opened or "
            "captured. Omit it here.",
            "head",
        )
    if options.input_at is not None:
        model = model.replace(input_at=options.input_at)
    if options.vocab is not None:
        from lstm_diagrams.inputs.vocabulary import read_vocabulary

        model = model.replace(vocabulary=read_vocabulary(options.vocab))
    if opened.name is None:
        return model
    model = model.replace(source=subject)
    return model.replace(name=f"{opened.name}: {candidate.name}" if len(opened.candidates) > 1 else opened.name)


def _get_embedding_name(model: Model) -> str:
    return model.embedding.name if model.embedding else ""


def _open_source(subject: Any, options: ModelOptions) -> _OpenedSource:
    if isinstance(subject, str | os.PathLike):
        return _open_name_or_path(os.fsdecode(subject), isinstance(subject, str), options)
    is_batch = is_instance(subject, "lstm_diagrams.runtime.batch_trace", "BatchTrace")
    if is_batch or is_instance(subject, "lstm_diagrams.runtime.trace", "Trace"):
        subject = subject.model
    if is_instance(subject, "lstm_diagrams.runtime.signals", "Signals"):
        raise Error(
            f"expected a Trace, got {type(subject).__name__}, which is only a part of a trace. Pass the whole trace, "
            "and choose with layer=, direction= or step=, as in ld.draw(trace, layer=0)."
        )
    if isinstance(subject, Model):
        names = tuple(layer.name for layer in subject.layers if layer.name)
        candidate = ModuleCandidate(subject.name, "a loaded model", lambda: subject, names)
        return _OpenedSource(subject.name, None, [candidate], is_loaded=True)
    if isinstance(subject, Cell):
        subject = wrap_cell(subject)
    if isinstance(subject, CellFile):
        return _open_cell(subject, options)
    name = "state dict" if isinstance(subject, Mapping) else type(subject).__name__
    if is_keras(subject):
        return _OpenedSource(name, name, _import_reader("keras.live").find_modules(subject, options))
    if isinstance(subject, Mapping):
        parameters = _import_reader("flax.parameters").collect_parameters(subject)
        if candidates := _import_reader("flax.modules").find_cells(parameters, "parameter dict", options):
            return _OpenedSource("parameter dict", "parameter dict", candidates)
    may_use_transformers = "transformers" in sys.modules and is_instance(subject, "torch.nn", "Module")
    if may_use_transformers and (candidates := _import_reader(_TRANSFORMERS).find_live_modules(subject, name, options)):
        return _OpenedSource(name, None, candidates)
    if isinstance(subject, Mapping) or is_instance(subject, "torch.nn", "Module"):
        return _OpenedSource(name, name, _import_reader("pytorch.live").find_modules(subject, name, options))
    raise Error(
        f"cannot read a model from a value of type {name}. Pass a built-in name such as 'lstm', "
        "the path of a cell file or weights file, a PyTorch or Keras model, or a state dict."
    )


def _import_reader(name: str) -> Any:
    return import_module(f"lstm_diagrams.importers.{name}")


def _open_name_or_path(text: str, may_be_built_in: bool, options: ModelOptions) -> _OpenedSource:
    cells, examples, name = list_built_in_cells(), list_trained_examples(), text.strip().lower()
    if may_be_built_in and name in cells:
        return _open_cell(read_built_in_cell(name), options)
    if may_be_built_in and name in examples:
        return _OpenedSource(name, name, _import_reader("pytorch.modules").find_modules(examples[name], options))
    path = Path(os.path.expanduser(text))
    if not text or not os.path.exists(path):
        raise Error(_describe_missing_subject(text, path, [*cells, *examples]))
    if path.suffix.lower() == ".toml":
        return _open_cell(read_cell_file(path), options)
    directory = path.parent if path.name in ("config.json", "model.safetensors") else path
    has_config = (directory / "config.json").is_file()
    if has_config and (candidates := _import_reader(_TRANSFORMERS).find_saved_modules(directory, options)):
        return _OpenedSource(text, None, candidates)
    return _OpenedSource(text, path.name, _import_reader(f"{detect_format(path)}.modules").find_modules(path, options))


def _describe_missing_subject(text: str, path: Path, built_in_names: list[str]) -> str:
    if not path.suffix and len(path.parts) <= 1:
        if members := _CELL_FAMILIES.get(text.strip().lower()):
            return f"'{text}' is an architecture, not a cell. Did you mean {' or '.join(map(repr, members))}?"
        return f"'{text}' is neither a built-in cell nor a file. {suggest_name(text, built_in_names)}"
    try:
        hint = suggest_name(path.name, os.listdir(path.parent))
    except OSError, ValueError:
        hint = ""
    return f"{text}: there is no such file. {hint if hint.endswith('?') else 'Check the path.'}"


def _open_cell(file: CellFile, options: ModelOptions) -> _OpenedSource:
    from lstm_diagrams.runtime.weights import build_model_from_cell

    def read_model() -> Model:
        if options.weights is None:
            return build_model_from_cell(file, options)
        from lstm_diagrams.importers.weights_file import read_weights

        return build_model_from_cell(file, options, read_weights(options.weights, file.cell.parameters))

    candidate = ModuleCandidate(file.cell.name, "one cell", read_model)
    return _OpenedSource(file.path, None, [candidate], has_weights=False)


def _reject_inapplicable_options(model: Model, options: ModelOptions, source: str) -> None:
    """Reject the options that have no effect on a model with its own weights and activations."""
    for name in ("weights", "seed", "forget_bias"):
        if getattr(options, name) is not None:
            skip_or_reject(
                f"{source} has its own weights, and {format_option(name)} is for a cell that has none. Omit it.", name
            )
    directions = [direction for layer in model.layers for direction in layer.directions]
    for name, checked_directions in (("input_size", directions[:1]), ("hidden_size", directions)):
        if (size := getattr(options, name)) is not None:
            input_weight_shapes = [
                direction.weights[term.weight].shape
                for direction in checked_directions
                for node in direction.cell.nodes.values()
                for term in node.terms
                if term.weight and term.sources == ("x",)
            ]
            if size not in (shape[-1 if name == "input_size" else 0] for shape in input_weight_shapes):
                skip_or_reject(
                    f"{source}: its weights determine its sizes, and {format_option(name, size)} differs. Omit it.",
                    name,
                )
    for name, is_gate in (("activation", False), ("gate_activation", True)):
        if (text := getattr(options, name)) is not None:
            used_activations = {
                (node.function, node.settings)
                for direction in directions
                for signal, node in direction.cell.nodes.items()
                if node.function and (signal in find_roles(direction.cell).factors) == is_gate
            }
            functions = sorted({function for function, _ in used_activations})
            if (
                find_function_name(text.strip()) not in functions
                and parse_activation(text, name) not in used_activations
            ):
                actual = f"uses {', '.join(functions)} there" if used_activations else "has no gates"
                skip_or_reject(
                    f"{source}: {format_option(name, text)} does not fit this model, which {actual}. Omit it.", name
                )
