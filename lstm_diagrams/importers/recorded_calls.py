"""Turn a recurrent layer's recorded calls into a trace, and check it against the framework's output."""

from collections.abc import Callable, Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np

from lstm_diagrams.common.errors import Error
from lstm_diagrams.runtime.batch_run import Sample
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.model import Model
from lstm_diagrams.runtime.run import select_dtype
from lstm_diagrams.runtime.trace import Trace
from lstm_diagrams.runtime.validation import move_channels_first

# Rounding errors stay well below these; a wrong gate order or reset position differs by 0.03 or more.
_TOLERANCES = {"float64": 1e-7, "float32": 2e-4, "tfloat32": 5e-3, "float16": 1e-2, "bfloat16": 5e-2}


_STANDARD_CELL_HINT = "The layer computes something else than the standard cell: write it as a cell file (.toml)."


def is_continuation(previous_call: Any, next_call: Any) -> bool:
    """Return whether the initial states of `next_call` equal the final states of `previous_call`."""
    return len(previous_call.final) == len(next_call.initial) > 0 and all(
        map(np.array_equal, previous_call.final, next_call.initial)
    )


def group_calls[Call: Any](
    name: str, calls: Sequence[Call], continues: Callable[[Call, Call], bool]
) -> list[tuple[str, list[Call], str]]:
    """Group a layer's calls into runs, each with its name (name#0, name#1 if several) and failure reason, if any."""
    groups = [list(calls[:1])]
    for previous_call, next_call in pairwise(calls):
        if continues(previous_call, next_call):
            groups[-1].append(next_call)
        else:
            groups.append([next_call])
    if len(groups) > 1 and any(len(group) == len(group[0].x) == 1 for group in groups):
        failure = (
            f"the model changes or drops the state after call {len(groups[0]) - 1}, so the steps are not one run of "
            "this cell. Pass a sample without padding, or write the whole recurrence as a cell file (.toml)."
        )
        return [(name, groups[0], failure)]
    return [(f"{name}#{index}" if len(groups) > 1 else name, group, "") for index, group in enumerate(groups)]


def list_kept_steps(calls: Sequence[Any]) -> list[bool]:
    """Return a mask over the steps of `calls` that is False for padding steps."""
    return [is_kept for call in calls for is_kept in call.kept]


def run_calls(model: Model, calls: Sequence[Any], tokens: Sequence[object] | None) -> Trace:
    """Run `model` on the concatenated inputs of `calls`. `tokens` may include padded steps, which are dropped."""
    x: Array = np.concatenate([call.x for call in calls])
    kept = list_kept_steps(calls)
    if tokens is not None and len(tokens) == len(kept):
        tokens = list(compress(tokens, kept))
    trace = model.run(x, tokens=tokens)
    trace.kept_steps = kept
    return trace


def create_sample(model: Model, x: Array, kept: Sequence[bool] | None = None) -> Sample:
    """Return a `Sample` of the first layer's recorded input `x`, with the initial states stored in `model`."""
    if not np.isfinite(x).all():
        raise Error(f"{model.name}: the recurrent layer's input contains NaN or infinity. Check the batch.")
    x = x.reshape(len(x), -1).astype(select_dtype(model), copy=False)
    x = move_channels_first(x, model.step_shape) if model.is_channels_last else x
    return Sample(x, model.layers, kept=kept)


def check_agreement(
    actual: Any, expected: Any, name: str, dtype: str = "float32", hint: str = _STANDARD_CELL_HINT
) -> None:
    """Raise if the recomputed h, `actual`, differs from the framework's, `expected`, beyond the rounding of `dtype`."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape:
        raise Error(
            f"{name}: the model's h has shape {expected.shape}, but the recomputed h has {actual.shape}. {hint}"
        )
    if not np.isfinite(expected).all():
        raise Error(f"{name}: the model's h contains NaN or infinity. Check its input and weights.")
    scale = np.maximum(1, np.abs(expected).max(axis=-1, keepdims=True, initial=0))
    difference = np.abs(actual - expected)
    mismatches = np.argwhere(~(difference <= _TOLERANCES.get(str(dtype), _TOLERANCES["float32"]) * scale))
    if len(mismatches):
        raise Error(
            f"{name}: the recomputed h differs from the model's by up to {difference.max():.2g}, "
            f"from step {mismatches[0][0]} on, "
            f"so its gates would be incorrect. {hint} If rounding errors accumulate, pass model.double()."
        )
