"""The LaTeX commands that labels may use."""

import unicodedata


def _parse_symbol_table(entries: str) -> dict[str, str]:
    """Parse whitespace-separated pairs of a command name and its character."""
    words = entries.split()
    return {"\\" + name: character for name, character in zip(words[::2], words[1::2], strict=True)}


# By TeX's classes, which decide the spacing. Where two commands give one character, TikZ files use the first.
_SYMBOLS_BY_CLASS = {
    "ord": _parse_symbol_table(
        """alpha α beta β gamma γ delta δ epsilon ϵ varepsilon ε zeta ζ eta η theta θ vartheta ϑ iota ι kappa κ
        lambda λ mu μ nu ν xi ξ pi π varpi ϖ rho ρ varrho ϱ sigma σ varsigma ς tau τ upsilon υ phi ϕ varphi φ chi χ
        psi ψ omega ω Gamma Γ Delta Δ Theta Θ Lambda Λ Xi Ξ Pi Π Sigma Σ Upsilon Υ Phi Φ Psi Ψ Omega Ω
        partial ∂ nabla ∇ infty ∞ top ⊤ bot ⊥ ell ℓ prime ′ forall ∀ exists ∃ emptyset ∅ neg ¬ vdots ⋮
        | ‖ Vert ‖ vert | backslash \\ _ _ % % & & # # $ $"""
    ),
    "op": _parse_symbol_table("sum ∑ prod ∏ int ∫"),
    "bin": _parse_symbol_table(
        """otimes ⊗ odot ⊙ oplus ⊕ ominus ⊖ oslash ⊘ circ ∘ cdot ⋅ times × div ÷ ast ∗ star ⋆ bullet ∙ pm ± mp ∓
        cup ∪ cap ∩ wedge ∧ vee ∨ dagger †"""
    ),
    "rel": _parse_symbol_table(
        """approx ≈ le ≤ leq ≤ ge ≥ geq ≥ ne ≠ neq ≠ ll ≪ gg ≫ equiv ≡ sim ∼ simeq ≃ propto ∝ in ∈ notin ∉
        subset ⊂ mid ∣ to → rightarrow → leftarrow ← gets ← leftrightarrow ↔ Rightarrow ⇒ Leftarrow ⇐
        Leftrightarrow ⇔ mapsto ↦ uparrow ↑ downarrow ↓"""
    ),
    "open": _parse_symbol_table("{ { lbrace { lbrack [ langle ⟨ lfloor ⌊ lceil ⌈ lVert ‖ lvert |"),
    "close": _parse_symbol_table("} } rbrace } rbrack ] rangle ⟩ rfloor ⌋ rceil ⌉ rVert ‖ rvert |"),
    "punct": _parse_symbol_table("colon :"),
    "inner": _parse_symbol_table("ldots … dots … cdots ⋯"),
}
# command: (character, TeX class)
SYMBOLS = {
    command: (character, tex_class)
    for tex_class, table in _SYMBOLS_BY_CLASS.items()
    for command, character in table.items()
}
ATOM_CLASSES = dict(reversed(SYMBOLS.values())) | {
    character: tex_class
    for tex_class, characters in {"bin": "+−", "rel": "=<>:≔", "open": "([", "close": ")]!?", "punct": ",;"}.items()
    for character in characters
}
# What people type, and the character that maths uses for it.
TYPED_EQUIVALENTS = {"-": "−", "*": "∗", "·": "⋅", "µ": "μ", "∆": "Δ", "’": "'", "′": "'"}

OPERATOR_NAMES = {
    "\\" + name
    for name in ("tanh", "sinh", "cosh", "sin", "cos", "tan", "arctan", "exp", "log", "ln", "max", "min", "arg", "lim")
}
# command: the combining character
ACCENTS = {
    "\\tilde": "\u0303",
    "\\widetilde": "\u0303",
    "\\hat": "\u0302",
    "\\widehat": "\u0302",
    "\\bar": "\u0304",
    "\\overline": "\u0305",
    "\\dot": "\u0307",
    "\\ddot": "\u0308",
    "\\check": "\u030c",
    "\\vec": "\u20d7",
    "\\overrightarrow": "\u20d7",
    "\\overleftarrow": "\u20d6",
}
# command: eighteenths of an em
SPACES = {"\\,": 3, "\\:": 4, "\\;": 5, "\\!": -3, "\\ ": 5, "~": 5, "\\quad": 18, "\\qquad": 36}
# command: the words in Unicode's names for that alphabet
ALPHABETS = {
    "\\mathrm": "",
    "\\mathit": "ITALIC",
    "\\mathbf": "BOLD",
    "\\boldsymbol": "BOLD ITALIC",
    "\\bm": "BOLD ITALIC",
    "\\mathcal": "SCRIPT",
    "\\mathbb": "DOUBLE-STRUCK",
    "\\mathsf": "SANS-SERIF",
    "\\mathtt": "MONOSPACE",
}
# command: the minimum height of the bracket that follows, in thousandths of an em
BRACKET_HEIGHTS = {
    f"\\{name}{side}": height
    for name, height in {"big": 1150, "Big": 1650, "bigg": 2150, "Bigg": 2850}.items()
    for side in ("", "l", "r")
}


def apply_alphabet(character: str, alphabet: str | None) -> str:
    """Return the variant of `character` in `alphabet` (a key of ALPHABETS), or TeX's default variant for None."""
    name = unicodedata.name(character, "")
    words = [word for word in name.split() if word not in ("LATIN", "GREEK", "LETTER", "LUNATE")]
    is_italic = character == "∂" or (character.isalpha() and not name.startswith("GREEK CAPITAL"))
    style = ("ITALIC" if is_italic else "") if alphabet is None else ALPHABETS[alphabet]
    if style == "BOLD ITALIC" and not is_italic:
        style = "BOLD"
    if (style, character) == ("ITALIC", "h"):
        return "ℎ"
    # Letters that Unicode had before its maths alphabets, such as ℝ, lack the first word.
    for prefix in ("MATHEMATICAL ", "") if style else ():
        try:
            return unicodedata.lookup(f"{prefix}{style} {' '.join(words)}")
        except KeyError:
            continue
    return character
