"""Make the figure of a block inside a document: one [[figure]] table, or a cell file with a figure's options."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lstm_diagrams.commands.build.build_file import read_defaults, read_job, resolve_paths
from lstm_diagrams.commands.build.job_runner import run_job
from lstm_diagrams.commands.result import Result
from lstm_diagrams.common.errors import use_front_end
from lstm_diagrams.common.file_io import parse_toml
from lstm_diagrams.equations.cell_file import CELL_FILE_KEYS, create_cell_file


class DocumentBlock(NamedTuple):
    """The body of a block, and the number of its first line in `document`."""

    body: str
    document: str
    first_line: int


class EmbeddedFigure(NamedTuple):
    result: Result
    caption: str


def render_block(block: DocumentBlock, directory: Path, defaults: Mapping[str, Any]) -> EmbeddedFigure:
    """Render the figure of `block`, resolving paths against `directory`. `defaults` has the build file's format."""
    # With this padding, the line numbers of TOML and equation errors are those of the document.
    text = "\n" * (block.first_line - 1) + re.sub(r"(?m)^[ \t]*\[\[figure\]\][ \t]*$", "", block.body, count=1)
    with use_front_end("build_file"):
        entry, cell_file = parse_toml(text, block.document), None
        if isinstance(entry.get("equations"), str):  # as an option, it is true or false
            # `input` and `weights` are options where they name a file.
            file_options = [key for key in ("input", "weights") if isinstance(entry.get(key), str)]
            cell_table = {key: entry.pop(key) for key in CELL_FILE_KEYS if key in entry and key not in file_options}
            cell_file = create_cell_file(cell_table, text, block.document, "cell")
            entry["subject"] = cell_file.cell.name
        location = f"{block.document}, line {block.first_line}"
        job = resolve_paths(read_job(entry, location, read_defaults(defaults, "the defaults"), {}), directory)
        result, _ = run_job(job._replace(subjects=(cell_file,)) if cell_file else job)
    return EmbeddedFigure(result, job.caption)
