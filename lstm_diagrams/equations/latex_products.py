"""Resolve the products of a LaTeX syntax tree by the forms of their factors, as in linear algebra."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.equations.latex_parser import LatexNode
from lstm_diagrams.equations.latex_tokens import LatexError
from lstm_diagrams.ir.expression import (
    Expression,
    make_call,
    make_matmul,
    make_product,
    make_sum,
    make_transpose,
)

# A "weight" is a learned matrix. A "row" and a "diagonal" hold the expression of their vector.
# A "linear" value is a sum of operators, such as I - k k^T, which is multiplied out where it is applied.
type Form = Literal["scalar", "vector", "row", "matrix", "weight", "identity", "diagonal", "linear"]
type SignedChain = tuple[int, tuple[Value, ...]]


class Value(NamedTuple):
    expression: Expression
    form: Form
    node: LatexNode
    addends: tuple[SignedChain, ...] = ()  # of a "linear" value
    is_one_row: bool = False  # of a weight

    @property
    def operand(self) -> Expression:
        """The expression to use in arithmetic with a matrix."""
        return make_transpose(self.expression) if self.form == "row" else self.expression


def join_forms(values: Sequence[Value]) -> tuple[list[Expression], Form]:
    """Return the operands and the form of an elementwise operation on `values`."""
    forms = {value.form for value in values} - {"scalar"}
    if operator := next((value for value in values if value.form in ("identity", "diagonal", "linear")), None):
        raise LatexError("I and diag are supported only in a product with a vector or a matrix.", operator.node.start)
    if forms in ({"row"}, {"vector"}, set()):
        return [value.expression for value in values], forms.pop() if forms else "scalar"
    return [value.operand for value in values], "matrix"


class ProductResolver:
    """Multiplies juxtaposed values. It records an ambiguity and continues, because the forms may not be final."""

    def __init__(self, text: str, signal_forms: Mapping[str, Form], state_names: Collection[str]) -> None:
        self._text, self._state_names = text, state_names
        self._signal_forms = signal_forms
        self.problems: list[LatexError] = []
        self.has_row_product = False  # a vector stands left of a weight, as in x W
        self.current_letter = ""  # of the signal whose equation is being resolved

    def quote_source(self, first: LatexNode, last: LatexNode | None = None) -> str:
        """Return the source from the start of `first` to the end of `last`."""
        nodes = (first, last or first)
        return self._text[min(node.start for node in nodes) : max(node.end for node in nodes)]

    def report_ambiguity(self, first: LatexNode, last: LatexNode, readings: Mapping[str, str], hint: str = "") -> None:
        """Record that the source from `first` to `last` has several `readings`: each a meaning and its LaTeX."""
        start, end = min(first.start, last.start), max(first.end, last.end)
        before, after = self._text[:start].rpartition("\n")[2], self._text[end:].partition("\n")[0]
        lines = [f"'{self.quote_source(first, last)}' is ambiguous.{f' {hint}' if hint else ''}"]
        for meaning, latex in readings.items():
            lines += [f"For {meaning}, write:", f"  {(before + latex + after).strip()}"]
        self.problems.append(LatexError("\n".join(lines), start))

    def multiply_chain(self, factors: Sequence[Value], node: LatexNode) -> Value:
        """Return the product of the juxtaposed `factors`."""
        if all(factor.form != "linear" for factor in factors):
            return self._multiply_plain_chain([f for f in factors if f.form != "identity"] or factors[:1], node)
        chains: list[SignedChain] = [(1, ())]
        for factor in factors:
            addends = factor.addends or ((1, (factor,)),)
            chains = [(sign * inner_sign, chain + inner) for sign, chain in chains for inner_sign, inner in addends]
            if len(chains) > limits.NESTING:
                raise LatexError(
                    f"this product has more than {limits.NESTING} terms. Move a subexpression to its own equation.",
                    node.start,
                )
        if all(factor.form in ("scalar", "linear") for factor in factors):
            return Value(factors[0].expression, "linear", node, tuple(chains))
        operands, form = join_forms([self.multiply_chain(chain, node) for _, chain in chains])
        return Value(make_sum(*operands, signs=[sign for sign, _ in chains]), form, node)

    def _multiply_plain_chain(self, factors: Sequence[Value], node: LatexNode) -> Value:
        factors = list(factors)
        for index in reversed(range(len(factors) - 1)):
            if factors[index].form == "weight":
                factors[index:] = self._apply_weight(factors[index], factors[index + 1 :])
        result, previous = factors[0], factors[0]
        for factor in factors[1:]:
            result, previous = self._multiply_pair(result, factor, previous), factor
        return result._replace(node=node) if len(factors) > 1 or result.node.kind == "chain" else result

    def _apply_weight(self, weight: Value, rest: Sequence[Value]) -> list[Value]:
        """Return the factors that remain after `weight` is applied to the first vector of `rest`."""
        count = next((index + 1 for index, value in enumerate(rest) if value.form == "vector"), len(rest))
        span = LatexNode("chain", *_get_span(weight.node, rest[count - 1].node))
        operand = self._multiply_plain_chain(rest[:count], span)
        if count < len(rest) and rest[count].form == "vector":
            matrix, first = self.quote_source(weight.node), self.quote_source(rest[0].node, rest[count - 1].node)
            second = self.quote_source(rest[count].node)
            self.report_weight_scope(weight.node, rest[count].node, matrix, first, r"\odot", second)
        self._check_concatenation(rest[0])
        form: Form = "vector" if operand.form in ("vector", "scalar") else "matrix"
        form = "scalar" if weight.is_one_row and form == "vector" else form
        return [Value(make_matmul(weight.expression, operand.operand), form, span), *rest[count:]]

    def _check_concatenation(self, operand: Value) -> None:
        """Report an ambiguity if `operand` is (a ⊕ b) or [a b], either of which may denote a concatenation."""
        if operand.node.kind != "group":
            return
        inner, source = operand.node.children[0], self.quote_source(operand.node)
        parts = [self.quote_source(child) for child in inner.children]
        if inner.kind == "sum" and re.search(r"\\oplus|⊕", source):
            other_reading = {"a sum": f"({' + '.join(parts)})"}
        elif inner.kind == "chain" and source.endswith("]") and operand.expression.kind == "product":
            other_reading = {"a product": f"({self.quote_source(inner)})"}
        else:
            return
        self.report_ambiguity(operand.node, operand.node, {"a concatenation": f"[{', '.join(parts)}]", **other_reading})

    def report_weight_scope(
        self, start: LatexNode, end: LatexNode, matrix: str, first: str, sign: str, second: str
    ) -> None:
        """Record that `matrix` may multiply `first` alone, or its product with `second`."""
        readings = {
            f"{matrix} times the whole product": f"{matrix} ({first} {sign} {second})",
            f"{matrix} times {first} alone": f"({matrix} {first}) {sign} {second}",
        }
        self.report_ambiguity(start, end, readings)

    def _multiply_pair(self, left: Value, right: Value, previous: Value) -> Value:
        """Multiply `left`, whose last factor is `previous`, by `right`."""
        a, b = left.expression, right.expression
        span = LatexNode("chain", *_get_span(left.node, right.node))
        match left.form, right.form:
            case ("scalar", form) | (form, "scalar"):
                return Value(make_product(a, b), "matrix" if form == "weight" else form, span)
            case "diagonal", "vector" | "matrix" | "diagonal":
                return Value(make_product(a, b), right.form, span)
            case "matrix", "diagonal":
                return Value(make_product(a, make_transpose(b)), "matrix", span)
            case "row", "diagonal":
                return Value(make_product(a, b), "row", span)
            case "vector", "row":
                return Value(make_call("outer", a, b), "matrix", span)
            case "row", "vector":
                if self._is_capital(right) and b.name in self._state_names:
                    self._report_elementwise(left, right)
                return Value(make_call("dot", a, b), "scalar", span)
            case "row", "matrix" | "weight":
                return Value(make_matmul(make_transpose(b), a), "row", span)
            case "matrix", "vector" | "matrix" | "weight":
                return Value(make_matmul(a, b), "vector" if right.form == "vector" else "matrix", span)
            case "vector", "vector":
                is_own_memory = right.node.symbol.letter == self.current_letter  # as in f_t C_{t-1}
                may_be_matrix = self._is_capital(previous) or (self._is_capital(right) and not is_own_memory)
                if may_be_matrix or "matrix" in self._signal_forms.values():
                    self._report_elementwise(left, right)
                return Value(make_product(a, b), "vector", span)
        self.has_row_product |= right.form == "weight" and right.node.symbol.letter in tuple("WURV")
        self._report_elementwise(left, right)
        return Value(make_product(left.operand, right.operand), "matrix", span)

    def _is_capital(self, value: Value) -> bool:
        letter = value.node.symbol.letter
        return len(letter) == 1 and letter.isupper()

    def _report_elementwise(self, left: Value, right: Value) -> None:
        first, second = (self.quote_source(v.node) for v in sorted((left, right), key=lambda value: value.node.start))
        readings = {"an elementwise product": rf"{first} \odot {second}"}
        if left.form == right.form == "vector":
            readings["a dot product"] = rf"({first})^\top {second}"
        if (left.form, right.form) == ("vector", "matrix") and right.node.symbol.letter not in (
            "",
            self.current_letter,
        ):
            readings["a row vector times a matrix"] = rf"{second}^\top {first}"
        vectors = [value for value in (left, right) if value.form == "vector" and value.node.kind == "symbol"]
        hints = [
            f"If {v.expression.name} is one number, add {v.expression.name} = 1 under [sizes]." for v in vectors[:1]
        ]
        if any(map(self._is_capital, vectors)):
            hints.append(r"A matrix signal is made of outer products, written v k^\top.")
        self.report_ambiguity(left.node, right.node, readings, " ".join(hints))


def _get_span(first: LatexNode, second: LatexNode) -> tuple[int, int]:
    return min(first.start, second.start), max(first.end, second.end)
