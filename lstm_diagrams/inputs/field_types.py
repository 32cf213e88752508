"""Infer the type of one table field: number, date, missing value or text."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from lstm_diagrams.inputs.dates import is_date

type FieldType = Literal["number", "date", "missing", "text"]

# Narrower than NFKC, which would turn 10² into 102.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "−–‐﹣、’\u3000\xa0\u202f\u2009", "----,'    ", "\u200b\u200e\u200f\ufeff"
)
_MISSING_VALUE = re.compile(r"|-?nan|n/?a|<na>|nat|null|none|missing|--?|—|\?|\.\.?|#(n/a|[a-z/0]+[!?]|#+)")
_BOOLEANS = {"true": "1", "false": "0"}
_QUANTITY = re.compile(r"[-+(]?[$€£¥₩￥]? ?[-+]?\.?\d[\d.,' ]*(?:[%‰$€£¥₩)]|°?[^\W\d_]{0,3})")
_MAX_VALUE_LENGTH = 60  # characters of a date or a quantity


def _compile_number_pattern(decimal_mark: str, group_separator: str) -> re.Pattern[str]:
    integer = rf"(?:[1-9]\d{{0,2}}(?:[{group_separator} ']\d{{3}})+|\d+)"
    mantissa = rf"(?:{integer}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return re.compile(rf"[-+]?(?:{mantissa}(?:[eE][-+]?\d+)?|(?i:inf|infinity))")


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TO_FLOAT_SYNTAX = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def normalize_field(field: str) -> str:
    """Strip `field`, and convert its full-width digits, signs and spaces to ASCII."""
    return (field if field.isascii() else field.translate(_TO_ASCII)).strip()


def normalize_name(name: str) -> str:
    """Return the key by which column names are compared: independent of case, character width and spacing."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(" ?[,、] ?", ",", key)


def parse_number(field: str, decimal_mark: str = ".") -> float | None:
    """Parse `field`, or return None if it is not a number under `decimal_mark`."""
    text = normalize_field(field)
    text = _BOOLEANS.get(text.lower(), text)
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return None
    return float(text.translate(_TO_FLOAT_SYNTAX[decimal_mark]))


def infer_field_type(field: str) -> FieldType:
    """Return the type of `field`. Numbers may use a decimal point or a decimal comma."""
    text = normalize_field(field).lower()
    if _NUMBER_PATTERNS["."].fullmatch(text) or _NUMBER_PATTERNS[","].fullmatch(text) or text in _BOOLEANS:
        return "number"
    if _MISSING_VALUE.fullmatch(text):
        return "missing"
    return "date" if len(text) < _MAX_VALUE_LENGTH and is_date(text) else "text"


def is_quantity(field: str) -> bool:
    """Return whether `field` is a number with a unit or a malformed number, such as 12%, $5 or 1.2.3.4."""
    return len(field) < _MAX_VALUE_LENGTH and bool(_QUANTITY.fullmatch(normalize_field(field)))


def is_consecutive(fields: Iterable[object], start: int = 0) -> bool:
    """Return whether `fields` are the consecutive integers from `start`, as in an index."""
    return all(str(field).strip() == str(expected) for expected, field in enumerate(fields, start))


def quote_field(field: object) -> str:
    """Format `field` for a message, truncated to 40 characters."""
    text = str(field).strip()
    return repr(text if len(text) <= 40 else text[:37] + "...")
