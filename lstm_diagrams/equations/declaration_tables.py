"""Validate the keys of a cell file that declare names: inputs, parameters, constants, sizes and display names."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.common.file_io import check_keys
from lstm_diagrams.equations.parser import is_valid_name, normalise_text
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.declarations import Declarations, Shape

DECLARATION_KEYS = ("inputs", "parameters", "constants", "sizes", "display_names")
_PARAMETER_KINDS = ("matrix", "bias", "factor")
_MAX_RANK = 4  # an image's channels and three spatial axes


def read_declarations(tables: Mapping[str, Any], source: str) -> Declarations:
    """Convert the `DECLARATION_KEYS` of `tables`. `source` prefixes error messages."""
    inputs = _read_inputs(tables.get("inputs", ["x"]), source)
    parameters, constants, sizes, display_names = (_read_table(tables, key, source) for key in DECLARATION_KEYS[1:])
    for name, kind in parameters.items():
        if kind not in _PARAMETER_KINDS:
            raise Error(
                f"{source}, [parameters]: {name} has the kind {kind!r}. {suggest_name(str(kind), _PARAMETER_KINDS)}"
            )
    for name, value in constants.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
            raise Error(f"{source}, [constants]: {name} must be a finite number, got {value!r}.")
    names = [*inputs, *parameters, *constants]
    for name in names:
        if not is_valid_name(name):
            raise Error(f"{source}: '{name[:40]}' is not a valid name. Use letters, digits and '_'.")
        if names.count(name) > 1:
            raise Error(f"{source}: '{name}' is declared twice among the inputs, parameters and constants.")
    for name, text in display_names.items():
        if not isinstance(text, str):
            raise Error(f"{source}, [display_names]: the name of {name} must be a string in quotes, got {text!r:.40}.")
    constants = {name: float(value) for name, value in constants.items()}
    shapes = {name: _read_shape(name, size, constants, source) for name, size in sizes.items()}
    return Declarations(inputs, parameters, constants, shapes, display_names)


def check_declared_names(cell: Cell, declarations: Declarations, source: str) -> None:
    """Raise an `Error` if a key of `declarations` is not a name in `cell`."""
    check_keys(declarations.shapes, (*cell.inputs, *cell.equations, *cell.parameters), f"{source}, [sizes]")
    check_keys(declarations.display_names, (*cell.nodes, *cell.block_definitions), f"{source}, [display_names]")
    for name in declarations.parameter_kinds:
        if name not in cell.parameters:
            raise Error(f"{source}, [parameters]: no equation reads '{name}'. Use it, or remove it.")


def _read_table(tables: Mapping[str, Any], key: str, source: str) -> dict[str, Any]:
    table = tables.get(key, {})
    if not isinstance(table, Mapping):
        raise Error(f"{source}: '{key}' must be a table, under the heading [{key}].")
    return {normalise_text(str(name)): value for name, value in table.items()}


def _read_inputs(value: Any, source: str) -> tuple[str, ...]:
    if isinstance(value, str) or not isinstance(value, Sequence) or not all(isinstance(name, str) for name in value):
        raise Error(f"""{source}: 'inputs' must be a list of names, as in: inputs = ["x", "mask"]""")
    inputs = tuple(normalise_text(name).strip() for name in value)
    if "x" not in inputs:
        raise Error(
            f"{source}: one of the inputs must be called x, got inputs = {list(inputs)}. "
            "To display another symbol for x, set it under [labels]."
        )
    return inputs


def _read_shape(name: str, size: Any, constants: Mapping[str, float], source: str) -> Shape:
    lengths = []
    for length in size if isinstance(size, list | tuple) and 0 < len(size) <= _MAX_RANK + 1 else [size]:
        if isinstance(length, str):
            value = constants.get(normalise_text(length), 0.0)
            length = int(value) if value.is_integer() else 0
        if isinstance(length, bool) or not isinstance(length, numbers.Integral) or int(length) < 1:
            raise Error(
                f"{source}, [sizes]: the size of {name} must be a positive integer, the name of such a "
                f"constant, or a list of these, got {size!r}."
            )
        lengths.append(int(length))
    return tuple(lengths)
