"""Infer each column's decimal mark, and convert a table's fields to numbers."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.field_types import infer_field_type, normalize_field, parse_number
from lstm_diagrams.inputs.table import RowIndices, Table, format_exclusion_hint, pad_row


def parse_columns(table: Table, columns: Sequence[int], decimal_mark: str | None) -> NDArray[np.float64]:
    """Return `columns` as a matrix of finite numbers. `decimal_mark` is inferred if it is None."""
    marks = [decimal_mark] * len(columns) if decimal_mark else _infer_decimal_marks(table, columns)
    is_uniform = len(set(marks)) == 1
    matrix = np.empty((len(table.row_indices), len(columns)))
    for block in table.iterate_blocks():
        row_indices = table.row_indices[block]
        values = table.fields.parse_block(row_indices, columns, table.column_count, marks[0]) if is_uniform else None
        if values is None or not np.isfinite(values).all():
            matrix[block] = _parse_fields(table, row_indices, columns, marks, decimal_mark is not None)
        else:
            matrix[block] = values
    return matrix


def check_row_length(table: Table, row_index: int, fields: Sequence[str]) -> None:
    """Raise `Error` if there are more `fields` than `table` has columns."""
    if len(fields) > table.column_count:
        raise Error(
            f"{table.source}, row {row_index + 1}, column {table.column_count + 1}: the row has {len(fields)} values, "
            f"but {'the header has' if table.names else 'the other rows have'} {table.column_count}. Remove the stray "
            f"delimiter near {table.source.quote_text(fields[-1])}, or quote fields that contain one."
        )


def _find_unambiguous_mark(fields: Sequence[str]) -> str | None:
    """Return the decimal mark of the first unambiguous field: "1,5" is unambiguous, but "1,500" is not."""
    for field in fields:
        if not field.isdigit():
            marks = [mark for mark in ".," if parse_number(field, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def _infer_decimal_marks(table: Table, columns: Sequence[int]) -> list[str | None]:
    """Return a decimal mark or None per column, inferred from the column, else the table, else the delimiter."""
    sample = table.sample_columns()
    proven_marks = [_find_unambiguous_mark(fields) for fields in sample]
    table_marks = set(proven_marks) - {None}
    marks: list[str | None] = []
    for column in columns:
        if proven_marks[column] or len(table_marks) == 1:
            marks.append(proven_marks[column] or next(iter(table_marks)))
        else:
            marks.append(None if table_marks else _infer_conventional_mark(sample[column], table.delimiter))
    if len(distinct_marks := set(marks) - {None}) == 1:  # integer columns follow the others, for bulk conversion
        for position, column in enumerate(columns):
            if not marks[position] and all(field.strip(" +-").isdigit() for field in sample[column]):
                marks[position] = next(iter(distinct_marks))
    return marks


def _infer_conventional_mark(fields: Sequence[str], delimiter: str) -> str | None:
    texts = [normalize_field(field) for field in fields if infer_field_type(field) == "number"]
    has_point, has_comma = ["." in text for text in texts], any("," in text for text in texts)
    if has_comma:
        return "," if delimiter == ";" and not any(has_point) else None
    # If the points grouped thousands, smaller numbers without one would occur among them.
    return "." if any(has_point) and (delimiter == "," or all(has_point)) else None


def _parse_fields(
    table: Table, row_indices: RowIndices, columns: Sequence[int], marks: Sequence[str | None], is_mark_explicit: bool
) -> list[list[float]]:
    matrix = []
    for row_index, fields in zip(row_indices.tolist(), table.fields.read_rows(row_indices), strict=True):
        check_row_length(table, row_index, fields)
        fields = pad_row(fields, table.column_count)
        values = []
        for column, mark in zip(columns, marks, strict=True):
            value = _parse_field(fields[column], mark)
            if value is None or not math.isfinite(value):
                message = _describe_invalid_field(table, fields[column], mark, is_mark_explicit)
                raise table.create_field_error(row_index, column, message)
            values.append(value)
        matrix.append(values)
    return matrix


def _parse_field(field: str, decimal_mark: str | None) -> float | None:
    if decimal_mark:
        return parse_number(field, decimal_mark)
    values = {parse_number(field, "."), parse_number(field, ",")} - {None}
    return values.pop() if len(values) == 1 else None


def _describe_invalid_field(table: Table, field: str, decimal_mark: str | None, is_mark_explicit: bool) -> str:
    quoted, field_type = table.source.quote_text(field), infer_field_type(field)
    if field_type == "missing":
        return f"a value is missing{f' ({quoted})' if field.strip() else ''}. Fill it in, {format_exclusion_hint()}"
    if field_type != "number":
        encoding_hint = "" if table.source.is_printable(field) else f" If it is valid, set {format_option('encoding')}."
        return f"{quoted} is not a number. Correct it, {format_exclusion_hint()}{encoding_hint}"
    if _parse_field(field, decimal_mark) is not None:
        return f"{quoted} is not a finite number. Correct it, {format_exclusion_hint()}"
    if decimal_mark is None:
        return (
            f"{quoted} is ambiguous: use {format_option('decimal', '.')} if it is {parse_number(field, '.'):.15g}, "
            f"or {format_option('decimal', ',')} if it is {parse_number(field, ','):.15g}."
        )
    if is_mark_explicit:
        return f"{quoted} is not a number under {format_option('decimal', decimal_mark)} (correct either)."
    return f"{quoted}: the column mixes decimal points and decimal commas. Use one decimal mark throughout."
