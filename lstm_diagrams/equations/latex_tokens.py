"""Split pasted LaTeX into equations of tokens, without the markup that only affects the typesetting."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from lstm_diagrams.ir.expression import EquationError

_GROUP = r"\s*\{(?:[^{}]|\{[^{}]*\})*\}"
_IGNORED = (
    rf"[%\#].*|\\(?:label|tag\*?|color|[hv]?phantom|[hv]space\*?|textcolor){_GROUP}|\\(?:left|right)\.|[^\S\n]|~"
    r"|\\[,;:! ]|\\(?=\n)|\\(?:nonumber|notag|(?:display|text)style|(?:no)?limits)(?![A-Za-z])"
)
_TOKEN = re.compile(
    rf"(?P<ignored>{_IGNORED})"
    r"|\\(?P<boundary>begin|end)\s*\{(?P<environment>\w+)\*?\}(?:(?<=array\})\{[lcr|@{} ]*\}|\{\d+\})?"
    r"|\\(?:left|right|middle|[bB]igg?[lrm]?)(?![A-Za-z])\s*(?P<delimiter>\\[A-Za-z]+|\\?.)"
    r"|(?P<conjunction>\\(?:text|textrm|mathrm|mbox)\{\s*(?:where|and|with):?\s*\})"
    r"|\\\\(?:\[-?[\d.]+[a-z]{2}\])?|\\[A-Za-z]+|\\.|:=|.|\n"
)
_ROW_ENVIRONMENTS = (
    "align", "aligned", "alignat", "alignedat", "flalign", "eqnarray", "equation", "subequations", "gather",
    "gathered", "split", "multline", "displaymath", "array",
)  # fmt: skip
_SYNONYMS = {
    synonym: canonical
    for canonical, synonyms in {
        "=": r":= \coloneqq \triangleq \leftarrow \gets \equiv ←",
        "-": "− –",
        "+": r"\oplus ⊕",
        "/": r"\div \oslash",
        "*": r"\ast \star ∗",
        "'": "′ ’",
        "|": r"\lvert \rvert \vert",
        "[": r"\lbrack",
        "]": r"\rbrack",
        "<": r"\langle",
        ">": r"\rangle",
        r"\|": r"\lVert \rVert \Vert",
        r"\odot": r"\circ ⊙ ∘",
        r"\otimes": "⊗",
        r"\cdot": r"\times \cdotp · ⋅ ×",
        r"\top": r"\intercal ⊤",
        r"\frac": r"\dfrac \tfrac \nicefrac",
        r"\quad": r"\qquad",
        r"\\": r"$ \[ \] \( \)",
    }.items()
    for synonym in synonyms.split()
}
_ACCENTS_BY_MARK = {"\u0303": r"\tilde", "\u0302": r"\hat", "\u0304": r"\bar"}
CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}", r"\{": r"\}"}
PRODUCT_SIGNS = (r"\odot", r"\otimes", "*", "/")
_OPERATORS = ("+", "-", "=", r"\cdot", *PRODUCT_SIGNS)
_ALIGNMENT = (r"\\", "&", r"\quad", "\n")
_ANNOTATION = re.compile(r"\(?\\(?:text\w*|mbox|mathrm)\{[^{}]*\}\)?|\(\d+[a-z]?\)")
# What remains of \tanh, \bm, \frac, \right and others in a string that interprets escapes.
_LOST_BACKSLASH = re.compile(r"[\a\b\f\v]|\r(?:ight|ho|angle)|\t(?:anh|imes|op|ilde|ext|au|heta)")


class LatexToken(NamedTuple):
    text: str
    start: int  # offsets in the source
    end: int


class LatexError(EquationError):
    """An invalid or ambiguous part of the source, which starts at `offset`."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


def normalise_latex(text: str) -> str:
    """Spell accented letters as commands, and give each letter of a bold product its own font command."""
    text = unicodedata.normalize("NFD", text)
    text = re.sub(rf"(\w)([{''.join(_ACCENTS_BY_MARK)}])", lambda m: f"{_ACCENTS_BY_MARK[m[2]]}{{{m[1]}}}", text)
    return re.sub(
        r"(\\(?:mathbf|bm|boldsymbol))\{([A-Z]) ?([a-z])\}", r"\1{\2}\1{\3}", unicodedata.normalize("NFC", text)
    )


def join_tokens(tokens: Sequence[LatexToken]) -> str:
    """Concatenate `tokens` as LaTeX source."""
    return re.sub(r" (?![A-Za-z])", "", "".join(re.sub(r"^\\[A-Za-z]+$", r"\g<0> ", t.text) for t in tokens))


def list_depths(tokens: Sequence[LatexToken]) -> list[int]:
    """List the number of brackets that are open after each token."""
    return list(accumulate((t.text in CLOSING_BRACKETS) - (t.text in CLOSING_BRACKETS.values()) for t in tokens))


def split_equations(text: str) -> list[list[LatexToken]]:
    """Return the tokens of each equation. An equation may span rows, and a row may hold several equations."""
    if lost := _LOST_BACKSLASH.search(text):
        raise LatexError(
            f"a command has lost its backslash to an escape: {lost[0]!r}. "
            "Put LaTeX between ''' and ''' in TOML, and in a raw string in Python.",
            lost.start(),
        )
    equations: list[list[LatexToken]] = []
    fragments = list(_split_fragments(list(_tokenise_latex(text))))
    for index, (separators, tokens) in enumerate(fragments):
        previous = equations[-1] if equations else []
        is_left_side = index + 1 < len(fragments) and fragments[index + 1][1][0].text == "="
        if tokens[0].text == "=" and previous:
            previous += tokens
        elif any(token.text == "=" for token in tokens):
            equations.append(tokens)
        elif previous and (previous[-1].text in _OPERATORS or tokens[0].text in _OPERATORS):
            # Some styles repeat the operator on both sides of a line break.
            previous += tokens[1:] if previous[-1].text == tokens[0].text and r"\\" in separators else tokens
        elif is_left_side:
            equations.append(tokens)
        elif not _ANNOTATION.fullmatch(join_tokens(tokens)):
            if previous and separators == {"\n"}:
                previous += tokens
            else:
                equations.append(tokens)
    return equations


def _tokenise_latex(text: str) -> Iterator[LatexToken]:
    matrix_depth = 0
    for match in _TOKEN.finditer(text):
        token, environment = match["delimiter"] or match[0], match["environment"]
        if match["ignored"]:
            continue
        if environment in ("bmatrix", "pmatrix", "matrix"):
            token = "[" if match["boundary"] == "begin" else "]"
            matrix_depth += 1 if token == "[" else -1
        elif environment and environment not in _ROW_ENVIRONMENTS:
            raise LatexError(f"the environment '{environment}' is not supported. Write one formula.", match.start())
        elif environment or match["conjunction"] or token.startswith(r"\\") or (matrix_depth and token == "&"):
            token = "," if matrix_depth else r"\\"
        elif greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(token[0], "")):
            name = greek[2].lower().replace("lamda", "lambda")
            token = "\\" + (name if greek[1] == "SMALL" else name.title())
        yield LatexToken(_SYNONYMS.get(token, token), *match.span())


def _split_fragments(tokens: list[LatexToken]) -> Iterator[tuple[set[str], list[LatexToken]]]:
    """Split at alignment marks and punctuation outside brackets. Yield each fragment after its separators."""
    separators, fragment, is_domain = set[str](), list[LatexToken](), False
    for index, (token, depth) in enumerate(zip(tokens, list_depths(tokens), strict=True)):
        is_full_stop = token.text == "." and not (index + 1 < len(tokens) and tokens[index + 1].text.isdigit())
        if depth <= 0 and (token.text in (*_ALIGNMENT, ",", ";") or is_full_stop):
            if fragment:
                yield separators, fragment
                separators, fragment = set(), []
            separators.add(token.text)
            is_domain = False
        elif token.text == r"\in" or (is_domain and token.text != "="):  # as in: \in \mathbb{R}^d
            is_domain = True
        elif token.text not in _ALIGNMENT:
            fragment.append(token)
            is_domain = False
    if fragment:
        yield separators, fragment
