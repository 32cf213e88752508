"""Prepare an input for a model, and run the model on it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import InputOptions
from lstm_diagrams.inputs.table import Input
from lstm_diagrams.runtime.framework_run import is_framework_required_for_text, run_text
from lstm_diagrams.runtime.initial_states import request_initial, set_initial_states
from lstm_diagrams.runtime.layers import Array, Layer
from lstm_diagrams.runtime.text_embedding import embed_text
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.validation import convert_to_input, flatten_images, move_channels_first

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model

type RunValidator = Callable[[Model, int], None]  # given the model and the step count, before the run


class PreparedRun(NamedTuple):
    """A validated input and the model that fits it. The fields are the `Trace` attributes of the same names."""

    model: Model
    layer_input: Array
    tokens: tuple[str, ...] | None
    notes: tuple[str, ...]
    input_names: tuple[str, ...] | None
    bypassed_layers: tuple[str, ...]


def run_model(
    model: Model,
    x: Any,
    text: str | None = None,
    initial: Mapping[str, Any] | None = None,
    tokens: Sequence[object] | None = None,
    sample: int | None = None,
    validate: RunValidator | None = None,
) -> Trace:
    """Implement `Model.run`. `x` may also be what `route_input` returned."""
    run = prepare_run(model, x, text, initial, tokens, sample)
    if isinstance(run, Trace):
        return run
    if validate:
        validate(run.model, len(run.layer_input))
    trace = Trace(run.model, run.layer_input, run.tokens, run.notes)
    trace.input_names, trace.bypassed_layers = run.input_names, run.bypassed_layers
    return trace


def prepare_run(
    model: Model,
    x: Any,
    text: str | None = None,
    initial: Mapping[str, Any] | None = None,
    tokens: Sequence[object] | None = None,
    sample: int | None = None,
) -> PreparedRun | Trace:
    """Validate and convert the input. The result is a trace if the model's framework had to run."""
    if x is not None and text is not None:
        raise Error(f"provide either an input or {format_option('text')}, not both.", "text")
    if text is not None and not isinstance(text, str):
        raise Error(
            f'text must be one string, not a {type(text).__name__}. Join the tokens, as in text=" ".join(words), '
            'or run several texts with sample="all".'
        )
    if x is None and text is None:
        x = model.example_text if model.example_input is None else model.example_input
        if x is None:
            raise Error(f"{model.name} has no example input. Provide {format_option('input')}, as steps × features.")
    if model.input_at == "model" and model.whole_model is None and _is_weights_only(model):
        raise Error(
            f"{format_option('input_at', 'model')}: {model.name} contains only weights, so there is no whole model to "
            f"run. Provide the recurrent layer's input with {format_option('input_at', 'layer')}, "
            "or pass the live model to ld.capture.",
            "input_at",
        )
    if initial is not None and model.resample_weights is None:
        model, initial = request_initial(model, initial), None
    if _is_routing_required(x, model, sample):
        from lstm_diagrams.runtime.input_routing import route_input

        x = route_input(InputOptions(x, sample=sample), model)
    if isinstance(x, str):
        x, text = None, x
    if text is not None and is_framework_required_for_text(model):
        x = run_text(model, text)
    if isinstance(x, Trace):
        x.tokens = x.tokens if tokens is None else _format_step_labels(tokens, x.steps)
        return x
    text_tokens, notes, input_names = None, tuple[str, ...](), None
    if isinstance(x, Input):
        x, tokens, notes, input_names = x.x, x.labels if tokens is None else tokens, x.notes, x.column_names
    elif text is not None:
        x, text_tokens = embed_text(model, text)
        tokens = text_tokens if tokens is None else tokens
    x = convert_to_input(flatten_images(x, model.step_shape), model.input_size, select_dtype(model))
    if model.validate_input:
        model.validate_input(x, text_tokens, model)
    if model.is_channels_last:
        x, input_names = move_channels_first(x, model.step_shape), None
    labels = None if tokens is None else _format_step_labels(tokens, len(x))
    model = set_initial_states(fit_input_size(model, x.shape[1]), initial)
    if model.unknown_initial:
        raise Error(next(iter(model.unknown_initial.values())))
    return PreparedRun(model, x, labels, notes, input_names, model.whole_model.upstream if model.whole_model else ())


def _is_routing_required(x: Any, model: Model, sample: int | None) -> bool:
    """Return whether `x` is a table, or an array that may be a batch or the whole model's input."""
    whole_model = model.whole_model
    if isinstance(x, str):
        from lstm_diagrams.inputs.reader import is_table_reference

        return is_table_reference(
            x, model.vocabulary is not None or bool(whole_model and whole_model.input_kind == "strings")
        )
    if x is None or isinstance(x, Input | Trace):
        return False
    first_row = x[0] if isinstance(x, list) and x else x
    is_table = isinstance(first_row, Mapping) or isinstance(x, os.PathLike) or hasattr(x, "iloc")
    return is_table or whole_model is not None or model.is_time_major or sample is not None


def _is_weights_only(model: Model) -> bool:
    return any(caveat.key == "caveat_weights_only" for caveat in model.caveats)


def _format_step_labels(tokens: Sequence[object], step_count: int) -> tuple[str, ...]:
    """Return `tokens` as strings, without the time of day if all are dates at midnight."""
    labels = tuple(map(str, tokens))
    if len(labels) != step_count:
        raise Error(f"got {len(labels):,} tokens for {step_count:,} steps. Provide one token for each step.")
    date_matches = [re.fullmatch(r"(\d{4}-\d\d-\d\d)[ T]00:00[:.0]*", name) for name in labels]
    return tuple(match[1] for match in date_matches if match) if all(date_matches) else labels


def select_dtype(model: Model) -> type:
    """Return the type in which `model` runs: float32, unless a weight has double precision."""
    item_sizes = [
        array.itemsize
        for layer in model.layers
        for direction in layer.directions
        for array in direction.weights.values()
    ]
    return np.float32 if max(item_sizes, default=8) <= 4 else np.float64


def fit_input_size(model: Model, width: int) -> Model:
    """Resample the random weights of `model` for inputs of `width` features. Fixed weights are unchanged."""
    if model.resample_weights is None:
        return model
    previous_direction = model.layers[0].directions[0]
    if previous_direction.input_size == width:
        return model.replace(resample_weights=None)
    model = model.replace(layers=(Layer((model.resample_weights(width),)),), resample_weights=None, example_input=None)
    # A state may have the width of x, so a uniform initial value is passed as a scalar.
    return set_initial_states(
        model,
        {
            state: values.flat[0] if (values == values.flat[0]).all() else values
            for state, values in previous_direction.initial.items()
        },
    )
