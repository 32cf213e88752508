"""The text around a network: its caption, remarks, legend and alt text."""

from collections.abc import Callable, Sequence

from lstm_diagrams.diagram.legend import create_legend, draw_legend_entry, list_strip_keys
from lstm_diagrams.diagram.legend_keys import list_heatmap_keys
from lstm_diagrams.diagram.network.outer_layers import create_feedback_style, format_layer_name
from lstm_diagrams.diagram.network.painter import NetworkPainter
from lstm_diagrams.diagram.network.wire_values import WireValues
from lstm_diagrams.layout.placement.network_elements import NetworkView, SignalReference
from lstm_diagrams.runtime.architecture import OuterLayer
from lstm_diagrams.scene import strokes
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.page_layout import (
    Block,
    describe_model,
    describe_weights,
    format_caveat,
    join_messages,
    wrap_blocks,
)
from lstm_diagrams.scene.shapes import Rect
from lstm_diagrams.styling.render_context import WIRE_SYMBOL_SIZE, Spans
from lstm_diagrams.typesetting.line_layout import Span, to_plain_text


def format_network_caption(painter: NetworkPainter) -> Spans:
    """Return the caption: the model, the steps and the unit. It is empty if the boxes already name the cell."""
    context, network, values, ink = painter.context, painter.network, painter.values, painter.context.theme.ink
    steps, details = network.steps, list[Spans]()
    if network.step_count and len(steps) == 1:
        details.append(context.format_message("step_of", ink, step=network.step, top=network.step_count - 1))
    elif len(steps) <= steps[-1] - steps[0]:
        details.append(context.format_message("step_count", ink, steps=network.step_count))
    elif len(steps) < network.step_count:
        details.append(
            context.format_message("steps_of", ink, first=steps[0], last=steps[-1], top=network.step_count - 1)
        )
    if values and any(map(values.has_unit, values.list_bar_charts())):
        details.append(context.format_message("unit_of", ink, unit=values.unit, top=values.unit_count - 1))
    has_trained_weights = network.subject.model and network.subject.model.seed is None
    is_needed = (
        details or values or has_trained_weights or (network.rows[0].is_two_layers and context.appearance.title is None)
    )
    return (
        join_messages(context, [*describe_model(context, network.subject, choice=False), *details]) if is_needed else ()
    )


def format_network_remarks(painter: NetworkPainter) -> Spans:
    """Return the remarks that identify the outputs in use and qualify the values or, without values, the structure."""
    context, network, model = painter.context, painter.network, painter.network.subject.model
    sentences = []
    if network.readout in ("last", "final"):
        is_last_step = network.readout == "last" or not network.rows[-1].is_backward
        sentences.append(context.format_message("network_readout_last" if is_last_step else "network_readout_final"))
    elif not (network.readout or network.role) and network.is_imported:
        sentences.append(context.format_message("network_readout_unknown"))
    if painter.values:
        sentences += describe_weights(context, network.subject)
    elif model:
        keys = ("caveat_assumed_forward", *(() if network.role else ("caveat_downstream",)))
        sentences += [format_caveat(context, caveat) for caveat in model.caveats if caveat.key in keys]
    return join_messages(context, sentences, "space")


def create_network_legend(painter: NetworkPainter, views: Sequence[NetworkView]) -> list[Callable[[float], Block]]:
    """Return the legend footer, if any. Unless a legend is requested, it explains only the bar charts and heat maps."""
    context, values, is_requested = painter.context, painter.values, painter.context.appearance.legend
    entries = _create_structure_entries(painter) if is_requested else []
    rows = painter.network.rows
    keys = []
    if is_requested and views[0].folded and any(row.rails for row in rows):
        keys.append("late")
    if is_requested and len(rows) > len(painter.network.layers):
        keys.append("copy")
    entries += [create_legend(context, [name])(0) for name in keys]
    if painter.network.has_feedback and is_requested is not False:
        arrow = strokes.draw_wire([(-0.75, 0), (0.75, 0)], create_feedback_style(context))
        entries.append(draw_legend_entry(context, 1.5, arrow, context.format_message("network_key_feedback")))
    if values and is_requested is not False:
        entries += _create_value_entries(painter, values)
    return [lambda width: wrap_blocks(entries, width, 1.2, 0.25)] if entries else []


def _format_scales(painter: NetworkPainter, values: WireValues, references: Sequence[SignalReference]) -> Spans:
    """List the symbol and the limit of each signal in `references` that is not a previous state."""
    scales = {}
    for row_index, signal, *_ in references:
        formatter = painter.formatters[row_index]
        if not formatter.cell.nodes[signal].state:
            limit = Span(f" ±{values.get_limit(signal):g}", painter.context.theme.muted)
            scales[signal] = (*formatter.format_symbol(signal), limit)
    return join_messages(painter.context, list(scales.values()))


def _create_value_entries(painter: NetworkPainter, values: WireValues) -> list[Block]:
    bar_charts, heatmaps, keys = values.list_bar_charts(), values.list_heatmaps(), list[str]()
    if bar_charts:
        widths = {reference: len(values.get_values(reference)) for reference in bar_charts}
        marked_width = max((width for reference, width in widths.items() if values.has_unit(reference)), default=0)
        keys += [*list_strip_keys(marked_width, max(widths.values())), "signed"]
    keys += list_heatmap_keys([(values.get_shape(reference), values.has_unit(reference)) for reference in heatmaps])
    scale, colour_scale = (_format_scales(painter, values, references) for references in (bar_charts, heatmaps))
    return [
        create_legend(painter.context, [key], unit=values.unit, scale=scale, colour_scale=colour_scale)(0)
        for key in keys
    ]


def _create_structure_entries(painter: NetworkPainter) -> list[Block]:
    context, network = painter.context, painter.network
    box = Rect(-0.5, -0.38, 1, 0.76, painter.get_cell_paint(), 0.18)
    entries, listed_signals = (
        [draw_legend_entry(context, 1.0, [box], context.format_message("network_key_cell"))],
        set(),
    )
    for index, (row, formatter) in enumerate(zip(network.rows, painter.formatters, strict=True)):
        for signal in dict.fromkeys([*row.rails, row.result, "x"]):
            if signal not in listed_signals and (name := formatter.format_role_name(signal)):
                listed_signals.add(signal)
                arrow = strokes.draw_wire(
                    [(-0.75, 0), (0.75, 0)], painter.get_stroke_style(SignalReference(index, signal, None))
                )
                text = (
                    *(span._replace(colour=context.theme.muted) for span in name),
                    Span(" ", context.theme.muted),
                    *formatter.format_symbol(signal),
                )
                entries.append(draw_legend_entry(context, 1.5, arrow, text))
    if len(network.layers) > 1:
        sample = context.typeset_line(
            painter.format_symbol(SignalReference(0, network.rows[0].result, None, is_merged=True)),
            0.85 * WIRE_SYMBOL_SIZE,
        )
        text = context.format_message("network_key_layer", layer=0)
        if sample.glyphs:
            entries.append(draw_legend_entry(context, sample.width, [position_text(sample, 0, 0, 0.5)], text))
    return entries


def format_network_alt_text(painters: Sequence[NetworkPainter], views: Sequence[NetworkView]) -> str:
    """Return the alt text, which describes each network from the tokens upward."""
    messages, step_count = painters[0].context.messages, sum(len(painter.network.steps) for painter in painters)
    form = "both" if len(views) > 1 else "folded" if views[0].folded else "unrolled"
    sentences = [messages(f"network_alt_{form}", steps=step_count)]
    sentences += [sentence for painter in painters for sentence in _describe_network(painter)]
    return messages("space").join(sentences)


def _describe_network(painter: NetworkPainter) -> list[str]:
    network, messages, sentences = painter.network, painter.context.messages, list[str]()

    def format_names(layers: Sequence[OuterLayer]) -> str:
        return messages("comma").join(format_layer_name(painter.context, layer) for layer in layers)

    if network.tokens:
        tokens = (painter.typeset_token(step).plain for step in network.steps)
        sentences.append(messages("network_alt_tokens", tokens=messages("comma").join(tokens)))
    if [layer.kind for layer in network.before] == ["embedding"]:
        sentences.append(messages("network_alt_embedding"))
    elif network.before:
        sentences.append(messages("network_alt_before", names=format_names(network.before)))
    for index, row in enumerate(network.rows):
        layer = network.layers[row.layer]

        def format_symbols(*signals: str, index: int = index) -> str:
            symbols = (to_plain_text(painter.formatters[index].format_symbol(signal)) or signal for signal in signals)
            return messages("comma").join(symbols)

        direction = ""
        if row.is_backward or len(layer.rows) > 1:
            direction = messages("backward" if row.is_backward else "forward")
        details = messages("comma").join(
            filter(None, [row.cell.name, to_plain_text(painter.format_unit_count(index)), direction])
        )
        sentences.append(
            messages("network_alt_layer", layer=row.layer, cell=details, result=format_symbols(row.result))
        )
        if row.head:
            sentences.append(
                messages("network_alt_head", result=format_symbols(row.head), source=format_symbols(row.core))
            )
        if row.rails:
            sentences.append(messages("network_alt_rails", states=format_symbols(*row.rails)))
        if row.is_backward and len(layer.rows) > 1:
            sentences.append(messages("network_alt_merge", merge=messages(f"network_{layer.merge}")))
    if network.after:
        sentences.append(messages("network_alt_after", names=format_names(network.after)))
    if network.role == "encoder":
        sentences.append(messages("network_alt_decoder"))
    if painter.values:
        sentences.append(messages("network_alt_values"))
    return sentences
