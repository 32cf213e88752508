"""The note on tokens that no font can draw."""

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lstm_diagrams.common.errors import format_option
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.styling.render_context import RenderContext

if TYPE_CHECKING:
    from lstm_diagrams.importers.subjects import Subject


def list_font_hints(subjects: Sequence[Subject], options: CommandOptions) -> list[str]:
    """Return a one-item hint list if a token of `subjects` has a letter with no glyph, else an empty list."""
    text = "".join(token for subject in subjects if subject.trace is not None for token in subject.trace.tokens or ())
    if text.isascii():
        return []
    typesetter = RenderContext(options.appearance, options.view).typesetter
    for character in dict.fromkeys(unicodedata.normalize("NFC", text)):
        if character.isalnum() and (code_point := typesetter.make_printable(character)) != character:
            return [
                f"No font has {character!r} ({unicodedata.name(character, code_point)}), so tokens show it as "
                f"{code_point}. Add a font for its script with {format_option('font', 'FILE')}."
            ]
    return []
