"""Convert identifiers such as c_tilde, h1, alpha and W_hf to LaTeX symbols."""

import re
import unicodedata
from typing import NamedTuple

from lstm_diagrams.typesetting.latex_symbols import ACCENTS, SYMBOLS

_GREEK = {
    spelling: command
    for command, (character, _) in SYMBOLS.items()
    if unicodedata.name(character).startswith("GREEK")
    for spelling in (command[1:], character)
}
_ACCENT_PATTERN = "tilde|hat|bar|dot"
_ACCENT_COMMANDS = {mark: command for command, mark in reversed(ACCENTS.items())}
_TEXT_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", **{sign: "\\" + sign for sign in "_%&#${}"}}


class Symbol(NamedTuple):
    """A letter and its subscript, in LaTeX, without a time index."""

    base: str
    sub: str = ""
    primes: str = ""
    sup: str = ""

    def format_latex(self, sub: str = "", sup: str = "") -> str:
        """Format the symbol, with `sub` appended to its subscript and `sup` to its superscript."""
        subscript = ",".join(filter(None, (self.sub, sub)))
        sup = ",".join(filter(None, (self.sup, sup)))
        return self.base + self.primes + (f"_{{{subscript}}}" if subscript else "") + (f"^{{{sup}}}" if sup else "")

    def format_at_step(self, step: str, above: bool) -> str:
        """Format the symbol with the time index `step`, as a superscript if `above`."""
        if not above:
            return self.format_latex(sub=step)
        return self._replace(primes="").format_latex(sup=r"\prime " * len(self.primes) + step)


def format_text_as_latex(text: str) -> str:
    """Escape `text` and wrap it in a LaTeX text command."""
    return r"\text{" + "".join(_TEXT_ESCAPES.get(character, character) for character in text) + "}"


def parse_symbol_name(name: str) -> Symbol:
    """Split a name into its letter, accent, subscript and primes."""
    stem = name.rstrip("'")
    primes = name[len(stem) :]
    if stem.endswith("_prime"):
        stem, primes = stem.removesuffix("_prime"), primes + "'"
    parts = re.findall(rf"[^_]+_(?:{_ACCENT_PATTERN})(?![^_])|(?:{_ACCENT_PATTERN})_[^_]+|[^_]+", stem)
    if numbered := re.fullmatch(r"(\D+)([0-9]+)", parts[0] if parts else ""):
        parts[:1] = numbered.groups()
    if (
        not parts
        or stem.startswith("_")
        or (len(parts) > 1 and not _format_letter(parts[0]) and not parts[1].isdigit())
    ):
        return Symbol(_format_word(stem), "", primes)
    indices = [
        _format_letter(part) or (part if len(part) <= 2 and part.isascii() else _format_word(part))
        for part in parts[1:]
    ]
    return Symbol(_format_letter(parts[0]) or _format_word(parts[0]), ",".join(indices), primes)


def _format_letter(text: str) -> str:
    """Format `text` as one letter, possibly accented, or return "" if it is not one."""
    if text in _GREEK:
        return _GREEK[text] + " "
    if len(text) == 1 and text.isascii():
        return text
    spelled_accent = re.fullmatch(rf"(?P<letter>.+?)_?(?P<accent>{_ACCENT_PATTERN})", text) or re.fullmatch(
        rf"(?P<accent>{_ACCENT_PATTERN})_(?P<letter>.+)", text
    )
    decomposed = unicodedata.normalize("NFD", text)
    letter, accent = (
        (spelled_accent["letter"], "\\" + spelled_accent["accent"])
        if spelled_accent
        else (decomposed[:-1], _ACCENT_COMMANDS.get(decomposed[-1]))
    )
    return f"{accent}{{{inner}}}" if accent and letter and (inner := _format_letter(letter)) else ""


def _format_word(text: str) -> str:
    return r"\mathrm{" + text.replace("_", r"\_") + "}" if text.isascii() else format_text_as_latex(text)
