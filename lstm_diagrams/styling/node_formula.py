"""Print the formula of a node that stands for several operations, with a dot in place of its input."""

from collections.abc import Sequence, Set

from lstm_diagrams.ir.node import Node, Term
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.printer import ExpressionPrinter, Token

_WEIGHTED_SUM = "(weighted sum)"  # the identifier of a layer's sum, which the Σ beside the formula stands for
_DOT, _ENCLOSED_DOT = Token("template", r"{\cdot}"), Token("template", r"({\cdot})")
_SQUARED_NORM = Token("template", r"\lVert{\cdot}\rVert^{#1}", ([Token("number", "2")],))


def _simplify_member(node: Node) -> Node:
    """Return `node` with matrix terms replaced by one sum symbol, a ⊗ a by a power, and no block call."""
    if any(term.kind == "matrix" for term in node.terms):
        node = node._replace(terms=(Term(None, (_WEIGHTED_SUM,)),))
    if node.op == Op.MULTIPLY and len(set(node.operands)) == 1:
        node = node._replace(op=Op.POWER, operands=(node.operands[0], float(len(node.operands))))
    return node._replace(block_call=None)


def _replace_inputs(tokens: Sequence[Token], inputs: Set[str], is_delimited: bool = False) -> list[Token]:
    """Replace each of `inputs` in `tokens` with a placeholder dot, parenthesised unless delimited on both sides."""
    edge = "," if is_delimited else ""
    texts, replaced = [edge, *(token.text for token in tokens), edge], []
    for before, token, after in zip(texts, tokens, texts[2:], strict=False):
        if token.kind == "signal" and token.text in inputs:
            is_argument = before in ("(", ",", "negate") and after in (")", ",")
            is_first_addend = before == "(" and after in ("+", "-")
            replaced.append(_DOT if is_argument or is_first_addend else _ENCLOSED_DOT)
        else:
            arguments = (_replace_inputs(part, inputs, not token.text.startswith("#")) for part in token.arguments)
            replaced.append(token._replace(arguments=tuple(arguments)))
    return replaced


def print_formula(printer: ExpressionPrinter, signal: str, members: Set[str]) -> list[Token]:
    """Print the expression that `members` compute for `signal`. Inputs keep their symbols if dots are ambiguous."""
    nodes = {**printer.nodes, **{name: _simplify_member(printer.nodes[name]) for name in members}}
    nodes[_WEIGHTED_SUM] = Node(_WEIGHTED_SUM, Op.INPUT)
    inputs = {source for name in members for source in nodes[name].inputs} - {*members}
    node = nodes[signal]
    if node.op == Op.DOT and len(node.inputs) == 1 and node.inputs[0] in inputs:
        return [_SQUARED_NORM]
    if _WEIGHTED_SUM in inputs:
        inputs = {_WEIGHTED_SUM}
    is_symmetric = len(members) == 1 and len(node.operands) > 1 and node.operation.is_variadic and not node.signs
    if len(inputs) > 1 and not (is_symmetric and len(set(node.operands)) == len(node.operands)):
        inputs = set()
    formula_printer = printer._replace(
        nodes=nodes, is_inlined=lambda n: n.signal in members or (n.signal not in inputs and printer.is_inlined(n))
    )
    first, *others = _replace_inputs(formula_printer.print_expression(node), inputs)
    is_bare_call = first.kind == "function" and all(token == _DOT or token.text in ("(", ",", ")") for token in others)
    return [first] if is_bare_call else [first, *others]
