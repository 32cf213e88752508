"""Add hit areas to wires, to names and to the terms of equations. They also show the highlight."""

from collections.abc import Iterator, Sequence

from lstm_diagrams.diagram.diagram import Label
from lstm_diagrams.scene.shapes import Group, Paint, Path, Rect, Shape, Text
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.fonts import EM

_HIT_WIDTH = 0.62  # the width of the area along a wire


def _create_hit_area(
    formatter: SignalFormatter, text: Text, spans: range, signal: str, kind: str, margin: float
) -> Group:
    line = text.line
    glyphs = [glyph for glyph in line.glyphs if glyph.span in spans]
    left = text.x + line.size / EM * min(glyph.x for glyph in glyphs) - margin
    right = text.x + line.size / EM * max(g.x + g.glyph.advance * g.scale for g in glyphs) + margin
    box = Rect(left, text.y - line.size, right - left, 1.48 * line.size, Paint(formatter.get_colours(signal).line), 0.2)
    return Group(kind, [box], {"data-signal": signal})


def _iterate_term_areas(formatter: SignalFormatter, text: Text, left_signal: str) -> Iterator[Group]:
    """Yield a hit area for each signal in the formula `text`. Shorter terms are yielded later, so they are on top."""
    span_keys = [(span.text, span.tag) for span in text.line.spans]
    if left_signal in formatter.cell.nodes:
        yield _create_hit_area(formatter, text, range(len(span_keys)), left_signal, "term whole", 0.25)
    symbols = {
        signal: [(s.text, s.tag) for s in formatter.notation.format_symbol(signal)] for signal in formatter.cell.nodes
    }
    visible_spans = {glyph.span for glyph in text.line.glyphs}
    for signal, symbol in sorted(symbols.items(), key=lambda item: -len(item[1])):
        for start in range(len(span_keys)):
            spans = range(start, start + len(symbol))
            if span_keys[start : spans.stop] == symbol and visible_spans.intersection(spans):
                yield _create_hit_area(formatter, text, spans, signal, "term", 0.1)


def _add_wire_area(formatter: SignalFormatter, wire: Group) -> Group:
    paint = Paint(None, formatter.get_colours(wire.attributes["data-signal"]).line, _HIT_WIDTH)
    paths = [shape._replace(paint=paint) for shape in wire.children if isinstance(shape, Path) and shape.paint.stroke]
    return wire._replace(children=[Group("halo", paths), *wire.children])


def _iterate_equation_texts(group: Group) -> Iterator[Text]:
    """Yield the name and the formula's lines of the equation `group`."""
    for child in group.children:
        if isinstance(child, Text):
            yield child
        elif isinstance(child, Group) and child.kind != "arithmetic":
            yield from _iterate_equation_texts(child)


def _list_label_areas(formatter: SignalFormatter, label: Group, left_signal: str | None) -> list[Group]:
    text = label.children[0]
    if not isinstance(text, Text) or not text.line.glyphs:
        return []
    if left_signal is not None:
        return [*_iterate_term_areas(formatter, text, left_signal)]
    if isinstance(label.source, Label) and label.source.signal in formatter.cell.nodes:
        return [_create_hit_area(formatter, text, range(len(text.line.spans)), label.source.signal, "name", 0.1)]
    return []


def add_hit_areas(formatter: SignalFormatter, shapes: Sequence[Shape], left_signal: str | None = None) -> list[Shape]:
    """Return `shapes` with hit areas added. Within an equation, `left_signal` is the left-hand side's signal."""
    result: list[Shape] = []
    for shape in shapes:
        if not isinstance(shape, Group) or shape.kind == "arithmetic":
            result.append(shape)
        elif shape.kind == "wire":
            result.append(_add_wire_area(formatter, shape))
        elif shape.kind == "label":
            result += [*_list_label_areas(formatter, shape, left_signal), shape]
        elif shape.kind == "equation":
            spans = (span for text in _iterate_equation_texts(shape) for span in text.line.spans)
            signal = next((span.tag for span in spans if span.tag), "")
            result.append(shape._replace(children=add_hit_areas(formatter, shape.children, signal)))
        else:
            result.append(shape._replace(children=add_hit_areas(formatter, shape.children, left_signal)))
    return result
