"""Read cell files. Built-in cells use the same format as users' files."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.common.file_io import StrPath, check_keys, list_templates, parse_toml, read_text
from lstm_diagrams.equations.declaration_tables import DECLARATION_KEYS, read_declarations
from lstm_diagrams.equations.lowering import parse_cell
from lstm_diagrams.equations.parser import normalise_text
from lstm_diagrams.ir.activation_keys import list_label_targets
from lstm_diagrams.ir.cell import Cell

_STRING_KEYS = ("name", "about", "source", "equations", "output")
_TABLE_KEYS = ("weights", "labels", "initial")
CELL_FILE_KEYS = (*_STRING_KEYS, *_TABLE_KEYS, *DECLARATION_KEYS, "input")


class CellFile(NamedTuple):
    """A cell and the other contents of its file. `weights`, `input` and `initial` are not yet validated."""

    cell: Cell
    path: str  # for messages; a built-in cell's name
    about: str
    source: str
    labels: Mapping[str, str]
    sizes: Mapping[str, int]  # the first axis of each signal in [sizes]; `cell.declarations` has the whole table
    weights: Mapping[str, Any]
    initial: Mapping[str, Any]
    input: Any


def wrap_cell(cell: Cell) -> CellFile:
    """Return a cell file that contains only `cell`."""
    return CellFile(cell, cell.name, "", "", {}, _get_declared_widths(cell), {}, {}, None)


def _get_declared_widths(cell: Cell) -> dict[str, int]:
    return {name: shape[0] for name, shape in cell.declarations.shapes.items() if name not in cell.parameter_kinds}


def list_built_in_cells() -> dict[str, Path]:
    """Map the name of every built-in cell and example to its file."""
    return list_templates("cells") | list_templates("examples")


@cache
def read_built_in_cell(name: str) -> CellFile:
    """Read a built-in cell or example."""
    return read_cell_file(list_built_in_cells()[name])._replace(path=name)


def read_cell_file(path: StrPath) -> CellFile:
    """Read and validate the cell file at `path`."""
    text = read_text(path, limits.CELL_FILE_BYTES)
    return create_cell_file(parse_toml(text, path), text, str(path), Path(path).stem)


def create_cell_file(table: Mapping[str, Any], text: str, path: str, default_name: str) -> CellFile:
    """Validate the `table` that was parsed from `text`. `path` is the location in error messages."""
    check_keys(table, CELL_FILE_KEYS, path)
    for key, value in table.items():
        if key not in ("input", "inputs") and not isinstance(value, str if key in _STRING_KEYS else dict):
            expected = (
                f'text in quotes: {key} = "..."' if key in _STRING_KEYS else f"a table, under the heading [{key}]"
            )
            raise Error(f"{path}: '{key}' must be {expected}.")
    if "equations" not in table:
        is_inside_table = any("equations" in table.get(key, ()) for key in (*_TABLE_KEYS, *DECLARATION_KEYS))
        hint = "Move them above the first [table]." if is_inside_table else 'Add: equations = """h = tanh(W @ x)"""'
        raise Error(f"{path}: the file has no equations. {hint}")
    opening = re.search(r"""(?m)^[ \t]*["']?equations["']?[ \t]*=[ \t]*(?:["']{3}\n)?""", text)
    first_line = 1 + (text.count("\n", 0, opening.end()) if opening else 0)
    name, output = table.get("name") or default_name, normalise_text(table.get("output", "h")).strip()
    cell = parse_cell(table["equations"], name, output, path, first_line, read_declarations(table, path))
    weights, labels, initial = ({normalise_text(k): v for k, v in table.get(key, {}).items()} for key in _TABLE_KEYS)
    check_keys(weights, cell.parameters, f"{path}, [weights]")
    labels = validate_labels(cell, labels, f"{path}, [labels]")
    check_keys(initial, cell.states, f"{path}, [initial]")
    about, source = table.get("about", ""), table.get("source", "")
    return CellFile(cell, path, about, source, labels, _get_declared_widths(cell), weights, initial, table.get("input"))


def validate_labels(cell: Cell, labels: Mapping[str, object], location: str) -> dict[str, str]:
    """Return the validated `labels`, keyed by the names from `list_label_targets`. Spaces in keys are ignored."""
    identifiers = {name.replace(" ", ""): name for name in list_label_targets(cell)} if labels else {}
    checked = {}
    for key, label in labels.items():
        name = identifiers.get("".join(normalise_text(str(key)).split()).replace("[t]", ""))
        if name is None:
            raise Error(
                f"{location}: {cell.name} has no signal or parameter '{key}'. "
                f"{suggest_name(str(key), identifiers.values())}"
            )
        if not isinstance(label, str):
            raise Error(f"{location}: the label of {name} must be a string in quotes, got {label!r:.40}.")
        if control_character := re.search(r"[\a\b\t\v\f\r]|\$[^$]*\n[a-z][^$]*\$", label):
            raise Error(
                f"{location}: the label of {name} has lost a backslash to an escape: {control_character[0]!r}. "
                rf"Write LaTeX in single quotes in TOML, as in '$\tilde{{c}}_t$', and in a raw string in Python."
            )
        checked[name] = label
    return checked
