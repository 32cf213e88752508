"""A picture as a tree of immutable shapes. One scene unit is the diameter of ⊗, and y grows downward."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lstm_diagrams.common.page_width import PageWidth
from lstm_diagrams.typesetting.line_layout import Line

PIXELS_PER_U = 24  # pixels per scene unit, at --scale 1

# ("M", x, y), ("L", x, y), ("C", x1, y1, x2, y2, x, y) or ("Z",)
type PathCommand = tuple[str, *tuple[float, ...]]


class Paint(NamedTuple):
    """Colours are as in styling/theme.py. Strokes have round joins and butt caps."""

    fill: str | None = None
    stroke: str | None = None
    width: float = 0.0
    dash: tuple[float, ...] = ()


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    paint: Paint
    radius: float = 0.0


class Circle(NamedTuple):
    x: float
    y: float
    radius: float
    paint: Paint


class Path(NamedTuple):
    commands: Sequence[PathCommand]
    paint: Paint


class Text(NamedTuple):
    """A typeset line, with the left end of its baseline at (x, y)."""

    line: Line
    x: float
    y: float
    anchor: float = 0.0  # the point that stays fixed if the text is retyped: 0 is the left end, 1 the right


class Image(NamedTuple):
    """A PNG, stretched over a rectangle."""

    x: float
    y: float
    width: float
    height: float
    png: bytes
    dark_png: bytes | None = None  # shown instead in a dark colour scheme


class Group(NamedTuple):
    """Shapes that belong together, scaled and then moved by (x, y). `kind` becomes the SVG class."""

    kind: str
    children: Sequence[Shape]
    attributes: Mapping[str, str] = {}
    x: float = 0.0
    y: float = 0.0
    scale: float = 1.0
    opacity: float = 1.0
    source: object = None  # the diagram or diagram element that it was drawn from


type Shape = Rect | Circle | Path | Text | Image | Group


def iterate_lines(shapes: Sequence[Shape]) -> Iterator[Line]:
    """Yield every line of text in `shapes`, in painting order."""
    for shape in shapes:
        if isinstance(shape, Text):
            yield shape.line
        elif isinstance(shape, Group):
            yield from iterate_lines(shape.children)


class Scene(NamedTuple):
    """A whole picture, from (0, 0) to (width, height). `description` is its alt text."""

    width: float
    height: float
    shapes: Sequence[Shape]
    title: str
    description: str
    background: str | None
    scale: float = 1.0
    has_editable_text: bool = False  # in its SVG
    page_width: PageWidth | None = None  # that it was laid out for
