"""Choose the legend's entries for the symbols of matrix cells, and for value labels."""

from collections.abc import Iterator, Sequence

from lstm_diagrams.diagram.diagram import Diagram
from lstm_diagrams.diagram.label_heatmap import MAX_TILES
from lstm_diagrams.diagram.legend import list_strip_keys
from lstm_diagrams.diagram.node_shapes import PRODUCT_OPS
from lstm_diagrams.diagram.signal_kinds import find_column_signals, is_learned_constant, is_norm
from lstm_diagrams.diagram.step_values import StepValues, has_gauge, has_unit_axis
from lstm_diagrams.diagram.value_labels import MAX_PRINTED_UNITS
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.scene.page_layout import join_messages
from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span

# These symbols have no counterpart in the usual LSTM figures, so they are explained even without `legend`.
UNFAMILIAR_KEYS = ("scalar", "vector", "matrix", *PRODUCT_OPS, "convolution", "chunk", "constant")
# A legend that is there for one of those also explains these.
SECONDARY_KEYS = ("sum", "formula", "unweighted", "late")


def iterate_diagram_keys(cell: Cell, diagram: Diagram) -> Iterator[str]:
    """Yield the legend key of each ribbon, thin wire, tile, chip, formula and block in `diagram`."""
    for style in {wire.style for wire in diagram.wires}:
        if style.ribbon_fill or style.is_thin:
            yield from ("matrix" if style.ribbon_fill else "scalar", "vector")
    for drawn_node in diagram.nodes:
        node = cell.nodes[drawn_node.signal]
        if drawn_node.op in (*PRODUCT_OPS, "block"):
            yield drawn_node.op
        elif drawn_node.op in (Op.PARAMETER, Op.CONSTANT) and is_learned_constant(cell, node.signal):
            yield "constant"
        elif drawn_node.op == Op.FUNCTION and (is_norm(node) or node.operation.length_divisor):
            yield "norm" if is_norm(node) else "chunk"
        elif drawn_node.op != Op.LAYER and "⋅" in drawn_node.text:
            yield "formula"
        elif any(term.convolution for term in node.terms):
            yield "convolution"


def _format_scales(formatter: SignalFormatter, values: StepValues, signals: Sequence[str]) -> Spans:
    """Format the most common limit of `signals`, and then each other limit with the signals that have it."""
    context, muted = formatter.context, formatter.context.theme.muted
    signals_by_limit: dict[float, list[str]] = {}
    for signal in signals:
        signals_by_limit.setdefault(values.bar_limits[signal], []).append(signal)
    spans: list[Span] = []
    for limit, group in sorted(signals_by_limit.items(), key=lambda item: -len(item[1])):
        scale = Span(f"±{limit:g}".replace("e-0", "e-").replace("-", "−"), muted)
        named = [signal for signal in group if formatter.cell.nodes[signal].is_named] or group
        listed = group if len(group) <= 3 and group[0] in values.shapes else named[:3]
        symbols = join_messages(context, [formatter.format_symbol(signal) for signal in listed])
        phrase = context.format_message("scale_of", signals=symbols, scale=(scale,)) if symbols else (scale,)
        spans += [Span("; ", muted), *phrase] if spans else [scale]
    return tuple(spans)


def list_heatmap_keys(heatmaps: Sequence[tuple[tuple[int, ...], bool]]) -> list[str]:
    """List the legend keys of `heatmaps`, each given as its shape and whether its first axis is the units."""
    shapes = [shape for shape, _ in heatmaps]
    is_used = {
        "row": any(len(shape) == 2 and has_units for shape, has_units in heatmaps),
        "channel": any(len(shape) > 2 for shape in shapes),
        "colours": bool(shapes),
        "tile": any(max(shape[-2:]) > MAX_TILES for shape in shapes),
    }
    return [key for key, is_key_used in is_used.items() if is_key_used]


def list_value_keys(
    formatter: SignalFormatter, values: StepValues, signals: Sequence[str], has_other_keys: bool
) -> tuple[list[str], dict[str, object]]:
    """Return the legend keys that explain the value labels of `signals`, and the placeholders of their phrases."""
    cell = formatter.cell
    signals = [signal for signal in signals if cell.nodes[signal].op != Op.PARAMETER]  # a chip has no value label
    vectors = [signal for signal in signals if signal not in values.shapes]
    arrays = [signal for signal in signals if signal in values.shapes]
    gates = {signal for signal in vectors if has_gauge(formatter, values, signal)}
    charted = [signal for signal in vectors if len(values.by_signal[signal]) > MAX_PRINTED_UNITS]
    if "hide_bar_charts" in formatter.context.reductions:
        charted = []
    has_markers = values.unit_count > MAX_PRINTED_UNITS and bool(charted)
    max_width = max((len(values.by_signal[signal]) for signal in charted), default=0)
    keys = [
        *list_heatmap_keys([(values.shapes[signal], has_unit_axis(cell, values, signal)) for signal in arrays]),
        *list_strip_keys(values.unit_count if has_markers else 0, max_width),
    ]
    if not find_column_signals(cell).isdisjoint(charted):
        keys.append("unpinned")
    if has_markers:
        keys += ["signed"] if gates.isdisjoint(charted) else ["gates", "signed"]
    elif gates and (keys or has_other_keys or values.unit_count > MAX_PRINTED_UNITS):
        keys.append("gauge")
    return keys, {
        "unit": values.unit,
        "scale": _format_scales(formatter, values, [signal for signal in charted if signal not in gates]),
        "colour_scale": _format_scales(formatter, values, arrays),
    }
