"""Select the rows of a table that are time steps, label them, and check their order."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.columns import ColumnRole
from lstm_diagrams.inputs.dates import is_date, parse_sort_keys
from lstm_diagrams.inputs.field_types import infer_field_type, normalize_field, normalize_name, parse_number
from lstm_diagrams.inputs.table import Table, join_items, slice_rows

# Without dates, only its label distinguishes a summary row from a step.
_SUMMARY_LABEL = re.compile(
    r"((grand |sub)?totals?|sum(me)?|gesamt|average|avg|mean|合計|合计|総計|總計|总计|計|平均|합계|총계|평균):?"
)
_MAX_SUMMARY_ROWS = 8
_MASK_DIGITS = str.maketrans("0123456789", "1" * 10)
_WORD = re.compile(r"[^\W\d_]{3}|^\D*[^\W\d_]\D*$|[^\x00-\x7f\d]{2}")


class StepLabels(Sequence[str]):
    """The label of each step, stored compactly: millions of Python strings would outweigh the table."""

    def __init__(self, labels: NDArray[Any]) -> None:
        self._labels = labels

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        return StepLabels(self._labels[index]) if isinstance(index, slice) else str(self._labels[index])


def drop_summary_rows(table: Table, is_dated: bool, rows: slice | None) -> Table:
    """Return `table` without final Total or Mean rows. A label that also occurs earlier is a category, and is kept."""
    tail = table.row_indices[1:][-_MAX_SUMMARY_ROWS:]
    labels = [next(filter(str.strip, row), "") for row in table.fields.read_rows(tail)]
    positions = [position for position, label in enumerate(labels) if _SUMMARY_LABEL.fullmatch(normalize_name(label))]
    if not positions:
        return table
    fields = [field for column in table.sample_columns() for field in column]
    positions = [position for position in positions if fields.count(labels[position]) <= 1]
    if not positions:
        return table
    start = positions[0]
    step_count = len(table.row_indices) - len(tail) + start
    if len(positions) == len(tail) - start:
        descriptions = [f"row {tail[index] + 1} ({table.source.quote_text(labels[index])})" for index in positions]
        note = f"Skipped as a summary: {join_items(descriptions)}."
        return table._replace(row_indices=table.row_indices[:step_count], notes=(*table.notes, note))
    if is_dated or rows:
        return table
    raise Error(
        f"{table.source}, row {tail[start] + 1}: {table.source.quote_text(labels[start])} is ambiguous: it may start "
        f"a summary or label a step. Use {format_option('rows', slice(step_count))} to end before it, "
        f"or {format_option('rows', '0:')} to read every row.",
        option="rows",
    )


def select_steps(table: Table, roles: Sequence[ColumnRole], rows: slice | None) -> tuple[Table, StepLabels | None]:
    """Drop rows with non-date labels from a dated `table`, and apply `rows`. Return the table and its step labels."""
    label_columns = [column for column, role in enumerate(roles) if role in ("dates", "times")]
    if not label_columns:
        slice_rows(table.source, len(table.row_indices), rows)
        return table._replace(row_indices=table.row_indices[rows or slice(None)]), None
    key_column = label_columns[0]
    is_dated = roles[key_column] == "dates"
    labels, non_dates = _read_labels(table, key_column, is_dated)
    if non_dates:
        table, labels = _drop_word_rows(table, key_column, labels, non_dates)
    selected = slice_rows(table.source, len(labels), rows)
    table, labels = table._replace(row_indices=table.row_indices[rows or slice(None)]), labels[rows or slice(None)]
    if is_dated:
        _check_dates(table, key_column, labels, non_dates)
    for column in label_columns[1:]:
        labels = labels + " " + _read_labels(table, column, False)[0]
    if rows is None or (rows.step is None and rows != slice(0, None)):
        _check_chronological(table, label_columns, is_dated, selected if rows else None)
    return table, StepLabels(labels)


def _normalize_date_text(field: str) -> str:
    return normalize_field(field).lower()


def _read_labels(table: Table, column: int, is_dated: bool) -> tuple[NDArray[Any], set[str]]:
    """Return the fields of `column` and, if `is_dated`, those that lack the syntax of a date."""
    labels = np.empty(len(table.row_indices), np.dtypes.StringDType())
    non_dates: set[str] = set()
    for block in table.iterate_blocks():
        fields = list(map(str.strip, table.fields.read_column(table.row_indices[block], column)))
        labels[block] = fields
        # With their digits masked, millions of dates have a few distinct patterns.
        patterns = set("\n".join(fields).translate(_MASK_DIGITS).split("\n")) if is_dated else set()
        if invalid := {
            text for text in patterns if not (is_date(_normalize_date_text(text)) or re.fullmatch("1{8,14}", text))
        }:
            non_dates.update(field for field in fields if field.translate(_MASK_DIGITS) in invalid)
    return labels, non_dates


def _find_labels(labels: NDArray[Any], values: set[str]) -> NDArray[np.intp]:
    return np.flatnonzero(np.fromiter(map(values.__contains__, labels), bool, len(labels)))


def _drop_word_rows(table: Table, column: int, labels: NDArray[Any], non_dates: set[str]) -> tuple[Table, NDArray[Any]]:
    """Return `table` and `labels` without rows that have text labels. Mistyped dates, such as 'Jnu 2024', are kept."""

    def get_shape(label: str) -> str:
        return re.sub(r"\d+", "1", re.sub(r"[^\W\d_]+", "a", label))

    date_shapes = {get_shape(label) for label in labels[:100] if label not in non_dates}
    words = {
        label
        for label in non_dates
        if _WORD.search(label) and infer_field_type(label) == "text" and get_shape(label) not in date_shapes
    }
    positions = _find_labels(labels, words)
    if not len(positions):
        return table, labels
    descriptions = [
        f"row {table.row_indices[index] + 1} ({table.source.quote_text(labels[index])})" for index in positions
    ]
    note = f"Skipped, since {table.describe_column(column)} has words instead of a date: {join_items(descriptions)}."
    non_dates -= words
    table = table._replace(row_indices=np.delete(table.row_indices, positions), notes=(*table.notes, note))
    return table, np.delete(labels, positions)


def _check_dates(table: Table, column: int, labels: NDArray[Any], non_dates: set[str]) -> None:
    """Raise `Error` if any of `labels` has invalid date syntax, or a sampled label is not a calendar date."""
    sample = table.sample_rows()
    fields = zip(sample, table.fields.read_column(sample, column), strict=True)
    invalid = [(row_index, field) for row_index, field in fields if not parse_sort_keys(_normalize_date_text(field))]
    if non_dates:
        invalid += [(table.row_indices[index], labels[index]) for index in _find_labels(labels, non_dates)[:1]]
    if invalid:
        row_index, field = min(invalid)
        cause = f"{table.source.quote_text(field)} is not a valid date" if field.strip() else "the date is missing"
        hint = f"Correct it, or exclude the row with {format_option('rows')}."
        raise table.create_field_error(row_index, column, f"{cause}. {hint}")


def _check_chronological(table: Table, columns: Sequence[int], is_dated: bool, selected: range | None) -> None:
    """Raise `Error` if the rows are in descending time order under every date format that sorts them."""
    sample = table.sample_rows()
    fields = table.fields.read_column(sample, columns[0])
    keys: list[dict[str, Any]]
    if is_dated:
        keys = [parse_sort_keys(_normalize_date_text(field)) for field in fields]
        if len(columns) > 1:  # a date and a time of day in separate columns
            times = table.fields.read_column(sample, columns[1])
            texts = (
                _normalize_date_text(f"{date.strip()} {time.strip()}") for date, time in zip(fields, times, strict=True)
            )
            keys = [parse_sort_keys(text) or date_keys for text, date_keys in zip(texts, keys, strict=True)]
    else:
        keys = [{"": parse_number(field.replace(",", ".")) or 0} for field in fields]
    is_descending = False
    for order in set(keys[0]).intersection(*keys):
        pairs = list(pairwise(key[order] for key in keys))
        fall_count, rise_count = sum(a > b for a, b in pairs), sum(a < b for a, b in pairs)
        if not fall_count:
            return
        # One fall may be a wrap at midnight or New Year, if the labels omit the day or the year.
        is_descending |= fall_count > rise_count and (fall_count > 1 or keys[0][order] > keys[-1][order])
    if is_descending:
        reverse, keep = "::-1", "::1"
        if selected:
            reverse = f"{selected.stop - 1}:{selected.start - 1 if selected.start else ''}:-1"
            keep = f"{selected.start}:{selected.stop}:1"
        raise Error(
            f"{table.source}: {table.describe_column(columns[0])} runs backward in time, from "
            f"{table.source.quote_text(fields[0])} to {table.source.quote_text(fields[-1])}. "
            f"Use {format_option('rows', reverse)} to reverse the rows, "
            f"or {format_option('rows', keep)} to keep their order.",
            option="rows",
        )
