"""A Sphinx extension, for reST and MyST: the directive `lstm-diagram` becomes an SVG, or a PDF for LaTeX."""

import os
import zlib
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import ExtensionMetadata

from lstm_diagrams import __version__
from lstm_diagrams.commands.build.embedded import DocumentBlock, render_block
from lstm_diagrams.commands.result import Result
from lstm_diagrams.common.errors import Error
from lstm_diagrams.common.file_io import write_files_atomically


class LstmDiagramDirective(SphinxDirective):
    """A directive whose body is one [[figure]] table of a build file, or a cell file with figure options."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        """Return the figure with its alt text and caption."""
        document = self.get_source_info()[0] or str(self.env.doc2path(self.env.docname))
        # MyST counts the content's offset from the directive, and docutils from the start of the document.
        first_line = self.content_offset + 1 + (self.lineno if self.content_offset < self.lineno else 0)
        block = DocumentBlock("\n".join(self.content), document, first_line)
        try:
            result, caption = render_block(block, Path(document).parent, self.config.lstm_diagram_defaults)
            figure = nodes.figure("", self._create_picture(result), classes=["lstm-diagram"])
        except Error as error:
            raise self.error(str(error)) from None
        for path in result.input_paths:
            self.env.note_dependency(path)
        if caption:
            figure += nodes.caption(caption, "", *self.parse_inline(caption, lineno=self.lineno)[0])
        return [figure]

    def _create_picture(self, result: Result) -> nodes.Node:
        if ".svg" not in result.suffixes:
            return nodes.raw("", result.render_html_element(), format="html")
        # All builders share one parsed document, so it needs both formats; each picks its own by the wildcard.
        name = f"{result.base_name}-{zlib.crc32(result.to_bytes('.svg')):08x}"
        directory = Path(self.env.doctreedir, "lstm_diagrams")
        suffixes = [suffix for suffix in (".svg", ".pdf") if suffix in result.suffixes]
        write_files_atomically({directory / (name + suffix): result.to_bytes(suffix) for suffix in suffixes})
        uri = "/" + Path(os.path.relpath(directory / f"{name}.*", self.env.srcdir)).as_posix()
        return nodes.image(uri=uri, alt=result.alt)


def setup(app: Sphinx) -> ExtensionMetadata:
    """Register the directive, and the setting `lstm_diagram_defaults`. Sphinx calls this function by name."""
    app.add_config_value("lstm_diagram_defaults", {}, "env")
    app.add_directive("lstm-diagram", LstmDiagramDirective)
    return {"version": __version__, "parallel_read_safe": True, "parallel_write_safe": True}
