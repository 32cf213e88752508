"""Evaluate the key `panels` of a build file, such as "a | (b / c)". The text is parsed, never executed."""

import ast
from collections.abc import Callable

from lstm_diagrams.common.errors import Error

_MAX_LENGTH = 500


def list_panel_names(expression: str) -> list[str]:
    """Validate `expression`, and return the figure names in it."""
    return evaluate_panels(expression, lambda name: [name], lambda left, right, is_row: left + right)


def evaluate_panels[T](expression: str, get_panel: Callable[[str], T], combine: Callable[[T, T, bool], T]) -> T:
    """Fold `expression` with `combine`, whose last argument is true for | and false for /."""
    error = Error('expected the names of figures, joined by | (beside) and / (above), such as "a | (b / c)".')

    def evaluate_node(node: ast.expr) -> T:
        match node:
            case ast.Name(name):
                return get_panel(name)
            case ast.BinOp(left, ast.BitOr() | ast.Div() as operator, right):
                return combine(evaluate_node(left), evaluate_node(right), isinstance(operator, ast.BitOr))
        raise error

    if len(expression) > _MAX_LENGTH:
        raise error
    try:
        tree = ast.parse(expression.strip(), mode="eval")
    except SyntaxError:
        raise error from None
    return evaluate_node(tree.body)
