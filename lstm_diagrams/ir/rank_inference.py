"""Infer how many axes each expression has, and from that what each `@` and `.T` means."""

from collections.abc import Sequence

from lstm_diagrams.ir.declarations import Declarations
from lstm_diagrams.ir.expression import Equation, EquationError, Expression, make_matmul
from lstm_diagrams.ir.operations import OPERATIONS, Op


class RankInference:
    """The ranks of the resolved `equations`, which are in topological order. A number has rank 0."""

    def __init__(self, equations: Sequence[Equation], declarations: Declarations) -> None:
        self._declarations = declarations
        self.ranks = {name: len(shape) for name, shape in declarations.shapes.items()}
        for _ in equations:  # a delay precedes its state, so iterate to a fixed point
            previous_ranks = dict(self.ranks)
            for equation in equations:
                declared_rank = len(declarations.shapes.get(equation.name, (0,)))
                if (
                    rank := max(declared_rank, self.infer_rank(equation.expression))
                ) > 1 or equation.name in self.ranks:
                    self.ranks[equation.name] = rank
            if self.ranks == previous_ranks:
                break

    def infer_rank(self, expression: Expression) -> int:
        """Return the number of axes of `expression`."""
        name, operands = expression.name, expression.operands
        match expression.kind:
            case "name" | "previous":
                return self.ranks.get(name, 1)
            case "parameter":
                return self._declarations.get_parameter_rank(name, self._declarations.parameter_kinds[name])
            case "transpose":
                return 2
            case "block":
                return self.infer_rank(operands[0])
            case "matmul":
                left, right = operands
                if self._is_row(right):
                    return 2
                return 1 if self._is_row(left) else max(1, min(self.infer_rank(left), self.infer_rank(right)))
            case "call" if name in (Op.CONV, Op.CONV_VALID):
                operands = operands[1:2]
            case "call" if rank := OPERATIONS[name].result_rank:
                return rank
        return max(map(self.infer_rank, operands), default=0)

    def _is_row(self, expression: Expression) -> bool:
        return expression.kind == "transpose" and self.infer_rank(expression.operands[0]) <= 1

    def select_operations(self, expression: Expression) -> Expression:
        """Return `expression` with each `@` and `.T` replaced by a call. Only parameter @ vector stays "matmul"."""
        if not expression.operands:
            return expression
        if expression.kind == "matmul":
            return self._select_product(*expression.operands)
        if expression.kind == "transpose":
            return self._make_call(Op.ROW if self._is_row(expression) else Op.TRANSPOSE, *expression.operands)
        if expression.kind == "block":  # its arguments are only printed
            return expression._replace(
                operands=(self.select_operations(expression.operands[0]), *expression.operands[1:])
            )
        return expression._replace(operands=tuple(map(self.select_operations, expression.operands)))

    def _make_call(self, op: str, *operands: Expression) -> Expression:
        return Expression("call", op, tuple(map(self.select_operations, operands)))

    def _select_product(self, left: Expression, right: Expression) -> Expression:
        left_rank, right_rank = self.infer_rank(left), self.infer_rank(right)
        if self._is_row(left):
            left, left_rank = left.operands[0], 1
            if right_rank <= 1:
                return self._make_call(Op.DOT, left, right)
        if left_rank == 1 and self._is_row(right):
            return self._make_call(Op.OUTER, left, right.operands[0])
        if left_rank == 1 and right_rank == 2:
            is_transposed = right.kind == "transpose"
            matrix = right.operands[0] if is_transposed else Expression("transpose", operands=(right,))
            return self._select_product(matrix, left)
        if left_rank != 2:
            raise EquationError(
                "the left of '@' must be a matrix (W, U, R, V, W_f, ...), as in W @ x. "
                "For two vectors, write dot(a, b) or outer(a, b)."
            )
        if right.kind == "matmul" and self._is_row(right.operands[1]):  # the parser groups S @ k @ k.T from the right
            column, row = right.operands
            return self._select_product(make_matmul(left, column), row)
        if left.kind == "parameter" and right_rank <= 1:
            return make_matmul(left, self.select_operations(right))
        return self._make_call(Op.MATVEC if right_rank <= 1 else Op.MATMUL, left, right)
