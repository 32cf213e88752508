"""Render all the figures of a build file in one process. Nothing is written until all have been rendered."""

import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from lstm_diagrams.commands.build.build_file import (
    BuildFile,
    FigureJob,
    prefix_errors,
    read_build_file,
    resolve_paths,
)
from lstm_diagrams.commands.build.command_line import IndexFigure
from lstm_diagrams.commands.build.index_page import render_index_page
from lstm_diagrams.commands.build.job_runner import run_job
from lstm_diagrams.commands.build.previews import select_previews
from lstm_diagrams.commands.output_names import check_output_suffix
from lstm_diagrams.commands.registry import get_output_suffixes
from lstm_diagrams.common.errors import Error, use_front_end
from lstm_diagrams.common.file_io import StrPath, check_not_input, write_files_atomically
from lstm_diagrams.common.option_specs import INPUT_FILE_OPTIONS
from lstm_diagrams.common.progress import track_progress

_POLL_INTERVAL_SECONDS = 0.2
_PDF_STREAM = re.compile(rb"\nstream\n(.*?)\nendstream", re.DOTALL)

type FileStamps = dict[str, tuple[int, int] | None]  # each path's modification time and size; None if it is missing
type Reporter = Callable[[object], None]


class _RenderedFigure(NamedTuple):
    files: dict[Path, bytes]
    index_figure: IndexFigure
    notes: tuple[str, ...]


class _OutputGroup(NamedTuple):
    """The files of one figure or index page, and the entry and key of the build file that name them."""

    location: str
    key: str
    files: dict[Path, bytes]


def build(path: StrPath, *, check: bool = False) -> list[Path]:
    """Write every figure that a build file lists, and its index pages. Return their paths.

    Args:
        path: The build file, in TOML.
        check: Write nothing, and raise `Error` if an output is missing or out of date.

    Example:
        >>> from pathlib import Path
        >>> Path("article.toml").write_text('figure = [{subject = "gru", output = "gru.svg"}]')
        >>> paths = ld.build("article.toml")
    """
    builder = IncrementalBuilder(path)
    return builder.check_outputs() if check else builder.write(lambda line: None)


class IncrementalBuilder:
    """Builds one file repeatedly. A figure is rendered again only if its entry or a file that it reads has changed."""

    def __init__(self, path: StrPath) -> None:
        self._path = os.path.expanduser(path)
        self._input_stamps: FileStamps = {}  # as they were before the last build
        self._figures: dict[str, _RenderedFigure] = {}  # by cache key
        self._written_files: dict[Path, bytes] = {}

    def render_files(self) -> dict[Path, bytes]:
        """Return the content of every output, without writing any."""
        self._input_stamps = _read_stamps([self._path])
        build_file = read_build_file(self._path)
        directory = build_file.output_directory
        jobs = [resolve_paths(job, build_file.directory) for job in build_file.jobs]
        cache_keys = []
        for job in jobs:
            stamps = _read_stamps(_list_input_candidates(job))
            self._input_stamps |= stamps
            cache_keys.append(
                repr(
                    (
                        job._replace(location="", caption="", section=""),
                        directory,
                        build_file.indexes,
                        stamps,
                    )
                )
            )
        for job, key in track_progress(zip(jobs, cache_keys, strict=True), "Drawing", len(jobs)):
            if key not in self._figures:
                if layout_path := job.options.get("save_layout"):
                    with prefix_errors(f"{job.location}, key 'save_layout'"):
                        check_not_input(layout_path, [self._path])
                self._figures[key] = _render_figure(job, build_file)
        self._figures = {key: self._figures[key] for key in cache_keys}
        figures = [self._figures[key] for key in cache_keys]
        groups = [_OutputGroup(job.location, "output", figure.files) for job, figure in zip(jobs, figures, strict=True)]
        for page in (directory / index for index in build_file.indexes):
            content = render_index_page(build_file, [figure.index_figure for figure in figures], page)
            groups.append(_OutputGroup(self._path, "index", {page: content}))
        return _merge_outputs(groups, [path for path, stamp in self._input_stamps.items() if stamp])

    def write(self, report: Reporter) -> list[Path]:
        """Write the outputs that have changed, `report` each of them and the input notes, and return all paths."""
        with use_front_end("build_file"):
            files = self.render_files()
        for note in dict.fromkeys(note for figure in self._figures.values() for note in figure.notes):
            report(note)
        changed = {
            path: data for path, data in files.items() if self._written_files.get(path) != data or not path.exists()
        }
        for path in write_files_atomically(changed):
            report(path)
        self._written_files = files
        return list(files)

    def check_outputs(self) -> list[Path]:
        """Return the paths of all outputs, or raise an Error that lists those that are missing or out of date."""
        with use_front_end("build_file"):
            files = self.render_files()
        if stale_paths := [path for path, data in files.items() if not _has_content(path, data)]:
            listing = "".join(f"\n  {path}" for path in stale_paths)
            raise Error(f"{self._path}: these outputs are missing or out of date. Build them again.{listing}")
        return list(files)

    def watch(self, report: Reporter) -> NoReturn:
        """Build whenever the build file or one of its inputs changes. An error is reported, and watching continues."""
        if not os.path.isfile(self._path):
            read_build_file(self._path)  # raises the reason why it cannot be read
        while True:
            try:
                self.write(report)
            except Error as error:
                report(f"Error: {error}")
            while _read_stamps(self._input_stamps) == self._input_stamps:
                time.sleep(_POLL_INTERVAL_SECONDS)
            time.sleep(_POLL_INTERVAL_SECONDS / 2)  # an editor may still be writing


def _has_content(path: Path, data: bytes) -> bool:
    if not path.is_file():
        return False
    if path.suffix.lower() == ".pdf":  # the converter orders a PDF's objects at random, so compare their streams
        return sorted(_PDF_STREAM.findall(path.read_bytes())) == sorted(_PDF_STREAM.findall(data))
    return path.read_bytes() == data


def _read_stamps(paths: Iterable[str]) -> FileStamps:
    stamps: FileStamps = dict.fromkeys(paths)
    for path in stamps:
        try:
            status = os.stat(path)
        except OSError, ValueError:
            continue
        stamps[path] = status.st_mtime_ns, status.st_size
    return stamps


def _list_input_candidates(job: FigureJob) -> list[str]:
    """Return the strings in `job` that may be paths of input files, whether or not those exist yet."""
    values = [value for name, value in job.options.items() if name in INPUT_FILE_OPTIONS]
    values += series.values() if isinstance(series := job.options.get("extra_series"), dict) else ()
    items = [*job.subjects, *(item for value in values for item in (value if isinstance(value, list) else [value]))]
    items += [item for panel in job.panel_jobs for item in _list_input_candidates(panel)]
    return [item for item in items if isinstance(item, str) and not os.path.isdir(item)]


def _render_figure(job: FigureJob, build_file: BuildFile) -> _RenderedFigure:
    directory, output_location = build_file.output_directory, f"{job.location}, key 'output'"
    outputs = [os.path.join(directory, os.path.expanduser(output)) for output in job.outputs]
    with prefix_errors(output_location):
        for output in outputs:
            check_output_suffix(output, get_output_suffixes(job.command))
    result, skipped_options = run_job(job)
    result.name = result.base_name  # documents refer to the file, so its name must not depend on the data
    default_directory = directory / "output" if directory == build_file.directory else directory
    with prefix_errors(output_location):
        files_by_output = [
            result.render_files(output)
            for output in outputs or [os.path.join(default_directory, result.name + result.suffix)]
        ]
    files = {path: data for group in (*files_by_output, result.companion_files) for path, data in group.items()}
    previews, preview_files = select_previews(job, build_file, result, files_by_output)
    step_count = next((subject.trace.steps for subject in result.subjects if subject.trace is not None), 0)
    is_input_shown = "steps" not in job.options and result.is_text_visible(job.options.get("text", ""))
    return _RenderedFigure(
        files | preview_files,
        IndexFigure(tuple(files_by_output[0]), previews, skipped_options, step_count, is_input_shown),
        result.notes,
    )


def _merge_outputs(groups: Iterable[_OutputGroup], input_paths: list[str]) -> dict[Path, bytes]:
    """Return the merged files of `groups`; raise if one would overwrite another output or one of `input_paths`."""
    merged: dict[Path, bytes] = {}
    locations: dict[str, str] = {}
    for location, key, files in groups:
        with prefix_errors(f"{location}, key '{key}'"):
            for path in files:
                # File names are case-insensitive on Windows and macOS.
                if (name := os.path.realpath(path).casefold()) in locations:
                    raise Error(f"{path} is also written by {locations[name]}. Use distinct output paths.")
                locations[name] = location
                check_not_input(path, input_paths)
                if parent_file := next(
                    (parent for parent in path.parents if parent.is_file() or parent in merged), None
                ):
                    raise Error(f"'{parent_file}' is a file, not a directory. Choose another path.")
        merged |= files
    return merged
