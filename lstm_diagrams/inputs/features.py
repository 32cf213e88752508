"""Convert a table to steps × features, and report the rows and columns that are not used."""

from collections.abc import Sequence

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.inputs.columns import ColumnRole, infer_column_roles, mark_counter_column, resolve_columns
from lstm_diagrams.inputs.field_types import quote_field
from lstm_diagrams.inputs.number_parsing import check_row_length, parse_columns
from lstm_diagrams.inputs.steps import drop_summary_rows, select_steps
from lstm_diagrams.inputs.table import Input, Table, TableOptions, join_items

_OMISSION_REASONS = {
    "numbers": "not selected",
    "dates": "used to label the steps",
    "times": "used to label the steps",
}


def extract_features(table: Table, options: TableOptions, width: int | None) -> Input:
    """Read `options.columns`, or else every numeric column. `width` is the model's input size, if known."""
    if not len(table.row_indices) or not table.column_count:
        raise Error(f"{table.source}: found no rows of numbers. Provide one row for each step.")
    roles = infer_column_roles(table)
    if (without_summary := drop_summary_rows(table, "dates" in roles, options.rows)) is not table:
        table, roles = without_summary, infer_column_roles(without_summary)
    if options.columns:
        columns = resolve_columns(table, options.columns)
        counter_roles = mark_counter_column(table, roles, None)
        roles = ["numbers" if column in columns else role for column, role in enumerate(counter_roles)]
    else:
        roles = mark_counter_column(table, roles, width)
        columns = [column for column, role in enumerate(roles) if role == "numbers"]
    if not columns:
        fields = ", ".join(map(table.source.quote_text, table.fields.read_rows(table.row_indices[:1])[0][:3]))
        raise Error(f"{table.source}: no column is numeric; row {table.row_indices[0] + 1} starts with {fields}.")
    column_notes = _describe_unused_columns(table, roles, columns)
    table, labels = select_steps(table, roles, options.rows)
    if width is not None and len(columns) != width:
        check_row_length(table, table.row_indices[0], table.fields.read_rows(table.row_indices[:1])[0])
        raise Error(" ".join([_describe_width_mismatch(table, columns, width, bool(options.columns)), *column_notes]))
    x = parse_columns(table, columns, options.decimal)
    names = tuple(table.get_printable_name(column) or f"column {column + 1}" for column in columns)
    notes = [*table.notes, *column_notes]
    if not all(map(table.source.is_printable, table.names or ())):
        notes.append(
            f"The file is not Unicode, so its non-ASCII names are printed only with {format_option('encoding')}."
        )
    return Input(x, labels, tuple(f"{table.source}: {note}" for note in notes), names if table.names else None)


def _describe_unused_columns(table: Table, roles: Sequence[ColumnRole], columns: Sequence[int]) -> list[str]:
    unused = sorted(set(range(table.column_count)) - set(columns))
    items = [f"{table.describe_column(index)}: {_OMISSION_REASONS.get(roles[index], roles[index])}" for index in unused]
    return [f"Left out {join_items(items, '; ')}."] if items else []


def _describe_width_mismatch(table: Table, columns: Sequence[int], width: int, is_explicit: bool) -> str:
    if len(columns) < width:
        location, hint = f"after {table.describe_column(columns[-1])}", "Provide one column for each feature."
    else:
        location = table.describe_column(columns[width])
        hint = f"Select {width} with {format_option('columns')}, by name or by number from 1."
    if len(table.row_indices) == width and not is_explicit:
        hint += " If each column is a step, transpose the table."
    if width == 1 and len(columns) == 2 and table.delimiter == "," and not table.names:
        hint += f" If the commas are decimal commas, use {format_option('decimal', ',')} instead."
    names = [quote_field(name) for column in columns if (name := table.get_printable_name(column))]
    return (
        f"{table.source}, row {table.row_indices[0] + 1}, {location}: the model takes {width} "
        f"feature{'' if width == 1 else 's'} a step, but the {'selection' if is_explicit else 'row'} has "
        f"{len(columns)}{f' ({join_items(names)})' if names else ''}. {hint}"
    )
