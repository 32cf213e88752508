"""Align the user's labels with the steps of a batch."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.reader import read_input
from lstm_diagrams.inputs.table import TableOptions
from lstm_diagrams.runtime.batch_run import Chunk
from lstm_diagrams.runtime.batch_trace import BatchTrace
from lstm_diagrams.runtime.input_routing import read_array
from lstm_diagrams.runtime.layers import Array


class StepTargets(NamedTuple):
    """Labels for every step of a batch, or one for each sample."""

    name: str
    values: Array  # the samples' labels, concatenated
    starts: Any  # the index of each sample's first label; None if each sample has one label

    @property
    def is_binary(self) -> bool:
        """Whether the labels have exactly two distinct values."""
        return len(np.unique(self.values)) == 2

    def select(self, chunk: Chunk) -> Array:
        """Return the labels of `chunk` as rows × samples, with NaN where missing.

        A per-sample label is assigned to the sample's last computed step.
        """
        samples = slice(chunk.samples.start, chunk.samples.stop)
        if self.starts is None:
            is_last = np.arange(chunk.rows.start, chunk.rows.stop)[:, None] == chunk.lengths - 1
            return np.asarray(np.where(is_last, self.values[samples], np.nan))
        indices = np.where(chunk.is_valid, self.starts[samples] + chunk.steps, 0)
        return np.asarray(np.where(chunk.is_valid, self.values[indices], np.nan))


def read_targets(value: Any, batch: BatchTrace, window_size: int | None = None) -> StepTargets:
    """Read the option correlate_with: labels, the path of a table of them, or a dict of one name and its labels."""
    option, lengths, name = format_option("correlate_with"), batch.lengths, getattr(value, "name", None)
    if isinstance(value, Mapping) and len(value) == 1:
        ((name, value),) = value.items()
    if isinstance(value, str | os.PathLike) and read_array(value) is None:
        table = read_input(value, TableOptions(), None)
        name, value = (table.column_names or [None])[0], table.x[0] if len(table.x) == 1 else table.x
    labels = read_array(value.to_numpy() if hasattr(value, "iloc") else value)
    if labels is not None and labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    if labels is not None and window_size and labels.shape == (len(lengths) + window_size - 1,):
        labels = np.lib.stride_tricks.sliding_window_view(labels, window_size)
    if labels is None or labels.ndim == 2:
        rows: list[Any] = list(map(read_array, value if isinstance(value, list | tuple) else ()))
        rows = rows if labels is None else list(labels)
        if len(rows) == len(lengths) and all(row is not None and row.ndim == 1 for row in rows):
            labels = np.concatenate([batch.remove_padding(index, row, option) for index, row in enumerate(rows)])
    if labels is None or labels.shape not in ((len(lengths),), (lengths.sum(),)):
        raise Error(
            f"{option}: expected a number for each of the {len(lengths):,} samples, or for each of their "
            f"{lengths.sum():,} steps{'' if labels is None else f', but got the shape {labels.shape}'}. "
            "For classes, pass whether each is the class of interest.",
            "correlate_with",
        )
    if not np.isfinite(labels).all() or labels.min() == labels.max():
        raise Error(f"{option}: the labels must be finite, and not all equal.", "correlate_with")
    starts = None if len(labels) == len(lengths) else lengths.cumsum() - lengths
    return StepTargets("" if name is None else str(name), labels.astype(np.float64), starts)
