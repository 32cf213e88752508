"""Separate the titles, header, comments and footer of delimited text from its data rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import batched

import numpy as np

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.delimited import TAIL_ROWS, DelimitedText
from lstm_diagrams.inputs.field_types import infer_field_type, is_consecutive, is_quantity, normalize_name
from lstm_diagrams.inputs.table import RowIndices, Table, TableOptions, check_table_size

type Row = list[str]

_DECIMAL_COMMA_NUMBER = re.compile(r"[-+−]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?")
_MAX_TITLE_ROWS = 2_000
_INSPECTED_COLUMNS = 50
_INSPECTED_FIELDS = 200_000


def build_table(text: DelimitedText, options: TableOptions, width: int | None) -> Table:
    """Find the column names and the data rows of `text`. `width` is the model's input size, if known."""
    nonblank_rows = text.find_nonblank_rows()
    comment_rows = _find_comment_rows(text, nonblank_rows)
    row_indices = np.delete(nonblank_rows, np.searchsorted(nonblank_rows, comment_rows))
    if (
        text.delimiter == ","
        and not text.is_delimiter_declared
        and _is_single_column(text, row_indices, options.decimal, width)
    ):
        text.delimiter = ";"
    start = _find_first_data_row(text, row_indices)
    if _is_numeric_header(text, row_indices[start:], start > 0, options):
        start += 1
    if start == len(row_indices):
        content = f"; row {row_indices[0] + 1} is {_quote_row(text, int(row_indices[0]))}" if start else ""
        raise Error(f"{text.source}: found no rows of numbers{content}. Provide one row for each step.")
    data_rows, footer_rows = _split_footer(text, row_indices[start:])
    title_rows = nonblank_rows[: np.searchsorted(nonblank_rows, data_rows[0])]
    body = _read_first_rows(text, data_rows)
    header_row, names = _choose_header(text, title_rows[-TAIL_ROWS:], body, options.columns, width)
    column_count = len(names) if names else _find_modal_length(body)
    check_table_size(text.source, len(data_rows), column_count)

    notes = _describe_skipped_rows(text, title_rows[title_rows != header_row], "a title")
    if names and any(name[:1].isdigit() for name in names):
        notes.append(f"Read row {header_row + 1} as the header: {_quote_row(text, header_row)}.")
    notes += _describe_skipped_rows(text, footer_rows, "a footer")
    if skipped_count := data_rows[-1] - data_rows[0] + 1 - len(data_rows):
        notes.append(f"Skipped {skipped_count:,} empty or comment line(s) between the rows.")
    return Table(text.source, text, data_rows, column_count, names, text.delimiter, tuple(notes))


def _read_row(text: DelimitedText, row_index: int) -> Row:
    return text.read_rows(np.array([row_index], np.int32))[0]


def _read_first_rows(text: DelimitedText, row_indices: RowIndices) -> list[Row]:
    """Return up to `TAIL_ROWS` rows from the start of `row_indices`, and fewer if the rows are wide."""
    rows: list[Row] = []
    for row_index in row_indices[:TAIL_ROWS]:
        if sum(map(len, rows)) < _INSPECTED_FIELDS:
            rows.append(_read_row(text, row_index))
    return rows


def _quote_row(text: DelimitedText, row_index: int) -> str:
    return text.source.quote_text(text.delimiter.join(_read_row(text, row_index)))


def _describe_skipped_rows(text: DelimitedText, row_indices: RowIndices, role: str) -> list[str]:
    if len(row_indices) > 3:
        return [f"Skipped rows {row_indices[0] + 1} to {row_indices[-1] + 1} as {role}."]
    return [f"Skipped row {index + 1} as {role}: {_quote_row(text, index)}." for index in row_indices]


def _has_number(fields: Row) -> bool:
    return any(infer_field_type(field) == "number" for field in fields[:_INSPECTED_COLUMNS])


def _is_value(field: str) -> bool:
    return bool(field.strip()) and infer_field_type(field) != "text"


def _find_comment_rows(text: DelimitedText, nonblank_rows: RowIndices) -> RowIndices:
    """Return the indices of comment rows. In a first column of text, '#a' followed by a number is a label."""
    candidates = text.find_comment_candidates()
    if not len(candidates):
        return candidates
    other_rows = np.delete(nonblank_rows, np.searchsorted(nonblank_rows, candidates))
    has_labels = not any(_is_value(row[0]) for row in _read_first_rows(text, other_rows[::-1]))

    def is_comment(row: Row) -> bool:
        first_field = row[0].strip()
        if infer_field_type(first_field) == "missing":  # such as #N/A
            return False
        is_label = first_field[1:2].strip() != "" and _has_number(row[1:])
        return not (has_labels and is_label)

    blocks = (text.read_rows(np.array(block)) for block in batched(candidates, 1000, strict=False))
    return candidates[[is_comment(row) for block in blocks for row in block]]


def _is_single_column(
    text: DelimitedText, row_indices: RowIndices, decimal_mark: str | None, width: int | None
) -> bool:
    """Return whether `text` is one named column with decimal commas, rather than a title above two columns."""
    rows = _read_first_rows(text, row_indices)
    is_number = [bool(_DECIMAL_COMMA_NUMBER.fullmatch(",".join(row))) for row in rows]
    if decimal_mark == "," and all(is_number):
        return True
    start = is_number.index(True) if True in is_number else 0
    if not start or not all(is_number[start:]) or len(rows[start - 1]) > 1:
        return False
    pair_rows = [row_indices[index] for index in range(start, len(rows)) if len(rows[index]) == 2]
    if pair_rows and decimal_mark:
        return decimal_mark == ","
    if pair_rows and width is None:
        raise Error(
            f"{text.source}, row {pair_rows[0] + 1}: {_quote_row(text, pair_rows[0])} is ambiguous: two numbers, "
            f"or one with a decimal comma. Use {format_option('decimal', '.')} for two, "
            f"or {format_option('decimal', ',')} for one.",
            option="decimal",
        )
    return bool(pair_rows) and width == 1


def _find_first_data_row(text: DelimitedText, row_indices: RowIndices) -> int:
    """Return the position of the first data row. A row with a value in a numeric column is data, even if corrupt,
    unless a header follows it."""
    tail = [row[:_INSPECTED_COLUMNS] for row in _read_first_rows(text, row_indices[::-1]) if _has_number(row)]
    votes = Counter(column for row in tail for column, field in enumerate(row) if infer_field_type(field) == "number")
    numeric_columns = [column for column, count in votes.items() if count >= len(tail) / 2]
    candidate = None
    for position, row_index in enumerate(row_indices[:_MAX_TITLE_ROWS]):
        row = _read_row(text, row_index)
        is_value = [_is_value(row[column]) for column in numeric_columns if column < len(row)]
        is_complete = len(is_value) == len(numeric_columns)
        is_lone_date = len(row) == 1 and infer_field_type(row[0]) == "date"
        is_corrupt_number = len(row) == 1 and is_complete and is_quantity(row[0]) and not is_lone_date
        if (is_value and is_complete and all(is_value)) or (_is_value(row[0]) and not is_lone_date):
            return position if candidate is None else candidate
        if any(is_value) or is_corrupt_number or (not numeric_columns and any(map(is_quantity, row))):
            candidate = position if candidate is None else candidate
        elif is_complete:
            candidate = None
    return len(row_indices) if candidate is None else candidate


def _is_numeric_header(text: DelimitedText, row_indices: RowIndices, has_header: bool, options: TableOptions) -> bool:
    """Return whether the first row is a header of numbers, as pandas writes for unnamed columns."""
    if has_header or len(row_indices) < 2:
        return False
    first_row, *other_rows = _read_first_rows(text, row_indices)
    if len(first_row) > 1 and not _is_value(first_row[0]):
        label_types = {infer_field_type(row[0]) for row in other_rows}
        if is_consecutive(first_row[1:]) and (not first_row[0].strip() or label_types <= {"number", "date"}):
            return True
        is_ambiguous = label_types == {"date"} and bool(first_row[0].strip())
    else:
        is_ambiguous = is_consecutive(first_row) and all(
            re.search(r"[.,eE]", field) for row in other_rows for field in row
        )
    if not is_ambiguous:
        return False
    if options.columns and _has_names(first_row, options.columns):
        return True
    if options.rows and (options.rows.start is not None or 0 not in range(len(row_indices))[options.rows]):
        return False
    raise Error(
        f"{text.source}, row {row_indices[0] + 1}: {_quote_row(text, row_indices[0])} may be a header or the first "
        f"step. Use {format_option('rows', '1:')} if it is a header, or {format_option('rows', '0:')} if it is a step.",
        option="rows",
    )


def _split_footer(text: DelimitedText, row_indices: RowIndices) -> tuple[RowIndices, RowIndices]:
    """Split `row_indices` into data rows and footer rows, which follow an empty line and contain no value."""
    end = len(row_indices)
    for position in range(len(row_indices) - 1, max(len(row_indices) - TAIL_ROWS, 0), -1):
        row = _read_row(text, row_indices[position])
        if not row[0].strip() or any(map(_is_value, row[:1] if text.delimiter == " " else row)):
            break
        if row_indices[position] > row_indices[position - 1] + 1 and not (text.delimiter == " " and _is_value(row[-1])):
            end = position
    return row_indices[:end], row_indices[end:]


def _find_modal_length(rows: Sequence[Row]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda length: (counts[length], length))


def _has_names(names: Row, requested: Sequence[str]) -> bool:
    return set(map(normalize_name, requested)) <= set(map(normalize_name, names))


def _choose_header(
    text: DelimitedText, title_rows: RowIndices, body: Sequence[Row], requested: Sequence[str], width: int | None
) -> tuple[int, Row | None]:
    """Return the index and the names of the row that has the `requested` names, or else of the last that fits."""
    body = [row for row in body if _has_number(row)] or body
    column_count, max_length = _find_modal_length(body), max(map(len, body))
    is_spaced = text.delimiter == " "
    headers: list[tuple[int, Row]] = []
    names: Row = []
    for row_index in title_rows.tolist():
        names = [field.strip() for field in _read_row(text, row_index)]
        if names[0].startswith(("#", "```")) and (names[0] != "#" or is_spaced):  # as numpy.savetxt writes it
            names = names[1:] if names[0] == "#" else [names[0].lstrip("# "), *names[1:]]
            if len(names) != column_count or "```" in names[0]:
                names = []
                continue
        if len(names) == column_count - 1:
            names = _add_index_name(names, body, width, is_spaced)
        if len(names) == column_count or (len(names) > column_count and (not is_spaced or len(names) == max_length)):
            headers.append((row_index, names))
    if not headers and len(names) > 1 and not is_spaced and width != max_length:
        return title_rows[-1], names  # too few names more likely indicate decimal commas than a title
    matching = [header for header in headers if requested and _has_names(header[1], requested)]
    return (matching or headers)[-1] if headers else (-1, None)


def _add_index_name(names: Row, body: Sequence[Row], width: int | None, is_spaced: bool) -> Row:
    """Return `names` with the index column's name added if it is omitted, as in R and printed data frames."""
    labels = [row[0] for row in body]
    if is_spaced and [infer_field_type(field) for field in body[0][:2]] == ["date", "date"]:
        return [names[0], *names]
    is_index = len(body) > 1 and (is_consecutive(labels) or is_consecutive(labels, 1)) and width == len(names)
    has_labels = len(names) > 1 and infer_field_type(labels[0]) in ("text", "date")
    return ["", *names] if is_index or has_labels else names
