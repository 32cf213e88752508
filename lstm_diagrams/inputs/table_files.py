"""Open text files and workbooks."""

import math
import mimetypes
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.delimited import DelimitedText
from lstm_diagrams.inputs.records import convert_rows
from lstm_diagrams.inputs.table import Source, check_table_size

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# Each legacy encoding here keeps ASCII digits and delimiters intact, so a wrong guess affects only names.
_CANDIDATE_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp932", "gbk", "big5", "cp949", "cp1252", "latin_1"]
_UNICODE_PREFIXES = ("ascii", "utf")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08]")
_MAX_CONTROL_CHARACTERS = 2  # stray ones occur in exported text


def read_utf8(path: str, encoding: str | None) -> tuple[bytes, Source]:
    """Read a text file in `encoding`, or in the detected one, and transcode it to UTF-8."""
    _check_file_size(path)
    try:
        data = Path(path).read_bytes()
        if encoding:
            text, is_guessed = data.decode(encoding), False
        else:
            text, is_guessed = _decode_with_detector(data)
        del data
        if len(_CONTROL_CHARACTER.findall(text, 0, 10_000)) > _MAX_CONTROL_CHARACTERS:
            raise _create_binary_file_error(path)
        return text.removeprefix("\ufeff").encode(), Source(path, is_guessed)
    except OSError as error:
        raise Error(f"{path}: cannot read the file: {error.strerror}.") from None
    except LookupError:
        message = f"{format_option('encoding', encoding)}: unknown encoding. Use a name such as cp1252, cp932 or gbk."
        raise Error(message, option="encoding") from None
    except UnicodeError:
        message = f"{path}: the file is not valid {encoding}. Change or omit {format_option('encoding', encoding)}."
        raise Error(message, option="encoding") from None


def _decode_with_detector(data: bytes) -> tuple[str, bool]:
    """Decode `data`. Return the text, and whether a non-Unicode encoding was detected heuristically."""
    from charset_normalizer import from_bytes

    # A table is not prose, so no decoding is rejected for its noise ratio, and a Unicode one ranks first.
    matches = from_bytes(data, threshold=math.inf, cp_isolation=_CANDIDATE_ENCODINGS, preemptive_behaviour=False)
    match = min(matches, key=lambda match: not match.encoding.startswith(_UNICODE_PREFIXES))
    return str(match), not match.encoding.startswith(_UNICODE_PREFIXES)


def _create_binary_file_error(path: str) -> Error:
    media_type = (mimetypes.guess_file_type(path)[0] or "").partition("/")[0]
    file_type = Path(path).suffix[1:].upper()
    if media_type in ("audio", "image", "video"):
        return Error(
            f"{path}: this is {file_type} {media_type}, not a table. Decode and preprocess it as the model expects, "
            "and save the array with numpy.save as a .npy file."
        )
    return Error(
        f"{path}: this is a binary file, not a text table. If it is a workbook or a NumPy array, give it its own "
        "suffix, such as .xlsx or .npy. If it is UTF-16 without a byte order mark, use "
        f"{format_option('encoding', 'utf-16-le')}. Otherwise export its numbers as .csv."
    )


def _check_file_size(path: str) -> None:
    if os.path.getsize(path) > limits.TABLE_BYTES:
        raise Error(f"{path}: the file exceeds the limit of {limits.TABLE_BYTES:,} bytes. Save it as .npy.")


def read_workbook(path: str, decimal_mark: str | None) -> tuple[DelimitedText, tuple[str, ...]]:
    """Return the first visible sheet that has content, and a note that names it if there are others."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    _check_file_size(path)
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheet = next((sheet for sheet in sheets if sheet.start), None)
    except (CalamineError, OSError) as error:
        raise Error(f"{path}: cannot read the workbook: {error}. Save it again as .xlsx or .csv.") from None
    if sheet is None or sheet.start is None:
        raise Error(f"{path}: found no rows of numbers. Provide one row for each step.")
    check_table_size(path, sheet.height, sheet.width)
    rows: list[list[Any]] = [[]] * sheet.start[0]  # keeps the sheet's row numbers
    rows += [list(map(_convert_cell, row)) for row in sheet.to_python(preserve_errors=True)]
    notes = (f"Read the sheet {sheet.name!r}, of {len(names)} sheets.",) if len(names) > 1 else ()
    return convert_rows(rows, Source(path), decimal_mark), notes


def _convert_cell(value: Any) -> Any:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, float) and value.is_integer():  # a workbook stores years and yyyymmdd dates as floats
        return int(value)
    return getattr(value, "value", value)  # the text of an error, such as #DIV/0!
