"""Convert LaTeX syntax trees to expressions, tracking whether each value is a scalar, a vector or a matrix."""

import re
from collections.abc import Sequence

from lstm_diagrams.equations.latex_names import BOLD_FONTS
from lstm_diagrams.equations.latex_parser import LatexNode
from lstm_diagrams.equations.latex_products import Form, ProductResolver, SignedChain, Value, join_forms
from lstm_diagrams.equations.latex_scope import LatexDefinition, LatexScope
from lstm_diagrams.equations.latex_tokens import LatexError
from lstm_diagrams.ir.declarations import Declarations
from lstm_diagrams.ir.expression import (
    Expression,
    make_call,
    make_concat,
    make_convolution,
    make_number,
    make_power,
    make_previous,
    make_product,
    make_quotient,
    make_reference,
    make_sum,
    make_transpose,
)

_FORMS_BY_FUNCTION: dict[str, Form] = {
    **dict.fromkeys(("dot", "sum", "mean"), "scalar"),
    **dict.fromkeys(("conv", "conv_valid"), "vector"),
    "outer": "matrix",
    "diag": "diagonal",
}
_OPERATOR_FORMS = ("identity", "diagonal", "linear", "weight")


class ExpressionResolver(ProductResolver):
    """One pass over the definitions, which updates `forms`. With `uses_rows`, each product is read transposed."""

    def __init__(
        self,
        definitions: Sequence[LatexDefinition],
        scope: LatexScope,
        declarations: Declarations,
        text: str,
        forms: dict[str, Form],
        uses_rows: bool,
    ) -> None:
        symbols = (node.symbol for definition in definitions for node in definition.tree.list_symbols())
        super().__init__(text, forms, {symbol.identifier for symbol in symbols if symbol.time_offset})
        self._scope, self._declarations, self._forms, self._uses_rows = scope, declarations, forms, uses_rows
        self._has_images = len(declarations.shapes.get("x", ())) > 1
        self._has_odot = any(sign in text for sign in (r"\odot", "⊙", r"\circ"))
        self._block_names = [definition.symbol.identifier for definition in definitions if definition.formals]
        self._formals: tuple[str, ...] = ()
        self.row_offset: int | None = None  # of the first equation that shows row vectors

    def resolve_definition(self, definition: LatexDefinition) -> Expression:
        symbol, self._formals, self.current_letter = definition.symbol, definition.formals, definition.symbol.letter
        try:
            value = self._resolve_node(definition.tree)
            self._join_forms([value])  # rejects I and diag
        except LatexError as error:  # a later pass may know better forms
            self.problems.append(error)
            value = Value(make_number(0), "vector", definition.tree)
        name = symbol.identifier if definition.formals else self._scope.get_signal_name(symbol)
        self._forms[name] = "matrix" if value.form in ("row", "weight") else value.form
        # k^T v is a number for column vectors, and for row vectors the matrix that a memory S gains.
        may_be_matrix = symbol.letter.isupper() or any(font in symbol.base for font in BOLD_FONTS)
        if may_be_matrix and symbol.identifier in self._state_names and value.expression.kind == "sum":
            self.has_row_product |= any(map(_is_dot_product, value.expression.operands))
        if self.has_row_product and self.row_offset is None:
            self.row_offset = definition.start
        return value.operand

    def _resolve_node(self, node: LatexNode) -> Value:
        match node.kind:
            case "number":
                return Value(make_number(float(node.text)), "scalar", node)
            case "symbol":
                return self._resolve_symbol(node)
            case "group":
                return self._resolve_node(node.children[0])._replace(node=node)
            case "chain":
                return self.multiply_chain(self._resolve_factors(node), node)
            case "product":
                return self._resolve_product(node)
            case "sum":
                return self._resolve_sum(node)
            case "transpose":
                return self._resolve_transpose(node)
        values = [self._resolve_node(child) for child in node.children]
        if node.kind == "call" and node.text in (*self._block_names, "conv", "conv_valid"):  # these take weights
            values = [value._replace(form="vector") if value.form == "weight" else value for value in values]
        operands, form = self._join_forms(values)
        if node.kind == "power":
            return Value(make_power(*operands), form, node)
        if node.kind == "list":
            return Value(
                make_concat(*(value.expression for value in values)), "row" if form == "row" else "vector", node
            )
        if node.text == "norm":
            return Value(make_call("sqrt", make_call("sum", make_power(operands[0], make_number(2)))), "scalar", node)
        if node.text == "diag" and len(operands) == 1:
            return Value(operands[0], "diagonal", node)
        form = _FORMS_BY_FUNCTION.get(node.text) or self._forms.get(node.text, form)
        return Value(make_call(node.text, *operands), form, node)

    def _join_forms(self, values: Sequence[Value]) -> tuple[list[Expression], Form]:
        for value in values:
            name = value.expression.name
            if value.form == "weight" and name and name not in self._declarations.parameter_kinds:
                hint = f"To use it element-wise, declare '{name}' under [parameters]."
                message = f"'{self.quote_source(value.node)}' is a matrix, and needs a vector on its right. {hint}"
                self.problems.append(LatexError(message, value.node.start))
        return join_forms(values)

    def _resolve_symbol(self, node: LatexNode) -> Value:
        if node.symbol.identifier in self._formals:
            name, lag = node.symbol.identifier, -(node.symbol.time_offset or 0)
            if lag < 0:
                raise LatexError(
                    f"'{self.quote_source(node)}' is a later step, which a recurrence cannot read.", node.start
                )
            return Value(make_previous(name, lag) if lag else make_reference(name), "vector", node)
        name, lag = self._scope.get_reference(node)
        if self.quote_source(node).endswith("_t") and re.match(r"-1(?![\d.])", self._text[node.end :]):
            source = self.quote_source(node)
            readings = {"the previous step": f"{source[:-1]}{{t-1}}", "a subtraction": f"{source} - 1"}
            self.report_ambiguity(node, node._replace(end=node.end + 2), readings)
        return Value(make_previous(name, lag) if lag else make_reference(name), self._get_operand_kind(name), node)

    def _get_operand_kind(self, name: str) -> Form:
        kind, shape = self._scope.parameter_kinds.get(name), self._declarations.shapes.get(name)
        if kind == "matrix":
            return "weight"
        if self._forms.get(name) == "matrix" or (shape and len(shape) > 1 and not self._has_images):
            return "matrix"
        if shape:
            return "scalar" if shape == (1,) else "vector"
        if kind == "factor" or name in self._declarations.inputs:
            return "vector"
        if (
            name == "I"
            and name not in self._scope.signal_names
            and not kind
            and name not in self._declarations.constants
        ):
            return "identity"
        return self._forms.get(name, "scalar")  # a bias takes the form of what it is added to

    def _resolve_factors(self, node: LatexNode) -> list[Value]:
        """Return the resolved factors of `node` in column-vector order. A node that is not a chain is one factor."""
        factors = [self._resolve_node(child) for child in (node.children if node.kind == "chain" else (node,))]
        first = next((factor for factor in factors if factor.form != "scalar"), factors[0])
        return factors[::-1] if self._uses_rows and first.form != "weight" else factors

    def _resolve_transpose(self, node: LatexNode) -> Value:
        value = self._resolve_node(node.children[0])._replace(node=node)
        if value.expression.name in self._scope.row_weights:
            return value._replace(is_one_row=True)
        if value.form in ("matrix", "weight"):
            return value._replace(expression=make_transpose(value.expression))
        if value.form == "linear":
            raise LatexError("the transpose of a sum with I or diag is not supported. Transpose each term.", node.start)
        forms: dict[Form, Form] = {"vector": "row", "row": "vector"}
        return value._replace(form=forms.get(value.form, value.form))

    def _resolve_sum(self, node: LatexNode) -> Value:
        signs = [-1 if sign == "-" else 1 for sign in node.signs]
        chains = [self._resolve_factors(child) for child in node.children]
        non_scalars = [[factor.form for factor in chain if factor.form != "scalar"] for chain in chains]
        is_operator = [len(forms) == 1 and forms[0] in _OPERATOR_FORMS for forms in non_scalars]
        has_only_weights = all(forms == ["weight"] for forms in non_scalars) and len(chains) > 1
        if has_only_weights or any(
            flag and forms != ["weight"] for flag, forms in zip(is_operator, non_scalars, strict=True)
        ):
            addends: list[SignedChain] = [(sign, tuple(chain)) for sign, chain in zip(signs, chains, strict=True)]
            return Value(make_number(0), "linear", node, tuple(addends))
        values = [self.multiply_chain(chain, child) for chain, child in zip(chains, node.children, strict=True)]
        operands, form = self._join_forms(values)
        for value, chain in zip(values, chains, strict=True):
            if form == "matrix" and value.form == "vector" and [f.form for f in chain[-2:]] == ["matrix", "vector"]:
                self._report_elementwise(*chain[-2:])
        return Value(make_sum(*operands, signs=signs), form, node)

    def _resolve_product(self, node: LatexNode) -> Value:
        """Resolve the product `node`, whose chains are joined by explicit operators. Convolution binds tightest."""
        values: list[Value] = []
        signs = []
        for index, (sign, child) in enumerate(zip(node.signs, node.children, strict=True)):
            value = self._resolve_node(child)
            if index:
                self._check_precedence(node.children[index - 1], sign, child)
            if sign == "*" and values[-1].form == "weight":
                if not self._has_images:
                    self._report_convolution(values[-1].node, child)
                values[-1] = Value(make_convolution(values[-1].expression, value.expression), "vector", node)
            else:
                values.append(value)
                signs.append(sign)
        result = values[0]
        for sign, previous, value in zip(signs[1:], values, values[1:], strict=False):
            if sign == r"\otimes":
                self._check_otimes(previous, value)
            operands, form = self._join_forms([result, value])
            if sign != "/" and result is not values[0] and operands[0].kind == "product":
                operands[:1] = operands[0].operands
            result = Value(make_quotient(*operands) if sign == "/" else make_product(*operands), form, node)
        return result

    def _is_weight(self, node: LatexNode) -> bool:
        return node.kind == "symbol" and self._resolve_symbol(node).form == "weight"

    def _check_precedence(self, left: LatexNode, sign: str, right: LatexNode) -> None:
        """Report an ambiguity if the grouping of `left`, `sign` and `right` is unclear: `W a ⊙ b` or `a / b c`."""
        if sign == "/":
            if right.kind == "chain" and right.children[0].kind != "transpose":
                first, rest = (
                    self.quote_source(right.children[0]),
                    self.quote_source(right.children[1], right.children[-1]),
                )
                readings = {
                    "a product in the denominator": f"{self.quote_source(left)} / ({self.quote_source(right)})",
                    f"a division by {first} alone": rf"{self.quote_source(left)} / {first} \odot {rest}",
                }
                self.report_ambiguity(left, right, readings)
        elif left.kind == "chain" and not (right.kind == "chain" and self._is_weight(right.children[0])):
            weight, vector = left.children[-2:]
            if self._is_weight(weight) and vector.kind == "symbol":
                self.report_weight_scope(
                    weight, right, self.quote_source(weight), self.quote_source(vector), sign, self.quote_source(right)
                )

    def _check_otimes(self, left: Value, right: Value) -> None:
        first, second = self.quote_source(left.node), self.quote_source(right.node)
        weight = next((value for value in (left, right) if value.form == "weight"), None)
        if weight and weight.expression.name not in self._declarations.parameter_kinds:
            readings = {"a matrix product": f"{first} {second}", "an elementwise product": rf"{first} \odot {second}"}
            self.report_ambiguity(left.node, right.node, readings, "A convolution is written with *.")
        elif self._has_odot and left.form == right.form == "vector":
            readings = {
                "an outer product": rf"{first} ({second})^\top",
                "an elementwise product": rf"{first} \odot {second}",
            }
            self.report_ambiguity(left.node, right.node, readings)

    def _report_convolution(self, kernel: LatexNode, image: LatexNode) -> None:
        hint = "For a convolution, make the input an image: add x = [3, 16, 16] under [sizes]."
        self.report_ambiguity(
            kernel, image, {"a matrix product": f"{self.quote_source(kernel)} {self.quote_source(image)}"}, hint
        )


def _is_dot_product(expression: Expression) -> bool:
    if expression.kind in ("product", "sum"):
        return any(map(_is_dot_product, expression.operands))
    return expression.kind == "call" and expression.name == "dot"
