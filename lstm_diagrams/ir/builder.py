"""Build a cell from expressions. The parser, the model readers and every transform go through this module."""

import graphlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from lstm_diagrams.common.errors import Error
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.declarations import Declarations, ParameterKind, Shape
from lstm_diagrams.ir.expression import Equation, EquationError, Expression, make_reference
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.name_resolution import NameResolver
from lstm_diagrams.ir.node import get_delayed_name
from lstm_diagrams.ir.node_factory import NodeFactory
from lstm_diagrams.ir.operations import Op, find_function_name
from lstm_diagrams.ir.rank_inference import RankInference

_RESERVED_NAMES = {*FUNCTIONS, Op.MAX, Op.MIN}  # stored cell files may use the names of later functions for signals


class CellBuilder:
    """Collects declarations and equations, in any order. The same definitions always give the same `Cell` object."""

    def __init__(self, name: str, location: str = "", declarations: Declarations | None = None) -> None:
        self._name, self._location = name, location or name
        declarations = declarations or Declarations(inputs=())
        self._inputs = dict.fromkeys(declarations.inputs)
        self._parameter_kinds = dict(declarations.parameter_kinds)
        self._constants = dict(declarations.constants)
        self._shapes = dict(declarations.shapes)
        self._display_names = dict(declarations.display_names)
        self._typeset_names = declarations.typeset_names
        self._definitions: dict[str, Equation] = {}

    def declare_input(self, name: str, shape: Shape | None = None) -> Expression:
        """Declare the input `name`, and return a reference to it. x is the first input unless explicitly declared."""
        self._inputs[name] = None
        if shape:
            self.declare_shape(name, shape)
        return make_reference(name)

    def declare_parameter(self, name: str, kind: ParameterKind) -> Expression:
        """Declare the parameter `name`, and return a reference to it. A convolution kernel has the `kind` "matrix"."""
        self._parameter_kinds[name] = kind
        return make_reference(name)

    def declare_constant(self, name: str, value: float) -> Expression:
        """Declare the constant `name` with `value`, and return a reference to it."""
        self._constants[name] = float(value)
        return make_reference(name)

    def declare_shape(self, name: str, shape: Shape) -> None:
        """Set the leading axes of the signal or parameter `name`, or a kernel's spatial axes, to `shape`."""
        self._shapes[name] = tuple(shape)

    def declare_display_name(self, signal: str, text: str) -> None:
        """Set the display name of `signal` to `text`."""
        self._display_names[signal] = text

    def define_signal(self, name: str, expression: Expression, location: str = "") -> Expression:
        """Add the equation `name = expression`, and return a reference to the signal."""
        self._add_definition(Equation(name, expression, location or self._location))
        return make_reference(name)

    def define_block(self, name: str, formals: Sequence[str], body: Expression, location: str = "") -> None:
        """Add the block `name(*formals) = body`, which `make_call(name, ...)` then calls."""
        location = location or self._location
        used_names = {part.name for part in body.walk() if part.kind in ("name", "previous")}
        if len(set(formals)) < len(formals) or not used_names.issuperset(formals):
            raise Error(
                f"{location}: each argument of the block {name} must have a unique name and be used in its body, "
                f"got ({', '.join(formals)})."
            )
        self._add_definition(Equation(name, body, location, tuple(formals)))

    def _add_definition(self, definition: Equation) -> None:
        name, location = definition.name, definition.location
        for meaning, is_taken in (
            ("the input", name == "x"),
            ("an input", name in self._inputs),
            ("a function", name in _RESERVED_NAMES or (definition.formals and find_function_name(name) == name)),
            ("a parameter", name in self._parameter_kinds),
            ("a constant", name in self._constants),
        ):
            if is_taken:
                raise Error(f"{location}: '{name}' is {meaning} and cannot be defined. Use another name.")
        if name in self._definitions:
            first_line = self._definitions[name].location.rpartition(", ")[2]
            raise Error(f"{location}: '{name}' is already defined on {first_line}. Use another name.")
        self._definitions[name] = definition

    def build(self, output: str = "h", gates: frozenset[str] | None = None) -> Cell:
        """Return the cell. `gates` identifies its gates where the activations do not."""
        inputs = tuple(self._inputs) if "x" in self._inputs else ("x", *self._inputs)
        tables = (self._parameter_kinds, self._constants, self._shapes, self._display_names, self._typeset_names)
        frozen_tables = tuple(tuple(table.items()) for table in tables)
        definitions = tuple(self._definitions.values())
        return _build_cell(self._name, self._location, definitions, inputs, frozen_tables, output, gates)


@contextmanager
def locate_errors(equation: Equation) -> Iterator[None]:
    """Convert an `EquationError` to an `Error` that starts with the location of `equation`."""
    try:
        yield
    except EquationError as error:
        raise Error(f"{equation.location}: {error}") from None


@lru_cache(maxsize=256)  # analyses and layouts are cached by the cell's identity
def _build_cell(
    name: str,
    location: str,
    definitions: tuple[Equation, ...],
    inputs: tuple[str, ...],
    frozen_tables: tuple[Any, ...],
    output: str,
    gates: frozenset[str] | None,
) -> Cell:
    tables: list[Any] = [dict(items) for items in frozen_tables]
    declarations = Declarations(inputs, *tables)
    blocks = {definition.name: definition for definition in definitions if definition.formals}
    equations = {definition.name: definition for definition in definitions if not definition.formals}
    resolver = NameResolver({*inputs, *equations}, blocks, declarations)
    block_definitions = {}
    for definition in definitions:
        with locate_errors(definition):
            if definition.formals:
                block_definitions[definition.name] = resolver.resolve_definition(definition)
            else:
                equations[definition.name] = definition._replace(
                    expression=resolver.resolve_expression(definition.expression)
                )
    sorted_equations = _sort_topologically(equations)
    factory = NodeFactory(declarations, RankInference(sorted_equations, declarations))
    for equation in sorted_equations:
        with locate_errors(equation):
            factory.add_equation(equation)
    if output not in equations:
        hint = f'Name the output, as in: output = "{next(reversed(equations), "h")}"'
        raise Error(f"{location}: no equation defines the output '{output}'. {hint}")
    if "x" not in factory.nodes:
        raise Error(f"{location}: no equation reads the input, which is called x. Add a term such as W @ x.")
    if unread_inputs := [signal for signal in inputs if signal not in factory.nodes]:
        raise Error(f"{location}: no equation reads the input '{unread_inputs[0]}'. Use it, or remove it from inputs.")
    called = {part.name for equation in sorted_equations for part in equation.expression.walk() if part.kind == "block"}
    if uncalled := [block for block in blocks.values() if block.name not in called]:
        raise Error(f"{uncalled[0].location}: no equation calls the block {uncalled[0].name}. Call it, or remove it.")
    locations = {signal: equation.location for signal, equation in equations.items()}
    return Cell(name, factory.nodes, tuple(equations), output, gates, declarations, block_definitions, locations)


def _sort_topologically(equations: Mapping[str, Equation]) -> list[Equation]:
    dependencies = {
        name: [source for source in _list_references(equation.expression) if source in equations]
        for name, equation in equations.items()
    }
    try:
        return [equations[name] for name in graphlib.TopologicalSorter(dependencies).static_order()]
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise Error(
            f"{equations[cycle[1]].location}: there is a cycle within one step: {' -> '.join(cycle)}. "
            f"To read the previous step's value, write {get_delayed_name(cycle[0])}."
        ) from None


def _list_references(expression: Expression) -> Iterator[str]:
    """Yield the signals that `expression` reads at step t. Block arguments that are read only at t-1 are excluded."""
    if expression.kind == "name":
        yield expression.name
    for operand in expression.operands[:1] if expression.kind == "block" else expression.operands:
        yield from _list_references(operand)
