"""A cell's symbols and equations as spans of maths, in the cell's own notation or a named one."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cached_property
from itertools import filterfalse

from lstm_diagrams.common.errors import attribute_errors, format_option
from lstm_diagrams.equations.cell_file import validate_labels
from lstm_diagrams.ir.activation_keys import list_activation_keys
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.expression import Expression
from lstm_diagrams.ir.node import Node, Operand, Term, split_delay
from lstm_diagrams.ir.operations import OPERATIONS, Op
from lstm_diagrams.ir.printer import ExpressionPrinter, Token, get_sum_identifier
from lstm_diagrams.ir.probe_shapes import is_scalar
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.styling.latex_spans import (
    DEFAULT_COLOUR,
    fill_template,
    format_latex_number,
    format_latex_source,
    format_step,
    make_maths_span,
    shift_label_step,
)
from lstm_diagrams.styling.name_symbols import parse_symbol_name
from lstm_diagrams.styling.node_formula import print_formula
from lstm_diagrams.styling.symbol_assignment import assign_symbols, find_unshared_parameters, load_convention
from lstm_diagrams.typesetting.line_layout import Span, parse_markup

Spans = tuple[Span, ...]
TimeIndex = str | int  # "t", "t-1", "t+1" or a step's number

PRODUCT_SYMBOLS = {"⊙": r"\odot", "⊗": r"\otimes", "∘": r"\circ", "*": r"\ast"}
_MAX_WIRE_LABEL_SYMBOLS = 4  # symbols that fit beside a wire
_ARITHMETIC_SIGNS = {"@": r" \cdot ", "sqrt": r"\sqrt{}"}  # numbers are separate spans, which no radical can cover


def _has_wire(argument: Expression) -> bool:
    """Return whether a block's `argument` is drawn outside its box: a signal, or an expression of parameters."""
    kinds = {part.kind for part in argument.walk()}
    return not kinds.isdisjoint(("name", "previous")) or ("parameter" in kinds and bool(argument.operands))


class Notation:
    """Formats one cell. A span's `tag` is the signal that it stands for.

    `backward` makes the previous state that of step t+1. `chain` is for a cell among its neighbours, where every symbol
    needs its step, even in a notation that writes c and c′ for one cell alone.
    """

    def __init__(
        self,
        cell: Cell,
        name: str | None = None,
        labels: Mapping[str, str] = {},
        *,
        backward: bool = False,
        chain: bool = False,
        product_symbol: str | None = None,
        step_base: int = 0,
    ) -> None:
        self.cell = cell
        self._convention = load_convention(name)
        if product_symbol is not None:
            self._convention = self._convention._replace(product=PRODUCT_SYMBOLS.get(product_symbol, product_symbol))
        self._letters = assign_symbols(cell, name)
        with attribute_errors("label"):
            self._labels = {
                key: parse_markup(text, DEFAULT_COLOUR)
                for key, text in validate_labels(cell, labels, format_option("label")).items()
            }
        self._delay_offset = 1 if backward else -1
        self._chain, self._step_base = chain, step_base
        self._nodes = self._merge_layer_matrices() if self._convention.joins else cell.nodes
        self._printer = ExpressionPrinter(
            self._nodes, lambda node: not node.is_named and not self._labels.get(node.signal), uses_templates=True
        )
        self._label_printer = self._printer._replace(
            is_scalar=lambda operand: (
                not isinstance(operand, str) or (operand in cell.nodes and is_scalar(cell, operand))
            )
        )

    def format_symbol(self, signal: str, time: TimeIndex = "t") -> Spans:
        """Format a signal, a parameter or a layer's sum. An empty label leaves it without a symbol."""
        if self._labels.get(signal) == ():
            return ()
        if signal in self._nodes:
            return self._format_tokens(self._printer.print_operand(signal), time)
        if signal in self.cell.parameters:
            return self._format_tokens([Token("parameter", signal)], time)
        layer = next(s for s, node in self._nodes.items() if node.terms and get_sum_identifier(self.cell, s) == signal)
        if self._has_sum_symbol(layer):
            return (self._format_letter(layer, time, 0, layer),)
        return self._format_tokens(self._printer.print_weighted_sum(self._nodes[layer]), time)

    def format_function_latex(self, function: str, signal: str) -> str:
        """Return the LaTeX name of `function` in the node `signal`, using its label if it has one."""
        keys = list_activation_keys(self.cell, signal) if self._labels and signal in self.cell.nodes else []
        label = next((self._labels[key] for key in keys if self._labels.get(key)), None)
        return format_latex_source(label) if label else OPERATIONS[function].latex

    def format_short_symbol(self, signal: str, time: TimeIndex = "t") -> Spans:
        """Format `signal` as a wire label, or return () if it has more than `_MAX_WIRE_LABEL_SYMBOLS` symbols."""
        if signal in self._labels or signal not in self._nodes or self._nodes[signal].is_named:
            return self.format_symbol(signal, time)
        if self._nodes[signal].op == Op.FUNCTION and self._nodes[signal].operation.length_divisor:
            return ()  # a chunk, whose node states which one
        tokens = self._label_printer._replace(nodes=self._subtrahends_last_nodes).print_operand(signal)
        length = _count_symbols(tokens)
        return self._format_tokens(tokens, time) if length < _MAX_WIRE_LABEL_SYMBOLS + 1 else ()

    def format_equation(self, name: str, time: TimeIndex = "t") -> tuple[Spans, Spans]:
        """Format the two sides of a named signal's equation."""
        node = self._nodes[name]
        if self._has_sum_symbol(name):
            return (self._format_letter(name, time, 0, name),), self._format_tokens(
                self._printer.print_weighted_sum(node), time
            )
        return self._format_signal(name, time), self._format_tokens(self._printer.print_expression(node), time)

    def format_number(self, number: Operand) -> Spans:
        """Format a numeric operand: a literal, or an expression of named constants such as √d."""
        return self._format_tokens(self._printer.print_operand(number), "t")

    def format_product(self, operands: Sequence[Operand]) -> Spans:
        """Format the product of `operands` for a node, with no sign after a scalar."""
        if len(operands) == 1 and self._labels.get(str(operands[0])) == ():
            return ()
        return self._format_tokens(self._label_printer.print_product(operands), "t")

    def format_number_latex(self, number: Operand) -> str:
        """Return the LaTeX source of `format_number`."""
        return format_latex_source(self.format_number(number))

    def format_formula(self, signal: str, members: Set[str]) -> Spans:
        """Format the expression that the nodes `members` compute for `signal`, with a dot for their input."""
        return self._format_tokens(print_formula(self._label_printer, signal, members), "t")

    def format_block_arguments(self, signal: str) -> Spans:
        """Format the unwired arguments of the block that computes `signal`, without parentheses."""
        node = self._nodes[signal]
        if call := node.block_call:
            node = node._replace(block_call=call._replace(arguments=tuple(filterfalse(_has_wire, call.arguments))))
        return self._format_tokens(self._printer.print_expression(node)[2:-1], "t")

    def format_block(self, name: str, time: TimeIndex = "t") -> tuple[Spans, Spans]:
        """Format the two sides of the definition of the block `name`."""
        left, right = self._printer.print_block_definition(self.cell.block_definitions[name])
        return self._format_tokens(left, time), self._format_tokens(right, time)

    def get_left_signal(self, name: str) -> str:
        """Return the signal on the left side of the equation of `name`: in some notations, a layer's sum."""
        return get_sum_identifier(self.cell, name) if self._has_sum_symbol(name) else name

    def format_arithmetic(
        self, name: str, number: Callable[[str], str], row_nodes: Mapping[str, Node] = {}
    ) -> tuple[Spans, Spans]:
        """Format the equation `name` with one unit's values. The right side is empty if it depends on other units.

        `row_nodes` replace the products of matrices and keys that can be written with the unit's row.
        """
        nodes, left_signal = {**self.cell.nodes, **row_nodes}, self.get_left_signal(name)
        node, left = nodes[name], (Span(number(left_signal), DEFAULT_COLOUR, "words", left_signal),)

        def is_unitwise(node: Node) -> bool:
            return node.signal in row_nodes or not _is_mixing_units(node)

        is_sum = left_signal != name or (node.op == Op.LAYER and not node.function)
        if is_sum or not is_unitwise(node) or node.op == Op.CONSTANT:
            return left, ()
        printer = ExpressionPrinter(
            nodes, lambda n: not (n.is_named or n.block_call) and n.op != Op.LAYER and is_unitwise(n), is_expanded=True
        )
        if node.op == Op.LAYER:
            tokens = printer.print_activation(node, [Token("signal", get_sum_identifier(self.cell, name))])
        else:
            tokens = printer.print_expression(node)
        right = []
        for index, token in enumerate(tokens):
            if token == Token("sign", "^"):
                if tokens[index + 1].kind != "number":
                    return left, ()
                right.append(make_maths_span(f"{{}}^{{{format_latex_number(tokens[index + 1].text)}}}"))
                continue
            if index and tokens[index - 1] == Token("sign", "^"):
                continue
            if token.kind in ("sign", "function"):
                right.append(make_maths_span(_ARITHMETIC_SIGNS.get(token.text) or self._format_operator(token)))
                continue
            tag = "" if token.kind == "number" else token.text
            text = number(tag) if tag else f"{float(token.text):g}".replace("-", "−")
            follows_operator = index > 0 and tokens[index - 1].text not in ("(", ",")
            is_factor = index + 1 < len(tokens) and tokens[index + 1].text in ("*", "/", "^")
            right.append(
                Span(
                    f"({text})" if text[:1] in "-−" and (follows_operator or is_factor) else text,
                    DEFAULT_COLOUR,
                    "words",
                    tag,
                )
            )
        return left, tuple(right)

    def format_latex_equations(self) -> str:
        """Format all equations as an align* block, which needs amsmath."""
        sides = (*map(self.format_block, self.cell.block_definitions), *map(self.format_equation, self.cell.equations))
        rows = [" &= ".join(map(format_latex_source, pair)) for pair in sides]
        return "\\begin{align*}\n" + " \\\\\n".join(f"  {row}" for row in rows) + "\n\\end{align*}"

    @cached_property
    def _subtrahends_last_nodes(self) -> dict[str, Node]:
        """The nodes with their subtracted operands last, which saves a leading sign."""
        nodes = {}
        for signal, node in self._nodes.items():
            terms = sorted(node.terms, key=lambda term: -term.sign)
            order = sorted(range(len(node.operands)), key=lambda index: -node.signs[index] if node.signs else 0)
            operands, signs = tuple(node.operands[index] for index in order), tuple(sorted(node.signs, reverse=True))
            nodes[signal] = node._replace(terms=tuple(terms), operands=operands, signs=signs)
        return nodes

    def _merge_layer_matrices(self) -> dict[str, Node]:
        """Return the nodes with each layer's matrices merged into one, applied to the concatenated sources, x last."""
        private = find_unshared_parameters(self.cell) - set(self._labels)
        nodes = dict(self.cell.nodes)
        for signal, node in self.cell.nodes.items():
            terms = [t for t in node.terms if t.weight in private and t.kind == "matrix" and not t.convolution]
            terms = sorted((term for term in terms if term.sign > 0), key=lambda term: "x" in term.sources)
            if len(terms) > 1:
                memories = find_roles(self.cell).memories
                sources = [source for term in terms for source in term.sources]
                sources.sort(key=lambda source: (source == "x", self.cell.get_undelayed_name(source) not in memories))
                rest = (term for term in node.terms if term not in terms)
                nodes[signal] = node._replace(terms=(Term(terms[-1].weight, tuple(sources), kind="matrix"), *rest))
        return nodes

    def _has_sum_symbol(self, signal: str) -> bool:
        return signal in self._letters.sums and not self._labels.get(signal)

    def _format_tokens(self, tokens: Sequence[Token], time: TimeIndex) -> Spans:
        spans: list[Span] = []
        for token in tokens:
            if token.kind == "signal":
                spans += self._format_signal(token.text, time)
            elif token.kind == "template":
                # A convolution must differ from the elementwise product.
                template = token.text.replace(r"\ast", r"\star") if self._convention.product == r"\ast" else token.text
                spans += fill_template(template, [self._format_tokens(part, time) for part in token.arguments])
            elif token.kind in ("symbol", "block"):
                name, lag = split_delay(token.text)
                symbol = parse_symbol_name(name)
                spans.append(make_maths_span(symbol.format_latex(sub=format_step(time, -lag) if lag else "")))
            elif token.kind == "parameter":
                spans += self._labels.get(token.text) or [
                    make_maths_span(self._letters.symbols[token.text].format_latex())
                ]
            else:
                spans.append(
                    make_maths_span(
                        format_latex_number(token.text) if token.kind == "number" else self._format_operator(token)
                    )
                )
        return tuple(spans)

    def _format_operator(self, token: Token) -> str:
        if token.kind == "function":
            return self.format_function_latex(token.text, token.signal)
        sign = {"*": self._convention.product, "@": self._convention.apply}.get(token.text, token.text)
        return {"negate": "-", ",": ", ", "": r"\,"}.get(sign, sign if sign in "()[]/" else f" {sign} ")

    def _format_signal(self, signal: str, time: TimeIndex) -> Spans:
        name, lag = split_delay(signal)
        shift = lag * self._delay_offset
        if label := self._labels.get(signal):
            return shift_label_step(label, signal, time, 0)
        if label := self._labels.get(name):
            return shift_label_step(label, signal, time, shift)
        letter = self._format_letter(name, time, shift, signal)
        if not self._has_sum_symbol(name):
            return (letter,)
        tokens = ExpressionPrinter(self._nodes).print_activation(self._nodes[name], [Token("signal", name)])
        parts = (letter if token.kind == "signal" else self._format_tokens([token], time)[0] for token in tokens)
        return (make_maths_span("".join(part.text for part in parts), signal),)

    def _format_letter(self, name: str, time: TimeIndex, shift: int, tag: str) -> Span:
        symbol = self._letters.symbols[name]
        if name in self.cell.constant_signals and name not in self.cell.states:
            return make_maths_span(symbol.format_latex(), tag)
        if self._convention.time == "prime" and time == "t" and not self._chain and abs(shift) <= 1:
            primed = symbol._replace(primes=symbol.primes + "'")
            if name in find_roles(self.cell).memories and primed not in self._letters.symbols.values():
                return make_maths_span((symbol if shift else primed).format_latex(), tag)
            if not shift:
                return make_maths_span(symbol.format_latex(), tag)
        if isinstance(time, int):
            time += self._step_base
        return make_maths_span(
            symbol.format_at_step(format_step(time, shift), above=self._convention.time != "sub"), tag
        )


def _count_symbols(tokens: Sequence[Token]) -> float:
    weights = {"sign": 0, "template": 0.5, "number": 0.5}
    return sum(weights.get(token.kind, 1) + sum(map(_count_symbols, token.arguments)) for token in tokens)


def _is_mixing_units(node: Node) -> bool:
    return bool(node.function or node.operands) and node.operation.mixes_units
