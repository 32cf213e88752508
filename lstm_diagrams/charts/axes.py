"""Shared chart elements: ticks, hairlines, headings and colour bars."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import numpy as np

from lstm_diagrams.charts.colour_scales import ColourScale
from lstm_diagrams.charts.unit_order import UnitOrder
from lstm_diagrams.scene.labels import create_label
from lstm_diagrams.scene.page_layout import Block
from lstm_diagrams.scene.shapes import Group, Paint, Path, PathCommand, Rect, Shape, Text
from lstm_diagrams.styling.render_context import TEXT_SIZE, WIRE_SYMBOL_SIZE, RenderContext
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Line, Span

HAIRLINE_WIDTH, TICK_LENGTH = 0.035, 0.18
HEADING_HEIGHT = 1.1  # the height reserved above a panel
_BAR_WIDTH, _BAR_HEIGHT = 4.4, 0.4


def round_up_stride(minimum: float) -> int:
    """Return the first of 1, 2, 5, 10, 20... that is at least `minimum`."""
    strides: Iterator[int] = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return next(stride for stride in strides if stride >= minimum)


def select_multiples(stride: int, numbers: range, offset: int = 0) -> range:
    """Return the `numbers` that are multiples of `stride` once `offset` is added, or the first if there are none."""
    return numbers[-(numbers.start + offset) % stride :: stride] or numbers[:1]


def format_tick(value: float) -> str:
    """Format a tick value, with a Unicode minus sign."""
    digits, _, power = f"{value:zg}".partition("e")
    return (f"{digits}e{int(power)}" if power else digits).replace("-", "−")


def typeset_tick_label(context: RenderContext, text: str, colour: str | None = None) -> Line:
    """Typeset the text of an axis label."""
    return context.typeset_line([Span(text, colour or context.theme.muted)], TEXT_SIZE)


def build_polyline(points: Iterable[tuple[float, float]]) -> list[PathCommand]:
    """Return the path commands of a polyline through `points`."""
    return [("L" if index else "M", x, y) for index, (x, y) in enumerate(points)]


def draw_hairlines(segments: Iterable[tuple[float, float, float, float]], colour: str) -> Path:
    """Draw thin `segments`, each (x1, y1, x2, y2), as one path."""
    return Path(
        [part for ends in segments for part in build_polyline([ends[:2], ends[2:]])],
        Paint(None, colour, HAIRLINE_WIDTH),
    )


def draw_raster_border(context: RenderContext, x: float, y: float, width: float, height: float) -> Rect:
    """Draw a border outside a raster, so that it covers no pixel."""
    return Rect(
        x - HAIRLINE_WIDTH / 2,
        y - HAIRLINE_WIDTH / 2,
        width + HAIRLINE_WIDTH,
        height + HAIRLINE_WIDTH,
        Paint(None, context.theme.border, HAIRLINE_WIDTH),
    )


def draw_left_tick_label(line: Line, y: float) -> Group:
    """Draw the tick label `line` at `y`, left of a plot whose edge is at x = 0."""
    return create_label(line, -TICK_LENGTH - 0.14, y, 1)


def format_signal(formatter: SignalFormatter, signal: str) -> tuple[Span, ...]:
    """Return the full symbol of `signal`, or its identifier if its label is empty."""
    return formatter.colour_terms(formatter.notation.format_symbol(signal)) or (
        Span(signal, formatter.get_colours(signal).text),
    )


def format_signal_role(formatter: SignalFormatter, signal: str) -> tuple[Span, ...]:
    """Return the role name of `signal` in bold, or no spans if it has no role or is not a node of the cell."""
    return formatter.format_role_name(signal, bold=True) if signal in formatter.cell.nodes else ()


def describe_unit_order(formatter: SignalFormatter, order: UnitOrder) -> tuple[Span, ...]:
    """Describe the measure by which `order` ranks the units."""
    measure = "sorted_by_gate" if order.gate else f"sorted_by_{formatter.subject.selection.sort}"
    gate = format_signal(formatter, order.gate) if order.gate else ()
    return formatter.context.format_message(measure, signal=format_signal(formatter, order.signal), gate=gate)


def draw_signal_heading(formatter: SignalFormatter, signal: str, width: float) -> list[Shape]:
    """Draw the symbol and role of `signal` above a panel. A long expression is scaled to fit `width`."""
    context, spans = formatter.context, format_signal(formatter, signal)
    name = context.typeset_line(format_signal_role(formatter, signal), TEXT_SIZE)
    available_width = max(width - name.width - 0.4, 2.0)
    symbol = context.typeset_line(
        spans,
        WIRE_SYMBOL_SIZE * min(1.0, available_width / max(context.typeset_line(spans, WIRE_SYMBOL_SIZE).width, 0.01)),
    )
    positioned_lines = [(symbol, 0.0), (name, max(symbol.width, 0.65) + 0.3)]
    return [
        Group("label", [Text(line, x, 0.7)], {"aria-label": line.plain}) for line, x in positioned_lines if line.glyphs
    ]


def draw_colour_bar(context: RenderContext, scale: ColourScale, neighbours: Sequence[ColourScale] = ()) -> Block:
    """Draw `scale` with its end labels, aligned with `neighbours`. It is empty if the legend is disabled."""
    if context.appearance.legend is False:
        return Block(0, 0, [])
    low, high = _typeset_bar_ends(context, scale)
    left, top = low.width + 0.25, 0.51 - _BAR_HEIGHT / 2
    right, middle, bottom = left + _BAR_WIDTH, left + _BAR_WIDTH / 2, top + _BAR_HEIGHT
    ramp = np.linspace(scale.low, scale.high, len(scale.colours))[None]
    shapes: list[Shape] = [
        scale.create_image(scale.compute_levels(ramp), left, top, _BAR_WIDTH, _BAR_HEIGHT),
        draw_raster_border(context, left, top, _BAR_WIDTH, _BAR_HEIGHT),
        create_label(low, 0, 0.51),
        create_label(high, right + 0.25, 0.51),
    ]
    if scale.low < 0:
        shapes.append(
            draw_hairlines(
                [(middle, top - 0.12, middle, top), (middle, bottom, middle, bottom + 0.12)], context.theme.muted
            )
        )
    label_width = max(_typeset_bar_ends(context, other)[1].width for other in (scale, *neighbours))
    attributes = {"data-low": repr(scale.low), "data-high": repr(scale.high)}
    return Block(right + 0.25 + label_width, HEADING_HEIGHT, [Group("colour-bar", shapes, attributes)])


def _typeset_bar_ends(context: RenderContext, scale: ColourScale) -> tuple[Line, Line]:
    below, above = "≤ " if scale.clipped and scale.low else "", "≥ " if scale.clipped else ""
    return typeset_tick_label(context, below + format_tick(scale.low)), typeset_tick_label(
        context, above + format_tick(scale.high)
    )


def draw_rotated_label(line: Line, x: float, y: float, degrees: float, anchor: float = 1.0) -> Group:
    """Draw a label rotated by `degrees`, with its end (or its centre, for `anchor` 0.5) at (x, y)."""
    rotation = complex(math.cos(math.radians(degrees)), -math.sin(math.radians(degrees)))
    start = complex(x, y) + rotation * complex(-anchor * line.width, 0.34 * line.size)
    commands: list[PathCommand] = []
    current_point = start
    for glyph, left, rise, scale, _ in line.glyphs:
        for letter, numbers in glyph.outline:
            pairs = zip(numbers[::2], numbers[1::2], strict=True)
            points = [
                start + rotation * complex(left + a * scale, -rise - b * scale) * line.size / 1000 for a, b in pairs
            ]
            if letter == "Q":
                control, end = points
                letter, points = "C", [(current_point + 2 * control) / 3, (end + 2 * control) / 3, end]
            current_point = points[-1] if points else current_point
            commands.append((letter, *(part for point in points for part in (point.real, point.imag))))
    return Group("label", [Path(commands, Paint(line.spans[0].colour))], {"aria-label": line.plain})


def add_margins(plot: Block) -> Block:
    """Return `plot`, whose data area starts at x = 0, widened to include the labels on both sides."""
    edges = [0.0, plot.width, *_iterate_label_edges(plot.shapes, 0.0)]
    return Block(max(edges) - min(edges), plot.height, [plot.move_to(-min(edges), 0)])


def _iterate_label_edges(shapes: Sequence[Shape], x: float, in_label: bool = False) -> Iterator[float]:
    for shape in shapes:
        if isinstance(shape, Group):
            yield from _iterate_label_edges(shape.children, x + shape.x, shape.kind == "label")
        elif isinstance(shape, Text):
            yield from (x + shape.x, x + shape.x + shape.line.width)
        elif isinstance(shape, Path) and in_label:
            yield from (x + left for _, *numbers in shape.commands for left in numbers[::2])
