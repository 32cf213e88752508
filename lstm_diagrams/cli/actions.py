"""Execute a command: make one library call, and send its result to a file or to standard output."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lstm_diagrams.cli.console import write_stderr, write_stdout
from lstm_diagrams.commands.registry import get_output_suffixes, run_command
from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import check_not_input, decode_text, parse_toml
from lstm_diagrams.common.option_validation import validate_options

if TYPE_CHECKING:
    from lstm_diagrams.equations.cell_file import CellFile

_OUTPUT_DIRECTORY = "output"


def execute_command(command: str, keywords: dict[str, Any]) -> None:
    """Execute `command` with the parsed arguments and options in `keywords`."""
    first, other, output = keywords.pop("subject", ()), keywords.pop("other", None), keywords.pop("output", None)
    subjects = [*(first if isinstance(first, tuple) else [first]), *([] if other is None else [other])]
    subjects = [_read_standard_input() if subject == "-" else subject for subject in subjects]
    if output == "":
        raise Error("-o needs a path, such as cell.svg.")
    match command:
        case "list":
            from lstm_diagrams.commands.catalogue import catalogue

            write_stdout(str(catalogue()))
        case "explain":
            write_stdout(run_command(command, subjects, keywords))
        case "build":
            _build_file(keywords["file"], keywords["watch"], keywords["check"])
        case "trace":
            _save_trace(subjects[0], output, keywords)
        case _:
            _save_figure(command, subjects, output, keywords)


def _read_standard_input() -> CellFile:
    from lstm_diagrams.equations.cell_file import create_cell_file

    location = "standard input"
    text = decode_text(sys.stdin.buffer.read(limits.CELL_FILE_BYTES + 1), limits.CELL_FILE_BYTES, location)
    return create_cell_file(parse_toml(text, location), text, location, "cell")


def _save_figure(command: str, subjects: list[Any], output: str | None, keywords: dict[str, Any]) -> None:
    from lstm_diagrams.commands.output_names import check_output_suffix

    if output and output != "-":
        check_output_suffix(output, get_output_suffixes(command))
    result = run_command(command, subjects, keywords)
    write_stderr(*result.notes)
    if output == "-":
        write_stdout(result.to_bytes(".svg" if ".svg" in result.suffixes else result.suffix))
        result.write_companion_files()
    else:
        write_stderr(result.save(output or os.path.join(_OUTPUT_DIRECTORY, result.name + result.suffix)))


def _save_trace(subject: Any, output: str | None, keywords: dict[str, Any]) -> None:
    from tempfile import TemporaryDirectory

    from lstm_diagrams.commands.output_names import (
        append_checksum,
        build_default_name,
        check_output_suffix,
        resolve_output_path,
    )
    from lstm_diagrams.commands.trace import open_for_export
    from lstm_diagrams.runtime.trace_export import save_trace

    options = validate_options("trace", keywords)
    if output and output != "-":
        check_output_suffix(output, (".npz", ".csv", ".json"))
    opened = open_for_export(subject, options, "trace.csv" if output == "-" else output or "trace.npz")
    assert opened.trace is not None
    write_stderr(*opened.notes, *opened.trace.caveats)
    if output == "-":
        with TemporaryDirectory() as directory:
            write_stdout(save_trace(opened.trace, Path(directory, "trace.csv"), options.selection).read_bytes())
        return
    name = append_checksum(build_default_name([opened], "trace", options), [opened])
    path = resolve_output_path(output or _OUTPUT_DIRECTORY + "/", name, ".npz")
    check_not_input(path, opened.input_paths)
    write_stderr(save_trace(opened.trace, path, options.selection))


def _build_file(path: str, is_watching: bool, is_checking: bool) -> None:
    from lstm_diagrams.commands.build.builder import IncrementalBuilder

    builder = IncrementalBuilder(path)
    if is_watching and is_checking:
        raise Error("--watch writes files, and --check writes none. Omit one of them.")
    if is_checking:
        builder.check_outputs()
    elif is_watching:
        write_stderr(f"Watching {path} and the files that it names. Ctrl-C stops.")
        builder.watch(write_stderr)
    else:
        builder.write(write_stderr)
