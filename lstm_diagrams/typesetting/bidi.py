"""Resolve the direction of mixed text, by the implicit rules of the Unicode Bidirectional Algorithm (UAX #9)."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby

# One letter for each bidirectional class: strong, number, separator, terminator, mark. All others are neutral, "-".
_CLASS_CODES = {"L": "L", "R": "R", "AL": "R", "EN": "N", "AN": "N", "CS": "s", "ES": "s", "ET": "t", "NSM": "m"}
_BRACKET_PAIR = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def _classify_characters(text: str) -> str:
    return "".join([_CLASS_CODES.get(unicodedata.bidirectional(character), "-") for character in text])


def is_right_to_left(text: str) -> bool:
    """Return whether most words of `text` are right to left, or in a tie its first word."""
    if text.isascii():
        return False
    directions = [match[0] for word in text.split() if (match := re.search("[LR]", _classify_characters(word)))]
    return directions.count("R") + (directions[:1] == ["R"]) > directions.count("L")


def resolve_levels(text: str, base_level: int) -> list[int]:
    """Return the embedding level of each character of `text`. An odd level is right to left."""
    if not base_level and text.isascii():
        return [0] * len(text)
    base, opposite = ("R", "L") if base_level else ("L", "R")
    codes = re.sub("([^m])m+", lambda match: match[1] * len(match[0]), _classify_characters(text))
    codes = re.sub("t*N+(sN+)*t*", lambda match: "N" * len(match[0]), codes)
    # The base direction stands at both ends. A number after left-to-right text is part of that text.
    codes = re.sub("L[^R]*", lambda match: match[0].replace("N", "L"), base + re.sub("[smt]", "-", codes)) + base
    directions = codes.replace("N", "R")
    for pair in _BRACKET_PAIR.finditer(text):
        start, end = pair.start() + 1, pair.end()
        if content := directions[start:end].replace("-", ""):
            direction = opposite if base not in content and directions[:start].rstrip("-")[-1] == opposite else base
            directions = (
                directions[:start] + direction + directions[start + 1 : end] + direction + directions[end + 1 :]
            )
    directions = re.sub(f"(?<={opposite})-+(?={opposite})", lambda match: opposite * len(match[0]), directions)
    levels = {"L": 2 * base_level, "R": 1, "-": base_level}
    return [2 if code == "N" else levels[direction] for code, direction in zip(codes, directions, strict=True)][1:-1]


def list_visual_order(levels: Sequence[int]) -> list[int]:
    """Return the indices of runs with the embedding `levels`, from left to right."""
    order = list(range(len(levels)))
    for level in range(max(levels, default=0), 0, -1):
        groups = groupby(order, [other >= level for other in levels].__getitem__)
        order = [index for is_reversed, group in groups for index in list(group)[:: -1 if is_reversed else 1]]
    return order
