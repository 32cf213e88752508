"""Mark the slots of a drawing, whose numbers change, and describe them for the script that fills them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lstm_diagrams.diagram import unit_bar_chart, value_labels
from lstm_diagrams.diagram.arithmetic import count_numbers
from lstm_diagrams.diagram.diagram import PlacedValue
from lstm_diagrams.diagram.label_heatmap import (
    COLOUR_LEVELS,
    draw_row_frame,
    get_number_colour,
    get_tile_colour,
    list_block_starts,
)
from lstm_diagrams.exporters.svg import SvgWriter
from lstm_diagrams.scene.shapes import Group, Paint, Path, Shape, Text
from lstm_diagrams.styling.render_context import MIDLINE_RATIO, RenderContext, Spans
from lstm_diagrams.typesetting.fonts import EM
from lstm_diagrams.typesetting.latex_parser import format_as_unicode
from lstm_diagrams.typesetting.line_layout import Span, to_plain_text

SLOT_PREFIX = "@"  # begins the tag of a span that the page fills: step, unit, low, high, past or token
PLACEHOLDER_VALUE = -1.0  # replaces every value during layout; it is negative, to show where brackets are needed
_SLACK = 0.2  # extra width for each span of the arithmetic
_STACKED_OVERHANG = 0.2  # a centred number may extend this far into its card's padding before it is scaled down
_CHARACTERS = "0123456789.−e∞()na[]\u2002"  # of any printed number


class SlotRenderContext(RenderContext):
    """Tags the numbers in phrases that depend on the step or the unit."""

    def format_message(self, key: str, colour: str | None = None, bold: bool = False, /, **slots: object) -> Spans:
        """Format message `key`, with each `step`, `unit`, `low` or `high` value in `slots` as a tagged span."""
        for name in slots.keys() & {"step", "unit", "low", "high"}:
            value = slots[name]
            text = self.format_step(value) if name == "step" and isinstance(value, int) else str(value)
            slots[name] = (Span(text, colour or self.theme.muted, "bold" if bold else "words", SLOT_PREFIX + name),)
        return super().format_message(key, colour, bold, **slots)


def outline_text(context: RenderContext, span: Span, gap: float = 0.0) -> dict[str, Any]:
    """Return the outline of `span` in thousandths of its size, y upward, as relative path commands."""
    line = context.typeset_line([span], 1)
    piece, commands, current_point, start = line.runs[0], [], (0, 0), (0, 0)
    for glyph, x, y, _, _ in line.glyphs:
        for letter, numbers in glyph.outline:
            points = [
                (round(x - piece.start) + a, round(y) + b) for a, b in zip(numbers[::2], numbers[1::2], strict=True)
            ]
            commands.append(
                letter.lower() + " ".join(f"{a - current_point[0]} {b - current_point[1]}" for a, b in points)
            )
            current_point = points[-1] if points else start
            start = current_point if letter == "M" else start
    return {"outline": "".join(commands).replace(" -", "-"), "width": piece.end - piece.start + gap * EM}


def outline_number_characters(context: RenderContext) -> dict[str, dict[str, Any]]:
    """Outline the characters of numbers, in both weights."""
    return {
        "words": {character: outline_text(context, Span(character)) for character in _CHARACTERS},
        "bold": {character: outline_text(context, Span(character, kind="bold")) for character in _CHARACTERS},
    }


class Slots:
    """`lines` and `cards` describe the groups whose `data-line` and `data-card` attributes index them."""

    def __init__(self, writer: SvgWriter) -> None:
        self._writer = writer
        self.lines: list[dict[str, Any]] = []
        self.cards: list[dict[str, Any]] = []

    def add_line(
        self, text: Text, max_width: float, lead: int = 0, anchor: float = 1.0, **source: object
    ) -> dict[str, str]:
        """Register the runs of `text` for the script, and return the `data-line` attribute for its group.

        The point at the fraction `anchor` of the first `lead` runs has a fixed position.
        Each tagged non-maths span becomes a slot. `source` identifies the slot's value where the tag does not.
        """
        line, parts = text.line, list[dict[str, Any]]()
        for piece in line.runs:
            span = line.spans[piece.spans.start]
            if span.tag and span.kind != "maths":
                slot: dict[str, object] = (
                    {"slot": span.tag[1:]}
                    if span.tag.startswith(SLOT_PREFIX)
                    else {"slot": "value", "signal": span.tag}
                )
                if (entry_count := count_numbers(span)) > 1:
                    slot |= {"slot": "entries", "count": entry_count}
                parts.append(
                    {**slot, "font": span.kind, "fill": span.colour, "brackets": span.text[0] == "(", **source}
                )
            else:
                piece_line = line._replace(size=EM, glyphs=tuple(g for g in line.glyphs if g.span in piece.spans))
                words = format_as_unicode(piece.formula) if span.kind == "maths" else span.text
                svg = self._writer.render_fragment([Text(piece_line, -piece.start, 0)])
                parts.append({"svg": svg, "width": piece.end - piece.start, "text": words})
        x = text.x + (anchor * line.runs[lead - 1].end * line.size / EM if lead else 0)
        position = {
            "x": x,
            "y": text.y - MIDLINE_RATIO * line.size,
            "drop": MIDLINE_RATIO,
            "size": line.size,
            "lead": lead,
            "anchor": anchor,
        }
        self.lines.append({**position, "maxWidth": max_width + 1e-3, "parts": parts})
        return {"data-line": str(len(self.lines) - 1)}

    def mark_slots(self, context: RenderContext, shapes: Sequence[Shape], parent: Group | None = None) -> list[Shape]:
        """Mark every value label, and every text label with a changing number. `shapes` were drawn with `context`."""
        return [self._mark_group(context, shape, parent) if isinstance(shape, Group) else shape for shape in shapes]

    def _mark_group(self, context: RenderContext, group: Group, parent: Group | None) -> Group:
        if "data-card" in group.attributes or "data-line" in group.attributes:
            return group
        if isinstance(group.source, PlacedValue):
            mark = self._mark_heatmap_label if group.source.label.shape else self._mark_value_label
            return mark(context, group.source, group.attributes)
        if group.kind == "label" and isinstance(text := group.children[0], Text) and text.line.glyphs:
            equation = parent.attributes["data-signal"] if parent and parent.kind == "arithmetic" else None
            is_arithmetic = equation is not None
            if is_arithmetic or any(span.tag.startswith(SLOT_PREFIX) for span in text.line.spans):
                max_width = text.line.width + (_SLACK * len(text.line.spans) if is_arithmetic else 0)
                has_result = parent is not None and is_arithmetic and group is parent.children[0]
                slot = self.add_line(text, max_width, int(has_result), equation=equation)
                return group._replace(attributes={**group.attributes, **slot})
        return group._replace(children=self.mark_slots(context, group.children, group))

    def _mark_heatmap_label(self, context: RenderContext, value: PlacedValue, attributes: Mapping[str, str]) -> Group:
        """Draw the value label of a matrix or an image, with empty groups for its tiles and the selected row."""
        label, box = value.label, value.box
        heatmap, theme = label.create_heatmap(box, value.limit), context.theme
        fractions = [level / COLOUR_LEVELS for level in range(-COLOUR_LEVELS, COLOUR_LEVELS + 1)]
        # The group of the tiles needs a child, or the SVG writer would omit it.
        shapes = [
            *value_labels.draw_label_frame(context, label, box, value.tip),
            Group("tiles", [Path([("M", 0, 0)], Paint(theme.card))]),
        ]
        heatmap_data: dict[str, Any] = {
            "box": heatmap.box,
            "limit": value.limit,
            "rowStarts": list_block_starts(heatmap.row_count),
            "columnStarts": list_block_starts(heatmap.column_count),
            "inset": heatmap.tile_inset,
            "colours": [get_tile_colour(theme, fraction) for fraction in fractions],
            "nanColour": get_tile_colour(theme, math.nan),
            "isImage": len(label.shape) > 2,
            "sliceLength": label.unit_count // label.shape[0],
        }
        if label.has_selected_row:
            top = heatmap.get_row_box(0)[1]
            heatmap_data["rowOffsets"] = [round(heatmap.get_row_box(row)[1] - top, 3) for row in range(label.shape[0])]
            row_shapes: list[Shape] = [*draw_row_frame(theme, heatmap, 0)]
            content = value_labels.draw_label_content(context, label, box, [1.0] * label.unit_count, 0, value.limit)
            texts = [shape for shape in content if isinstance(shape, Text)]
            for column, (text, slot) in enumerate(zip(texts, label.get_row_slots(box, 0), strict=True)):
                tagged = text._replace(line=text.line._replace(spans=(text.line.spans[0]._replace(tag=label.signal),)))
                source = {"column": column, "count": label.shape[1], "fill": "inherit"}
                number = Group(
                    "number", [tagged], self.add_line(tagged, slot.width, len(text.line.runs), 1.0, **source)
                )
                is_on_tile = slot.y < heatmap.box[3]
                (row_shapes if is_on_tile else shapes).append(number)
                heatmap_data["numberColours"] = [
                    get_number_colour(theme, f) if is_on_tile else theme.ink for f in fractions
                ]
            shapes.append(Group("selected-row", row_shapes))
        name = to_plain_text(label.symbol)
        self.cards.append(
            {"signal": label.signal, "name": name, "heatmap": heatmap_data, "numbered": label.has_unit_number}
        )
        return Group("value", shapes, {**attributes, "data-card": str(len(self.cards) - 1)})

    def _mark_value_label(self, context: RenderContext, value: PlacedValue, attributes: Mapping[str, str]) -> Group:
        """Draw a value label as separate groups that the script can select."""
        card, box, tip, limit = value.label, value.box, value.tip, value.limit
        signal = card.signal
        shapes = value_labels.draw_label_frame(context, card, box, tip)
        card_data: dict[str, Any] = {
            "signal": signal,
            "name": to_plain_text(card.symbol),
            "gauges": card.get_gauge_boxes(box),
            "isSummary": card.is_summary,
        }
        if card.has_strip:
            strip = card.create_bar_chart(box, limit)
            low, high = (0, 1) if card.is_gate else (-limit, limit)
            bars = [
                shape for shape in unit_bar_chart.draw_bars(strip, [limit] * card.unit_count) if isinstance(shape, Path)
            ]
            card_data["strip"] = {"box": strip.box, "low": low, "high": high, "bars": len(bars[0].commands) // 2}
            card_data["strip"]["overflow"] = unit_bar_chart.OVERFLOW
            if card.unit_count > unit_bar_chart.MAX_BARS:
                card_data["strip"]["ranks"] = unit_bar_chart.list_bar_ranks(card.unit_count)
            pitch = (strip.box[2] - strip.box[0]) / card_data["strip"]["bars"]
            shapes.append(Group("bars", [Path([("M", 0, 0)], p._replace(width=p.width / pitch)) for _, p in bars]))
            shapes.append(
                Group("pin", unit_bar_chart.draw_unit_marker(context, strip, [0.0], 0) if card.has_unit_number else [])
            )
        content = value_labels.draw_label_content(context, card, box, [1.0] * card.unit_count, 0, limit)
        shapes.append(
            Group("gauges", [shape for shape in content if not card.has_strip and not isinstance(shape, Text)])
        )
        texts = [shape for shape in content if isinstance(shape, Text)]
        for row, (text, slot) in enumerate(zip(texts, card.get_number_slots(box), strict=True)):
            if card.has_unit_number or not card.is_summary:
                text = text._replace(line=text.line._replace(spans=(text.line.spans[0]._replace(tag=signal),)))
            index = None if card.is_summary else row
            max_width = slot.width + (_STACKED_OVERHANG if slot.anchor < 1 else 0)
            line = self.add_line(text, max_width, len(text.line.runs), slot.anchor, signal=signal, index=index)
            shapes.append(Group("", [text], line))
        self.cards.append(card_data | {"numbered": card.has_unit_number})
        return Group("value", shapes, {**attributes, "data-card": str(len(self.cards) - 1)})
