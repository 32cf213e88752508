"""The table of operations. A row gives an operation's shape rule, value, derivatives, notation and symbol.

No other module needs an operation's name to parse, size, compute, differentiate or print it.
"""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Final

from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.operation_spec import Operation
from lstm_diagrams.ir.tensor_operations import TENSOR_OPERATIONS


class Op:
    """The values of `Node.op`, and the keys of `OPERATIONS`, that other modules recognise as structure."""

    # Leaves and composite nodes, which have no row.
    INPUT: Final = "input"
    PARAMETER: Final = "parameter"
    DELAY: Final = "delay"
    LAYER: Final = "layer"
    FUNCTION: Final = "function"

    CONSTANT: Final = "constant"
    ADD: Final = "add"
    MULTIPLY: Final = "multiply"
    DIVIDE: Final = "divide"
    MAX: Final = "max"
    MIN: Final = "min"
    POWER: Final = "power"
    MATVEC: Final = "matvec"
    MATMUL: Final = "matmul"
    OUTER: Final = "outer"
    DOT: Final = "dot"
    # The `function` of a transposed matrix, and of a transposed vector.
    TRANSPOSE: Final = "transpose"
    ROW: Final = "row"
    # Only in the evaluator's primitives. In a cell, these are parts of layers and sums, or implicit.
    CONV: Final = "conv"
    CONV_VALID: Final = "conv_valid"
    BROADCAST: Final = "broadcast"
    SUBTRACT: Final = "subtract"
    NEGATE: Final = "negate"


def _get_selection_share(is_selected: Any, is_tied: Any) -> Any:
    """Return the partial derivative of max or min for one operand. Ties split the gradient, as in PyTorch."""
    return is_selected + 0.5 * is_tied


OPERATIONS: dict[str, Operation] = {
    **FUNCTIONS,
    **TENSOR_OPERATIONS,
    Op.CONSTANT: Operation("", lambda np, v: v, (lambda np, up, v, y: up,), syntax="literal"),
    Op.ADD: Operation(
        "+",
        lambda np, a, b: a + b,
        (lambda np, up, a, b, y: up, lambda np, up, a, b, y: up),
        syntax="signed_sum",
        is_variadic=True,
        kernels=(("add",),),
        negating_operands=(0, 1),
    ),
    Op.SUBTRACT: Operation(
        "-",
        lambda np, a, b: a - b,
        (lambda np, up, a, b, y: up, lambda np, up, a, b, y: -up),
        syntax="signed_sum",
        kernels=(("subtract",),),
        negating_operands=(0, 1),
    ),
    Op.NEGATE: Operation(
        "-",
        lambda np, v: -v,
        (lambda np, up, v, y: -up,),
        syntax="signed_sum",
        kernels=(("negative",),),
        negating_operands=(0,),
    ),
    Op.MULTIPLY: Operation(
        r"\times",
        lambda np, a, b: a * b,
        (lambda np, up, a, b, y: up * b, lambda np, up, a, b, y: up * a),
        syntax="infix",
        infix_sign="*",
        is_variadic=True,
        kernels=(("multiply",),),
        negating_operands=(0,),
    ),
    Op.DIVIDE: Operation(
        r"\div",
        lambda np, a, b: np.divide(a, b),
        (lambda np, up, a, b, y: np.divide(up, b), lambda np, up, a, b, y: np.divide(-up * y, b)),
        syntax="infix",
        infix_sign="/",
        nan_cause="zero divided by zero",
        kernels=(("divide",),),
    ),
    Op.MAX: Operation(
        r"\max",
        lambda np, a, b: np.maximum(a, b),
        (
            lambda np, up, a, b, y: up * _get_selection_share(a > b, a == b),
            lambda np, up, a, b, y: up * _get_selection_share(b > a, a == b),
        ),
        is_variadic=True,
    ),
    Op.MIN: Operation(
        r"\min",
        lambda np, a, b: np.minimum(a, b),
        (
            lambda np, up, a, b, y: up * _get_selection_share(a < b, a == b),
            lambda np, up, a, b, y: up * _get_selection_share(b < a, a == b),
        ),
        is_variadic=True,
    ),
    Op.POWER: Operation(
        r"\mathrm{pow}",
        lambda np, a, b: np.power(a, b),
        (
            lambda np, up, a, b, y: up * np.where(b == 0, 0, b * np.power(a, b - 1)),
            lambda np, up, a, b, y: up * np.where(y == 0, 0, y * np.log(a)),
        ),
        syntax="power",
        latex_template="#1^{#2}",
        nan_cause="a fractional power of a negative number",
        kernels=(("power",),),
    ),
}

# Matched whatever the letter case and underscores.
_ALIASES = {
    "σ": "sigmoid",
    "logistic": "sigmoid",
    "linear": "identity",
    "exponential": "exp",
    "swish": "silu",
    "hardswish": "hard_silu",
    "maximum": "max",
    "minimum": "min",
}
_CASE_SENSITIVE_ALIASES = {"ln": "log", "LN": "layer_norm"}

# The subset of NumPy that the functions need, for one Python number.
_SCALAR_NUMPY = SimpleNamespace(
    **{name: getattr(math, name) for name in ("tanh", "expm1", "log", "sqrt", "sin", "cos")},
    exp=lambda v: math.exp(v) if v < 709 else math.inf,
    abs=abs,
    maximum=max,
    minimum=min,
    logaddexp=lambda a, b: max(a, b) + math.log1p(math.exp(-abs(a - b))),
    where=lambda condition, if_true, if_false: if_true if condition else if_false,
    vectorize=lambda function, otypes: function,
)


def evaluate_scalar(function: str, v: float, settings: Sequence[float] = ()) -> float:
    """Evaluate `function` at the number `v` without NumPy. Return NaN where it is undefined.

    A softmax is evaluated against one other unit at zero, which makes it the sigmoid.
    """
    curve = {"softmax": "sigmoid", "log_softmax": "log_sigmoid", "sparsemax": "sparse_sigmoid"}.get(function, function)
    defaults = list(FUNCTIONS[curve].settings.values())[len(settings) :]
    try:
        return float(FUNCTIONS[curve].compute(_SCALAR_NUMPY, v, *settings, *defaults))
    except ValueError, ArithmeticError:
        return math.nan


def list_callable_names() -> list[str]:
    """List the operations that equations write as `name(...)`."""
    return [name for name, operation in OPERATIONS.items() if operation.syntax == "call"]


def find_function_name(spelling: str) -> str | None:
    """Return the table key for `spelling`, ignoring letter case and underscores: `LeakyReLU` is `leaky_relu`."""
    folded = spelling.lower().replace("_", "")
    names = {name.replace("_", ""): name for name in list_callable_names()}
    return names.get(folded) or _ALIASES.get(folded) or _CASE_SENSITIVE_ALIASES.get(spelling)
