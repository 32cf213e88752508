"""Format the shell command that makes one figure of a build. It is published, so it holds no private data."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.commands.build.build_file import BuildFile, FigureJob, remove_options
from lstm_diagrams.commands.build.previews import Preview
from lstm_diagrams.common.option_specs import (
    INPUT_FILE_OPTIONS,
    OPTION_DEFAULTS,
    OPTION_SPECS,
    format_flag,
)

_OMITTED = "…"


class IndexFigure(NamedTuple):
    """The data for one figure's entry on the index page."""

    files: tuple[Path, ...]  # those of its first output
    previews: list[Preview]
    skipped_options: tuple[str, ...]  # the defaults that did not apply to it
    step_count: int  # of its input
    is_input_shown: bool  # false if it shows only a part of the input


def format_command_line(build_file: BuildFile, job: FigureJob, figure: IndexFigure) -> str:
    """Return the command that makes the figure of `job` when run in the build file's directory."""
    if job.panels:  # the command line composes no figures
        return f"# panels = {job.panels}"
    words = [
        "lstm-diagrams",
        job.command,
        *(_make_relative_path(subject, build_file.directory) for subject in job.subjects),
    ]
    for name, value in remove_options(job.options, figure.skipped_options).items():
        if name in (*INPUT_FILE_OPTIONS, "save_layout"):
            value = _make_relative_path(value, build_file.directory)
        is_inline = name == "text" or (name == "input" and not _is_file(job.options[name], build_file.directory))
        if is_inline and not figure.is_input_shown:
            value = _OMITTED
        elif name == "input" and isinstance(value, list) and len(value) == figure.step_count:
            value = "; ".join(map(_format_numbers, value))  # a flat list may be a series rather than one step
        words += _format_option(name, value)
    return " ".join(map(_quote_word, [*words, "-o", _format_output(build_file, job, figure)]))


def _is_file(value: Any, directory: Path) -> bool:
    return isinstance(value, str) and os.path.isfile(directory / os.path.expanduser(value))


def _format_output(build_file: BuildFile, job: FigureJob, figure: IndexFigure) -> str:
    """Return the value of -o: the file that was written, or for several frames their directory and pattern."""
    path, *other_paths = figure.files
    # A relative path such as ../figures was typed by the author, and tells nothing of the machine.
    is_relative = path.is_relative_to(build_file.directory)
    if not other_paths:
        return str(_make_relative_path(os.path.abspath(path), build_file.directory, is_relative))
    pattern = os.path.basename(job.outputs[0]) if "{}" in job.outputs[0] else ""
    return f"{_make_relative_path(os.path.abspath(path.parent), build_file.directory, is_relative)}/{pattern}"


def _make_relative_path(value: Any, directory: Path, keep_parents: bool = False) -> Any:
    """Return `value` relative to `directory`. An outside path is reduced to its file name unless `keep_parents`."""
    if isinstance(value, list):
        return [_make_relative_path(item, directory) for item in value]
    if not isinstance(value, str) or not (path := Path(os.path.expanduser(value))).is_absolute():
        return value
    base = Path(os.path.abspath(directory))
    return path.relative_to(base, walk_up=True).as_posix() if keep_parents or path.is_relative_to(base) else path.name


def _quote_word(word: str) -> str:
    """Return `word` quoted for a POSIX shell, in a form also valid in cmd and PowerShell if one exists."""
    if re.fullmatch(r"[\w+=:,./-]+", word):
        return word
    return "'" + word.replace("'", "'\\''") + "'" if re.search(r'["$`\\!]', word) else f'"{word}"'


def _format_numbers(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    return ("; " if any(isinstance(row, list) for row in value) else ",").join(map(_format_numbers, value))


def _format_option(name: str, value: Any) -> list[str]:
    value_type = OPTION_SPECS[name].value_type
    if value_type == "flag":
        if value:
            return [format_flag(name)]
        return [format_flag(f"no_{name}")] if OPTION_DEFAULTS[name] is None else []
    if value_type == "pairs" and isinstance(value, Mapping):
        value = [f"{key}={_format_numbers(item)}" for key, item in value.items()]
    if value_type in ("pairs", "paths") and isinstance(value, list):
        return [word for item in value for word in (format_flag(name), item)]
    return [
        format_flag(name),
        ":".join(map(str, value)) if value_type == "range" and isinstance(value, list) else _format_numbers(value),
    ]
