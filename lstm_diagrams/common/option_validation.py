"""Parse and validate the keywords of a call, from Python, the command line or a build file."""

import math
import operator
import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lstm_diagrams.common.errors import Error, format_option, suggest_name
from lstm_diagrams.common.option_skipping import skip_or_reject
from lstm_diagrams.common.option_specs import (
    COMMAND_OPTIONS,
    CONFLICTS,
    OPTION_SPECS,
    CommandOptions,
    OptionSpec,
    ValueType,
)
from lstm_diagrams.common.page_width import parse_page_width

_MAX_QUOTED_LENGTH = 60


def validate_options(command: str, keywords: Mapping[str, Any]) -> CommandOptions:
    """Return the parsed `keywords` of `command`. None stands for an option's default."""
    check_option_names(command, keywords)
    values = {name: parse_option(name, value) for name, value in keywords.items() if value is not None}
    options = resolve_conflicts(CommandOptions().replace(**values))
    if command != "compare":
        options = require_single_style(options)
    selection = options.selection
    if selection.output_index is not None and not selection.gradients and "gradients" in COMMAND_OPTIONS[command]:
        message = (
            f"{format_option('output_index')} selects whose gradients are shown. Add {format_option('gradients')}."
        )
        options = options.remove([skip_or_reject(message, "output_index")])
    return options


def require_single_style(options: CommandOptions) -> CommandOptions:
    """Return `options`, without `style` if it lists several styles. Raise an error if it is not skippable."""
    if "," not in (options.view.style or ""):
        return options
    message = f"{format_option('style', options.view.style)}: only compare of one subject takes two styles. Name one."
    return options.remove([skip_or_reject(message, "style")])


def check_option_names(command: str, names: Iterable[str]) -> None:
    """Reject the first of `names` that is not an option of `command`."""
    for name in names:
        if name not in COMMAND_OPTIONS[command]:
            spec = OPTION_SPECS.get(name)
            hint = (
                f"It belongs to: {', '.join(spec.commands)}." if spec else suggest_name(name, COMMAND_OPTIONS[command])
            )
            raise Error(f"{command} has no option '{name}'. {hint}", name)


def parse_option(name: str, value: Any) -> Any:
    """Convert `value` to the canonical type of the option `name`."""
    spec = OPTION_SPECS[name]
    try:
        return _PARSERS[spec.value_type](spec, value)
    except ValueError as error:
        text = str(value)
        is_printable = isinstance(value, int | float | slice) and not isinstance(value, bool)
        quoted = value if is_printable and len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH]
        raise Error(f"{format_option(name, quoted)}: {error}", name) from None


def resolve_conflicts(options: CommandOptions) -> CommandOptions:
    """Return `options` without skippable conflicting options; raise for any other conflict."""
    for first, second in CONFLICTS:
        name, _, value = first.partition(" ")
        if len(options.list_explicit((name, second))) == 2 and (
            not value or value in options.get_value(name).split(",")
        ):
            message = f"{format_option(name, value or None)} cannot be used with {format_option(second)}. Omit either."
            options = options.remove([skip_or_reject(message, name, second)])
    return options


def _normalize_text(value: Any) -> str:
    """Return `value` as text, with full-width and typographic characters replaced by ASCII."""
    return unicodedata.normalize("NFKC", str(value)).replace("−", "-").replace("、", ",").strip()


def _convert_to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _parse_flag(spec: OptionSpec, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false.")
    return value


def _parse_number(spec: OptionSpec, value: Any) -> float:
    is_integer = spec.value_type == "integer"
    try:
        if isinstance(value, bool):
            raise TypeError
        if isinstance(value, str):
            number = (int if is_integer else float)(_normalize_text(value))
        else:
            number = operator.index(value) if is_integer else float(value)
    except TypeError, ValueError, OverflowError:
        raise ValueError("expected an integer." if is_integer else "expected a number.") from None
    minimum, maximum = spec.bounds
    if not is_integer and not math.isfinite(number):
        raise ValueError("expected a finite number.")
    if not minimum <= number <= maximum:
        raise ValueError(f"expected a number from {minimum:,} up to the limit of {maximum:,}.")
    return number


def _parse_sample(spec: OptionSpec, value: Any) -> float | str:
    if isinstance(value, str) and _normalize_text(value).lower() == "all":
        return "all"
    try:
        return _parse_number(spec._replace(value_type="integer"), value)
    except ValueError:
        raise ValueError("expected an integer, or all.") from None


def _parse_slice(spec: OptionSpec, value: Any) -> slice:
    """Parse "A:B", a slice, a range or a list of bounds. Only the value type "slice" may have a stride."""
    has_stride = spec.value_type == "slice"
    if isinstance(value, slice | range):
        parts = [value.start, value.stop] if value.step in (None, 1) else [value.start, value.stop, value.step]
    elif isinstance(value, list | tuple):
        parts = list(value)
    else:
        parts = [part.strip() or None for part in _normalize_text(value).split(":")]
    try:
        bounds = [None if part is None else int(str(part)) for part in parts]
        if len(bounds) != 2 and not (has_stride and len(bounds) == 3 and bounds[2] != 0):
            raise ValueError
    except ValueError:
        examples = "a slice, such as 10:50, 1: or ::-1" if has_stride else "a range, such as 10:50, :50 or -20:"
        raise ValueError(f"expected {examples}.") from None
    return slice(*bounds)


def _parse_names(spec: OptionSpec, value: Any) -> tuple[str, ...]:
    """Split a string at the commas outside brackets, so that a signal such as max(a, b) stays one name."""
    if not isinstance(value, str):
        return tuple(map(str, _convert_to_list(value)))
    names = [""]
    for part in value.replace("，", ",").replace("、", ",").split(","):
        names[-1] += part
        if sum(map(names[-1].count, "([")) > sum(map(names[-1].count, ")]")):
            names[-1] += ","
        else:
            names.append("")
    return tuple(name.strip() for name in names if name.strip())


def _parse_pairs(spec: OptionSpec, value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    texts = map(str, _convert_to_list(value))
    pairs = [(text if "=" in text else text.replace("＝", "=", 1)).partition("=") for text in texts]
    if not all(separator for _, separator, _ in pairs):
        raise ValueError(f"expected {spec.metavar}.")
    texts_by_name: dict[str, str] = {}
    for name, text in ((_normalize_text(name), text) for name, _, text in pairs):
        is_joined = spec.joins_repeats and name in texts_by_name
        texts_by_name[name] = f"{texts_by_name[name]}\n{text}" if is_joined else text
    return texts_by_name


def _parse_text(spec: OptionSpec, value: Any) -> str:
    if spec.choices and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if not isinstance(value, str | os.PathLike):
        raise ValueError("expected a string.")
    text: str = os.fspath(value)
    if not spec.choices:
        return text
    if (choice := _normalize_text(text).lower().replace(" ", "")) not in spec.choices:
        raise ValueError(suggest_name(text, spec.choices))
    return choice


_PARSERS: dict[ValueType, Callable[[OptionSpec, Any], Any]] = {
    "flag": _parse_flag,
    "integer": _parse_number,
    "number": _parse_number,
    "text": _parse_text,
    "path": _parse_text,
    "paths": lambda spec, value: tuple(_parse_text(spec, path) for path in _convert_to_list(value)),
    "data": lambda spec, value: value,
    "names": _parse_names,
    "pairs": _parse_pairs,
    "range": _parse_slice,
    "slice": _parse_slice,
    "width": lambda spec, value: str(parse_page_width(_normalize_text(value))),
    "sample": _parse_sample,
}
