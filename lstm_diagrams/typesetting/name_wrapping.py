"""Break a short name into two lines."""

import unicodedata
from collections.abc import Iterator

from lstm_diagrams.typesetting.fonts import is_wide
from lstm_diagrams.typesetting.line_layout import Span, Typesetter


def _get_script(character: str) -> str:
    """Return the first word of the Unicode name of `character`, such as "CJK" or "KATAKANA"."""
    return unicodedata.name(character, "").replace("-", " ").partition(" ")[0]


def _iterate_breaks(text: str) -> Iterator[int]:
    """Yield the indices at which `text` may break: after a space or a hyphen, or between words of CJK text."""
    for index in range(1, len(text)):
        before, after = text[index - 1], text[index]
        scripts = _get_script(before), _get_script(after)
        if before in " -":
            yield index
        elif " " not in text and (is_wide(before) or is_wide(after)) and 1 < index < len(text) - 1:
            # Chinese names consist of words of two characters. Hiragana ends the word before it.
            is_chinese_break = scripts == ("CJK", "CJK") and index % 2 == 0
            if is_chinese_break or (scripts[0] != scripts[1] and scripts[1] != "HIRAGANA"):
                yield index


def wrap_name(typesetter: Typesetter, name: tuple[Span, ...]) -> list[tuple[Span, ...]]:
    """Wrap `name` into two lines of minimum width, or return one line if it has no break opportunity."""
    alternatives = [[name]]
    for span_index, span in enumerate(name):
        for index in _iterate_breaks(span.text) if span.kind != "maths" else ():
            first, second = span._replace(text=span.text[:index].rstrip()), span._replace(text=span.text[index:])
            alternatives.append([(*name[:span_index], first), (second, *name[span_index + 1 :])])
    return min(alternatives, key=lambda lines: max(typesetter.typeset_line(line, 1).width for line in lines))
