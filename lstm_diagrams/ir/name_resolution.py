"""Resolve the names in an expression, and expand its calls of blocks."""

from collections.abc import Collection, Mapping

from lstm_diagrams.common import limits
from lstm_diagrams.ir.declarations import Declarations
from lstm_diagrams.ir.expression import Equation, EquationError, Expression, resolve_function


class NameResolver:
    """Marks each name as a signal, a parameter or a constant, and replaces each function's spelling by its key."""

    def __init__(
        self, signal_names: Collection[str], blocks: Mapping[str, Equation], declarations: Declarations
    ) -> None:
        self._signal_names, self._blocks, self._declarations = signal_names, blocks, declarations
        self._call_stack: list[str] = []
        self._visit_count = 0

    def resolve_definition(self, block: Equation) -> Equation:
        """Return `block` with its body resolved for printing: its formal arguments stay symbols."""
        formals = {name: Expression("formal", name) for name in block.formals}
        return block._replace(expression=self._resolve_recursively(block.expression, formals))

    def resolve_expression(self, expression: Expression) -> Expression:
        """Return `expression` resolved. A call of a block becomes a "block" of its expanded body and its arguments."""
        resolved = self._resolve_recursively(expression, {})
        if self._blocks:
            self._check_size(resolved, 0)  # a substituted argument is shared, but later passes visit each use
        return resolved

    def _check_size(self, expression: Expression, depth: int) -> None:
        self._count_visit()
        if depth > limits.EXPANDED_NESTING:
            raise EquationError(f"the expanded blocks are nested deeper than the limit of {limits.EXPANDED_NESTING}.")
        for operand in expression.operands:
            self._check_size(operand, depth + 1)

    def _count_visit(self) -> None:
        self._visit_count += 1
        if self._visit_count > limits.EXPANDED_TERMS:
            raise EquationError(f"the blocks expand to more than the limit of {limits.EXPANDED_TERMS:,} terms.")

    def _resolve_recursively(
        self, expression: Expression, arguments: Mapping[str, Expression], depth: int = 0
    ) -> Expression:
        self._count_visit()
        if depth > limits.EXPANDED_NESTING:
            raise EquationError(f"the expression is nested deeper than the limit of {limits.EXPANDED_NESTING}.")
        if expression.kind in ("name", "previous"):
            return self._resolve_reference(expression, arguments)
        if expression.kind == "number":
            return expression
        operands = tuple(self._resolve_recursively(operand, arguments, depth + 1) for operand in expression.operands)
        if expression.kind != "call":
            return expression._replace(operands=operands)
        if expression.name in self._blocks:
            return self._expand_call(self._blocks[expression.name], operands, depth)
        return expression._replace(name=resolve_function(expression.name), operands=operands)

    def _resolve_reference(self, reference: Expression, arguments: Mapping[str, Expression]) -> Expression:
        name, declarations = reference.name, self._declarations
        if name in arguments:
            argument = arguments[name]
            if reference.kind == "name":
                return argument
            if argument.kind not in ("name", "previous", "formal"):
                raise EquationError(f"a block reads {name} at an earlier step, so pass the name of a signal for it.")
            kind = argument.kind if argument.kind == "formal" else reference.kind
            return argument._replace(kind=kind, lag=argument.lag + reference.lag)
        if name in self._signal_names:
            return reference
        if reference.kind == "name" and name in declarations.constants:
            return Expression("constant", name, number=declarations.constants[name])
        if reference.kind == "name" and name in declarations.parameter_kinds:
            return Expression("parameter", name)
        raise EquationError(f"unknown signal '{name}'. Define it with an equation, or declare it as an input.")

    def _expand_call(self, block: Equation, operands: tuple[Expression, ...], depth: int) -> Expression:
        if len(operands) != len(block.formals):
            usage = f"{block.name}({', '.join(block.formals)})"
            raise EquationError(f"{usage} takes {len(block.formals)} arguments, got {len(operands)}.")
        if block.name in self._call_stack:
            raise EquationError(f"the block {block.name} calls itself. Recursion is not supported: unroll the calls.")
        # A computed argument is wrapped, so that no node inside the block absorbs it.
        arguments = {
            formal: Expression("argument", block.name, (operand,)) if operand.operands else operand
            for formal, operand in zip(block.formals, operands, strict=True)
        }
        self._call_stack.append(block.name)
        body = self._resolve_recursively(block.expression, arguments, depth + 1)
        self._call_stack.pop()
        return Expression("block", block.name, (body, *operands))
