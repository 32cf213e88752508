"""Arrange a cell and its text side by side, for a slide."""

from collections.abc import Sequence

from lstm_diagrams.scene.page_layout import SLIDE_ASPECT_RATIO, Block, BlockFactory
from lstm_diagrams.scene.shapes import Group
from lstm_diagrams.styling.render_context import RenderContext

_TEXT_ZOOMS = (1.4, 1.25, 1.1, 1.0)  # the first at which the column is no taller than the slide is used
_COLUMN_GAP, _MIN_COLUMN_WIDTH = 1.4, 14.0
_HEAD_HEIGHT = 4.4  # an estimate of a slide's margins and title


def add_text_columns(
    context: RenderContext, bodies: Sequence[Block], columns: Sequence[BlockFactory], text_height: float
) -> list[Block]:
    """Return each of `bodies` with its text column on the right. All results have one size and one text size.

    `text_height` is the height of the slide's caption, headers and footers.
    """
    body_width, body_height = max(body.width for body in bodies), max(body.height for body in bodies)
    height = max(body_height, context.scene_width / SLIDE_ASPECT_RATIO - _HEAD_HEIGHT - text_height)
    slide_height = height + _HEAD_HEIGHT + text_height
    slide_width = slide_height * SLIDE_ASPECT_RATIO * context.available_width / context.scene_width
    x = body_width + _COLUMN_GAP
    column_width = max(_MIN_COLUMN_WIDTH, slide_width - x)
    for zoom in _TEXT_ZOOMS:
        blocks = [draw_column(column_width / zoom) for draw_column in columns]
        if all(zoom * block.height <= height and zoom * block.width <= column_width + 1e-6 for block in blocks):
            break
    width = x + max(column_width, *(zoom * block.width for block in blocks))
    height = max(body_height, *(zoom * block.height for block in blocks))
    top = (height - max(zoom * block.height for block in blocks)) / 2
    return [
        Block(width, height, [body.move_to(0, (height - body.height) / 2), Group("", text.shapes, {}, x, top, zoom)])
        for body, text in zip(bodies, blocks, strict=True)
    ]
