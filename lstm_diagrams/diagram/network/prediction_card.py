"""The content of a network's output node: the prediction's symbol, above its values or its largest entries."""

from collections.abc import Sequence
from typing import NamedTuple

from lstm_diagrams.diagram.network.painter import ANNOTATION_SIZE, NetworkPainter
from lstm_diagrams.diagram.prediction import PredictionEntry, list_prediction_entries, predicts_one_number_per_step
from lstm_diagrams.scene.labels import position_text
from lstm_diagrams.scene.shapes import Paint, Rect, Shape
from lstm_diagrams.styling.render_context import WIRE_SYMBOL_SIZE
from lstm_diagrams.styling.theme import Theme
from lstm_diagrams.typesetting.line_layout import Line, Span

_DIAMETER = 2.0  # of a node that has only the symbol
_PADDING, _COLUMN_GAP, _SYMBOL_HEIGHT, _ROW_HEIGHT = 0.35, 0.7, 1.15, 1.05
_BAR_HEIGHT, _MIN_BAR_WIDTH = 0.14, 2.8


class _CardRow(NamedTuple):
    name: Line
    value: Line
    probability: float | None


class PredictionCard(NamedTuple):
    symbol: Line
    rows: Sequence[_CardRow]

    @property
    def size(self) -> tuple[float, float]:
        widths = [self.symbol.width]
        for name, value, probability in self.rows:
            widths.append(value.width + (name.width + _COLUMN_GAP if name.glyphs else 0))
            widths.append(0 if probability is None else _MIN_BAR_WIDTH)
        height = _SYMBOL_HEIGHT + _ROW_HEIGHT * len(self.rows) + _PADDING
        return max(_DIAMETER, max(widths) + 2 * _PADDING), max(_DIAMETER, height)

    @property
    def text(self) -> str:
        lines = [self.symbol, *(line for row in self.rows for line in (row.name, row.value))]
        return " ".join(line.plain for line in lines if line.glyphs)

    def draw_content(self, theme: Theme, x: float, y: float, width: float) -> list[Shape]:
        """Draw the text and each probability's bar in a box of `width` that is centred on (`x`, `y`)."""
        top = y - (_SYMBOL_HEIGHT + _ROW_HEIGHT * len(self.rows)) / 2 - 0.04
        left, bar_width = x - width / 2 + _PADDING, width - 2 * _PADDING
        shapes: list[Shape] = [position_text(self.symbol, x, top + _SYMBOL_HEIGHT / 2, 0.5)]
        for index, (name, value, probability) in enumerate(self.rows):
            middle = top + _SYMBOL_HEIGHT + _ROW_HEIGHT * (index + 0.35)
            if name.glyphs:
                shapes += [position_text(name, left, middle), position_text(value, left + bar_width, middle, 1)]
            else:
                shapes.append(position_text(value, x, middle, 0.5))
            if probability is not None:
                for fraction, colour in ((1.0, theme.rule), (probability, theme.accent)):
                    shapes.append(Rect(left, middle + 0.4, fraction * bar_width, _BAR_HEIGHT, Paint(colour)))
        return shapes


def create_prediction_card(painter: NetworkPainter, step: int | None) -> PredictionCard:
    """Return the card of the prediction at `step`, or of the whole sequence if the network makes only one."""
    context, theme, time = painter.context, painter.context.theme, painter.get_time_index(step)
    subscript = context.format_step(time) if isinstance(time, int) else time
    symbol = rf"\hat{{y}}_{{{subscript}}}" if painter.network.predicts_each_step else r"\hat{y}"
    rows = [
        _CardRow(
            context.typeset_line(
                (Span(name, theme.ink, "bold" if index == 0 else "words"),) if name else (), ANNOTATION_SIZE
            ),
            context.typeset_line((Span(value, theme.ink),), ANNOTATION_SIZE),
            probability,
        )
        for index, (name, value, probability) in enumerate(_list_entries(painter, step))
    ]
    return PredictionCard(context.typeset_line((Span(symbol, theme.accent, "maths"),), WIRE_SYMBOL_SIZE), rows)


def _list_entries(painter: NetworkPainter, step: int | None) -> list[PredictionEntry]:
    """Return the prediction entries at `step`, or [] if there is no prediction.

    The result is also [] if the prediction's rank is inconsistent with `network.predicts_each_step`.
    """
    network, trace = painter.network, painter.network.subject.trace
    if trace is None or trace.prediction is None:
        return []
    if not network.predicts_each_step:
        return list_prediction_entries(painter.context, trace)[1] if trace.prediction.squeeze().ndim <= 1 else []
    if step is None or (trace.prediction.ndim < 2 and not predicts_one_number_per_step(trace)):
        return []
    return list_prediction_entries(painter.context, trace, step)[1]
