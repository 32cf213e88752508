"""The annotations of a cell's wires and nodes: their content, and the space that they request from the layout."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lstm_diagrams.diagram import ring
from lstm_diagrams.diagram.input_names import list_input_names
from lstm_diagrams.diagram.node_shapes import NodeShapes
from lstm_diagrams.diagram.signal_kinds import get_access_key, get_extra_gap, is_fixed_decay
from lstm_diagrams.diagram.step_values import StepValues, has_gauge, has_unit_axis
from lstm_diagrams.diagram.value_labels import SYMBOL_SIZE, ValueLabel
from lstm_diagrams.ir.collapsed_cell import BLOCK, FORMULA, CollapsedCell
from lstm_diagrams.ir.functions import FUNCTIONS
from lstm_diagrams.ir.operations import Op
from lstm_diagrams.ir.shape_inference import find_units_signal
from lstm_diagrams.layout.compaction import LABEL, VALUE_LABEL, Box
from lstm_diagrams.layout.grid import (
    LEFT,
    UP,
    GridPlacement,
    GridVector,
    format_input_port,
    format_input_terminal,
    format_output_port,
    format_output_terminal,
    format_state_terminal,
)
from lstm_diagrams.layout.label_placement import LabelRequest
from lstm_diagrams.layout.placement.rings import list_label_corners
from lstm_diagrams.scene.strokes import Point
from lstm_diagrams.styling.notation import TimeIndex
from lstm_diagrams.styling.render_context import TEXT_SIZE, WIRE_SYMBOL_SIZE, Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter
from lstm_diagrams.typesetting.line_layout import Span
from lstm_diagrams.typesetting.name_wrapping import wrap_name

TEXT_HEIGHT, TEXT_GAP = 0.7, 0.4
SIGN_SIZE = 0.7  # the font size of a sign or weight beside a wire
LINE_PITCH = 0.78  # between the lines of a wrapped name
_SYMBOL_HEIGHT = 0.9
_NAME_PADDING = 0.6
_MAX_NAME_COST = 10.0  # any of its boxes will do, unless that overlaps an item


class Annotation(NamedTuple):
    """A signal's symbol or value label, a text, or both."""

    request: LabelRequest
    signal: str
    has_symbol: bool = True
    text: Spans = ()
    text_side: int = 0  # -1 if `text` precedes the symbol, 1 if it follows, 0 if it is across the wire
    tips: tuple[Point, ...] = ()  # the tip of the value label's tail, for each of the request's boxes
    node: str = ""  # the node that `text` belongs to
    wraps_text: bool = False


def _create_text_annotation(request: LabelRequest, text: Spans, node: str, wraps_text: bool = False) -> Annotation:
    return Annotation(request, request.signal, has_symbol=False, text=text, node=node, wraps_text=wraps_text)


def _list_name_boxes(size: Point, name_anchor: Box, facing: GridVector, style: str) -> tuple[Box, ...]:
    """List the candidate boxes of a layer's name: below or above a horizontal arm, or beside a vertical one."""
    (width, height), (left, top, right, bottom) = size, name_anchor
    if facing[0]:
        # An arm's Σ may straddle the border, which its name must not.
        x = facing[0] * max(abs((left + right) / 2), width / 2 + 0.45) - width / 2
        corners = [(x, bottom + 0.24), (x, top - 0.24 - height)]
    else:
        y = (top + bottom) / 2 - height / 2
        y = y if style == "olah" else min(y, -0.25 - height)
        width += _NAME_PADDING if style == "olah" else 0.0
        corners = [(left - 0.38 - width, y), (right + 0.38, y)]
    return tuple((x, y, x + width, y + height) for x, y in corners)


def _list_tile_name_boxes(size: Point, name_anchor: Box) -> tuple[Box, ...]:
    """List the candidate boxes of `size` around `name_anchor`.

    Side boxes are padded to keep other nodes farther away.
    """
    (width, height), (left, top, right, bottom) = size, name_anchor
    middle, *corner_rows = (top + bottom - height) / 2, top - 0.25, bottom + 0.25 - height
    sides = ((left - 0.32 - width - _NAME_PADDING, left - 0.32), (right + 0.32, right + 0.32 + width + _NAME_PADDING))
    return (
        *((start, middle, end, middle + height) for start, end in sides),
        *((-width / 2, y, width / 2, y + height) for y in (top - 0.2 - height, bottom + 0.2)),
        *((start, y, end, y + height) for y in corner_rows for start, end in sides),
    )


class AnnotationBuilder:
    """Builds the annotations of one cell. Their sizes fit every step in `times`, whichever letters name the signals."""

    def __init__(
        self,
        formatter: SignalFormatter,
        cell: CollapsedCell,
        values: StepValues | None,
        times: Sequence[TimeIndex] = ("t",),
    ) -> None:
        self.formatter, self.context, self.cell = formatter, formatter.context, cell
        self.values, self.times = values, times

    def format_symbol(self, signal: str, time: TimeIndex, in_value_label: bool) -> Spans:
        """Return the symbol of `signal`, with a δ prefix in the value label of a gradient."""
        spans = self.formatter.format_symbol(signal, time)
        if not (in_value_label and spans and self.values and self.values.is_gradient):
            return spans
        before, after = (Span(text, self.context.theme.ink, "maths") for text in (r"\delta(", ")"))
        return (before, *spans, after) if spans[1:] else (before._replace(text=r"\delta "), *spans)

    def _measure_span(self, span: Span) -> float:
        """Return the width reserved for `span`.

        One-letter symbols share one width, so renaming preserves the layout.
        """
        if span.tag and "tighten_gaps" not in self.context.reductions:
            return 1.97 if span.tag.endswith("]") else 1.12
        return self.context.typeset_line(
            [span._replace(text=f"{{}}{span.text}{{}}") if span.kind == "maths" else span], 1
        ).width

    def measure_symbol(self, signal: str, size: float, in_value_label: bool) -> float:
        """Return the width to reserve for the symbol of `signal` at font size `size`."""
        widths = [0.0]
        for spans in filter(None, (self.format_symbol(signal, time, in_value_label) for time in self.times)):
            widths += [size * sum(map(self._measure_span, spans)), self.context.typeset_line(spans, size).width]
        return math.ceil(10 * max(widths) - 1e-6) / 10

    def create_value_label(self, signal: str, time: TimeIndex = "t") -> ValueLabel | None:
        """Return the value label of `signal`, or None for a constant or a figure without values."""
        values = self.values
        if values is None or self.cell.source.nodes[self.cell.get_signal(signal)].op == Op.CONSTANT:
            return None
        unit_count, width = len(values.by_signal[signal]), self.measure_symbol(signal, SYMBOL_SIZE, True)
        has_unit_number = has_unit_axis(self.cell.source, values, signal)
        is_gate = has_gauge(self.formatter, values, signal)
        symbol, colours = self.format_symbol(signal, time, True), self.formatter.get_colours(signal)
        if self._is_formula_hidden(signal):
            symbol, width = (), 0.0
        return (
            ValueLabel(
                signal,
                symbol,
                width,
                colours,
                unit_count,
                is_gate,
                has_unit_number,
                keeps_small_digits=values.is_gradient,
                shape=values.shapes.get(signal, ()),
            )
            .apply_reductions(self.context)
            .attach_names(self.context, list_input_names(self.context, self.formatter.subject, signal))
        )

    def has_chip_value(self, signal: str) -> bool:
        """Return whether `signal` is a chip computed from parameters, and therefore has a value label."""
        is_chip = self.cell.nodes[signal].op == Op.CONSTANT and self.cell.get_signal(signal) == signal
        return is_chip and self.values is not None and bool(self.cell.source.nodes[signal].inputs)

    def _is_formula_hidden(self, signal: str) -> bool:
        node = self.cell.nodes[signal]
        return "hide_formulas" in self.context.reductions and bool(node.inputs) and not node.is_named

    def _is_label_redundant(self, signal: str) -> bool:
        """Return whether the expression of the unnamed `signal` would restate a node's text, or nest too deeply."""
        nodes = self.cell.nodes

        def is_inlined(name: str) -> bool:
            return bool(nodes[name].inputs) and not nodes[name].is_named

        def is_self_describing(name: str) -> bool:
            node = nodes[name]
            if node.op == Op.LAYER:
                return bool(node.function or self.cell.get_members(name))
            return node.op in (FORMULA, BLOCK, Op.OUTER) or (node.op == Op.FUNCTION and node.function not in FUNCTIONS)

        node = nodes[signal]
        is_gain = node.op == Op.MULTIPLY and len(node.inputs) == 1
        # tanh(c) has a label in the usual LSTM figures.
        is_activation = node.op == Op.FUNCTION and not self.formatter.is_memory(node.inputs[0])
        return (
            is_gain
            or is_activation
            or is_self_describing(signal)
            or any(
                is_self_describing(source) or any(map(is_inlined, nodes[source].inputs))
                for source in filter(is_inlined, nodes[signal].inputs)
            )
        )

    def _format_node_name(self, signal: str) -> Spans:
        """Format the role name of the operation `signal` if it has no symbol, as for an unnamed gate."""
        node = self.cell.nodes[signal]
        if node.is_named or node.op == Op.LAYER:
            return ()
        if is_fixed_decay(self.cell.source, node.signal) and not self.formatter.is_anonymous:
            return self.context.format_message("decay", self.context.theme.hues["forget"].text, True)
        members = self.cell.get_members(signal) if node.op == FORMULA else {node.signal}
        return next(filter(None, map(self.formatter.format_edge_name, sorted(members))), ())

    def split_text(self, text: Spans, wraps_text: bool) -> list[Spans]:
        """Return `text` as at most two lines if `wraps_text`, otherwise as one line."""
        return wrap_name(self.context.typesetter, text) if wraps_text else [text]

    def _measure_text(self, text: Spans, wraps_text: bool = False) -> Point:
        widths = [self.context.typeset_line(line, TEXT_SIZE).width for line in self.split_text(text, wraps_text)]
        return max(widths), TEXT_HEIGHT + (len(widths) - 1) * LINE_PITCH

    def _annotate_signal(
        self,
        signal: str,
        text: Spans = (),
        near_node: str = "",
        text_side: int = 0,
        has_value: bool = True,
        has_fixed_side: bool = False,
        preferred_side: int = 0,
    ) -> Iterator[Annotation]:
        """Yield the value label or symbol of `signal`, if any. The symbol of an unnamed signal is optional."""
        value_label = self.create_value_label(signal, self.times[0]) if has_value else None
        if not value_label and not text and self._is_formula_hidden(signal):
            return
        reductions = self.context.reductions
        is_inner_name = bool(self.cell.nodes[signal].inputs) and near_node == signal
        if ("hide_layer_names" if is_inner_name else "hide_terminal_names") in reductions:
            text = ()
        wraps_text = "wrap_terminal_names" in reductions
        width, height = (
            value_label.size if value_label else (self.measure_symbol(signal, WIRE_SYMBOL_SIZE, False), _SYMBOL_HEIGHT)
        )
        opposite_size = self._measure_text(text, wraps_text) if text and not text_side else None
        if text and text_side:
            text_width, text_height = self._measure_text(text, wraps_text)
            width, height = width + text_width + TEXT_GAP, max(height, text_height)
        node, name = self.cell.nodes[signal], f"{signal} at {near_node}, {has_value}"
        is_optional = not value_label and bool(node.inputs) and not node.is_named
        if width:
            if is_optional and not text and self._is_label_redundant(signal):
                return
            request = LabelRequest(
                name, signal, VALUE_LABEL if value_label else LABEL, (width, height), near_node, opposite_size
            )
            yield Annotation(
                request._replace(is_optional=is_optional, has_fixed_side=has_fixed_side, preferred_side=preferred_side),
                signal,
                True,
                text,
                text_side,
                wraps_text=wraps_text,
            )

    def annotate_rings(self, placement: GridPlacement) -> Iterator[Annotation]:
        """Yield the annotations around each ring."""
        for memory, stops in placement.rings.items():
            for signal, corner_options in list_label_corners(stops).items():
                gap = get_extra_gap(self.cell.source, signal)
                is_named = signal == memory and bool(self.formatter.format_memory_name(memory))
                text = self.formatter.format_state_name(signal) if is_named else ()
                for annotation in self._annotate_signal(signal, text, text_side=1):
                    candidates = [
                        ring.compute_corner_box(
                            ring.get_radius(stops[-1]),
                            annotation.request.size,
                            corner,
                            annotation.request.kind == VALUE_LABEL,
                            gap,
                        )
                        for corner in corner_options
                    ]
                    boxes, tips = zip(*candidates, strict=True)
                    yield annotation._replace(
                        request=annotation.request._replace(signal=memory, boxes=boxes, is_optional=False), tips=tips
                    )

    def annotate_stubs(self, placement: GridPlacement, stubs: Mapping[str, list[Point]]) -> Iterator[Annotation]:
        """Yield an x label for each of `stubs`.

        The first includes the value and role name, unless x has an input terminal.
        """
        for layer, points in stubs.items():
            is_main = layer == placement.stubs[0] and format_input_terminal("x") not in placement.nodes
            text = self.formatter.format_message("input") if is_main and points[0][1] == points[1][1] else ()
            for annotation in self._annotate_signal(
                "x", text, layer, -1 if points[0][0] <= points[1][0] else 1, is_main
            ):
                box = ring.compute_stub_label_box(
                    points, annotation.request.size, 0.36 if annotation.request.kind == VALUE_LABEL else 0.2
                )
                yield annotation._replace(
                    request=annotation.request._replace(signal=layer, boxes=(box,)), tips=(points[0],), node=layer
                )
                is_vertical = points[0][0] == points[1][0] and "hide_terminal_names" not in self.context.reductions
                if is_main and is_vertical and (name := self.formatter.format_message("input")):
                    size, right, middle = self._measure_text(name), box[0] - 0.1, (box[1] + box[3]) / 2
                    name_box = (right - size[0], middle - size[1] / 2, right, middle + size[1] / 2)
                    request = LabelRequest("x name", layer, LABEL, size, boxes=(name_box,), is_optional=True)
                    yield _create_text_annotation(request, name, layer)._replace(signal="x")

    def annotate_arms(self, placement: GridPlacement, node_shapes: Mapping[str, NodeShapes]) -> Iterator[Annotation]:
        """Yield the name of each layer that is not drawn as a box."""
        if "hide_layer_names" in self.context.reductions:
            return
        wraps_text = "wrap_layer_names" in self.context.reductions
        for signal, grid_node in placement.nodes.items():
            if signal not in node_shapes or not self.cell.nodes[signal].terms or placement.is_wide_layer(signal):
                continue
            if (placement.style == "paper" or self.cell.nodes[signal].is_named) and (
                text := self.formatter.format_layer_name(signal)
            ):
                size = self._measure_text(text, wraps_text)
                boxes = _list_name_boxes(size, node_shapes[signal].name_anchor, grid_node.facing, placement.style)
                if not placement.is_rule_based:  # wires may then be on both sides
                    boxes += _list_tile_name_boxes(size, node_shapes[signal].name_anchor)
                yield _create_text_annotation(
                    LabelRequest(f"{signal} name", signal, LABEL, size, boxes=boxes), text, signal, wraps_text
                )

    def annotate_tiles(self, node_shapes: Mapping[str, NodeShapes]) -> Iterator[Annotation]:
        """Yield "write" or "read" for each tile that accesses a matrix memory, and the role of each unnamed node."""
        for signal in self.cell.sort_by_rank(self.cell.nodes.keys() & node_shapes.keys()):
            if self.cell.is_constant(signal):
                text = self.formatter.format_edge_name(self.cell.get_signal(signal))
            elif not self.formatter.is_anonymous and (key := get_access_key(self.cell.source, signal)):
                text = self.context.format_message(key, self.formatter.get_node_colours(signal).text, True)
            else:
                text = self._format_node_name(signal)
            if text and "hide_layer_names" not in self.context.reductions:
                width, height = self._measure_text(text)
                boxes = _list_tile_name_boxes((width, height), node_shapes[signal].name_anchor)
                request = LabelRequest(
                    f"{signal} name",
                    signal,
                    LABEL,
                    (width, height),
                    boxes=boxes,
                    is_optional=True,
                    max_cost=_MAX_NAME_COST,
                )
                yield _create_text_annotation(request, text, signal)

    def annotate_signs(self) -> Iterator[Annotation]:
        """Yield a sign for each subtrahend, divisor and unweighted term of a layer, and the gain of each product."""
        for signal in self.cell.sort_by_rank(self.cell.nodes):
            node = self.cell.nodes[signal]
            signs = {term.sources[0]: "+" if term.sign > 0 else "-" for term in node.terms if not term.weight}
            if len(node.inputs) > 1 and node.op in (Op.ADD, Op.DIVIDE):
                pairs = zip(node.operands, node.signs or (1, -1), strict=True)
                signs = {
                    operand: "-" if node.signs else r"\div"
                    for operand, sign in pairs
                    if sign < 0 and isinstance(operand, str)
                }
            if (gains := self.cell.list_gains(signal)) and not self.cell.find_gain_chip(signal):
                gain = "".join(rf"{{\times}}{{{self.formatter.notation.format_number_latex(n)}}}" for n in gains)
                main_input = self.cell.select_main_input(signal, node.inputs)
                signs = {next(s for s in self.cell.sort_by_rank(node.inputs) if s != main_input): gain}
            for source in self.cell.sort_by_rank(signs):
                text = (Span(signs[source], self.context.theme.ink, "maths"),)
                width = self.context.typeset_line(text, SIGN_SIZE).width if node.op == Op.MULTIPLY else 0.5
                request = LabelRequest(
                    f"{source} into {signal}", source, LABEL, (width, 0.5), signal, is_target_specific=True
                )
                yield _create_text_annotation(request._replace(is_at_arrowhead=signs[source] == "-"), text, signal)

    def annotate_factors(self) -> Iterator[Annotation]:
        """Yield the weight of each wire that enters a layer through an elementwise factor instead of a matrix."""
        for signal in self.cell.sort_by_rank(self.cell.nodes):
            for weight, sources, _, kind, *_ in self.cell.nodes[signal].terms:
                if weight and kind == "factor" and (text := self.formatter.format_symbol(weight)):
                    if signal not in self.cell.roles.gates:  # only a peephole's weight is conventionally bare
                        text = (Span(r"{\times}", self.context.theme.ink, "maths"), *text)
                    size = self.context.typeset_line(text, SIGN_SIZE).width, 0.8
                    request = LabelRequest(
                        f"{weight} into {signal}", sources[0], LABEL, size, signal, is_target_specific=True
                    )
                    yield _create_text_annotation(request, text, signal)

    def _find_terminals(self, placement: GridPlacement, signal: str) -> dict[str, Spans]:
        """Map each terminal at which `signal` enters or leaves the cell to its role name."""
        terminals = {
            format_input_terminal(signal): self.formatter.format_terminal_name(signal)
            if signal in self.cell.inputs
            else self.formatter.format_state_name(signal),
            format_state_terminal(signal): self.formatter.format_state_name(signal),
            format_output_terminal(signal): self.formatter.format_terminal_name(signal),
        }
        return {terminal: text for terminal, text in terminals.items() if placement.has_node(terminal, "end")}

    def _annotate_internal_signal(self, placement: GridPlacement, signal: str) -> Iterator[Annotation]:
        """Yield the annotation of `signal`, which has no terminal.

        For a layer box or named gate, it is placed near the node.
        """
        node, is_box = self.cell.nodes[signal], placement.is_wide_layer(signal)
        is_delayed = bool(node.state) and not self.formatter.is_memory(signal)
        text = self.formatter.format_state_name(signal) if is_delayed else self.formatter.format_edge_name(signal)
        if self._format_node_name(signal) or (node.terms and self.formatter.format_layer_name(signal)):
            text = ()
        near_node = signal if is_box or (text and not is_delayed) else ""
        # In the paper style, the right of the spine is reserved for the labels of products.
        is_arm = signal in placement.nodes and not is_box
        preferred_side = {UP: -1, LEFT: 1}.get(placement.nodes[signal].facing, 0) if node.terms and is_arm else 0
        state = self.cell.get_undelayed_name(signal)
        if placement.has_node(state, "port") and placement.has_node(format_state_terminal(state), "tap"):
            # The label goes outside the state's loop on a collapsed node.
            target, side = (format_input_port(signal), -1) if node.state else (format_state_terminal(state), 1)
            annotations = self._annotate_signal(signal, near_node=target, preferred_side=side)
            return (
                annotation._replace(request=annotation.request._replace(is_target_specific=True))
                for annotation in annotations
            )
        top_rail = next(reversed(list(placement.rails.values())), ())
        return self._annotate_signal(
            signal, text, near_node, has_fixed_side=is_box or signal in top_rail, preferred_side=preferred_side
        )

    def annotate_wires(self, placement: GridPlacement, annotated_signals: set[str]) -> Iterator[Annotation]:
        """Yield the annotations of all signals not in `annotated_signals`: at a terminal if any, else near the node."""
        cell, internal_nodes, chips = self.cell, [], []
        visible_signals = {net.signal for net in placement.nets} & {*cell.nodes} if placement.boxes else cell.nodes
        for signal in cell.sort_by_rank(name for name in visible_signals if cell.get_signal(name) == name):
            terminals = self._find_terminals(placement, signal)
            for index, (terminal, text) in enumerate(terminals.items()):
                yield from self._annotate_signal(
                    signal, text, terminal, has_value=not index and signal not in annotated_signals, has_fixed_side=True
                )
            if (
                not terminals
                and signal not in annotated_signals
                and cell.nodes[signal].op not in (Op.INPUT, Op.CONSTANT, Op.PARAMETER)
            ):
                internal_nodes.append(cell.nodes[signal])
            elif not terminals and self.has_chip_value(signal):
                chips.append(signal)
        for node in sorted(internal_nodes, key=lambda node: (node.op != Op.LAYER, not node.is_named)):
            yield from self._annotate_internal_signal(placement, node.signal)
        for signal in chips:
            yield from self._annotate_signal(signal, near_node=signal)
        for net in (
            net
            for net in placement.nets
            if net.is_delayed and net.signal in annotated_signals and net.source == cell.output
        ):
            yield from self._annotate_signal(net.signal, has_value=False)
        for signal, source, targets, _ in placement.nets:
            if (
                targets
                and source == format_output_port(signal, targets[0])
                and cell.get_undelayed_name(signal) in cell.states
            ):
                for annotation in self._annotate_signal(signal, near_node=targets[0], has_value=False):
                    yield annotation._replace(
                        request=annotation.request._replace(is_target_specific=True), node=targets[0]
                    )
        for memory in placement.rails:
            if memory in cell.roles.memories and (text := self.formatter.format_memory_name(memory)):
                name = "memory" if memory == find_units_signal(cell.source) else f"memory {memory}"
                size = self._measure_text(text)
                request = LabelRequest(name, memory, LABEL, size, is_optional=True, has_fixed_side=True)
                yield _create_text_annotation(request, text, memory)
