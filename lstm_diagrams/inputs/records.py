"""Convert JSON, and Python's lists, dictionaries and data frames, to an array or a table."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error
from lstm_diagrams.inputs.delimited import DelimitedText
from lstm_diagrams.inputs.field_types import is_consecutive, quote_field
from lstm_diagrams.inputs.table import RowIndices, Source, Table, check_table_size

_THREE_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class ColumnArrays:
    """A `FieldStore` over one array for each column: of numbers, or of Python objects."""

    def __init__(self, columns: Sequence[NDArray[Any]], decimal_mark: str | None) -> None:
        self._columns, self._decimal_mark = columns, decimal_mark

    def read_rows(self, row_indices: RowIndices) -> list[list[str]]:
        """Return the fields of each row in `row_indices`."""
        columns = (self.read_column(row_indices, column) for column in range(len(self._columns)))
        return [list(row) for row in zip(*columns, strict=True)]

    def read_column(self, row_indices: RowIndices, column: int) -> list[str]:
        """Return the field at index `column` of each row in `row_indices`."""
        return [_format_field(value, self._decimal_mark) for value in self._columns[column][row_indices].tolist()]

    def parse_block(
        self, row_indices: RowIndices, columns: Sequence[int], column_count: int, decimal_mark: str | None
    ) -> NDArray[np.float64] | None:
        """Stack `columns`, or return None if any is not a numeric array."""
        if any(self._columns[column].dtype.kind not in "biuf" for column in columns):
            return None
        return np.stack([self._columns[column][row_indices] for column in columns], axis=1, dtype=np.float64)


def _format_field(value: Any, decimal_mark: str | None) -> str:
    """Format `value` as a field that parses back to it."""
    if isinstance(value, float | np.floating):
        text = repr(float(value))
        text = f"{text}0" if _THREE_DECIMALS.fullmatch(text) else text  # 1.234 could be read as 1234
        return text.replace(".", decimal_mark or ".")
    if isinstance(value, str):
        return value.replace("\n", " ")
    if value is None:
        return "null"
    if is_list(value) or isinstance(value, Mapping):
        return "[...]"
    return "inf" if isinstance(value, int) and value.bit_length() > 1024 else str(value)


def parse_json(text: str, source: str) -> Any:
    """Parse JSON from `source`, and reject a key that has conflicting values."""

    def create_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if members.setdefault(key, value) is not value and members[key] != value:
                raise Error(f"{source}: the key {quote_field(key)} occurs twice, with different values. Remove one.")
        return members

    try:
        return json.loads(text, object_pairs_hook=create_object)
    except Error:
        raise
    except (ValueError, RecursionError) as error:
        raise Error(f"{source}: this is not valid JSON: {error}.") from None


def is_list(value: Any) -> bool:
    """Return whether `value` is an ordered collection other than a string."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def convert_tensor(value: Any, source: Source) -> NDArray[Any]:
    """Convert the tensor `value` of any library to a NumPy array, on the CPU and detached from gradients."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
            return np.asarray(value.numpy())
        is_masked = isinstance(value, np.ndarray) and hasattr(value, "mask")  # numpy.ma is slow to import
        return np.asarray(value.astype(float).filled(np.nan) if is_masked else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{source}: cannot convert this {type(value).__name__} to an array: {error}") from None


def convert_columns(
    columns: Sequence[Any], names: Iterable[Any] | None, source: Source, decimal_mark: str | None
) -> Table:
    """Create a table from `columns` of equal length."""
    arrays = [_convert_column(column) for column in columns]
    row_indices = np.arange(len(arrays[0]) if arrays else 0, dtype=np.int32)
    column_names = None if names is None else [str(name) for name in names]
    return Table(source, ColumnArrays(arrays, decimal_mark), row_indices, len(arrays), column_names)


def _convert_column(values: Any) -> NDArray[Any]:
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return np.datetime_as_string(values, unit="auto") if values.dtype.kind == "M" else values
    return np.fromiter(values.tolist() if hasattr(values, "tolist") else values, object, len(values))


def convert_frame(frame: Any, source: Source, decimal_mark: str | None) -> Table:
    """Convert a pandas DataFrame or Series. A non-numeric index becomes the last column."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    names = list(frame.columns)
    columns = [frame.iloc[:, index].to_numpy() for index in range(len(names))]
    if frame.index.nlevels == 1 and frame.index.dtype.kind not in "iuf" and not is_consecutive(frame.index):
        names.append(frame.index.name or "index")
        columns.append(frame.index.astype(str).to_numpy())
    return convert_columns(columns, names, source, decimal_mark)


def convert_mapping(mapping: Mapping[Any, Any], source: Source, decimal_mark: str | None) -> Any:
    """Convert a dictionary of columns in any orientation that pandas writes, or unwrap the one array it contains."""
    if is_list(mapping.get("columns")) and is_list(mapping.get("data")):
        names, rows = list(mapping["columns"]), mapping["data"]
        if all(is_list(row) and len(row) == len(names) for row in rows):
            return convert_columns(list(zip(*rows, strict=True)), names, source, decimal_mark)
    values = list(mapping.values())
    if len(values) == 1 and is_list(values[0]) and any(is_list(v) or isinstance(v, Mapping) for v in values[0][:1]):
        return values[0]
    if values and all(isinstance(value, Mapping) for value in values):
        if is_consecutive(mapping) and not is_consecutive(values[0]):
            return values
        keys = list(dict.fromkeys(key for value in values for key in value))
        check_table_size(source, len(keys), len(values))
        values = [[value.get(key) for key in keys] for value in values]
    for name, value in zip(mapping, values, strict=True):
        if not is_list(value) or len(value) != len(values[0]):
            raise Error(
                f"{source}: {source.quote_text(str(name))} does not have one value for each step. Use a list of rows."
            )
    check_table_size(source, len(values[0]) if values else 0, len(values))
    return convert_columns(values, mapping, source, decimal_mark)


def convert_records(records: Sequence[Mapping[Any, Any]], source: Source, decimal_mark: str | None) -> Table:
    """Convert `records`, one dictionary per step, to a table."""
    names = list(dict.fromkeys(name for record in records for name in record))
    check_table_size(source, len(records), len(names))
    return convert_columns([[record.get(name) for record in records] for name in names], names, source, decimal_mark)


def convert_lists(rows: Sequence[Any], source: Source, decimal_mark: str | None) -> NDArray[Any] | DelimitedText:
    """Convert nested lists to an array or, if they are ragged or not all numeric, to rows of fields."""
    shape: list[int] = []
    element = rows
    while is_list(element) and len(element) and len(shape) < 5:
        shape.append(len(element))
        element = element[0]
    check_table_size(source, math.prod(shape), 1)
    rows = [convert_tensor(row, source) if hasattr(row, "detach") else row for row in rows]
    try:
        array = None if isinstance(element, str) else np.array(rows)
        if array is not None and array.dtype.kind in "biufc":
            return array
    except ValueError, TypeError, RuntimeError:
        pass  # the rows are ragged, and the table reader reports which
    if len(shape) > 2:
        raise Error(f"{source}: the batch has missing values, text or unequal lengths. Provide one sequence.")
    return convert_rows(
        ((row if len(row) else [None]) if is_list(row) else [row] for row in rows), source, decimal_mark
    )


def convert_rows(rows: Iterable[Iterable[Any]], source: Source, decimal_mark: str | None) -> DelimitedText:
    """Serialise `rows` as CSV, so that their titles and header are detected as in a text file."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_format_field(value, decimal_mark) for value in row] for row in rows)
    return DelimitedText(buffer.getvalue().encode(errors="replace"), source, ",")
