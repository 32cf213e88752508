"""Format text and formulas as LaTeX source.

Formulas are regenerated from their parsed form, and every character is looked up in a table, so that nothing a user
types can reach TeX as a command.
"""

import string
import unicodedata
from collections.abc import Sequence
from itertools import groupby

from lstm_diagrams.styling.theme import get_light_colour
from lstm_diagrams.typesetting.latex_parser import Atom, AtomList
from lstm_diagrams.typesetting.latex_symbols import ATOM_CLASSES, OPERATOR_NAMES, SYMBOLS

_MATHS_CHARACTERS = {character: character for character in string.ascii_letters + string.digits + "+=<>()[],.;:!?/|@"}
_MATHS_CHARACTERS = {
    character: command + " " for command, (character, _) in reversed(SYMBOLS.items())
} | _MATHS_CHARACTERS
_MATHS_CHARACTERS |= {"−": "-", "$": r"\mathdollar ", "": "."}
_TEXT_CHARACTERS = (
    {character: f"${source.strip()}$" for character, source in _MATHS_CHARACTERS.items() if not character.isascii()}
    | {character: character for character in string.ascii_letters + string.digits + "+=()[].;:!?/@*"}
    | {character: "\\" + character for character in " &%#_{}"}
    # Braces keep TeX from joining these into dashes and quotation marks.
    | {character: "{" + character + "}" for character in "-,'"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "\\": r"$\backslash$", "~": r"\~{}", "^": r"\^{}", "$": r"{\char36}"}
    | {"‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}", "–": "{--}", "—": "{---}", "…": r"\ldots{}", "·": r"$\cdot$"}
    | {
        "−": "{--}",
        "Σ": r"$\mathsf{\Sigma}$",
        "\xa0": "~",
        "\u2009": r"\,",
        "\u2002": r"\enspace{}",
        "\u2003": r"\quad{}",
    }
)
_TEXT_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u0327": "c",
    "\u030c": "v",
}
# LaTeX's own arrows above a letter are several times its width.
_SMALL_ARROWS = {"\\overrightarrow": "\\vec", "\\overleftarrow": "\\lstmcev"}


class UnsupportedCharacterError(Exception):
    """Raised for text with a character that pdflatex cannot typeset."""


def get_colour_name(colour: str) -> str:
    """Return the name that a TikZ file defines for a colour."""
    return "lstm" + get_light_colour(colour)[1:]


def format_text(text: str) -> str:
    """Return the LaTeX source of plain `text`."""
    source = ""
    for character in unicodedata.normalize("NFC", text):
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if character in _TEXT_CHARACTERS:
            source += _TEXT_CHARACTERS[character]
        elif letter in string.ascii_letters and len(marks) == 1 and marks[0] in _TEXT_ACCENTS:
            source += f"\\{_TEXT_ACCENTS[marks[0]]}{{{letter}}}"
        else:
            raise UnsupportedCharacterError
    return source


def format_formula(atoms: AtomList, colours: Sequence[str], current_colour: str) -> str:
    """Return the LaTeX source of `atoms`. `colours` has each span's colour, and `current_colour` is the active one."""
    source = ""
    for colour, group in groupby(atoms, lambda atom: colours[atom.span]):
        run = "".join(_format_atom(atom, colours, colour) for atom in group)
        source += run if colour == current_colour else _format_coloured(run, colour, current_colour)
    return source


def _format_coloured(source: str, colour: str, current_colour: str) -> str:
    # Braces would lose the space round an operator, and Beamer fails on a group that ends after maths spacing.
    return rf"\color{{{get_colour_name(colour)}}}{source}\color{{{get_colour_name(current_colour)}}}"


def _format_atom(atom: Atom, colours: Sequence[str], current_colour: str) -> str:
    def format_group(atoms: AtomList) -> str:
        return "{" + format_formula(atoms, colours, current_colour) + "}"

    match atom.kind:
        case "symbol":
            source = atom.size_command + _format_symbol(atom)
        case "space":
            source = f"{atom.text} " if atom.text[1:].isalpha() else atom.text
        case "text" if atom.tex_class == "op":
            is_built_in = "\\" + atom.text in OPERATOR_NAMES
            source = f"\\{atom.text} " if is_built_in else rf"\operatorname{{\textrm{{{format_text(atom.text)}}}}}"
        case "text":
            source = rf"\textrm{{{format_text(atom.text)}}}"
        case "accent":
            is_single_atom = len(atom.parts[0]) == 1
            source = (_SMALL_ARROWS.get(atom.text, atom.text) if is_single_atom else atom.text) + format_group(
                atom.parts[0]
            )
        case "fraction":
            source = r"\frac" + format_group(atom.parts[0]) + format_group(atom.parts[1])
        case "root":
            source = (
                r"\sqrt" + (f"[{format_group(atom.parts[1])}]" if atom.parts[1] else "") + format_group(atom.parts[0])
            )
        case "fence":
            opening, *inner, closing = atom.parts[0]
            content = format_formula(tuple(inner), colours, current_colour)
            source = rf"\left{_MATHS_CHARACTERS[opening.text]}{content}\right{_MATHS_CHARACTERS[closing.text]}"
        case _:
            source = ("" if atom.tex_class == "ord" else rf"\math{atom.tex_class}") + format_group(atom.parts[0])
    return (
        source + ("_" + format_group(atom.sub) if atom.sub else "") + ("^" + format_group(atom.sup) if atom.sup else "")
    )


def _format_symbol(atom: Atom) -> str:
    if atom.text not in _MATHS_CHARACTERS:
        raise UnsupportedCharacterError
    source = _MATHS_CHARACTERS[atom.text]
    if atom.size_command:
        return source
    if atom.tex_class != ATOM_CLASSES.get(atom.text, "ord"):
        return rf"\math{atom.tex_class}{{{source}}}"
    if atom.alphabet is None or not atom.text.isalnum():
        return source
    if atom.alphabet in (r"\mathbb", r"\mathcal") and atom.text not in string.ascii_uppercase:
        raise UnsupportedCharacterError
    is_bold_italic = atom.alphabet == r"\bm" or (atom.alphabet == r"\mathbf" and not atom.text.isascii())
    return (r"\boldsymbol" if is_bold_italic else atom.alphabet) + "{" + source + "}"
