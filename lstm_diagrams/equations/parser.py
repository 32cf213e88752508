"""Parse the text of equations into expression trees. Nothing is ever executed."""

import re
import unicodedata
from collections.abc import Iterator

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.ir.expression import (
    Equation,
    EquationError,
    Expression,
    make_matmul,
    make_number,
    make_power,
    make_previous,
    make_product,
    make_quotient,
    make_reference,
    make_sum,
    make_transpose,
)

_TOKEN = re.compile(r"[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?|\.[0-9]+|[^\W\d][\w\u0300-\u036f]*'*|\*\*|\.T(?!\w)|\S")
_ASCII_SIGNS = str.maketrans("−–—‐⊙⊗∘×·・⋅∗⊕÷′’、。「」【】", "----********+/'',.[][]", "\u200b\u2060\ufeff")
# A Japanese keyboard's minus key types the mark of a long vowel, which means that only after a kana.
_KANA_MINUS = re.compile(r"(?<![\u3041-\u30fc])ー")
_HINTS = {
    "{": "Write the previous step's value as h[t-1].",
    ".": "Write a transpose as S.T, and a function as tanh(v).",
    "\\": "Write either LaTeX, which has no '@', or plain text, such as sigmoid(W @ x + b).",
    "=": "Put each equation on its own line.",
}


def normalise_text(text: str) -> str:
    """Map the full-width and typographic signs in `text` to their ASCII forms."""
    return _KANA_MINUS.sub("-", unicodedata.normalize("NFKC", text).translate(_ASCII_SIGNS))


def check_equations_length(text: str, source: str) -> None:
    """Raise an `Error` if `text` is longer than `limits.EQUATIONS_LENGTH` characters."""
    if len(text) > limits.EQUATIONS_LENGTH:
        raise Error(f"{source}: the equations are longer than the limit of {limits.EQUATIONS_LENGTH:,} characters.")


def parse_equations(text: str, source: str, first_line: int = 1) -> list[Equation]:
    """Parse one equation per line. A line continues while a bracket is open or an operator joins it to the next."""
    equations: list[Equation] = []
    check_equations_length(text, source)
    for line_index, tokens in _split_statements(normalise_text(text)):
        location = f"{source}, line {first_line + line_index}"
        if len(equations) == limits.EQUATIONS:
            raise Error(f"{location}: a cell may have at most {limits.EQUATIONS} equations.")
        try:
            equations.append(_Parser(tokens).parse_equation(location))
        except EquationError as error:
            raise Error(f"{location}: {error}") from None
    return equations


def parse_expression(text: str) -> Expression:
    """Parse `text` as one expression."""
    return _Parser(_TOKEN.findall(normalise_text(text))).parse_to_end()


def _split_statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the index of each statement's first line, and its tokens."""
    start_index, tokens = 0, list[str]()
    for line_index, line in enumerate(text.splitlines()):
        for fragment in line.partition("#")[0].split(";"):
            next_tokens = _TOKEN.findall(fragment)
            if tokens and next_tokens and not _is_continuation(tokens, next_tokens):
                yield start_index, tokens
                tokens = []
            start_index = start_index if tokens else line_index
            tokens += next_tokens
    if tokens:
        yield start_index, tokens


def _is_continuation(tokens: list[str], next_tokens: list[str]) -> bool:
    return "=" not in next_tokens and (next_tokens[0] in "+-**/@^)]" or tokens[-1] in "+-**/@^(,[=")


def is_valid_name(text: str) -> bool:
    """Return whether equations can refer to a signal, parameter or constant called `text`."""
    return _is_name(text) and _TOKEN.findall(text) == [text]


def _is_name(token: str) -> bool:
    return token[:1].isalpha() or token[:1] == "_"


class _Parser:
    """A recursive-descent parser of one statement."""

    def __init__(self, tokens: list[str]) -> None:
        self._stack = ["", *reversed(tokens)]  # the next token is last; "" marks the end
        self._depth = 0

    def parse_equation(self, location: str) -> Equation:
        if "=" not in self._stack:
            raise EquationError("this line has no '='. Expected: name = expression.")
        left = self._parse_atom()
        if left.kind == "previous":
            raise EquationError(
                f"{left.name}[t-1] is the previous step's value and cannot be set. Define {left.name} instead."
            )
        is_block = left.kind == "call" and all(formal.kind == "name" for formal in left.operands)
        if not (left.kind == "name" or is_block) or not self._accept_token("="):
            raise EquationError(
                "the left of '=' must be one name, as in h = tanh(W @ x), or a block, as in f(v) = 2 * v."
            )
        return Equation(left.name, self.parse_to_end(), location, tuple(formal.name for formal in left.operands))

    def parse_to_end(self) -> Expression:
        expression = self._parse_sum()
        self._expect_token("")
        return expression

    def _accept_token(self, *allowed: str) -> str:
        return self._stack.pop() if self._stack[-1] in allowed else ""

    def _expect_token(self, expected: str) -> None:
        token = self._stack[-1]
        if token == expected:
            self._stack[-1:] = [] if expected else [""]
        elif not token:
            raise EquationError(f"a '{expected}' is missing. Close every bracket.")
        elif _is_name(token) or token[0].isdigit() or token in "([":
            raise EquationError(
                f"an operator is missing before '{token[:40]}'. Write W @ x for a matrix, a * b for a product."
            )
        elif token in ")]":
            raise EquationError(f"this '{token}' has no matching opening bracket. Balance the brackets.")
        else:
            raise EquationError(f"unexpected {token!r}. {_HINTS.get(token, 'The operators are + - * / ^ and @.')}")

    def _parse_sum(self) -> Expression:
        addends, signs = [self._parse_product()], [1]
        while sign := self._accept_token("+", "-"):
            addends.append(self._parse_product())
            signs.append(-1 if sign == "-" else 1)
        return make_sum(*addends, signs=signs)

    def _parse_product(self) -> Expression:
        factors, initial_depth = [self._parse_factor()], self._depth
        while operator := self._accept_token("*", "/"):
            if operator == "*":
                factors.append(self._parse_factor())
            else:
                self._increase_depth()
                factors = [make_quotient(make_product(*factors), self._parse_factor())]
        self._depth = initial_depth
        return make_product(*factors)

    def _increase_depth(self) -> None:
        self._depth += 1
        if self._depth > limits.NESTING:
            raise EquationError(
                f"the expression is nested deeper than the limit of {limits.NESTING}. Split the equation."
            )

    def _parse_factor(self) -> Expression:
        self._increase_depth()
        if sign := self._accept_token("+", "-"):
            expression = Expression("sum", operands=(self._parse_factor(),), signs=(-1 if sign == "-" else 1,))
        else:
            expression = self._parse_power()
            if self._accept_token("@"):
                expression = make_matmul(expression, self._parse_factor())
        self._depth -= 1
        return expression

    def _parse_power(self) -> Expression:
        base = self._parse_atom()
        while self._accept_token(".T"):
            base = make_transpose(base)
        if not self._accept_token("^", "**"):
            return base
        self._increase_depth()
        is_negative = self._accept_token("+", "-") == "-"
        exponent = make_sum(self._parse_power(), signs=(-1 if is_negative else 1,))
        self._depth -= 1
        return make_power(base, exponent)

    def _parse_atom(self) -> Expression:
        token = self._stack[-1]
        if not token:
            raise EquationError("unexpected end of the equation. Expected a name or a number.")
        self._stack.pop()
        if token == "(":
            expression = self._parse_sum()
            self._expect_token(")")
            return expression
        if token == "[":
            return Expression("concat", operands=self._parse_list("]"))
        if token.lstrip(".")[:1] in tuple("0123456789"):
            return make_number(float(token))
        if not _is_name(token):
            raise EquationError(f"unexpected {token!r}. {_HINTS.get(token, 'Expected a name or a number.')}")
        if len(token) > limits.NAME_LENGTH:
            raise EquationError(
                f"the name '{token[:20]}...' is longer than the limit of {limits.NAME_LENGTH} characters."
            )
        if self._stack[-1] == "[":
            return self._parse_time_index(token)
        return Expression("call", token, self._parse_list(")")) if self._accept_token("(") else make_reference(token)

    def _parse_list(self, closing_bracket: str) -> tuple[Expression, ...]:
        items = [self._parse_sum()]
        while self._accept_token(","):
            items.append(self._parse_sum())
        self._expect_token(closing_bracket)
        return tuple(items)

    def _parse_time_index(self, name: str) -> Expression:
        index = ""
        while self._stack[-1] and not index.endswith("]"):
            index += self._stack.pop()
        if index.lower() == "[t]":
            return make_reference(name)
        if delay := re.fullmatch(r"\[t-([1-9][0-9]{0,8})\]", index.lower()):
            return make_previous(name, int(delay[1]))
        raise EquationError(
            f"'{name}{index[:20]}' is not a time index. Write {name}[t-1] for the previous step, or {name} @ [a, b]."
        )
