"""Keep users' text valid in XML that another library serialises."""

import re


def replace_invalid_characters(text: str) -> str:
    """Return `text` with control characters and other characters invalid in XML replaced by spaces."""
    return re.sub("[\0-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
