"""Infer each column's role, and resolve the names in the option `columns`."""

import re
from collections.abc import Sequence
from typing import Literal

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.inputs.dates import is_compact_date
from lstm_diagrams.inputs.field_types import (
    infer_field_type,
    is_quantity,
    normalize_field,
    normalize_name,
    parse_number,
    quote_field,
)
from lstm_diagrams.inputs.table import Table

type ColumnRole = Literal["numbers", "dates", "times", "an index", "text", "empty"]

_PANDAS_INDEX_NAME = re.compile(r"unnamed: 0(\.\d)?|index|idx")
# Serial numbers and Unix times have no date syntax, so only the name identifies them.
_DATE_NAME = re.compile(r"date|date[ _]?time|time[ _]?stamp|datum|fecha|日付|日時|年月日|日期|날짜|일자|일시")
_WEAK_DATE = re.compile(r"\d\d?[-/]\d\d?|\D+")  # '3-5' or 'May' may also be a category
# A feature may have one of these names too, so the column must also be monotonic.
_INDEX_NAME = re.compile(r"id|no\.?|#|row")
_TIME_NAME = re.compile(
    r"(t|time|(time[ _]?)?step|year|month|day|zeit|時刻|時間|时间|시간|年|연도)( ?[(\[].*[)\]]|_m?s)?"
)
_MAX_NAME_PARTS = 10  # of one column name, after `columns` is split at commas


def infer_column_roles(table: Table) -> list[ColumnRole]:
    """Return the role of each column, inferred from a sample of the rows."""
    roles: list[ColumnRole] = []
    for column, fields in enumerate(table.sample_columns()):
        role, name = _infer_role(fields), normalize_name(table.names[column]) if table.names else ""
        if table.column_count == 1:
            role = "numbers" if role == "empty" or infer_field_type(fields[0]) == "number" else role
        elif role == "numbers" and _DATE_NAME.fullmatch(name):
            role = "times"
        elif role != "dates" and column < 2 and table.names:
            is_integer = all(field.strip().removesuffix(".0").isdigit() for field in fields)
            if (column == 0 and not name) or (_PANDAS_INDEX_NAME.fullmatch(name) and is_integer):
                role = "an index"
        roles.append(role)
    return roles


def _infer_role(fields: Sequence[str]) -> ColumnRole:
    """Return the column role of `fields`. One number makes it numeric, so corrupt columns are not silently dropped."""
    first_field = normalize_field(fields[0])
    if infer_field_type(first_field) == "number" and not (first_field.isdigit() and len(first_field) >= 8):
        return "numbers"
    types = [infer_field_type(field) for field in fields]
    compact_count = sum(is_compact_date(normalize_field(field)) for field in fields)
    if compact_count > max(types.count("number") / 2, 1):
        return "dates"
    dates = [field.strip() for field, field_type in zip(fields, types, strict=True) if field_type == "date"]
    if len(dates) > types.count("number"):
        has_majority = len(dates) >= types.count("text") or types[0] == "date"
        is_category = "text" in types and all(map(_WEAK_DATE.fullmatch, dates))
        return "dates" if has_majority and not is_category and len(dates) > types.count("missing") else "text"
    texts = [field for field, field_type in zip(fields, types, strict=True) if field_type == "text"]
    if "number" in types or (texts and all(map(is_quantity, texts))):
        return "numbers"
    if texts:
        return "text"
    return "numbers" if any(map(str.strip, fields)) else "empty"


def mark_counter_column(table: Table, roles: list[ColumnRole], width: int | None) -> list[ColumnRole]:
    """Reclassify a first numeric column that counts time or rows, unless the model's `width` requires it."""
    if not table.names or roles.count("numbers") <= (width or 1):
        return roles
    column = roles.index("numbers")
    name = normalize_name(table.names[column])
    if not (_TIME_NAME.fullmatch(name) or _INDEX_NAME.fullmatch(name)):
        return roles
    fields = table.fields.read_column(table.sample_rows(), column)
    values = [value for field in fields if (value := parse_number(field.replace(",", "."))) is not None]
    if len(values) < len(fields) or len(values) < 2 or sorted(set(values)) not in (values, values[::-1]):
        return roles
    role: ColumnRole = "an index" if {"dates", "times"} & set(roles) or _INDEX_NAME.fullmatch(name) else "times"
    return [*roles[:column], role, *roles[column + 1 :]]


def resolve_columns(table: Table, requested: Sequence[str]) -> list[int]:
    """Return the index of each `requested` column. Consecutive items may be one name that contains commas."""
    columns_by_key: dict[str, list[int]] = {}
    for column, name in enumerate(table.names or ()):
        columns_by_key.setdefault(normalize_name(name), []).append(column)
    columns, start = [], 0
    while start < len(requested):
        ends = range(min(start + _MAX_NAME_PARTS, len(requested)), start + 1, -1)
        end = next((end for end in ends if normalize_name(",".join(requested[start:end])) in columns_by_key), start + 1)
        parts = requested[start:end]
        if len(parts) > 1 and all(normalize_name(part) in columns_by_key for part in parts):
            raise Error(
                f"{table.source}: {format_option('columns', ','.join(parts))} is ambiguous: "
                f"it may name one column or {len(parts)}. Use 1-based column indices.",
                option="columns",
            )
        name = ",".join(parts)
        columns.append(_resolve_column(table, name, columns_by_key.get(normalize_name(name), [])))
        start = end
    return columns


def _resolve_column(table: Table, name: str, matches: list[int]) -> int:
    matches = [column for column in matches if table.names and table.names[column] == name] or matches
    if len(matches) > 1:
        numbers = " and ".join(str(column + 1) for column in matches[:5])
        raise Error(
            f"{table.source}: columns {numbers} are each named {quote_field(name)}. Use a 1-based column index.",
            option="columns",
        )
    if matches:
        return matches[0]
    number = normalize_field(name)
    if number.isdecimal() and len(number) < 9 and 1 <= int(number) <= table.column_count:
        return int(number) - 1
    hint = f"Use a number from 1 to {table.column_count}."
    if table.names and not all(map(table.source.is_printable, table.names)):
        hint = (
            f"The file is not Unicode, so name its encoding, as in {format_option('encoding', 'cp932')}, "
            f"or use a number from 1 to {table.column_count}."
        )
    elif table.names:
        hint = suggest_name(name, filter(None, table.names))
    raise Error(f"{table.source}: the table has no column named {quote_field(name)}. {hint}", option="columns")
