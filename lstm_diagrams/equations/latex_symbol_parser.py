"""Parse one LaTeX symbol, with its fonts, accents and scripts, from a stream of tokens."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.equations.latex_names import (
    ACCENT_NAMES,
    FONT_SWITCHES,
    LETTER_COMMANDS,
    LETTER_FONTS,
    WORD_FONTS,
    LatexSymbol,
    is_transpose_mark,
    parse_time_offset,
    split_time_index,
)
from lstm_diagrams.equations.latex_tokens import (
    LatexError,
    LatexToken,
    join_tokens,
    list_depths,
)
from lstm_diagrams.ir.operations import find_function_name

FONTS = WORD_FONTS | LETTER_FONTS


class ParserContext(NamedTuple):
    time_letter: str
    known_names: Collection[str] = ()  # defined or declared; they decide between a power and a superscript label
    block_names: Collection[str] = ()


class LatexSymbolParser:
    """`function_time_offset` is the position of the first time index that is written as in x(t)."""

    def __init__(self, tokens: Sequence[LatexToken], context: ParserContext, start: int, depth: int = 0) -> None:
        end = tokens[-1].end if tokens else start
        self._stack = [LatexToken("", end, end), *reversed(tokens)]  # the next token is last
        self._context, self._depth, self._end = context, depth, start
        self.function_time_offset: int | None = None

    def _peek_text(self) -> str:
        return self._stack[-1].text

    def _pop_token(self) -> LatexToken:
        if not self._peek_text():
            raise LatexError("unexpected end of the equation. Expected a name or a number.", self._end)
        self._end = self._stack[-1].end
        return self._stack.pop()

    def _accept_token(self, *allowed: str) -> str:
        return self._pop_token().text if self._peek_text() in allowed else ""

    def _expect_token(self, expected: str) -> None:
        if self._peek_text() != expected:
            if self._peek_text() == "=" and not expected:
                raise LatexError("this equation has a second '='. Keep one right side.", self._stack[-1].start)
            problem = f"a '{expected}' is missing" if expected else f"unexpected '{self._peek_text()}'"
            raise LatexError(f"{problem}. Balance the brackets.", self._end)
        if expected:
            self._pop_token()

    def _increase_depth(self) -> None:
        self._depth += 1
        if self._depth > limits.NESTING:
            message = f"the expression is nested deeper than the limit of {limits.NESTING}. Split the equation."
            raise LatexError(message, self._end)

    def _read_argument(self) -> list[LatexToken]:
        """Consume a command's argument: a group in braces, or one token with its own argument."""
        token = self._pop_token()
        if token.text in (*FONTS, *ACCENT_NAMES) and self._peek_text() == "{":
            return [token, token._replace(text="{"), *self._read_argument(), token._replace(text="}")]
        if token.text != "{":
            return [token]
        tokens, depth = [], 1
        while depth := depth + {"{": 1, "}": -1}.get(self._peek_text(), 0):
            if not self._peek_text():
                self._expect_token("}")
            tokens.append(self._pop_token())
        self._pop_token()
        return tokens

    def _parse_base(self, is_word: bool = False) -> LatexSymbol | None:
        """Parse a letter, or a word if `is_word`, with its fonts and accents. Consume no token if there is none."""
        command = self._peek_text()
        if command in (*FONTS, *ACCENT_NAMES, "{"):
            return self._parse_decorated_base(is_word)
        if command in LETTER_COMMANDS or (
            command[1:].isalpha() and command != r"\sum" and find_function_name(command[1:])
        ):
            return LatexSymbol(self._pop_token().text[1:], command)
        word = ""
        for token in reversed(self._stack[-limits.NAME_LENGTH :]):
            is_letter = token.text.isalpha() or (word and is_word and (token.text.isdigit() or token.text == r"\_"))
            if not is_letter or (word and not is_word and token.start != self._stack[-len(word)].end):
                break
            word += token.text[-1]
        if not word:
            return None
        is_function = self._stack[-len(word) - 1].text == "(" and find_function_name(word)
        if not (is_word or is_function or any(word == name.partition("_")[0] for name in self._context.known_names)):
            word = word[0]
        base = join_tokens([self._pop_token() for _ in word])
        return LatexSymbol(word, base if len(word) == 1 else rf"\mathit{{{base}}}")

    def _parse_decorated_base(self, is_word: bool) -> LatexSymbol | None:
        saved_stack, saved_end = list(self._stack), self._end
        command = "" if self._peek_text() == "{" else self._pop_token().text
        tokens = self._read_argument()
        if tokens and (switch := tokens[0]).text in FONT_SWITCHES:  # {\bf h} is {\mathbf{h}}
            font, opening, closing = (switch._replace(text=text) for text in (FONT_SWITCHES[switch.text], "{", "}"))
            tokens = [font, opening, *tokens[1:], closing]
        inner = LatexSymbolParser(tokens, self._context, self._end, self._depth)
        inner._increase_depth()
        symbol = inner._parse_base(is_word or command in WORD_FONTS)
        remaining = inner._stack[:0:-1]
        if symbol is None or not _has_only_scripts(remaining):
            self._stack, self._end = saved_stack, saved_end
            return None
        self._stack += reversed(remaining)  # \mathbf{h_t} is \mathbf{h}_t
        if command in FONTS:
            letters = re.sub(r"^\\mathit\{(.*)\}$", r"\1", symbol.base)
            return symbol._replace(base=f"{FONTS[command]}{{{letters}}}")
        accents = (*symbol.accents, ACCENT_NAMES[command]) if ACCENT_NAMES.get(command) else symbol.accents
        return symbol._replace(base=f"{command}{{{symbol.base}}}", accents=accents) if command else symbol

    def _parse_scripts(
        self, symbol: LatexSymbol, is_definition: bool = False
    ) -> tuple[LatexSymbol, list[list[LatexToken]]]:
        """Return `symbol` with its name scripts and time index added, and the remaining superscripts as exponents."""
        superscripts: list[list[LatexToken]] = []
        time_letter, offsets = self._context.time_letter, []
        while mark := self._accept_token("_", "^", "'"):
            tokens = [] if mark == "'" else self._read_argument()
            primes = "'" if mark == "'" else ""
            while tokens and tokens[0].text in (r"\prime", "'"):
                primes, tokens = primes + "'", tokens[1:]
            rest, offset = split_time_index(join_tokens(tokens), time_letter)
            offsets += [] if offset is None else [offset]
            symbol = symbol._replace(primes=symbol.primes + primes)
            if mark == "_":
                symbol = symbol._replace(subscript=",".join(filter(None, (symbol.subscript, rest))))
            elif offset is not None:
                symbol = symbol._replace(superscript=rest)
            elif tokens:
                superscripts.append(tokens)
        if self._peek_text() in ("(", "["):
            following = self._stack[:-8:-1]
            index = following[: [*list_depths(following), 0].index(0) + 1]
            if (offset := parse_time_offset(join_tokens(index), time_letter)) is not None:
                if index[0].text == "(" and self.function_time_offset is None:
                    self.function_time_offset = index[0].start
                offsets.append(offset)
                for _ in index:
                    self._pop_token()
        if len(offsets) > 1:
            raise LatexError(f"'{symbol.letter}' has two time indices. Keep one.", self._end)
        symbol = symbol._replace(time_offset=offsets[0] if offsets else None, time_letter=time_letter)
        if superscripts and not symbol.superscript:
            labelled = symbol._replace(superscript=join_tokens(superscripts[0]))
            if not is_transpose_mark(labelled.superscript) and (is_definition or self._is_label(symbol, labelled)):
                return labelled, superscripts[1:]
        return symbol, superscripts

    def _is_label(self, symbol: LatexSymbol, labelled: LatexSymbol) -> bool:
        """Return whether the superscript of `labelled` is part of its name, as in W^a, and not a power."""
        known_names = self._context.known_names
        if labelled.identifier in known_names:
            return True
        if symbol.identifier == "e" and symbol.time_offset is None:
            return False
        is_in_parentheses = re.fullmatch(r"\(\w+\)", labelled.superscript)
        is_weight = symbol.letter in "WURVb" and symbol.time_offset is None
        is_exponent = symbol.identifier in known_names or re.search(r"^[-0-9.]+$|[_/]|\\frac", labelled.superscript)
        return bool(is_in_parentheses or (is_weight and symbol.identifier not in known_names) or not is_exponent)


def _has_only_scripts(tokens: Sequence[LatexToken]) -> bool:
    """Return whether `tokens` are only subscripts, superscripts and primes."""
    outermost = [t.text for t, depth in zip(tokens, list_depths(tokens), strict=True) if depth == 0]
    shape = "".join(text if text in ("_", "^", "'") else "a" for text in outermost)
    return bool(re.fullmatch(r"(?:[_^]a|')*", shape))
