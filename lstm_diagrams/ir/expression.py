"""Expression trees: the input of the cell builder, whether they come from text, a model file or another cell."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self

from lstm_diagrams.common.errors import suggest_name
from lstm_diagrams.ir.convolution import Convolution
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.operations import OPERATIONS, evaluate_scalar, find_function_name, list_callable_names

type ExpressionKind = Literal[
    "number", "name", "previous", "call", "concat", "sum", "product", "quotient", "power", "matmul", "transpose",
    # After name resolution: a "block" holds its expanded body, then its arguments; an "argument" is one in a body.
    "parameter", "constant", "formal", "block", "argument",
]  # fmt: skip


class EquationError(Exception):
    """An invalid expression. The caller that knows its location converts it to an `Error`."""


class Expression(NamedTuple):
    kind: ExpressionKind
    name: str = ""  # of the signal, parameter or function
    operands: tuple[Expression, ...] = ()
    signs: tuple[int, ...] = ()  # of a sum's operands
    number: float = 0.0
    lag: int = 0  # how many steps back a name is read

    def walk(self) -> Iterator[Expression]:
        """Yield this expression and all its subexpressions, in pre-order."""
        yield self
        for operand in self.operands:
            yield from operand.walk()


class Equation(NamedTuple):
    name: str
    expression: Expression
    location: str  # the prefix of error messages
    formals: tuple[str, ...] = ()  # the names of the arguments, if it defines a block


class SymbolicNumber(float):
    """The value of an `expression` of named constants, such as sqrt(d), which is printed in its place."""

    expression: Expression

    def __new__(cls, value: float, expression: Expression) -> Self:
        number = super().__new__(cls, value)
        number.expression = expression
        return number

    def __reduce__(self) -> tuple[type, tuple[float, Expression]]:
        return type(self), (float(self), self.expression)


def make_number(value: float) -> Expression:
    """Return the literal `value`."""
    return Expression("number", number=float(value))


def make_reference(name: str) -> Expression:
    """Return a reference to the signal or parameter `name`."""
    return Expression("name", name)


def make_previous(state: str, lag: int = 1) -> Expression:
    """Return `state[t-lag]`."""
    return Expression("previous", state, lag=lag)


def make_sum(*addends: Expression, signs: Sequence[int] = ()) -> Expression:
    """Return the sum of `addends`, each times its entry in `signs`, which default to 1."""
    signs = tuple(signs) or (1,) * len(addends)
    return addends[0] if signs == (1,) else Expression("sum", operands=addends, signs=signs)


def make_product(*factors: Expression) -> Expression:
    """Return the elementwise product of `factors`."""
    return factors[0] if len(factors) == 1 else Expression("product", operands=factors)


def make_quotient(numerator: Expression, denominator: Expression) -> Expression:
    """Return `numerator / denominator`."""
    return Expression("quotient", operands=(numerator, denominator))


def make_power(base: Expression, exponent: Expression) -> Expression:
    """Return the elementwise `base^exponent`."""
    return Expression("power", operands=(base, exponent))


def make_transpose(operand: Expression) -> Expression:
    """Return `operand.T`."""
    return operand.operands[0] if operand.kind == "transpose" else Expression("transpose", operands=(operand,))


def make_concat(*parts: Expression) -> Expression:
    """Return `[a, b]`, or the only one of `parts`."""
    return parts[0] if len(parts) == 1 else Expression("concat", operands=parts)


def make_convolution(kernel: Expression, image: Expression, convolution: Convolution | None = None) -> Expression:
    """Return `conv(kernel, image)`, with the strides, dilations and padding of `convolution`."""
    if convolution is None:
        return make_call("conv", kernel, image)
    settings = (make_concat(*map(make_number, values)) for values in (convolution.strides, convolution.dilations))
    return make_call(convolution.op, kernel, image, *settings)


def make_matmul(matrix: Expression, *vectors: Expression) -> Expression:
    """Return `matrix @ vector`, or `matrix @ [a, b]` for several `vectors`."""
    return Expression("matmul", operands=(matrix, make_concat(*vectors)))


def make_call(function: str, *operands: Expression, settings: Sequence[float] = ()) -> Expression:
    """Return `function(*operands, *settings)`."""
    return Expression("call", function, (*operands, *map(make_number, settings)))


def flatten_sum(expression: Expression, sign: int = 1) -> Iterator[tuple[int, Expression]]:
    """Yield the sign and the expression of each addend of nested sums."""
    if expression.kind != "sum":
        yield sign, expression
    else:
        for operand_sign, operand in zip(expression.signs, expression.operands, strict=True):
            yield from flatten_sum(operand, sign * operand_sign)


def flatten_product(expression: Expression) -> list[Expression]:
    """List the factors of nested products."""
    if expression.kind != "product":
        return [expression]
    return [factor for operand in expression.operands for factor in flatten_product(operand)]


def fold_constant(expression: Expression) -> float | None:
    """Evaluate arithmetic on literals and named constants. Return None if `expression` contains anything else."""
    if expression.kind not in ("number", "constant", "sum", "product", "quotient", "power", "call", "argument"):
        return None
    values = []
    for operand in expression.operands:
        if (value := fold_constant(operand)) is None:
            return None
        values.append(value)
    is_symbolic = expression.kind == "constant" or any(isinstance(value, SymbolicNumber) for value in values)
    if expression.kind == "call":
        # A function of a literal stays a node, since its identifier is a key of stored traces.
        if not is_symbolic or expression.name not in FUNCTIONS or FUNCTIONS[expression.name].mixes_units:
            return None
        value = evaluate_scalar(expression.name, values[0], resolve_settings(expression.name, expression.operands[1:]))
    else:
        value = _evaluate_arithmetic(expression, values)
    if not math.isfinite(value):
        raise EquationError("a constant expression is infinite, undefined or divided by zero. Use a finite value.")
    return SymbolicNumber(value, expression) if is_symbolic else value


def _evaluate_arithmetic(expression: Expression, values: Sequence[float]) -> float:
    try:
        match expression.kind:
            case "sum":
                return sum(sign * addend for sign, addend in zip(expression.signs, values, strict=True))
            case "quotient":
                return values[0] / values[1]
            case "power":
                return math.pow(*values)
    except ArithmeticError, ValueError:
        return math.nan
    return math.prod(values) if values else expression.number


def resolve_function(spelling: str) -> str:
    """Return the key in `OPERATIONS` of the function that `spelling` names."""
    if name := find_function_name(spelling):
        return name
    if spelling.lower() == "ln":
        raise EquationError(f"unknown function '{spelling}'. Write ln for the logarithm, or LN for a layer norm.")
    raise EquationError(f"unknown function '{spelling}'. {suggest_name(spelling, list_callable_names())}")


def resolve_settings(function: str, arguments: Sequence[Expression]) -> tuple[float, ...]:
    """Validate the `arguments` that follow the operands of `function`, and append the remaining defaults."""
    operation = OPERATIONS[function]
    values = [*map(fold_constant, arguments), *list(operation.settings.values())[len(arguments) :]]
    settings = tuple(value if isinstance(value, float) else float(value) for value in values if value is not None)
    if not len(values) == len(settings) == len(operation.settings):
        required = [key for key, default in operation.settings.items() if default is None]
        usage = ", ".join([*"vwyz"[: operation.operand_count], *required])
        hint = ", with a number after each comma" if operation.settings else ""
        raise EquationError(f"write it as {function}({usage}){hint}.")
    if operation.settings_rule and not operation.settings_rule[0](*settings):
        raise EquationError(f"{function}({', '.join(['v', *operation.settings])}): {operation.settings_rule[1]}")
    return settings
