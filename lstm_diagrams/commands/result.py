"""The results of commands, which can be saved and are displayed in notebooks."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lstm_diagrams.commands.output_names import (
    append_checksum,
    check_output_suffix,
    is_output_pattern,
    resolve_output_path,
)
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.file_io import StrPath, check_not_input, write_files_atomically
from lstm_diagrams.exporters.svg import escape_xml, to_svg
from lstm_diagrams.scene.shapes import Scene, iterate_lines

if TYPE_CHECKING:
    from PIL.Image import Image

    from lstm_diagrams.commands.composition import Axis, PanelGroup
    from lstm_diagrams.commands.registry import Specification
    from lstm_diagrams.diagram.diagram import PlacedDiagram
    from lstm_diagrams.importers.subjects import Subject

_MAX_NAME_LENGTH = 120


class Result:
    """The base class of results that can be saved. `notes` describe the parts of the input that were ignored."""

    suffixes: tuple[str, ...] = (".svg",)  # the formats in which it can be saved, the default first
    alt = ""  # the alt text
    specification: Specification | None = None  # set by the command that made it

    def __init__(self, name: str, subjects: Sequence[Subject]) -> None:
        self.base_name = name  # without the checksum of the data
        self.subjects = tuple(subjects)
        self.notes = tuple(dict.fromkeys(note for subject in subjects for note in subject.notes))
        self.input_paths = tuple(path for subject in subjects for path in subject.input_paths)
        self.companion_files: dict[Path, bytes] = {}  # other files that are written with it
        self.layout_paths: tuple[Path, ...] = ()  # the companion files' paths, also after they are written

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @cached_property
    def name(self) -> str:
        """The default file stem."""
        return append_checksum(self.base_name, self.subjects)

    def is_text_visible(self, text: str) -> bool:
        """Return whether the result displays all of `text`."""
        return True

    @property
    def suffix(self) -> str:
        """The suffix of the default format."""
        return self.suffixes[0]

    def _encode(self, suffix: str) -> bytes:
        raise NotImplementedError

    def to_bytes(self, suffix: str) -> bytes:
        """Return the content of a file in the format of `suffix`, such as ".png"."""
        normalized_suffix = "." + suffix.lower().lstrip(".")
        if normalized_suffix not in self.suffixes:
            raise Error(f"unsupported suffix '{suffix}'. Choose from: {', '.join(self.suffixes)}.")
        return self._encode(normalized_suffix)

    def to_svg(self) -> str:
        """Return the result as SVG."""
        return self.to_bytes(".svg").decode()

    def render_html_element(self) -> str:
        """Return the element that shows the result inside an HTML page."""
        return self.to_svg().replace(' role="img"', f' role="img" aria-label="{escape_xml(self.alt)}"', 1)

    def render_files(self, path: StrPath) -> dict[Path, bytes]:
        """Return the content of each file that `save` would write for `path`."""
        check_output_suffix(path, self.suffixes)
        target = resolve_output_path(path, self.name if is_output_pattern(path) else "", self.suffix)
        if os.path.realpath(target).casefold() in (os.path.realpath(other).casefold() for other in self.layout_paths):
            raise Error(
                f"{target}: this is also the path of {format_option('save_layout')}. Choose another path.",
                "save_layout",
            )
        return {target: self.to_bytes(target.suffix.lower())}

    def get_alt_texts(self, count: int) -> list[str]:
        """Return the alt texts of the `count` files of one output path."""
        return [self.alt] * count

    def write_companion_files(self) -> None:
        """Write the companion files now, instead of with the next `save`."""
        write_files_atomically(self.companion_files)
        self.companion_files = {}

    def save(self, path: StrPath) -> Path:
        """Write a file in the format of the suffix of `path`, and return its path.

        Args:
            path: A file, a directory for the default name, or a pattern in which `{}` stands for that name.
        """
        if not isinstance(path, str | os.PathLike):
            raise Error(
                f"save: expected a path, got a {type(path).__name__}. For a file in memory, use to_bytes('.png')."
            )
        files = self.render_files(path)
        for target in files:
            check_not_input(target, self.input_paths)
        written = write_files_atomically(files | self.companion_files)
        return written[0].parent if len(files) > 1 else written[0]


class Figure(Result):
    """A still picture, as .svg, .png, .pdf, .tex, .pptx, .drawio or, from `draw`, .dot. It shows itself in a notebook.

    `a | b` sets two figures side by side and `a / b` one above the other, as panels (a) and (b) with one legend.

    Attributes:
        alt: The alt text.
        notes: What was left out of the input, such as a column of text or a summary row.
    """

    suffixes = (".svg", ".png", ".pdf", ".tex", ".pptx", ".drawio", ".dot")
    frames: tuple[Figure, ...] = ()  # of a walkthrough: one slide or page each
    _panels: PanelGroup | None = None  # of a composed figure

    def __init__(
        self, scene: Scene, name: str, subjects: Sequence[Subject], build_digraph: Callable[[], Any] | None = None
    ) -> None:
        super().__init__(name, subjects)
        self.scene, self.alt = scene, scene.description
        self._build_digraph = build_digraph

    def __or__(self, other: Figure) -> Figure:
        """Return a figure with this one on the left and `other` on the right, as panels (a) and (b)."""
        return self._compose(other, "row") if isinstance(other, Figure) else NotImplemented

    def __truediv__(self, other: Figure) -> Figure:
        """Return a figure with this one above `other`, as panels (a) and (b)."""
        return self._compose(other, "column") if isinstance(other, Figure) else NotImplemented

    def _compose(self, other: Figure, axis: Axis) -> Figure:
        from lstm_diagrams.commands.composition import PanelGroup, compose_panels

        group = PanelGroup(axis, (self._panels or self, other._panels or other))
        name = f"{self.base_name}-{'beside' if axis == 'row' else 'above'}-{other.base_name}"
        figure = Figure(compose_panels(group), name[:_MAX_NAME_LENGTH], self.subjects + other.subjects)
        figure._panels = group
        return figure

    @cached_property
    def _svg(self) -> str:
        if not self.scene.has_editable_text:
            return to_svg(self.scene)
        from lstm_diagrams.exporters.svg_text import EditableSvgWriter

        return EditableSvgWriter().render_scene(self.scene)

    def to_svg(self) -> str:
        """Return the picture as SVG."""
        return self._svg

    def is_text_visible(self, text: str) -> bool:
        """Return whether the non-whitespace characters of `text` are a subsequence of the scene's text."""
        printed = (character for line in iterate_lines(self.scene.shapes) for character in line.plain)
        return all(character in printed for character in "".join(text.split()))

    @property
    def diagrams(self) -> list[PlacedDiagram]:
        """The diagram of each cell or network view in the figure, with its position on the page. Internal."""
        from lstm_diagrams.diagram.diagram import iterate_diagrams

        return list(iterate_diagrams(self.scene.shapes))

    def to_image(self) -> Image:
        """Return the picture as a Pillow image, for matplotlib or TensorBoard.

        Example:
            >>> width, height = ld.draw("gru").to_image().size
        """
        from io import BytesIO

        from PIL.Image import open as open_image

        with open_image(BytesIO(self.to_bytes(".png"))) as image:
            return image.copy()

    def to_graphviz(self) -> Any:
        """Return the cell's dataflow graph as a `graphviz.Digraph`."""
        if self._build_digraph is None:
            raise Error("only a figure of one cell has a Graphviz graph. Use draw, or save this figure as .svg.")
        return self._build_digraph()

    def _encode(self, suffix: str) -> bytes:
        if suffix == ".svg":
            return self._svg.encode()
        if suffix == ".dot":
            return str(self.to_graphviz().source).encode()
        if suffix == ".pptx":
            from lstm_diagrams.exporters.pptx import to_pptx

            return to_pptx([figure.scene for figure in self.frames or [self]])
        if suffix == ".drawio":
            from lstm_diagrams.exporters.drawio import to_drawio

            return to_drawio([figure.scene for figure in self.frames or [self]])
        if suffix == ".tex":
            from lstm_diagrams.exporters.tikz import to_tikz

            return to_tikz(self.scene).encode()
        from lstm_diagrams.exporters.png_pdf import to_pdf, to_png

        return to_png(self.scene) if suffix == ".png" else to_pdf(self.scene)

    def _repr_svg_(self) -> str:
        return self._svg
