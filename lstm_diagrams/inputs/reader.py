"""Read an input sequence from a file, inline numbers or a Python value."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs import arrays, records
from lstm_diagrams.inputs.delimited import DelimitedText
from lstm_diagrams.inputs.features import extract_features
from lstm_diagrams.inputs.header import build_table
from lstm_diagrams.inputs.inline import is_inline, parse_inline
from lstm_diagrams.inputs.rescaling import rescale_columns
from lstm_diagrams.inputs.table import Input, Source, Table, TableOptions, check_table_size
from lstm_diagrams.inputs.table_files import WORKBOOK_SUFFIXES, read_utf8, read_workbook

_SUFFIXES = (".npy", ".csv", ".tsv", ".txt", ".json", *WORKBOOK_SUFFIXES)
_FORMATS = ".npy, .csv, .tsv, .txt, .json or .xlsx"
_UNSUPPORTED_SUFFIXES = (".numbers", ".npz", ".pt", ".pth", ".pkl", ".parquet", ".h5", ".mat", ".gz", ".zip")


def read_input(value: Any, options: TableOptions, width: int | None) -> Input:
    """Read `value` as steps × features. `width` is the model's input size, if known."""
    content, source = _load_input(value, options, width)
    if isinstance(content, Table):
        sequence = _read_table(content, options, width)
    else:
        sequence = _read_array(content, source, options, width)
    del content  # a large file's text is released before rescaling copies the numbers
    return sequence._replace(x=rescale_columns(sequence.x, options.scaler)) if options.scaler else sequence


def is_table_reference(value: str, accepts_text: bool) -> bool:
    """Return whether the string `x` of `Model.run` is a path or inline numbers, rather than a text."""
    is_file, has_suffix = os.path.isfile(value), value.lower().endswith((*_SUFFIXES, *_UNSUPPORTED_SUFFIXES))
    if accepts_text and is_file and has_suffix:
        raise Error(f"'{value}' may be a text or a file. Pass text={value!r}, or Path({value!r}).")
    return not accepts_text and (is_file or has_suffix or is_inline(value))


def _load_input(value: Any, options: TableOptions, width: int | None) -> tuple[Table | NDArray[Any], Source]:
    """Load `value` as a table or an array of any rank, without selecting or validating its values."""
    source, notes = Source("the input"), tuple[str, ...]()
    if isinstance(value, str) and not os.path.isfile(value) and is_inline(value):
        if options.decimal == ",":
            raise Error(
                f'{format_option("decimal", ",")} applies to tables. Write inline numbers with points: "0.5,1".',
                option="decimal",
            )
        source = Source(format_option("input"))
        value = parse_inline(value, source.name)
    elif isinstance(value, str | os.PathLike):
        value, source, notes = _load_file(os.fspath(value), options)
    content = value if isinstance(value, DelimitedText) else _convert_value(value, source, options.decimal)
    if isinstance(content, DelimitedText):
        table = build_table(content, options, width)
        return table._replace(notes=(*notes, *table.notes)), source
    return content, source


def _load_file(path: str, options: TableOptions) -> tuple[Any, Source, tuple[str, ...]]:
    suffix = Path(path).suffix.lower()
    if not os.path.exists(path):
        raise Error(f'{path}: there is no such file. Provide a {_FORMATS} file, or numbers such as "3,1,0; 4,1,0".')
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise Error(f"{path}: an input cannot be a {suffix} file. Save its numbers as {_FORMATS}.")
    if suffix == ".npy":
        return arrays.open_npy(path), Source(path), ()
    if suffix in WORKBOOK_SUFFIXES:
        text, notes = read_workbook(path, options.decimal)
        return text, text.source, notes
    data, source = read_utf8(path, options.encoding)
    return records.parse_json(data.decode(), path) if suffix == ".json" else DelimitedText(data, source), source, ()


def _convert_value(value: Any, source: Source, decimal_mark: str | None) -> Table | DelimitedText | NDArray[Any]:
    if hasattr(value, "iloc"):
        return records.convert_frame(value, source, decimal_mark)
    if isinstance(value, np.ndarray) and value.dtype.names and value.ndim == 1:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, Mapping):
        value = records.convert_mapping(value, source, decimal_mark)
    if isinstance(value, Table):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU" and value.ndim:
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        if value and all(isinstance(row, Mapping) for row in value):
            return records.convert_records(list[Any](value), source, decimal_mark)
        return records.convert_lists(value, source, decimal_mark)
    if not isinstance(value, int | float) and not hasattr(value, "__array__"):
        raise Error(f"{source}: a {type(value).__name__} is not a sequence of numbers. Provide one row for each step.")
    return records.convert_tensor(value, source)


def _read_array(array: NDArray[Any], source: Source, options: TableOptions, width: int | None) -> Input:
    x = arrays.select_sequence(array, source, options.sample, None if options.columns else width)
    if options.columns:
        check_table_size(source, 1, x.shape[1])
        return extract_features(records.convert_columns(list(x.T), None, source, options.decimal), options, width)
    return Input(arrays.validate_sequence(x, source, options.rows, width))


def _read_table(table: Table, options: TableOptions, width: int | None) -> Input:
    arrays.reject_sample_option(table.source, options.sample)
    if width == 1 and len(table.row_indices) == 1 and table.column_count > 2 and not (table.names or options.columns):
        series = extract_features(table, options._replace(rows=None), None)  # a series written on one line
        return Input(arrays.validate_sequence(series.x.T, table.source, options.rows, width), None, series.notes)
    return extract_features(table, options, width)
