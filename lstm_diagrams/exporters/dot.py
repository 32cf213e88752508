"""A cell's dataflow graph as DOT, for Graphviz to draw or for users to change."""

import html
import re
from collections.abc import Iterator

import graphviz

from lstm_diagrams.diagram import node_shapes, value_labels
from lstm_diagrams.diagram.annotations import AnnotationBuilder
from lstm_diagrams.diagram.captions import format_caption, format_remarks
from lstm_diagrams.diagram.step_values import StepValues
from lstm_diagrams.ir.canonical_order import sort_by_rank
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.ir.node import Node, get_delayed_name
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.layout.grid import GridNode
from lstm_diagrams.styling.render_context import Spans, format_value
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.styling.theme import get_light_colour
from lstm_diagrams.typesetting.line_layout import parse_markup, to_plain_text

_TEXT_FONT, _MATHS_FONT = "Helvetica", "Times"
_SCRIPT = re.compile(r"([_^])(\([^\W_](?:[−+]\d+)?\)|[^\W_]+(?:[−+]\d+)?)")
_OPERATION_SIGNS = {Op.ADD: "+", Op.MULTIPLY: "×", Op.DIVIDE: "÷"}


def _escape_text(text: str) -> str:
    """Escape `text` for an HTML-like label, in which Graphviz also expands backslashes and rejects control codes."""
    return html.escape(re.sub(r"[\x00-\x1f]", " ", text), quote=False).replace("\\", "\\\\")


def _format_font(text: str, colour: str, size: int, face: str = _TEXT_FONT) -> str:
    return f'<font face="{face}" point-size="{size}" color="{get_light_colour(colour)}">{text}</font>' if text else ""


def _format_spans(spans: Spans) -> str:
    """Format `spans` in Graphviz's markup, with subscripts and superscripts for maths."""
    text = _escape_text(to_plain_text(spans))
    if any(span.kind != "maths" for span in spans):
        return text
    return _SCRIPT.sub(lambda match: f"<sub>{match[2]}</sub>" if match[1] == "_" else f"<sup>{match[2]}</sup>", text)


def _format_operation(formatter: SignalFormatter, node: Node) -> str:
    if node.op == Op.LAYER:
        function = node_shapes.typeset_function_name(formatter, node, 1).plain
        return f"{function}(Σ)" if node.function or node.clip else "Σ"
    if node.op in (Op.INPUT, Op.DELAY, Op.PARAMETER):
        return ""
    return node_shapes.draw_node(formatter, node, GridNode(0, 0)).plain_text or _OPERATION_SIGNS.get(node.op, node.op)


def _format_values(annotation_builder: AnnotationBuilder, signal: str) -> str:
    value_label, values = annotation_builder.create_value_label(signal), annotation_builder.values
    if not (value_label and values):
        return ""
    units = values.by_signal[signal]
    if printed := [
        format_value(value, value_label.keeps_small_digits)
        for value in value_labels.select_printed_values(value_label, units, values.unit)
    ]:
        return f"[{', '.join(printed)}]" if printed[1:] else printed[0]
    low, high = (format_value(extreme(units), value_label.keeps_small_digits) for extreme in (min, max))
    return annotation_builder.context.messages("range", low=low, high=high)


def _format_node_label(annotation_builder: AnnotationBuilder, node: Node) -> str:
    formatter, signal, ink = annotation_builder.formatter, node.signal, annotation_builder.context.theme.ink
    name = () if node.state else formatter.format_role_name(signal)
    if node.terms:
        name = formatter.format_layer_name(signal) or name
    symbol = _format_spans(annotation_builder.format_symbol(signal, "t", True)) if node.op != Op.CONSTANT else ""
    lines = [
        _format_font(
            _format_spans(name), (formatter.get_node_colours if node.terms else formatter.get_colours)(signal).text, 11
        ),
        _format_font(_escape_text(_format_operation(formatter, node)), ink, 17, _MATHS_FONT),
        _format_font(symbol, formatter.get_colours(signal).text, 15, _MATHS_FONT),
        _format_font(_escape_text(_format_values(annotation_builder, signal)), ink, 11, f"{_TEXT_FONT}-Bold"),
    ]
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines if line)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>' if rows else ""


def _format_heading_rows(formatter: SignalFormatter, values: StepValues | None) -> Iterator[str]:
    context, shown_values = formatter.context, [values] if values else []
    title = parse_markup(context.appearance.title or "", context.theme.ink)
    for spans, size in (
        (title, 18),
        (format_caption(formatter, shown_values), 13),
        (format_remarks(formatter, shown_values), 10),
    ):
        if text := _format_font(_format_spans(spans), context.theme.ink if size > 10 else context.theme.muted, size):
            yield f"<tr><td>{text}</td></tr>"


def build_digraph(formatter: SignalFormatter, values: StepValues | None) -> graphviz.Digraph:
    """Build a graph with one node for each signal, and a dashed edge from each state to its delayed value."""
    cell, theme, annotation_builder = (
        formatter.cell,
        formatter.context.theme,
        AnnotationBuilder(formatter, CollapsedCell(formatter.cell, formatter.cell.nodes, {}), values),
    )
    ink, background = get_light_colour(theme.ink), get_light_colour(theme.background)
    heading = "".join(_format_heading_rows(formatter, values))
    graph = graphviz.Digraph(
        "cell",
        graph_attr={"rankdir": "BT", "nodesep": "0.35", "ranksep": "0.45", "pad": "0.2", "labelloc": "t"},
        node_attr={"shape": "box", "style": "rounded,filled", "fontname": _TEXT_FONT, "margin": "0.1,0.04"},
        edge_attr={"fontname": _MATHS_FONT, "fontcolor": ink, "fontsize": "17", "arrowsize": "0.7"},
    )
    graph.graph_attr["bgcolor"] = "transparent" if formatter.context.appearance.transparent else background
    if heading:
        gap = '<tr><td height="12"></td></tr>'
        graph.graph_attr["label"] = f'<<table border="0" cellspacing="0">{heading}{gap}</table>>'
    signs = {(sign.signal, sign.node): sign.text for sign in annotation_builder.annotate_signs()}
    signals = sort_by_rank(cell, cell.nodes)
    for signal in signals:
        node = cell.nodes[signal]
        line = (formatter.get_node_colours if node.terms else formatter.get_colours)(signal).line
        fill = theme.layer_fill or theme.tint_colour(line) if node.terms else theme.operation_fill or theme.card
        width = "2.6" if signal in cell.results else "1.3"
        graph.node(
            signal,
            _format_node_label(annotation_builder, node),
            color=get_light_colour(line),
            fillcolor=get_light_colour(fill),
            penwidth=width,
        )
    for signal in signals:
        node = cell.nodes[signal]
        for source in sort_by_rank(cell, node.inputs):
            sign = to_plain_text(signs[source, signal]) if (source, signal) in signs else None
            graph.edge(
                source,
                signal,
                sign and f" {sign}",
                color=get_light_colour(formatter.get_colours(source).line),
                penwidth="1.3",
            )
        if node.state:
            graph.edge(
                node.state,
                signal,
                color=get_light_colour(formatter.get_colours(signal).line),
                penwidth="1.3",
                style="dashed",
            )
    # With the sources in the lowest rank, the dashed edges are the ones that run against the flow.
    with graph.subgraph(graph_attr={"rank": "min"}) as sources:
        for signal in sort_by_rank(cell, [*cell.inputs, *(get_delayed_name(state) for state in cell.states)]):
            sources.node(signal)
    return graph
