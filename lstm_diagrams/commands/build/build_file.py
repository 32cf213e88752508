"""Read and validate a build file, which lists the figures of an article and their shared options."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.commands.build.panel_expression import list_panel_names
from lstm_diagrams.commands.registry import COMMANDS
from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY, StrPath, check_keys, read_toml
from lstm_diagrams.common.option_specs import (
    COMMAND_OPTIONS,
    FIGURE_COMMANDS,
    INPUT_FILE_OPTIONS,
    OPTION_SPECS,
    CommandOptions,
)
from lstm_diagrams.common.option_validation import parse_option, resolve_conflicts, validate_options

_OPTION_NAMES = [name for name in OPTION_SPECS if any(name in COMMAND_OPTIONS[command] for command in FIGURE_COMMANDS)]
_FIGURE_KEYS = ("command", "subject", "subjects", "output", "section", "caption", "name")
_INDEX_SUFFIXES = (".html", ".md")


class FigureJob(NamedTuple):
    """One figure of a build, with its subjects, outputs and options as the file gives them."""

    location: str  # for messages
    command: str
    subjects: tuple[Any, ...]  # names and paths, or the cell that a document defines in place
    outputs: tuple[str, ...]
    options: dict[str, Any]
    section: str
    caption: str
    inherited: tuple[str, ...]  # the options that are defaults, the file's before the section's
    name: str = ""  # by which `panels` refers to it
    panels: str = ""  # if set, it is composed of `panel_jobs` as this expression says
    panel_jobs: tuple[FigureJob, ...] = ()


class Section(NamedTuple):
    title: str
    about: str = ""
    defaults: Mapping[str, Any] = {}


class BuildFile(NamedTuple):
    directory: Path  # of the build file
    output_directory: Path  # that outputs and index pages are relative to
    title: str
    about: str
    indexes: tuple[str, ...]
    sections: Mapping[str, Section]
    jobs: tuple[FigureJob, ...]


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of any Error in the block with `location`."""
    try:
        yield
    except Error as error:
        raise Error(f"{location}: {error}", error.option) from None


def read_build_file(path: StrPath) -> BuildFile:
    """Read the build file at `path`, and validate the keys and options that can be checked without rendering."""
    table = read_toml(path)
    for key in table:
        if key.replace("-", "_") in _OPTION_NAMES and key != "title":
            raise Error(f"{path}: '{key}' is an option. Move it under [defaults], or under one [[figure]].")
    check_keys(table, ("title", "about", "folder", "index", "defaults", "sections", "figure"), path)
    entries = table.get("figure")
    if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
        raise Error(
            f'{path}: the build file lists no figures. Begin each with the line [[figure]], then: subject = "lstm"'
        )
    if len(entries) > limits.BUILD_FIGURES:
        raise Error(
            f"{path}: the build file lists {len(entries):,} figures, "
            f"more than the limit of {limits.BUILD_FIGURES:,} figures. Split the file."
        )
    defaults = read_defaults(_get_table(table, "defaults", path), f"{path}, [defaults]")
    section_tables = _get_table(table, "sections", path)
    sections = {
        name: _read_section(name, _get_table(section_tables, name, path), f"{path}, [sections.{name}]")
        for name in section_tables
    }
    jobs = _read_jobs(entries, path, defaults, sections)
    indexes = _get_strings(table, "index", path)
    if any(Path(index).suffix.lower() not in _INDEX_SUFFIXES for index in indexes):
        raise Error(f"{path}, key 'index': an index page must end in {' or '.join(_INDEX_SUFFIXES)}.")
    directory = Path(path).parent / os.path.expanduser(_get_string(table, "folder", path))
    sections |= {job.section: Section(job.section) for job in jobs if job.section not in sections}
    title, about = _get_string(table, "title", path) or Path(path).stem, _get_string(table, "about", path)
    return BuildFile(Path(path).parent, directory, title, about, indexes, sections, jobs)


def _read_jobs(
    entries: list[dict[str, Any]], path: StrPath, defaults: Mapping[str, Any], sections: Mapping[str, Section]
) -> tuple[FigureJob, ...]:
    """Return the jobs of `entries`, excluding any that is a panel of a later figure and has no `output`."""
    jobs, jobs_by_name = [], dict[str, FigureJob]()
    for number, entry in enumerate(entries, 1):
        location = f"{path}, figure {number}"
        if "panels" in entry:
            job = _read_composed_job(entry, location, jobs_by_name)
        else:
            job = read_job(entry, location, defaults, sections)
        if job.name and jobs_by_name.setdefault(job.name, job) is not job:
            raise Error(f"{location}, key 'name': an earlier figure is also named '{job.name}'. Rename one.")
        jobs.append(job)
    panel_names = {panel.name for job in jobs for panel in job.panel_jobs}
    return tuple(job for job in jobs if job.outputs or job.name not in panel_names)


def _read_composed_job(entry: Mapping[str, Any], location: str, jobs_by_name: Mapping[str, FigureJob]) -> FigureJob:
    check_keys(entry, ("panels", "output", "section", "caption"), location)
    panels, section, caption = (_get_string(entry, key, location) for key in ("panels", "section", "caption"))
    with prefix_errors(f"{location}, key 'panels'"):
        names = list_panel_names(panels)
        for name in names:
            if name not in jobs_by_name:
                raise Error(
                    f'no earlier figure has the key name = "{name}". Set that key in the panel\'s [[figure]] table.'
                )
            if jobs_by_name[name].command in ("animate", "explore"):
                raise Error(
                    f"'{name}' has the command '{jobs_by_name[name].command}', but a panel must be a static figure. "
                    "Change its command, or remove it from 'panels'."
                )
    outputs, panel_jobs = _get_strings(entry, "output", location), tuple(jobs_by_name[name] for name in names)
    return FigureJob(location, "draw", (), outputs, {}, section, caption, (), panels=panels, panel_jobs=panel_jobs)


def resolve_paths(job: FigureJob, directory: Path) -> FigureJob:
    """Return `job` with its relative input paths resolved against `directory`."""

    def resolve_path(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(resolve_path, value)]
        if not isinstance(value, str) or value in _list_built_in_names():
            return value
        path = os.path.join(directory, os.path.expanduser(value))
        # Inline numbers and misspelt built-in names have neither a directory nor a suffix.
        return path if os.path.isfile(path) or re.search(r"[/\\]|\.(?![eE][-+\d])[A-Za-z]", value) else value

    options = {key: resolve_path(value) if key in INPUT_FILE_OPTIONS else value for key, value in job.options.items()}
    if isinstance(series := options.get("extra_series"), dict):
        options["extra_series"] = {name: resolve_path(value) for name, value in series.items()}
    if "save_layout" in options:
        options["save_layout"] = os.path.join(directory, os.path.expanduser(options["save_layout"]))
    panel_jobs = tuple(resolve_paths(panel, directory) for panel in job.panel_jobs)
    return job._replace(subjects=tuple(map(resolve_path, job.subjects)), options=options, panel_jobs=panel_jobs)


def remove_options(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return `options` without `names`. A name such as "initial c" removes only that key of the option."""
    remaining = dict(options)
    for name, _, key in (name.partition(" ") for name in names):
        if key:
            pairs = parse_option(name, remaining[name])
            remaining[name] = {other: value for other, value in pairs.items() if other != key}
        else:
            del remaining[name]
    return remaining


@cache
def _list_built_in_names() -> set[str]:
    return {path.stem for path in TEMPLATE_DIRECTORY.glob("*/*.*")}


def _get_table(table: Mapping[str, Any], key: str, location: object) -> dict[str, Any]:
    if not isinstance(value := table.get(key, {}), dict):
        raise Error(f"{location}: '{key}' must be a table, under a heading in single brackets.")
    return value


def _get_string(table: Mapping[str, Any], key: str, location: object) -> str:
    if not isinstance(value := table.get(key, ""), str):
        raise Error(f"{location}, key '{key}': expected a string in quotes, got {value!r:.40}.")
    return value


def _get_strings(table: Mapping[str, Any], key: str, location: object) -> tuple[str, ...]:
    texts = value if isinstance(value := table.get(key, []), list) else [value]
    if not all(isinstance(text, str) and text for text in texts):
        raise Error(f"{location}, key '{key}': expected a non-empty string in quotes, or a list of them.")
    if any(character < " " for text in texts for character in text):
        raise Error(
            f"{location}, key '{key}': a backslash was read as an escape. Write / in paths, or use single quotes."
        )
    return tuple(texts)


def _is_unsetting(name: str, value: Any) -> bool:
    """Return whether `value` unsets a default. TOML has no null, so `false` does that."""
    return value is False and OPTION_SPECS[name].value_type != "flag"


def _read_options(table: Mapping[str, Any], location: str, command: str | None = None) -> dict[str, Any]:
    """Return the options in `table`, validated for `command` if provided. Hyphens in keys become underscores."""
    options = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in _OPTION_NAMES:
            allowed_keys = [*COMMAND_OPTIONS[command], *_FIGURE_KEYS] if command else _OPTION_NAMES
            raise Error(f"{location}: unknown key '{key}'. {suggest_name(name, allowed_keys)}")
        if name in options:
            raise Error(f"{location}: '{key}' occurs twice. Remove one.")
        owner = command or next(other for other in FIGURE_COMMANDS if name in COMMAND_OPTIONS[other])
        with prefix_errors(f"{location}, key '{key}'"):
            validate_options(owner, {name: None if _is_unsetting(name, value) else value})
        options[name] = value
    return options


def read_defaults(table: Mapping[str, Any], location: str) -> dict[str, Any]:
    """Return the validated default options in `table`. `location` prefixes error messages."""
    shared = {key: table[key] for key in ("command", "subject") if key in table}
    options = _read_options({key: table[key] for key in table if key not in shared}, location)
    with prefix_errors(location):
        values = {name: parse_option(name, value) for name, value in options.items() if not _is_unsetting(name, value)}
        resolve_conflicts(CommandOptions().replace(**values))
    return options | shared


def _read_section(name: str, table: Mapping[str, Any], location: str) -> Section:
    defaults = read_defaults({key: table[key] for key in table if key not in ("heading", "about")}, location)
    return Section(_get_string(table, "heading", location) or name, _get_string(table, "about", location), defaults)


def read_job(
    entry: Mapping[str, Any], location: str, defaults: Mapping[str, Any], sections: Mapping[str, Section]
) -> FigureJob:
    """Return the job for the [[figure]] table `entry`, validated and merged with the applicable defaults."""
    outputs = _get_strings(entry, "output", location)
    location += f" ({outputs[0]})" if outputs else ""
    if section := _get_string(entry, "section", location):
        if sections and section not in sections:
            raise Error(
                f"{location}, key 'section': there is no [sections.{section}]. {suggest_name(section, sections)}"
            )
        section_defaults = sections[section].defaults if sections else {}
        defaults = {**{name: defaults[name] for name in defaults if name not in section_defaults}, **section_defaults}
    merged = {**defaults, **entry}
    command = _get_string(merged, "command", location) or "draw"
    if command not in FIGURE_COMMANDS:
        raise Error(
            f"{location}, key 'command': '{command}' produces no figure. {suggest_name(command, FIGURE_COMMANDS)}"
        )
    entry_options = _read_options({key: entry[key] for key in entry if key not in _FIGURE_KEYS}, location, command)
    if "subject" in entry and "subjects" in entry:
        raise Error(f"{location}: set 'subject' or 'subjects', not both.")
    key = "subjects" if "subjects" in entry else "subject"
    subjects, max_subjects = _get_strings(merged, key, location), COMMANDS[command].max_subjects
    if not subjects:
        raise Error(f"{location}: the key 'subject' is missing. Add one, such as: subject = \"lstm\"")
    if len(subjects) > max_subjects:
        allowed = "one subject" if max_subjects == 1 else "one or two subjects"
        raise Error(
            f"{location}, key '{key}': {command} takes {allowed}, got {len(subjects)}. Remove the extra subjects."
        )
    # On a heatmap, gradients are another figure, which a default must not turn it into.
    default_names = set(COMMAND_OPTIONS[command]) - ({"gradients"} if command == "heatmap" else set())
    options = {name: value for name, value in defaults.items() if name in default_names} | entry_options
    options = {name: value for name, value in options.items() if not _is_unsetting(name, value)}
    inherited = tuple(name for name in options if name not in entry_options)
    caption, name = (_get_string(entry, key, location) for key in ("caption", "name"))
    return FigureJob(location, command, subjects, outputs, options, section, caption, inherited, name)
