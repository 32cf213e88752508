"""Run a model's layers one after another."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.runtime.activation_cache import ActivationCache
from lstm_diagrams.runtime.layers import Array, LayerStack, MergeMode


def run_layers(model: LayerStack, x: Array) -> list[list[ActivationCache]]:
    """Run each direction of each layer in the dtype of `x`: steps × features, or steps × samples × features."""
    entries_per_step = math.prod(x.shape[1:-1]) * sum(
        math.prod(direction.shapes[signal])
        for layer in model.layers
        for direction in layer.directions
        for signal in {*direction.cell.states, direction.cell.output}
    )
    if len(x) * entries_per_step > limits.RUN_NUMBERS:
        raise Error(
            f"{model.name}: {len(x):,} steps of {entries_per_step:,} states and outputs exceed the limit of "
            f"{limits.RUN_NUMBERS:,} numbers. Provide at most {limits.RUN_NUMBERS // entries_per_step:,} steps."
        )
    records: list[list[ActivationCache]] = []
    for index, layer in enumerate(model.layers):
        if records:
            x = merge_outputs(list_outputs(records[-1]), model.layers[index - 1].merge)
        location = f"{model.name}, layer {index}" if len(model.layers) > 1 else model.name
        if (input_width := layer.directions[0].input_size) != x.shape[-1]:
            raise Error(f"{location} takes {input_width} inputs, but the preceding layer outputs {x.shape[-1]}.")
        records.append(
            [
                ActivationCache(direction, x, f"{location}, backward" if direction.is_backward else location)
                for direction in layer.directions
            ]
        )
    return records


def list_outputs(records: Sequence[ActivationCache]) -> list[Array]:
    """Return the output of each direction of a layer, in input order and flattened to features."""
    outputs = (record.get_signal(record.cell.output, range(record.step_count)) for record in records)
    return [output.reshape(*record.x.shape[:-1], -1) for record, output in zip(records, outputs, strict=True)]


def concatenate_directions(parts: Sequence[Array], rank: int = 1) -> Array:
    """Concatenate the units of a layer's directions: the first axis of a signal that has `rank` axes."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-rank)


def merge_outputs(parts: Sequence[Array], merge: MergeMode) -> Array:
    """Merge the outputs of a layer's directions into the next layer's input."""
    if merge == "concat":
        return concatenate_directions(parts)
    with np.errstate(all="ignore"):
        merged: Array = reduce(np.multiply if merge == "mul" else np.add, parts)
    return merged / len(parts) if merge == "ave" else merged
