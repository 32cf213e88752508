"""Arrange blocks, and compose a page from a body, its heading and its footers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lstm_diagrams.importers.subjects import Subject
from lstm_diagrams.scene.fitting import PageOverflowError
from lstm_diagrams.scene.labels import create_label
from lstm_diagrams.scene.shapes import PIXELS_PER_U, Group, Paint, Path, Scene, Shape
from lstm_diagrams.styling.render_context import (
    CAPTION_SIZE,
    CELL_FONT_SIZE,
    MIDLINE_RATIO,
    TEXT_SIZE,
    TITLE_SIZE,
    RenderContext,
    Spans,
)
from lstm_diagrams.typesetting.line_layout import Span, parse_markup, to_plain_text

if TYPE_CHECKING:
    from lstm_diagrams.runtime.caveats import Caveat

MARGIN = 0.9
_PART_GAP = 0.6  # between a page's head, rules, body and footers
_MIN_TEXT_WIDTH = 24.0  # the minimum width of a page that has a paragraph
SLIDE_ASPECT_RATIO, SLIDE_TITLE_SIZE = 16 / 9, 1.3
_MAX_SLIDE_GROWTH = 2.25  # of a slide's size in scene units; its text shrinks by this, to 7 pt on 13⅓ inches


class Block(NamedTuple):
    """Shapes that lie within (0, 0) to (width, height)."""

    width: float
    height: float
    shapes: Sequence[Shape]

    def move_to(self, x: float, y: float) -> Group:
        """Return the shapes as a group with its top left corner at (`x`, `y`)."""
        return Group("", self.shapes, x=x, y=y)


type BlockFactory = Callable[[float], Block]  # it is called with the width that the block should fill


def stack_vertically(blocks: Sequence[Block], gap: float, align: float = 0.5) -> Block:
    """Stack `blocks` from top to bottom. `align` is 0 for left, 0.5 for centred and 1 for right."""
    width, y, shapes = max((block.width for block in blocks), default=0.0), -gap, []
    for block in (block for block in blocks if block.height):
        shapes.append(block.move_to(align * (width - block.width), y + gap))
        y += gap + block.height
    return Block(width, max(y, 0.0), shapes)


def stack_horizontally(blocks: Sequence[Block], gap: float, align: float = 0.5) -> Block:
    """Stack `blocks` from left to right. `align` is 0 for top, 0.5 for centred and 1 for bottom."""
    height, x, shapes = max((block.height for block in blocks), default=0.0), -gap, []
    for block in (block for block in blocks if block.width):
        shapes.append(block.move_to(x + gap, align * (height - block.height)))
        x += gap + block.width
    return Block(max(x, 0.0), height, shapes)


def wrap_blocks(blocks: Sequence[Block], width: float, gap: float, leading: float, align: float = 0.5) -> Block:
    """Wrap `blocks` into the fewest rows that fit `width`, with balanced row widths."""

    def break_rows(limit: float) -> list[list[Block]]:
        rows: list[list[Block]] = []
        for block in blocks:
            if not rows or sum(other.width + gap for other in rows[-1]) + block.width > limit:
                rows.append([])
            rows[-1].append(block)
        return rows

    row_count = len(break_rows(width))
    while row_count > 1 and width > 1 and len(break_rows(width - 1)) == row_count < len(blocks):
        width -= 1
    return stack_vertically([stack_horizontally(line, gap) for line in break_rows(width)], leading, align)


def draw_paragraph(context: RenderContext, spans: Sequence[Span], size: float, width: float = 1e9) -> Block:
    """Typeset `spans` as a paragraph, wrapped at `width`."""
    size, width = max(size, context.min_font_size), min(width, context.available_width)
    lines = [line for line in context.typesetter.wrap_lines(spans, size, width) if line.glyphs] if spans else []
    y, shapes = 0.0, []
    for line in lines:
        y += max(1.02 * size, line.ascent + 0.05)
        shapes.append(create_label(line, 0, y - MIDLINE_RATIO * size))
        y += max(0.36 * size, line.descent + 0.05)
    return Block(max((line.width for line in lines), default=0.0), y, shapes)


def draw_heading(context: RenderContext, title: Spans, remark: Spans = ()) -> Block:
    """Typeset a panel's `title`, followed by `remark` in a smaller size."""
    first, second = context.typeset_line(title, TITLE_SIZE), context.typeset_line(remark, TEXT_SIZE)
    if first.width + 0.5 + second.width > context.available_width:
        paragraphs = draw_paragraph(context, title, TITLE_SIZE), draw_paragraph(context, remark, TEXT_SIZE)
        return stack_vertically(paragraphs, 0, 0)
    shapes = [create_label(first, 0, 0.5), create_label(second, first.width + 0.5, 0.595)]
    return Block(first.width + (0.5 + second.width if remark else 0), 1.1, shapes)


def arrange_panels(panels: Sequence[Sequence[Block]], stack: bool, align: float = 0.5, gap: float = 2.0) -> Block:
    """Arrange `panels` in a row, or in a column if `stack`, aligning the corresponding blocks of each panel."""
    widths = [max(block.width for block in panel) for panel in panels]
    heights = [max(block.height for block in blocks) for blocks in zip(*panels, strict=True)]
    columns = []
    for panel, width in zip(panels, widths, strict=True):
        parts = []
        for index, (block, height) in enumerate(zip(panel, heights, strict=True)):
            block_width, block_height = (max(widths), block.height) if stack else (width, height)
            is_heading, is_body = index == 0, index == 1
            x = 0.0 if is_heading else (block_width - block.width) / 2
            y = (block_height - block.height) * align if is_body else 0.0
            parts.append(Block(block_width, block_height, [block.move_to(x, y)]))
        columns.append(stack_vertically(parts, 0.5))
    return stack_vertically(columns, 1.5) if stack else stack_horizontally(columns, gap, 0)


def describe_model(context: RenderContext, subject: Subject, choice: bool = True) -> list[Spans]:
    """List the model's name and, with `choice`, the selected layer and direction if it has several."""
    ink, model = context.theme.ink, subject.model
    parts: list[Spans] = [(Span(context.typesetter.make_printable(subject.name).replace("␣", " "), ink, "bold"),)]
    if model and choice and len(model.layers) > 1:
        parts.append(context.format_message("layer_of", ink, layer=subject.layer, top=len(model.layers) - 1))
    if model and choice and (subject.is_backward or len(model.layers[subject.layer].directions) > 1):
        parts.append(context.format_message("backward" if subject.is_backward else "forward", ink))
    return parts


def describe_weights(context: RenderContext, subject: Subject) -> list[Spans]:
    """List the sentences that qualify the numbers: random or quantized weights, and every caveat of the run."""
    model, parts = subject.model, []
    if model and model.seed is not None:
        parts.append(context.format_message("random_weights", seed=model.seed))
    if model and model.is_approximate:
        parts.append(context.format_message("approximate"))
    caveats = subject.trace.caveats if subject.trace is not None else model.caveats if model else ()
    return parts + [format_caveat(context, caveat) for caveat in caveats]


def format_caveat(context: RenderContext, caveat: Caveat) -> Spans:
    """Return `caveat` as a sentence in the figure's language."""
    if isinstance(steps := caveat.slots.get("steps"), tuple):
        caveat = caveat._replace(slots={**caveat.slots, "steps": tuple(map(context.format_step, map(int, steps)))})
    slots = {
        name: context.typesetter.make_printable(text).replace("␣", " ") for name, text in caveat.format_slots().items()
    }
    if context.appearance.anonymous:  # a layer's name or kind would identify the cell
        slots |= dict.fromkeys(("name", "names", "kind"), "…")
    return context.format_message(caveat.key, **slots)


def join_messages(context: RenderContext, parts: Sequence[Spans], key: str = "comma") -> Spans:
    """Join `parts` with the language's separator `key`: "comma" for phrases, "space" for sentences."""
    spans: list[Span] = []
    for part in filter(None, parts):
        if spans and context.messages(key):
            spans.append(Span(context.messages(key), spans[-1].colour))
        spans += part
    return tuple(spans)


def _draw_head(
    context: RenderContext, title: Spans, caption: Spans, remarks: Spans, headers: Sequence[BlockFactory], width: float
) -> Block:
    # With a page width, all kinds of figure print their titles and captions at the same size.
    zoom = context.min_font_size / CELL_FONT_SIZE or 1.0
    paragraphs = [
        draw_paragraph(context, caption, zoom * CAPTION_SIZE, width),
        draw_paragraph(context, remarks, TEXT_SIZE, width),
    ]
    above = [
        draw_paragraph(context, title, zoom * (SLIDE_TITLE_SIZE if context.is_slide else TITLE_SIZE), width),
        wrap_blocks([block for block in paragraphs if block.height], width, 0.5, 0.05, 0),
    ]
    return stack_vertically([*above, *(header(width) for header in headers)], 0.3, 0)


def draw_rule(context: RenderContext, width: float) -> Block:
    """Draw a horizontal separator of `width`."""
    return Block(width, 0.04, [Path([("M", 0, 0.02), ("L", width, 0.02)], Paint(None, context.theme.rule, 0.04))])


def measure_text_height(
    context: RenderContext,
    caption: Spans,
    remarks: Spans,
    headers: Sequence[BlockFactory],
    footers: Sequence[BlockFactory],
) -> float:
    """Return the height that `compose_page` adds for the text above and below a body of the available width."""
    width, title = context.available_width, parse_markup(context.appearance.title or "", context.theme.ink, bold=True)
    footer_heights = [height for footer in footers if (height := footer(width).height)]
    rule_heights = [draw_rule(context, width).height] * (len(footer_heights) + bool(caption))
    heights = [_draw_head(context, title, caption, remarks, headers, width).height, *footer_heights, *rule_heights]
    return sum(height + _PART_GAP for height in heights if height)


def _add_margins(context: RenderContext, parts: Sequence[Block], body_index: int) -> Block:
    """Stack `parts` on a page with margins. On a slide, the part at `body_index` is centred in the spare height."""
    content = stack_vertically(parts, _PART_GAP)
    width, height, top = content.width + 2 * MARGIN, content.height + 2 * MARGIN, MARGIN
    if context.page_width:
        top = max(0.25, (context.scene_width - context.available_width) / 2)
        height, growth = content.height + 2 * top, content.width / context.available_width
        if context.is_slide:
            growth = max(growth, height * SLIDE_ASPECT_RATIO / context.scene_width)
        if growth > (_MAX_SLIDE_GROWTH if context.is_slide else 1 + 1e-9):
            raise PageOverflowError(context, 1.001 * growth)
        width = context.scene_width * (growth if context.is_slide else 1)
    if context.is_slide:
        spare_height, body = width / SLIDE_ASPECT_RATIO - height, parts[body_index]
        padded = Block(body.width, body.height + spare_height, [body.move_to(0, spare_height / 2)])
        content = stack_vertically([*parts[:body_index], padded, *parts[body_index + 1 :]], _PART_GAP)
        height += spare_height
    return Block(width, height, [content.move_to((width - content.width) / 2, top)])


def compose_page(
    context: RenderContext,
    body: Block,
    name: str,
    description: str,
    caption: Spans = (),
    remarks: Spans = (),
    headers: Sequence[BlockFactory] = (),
    footers: Sequence[BlockFactory] = (),
) -> Scene:
    """Compose a page around `body`. Raise PageOverflowError if a part is wider than the page width."""
    theme, appearance, page_width = context.theme, context.appearance, context.page_width
    title = parse_markup(appearance.title or "", theme.ink, bold=True)
    min_width = _MIN_TEXT_WIDTH if title or caption or remarks or footers else 0
    width = max(body.width, context.available_width if page_width else min_width)
    below = [block for footer in footers if (block := footer(width)).height]
    width = max([width, *(block.width for block in below)])
    head = _draw_head(context, title, caption, remarks, headers, width)
    width = max(width, head.width)
    rule = draw_rule(context, width)
    above = [head._replace(width=width), *([rule] if caption else [])]
    page = _add_margins(context, [*above, body, *(part for block in below for part in (rule, block))], len(above))
    caption_text = to_plain_text(caption) + context.messages("stop") if caption else ""
    return Scene(
        *page,
        title=to_plain_text(title) if title else name,
        description=" ".join(filter(None, [description, caption_text, to_plain_text(remarks)])),
        background=None if appearance.transparent else theme.background,
        scale=appearance.scale * (page_width.pixels / (page.width * PIXELS_PER_U) if page_width else 1),
        has_editable_text=appearance.editable_text,
        page_width=page_width,
    )
