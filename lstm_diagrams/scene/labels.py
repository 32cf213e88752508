"""Turn typeset text into shapes."""

from collections.abc import Sequence

from lstm_diagrams.scene.shapes import Group, Text
from lstm_diagrams.styling.render_context import MIDLINE_RATIO, RenderContext
from lstm_diagrams.typesetting.line_layout import Line, Span


def position_text(line: Line, x: float, y: float, anchor: float = 0.0) -> Text:
    """Centre the lower-case letters of `line` on `y`. `anchor` 0 starts it at `x`, 0.5 centres it and 1 ends it."""
    return Text(line, x - anchor * line.width, y + MIDLINE_RATIO * line.size, anchor)


def create_label(line: Line, x: float, y: float, anchor: float = 0.0) -> Group:
    """Create a "label" group that contains `line`, positioned as by `position_text`."""
    return Group("label", [position_text(line, x, y, anchor)], {"aria-label": line.plain})


def draw_text(
    context: RenderContext, spans: Sequence[Span], size: float, x: float, y: float, anchor: float = 0.0
) -> Group:
    """Typeset `spans` at `size`, and create a label of them."""
    return create_label(context.typeset_line(spans, size), x, y, anchor)
