"""The type of a row in the table of operations."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

type Syntax = Literal["call", "infix", "matrix_product", "power", "transpose", "signed_sum", "literal"]
type Kernel = tuple[str, *tuple[float, ...]]  # a NumPy ufunc's name, and constants to pass after the operands


class Operation(NamedTuple):
    """Everything that shape inference, the printer and the evaluator know about one operation.

    The callables take `np` first, so that a figure without values never imports NumPy. An array has any batch axes,
    or none, before the axes of its signal. Every operation propagates NaN.
    """

    latex: str  # the symbol in equations and on nodes
    compute: Callable[..., Any]  # (np, *operands, *settings) -> result
    # One per operand: (np, upstream, *operands, result, *settings). None for an operand that is always a weight.
    derivatives: tuple[Callable[..., Any] | None, ...]
    settings: Mapping[str, float | None] = {}  # the numbers after the operands; None where there is no default
    settings_rule: tuple[Callable[..., bool], str] | None = None  # a predicate on the settings, and its message
    # The shape rule, as in numpy.einsum, where "1" is an axis of length 1; "" for elementwise with broadcasting.
    # With "...", the callables get the operand's rank as a last setting.
    signature: str = ""
    length_divisor: Callable[..., int] | None = None  # (*settings) -> the operand's first axis over the result's
    syntax: Syntax = "call"
    infix_sign: str = ""
    latex_template: str = ""  # how a paper writes it, with #1 and #2 for the operands
    is_variadic: bool = False  # a node may have more operands, which are folded from the left
    mixes_units: bool = False  # an entry of the result depends on other entries: the operation is not elementwise
    can_gate: bool = False  # the result, used as a factor, is a gate
    nan_cause: str = ""  # how finite operands give NaN
    # Optional, for the speed of the time loop:
    kernels: tuple[Kernel, ...] = ()  # ufuncs that give the result when each is applied to that of the one before
    negating_operands: tuple[int, ...] = ()  # negating all the operands at these indices negates the result

    @property
    def operand_count(self) -> int:
        """The number of operands that `compute` takes."""
        return len(self.derivatives)

    @property
    def operand_axes(self) -> list[str]:
        """The letters of each operand's axes in `signature`."""
        return self.signature.partition("->")[0].split(",")

    @property
    def result_axes(self) -> str:
        """The letters of the result's axes in `signature`."""
        return self.signature.partition("->")[2]

    @property
    def result_rank(self) -> int:
        """The number of axes of the result, or 0 if that depends on the operands."""
        return 0 if "..." in self.signature else len(self.result_axes)
