"""Parse the tokens of one LaTeX equation into a syntax tree, in which products are not yet resolved."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from lstm_diagrams.equations.latex_names import (
    LatexSymbol,
    is_transpose_mark,
)
from lstm_diagrams.equations.latex_symbol_parser import FONTS, LatexSymbolParser, ParserContext
from lstm_diagrams.equations.latex_tokens import (
    CLOSING_BRACKETS,
    PRODUCT_SIGNS,
    LatexError,
    LatexToken,
    join_tokens,
)
from lstm_diagrams.ir.operations import OPERATIONS, find_function_name, list_callable_names

_TERMINATORS = ("", "+", "-", "=", ",", ";", ">", *PRODUCT_SIGNS, *CLOSING_BRACKETS.values())
_NORM_FUNCTIONS = {"|": "abs", r"\|": "norm"}


class LatexNode(NamedTuple):
    """A chain is juxtaposed factors, or factors joined by a dot. A product has explicit signs between its chains."""

    kind: Literal["number", "symbol", "call", "sum", "product", "chain", "group", "list", "power", "transpose"]
    start: int  # offsets in the source
    end: int
    children: tuple[LatexNode, ...] = ()
    text: str = ""  # a number's digits, or the name of a function or block
    signs: tuple[str, ...] = ()  # the sign before each child of a sum, product or chain
    symbol: LatexSymbol = LatexSymbol("", "")

    def list_symbols(self) -> list[LatexNode]:
        """List the symbol nodes of this tree, from left to right."""
        return [self] if self.kind == "symbol" else [node for child in self.children for node in child.list_symbols()]


def find_latex_function(symbol: LatexSymbol) -> str | None:
    """Return the function that `symbol` spells, such as sigmoid for σ and hard_sigmoid for σ with a subscript hard."""
    if symbol.time_offset is not None or symbol.accents or symbol.superscript or symbol.primes:
        return None
    if symbol.identifier.lower() == "diag":
        return "diag"
    if symbol.identifier.lower() == "linear":  # a learned layer in papers, and the identity in plain equations
        return None
    folded = symbol.identifier.replace("_", "")
    for name in list_callable_names():
        if folded == re.sub(r"\\math\w\w|\\operatorname|[\W_]", "", OPERATIONS[name].latex):
            return name
    return find_function_name({"sigm": "sigmoid", "sig": "sigmoid"}.get(folded, folded))


class LatexParser(LatexSymbolParser):
    """A recursive-descent parser of one side of an equation."""

    def __init__(self, tokens: Sequence[LatexToken], context: ParserContext, start: int, depth: int = 0) -> None:
        super().__init__(tokens, context, start, depth)
        self._open_bars: list[str] = []

    def parse_left_side(self) -> tuple[LatexSymbol, tuple[LatexNode, ...]]:
        """Parse a signal's name, or a block's name and its formal parameters."""
        start = self._stack[-1].start
        if symbol := self._parse_base(is_word=True):
            symbol, exponents = self._parse_scripts(symbol, is_definition=True)
            formals = self._parse_brackets().children if self._peek_text() == "(" else ()
            if not exponents and not self._peek_text() and all(formal.kind == "symbol" for formal in formals):
                return symbol, formals
        raise LatexError("the left of '=' must be one name. Give each signal its own equation.", start)

    def parse_to_end(self) -> LatexNode:
        node = self._parse_sum()
        self._expect_token("")
        return node

    def _parse_sum(self) -> LatexNode:
        start, signs = self._stack[-1].start, [self._accept_token("+", "-") or "+"]
        addends = [self._parse_product()]
        while sign := self._accept_token("+", "-"):
            signs.append(sign)
            addends.append(self._parse_product())
        return addends[0] if signs == ["+"] else LatexNode("sum", start, self._end, tuple(addends), signs=tuple(signs))

    def _parse_product(self) -> LatexNode:
        chains, signs, initial_depth = [self._parse_chain()], [""], self._depth
        while sign := self._accept_token(*PRODUCT_SIGNS):
            self._increase_depth()
            signs.append(sign)
            chains.append(self._parse_chain())
        self._depth = initial_depth
        node = LatexNode("product", chains[0].start, self._end, tuple(chains), signs=tuple(signs))
        return node if len(chains) > 1 else chains[0]

    def _parse_chain(self) -> LatexNode:
        factors, signs, initial_depth = [self._parse_factor()], [""], self._depth
        while not self._is_at_terminator():
            self._increase_depth()
            signs.append(self._accept_token(r"\cdot"))
            factors.append(self._parse_factor())
        self._depth = initial_depth
        node = LatexNode("chain", factors[0].start, self._end, tuple(factors), signs=tuple(signs))
        return node if len(factors) > 1 else factors[0]

    def _is_at_terminator(self) -> bool:
        return self._peek_text() in (*_TERMINATORS, *self._open_bars[-1:])

    def _parse_factor(self) -> LatexNode:
        self._increase_depth()
        start = self._stack[-1].start
        exponents: list[list[LatexToken]] = []
        if self._accept_token("-"):
            operand = self._parse_factor()
            node = LatexNode("sum", start, self._end, (operand,), signs=("-",))
        elif symbol := self._parse_base():
            symbol, exponents = self._parse_scripts(symbol)
            node = self._parse_call(symbol, start, exponents)
        else:
            node = self._parse_atom()
        while self._accept_token("^"):
            exponents.append(self._read_argument())
        for exponent in exponents:
            self._increase_depth()
            if is_transpose_mark(join_tokens(exponent)):
                node = LatexNode("transpose", start, self._end, (node,))
            elif node.kind == "symbol" and node.symbol.identifier == "e" and node.symbol.time_offset is None:
                node = LatexNode("call", start, self._end, (self._parse_tokens(exponent),), "exp")
            else:
                node = LatexNode("power", start, self._end, (node, self._parse_tokens(exponent)))
        self._depth -= 1 + len(exponents)
        return node

    def _parse_call(self, symbol: LatexSymbol, start: int, exponents: Sequence[object]) -> LatexNode:
        """Return a call node if `symbol` names a function or a block, and a symbol node otherwise."""
        is_block = symbol.identifier in self._context.block_names and self._peek_text() in ("(", "[")
        is_variable = symbol.identifier in self._context.known_names and self._peek_text() != "("
        function = symbol.identifier if is_block else None if is_variable else find_latex_function(symbol)
        if not function or self._is_at_terminator() or symbol.time_offset is not None:
            return LatexNode("symbol", start, self._end, symbol=symbol)
        if exponents:
            raise LatexError(f"a power of '{function}' is ambiguous. Write it after the closing bracket.", start)
        if self._peek_text() in CLOSING_BRACKETS:
            arguments = self._parse_brackets().children
            if len(arguments) == 1 and arguments[0].kind == "list":  # as in \max{(a, b)}
                arguments = arguments[0].children
        else:
            arguments = (self._parse_factor(),)
            if not self._is_at_terminator():
                raise LatexError(f"the argument of '{function}' is ambiguous. Put it in parentheses.", start)
            if function == "log" and arguments[0].kind == "call" and arguments[0].text == "sigmoid":
                function, arguments = "log_sigmoid", arguments[0].children
        return LatexNode("call", start, self._end, arguments, function)

    def _parse_atom(self) -> LatexNode:
        if self._peek_text() in CLOSING_BRACKETS:
            return self._parse_brackets()
        token = self._pop_token()
        if re.fullmatch(r"[0-9.]", token.text):
            following = "".join(next_token.text[:1] for next_token in self._stack[:-40:-1])
            if number := re.match(r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e-[0-9]+)?", token.text + following):
                for _ in number[0][1:]:
                    self._pop_token()
                return LatexNode("number", token.start, self._end, text=number[0])
        if token.text == r"\frac":
            operands = [self._parse_tokens(self._read_argument()) for _ in range(2)]
            groups = tuple(LatexNode("group", operand.start, operand.end, (operand,)) for operand in operands)
            quotient = LatexNode("product", token.start, self._end, groups, signs=("", "/"))
            return LatexNode("group", token.start, self._end, (quotient,))
        if token.text == r"\sqrt" and self._peek_text() != "[":
            radicand = self._parse_tokens(self._read_argument())
            return LatexNode("call", token.start, self._end, (radicand,), "sqrt")
        if token.text in FONTS:  # around a formula or a digit
            operand = self._parse_tokens(self._read_argument())
            return LatexNode("group", token.start, self._end, (operand,))
        if token.text in _NORM_FUNCTIONS:
            self._open_bars.append(token.text)
            operand = self._parse_sum()
            self._expect_token(self._open_bars.pop())
            if token.text != "|" and self._accept_token("_") and join_tokens(self._read_argument()) != "2":
                raise LatexError(r"only the Euclidean norm is supported. Write \|v\|_2.", token.start)
            return LatexNode("call", token.start, self._end, (operand,), _NORM_FUNCTIONS[token.text])
        if token.text == "<":
            left = self._parse_sum()
            self._expect_token(",")
            right = self._parse_sum()
            self._expect_token(">")
            return LatexNode("call", token.start, self._end, (left, right), "dot")
        if token.text[1:].isalpha():
            hint = "If it is a macro, write its definition in its place."
            hint = r"Write \mathrm{sum}(v) for the sum of a vector's entries." if token.text == r"\sum" else hint
            raise LatexError(f"the command '{token.text[:40]}' is not supported here. {hint}", token.start)
        raise LatexError(f"unexpected '{token.text}'. Expected a name or a number.", token.start)

    def _parse_brackets(self) -> LatexNode:
        opening = self._pop_token()
        self._open_bars.append("")
        items = [self._parse_sum()]
        while self._accept_token(",", ";"):
            items.append(self._parse_sum())
        self._open_bars.pop()
        self._expect_token(CLOSING_BRACKETS[opening.text])
        return LatexNode("group" if len(items) == 1 else "list", opening.start, self._end, tuple(items))

    def _parse_tokens(self, tokens: Sequence[LatexToken]) -> LatexNode:
        parser = LatexParser(tokens, self._context, self._end, self._depth)
        node = parser.parse_to_end()
        self.function_time_offset = self.function_time_offset or parser.function_time_offset
        return node
