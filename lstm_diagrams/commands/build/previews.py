"""Choose the pictures that an index page shows of a figure, and render those that no output can stand for."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lstm_diagrams.commands.build.build_file import BuildFile, FigureJob
from lstm_diagrams.commands.build.job_runner import run_job
from lstm_diagrams.commands.result import Result

_PICTURE_SUFFIXES = (".svg", ".png", ".gif")
_PREVIEW_DIRECTORY = "previews"  # inside the output directory

type OutputFiles = dict[Path, bytes]


class Preview(NamedTuple):
    """One picture on an index page. `scheme_paths` are its light and dark files, if it has the theme `auto`."""

    path: Path
    alt: str
    scheme_paths: tuple[Path, ...] = ()


def select_previews(
    job: FigureJob, build_file: BuildFile, result: Result, files_by_output: Sequence[OutputFiles]
) -> tuple[list[Preview], OutputFiles]:
    """Return the pictures of `job` for the index pages, and the content of those that are not among its outputs."""
    if not build_file.indexes or ".svg" not in result.suffixes:
        return [], {}
    extra_files: OutputFiles = {}

    def render_variant(name_suffix: str, **options: object) -> list[Path]:
        variant = run_job(job._replace(options=job.options | options))[0] if options else result
        figures = getattr(variant, "frames", ()) if len(files_by_output[0]) > 1 else [variant]
        paths = [_get_preview_path(build_file, path, name_suffix) for path in files_by_output[0]]
        extra_files.update(zip(paths, (figure.to_bytes(".svg") for figure in figures), strict=True))
        return paths

    theme = job.options.get("theme", "light")
    pictures = [files for files in files_by_output if next(iter(files)).suffix.lower() in _PICTURE_SUFFIXES]
    if job.options.get("transparent") and theme not in ("light", "print", "classic"):  # invisible on a white page
        paths = render_variant("", transparent=False)
    else:
        paths = list(pictures[0]) if pictures else render_variant("")
    scheme_paths: Sequence[tuple[Path, ...]] = [()] * len(paths)
    has_markdown_index = any(index.lower().endswith(".md") for index in build_file.indexes)
    if theme == "auto" and has_markdown_index and len(paths) == len(files_by_output[0]):
        scheme_paths = list(zip(*(render_variant(f"-{name}", theme=name) for name in ("light", "dark")), strict=True))
    return list(map(Preview, paths, result.get_alt_texts(len(paths)), scheme_paths, strict=True)), extra_files


def _get_preview_path(build_file: BuildFile, output: Path, name_suffix: str) -> Path:
    directory = build_file.output_directory
    parts = output.relative_to(directory).parts if output.is_relative_to(directory) else [output.name]
    name = "-".join(part for part in parts if part != "..").replace(".", "-")
    return directory / _PREVIEW_DIRECTORY / f"{name}{name_suffix}.svg"
