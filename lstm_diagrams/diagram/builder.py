"""Collect the elements of a cell's diagram, and apply the emphasis to each."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from lstm_diagrams.diagram.collapsing import collapse_emphasis, list_member_attributes
from lstm_diagrams.diagram.diagram import Anchor, Decoration, Diagram, DiagramNode, Element, Label, PlacedValue, Wire
from lstm_diagrams.diagram.emphasis import Emphasis
from lstm_diagrams.diagram.node_shapes import NodeShapes
from lstm_diagrams.ir.collapsed_cell import CollapsedCell
from lstm_diagrams.layout.compaction import Box, compute_bounding_box
from lstm_diagrams.scene.shapes import Shape
from lstm_diagrams.scene.strokes import Point

_MAX_GRADIENT_WIDTH, _MIN_GRADIENT_WIDTH = 0.48, 0.1  # a narrower band would be hidden by its wire


def _find_ribbon_gaps(wire: Wire, ribbons: Sequence[Wire]) -> Wire:
    """Return `wire` with `ribbon_gaps` set to those of its gaps that lie on one of `ribbons`."""

    def is_on_ribbon(point: Point) -> bool:
        segments = (segment for ribbon in ribbons if ribbon is not wire for segment in pairwise(ribbon.points))
        return any(math.dist(a, point) + math.dist(point, b) < math.dist(a, b) + 1e-6 for a, b in segments)

    return wire._replace(ribbon_gaps=tuple(index for index in wire.gaps if is_on_ribbon(wire.points[index])))


class AnchorTable:
    """Names the anchors of one diagram. Wires that end at the same position share one."""

    def __init__(self) -> None:
        self.anchors: dict[str, Anchor] = {}
        self._identifiers: dict[Point, str] = {}

    def add_anchor(
        self, kind: Literal["terminal", "junction", "join", "delay"], position: Point, name: str = ""
    ) -> str:
        """Return the identifier of the anchor at `position`.

        A new anchor is identified by `name` or a serial number.
        """
        key = round(position[0], 4), round(position[1], 4)
        if key not in self._identifiers:
            identifier = name if name and name not in self.anchors else f"({kind} {len(self.anchors)})"
            self._identifiers[key], self.anchors[identifier] = identifier, Anchor(kind, position)
        return self._identifiers[key]


class DiagramBuilder(AnchorTable):
    def __init__(self, cell: CollapsedCell, emphasis: Emphasis) -> None:
        super().__init__()
        self._cell, self._emphasis = cell, collapse_emphasis(cell, emphasis)
        self._elements: list[Element] = []

    def is_wire_highlighted(self, signal: str, targets: Iterable[str] | None = None) -> bool:
        """Return whether the wire of `signal` to any of `targets` is in focus. None means any target."""
        return self._emphasis.highlighted is None or self._emphasis.highlighted.has_edge(
            self._cell.get_signal(signal), targets
        )

    def is_node_highlighted(self, signal: str) -> bool:
        """Return whether the node `signal` is in focus."""
        return self._emphasis.highlighted is None or self._cell.get_signal(signal) in self._emphasis.highlighted.nodes

    def add_annotations(self, elements: Iterable[Label | PlacedValue | Decoration], is_highlighted: bool) -> None:
        """Add `elements`, faded unless `is_highlighted`."""
        self._elements += [element._replace(is_faded=not is_highlighted) for element in elements]

    def add_wire(self, wire: Wire) -> None:
        """Add `wire`, with its fading, its comparison mark and its gradient band."""
        wire = wire._replace(signals=tuple(map(self._cell.get_signal, wire.signals)))
        edges = {(signal, consumer) for signal in wire.signals for consumer in wire.consumers}
        faded = frozenset(signal for signal in wire.signals if not self.is_wire_highlighted(signal, wire.consumers))
        is_marked = bool(edges) and edges <= self._emphasis.marked.edges and not self._is_shared_trunk(wire)
        width = self._compute_gradient_width(wire)
        self._elements.append(wire._replace(faded_signals=faded, is_marked=is_marked, gradient_width=width))

    def _compute_gradient_width(self, wire: Wire) -> float:
        levels = self._emphasis.gradient_levels
        width = _MAX_GRADIENT_WIDTH * max(levels.get(signal, 0) for signal in wire.signals)
        is_blocked = bool(wire.consumers) and all(levels.get(consumer) == 0 for consumer in wire.consumers)
        return width if width > _MIN_GRADIENT_WIDTH and not is_blocked else 0.0

    def _is_shared_trunk(self, wire: Wire) -> bool:
        """Return whether `wire` has several consumers and its signal also feeds a layer by an unmarked edge."""
        cell, marked_edges = self._cell, self._emphasis.marked.edges
        return len(wire.consumers) > 1 and any(
            cell.nodes[consumer].terms and (signal, consumer) not in marked_edges
            for signal in wire.signals
            for consumer in cell.consumers[signal]
        )

    def add_node(self, signal: str, shapes: NodeShapes, origin: Point, attributes: Mapping[str, str] = {}) -> None:
        """Add the node `signal`. A collapsed subgraph has its own `data-op` in `attributes`."""
        bounds, (x, y) = shapes.bounds, origin
        left, top, right, bottom = compute_bounding_box([bounds.core, *(box for _, box in bounds.extras)])
        node = DiagramNode(
            identifier=signal,
            signal=self._cell.get_signal(signal),
            op=attributes.get("data-op", self._cell.nodes[signal].op),
            box=(x + left, y + top, x + right, y + bottom),
            corner_radius=bounds.radius,
            shapes=shapes.shapes,
            origin=origin,
            text=shapes.plain_text,
            attributes={**list_member_attributes(self._cell, signal), **attributes},
            is_faded=not self.is_node_highlighted(signal),
            is_marked=self._cell.get_signal(signal) in self._emphasis.marked.nodes,
        )
        self._elements.append(node)

    def build(self, body: Box | None = None, background: Sequence[Shape] = ()) -> Diagram:
        """Return the diagram assembled from the added elements."""
        ribbons = [element for element in self._elements if isinstance(element, Wire) and element.style.ribbon_fill]
        elements = (_find_ribbon_gaps(item, ribbons) if isinstance(item, Wire) else item for item in self._elements)
        return Diagram(tuple(elements), self.anchors, body, background)
