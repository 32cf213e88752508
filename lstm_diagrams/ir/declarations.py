"""What a cell declares besides its equations: the tables of a cell file."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

type ParameterKind = Literal["matrix", "bias", "factor"]
type Shape = tuple[int, ...]

_KINDS_BY_LETTER: dict[str, ParameterKind] = {**dict.fromkeys("WURV", "matrix"), "b": "bias", "p": "factor"}


class TypesetName(NamedTuple):
    """The LaTeX spelling of a name in the source equations, without its time index. Each field is LaTeX."""

    base: str
    subscript: str = ""
    superscript: str = ""
    primes: str = ""


class Declarations(NamedTuple):
    inputs: tuple[str, ...] = ("x",)  # in the order of a table's columns
    parameter_kinds: Mapping[str, ParameterKind] = {}
    constants: Mapping[str, float] = {}
    shapes: Mapping[str, Shape] = {}  # the first axes of a signal or parameter, or the spatial axes of a kernel
    display_names: Mapping[str, str] = {}  # by signal: any text, or the name of a role
    typeset_names: Mapping[str, TypesetName] = {}  # by signal or parameter

    def get_parameter_rank(self, name: str, kind: ParameterKind) -> int:
        """Return the rank of the non-kernel parameter `name`. A "factor" has the rank of x."""
        if kind == "matrix":
            return 2
        if name in self.shapes:
            return len(self.shapes[name])
        return len(self.shapes.get("x", (0,))) if kind == "factor" else 1


def infer_parameter_kind(name: str) -> ParameterKind | None:
    """Return the kind of parameter that `name` denotes in equations that neither define nor declare it."""
    return _KINDS_BY_LETTER.get(name.partition("_")[0])


def format_toml_value(value: Any) -> str:
    """Format a string, a number, a sequence or a mapping as TOML on one line."""
    if isinstance(value, str):
        return '"' + re.sub(r'["\\\x00-\x1f\x7f\x85\u2028\u2029]', lambda match: f"\\u{ord(match[0]):04x}", value) + '"'
    if isinstance(value, Mapping):
        keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else format_toml_value(key) for key in value)
        entries = (f"{key} = {format_toml_value(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {', '.join(entries)} }}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_toml_value, value))}]"
    return repr(value).removesuffix(".0")
