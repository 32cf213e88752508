"""Parse a label-sized subset of LaTeX maths."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.typesetting.latex_symbols import (
    ACCENTS,
    ALPHABETS,
    ATOM_CLASSES,
    BRACKET_HEIGHTS,
    OPERATOR_NAMES,
    SPACES,
    SYMBOLS,
    TYPED_EQUIVALENTS,
)

_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|.", re.DOTALL)
_FRACTIONS = ("\\frac", "\\tfrac", "\\dfrac")
_TEXTS = ("\\text", "\\textrm", "\\mbox")
_CLASSES = {"\\mathord": "ord", "\\mathop": "op", "\\mathbin": "bin", "\\mathrel": "rel"}
_OTHER_COMMANDS = ("\\sqrt", "\\left", "\\right", "\\operatorname")
_ACCENT_COMMANDS = {mark: command for command, mark in reversed(ACCENTS.items())}
# In a TOML or Python string, "\tilde" and "\nabla" silently begin with a control character.
_ESCAPE_CHARACTERS = "\a\b\t\n\f\r\v"
_BRACKETS = "()[]{}|‖⟨⟩⌊⌋⌈⌉/"


class Atom(NamedTuple):
    """One element of a formula, with its subscript and superscript.

    kind      text                     parts
    symbol    the character
    text      upright words
    space     the command
    group                              the contents
    accent    the command              the base
    fraction                           numerator, denominator
    root                               the contents, the degree
    fence                              the contents, from bracket to bracket
    """

    kind: str
    tex_class: str  # TeX's class: ord, op, bin, rel, open, close, punct or inner
    span: int
    text: str = ""
    parts: tuple[AtomList, ...] = ()
    alphabet: str | None = None
    size_command: str = ""  # the command that enlarges a bracket
    sub: AtomList | None = None
    sup: AtomList | None = None


type AtomList = tuple[Atom, ...]


def create_empty_group(span: int) -> Atom:
    """Return `{}`: an operand of zero width."""
    return Atom("group", "ord", span, "", ((),))


def parse_formula(sources: Sequence[str], first_span: int = 0) -> AtomList:
    """Parse consecutive LaTeX `sources` as one formula, numbering their spans from `first_span`."""
    return _LatexParser(sources, first_span).parse_atoms("", None)


class _LatexParser:
    def __init__(self, sources: Sequence[str], first_span: int) -> None:
        self._source = "".join(sources)
        # Last first, so that pop() takes the next.
        self._tokens = [
            (TYPED_EQUIVALENTS.get(token, token), token, span)
            for span, source in enumerate(sources, first_span)
            for token in _TOKEN.findall(unicodedata.normalize("NFC", source))
        ][::-1]
        self._span = first_span
        self._depth = 0

    def _create_error(self, cause: str) -> Error:
        excerpt = self._source if len(self._source) <= 80 else self._source[:77] + "..."
        hint = " If a backslash was lost, double it." if set(_ESCAPE_CHARACTERS) & set(self._source) else ""
        excerpt = "".join(c if c.isprintable() else repr(c)[1:-1] for c in excerpt)
        return Error(f"Invalid LaTeX in ${excerpt}$: {cause}{hint}")

    def _peek_token(self) -> str:
        """Return the next token that is not a space, or '' at the end."""
        while self._tokens and self._tokens[-1][0].isspace() and self._tokens[-1][0] not in _ESCAPE_CHARACTERS:
            self._tokens.pop()
        return self._tokens[-1][0] if self._tokens else ""

    def _take_token(self) -> str:
        if not self._peek_token():
            return ""
        token, _, self._span = self._tokens.pop()
        return token

    def parse_atoms(self, end: str, alphabet: str | None) -> AtomList:
        """Parse up to and including the token `end`."""
        atoms: list[Atom] = []
        while (token := self._peek_token()) != end:
            if not token:
                raise self._create_error(f"a closing {end} is missing. Add it.")
            if token in ("}", "\\right"):
                raise self._create_error(
                    f"a {token} is unmatched. Remove it, or add its {'{' if token == '}' else r'\left'}."
                )
            if token in ("_", "^", "'"):
                base = atoms.pop() if atoms and atoms[-1].kind != "space" else create_empty_group(self._span)
                atoms.append(self._parse_script(base, alphabet))
            elif token in _ACCENT_COMMANDS and atoms and atoms[-1].kind == "symbol":
                atoms.append(Atom("accent", "ord", self._span, _ACCENT_COMMANDS[self._take_token()], ((atoms.pop(),),)))
            else:
                atoms.append(self._parse_atom(alphabet))
        self._take_token()
        return tuple(atoms)

    def _parse_script(self, base: Atom, alphabet: str | None) -> Atom:
        token = self._take_token()
        has_only_primes = base.sup is not None and all(atom.text == "′" for atom in base.sup)
        if base.sub is not None if token == "_" else base.sup is not None and not has_only_primes:
            raise self._create_error(
                f"one symbol has two {'sub' if token == '_' else 'super'}scripts. Join them, as in W_{{hf}}."
            )
        script = (Atom("symbol", "ord", self._span, "′"),) if token == "'" else self._parse_argument(token, alphabet)
        return base._replace(sub=script) if token == "_" else base._replace(sup=(base.sup or ()) + script)

    def _parse_argument(self, command: str, alphabet: str | None) -> AtomList:
        token = self._peek_token()
        if token in ("", "}", "_", "^", "\\right"):
            raise self._create_error(f"{command} needs an argument, such as {command}{{x}}.")
        atom = self._parse_atom(alphabet)
        return atom.parts[0] if token == "{" else (atom,)

    def _parse_text(self, command: str) -> str:
        """Parse the braced argument of `command` as plain text."""
        if self._take_token() != "{":
            raise self._create_error(f"{command} needs its argument in braces: {command}{{text}}.")
        text, depth = "", 1
        while self._tokens:
            _, token, _ = self._tokens.pop()
            depth += (token == "{") - (token == "}")
            if not depth:
                return text
            if token in SPACES:
                text += " "
            elif token == "\\textbackslash":
                text += "\\"
            elif token[1:].isalpha() and token not in SYMBOLS:
                raise self._create_error(f"{token} is not allowed inside {command}{{...}}. Close the braces before it.")
            elif token not in "{}":
                text += SYMBOLS[token][0] if token in SYMBOLS else token[-1]
        raise self._create_error("a closing } is missing. Add it.")

    def _parse_bracket(self, command: str, tex_class: str | None) -> Atom:
        token = self._take_token()
        text = SYMBOLS[token][0] if token in SYMBOLS else {"<": "⟨", ">": "⟩"}.get(token, token)
        if token in ("", "{", "}") or text not in [*_BRACKETS, "."]:
            raise self._create_error(f"{command} needs a bracket after it, such as ( or \\{{.")
        return Atom("symbol", tex_class or ATOM_CLASSES.get(text, "ord"), self._span, text.strip("."))

    def _parse_atom(self, alphabet: str | None) -> Atom:
        self._depth += 1
        if self._depth > limits.MATHS_NESTING:
            raise self._create_error(
                f"the formula is nested deeper than the limit of {limits.MATHS_NESTING}. Simplify it."
            )
        token = self._take_token()
        atom = self._parse_command(token, alphabet) if token[0] in "\\~" else self._parse_character(token, alphabet)
        self._depth -= 1
        return atom

    def _parse_character(self, token: str, alphabet: str | None) -> Atom:
        span = self._span
        if token == "{":
            return Atom("group", "ord", span, "", (self.parse_atoms("}", alphabet),))
        if unicodedata.category(token) == "Cc":
            raise self._create_error(f"the formula contains the control character U+{ord(token):04X}.")
        letter, *marks = list(unicodedata.normalize("NFD", token))
        if len(marks) == 1 and marks[0] in _ACCENT_COMMANDS and letter.isalpha():
            return Atom(
                "accent",
                "ord",
                span,
                _ACCENT_COMMANDS[marks[0]],
                ((Atom("symbol", "ord", span, letter, (), alphabet),),),
            )
        return Atom("symbol", ATOM_CLASSES.get(token, "ord"), span, "′" if token == "'" else token, (), alphabet)

    def _parse_command(self, token: str, alphabet: str | None) -> Atom:
        span = self._span
        if token in SYMBOLS:
            character, tex_class = SYMBOLS[token]
            return Atom("symbol", tex_class, span, character, (), alphabet)
        if token in SPACES:
            return Atom("space", "ord", span, token)
        if token in OPERATOR_NAMES or token == "\\operatorname":
            return Atom("text", "op", span, token[1:] if token in OPERATOR_NAMES else self._parse_text(token))
        if token in _TEXTS:
            return Atom("text", "ord", span, self._parse_text(token))
        if token in ALPHABETS:
            inner = self._parse_argument(token, token)
            is_single_symbol = len(inner) == 1 and inner[0].kind == "symbol" and inner[0].sub is inner[0].sup is None
            return inner[0] if is_single_symbol else Atom("group", "ord", span, "", (inner,))
        if token in _CLASSES:
            return Atom("group", _CLASSES[token], span, "", (self._parse_argument(token, alphabet),))
        if token in ACCENTS:
            return Atom("accent", "ord", span, token, (self._parse_argument(token, alphabet),))
        if token in _FRACTIONS:
            return Atom(
                "fraction",
                "ord",
                span,
                "",
                (self._parse_argument(token, alphabet), self._parse_argument(token, alphabet)),
            )
        if token == "\\sqrt":
            degree = self.parse_atoms("]", alphabet) if self._peek_token() == "[" and self._take_token() else ()
            return Atom("root", "ord", span, "", (self._parse_argument(token, alphabet), degree))
        if token == "\\left":
            opening, inner = self._parse_bracket(token, "open"), self.parse_atoms("\\right", alphabet)
            return Atom("fence", "ord", span, "", ((opening, *inner, self._parse_bracket("\\right", "close")),))
        if token in BRACKET_HEIGHTS:
            return self._parse_bracket(token, {"l": "open", "r": "close"}.get(token[-1]))._replace(size_command=token)
        commands = [*OPERATOR_NAMES, *ALPHABETS, *ACCENTS, *_FRACTIONS, *_TEXTS, *_OTHER_COMMANDS, *SYMBOLS, *SPACES]
        hint = suggest_name(token, sorted(commands)) if token[1:].isalpha() else ""
        suggestion = hint + " " if hint.startswith("Did") else ""
        hint = suggestion + "For a function's name write \\operatorname{name}, and for words \\text{words}."
        raise self._create_error(f"{token} is not a supported command. {hint}")


def format_as_unicode(atoms: AtomList) -> str:
    """Return a formula as readable Unicode text."""
    pieces = []
    for index, atom in enumerate(atoms):
        previous = atoms[index - 1] if index else None
        if previous and atom.tex_class in ("rel", "bin") and previous.tex_class in ("ord", "close", "inner"):
            pieces.append(f" {_format_atom(atom)} ")
        else:
            needs_space = (
                previous
                and (previous.sub or previous.sup or previous.tex_class == "op")
                and atom.tex_class in ("ord", "op")
            )
            pieces += [" " if needs_space else "", _format_atom(atom), " " if atom.tex_class == "punct" else ""]
    return re.sub(" +", " ", "".join(pieces))


def _format_atom(atom: Atom) -> str:
    parts = [format_as_unicode(part) for part in atom.parts]
    if atom.kind == "space":
        text = " " if SPACES[atom.text] > 0 else ""
    elif atom.kind == "accent":
        text = parts[0] + ACCENTS[atom.text]
    elif atom.kind in ("fraction", "root"):
        first, second = (f"({part})" if " " in part else part for part in parts)
        text = f"{first}/{second}" if atom.kind == "fraction" else f"{second}√{first}"
    else:
        text = atom.text + "".join(parts)
    sub, sup = (format_as_unicode(script or ()).replace(" ", "") for script in (atom.sub, atom.sup))
    rest = sup.lstrip("′")
    return text + sup.removesuffix(rest) + (sub and "_" + sub) + (rest and "^" + rest)
