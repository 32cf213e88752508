"""Write a build's index page, which shows each picture beside the command line that makes it."""

import html
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from lstm_diagrams.commands.build.build_file import BuildFile, Section
from lstm_diagrams.commands.build.command_line import IndexFigure, format_command_line
from lstm_diagrams.commands.build.previews import Preview
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.typesetting.line_layout import parse_markup


class _IndexEntry(NamedTuple):
    caption: str
    command: str
    previews: list[Preview]
    linked_files: list[Path]  # outputs that no preview shows itself
    lang: str


type _IndexSections = list[tuple[Section, list[_IndexEntry]]]


def render_index_page(build_file: BuildFile, figures: Sequence[IndexFigure], page: Path) -> bytes:
    """Return the index page as HTML or Markdown, according to the suffix of `page`."""
    entries: dict[str, list[_IndexEntry]] = {"": []}
    for job, figure in zip(build_file.jobs, figures, strict=True):
        previews = figure.previews
        if job.caption and len(previews) == 1:  # frames keep their own alt texts, which tell them apart
            previews = [previews[0]._replace(alt=job.caption)]
        linked_files = [path for path in figure.files if all(path != preview.path for preview in previews)]
        command = format_command_line(build_file, job, figure)
        entry = _IndexEntry(job.caption, command, previews, linked_files, job.options.get("lang", "en"))
        entries.setdefault(job.section, []).append(entry)
    sections = [
        (build_file.sections[name], section_entries) for name, section_entries in entries.items() if section_entries
    ]
    render_page = _render_markdown if page.suffix.lower() == ".md" else _render_html
    return render_page(build_file, sections, page.parent).encode()


def _format_url(path: Path, directory: Path) -> str:
    return quote(Path(os.path.relpath(path, directory)).as_posix())


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#|$~])", r"\\\1", text)


def _format_markdown_text(text: str) -> str:
    """Escape `text` for one line of Markdown, keeping its `$maths$`."""
    parts = []
    for span in parse_markup(" ".join(text.split()), ""):
        if span.kind == "maths":  # a renderer without maths must find no HTML tag or link in it
            parts.append("$" + span.text.replace("<", r"\lt ").replace("](", "] (") + "$")
        else:
            parts.append(_escape_markdown(span.text))
    return "".join(parts)


def _format_markdown_picture(preview: Preview, directory: Path) -> str:
    alt = " ".join(preview.alt.split())
    if not preview.scheme_paths:
        return f"![{_escape_markdown(alt)}]({_format_url(preview.path, directory)})"
    light_url, dark_url = (_format_url(path, directory) for path in preview.scheme_paths)
    source = f'<source media="(prefers-color-scheme: dark)" srcset="{dark_url}">'
    return f'<picture>\n  {source}\n  <img src="{light_url}" alt="{html.escape(alt)}">\n</picture>'


def _render_markdown(build_file: BuildFile, sections: _IndexSections, directory: Path) -> str:
    blocks = [f"# {_format_markdown_text(build_file.title)}", _format_markdown_text(build_file.about)]
    for section, entries in sections:
        if section.title:
            blocks.append(f"## {_format_markdown_text(section.title)}")
        blocks.append(_format_markdown_text(section.about))
        for caption, command, previews, linked_files, _ in entries:
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", command)), default=0))
            blocks += [_format_markdown_text(caption), f"{fence}sh\n{command}\n{fence}"]
            blocks += [_format_markdown_picture(preview, directory) for preview in previews]
            blocks += [f"[{_escape_markdown(path.name)}]({_format_url(path, directory)})" for path in linked_files]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{html.escape(text)}</{tag}>" if text else ""


def _render_html_entry(entry: _IndexEntry, directory: Path) -> Iterator[str]:
    yield "<figure><div>"
    for preview in entry.previews:
        url = _format_url(preview.path, directory)
        yield f'<a href="{url}"><img src="{url}" alt="{html.escape(preview.alt)}"></a>'
    for path in entry.linked_files:
        yield _format_element("a", path.name, f' href="{_format_url(path, directory)}"')
    language = f' lang="{entry.lang}"' if re.fullmatch("[A-Za-z-]+", entry.lang) else ""
    caption = _format_element("p", entry.caption, language)
    yield f"</div><figcaption>{caption}{_format_element('code', entry.command)}</figcaption></figure>"


def _render_html(build_file: BuildFile, sections: _IndexSections, directory: Path) -> str:
    links = [
        _format_element("a", section.title, f' href="#section-{number}"')
        for number, (section, _) in enumerate(sections, 1)
    ]
    lines = [
        _format_element("h1", build_file.title),
        _format_element("p", build_file.about),
        f"<nav>{' '.join(filter(None, links))}</nav>",
    ]
    for number, (section, entries) in enumerate(sections, 1):
        lines += [_format_element("h2", section.title, f' id="section-{number}"'), _format_element("p", section.about)]
        lines += [line for entry in entries for line in _render_html_entry(entry, directory)]
    fields = {"title": html.escape(build_file.title), "body": "\n".join(filter(None, lines))}
    return re.sub(
        r"\{(title|body)\}", lambda field: fields[field[1]], (TEMPLATE_DIRECTORY / "index.html").read_text("utf-8")
    )
