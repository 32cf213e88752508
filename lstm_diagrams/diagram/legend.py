"""The legend of a figure: an icon and a phrase for each symbol that it uses."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lstm_diagrams.diagram import label_heatmap, node_icons, node_shapes, unit_bar_chart, value_labels
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.compaction import Box
from lstm_diagrams.scene import strokes
from lstm_diagrams.scene.labels import create_label, position_text
from lstm_diagrams.scene.page_layout import Block, draw_paragraph, wrap_blocks
from lstm_diagrams.scene.shapes import Circle, Group, Paint, Path, Rect, Shape, iterate_lines
from lstm_diagrams.styling.render_context import TEXT_SIZE, RenderContext, Spans
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import Span

_SAMPLE_VALUES = (0.9, 0.35, 0.7, 0.15, 0.5, 1.0, 0.25, 0.8, 0.55)  # arbitrary bar heights for the icons


def get_gradient_colour(context: RenderContext) -> str:
    """Return the colour of the band whose width shows an edge's gradient. It differs from `theme.accent`."""
    return context.theme.tint_colour(context.theme.hues["extra2"].line, 0.4)


def list_strip_keys(pinned_width: int, max_width: int) -> list[str]:
    """List the legend keys that explain the bar charts. `pinned_width` is 0 if no chart has a unit marker."""
    if pinned_width > unit_bar_chart.MAX_BARS:
        return ["sorted", "pin_sorted"]
    keys = ["pin"] if pinned_width else []
    return [*keys, "sorted"] if max_width > unit_bar_chart.MAX_BARS else keys


def _draw_bar_chart_icon(context: RenderContext, key: str) -> list[Shape]:
    is_gate, has_marker = key not in ("signed", "unpinned"), key in ("pin", "pin_sorted")
    chart = unit_bar_chart.UnitBarChart(
        (-0.8, -0.36, 0.8, 0.36), is_gate, 1, SignalColours(context.theme.key, context.theme.key)
    )
    # In a signed chart, the highest bar exceeds the limit.
    values = list(_SAMPLE_VALUES) if is_gate else [4.0 if value == 1 else 2 * value - 1 for value in _SAMPLE_VALUES]
    if key == "unpinned":
        values = [min(1.0, value) for value in values]
    if key in ("sorted", "pin_sorted"):
        values.sort()
    shapes = [*unit_bar_chart.draw_bar_background(context, chart), *unit_bar_chart.draw_bars(chart, values)]
    return shapes + unit_bar_chart.draw_unit_marker(context, chart, values, 2) if has_marker else shapes


def _draw_heatmap_icon(context: RenderContext, key: str) -> list[Shape]:
    heatmap = label_heatmap.LabelHeatmap((-0.62, -0.4, 0.62, 0.4), 3, 3, 0.6)
    shapes = label_heatmap.draw_tiles(context.theme, heatmap, [value - 0.55 for value in _SAMPLE_VALUES])
    return shapes + label_heatmap.draw_row_frame(context.theme, heatmap, 1) if key == "row" else shapes


def _draw_node_icon(context: RenderContext, key: str) -> tuple[list[Shape], Box]:
    """Return the shapes and the bounding box of a grey sample node for `key`, at the size of a figure's nodes."""
    grey, paint = context.theme.key, node_shapes.get_operation_paint(context, context.theme.key)
    if key in ("norm", "chunk"):
        pale = context.theme.tint_colour(grey, 0.25)
        icon = node_icons.draw_norm_icon(0, grey) if key == "norm" else node_icons.draw_chunk_icon(4, 1, 0, grey, pale)
        half_width = 0.5 if key == "norm" else 0.8
        return [Rect(-half_width, -0.5, 2 * half_width, 1, paint, 0.2), *icon], (-half_width, -0.5, half_width, 0.5)
    if key == "constant":
        node = node_shapes.draw_chip(context, SignalColours(grey, grey), (Span("A", grey, "maths"),))
    elif key == "formula":
        line = context.typeset_line((Span(r"f({\cdot})", grey, "maths"),), 0.66)
        node = node_shapes.draw_text_node(line, paint, is_round=True)
    elif key == "block":
        node = node_shapes.draw_block_box(context, grey, (), 0.45)
    else:
        node = node_shapes.draw_product_tile(context, key, grey, (grey, grey))
    return node.shapes, node.bounds.core


def _draw_icon(context: RenderContext, key: str) -> tuple[float, list[Shape]]:
    """Return the width and the shapes of the icon for `key`, centred on the origin."""
    theme, grey = context.theme, context.theme.key
    stroke = strokes.StrokeStyle(grey)
    if key in ("sum", "convolution"):
        box = (-0.31, -0.31, 0.31, 0.31)
        return 0.7, node_shapes.draw_sum_block(context, SignalColours(grey, grey), box, key == "convolution")
    if key in ("scalar", "vector", "matrix"):
        ribbon_fill = theme.tint_colour(grey, 0.1) if key == "matrix" else ""
        return 1.5, strokes.draw_wire(
            [(-0.75, 0), (0.75, 0)], stroke._replace(is_thin=key == "scalar", ribbon_fill=ribbon_fill)
        )
    if key in (*node_shapes.PRODUCT_OPS, "norm", "chunk", "constant", "formula", "block"):
        shapes, (left, top, right, bottom) = _draw_node_icon(context, key)
        has_fixed_text_size = context.page_width and any(iterate_lines(shapes))
        scale = 1.0 if has_fixed_text_size else min(0.72, 0.98 / (bottom - top))
        return scale * (right - left), [Group("", shapes, scale=scale)]
    if key == "colours":
        ramp = label_heatmap.LabelHeatmap((-0.7, -0.16, 0.7, 0.16), 1, 13, 6)
        signs = (context.typeset_line((Span(sign, theme.muted),), TEXT_SIZE) for sign in "−+")
        ends = (position_text(line, x, 0, 0.5) for line, x in zip(signs, (-0.98, 0.98), strict=True))
        return 2.3, [*label_heatmap.draw_tiles(theme, ramp, range(-6, 7)), *ends]
    if key in ("row", "channel", "tile"):
        return 1.4, _draw_heatmap_icon(context, key)
    if key == "activation":
        outline = Circle(0, 0, 0.42, Paint(theme.operation_fill or theme.card, grey, 0.05))
        return 0.9, [outline, *node_icons.draw_function_curve("tanh", (), (0, 0), 0.27, grey)]
    if key in (Op.MULTIPLY, Op.ADD, Op.DIVIDE):
        return 0.8, node_shapes.draw_operator(context, key, grey, 0.36)
    if key == "copy":
        lines = [
            *strokes.draw_wire([(-0.6, 0.2), (0.6, 0.2)], stroke, False),
            *strokes.draw_wire([(0, 0.2), (0, -0.4)], stroke, False),
        ]
        return 1.2, [*lines, strokes.draw_junction((0, 0.2), stroke)]
    if key == "join":
        bend = Path(strokes.round_corners([(-0.3, 0.4), (-0.3, -0.2), (0.6, -0.2)], 0.5), stroke.paint)
        return 1.2, [*strokes.draw_wire([(-0.6, -0.2), (0.6, -0.2)], stroke, False), bend]
    if key == "unweighted":
        plus = node_shapes.draw_operator(context, Op.ADD, grey, 0.3, grey)[1]
        return 1.3, [*strokes.draw_wire([(-0.65, 0.25), (0.65, 0.25)], stroke), Group("", [plus], x=0.05, y=-0.15)]
    if key == "late":
        return 1.7, strokes.draw_wire([(-0.85, 0), (0.85, 0)], stroke._replace(is_dashed=True))
    if key == "gauge":
        parts = ((1.3, value_labels.TRACK_TINT), (0.9, 1))
        return 1.3, [Rect(-0.65, -0.07, width, 0.14, Paint(theme.tint_colour(grey, amount))) for width, amount in parts]
    if key == "differs":
        paint = Paint(theme.tint_colour(theme.accent, 0.2), theme.accent, 0.04, (0.1, 0.1))
        return 1.3, [Rect(-0.65, -0.3, 1.3, 0.6, paint, 0.3)]
    if key == "gradient":
        band = Rect(-0.65, -0.2, 1.3, 0.4, Paint(get_gradient_colour(context)), 0.2)
        return 1.3, [band, *strokes.draw_wire([(-0.55, 0), (0.55, 0)], stroke, False)]
    return 1.6, _draw_bar_chart_icon(context, key)


class LegendEntry(NamedTuple):
    key: str
    phrase: Spans
    block: Block


def draw_legend_entry(context: RenderContext, width: float, shapes: list[Shape], phrase: Spans) -> Block:
    """Lay out an icon, whose `shapes` are centred on the origin, to the left of `phrase`."""
    line = context.typeset_line(phrase, TEXT_SIZE)
    icon, indent = Group("key", shapes, x=width / 2, y=0.45), width + 0.3
    if indent + line.width > context.available_width > 2 * indent:
        text = draw_paragraph(context, phrase, TEXT_SIZE, context.available_width - indent)
        return Block(indent + text.width, text.height, [icon, text.move_to(indent, 0)])
    return Block(indent + line.width, 0.9, [icon, create_label(line, indent, 0.45)])


def create_legend(context: RenderContext, keys: Iterable[str], **placeholders: object) -> Callable[[float], Block]:
    """Return a function that lays out the legend entries of `keys` at a given width.

    Each entry's text is the message `key_<key>`.
    """
    placeholders |= {"bar_count": unit_bar_chart.MAX_BARS, "tile_count": label_heatmap.MAX_TILES}
    phrases = {key: context.format_message(f"key_{key}", **placeholders) for key in keys}
    entries = [
        LegendEntry(key, phrase, draw_legend_entry(context, *_draw_icon(context, key), phrase))
        for key, phrase in phrases.items()
    ]
    return lambda width: wrap_legend_entries(entries, width)


def wrap_legend_entries(entries: Iterable[LegendEntry], width: float) -> Block:
    """Wrap `entries` into rows of `width`.

    Each group records its source entry, so that composed figures can share entries.
    """
    blocks = [entry.block._replace(shapes=[Group("", entry.block.shapes, source=entry)]) for entry in entries]
    return wrap_blocks(blocks, width, 1.2, 0.25)
