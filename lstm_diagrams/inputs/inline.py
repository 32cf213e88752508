"""Parse numbers typed on the command line."""

import re

from lstm_diagrams.common.errors import Error
from lstm_diagrams.inputs.field_types import normalize_field, parse_number, quote_field

_BRACKETS = str.maketrans("({【「)}】」", "[[[[]]]]")


def is_inline(text: str) -> bool:
    """Return whether `text` is inline numbers rather than a file name."""
    normalized = normalize_field(text)
    if re.search(r"\.[A-Za-z][A-Za-z0-9]+$|[/\\][^\d\s]|^[\w-]*[^\W\deE][\w-]*$", normalized[-300:]):
        return False
    return not normalized or bool(
        re.match(r"[-+\d\[({【「,;]|\.\d", normalized) or re.search(r"[,;] *[-+.]?\d", normalized)
    )


def parse_inline(text: str, source: str) -> list[list[float]]:
    """Parse "3,1,0; 4,1,0" or "[[3, 1, 0], [4, 1, 0]]" as rows of numbers."""
    normalized = normalize_field(text).translate(_BRACKETS)
    if normalized.count("[") != normalized.count("]"):
        raise Error(f'{source} {quote_field(text)}: the brackets are unbalanced. Write it as "3,1,0; 4,1,0".')
    if re.search(
        r"\][\s,;]*\][\s,;]*\[",
        normalized := re.sub(r"\s+", lambda match: "\n" if "\n" in match[0] else " ", normalized),
    ):
        raise Error(f'{source} {quote_field(text)}: got a batch. Provide one sequence, as in "3,1,0; 4,1,0".')
    if re.search(r"\][\s,;]*\[|\[\s*\[", normalized):  # the brackets mark the rows, and a line break only wraps one
        normalized = re.sub(r"\][\s,;]*\[", ";", normalized).replace("\n", " ")
    lines = [line.strip() for line in re.split(r"[;\n]", re.sub(r"[\[\]]", " ", normalized))]
    rows = []
    for row, line in enumerate(filter(None, lines), 1):
        fields = re.split(r" *, *| +", line.removesuffix(",").strip())
        numbers = [parse_number(field) for field in fields]
        if None in numbers:
            column = numbers.index(None)
            cause = f"{quote_field(fields[column])} is not a number" if fields[column] else "a value is missing"
            raise Error(f'{source}, row {row}, column {column + 1}: {cause}. Write it as "3,1,0; 4,1,0".')
        rows.append([number for number in numbers if number is not None])
    return rows
