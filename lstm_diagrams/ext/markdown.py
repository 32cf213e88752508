"""A Python-Markdown extension, also for MkDocs: a fenced block `lstm-diagram` becomes an inline SVG."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import dedent
from typing import Any

from markdown import Markdown
from markdown.extensions import Extension
from markdown.preprocessors import Preprocessor

from lstm_diagrams.commands.build.embedded import DocumentBlock, render_block

_LANGUAGE = "lstm-diagram"
_FENCE = re.compile(r"(?P<indent> *)(?P<fence>`{3,}|~{3,}) *(?P<language>[^`]*?) *")
_PRIORITY = 28  # after whitespace is normalised (30), and before other fences are read (25)


class LstmDiagramExtension(Extension):
    """The Markdown extension. `defaults` is a build file's [defaults] table; `base_path` resolves relative paths."""

    def __init__(self, **settings: Any) -> None:
        self.config = {
            "defaults": [{}, "Options for every figure."],
            "base_path": ["", "The directory of relative paths; by default the MkDocs page's, or the current one."],
        }
        super().__init__(**settings)

    def extendMarkdown(self, md: Markdown) -> None:
        """Register the preprocessor."""
        md.preprocessors.register(_FencePreprocessor(md, self.getConfigs()), _LANGUAGE, _PRIORITY)


def makeExtension(**settings: Any) -> LstmDiagramExtension:
    """Return the extension. Python-Markdown calls this function by name."""
    return LstmDiagramExtension(**settings)


class _FencePreprocessor(Preprocessor):
    def __init__(self, md: Markdown, settings: Mapping[str, Any]) -> None:
        super().__init__(md)
        self._settings = settings

    def run(self, lines: list[str]) -> list[str]:
        """Return `lines` with each diagram block replaced by a placeholder for its HTML."""
        blocks, path = list(_find_blocks(lines)), self._find_page_path()
        directory = Path(self._settings["base_path"] or (path.parent if path else ""))
        # MkDocs has removed the page's front matter from `lines`.
        source_blocks = list(_find_blocks(path.read_text("utf-8-sig").splitlines())) if path and blocks else []
        line_offset = source_blocks[0].start - blocks[0].start if source_blocks else 0
        output = list(lines)
        for span in reversed(blocks):
            body = dedent("\n".join(lines[span.start + 1 : span.stop - 1]))
            block = DocumentBlock(body, str(path or "the Markdown document"), line_offset + span.start + 2)
            placeholder = self.md.htmlStash.store(_render_html(block, directory, self._settings["defaults"]))
            indent = lines[span.start].removesuffix(lines[span.start].lstrip())
            output[span.start : span.stop] = ["", indent + placeholder, ""]
        return output

    def _find_page_path(self) -> Path | None:
        """Return the current page's source path from the MkDocs link processor, if it is registered."""
        if "relpath" not in self.md.treeprocessors:
            return None
        path = getattr(getattr(self.md.treeprocessors["relpath"], "file", None), "abs_src_path", None)
        return Path(path) if path else None


def _find_blocks(lines: Sequence[str]) -> Iterator[range]:
    """Yield the index range of each diagram block in `lines`, fences included. Skip blocks nested in other fences."""
    start, opening = 0, None
    for index, match in enumerate(map(_FENCE.fullmatch, lines)):
        if match and not opening:
            start, opening = index, match
        elif match and opening and not match["language"] and match["fence"].startswith(opening["fence"]):
            if opening["language"] == _LANGUAGE:
                yield range(start, index + 1)
            opening = None


def _render_html(block: DocumentBlock, directory: Path, defaults: Mapping[str, Any]) -> str:
    result, caption = render_block(block, directory, defaults)
    content = result.render_html_element()
    if caption:
        content += f"<figcaption>{html.escape(caption)}</figcaption>"
    return f'<figure class="{_LANGUAGE}">{content}</figure>'
