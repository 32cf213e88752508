"""Explain where a run first produces NaN."""

from typing import NamedTuple

import numpy as np

from lstm_diagrams.runtime.interpreter import ValueCache
from lstm_diagrams.runtime.validation import find_first_index


class NanOrigin(NamedTuple):
    signal: str
    entry_index: tuple[int, ...]  # into the signal's array: the batch axes, then its own
    explanation: str  # continues "<signal> becomes NaN at <position>"


def find_first_nan(values: ValueCache) -> NanOrigin:
    """Return the primitive that originates the earliest NaN in `values`: its result is NaN but its operands are not."""
    flow = values.graph.flow
    indices = {signal: find_first_index(mask) for signal in flow.primitives if (mask := np.isnan(values[signal])).any()}
    signal = min(indices, key=lambda signal: indices[signal][0])
    primitive, index = flow.primitives[signal], indices[signal]
    if primitive.operation.mixes_units:
        causes = ("an operand is infinite", primitive.operation.nan_cause or "a sum overflows")
        return NanOrigin(flow.origins[signal], index, f": {', or '.join(causes)}")
    operands = {
        source: np.broadcast_to(values.get_operand(source), values[signal].shape)[index] for source in primitive.inputs
    }
    listing = " and ".join(f"{source} = {value:g}" for source, value in operands.items() if source in flow.signals)
    is_finite = np.isfinite(list(operands.values())).all()
    cause = (
        (primitive.operation.nan_cause or "an intermediate value overflows") if is_finite else "an operand is infinite"
    )
    return NanOrigin(flow.origins[signal], index, f", from {listing}: {cause}" if listing else f": {cause}")
