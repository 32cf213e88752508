"""The table that every input format is converted to, and the options that control how it is read."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.field_types import quote_field

if TYPE_CHECKING:
    from lstm_diagrams.common.option_specs import InputOptions

type RowIndices = NDArray[np.int32]

_BLOCK_FIELDS = 100_000  # fields held as Python strings at a time
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 3, 2_000


class Input(NamedTuple):
    """An input sequence (steps × features), its step labels such as dates, and notes on what was left out."""

    x: NDArray[np.floating[Any]]
    labels: Sequence[str] | None = None
    notes: tuple[str, ...] = ()
    column_names: tuple[str, ...] | None = None  # one for each feature, if the table has a header


class TableOptions(NamedTuple):
    """The options of the same names that select and convert the values of an input."""

    columns: Sequence[str] = ()
    sample: int | None = None
    rows: slice | None = None
    decimal: str | None = None
    encoding: str | None = None
    scaler: str | None = None

    @classmethod
    def from_options(cls, options: InputOptions) -> Self:
        """Extract the table options from `options`."""
        return cls(*(getattr(options, name) for name in cls._fields))


class Source(NamedTuple):
    """The origin of a table. Text decoded with a guessed encoding is printed only if it is ASCII."""

    name: str
    is_encoding_guessed: bool = False

    def __str__(self) -> str:
        return self.name

    def is_printable(self, text: str) -> bool:
        """Return whether `text` is known to be decoded correctly."""
        return text.isascii() or not self.is_encoding_guessed

    def quote_text(self, text: str) -> str:
        """Format `text` for a message, with '?' for each character that may be decoded incorrectly."""
        return quote_field(text if self.is_printable(text) else text.encode("ascii", "replace").decode())


class FieldStore(Protocol):
    """Random access to fields, so that a large table is never held as Python strings."""

    def read_rows(self, row_indices: RowIndices) -> list[list[str]]:
        """Return the fields of each row in `row_indices`. Trailing empty fields may be omitted."""

    def read_column(self, row_indices: RowIndices, column: int) -> list[str]:
        """Return the field at index `column` of each row in `row_indices`."""

    def parse_block(
        self, row_indices: RowIndices, columns: Sequence[int], column_count: int, decimal_mark: str | None
    ) -> NDArray[np.float64] | None:
        """Convert `columns` in bulk, or return None if any field needs to be parsed individually."""


class Table(NamedTuple):
    """The data rows of a `FieldStore`. Messages number a row as its index plus 1."""

    source: Source
    fields: FieldStore
    row_indices: RowIndices
    column_count: int
    names: Sequence[str] | None = None
    delimiter: str = ","
    notes: tuple[str, ...] = ()

    def get_printable_name(self, column: int) -> str:
        """Return the name of `column`, or "" if it has none that can be printed."""
        return self.names[column] if self.names and self.source.is_printable(self.names[column]) else ""

    def describe_column(self, column: int) -> str:
        """Return the text that identifies `column` in a message."""
        name = self.get_printable_name(column)
        return f"column {column + 1} ({quote_field(name)})" if name else f"column {column + 1}"

    def create_field_error(self, row_index: int, column: int, message: str) -> Error:
        """Return an `Error` with `message`, located at the field in `row_index` and `column`."""
        return Error(f"{self.source}, row {row_index + 1}, {self.describe_column(column)}: {message}")

    def iterate_blocks(self) -> Iterator[slice]:
        """Yield slices that partition `row_indices`."""
        block_rows = _BLOCK_FIELDS // self.column_count + 1
        for start in range(0, len(self.row_indices), block_rows):
            yield slice(start, start + block_rows)

    def sample_rows(self) -> RowIndices:
        """Return evenly spaced row indices, including the first and last, or all indices of a small table."""
        row_count = len(self.row_indices)
        sample_size = min(max(_BLOCK_FIELDS // self.column_count, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS, row_count)
        return self.row_indices[np.linspace(0, row_count - 1, sample_size).round().astype(int)]

    def sample_columns(self) -> list[tuple[str, ...]]:
        """Return the fields of `sample_rows`, by column."""
        rows = self.fields.read_rows(self.sample_rows())
        return list(zip(*(pad_row(row, self.column_count) for row in rows), strict=True))


def pad_row(fields: list[str], column_count: int) -> list[str]:
    """Pad or truncate `fields` to `column_count`."""
    return fields[:column_count] + [""] * (column_count - len(fields))


def check_table_size(source: object, row_count: int, column_count: int) -> None:
    """Raise `Error` if `column_count` or the total field count exceeds its limit."""
    if column_count > limits.WIDTH:
        raise Error(f"{source}: a row exceeds the limit of {limits.WIDTH:,} columns. Put one step in each row.")
    if row_count * column_count > limits.TABLE_CELLS:
        raise Error(f"{source}: the table exceeds the limit of {limits.TABLE_CELLS:,} fields. Save it as .npy.")


def slice_rows(source: object, row_count: int, rows: slice | None) -> range:
    """Return the indices that `rows` selects, and reject an empty selection."""
    selected = range(row_count)[rows or slice(None)]
    if not selected:
        raise Error(
            f"{source}: {format_option('rows', rows)} selects none of the {row_count:,} rows. "
            f"Use indices in 0:{row_count}.",
            option="rows",
        )
    return selected


def format_exclusion_hint() -> str:
    """Return the final clause of an error hint, which explains how to exclude an invalid value."""
    return f"or exclude it with {format_option('rows')} or {format_option('columns')}."


def join_items(items: Sequence[str], separator: str = ", ", max_items: int = 20) -> str:
    """Join the first `max_items` of `items` with `separator`, and append the count of omitted items."""
    text = separator.join(items[:max_items])
    return f"{text} and {len(items) - max_items:,} more" if len(items) > max_items else text
