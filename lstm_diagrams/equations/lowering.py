"""Lower the text of equations to a cell: declare the parameters that letters imply, and call the builder."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.common.file_io import parse_toml
from lstm_diagrams.equations.declaration_tables import DECLARATION_KEYS, check_declared_names, read_declarations
from lstm_diagrams.equations.parser import normalise_text, parse_equations
from lstm_diagrams.ir.builder import CellBuilder, locate_errors
from lstm_diagrams.ir.cell import Cell, get_default_output
from lstm_diagrams.ir.declarations import Declarations, infer_parameter_kind
from lstm_diagrams.ir.expression import Equation, EquationError, Expression
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.operations import Op, find_function_name


def parse_cell(
    equations: str,
    name: str = "cell",
    output: str | None = "h",
    source: str = "equations",
    first_line: int = 1,
    declarations: Declarations | None = None,
) -> Cell:
    """Parse `equations`, which start at `first_line` of `source`. An `output` of None selects the default."""
    declarations = declarations or Declarations()
    if _is_latex(equations):
        return _lower_latex(equations, output, name, source, first_line, declarations)
    lower = partial(_lower_equations, name=name, source=source, first_line=first_line, declarations=declarations)
    try:
        cell = lower(equations, output)
    except Error as error:
        from lstm_diagrams.equations.subscript_hints import add_subscript_hint

        raise add_subscript_hint(error, normalise_text(equations), output, lower, source, first_line) from None
    check_declared_names(cell, declarations, source)
    return cell


def parse_cell_with_tables(equations: str, name: str, tables: Mapping[str, Any]) -> Cell:
    """Parse `equations` with the keys of a cell file in `tables`. Comment lines of TOML supply the missing keys."""
    if not isinstance(equations, str):
        raise Error(f"equations: expected a str, got {type(equations).__name__}. Write one equation per line.")
    commented: dict[str, Any] = {}
    for line in re.findall(rf"(?m)^[ \t]*# ((?:output|{'|'.join(DECLARATION_KEYS)}) = .*)$", equations):
        with suppress(Error):  # an ordinary comment
            commented |= parse_toml(line.strip(), "equations")
    tables = {**commented, **tables}
    output = normalise_text(str(tables["output"])) if "output" in tables else None
    return parse_cell(equations, name, output, declarations=read_declarations(tables, "equations"))


def _is_latex(text: str) -> bool:
    """Return whether `text` is LaTeX. Plain equations never contain its characters, and LaTeX has no `@`."""
    code = re.sub(r"[#%].*|@\{", "", text)
    return "@" not in code and bool(re.search(r"[\\$&]|[_^]\{", code))


def _lower_latex(
    text: str, output: str | None, name: str, source: str, first_line: int, declarations: Declarations
) -> Cell:
    from lstm_diagrams.equations.latex_lowering import parse_latex  # built-in cells do not need it

    definitions, declarations, notation_problem = parse_latex(text, source, first_line, declarations)
    cell = _build_cell(definitions, output, name, source, declarations)
    check_declared_names(cell, declarations, source)
    if notation_problem:
        hint = " In a cell file, the lines after a # are keys." if "#" in str(cell) else ""
        heading = f"{notation_problem}{hint} If this is the same cell, write:"
        raise Error("\n  ".join([heading, *str(cell).splitlines()]))
    return cell


def _lower_equations(
    text: str, output: str | None, name: str, source: str, first_line: int, declarations: Declarations
) -> Cell:
    return _build_cell(parse_equations(text, source, first_line), output, name, source, declarations)


def _build_cell(
    definitions: Sequence[Equation], output: str | None, name: str, source: str, declarations: Declarations
) -> Cell:
    if not definitions:
        raise Error(f"{source}: there are no equations. Write one such as: h = tanh(W @ x + U @ h[t-1] + b)")
    builder = CellBuilder(name, source, declarations)
    for signal, expression, location, formals in definitions:
        if formals:
            builder.define_block(signal, formals, expression, location)
        else:
            builder.define_signal(signal, expression, location)
    checker = _NameChecker(builder, definitions, declarations)
    for definition in definitions:
        with locate_errors(definition):
            checker.check_expression(definition.expression, definition)
    return builder.build(get_default_output(list(checker.signal_names)) if output is None else output)


class _NameChecker:
    """Declares the parameters that are implied by their initial letter, and rejects unknown names with a hint."""

    def __init__(self, builder: CellBuilder, definitions: Sequence[Equation], declarations: Declarations) -> None:
        self._builder = builder
        self.signal_names = dict.fromkeys([*declarations.inputs, *(d.name for d in definitions if not d.formals)])
        self._block_names = {definition.name for definition in definitions if definition.formals}
        self._declared_names = dict.fromkeys([*declarations.parameter_kinds, *declarations.constants])

    def check_expression(self, expression: Expression, definition: Equation, may_be_matrix: bool = False) -> None:
        name, matrix_count = expression.name, 0  # the first `matrix_count` operands may be implied matrices
        if expression.kind in ("name", "previous"):
            self._check_reference(expression, definition, may_be_matrix)
        elif expression.kind == "call" and name in self._block_names:
            matrix_count = len(expression.operands)
        elif expression.kind == "call":
            self._check_callee(name)
            matrix_count = 1 if find_function_name(name) in (Op.CONV, Op.CONV_VALID) else 0
        elif expression.kind == "transpose":
            matrix_count = 1
        elif expression.kind == "matmul":
            left, matrix_count = expression.operands[0], 1
            if (
                left.kind == "name"
                and not self._is_name_in_scope(left.name, definition)
                and not infer_parameter_kind(left.name)
            ):
                hint = self._suggest_name(left.name, definition)
                raise EquationError(f"the left of '@' must be a matrix (W, U, R, V, W_f, ...), as in W @ x. {hint}")
        for index, operand in enumerate(expression.operands):
            self.check_expression(operand, definition, index < matrix_count)

    def _is_name_in_scope(self, name: str, definition: Equation) -> bool:
        return name in self.signal_names or name in self._declared_names or name in definition.formals

    def _check_callee(self, name: str) -> None:
        if find_function_name(name):
            return
        if name in self.signal_names:
            raise EquationError(
                f"'{name}' is not a function. Write {get_delayed_name(name)} for the previous step's value."
            )
        if name in self._declared_names or infer_parameter_kind(name):
            raise EquationError(f"an operator is missing after '{name}'. Write W @ (...) or p * (...).")

    def _check_reference(self, reference: Expression, definition: Equation, may_be_matrix: bool) -> None:
        name, kind = reference.name, infer_parameter_kind(reference.name)
        if self._is_name_in_scope(name, definition):
            return
        if name in self._block_names:
            raise EquationError(f"'{name}' is a block, and needs its arguments. Write {name}(...).")
        if reference.kind == "previous" or not kind:
            raise EquationError(f"unknown name '{name}'. {self._suggest_name(name, definition)}")
        if kind == "matrix" and not may_be_matrix:
            raise EquationError(
                f"'{name}' is a matrix, and needs '@' and a vector. Write {name} @ x. "
                "To use it element-wise, declare it under [parameters]."
            )
        self._builder.declare_parameter(name, kind)

    def _suggest_name(self, name: str, definition: Equation) -> str:
        declaration = f"To keep the name, declare '{name}' under [parameters] or [constants]."
        for letter in (name[0], name[0].swapcase()):
            if infer_parameter_kind(letter) and len(name) <= 5:
                return f"Did you mean the parameter '{letter}_{name[1:].lstrip('_') or definition.name}'? {declaration}"
        known_names = [*self.signal_names, *self._declared_names]
        return (
            f"{suggest_name(name, known_names)} "
            f"A parameter's name is W, U, R, V, b or p, or one of them with '_' and more. {declaration}"
        )
