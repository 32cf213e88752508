"""Rewrite subscripted time indices, such as h_t and h_{t-1}, for the hint of an error message."""

import re
from collections.abc import Callable

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error

_NAME = r"[^\W\d][\w\u0300-\u036f]*'*"
_STEP = r"t(?: ?- ?\d+)?"
_BRACKETED = rf"[_^]?(?:\{{\({_STEP}\)\}}|\{{{_STEP}\}}|\({_STEP}\))"
# h_t - 1 may be a subtraction, so only h_t-1 is taken for an index.
_INDEX = rf"{_BRACKETED}|_?t-1(?![\d.])|_t\[t-1\]|_?(?:t|prev|old|tm1)(?!\w)"


def _rewrite_subscripts(text: str, equations: str) -> str:
    """Rewrite the time indices in `text` of the signals that `equations` define. A parameter such as W_t is kept."""
    left_sides = set(re.findall(rf"(?:^|;)[ \t]*({_NAME}(?:{_BRACKETED})?)(?:\[t\])?[ \t]*=", equations, re.MULTILINE))
    for stem in {left[:-1] for left in left_sides if left.endswith("'")} - left_sides:  # h' follows h
        if re.search(word := rf"(?<!\w){re.escape(stem)}(?![\w'\[])", equations):
            text = re.sub(rf"(?<!\w){re.escape(stem)}'", stem, re.sub(word, f"{stem}[t-1]", text))
    time_suffix = re.compile(rf"(?:{_BRACKETED}|{'_?' if re.search(r'(?<![^ @([,])xt', equations) else '_'}t)$")
    # Beside c, the name c_t is another signal.
    indexed = {left for left in left_sides if time_suffix.sub("", left) not in (*left_sides, "")}
    stems = {"x", *(left_sides - indexed), *(time_suffix.sub("", left) for left in indexed)}

    def format_reference(match: re.Match[str]) -> str:
        if match[0] in left_sides - indexed:
            return match[0]
        delay = re.search(r"- ?(\d+)|prev|old|tm1", match[2])
        return match[1] + (f"[t-{delay[1] or 1}]" if delay else "")

    names = "|".join(map(re.escape, sorted(stems, key=len, reverse=True)))
    return re.sub(r"_\{(\w+)\}", r"_\1", re.sub(rf"(?<!\w)({names})({_INDEX})", format_reference, text))


def add_subscript_hint(
    error: Error,
    equations: str,
    output: str | None,
    parse: Callable[[str, str | None], object],
    source: str,
    first_line: int,
) -> Error:
    """If subscripts caused `error`, return an error that lists the corrected lines. Otherwise return `error`."""
    is_within_limits = len(equations) <= limits.EQUATIONS_LENGTH and equations.count("=") <= limits.EQUATIONS
    if not is_within_limits or (rewritten := _rewrite_subscripts(equations, equations)) == equations:
        return error
    rewritten_output, remaining = output and _rewrite_subscripts(output, equations).removesuffix("[t-1]"), []
    try:
        parse(rewritten, rewritten_output)
    except Error as second_error:
        if _rewrite_subscripts(str(error), equations) == _rewrite_subscripts(str(second_error), equations):
            return error
        remaining = [f"After that: {second_error}"]
    pairs = enumerate(zip(equations.splitlines(), rewritten.splitlines(), strict=True), first_line)
    lines = {number: new.strip() for number, (old, new) in pairs if old != new}
    corrections = list(lines.values())
    if rewritten_output != output:
        corrections.append(f'and, outside the equations, output = "{rewritten_output}"')
    words = re.findall(rf"{_NAME}(?:{_BRACKETED})?", equations.splitlines()[min(lines) - first_line])
    example = next((f"'{word[:40]}'" for word in words if word not in rewritten), "this")
    heading = (
        f"{source}, line {min(lines)}: {example} is a paper's notation. "
        "Here this step's value has no index, and last step's has [t-1]. Write:"
    )
    return Error("\n".join([heading, *(f"  {line}" for line in corrections), *remaining]))
