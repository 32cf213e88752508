"""Convert a LaTeX symbol with its fonts, accents and scripts to an identifier and a time offset."""

import re
from typing import NamedTuple

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell"
)
LETTER_COMMANDS = frozenset("\\" + name for name in _GREEK_NAMES.split())
ACCENT_NAMES = {
    **{"\\" + name: name for name in ("tilde", "hat", "bar", "dot", "check")},
    r"\widetilde": "tilde",
    r"\widehat": "hat",
    r"\overline": "bar",
    r"\overrightarrow": "forward",
    r"\overleftarrow": "backward",
    r"\vec": "",
}
# Each command, and the one that figures print for it. The letters in a word font form one name.
WORD_FONTS = dict.fromkeys(
    (r"\mathrm", r"\text", r"\textrm", r"\operatorname", r"\mathop", r"\mbox", r"\mathsf", r"\mathtt", r"\texttt"),
    r"\mathrm",
) | dict.fromkeys((r"\mathit", r"\textit"), r"\mathit")
LETTER_FONTS = {
    **dict.fromkeys((r"\mathbf", r"\textbf"), r"\mathbf"),
    **dict.fromkeys((r"\bm", r"\boldsymbol", r"\pmb"), r"\boldsymbol"),
    r"\mathcal": r"\mathcal",
}
BOLD_FONTS = (r"\mathbf", r"\boldsymbol")
FONT_SWITCHES = {r"\bf": r"\mathbf", r"\rm": r"\mathrm", r"\it": r"\mathit", r"\cal": r"\mathcal"}
_FONT = re.compile("(?:" + "|".join(map(re.escape, [*WORD_FONTS, *LETTER_FONTS, *FONT_SWITCHES])) + ")(?![A-Za-z])")


class LatexSymbol(NamedTuple):
    """A name as it is typeset. The scripts are LaTeX, without the time index."""

    letter: str  # "c", "alpha" or "wkv"
    base: str  # the letter in LaTeX, with its fonts and accents
    accents: tuple[str, ...] = ()
    subscript: str = ""
    superscript: str = ""
    primes: str = ""
    time_offset: int | None = None  # -1 for t-1; None without a time index
    time_letter: str = "t"

    @property
    def identifier(self) -> str:
        scripts = re.findall(r"[^\W_]+", re.sub(r"[{}]", "", strip_fonts(f"{self.subscript},{self.superscript}")))
        return "_".join([self.letter, *self.accents, *scripts]) + self.primes


def strip_fonts(latex: str) -> str:
    """Remove the font commands of `latex`, and spell * and signs as words, so that they distinguish names."""
    return _FONT.sub("", latex).replace("*", ",star,").replace("-", ",minus,").replace("+", ",plus,")


def find_time_letter(text: str) -> str:
    """Return the time index letter of `text`: t, unless only another letter is used, as in `h_{k-1}`."""
    letters = re.findall(r"[{(\[,]\s*([a-z])\s*[-+]\s*1\s*[})\]]", text)
    return letters[0] if letters and "t" not in letters and not re.search(r"[_^]\{?\(?t\b", text) else "t"


def parse_time_offset(script: str, time_letter: str) -> int | None:
    """Return the offset of a time index such as `t-1` or `(t)`, or None if `script` is not one."""
    index = re.sub(r"[{}()\[\]<>\s]", "", _FONT.sub("", script))
    if index in ("prev", "old"):
        return -1
    match = re.fullmatch(rf"{time_letter}([-+][0-9]{{1,6}})?", index)
    return int(match[1] or 0) if match else None


def split_time_index(script: str, time_letter: str) -> tuple[str, int | None]:
    """Split a script such as `f,t-1` into the rest and its time offset."""
    parts = script.split(",")
    for index in reversed(range(len(parts))):
        if (offset := parse_time_offset(parts[index], time_letter)) is not None:
            rest = ",".join(parts[:index] + parts[index + 1 :])
            if rest.count("{") == rest.count("}"):
                return rest, offset
    return script, None


def is_transpose_mark(script: str) -> bool:
    """Return whether the superscript `script` denotes a transpose."""
    return re.sub(r"[{} ]", "", _FONT.sub("", script)) in ("T", r"\top")
