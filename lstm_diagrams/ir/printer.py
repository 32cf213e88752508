"""Print nodes and expressions as tokens. Plain text, LaTeX and worked arithmetic all start from these."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, Protocol

from lstm_diagrams.ir.expression import Equation, Expression, SymbolicNumber
from lstm_diagrams.ir.node import Node, Operand, Term
from lstm_diagrams.ir.operations import OPERATIONS, Op

_SUM, _PRODUCT, _POWER, _ATOM = range(4)  # precedence levels
_SPACED_SIGNS = {"negate": "-", ",": ", ", **{sign: f" {sign} " for sign in "+-*/@"}}
_OPS_BY_KIND = {
    "product": Op.MULTIPLY,
    "quotient": Op.DIVIDE,
    "power": Op.POWER,
    "matmul": Op.MATVEC,
    "transpose": Op.TRANSPOSE,
}


class Token(NamedTuple):
    """A "symbol" is a constant or a block's formal argument. A "template" is LaTeX with #1, #2 for `arguments`."""

    kind: Literal["signal", "parameter", "symbol", "number", "function", "block", "sign", "template"]
    text: str
    arguments: tuple[list[Token], ...] = ()
    signal: str = ""  # of a "function": the node that applies it


class _Printed(NamedTuple):
    tokens: list[Token]
    precedence: int = _ATOM

    def enclose_below(self, min_precedence: int) -> list[Token]:
        return self.tokens if self.precedence >= min_precedence else _enclose_tokens(self.tokens)


class _Graph(Protocol):
    nodes: Mapping[str, Node]


def format_literal(value: float) -> str:
    """Format `value` as the shortest text that parses back to it."""
    return repr(float(value)).removesuffix(".0")


def _join_parts(parts: Iterable[list[Token]], separator: str) -> list[Token]:
    return [token for part in parts for token in (Token("sign", separator), *part)][1:]


def _enclose_tokens(tokens: list[Token], brackets: str = "()") -> list[Token]:
    return [Token("sign", brackets[0]), *tokens, Token("sign", brackets[1])]


def _print_call(callee: Token, arguments: Iterable[_Printed]) -> _Printed:
    return _Printed([callee, *_enclose_tokens(_join_parts((argument.tokens for argument in arguments), ","))])


def _print_list(items: Sequence[_Printed]) -> _Printed:
    return (
        items[0]
        if len(items) == 1
        else _Printed(_enclose_tokens(_join_parts((item.tokens for item in items), ","), "[]"))
    )


def _print_signed_sum(signs: Iterable[int], addends: Iterable[_Printed]) -> _Printed:
    tokens: list[Token] = []
    for sign, addend in zip(signs, addends, strict=True):
        if tokens:
            tokens.append(Token("sign", "+" if sign > 0 else "-"))
        elif sign < 0:
            tokens.append(Token("sign", "negate"))
        tokens += addend.enclose_below(_SUM if sign > 0 else _PRODUCT)
    return _Printed(tokens, _SUM)


def _is_matrix_term(node: Node | None) -> bool:
    """Return whether `node` is a layer whose sum is one added matrix product."""
    return node is not None and [(term.kind, term.sign) for term in node.terms] == [("matrix", 1)]


def _print_template(template: str, operands: Sequence[_Printed]) -> _Printed:
    """Substitute `operands` into `template`. Operands inside braces or bars are not parenthesised."""
    arguments, exposed_count = [], 0
    for (before, after), operand in zip(re.findall(r"([{|]?)#\d(\^?)", template), operands, strict=True):
        arguments.append(operand.enclose_below(_SUM if before else _ATOM if after else _POWER))
        exposed_count += not before
    return _Printed([Token("template", template, tuple(arguments))], (_ATOM, _POWER, _PRODUCT)[exposed_count])


class ExpressionPrinter(NamedTuple):
    """Prints the expressions of a graph. `is_inlined` selects the operands that are printed as their expression."""

    nodes: Mapping[str, Node]
    is_inlined: Callable[[Node], bool] = lambda node: not node.is_named
    uses_templates: bool = False  # print roots, powers and products as a paper does
    is_expanded: bool = False  # print the inside of a block and the value of a constant, not their names
    is_scalar: Callable[[Operand], bool] = lambda operand: False  # selects the factors that need no product sign

    def print_expression(self, node: Node) -> list[Token]:
        """Print the right side of the equation of `node`."""
        return self._print_node(node).tokens

    def print_operand(self, operand: Operand) -> list[Token]:
        """Print `operand`, which is a signal or a number."""
        return self._print_operand(operand).tokens

    def print_product(self, operands: Sequence[Operand]) -> list[Token]:
        """Print the elementwise product of `operands`."""
        return self._print_product(operands).tokens

    def print_weighted_sum(self, node: Node) -> list[Token]:
        """Print the pre-activation of the layer `node`."""
        return _print_signed_sum((term.sign for term in node.terms), map(self._print_term, node.terms)).tokens

    def print_activation(self, node: Node, argument: list[Token]) -> list[Token]:
        """Wrap `argument` in the clip and the activation of the layer `node`."""
        return self._print_activation(node, _Printed(argument, _SUM)).tokens

    def print_block_definition(self, block: Equation) -> tuple[list[Token], list[Token]]:
        """Print the two sides of the definition `block`."""
        formals = (_Printed([Token("symbol", formal)]) for formal in block.formals)
        return _print_call(Token("block", block.name), formals).tokens, self._print_tree(block.expression).tokens

    def _print_node(self, node: Node) -> _Printed:
        if node.is_leaf:
            return _Printed([Token("parameter" if node.op == Op.PARAMETER else "signal", node.signal)])
        if node.block_call and not self.is_expanded:
            return _print_call(Token("block", node.block_call.name), map(self._print_tree, node.block_call.arguments))
        if node.op == Op.LAYER:
            return self._print_activation(node, _Printed(self.print_weighted_sum(node), _SUM))
        if node.op == Op.MULTIPLY:
            return self._print_product(node.operands)
        operands = [self._print_operand(operand) for operand in node.operands]
        if node.op == Op.ADD:
            return _print_signed_sum(node.signs, operands)
        if self.uses_templates and node.op == Op.DIVIDE and _is_matrix_term(self.nodes.get(str(node.operands[0]))):
            operands[0] = operands[0]._replace(precedence=_PRODUCT)  # W x/√d needs no parentheses
        return self._print_operation(node.function or node.op, [*operands, *self._print_settings(node)], node.signal)

    def _print_product(self, operands: Sequence[Operand]) -> _Printed:
        """Print the product of `operands`, scalars first and juxtaposed. A numeric factor keeps an explicit `*`."""
        first, *others = sorted(operands, key=lambda operand: not self.is_scalar(operand))
        printed = self._print_operand(first)
        if not others:
            return printed
        is_negative = self.is_scalar(first) and [token.kind for token in printed.tokens] == ["number"]
        is_negative = is_negative and printed.precedence == _SUM
        tokens = printed.tokens if is_negative else printed.enclose_below(_PRODUCT)
        for previous, operand in pairwise((first, *others)):
            factor = self._print_operand(operand).enclose_below(_POWER)
            is_juxtaposed = self.is_scalar(previous) and factor[0].kind != "number" and Token("sign", "/") not in tokens
            tokens = [*tokens, Token("sign", "" if is_juxtaposed else "*"), *factor]
        return _Printed(tokens, _SUM if is_negative else _PRODUCT)

    def _print_operation(self, op: str, arguments: Sequence[_Printed], signal: str = "") -> _Printed:
        operation, (first, *others) = OPERATIONS[op], arguments
        if self.uses_templates and operation.latex_template and len(arguments) == operation.operand_count:
            return _print_template(operation.latex_template, arguments)
        match operation.syntax:
            case "infix":
                parts = [first.enclose_below(_PRODUCT), *(other.enclose_below(_POWER) for other in others)]
                return _Printed(_join_parts(parts, operation.infix_sign), _PRODUCT)
            case "matrix_product":
                return _Printed(_join_parts((part.enclose_below(_POWER) for part in arguments), "@"), _PRODUCT)
            case "power":
                return _Printed(_join_parts((part.enclose_below(_ATOM) for part in arguments), "^"), _POWER)
            case "transpose":
                return _Printed([*first.enclose_below(_ATOM), Token("sign", ".T")], _POWER)
            case "literal":
                return _Printed(first.tokens)
        return _print_call(Token("function", op, signal=signal), arguments)

    def _print_activation(self, node: Node, argument: _Printed) -> _Printed:
        if node.clip:
            argument = self._print_operation("clip", [argument, *map(self._print_operand, node.clip)])
        return (
            self._print_operation(node.function, [argument, *self._print_settings(node)], node.signal)
            if node.function
            else argument
        )

    def _print_operand(self, operand: Operand) -> _Printed:
        if isinstance(operand, str):
            node = self.nodes[operand]
            return self._print_node(node) if self.is_inlined(node) else _Printed([Token("signal", operand)])
        if isinstance(operand, SymbolicNumber) and not self.is_expanded:
            return self._print_tree(operand.expression)
        return _Printed([Token("number", format_literal(operand))], _SUM if operand < 0 else _ATOM)

    def _print_settings(self, node: Node) -> list[_Printed]:
        """Print the settings of `node`, without trailing defaults."""
        settings, defaults = list(node.settings), list(node.operation.settings.values())
        while settings and settings[-1] == defaults[len(settings) - 1]:
            settings.pop()
        return [self._print_operand(setting) for setting in settings]

    def _print_term(self, term: Term) -> _Printed:
        sources = [self._print_operand(source) for source in term.sources]
        if term.weight is None:
            return sources[0]
        weight = _Printed([Token("parameter", term.weight)])
        if not sources:
            return weight
        if term.convolution is None:
            return self._print_operation(
                Op.MATVEC if term.kind == "matrix" else Op.MULTIPLY, [weight, _print_list(sources)]
            )
        settings = [term.convolution.strides, term.convolution.dilations]
        while settings and set(settings[-1]) == {1}:
            settings.pop()
        lists = (values if len(set(values)) > 1 else values[:1] for values in settings)
        printed_settings = (_print_list([self._print_operand(value) for value in values]) for values in lists)
        return self._print_operation(term.convolution.op, [weight, _print_list(sources), *printed_settings])

    def _print_tree(self, expression: Expression) -> _Printed:
        """Print the resolved `expression`, which has no graph nodes: a constant, or a block's body or argument."""
        name = f"{expression.name}[t-{expression.lag}]" if expression.lag else expression.name
        operands = expression.operands[1:] if expression.kind == "block" else expression.operands
        parts = [self._print_tree(operand) for operand in operands]
        match expression.kind:
            case "number":
                return self._print_operand(expression.number)
            case "name" | "previous":
                return _Printed([Token("signal", name)])
            case "parameter":
                return _Printed([Token("parameter", name)])
            case "constant" | "formal":
                return _Printed([Token("symbol", name)])
            case "concat" | "argument":
                return _print_list(parts)
            case "sum":
                return _print_signed_sum(expression.signs, parts)
            case "block":
                return _print_call(Token("block", name), parts)
        return self._print_operation(_OPS_BY_KIND.get(expression.kind, name), parts)


def format_tokens(tokens: Iterable[Token]) -> str:
    """Format `tokens` in the language of cell files."""
    return "".join(
        _SPACED_SIGNS.get(token.text, token.text) if token.kind == "sign" else token.text for token in tokens
    )


def format_equation(cell: _Graph, name: str) -> str:
    """Format the equation of the signal `name` in the language of cell files."""
    return f"{name} = {format_tokens(ExpressionPrinter(cell.nodes).print_expression(cell.nodes[name]))}"


def format_block_definition(block: Equation) -> str:
    """Format the definition `block` in the language of cell files."""
    return " = ".join(map(format_tokens, ExpressionPrinter({}).print_block_definition(block)))


def get_sum_identifier(cell: _Graph, layer: str) -> str:
    """Return the identifier of the pre-activation of `layer`, which is its expression."""
    return format_tokens(ExpressionPrinter(cell.nodes).print_weighted_sum(cell.nodes[layer]))
