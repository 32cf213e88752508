"""Index delimited text by line, detect its delimiter, and split or convert its rows on demand."""

import csv
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.inputs.table import RowIndices, Source, check_table_size

TAIL_ROWS = 50  # the last rows, which show a table's structure whatever titles precede it

_DELIMITERS = "\t;；|,，、"  # the comma comes late, since it may be a decimal mark beside any other
_DECLARATION = re.compile(rb'"?sep=([^\n"])"?[,;\t]*(?=\n)', re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r"[-+\d.eE]+(?:,[-+\deE]+)?(?: +[-+\d.eE]+(?:,[-+\deE]+)?)+")
_QUOTED_FIELD = re.compile(rb'"(?<![^\n,;\t| ]")(?:[^"]++|"")*+"(?=[\n,;\t| ])')
_NEITHER_QUOTE_NOR_NEWLINE = bytes(set(range(256)) - set(b'"\n'))
_BLANK_LINE = re.compile(rb'\n(?=(?:[ \t,;|]|""|\xc2\xa0|\xe3\x80\x80)*+\n)')
_COMMENT_PREFIX = re.compile(rb'\n(?=[ \t]*+(?:"?#|```))')
_BOOLEAN_LITERALS = {"True": 1, "TRUE": 1, "true": 1, "False": 0, "FALSE": 0, "false": 0}
_SCAN_BYTES = 1 << 22
_DETECTION_BYTES = 4_000  # of one line


class DelimitedText:
    """A `FieldStore` over UTF-8 bytes, with one row on each line."""

    def __init__(self, data: bytes, source: Source, delimiter: str | None = None) -> None:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        data = data if data.endswith(b"\n") else data + b"\n"
        check_table_size(source, data.count(b"\n"), 1)
        if declaration := _DECLARATION.match(data):
            data, delimiter = data[declaration.end() :], declaration[1].decode(errors="replace")
        if b'"' in data and b'"' in data.translate(None, _NEITHER_QUOTE_NOR_NEWLINE).replace(b'""', b""):
            data = _QUOTED_FIELD.sub(lambda field: field[0].replace(b"\n", b" "), data)
        self.source, self.is_delimiter_declared = source, delimiter is not None
        self.delimiter = delimiter or _detect_delimiter(data)
        if self.delimiter in ",，、":
            data, self.delimiter = data.replace("，".encode(), b",").replace("、".encode(), b","), ","
        if self.delimiter != " ":
            check_table_size(source, data.count(self.delimiter.encode()), 1)
        self._data, self._line_offsets = data, _find_line_offsets(data)

    def find_nonblank_rows(self) -> RowIndices:
        """Return the indices of the non-blank rows."""
        is_blank = self._match_lines(_BLANK_LINE)
        if b'\n""\n' in self._data:  # how pandas writes a missing value in a single column
            is_blank &= ~self._match_lines(re.compile(rb'\n(?=""\n)'))
        return np.arange(len(is_blank), dtype=np.int32)[~is_blank]

    def find_comment_candidates(self) -> RowIndices:
        """Return the indices of the rows that start with '#' or a Markdown fence."""
        return np.flatnonzero(self._match_lines(_COMMENT_PREFIX)).astype(np.int32)

    def _match_lines(self, pattern: re.Pattern[bytes]) -> NDArray[np.bool_]:
        """Return a mask of the lines that match `pattern`, which must consume only the preceding newline."""
        is_match = np.zeros(len(self._line_offsets) - 1, bool)
        offsets = np.fromiter((match.end() for match in pattern.finditer(self._data)), np.int32)
        is_match[np.searchsorted(self._line_offsets, offsets)] = True
        is_match[0] = bool(pattern.match(b"\n" + self._data[: self._line_offsets[1]]))
        return is_match

    def _read_text(self, row_indices: RowIndices) -> str:
        starts, ends = self._line_offsets[row_indices], self._line_offsets[row_indices + 1]
        if len(starts) and np.array_equal(starts[1:], ends[:-1]):
            return self._data[starts[0] : ends[-1]].decode()
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return b"".join([self._data[start:end] for start, end in spans]).decode()

    def read_rows(self, row_indices: RowIndices) -> list[list[str]]:
        """Return the fields of each row in `row_indices`, without trailing empty fields."""
        lines = self._read_text(row_indices).split("\n")[:-1]
        return [self._split_line(line, index) for line, index in zip(lines, row_indices.tolist(), strict=True)]

    def _split_line(self, line: str, row_index: int) -> list[str]:
        is_spaced = self.delimiter == " "
        fields = line.split(None if is_spaced else self.delimiter, limits.WIDTH) or [""]
        check_table_size(self.source, 1, len(fields))
        if '"' in line:
            line = " ".join(fields) if is_spaced else line
            try:
                fields = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise Error(f"{self.source}, row {row_index + 1}: {error}. Check the row's quotes.") from None
        while len(fields) > 1 and not fields[-1].strip():
            fields.pop()
        return fields

    def read_column(self, row_indices: RowIndices, column: int) -> list[str]:
        """Return the field at index `column` of each row in `row_indices`."""
        text = self._read_text(row_indices)
        fields = self._load_text(text, len(row_indices), object, column)
        if fields is None:
            return [row[column] if column < len(row) else "" for row in self.read_rows(row_indices)]
        return list(fields.tolist())

    def parse_block(
        self, row_indices: RowIndices, columns: Sequence[int], column_count: int, decimal_mark: str | None
    ) -> NDArray[np.float64] | None:
        """Convert `columns` in bulk, or return None if any field needs to be parsed individually."""
        text = self._read_text(row_indices).replace(self.delimiter + "\n", "\n")
        if decimal_mark != "." and (decimal_mark or self.delimiter != ","):
            text = text.replace(".", "_")  # a point may group thousands, so it must not convert
        if decimal_mark == "," and self.delimiter != ",":
            text = text.replace(",", ".")
        if "e" in text or "E" in text:
            for literal, number in _BOOLEAN_LITERALS.items():
                text = text.replace(literal, f" {number} ")  # the padding keeps 'True5' invalid
        dtype, positions = _create_row_dtype(tuple(columns), column_count)
        records = self._load_text(text, len(row_indices), dtype)
        return None if records is None else records.view(np.float64).reshape(len(records), -1)[:, positions]

    def _load_text(self, text: str, row_count: int, dtype: Any, column: int | None = None) -> NDArray[Any] | None:
        if ' "' in text and self.delimiter != " ":  # NumPy does not recognise a quote after a space
            text = text.replace(f'{self.delimiter} "', f'{self.delimiter}"')
        delimiter = None if self.delimiter == " " else self.delimiter
        try:
            values = np.loadtxt(text.split("\n")[:-1], dtype, None, delimiter, usecols=column, ndmin=1, quotechar='"')
        except ValueError, TypeError:
            return None
        return values if len(values) == row_count else None


@lru_cache(maxsize=1)
def _create_row_dtype(columns: tuple[int, ...], column_count: int) -> tuple[np.dtype[np.void], list[int]]:
    """Return a record type in which only `columns` occupy memory, and the position of each among them."""
    positions = {column: position for position, column in enumerate(sorted(set(columns)))}
    dtype = np.dtype([(str(column), "f8" if column in positions else "U0") for column in range(column_count)])
    return dtype, [positions[column] for column in columns]


def _find_line_offsets(data: bytes) -> RowIndices:
    """Return the offset at which each line starts, followed by the length of `data`."""
    codes = np.frombuffer(data, np.uint8)
    offsets = [np.zeros(1, np.int32)]
    for start in range(0, len(codes), _SCAN_BYTES):
        offsets.append((np.flatnonzero(codes[start : start + _SCAN_BYTES] == ord("\n")) + start + 1).astype(np.int32))
    return np.concatenate(offsets)


def _detect_delimiter(data: bytes) -> str:
    tail = data[-_SCAN_BYTES:].rstrip().rsplit(b"\n", TAIL_ROWS)[-TAIL_ROWS:]
    lines = [line[:_DETECTION_BYTES].decode(errors="ignore") for line in tail if line.strip()]
    lines = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in lines if not line.startswith(("# ", "```"))] or [""]
    lines = [line if "\t" in line.strip() else line.strip() for line in lines]
    is_spaced = [bool(_SPACED_NUMBERS.fullmatch(line)) for line in lines]
    if is_spaced[-1] or sum(is_spaced) >= len(lines) / 2:
        return " "
    frequent = [mark for mark in _DELIMITERS if sum(mark in line for line in lines) > len(lines) / 2]
    delimiter = (frequent or [mark for mark in _DELIMITERS if mark in lines[-1]] or [" "])[0]
    return "," if delimiter == "\t" and ",\t" in lines[-1] else delimiter
