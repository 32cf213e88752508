"""Set the states of a model before the first step."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.ir.shape_inference import format_shape
from lstm_diagrams.runtime.layers import Array, LayerDirection
from lstm_diagrams.runtime.validation import convert_to_array, split_numbers

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model


def set_initial_states(model: Model, initial: Mapping[str, Any] | None, source: str | None = None) -> Model:
    """Return `model` with `initial` set in each direction that has the state.

    A value is one number for all units, one for each unit, a row for each direction, or the name of a stored tensor.
    `source` prefixes error messages; by default it is the option's name.
    """
    if initial is None:
        return model
    is_option, source = source is None, source or format_option("initial")
    if not isinstance(initial, Mapping):
        raise Error(
            f'{source}: expected a mapping from state names to values, such as {{"c": 0.5}}.',
            "initial",
        )
    directions = [direction for layer in model.layers for direction in layer.directions]
    states = dict.fromkeys(state for direction in directions for state in direction.cell.states)
    for name, value in initial.items():
        state, location = str(name).replace(" ", "").removesuffix("[t-1]"), f"{source} {name}"
        if state not in states:
            hint = suggest_name(state, states) if states else "It has no states, so omit the option."
            message = f"{location}: {model.name} has no state '{state}'. {hint}"
            if not is_option:
                raise Error(message)
            skip_or_reject(message, f"initial {name}")
            continue
        model = model.replace(
            unknown_initial={key: message for key, message in model.unknown_initial.items() if key != state}
        )
        if isinstance(value, str) and value.strip() in model.stored_tensors:
            value = model.stored_tensors[value.strip()]()
        elif isinstance(value, str) and model.stored_tensors and value.strip().rpartition(".")[2].isidentifier():
            raise Error(
                f"{location}: {model.name} stores no tensor '{value}'. {suggest_name(value, model.stored_tensors)}"
            )
        array = convert_to_array(split_numbers(value) if isinstance(value, str) else value, location)
        if np.isnan(array).any():
            raise Error(f"{location}: the initial state {state} contains NaN. Provide finite numbers.")
        owner_indices = [index for index, direction in enumerate(directions) if state in direction.cell.states]
        rank = len(directions[owner_indices[0]].shapes[state])
        rows = (
            array.reshape(-1, *array.shape[-rank:]) if array.ndim > rank and array.size else np.atleast_1d(array)[None]
        )
        if len(rows) not in (1, len(owner_indices)):
            raise Error(
                f"{location}: got {len(rows)} rows for the state {state}. Provide one row, or one for each layer "
                f"and direction ({len(owner_indices)} in total)."
            )
        for row, index in enumerate(owner_indices):
            directions[index] = _set_initial_state(directions[index], state, rows[row % len(rows)], location)
    remaining = iter(directions)
    layers = (layer._replace(directions=tuple(next(remaining) for _ in layer.directions)) for layer in model.layers)
    return model.replace(layers=tuple(layers))


def request_initial(model: Model, initial: Mapping[str, Any] | None) -> Model:
    """Set the user's initial states, and record them for a run of the whole model."""
    model = set_initial_states(model, initial)
    return model.replace(requested_initial={**model.requested_initial, **initial}) if initial else model


def _set_initial_state(direction: LayerDirection, state: str, values: Array, location: str) -> LayerDirection:
    shape, unit_count = direction.shapes[state], direction.sizes[state]
    if len(shape) > 1 and values.size != 1 and values.shape not in (shape, (math.prod(shape),)):
        raise Error(
            f"{location}: the values have the shape {format_shape(values.shape)}, but {state} is "
            f"{format_shape(shape)}. Provide that shape, or one number to broadcast."
        )
    if len(shape) == 1 and values.size not in (1, unit_count):
        raise Error(
            f"{location}: there are {values.size} numbers, but {state} has {unit_count} units. "
            "Provide one number for each unit, or one for all."
        )
    return direction._replace(initial={**direction.initial, state: np.resize(values, shape)})
