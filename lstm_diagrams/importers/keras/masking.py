"""Reject input steps that a Keras model would mask."""

from collections.abc import Sequence

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.runtime.model import Model


def reject_masked_steps(
    masks_token_0: bool,
    mask_value: float | None,
    is_runnable: bool,
    x: Array,
    tokens: Sequence[str] | None,
    model: Model,
) -> None:
    """Raise `Error` if `x` has a masked step. Keras skips the cell there, so the step has no gate values."""
    masks_by_cause = {}
    if masks_token_0 and tokens and model.vocabulary:  # other tokens may have the same row
        masks_by_cause["token 0"] = np.array([model.vocabulary[token] == 0 for token in tokens])
    elif masks_token_0 and model.embedding:
        masks_by_cause["the embedding of token 0"] = (x == model.embedding.table[0]).all(axis=1)
    if mask_value is not None:
        masks_by_cause[f"all {mask_value:g}"] = (x == x.dtype.type(mask_value)).all(axis=1)
    alternative = f", or let Keras skip them with {format_option('input_at', 'model')}" if is_runnable else ""
    for cause, is_masked in masks_by_cause.items():
        if is_masked.any():
            raise Error(
                f"{model.name}: step {is_masked.argmax()} of the input is {cause}, which this model masks as padding. "
                f"Remove the masked steps ({is_masked.sum():,} of {len(x):,}){alternative}."
            )
