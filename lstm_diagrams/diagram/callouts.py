"""--callout: add the author's remarks to a finished panel. Lengths are in multiples of the smallest font size."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lstm_diagrams.common.errors import Error, attribute_errors, format_option, suggest_name
from lstm_diagrams.diagram.callout_obstacles import list_obstacles, list_targets
from lstm_diagrams.diagram.diagram import Diagram, PlacedDiagram, iterate_diagrams
from lstm_diagrams.layout.callout_placement import (
    DISC_RADIUS,
    RING_RADIUS,
    CalloutCanvas,
    CalloutRequest,
    PlacedCallout,
    place_callouts,
)
from lstm_diagrams.layout.compaction import compute_bounding_box
from lstm_diagrams.layout.obstacles import Obstacle
from lstm_diagrams.scene.labels import create_label
from lstm_diagrams.scene.page_layout import Block, draw_paragraph
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, PathCommand, Shape
from lstm_diagrams.styling.render_context import RenderContext, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.signal_names import find_display_name_target
from lstm_diagrams.typesetting.line_layout import Span, parse_markup, to_plain_text

_FONT_SIZE, _MEASURES, _MIN_MEASURE = 1.1, (20, 17, 14, 12), 9
_MAX_LINE_COUNT = 6  # a longer remark goes below the panel
_LEADER_WIDTH, _SHELF_GAP = 0.08, 0.3
_FOOTNOTE_INDENT, _FOOTNOTE_GAP = 2.1, 0.5
_BOLD_PREFIX = re.compile(r"^\*\*(.+?)\*\*", re.MULTILINE)


class Callout(NamedTuple):
    signal: str
    spans: Spans


class CalloutBlock(NamedTuple):
    block: Block
    disc_count: int = 0
    top_margin: float = 0.0  # the height that remarks add above the original block


def parse_callouts(formatter: SignalFormatter) -> list[Callout]:
    """Parse the `callout` option. Empty remarks are omitted, and a `**phrase**` at the start of a line is bold."""
    cell, ink, callouts = formatter.cell, formatter.context.theme.ink, []
    for name, text in formatter.context.view.callout.items():
        signal = find_display_name_target(cell, str(name))
        if signal is None or signal not in cell.nodes:
            named_signals = (other for other, node in cell.nodes.items() if node.is_named or node.is_source)
            hint = suggest_name(str(name), cell.nodes if " " in str(name) else named_signals)
            raise Error(f"{format_option('callout')}: {cell.name} has no signal '{name}'. {hint}", "callout")
        if not isinstance(text, str):
            raise Error(f"{format_option('callout')}: the remark on {name} must be a string.", "callout")
        parts = _BOLD_PREFIX.split(text.strip())  # the odd parts are bold
        with attribute_errors("callout"):
            spans = tuple(span for i, part in enumerate(parts) for span in parse_markup(part, ink, bold=i % 2 == 1))
            if to_plain_text(spans).strip():
                callouts.append(Callout(signal, spans))
    return callouts


def list_callout_sentences(formatter: SignalFormatter) -> list[str]:
    """List each remark as plain text, after its signal's name unless the figure is anonymous."""
    texts = []
    for signal, spans in parse_callouts(formatter):
        name = "" if formatter.is_anonymous else to_plain_text(formatter.format_symbol(signal)) or signal
        text = ": ".join(filter(None, (name, _format_plain_text(spans))))
        texts.append(text + formatter.context.messages("stop") if text[-1].isalnum() else text)
    return texts


def _format_plain_text(spans: Spans) -> str:
    return " ".join(to_plain_text(spans).split())


def _draw_text_callout(context: RenderContext, callout: Callout, width: float, is_balanced: bool = True) -> Block:
    """Typeset a remark as one label, wrapped at `width`. With `is_balanced`, its lines have similar lengths."""
    size = _FONT_SIZE * context.text_size
    with attribute_errors("callout"):
        paragraph = draw_paragraph(context, callout.spans, size, width)
    while is_balanced and 1 < len(paragraph.shapes) <= _MAX_LINE_COUNT and paragraph.width > _MIN_MEASURE * size:
        narrower = draw_paragraph(context, callout.spans, size, paragraph.width - 0.01)
        if len(narrower.shapes) > len(paragraph.shapes) or narrower.width >= paragraph.width:
            break
        paragraph = narrower
    lines = [text for line in paragraph.shapes if isinstance(line, Group) for text in line.children]
    attributes = {"data-signal": callout.signal, "aria-label": _format_plain_text(callout.spans)}
    return paragraph._replace(shapes=[Group("label", lines, attributes)])


def _draw_leader(context: RenderContext, placed: PlacedCallout) -> list[Shape]:
    """Draw the leader line of the callout `placed`, with its target circle and, for a remark, its landing line."""
    commands: list[PathCommand] = [("M", *placed.start), ("L", *placed.end)]
    if placed.size_index is not None:
        commands.append(("L", placed.box[0] + placed.box[2] - placed.end[0], placed.end[1]))
    paint = Paint(None, context.theme.accent, _LEADER_WIDTH * context.text_size)
    ring = Circle(*placed.start, RING_RADIUS * context.text_size, paint._replace(fill=context.theme.background))
    return [Path(commands, paint), ring]


def _draw_disc(context: RenderContext, number: int, x: float, y: float) -> list[Shape]:
    line = context.typeset_line([Span(str(number), context.theme.background, "bold")], context.text_size)
    disc = Circle(x, y, DISC_RADIUS * context.text_size, Paint(context.theme.accent))
    return [disc, create_label(line, x, y + 0.02 * context.text_size, 0.5)]


def _create_canvas(context: RenderContext, block: Block, anchor: PlacedDiagram, max_width: float) -> CalloutCanvas:
    """Collect the contents of all diagrams in `block`, in the coordinates of `anchor`."""
    (x, y), obstacles, bodies = anchor.origin, list[Obstacle](), []
    for diagram, origin, _ in iterate_diagrams(block.shapes):
        offset = origin[0] - x, origin[1] - y
        obstacles += [part.translate(*offset) for element in diagram.elements for part in list_obstacles(element)]
        if diagram.body:
            bodies.append(Obstacle(diagram.body).translate(*offset).core)
    bounds = -x, -y, block.width - x, block.height - y
    return CalloutCanvas(tuple(obstacles), tuple(bodies), bounds, max(max_width, block.width), context.text_size)


def _append_to_diagram(shapes: Sequence[Shape], diagram: Diagram, added: Sequence[Shape]) -> list[Shape]:
    """Return `shapes` with `added` at the end of the group that was drawn from `diagram`."""

    def update_group(group: Group) -> Group:
        if group.source is diagram:
            return group._replace(children=[*group.children, *added])
        return group._replace(children=_append_to_diagram(group.children, diagram, added))

    return [update_group(shape) if isinstance(shape, Group) else shape for shape in shapes]


def _create_placement_error(formatter: SignalFormatter, signal: str, is_drawn: bool) -> Error:
    cause = f"there is no free space near '{signal}'" if is_drawn else f"the figure does not draw '{signal}'"
    consumers = formatter.cell.consumers[signal]
    hint = f"Attach the remark to another signal, such as '{consumers[0]}'." if consumers else "Use fewer remarks."
    return Error(f"{format_option('callout')}: {cause}. {hint}", "callout")


def add_callouts(
    formatter: SignalFormatter,
    block: Block,
    max_width: float = math.inf,
    first_number: int = 1,
    hidden_signals: Collection[str] = (),
    diagram_index: int = 0,
) -> CalloutBlock:
    """Return `block` with the callouts on its diagram at `diagram_index`.

    Callouts widen it up to `max_width`. Those on `hidden_signals` take their space but are not drawn.
    """
    context, callouts = formatter.context, parse_callouts(formatter)
    if not callouts:
        return CalloutBlock(block)
    unit, anchor = context.text_size, list(iterate_diagrams(block.shapes))[diagram_index]
    remarks = [[_draw_text_callout(context, callout, measure * unit) for measure in _MEASURES] for callout in callouts]
    max_height = 1.5 * _MAX_LINE_COUNT * _FONT_SIZE * unit
    requests = tuple(
        CalloutRequest(
            list_targets(anchor.diagram, callout.signal),
            tuple((r.width, r.height + _SHELF_GAP * unit) for r in variants if r.height <= max_height),
        )
        for callout, variants in zip(callouts, remarks, strict=True)
    )
    canvas = _create_canvas(context, block, anchor, max_width)
    placements = place_callouts(canvas, requests)
    left, top, right, bottom = compute_bounding_box([canvas.bounds, *(placed.box for placed in placements if placed)])
    shapes, number, footnote_width = list[Shape](), first_number, right - left - _FOOTNOTE_INDENT * unit
    for callout, variants, request, placed in zip(callouts, remarks, requests, placements, strict=True):
        if placed is None:
            raise _create_placement_error(formatter, callout.signal, bool(request.targets))
        parts = _draw_leader(context, placed)
        if placed.size_index is None:
            remark = _draw_text_callout(context, callout, footnote_width, is_balanced=False)
            y = bottom + (_FOOTNOTE_GAP if number > first_number else 2 * _FOOTNOTE_GAP) * unit
            parts += _draw_disc(context, number, *placed.end)
            parts += _draw_disc(context, number, left + DISC_RADIUS * unit, y + 0.76 * unit)
            parts.append(remark.move_to(left + _FOOTNOTE_INDENT * unit, y))
            right, bottom = max(right, left + _FOOTNOTE_INDENT * unit + remark.width), y + remark.height
            number += 1
        else:
            gap = _SHELF_GAP * unit if placed.end[1] > placed.start[1] else 0.0
            parts.append(variants[placed.size_index].move_to(placed.box[0], placed.box[1] + gap))
        if callout.signal not in hidden_signals:
            shapes.append(Group("callout", parts, {"data-signal": callout.signal}))
    content = block._replace(shapes=_append_to_diagram(block.shapes, anchor.diagram, shapes))
    moved = content.move_to(canvas.bounds[0] - left, canvas.bounds[1] - top)
    return CalloutBlock(Block(right - left, bottom - top, [moved]), number - first_number, moved.y)
