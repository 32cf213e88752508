"""What surrounds a network's cells: the tokens, the layers before and after, the prediction and its feedback."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise

from lstm_diagrams.diagram.diagram import Decoration, DiagramNode, Element, Label, Wire
from lstm_diagrams.diagram.network.painter import (
    ANNOTATION_SIZE,
    NetworkPainter,
    create_tinted_paint,
    draw_lines,
    measure_text_height,
)
from lstm_diagrams.diagram.network.prediction_card import create_prediction_card
from lstm_diagrams.layout.placement.network import FEEDBACK_LEAD
from lstm_diagrams.layout.placement.network_chains import CHAIN_WIRE_LENGTH, ChainBox, ChainLayer, place_chain
from lstm_diagrams.layout.placement.network_elements import (
    NetworkBoundary,
    NetworkLayout,
    NetworkNode,
    NetworkView,
    SignalReference,
)
from lstm_diagrams.runtime.architecture import OuterLayer
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.shapes import Paint, Path, Rect, Shape
from lstm_diagrams.scene.strokes import Point, StrokeStyle
from lstm_diagrams.styling.render_context import RenderContext
from lstm_diagrams.styling.theme import SignalColours
from lstm_diagrams.typesetting.line_layout import Line, Span

_UNNAMED_LAYER_KEYS = {"embedding": "network_embedding", "dense": "output_layer", "other": "network_other_layers"}
_MAX_NAME_LENGTH = 28
_MIN_LAYER_SIZE = (2.8, 1.2)
_TOKEN_HEIGHT = 1.3
_ROLE_SIZE = 0.7  # font size


def format_layer_name(context: RenderContext, layer: OuterLayer) -> str:
    """Return the class of `layer` with its output width, or a translated description if it has no name."""
    if layer.kind == "embedding" or not layer.name:
        return context.messages(_UNNAMED_LAYER_KEYS[layer.kind])
    name = context.typesetter.make_printable(layer.name[:_MAX_NAME_LENGTH])
    return f"{name} ({layer.width})" if layer.width else name


def create_feedback_style(context: RenderContext) -> StrokeStyle:
    """Return the style of the wire from a prediction to the next input."""
    return StrokeStyle(context.theme.accent, is_dashed=True)


class OuterLayerPainter:
    """Creates the elements around the cells of `painter`. Their wires have no source and target yet."""

    def __init__(self, painter: NetworkPainter) -> None:
        self.painter, self._context, self._network = painter, painter.context, painter.network
        network, accent = self._network, painter.context.theme.accent
        self._output_colours = SignalColours(accent, accent)
        has_merged_states = network.readout == "final" and len(network.layers[-1].rows) > 1
        self._has_prediction = bool(network.after) or has_merged_states or network.has_feedback
        self._get_card = cache(partial(create_prediction_card, painter))

    def describe_boundary(self, views: Sequence[NetworkView]) -> NetworkBoundary:
        """Return the constraints that the outer layers impose on the placement of the cells in `views`."""
        network, steps = self._network, [step for view in views for step in view.steps]
        is_reduced = network.readout in ("last", "final")
        widths = [self.painter.typeset_token(step).width for step in steps]
        for chain in (self._list_chain_before(), [] if is_reduced else self._list_chain_after(steps)):
            mixing_index = next((index for index, layer in enumerate(chain) if layer.mixes_steps), len(chain))
            widths += [layer.width for layer in chain[:mixing_index]]
        return NetworkBoundary(
            readout=None if network.role == "encoder" else network.readout or "sequence",
            has_output_nodes=not self._has_prediction,
            has_initial_states=network.role != "decoder",
            has_final_states=not is_reduced or bool(self.painter.values) or views[0].folded,
            has_feedback=network.has_feedback,
            min_column_width=max(widths),
        )

    def create_elements(self, view: NetworkView, layout: NetworkLayout) -> Iterator[Element]:
        """Yield the tokens, outer layers, feedback wires, ellipses and role bracket around `layout`."""
        inputs = [box for box in layout.boxes if box.kind == "input"]
        starts = [(box.reference.step, (box.x, box.height)) for box in inputs]
        level = max(box.height for box in inputs) + (CHAIN_WIRE_LENGTH if self._network.before else 0.2)
        before = place_chain([*self._list_chain_before(), ChainLayer(0, _TOKEN_HEIGHT)], starts, level, 1)
        yield from self._create_chain_before(before)
        after = []
        if layout.exits:
            exits = [(self._get_prediction_step(step), point) for step, point in layout.exits]
            after = place_chain(self._list_chain_after(view.steps), exits, exits[0][1][1], -1)
            yield from self._create_chain_after(after)
        if self._network.has_feedback:
            yield from self._create_feedback(layout, after, before)
        yield from self._create_ellipses(view, layout)
        if self._network.role:
            yield from self._create_role_bracket(self._network.role, layout, after)

    def _create_role_bracket(self, role: str, layout: NetworkLayout, after: Sequence[ChainBox]) -> Iterator[Element]:
        """Yield a bracket over all columns of an encoder or a decoder, and its name."""
        context, boxes = self._context, list[NetworkNode | ChainBox]([*layout.boxes, *after])
        left, right = min(box.x - box.width / 2 for box in boxes), max(box.x + box.width / 2 for box in boxes)
        y = min(box.y - box.height / 2 for box in boxes) - (0.6 if after else 1.3)
        commands = [("M", left, y + 0.3), ("L", left, y), ("L", right, y), ("L", right, y + 0.3)]
        yield Decoration([Path(commands, Paint(None, context.theme.muted, 0.04))], role)
        line = context.typeset_line(context.format_message(f"network_{role}", context.theme.ink, True), _ROLE_SIZE)
        yield Label(position_text(line, (left + right) / 2, y - 0.6, 0.5), role)

    def _get_prediction_step(self, step: int | None) -> int | None:
        return None if self._network.readout in ("last", "final") else step

    def _list_chain_before(self) -> list[ChainLayer]:
        return [self._measure_layer(layer) for layer in reversed(self._network.before)]

    def _list_chain_after(self, steps: Sequence[int | None]) -> list[ChainLayer]:
        if not self._has_prediction:
            return []
        network = self._network
        sizes = [self._get_card(step).size for step in (steps if network.predicts_each_step else [None])]
        width, height = map(max, zip(*sizes, strict=True))
        return [*map(self._measure_layer, network.after), ChainLayer(width, height)]

    def _typeset_layer(self, layer: OuterLayer, colour: str = "") -> list[Line]:
        context = self._context
        name = format_layer_name(context, layer)
        spans = [Span(name, colour or context.theme.ink, "words" if layer.kind == "embedding" else "bold")]
        if layer.activation:
            spans.append(
                Span(context.typesetter.make_printable(layer.activation[:_MAX_NAME_LENGTH]), context.theme.muted)
            )
        return [context.typeset_line((span,), ANNOTATION_SIZE) for span in spans]

    def _measure_layer(self, layer: OuterLayer) -> ChainLayer:
        lines = self._typeset_layer(layer)
        width = max(_MIN_LAYER_SIZE[0], *(line.width + 0.6 for line in lines))
        return ChainLayer(width, max(_MIN_LAYER_SIZE[1], measure_text_height(lines) + 0.35), layer.mixes_steps)

    def _create_node(
        self,
        box: ChainBox,
        signal: str,
        op: str,
        text: str,
        paint: Paint,
        content: Sequence[Shape],
        radius: float = 0.16,
    ) -> DiagramNode:
        left, top = box.x - box.width / 2, box.y - box.height / 2
        shapes = [Rect(left, top, box.width, box.height, paint, radius), *content]
        parts = (self._network.role, op, box.layer_index, box.step)
        identifier = " ".join(str(part) for part in parts if part is not None)
        bounds = (left, top, left + box.width, top + box.height)
        return DiagramNode(identifier, signal, op, bounds, radius, shapes, (0, 0), text, _get_attributes(box.step))

    def _create_layer_node(
        self, box: ChainBox, signal: str, op: str, lines: Sequence[Line], colours: SignalColours
    ) -> DiagramNode:
        paint = create_tinted_paint(self._context, colours, self._context.theme.layer_fill)
        text = " ".join(line.plain for line in lines)
        return self._create_node(box, signal, op, text, paint, draw_lines(lines, box.x, box.y))

    def _create_prediction_node(self, box: ChainBox) -> DiagramNode:
        card, theme = self._get_card(box.step), self._context.theme
        fill = theme.card if card.rows else theme.tint_colour(theme.accent, 0.07)
        paint = create_tinted_paint(self._context, self._output_colours, fill)
        content, radius = card.draw_content(theme, box.x, box.y, box.width), 0.25 if card.rows else box.height / 2
        return self._create_node(box, "prediction", "output", card.text, paint, content, radius)

    def _create_chain_before(self, boxes: Sequence[ChainBox]) -> Iterator[Element]:
        painter, layers = self.painter, self._network.before[::-1]
        style, colours = painter.get_stroke_style(SignalReference(0, "x", None)), painter.formatters[0].get_colours("x")
        for box in boxes:
            if box.layer_index < len(layers):
                layer, signal = layers[box.layer_index], "x" if box.layer_index == 0 else "upstream"
                op = "embedding" if layer.kind == "embedding" else "upstream"
                yield self._create_layer_node(box, signal, op, self._typeset_layer(layer), colours)
            else:
                line, signal = painter.typeset_token(box.step), "token"
                if any(layer.mixes_steps for layer in layers):
                    line = self._context.typeset_line(
                        self._context.format_message("network_input_sequence"), ANNOTATION_SIZE
                    )
                if line.glyphs:
                    yield Label(position_text(line, box.x, box.y, 0.5), signal)
            for step, end in box.links if layers else ():
                yield _create_wire(signal, [(end[0], box.y - box.height / 2), end], style, step)

    def _create_chain_after(self, boxes: Sequence[ChainBox]) -> Iterator[Element]:
        layers, colours = self._network.after, self._output_colours
        for box in boxes:
            if box.layer_index < len(layers):
                lines = self._typeset_layer(layers[box.layer_index], colours.text)
                yield self._create_layer_node(box, "prediction", "downstream", lines, colours)
            else:
                yield self._create_prediction_node(box)
            for step, start in box.links if box.layer_index else ():
                yield _create_wire(
                    "prediction", [start, (start[0], box.y + box.height / 2)], StrokeStyle(colours.line), step
                )

    def _create_feedback(
        self, layout: NetworkLayout, after: Sequence[ChainBox], before: Sequence[ChainBox]
    ) -> Iterator[Wire]:
        """Yield a wire from each prediction to the next step's first layer, or else to its input."""
        layer_count = len(self._network.before)
        predictions = {box.step: box for box in after if box.layer_index == len(self._network.after)}
        entries = {box.reference.step: (box.x - box.width / 2, box.y) for box in layout.boxes if box.kind == "input"}
        entries |= {box.step: (box.x - box.width / 2, box.y) for box in before if box.layer_index == layer_count - 1}
        width = max(
            *(box.width for box in layout.boxes if box.kind != "input"), *(box.width for box in (*after, *before))
        )
        for step, next_step in pairwise(self._network.steps):
            if next_step == step + 1:
                box, end = predictions[step], entries[next_step]
                x = box.x + width / 2 + FEEDBACK_LEAD * 0.8
                points = [(box.x + box.width / 2, box.y), (x, box.y), (x, end[1]), end]
                yield _create_wire("prediction", points, create_feedback_style(self._context), step)

    def _create_ellipses(self, view: NetworkView, layout: NetworkLayout) -> Iterator[Label]:
        context = self._context
        dots = context.typeset_line((Span("· · ·", context.theme.ink, "bold"),), 0.8)
        input_y = next(box.y for box in layout.boxes if box.kind == "input")
        points = list(layout.ellipses)
        for (step, x), (next_step, next_x) in pairwise(zip(view.steps, layout.columns, strict=True)):
            if step is not None and next_step is not None and next_step > step + 1:
                points.append(((x + next_x) / 2, input_y))
                count = context.format_message("network_omitted_steps", count=f"{next_step - step - 1:,}")
                line = context.typeset_line(count, ANNOTATION_SIZE)
                yield Label(position_text(line, (x + next_x) / 2, input_y + 0.75, 0.5), "ellipsis")
        for x, y in points:
            yield Label(position_text(dots, x, y, 0.5), "ellipsis")


def _get_attributes(step: int | None) -> dict[str, str]:
    return {} if step is None else {"data-step": str(step)}


def _create_wire(signal: str, points: Sequence[Point], style: StrokeStyle, step: int | None) -> Wire:
    return Wire((signal,), "", "", tuple(points), style, attributes=_get_attributes(step))
