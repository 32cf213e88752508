"""A surface on which the statistics pages put text, bars and lines at given positions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lstm_diagrams.charts.axes import HAIRLINE_WIDTH, build_polyline
from lstm_diagrams.scene.labels import create_label
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, Rect, Shape
from lstm_diagrams.styling.render_context import CAPTION_SIZE, RenderContext, Spans
from lstm_diagrams.styling.theme import mix_colours
from lstm_diagrams.typesetting.line_layout import Span

LABEL_SIZE = 0.52


class Canvas:
    """Collects shapes. `neutral` is the grey of bars that carry no signal's hue."""

    def __init__(self, context: RenderContext) -> None:
        self.context, self.theme, self._shapes = context, context.theme, list[Shape]()
        self.neutral = self.tint_colour(context.theme.muted, 0.58)

    def tint_colour(self, colour: str, amount: float) -> str:
        """Return the background mixed with the fraction `amount` of `colour`."""
        return mix_colours(self.theme.background, colour, amount)

    def create_spans(self, text: str, colour: str | None = None, is_bold: bool = False) -> Spans:
        """Return the spans of the plain `text` in `colour`, by default the theme's muted colour."""
        return (Span(text, colour or self.theme.muted, "bold" if is_bold else "words"),)

    def measure_text(self, text: Spans | str, size: float = LABEL_SIZE) -> float:
        """Return the width of `text`."""
        return self.context.typeset_line(self.create_spans(text) if isinstance(text, str) else text, size).width

    def add_text(
        self, text: Spans | str, x: float, y: float, anchor: float = 0, size: float = LABEL_SIZE, max_width: float = 1e9
    ) -> float:
        """Add `text` at (`x`, `y`), scaled down if it exceeds `max_width`, and return its width."""
        spans = self.create_spans(text) if isinstance(text, str) else text
        line = self.context.typeset_line(spans, size * min(1.0, max_width / max(self.measure_text(spans, size), 1e-9)))
        if line.glyphs:
            self._shapes.append(create_label(line, x, y, anchor))
        return line.width

    def add_heading(self, title: Spans, remark: Spans, y: float, max_width: float) -> None:
        """Add a section's `title`, and its `remark` unless a fixed page width leaves no space for it."""
        left = self.add_text(title, 0, y, size=0.92 * CAPTION_SIZE, max_width=max_width) + 0.4
        if not self.context.page_width or left + self.measure_text(remark) <= max_width:
            self.add_text(remark, left, y + 0.03, max_width=max(max_width - left, 1))

    def add_rect(self, x: float, y: float, width: float, height: float, colour: str, radius: float = 0) -> None:
        """Fill a rectangle, unless it is empty."""
        if width > 0 and height > 0:
            self._shapes.append(Rect(x, y, width, height, Paint(colour), radius))

    def add_line(
        self,
        points: Sequence[tuple[float, float]],
        colour: str,
        width: float = HAIRLINE_WIDTH,
        dash: tuple[float, ...] = (),
    ) -> None:
        """Join `points` by straight lines."""
        self._shapes.append(Path(build_polyline(points), Paint(None, colour, width, dash)))

    def add_dot(self, x: float, y: float, colour: str, is_ring: bool = False) -> None:
        """Draw a filled dot, or a ring."""
        self._shapes.append(
            Circle(x, y, 0.16, Paint(self.theme.background, colour, 0.05) if is_ring else Paint(colour))
        )

    def add_block(self, block: Block, x: float, y: float) -> None:
        """Add `block` with its top left corner at (`x`, `y`)."""
        self._shapes.append(block.move_to(x, y))

    @contextmanager
    def open_group(self, kind: str, **attributes: object) -> Iterator[None]:
        """Group the shapes added inside the `with` block, with `attributes` as the group's data attributes."""
        start = len(self._shapes)
        yield
        data = {f"data-{name}": str(value) for name, value in attributes.items()}
        self._shapes[start:] = [Group(kind, self._shapes[start:], data)]

    def to_block(self, width: float, height: float) -> Block:
        """Return all shapes as a block of `width` × `height`."""
        return Block(width, height, self._shapes)
