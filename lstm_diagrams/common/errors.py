"""The errors that invalid input raises, and how their messages spell options."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

type FrontEnd = Literal["python", "command", "build_file"]

_FRONT_END = ContextVar[FrontEnd]("front_end", default="python")


class Error(ValueError):
    """Invalid input. The message gives the location, the cause and a hint.

    `option` is the name of the invalid option, such as "step", or None if no single option is the cause.
    """

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class InapplicableOptionError(Error):
    """An option that does not apply to this subject or figure, but may to another."""


@contextmanager
def attribute_errors(option: str) -> Iterator[None]:
    """Attribute to `option` any error raised in the `with` block that has no option set."""
    try:
        yield
    except Error as error:
        error.option = error.option or option
        raise


@contextmanager
def use_front_end(front_end: FrontEnd) -> Iterator[None]:
    """Make `format_option` use the option syntax of `front_end`."""
    token = _FRONT_END.set(front_end)
    try:
        yield
    finally:
        _FRONT_END.reset(token)


def format_option(name: str, value: object = None) -> str:
    """Format option `name` for a message: `input_at="layer"` in Python, `--input-at layer` on the command line."""
    front_end = _FRONT_END.get()
    if isinstance(value, slice):
        ends = (value.start, value.stop) if value.step is None else (value.start, value.stop, value.step)
        value = ":".join("" if end is None else str(end) for end in ends)
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if front_end == "command":
        return _format_flag(name.replace("_", "-"), value)
    if front_end == "python":
        return f"{name}=" if value is None else f"{name}={_format_literal(value)}"
    if isinstance(value, bool):
        return f"{name} = {str(value).lower()}"
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    return f"'{name}'" if value is None else f"{name} = {_format_literal(value)}"


def _format_flag(flag: str, value: object) -> str:
    import shlex

    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    if isinstance(value, Mapping):
        return " ".join(_format_flag(flag, f"{key}={item}") for key, item in value.items())
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"--{flag} {shlex.quote(text)}"


def _format_literal(value: object) -> str:
    if isinstance(value, str) and value.isprintable() and not {'"', "\\"} & set(value):
        return f'"{value}"'
    return repr(list(value) if isinstance(value, tuple) else value)


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match of `name` among `choices`, or else lists them."""
    import difflib

    by_folded_name = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold()[:80], by_folded_name, n=1)
    if matches:
        return f"Did you mean '{by_folded_name[matches[0]]}'?"
    names = list(by_folded_name.values())
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
