"""Fade the wires and labels of a network that the option `focus` does not select."""

from collections.abc import Sequence

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.diagram.diagram import DiagramNode, Element, PlacedValue, Wire
from lstm_diagrams.diagram.emphasis import select_focus
from lstm_diagrams.diagram.network.painter import NetworkPainter
from lstm_diagrams.ir.node import split_delay


def apply_focus(painter: NetworkPainter, elements: Sequence[Element]) -> Sequence[Element]:
    """Fade all of `elements` except the cells and the signals in focus. A state is in focus at every step."""
    names, rows = painter.context.view.focus, painter.network.rows
    if not names:
        return elements
    drawn_signals = dict.fromkeys(signal for row in rows for signal in (*row.rails, row.core, row.result, "x"))
    signals = set[str]()
    for name in names:
        subgraph = select_focus(painter.network.subject.cell, [name])
        assert subgraph
        if not (selected := {split_delay(signal)[0] for signal in subgraph.nodes} & drawn_signals.keys()):
            cause = f"{format_option('focus', name)}: that lies inside the cell, which a network draws as a box"
            raise Error(f"{cause}. Focus on one of: {', '.join(drawn_signals)}.", "focus")
        signals |= selected

    def fade_element(element: Element) -> Element:
        if isinstance(element, Wire):
            is_selected = split_delay(element.signals[0])[0] in signals
            return element if is_selected else element._replace(faded_signals=frozenset(element.signals))
        signal = element.label.signal if isinstance(element, PlacedValue) else element.signal
        is_cell = isinstance(element, DiagramNode) and element.op == "cell"
        return element._replace(is_faded=not is_cell and split_delay(signal)[0] not in signals)

    return [fade_element(element) for element in elements]
